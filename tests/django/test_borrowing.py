import contextlib
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.db import (
    DataError,
    OperationalError,
    connection,
    connections,
    transaction,
)
from django.db.backends.signals import connection_created
from psycopg import IsolationLevel, pq

import pqpool
from tests.django.models import Author, Book
from tests.django.support import ONE, in_use, request, rows, value, warm_up
from tests.support.helpers import SANITIZER, backends, eventually, terminate_all
from tests.support.servers import PASSWORD

STATE = """select current_setting('search_path'), to_regclass('scratch')::text,
    (select count(*) from pg_locks where locktype = 'advisory')"""


def get_ann():
    return Author.objects.get(id=1)


def test_reads_hold_no_connection_outside_a_transaction(library):
    warm_up(get_ann)
    with request():
        Author.objects.get(id=2)
        with transaction.atomic():
            assert in_use() == 0
            Author.objects.get(id=1)
            assert (in_use(), connection.connection.info.transaction_status) == (1, pq.TransactionStatus.INTRANS)
    assert in_use() == 0


def test_a_transaction_that_stores_its_clock_skips_no_row(configure, admin):
    admin.execute("create table events (at timestamptz default now()); create table sync as select now() as last")
    seen = 0
    for _ in range(13):
        with request(), transaction.atomic():
            seen += len(rows("select at from events, sync where at > last"))
            admin.execute("insert into events default values")
            rows("update sync set last = now()")
    assert seen == 12


def test_reads_outlive_the_backends(library, admin):
    warm_up(get_ann)
    with request():
        for key, name in enumerate(("Ann", "Bo", "Cy"), 1):
            assert Author.objects.get(id=key).name == name
            terminate_all(admin)


@pytest.mark.parametrize("using", ["stock", "default"])
def test_a_workers_next_job_works_after_one_has_lost_its_transaction(library, admin, using):
    authors = Author.objects.using(using)
    with pytest.raises(OperationalError), transaction.atomic(using):
        authors.update(age=1)
        terminate_all(admin)
        eventually(lambda: not backends(admin, "state like 'idle in%'"))
        authors.update(age=2)
    with transaction.atomic(using):
        assert authors.filter(age__gt=2).update(age=3) == 3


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
    warm_up(get_ann)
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
    warm_up(get_ann)
    all_have_read = threading.Barrier(12, timeout=30)

    def view(key):
        with request():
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


@pytest.mark.parametrize("wrong", ["wrong", ""])
def test_only_the_server_lets_a_password_in(configure, secure, wrong):
    configure(secure.replace("postgres@", "app@"), PASSWORD=PASSWORD)
    with request():
        assert value("select current_user") == "app"
    intruder = connection.copy()
    intruder.settings_dict["PASSWORD"] = wrong
    with pytest.raises(OperationalError, match="password"):
        intruder.ensure_connection()
    pool = connection.pool
    pool.expire()
    assert (value("select current_user"), connection.pool) == ("app", pool)


@pytest.mark.skipif(bool(SANITIZER), reason="tracemalloc leaks its own records, with our frames in their stacks")
def test_many_shapes_of_statement_take_bounded_memory(library):
    tracemalloc.start()
    try:
        for length in range(3000, 3150):
            rows(f"select count(*) from author where id in ({', '.join(['%s'] * length)})", [1] * length)
        kept = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert kept < 20 * 2**20
