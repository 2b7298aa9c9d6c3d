"""Transfers, grouped inserts, and reads with a standby, while backends die, the network stalls and load spikes.

Run as `python -m tests.soak SECONDS [pgbouncer]`. It exits with an error unless every promise has held.
"""

import asyncio
import contextlib
import ctypes
import gc
import itertools
import logging
import platform
import random
import sys
import threading
import time
from collections import Counter

import pqpool
from pqpool import driver
from pqpool.testing import temporary_server
from tests.support.helpers import (
    borrow_all,
    eventually,
    in_background,
    open_descriptors,
    resident_megabytes,
    terminate_all,
)
from tests.support.proxy import Proxy
from tests.support.servers import pgbouncer

ACCOUNTS = 50
# Each statement comes in so many forms, and answers with the number of its own. Together they overflow every cache.
FORMS = 125
# These are plain writes, and the first draws from a sequence.
ENTER = "insert into ledger values ($1, $2, $3, $4) returning id, {}"
MOVE = "update accounts set balance = balance + $1 where id = $2 returning id, {}"
# The whole transfer as one autocommit statement.
AT_ONCE = """with entry as (insert into ledger values ($1, $2, $3, $4))
    update accounts set balance = balance + case id when $2 then -$4 else $4 end where id in ($2, $3)
    returning $1, {}"""
# Nobody can see an account of another tenant, and every account has one.
TENANT = "select id, current_setting('app.tenant')::int from owned where id = $1"
READ = "select id, {}, (select sum(balance) from accounts) from accounts where id = $1"
# It is costly enough to go to the standby.
IS_ENTERED = "select count(*) from ledger where id = $1 and (select count(*) from generate_series(1, 15000)) > 0"
IS_CLEAN = "select coalesce(current_setting('app.tenant', true), '') = '' and not has_currval()"
DRAW = "select nextval('other') > 0"
SETTINGS = {"deadlock_timeout": "50ms", "wal_keep_size": "256MB", "wal_retrieve_retry_interval": "100ms"}
UNUSED, ACKNOWLEDGED, FAILED, UNKNOWN = range(4)
GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
M_ARENA_MAX = -8


def draw_form(rng):
    """Some are used far more than others, as an application's statements are."""
    return int(FORMS * rng.random() ** 3)


def check_in_step(error):
    assert "out of step" not in str(error), error


