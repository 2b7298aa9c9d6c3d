import datetime as dt
import enum
import ipaddress
import pickle
import struct
import time
import uuid
from decimal import Decimal

import pandas
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pqpool
from pqpool import Interval, Json, Range

UTC = dt.timezone.utc
texts = st.text(st.characters(codec="utf-8", exclude_characters="\0")) | st.text(' ,"\\{}()[]NULL\t\n', max_size=6)
zones = st.integers(-57540, 57540).map(lambda seconds: dt.timezone(dt.timedelta(seconds=seconds)))
moments = st.datetimes(dt.datetime(1, 1, 2), dt.datetime(9999, 12, 30), timezones=zones)
spans = st.timedeltas(dt.timedelta(days=-(10**8)), dt.timedelta(days=10**8))
documents = st.recursive(
    st.none() | st.booleans() | st.integers() | texts,
    lambda inner: st.lists(inner) | st.dictionaries(texts, inner),
    max_leaves=6,
)


def ranges(bounds, shapes=("[)",)):
    pairs = st.lists(bounds, min_size=2, max_size=2, unique=True).map(sorted)
    return st.just(Range(bounds="empty")) | st.builds(
        lambda pair, shape, ends: Range(pair[0] if ends & 1 else None, pair[1] if ends & 2 else None, shape),
        pairs,
        st.sampled_from(shapes),
        st.integers(0, 3),
    )


ALL_SHAPES = ("[)", "[]", "(]", "()")
decimals = st.decimals(allow_nan=False, allow_infinity=False) | st.builds(
    lambda digits, power: Decimal(f"{digits}e{power}"), st.integers(-(10**40), 10**40), st.integers(-120, 120)
)
# For each type: its values, and a rendering by the server with the same one in Python.
TYPES = {
    "bool": (st.booleans(), "x::int", int),
    "int2": (st.integers(-(2**15), 2**15 - 1), "x::text", str),
    "int4": (st.integers(-(2**31), 2**31 - 1), "x::text", str),
    "int8": (st.integers(-(2**63), 2**63 - 1), "x::text", str),
    "oid": (st.integers(0, 2**32 - 1), "x::text", str),
    "numeric": (decimals | st.integers(), "x::text", lambda value: format(value, "f")),
    "float4": (st.integers(-99999, 99999).map(lambda n: n / 100), "round(x::numeric, 2)::text", "{:.2f}".format),
    "float8": (st.floats(allow_nan=False), "encode(float8send(x), 'hex')", lambda v: struct.pack(">d", v).hex()),
    "text": (texts, "encode(convert_to(x, 'UTF8'), 'hex')", lambda value: value.encode().hex()),
    "varchar": (texts, "length(x)", len),
    "bytea": (st.binary(), "encode(x, 'hex')", bytes.hex),
    "uuid": (st.uuids(), "x::text", str),
    "date": (st.dates(), "x - date '0001-01-01' + 1", dt.date.toordinal),
    "time": (st.times(), "to_char(x, 'HH24:MI:SS.US')", lambda value: value.isoformat("microseconds")),
    "timetz": (
        st.times(timezones=zones),
        "extract(timezone from x)::int",
        lambda value: value.utcoffset().total_seconds(),
    ),
    "timestamp": (
        st.datetimes(),
        "to_char(x, 'YYYY-MM-DD\"T\"HH24:MI:SS.US')",
        lambda v: v.isoformat("T", "microseconds"),
    ),
    "timestamptz": (
        moments,
        "(extract(epoch from x) * 1000000)::int8",
        lambda value: (value - dt.datetime(1970, 1, 1, tzinfo=UTC)) // dt.timedelta(microseconds=1),
    ),
    "interval": (
        spans | st.builds(Interval, st.integers(-99999, 99999).filter(bool), spans),
        "(extract(year from x) * 12 + extract(month from x))::int",
        lambda value: getattr(value, "months", 0),
    ),
    "json": (st.dictionaries(texts, documents, max_size=3), "(select count(*) from json_object_keys(x))", len),
    "jsonb": (st.dictionaries(texts, documents, max_size=3), "(select count(*) from jsonb_object_keys(x))", len),
    "inet": (
        st.ip_addresses() | st.ip_addresses().map(lambda address: ipaddress.ip_interface((address, 24))),
        "masklen(x)",
        lambda value: getattr(getattr(value, "network", None), "prefixlen", value.max_prefixlen),
    ),
    "cidr": (
        st.builds(
            lambda address, bits: ipaddress.ip_network((address, bits), False), st.ip_addresses(), st.integers(0, 32)
        ),
        "masklen(x)",
        lambda value: value.prefixlen,
    ),
    "mood": (st.sampled_from(["sad", 'so "so"', "NULL"]), "x::text", str),
    "positive": (st.integers(1, 2**31 - 1), "x::text", str),
    "int4range": (ranges(st.integers(-9999, 9999)), "lower(x)", lambda value: value.lower),
    "int8range": (ranges(st.integers(-(2**62), 2**62)), "upper(x)", lambda value: value.upper),
    "numrange": (ranges(decimals, ALL_SHAPES), "lower_inc(x)", lambda value: value.bounds[0] == "["),
    "daterange": (ranges(st.dates()), "isempty(x)", lambda value: value.bounds == "empty"),
    "tsrange": (ranges(st.datetimes(), ALL_SHAPES), "upper_inc(x)", lambda value: value.bounds[1] == "]"),
    "tstzrange": (ranges(moments, ALL_SHAPES), "lower(x)", lambda value: value.lower),
}
OWN_TYPES = """create type mood as enum ('sad', 'so "so"', 'NULL');
    create domain natural_ as int; create domain positive as natural_"""
