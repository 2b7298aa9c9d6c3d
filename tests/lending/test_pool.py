import dataclasses
import gc
import inspect
import logging
import threading
import time
from datetime import timedelta

import pytest

import pqpool
from pqpool._stats import WARNING_INTERVAL, Warnings
from tests.support.helpers import backends, borrow_all, eventually, in_background, open_descriptors


def test_create_opens_min_size_side_by_side(admin, make_pool):
    all_started = threading.Barrier(4, timeout=10)
    pool = make_pool(size=6, min_size=4, password=lambda: str(all_started.wait()))
    assert (pool.stats().open, pool.stats().idle, len(backends(admin))) == (4, 4, 4)


def test_create_raises_the_first_error_and_closes_what_it_opened(admin, server, make_pool):
    admin.execute("create role few login connection limit 2")
    with pytest.raises(pqpool.ConnectError, match=f"127.0.0.1 port {server.port}.*too many connections") as caught:
        make_pool(pqpool.Conninfo.parse(server).replace(user="few"), size=5)
    assert caught.value.sqlstate == "53300"
    eventually(lambda: not backends(admin))


def test_a_lazy_pool_opens_connections_when_needed_up_to_its_size(admin, make_pool):
    pool = make_pool(size=3, min_size=0)
    assert not backends(admin)
    for _ in range(3):
        pool.execute("select 1")
    assert pool.stats().open == 1
    assert len(borrow_all(pool)) == 3 == pool.stats().connects


def test_the_callers_exception_passes_through_and_the_connection_goes_back(pool):
    mine = KeyError("mine")

    def fail(conn):
        raise mine

    with pytest.raises(KeyError) as caught:
        pool.use(fail)
    assert caught.value is mine
    assert pool.use(lambda conn: conn.query_value("select 7"), wait=0) == 7


def test_use_runs_on_the_callers_thread(server):
    with pqpool.Pool.create(server, size=1) as pool:
        assert pool.use(lambda conn: threading.get_ident()) == threading.get_ident()


def test_waiters_are_served_in_order_and_no_newcomer_overtakes(pool):
    served, waiters = [], []
    held = pool.acquire()
    for number in range(6):
        waiters.append(in_background(pool.use, lambda conn, number=number: served.append(number)))
        eventually(lambda: pool.stats().waiting == len(waiters))
    held.release()
    pool.use(lambda conn: served.append("newcomer"))
    assert served == [0, 1, 2, 3, 4, 5, "newcomer"]


@pytest.mark.parametrize("wait", [0, 0.05, timedelta(milliseconds=50)])
def test_a_borrow_times_out_with_the_counts(make_pool, wait):
    pool = make_pool(name="orders", wait=None)
    with pool.connection():
        with pytest.raises(pqpool.PoolTimeout, match=r"'orders'.*1 of 1 in use.*longest-held borrow is \d"):
            pool.acquire(wait=wait)
    assert (pool.stats().timeouts, pool.stats().waiting) == (1, 0)


def test_wait_never_bounds_the_work(make_pool):
    assert make_pool(wait=0.01).query_value("select 1 from pg_sleep(0.1)") == 1


def test_waiters_past_max_waiting_are_refused_at_once(make_pool):
    pool = make_pool(max_waiting=1, wait=None, min_size=0)
    with pool.connection():
        waiter = in_background(pool.query_value, "select 1")
        eventually(lambda: pool.stats().waiting)
        with pytest.raises(pqpool.PoolTimeout, match="max_waiting=1"):
            pool.acquire()
    assert waiter.result() == 1


def test_close_wakes_waiters_and_leaves_a_running_transaction_alone(admin, make_pool, table):
    pool = make_pool(wait=None)
    with pool.transaction() as conn:
        conn.execute("insert into t values (1)")
        waiter = in_background(pool.acquire)
        eventually(lambda: pool.stats().waiting)
        pool.close()
        pool.close()
        assert isinstance(waiter.exception(), pqpool.PoolClosed)
        with pytest.raises(pqpool.PoolClosed):
            pool.execute("select 1")
        conn.execute("insert into t values (2)")
    assert (pool.closed, table()) == (True, [1, 2])
    eventually(lambda: not backends(admin))


def test_a_closed_pool_keeps_no_thread_or_descriptor(make_pool):
    def ours():
        return [thread for thread in threading.enumerate() if thread.name.startswith("pqpool")]

    eventually(lambda: gc.collect() >= 0 and not ours())
    before = open_descriptors()
    with make_pool(size=4) as pool:
        borrow_all(pool)
    eventually(lambda: not ours() and open_descriptors() <= before)


def test_a_pool_that_nobody_holds_closes_its_connections(admin, server):
    assert pqpool.Pool.create(server, size=2).query_value("select 1") == 1
    eventually(lambda: not backends(admin))


def test_stats_are_a_frozen_snapshot(make_pool):
    pool = make_pool(size=2)
    with pool.connection():
        during = pool.stats()
        time.sleep(0.02)
    assert (during.size, during.open, during.idle, during.in_use, during.borrows, during.connects) == (2, 2, 1, 1, 1, 2)
    assert during.hold_time == 0 < 0.02 <= pool.stats().hold_time
    with pytest.raises(dataclasses.FrozenInstanceError):
        during.idle = 0