class Soak:
    def __init__(self, pool, seconds):
        self.pool = pool
        self.numbers = itertools.count()
        # Filled in advance, so that the record of outcomes does not look like a leak.
        self.outcomes = bytearray(b"\0" * (20_000 * int(seconds + 5)))
        self.errors = Counter()
        self.reads = self.lazy_reads = 0
        self.stop = threading.Event()

    @contextlib.contextmanager
    def transfer(self, rng, most=9):
        entry = [next(self.numbers), *sorted(rng.sample(range(ACCOUNTS), 2)), rng.randint(-most, most)]
        number, payer, payee, amount = entry
        form = draw_form(rng)
        try:  # each statement with its parameters, and its right answer
            yield (
                (AT_ONCE.format(form), entry, [(number, form)] * 2),
                [
                    (READ.format(form), [payer], [(payer, form, 0)]),
                    (ENTER.format(form), entry, [(number, form)]),
                    (MOVE.format(form), [-amount, payer], [(payer, form)]),
                    (MOVE.format(form), [amount, payee], [(payee, form)]),
                ],
            )
        except (pqpool.OperationalError, pqpool.errors.NotNullViolation, asyncio.TimeoutError) as error:
            assert not isinstance(error, pqpool.errors.QueryCanceled), "a cancel hit another statement"
            assert entry[1] is None or not isinstance(error, pqpool.IntegrityError), "it got another's error"
            check_in_step(error)
            self.errors[type(error).__name__] += 1
            was_cancelled = not isinstance(error, pqpool.Error)  # our own timeouts are TimeoutErrors too
            self.outcomes[entry[0]] = UNKNOWN if was_cancelled or isinstance(error, pqpool.CommitUnknown) else FAILED
        else:
            self.outcomes[entry[0]] = ACKNOWLEDGED

    def thread(self, rng):
        while not self.stop.is_set():
            with self.transfer(rng) as ((sql, params, answer), statements):
                if rng.random() < 0.2:
                    assert self.pool.execute(sql, params) == answer
                    continue
                with self.pool.transaction(lazy=rng.random() < 0.5) as conn:
                    for sql, params, answer in statements:
                        self.lazy_reads += driver.is_lazy(conn) and sql.startswith("insert")
                        assert conn.execute(sql, params) == answer
                    if rng.random() < 0.1:
                        assert conn.query(IS_CLEAN) == [(True,)], "a borrower met another's state"

    async def task(self, rng):
        async def work(statements):
            async with self.pool.aio.transaction(lazy=rng.random() < 0.5) as conn:
                for sql, params, answer in statements:
                    assert await conn.execute(sql, params) == answer

        while not self.stop.is_set():
            with self.transfer(rng) as (_, statements):
                await asyncio.wait_for(work(statements), 0.005 if rng.random() < 0.01 else None)

    @contextlib.contextmanager
    def entry(self, rng):
        """A transfer of nothing, which needs only its row in the ledger. A few are refused by the server."""
        answers = []
        with self.transfer(rng, 0) as ((_, entry, _), _):
            entry[1] = None if rng.random() < 0.01 else entry[1]
            yield entry, answers
            assert answers == [(entry[0], 0)], "a grouped insert got another's answer"

    def grouping_thread(self, rng):
        while not self.stop.wait(0.01):
            with self.entry(rng) as (entry, answers):
                answers += self.pool.execute(ENTER.format(0), entry, group=True)

    async def grouping_task(self, rng):
        async def enter():
            with self.entry(rng) as (entry, answers):
                call = self.pool.aio.execute(ENTER.format(0), entry, group=True)
                answers += await asyncio.wait_for(call, 0.005 if rng.random() < 0.01 else None)
            return entry[0]

        while not self.stop.is_set():
            await asyncio.sleep(0.05)
            *_, number = await asyncio.gather(*[enter() for _ in range(4)])
            with contextlib.suppress(pqpool.OperationalError):
                found = await self.pool.aio.query_value(IS_ENTERED, [number])
                assert found or self.outcomes[number] != ACKNOWLEDGED, "a read was stale"

    @contextlib.contextmanager
    def read(self, rng):
        account, form, rows = rng.randrange(ACCOUNTS), draw_form(rng), []
        try:
            if (kind := rng.random()) < 0.02:
                yield DRAW, [], None, rows
                assert rows == [(True,)]
            elif kind < 0.7:
                yield READ.format(form), [account], None, rows
                assert rows == [(account, form, 0)], "a read got another's answer, or saw half of a transfer"
            else:
                yield TENANT, [account], {"role": "member", "app.tenant": account % 7}, rows
                assert rows == [(account, account % 7)], "a tenant's read had another's settings"
            self.reads += 1
        except pqpool.OperationalError as error:
            assert not isinstance(error, pqpool.errors.QueryCanceled), "a cancel hit a read"
            check_in_step(error)
            self.errors[f"{type(error).__name__} in a read"] += 1

    def reading_thread(self, rng):
        while not self.stop.wait(0.002):
            with self.read(rng) as (sql, params, settings, rows):
                rows += self.pool.query(sql, params, settings=settings)

    async def reading_task(self, rng):
        while not self.stop.is_set():
            await asyncio.sleep(0.002)
            with self.read(rng) as (sql, params, settings, rows):
                rows += await self.pool.aio.query(sql, params, settings=settings)

    async def tasks(self):
        kinds = self.task, self.reading_task, self.grouping_task
        await asyncio.gather(*[work(random.Random(100 + n)) for n in range(6) for work in kinds])

    def run(self, seconds, faults):
        """Returns how often each fault was caused."""
        self.stop.clear()
        kinds = self.thread, self.reading_thread, self.grouping_thread
        workers = [in_background(work, random.Random(n)) for n in range(6) for work in kinds]
        workers.append(in_background(asyncio.run, self.tasks()))
        caused, until = Counter(), time.monotonic() + seconds
        try:
            for name in itertools.cycle(faults):
                time.sleep(0.4)
                if time.monotonic() > until and len(caused) == len(faults):
                    return caused
                faults[name]()
                caused[name] += 1
        finally:
            self.stop.set()
            for worker in workers:
                worker.result()

    def at_rest(self, standby):
        """Megabytes, descriptors and threads, once the pool has healed.

        It connects to the standby only as needed, so those connections are bounded apart from the other descriptors.
        """
        eventually(lambda: not any(thread.name == "pqpool-worker" for thread in threading.enumerate()), 30)
        borrow_all(self.pool)
        time.sleep(0.5)
        with pqpool.connect(standby) as conn:
            to_standby = conn.query_value("select count(*) - 1 from pg_stat_activity where datname is not null")
        assert to_standby <= 2 * self.pool.stats().size
        gc.collect()
        if GLIBC:
            GLIBC.malloc_trim(0)
        return round(resident_megabytes(), 1), open_descriptors() - to_standby, threading.active_count()


