"""Which reads move to a standby, and what operators see of that."""

import asyncio
import gc
import time

import pytest
import sqlalchemy as sa
from sqlalchemy.ext.asyncio import create_async_engine

import pqpool
from pqpool import driver
from pqpool._catalog.replication import Position
from pqpool._io.io import clock
from tests.lending.standbys.support import ADD, COSTLY, LOOKUP, READ, RELOAD, configure, is_moved, run, until_moved
from tests.sqlalchemy.support import url_of
from tests.support.helpers import SANITIZER, eventually, run_program
from tests.support.servers import keeps_names, pgbouncer


class Servers(pqpool.Observer):
    def __init__(self):
        self.ports = []

    def queried(self, sql, took, error):
        self.ports.append(driver.query_details()[0][1])


def test_costly_reads_go_to_both_standbys_and_see_each_write(routed, cluster):
    pool, observer = routed(), Servers()
    until_moved(pool)
    pool.add_observer(observer)
    for _ in range(40):
        written = pool.query_value(ADD, [0])
        assert pool.query_value(READ, [0]) == written
    assert len(observer.ports) == 80
    assert set(observer.ports[::2]) == {cluster.primary.port}
    assert set(observer.ports[1::2]) >= {standby.port for standby in cluster.standbys}


def test_a_lone_callers_lookup_stays_unless_it_may_be_stale(routed):
    pool = routed()
    until_moved(pool)
    # A stalled machine may make it look costly for a while.
    eventually(lambda: not is_moved(pool, lambda: [pool.query(LOOKUP, [0]) for _ in range(50)]))
    until_moved(pool, lambda: pool.query(LOOKUP, [0], max_staleness=5))


@pytest.mark.skipif(bool(SANITIZER), reason="the sanitizer slows the client so much that lookups look costly")
def test_a_crowd_of_lookups_comes_back_to_the_primary(cluster):
    async def crowd():
        async def caller():
            for _ in range(20):
                await pool.query(LOOKUP, [0])

        async with pqpool.AsyncPool.create(cluster.primary, standbys=cluster.standbys) as pool:
            moved = [0]
            while len(moved) < 5 or (moved[-1] - moved[-2] > 400 and len(moved) < 15):
                await asyncio.gather(*[caller() for _ in range(200)])
                moved.append(pool.stats().statements["standby"])
            return moved[-1] - moved[-2]

    assert asyncio.run(crowd()) <= 400  # of 4,000. A busy machine may make them look costly for a while


def test_a_crowd_shares_its_fetches(cluster, make_proxy):
    async def crowd():
        async with pqpool.AsyncPool.create(proxy.conninfo, standbys=cluster.standbys) as pool:
            for _ in range(100):
                await asyncio.gather(*[pool.query(READ, [0]) for _ in range(64)])
                if pool.stats().statements["standby"] > 300:
                    break
            return pool.stats().statements["standby"]

    proxy = make_proxy(cluster.primary.port)
    moved = asyncio.run(crowd())
    assert moved > 300 and proxy.sent.count(b"\0\0\0\2{}") < moved / 4  # the parameter of a fetch


def test_the_history_of_positions_keeps_no_lists_of_transactions(cluster):
    def history():
        pool.query(READ, [0])
        found = [it for it in gc.get_objects() if type(it) is Position and it.asked_at > started]
        return found if len(found) > 12 else None

    started = clock()
    with pqpool.Pool.create(cluster.primary, standbys=cluster.standbys) as pool:
        positions = eventually(history, 60)
    assert sum(position.running is not None for position in positions) <= 4  # the latest, and those in use
    assert len({id(position.likeness) for position in positions}) <= 5


TENANTS = f"""create role member; create table notes as select chr(n) tenant from generate_series(97, 100) n;
    grant select on notes to member; alter table notes enable row level security;
    create function tenant() returns text stable return current_setting('app.tenant');
    create policy own on notes using (tenant = tenant() and current_setting('app.is_off', true) is distinct from 'on');
    create unlogged table scratch as select 1 n; create sequence numbers;
    create view today as select 'now'::text::date; create operator #@# (function = current_setting, rightarg = text);
    create view ports as select current_setting('port') n; create view costly as select {COSTLY}"""


