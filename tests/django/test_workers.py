"""Threads and workers that live outside a request. Each scenario is run on Django's own backend too."""

import asyncio
import gc
import itertools
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django.db import OperationalError, close_old_connections, connections, transaction
from django.db.models import F

import pqpool
from pqpool.django import _pools
from tests.django.models import Author, Book
from tests.django.support import another_alias, in_use, request, rows, value
from tests.support.helpers import backends, eventually
from tests.support.servers import PASSWORD, pgbouncer

BOTH = pytest.mark.parametrize("using", ["stock", "default"])
LOCKS = "select count(*) from pg_locks where locktype = 'advisory'"


@pytest.fixture
def small(configure, library, server):
    """Gives our backend few connections."""

    def limit(size, conninfo=server, **more):
        configure(conninfo, OPTIONS={"pqpool": {"size": size, "wait": 20}}, **more)
        connections.settings["stock"]["OPTIONS"] = {}

    return limit


def all_idle_together(count, work, using):
    """Each thread does its work, and then idles until all have. That fails if they keep their connections."""
    barrier = threading.Barrier(count, timeout=30)

    def run(number):
        try:
            work(number)
            barrier.wait()
            work(number)
        except BaseException:
            barrier.abort()
            raise
        finally:
            connections[using].close()

    with ThreadPoolExecutor(count) as threads:
        list(threads.map(run, range(count)))


def in_a_transaction(using, number):
    with transaction.atomic(using):
        Author.objects.using(using).get_or_create(name=f"New {number}")
        list(Book.objects.using(using).select_related("author").select_for_update().filter(id=-1))
        rows("set local lock_timeout = '9s'", None, using)
        list(Book.objects.using(using).iterator())


WORK = {
    "a query that is new": lambda using, n: rows(f"select count(*), now(), {n} from book", None, using),
    "an iterator": lambda using, n: list(Book.objects.using(using).iterator(chunk_size=2)),
    "an insert": lambda using, n: Author.objects.using(using).create(name=uuid.uuid4().hex[:20]),
    "an update with an audit trigger": lambda using, n: Author.objects.using(using).update(age=F("age") + 1),
    "a random order": lambda using, n: Book.objects.using(using).order_by("?").first(),
    "a transaction": in_a_transaction,
    "a comment": lambda using, n: rows(f"select id from book where id = %s /*id='{uuid.uuid4()}'*/", [n], using),
}
AUDIT = """create table audit (id serial); create function audit() returns trigger language plpgsql
    as 'begin insert into audit default values; return null; end';
    create trigger audit after update on author for each row execute function audit()"""


@BOTH
@pytest.mark.parametrize("work", WORK)
def test_idle_threads_hold_no_connection(small, admin, work, using):
    admin.execute(AUDIT)
    small(2)
    all_idle_together(12, lambda number: WORK[work](using, number), using)


@pytest.mark.parametrize("way", ["direct", "pooled"])
def test_many_threads_that_read_write_and_idle_share_few_connections(small, server, admin, cleanup, way):
    def work(number):
        Author.objects.create(name=uuid.uuid4().hex[:20], age=Author.objects.get(id=1 + number % 3).age)

    small(8, server if way == "direct" else cleanup.enter_context(pgbouncer(server, "transaction", 4)))
    all_idle_together(200, work, "default")
    assert admin.query_value("select count(*) from author") == 403


@BOTH
def test_idle_workers_hold_no_backend_of_a_poolers(small, server, cleanup, using):
    def work(number):
        Author.objects.using(using).filter(id=number).update(age=1)
        time.sleep(1.5 * next(pauses))

    pauses = itertools.chain([1], itertools.repeat(0))
    small(8, cleanup.enter_context(pgbouncer(server, "transaction", 2, "idle_transaction_timeout = 1")))
    all_idle_together(3, work, using)


@BOTH
def test_async_views_that_write_and_then_wait_hold_no_connection(small, using):
    async def view(all_have_written):
        async with ThreadSensitiveContext():
            await Author.objects.using(using).acreate(name=uuid.uuid4().hex[:20])
            await all_have_written()
            await sync_to_async(close_old_connections)()

    async def views():
        async def all_have_written():
            arrived.append(None)
            while len(arrived) < 12:
                await asyncio.sleep(0.01)

        await asyncio.gather(*[view(all_have_written) for _ in range(12)])

    arrived = []
    small(2)
    asyncio.run(views())
    assert len(arrived) == 12


STATE = {
    "a setting": ("set work_mem = '7MB'", "show work_mem", "7MB"),
    "a lock": ("select pg_advisory_lock(1)", LOCKS, 1),
    "a function's setting": ("select remember()", "select current_setting('app.it')", "kept"),
    "a temporary table": ("select 5 n into temp scratch", "table scratch", 5),
    "a sequence's value": ("insert into author (name) values ('New')", "select lastval()", 4),
    "a cursor": ("declare mine cursor with hold for select id from author order by id", "fetch mine", 1),
    "its backend": ("select pg_backend_pid()", "select pg_backend_pid()", None),
}


@BOTH
@pytest.mark.parametrize("state", STATE)
def test_a_borrow_keeps_its_connection_once_it_could_tell(route, admin, state, using):
    leave, read, expected = STATE[state]
    admin.execute("create function remember() returns text return set_config('app.it', 'kept', false)")
    with request():
        first = rows(leave, None, using)
        assert using == "stock" or in_use() == 1
        assert value(read, None, using) == (expected or first[0][0])
    assert in_use() == 0


