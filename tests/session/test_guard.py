"""A cached statement gives what a fresh parse would, whatever anyone has changed."""

import contextlib
import datetime as dt
import random
import re

import pytest

import pqpool
from pqpool import errors
from pqpool.testing import temporary_server
from tests.support.helpers import backends, eventually, in_background, prepared, warm

AT = dt.datetime(2020, 6, 1, 12, tzinfo=dt.timezone.utc)
PATH = {"search_path": "front,public"}
# A statement that reaches a function in SQL is parsed afresh, and would test no guard.
RETURNS = "returns {} language plpgsql stable as $$ begin return {}; end $$".format
ONE, TWO, FALSE, CAST = RETURNS("int", 1), RETURNS("int", 2), RETURNS("bool", "false"), RETURNS("text", "'cast'")
PASS_ON = "returns trigger language plpgsql as 'begin return new; end'"
INSTEAD = "create trigger instead instead of insert on v for each row execute function f()"
EQUALS = "create operator === (function = f, leftarg = int, rightarg = {})"
MOOD = "create type mood as enum ('a')"
MOOD_CAST = f"create function f(mood) {CAST}; create cast (mood as text) with function f"
JSON_ORDER = (
    "create function {0}(json, json) returns int return {1} * ($1::text::int - $2::text::int);"
    " create operator class {0} default for type json using btree as operator 1 <<<, operator 3 ===, function 1 {0}"
)
# The schema; a statement and its parameters; a migration; the statement's first value after it.
MIGRATIONS = {
    "a table hides another": (
        "create table t as select 1 x",
        "select x from t",
        [],
        "create table front.t as select 2 x",
        2,
    ),
    "it does so from DO": (
        "create table t as select 1 x",
        "update t set x = x returning x",
        [],
        "do $$ begin create table front.t as select 2 x; end $$",
        2,
    ),
    "a function hides another": (f"create function f() {ONE}", "select f()", [], f"create function front.f() {TWO}", 2),
    "a function fits better": (
        f"create function f(numeric) {ONE}",
        "select f($1)",
        [1],
        f"create function f(int) {TWO}",
        2,
    ),
    "a function fits better than a built-in": (
        "select",
        "select length($1::varchar)",
        ["a"],
        f"create function length(varchar) {TWO}",
        2,
    ),
    "a function is called as an attribute": (
        f"create table t as select 1 x; create function f(t) {ONE}",
        "select t.f from t",
        [],
        f"create function front.f(t) {TWO}",
        2,
    ),
    "an operator fits better": (
        f"create function f(int, real) {ONE}; {EQUALS.format('real')}",
        "select 1 === $1",
        ["1"],
        f"create function f(int, text) {TWO}; {EQUALS.format('text')}",
        2,
    ),
    "an operator of an inert statement fits better": (
        "create operator === (function = pg_catalog.int48ne, leftarg = int, rightarg = int8)",
        "select 1 === $1",
        ["01"],
        "create operator === (function = pg_catalog.int4eq, leftarg = int, rightarg = int)",
        True,
    ),
    "an operator fits better than a built-in": (
        "create table t as select 'a'::varchar x",
        "select count(*) from t where x = $1",
        ["a"],
        f"create function f(varchar, varchar) {FALSE};"
        " create operator = (function = f, leftarg = varchar, rightarg = varchar)",
        0,
    ),
    "an operator behind IN fits better, for a write": (
        "create table t as select 'a'::varchar x",
        "with gone as (delete from t where x in ($1) and false is null) select x in ($1) from t",
        ["a"],
        f"create function f(varchar, varchar) {FALSE};"
        " create operator = (function = f, leftarg = varchar, rightarg = varchar)",
        False,
    ),
    "tables swap their names": (
        "create table t as select 7 x; create table u as select '7'::text x",
        "select count(*) from t where x = $1",
        ["007"],
        "alter table t rename to old; alter table u rename to t",
        0,
    ),
    "an operator class is made again": (
        "create function less(json, json) returns bool return true;"
        + "".join(f"create operator {op} (function = less, leftarg = json, rightarg = json);" for op in ("<<<", "==="))
        + JSON_ORDER.format("up", 1),
        "select to_json(n) j from generate_series(1, 2) n order by j",
        [],
        "drop operator family up using btree;" + JSON_ORDER.format("down", -1),
        2,
    ),
    "a cast is made": (MOOD, "select $1::mood::text", ["a"], MOOD_CAST, "cast"),
    "a cast is made beside an extension's": (
        f"create extension citext; {MOOD}",
        "select $1::mood::text",
        ["a"],
        MOOD_CAST,
        "cast",
    ),
    "a cast is dropped": (f"{MOOD}; {MOOD_CAST}", "select $1::mood::text", ["a"], "drop cast (mood as text)", "a"),
    "a cast takes over an assignment": (
        "create table t (x text)",
        "insert into t values ($1) returning x",
        [1.5],
        f"create function f(float8) {CAST}; create cast (float8 as text) with function f as assignment",
        "cast",
    ),
    "a cast between built-in types is made": (
        "select",
        "select $1::int::text",
        [1],
        f"create function f(int) {CAST}; create cast (int as text) with function f",
        "cast",
    ),
    "a cast between arrays is made": (
        "select",
        "select $1::int[]::int8[]",
        [[1]],
        f"create function f(int[]) {RETURNS('int8[]', 'array[9]')}; create cast (int[] as int8[]) with function f",
        [9],
    ),
    "a collation hides another": (
        'create collation own from "C"',
        "select collation for ($1::text collate own)",
        ["a"],
        'create collation front.own from "C"',
        "own",  # the hidden one would be shown with its schema
    ),
    "a collation is made again": (
        'create collation own from "C"',
        "select upper($1::text collate public.own)",
        ["a"],
        'drop collation own; create collation own from "POSIX"',
        "A",
    ),
    "a text search configuration hides another": (
        "create text search configuration own (copy = english)",
        "select to_tsvector('own', $1)::text",
        ["cats"],
        "create text search configuration front.own (copy = simple)",
        "'cats':1",
    ),
    "a text search configuration is mapped otherwise": (
        "create text search configuration own (copy = english)",
        "select to_tsvector('own', 'cats')::text",
        [],
        "alter text search configuration own alter mapping for asciiword with simple",
        "'cats':1",
    ),
    "the configuration is behind views": (
        "create text search configuration own (copy = english);"
        " create view v as select to_tsvector('own', 'cats')::text; create view w as table v",
        "select * from w",
        [],
        "alter text search configuration own alter mapping for asciiword with simple",
        "'cats':1",
    ),
    "its dictionary is altered": (
        "create text search dictionary words (template = simple); create text search configuration own (copy = simple);"
        " alter text search configuration own alter mapping for asciiword with words",
        "select length(to_tsvector('own', 'the cats'))",
        [],
        "alter text search dictionary words (stopwords = english)",
        1,
    ),
    "a function is called in a slice": (
        f"create function f() {ONE}",
        "select cardinality((array[1, 2])[1:f()])",
        [],
        f"create function front.f() {TWO}",
        2,
    ),
    "a function is named like a keyword": (
        f"create function filter() {ONE}",
        "select filter()",
        [],
        f"create function front.filter() {TWO}",
        2,
    ),
    "a function takes another type": (
        f"create function f(int) {RETURNS('text', '$1::text')}",
        "select f($1)",
        ["007"],
        f"drop function f; create function f(text) {RETURNS('text', '$1')}",
        "007",
    ),
    "a sequence hides another": (
        "create sequence s",
        "select nextval('s')",
        [],
        "create sequence front.s start 100",
        100,
    ),
    "a type hides another": (
        "create domain d as int",
        "select $1::d::text",
        ["007"],
        "create domain front.d as text",
        "007",
    ),
    "a column changes its type": (
        "create table t (x int)",
        "insert into t values ($1) returning x::text",
        ["007"],
        "alter table t alter x type text",
        "007",
    ),
    "a column gains a time zone": (
        "create table t (x timestamp)",
        "insert into t values ($1) returning extract(epoch from x)::int",
        ["2020-06-01 14:00+02"],
        "alter table t alter x type timestamptz",
        int(AT.timestamp()),
    ),
    "a column compares otherwise": (
        "create extension citext; create table t as select 'Ada' x",
        "select count(*) from t where x = $1",
        ["ada"],
        "alter table t alter x type citext",
        1,
    ),
    "a column of a view changes": (
        "create view v as select 7 x",
        "select count(*) from v where x = $1",
        ["007"],
        "drop view v; create view v as select '7'::text x",
        0,
    ),
    "a column named like a keyword comes before FROM": (
        "create table t as select 1 as key, date '2020-01-01' v",
        "select count(*) from (select key from t where v < $1) s",
        ["2020-01-01 12:00"],
        "alter table t alter v type timestamp",
        1,
    ),
    "columns change places": (
        "create table t (a date, b timestamp)",
        "insert into t values ($1, $2) returning b::text",
        ["2020-01-01 12:00"] * 2,
        "alter table t drop a; alter table t add a date",
        "2020-01-01 12:00:00",
    ),
    "a type is made again under a cast to its array": (
        "create type mood as enum ('a')",
        "select cardinality(cast($1 as mood array))",
        ["{a}"],
        "drop type mood; create type mood as enum ('b', 'a')",
        1,
    ),
    "a table that may not be deleted from changes": (
        "create table t (x int); create rule keep as on delete to t do instead nothing",
        "insert into t values ($1) returning x::text",
        ["007"],
        "alter table t alter x type text",
        "007",
    ),
    "a view that is written through a trigger changes": (
        f"create view v as select 7 x; create function f() {PASS_ON}; {INSTEAD}",
        "insert into v values ($1) returning x::text",
        ["007"],
        f"drop view v; create view v as select '7'::text x; {INSTEAD}",
        "007",
    ),
    "a column is added": (
        "create table t as select 1 x",
        "select *, 0 from t",
        [],
        "alter table t add y int",
        1,
    ),
    "a list's target changes": (
        "create table t (x int[])",
        "insert into t values ($1) returning x::text",
        [[]],
        "alter table t alter x type jsonb using null",
        "[]",
    ),
    "a composite gains a field": (
        "create type kv as (k int); create table t as select row(1)::kv x",
        "select to_json(s)::text from (select (x).* from t) s",
        [],
        "alter type kv add attribute v int",
        '{"k":1,"v":null}',
    ),
    "a composite's field is renamed": (
        "create type kv as (k int); create table t as select row(1)::kv x",
        "select x from t",
        [],
        "alter type kv rename attribute k to key",
        "Row(key=1)",
    ),
    "a label is renamed and reused": (
        "create type mood as enum ('a', 'b'); create table t as values (1, 'a'::mood), (2, 'b')",
        "select column1 from t where column2 = 'a'",
        [],
        "alter type mood rename value 'a' to 'old'; alter type mood rename value 'b' to 'a'",
        2,
    ),
}