@pytest.mark.parametrize(
    "use",
    [
        lambda conn: conn.query("select 1"),
        lambda conn: conn.execute_many("select 1", []),
        lambda conn: conn.transaction().__enter__(),
        lambda conn: conn.pipeline().__enter__(),
        lambda conn: conn.stream("select 1"),
        lambda conn: conn.copy_rows("t", ["id"], []),
        lambda conn: conn.detach(),
        lambda conn: conn.backend_pid,
        lambda conn: setattr(conn, "timeout", 1),
    ],
)
def test_a_handle_is_dead_after_give_back(pool, use):
    old = pool.acquire()
    in_background(old.release).result()
    with pool.connection() as conn:
        old.release()
        old.close()
        with pytest.raises(pqpool.InterfaceError, match="given back"):
            use(old)
        assert (old.closed, conn.query_value("select 1"), pool.stats().in_use) == (True, 1, 1)


def test_detach_frees_the_slot_and_keeps_the_session(pool):
    with pool.connection() as conn:
        conn.execute("set work_mem = '77MB'")
        conn.detach()
    assert pool.query_value("select pg_backend_pid()") != conn.backend_pid
    assert conn.query_value("show work_mem") == "77MB"
    pool.close()
    assert conn.query_value("select 1") == 1
    conn.close()
    assert conn.closed


def test_closing_a_borrowed_connection_replaces_it(pool):
    with pool.connection() as conn:
        pid = conn.backend_pid
        conn.close()
    assert pool.query_value("select pg_backend_pid()") != pid
    assert pool.stats().discards == {"closed": 1}


def test_a_collected_lease_is_recovered_with_a_warning(server, table, caplog):
    with pqpool.Pool.create(server, size=1) as pool:
        cycle = [pool.acquire()]
        cycle.append(cycle)
        cycle[0].execute("begin; insert into t values (1)")
        with pytest.warns(ResourceWarning, match="never given back"):
            del cycle
            gc.collect()
        pool.execute("insert into t values (2)")
    assert table() == [2]
    assert "garbage-collected" in caplog.text


@pytest.mark.parametrize(("limit", "logged"), [(0.01, 1), (None, 0)])
def test_slow_waits_and_long_holds_are_logged_once(make_pool, caplog, limit, logged):
    pool = make_pool(warn_wait=limit, warn_hold=limit, name="busy")
    with pool.connection() as conn:
        waiters = [in_background(pool.execute, "select pg_sleep(0.05)") for _ in range(3)]
        eventually(lambda: pool.stats().waiting == 3)
        conn.execute("select pg_sleep(0.05)")
    for waiter in waiters:
        waiter.result()
    messages = [record.message for record in caplog.records if record.name == "pqpool.pool"]
    assert sum("'busy': a borrower waited" in message for message in messages) == logged
    assert sum("'busy': a connection was held" in message for message in messages) == logged


def test_a_later_warning_counts_those_left_out(caplog):
    clock = iter([0, 1, 2, WARNING_INTERVAL])
    warnings = Warnings("p", lambda: next(clock))
    for _ in range(4):
        warnings.long_hold(0.3)
    assert [(record.levelno, "2 more" in record.message) for record in caplog.records] == [
        (logging.WARNING, False),
        (logging.WARNING, True),
    ]


@pytest.mark.parametrize(
    ("option", "value"),
    [
        *[("size", value) for value in (0, "8", 1.5, True, None)],
        *[("wait", value) for value in (-1, "5", float("nan"))],
        ("min_size", 9),
        ("max_waiting", -1),
        ("reset", "no"),
        ("max_lifetime", 0),
        ("timeout", 0),
        ("statement_cache", -1),
        ("pooler", "yes"),
        ("password", b"secret"),
        ("settings", ["a"]),
        ("settings", {"a": None}),
        ("settings", {"a=b": "c"}),
        ("settings", {"client_encoding": "LATIN1"}),
        ("setup", [1]),
        ("codecs", {"vector": str}),
        ("max_size", 8),
    ],
)
def test_a_bad_option_is_named(server, option, value):
    with pytest.raises((TypeError, ValueError), match=option):
        pqpool.Pool.create(server, **{option: value})


@pytest.mark.parametrize(
    ("blocking", "twin"), [(pqpool.Pool, pqpool.AsyncPool), (pqpool.Connection, pqpool.AsyncConnection)]
)
def test_the_faces_have_equal_signatures(blocking, twin):
    def shape(member):
        if not callable(member):
            return None
        return [(p.name, p.kind, p.default) for p in inspect.signature(member).parameters.values()]

    def members(cls):
        return {name: shape(getattr(cls, name)) for name in dir(cls) if name[0] != "_" and name not in ("aio", "sync")}

    assert members(blocking) == members(twin)
    assert len(members(blocking)) > 10
    assert shape(pqpool.connect) == shape(pqpool.connect_async)


def test_every_public_name_has_a_docstring():
    public = [getattr(pqpool, name) for name in pqpool.__all__]
    for cls in (pqpool.Pool, pqpool.AsyncPool, pqpool.Connection, pqpool.AsyncConnection, pqpool.Observer):
        public += [getattr(cls, name) for name in dir(cls) if name[0] != "_"]
    assert [thing for thing in [*public, pqpool.errors.UniqueViolation] if not inspect.getdoc(thing)] == []


def test_leaving_a_block_twice_is_an_error(pool):
    for block in (pool.connection(), pool.transaction()):
        with block:
            pass
        with pytest.raises(pqpool.InterfaceError, match="left already"):
            block.__exit__(None, None, None)
