"""A value is encoded for the type that the SQL wants, and means the same on a first run as from the cache."""

import collections
import dataclasses
import datetime as dt
import json
import math
import uuid
from decimal import Decimal

import numpy as np
import pytest

import pqpool
from pqpool import Json, Range, errors
from tests.support.helpers import warm

SCHEMA = """
    create extension hstore; create extension citext;
    create type mood as enum ('sad', 'ok'); create type kv as (k text, v int); create domain label as text;
    create type deep as (pair kv, tags text[], doc jsonb, at timestamptz); create type span as range (subtype = float8);
    create function small(smallint) returns int language sql as 'select $1 + 1';
    create table t (name text, n numeric, r real, big bigint[], doc jsonb, mood mood, id uuid, i int);
    insert into t values ('ada', 1.5, 0.1, '{1,2}', '5', 'ok', '00000000-0000-0000-0000-000000000001', 3)"""
KEY = uuid.UUID(int=1)
AT = dt.datetime(2020, 6, 1, 12, tzinfo=dt.timezone.utc)
Pair = collections.namedtuple("Pair", "v k")


@dataclasses.dataclass
class KeyValue:
    v: int
    k: str


@pytest.fixture
def pool(admin, server, cleanup):
    admin.execute(SCHEMA)
    return cleanup.enter_context(pqpool.Pool.create(server, size=1))


def every_way(pool, sql, params):
    """The first value, which must be the same however the statement is sent."""
    values = [pool.query_value(sql, params, cache=False)]
    with pool.transaction() as conn:
        conn.execute("select 1")
        values += [conn.query_value(f"{sql} -- in a transaction", params) for _ in range(4)]
        with conn.stream(sql, params) as rows:
            values.append(next(rows)[0])
    with pool.connection() as conn:
        for _ in range(3):
            with conn.pipeline() as pipeline:
                answers = [pipeline.query(f"{sql} -- in a pipeline", params) for _ in range(2)]
            values += [answer.result()[0][0] for answer in answers]
    values += [pool.query_value(sql, params) for _ in range(4)]
    assert {repr(value) for value in values} == {repr(values[0])}
    return values[0]


@pytest.mark.parametrize(
    ("sql", "params", "expected"),
    [
        ("select round(n * $1, 2) from t", [1.111], Decimal("1.67")),
        ("select name from t where r = $1", [0.1], "ada"),
        ("select count(*) from t where r < $1", [1e300], 1),
        ("select name from t where r = any($1)", [[0.1]], "ada"),
        ("select small($1)", [1], 2),
        ("select small($1) + $2 + $3", [1, 100_000, 2], 100_004),
        ("select small($1) + small($2) + array_length($3::int[], 1)", [1, 2, [0]], 6),
        ("select big && $1 from t", [[2]], True),
        ("select count(*) from t where i = any($1)", [[3, 2**40]], 1),
        ("select count(*) from t where i = any($1)", [[3.5]], 0),
        ("select count(*) from t where i::int2 = any($1)", [[3, 100_000]], 1),
        ("select name from t where doc = $1", [5], "ada"),
        ("select $1::jsonb -> $2", [["a", "b"], 1], "b"),
        ("select name from t where i = any($1)", [{3}], "ada"),
        ("select name from t where i = any($1)", [range(5)], "ada"),
        ("select name from t where name = any($1)", [{"ada": 1}.keys()], "ada"),
        ("select name from t where id = any($1)", [[None, KEY]], "ada"),
        ("select name from t where id = any($1)", [[KEY, str(KEY)]], "ada"),
        ("select array[$1, $2]::text", [np.int64(1), np.int8(2)], "{1,2}"),
        (
            "select concat_ws(' ', $1, $2, $3)",
            [np.float32(0.5), np.True_, np.datetime64("2020-01-02")],
            "0.5 t 2020-01-02",
        ),
        ("select $1::float8[]", [np.array([[1.5, 2], [3, 4]])], [[1.5, 2.0], [3.0, 4.0]]),
        (
            "select $1::timestamp[]",
            [np.array(["2020-01-02", "NaT"], "datetime64[ns]")],
            [dt.datetime(2020, 1, 2), None],
        ),
        (
            "select array_agg(k || v) from unnest($1::kv[])",
            [[("a", 1), Pair(2, "b"), KeyValue(3, "c")]],
            ["a1", "b2", "c3"],
        ),
        ("select ($1::kv).k", [{"v": 1, "k": 'q"\\,()'}], 'q"\\,()'),
        ("select array_agg(row(1, 'a b', null))", [], [("1", "a b", None)]),
        ("select $1::int4multirange", [[Range(1, 3), Range(5, None)]], [Range(1, 3), Range(5, None)]),
        ("select $1::span_multirange", [[Range(0.5, 1.5)]], [Range(0.5, 1.5)]),
        ("select $1::macaddr[]", [["08:00:2b:01:02:03", None]], ["08:00:2b:01:02:03", None]),
        ("select $1::box[]", [["(1,1),(0,0)", None, "(2,2),(1,1)"]], ["(1,1),(0,0)", None, "(2,2),(1,1)"]),
        ("select $1::hstore", [{"a": None, 'b"': "NULL", "": "\\"}], {"": "\\", "a": None, 'b"': "NULL"}),
        ("select $1::hstore", [{}], {}),
        ("select $1::jsonb[]", [[{"a": 1}, 5, None]], [{"a": 1}, 5, None]),
        # What worked before
        ("select $1 + $2", [40, 2], 42),
        ("select $1 + $2", [0.5, 2.0], 2.5),
        ("select $1", [[1, 2]], [1, 2]),
        ("update t set big = $1 where $1 is not null returning big", [[7]], [7]),
        ("select $1", [["a"]], ["a"]),
        ("select $1", [{"a": 1}], {"a": 1}),
        ("select 5 / $1", [2.0], 2.5),
        ("select 'x' || $1", [b"y"], b"xy"),
        ("select $1 || $2", [b"x", b"y"], b"xy"),
        ("select $1 || $2", [{"a": 1}, {"b": 2}], {"a": 1, "b": 2}),
        ("select name || $1 from t", [["b"]], ["ada", "b"]),
        ("select length($1) || name from t", ["é".encode()], "2ada"),
        ("select sum(x) from unnest($1) x where x > $2", [[1, 2], 1.5], 2),
        ("select name from t where (id, mood, i, doc) = ($1, $2, $3, $4)", [str(KEY), "ok", "3", "5"], "ada"),
    ],
)
def test_a_parameter_fits_its_sql(pool, sql, params, expected):
    assert repr(every_way(pool, sql, params)) == repr(expected)


