import contextlib

import pytest

import pqpool
from pqpool import errors
from tests.support.helpers import backends, eventually, in_background, sleeping
from tests.support.servers import pgbouncer

TENANT = "select coalesce(current_setting('app.tenant', true), '')"
SET_TENANT = "select set_config('app.tenant', $1, false)"


@pytest.fixture(params=["session", "transaction"])
def mode(request):
    return request.param


@pytest.fixture
def bouncer(server, cleanup):
    return lambda *args, **keywords: cleanup.enter_context(pgbouncer(server, *args, **keywords))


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
                assert conn.query_value(TENANT) in ((mine,) if mode == "session" else (mine, ""))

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


@pytest.mark.parametrize("extra", ["", "ignore_startup_parameters = options"])
def test_settings_and_setup_hold_on_every_statement(admin, bouncer, make_pool, face, mode, extra):
    conninfo = bouncer(mode, 2 if mode == "transaction" else 4, extra) + " application_name=shop"
    admin.execute("alter role postgres set IntervalStyle = sql_standard")
    shown = """select current_setting('work_mem'), current_setting('search_path'), current_setting('application_name'),
        interval '1 day' """
    pools = [make_pool(conninfo, settings={"work_mem": f"{n}MB"}, setup=f"set search_path = s{n}") for n in (7, 8)]
    with face.connect(conninfo, settings={"work_mem": "9MB", "search_path": "s9"}) as own:
        for _ in range(3):
            with pools[0].connection() as seven, pools[1].connection() as eight:
                for n, conn in [(7, seven), (8, eight), (9, own)] * 3:
                    row = conn.query_one(shown)
                    assert (*row[:3], row[3].days) == (f"{n}MB", f"s{n}", "shop", 1)
    with pytest.raises(pqpool.ConnectError, match="reset=False"):
        make_pool(conninfo, settings={"work_mem": "7MB"}, reset=False)


def test_everything_works_behind_a_pooler(admin, bouncer, make_pool, table, mode):
    pool = make_pool(bouncer(mode))
    pool.execute("vacuum t")
    for _ in range(2):
        pool.execute("prepare mine as select 1")
    pool.execute_many("insert into t values ($1, $2)", [(n, "x" * 100) for n in range(2000)])
    with pool.connection() as conn:
        conn.copy_rows("t", ["id"], [(-1,)])
        with conn.pipeline() as pipeline:
            answers = [pipeline.query("select $1::int", [n]) for n in range(3)]
        with conn.stream("select id from t") as rows:
            assert sum(1 for _ in rows) == 2001
        with pytest.raises(errors.SyntaxError) as caught:
            conn.execute("select 1; selec 2")
    assert ([answer.result()[0][0] for answer in answers], caught.value.position) == ([0, 1, 2], 11)
    with pytest.raises(pqpool.QueryTimeout):
        pool.execute("select pg_sleep(60)", timeout=0.2)
    eventually(lambda: not sleeping(admin))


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
def test_what_one_block_leaves_on_a_shared_backend_does_not_reach_another(admin, bouncer, make_pool, mess):
    admin.execute("create role other")
    pool = make_pool(bouncer("transaction", 1), size=2)
    with pool.connection() as careless, pool.connection() as conn:
        conn.execute("select 1")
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


@pytest.mark.parametrize(
    ("setup", "cause"), [(["begin", "set work_mem = '7MB'"], "take BEGIN"), ("create table once ()", "already exists")]
)
def test_a_setup_that_cannot_hold_is_refused_behind_a_pooler(bouncer, make_pool, setup, cause):
    with pytest.raises(pqpool.ConnectError, match=cause):
        make_pool(bouncer("transaction"), setup=setup)


def test_an_error_in_reading_a_scripts_rows_says_that_it_is_committed(make_pool, table):
    with pytest.raises(pqpool.DataError, match="is committed"):
        make_pool(pooler=True).execute("insert into t values (1); select time '24:00'")
    assert table() == [1]
