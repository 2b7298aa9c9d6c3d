import gc
import itertools

import pytest

import pqpool
from pqpool._lending import subscription
from tests.support.helpers import backends, eventually, in_background, open_descriptors, terminate_all
from tests.support.servers import pgbouncer


def heard(listener, count):
    return [(event.channel, event.payload) for event in itertools.islice(listener, count)]


def test_it_hears_its_channels_in_order_on_a_connection_of_its_own(admin, make_pool):
    pool, odd = make_pool(settings={"application_name": "shop"}), 'Odd "; name'
    with pool.listen("a", odd) as listener, pool.connection(wait=0):
        assert len(backends(admin, "application_name = 'shop'")) == 2
        admin.execute_many("select pg_notify($1, $2)", [["a", "1"], ["b", "2"], [odd, "é"]])
        assert heard(listener, 2) == [("a", "1"), (odd, "é")]
        in_background(listener.add, "b").result()
        in_background(listener.remove, "a").result()
        admin.execute("notify a; notify b, '3'")
        assert (heard(listener, 1), listener.get(0.05), listener.channels) == ([("b", "3")], None, {"b", odd})
    eventually(lambda: len(backends(admin)) == 1)
    with pytest.raises(pqpool.InterfaceError, match="closed"):
        listener.add("c")


def test_after_a_loss_it_listens_again_and_yields_one_gap(admin, pool):
    with pool.listen("a") as listener:
        listener.add("b")
        for _ in range(2):
            terminate_all(admin)
            assert "administrator" in next(listener).cause
            admin.execute("notify a; notify b")
            assert heard(listener, 2) == [("a", ""), ("b", "")]


def test_it_notices_a_silent_loss(admin, proxy, make_pool):
    with make_pool(proxy.conninfo, min_size=0, idle_check=0.1).listen("a") as listener:
        proxy.swallow()
        assert isinstance(listener.get(30), pqpool.Gap)
        admin.execute("notify a")
        assert heard(listener, 1) == [("a", "")]


@pytest.mark.parametrize("what", ["listener", "pool"])
def test_closing_ends_the_iteration(admin, pool, what):
    listener = pool.listen("a")
    reading = in_background(list, listener)
    (listener if what == "listener" else pool).close()
    assert (reading.result(15), listener.closed) == ([], True)
    if what == "pool":
        eventually(lambda: not backends(admin))
        with pytest.raises(pqpool.PoolClosed):
            pool.listen("a")


def test_one_that_is_dropped_leaves_nothing(admin, server):
    with pqpool.Pool.create(server, size=1, min_size=0) as pool:
        before = open_descriptors()
        pool.listen("a")
        eventually(lambda: gc.collect() >= 0 and not backends(admin) and open_descriptors() <= before)


def test_what_is_left_unread_is_bounded(admin, pool, monkeypatch):
    monkeypatch.setattr(subscription, "MOST_UNREAD", 5)
    with pool.listen("a") as listener:
        admin.execute("select pg_notify('a', n::text) from generate_series(1, 7) n")
        for channel in "bc":  # the second is confirmed after all before the first was taken in
            listener.add(channel)
        assert (type(next(listener)), heard(listener, 2)) == (pqpool.Gap, [("a", "6"), ("a", "7")])


def test_what_keeps_it_from_listening_is_raised_at_once(server, make_pool):
    with pytest.raises(pqpool.ConnectError, match="missing"):
        make_pool(f"{server}?dbname=missing", min_size=0).listen("a")
    for channel in ("", "x" * 64, "a\0", ["a"]):
        with pytest.raises((pqpool.ProgrammingError, TypeError, ValueError)):
            make_pool(min_size=0).listen(channel)


def test_it_works_through_a_pooler_in_session_mode_and_says_so_if_not(admin, server, make_pool):
    with pgbouncer(server, "session", 3) as conninfo, make_pool(conninfo, min_size=0).listen("a") as listener:
        admin.execute("notify a")
        assert heard(listener, 1) == [("a", "")]
    for backends_of_pooler in (1, 2):
        with pgbouncer(server, "transaction", backends_of_pooler) as conninfo:
            with pytest.raises(pqpool.ConnectError, match="do not pass this pooler"):
                make_pool(conninfo, min_size=0, idle_check=0.1).listen("a")