def test_a_composite_is_a_row_of_python_values(pool):
    value = {"pair": ("a", None), "tags": ["x y", None], "doc": {"a": ['"']}, "at": AT}
    row = every_way(pool, "select $1::deep", [value])
    assert (type(row), dict(row), row["pair"]["k"]) == (pqpool.Row, value, "a")
    assert every_way(pool, "select t from t", [])["big"] == [1, 2]


STORED = [
    *[("jsonb", value, value) for value in ([], [1], 5, True, 1.5, {"a": [None]})],
    ("json", {"b": 1, "a": 2}, {"b": 1, "a": 2}),
    (
        "jsonb",
        {"id": KEY, "on": dt.date(2020, 1, 2), "at": AT, "sum": Decimal("1.10"), "n": np.int64(1)},
        {"id": str(KEY), "on": "2020-01-02", "at": "2020-06-01T12:00:00+00:00", "sum": "1.10", "n": 1},
    ),
    ("numeric", 1234567890123456.0, Decimal(1234567890123456)),
    ("numeric[]", [0.1, 1234567890123456.0], [Decimal("0.1"), Decimal(1234567890123456)]),
    ("kv", KeyValue(1, "a\t\\"), ("a\t\\", 1)),
    ("kv[]", [[("a", 1)], [None]], [[("a", 1)], [None]]),
    ("hstore", {"a": "b"}, {"a": "b"}),
    ("datemultirange", [Range(dt.date(2020, 1, 1), None)], [Range(dt.date(2020, 1, 1), None)]),
    ("uuid[]", (KEY,), [KEY]),
    ("label[]", ["a"], ["a"]),
    ("timestamptz", AT, AT),
]


@pytest.mark.parametrize(("kind", "value", "stored"), STORED, ids=[case[0] for case in STORED])
def test_insert_execute_many_a_stream_and_copy_store_the_same(pool, kind, value, stored):
    pool.execute(f"create table stored (x {kind})")
    with pool.transaction() as conn:
        for _ in range(3):
            conn.execute("insert into stored values ($1)", [value])
            conn.execute_many("insert into stored values ($1)", [[None], [value], [None]])
            with conn.stream("insert into stored values ($1) returning x", [value]) as rows:
                assert list(rows) == [(stored,)]
            conn.copy_rows("stored", ["x"], [[value]])
    assert pool.query("select x from stored where x is not null") == [(stored,)] * 12


