"""Parameters and columns by name."""

import collections
import dataclasses
import pickle
import types

import msgspec
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pqpool
from pqpool import errors
from tests.support.helpers import prepared, warm


def test_a_mapping_is_taken_wherever_parameters_are(pool, table):
    sql, params = (
        "select $n + $n, $who::text, $Who, $né",
        {"n": 2, "who": "a", "Who": "b", "né": None, "unused": object()},
    )
    expected = [(4, "a", "b", None)]
    assert warm(pool, sql, params) == pool.execute(sql, types.MappingProxyType(params)) == expected
    assert len(prepared(pool)) == 1
    with pool.connection() as conn:
        with conn.pipeline() as pipeline:
            answer = pipeline.query(sql, params)
        with conn.stream(sql, collections.ChainMap(params)) as rows:
            assert list(rows) == answer.result() == conn.execute_many(sql, [params]) == expected
    assert pool.query_value("select 1", {}) == pool.query_value("select 1", {"unused": 1}) == 1


def test_what_only_looks_like_a_name_is_left_alone(pool):
    sql = """select $tag$ $a $tag$, $$ $a $$, '$a', E'\\'$a', 1 as "$a", 2 as b$a, /* $b */ $a -- $c"""
    row = pool.query_one(sql, {"a": 3})
    assert (row, row.keys()[4:6]) == ((" $a ", " $a ", "$a", "'$a", 1, 2, 3), ("$a", "b$a"))


@pytest.mark.parametrize(
    ("sql", "params", "cause"),
    [
        ("select $a, $b", {"a": 1}, r"\$b has no value"),
        ("select $a, $1", {"a": 1}, "cannot be mixed"),
        ("select $a", [1], "must be a mapping"),
        ("select :a", {"a": 1}, r"written \$name, not :a"),
        ("select %(a)s", {"a": 1}, r"not %\(a\)s"),
        ("select $a, $b", {"a": 1, "b": object()}, r"\$b: a object cannot"),
    ],
)
def test_a_mistake_is_named(pool, sql, params, cause):
    with pytest.raises(pqpool.ProgrammingError, match=cause):
        pool.query(sql, params)


def test_an_errors_position_is_that_in_the_text_as_written(pool):
    sql = "select $a_long_name, $né, missing"
    with pytest.raises(errors.UndefinedColumn) as raised:
        pool.query(sql, {"a_long_name": 1, "né": 2})
    assert raised.value.position == sql.index("missing") + 1


def test_any_names_give_their_own_values(admin):
    @given(st.lists(st.from_regex(r"[a-zA-Z_é][a-z0-9_]{0,3}", fullmatch=True), min_size=1, max_size=30))
    def check(names):
        sql = "select " + ",".join(f"${name}::text" for name in names)
        assert admin.query_one(sql, {name: name for name in names}) == tuple(names)

    check()


def test_execute_many_answers_what_it_returns_in_order(pool, table):
    sql = "insert into t values ($id, $note) on conflict do nothing returning id, note, id / 2.0::float8 half"
    for start in range(0, 12000, 3000):
        ids = [*range(start + 2999, start - 1, -1)]
        result = pool.execute_many(sql, ({"id": n, "note": None if n % 2 else "x" * 99} for n in ids + ids[:5]))
        assert ([(row.id, row.half) for row in result], result.rowcount) == ([(n, n / 2) for n in ids], 3000)
    assert pool.execute_many("select id from t where id < $1", [[1], [0], [2**40]], into=dict)[0] == {"id": 0}
    assert pool.execute_many("select $1", [[1], ["a"], [1.5], [None]]) == [(1,), ("a",), (1.5,), (None,)]
    assert pool.execute_many(sql, [], into=dict) == []


def test_a_row_has_its_columns_as_attributes(pool):
    row = pool.query_one('select 1 total, 2 count, 3 index, 4 keys, 5 get, 6 items, 7 "a b", 8 twice, 9 twice')
    for same in (row, pickle.loads(pickle.dumps(row))):
        assert (same.total, same.count, same.index, same["keys"], getattr(same, "a b")) == (1, 2, 3, 4, 7)
    assert (row.get("get"), row.get("missing"), row.get("missing", 0), row.keys()[0]) == (5, None, 0, "total")
    assert row.items()[-2:] == [("twice", 8), ("twice", 9)]
    assert pool.query_one("select 7, 7").count(7) == 2
    for name, cause in (("twice", "more than one column"), ("missing", "missing")):
        with pytest.raises(AttributeError, match=cause):
            getattr(row, name)
    with pytest.raises(AttributeError):
        row.total = 2


class Model(pydantic.BaseModel):
    id: int


class Plain:
    def __init__(self, id):
        self.id = id


@pytest.mark.parametrize(
    "into",
    [
        Model,
        Plain,
        msgspec.defstruct("S", ["id"]),
        dataclasses.make_dataclass("D", ["id"]),
        collections.namedtuple("N", "id"),
    ],
)
def test_into_ignores_columns_that_it_does_not_take(pool, table, into):
    assert pool.query_one("insert into t values (1, 'a') returning *", into=into).id == 1


def test_timeouts_are_timeout_errors(pool):
    with pytest.raises(TimeoutError, match="no answer"):
        pool.execute("select pg_sleep(60)", timeout=0.05)
    with pool.connection(wait=15), pytest.raises(TimeoutError, match="in use") as raised:
        pool.acquire(wait=0)
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)
