"""The order of the queue under overload, the bound on backends, and changes of size."""

import asyncio
import time

import pytest
from prometheus_client import CollectorRegistry

import pqpool
from pqpool import _adapting
from pqpool.prometheus import PoolCollector
from pqpool.testing import temporary_server
from tests.support.helpers import backends, borrow_all, eventually, in_background, sleeping

NO_WATCH = {"client_connection_check_interval": 0}


def test_the_newest_waiter_is_served_first_from_several_giving_up_until_the_queue_has_drained(server, caplog):
    async def served(pool, gives_up):
        async def borrow(number):
            async with pool.connection():
                order.append(number)

        order = []
        async with pool.connection():
            tasks = [asyncio.create_task(borrow(number)) for number in range(7)]
            await asyncio.sleep(0.2)
            for _ in range(gives_up):
                tasks.pop(0).cancel()
                await asyncio.sleep(0)
            is_overloaded = registry.get_sample_value("pqpool_overloaded", {"pool": "p"})
            assert pool.stats().overloaded == is_overloaded == (gives_up > 1)
        await asyncio.gather(*tasks)
        return order

    async def main():
        async with await pqpool.AsyncPool.create(server, size=1, name="p") as pool:
            registry.register(PoolCollector(pool))
            return [await served(pool, gives_up) for gives_up in (1, 4, 1, 4)]

    registry = CollectorRegistry()
    assert asyncio.run(main()) == [[1, 2, 3, 4, 5, 6], [6, 5, 4]] * 2
    assert caplog.text.count("overloaded") == 1


def time_out_until_refused(call, *args):
    for _ in range(5):
        try:
            call(*args, timeout=0.25, wait=1.6)  # time to fill the proxy, which would else see our end and hang up
        except pqpool.QueryTimeout:
            pass
        except pqpool.PoolTimeout as error:
            return error
    return None


@pytest.mark.parametrize("rows", [[["small"]], [["x" * 100_000]] * 300], ids=["whole", "half sent"])
def test_lost_cancels_leave_at_most_twice_the_size_at_the_server(admin, proxy, table, rows):
    proxy.cancel_fate, proxy.sent = lambda: "lost", None
    with pqpool.Pool.create(proxy.conninfo, size=2, settings=NO_WATCH) as pool:
        with admin.transaction():
            admin.execute("lock table t")
            error = time_out_until_refused(pool.execute_many, "update t set note = $1", rows)
            admin.execute("select pg_stat_clear_snapshot()")
            assert len(backends(admin)) == pool.stats().abandoned == 4
        assert "4 more may still be running statements that were given up, and no cancel has" in str(error)
        assert len(borrow_all(pool)) == 2
        eventually(lambda: not pool.stats().abandoned and len(backends(admin)) == 2)


@pytest.mark.parametrize("fate", ["lost", "unanswered"])
def test_hanging_up_ends_a_statement_that_no_cancel_reaches(admin, proxy, fate):
    proxy.cancel_fate = lambda: fate
    with pqpool.Pool.create(proxy.conninfo, size=1) as pool:
        pool.execute("select 1")  # so that it holds after a reset, too
        with pytest.raises(pqpool.QueryTimeout):
            pool.execute("select pg_sleep(60)", timeout=0.1)
        assert pool.query_value("select 1") == 1
        eventually(lambda: not pool.stats().abandoned)
        eventually(lambda: not sleeping(admin))


def test_abandoned_backends_count_no_more_once_their_server_is_gone(make_proxy):
    with temporary_server() as server:
        proxy = make_proxy(server.port)
        proxy.cancel_fate = lambda: "lost"
        with pqpool.Pool.create(proxy.conninfo, size=1, settings=NO_WATCH) as pool:
            assert "no connection is opened" in str(time_out_until_refused(pool.execute, "select pg_sleep(600)"))
            server.restart("immediate")
            assert pool.query_value("select 1", wait=15) == 1


def test_close_waits_for_borrowers_and_lends_no_more(admin, pool, table):
    with pool.transaction() as conn:
        closing = in_background(pool.close, wait=30)
        eventually(lambda: pool.closed)
        with pytest.raises(pqpool.PoolClosed):
            pool.execute("select 1")
        conn.execute("insert into t values (1)")
        assert not closing.done()
    closing.result(15)
    assert table() == [1]
    eventually(lambda: not backends(admin))


def test_close_waits_no_longer_than_asked(pool):
    with pytest.raises(ValueError, match="wait"):
        pool.close(wait=-1)
    with pool.connection() as conn:
        started = time.monotonic()
        pool.close(wait=0.1)
        assert time.monotonic() - started >= 0.1
        assert conn.query_value("select 1") == 1


def test_resize_serves_waiters_at_once_and_takes_nothing_from_a_borrower(admin, pool):
    with pool.connection() as first:
        waiting = in_background(pool.acquire, wait=30)
        eventually(lambda: pool.stats().waiting)
        pool.resize(3)
        second = waiting.result()
        eventually(lambda: pool.stats().open == 3)
        pool.resize(1)
        assert (pool.stats().size, pool.stats().open, first.query_value("select 1")) == (1, 2, 1)
        second.release()
    assert (pool.stats().open, pool.stats().discards, pool.stats().replaced) == (1, {"resized": 2}, 0)
    eventually(lambda: len(backends(admin)) == 1)


def test_resize_keeps_a_min_size_that_was_given(make_pool):
    pool = make_pool(size=2, min_size=0)
    pool.resize(4)
    assert (pool.stats().size, pool.stats().connects, _adapting.options_of(pool).min_size) == (4, 0, 0)
    pool.resize(4, min_size=2)
    eventually(lambda: pool.stats().open == 2)
    for size, min_size in [(0, None), (2, 3)]:
        with pytest.raises(ValueError, match="size"):
            pool.resize(size, min_size)
    assert pool.stats().size == 4
    pool.close()
    with pytest.raises(pqpool.PoolClosed):
        pool.resize(1)
