"""How an engine's transactions and statements end: by commit, rollback, timeout or cancellation."""

import asyncio

import pytest
import sqlalchemy as sa
from sqlalchemy import orm
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine

import pqpool
from tests.sqlalchemy.support import PID, on_both_engines, on_driver, url_of
from tests.support.helpers import backends, eventually


@on_both_engines
def test_transactions(engines, table):
    engine, insert = engines(), sa.text("insert into t values (:id)")
    with engine.begin() as conn:
        conn.execute(insert, {"id": 1})
        with pytest.raises(sa.exc.IntegrityError), conn.begin_nested():
            conn.execute(insert, [{"id": 2}, {"id": 1}])
    with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as conn:
        conn.execute(insert, {"id": 3})
        assert len(conn.execution_options(stream_results=True).exec_driver_sql("select * from t").all()) == 2
    with engine.connect().execution_options(isolation_level="SERIALIZABLE", postgresql_readonly=True) as conn:
        with pytest.raises(sa.exc.InternalError, match="read-only"):
            conn.execute(insert, {"id": 4})
    with engine.connect() as conn:
        assert conn.get_isolation_level() == "READ COMMITTED"
        for number, end in ((5, "commit"), (6, "rollback")):
            transaction = conn.begin_twophase()
            conn.execute(insert, {"id": number})
            transaction.prepare()
            getattr(transaction, end)()
        conn.exec_driver_sql("commit")
        conn.execute(insert, {"id": 7})
    with pytest.raises(sa.exc.DatabaseError, match="rolled back"), engine.begin() as conn:
        conn.execute(insert, {"id": 8})
        with pytest.raises(sa.exc.IntegrityError):
            conn.execute(insert, {"id": 1})
    assert table() == [1, 3, 5]


def test_async_sessions_stream_and_can_be_cancelled(server, admin):
    async def main():
        engine = create_async_engine(url_of(server), pool_size=2, max_overflow=0, connect_args={"min_size": 2})
        sessions = async_sessionmaker(engine)

        async def ask(sql):
            async with sessions() as session:
                return [number async for number in await session.stream_scalars(sa.text(sql))]

        answers = await asyncio.gather(*[ask(f"select generate_series(1, {n})") for n in range(8)])
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(ask("select 1 from pg_sleep(60)"), 0.2)
        answers.append(await ask("select generate_series(1, 8)"))
        eventually(lambda: engine.pool.pqpool.stats().idle == 2)
        assert engine.pool.pqpool.stats().discards == {}
        await engine.dispose()
        return answers

    assert asyncio.run(main()) == [list(range(1, n + 1)) for n in range(9)]
    eventually(lambda: not backends(admin))


@on_both_engines
def test_work_on_the_driver_connection_belongs_to_the_transaction(engines, table):
    with orm.Session(engines()) as session:
        on_driver(engines, session.connection().connection, lambda conn: conn.copy_rows("t", ["id"], [(1,)]))
        assert session.scalar(sa.text("select count(*) from t")) == 1
    assert table() == []


def test_a_rollback_that_is_not_waited_for_reaches_the_server_without_another_call(admin, server):
    async def main():
        engine = create_async_engine(url_of(server), pool_size=1)
        async with engine.connect() as conn:
            await conn.execute(sa.text("select 1"))
            assert backends(admin, "state = 'idle in transaction'")
            await conn.rollback()
            await asyncio.to_thread(eventually, lambda: not backends(admin, "state <> 'idle'"))
        await engine.dispose()

    asyncio.run(main())


@on_both_engines
def test_a_timeout_is_an_operational_error_and_keeps_the_backend(engines):
    engine = engines(connect_args={"timeout": 0.3})
    with engine.connect() as conn:
        pid = conn.scalar(PID)
        with pytest.raises(sa.exc.OperationalError) as caught:
            conn.exec_driver_sql("select pg_sleep($seconds)", {"seconds": 60})
    with engine.connect() as conn:
        assert (type(caught.value.orig), conn.scalar(PID)) == (pqpool.QueryTimeout, pid)


@on_both_engines
def test_read_write_can_be_asked_for_where_the_default_is_read_only(engines, table):
    engine = engines(connect_args={"options": "-c default_transaction_read_only=on"})
    insert = sa.text("insert into t values (1)")
    with engine.connect().execution_options(postgresql_readonly=False) as conn:
        conn.execute(insert)
        conn.commit()
    with engine.connect() as conn, pytest.raises(sa.exc.DBAPIError, match="read-only"):
        conn.execute(insert)
    assert table() == [1]