# No check covers these, so they are parsed afresh.
AFRESH = {
    "an operator class is made again",
    "a collation hides another",
    "a collation is made again",
    "a text search configuration hides another",
    "a text search configuration is mapped otherwise",
    "the configuration is behind views",
    "its dictionary is altered",
    "a table that may not be deleted from changes",
    "a view that is written through a trigger changes",
}
# These change which table a name means, or its columns, and so must be seen even in the middle of a transaction.
OF_TABLES = {change for change, case in MIGRATIONS.items() if re.search(r"(table|view) (front.)?[tv]\b", case[3])}


def by_shortcut(pool, migrate, sql, params):
    migrate()
    return pool.query(sql, params)


def first_in_a_transaction(pool, migrate, sql, params):
    migrate()
    with pool.transaction(isolation="repeatable read") as conn:
        return conn.query(sql, params)


def later_in_a_transaction(pool, migrate, sql, params):
    with pool.transaction() as conn:
        conn.execute("insert into log values (1)")
        migrate()
        with conn.transaction():
            return conn.query(sql, params)


def in_a_pipeline(pool, migrate, sql, params):
    migrate()
    with pool.connection() as conn, conn.pipeline() as pipeline:
        pipeline.execute("insert into log values (1)")
        answer = pipeline.query(sql, params)
        pipeline.execute("update log set n = n + 1")
    assert pool.query("table log") == [(2,)]
    return answer.result()


