"""SQLAlchemy's checkouts hold no connection until they need one, and its events stay true."""

import asyncio
import collections
import re

import pytest
import sqlalchemy as sa
from sqlalchemy import orm
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

import pqpool
from pqpool.testing import temporary_server
from tests.sqlalchemy.support import PID, on_both_engines, run_at, url_of
from tests.support.helpers import backends, eventually, terminate_all

SCHEMA = """create table users (id int primary key, name text); insert into users values (1, 'a'); create role member;
    create view who as select current_user::text as name, coalesce(current_setting('app.who', true), '') as who;
    grant all on users, who to member"""
WHO = sa.text("table who")


class Base(orm.DeclarativeBase):
    pass


class User(Base):
    __tablename__ = "users"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    name: orm.Mapped[str]


@pytest.fixture(autouse=True)
def schema(admin):
    admin.execute(SCHEMA)


def warmed(engine, **options):
    engine.update_execution_options(**options)
    for _ in range(6):
        with orm.Session(engine) as session:
            session.execute(WHO)
            session.get(User, 1)
    return engine


def in_use(engine):
    return engine.pool.pqpool.stats().in_use


@on_both_engines
def test_a_transaction_that_stores_its_clock_skips_no_row(engines, admin):
    admin.execute("create table events (at timestamptz default now()); create table sync as select now() as last")
    engine, seen = engines(), 0
    for _ in range(13):
        with orm.Session(engine) as session, session.begin():
            seen += len(session.execute(sa.text("select at from events, sync where at > last")).all())
            admin.execute("insert into events default values")
            session.execute(sa.text("update sync set last = now()"))
    assert seen == 12


@on_both_engines
def test_a_transaction_waits_for_its_connection_before_it_reads(engines):
    """If it waited between its read and its write, the row would more often have changed, or a lock would deadlock."""
    engine = warmed(engines(pool_timeout=0.05))
    with orm.Session(engine) as session, orm.Session(engine) as other:
        session.connection()
        assert in_use(engine) == 0
        user = session.get(User, 1)
        with pytest.raises(sa.exc.TimeoutError):
            other.get(User, 1)
        user.name = "b"
        session.commit()


@on_both_engines
def test_reads_in_autocommit_hold_no_connection(engines):
    with warmed(engines(isolation_level="AUTOCOMMIT")).connect() as conn:
        assert (conn.execute(WHO).all(), in_use(conn.engine)) == ([("postgres", "")], 0)


@on_both_engines
def test_a_lazy_session_holds_nothing_until_it_writes_and_outlives_a_failover(engines, admin):
    engine = warmed(engines(), pqpool_lazy=True)
    with orm.Session(engine) as session, orm.Session(engine) as other:
        user = session.get(User, 1)
        assert (other.get(User, 1).name, in_use(engine)) == ("a", 0)
        terminate_all(admin)
        assert session.execute(WHO).all() == [("postgres", "")]
        user.name = "b"
        session.flush()
        assert (in_use(engine), admin.query("table users")) == (1, [(1, "a")])
        session.commit()
    assert (in_use(engine), admin.query("table users")) == (0, [(1, "b")])


@pytest.mark.parametrize(
    ("statements", "is_lazy"),
    [
        (["set app.who = 'handler'", "set role member"], True),
        (["select set_config('app.who', 'handler', false), set_config('role', 'member', false)", "table who"], True),
        (["set app.who = 'handler'", "set role member", "set enable_seqscan = off"], False),
        (["set app.who = 'handler'", "set role member", "update users set name = pg_backend_pid()"], False),
    ],
)
@on_both_engines
def test_it_stays_lazy_with_settings_and_with_a_handler_that_only_sets_things(engines, statements, is_lazy):
    engine = engines()
    run_at("connect", engine, *statements)
    tenant = warmed(engine, pqpool_lazy=True).execution_options(pqpool_settings={"app.who": "acme"})
    for bind, who in [(engine, "handler"), (tenant, "acme")] * 2:
        with bind.connect() as conn:
            assert (conn.execute(WHO).all(), in_use(engine)) == ([("member", who)], not is_lazy)
            conn.scalar(PID)
            assert conn.execute(WHO).all() == [("member", who)]
    assert engine.pool.pqpool.query("table who") == [("postgres", "")]


@on_both_engines
def test_the_option_and_a_request_for_the_raw_connection_borrow_at_once(engines):
    engine = warmed(engines())
    eager = engine.execution_options(pqpool_lazy=False)
    for bind, expected in [(eager, 1), (eager.execution_options(pqpool_lazy=True), 0), (engine, 0)]:
        with bind.connect():
            assert in_use(engine) == expected
    for ask in (lambda conn: conn.execution_options(pqpool_lazy=False), lambda conn: conn.connection.driver_connection):
        with engine.connect() as conn:
            ask(conn)
            assert in_use(engine) == 1
    with engines(execution_options={"pqpool_lazy": False}).connect() as conn:
        assert in_use(conn.engine) == 1
    with pytest.raises(sa.exc.ArgumentError, match="True or False"):
        engine.execution_options(pqpool_lazy="no")


