"""A cached statement gives what a fresh parse would, whatever anyone has changed."""

import contextlib

import pytest

import pqpool
from pqpool import errors
from pqpool.testing import temporary_server
from tests.session.guard.migrations import (
    AFRESH,
    EQUALS,
    MIGRATIONS,
    MOOD,
    MOOD_CAST,
    OF_TABLES,
    ONE,
    PATH,
    TWO,
)
from tests.session.guard.ways import WAYS, in_a_pipeline, is_allowed, later_in_a_transaction, outcome
from tests.support.helpers import backends, eventually, in_background, prepared, warm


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
        assert (sql in prepared(pool)) == (change not in AFRESH)
        assert pool.stats().replaced <= ("function" in migration)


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


def test_a_standby_follows_its_primarys_migrations():
    with temporary_server() as primary, pqpool.connect(primary) as admin:
        admin.execute("create table t as select 7 x")
        with temporary_server(standby_of=primary) as standby, pqpool.Pool.create(standby, size=1) as pool:
            sql = "select count(*) from t where x = $1"
            assert (warm(pool, sql, ["007"]), prepared(pool)) == ([(1,)], [sql])
            admin.execute("alter table t alter x type text")
            eventually(lambda: pool.query_value("select x from t", cache=False) == "7")
            assert pool.query(sql, ["007"]) == [(0,)]
