import asyncio
import contextlib
import datetime as dt
import enum
import functools
import json
import subprocess
import sysconfig
from decimal import Decimal

import pydantic
import pytest
import sqlalchemy as sa
from sqlalchemy import orm
from sqlalchemy.dialects import postgresql as pg
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.util import greenlet_spawn

import pqpool
from pqpool import dbapi, driver
from pqpool.sqlalchemy._set_up import SetUp, _values_of
from tests.support.helpers import PYTHON, backends, eventually, terminate_all
from tests.support.servers import PASSWORD, pgbouncer

PID = sa.text("select pg_backend_pid()")
WHO = "coalesce(current_setting('app.who', true), '')"


def url_of(server, port=None):
    return sa.make_url(server).set(drivername="postgresql+pqpool", port=port or server.port)


def on_both_engines(test):
    """Runs a blocking test on each kind of engine; the asyncio one through SQLAlchemy's greenlet bridge."""

    @pytest.mark.parametrize("engines", ["blocking", "asyncio"], indirect=True)
    @functools.wraps(test)
    def run(**fixtures):
        if fixtures["engines"].is_async:
            asyncio.run(greenlet_spawn(test, **fixtures))
        else:
            test(**fixtures)

    return run


@pytest.fixture
def engines(request, server):
    made = []

    def make(url=None, **options):
        url, options = url or url_of(server), {"pool_size": 1, "max_overflow": 0} | options
        made.append(
            create_async_engine(url, **options).sync_engine if make.is_async else sa.create_engine(url, **options)
        )
        return made[-1]

    make.is_async = request.param == "asyncio"
    yield make
    for engine in made:
        engine.dispose()


def on_driver(engines, connection, work):
    return connection.run_async(work) if engines.is_async else work(connection.driver_connection)


class Size(enum.Enum):
    small = 1
    large = 2