def faults_of(server, standby, bouncer, proxy, pool):
    def kill_backends():
        with pqpool.connect(server) as conn:
            terminate_all(conn)

    def stall():
        proxy.freeze()
        time.sleep(0.8)
        proxy.thaw()

    def pause_replay():
        with pqpool.connect(standby) as conn:
            conn.execute("select pg_wal_replay_pause(), pg_sleep(0.5), pg_wal_replay_resume()")

    async def crowd():
        """For a second, twice as much arrives as the pool can serve."""
        calls = []
        for _ in range(100):
            for _ in range(6):
                calls.append(asyncio.create_task(asyncio.wait_for(pool.aio.execute("select pg_sleep(0.02)"), 0.25)))
            await asyncio.sleep(0.01)
        for outcome in await asyncio.gather(*calls, return_exceptions=True):
            # The faults before may still show, but no cancel may hit another's statement.
            assert isinstance(outcome, pqpool.Result | asyncio.TimeoutError | pqpool.ConnectionLost), outcome

    return {
        "overload": lambda: asyncio.run(crowd()),
        "backends killed": kill_backends,
        "restart": server.restart,
        "network stalled": stall,
        "network cut": proxy.cut,
        "connections expired": pool.expire,
        "replay paused": pause_replay,
        "standby crashed": lambda: standby.restart("immediate"),
        "crash": lambda: server.restart("immediate"),
    } | ({"PgBouncer restarted": bouncer.restart} if bouncer else {})


def check_books(conn, outcomes):
    stored = bytearray(len(outcomes))
    with conn.stream("select id from ledger") as rows:
        for (number,) in rows:
            stored[number] = 1
    found = Counter(zip(outcomes, stored, strict=True))
    assert found[ACKNOWLEDGED, 1] > 0
    assert found[ACKNOWLEDGED, 0] == 0, "an acknowledged commit is missing"
    assert found[FAILED, 1] == found[UNUSED, 1] == 0, "a transfer that was reported as failed is stored"
    wrong = """select count(*) from accounts a where balance <>
        (select coalesce(sum(case a.id when payee then amount else -amount end), 0)
         from ledger where a.id in (payer, payee))"""
    assert conn.query_value("select sum(balance) from accounts") == conn.query_value(wrong) == 0, (
        "the money does not add up"
    )
    print(f"acknowledged: {found[ACKNOWLEDGED, 1]}, all stored; failed: {found[FAILED, 0]}, none stored")
    print(f"unknown: {found[UNKNOWN, 0] + found[UNKNOWN, 1]}, of which stored: {found[UNKNOWN, 1]}")


def main(seconds, is_pooled):
    logging.getLogger("pqpool").setLevel(logging.ERROR)
    if GLIBC:
        GLIBC.mallopt(M_ARENA_MAX, 1)  # freed memory stays at the top of each further arena, and would look like a leak
    with (
        temporary_server(SETTINGS) as server,
        temporary_server(standby_of=server) as standby,
        pgbouncer(server, "transaction", 8) if is_pooled else contextlib.nullcontext() as bouncer,
        contextlib.closing(Proxy((bouncer or server).port)) as proxy,
    ):
        proxy.sent = None
        with pqpool.Pool.create(
            proxy.conninfo, size=6, wait=1, timeout=0.5, max_lifetime=20, standbys=[standby]
        ) as pool:
            pool.execute(
                f"""create table accounts as select generate_series(0, {ACCOUNTS - 1}) id, 0 balance;
                alter table accounts add primary key (id);
                create table ledger (id int primary key, payer int not null, payee int, amount int, position serial);
                create role member; create view owned as
                    select id from accounts where id % 7 = current_setting('app.tenant')::int;
                grant select on owned to member;
                create function has_currval() returns bool language plpgsql as $$ begin
                    perform currval('other'); return true; exception when others then return false; end $$;
                create sequence other""",
                timeout=None,
            )
            soak, faults = Soak(pool, seconds), faults_of(server, standby, bouncer, proxy, pool)
            caused = soak.run(seconds / 5, faults)
            early = soak.at_rest(standby)
            caused += soak.run(seconds * 4 / 5, faults)
            late = soak.at_rest(standby)
            print(f"faults: {dict(caused)}\nerrors: {dict(soak.errors)}\ndiscards: {dict(pool.stats().discards)}")
            print(f"reads: {soak.reads}, all right; threads' transfers that read with no connection: {soak.lazy_reads}")
            print(f"statements: {(counts := dict(pool.stats().statements))}")
            assert (counts["grouped"] and counts["standby"]) or (bouncer and not bouncer.keeps_names)
            print(f"megabytes, descriptors, threads: {early} after a fifth of the time, {late} at the end")
        with pqpool.connect(server) as conn:
            check_books(conn, soak.outcomes)
    # The slack is for a connection that is being replaced, with its threads and sockets in the proxy.
    # In a short run, the statement caches are still filling when the first figures are taken.
    slacks = (5 if seconds >= 300 else 25, 6, 8)
    assert all(end - start <= slack for start, end, slack in zip(early, late, slacks, strict=True)), (early, late)
    print("every promise held")


if __name__ == "__main__":
    main(float(sys.argv[1]), sys.argv[2:] == ["pgbouncer"])