@pytest.fixture(scope="module")
def tenants(cluster):
    run(cluster.primary, TENANTS)


@pytest.mark.parametrize("way", ["shortcut", "lazy borrow", "lazy transaction"])
def test_each_tenant_gets_its_own_rows_there(routed, tenants, way):
    def read(tenant):
        settings, sql = {"role": "member", "app.tenant": tenant}, f"select tenant from notes where {COSTLY}"
        if way == "shortcut":
            return pool.query_value(sql, settings=settings)
        with (pool.connection if way == "lazy borrow" else pool.transaction)(lazy=True, settings=settings) as conn:
            return conn.query_value(sql)

    def moved_in_a_round():
        before = pool.stats().statements["standby"]
        assert [read(tenant) for tenant in "abcd" * 5] == list("abcd" * 5)
        return pool.stats().statements["standby"] - before

    pool = routed()
    eventually(lambda: moved_in_a_round() > 10)


def test_a_custom_setting_that_differs_there_keeps_reads_away(routed, cluster, tenants, cleanup, caplog):
    def read():
        return pool.query("table notes", settings={"role": "member", "app.tenant": "a"}, max_staleness=5)

    pool = routed(standbys=cluster.standbys[:1])
    until_moved(pool, read)
    run(cluster.standbys[0], "set app.is_off = off", "alter system set app.is_off = 'on'", RELOAD)
    cleanup.callback(run, cluster.standbys[0], "set app.is_off = off", "alter system reset app.is_off", RELOAD)
    eventually(lambda: read() != [("a",)] or "app.is_off is not the same there" in caplog.text)
    assert read() == [("a",)]


@pytest.mark.parametrize(
    ("sql", "reason"),
    [
        ("table scratch", "scratch is unlogged, a sequence or a catalog"),
        ("select last_value from numbers", "numbers is unlogged, a sequence or a catalog"),
        ("select count(*) from pg_stat_activity", "may depend on the server"),
        ("select inet_server_port()", "inet_server_port() may depend on the server"),
        ("select version()", "version() may depend on the server"),
        ("select current_setting('port')", "a setting that is the server's own"),
        ("select current_setting('app.' || 'x', true)", "a setting that is the server's own"),
        ("table ports", "a setting that is the server's own"),
        ("select now()", "now() may depend on the server"),
        ("select clock_timestamp()", "clock_timestamp() may depend on the server"),
        ("select current_date", "it reads the clock"),
        ("table today", "now(), which today uses, may depend on the server"),
        ("select #@# 'port'", "current_setting(), behind an operator or a cast, may depend on the server"),
        ("select c.cmin from counter c", "it reads cmin or cmax"),
        ("select n from counter for share", "it is not a plain read"),
        ("select nextval('numbers')", "it is not a plain read"),
    ],
)
def test_what_could_differ_stays_on_the_primary(cluster, tenants, sql, reason):
    with pqpool.Pool.create(cluster.primary, size=1, standbys=cluster.standbys, max_staleness=5) as pool:
        found = pool.diagnose(sql)
        assert not found.may_use_standby and any(reason in it for it in found.reasons), found
        for _ in range(10):
            pool.query(sql)
        assert (pool.stats().statements["standby"], pool.stats().statements["fallback"]) == (0, 0)
        assert pool.diagnose("table costly") == pqpool.Diagnosis(True, True, [], True)


def test_an_error_is_the_primarys(routed):
    pool, sql = routed(max_staleness=5), "select 1 / $1::int from counter where id = 0"
    until_moved(pool, lambda: pool.query(sql, [1]))
    with pytest.raises(pqpool.errors.DivisionByZero):
        pool.query(sql, [0])
    assert pool.stats().statements["fallback"] >= 1


