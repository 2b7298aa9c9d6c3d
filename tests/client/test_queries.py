import collections
import copy
import dataclasses
import gc
import json
import pickle
import re
import typing
import weakref

import msgspec
import pydantic
import pytest

import pqpool
from pqpool import errors
from tests.support.helpers import ROOT, eventually, in_background, sleeping


def test_the_four_calls(conn, table):
    result = conn.execute("insert into t values (1, 'a'), (2, $1) returning id, note", ("b",))
    assert (result, result.columns, result.rowcount, result.tag) == (
        [(1, "a"), (2, "b")],
        ("id", "note"),
        2,
        "INSERT 0 2",
    )
    assert conn.query_one("select * from t order by id desc") == (2, "b")
    assert conn.query_value("select note, id from t order by id") == "a"
    assert conn.query_one("select 1 where false") is conn.query_value("select 1 where false") is None
    assert conn.query("select id from t where false").columns == ("id",)
    assert (conn.execute("create table u ()").rowcount, conn.execute(" -- nothing").tag) == (-1, "")
    assert (conn.query("select"), conn.query_value("select")) == ([()], None)
    assert conn.server_version == int(conn.query_value("show server_version_num"))


def test_a_row_is_its_tuple_with_names(conn):
    result = conn.query("select 1 as a, 'x' as \"b é\"")
    (row,) = result
    first, second = row
    assert (row, hash(row), first, second, row[-1], row[:1]) == ((1, "x"), hash((1, "x")), 1, "x", "x", (1,))
    assert (row["b é"], list(row.keys()), dict(row)) == ("x", ["a", "b é"], {"a": 1, "b é": "x"})
    assert (isinstance(row, pqpool.Row), repr(row), json.dumps(row)) == (True, "Row(a=1, b é='x')", '[1, "x"]')
    for clone in (pickle.loads(pickle.dumps(result)), copy.deepcopy(result)):
        assert (clone, clone.columns, clone.tag, clone[0]["a"]) == (result, result.columns, "SELECT 1", 1)
    with pytest.raises(KeyError, match="missing"):
        row["missing"]
    with pytest.raises(IndexError):
        row[2]
    with pytest.raises(TypeError):
        tuple.__new__(pqpool.Row)


def test_a_cycle_through_a_row_is_collected(server):
    class Marker:
        pass

    with pqpool.connect(server) as conn:
        row = conn.query_one("select '{}'::jsonb")
    row[0].update(row=row, marker=Marker())
    marker = weakref.ref(row[0]["marker"])
    del row
    gc.collect()
    assert marker() is None


def test_a_name_that_stands_twice_is_not_guessed(conn):
    row = conn.query_one("select 1 as id, 2 as id, 3 as other")
    assert (row, row["other"]) == ((1, 2, 3), 3)
    with pytest.raises(KeyError, match="more than one column"):
        row["id"]
    with pytest.raises(pqpool.ProgrammingError, match="'id' stands more than once"):
        conn.query("select 1 as id, 2 as id", into=dict)


class Point(collections.namedtuple("Point", "id name")):
    pass


class Shouting(Point):
    def __new__(cls, id, name):
        return super().__new__(cls, id, name.upper())


class Struct(msgspec.Struct):
    name: str
    note: str = "none"
    id: int = 0


@dataclasses.dataclass
class Box(typing.Generic[typing.TypeVar("T")]):
    id: int


class Keywords:
    def __init__(self, id, *, name, **rest):
        self.seen = id, name, rest


