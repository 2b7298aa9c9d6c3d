"""A task can be cancelled at any moment, and leaves no slot, lock or statement behind."""

import asyncio
import contextlib
import itertools
import random
import threading

import anyio
import pytest

import pqpool
from tests.io.aio.support import INSERT, until
from tests.support.helpers import backends, borrow_all, eventually, sleeping


async def cancel(task):
    task.cancel()
    await asyncio.wait([task])


@pytest.mark.parametrize("min_size", [0, 2])
def test_cancelling_after_any_number_of_turns_loses_no_slot(run, admin, make_pool, table, min_size):
    pool = make_pool(size=2, min_size=min_size)

    async def borrower():
        async with pool.transaction() as conn:
            await conn.execute("select 1")
        await pool.execute("select 1")

    async def main():
        for turns in [*range(25), *range(25, 400, 15)]:
            if turns % 5 == 0:
                pool.expire()
            tasks = [asyncio.create_task(borrower()) for _ in range(3)]
            for _ in range(turns):
                await asyncio.sleep(0)
            await asyncio.gather(*map(cancel, tasks))
            assert all(task.cancelled() or task.exception() is None for task in tasks)
            await pool.execute("select 1")

    run(main())
    assert len(borrow_all(pool.sync)) == 2
    eventually(lambda: len(backends(admin)) == 2)


def test_cancelling_create_or_connect_leaves_nothing_open(run, admin, server):
    async def main():
        for pause in (0, 0.001, 0.003, 0.006, 0.01):
            for opening in (pqpool.AsyncPool.create(server, size=2), pqpool.connect_async(server)):
                task = asyncio.create_task(opening)
                await asyncio.sleep(pause)
                await cancel(task)
                if not task.cancelled():
                    await task.result().close()

    run(main())
    eventually(lambda: not backends(admin))


def test_cancelled_task_groups_free_their_locks(run, admin, make_pool, table):
    pool = make_pool(size=2)
    admin.execute(INSERT, [1])

    async def lock(locked, in_statement):
        async with pool.transaction() as conn:
            await conn.execute("select from t for update")
            locked.set()
            await (conn.execute("select pg_sleep(60)") if in_statement else anyio.sleep_forever())

    async def main():
        for n in range(200):
            async with anyio.create_task_group() as group:
                group.start_soon(lock, locked := anyio.Event(), n % 10 == 0)
                await locked.wait()
                group.cancel_scope.cancel()

    run(main())
    admin.execute("select from t for update", timeout=15)
    eventually(lambda: len(backends(admin)) == 2)
    assert pool.stats().discards == {}


def test_cancelling_with_begin_in_flight_does_not_swallow_the_next_write(run, proxy, make_pool, table):
    pool = make_pool(proxy.conninfo, size=1)

    async def begin():
        async with pool.connection() as conn:
            await conn.execute("begin")

    async def main():
        proxy.freeze()
        task = asyncio.create_task(begin())
        await asyncio.sleep(0.01)
        await cancel(task)
        proxy.thaw()
        await pool.execute(INSERT, [1])

    run(main())
    assert table() == [1]


def test_cancelling_a_waiter_or_an_idle_borrower_costs_no_connection(run, make_pool, table):
    pool = make_pool(size=1)

    async def idle_in_transaction():
        async with pool.transaction() as conn:
            await conn.execute(INSERT, [1])
            inserted.set()
            await asyncio.Event().wait()

    async def main():
        holder = asyncio.create_task(idle_in_transaction())
        await asyncio.to_thread(inserted.wait)
        waiter = asyncio.create_task(pool.execute(INSERT, [2]))
        await until(lambda: pool.stats().waiting)
        await cancel(waiter)
        await cancel(holder)
        await pool.execute(INSERT, [3])

    inserted = threading.Event()
    run(main())
    assert (table(), pool.stats().connects) == ([3], 1)