def in_a_batch(pool, migrate, sql, params):
    migrate()
    return pool.execute_many(sql, [params])


def streamed(conn, sql, params):
    with conn.stream(sql, params) as rows:
        return list(rows)


def in_a_stream(pool, migrate, sql, params):
    migrate()
    return pool.use(lambda conn: streamed(conn, sql, params))


def in_a_pipelines_own_transaction(pool, migrate, sql, params):
    migrate()
    with pool.connection() as conn, conn.pipeline() as pipeline:
        pipeline.execute("begin")
        answer = pipeline.query(sql, params)
        pipeline.execute("commit")
    return answer.result()


WAYS = [
    by_shortcut,
    first_in_a_transaction,
    later_in_a_transaction,
    in_a_pipeline,
    in_a_batch,
    in_a_stream,
    in_a_pipelines_own_transaction,
]


def is_allowed(rows, before, change, way):
    """In the middle of a transaction even a fresh parse notices a change only when it takes a new lock."""
    value = repr(rows[0][0]) if isinstance(rows[0][0], pqpool.Row) else rows[0][0]
    may_come_first = way is later_in_a_transaction and change in AFRESH - OF_TABLES
    return value == MIGRATIONS[change][4] or (may_come_first and rows == before)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("change", MIGRATIONS)
