import threading
import time

import pytest

import pqpool
from tests.support.helpers import backends, borrow_all, eventually, in_background

PID = "select pg_backend_pid()"


def test_old_connections_are_replaced_while_idle(admin, make_pool):
    pool = make_pool(size=2, max_lifetime=0.2)
    first = backends(admin)
    eventually(lambda: pool.stats().open == 2 and not backends(admin) & first)
    assert pool.stats().replaced >= 2
    assert set(pool.stats().discards) == {"lifetime"}


def test_a_busy_pool_replaces_old_connections_and_no_borrower_waits_for_the_connect(make_pool):
    asked, may_connect = threading.Semaphore(0), threading.Semaphore(1)

    def password():
        asked.release()
        may_connect.acquire(timeout=30)
        return "unused"

    pool = make_pool(max_lifetime=0.1, password=password)
    asked.acquire()
    old = pool.query_value(PID, wait=0)
    while not asked.acquire(blocking=False):
        assert pool.query_value(PID, wait=0) == old
    assert [pool.query_value(PID, wait=0) for _ in range(20)] == [old] * 20
    may_connect.release(100)
    eventually(lambda: pool.query_value(PID, wait=0) != old)


def test_a_borrowed_connection_is_never_touched(proxy, make_pool):
    pool = make_pool(proxy.conninfo, max_lifetime=0.05, idle_check=0.02, max_idle=0.02)
    with pool.connection() as conn:
        conn.execute("set work_mem = '77MB'")
        time.sleep(0.3)
        assert (conn.query_value("show work_mem"), pool.stats().open) == ("77MB", 1)


def test_idle_connections_are_pinged_and_silent_ones_replaced(admin, proxy, make_pool):
    pool = make_pool(proxy.conninfo, size=3, idle_check=0.1)
    eventually(lambda: len(backends(admin, "query = ''")) == 3)
    assert pool.stats().replaced == 0
    proxy.swallow()
    eventually(lambda: pool.stats().discards == {"ping_failed": 3})
    assert len(borrow_all(pool)) == 3


def test_a_connection_that_went_unchecked_is_checked_before_it_is_lent(proxy, make_pool):
    pool = make_pool(proxy.conninfo, idle_check=0.05)
    proxy.swallow()
    time.sleep(0.1)
    assert pool.query_value("select 1") == 1
    eventually(lambda: pool.stats().discards == {"ping_failed": 1})  # housekeeping may be the one that pings it


def test_a_connection_in_steady_use_is_not_pinged(proxy, make_pool):
    pool = make_pool(proxy.conninfo, idle_check=0.5)
    assert proxy.round_trips(lambda: [pool.execute("select 1") for _ in range(20)]) == 20


def test_connections_above_min_size_close_when_idle(make_pool):
    pool = make_pool(size=4, min_size=1, max_idle=0.5, max_lifetime=0.2)
    eventually(lambda: borrow_all(pool) and pool.stats().open == 4)  # a slow borrow may outlast a connection's life
    eventually(lambda: pool.execute("select 1") and pool.stats().open == 1)
    assert pool.stats().discards["idle"] >= 3


def test_expire_replaces_idle_connections_now_and_borrowed_ones_later(admin, make_pool):
    pool = make_pool(size=2)
    first = backends(admin)
    with pool.connection() as conn:
        pool.expire()
        eventually(lambda: backends(admin) & first == {conn.query_value(PID)})
    assert not borrow_all(pool) & first
    assert pool.stats().replaced == 2


def test_one_slow_connect_holds_up_no_other(make_pool):
    calls, finish = iter([True]), threading.Event()
    pool = make_pool(size=3, min_size=0, password=lambda: str(next(calls, False) and finish.wait(30)))
    borrowers = [in_background(pool.acquire, wait=30) for _ in range(3)]
    eventually(lambda: pool.stats().in_use == 2)
    finish.set()
    for borrower in borrowers:
        borrower.result().release()


def test_a_reset_that_is_never_answered_has_a_deadline(server, proxy):
    with pqpool.Pool.create(proxy.conninfo, size=1) as pool:
        with pool.connection() as conn:
            conn.execute("set work_mem = '9MB'")
            proxy.swallow()
        eventually(lambda: pool.stats().discards == {"reset_failed": 1})
        assert pool.query_value("select 1") == 1


@pytest.mark.parametrize("event", ["borrowed", "given_back", "queried", "connected", "discarded", "timed_out"])
def test_an_observer_that_raises_harms_nothing(make_pool, caplog, event):
    seen = []

    def record(name):
        return lambda self, *details: seen.append((name, *details))

    names = [name for name in vars(pqpool.Observer) if name[0] != "_"]
    recorder = type("Recorder", (pqpool.Observer,), {name: record(name) for name in names})()
    pool = make_pool(min_size=0)
    pool.add_observer(type("Faulty", (pqpool.Observer,), {event: lambda *_: 1 / 0})())
    pool.add_observer(recorder)
    with pool.connection() as conn:
        assert conn.query_value("select $1::text", ["secret"]) == "secret"
        with pytest.raises(pqpool.DataError) as caught:
            conn.execute("select 1 / 0")
        with pytest.raises(pqpool.PoolTimeout):
            pool.acquire(wait=0)
        conn.close()
    eventually(lambda: {entry[0] for entry in seen} == set(names))
    queries = [(entry[1], entry[3]) for entry in seen if entry[0] == "queried"]
    assert queries == [("select $1::text", None), ("select 1 / 0", caught.value)]
    assert ("discarded", "closed") in seen
    assert "the observer Faulty raised" in caplog.text
    pool.remove_observer(recorder)
    pool.execute("select 'unseen'")
    assert "unseen" not in str(seen)


def test_a_thread_that_could_not_start_is_tried_again(server, monkeypatch):
    def refuse(self):
        raise RuntimeError("can't start new thread")

    with pqpool.Pool.create(server, min_size=0) as pool:
        with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="new thread"):
            patch.setattr(threading.Thread, "start", refuse)
            pool.acquire()
        assert pool.query_value("select 1") == 1