@pytest.mark.parametrize(
    ("sql", "value", "mend"),
    [
        ("delete from t where name not in ($1)", ["ada"], "<> all"),
        ("delete from t where name not in ($1::text)", ["ada"], "<> all"),
        ("delete from t where name not in (cast($1 as varchar(9)))", ("ada",), "<> all"),
        ("select * from t where name not in ($1)", ["ada"], "<> all"),
        ("delete from t where i in ($1)", [3], r"= any\(\$1\)"),
        ("update t set name = $1", b"ab", "decode it"),
        ("update t set name = $1::citext", b"ab", "decode it"),
        ("update t set name = $1", {"a": 1}, "JSON text"),
        ("update t set name = $1 where $1 is not null", [1], "<> all"),
        ("select name || $1 from t", b"ab", "decode it"),
        ("delete from t where name <> coalesce($1, null) || name", {"a": 1}, "JSON text"),
        ("select name || '-' || $1, length($1) from t", b"ab", "decode it"),
    ],
)
def test_a_container_never_becomes_text(pool, sql, value, mend):
    for _ in range(4):
        with pytest.raises(pqpool.ProgrammingError, match=rf"parameter \$1 is .*{mend}"):
            pool.execute(sql, [value])
    assert pool.query("select name from t") == [("ada",)]


def test_no_row_of_a_batch_and_no_element_becomes_text(pool):
    with pytest.raises(pqpool.ProgrammingError, match=r"parameter \$1 is bytes"):
        pool.execute_many("update t set name = $1", [(1.5,), (b"ab",)])
    for element in (b"ab", {"a": 1}):
        with pytest.raises(pqpool.ProgrammingError, match="array of text"):
            pool.execute("update t set name = ($1::text[])[1]", [[element]])
    assert pool.query("select name from t") == [("ada",)]


def test_bytes_reach_a_function_that_also_takes_text(pool):
    for _ in range(5):
        assert pool.query_value("update t set name = length($1) returning name", ["é".encode()]) == "2"
    with pytest.raises(pqpool.ProgrammingError, match=r"parameter \$1 is bytes"):
        pool.execute("update t set name = $1 where length($1) > 0", [b"a"])


def test_floats_whose_types_cannot_be_inferred_hide_no_others_targets(pool):
    columns = ", ".join(f"jsonb_build_object('a', ${n}), r = ${n + 1}" for n in range(1, 101, 2))
    assert warm(pool, f"select {columns} from t", [0.1] * 100) == [({"a": 0.1}, True) * 50]


def test_past_a_limit_they_need_casts(pool):
    rows = ", ".join(f"(jsonb_build_object('a', ${n}), 0.1::real = ${n + 1})" for n in range(1, 4001, 2))
    with pytest.raises(pqpool.ProgrammingError, match="cast them"):
        pool.query(f"values {rows}", [0.1] * 4000)


def test_many_floats_whose_types_cannot_be_inferred(pool):
    rows = ", ".join(f"(jsonb_build_object('a', ${n + 1}))" for n in range(100))
    assert pool.query(f"values {rows}", [n + 0.5 for n in range(100)]) == [({"a": n + 0.5},) for n in range(100)]


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("text", [Decimal("1E+3"), Decimal("1E-9"), Decimal("-0.0"), Decimal("NaN"), -math.inf, -0.0]),
        ("text", [1.0, 1e14, 1e15, -1.25e15, 1e16, 1e-4, 1e-5, 1 / 3]),
        ("int", [Decimal("2.0"), Decimal("2.5"), Decimal("-2.5"), Decimal("1E+3"), 2.5, 3.5, -0.2]),
    ],
)
def test_copy_converts_numbers_as_insert_does(pool, kind, values):
    with pool.connection() as conn:
        conn.execute(f"create table inserted (x {kind}); create table copied (x {kind})")
        for value in values:
            conn.execute("insert into inserted values ($1)", [value])
        conn.copy_rows("copied", ["x"], [(value,) for value in values])
        assert conn.query("table copied") == conn.query("table inserted")


def test_one_parameter_that_cannot_be_inferred_does_not_hide_anothers_target(pool):
    with pytest.raises(pqpool.ProgrammingError, match=r"parameter \$2 is a list"):
        pool.execute("update t set name = $2 where cardinality($1) > 0", [[1], ["a"]])


def test_a_float_uses_the_index_of_a_numeric(pool):
    pool.execute("create index on t (n)")
    with pool.connection() as conn:
        conn.execute("set enable_seqscan = off")
        assert "Index Cond" in str(conn.query("explain select * from t where n = $1", [1.5]))