def test_into_passes_a_class_the_columns_that_it_takes(pool):
    sql = "select 1 as id, 'a' as name, 2 as other, 3 as other"
    for _ in range(5):
        assert pool.query(sql, into=Struct) == [Struct("a", "none", 1)]
        assert [repr(pool.query_one(sql, into=cls)) for cls in (Point, Shouting)] == [
            "Point(id=1, name='a')",
            "Shouting(id=1, name='A')",
        ]
    assert pool.query_one("select 'a' as name, 2 as other, 1 as id", into=Keywords).seen == (1, "a", {"other": 2})
    with pool.connection() as conn, conn.stream(sql, into=Point) as rows:
        assert list(rows) == [(1, "a")]
    assert pool.query_one(sql, into=Box[int]) == Box(1)
    assert pool.query_one(sql, into=typing.TypedDict("Named", {"name": str})) == {"name": "a"}
    with pytest.raises(TypeError, match="name"):
        pool.query("select 1 as id", into=Point)
    with pytest.raises(pqpool.ProgrammingError, match="'id' stands more than once"):
        pool.query("select 1 as id, 2 as id, 'a' as name", into=Point)


def test_into_builds_dicts_dataclasses_and_models(pool):
    @dataclasses.dataclass
    class Plain:
        name: str
        id: int

    class Model(pydantic.BaseModel):
        id: int
        name: str

    sql = "select 1 as id, 'a' as name"
    assert pool.query(sql, into=dict) == [{"id": 1, "name": "a"}]
    assert pool.query_one(sql, into=Plain) == Plain("a", 1)
    assert pool.query(sql, into=Model) == [Model(id=1, name="a")]
    assert pool.query_one(sql + " where false", into=Plain) is None


def test_execute_takes_a_script_and_answers_its_last_statement(pool, table):
    assert pool.execute("insert into t values (1, ';'); /* ; */ select count(*), $$;$$ from t; -- ;") == [(1, ";")]
    with pytest.raises(errors.UniqueViolation):
        pool.execute("insert into t values (2); insert into t values (1)")
    assert table() == [1]
    pool.execute("create function twice(int) returns int begin atomic select $1 * 2; end")
    assert pool.query_value("select twice(2);") == 4
    with pytest.raises(errors.SyntaxError, match="multiple commands"):
        pool.query("select 1; select 2")


def test_an_error_has_its_class_and_the_servers_fields(conn, table):
    conn.execute("insert into t values (1)")
    with pytest.raises(errors.UniqueViolation, match="already exists") as caught:
        conn.execute("insert into t values (1)")
    error = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(error, pqpool.IntegrityError)
    assert (error.sqlstate, error.table_name, error.constraint_name) == ("23505", "t", "t_pkey")
    assert (error.severity, error.detail) == ("ERROR", "Key (id)=(1) already exists.")
    with pytest.raises(errors.UndefinedColumn) as caught:
        conn.execute("select nope")
    assert caught.value.position == 8


@pytest.mark.parametrize(("code", "cls"), [("22ZZZ", pqpool.DataError), ("ZZ999", pqpool.DatabaseError)])
def test_a_code_without_a_class_gets_that_of_its_family(pool, code, cls):
    with pytest.raises(cls) as caught:
        pool.execute(f"do $$ begin raise sqlstate '{code}'; end $$")
    assert (type(caught.value), caught.value.sqlstate) == (cls, code)


def nested(depth, wrap):
    value = 1
    for _ in range(depth):
        value = wrap(value)
    return value