ODD_DEFAULTS = {
    "DateStyle": "German",
    "IntervalStyle": "sql_standard",
    "extra_float_digits": "-3",
    "bytea_output": "escape",
    "TimeZone": "Europe/Amsterdam",
    "client_encoding": "LATIN1",
    "standard_conforming_strings": "off",
}


@pytest.mark.parametrize("odd_defaults", [False, True])
@pytest.mark.parametrize("name", TYPES)
def test_every_type_round_trips_cold_and_cached(admin, server, name, odd_defaults):
    values, rendered_by_server, rendered_here = TYPES[name]
    admin.execute(f"{OWN_TYPES}; create table copied (x {name}, xs {name}[])")
    for setting, value in ODD_DEFAULTS.items() if odd_defaults else ():
        admin.execute(f"alter role postgres set {setting} = '{value}'")

    @settings(max_examples=40)
    @given(values, values)
    def check(value, other):
        nested = [[value, None], [other, value]]
        for cache in (False, True, True):
            sql = f"select x, {rendered_by_server}, $2::{name}[] from (select $1::{name} x) given"
            back, rendering, array = pool.query_one(sql, [value, nested], cache=cache)
            assert (back, rendered_here(back), array) == (value, rendering, nested)
        with pool.connection() as conn:
            conn.copy_rows("copied", ["x", "xs"], [(value, nested), (None, [])])
            assert conn.query("delete from copied returning *") == [(value, nested), (None, [])]

    with pqpool.Pool.create(server, size=1) as pool:
        check()


def cold_and_cached(pool, sql, params=()):
    cold, *cached = [pool.query_value(sql, params) for _ in range(3)]
    assert [repr(value) for value in cached] == [repr(cold)] * 2
    return cold


@pytest.mark.parametrize(
    "digits", ["10000", "0.00003000", "NaN", "Infinity", "-Infinity", "0", "0.00", "-1.10", "1" + "0" * 200]
)
def test_numeric_keeps_the_servers_digits_and_scale(pool, digits):
    assert format(cold_and_cached(pool, f"select '{digits}'::numeric"), "f") == digits


def test_odd_floats_and_huge_ints(pool):
    for value in (float("nan"), float("inf"), -0.0):
        assert repr(cold_and_cached(pool, "select $1", [value])) == repr(value)
    assert cold_and_cached(pool, "select 0.1::float4") == 0.1
    assert pool.query_value("select $1", [10**5000]) == 10**5000


class Colour(enum.Enum):
    RED = "red"


@pytest.mark.parametrize(
    ("value", "server_type"),
    [
        (2**31 - 1, "integer"),
        (2**31, "bigint"),
        (2**63, "numeric"),
        (True, "boolean"),
        ([1, 2**31], "bigint[]"),
        ((1, 0.5), "double precision[]"),
        ([None, 1, Decimal(1)], "numeric[]"),
        (bytearray(b"a"), "bytea"),
        (memoryview(b"a"), "bytea"),
        ({}, "jsonb"),
        (Json([1]), "jsonb"),
        (dt.datetime(2020, 1, 1), "timestamp without time zone"),
        (dt.datetime(2020, 1, 1, tzinfo=UTC), "timestamp with time zone"),
    ],
)
def test_a_parameter_has_the_type_of_its_literal(conn, value, server_type):
    assert conn.query_value("select pg_typeof($1)::text", [value]) == server_type


def test_strings_and_empty_values_are_left_for_the_server_to_infer(conn):
    key = uuid.UUID(int=1)
    conn.execute("create type colour as enum ('red'); create table t (id uuid, colour colour, note jsonb)")
    conn.execute(
        "insert into t values ($1, $2, $3), ($4, null, $5)", [str(key), Colour.RED, Json("text"), None, Json(None)]
    )
    assert conn.query("select * from t where id = any($1) and colour = any($2)", [[str(key)], ["red"]]) == [
        (key, "red", "text")
    ]
    assert conn.query("select * from t where id = any($1) or colour = any($2)", [[], [None]]) == []
    assert conn.query("select note is null from t where id is null") == [(False,)]