@on_both_engines
def test_connect_fails_while_the_server_is_down(engines):
    with temporary_server() as server:
        engine = engines(url_of(server), max_overflow=1, pool_timeout=0.3)
        with engine.execution_options(pqpool_lazy=False).connect():
            engine.connect().close()
            server.stop()
            with pytest.raises(sa.exc.OperationalError, match="refused"):
                engine.connect()


@on_both_engines
def test_each_connect_has_its_close_after_refusals_and_invalidations(engines):
    engine, refusals, events = engines(pool_size=2), [], collections.Counter()
    for name in ("connect", "close"):
        sa.event.listen(engine, name, lambda *_, name=name: events.update([name]))

    @sa.event.listens_for(engine, "checkout")
    def refuse(*_):
        if refusals:
            raise refusals.pop()

    for _ in range(3):
        with engine.connect() as first, engine.connect() as second:
            assert first.scalar(PID) != second.scalar(PID)
    for _ in range(4):
        refusals.append(sa.exc.DisconnectionError())
        with engine.connect() as conn:
            conn.invalidate()
        with engine.connect() as conn:
            assert conn.scalar(PID)
    engine.dispose()
    assert events["connect"] == events["close"]


@on_both_engines
def test_a_late_borrow_that_times_out_raises_what_a_checkout_would(engines):
    engine = warmed(engines(pool_timeout=0.05))
    with engine.connect() as conn:
        with engine.connect() as holder:
            holder.scalar(PID)
            for statement in (WHO, PID):
                with pytest.raises(sa.exc.TimeoutError, match="1 of 1 in use"):
                    conn.execute(statement)
        assert conn.scalar(PID)


@on_both_engines
def test_a_checkout_outlives_dispose(engines, admin):
    engine = warmed(engines(), pqpool_lazy=True)
    with orm.Session(engine) as session:
        user = session.get(User, 1)
        engine.dispose()
        user.name = "b"
        session.commit()
    assert admin.query("table users") == [(1, "b")]
    eventually(lambda: not backends(admin))


@on_both_engines
def test_an_isolation_level_cannot_change_once_a_checkout_has_read(engines):
    raw = warmed(engines()).raw_connection()
    raw.cursor().execute("table who")
    with pytest.raises(pqpool.InterfaceError, match="inside a transaction"):
        raw.dbapi_connection.autocommit = True
    raw.close()


def test_many_waiting_requests_share_two_connections_and_the_events_stay_true(server, admin):
    async def main():
        engine = create_async_engine(url_of(server), pool_size=2, max_overflow=0, connect_args={"min_size": 2})
        engine.update_execution_options(pqpool_lazy=True)
        events = collections.Counter()
        for name in ("connect", "close", "checkout", "checkin"):
            sa.event.listen(engine.sync_engine, name, lambda *_, name=name: events.update([name]))
        sa.event.listen(engine.sync_engine, "connect", lambda _, record: record.info.update(is_set_up=True))
        arrived, all_have_read = [], asyncio.Event()

        async def request(count):
            async with AsyncSession(engine) as session:
                first = (await session.execute(WHO)).all()
                arrived.append((await session.connection()).info["is_set_up"])
                if len(arrived) >= count:
                    all_have_read.set()
                await all_have_read.wait()
                return first == (await session.execute(WHO)).all()

        for _ in range(6):
            await request(1)
        all_have_read.clear()
        assert all(await asyncio.wait_for(asyncio.gather(*[request(56) for _ in range(50)]), 20))
        await request(1)
        connects = engine.pool.pqpool.stats().connects
        await engine.dispose()
        return events, connects

    assert asyncio.run(main()) == ({"connect": 2, "close": 2, "checkout": 57, "checkin": 57}, 2)


@pytest.mark.parametrize(("options", "most"), [({}, 11), ({"pqpool_lazy": True}, 9)])
@on_both_engines
def test_a_get_an_update_and_a_commit_log_few_statements(engines, server, options, most):
    engine, log = engines(connect_args={"settings": {"log_statement": "all"}}), server.folder / "log"
    engine.update_execution_options(**options)
    for number in range(8):
        start = log.stat().st_size
        with orm.Session(engine) as session:
            session.get(User, 1).name = str(number)
            session.commit()
    logged = re.findall(r"LOG: +(?:execute \S+|statement): (\w+)", log.read_bytes()[start:].decode())
    assert (logged.count("UPDATE"), logged[-1], len(logged) <= most) == (1, "commit", True), logged