@pytest.mark.parametrize(
    ("sql", "params", "message"),
    [
        ("select $1, $2", [1, "a\0b"], r"\$2.*NUL"),
        ("select $1", [["a\0"]], r"\$1.*NUL"),
        ("select $1", [{"a": "\0"}], r"\$1.*NUL"),
        ("select $1", ["\ud800"], r"\$1.*surrogate"),
        ("select 1\0; drop table t", [], "sql.*NUL"),
        (b"select 1", [], "sql must be a str"),
        ("select $1, $2", [1], r"takes 2.*1 were given.*\$2"),
        ("select $1", [1, 2], "takes 1.*2 were given"),
        ("select '$1', $a$ $2 $a$ -- $3", [1], "takes 0"),
        ("select %s", [1], r"\$1, \$2, not %s"),
        ("select :name", [1], r"\$1, \$2, not :name"),
        ("select $1", "a", r"a mapping, not str.*\[value\]"),
        ("select $1", {"a": 1}, "list or tuple, and not a mapping"),
        ("select $1, $2", [1, object()], r"\$2: a object cannot be sent"),
        ("select $1", [{"a": 1j}], r"\$1.*complex"),
        ("select $1", [{"a": float("nan")}], r"\$1.*float"),
        ("select $1", [[1, b"a"]], r"\$1.*mixes"),
        ("select $1", [[[1], [1, 2]]], r"\$1.*same shape"),
        ("select $1", [[1, [2]]], r"\$1.*same shape"),
        ("select $1", [nested(100_000, lambda inner: [inner])], r"\$1.*at most 6 deep"),
        ("select $1", [nested(5000, lambda inner: {"a": inner})], r"\$1.*at most 256 deep"),
        ("select $1", [0] * 65536, "at most 65535 parameters"),
        ("copy t from stdin", [], "copy_in"),
        ("select 1; copy t to stdout", [], "copy_out"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_named_and_does_not_even_fail_the_transaction(pool, table, sql, params, message):
    with pool.transaction() as conn:
        conn.execute("insert into t values (1)")
        with pytest.raises((pqpool.ProgrammingError, pqpool.DataError), match=message):
            conn.execute(sql, params)
    assert table() == [1]


def test_the_most_parameters_work(pool):
    sql = f"select cardinality(array[{', '.join(f'${n + 1}' for n in range(65535))}])"
    assert pool.query_value(sql, list(range(65535))) == 65535


def test_a_backslash_before_a_quote_is_left_to_the_server(conn):
    assert conn.query_one(r"select 'a\', $1", [1]) == ("a\\", 1)
    assert conn.query_one(r"select E'a\'; $2', $1", [1]) == ("a'; $2", 1)


def test_two_callers_on_one_connection_get_an_error_and_no_crossed_answer(admin, conn):
    admin.execute("select pg_advisory_lock(1)")
    first = in_background(conn.query_value, "select 'first' from pg_advisory_lock(1)")
    eventually(lambda: admin.query_value("select count(*) from pg_locks where not granted"))
    with pytest.raises(pqpool.InterfaceError, match="another call"):
        conn.query_value("select 'second'")
    admin.execute("select pg_advisory_unlock(1)")
    assert first.result() == "first"


def test_release_during_a_call_takes_effect_when_the_call_ends(admin, pool):
    conn = pool.acquire()
    call = in_background(conn.query_value, "select 'mine' from pg_sleep(0.3)")
    eventually(lambda: sleeping(admin))
    conn.release()
    assert (pool.query_value("select 'next'"), call.result()) == ("next", "mine")


def test_close_during_a_call_ends_it(admin, face, server):
    conn = face.connect(server)
    call = in_background(conn.execute, "select pg_sleep(60)")
    eventually(lambda: sleeping(admin))
    conn.close()
    assert isinstance(call.exception(), pqpool.ConnectionLost)
    eventually(lambda: not sleeping(admin))
    with pytest.raises(pqpool.InterfaceError, match="closed"):
        conn.execute("select 1")


@pytest.mark.parametrize(("version", "days"), [(1, -3), (2, -2)])  # the second's interval also has 30 hours
def test_a_pickle_of_each_format_opens_whole(version, days):
    result = pickle.loads((ROOT / f"tests/data/version-{version}.pickle").read_bytes())
    (row,) = result
    assert (type(result), result.columns, result.type_oids) == (pqpool.Result, tuple(row.keys()), (23, 25, 3904, 1186))
    assert (result.tag, result.rowcount, type(row)) == ("SELECT 1", 1, pqpool.Row)
    assert (row["id"], row["name"], row["span"]) == (1, "Zoë", pqpool.Range(1, 3))
    assert (row["age"].months, row["age"].rest.days, row["age"].calendar_days) == (14, days, -3)


def test_a_pickle_names_no_module_that_may_move(admin):
    result = admin.query("select int4range(1, 3), interval '1 month'")
    assert set(re.findall(rb"pqpool[\w.]*", pickle.dumps(result, 0))) == {b"pqpool._core", b"pqpool._values"}