class Base(orm.DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"
    id = orm.mapped_column(sa.Integer, primary_key=True)
    size = orm.mapped_column(sa.Enum(Size))
    sizes = orm.mapped_column(pg.ARRAY(sa.Enum(Size)))
    tags = orm.mapped_column(pg.ARRAY(sa.Text))
    details = orm.mapped_column(pg.JSONB)
    total = orm.mapped_column(sa.Numeric(8, 2))
    window = orm.mapped_column(pg.TSTZRANGE)
    seats = orm.mapped_column(pg.INT4MULTIRANGE)
    lines = orm.relationship("Line")


class Line(Base):
    __tablename__ = "lines"
    id = orm.mapped_column(sa.Integer, primary_key=True)
    order_id = orm.mapped_column(sa.ForeignKey("orders.id"), index=True)


@on_both_engines
def test_the_orm_with_postgresqls_types_and_reflection(engines):
    engine = engines(pool_pre_ping=True)
    Base.metadata.create_all(engine)
    values = {
        "size": Size.small,
        "sizes": [Size.large, Size.small],
        "tags": ["a,b", None],
        "details": {"a,b": [1, "2"]},
        "total": Decimal("1.50"),
        "window": pg.Range(dt.datetime(2020, 1, 1, tzinfo=dt.timezone.utc), None),
        "seats": [pg.Range(1, 3), pg.Range(5, None)],
    }
    with orm.Session(engine) as session, session.begin():
        session.add_all([Order(**values, lines=[Line()]) for _ in range(5)] + [Order(details="text")])
    with orm.Session(engine) as session:
        found = sa.select(Order).where(
            Order.details[("a,b", 0)].as_integer() == 1, Order.tags.contains(["a,b"]), Order.size.in_([Size.small])
        )
        streamed = session.scalars(found.options(orm.selectinload(Order.lines)).execution_options(yield_per=2))
        seen = [({name: getattr(order, name) for name in values}, len(order.lines)) for order in streamed]
        assert (seen, session.get(Order, 6).details) == ([(values, 1)] * 5, "text")
    reflected = sa.Table("lines", sa.MetaData(), autoload_with=engine)
    assert [index.name for index in reflected.indexes] == ["ix_lines_order_id"]
    assert reflected.metadata.tables["orders"].c.size.type.enums == ["small", "large"]


@on_both_engines
def test_every_checkout_is_clean_and_keeps_what_the_connect_event_set(engines, admin):
    admin.execute("create table connects (at timestamptz)")
    engine, connects = engines(), []

    @sa.event.listens_for(engine, "connect")
    def set_up(connection, record):
        connects.append(cursor := connection.cursor())
        cursor.execute("set work_mem = '9MB'")
        connection.rollback()
        cursor.execute("set search_path = shop")
        cursor.execute("insert into public.connects values (now())")
        on_driver(engines, connection, lambda conn: conn.execute("select set_config('app.role', $1, false)", ["clerk"]))
        cursor.executemany("select set_config($1, $2, false)", [["app.a", "1"], ["app.b", "2"]])

    shown = """select current_setting('search_path'), current_setting('app.role'), current_setting('work_mem'),
        current_setting('app.a')::int + current_setting('app.b')::int"""
    for sabotage in ("select", "do $$ begin execute 'deallocate all'; end $$", "select"):
        with engine.connect() as conn:
            assert conn.exec_driver_sql(shown).one() == ("shop", "clerk", "4MB", 3)
            conn.rollback()
            assert conn.exec_driver_sql(shown).one() == ("shop", "clerk", "4MB", 3)
            conn.exec_driver_sql(f"set search_path = other; set work_mem = '77MB'; {sabotage}")
            conn.commit()
    assert admin.query_value("select count(*) from connects") == len(connects) < 3
    assert engine.pool.pqpool.query_value("show search_path") != "shop"


@on_both_engines
def test_what_a_checkout_event_sets_is_not_passed_on(engines):
    engine, tenants = engines(), ["first"]

    @sa.event.listens_for(engine, "checkout")
    def set_tenant(connection, record, proxy):
        if tenants:
            connection.cursor().execute("select set_config('app.tenant', $1, false)", [tenants.pop()])

    for expected in ("first", ""):
        with engine.begin() as conn:
            assert conn.exec_driver_sql("show app.tenant").scalar() == expected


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
        assert len(backends(admin, "application_name = 'shop'")) == 2
        with engine.connect(), engine.connect(), pytest.raises(sa.exc.TimeoutError, match="3 of 3 in use"):
            engine.connect()
    assert engine.pool.pqpool._lender.options.max_lifetime == pytest.approx(100)
    assert (engine.pool.checkedout(), engine.pool.checkedin(), engine.pool.overflow()) == (0, 3, 1)
    engine.dispose()
    eventually(lambda: not backends(admin))
    with engine.connect() as conn:
        assert conn.scalar(PID)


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


@on_both_engines
def test_an_engine_over_an_existing_pool_shares_it_and_leaves_it_open(engines, server):
    with pqpool.Pool.create(server, size=1) as pool:
        engine = engines("postgresql+pqpool://", pqpool=pool)
        with engine.connect() as conn:
            pid = conn.scalar(PID)
        engine.dispose()
        assert pool.query_value(PID.text) == pid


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


@on_both_engines
def test_a_first_connect_that_fails_is_raised_at_once_and_do_connect_rotates_passwords(engines, secure):
    engine, passwords = engines(url_of(secure).set(username="app", password="unused"), pool_timeout=600), ["wrong"]
    sa.event.listen(
        engine, "do_connect", lambda dialect, record, args, keywords: keywords.update(password=passwords[-1])
    )
    with pytest.raises(sa.exc.OperationalError, match="authentication failed"):
        engine.connect()
    passwords.append(PASSWORD)
    with engine.connect() as conn:
        assert conn.exec_driver_sql("select current_user").scalar() == "app"


@on_both_engines
def test_a_json_deserializer(engines):
    with engines(json_deserializer=functools.partial(json.loads, parse_float=Decimal)).connect() as conn:
        assert conn.scalar(sa.select(sa.cast([0.1], pg.JSONB))) == [Decimal("0.1")]


def test_async_sessions_stream_and_can_be_cancelled(server, admin):
    async def main():
        engine = create_async_engine(url_of(server), pool_size=2, max_overflow=0)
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


@pytest.mark.parametrize("template", ["generic", "async"])
def test_alembic_generates_and_runs_a_migration(server, admin, tmp_path, template):
    def alembic(*arguments):
        # On free-threaded 3.14, a collection inside any greenlet frees the module that Alembic makes of env.py.
        prelude = "import gc; gc.disable(); " if sysconfig.get_config_var("Py_GIL_DISABLED") else ""
        program = f"{prelude}from alembic.config import main; main()"
        subprocess.run([*PYTHON, "-c", program, *arguments], cwd=tmp_path, check=True, capture_output=True)

    alembic("init", "-t", template, "migrations")
    env = tmp_path / "migrations/env.py"
    ours = f"""import sqlalchemy as sa
config.set_main_option("sqlalchemy.url", "{url_of(server)}")
target_metadata = sa.MetaData()
sa.Table("made", target_metadata, sa.Column("id", sa.Integer, primary_key=True), sa.Column("name", sa.Text, index=True))
"""
    env.write_text(env.read_text().replace("target_metadata = None", ours))
    alembic("revision", "--autogenerate")
    alembic("upgrade", "head")
    alembic("check")
    assert admin.query("table made").columns == ("id", "name")
    alembic("downgrade", "base")
    assert admin.query_value("select to_regclass('made')") is None


@pytest.mark.parametrize("setup", [None, "create temp table mine as select 7 n"])
@pytest.mark.parametrize("sql", ["set search_path = shop", "select set_config('search_path', 'shop', false)"])
@on_both_engines
def test_the_connect_event_holds_behind_a_transaction_pooler(engines, server, sql, setup):
    with pgbouncer(server, "transaction", 2) as conninfo, pqpool.Pool.create(conninfo, size=2, setup=setup) as pool:
        engine = engines("postgresql+pqpool://", pqpool=pool)
        sa.event.listen(engine, "connect", lambda connection, _: connection.cursor().execute(sql))
        for _ in range(2):
            with engine.connect() as conn:
                for _ in range(2):
                    assert pool.query_value("show search_path") != "shop"
                    assert conn.exec_driver_sql("show search_path").scalar() == "shop"
                    conn.commit()


@on_both_engines
def test_work_on_the_driver_connection_belongs_to_the_transaction(engines, table):
    with orm.Session(engines()) as session:
        on_driver(engines, session.connection().connection, lambda conn: conn.copy_rows("t", ["id"], [(1,)]))
        assert session.scalar(sa.text("select count(*) from t")) == 1
    assert table() == []


@on_both_engines
def test_an_array_of_a_type_that_pqpool_does_not_know(engines):
    with engines().connect() as conn:
        assert conn.scalar(sa.select(sa.cast(["08:00:2b:01:02:03"], pg.ARRAY(pg.MACADDR)))) == ["08:00:2b:01:02:03"]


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


def test_a_crowd_of_tasks_fires_one_connect_event_for_each_connection_and_may_share_one(server):
    async def main():
        engine, connects = create_async_engine(url_of(server), pool_size=2, max_overflow=0), []
        sa.event.listen(engine.sync_engine, "connect", lambda *_: connects.append(1))

        async def ask():
            async with engine.connect() as conn:
                return await asyncio.gather(*[conn.scalar(sa.select(sa.literal(n))) for n in range(3)])

        answers = await asyncio.gather(*[ask() for _ in range(50)])
        await engine.dispose()
        return answers, len(connects)

    assert asyncio.run(main()) == ([[0, 1, 2]] * 50, 2)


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
def test_an_uncast_statement_stays_prepared_and_hstore_is_a_dict(admin, engines):
    admin.execute("create extension hstore; create table tagged (name text, tags hstore)")
    tagged = sa.table("tagged", sa.column("name"), sa.column("tags", sa.dialects.postgresql.HSTORE))
    with engines().begin() as conn:
        conn.execute(tagged.insert(), {"name": "a", "tags": {"k": None, "l": "v"}})
        for _ in range(5):
            found = conn.execute(sa.select(tagged.c.tags, tagged.c.tags["l"]).where(sa.text("name = :n")), {"n": "a"})
            assert found.one() == ({"k": None, "l": "v"}, "v")
        kept = "select count(*) from pg_prepared_statements where statement like 'SELECT tagged.tags%'"
        assert conn.exec_driver_sql(kept).scalar() == 1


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


HANDLERS = {
    "a function that writes": (["select log_in()"], "''", "", 1),
    "a value set through WITH": (["with v as (select set_config('app.who', 'w', false)) select * from v"], WHO, "w", 0),
    "a function that does both": (["select log_in_as('b')"], WHO, "b", 1),
    "a block that writes": (["do $$ begin insert into log default values; end $$", "set app.who = d"], WHO, "d", 1),
    "a view that sets": (["select * from sets_who"], WHO, "v", 0),
    "a write that hides its errors": (
        ["do $$ begin insert into log default values; exception when others then null; end $$"],
        "1",
        1,
        1,
    ),
    "a savepoint": (["set app.who = a", "savepoint s; set app.who = b", "rollback to s; release s"], WHO, "a", 0),
    "a value that differs each time": (
        ["select set_config('app.who', random()::text, false)", f"insert into seen values ({WHO})"],
        f"{WHO} = (table seen)",
        True,
        0,
    ),
    "a name that is computed": (["select set_config('app.' || 'who', 'c', false)", "select log_in()"], WHO, "c", 1),
    "a setting that is emptied": (["select set_config('search_path', '', false)"], "current_schema()", None, 0),
    "a channel": (["do $$ begin listen own; end $$"], "pg_listening_channels()", "own", 0),
    "a name that a function passes on": (["select pass_on()"], WHO, "p", 0),
    "a name that a function completes": (["select put_in_app('who', 'q')"], WHO, "q", 0),
    "a quoted name": (['set "app"."who" = r'], WHO, "r", 0),
    "a comment in a function": (["select commented()"], WHO, "s", 0),
    "state that is cleared away": (
        [
            "create temp table mine (); select pg_advisory_lock(1), log_in()",
            "drop table mine; select pg_advisory_unlock(1)",
        ],
        "to_regclass('mine')",
        None,
        1,
    ),
    "a library": (
        ["load 'auto_explain'", "set auto_explain.log_analyze = on"],
        "current_setting('auto_explain.log_analyze')",
        "on",
        0,
    ),
    "a setting that the role may not make": (
        ["set log_statement = ddl", "set role clerk"],
        "current_setting('log_statement') || current_user",
        "ddlclerk",
        0,
    ),
    "a session user": (["set session authorization clerk"], "session_user::text", "clerk", 0),
    "a role": (["select log_in()", "set role clerk"], "current_user::text", "clerk", 1),
}


@pytest.mark.parametrize("handler", HANDLERS)
@on_both_engines
def test_a_connect_handlers_writes_happen_once_and_its_session_state_holds(engines, admin, handler):
    statements, shown, expected, writes = HANDLERS[handler]
    admin.execute("""create table log (at timestamptz); create table seen (who text); create role clerk;
        create function log_in() returns void language sql as 'insert into log default values';
        create function log_in_as(who text) returns text language sql
            as $$ select log_in(); select set_config('app.who', who, false) $$;
        create function put(name text, value text) returns text return set_config(name, value, false);
        create function pass_on() returns text language sql as $$ select put('app.who', 'p') $$;
        create function put_in_app(name text, value text) returns text return put('app.' || name, value);
        create function commented() returns void language plpgsql as $$ begin
            -- we insert into nothing, and create no temp table; auto_explain.log_format and app.other stay
            perform set_config('app.' || 'who', 's', false);
        end $$;
        create view sets_who as select set_config('app.who', 'v', false); listen hello""")
    engine = engines()

    @sa.event.listens_for(engine, "connect")
    def set_up(connection, record):
        for sql in [*statements, "select pg_notify('hello', '')"]:
            connection.cursor().execute(sql)

    for _ in range(3):
        with engine.connect() as conn:
            assert conn.exec_driver_sql(f"select {shown}").scalar() == expected
    assert admin.query_value("select count(*) from log") == writes
    assert len(list(admin.notifications(timeout=0))) == 1


@on_both_engines
def test_no_effect_of_a_connect_handlers_function_is_repeated(engines, admin):
    admin.execute("""create table once (n int primary key); create sequence s; create sequence far; listen hello;
        create function greet() returns void language plpgsql as 'begin notify hello; end';
        create function count_up() returns int8 return nextval('s');
        create function fill() returns void language plpgsql as $$ begin
            if not exists(select from once) then insert into once values (1); end if;
            perform set_config('app.who', 'filled', false);
        end $$;
        create function in_c(regclass) returns int8 language internal as 'nextval_oid'""")
    engine = engines()

    @sa.event.listens_for(engine, "connect")
    def set_up(connection, record):
        for sql in ["select greet()", "select count_up()", "select fill()", "select in_c('far')"]:
            connection.cursor().execute(sql)

    for _ in range(3):
        with engine.connect() as conn:
            assert conn.exec_driver_sql(f"select {WHO}").scalar() == "filled"
        filled = admin.execute("delete from once").rowcount
    assert (filled, *admin.query_one("select nextval('s'), nextval('far')")) == (0, 2, 2)
    assert len(list(admin.notifications(timeout=0))) == 1


# What makes the state, how the error names it, and a query that is true where it holds.
WIPED = {
    "table": ("create temp table mine as select 7 n", "the temporary table mine", "select n = 7 from mine"),
    "function": (
        "create function pg_temp.f() returns bool return true",
        r"the temporary function pg_temp\w*\.f",
        "select pg_temp.f()",
    ),
    "lock": ("select pg_advisory_lock_shared(1)", "an advisory lock", "select pg_advisory_unlock_shared(1)"),
    "statement": ("prepare p as select true", "the prepared statement p", "execute p"),
    "cursor": ("declare c cursor with hold for select true", "the held cursor c", "fetch c"),
    "seed": (
        "select setseed(0.5)",
        "a seed for random",
        """with a as materialized (select random() r), b as materialized (select r, setseed(0.5) from a)
            select r = random() from b""",
    ),
}


def run_at(event, engine, *statements):
    def handler(connection, *_):
        for sql in statements:
            connection.cursor().execute(sql)
        connection.commit()

    sa.event.listen(engine, event, handler)
    return handler


@pytest.mark.parametrize("state", WIPED)
@on_both_engines
def test_state_that_the_reset_would_wipe_is_refused_and_the_pool_goes_on(engines, admin, state):
    sql, named, _ = WIPED[state]
    admin.execute("create table log (n int)")
    engine = engines(pool_timeout=5)
    handler = run_at("connect", engine, "insert into log values (1)", sql)
    for attempts in (1, 2):
        with pytest.raises(sa.exc.InvalidRequestError, match=f"left {named}.*`setup`.*`checkout`"):
            engine.connect()
        assert (admin.query_value("select count(*) from log"), engine.pool.checkedout()) == (attempts, 0)
    sa.event.remove(engine, "connect", handler)
    with engine.connect() as conn:
        pid = conn.scalar(PID)
        eventually(lambda: backends(admin) == {pid})
    assert admin.query_value("select pg_try_advisory_lock(1)")


@pytest.mark.parametrize(
    ("sql", "holds"),
    [
        ("select set_config(name, value, false) from config", f"select {WHO} = 'rows'"),
        ("select configure()", f"select {WHO} = 'rows'"),
        ("select seed()", WIPED["seed"][2]),
    ],
)
@on_both_engines
def test_state_that_the_server_cannot_show_holds_at_the_price_of_a_connection(engines, admin, caplog, sql, holds):
    admin.execute("""create table config as select 'app.who' as name, 'rows' as value;
        create function put(text, text) returns void language plpgsql
            as $$ begin execute format('set %s = %L', $1, $2); end $$;
        create function configure() returns void language sql as 'select put(name, value) from config';
        create function seed() returns void language sql as 'select setseed(0.5)'""")
    engine = engines()
    run_at("connect", engine, sql)
    for _ in range(3):
        with engine.connect() as conn:
            assert conn.exec_driver_sql(holds).scalar() is True
    assert "each checkout gets a new connection" in caplog.text


@pytest.mark.parametrize("way", ["setup", "checkout"])
@pytest.mark.parametrize("state", WIPED)
@on_both_engines
def test_such_state_holds_by_setup_or_checkout_and_no_connect_handler_is_blamed(engines, state, way):
    sql, _, holds = WIPED[state]
    engine = engines(pool_size=2, connect_args={"setup": sql} if way == "setup" else {})
    run_at("connect", engine, "select; select set_config('app.who', 'a', false)")
    if way == "checkout":
        run_at("checkout", engine, sql)
    for _ in range(3):
        with engine.connect() as first, engine.connect() as second:
            for conn in (first, second):
                assert conn.exec_driver_sql(holds).scalar() is True
                assert conn.exec_driver_sql(f"select {WHO}").scalar() == "a"


@pytest.mark.parametrize("change", ["insert into mine values (1)", "create index on mine (n)"])
@on_both_engines
def test_a_change_to_a_temporary_table_of_setups_is_refused(engines, admin, change):
    if "insert" in change and int(admin.query_value("show server_version_num")) < 150000:
        pytest.skip("the server's count of writes lags")
    engine = engines(connect_args={"setup": ["create temp table mine (n int)", "create temp table other ()"]})
    run_at("connect", engine, change)
    with pytest.raises(sa.exc.InvalidRequestError, match="left the temporary table mine, which"):
        engine.connect()


@pytest.mark.parametrize("undone", ["work_mem", "all"])
@on_both_engines
def test_a_connect_handler_can_undo_the_pools_own_settings(engines, undone):
    engine = engines(
        connect_args={"settings": {"app.who": "pool"}, "setup": "set work_mem = '9MB'; set role pg_monitor"}
    )
    run_at("connect", engine, f"reset {undone}; reset role; set app.who = ''")
    for _ in range(2):
        with engine.connect() as conn:
            shown = conn.exec_driver_sql(f"select current_setting('work_mem'), current_setting('role'), {WHO}")
            assert shown.one() == ("4MB", "none", "")


@pytest.mark.parametrize("by", ["dbapi", "driver"])
@on_both_engines
def test_a_set_that_a_connect_handler_rolls_back_is_not_restored(engines, by):
    engine = engines()

    @sa.event.listens_for(engine, "connect")
    def set_up(connection, record):
        if by == "driver":
            transaction = connection.wait(driver.begin(connection.driver_connection))
        connection.cursor().execute("set work_mem = '9MB'")
        connection.wait(transaction.rollback()) if by == "driver" else connection.rollback()

    for _ in range(2):
        with engine.connect() as conn:
            assert conn.exec_driver_sql("show work_mem").scalar() == "4MB"


@on_both_engines
def test_without_the_reset_a_connect_handler_may_leave_anything(engines):
    engine = engines(connect_args={"reset": False})
    run_at("connect", engine, "create temp table mine as select 7 n")
    for _ in range(2):
        with engine.connect() as conn:
            assert conn.exec_driver_sql("table mine").scalar() == 7


@on_both_engines
def test_a_connect_handler_that_only_reads_adds_nothing_to_a_checkout(engines):
    engine = engines()
    run_at("connect", engine, "select t.oid from pg_catalog.pg_type t")
    with engine.connect() as conn:
        assert conn.connection.dbapi_connection.set_up == SetUp()


def test_a_guess_at_a_setting_that_the_role_may_not_read_is_dropped(admin, server):
    admin.execute("create role reader")
    with pqpool.connect(server, settings={"role": "reader", "app.a": "1", "app.b": "2"}) as conn:
        values = driver.run(_values_of(conn, ["app.a", "data_directory", "app.b", "app.none"]))
    assert values == {"app.a": "1", "app.b": "2"}


@on_both_engines
def test_connect_and_close_fire_once_for_each_backend(engines, admin):
    engine, events = engines(pool_timeout=7), []

    @sa.event.listens_for(engine, "connect")
    def connected(connection, record):
        record.info["pid"] = connection.driver_connection.backend_pid
        events.append(("connect", record.info["pid"]))

    sa.event.listen(engine, "close", lambda connection, record: events.append(("close", record.info["pid"])))
    pids = []
    for _ in range(2):
        for _ in range(3):
            with engine.connect() as conn:
                pid = conn.scalar(PID)
                assert conn.info["pid"] == pid
        pids.append(pid)
        terminate_all(admin)
        eventually(lambda pid=pid: backends(admin) - {pid} and engine.pool.checkedin())
    assert engine.pool.timeout() == 7
    engine.dispose()
    assert events == [(event, pid) for pid in pids for event in ("connect", "close")]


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


@on_both_engines
def test_settings_hold_across_a_sessions_commits_and_for_nobody_else(engines, admin, server, proxy):
    engine, who = engines(url_of(server, proxy.port)), sa.text(f"select {WHO}")
    option = {"pqpool_settings": {"app.who": "acme"}}
    sessions = [orm.Session(engine.execution_options(**option))]
    if sa.__version__ >= "2.1":
        sessions.append(orm.Session(engine, execution_options=option))
    for session in sessions:
        for end in (session.commit, session.rollback, session.close):
            assert session.scalar(who) == "acme"
            end()
            with engine.connect() as conn:
                assert conn.scalar(who) == ""
    with engine.execution_options(**option).connect() as conn:
        conn.execution_options(pqpool_settings={"app.who": "acme", "work_mem": "9MB"})
        both = sa.text(f"select {WHO}, current_setting('work_mem')")
        assert proxy.round_trips(lambda: conn.execute(both)) == 1
        conn.rollback()
        assert conn.execute(both).one() == ("acme", "9MB")
        with pytest.raises(sa.exc.ArgumentError, match="whole checkout"):
            conn.execute(who, execution_options={"pqpool_settings": {"app.who": "other"}})
    with engine.execution_options(**option).connect() as conn:
        conn.invalidate()
        assert conn.scalar(who) == "acme"
    with (
        engine.execution_options(**option).connect() as conn,
        pytest.raises(sa.exc.ArgumentError, match=r"'app\.who' too"),
    ):
        conn.execution_options(pqpool_settings={"work_mem": "9MB"})
    sa.event.listen(engine, "checkout", lambda connection, *_: connection.cursor().execute("select"))
    with engine.connect() as conn, pytest.raises(sa.exc.InvalidRequestError, match="`checkout` handler"):
        conn.execution_options(**option)


@on_both_engines
def test_an_engines_settings_hold_on_its_raw_connections(engines):
    def who(engine):
        with contextlib.closing(engine.raw_connection()) as raw:
            return raw.cursor().execute(f"select {WHO}").fetchone()[0]

    engine = engines()
    acme = engine.execution_options(pqpool_settings={"app.who": "acme"})
    other = acme.execution_options(pqpool_settings={"app.who": "other"})
    own = engines(execution_options={"pqpool_settings": {"app.who": "own"}})
    found = [who(each) for each in (acme, engine, other, acme.execution_options(logging_token="a"), own)]
    assert found == ["acme", "", "other", "acme", "own"]
    with pytest.raises(sa.exc.ArgumentError, match=r"'app\.who' too"):
        acme.execution_options(pqpool_settings={"work_mem": "9MB"}).connect()
    with acme.connect() as conn:  # on the only connection, which the refusal has given back
        conn.execution_options(pqpool_settings={"app.who": "other"}).invalidate()
        assert conn.exec_driver_sql(f"select {WHO}").scalar() == "other"
    earlier = engine.execution_options(logging_token="a")
    engine.update_execution_options(pqpool_settings={"app.who": "later"})
    assert who(earlier) == "later"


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
def test_the_checklist_for_moving_over_is_true(engines, server):
    with pytest.raises(pydantic.ValidationError, match="scheme"):
        pydantic.PostgresDsn(str(url_of(server)))
    url = sa.make_url(str(pydantic.PostgresDsn(server))).set(drivername="postgresql+pqpool")
    with engines(url, connect_args={"settings": {"TimeZone": "Asia/Tokyo"}}).connect() as conn:
        assert conn.scalar(sa.select(sa.func.now())).utcoffset() == dt.timedelta(0)
        assert conn.exec_driver_sql("select '%%', $n % 2", {"n": 3}).one() == ("%%", 1)
        assert conn.execute(sa.text("select '%', :size"), {"size": Size.large}).one() == ("%", 2)


class Pair(sa.types.UserDefinedType):
    cache_ok = True

    def get_col_spec(self):
        return "pair"


class Wrapped(sa.TypeDecorator):
    impl, cache_ok = pg.HSTORE, True


@on_both_engines
@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (pg.HSTORE, {"a": "b"}),
        (Wrapped, {"a": None}),
        (pg.DOMAIN("numbers", pg.ARRAY(sa.Integer)), [1, 2]),
        (Pair, (1, "a")),
        (pg.INT4MULTIRANGE, [pg.Range(1, 3)]),
    ],
)
def test_several_objects_with_containers_are_added_at_once(admin, engines, kind, value):
    class Base(orm.DeclarativeBase):
        pass

    class Item(Base):
        __tablename__ = "items"
        id = orm.mapped_column(sa.Integer, primary_key=True)
        content = orm.mapped_column(kind)

    admin.execute("create extension hstore; create type pair as (n int, s text)")
    engine = engines()
    Base.metadata.create_all(engine)
    with orm.Session(engine) as session:
        session.add_all([Item(content=value), Item(content=value)])
        session.commit()
        assert session.scalars(sa.select(Item.content)).all() == [value] * 2
