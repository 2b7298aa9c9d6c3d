"""What django-pglock's documentation promises."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pglock
import psycopg
import pytest
from django.db import DataError, OperationalError, connection, transaction
from pglock.models import PGLock

from libraries.models import Item

pytestmark = pytest.mark.django_db(transaction=True)

each_block = pytest.mark.parametrize("block", [contextlib.nullcontext, transaction.atomic], ids=["bare", "atomic"])


@pytest.fixture
def rival():
    """A session that owes nothing to the backend under test."""
    with contextlib.closing(psycopg.connect(**connection.get_connection_params())) as conn:
        yield conn


def value(sql):
    with connection.cursor() as cursor:
        cursor.execute(sql)
        return cursor.fetchone()[0]


def in_another_thread(function):
    def run():
        with contextlib.closing(connection):
            return function()

    with ThreadPoolExecutor() as threads:
        return threads.submit(run).result()


def is_free(lock, **options):
    def attempt():
        with pglock.advisory(lock, timeout=0, **options) as acquired:
            return acquired

    return in_another_thread(attempt)


@each_block
def test_a_session_lock_lasts_for_its_block(block):
    with block():
        with pglock.advisory("job") as acquired:
            Item.objects.count()
            assert (acquired, is_free("job"), is_free("another")) == (True, False, True)
        assert is_free("job")


def test_a_session_lock_outlasts_a_rollback():
    lock = pglock.advisory("job")
    with transaction.atomic():
        lock.acquire()
        transaction.set_rollback(True)
    assert not is_free("job")
    lock.release()
    assert is_free("job")


@each_block
def test_an_error_releases_a_session_lock(block):
    with block():
        with pytest.raises(DataError), pglock.advisory("job"):
            value("select 1 / 0")
        assert is_free("job")


def test_closing_releases_a_session_lock(rival):
    pglock.advisory(7).acquire()
    connection.close()
    rival.execute("set lock_timeout = '15s'; select pg_advisory_lock(7)")


def test_shared_locks():
    with pglock.advisory("job", shared=True):
        assert (is_free("job", shared=True), is_free("job")) == (True, False)


def test_a_transaction_lock():
    with pglock.advisory("job", xact=True):
        assert not is_free("job")
    with transaction.atomic():
        assert is_free("job")
        pglock.advisory("job", xact=True).acquire()
        assert not is_free("job")
    assert is_free("job")


@each_block
@pytest.mark.parametrize("timeout", [0, 0.05])
def test_a_lock_that_is_taken(rival, block, timeout):
    rival.execute("select pg_advisory_lock(7)")
    with block():
        with pglock.advisory(7, timeout=timeout) as acquired:
            assert not acquired
        assert pglock.advisory(7, timeout=timeout, side_effect=pglock.Skip)(lambda: "ran")() is None
        assert value("show lock_timeout") == "0"
    with pytest.raises(OperationalError), block():
        pglock.advisory(7, timeout=timeout, side_effect=pglock.Raise).acquire()
    assert value("show lock_timeout") == "0"


@each_block
def test_timeouts_nest_and_are_private(block):
    with block(), pglock.timeout(2):
        with pglock.timeout(milliseconds=30):
            assert value("show lock_timeout") == "30ms"
        assert (value("show lock_timeout"), in_another_thread(lambda: value("show lock_timeout"))) == ("2s", "0")
    assert value("show lock_timeout") == "0"


@each_block
def test_a_query_times_out(rival, block):
    rival.execute("lock libraries_item")
    with pytest.raises(OperationalError, match="lock timeout"), block(), pglock.timeout(0.05):
        Item.objects.count()
    assert value("show lock_timeout") == "0"


def test_a_model_lock_lasts_for_its_transaction():
    def modes():
        return in_another_thread(lambda: [lock.mode for lock in PGLock.objects.on(Item)])

    with transaction.atomic():
        assert pglock.model(Item, mode=pglock.SHARE)
        assert modes() == ["SHARE"]
    assert modes() == []


@pytest.mark.parametrize("timeout", [0, 0.05])
def test_a_model_that_is_locked(rival, timeout):
    rival.execute("lock libraries_item in share mode")
    with transaction.atomic():
        assert not pglock.model(Item, timeout=timeout)
        assert pglock.model(Item, timeout=timeout, mode=pglock.SHARE)
    with pytest.raises(OperationalError), transaction.atomic():
        pglock.model(Item, timeout=timeout, side_effect=pglock.Raise)


@each_block
@pytest.mark.parametrize("options", [{}, {"timeout": 15}], ids=["patient", "timeout"])
def test_prioritize_terminates_what_blocks_it(rival, block, options):
    rival.execute("set idle_in_transaction_session_timeout = '20s'; lock libraries_item")
    with block(), pglock.prioritize(interval=0.1, **options):
        assert Item.objects.count() == 0
    with pytest.raises(psycopg.errors.AdminShutdown):
        rival.execute("select")


def test_a_terminated_holder_loses_its_work_and_recovers():
    def prioritized():
        with pglock.prioritize(interval=0.1, timeout=15):
            return Item.objects.count()

    with pytest.raises(OperationalError), transaction.atomic():
        pglock.model(Item)
        Item.objects.create(key="a")
        in_another_thread(prioritized)
        Item.objects.count()
    assert Item.objects.count() == 0
