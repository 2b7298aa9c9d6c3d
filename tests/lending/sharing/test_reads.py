"""Plain shortcuts share connections when they would otherwise wait, and nobody can tell but by the speed."""

import asyncio
import collections
import contextlib
import gc
import logging
import random
import threading
import time

import pytest
import uvloop

import pqpool
from pqpool import errors
from tests.support.helpers import backends, borrow_all, eventually, in_background, warm

READ, LOCKED = "select note from t where note = $1", "select count(*) from locked"
DIVIDE = "select 100 / $1::int"


def warmed(pool):
    for sql, params in [(READ, ["a"]), (LOCKED, []), (DIVIDE, [1])]:
        warm(pool, sql, params)
    return pool


@pytest.fixture
def distant(proxy, make_pool):
    """Makes a pool whose round trip is long enough for callers to meet in one."""

    def make(**options):
        pool = warmed(make_pool(proxy.conninfo, **options))
        proxy.delay = 0.15
        pool.expire()  # a connection goes by the shortest round trip that it has seen
        pool.query(READ, ["a"])
        return pool

    return make


@contextlib.contextmanager
def blocked_leader(admin, server, pool, **keywords):
    with pqpool.connect(server) as locker, locker.transaction():
        locker.execute("lock table locked")
        leader = in_background(pool.query_value, LOCKED, **keywords)
        eventually(lambda: backends(admin, "wait_event_type = 'Lock'"))
        yield leader


@pytest.mark.parametrize("share", [True, False])
def test_reads_go_out_behind_one_another_unless_that_is_turned_off(admin, proxy, distant, share):
    pool, notes = distant(share=share, wait=60), [f"note-{n}" for n in range(5)]
    pool.add_observer(pqpool.Observer())
    with admin.transaction():
        admin.execute("lock table t")  # so that whatever goes out does so before any answer
        with pool.connection():
            reads = [in_background(pool.query_value, READ, [note]) for note in notes]
            eventually(lambda: pool.stats().waiting == 5)
        eventually(lambda: admin.query("select from pg_locks where not granted"))
        eventually(lambda: sum(note.encode() in proxy.sent for note in notes) == (5 if share else 1))
        assert share or pool.stats().waiting == 4
    assert [read.result() for read in reads] == notes


def most_and_fewest_backends(server, sql):
    async def count(pool):
        return len(set(await asyncio.gather(*[pool.query_value(sql) for _ in range(4)])))

    async def counts(pool):
        return [await count(pool) for _ in range(40)][10:]

    with pqpool.Pool.create(server, size=4) as pool:
        found = asyncio.run(counts(pool.aio))
        assert pool.diagnose(sql).is_plain
    return max(found), min(found)


def test_quick_reads_are_packed_though_connections_are_idle(server):
    assert most_and_fewest_backends(server, "select pg_backend_pid()")[1] == 1


def test_slow_ones_run_side_by_side(server):
    slow = "select pg_backend_pid() where (select count(*) from generate_series(1, 50000)) > 0"
    assert most_and_fewest_backends(server, slow) == (4, 4)


def test_the_reads_of_one_turn_share_their_guard_and_keep_their_errors(server, proxy):
    async def divide(pool, divisors):
        return await asyncio.gather(*[pool.query_value(DIVIDE, [n]) for n in divisors], return_exceptions=True)

    async def read(pool):
        return await asyncio.gather(*[pool.query_value(READ, [f"note-{n}"]) for n in range(20)])

    proxy.delay = 0.1  # so that no read loses patience on a busy machine
    with pqpool.Pool.create(proxy.conninfo, size=1) as pool:
        warmed(pool)
        before = len(proxy.sent)
        assert asyncio.run(read(pool.aio)) == [f"note-{n}" for n in range(20)]
        assert proxy.sent[before:].count(b"pqpool_helper") < 20  # each has a guard and a recheck
        assert b"pqpool_reset_0" not in proxy.sent[before:]
        divisors = [1, 2, 0, 4, 0, 0, 5, 10]
        answers = asyncio.run(divide(pool.aio, divisors))
        assert [type(a) if isinstance(a, Exception) else a for a in answers] == [
            100 // n if n else errors.DivisionByZero for n in divisors
        ]


def test_a_read_behind_a_blocked_one_is_sent_elsewhere(admin, server, proxy, distant):
    pool = distant(size=2)
    held = pool.acquire()
    with blocked_leader(admin, server, pool) as leader:
        follower = in_background(pool.query_value, READ, ["note-7"])
        eventually(lambda: b"note-7" in proxy.sent)
        assert pool.stats().waiting == 0
        held.release()
        assert follower.result() == "note-7"
    assert (leader.result(), proxy.sent.count(b"note-7"), pool.stats().replaced) == (0, 2, 2)