def test_a_migration_gives_neither_a_wrong_answer_nor_an_error(admin, server, change, way):
    schema, sql, params, migration, _ = MIGRATIONS[change]
    admin.execute(f"create schema front; create table log (n int); {schema}")
    with pqpool.Pool.create(server, size=1, settings=PATH | {"TimeZone": "America/New_York"}) as pool:
        before = warm(pool, sql, params)
        assert (sql in prepared(pool)) == (change not in AFRESH)
        assert is_allowed(way(pool, lambda: admin.execute(migration), sql, params), before, change, way)
        assert len(admin.query("table log")) == (way in (later_in_a_transaction, in_a_pipeline))
        warm(pool, sql, params)
        assert (sql in prepared(pool), pool.stats().replaced) == (change not in AFRESH, 0)


def outcome(work):
    try:
        return repr(list(work()))
    except pqpool.DatabaseError as error:
        return type(error)


@pytest.mark.parametrize("change", [change for change in MIGRATIONS if "sequence" not in change])
def test_a_migration_during_a_transaction_counts_as_before_or_after_it_unless_it_changes_a_table(admin, server, change):
    schema, sql, params, migration, _ = MIGRATIONS[change]
    admin.execute(f"create schema front; create table log (n int); {schema}")
    settings = PATH | {"default_transaction_isolation": "repeatable read"}
    with pqpool.Pool.create(server, size=1, settings=settings) as pool, pool.connection() as cached:
        before = outcome(lambda: warm(cached, sql, params))
        with pqpool.connect(server, settings=settings) as plain:
            for conn in (plain, cached):
                conn.execute("begin")
                conn.query("table log")
            admin.execute(migration)
            expected = outcome(lambda: plain.query(sql, params, cache=False))
        assert outcome(lambda: cached.query(sql, params)) in [expected] + [before] * (change not in OF_TABLES)
        cached.execute("rollback")
        assert outcome(lambda: cached.query(sql, params)) == outcome(lambda: cached.query(sql, params, cache=False))


@pytest.mark.parametrize("change", [change for change in MIGRATIONS if change not in AFRESH])
def test_statements_stay_prepared_under_an_old_snapshot(admin, server, change):
    schema, sql, params, *_ = MIGRATIONS[change]
    admin.execute(f"create table log (n int); {schema}")
    with pqpool.Pool.create(server, size=1) as pool:
        warm(pool, sql, params)
        with pool.transaction(isolation="serializable") as conn:
            conn.execute("table log")
            admin.execute(f"insert into log values (1); create table other (); create function other() {ONE}")
            runs = "select generic_plans + custom_plans from pg_prepared_statements where statement = $1"
            before = conn.query_value(runs, [sql], cache=False)
            warm(conn, sql, params)
            assert conn.query_value(runs, [sql], cache=False) == before + 5


@pytest.mark.parametrize("run", [lambda conn, *statement: conn.query(*statement), streamed])
@pytest.mark.parametrize("warmed_with", [None, []])
def test_a_value_finds_its_target_under_an_old_snapshot(admin, pool, run, warmed_with):
    admin.execute("create table t (x jsonb)")
    sql = "insert into t values ($1) returning x"
    warm(pool, sql, [warmed_with])
    with pool.transaction(isolation="repeatable read") as conn:
        conn.execute("select 1")
        assert run(conn, sql, [[1, 2]]) == [([1, 2],)]


def test_a_migration_that_was_rolled_back_leaves_them_prepared_too(admin, pool):
    admin.execute(f"{MOOD}; {MOOD_CAST}")
    admin.execute("begin; drop type mood cascade; rollback")
    for _ in range(20):
        with pool.transaction(isolation="repeatable read") as conn:
            conn.execute("select 1")
            conn.query("select $1::mood::text", ["a"])
    runs = "select generic_plans + custom_plans from pg_prepared_statements where statement = $1"
    assert pool.query_value(runs, ["select $1::mood::text"], cache=False) >= 10