@pytest.mark.parametrize(
    ("kind", "value", "cause"),
    [
        ("bytea", 5, "convert it to bytes"),
        ("timestamp", AT, "no time zone"),
        ("text", b"ab", "convert it to a str"),
        ("text", ["a"], "does not fit"),
    ],
)
def test_copy_refuses_what_it_cannot_store_as_insert_would(pool, kind, value, cause):
    with pool.connection() as conn:
        conn.execute(f"create table stored (x {kind}); set timezone = 'America/New_York'")
        with pytest.raises(pqpool.DatabaseError, match=rf"rows\[0\], column 'x'.*{cause}"):
            conn.copy_rows("stored", ["x"], [[value]])
        assert conn.query("table stored") == []


@pytest.mark.parametrize(
    ("sql", "value", "cause"),
    [
        ("select $1::kv", ("a",), "has 2 fields"),
        ("select $1::kv", {"k": "a", "w": 1}, "has the fields k, v"),
        ("select $1::hstore", {"a": 1}, "str keys"),
        ("select $1::int4multirange", [1], "holds pqpool.Range"),
        ("select $1", np.datetime64(1, "ns"), "finer than microseconds"),
        ("select $1::jsonb", [object()], "cannot be written as JSON"),
    ],
)
def test_a_value_that_does_not_fit_is_named_and_harms_no_transaction(pool, sql, value, cause):
    with pool.transaction() as conn:
        conn.execute("update t set i = 4")
        with pytest.raises(pqpool.DatabaseError, match=rf"parameter \$1.*{cause}"):
            conn.execute(sql, [value])
    assert pool.query_value("select i from t") == 4


def test_a_type_that_no_retyping_mends_is_the_servers_error_and_fails_its_transaction(pool):
    with pytest.raises(pqpool.TransactionAborted), pool.transaction() as conn:
        conn.execute("select 1")
        with pytest.raises(errors.UndefinedFunction, match="text = integer"):
            conn.execute("select from t where name = $1", [1])


def test_values_are_taken_as_they_were_at_the_call(pool):
    def rows(doc):
        for number in range(3):
            doc["n"] = number
            yield [doc]

    pool.execute_many("insert into t (doc) values ($1)", rows(doc := {}))
    with pool.connection() as conn, conn.pipeline() as pipeline:
        pipeline.execute("insert into t (doc, i) values ($1, 0)", [doc])
        doc["n"] = "changed"
    assert pool.query("select doc -> 'n' from t where name is null") == [(0,), (1,), (2,), (2,)]


@pytest.mark.parametrize("dumps", [str, str.encode])
def test_the_json_options_apply_to_every_json_value(admin, make_pool, dumps):
    admin.execute("create type wrapped as (doc jsonb)")
    pool = make_pool(
        json_dumps=lambda value: dumps(json.dumps(["out", value])), json_loads=lambda text: ("in", json.loads(text))
    )
    row = warm(pool, "select $1::json, $2, $3::jsonb[], $4::wrapped", [{"a": 1}, Json(2), [3], ([4],)])[0]
    assert row == (("in", ["out", {"a": 1}]), ("in", ["out", 2]), [("in", ["out", 3])], (("in", ["out", [4]]),))
    with pytest.raises(pqpool.ProgrammingError, match="json_dumps gave int"):
        make_pool(json_dumps=len).execute("select $1::json", [{}])


def test_targets_are_asked_once_for_the_pool(admin, proxy, make_pool):
    admin.execute(SCHEMA)
    pool = make_pool(proxy.conninfo, size=2)
    insert = "insert into t (doc, n, name) values ($1, $2, $3)"
    with pool.connection() as first, pool.connection() as second:
        assert proxy.round_trips(lambda: first.execute(insert, [{}, 1.5, "a"])) == 2
        assert proxy.round_trips(lambda: second.execute(insert, [{}, 1.5, "a"])) == 1


@pytest.mark.parametrize("options", [{"pooler": True}, {"statement_cache": 0}])
def test_targets_stay_right_where_nothing_is_kept_prepared(admin, make_pool, options):
    admin.execute("create table t (x int[])")
    pool = make_pool(**options)
    warm(pool, "insert into t values ($1)", [[]])
    admin.execute("truncate t; alter table t alter x type jsonb using null")
    with pool.transaction() as conn:
        conn.execute("select 1")
        conn.execute("insert into t values ($1)", [[]])
    assert admin.query("table t") == [([],)]


@pytest.mark.parametrize("value", ["a\0b", "\ud800", ["a\0b"], {"key": "a\0b"}, {"key": "\ud800"}], ids=ascii)
def test_a_refused_value_has_a_sqlstate_of_class_22(conn, value):
    with pytest.raises(pqpool.DataError) as refused:
        conn.query("select $1", [value])
    assert refused.value.sqlstate.startswith("22")
