"""An engine's pool is a pqpool, under SQLAlchemy's arguments and methods."""

import pytest
import sqlalchemy as sa
from sqlalchemy.ext.asyncio import create_async_engine

import pqpool
from pqpool import dbapi
from tests.sqlalchemy.support import PID, on_both_engines, url_of
from tests.support.helpers import backends, eventually, terminate_all


@on_both_engines
def test_a_checkout_costs_no_round_trip(engines, server, proxy):
    engine = engines(url_of(server, proxy.port), pool_pre_ping=True)
    sa.event.listen(engine, "connect", lambda connection, _: connection.cursor().execute("set search_path = shop"))

    def read():
        with engine.connect() as conn:
            assert conn.exec_driver_sql("select 1").scalar() == 1

    read()
    assert proxy.round_trips(lambda: [read() for _ in range(4)]) == 4


@on_both_engines
def test_pool_arguments_map_to_pqpools(engines, admin):
    engine = engines(
        pool_size=2, max_overflow=1, pool_timeout=0.5, pool_recycle=110, connect_args={"application_name": "shop"}
    ).execution_options(pqpool_lazy=False)
    assert not backends(admin)
    with engine.connect():
        assert len(backends(admin, "application_name = 'shop'")) == 1
        with engine.connect(), engine.connect(), pytest.raises(sa.exc.TimeoutError, match="3 of 3 in use"):
            engine.connect()
    assert engine.pool.pqpool._lender.options.max_lifetime == pytest.approx(100)
    assert (engine.pool.checkedout(), engine.pool.checkedin(), engine.pool.overflow()) == (0, 3, 1)
    engine.dispose()
    eventually(lambda: not backends(admin))
    with engine.connect() as conn:
        assert conn.scalar(PID)
    with engines(pool_size=3, connect_args={"min_size": 2, "application_name": "ready"}).connect():
        assert len(backends(admin, "application_name = 'ready'")) == 2


@on_both_engines
def test_invalidation_discards_and_a_dead_connection_heals(engines, admin):
    engine, pids = engines(), set()
    for invalidate in (
        lambda conn: conn.invalidate(),
        lambda conn: conn.connection.invalidate(soft=True),
        lambda conn: conn.detach(),
    ):
        with engine.connect() as conn:
            pids.add(conn.scalar(PID))
            invalidate(conn)
    with engine.connect() as conn:
        pids.add(conn.scalar(PID))
        terminate_all(admin)
        eventually(lambda: not backends(admin))
        with pytest.raises(sa.exc.OperationalError) as caught:
            conn.scalar(PID)
    assert (len(pids), caught.value.connection_invalidated) == (4, True)
    for _ in range(2):
        with engine.connect() as conn:
            assert conn.scalar(PID) not in pids
        terminate_all(admin)


def declare_a_disconnect(engine):
    sa.event.listen(engine, "handle_error", lambda context: setattr(context, "is_disconnect", True), once=True)
    with engine.connect() as conn, pytest.raises(sa.exc.DataError):
        conn.exec_driver_sql("select 1 / 0")


def refuse_the_pool(engine):
    def refuse(*_):
        if not refused:
            refused.append(True)
            raise sa.exc.InvalidatePoolError

    refused = []
    sa.event.listen(engine, "checkout", refuse)
    engine.connect().close()


@pytest.mark.parametrize(
    ("invalidate", "options"),
    [
        (declare_a_disconnect, {}),
        (refuse_the_pool, {}),
        (lambda engine: engine.dispose(close=False), {}),
        (lambda engine: None, {"pool_recycle": 0}),
    ],
    ids=["handle_error", "InvalidatePoolError", "dispose", "pool_recycle"],
)
@on_both_engines
def test_what_invalidates_sqlalchemys_pool_replaces_every_backend(engines, invalidate, options):
    def pids():
        with engine.connect() as first, engine.connect() as second, engine.connect() as third:
            return {conn.scalar(PID) for conn in (first, second, third)}

    engine = engines(pool_size=3, **options)
    before = pids()
    invalidate(engine)
    assert not before & pids()


@on_both_engines
def test_an_engine_over_an_existing_pool_shares_it_and_leaves_it_open(engines, server):
    with pqpool.Pool.create(server, size=1) as pool:
        engine = engines("postgresql+pqpool://", pqpool=pool)
        with engine.connect() as conn:
            pid = conn.scalar(PID)
        engine.dispose()
        assert pool.query_value(PID.text) == pid


@on_both_engines
def test_observers_outlive_dispose_and_options_can_stand_in_the_url(engines, server):
    class Borrows(pqpool.Observer):
        def borrowed(self, waited):
            seen.append(engine.pool.pqpool.stats().size)

    engine, seen = engines(url_of(server).update_query_string("size=3&reset=true&connect_timeout=0")), []
    engine.pool.pqpool.add_observer(Borrows())
    for close in (True, False, True):
        engine.connect().close()
        engine.dispose(close)
    assert seen == [3, 3, 3]


@on_both_engines
def test_under_a_poolclass_of_sqlalchemys_each_connection_is_its_own(engines, server):
    create = create_async_engine if engines.is_async else sa.create_engine
    engine = create(url_of(server), poolclass=sa.NullPool, pool_pre_ping=True)
    pids = set()
    for _ in range(2):
        with getattr(engine, "sync_engine", engine).connect() as conn:
            pids.add(conn.scalar(PID))
    assert len(pids) == 2


@on_both_engines
def test_a_creator_supplies_the_connections(engines, server):
    if engines.is_async:
        engine = engines("postgresql+pqpool://", async_creator=lambda: pqpool.connect_async(server))
    else:
        engine = engines("postgresql+pqpool://", creator=lambda: dbapi.connect(server))
    pids = set()
    for _ in range(2):
        with engine.connect() as conn:
            pids.add(conn.scalar(PID))
    assert len(pids) == 1
    with pytest.raises(sa.exc.ArgumentError, match="own pooling"), engine.connect() as conn:
        conn.execution_options(pqpool_settings={"app.who": "a"})
    engine.dispose()