@pytest.mark.parametrize("has_own_begin", [False, True])
def test_a_function_made_while_a_pipeline_waits_is_seen_by_the_next_transaction(admin, server, pool, has_own_begin):
    def read(conn):
        block = contextlib.nullcontext() if has_own_begin else conn.transaction(isolation="repeatable read")
        with block, conn.pipeline() as pipeline:
            for sql in ["begin isolation level repeatable read"] * has_own_begin + ["select 1", "select f(x) from t"]:
                answer = pipeline.query(sql)
        return answer.result()

    admin.execute(f"create table t as select 1 x; create function f(numeric) {ONE}; create function f(bool) {ONE}")
    assert [pool.use(read) for _ in range(5)] == [[(1,)]] * 5
    with pqpool.connect(server) as migration, migration.transaction():
        migration.execute(f"lock table t; create function f(int) {TWO}")
        rows = in_background(pool.use, read)
        eventually(lambda: backends(admin, "wait_event_type = 'Lock'"))
    assert rows.result() in ([(1,)], [(2,)])
    assert pool.use(read) == [(2,)]


@pytest.mark.parametrize("way", ["block", "chain", "script", "pipeline"])
def test_what_was_checked_in_one_transaction_is_checked_again_in_the_next(admin, server, pool, way):
    admin.execute(f"create table log (n int); {MOOD}")
    sql, begin = "select $1::mood::text", "begin isolation level repeatable read"
    with pool.connection() as conn, contextlib.ExitStack() as stack:
        for _ in range(5):
            with conn.transaction():
                conn.query("table log")
                conn.query(sql, ["a"])
        if way != "block":
            conn.execute("begin")
            warm(conn, sql, ["a"])
        admin.execute(MOOD_CAST)
        if way == "block":
            stack.enter_context(conn.transaction(isolation="repeatable read"))
        elif way == "chain":
            conn.execute("commit and chain")
            conn.execute("set transaction isolation level repeatable read")
        elif way == "script":
            conn.execute(f"commit; {begin}")
        elif way == "pipeline":
            with conn.pipeline() as pipeline:
                for statement in ("table log", "commit", begin, "table log"):
                    pipeline.execute(statement)
        conn.query("table log")
        assert conn.query_value(sql, ["a"]) == "cast"


def test_an_operator_that_is_replaced_within_a_transaction_is_seen_by_the_next(admin, server, make_pool):
    admin.execute(f"create function f(int, real) {ONE}; create function f(int, text) {TWO}; {EQUALS.format('real')}")
    pool = make_pool(size=1)
    sql = "select 1 === $1"
    for _ in range(2):
        warm(pool, sql, ["1"])
    with pool.transaction() as conn:
        assert [conn.query_value(sql, ["1"]) for _ in range(2)] == [1, 1]
        admin.execute(f"drop operator === (int, real); {EQUALS.format('text')}")
        assert conn.query_value(sql, ["1"]) in (1, 2)
    assert pool.query_value(sql, ["1"]) == 2


def test_a_literal_that_names_an_object_is_not_kept_as_its_oid(admin, make_pool):
    admin.execute("create schema front; create domain d as int")
    pool = make_pool(settings=PATH)
    sql = "select format_type('d'::regtype, null) || $1"
    assert warm(pool, sql, [""]) == [("d",)]
    admin.execute("alter domain d rename to old; create domain d as text")
    assert pool.query_value(sql, [""]) == "d"


@pytest.mark.parametrize("schema_comes_later", [False, True])
def test_a_table_that_comes_to_hide_another_is_seen_within_a_transaction_that_holds_the_locks(
    admin, make_pool, schema_comes_later
):
    admin.execute("create table t as select 1 x" + "; create schema front" * (not schema_comes_later))
    with make_pool(settings=PATH).connection() as conn:
        warm(conn, "select x from t")
        admin.execute("create schema if not exists front")
        conn.execute("begin")
        assert warm(conn, "select x from t") == [(1,)]
        admin.execute("create table front.t as select 2 x")
        assert conn.query("select x from t") == [(2,)]
        conn.execute("commit")


@pytest.mark.parametrize(
    ("kind", "before", "migration", "after"),
    [
        ("kv", (1,), "alter type kv add attribute v int", (1, 2)),
        ("int[]", [1], "alter table t alter x type jsonb using null", [1, [2]]),
        ("jsonb", 5, "alter table t alter x type int using null", 5),
    ],
)
@pytest.mark.parametrize("way", WAYS)
def test_a_value_that_fits_only_the_migrated_type(admin, pool, kind, before, migration, after, way):
    admin.execute(f"create type kv as (k int); create table t (x {kind}); create table log (n int)")
    sql = "insert into t values ($1) returning x"
    warm(pool, sql, [before])
    assert way(pool, lambda: admin.execute(migration), sql, [after]) == [(after,)]


