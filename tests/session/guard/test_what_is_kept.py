"""Which statements stay prepared, and what keeping them costs."""

import pytest

import pqpool
from tests.session.guard.migrations import AFRESH, MIGRATIONS, MOOD, MOOD_CAST, ONE
from tests.support.helpers import prepared, warm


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
            assert conn.query_value(runs, [sql], cache=False) >= before + 5


def test_a_migration_that_was_rolled_back_leaves_them_prepared_too(admin, pool):
    admin.execute(f"{MOOD}; {MOOD_CAST}")
    admin.execute("begin; drop type mood cascade; rollback")
    for _ in range(20):
        with pool.transaction(isolation="repeatable read") as conn:
            conn.execute("select 1")
            conn.query("select $1::mood::text", ["a"])
    runs = "select generic_plans + custom_plans from pg_prepared_statements where statement = $1"
    assert pool.query_value(runs, ["select $1::mood::text"], cache=False) >= 10


def test_routine_upkeep_costs_no_round_trip(admin, proxy, make_pool, table):
    pool = make_pool(proxy.conninfo)
    warm(pool, "select * from t where note = $1", ["a"])
    admin.execute("analyze t; create index on t (note); grant select on t to public; create table other ()")
    assert proxy.round_trips(lambda: pool.query("select * from t where note = $1", ["a"])) == 1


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
