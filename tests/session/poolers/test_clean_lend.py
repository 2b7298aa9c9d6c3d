"""Behind a pooler, nothing that a borrower leaves on a backend reaches the next."""

import contextlib

import pytest

from pqpool import errors
from tests.session.poolers.support import TENANT
from tests.support.helpers import backends, eventually, in_background

SET_TENANT = "select set_config('app.tenant', $1, false)"


def test_twenty_clients_get_their_own_answers_and_nobodys_settings(bouncer, make_pool, mode):
    conninfo = bouncer(mode, 2 if mode == "transaction" else 20)
    pools = [make_pool(conninfo, size=5, wait=60) for _ in range(4)]

    def client(number):
        pool, mine = pools[number % 4], str(number)
        for turn in range(8):
            assert pool.query_one(f"select {number}, $1::int, 'é'", [turn]) == (number, turn, "é")
            assert pool.query_value(TENANT) == ""
            pool.execute(SET_TENANT, [mine])
            with pool.transaction() as conn:
                assert conn.query_value(TENANT) == ""
                conn.execute(SET_TENANT, [mine])
                assert conn.query_value(TENANT) == mine
            with pool.connection() as conn:
                conn.execute(SET_TENANT, [mine])
                assert conn.query_value(TENANT) == mine

    for work in [in_background(client, number) for number in range(20)]:
        work.result()
    assert [pool.stats().replaced for pool in pools] == [0] * 4


def test_the_reset_reaches_the_backend_that_did_the_work(admin, bouncer, make_pool):
    pool = make_pool(bouncer("transaction"), size=2)
    for work in [in_background(pool.execute, "select pg_sleep(0.1)") for _ in range(2)]:
        work.result()
    assert len(backends(admin)) == 2

    def in_transaction(*statements):
        with pool.transaction() as conn:
            for sql in statements:
                conn.execute(sql)

    lock = "select pg_advisory_lock(1)"
    fail = f"select 1 / (count(x::text) - 1) from ({lock} x) locked"
    for work, *args in [
        (pool.execute, lock),
        (pool.execute, fail),
        (pool.execute, f"{lock}; select 1"),
        (pool.execute, "do $$ begin perform pg_advisory_lock(1); end $$"),
        (pool.execute_many, lock, [[], []]),
        (in_transaction, lock),
        (in_transaction, lock, fail),
    ]:
        with contextlib.suppress(errors.DivisionByZero):
            work(*args)
        eventually(lambda: not admin.query_value("select count(*) from pg_locks where locktype = 'advisory'"))


def test_a_declared_pooler_without_reset_is_sent_no_session_statement(proxy, make_pool, table):
    pool = make_pool(proxy.conninfo, pooler=True, reset=False)
    pool.query("select $1::int", [1])
    with pool.connection() as conn:
        conn.execute("begin")
        conn.execute("insert into t values (1)")
    assert pool.query("table t") == []
    for word in (b"set ", b"set_config", b"reset all", b"discard", b"unlisten", b"deallocate", b"pqpool_", b"options"):
        assert word not in proxy.sent
    with pytest.raises(ValueError, match="settings"):
        make_pool(pooler=True, reset=False, settings={"work_mem": "7MB"})


@pytest.mark.parametrize(
    "mess", [["set role other", "reset all"], ["reset all; set role other"], ["set statement_timeout = 30"]]
)
def test_what_one_block_leaves_on_a_backend_does_not_reach_another(admin, bouncer, make_pool, mess):
    admin.execute("create role other")
    pool = make_pool(bouncer("transaction", 1), size=2)
    with pool.connection() as conn:
        with pool.connection() as careless:
            for sql in mess:
                careless.execute(sql)
        assert conn.query_value("select current_user::text from pg_sleep(0.05)") == "postgres"


def test_in_session_mode_a_borrowers_own_reset_all_clears_only_settings(bouncer, make_pool):
    with make_pool(bouncer("session")).connection() as conn:
        conn.execute("create temp table mine as select 1")
        conn.execute("reset all")
        assert conn.execute("reset all; set work_mem = '7MB'; table mine") == [(1,)]
        assert conn.query_one("select current_setting('work_mem'), * from mine") == ("7MB", 1)


def test_the_reset_follows_a_commit_that_a_deferred_constraint_stops(admin, bouncer, make_pool):
    admin.execute("create table d (x int unique deferrable initially deferred)")
    pool = make_pool(bouncer("transaction"), size=2)
    for work in [in_background(pool.execute, "select pg_sleep(0.1)") for _ in range(2)]:
        work.result()
    sql = "insert into d select 1 from pg_advisory_lock(1), generate_series(1, 2)"
    with pytest.raises(errors.UniqueViolation), pool.transaction() as conn:
        conn.execute(sql)
    with pytest.raises(errors.UniqueViolation):
        pool.execute(sql, timeout=15)
    eventually(lambda: admin.query_value("select pg_try_advisory_lock(1)"))


def test_a_deferred_trigger_keeps_its_own_constraints_deferred(admin, bouncer, make_pool):
    conninfo = bouncer("transaction")
    earlier = make_pool(conninfo)
    admin.execute("""create table parent (id int primary key); create table event (id serial);
        create table child (id int references parent deferrable initially deferred);
        create function f() returns trigger language plpgsql
            as $$ begin insert into child values (new.id); insert into parent values (new.id); return null; end $$;
        create constraint trigger t after insert on event deferrable initially deferred
            for each row execute function f()""")
    insert = "insert into event default values"
    for pool in (earlier, make_pool(conninfo)):
        pool.execute(f"{insert}; select")
        pool.execute(insert)
        with pool.transaction() as conn:
            conn.execute(insert)
    assert admin.query_value("select count(*) from child") == 6
