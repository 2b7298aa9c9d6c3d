import asyncio
import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django.core.exceptions import ImproperlyConfigured
from django.db import (
    DataError,
    NotSupportedError,
    OperationalError,
    close_old_connections,
    connection,
    connections,
    transaction,
)
from django.db.backends.signals import connection_created
from psycopg import IsolationLevel, pq

import pqpool
from pqpool.django import using_settings
from tests.django.models import Author, Book
from tests.django.support import ONE, in_use, request, rows, value
from tests.support.helpers import backends, eventually, terminate_all
from tests.support.servers import PASSWORD

STATE = """select current_setting('search_path'), to_regclass('scratch')::text,
    (select count(*) from pg_locks where locktype = 'advisory')"""


def warm_up(work=lambda: Author.objects.get(id=1)):
    for _ in range(4):
        with request():
            work()


def test_reads_hold_no_connection_until_a_write(library):
    warm_up()
    with request():
        Author.objects.get(id=2)
        with transaction.atomic():
            author = Author.objects.get(id=1)
            assert (in_use(), connection.connection.info.transaction_status) == (0, pq.TransactionStatus.INTRANS)
            author.save()
        assert in_use() == 1
    assert in_use() == 0


def test_reads_outlive_the_backends(library, admin):
    warm_up()
    with request(), transaction.atomic():
        for key, name in enumerate(("Ann", "Bo", "Cy"), 1):
            assert Author.objects.get(id=key).name == name
            terminate_all(admin)


def test_a_request_whose_connection_is_lost_fails_and_the_next_does_not(library, admin):
    with request(), pytest.raises(OperationalError), transaction.atomic():
        Author.objects.update(age=1)
        terminate_all(admin)
        eventually(lambda: not backends(admin, "state like 'idle in%'"))
        Author.objects.update(age=2)
    with request():
        assert not Author.objects.filter(age__lt=3)


@pytest.mark.parametrize("max_age", [0, 60, None])
def test_session_state_lasts_to_the_end_of_the_request(route, configure, max_age):
    configure(route, OPTIONS=ONE, CONN_MAX_AGE=max_age, CONN_HEALTH_CHECKS=True)
    rows("create schema other; create table other.author (like author); insert into other.author values (1, 'Other')")
    warm_up()
    with request():
        clean = rows(STATE)
        rows("set search_path = other")
        rows("create temp table scratch (); select pg_advisory_lock(1)")
        with transaction.atomic():
            assert Author.objects.get(id=1).name == "Other"
        assert (Author.objects.get(id=1).name, rows(STATE)) == ("Other", [("other", "scratch", 1)])
    with request():
        assert (Author.objects.get(id=1).name, rows(STATE)) == ("Ann", clean)


def test_a_handler_of_connection_created_sets_up_each_request(configure, cleanup):
    def set_up(connection, **_):
        connection.cursor().execute("set lock_timeout = 1234")

    configure(OPTIONS=ONE)
    connection_created.connect(set_up)
    cleanup.callback(connection_created.disconnect, set_up)
    for _ in range(2):
        with request():
            assert value("show lock_timeout") == "1234ms"


def test_iterator_uses_a_cursor_of_the_servers(route):
    with request():
        for in_block in (contextlib.nullcontext(), transaction.atomic()):
            with in_block:
                open_cursors = [len(rows("select name from pg_cursors")) for _ in Book.objects.iterator(chunk_size=2)]
                assert (open_cursors, rows("select name from pg_cursors")) == ([1] * 6, [])


def test_a_transaction_that_is_left_open_is_rolled_back(route):
    with request():
        transaction.set_autocommit(False)
        Author.objects.update(age=1)
    with request():
        assert (transaction.get_autocommit(), Author.objects.filter(age=1).count()) == (True, 0)


def test_on_commit_runs_only_after_a_commit(library, caplog):
    done = []
    with transaction.atomic():
        transaction.on_commit(lambda: done.append("stored"))
        Author.objects.update(age=1)
    with transaction.atomic():
        transaction.on_commit(lambda: done.append("lost"))
        Author.objects.update(age=2)
        with pytest.raises(DataError):
            rows("select 1 / 0")
    assert (done, Author.objects.filter(age=1).count()) == (["stored"], 3)
    assert "was rolled back" in caplog.text


def test_more_requests_than_connections_can_wait_at_once(library, configure):
    configure(OPTIONS=ONE)
    warm_up()
    all_have_read = threading.Barrier(12, timeout=30)

    def view(key):
        with request(), transaction.atomic():
            first = Author.objects.get(id=key)
            all_have_read.wait()
            return first.name, Author.objects.get(id=key).name

    with ThreadPoolExecutor(12) as threads:
        assert list(threads.map(view, [1, 2] * 6)) == [("Ann", "Ann"), ("Bo", "Bo")] * 6


