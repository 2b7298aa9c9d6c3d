"""One pool serves threads and loops that come and go, and keeps no loop from its work."""

import asyncio
import contextlib
import contextvars
import gc
import itertools
import random
import threading
import time

import pytest
import uvloop

import pqpool
from tests.io.aio.support import INSERT, until
from tests.support.helpers import borrow_all, eventually, in_background, open_descriptors, sleeping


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