TAKES_A_NUMBER = "create function f(int, {0}) " + RETURNS("bool", "true") + ";" + EQUALS.format("{0}")
TAKES_A_SMALLER = f"drop function f cascade; {TAKES_A_NUMBER.format('smallint')}"


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("sql", "migration"),
    [
        ("insert into t values ($1)", "alter table t alter x type jsonb using null"),
        ("; insert into t values ($1)", "alter table t alter x type jsonb using null"),
        ("insert into t values ($1) returning 1", "alter table t alter x type jsonb using null"),
        ("insert into t select 5 where 1 === $1", TAKES_A_SMALLER),
        ("insert into t select 5 where 1 === $1 returning 1", TAKES_A_SMALLER),
    ],
)
def test_a_number_whose_own_type_fits_no_longer(admin, pool, sql, migration, way):
    admin.execute(f"create table t (x int); create table log (n int); {TAKES_A_NUMBER.format('int')}")
    warm(pool, sql, [5])
    way(pool, lambda: admin.execute(f"truncate t; {migration}"), sql, [5])
    assert admin.query("table t") == [(5,)]


@pytest.mark.parametrize("returning", ["", "returning 1"])
def test_such_a_number_is_retyped_within_a_transaction_that_holds_the_locks(admin, pool, returning):
    admin.execute(f"create table t (x int); {TAKES_A_NUMBER.format('int')}")
    sql = f"insert into t select 5 where 1 === $1 {returning}"
    warm(pool, sql, [5])
    with pool.transaction() as conn:
        warm(conn, sql, [5])
        admin.execute(TAKES_A_SMALLER)
        conn.execute(sql, [5])
    assert len(admin.query("table t")) == 11


def test_such_a_number_is_retyped_without_a_guard_too(admin, pool):
    def insert(conn):
        conn.execute("select 1")
        return conn.query("insert into t values ($1) returning x", [5], cache=False)

    admin.execute("create table t (x int)")
    assert pool.transact(insert) == [(5,)]
    admin.execute("alter table t alter x type jsonb using null")
    assert pool.transact(insert) == [(5,)]


def test_a_type_error_in_a_run_is_not_taken_for_staleness(admin, pool):
    admin.execute("create sequence s")
    sql = "select case when nextval('s') > $1 then array[to_json(random())] = array['1'::json] end"
    warm(pool, sql, [1000])
    before = admin.query_value("select last_value from s")
    with pytest.raises(errors.UndefinedFunction):
        pool.query(sql, [0])
    assert admin.query_value("select last_value from s") == before + 1


def test_an_error_in_a_pipelined_transaction_is_no_loss_of_prepared_statements(admin, pool):
    admin.execute("create table t as select 1 x")
    queries = ["select x + 1 from t", "select x + 2 from t"]
    with pool.connection() as conn:
        for sql in queries:
            warm(conn, sql)
        with pytest.raises(pqpool.TransactionAborted), conn.transaction():
            conn.execute("select 1")
            with conn.pipeline() as pipeline:
                first, *rest = [pipeline.query(sql) for sql in ["select 1 / 0", *queries]]
                with pytest.raises(errors.DivisionByZero):
                    first.result()
                for answer in rest:
                    with pytest.raises(errors.InFailedSqlTransaction):
                        answer.result()
    assert [pool.query_value(sql) for sql in queries] == [2, 3]
    assert pool.stats().replaced == 0


@pytest.mark.parametrize("ddl", ["alter table t alter v type int using 1", "drop table t"])
def test_a_pipelines_rows_are_read_before_its_own_ddl(admin, pool, ddl):
    admin.execute("create table t as select '1' v")
    with pool.connection() as conn, conn.pipeline() as pipeline:
        answer = pipeline.query("select t from t")
        pipeline.execute(ddl)
    assert answer.result() == [(("1",),)]


def test_a_migration_that_commits_while_the_statement_waits_for_it(admin, server, pool):
    admin.execute("create table t (x int)")
    warm(pool, "insert into t values ($1)", ["007"])
    admin.execute("truncate t")
    with pqpool.connect(server) as migration, migration.transaction():
        migration.execute("create index on t (x)")
        insert = in_background(pool.execute, "insert into t values ($1)", ["007"])
        eventually(lambda: backends(admin, "wait_event_type = 'Lock'"))
        migration.execute("alter table t alter x type text")  # which would deadlock, had the guard a lock by now
    insert.result()
    assert admin.query("table t") == [("007",)]


def test_a_write_that_waits_for_a_table_to_be_copied_goes_to_the_copy(admin, server, make_pool):
    admin.execute("create schema front; create table t (x int)")
    pool = make_pool(settings=PATH)
    warm(pool, "insert into t values ($1)", [1])
    with pqpool.connect(server) as migration, migration.transaction():
        migration.execute("lock table t; create table front.t as table t")
        insert = in_background(pool.execute, "insert into t values ($1)", [2])
        eventually(lambda: backends(admin, "wait_event_type = 'Lock'"))
    insert.result()
    assert admin.query_value("select max(x) from front.t") == 2