def test_a_busy_pool_is_an_operational_error(library, configure):
    configure(OPTIONS={"pool": {"min_size": 1, "max_size": 1, "timeout": 0.05}})
    with connection.pool.connection(), pytest.raises(OperationalError) as busy:
        Author.objects.update(age=1)
    assert isinstance(busy.value.__cause__, pqpool.PoolTimeout)
    assert Author.objects.update(age=1) == 3


def test_ensure_connection_fails_while_the_server_is_down(configure, proxy):
    configure(proxy.conninfo, OPTIONS={"pqpool": {"wait": 0.5}})
    for _ in range(2):  # before the pool is open, and after
        proxy.mode = "refuse"
        proxy.cut()
        with request(), pytest.raises(OperationalError, match="could not connect"):
            connection.ensure_connection()
        proxy.mode = "open"
        eventually(is_up)


def is_up():
    with contextlib.suppress(OperationalError), request():
        return value("select true")


def test_each_database_has_its_pool(configure):
    assert len({value("select pg_backend_pid()", None, alias) for alias in ("default", "second")}) == 2
    assert [connections[alias].pool.name for alias in ("default", "second")] == ["default", "second"]


def test_djangos_options_mean_what_they_do_there(configure, admin):
    admin.execute("create role owner")
    options = {"isolation_level": IsolationLevel.SERIALIZABLE, "assume_role": "owner", "application_name": "shop"}
    configure(OPTIONS=options | {"prepare_threshold": None, "server_side_binding": True, "pool": True})
    asked = "select current_user, current_setting('transaction_isolation'), current_setting('application_name')"
    for _ in range(6):
        with request(), transaction.atomic():
            assert rows(asked) == [("owner", "serializable", "shop")]
            assert not rows("select from pg_prepared_statements where name ~ '^pqpool_[0-9]+$'")


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"cursor_factory": object}, "cursor_factory"),
        ({"row_factory": dict}, "row_factory"),
        ({"sslmod": "require"}, "did you mean 'sslmode'"),
        ({"pool": {"reconnect_failed": print}}, "reconnect_failed"),
        ({"pool": {"check": print}}, "'check'"),
        ({"pqpool": {"sise": 1}}, "did you mean 'size'"),
        ({"pqpool": {"size": "8"}}, "size must be an int"),
        ({"pqpool": True}, "must be a dict"),
        ({"pqpool": {"json_loads": print}}, "json_loads"),
        ({"pqpool": {"settings": {"timezone": "Asia/Tokyo"}}}, "TIME_ZONE"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused_by_name(configure, options, named):
    configure(OPTIONS=options)
    with pytest.raises(ImproperlyConfigured, match=named):
        connection.ensure_connection()


def test_a_password_reaches_no_error_and_may_change(configure, secure, admin):
    configure(secure.replace("postgres@", "app@"), PASSWORD="wr0ng")
    with pytest.raises(OperationalError, match="password authentication failed") as refused:
        connection.ensure_connection()
    assert "wr0ng" not in str(refused.value)
    connection.settings_dict["PASSWORD"] = PASSWORD
    assert value("select current_user") == "app"
    assert PASSWORD not in repr(connection.pool) + repr(connection.connection.info.get_parameters())


# using_settings


@pytest.fixture
def tenants(route, admin):
    admin.execute("""create role tenant; grant all on author to tenant; alter table author enable row level security;
        create policy own on author using (age = current_setting('app.age')::int)""")


def tenant(age):
    return using_settings({"role": "tenant", "app.age": age})


def names():
    return sorted(Author.objects.values_list("name", flat=True))


@pytest.mark.parametrize("first", ["select 1", "update book set price = 1", "set lock_timeout = 5"])
def test_a_block_has_its_settings_whatever_the_request_has_done(tenants, first):
    for _ in range(4):
        with request():
            rows(first)
            with tenant(30):
                assert names() == ["Ann", "Cy"]
                with using_settings({"App.Age": 41}):
                    assert (names(), Author.objects.update(age=41)) == (["Bo"], 1)
                    rows("create temp table if not exists scratch ()")
                assert names() == ["Ann", "Cy"]
            assert (len(names()), value("select current_setting('app.age')")) == (3, "")
            with tenant(41), transaction.atomic():
                assert names() == ["Bo"]
        with request():
            assert len(names()) == 3


@pytest.mark.filterwarnings("ignore:savepoint")  # which Django 6 renames
def test_a_rollback_neither_undoes_nor_brings_back_a_blocks_settings(tenants):
    def fail():
        with pytest.raises(DataError), transaction.atomic():
            rows("select 1 / 0")

    with request():
        with transaction.atomic():
            Book.objects.update(price=1)
            mark = transaction.savepoint()
            with tenant(41):
                assert names() == ["Bo"]
                transaction.savepoint_rollback(mark)
                assert names() == ["Bo"]
                fail()
                mark = transaction.savepoint()
                assert names() == ["Bo"]
            assert len(names()) == 3
            transaction.savepoint_rollback(mark)
            assert len(names()) == 3
        with tenant(41):
            with transaction.atomic():
                with tenant(30):
                    assert names() == ["Ann", "Cy"]
                transaction.set_rollback(True)
            assert names() == ["Bo"]
        assert len(names()) == 3


def test_a_block_puts_back_what_was_there(route, configure, admin):
    admin.execute("create role owner; create role tenant")
    configure(route, OPTIONS={"assume_role": "owner", "options": "-c work_mem=7MB", **ONE})
    shown = "select current_user, current_setting('work_mem'), current_setting('search_path')"
    for first, path in (("select", '"$user", public'), ("set search_path = own", "own")):
        with request():
            rows(first)
            with using_settings({"role": "tenant", "work_mem": "9MB", "search_path": "x"}):
                rows("set lock_timeout = 5")
                assert rows(shown) == [("tenant", "9MB", "x")]
            assert rows(shown) == [("owner", "7MB", path)]


@pytest.mark.parametrize("first", ["select 1", "set lock_timeout = 5"])
def test_settings_that_are_refused_let_no_query_run_and_end_with_their_block(tenants, first):
    with request():
        rows(first)
        with using_settings({"role": "nobody"}):
            for _ in range(2):
                with pytest.raises(DataError, match="nobody"):
                    Author.objects.update(age=1)
        assert Author.objects.filter(age=1).count() == 0


def test_a_block_that_fails_leaves_the_outer_one_in_force(tenants):
    for _ in range(5):
        with request(), tenant(41):
            Author.objects.update(age=41)
            with pytest.raises(DataError), using_settings({"statement_timeout": "bad"}):
                names()
            assert names() == ["Bo"]


def test_a_block_overrides_a_handler_of_connection_created(tenants, cleanup):
    def set_up(connection, **_):
        connection.cursor().execute("set role pg_monitor")

    connection_created.connect(set_up)
    cleanup.callback(connection_created.disconnect, set_up)
    with request():
        with tenant(41):
            assert names() == ["Bo"]
        assert value("select current_user") == "pg_monitor"


def test_a_block_in_a_transaction_leaves_the_callers_own_settings_as_they_are(tenants):
    shown = "select current_user, current_setting('search_path')"
    with request():
        with transaction.atomic():
            rows("set local role pg_monitor")
            with using_settings({"role": "tenant", "search_path": "a"}):
                assert rows(shown) == [("tenant", "a")]
            rows("set search_path = b")
            with transaction.atomic():
                assert rows(shown) == [("pg_monitor", "b")]
                transaction.set_rollback(True)
            assert rows(shown) == [("pg_monitor", "b")]
        assert rows(shown) == [("postgres", "b")]


def test_a_commit_has_the_settings_of_its_own_place(tenants, admin):
    admin.execute("""create table seen (age text); grant all on seen to tenant;
        create function note() returns trigger language plpgsql
            as $$ begin insert into seen values (current_setting('app.age')); return null; end $$;
        create constraint trigger later after update on author initially deferred
            for each row execute function note()""")
    with request(), tenant(41), transaction.atomic():
        Author.objects.update(age=41)
        with tenant(30):
            assert names() == ["Ann", "Cy"]
    assert admin.query("table seen") == [("41",)]


def test_a_script_cannot_roll_back_its_own_settings(tenants):
    with request(), transaction.atomic():
        rows("savepoint outside")
        with tenant(41), pytest.raises(NotSupportedError, match="one at a time"):
            rows("rollback to outside; select * from author")


def test_a_tenants_request_costs_no_round_trip(library, configure, proxy, admin):
    admin.execute("create role tenant; grant all on author to tenant")
    configure(proxy.conninfo, OPTIONS=ONE)

    def read():
        with request(), tenant(30):
            Author.objects.get(id=1)

    def save():
        with request(), tenant(30), transaction.atomic():
            Author.objects.filter(id=1).update(age=30)

    warm_up(lambda: (read(), save()))
    assert (proxy.round_trips(read), proxy.round_trips(save)) == (1, 2)


def test_each_task_has_its_own_settings(tenants):
    async def view(age):
        async with ThreadSensitiveContext(), tenant(age):
            counts = [await Author.objects.acount(), await asyncio.sleep(0.01), await Author.objects.acount()]
            await sync_to_async(close_old_connections)()
        return counts[::2]

    async def all_views():
        return await asyncio.gather(*map(view, [30, 41] * 5))

    assert asyncio.run(all_views()) == [[2, 2], [1, 1]] * 5


def test_using_settings_refuses_what_would_not_take_effect(configure):
    with pytest.raises(ImproperlyConfigured, match="'stock'"):
        using_settings({"role": "tenant"}, using="stock")
    with pytest.raises(TypeError, match=r"app\.tenant"):
        using_settings({"app.tenant": None})
