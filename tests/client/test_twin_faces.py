import asyncio

import pytest

import pqpool


def test_both_faces_of_a_borrow_share_its_session_and_its_end(server, table):
    def blocking_work(conn):
        with conn.transaction(), conn.pipeline() as pipeline:
            pipeline.execute("insert into t values (2)")
        with conn.stream("select id from t order by id") as rows:
            return list(rows), conn.query_value("show app.tenant")

    async def main():
        async with pool.aio.transaction(settings={"app.tenant": "acme"}) as conn:
            await conn.execute("insert into t values (1)")
            assert await asyncio.to_thread(blocking_work, conn.sync) == ([(1,), (2,)], "acme")
            assert (conn.sync.aio is conn, conn.sync.in_transaction, table()) == (True, True, [])
            sleeping = asyncio.create_task(conn.execute("select pg_sleep(0.1)"))
            await asyncio.sleep(0)
            with pytest.raises(pqpool.InterfaceError, match="another call"):
                conn.sync.query("select")
            await sleeping
            return conn.sync

    with pqpool.Pool.create(server, size=1) as pool:
        ended = asyncio.run(main())
        with pytest.raises(pqpool.InterfaceError, match="given back"):
            ended.query("select")
        twin = pool.acquire().aio
        assert (asyncio.run(twin.query_value("select 1")), pool.stats().in_use) == (1, 1)
        twin.release()
        assert (table(), pool.stats().in_use) == ([1, 2], 0)