def test_types_made_after_the_connection_are_read_like_the_rest(admin, pool):
    admin.execute(OWN_TYPES)
    assert cold_and_cached(pool, "select '[0:1]={sad,NULL}'::mood[]") == ["sad", None]
    assert cold_and_cached(pool, "select array[1]::positive[]") == [1]
    admin.execute("create type late as enum ('a')")
    with pool.connection() as conn, conn.stream("select array['a']::late[]") as rows:
        assert list(rows) == [(["a"],)]


def test_an_unknown_type_arrives_as_its_text(pool):
    for _ in range(2):
        row = pool.query_one("select point(1, 2), row(1, 'a'), 'postgres=r/postgres'::aclitem, 1, pg_sleep(0)")
        assert row == ("(1,2)", ("1", "a"), "postgres=r/postgres", 1, None)


def test_codecs_add_types_by_name(admin, make_pool):
    class Vector(list):
        pass

    admin.execute("create type vector as enum ('[1,2]', '[3]')")
    vector = pqpool.Codec(
        lambda text: Vector(map(int, text[1:-1].split(","))), lambda value: str(value).replace(" ", ""), Vector
    )
    pool = make_pool(codecs={"vector": vector, "numeric": pqpool.Codec(float)})
    for _ in range(2):
        row = pool.query_one("select $1::vector, $2::vector[], 1.5", [Vector([1, 2]), [Vector([3])]])
        assert (row, type(row[0]), type(row[1][0]), type(row[2])) == (([1, 2], [[3]], 1.5), Vector, Vector, float)


@pytest.mark.parametrize(
    ("kind", "lowest", "highest"),
    [
        ("date", dt.date.min, dt.date.max),
        ("timestamp", dt.datetime.min, dt.datetime.max),
        ("timestamptz", dt.datetime.min.replace(tzinfo=UTC), dt.datetime.max.replace(tzinfo=UTC)),
    ],
)
def test_infinity_reads_as_the_extreme_and_no_real_date_is_altered(pool, kind, lowest, highest):
    for text, extreme in (("-infinity", lowest), ("infinity", highest)):
        read = cold_and_cached(pool, f"select '{text}'::{kind}")
        assert read == extreme
        assert pool.query_one("select $1::text, ($2::text[])[1], isfinite($3)", [read, [read], extreme]) == (
            text,
            text,
            True,
        )


@pytest.mark.parametrize(
    "value",
    [
        "date '10000-01-01'",
        "date '0001-12-31 BC'",
        "timestamptz '294000-01-01'",
        "timestamp '0044-03-15 BC'",
        "time '24:00'",
        "interval '170000000 years'",
        "interval '178956970 years'",
    ],
)
def test_what_python_cannot_hold_is_an_error_that_names_the_column(conn, value):
    for _ in range(3):
        with pytest.raises(pqpool.DataError, match=r"column 'born'.*(Python's years|Python has|timedelta)"):
            conn.query(f"select 1, {value} as born")
    assert conn.query_value("select 1") == 1


def test_intervals_keep_their_months_and_their_sign(pool):
    read = cold_and_cached(pool, "select interval '1 year 2 months -3 days 04:05:06.7'")
    assert read == dt.timedelta(days=365 + 60 - 3, hours=4, minutes=5, seconds=6.7)
    assert pickle.loads(pickle.dumps(read)).months == 14
    assert pool.query_value("select (date '2024-01-31' + $1)::text", [Interval(1)]) == "2024-02-29 00:00:00"
    assert pool.query_value("select $1::text", [dt.timedelta(seconds=-1)]) == "-00:00:01"


def test_the_clients_zone_changes_nothing(pool, monkeypatch, cleanup):
    cleanup.callback(time.tzset)
    values, seen = [dt.datetime(2020, 6, 1, 12), dt.datetime(2020, 6, 1, 12, tzinfo=UTC)], set()
    with monkeypatch.context() as patch:
        for zone in ("AAA+8", "BBB-9"):
            patch.setenv("TZ", zone)
            time.tzset()
            seen.add(pool.query_one("select $1::timestamptz::text, $2::text, $1, $2", values))
    assert [row[2:] for row in seen] == [tuple(values)]


