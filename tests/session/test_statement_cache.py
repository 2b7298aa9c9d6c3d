import pytest

from pqpool import errors
from tests.support.helpers import borrow_all, warm

KEPT = "select statement from pg_prepared_statements where name ~ '^pqpool_[0-9]+$' order by 1"


def test_a_migration_is_not_noticed_outside_a_transaction(admin, pool, table):
    admin.execute("insert into t values (1, 'a')")
    for change, row in [
        ("add column extra point default point(1, 2)", {"id": 1, "note": "a", "extra": "(1,2)"}),
        ("rename note to text", {"id": 1, "text": "a", "extra": "(1,2)"}),
        ("alter id type text", {"id": "1", "text": "a", "extra": "(1,2)"}),
    ]:
        warm(pool, "select * from t")
        admin.execute(f"alter table t {change}")
        assert pool.query_one("select * from t", into=dict) == row
    assert pool.stats().replaced == 0


def test_a_stale_write_runs_once(admin, pool):
    admin.execute("create table t (id serial)")
    warm(pool, "insert into t default values returning *")
    admin.execute("alter table t add column extra int")
    with pool.transaction() as conn:
        assert conn.query("insert into t default values returning *") == [(6, None)]
        assert conn.in_transaction
    assert admin.query_value("select count(*) from t") == 6


def test_inside_a_transaction_a_migration_is_not_noticed_on_any_connection(admin, make_pool, table):
    pool = make_pool(size=3)
    held = [pool.acquire() for _ in range(3)]
    for conn in held:
        warm(conn, "table t")
        warm(conn, "select * from t")
    admin.execute("alter table t add column extra int")
    for conn in held:
        with conn.transaction():
            conn.execute("select 1")
            assert conn.query("table t").columns == conn.query("select * from t").columns == ("id", "note", "extra")
        conn.release()
    assert len(borrow_all(pool)) == 3


def test_a_borrowers_own_migration_causes_no_error(conn, table):
    with conn.transaction():
        warm(conn, "table t")
        conn.execute("alter table t add column extra int")
        assert len(conn.query("table t").columns) == 3


def test_an_inferred_parameter_type_is_never_stale(admin, pool):
    admin.execute("create table t (code int)")
    warm(pool, "insert into t values ($1)", ["007"])
    pool.execute_many("insert into t values ($1)", [["007"]] * 2)
    admin.execute("truncate t; alter table t alter code type text")
    pool.execute("insert into t values ($1)", ["007"])
    pool.execute_many("insert into t values ($1)", [["007"]])
    assert admin.query("table t") == [("007",)] * 2


def test_a_statement_is_cached_with_or_without_casts_and_each_int_size_apart(pool):
    warm(pool, "select $1::text, $2", ["a", 1])
    assert warm(pool, "select $1::text, $2", ["a", 2**40]) == [("a", 2**40)]
    warm(pool, "select $1", ["a"])
    assert pool.query(KEPT, cache=False) == [("select $1",), *[("select $1::text, $2",)] * 2]


@pytest.mark.parametrize("reset", [True, False])
@pytest.mark.parametrize(
    "shadow",
    ["create temp table t as select 2 id", "select 2 id into temp t", "select shadow()", "select 1; select shadow()"],
)
def test_a_temporary_table_hides_the_real_one_at_once(admin, make_pool, table, shadow, reset):
    admin.execute("insert into t values (1)")
    admin.execute(
        "create function shadow() returns void language plpgsql as 'begin create temp table t as select 2 id; end'"
    )
    pool = make_pool(reset=reset)
    pool.execute("create temp table first_one ()")
    for _ in range(3):
        assert warm(pool, "select id from t") == [(1,)]
        with pool.connection() as conn:
            assert conn.query("select id from t") == [(1,)]
            conn.execute(shadow)
            assert conn.query("select id from t") == [(2,)]
            conn.execute("drop table pg_temp.t" if not reset else "select")


def test_a_table_made_through_the_pool_hides_one_later_in_the_path(admin, make_pool, table):
    admin.execute("create schema front")
    pool = make_pool(size=2, settings={"search_path": "front,public"})
    with pool.connection() as reader, pool.transaction() as writer:
        assert warm(reader, "select id from t") == []
        writer.execute("create table t as select 2 id")
        assert warm(reader, "select id from t") == []
    with pool.connection() as a, pool.connection() as b:
        assert a.query("select id from t") == b.query("select id from t") == [(2,)]


def test_literals_that_the_parse_evaluates_are_not_frozen(pool):
    assert len({pool.query_value("select 'now'::timestamp from pg_sleep(0.002)") for _ in range(3)}) == 3
    sql = "select timestamptz '2020-01-01 12:00'"
    with pool.connection() as conn:
        conn.execute("set TimeZone = 'Etc/GMT-1'")
        assert warm(conn, sql)[0][0].hour == 11
    usual = warm(pool, sql)
    with pool.connection() as conn:
        conn.execute("set TimeZone = 'Etc/GMT-2'")
        assert conn.query_value(sql).hour == 10
    assert pool.query(sql) == usual


@pytest.mark.parametrize("drop", ["deallocate all", "discard all", "do $$ begin execute 'deallocate all'; end $$"])
def test_dropped_statements_are_prepared_again(pool, drop):
    for _ in range(2):
        with pool.connection() as conn:
            warm(conn, "select $1::int", [1])
            conn.execute(drop)
            assert warm(conn, "select $1::int", [2]) == [(2,)]
    assert pool.stats().replaced == 0


def test_an_error_from_inside_a_statement_is_never_taken_for_staleness(admin, pool):
    admin.execute("""create sequence runs; create function f() returns int language plpgsql as $$ begin
        if nextval('runs') > 5 then execute 'execute missing'; end if; return 1; end $$""")
    warm(pool, "select f()")
    with pytest.raises(errors.InvalidSqlStatementName):
        pool.query("select f()")
    assert admin.query_value("select last_value from runs") == 6


def test_a_statement_that_failed_to_parse_can_be_run_later(admin, pool):
    with pytest.raises(errors.UndefinedTable):
        pool.query("table t")
    admin.execute("create table t ()")
    with pool.transaction() as conn:
        conn.execute("select 1")
        assert conn.query("table t") == []


@pytest.mark.parametrize("size", [0, 3])
def test_eviction_frees_the_servers_memory(make_pool, size):
    pool = make_pool(statement_cache=size)
    with pool.transaction() as conn:
        for number in range(50):
            warm(conn, f"select {number}")
        assert len(conn.query(KEPT, cache=False)) <= 2 * size
    for number in (1, 2, 3, 1, 4):
        warm(pool, f"select {number}")
    assert pool.query(KEPT, cache=False) == [("select 1",), ("select 3",), ("select 4",)][:size]


@pytest.mark.parametrize("sql", ["select $1::text::mood::text", "select cast($1::text as mood)::text"])
def test_a_type_can_be_dropped_and_made_again(admin, pool, sql):
    for _ in range(2):
        admin.execute("drop type if exists mood; create type mood as enum ('a')")
        assert warm(pool, sql, ["a"]) == [("a",)]


def test_a_temporary_table_that_a_cached_call_makes_is_noticed(admin, face, server, table):
    admin.execute("""create function temp(name text) returns void language plpgsql as $$ begin
        if name <> '' then execute format('create temp table %I as select 2 id', name); end if; end $$""")
    with face.connect(server) as conn:
        for name in ("", "", "first_one", "t"):
            assert warm(conn, "select id from t") == []
            conn.execute("select temp($1::text)", [name])
        assert conn.query("select id from t") == [(2,)]
