"""A timeout or a cancellation keeps its connection, and its statement is never committed."""

import asyncio
import contextlib
import random
import re
import threading

import pytest

import pqpool
from pqpool import errors
from tests.support.helpers import eventually, in_background, sleeping
from tests.support.servers import pgbouncer

INSERT = "insert into t values ($1)"
SLOW_INSERT = "insert into t select $1 from pg_sleep(0.2)"


def time_out(conn, sql="select pg_sleep(60)", params=()):
    with pytest.raises(pqpool.QueryTimeout):
        conn.execute(sql, params, timeout=0.05)


def test_a_leader_keeps_its_lock_its_settings_and_its_transaction(admin, conn, table):
    conn.execute("select pg_advisory_lock(1); set work_mem = '7MB'")
    with conn.transaction():
        conn.execute(INSERT, [1])
        with pytest.raises(pqpool.QueryTimeout), conn.transaction():
            conn.execute("insert into t select 2 from pg_sleep(60)", timeout=0.05)
        conn.execute(INSERT, [3])
    assert (table(), conn.query_value("show work_mem")) == ([1, 3], "7MB")
    assert not admin.query_value("select pg_try_advisory_lock(1)")


def test_a_cancelled_task_keeps_them_too(server, table):
    async def slow(conn):
        async with conn.transaction():
            await conn.execute("insert into t select 2 from pg_sleep(60)")

    async def main():
        async with await pqpool.AsyncPool.create(server, size=1) as pool, pool.transaction() as conn:
            await conn.execute(INSERT, [1])
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(slow(conn), 0.05)
            await conn.execute(INSERT, [3])

    asyncio.run(main())
    assert table() == [1, 3]


def test_shortcuts_that_time_out_keep_one_clean_connection(pool):
    pid = pool.query_value("select pg_backend_pid()")
    for _ in range(10):
        time_out(pool, "select pg_advisory_lock(1), pg_sleep(60)")
        locks = "select pg_backend_pid(), count(*) from pg_locks where locktype = 'advisory'"
        assert pool.query_one(locks) == (pid, 0)


@pytest.mark.parametrize("is_first", [True, False])
def test_a_statement_that_outran_its_cancel_is_not_committed(proxy, make_pool, table, is_first):
    proxy.cancel_fate = lambda: "lost"
    pool = make_pool(proxy.conninfo)
    with pool.connection() as conn:
        with pytest.raises(pqpool.TransactionAborted), conn.transaction():
            if not is_first:
                conn.execute(INSERT, [1])
            time_out(conn, SLOW_INSERT, [2])
        conn.execute("begin")
        time_out(conn, SLOW_INSERT, [3])
        with pytest.raises(errors.InFailedSqlTransaction):
            conn.execute(INSERT, [4])
        with pytest.raises(pqpool.TransactionAborted):
            conn.execute("commit")
        conn.execute(INSERT, [6])
    assert (table(), pool.stats().discards) == ([6], {})


def test_giving_up_ones_own_transaction_control_never_leads_to_autocommit(pool, table):
    with pool.connection() as conn:
        with pytest.raises(pqpool.QueryTimeout), conn.pipeline(timeout=0.1) as pipeline:
            for sql in ("begin", "insert into t values (1)", "select pg_sleep(60)"):
                pipeline.execute(sql)
        with pytest.raises(pqpool.ConnectionLost, match="begun or ended a transaction"):
            conn.execute(INSERT, [2])
    assert table() == []


def test_a_blocks_commit_that_times_out_keeps_the_connection(admin, conn, table):
    admin.execute("""
        create function slow() returns trigger language plpgsql as 'begin perform pg_sleep(60); return new; end';
        create constraint trigger slow after insert on t initially deferred for each row execute function slow()""")
    with pytest.raises(pqpool.CommitUnknown), conn.transaction(timeout=0.1):
        conn.execute(INSERT, [1])
    assert (conn.in_transaction, conn.query("table t")) == (False, [])


def test_a_block_that_was_left_meanwhile_is_rolled_back_without_another_call(admin, proxy, make_pool, table):
    proxy.cancel_fate = lambda: "lost"
    with make_pool(proxy.conninfo).connection() as conn:
        with pytest.raises(pqpool.QueryTimeout), conn.transaction():
            conn.execute(SLOW_INSERT, [1], timeout=0.05)
        assert not conn.in_transaction
        eventually(lambda: not admin.query("select from pg_locks where relation = 't'::regclass"))
    assert table() == []