@pytest.mark.parametrize(
    ("change", "value"),
    [
        *[(f"DateStyle = '{style}'", dt.date(2020, 3, 4)) for style in ("SQL, DMY", "Postgres", "German")],
        ("DateStyle = 'SQL, YMD'", dt.datetime(2020, 3, 4, tzinfo=UTC)),
        *[
            (f"IntervalStyle = {style}", dt.timedelta(-1, -5))
            for style in ("sql_standard", "iso_8601", "postgres_verbose")
        ],
        ("extra_float_digits = 0", 0.1 + 0.2),
        ("extra_float_digits = 0", [0.1 + 0.2]),
        ("bytea_output = escape", b"\\x00\xff"),
        ("TimeZone = 'Asia/Kathmandu'", dt.datetime(2020, 3, 4, tzinfo=UTC)),
        ("client_encoding = LATIN1", "Ã©"),
    ],
)
def test_after_a_borrower_changes_a_style_a_value_is_right_or_an_error(pool, change, value):
    pool.execute("create table t as select $1 x", [value])
    pool.query("select x from t where true")
    for prefix in ("set", "begin; set local"):
        with pool.connection() as conn:
            conn.execute(f"{prefix} {change}")

            def streamed():
                with conn.stream("select x, point(1, 1) from t") as rows:
                    return next(rows)[0]

            for read in (
                lambda: conn.query_value("select x from t where true"),
                lambda: conn.query_value("select x from t", cache=False),
                lambda: conn.query_value("select x from t", cache=False),
                lambda: conn.execute("select 1; select x from t")[0][0],
                lambda: conn.query_value("select x from t where x = $1", [value]),
                streamed,
            ):
                try:
                    assert read() == value
                except pqpool.DataError as error:
                    assert change.split()[0] in str(error)
    assert pool.query_value("select x from t") == value


def test_a_missing_time_of_pandas_is_null(conn):
    conn.execute("create table t (at timestamp)")
    conn.execute("insert into t values ($1)", [pandas.NaT])
    conn.execute("insert into t select unnest($1)", [[pandas.NaT, pandas.Timestamp("2020-01-02")]])
    conn.copy_rows("t", ["at"], [[pandas.NaT]])
    assert conn.query("table t") == [(None,), (None,), (dt.datetime(2020, 1, 2),), (None,)]


class PlaceholderDate(dt.date):
    year = 2020


class Level(int, enum.Enum):
    def __new__(cls, number, label):
        member = int.__new__(cls, number)
        member._value_ = label
        return member

    HIGH = 3, "high"


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (pandas.Timestamp("2020-01-02 03:04:05.000006+01:00"), "2020-01-02 02:04:05.000006+00"),
        (pandas.Timedelta(seconds=-1), "-00:00:01"),
        (Level.HIGH, "high"),
        (pandas.Timestamp("2020-01-02 03:04:05.000006007"), None),
        (pandas.Timestamp(10**12, unit="s"), None),
        (pandas.Timedelta(nanoseconds=1), None),
        (PlaceholderDate(1, 1, 1), None),
    ],
    ids=range(7),
)
def test_a_subclass_is_sent_as_what_it_stands_for_or_refused(conn, value, text):
    conn.execute("set timezone = 'UTC'")
    for sql, sent in (("select $1::text", value), ("select ($1::text[])[1]", [value])):
        if text is None:
            with pytest.raises(pqpool.DataError, match=r"parameter \$1"):
                conn.query_value(sql, [sent])
        else:
            assert conn.query_value(sql, [sent]) == text


@pytest.mark.parametrize(
    ("kind", "mixed", "stored"),
    [
        ("text", ["007", 1], ["007", "1"]),
        ("text", [[1.5], ["1.50"]], [["1.5"], ["1.50"]]),
        ("text", ["yes", True], ["yes", "true"]),
        ("int", ["7", 1, None], [7, 1, None]),
        ("numeric", [2**53 + 1, 0.5], [2**53 + 1, Decimal("0.5")]),
        ("numeric", [0.5, Decimal("0.1000000000000000000001")], [Decimal("0.5"), Decimal("0.1000000000000000000001")]),
    ],
)
def test_a_mixed_list_alters_no_element(conn, kind, mixed, stored):
    conn.execute(f"create table t (x {kind}[])")
    assert conn.query_value("insert into t values ($1) returning x", [mixed]) == stored
    with pytest.raises(pqpool.ProgrammingError, match="mixes"):
        conn.execute("insert into t values ($1)", [["a", b"b"]])


@pytest.mark.parametrize(
    "text",
    ["48:00:00", "-48:00:00", "1 day -01:00:00", "-1 days +25:00:00", "1 mon 24:00:00", "2 days", "-2147483647:00:01"],
)
def test_an_interval_that_was_read_is_written_back_unchanged(pool, text):
    for _ in range(3):  # as text, and from the cache in binary
        read = pool.query_value("select $1::text::interval", [text])
        for value in (read, pickle.loads(pickle.dumps(read))):
            assert pool.query_one("select $1::text, ($2::text[])[1]", [value, [value]]) == (text, text)
    assert pool.query_value("select interval '48 hours'") == dt.timedelta(days=2)
