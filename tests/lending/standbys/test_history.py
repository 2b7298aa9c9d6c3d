"""Writers in other processes count up, while the standbys suffer. No read is stale, and none goes back."""

import asyncio
import contextlib
import mmap
import random
import subprocess
import threading
import time

import pytest

import pqpool
from pqpool._catalog import replication
from tests.lending.standbys.support import ADD, LOOKUP, READ, cluster_of, configure, run, until_moved
from tests.support.helpers import PYTHON, eventually, in_background

WRITERS = 2
# It shows each value that has been acknowledged in its own cell of a shared file.
WRITER = f"""
import mmap, sys, time, pqpool
key, file = int(sys.argv[2]), open(sys.argv[3], "r+b")
cells = memoryview(mmap.mmap(file.fileno(), 0)).cast("i")
with pqpool.connect(sys.argv[1]) as conn:
    while True:
        cells[key] = conn.query_value({ADD!r}, [key])
        time.sleep(0.002)
"""


def pause(cluster, standby):
    run(standby, "select pg_wal_replay_pause()")
    yield
    run(standby, "select pg_wal_replay_resume()")


def delay(cluster, standby):
    configure(standby, "recovery_min_apply_delay", "20ms")
    yield
    configure(standby, "recovery_min_apply_delay", 0)


def commit_asynchronously(cluster, standby):
    configure(cluster.primary, "synchronous_commit", "off")
    yield
    configure(cluster.primary, "synchronous_commit", "on")


def commit_synchronously(cluster, standby):
    """The primary shows a commit only once this standby has it, and the other has it long before."""
    configure(cluster.primary, "synchronous_commit", "remote_apply")
    configure(cluster.primary, "synchronous_standby_names", f"standby{cluster.standbys.index(standby)}")
    yield from delay(cluster, standby)
    configure(cluster.primary, "synchronous_standby_names", "")
    configure(cluster.primary, "synchronous_commit", "on")


def kill(cluster, standby):
    standby.stop("immediate")
    yield
    standby.start()


def promote(cluster, standby):
    """It then gets ahead of the primary in its count of transactions, and so seems to be up to date."""
    run(
        standby,
        "select pg_promote()",
        "do $$ begin for n in 1..9999 loop perform txid_current(); commit; end loop; end $$",
    )
    yield


class History:
    def __init__(self, pool, acknowledged):
        self.pool, self.acknowledged = pool, acknowledged
        self.seen, self.wrong, self.is_over = [0] * WRITERS, [], threading.Event()

    @contextlib.contextmanager
    def reading(self, rng):
        key, found = rng.randrange(WRITERS), []
        acknowledged, seen = self.acknowledged[key], self.seen[key]
        yield (rng.choice([READ, READ, LOOKUP]), [key]), found
        self.seen[key] = max(self.seen[key], *found)
        if found[0] < max(acknowledged, seen):
            self.wrong.append("stale" if found[0] < acknowledged else "went back")

    def thread(self, rng):
        while not self.is_over.is_set():
            with self.reading(rng) as (read, found), self.pool.connection(lazy=True) as conn:
                found.append(rng.choice([conn, self.pool]).query_value(*read))

    async def task(self, rng):
        while not self.is_over.is_set():
            with self.reading(rng) as (read, found):
                found.append(await self.pool.aio.query_value(*read))

    async def tasks(self, seed):
        await asyncio.gather(*[self.task(random.Random(seed + n)) for n in range(3)])


def wrong_reads(tmp_path, faults, seed=0, until=None):
    """Returns the kinds of wrong read, and how many reads the standbys have answered. It stops at the kind `until`."""
    rng, shared = random.Random(seed), tmp_path / "acknowledged"
    shared.write_bytes(bytes(4 * WRITERS))
    with contextlib.ExitStack() as stack:
        cluster = stack.enter_context(cluster_of(2))
        pool = stack.enter_context(pqpool.Pool.create(cluster.primary, size=3, standbys=cluster.standbys))
        for key in range(WRITERS):
            writer = stack.enter_context(subprocess.Popen([*PYTHON, "-c", WRITER, cluster.primary, str(key), shared]))
            stack.callback(writer.kill)
        cells = mmap.mmap(stack.enter_context(shared.open("r+b")).fileno(), 0)
        history = History(pool, memoryview(cells).cast("i"))
        readers = [
            in_background(history.thread, random.Random(seed + 10)),
            in_background(asyncio.run, history.tasks(seed)),
        ]
        try:
            eventually(lambda: all(history.seen))
            for fault in faults:
                until_moved(pool)
                if until in history.wrong:
                    break
                for _ in fault(cluster, rng.choice(cluster.standbys)):
                    time.sleep(rng.uniform(0.5, 0.9))
        finally:
            history.is_over.set()
            for reader in readers:
                reader.result()
        return set(history.wrong), pool.stats().statements["standby"]


@pytest.mark.parametrize("seed", range(2))
def test_no_read_is_stale_and_none_goes_back(tmp_path, seed):
    faults = random.Random(seed).sample([pause, delay, commit_asynchronously, commit_synchronously, kill], 5)
    wrong, moved = wrong_reads(tmp_path, [*faults, promote], seed)
    assert (wrong, moved > 20) == (set(), True)


def without_the_position(patch):
    patch(replication.Position, "proof_parameters", lambda self: ("{}", "0", "0"))


def with_the_flushed_position(patch):
    patch(replication, "FETCH", replication.FETCH.replace("wal_insert_lsn", "wal_flush_lsn"))


def without_the_witness(patch):
    patch(replication.Position, "shows", lambda self, committed: True)


def without_the_identity(patch):
    """The witness would catch this too."""
    patch(replication, "why_unsound", lambda proof, position: None)
    without_the_witness(patch)


@pytest.mark.parametrize(
    ("change", "faults", "expected"),
    [
        (without_the_position, [pause] * 9, "stale"),
        (with_the_flushed_position, [commit_asynchronously] * 9, "stale"),
        (without_the_witness, [commit_synchronously] * 9, "went back"),
        (without_the_identity, [promote, lambda *_: [None]], "stale"),
    ],
)
def test_some_do_without_any_one_check(tmp_path, monkeypatch, change, faults, expected):
    change(monkeypatch.setattr)
    assert expected in wrong_reads(tmp_path, faults, until=expected)[0]