def test_the_next_call_waits_for_the_cancel_under_its_own_deadline(proxy, make_pool):
    arrives = threading.Event()
    proxy.cancel_fate = lambda: arrives.wait(15) and 0
    with make_pool(proxy.conninfo).connection() as conn:
        time_out(conn, "select pg_sleep(0.2)")
        with pytest.raises(pqpool.QueryTimeout, match="was not sent") as caught:
            conn.execute("select 'second'", timeout=0.4)
        assert b"second" not in proxy.sent and not isinstance(caught.value, pqpool.CommitUnknown)
        arrives.set()
        assert conn.query_value("select 1 from pg_sleep(0.05)") == 1


def test_a_cancel_that_may_still_arrive_costs_the_connection_and_frees_its_locks(admin, proxy):
    proxy.cancel_fate = lambda: "unanswered"
    with pqpool.connect(proxy.conninfo) as conn:
        conn.execute("select pg_advisory_lock(1)")
        time_out(conn, "select pg_sleep(0.2)")
        admin.execute("select pg_advisory_lock(1)", timeout=15)
        with pytest.raises(pqpool.ConnectionLost, match="could not be shown to have stopped"):
            conn.execute("select 1")
        assert conn.closed


def test_a_stream_a_copy_and_a_pipeline_that_time_out_keep_the_connection(admin, conn, table):
    def slow_rows():
        yield [1]
        threading.Event().wait(0.1)

    pid = conn.backend_pid
    admin.execute("create function f() returns int language sql as 'insert into t values (7) returning id'")
    with pytest.raises(pqpool.QueryTimeout), conn.stream("select f() from pg_sleep(60)", timeout=0.05) as rows:
        list(rows)
    assert not conn.in_transaction
    with pytest.raises(pqpool.QueryTimeout):
        conn.copy_rows("t", ["id"], slow_rows(), timeout=0.05)
    conn.timeout = 0.05
    with pytest.raises(pqpool.QueryTimeout), conn.pipeline() as pipeline:
        pipeline.execute("select pg_sleep(60)")
        pipeline.execute("select pg_sleep(61)")
    conn.timeout = None
    conn.execute(INSERT, [2])
    assert (conn.query_value("select pg_backend_pid()"), table(), sleeping(admin)) == (pid, [2], set())


class Storm:
    """Callers who give up at random moments, each followed by a statement that must come through."""

    VICTIM = "select set_config('work_mem', '7MB', false), pg_sleep($1::float8)"
    PROBE = "select $1::int, current_setting('work_mem') from pg_sleep(0.001)"

    def __init__(self, pool, count):
        self.pool = pool
        self.count = count
        self.given_up = []

    async def caller(self, rng, by_timeout):
        async def give_up(target):
            duration = rng.uniform(0, 0.008)
            patience = rng.uniform(0.0001, 0.004)
            try:
                if by_timeout:
                    await target.execute(self.VICTIM, [duration], timeout=patience)
                else:
                    await asyncio.wait_for(target.execute(self.VICTIM, [duration]), patience)
            except (pqpool.QueryTimeout, asyncio.TimeoutError):
                self.given_up.append(None)

        pool = self.pool.aio
        while len(self.given_up) < self.count:
            number, way = rng.randrange(1000), rng.randrange(3)
            try:
                if way == 0:
                    await give_up(pool)
                else:
                    async with pool.connection() if way == 1 else pool.transaction() as conn:
                        with contextlib.suppress(pqpool.TransactionAborted):
                            async with conn.transaction():
                                await give_up(conn)
                        assert await conn.query_value(self.PROBE, [number]) == number
            except pqpool.ConnectionLost as error:
                assert re.search("given up", str(error)), error
            assert await pool.query_one(self.PROBE, [number]) == (number, "4MB")

    def run(self):
        async def callers(seed):
            await asyncio.gather(*[self.caller(random.Random(seed + n), n % 2) for n in range(4)])

        for loop in [in_background(asyncio.run, callers(seed)) for seed in (0, 10)]:
            loop.result()


@pytest.mark.parametrize("is_healthy", [True, False])
@pytest.mark.parametrize("pooler", [None, "session", "transaction"])
def test_no_cancel_hits_another_statement(server, cleanup, make_proxy, pooler, is_healthy):
    """Together these give up over 10,000 calls."""
    conninfo = cleanup.enter_context(pgbouncer(server, pooler, 16)) if pooler else server
    if not is_healthy:
        proxy = make_proxy(int(pqpool.Conninfo.parse(conninfo)["port"]))
        rng, conninfo, proxy.sent = random.Random(0), proxy.conninfo, None
        proxy.cancel_fate = lambda: rng.choices([rng.uniform(0, 0.02), "lost", "unanswered"], [800, 198, 2])[0]
    with pqpool.Pool.create(conninfo, size=8, wait=60) as pool:
        storm = Storm(pool, 2000 if is_healthy else 1400)
        storm.run()
        assert not is_healthy or pool.stats().replaced < storm.count / 100, pool.stats().discards