def test_a_timeout_in_the_guard_is_the_statements_own(admin, make_pool, table):
    pool = make_pool(settings={"lock_timeout": "20ms"})
    warm(pool, "select * from t where note = $1", ["a"])
    with admin.transaction(), pytest.raises(pqpool.TransactionAborted), pool.transaction() as conn:
        admin.execute("lock table t")
        conn.execute("select 1")
        with pytest.raises(errors.LockNotAvailable):
            conn.query("select * from t where note = $1", ["a"])


def test_routine_upkeep_costs_no_round_trip(admin, proxy, make_pool, table):
    pool = make_pool(proxy.conninfo)
    warm(pool, "select * from t where note = $1", ["a"])
    admin.execute("analyze t; create index on t (note); grant select on t to public; create table other ()")
    assert proxy.round_trips(lambda: pool.query("select * from t where note = $1", ["a"])) == 1


def test_a_schema_for_each_tenant(admin, proxy, make_pool):
    for tenant in "ab":
        admin.execute(f"""create schema {tenant}; create type {tenant}.mood as enum ('ok', '{tenant}');
            create table {tenant}.t as select 'ok'::{tenant}.mood m, '{tenant}'::{tenant}.mood own""")
    pool = make_pool(proxy.conninfo)
    for tenant in "ab" * 100:
        with pool.transaction() as conn:
            conn.execute(f"set local search_path = {tenant}")
            assert conn.query("select own from t where m = $1", ["ok"]) == [(tenant,)]
    assert proxy.sent.count(b"rollback to pqpool_check") < 30


@pytest.mark.parametrize(
    ("setting", "sql"),
    [
        ("transform_null_equals = on", "select null::int = null"),
        ("array_nulls = off", "select '{NULL}'::text[]"),
        ("DateStyle = 'ISO, DMY'", "select date '01/02/2020'"),
        ("timezone_abbreviations = 'Australia'", "select timestamptz '2020-01-01 12:00 EST'"),
        ("standard_conforming_strings = off", r"select 'a\tb'"),
    ],
)
def test_a_borrowers_settings_shape_only_its_own_parse(admin, pool, setting, sql):
    usual = admin.query(sql)
    for _ in range(2):
        with pool.connection() as conn:
            conn.execute(f"set {setting}")
            assert warm(conn, sql) == conn.query(sql, cache=False) != usual
        assert pool.query(sql) == warm(pool, sql) == usual


def test_statements_stay_prepared_in_every_kind_of_call(pool, table):
    def calls(conn, cache):
        conn.execute("insert into t values ($1, $2) on conflict do nothing", [1, None], cache=cache)
        conn.execute_many("update t set note = $2 where id = $1", [[1, None], [2, "a"]], cache=cache)
        with conn.pipeline() as pipeline:
            pipeline.query("select id from t where note = $1", ["a"], cache=cache)
            pipeline.execute("delete from t where id = any($1)", [[7]], cache=cache)

    for cache, count in ((False, 0), (True, 4)):
        for borrow in [pool.connection, pool.transaction] * 3:
            with borrow() as conn:
                calls(conn, cache)
        assert len(prepared(pool)) == count


def test_a_pipeline_is_one_round_trip_whatever_its_words(admin, proxy, make_pool):
    admin.execute("create table t (discarded_at int, client_encoding text)")
    pool = make_pool(proxy.conninfo)

    def pipeline():
        with pool.connection() as conn, conn.pipeline() as queue:
            for _ in range(10):
                queue.query("select discarded_at, client_encoding from t where client_encoding = $1", ["a"])

    assert [proxy.round_trips(pipeline) for _ in range(3)] == [1, 1, 1]


def test_a_pipeline_with_its_own_transactions_is_prepared_and_one_round_trip(proxy, make_pool, table):
    pool = make_pool(proxy.conninfo)
    insert = "insert into t values ($1, $2) on conflict do nothing"

    def pipeline():
        with pool.connection() as conn, conn.pipeline() as queue:
            for number, sql in enumerate(["begin", "savepoint a", "rollback to a", "commit", "begin", "rollback"]):
                queue.execute(sql)
                queue.execute(insert, [number, "a"])

    assert [proxy.round_trips(pipeline) for _ in range(3)] == [1, 1, 1]
    assert (table(), prepared(pool)) == ([0, 2, 3, 5], [insert])