def test_time_behind_a_blocked_one_counts_as_waiting(admin, server, distant):
    pool = distant()
    with blocked_leader(admin, server, pool) as leader:
        patient = in_background(pool.query_value, READ, ["note-1"], timeout=0.9)
        with pytest.raises(pqpool.PoolTimeout):
            pool.query_value(READ, ["note-2"], wait=0)
        with pytest.raises(pqpool.PoolTimeout):
            pool.query_value(READ, ["note-2"], wait=1)
    assert (leader.result(), patient.result(), pool.stats().timeouts) == (0, "note-1", 2)


def test_a_read_that_a_migration_has_kept_waiting_keeps_its_connection(admin, make_pool):
    pool = warmed(make_pool(wait=0.1))
    admin.execute("begin; alter table t add more int")
    read = in_background(pool.query_value, READ, ["note-1"])
    eventually(lambda: backends(admin, "wait_event_type = 'Lock'"))
    other = in_background(pool.execute, "select pg_sleep(1.2)", wait=30)
    time.sleep(0.2)
    admin.execute("commit")
    assert (read.result(), other.done()) == ("note-1", False)
    other.result()


def test_reads_that_are_sent_again_keep_their_place_and_are_no_sign_of_overload(server, caplog):
    count = "select count(*) from generate_series(1, $1::int)"

    async def borrow(pool):
        await pool.execute("select pg_sleep(0.01)")
        order.append("borrower")

    async def read(pool, sql, value):
        with contextlib.suppress(errors.DivisionByZero):
            await pool.query(sql, [value])
            order.append(value)

    async def queue(pool):
        reads = [read(pool, *read_of) for read_of in [(DIVIDE, 0), (DIVIDE, 5), (count, 200_000), (count, 1)]]
        await asyncio.gather(pool.execute("select pg_sleep(0.1)"), *reads, *[borrow(pool) for _ in range(10)])

    order = []
    with pqpool.Pool.create(server, size=1) as pool:
        warm(warmed(pool), count, [1])
        asyncio.run(queue(pool.aio))
    assert (order[-8:], "overloaded" in caplog.text) == (["borrower"] * 8, False)


def test_a_leader_that_times_out_is_cancelled_and_harms_no_follower(admin, server, distant):
    pool = distant()
    with blocked_leader(admin, server, pool, timeout=0.3) as leader:
        followers = [in_background(pool.query_value, READ, [f"note-{n}"]) for n in range(3)]
        with pytest.raises(pqpool.QueryTimeout):
            leader.result()
        assert [follower.result() for follower in followers] == ["note-0", "note-1", "note-2"]
        assert not backends(admin, "wait_event_type = 'Lock'")


def test_a_follower_that_is_cancelled_does_not_stop_the_leader(admin, server, proxy):
    async def follow(pool):
        leader = asyncio.create_task(pool.query_value(LOCKED))
        await asyncio.sleep(0)
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(pool.query_value(READ, ["note-1"]), 0.05)
        await asyncio.sleep(0.2)
        admin.execute("commit")
        return await leader

    proxy.delay = 0.04
    with pqpool.Pool.create(proxy.conninfo, size=1) as pool:
        warmed(pool)
        admin.execute("begin; lock table locked")
        assert (asyncio.run(follow(pool.aio)), b"note-1" in proxy.sent) == (0, True)


def test_all_who_share_a_connection_outlive_it(proxy, distant):
    pool = distant()
    proxy.freeze()
    reads = [in_background(pool.query_value, READ, [f"note-{n}"]) for n in range(5)]
    time.sleep(0.1)
    proxy.delay = 0
    proxy.cut()
    proxy.thaw()
    assert [read.result() for read in reads] == [f"note-{n}" for n in range(5)]


@contextlib.contextmanager
def reading(pool, callers=12):
    """Keeps the pool full of shared reads. Gives the count of those that are done."""
    stop, done = threading.Event(), collections.Counter()

    def read(n):
        while not stop.is_set():
            assert pool.query_value(READ, [f"note-{n}"]) == f"note-{n}"
            done[n] += 1

    readers = [in_background(read, n) for n in range(callers)]
    try:
        eventually(lambda: len(done) == callers)
        yield done
    finally:
        stop.set()
        for reader in readers:
            reader.result()


def test_others_still_get_connections_of_their_own_and_old_ones_still_go(make_pool):
    pool = warmed(make_pool(size=2))
    with reading(pool):
        first = borrow_all(pool)
        pool.expire()
        assert warm(pool, "select pg_backend_pid()")[0][0] not in first
        pool.resize(1)
        eventually(lambda: pool.stats().open == 1)


def test_each_call_is_one_borrow_to_statistics_and_observers(make_pool):
    class Counting(pqpool.Observer):
        def borrowed(self, waited):
            events.append(("borrowed", waited >= 0))

        def queried(self, sql, took, error):
            events.append((sql, error))

        def given_back(self, held):
            events.append(("given_back", held >= 0))

    pool, events = warmed(make_pool(size=2)), []
    before = pool.stats().borrows
    pool.add_observer(Counting())
    with reading(pool) as done:
        eventually(lambda: done.total() > 500)
    assert collections.Counter(events) == dict.fromkeys(
        [("borrowed", True), (READ, None), ("given_back", True)], done.total()
    )
    assert (pool.stats().borrows - before, pool.stats().in_use) == (done.total(), 0)


