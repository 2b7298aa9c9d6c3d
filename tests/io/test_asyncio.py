"""What only the asyncio face can meet: cancellation, and loops that come and go."""

import asyncio
import contextlib
import contextvars
import gc
import itertools
import logging
import random
import threading
import time

import anyio
import pytest
import uvloop

import pqpool
from tests.support.helpers import backends, borrow_all, eventually, in_background, open_descriptors, sleeping

INSERT = "insert into t values ($1)"


@pytest.fixture(params=[asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def run(request):
    return request.param


@pytest.fixture
def make_pool(server, cleanup):
    return lambda conninfo=server, **options: cleanup.enter_context(pqpool.Pool.create(conninfo, **options)).aio


async def until(condition):
    await asyncio.to_thread(eventually, condition)


async def cancel(task):
    task.cancel()
    await asyncio.wait([task])


def test_create_can_be_awaited_or_entered(run, server):
    async def main():
        async with pqpool.AsyncPool.create(server, size=1) as entered:
            assert await entered.query_value("select 1") == 1
        awaited = await asyncio.create_task(pqpool.AsyncPool.create(server, size=1))
        assert awaited.sync.aio is awaited
        await awaited.close()
        async with pqpool.connect_async(server) as conn:
            assert await conn.query_value("select 2") == 2
        return entered.closed, awaited.sync.closed, conn.closed

    assert run(main()) == (True, True, True)


def test_the_wrong_face_is_a_clear_error(run, make_pool):
    pool = make_pool(size=1)
    with pytest.raises(TypeError, match="async with"), pool.connection():
        pass

    async def main():
        async with pool.sync.connection():
            pass

    with pytest.raises(TypeError, match=r"pool\.aio"):
        run(main())


def test_a_pool_outlives_each_loop(run, make_pool):
    pool = make_pool(size=2)

    async def main():
        return await asyncio.gather(*[pool.query_value("select $1::int", [n]) for n in range(6)])

    assert run(main()) == list(range(6))
    before = open_descriptors()
    for _ in range(5):
        assert run(main()) == in_background(run, main()).result() == list(range(6))
    assert pool.stats().connects == 2
    assert open_descriptors() <= before


def test_threads_and_several_loops_share_one_pool(make_pool):
    pool = make_pool(size=3, wait=60)

    async def tasks(base):
        async def one(offset):
            return [await pool.query_value("select $1::int", [base + offset + n]) for n in range(100)]

        return list(itertools.chain(*await asyncio.gather(*map(one, range(0, 500, 100)))))

    def thread(base):
        return [pool.sync.query_value("select $1::int", [base + n]) for n in range(500)]

    work = [in_background(run, tasks(500 * n)) for n, run in enumerate([asyncio.run, uvloop.run, asyncio.run])]
    work += [in_background(thread, 500 * n) for n in range(3, 6)]
    assert [value for part in work for value in part.result()] == list(range(3000))
    assert pool.stats().replaced == 0


def test_threads_and_tasks_wait_in_one_queue(run, make_pool):
    pool, served = make_pool(size=1), []

    async def task(number):
        async with pool.connection():
            served.append(number)

    async def main():
        work = []
        async with pool.connection():
            for n in range(6):
                thread = asyncio.to_thread(pool.sync.use, lambda conn, n=n: served.append(n)) if n % 2 else None
                work.append(asyncio.ensure_future(thread or task(n)))
                await until(lambda: pool.stats().waiting == len(work))
        await asyncio.gather(*work)

    run(main())
    assert served == list(range(6))


def test_queries_use_no_thread_and_keep_their_context(run, make_pool):
    pool, request = make_pool(size=2), contextvars.ContextVar("request")

    async def one(number):
        request.set(number)
        await pool.execute("select pg_sleep(0.001)")
        return request.get(), threading.active_count()

    async def main():
        return await asyncio.gather(*map(one, range(20)))

    before = threading.active_count()
    numbers, threads = zip(*run(main()), strict=True)
    assert numbers == tuple(range(20))
    assert max(threads) <= before


def test_a_blocking_borrow_behind_the_threads_own_tasks_is_an_error(run, make_pool):
    pool = make_pool(size=1, wait=None)

    async def main():
        async with pool.connection():
            with pytest.raises(pqpool.PoolTimeout, match="own tasks hold them all"):
                pool.sync.execute("select 1")
        return pool.sync.query_value("select 1")

    assert run(main()) == 1


def test_a_waiter_whose_loop_has_closed_passes_its_turn_on(make_pool):
    pool = make_pool(size=1)
    with pool.sync.connection():
        loop = asyncio.new_event_loop()
        orphan = loop.create_task(pool.execute("select 1"))
        loop.run_until_complete(asyncio.sleep(0))
        loop.close()
        assert pool.stats().waiting == 1
    assert pool.sync.query_value("select 1", wait=0) == 1
    orphan.get_coro().close()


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


@pytest.mark.parametrize("slow", ["lookup", "password"])
def test_the_loop_runs_while_a_connection_is_being_made(run, server, names, slow):
    loop_ran = threading.Event()

    def waits_for_the_loop(answer):
        def function():
            started.set()
            assert loop_ran.wait(10)
            return answer

        return function

    async def main():
        names["db.test"] = waits_for_the_loop(["127.0.0.1"]) if slow == "lookup" else ["127.0.0.1"]
        password = waits_for_the_loop("secret") if slow == "password" else None
        task = asyncio.create_task(pqpool.connect_async(server.replace("127.0.0.1", "db.test"), password=password))
        await until(started.is_set)
        loop_ran.set()
        async with await task as conn:
            return await conn.query_value("select 1")

    started = threading.Event()
    assert run(main()) == 1


def test_copy_takes_asynchronous_sources(run, make_pool, table):
    async def source(items):
        for item in items:
            await asyncio.sleep(0)
            yield item

    async def main():
        async with make_pool(size=1).connection() as conn:
            await conn.copy_in("copy t (id) from stdin", source([b"1\n", b"2\n"]))
            await conn.copy_rows("t", ["id"], source([(3,), (4,)]))

    run(main())
    assert table() == [1, 2, 3, 4]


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


def test_an_idle_loop_is_not_kept_busy_by_a_thread_that_uses_its_connection(make_pool):
    pool = make_pool(size=1)

    async def main():
        await pool.execute("select 1")
        conn = pool.sync.acquire()
        with conn.stream("select generate_series(1, 1e9::int8)"):
            spent = time.thread_time()
            await asyncio.sleep(0.3)
            spent = time.thread_time() - spent
        conn.release()
        return spent

    assert asyncio.run(main()) < 0.1


def test_many_threads_and_loops_under_churn(server, make_pool):
    """Without a GIL, as on a free-threaded Python, this is the test of the pool's own locks."""
    pool = make_pool(size=4, min_size=1, wait=60, max_lifetime=0.2, idle_check=0.01, statement_cache=8)

    def thread(seed):
        rng = random.Random(seed)
        for number in range(300):
            with pool.sync.connection() as conn:
                assert conn.query_one(f"select $1::int, {rng.randrange(3000)}", [number])[0] == number
                if rng.random() < 0.1:
                    in_background(conn.release if rng.random() < 0.9 else conn.close)
            assert pool.sync.query_value("select $1::int[]", [[seed, number]]) == [seed, number]
            assert pool.stats().in_use <= 4

    async def task(seed):
        for number in range(100):
            with contextlib.suppress(asyncio.TimeoutError):
                query = pool.query_value("select $1::int[]", [[seed, number]])
                assert await asyncio.wait_for(query, 0.002 if number % 10 == 0 else None) == [seed, number]

    async def tasks(seed):
        await asyncio.gather(*[task(seed + offset) for offset in range(4)])

    work = [in_background(thread, seed) for seed in range(24)]
    for part in work + [in_background(asyncio.run, tasks(seed)) for seed in range(100, 140, 10)]:
        part.result()
    assert len(borrow_all(pool.sync)) == 4


def test_acquire_can_be_entered_as_asyncpgs_can(run, make_pool):
    pool = make_pool(size=1)

    async def main():
        async with pool.acquire() as conn:
            return await conn.query_value("select 1")

    assert (run(main()), pool.stats().in_use, pool.stats().replaced) == (1, 0, 0)


def test_a_task_whose_loop_closed_under_it_gives_its_slot_back(admin, make_pool):
    pool = make_pool(size=1, timeout=600)

    async def sleep():
        async with pool.transaction() as conn:
            await conn.execute("select pg_sleep(60)")

    loop = asyncio.new_event_loop()
    loop.create_task(sleep())  # noqa: RUF006 (nothing must hold it)
    loop.run_until_complete(until(lambda: sleeping(admin)))
    loop.close()
    eventually(lambda: pool.stats().idle and not sleeping(admin))
    assert pool.sync.query_value("select 1") == 1


@pytest.mark.parametrize("as_task", [lambda opening: opening, lambda opening: asyncio.wait_for(opening, None)])
def test_of_two_tasks_that_await_one_create_the_second_gets_an_error(run, server, as_task):
    async def main():
        opening = pqpool.AsyncPool.create(server, size=1)
        tasks = [asyncio.create_task(as_task(opening)) for _ in range(2)]
        assert not (await asyncio.wait(tasks, timeout=15))[1]
        async with tasks[0].result() as pool:
            return await pool.query_value("select 1"), type(tasks[1].exception())

    assert run(main()) == (1, RuntimeError)


def test_two_tasks_that_drive_one_query_both_end(run, make_pool):
    pool = make_pool(size=1)

    async def main():
        query = pool.execute("select pg_sleep(60)")
        tasks = [asyncio.create_task(query) for _ in range(2)]
        assert not (await asyncio.wait(tasks, timeout=15))[1]
        return [type(task.exception()) for task in tasks], await pool.query_value("select 1")

    assert run(main()) == ([RuntimeError, RuntimeError], 1)


@pytest.mark.filterwarnings("error::ResourceWarning")
@pytest.mark.parametrize("holds", ["a borrow", "a pool", "a connection"])
def test_a_generator_that_is_collected_in_a_cycle_can_still_write(run, server, make_pool, table, holds):
    shared = make_pool(size=1)

    class Job:
        async def steps(self):
            if holds == "a pool":
                self.pool = await pqpool.AsyncPool.create(server, size=1)
            pool = self.pool if holds == "a pool" else shared
            async with pqpool.connect_async(server) if holds == "a connection" else pool.connection() as conn:
                with contextlib.suppress(GeneratorExit):
                    yield
                await conn.execute(INSERT, [1])
            pool.expire()
            await pool.execute(INSERT, [2])

    async def main():
        job = Job()
        job.running = job.steps()
        await anext(job.running)
        del job
        gc.collect()
        await until(lambda: table() == [1, 2])

    run(main())
    assert shared.stats().in_use == 0


@pytest.mark.parametrize("broken", ["add_writer", "logging"])
def test_a_failure_of_ours_during_a_wait_reaches_the_caller_as_doubt(make_pool, table, monkeypatch, broken):
    def refuse(*args):
        raise OSError("no room")

    async def main():
        pool = make_pool(size=1)
        if broken == "logging":
            monkeypatch.setattr(logging.getLogger("pqpool.server"), "filters", [refuse])
            return await pool.execute("do $$ begin raise warning 'early'; perform pg_sleep(60); end $$")
        monkeypatch.setattr(asyncio.get_running_loop(), "add_writer", refuse)
        await pool.execute_many("call missing($1)", [["x" * 100_000]] * 2)

    with pytest.raises(pqpool.CommitUnknown, match="no room"):
        asyncio.run(main())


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