def test_it_does_as_soon_as_a_migration_makes_a_write_leave_state(library, admin):
    for _ in range(6):
        Author.objects.update(age=1)
    admin.execute("""create function mark() returns trigger language plpgsql
            as $$ begin perform set_config('app.it', 'kept', false); return null; end $$;
        create trigger mark after update on author for each row execute function mark()""")
    Author.objects.update(age=1)
    assert value("select current_setting('app.it')") == "kept"


def test_and_does_not_after_a_migration_that_makes_no_difference(library, admin):
    for _ in range(6):
        Author.objects.update(age=1)
    admin.execute(f"alter table author add extra int; {AUDIT}")
    assert (Author.objects.update(age=1), in_use(), value("select count(*) from audit")) == (3, 0, 3)


def test_each_comment_reaches_the_server(library):
    asked = "select query from pg_stat_activity where pid = pg_backend_pid() /* {} */"
    assert [value(asked.format(n)) for n in range(8)] == [asked.format(n) for n in range(8)]


@BOTH
def test_a_thread_that_ends_gives_its_connection_back_at_once(small, admin, cleanup, using):
    small(1)
    gc.disable()
    cleanup.callback(gc.enable)
    wrappers = []  # Django's own backend leaves its connection to the collector, but has no limit on them
    for _ in range(3):
        thread = threading.Thread(
            target=lambda: (rows("select pg_advisory_lock_shared(1)", None, using), wrappers.append(connections[using]))
        )
        thread.start()
        thread.join()
        assert using == "stock" or in_use() == 0
    assert len(wrappers) == 3
    for wrapper in wrappers:
        wrapper.connection.close()


@BOTH
@pytest.mark.parametrize(("max_age", "is_kept"), [(None, True), (60, True), (0, False)])
def test_a_worker_that_closes_old_connections_keeps_a_young_one(small, max_age, is_kept, using):
    small(2, CONN_MAX_AGE=max_age, CONN_HEALTH_CHECKS=True)
    rows("select pg_advisory_lock(1)", None, using)
    if is_kept:
        assert len([close_old_connections() for _ in Book.objects.using(using).iterator(chunk_size=2)]) == 6
    close_old_connections()
    eventually(lambda: value(LOCKS, None, using) == is_kept)


@BOTH
def test_and_replaces_one_that_has_died(small, admin, using):
    small(2, CONN_MAX_AGE=None, CONN_HEALTH_CHECKS=True)
    admin.execute("select pg_terminate_backend($1, 5000)", [value("select pg_backend_pid()", None, using)])
    close_old_connections()
    assert value("select 1", None, using) == 1


def throwaway(using, alias, **changes):
    with another_alias(connections[using].copy(alias)) as wrapper:
        wrapper.settings_dict.update(changes)
        wrapper.cursor().execute("select 1")


@pytest.fixture
def connections_for(configure, admin, monkeypatch):
    monkeypatch.setattr(_pools, "LINGER", 0.8)
    return lambda: len(backends(admin))


@BOTH
@pytest.mark.parametrize("varies", ["alias", "application_name"])
def test_pools_do_not_pile_up(connections_for, monkeypatch, varies, using):
    monkeypatch.setattr(_pools, "MOST_POOLS", 12)
    for number in range(30):
        options = {"application_name": f"job {number * (varies != 'alias')}"}
        throwaway(using, f"alias {number * (varies == 'alias')}", OPTIONS=options)
        eventually(lambda: connections_for() <= _pools.MOST_PASSING, within=0.5)
    assert len(_pools.registry._sources) <= 12
    eventually(lambda: not connections_for())


def test_one_that_stays_in_use_keeps_its_connections(connections_for):
    until, pids = time.monotonic() + 2 * _pools.LINGER, set()
    while time.monotonic() < until:
        with request():
            pids.add(value("select pg_backend_pid()"))
        time.sleep(0.05)
    time.sleep(2 * _pools.LINGER)
    assert pids == {value("select pg_backend_pid()")}


@BOTH
@pytest.mark.parametrize("dropper", ["django", "another client"])
def test_a_tenants_database_can_be_dropped(connections_for, admin, dropper, using):
    admin.execute("create database tenant")
    throwaway(using, "tenant", NAME="tenant")
    rows("drop database tenant", None, using) if dropper == "django" else admin.execute("drop database tenant")
    assert not admin.query("select from pg_database where datname = 'tenant'")


@BOTH
def test_a_token_that_expires_during_a_job_is_asked_for_again(configure, secure, cleanup, using):
    class WithTokens(type(connections[using])):
        def get_connection_params(self):
            return super().get_connection_params() | {"password": token}

    owner, token = cleanup.enter_context(pqpool.connect(secure)), PASSWORD
    cleanup.callback(owner.execute, f"alter role app password {pqpool.driver.quote_literal(PASSWORD)}")
    configure(secure.replace("postgres@", "app@"), OPTIONS={"pqpool": {"max_idle": 0.1}} if using == "default" else {})
    wrapper = cleanup.enter_context(another_alias(WithTokens(connections[using].settings_dict, "with tokens")))
    wrapper.cursor().execute("select 1")
    token = "the next token"
    owner.execute(f"alter role app password '{token}'")
    eventually(lambda: using == "stock" or not backends(owner, "usename = 'app'"))
    assert wrapper.cursor().execute("select current_user").fetchone() == ("app",)


@BOTH
def test_a_probe_fails_as_soon_as_a_connect_has(configure, proxy, using):
    configure(proxy.conninfo, OPTIONS={"pqpool": {"wait": None}} if using == "default" else {})
    with request():
        connections[using].ensure_connection()
    proxy.mode = "refuse"
    proxy.cut()
    for _ in range(8):
        with pytest.raises(OperationalError):
            eventually(lambda: connections[using].close() or connections[using].ensure_connection())
    proxy.mode = "open"
    with request():
        assert value("select 1", None, using) == 1
