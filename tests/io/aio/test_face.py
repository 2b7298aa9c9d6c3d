"""What the asyncio face can be given and awaited as, and how it says that it is misused."""

import asyncio
import logging

import pytest

import pqpool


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


def test_a_blocking_borrow_behind_the_threads_own_tasks_is_an_error(run, make_pool):
    pool = make_pool(size=1, wait=None)

    async def main():
        async with pool.connection():
            with pytest.raises(pqpool.PoolTimeout, match="own tasks hold them all"):
                pool.sync.execute("select 1")
        return pool.sync.query_value("select 1")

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


def test_acquire_can_be_entered_as_asyncpgs_can(run, make_pool):
    pool = make_pool(size=1)

    async def main():
        async with pool.acquire() as conn:
            return await conn.query_value("select 1")

    assert (run(main()), pool.stats().in_use, pool.stats().replaced) == (1, 0, 0)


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