def test_a_migration_is_seen_at_once(routed, cluster):
    run(cluster.primary, "drop table if exists growing; create table growing as select 1 a")
    pool, sql = routed(), f"select * from growing where {COSTLY}"
    until_moved(pool, lambda: pool.query(sql))
    pool.execute("alter table growing add b int default 2")
    assert {pool.query_one(sql) for _ in range(5)} == {(1, 2)}
    until_moved(pool, lambda: pool.query(sql))


def test_reads_that_a_migration_sends_back_keep_their_settings(cluster, tenants):
    def read(tenant):
        return pool.aio.query("select tenant from notes", settings={"role": "member", "app.tenant": tenant})

    async def read_all():
        return await asyncio.gather(*map(read, "abcd" * 4))

    with pqpool.Pool.create(cluster.primary, size=1, standbys=cluster.standbys, max_staleness=5) as pool:
        for number in range(3):
            until_moved(pool, lambda: asyncio.run(read_all()))
            run(cluster.primary, f"alter table notes add check (tenant <> '{number}')")
            for _ in range(10):
                assert asyncio.run(read_all()) == [[(tenant,)] for tenant in "abcd" * 4]


def test_max_staleness_is_a_bound(routed, cluster, cleanup):
    def read(**options):
        return pool.query_value(LOOKUP, [1], **options)

    pool, standby = routed(standbys=cluster.standbys[:1], max_staleness=1), cluster.standbys[0]
    until_moved(pool, read)
    run(standby, "select pg_wal_replay_pause()")
    cleanup.callback(run, standby, "select pg_wal_replay_resume()")
    eventually(lambda: run(standby, "select pg_get_wal_replay_pause_state()")[0][0] == "paused")
    with pool.connection(lazy=True, max_staleness=60) as conn:
        written = conn.query_value(ADD, [1])
        written_by = time.monotonic()
        assert conn.query_value(LOOKUP, [1]) == written  # a borrow never misses its own
    assert (read(max_staleness=60), read(max_staleness=0), read(max_staleness=None)) == (written - 1, written, written)
    while (asked_at := time.monotonic()) < written_by + 1.3:
        assert read() == written or asked_at < written_by + 1


def test_it_then_takes_one_round_trip(cluster, make_proxy):
    primary, standby = make_proxy(cluster.primary.port), make_proxy(cluster.standbys[0].port)
    with pqpool.Pool.create(primary.conninfo, standbys=[standby.conninfo], max_staleness=60) as pool:
        until_moved(pool, lambda: pool.query(LOOKUP, [0]))
        primary.freeze()
        try:
            assert is_moved(pool, lambda: pool.query(LOOKUP, [0], timeout=5))
        finally:
            primary.thaw()


@pytest.mark.parametrize("level", ["repeatable read", "serializable"])
def test_a_standbys_default_isolation_does_not_matter(cluster, cleanup, level):
    admin = cleanup.enter_context(
        pqpool.connect(cluster.standbys[0], settings={"default_transaction_isolation": "read committed"})
    )
    cleanup.callback(admin.execute, RELOAD)
    cleanup.callback(admin.execute, "alter system reset default_transaction_isolation")
    configure(cluster.standbys[0], "default_transaction_isolation", level)
    with pqpool.Pool.create(cluster.primary, standbys=cluster.standbys[:1]) as pool:
        until_moved(pool)


def test_nor_does_the_primarys_keep_a_read_with_a_function_from_moving(cluster, cleanup):
    sql = f"select same($1) where {COSTLY}"
    run(cluster.primary, "create function same(int) returns int language plpgsql stable as 'begin return $1; end'")
    cleanup.callback(run, cluster.primary, "drop function same")
    settings = {"default_transaction_isolation": "repeatable read"}
    with pqpool.Pool.create(cluster.primary, standbys=cluster.standbys, settings=settings) as pool:
        until_moved(pool, lambda: pool.query(sql, [0]))


