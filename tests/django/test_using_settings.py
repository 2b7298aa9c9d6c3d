import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

import pytest
from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django.core.exceptions import ImproperlyConfigured
from django.db import DataError, NotSupportedError, close_old_connections, transaction
from django.db.backends.signals import connection_created

from pqpool.django import using_settings
from tests.django.models import Author, Book
from tests.django.support import ONE, request, rows, value, warm_up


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


def test_a_worker_thread_does_not_keep_the_settings_of_the_block_that_started_it(tenants):
    def job():
        with request():
            return names()

    with ThreadPoolExecutor(1) as executor:
        with tenant(30):
            assert executor.submit(copy_context().run, job).result() == ["Ann", "Cy"]
        with tenant(41):
            assert executor.submit(copy_context().run, job).result() == ["Bo"]
        assert executor.submit(job).result() == ["Ann", "Bo", "Cy"]


def test_using_settings_refuses_what_would_not_take_effect(configure):
    with pytest.raises(ImproperlyConfigured, match="'stock'"):
        using_settings({"role": "tenant"}, using="stock")
    with pytest.raises(TypeError, match=r"app\.tenant"):
        using_settings({"app.tenant": None})
