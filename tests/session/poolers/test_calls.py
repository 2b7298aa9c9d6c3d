"""Each kind of call works behind a pooler as it does on a direct connection."""

import pytest

import pqpool
from pqpool import errors
from tests.session.poolers.support import TENANT
from tests.support.helpers import eventually, sleeping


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


def test_an_error_in_reading_a_scripts_rows_says_that_it_is_committed(make_pool, table):
    with pytest.raises(pqpool.DataError, match="is committed"):
        make_pool(pooler=True).execute("insert into t values (1); select time '24:00'")
    assert table() == [1]


def test_a_pipeline_and_a_shortcut_take_one_round_trip(bouncer, make_proxy, make_pool, mode):
    proxy = make_proxy(bouncer(mode).port)
    pool = make_pool(proxy.conninfo)

    def fifty():
        with pool.connection() as conn, conn.pipeline() as pipeline:
            pipeline.execute("set work_mem = '9MB'")
            for n in range(50):
                pipeline.query("select $1::int", [n])

    shortcuts = (lambda: pool.query("select random()"), lambda: pool.query(TENANT, settings={"app.tenant": "a"}))
    assert [proxy.round_trips(work) for work in (fifty, *shortcuts)] == [1, 1, 1]


def test_in_session_mode_every_backend_can_be_used_and_a_detached_connection_listens(admin, bouncer, make_pool):
    pool = make_pool(bouncer("session", 3, "ignore_startup_parameters = options"), size=3, connect_timeout=5)
    with pool.acquire().detach() as conn:
        conn.listen("jobs")
        admin.execute("notify jobs")
        assert next(conn.notifications(timeout=15)).channel == "jobs"
        assert conn.query_value("select 1") == 1