STEPS = [
    *["insert into t values ($1) returning id"] * 6,
    "insert into docs values ($1)",
    "select count(*) / ($1 % 3) from t",
    "begin",
    "begin isolation level nonsense",
    "start transaction isolation level repeatable read",
    "commit",
    "commit and chain",
    "rollback",
    "commit prepared 'none'",
    "savepoint a",
    "rollback to a",
    "release a",
    "comment on table t is 'a'",
]


@pytest.mark.parametrize("seed", range(4))
def test_a_pipeline_does_what_its_statements_would_do_one_by_one(admin, conn, table, seed):
    admin.execute("create table docs (doc jsonb)")
    rng = random.Random(seed)

    def effects():
        conn.execute("rollback")
        return sorted(admin.query("delete from t returning id")), len(admin.query("delete from docs returning 1"))

    for _ in range(40):
        steps = [(sql, [rng.randrange(20)] * ("$1" in sql)) for sql in rng.choices(STEPS, k=12)]
        expected = [outcome(lambda step=step: conn.query(*step, cache=False)) for step in steps], effects()
        with conn.pipeline() as pipeline:
            answers = [pipeline.query(*step) for step in steps]
            found = [outcome(answer.result) for answer in answers]
        assert (found, effects()) == expected, steps


def test_errors_in_a_cached_pipeline_fail_only_their_statements(pool, table):
    numbers = [number // 2 for number in range(2, 82)]
    with pool.connection() as conn:
        for _ in range(3):
            conn.execute("delete from t")
            with conn.pipeline() as pipeline:
                answers = [pipeline.execute("insert into t values ($1, $2)", [n, "a"]) for n in numbers]
                for answer in answers[1::2]:
                    with pytest.raises(errors.UniqueViolation):
                        answer.result()
            assert table() == numbers[::2]


def test_a_pipeline_may_make_the_table_that_its_later_statements_need(conn):
    with conn.pipeline() as pipeline:
        pipeline.execute("begin")
        pipeline.execute("create table t (doc jsonb)")
        pipeline.execute("insert into t values ($1)", [[]])
        pipeline.execute("commit")
    assert conn.query("table t") == [([],)]


def test_a_statement_that_is_used_once_costs_nothing(proxy, make_pool, table):
    pool = make_pool(proxy.conninfo)
    before = len(proxy.sent)
    for number in range(20):
        pool.query(f"select note from t where id = {number} and note = $1", ["a"])
    assert (b"recursive" in proxy.sent[before:], prepared(pool)) == (False, [])


def test_what_is_kept_prepared_is_bounded_in_bytes(pool, table):
    for number in range(40):
        warm(pool, f"select {number} from t /* {'x' * 60_000} */")
    assert 100_000 < sum(map(len, prepared(pool))) < 600_000


def test_a_role_with_few_privileges_has_its_statements_prepared(admin, server, make_pool):
    admin.execute("""create role weak login; create schema hidden; create table t (x text, secret text);
        insert into t values ('a', 'b'); grant select (x) on t to weak""")
    pool = make_pool(pqpool.Conninfo.parse(server).replace(user="weak"))
    sql = "select hidden.x from t hidden where x = $1"
    assert (warm(pool, sql, ["a"]), prepared(pool)) == ([("a",)], [sql])


def test_where_nothing_can_be_learnt_the_statement_is_parsed_again(admin, server, make_pool, cleanup):
    admin.execute("create role weak login; create table t (x jsonb); grant all on t to weak")
    admin.execute("revoke select on pg_proc from public")
    cleanup.callback(admin.execute, "grant select on pg_proc to public")
    pool = make_pool(pqpool.Conninfo.parse(server).replace(user="weak"))
    with pool.transaction() as conn:
        assert (
            warm(conn, "insert into t values ($1) returning x", [[]])
            == warm(conn, "select x from t limit 1")
            == [([],)]
        )
    assert (prepared(pool), pool.stats().replaced) == ([], 0)


def test_a_standby_follows_its_primarys_migrations():
    with temporary_server() as primary, pqpool.connect(primary) as admin:
        admin.execute("create table t as select 7 x")
        with temporary_server(standby_of=primary) as standby, pqpool.Pool.create(standby, size=1) as pool:
            sql = "select count(*) from t where x = $1"
            assert (warm(pool, sql, ["007"]), prepared(pool)) == ([(1,)], [sql])
            admin.execute("alter table t alter x type text")
            eventually(lambda: pool.query_value("select x from t", cache=False) == "7")
            assert pool.query(sql, ["007"]) == [(0,)]