def test_behind_poolers(routed, cluster, cleanup, caplog):
    primary, *standbys = (
        cleanup.enter_context(pgbouncer(it, "transaction")) for it in (cluster.primary, *cluster.standbys)
    )
    pool = routed(primary, standbys=standbys)
    if keeps_names("transaction"):
        until_moved(pool)
    else:
        assert "keeps no prepared statements" in caplog.text
    for _ in range(20):
        written = pool.query_value(ADD, [0])
        assert pool.query_value(READ, [0]) == written


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("options", [{"isolation_level": "AUTOCOMMIT"}, {"pqpool_lazy": True}])
def test_under_sqlalchemy(cluster, options, is_async):
    def work(engine):
        def read(sql, **more):
            with engine.connect() as conn:
                conn.execution_options(**options, **more).exec_driver_sql(sql, (0,))

        read(READ)
        until_moved(engine.pool.pqpool, lambda: read(READ))
        until_moved(engine.pool.pqpool, lambda: read(LOOKUP, pqpool_max_staleness=5))
        engine.dispose()

    given = {"url": url_of(cluster.primary), "connect_args": {"standbys": cluster.standbys}}
    if is_async:
        asyncio.run(sa.util.greenlet_spawn(work, create_async_engine(**given).sync_engine))
    else:
        work(sa.create_engine(**given))


def test_under_django(cluster, cleanup):
    program = f"""
        import sys, django, pqpool
        from django.conf import settings
        from django.db import connection, transaction
        from pqpool.django import allow_stale
        from tests.lending.standbys.support import is_moved, run, until_moved

        database = dict(ENGINE="pqpool.django", NAME="postgres", USER="postgres", HOST="127.0.0.1", PORT=sys.argv[1])
        settings.configure(DATABASES=dict(default=database | dict(OPTIONS=dict(pqpool=dict(standbys=sys.argv[2:])))))
        django.setup()

        def read(sql={READ!r}):
            return connection.cursor().execute(sql.replace("$1", "%s"), [2]).fetchone()[0]

        until_moved(connection.pool, read)
        with transaction.atomic():
            assert not is_moved(connection.pool, read)
        with allow_stale(60):
            until_moved(connection.pool, read)
            before = read()
            run(sys.argv[2], "select pg_wal_replay_pause()", "select pg_sleep(0.2)")
            run("host=127.0.0.1 user=postgres port=" + sys.argv[1], {ADD.replace("$1", "2")!r})
            print(read() - before)
            with allow_stale(0):
                print(read() - before)
        print(read() - before)

        connection.settings_dict["OPTIONS"]["pqpool"]["standbys"] = [sys.argv[2] + "_nosuch"]
        with connection._nodb_cursor() as cursor:  # on which the test runner makes its database
            print(cursor.db.alias)
    """
    cleanup.callback(run, cluster.standbys[0], "select pg_wal_replay_resume()")
    assert run_program(program, cluster.primary.port, cluster.standbys[0]).split() == ["0", "1", "1", "__no_db__"]


def test_a_child_of_a_fork_routes_too(cluster):
    program = """
        import os, sys, pqpool
        from tests.lending.standbys.support import until_moved

        pool = pqpool.Pool.create(sys.argv[1], size=2, standbys=sys.argv[2:])
        until_moved(pool)
        if not os.fork():
            until_moved(pool)
            os._exit(0)
        print(os.wait()[1])
        until_moved(pool)
    """
    assert run_program(program, cluster.primary, *cluster.standbys) == "0\n"


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"standbys": "host=one"}, TypeError, "a list of connection strings"),
        ({"standbys": [" "]}, ValueError, "empty"),
        ({"standbys": ["hots=one"]}, pqpool.ConninfoError, "host"),
        ({"standbys": ["host=one"], "reset": False}, ValueError, "needs the reset"),
        ({"max_staleness": -1}, ValueError, "max_staleness must be at least 0"),
    ],
)
def test_bad_options_are_refused(options, error, words):
    with pytest.raises(error, match=words):
        pqpool.Pool.create("host=localhost", **options)


def test_staleness_needs_a_lazy_borrow(routed):
    with pytest.raises(ValueError, match="lazy=True"):
        routed().connection(max_staleness=1)