def test_a_read_that_is_known_to_be_slow_has_nobody_behind_it(server, proxy):
    slow = "select count(*) from generate_series(1, 200000) where $1::text is not null"

    async def crowd(pool):
        await asyncio.gather(*[pool.query(slow, ["needle"]) for _ in range(10)])

    with pqpool.Pool.create(proxy.conninfo, size=1, wait=30) as pool:
        for _ in range(3):
            warm(pool, slow, ["a"])
        asyncio.run(crowd(pool.aio))
    assert proxy.sent.count(b"needle") == 10


def test_reads_in_flight_do_not_slip_past_a_proof_that_has_failed(admin, server, proxy):
    async def read(pool, n):
        await asyncio.sleep(0.01 * n)
        return await pool.query_value(READ, [f"note-{n}"])

    async def read_all(pool):
        return await asyncio.gather(*[read(pool, n) for n in range(4)])

    admin.execute("""create sequence runs; create function count_run() returns bool language plpgsql immutable
        as $$ begin perform nextval('runs'); return true; end $$; create role member login;
        grant all on t, runs, locked to member""")
    proxy.delay = 0.05
    with pqpool.Pool.create(proxy.conninfo + " user=member", size=1) as pool:
        warm(pool, READ, ["a"])
        admin.execute("alter table t enable row level security; create policy p on t using (count_run())")
        before = len(proxy.sent)
        assert asyncio.run(read_all(pool.aio)) == [f"note-{n}" for n in range(4)]
        assert proxy.sent[before:].count(b"note-") == 8
        # Each of those that ran was planned once, and was followed by a reset.
        assert admin.query_value("select last_value from runs") <= 4 <= proxy.sent[before:].count(b"pqpool_reset_0")


@pytest.mark.parametrize("new_loop", [asyncio.new_event_loop, uvloop.new_event_loop])
def test_a_loop_that_is_closed_under_its_reads_gives_their_connection_back(admin, server, new_loop, caplog):
    caplog.set_level(logging.CRITICAL, "asyncio")
    with pqpool.Pool.create(server, size=1) as pool:
        warmed(pool)
        admin.execute("begin; lock table locked")
        with contextlib.closing(new_loop()) as loop:
            tasks = [loop.create_task(pool.aio.query(LOCKED)) for _ in range(3)]
            loop.run_until_complete(asyncio.sleep(0.002))
        del tasks, loop
        eventually(lambda: gc.collect() >= 0 and pool.stats().idle)
        admin.execute("commit")
        assert pool.query_value(LOCKED) == 0


@pytest.mark.parametrize("kind", ["tasks", "threads"])
def test_tenants_who_share_a_connection_see_only_their_own_rows(admin, proxy, kind):
    admin.execute("""create role even; create role odd; create schema side; create table side.t as table t limit 0;
        grant usage on schema side to public; grant select on t, side.t to public;
        alter table t enable row level security;
        create policy own on t using (id % 10 = nullif(current_setting('app.tenant', true), '')::int);
        create policy even on t as restrictive to even using (id / 10 % 2 = 0);
        create policy odd on t as restrictive to odd using (id / 10 % 2 = 1)""")
    sql, rng = "select id from t where id < $1 order by id", random.Random(0)
    cases = [(None, list(range(40))), ({"role": "odd"}, []), ({"search_path": "side"}, [])]
    for tenant in range(10):
        cases.append(({"app.tenant": tenant, "role": "even"}, [tenant, 20 + tenant]))
        cases.append(({"role": "odd", "app.tenant": tenant}, [10 + tenant, 30 + tenant]))

    async def as_tasks(calls):
        return await asyncio.gather(*[pool.aio.query(sql, [40], settings=settings) for settings, _ in calls])

    def as_threads(calls):
        started = [in_background(pool.query, sql, [40], settings=settings) for settings, _ in calls]
        return [call.result() for call in started]

    with pqpool.Pool.create(proxy.conninfo, size=1, wait=60) as pool:
        for settings, _ in cases[:4] * 5:
            pool.query(sql, [40], settings=settings)
        proxy.delay = 0.02
        pool.expire()
        before = pool.stats().hold_time, time.monotonic()
        for _ in range(5):
            calls = rng.choices(cases, k=30)
            answers = asyncio.run(as_tasks(calls)) if kind == "tasks" else as_threads(calls)
            assert [[row[0] for row in rows] for rows in answers] == [ids for _, ids in calls]
        # Only borrows that overlap can add up to more time than has passed.
        assert pool.stats().hold_time - before[0] > time.monotonic() - before[1]