def test_a_cancel_is_prompt_on_a_frozen_network_and_reaches_the_server_later(run, admin, proxy, make_pool):
    pool = make_pool(proxy.conninfo, size=1)

    async def main():
        task = asyncio.create_task(pool.execute("select pg_sleep(60)"))
        await until(lambda: sleeping(admin))
        proxy.freeze()
        task.cancel("why")
        for _ in range(2):
            await asyncio.sleep(0)
        assert task.cancelled()
        proxy.thaw()
        await until(lambda: not sleeping(admin))
        return await pool.query_value("select 1")

    assert run(main()) == 1


def test_a_storm_of_timeouts_keeps_backends_near_the_size(run, admin, make_pool):
    pool, rng, counts = make_pool(size=4, wait=30), random.Random(1), []

    async def borrower():
        for _ in range(25):
            if rng.random() < 0.3:
                with pytest.raises(pqpool.QueryTimeout):
                    await pool.execute("select pg_sleep(60)", timeout=0.005)
            else:
                assert await pool.query_value("select 1") == 1
            counts.append(len(backends(admin)))

    async def main():
        await asyncio.gather(*[borrower() for _ in range(8)])

    run(main())
    assert max(counts) <= 8
    assert pool.stats().connects <= 4 + pool.stats().replaced < 10
    eventually(lambda: not sleeping(admin))


def test_ten_thousand_random_cancellations(admin, make_pool, table):
    pool, rng, ids = make_pool(size=4, wait=None), random.Random(7), itertools.count()
    acknowledged, cancelled = set(), 0

    async def write():
        number = next(ids)
        if number % 2:
            await pool.execute(INSERT, [number])
        else:
            async with pool.transaction() as conn:
                await conn.execute(INSERT, [number])
                await asyncio.sleep(0)
                assert await conn.query_value("select $1::int from pg_sleep(0.0001)", [number]) == number
        acknowledged.add(number)

    async def canceller():
        nonlocal cancelled
        while cancelled < 10_000:
            task = asyncio.create_task(write())
            await asyncio.wait([task], timeout=rng.choice([0, 0.001, 0.002, 0.005, 0.02]) * rng.random())
            await cancel(task)
            cancelled += task.cancelled()
            assert task.cancelled() or task.exception() is None

    async def main():
        await asyncio.gather(*[canceller() for _ in range(6)])

    asyncio.run(main())
    pids = borrow_all(pool.sync)
    eventually(lambda: backends(admin) == backends(admin, "state = 'idle'") == pids)
    assert len(pids) == 4
    assert acknowledged <= set(table())
    assert len(acknowledged) > 50 > pool.stats().replaced


def test_a_cancelled_stream_or_copy_stops_the_server(run, admin, make_pool, table):
    pool = make_pool(size=1)

    async def endless():
        yield b"1\n"
        await asyncio.Event().wait()

    async def stream(conn):
        async with conn.stream("select generate_series(1, 1e12::int8)") as rows:
            async for _ in rows:
                await asyncio.Event().wait()

    async def main():
        for work in (stream, lambda conn: conn.copy_in("copy t (id) from stdin", endless())):
            task = asyncio.create_task(pool.use(work))
            await until(lambda: backends(admin, "state <> 'idle'"))
            await asyncio.sleep(0.02)
            await cancel(task)
            await until(lambda: not backends(admin, "state <> 'idle'"))

    run(main())
    assert table() == []


def test_cancelling_a_wait_for_notifications_keeps_the_connection(run, admin, server):
    async def main():
        async with pqpool.connect_async(server) as conn:
            await conn.listen("news")
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(anext(conn.notifications()), 0.01)
            admin.execute("notify news, 'later'")
            return (await anext(conn.notifications())).payload

    assert run(main()) == "later"


def test_cancelling_a_borrower_whose_connection_is_being_checked_loses_no_slot(run, proxy, make_pool):
    pool = make_pool(proxy.conninfo, size=1, idle_check=0.001)

    async def main():
        await asyncio.sleep(0.01)
        proxy.freeze()
        task = asyncio.create_task(pool.execute("select 1"))
        await asyncio.sleep(0.01)
        await cancel(task)
        proxy.thaw()
        return await pool.query_value("select 1")

    assert run(main()) == 1
