"""Whether costs stay flat as the queue, the pool and the result grow."""

import asyncio
import resource
import sys
import time

import uvloop

import pqpool
from tests.support.helpers import resident_megabytes, run_program


async def per_borrow(url, size, borrowers):
    """CPU µs for a borrow that sends nothing, so that the pool's own work is all that grows."""

    async def borrower():
        for _ in range(200_000 // borrowers):
            async with pool.connection():
                await asyncio.sleep(0)

    async with pqpool.AsyncPool.create(url, size=size, wait=600, warn_wait=None, warn_hold=None) as pool:
        cpu = time.thread_time()
        await asyncio.gather(*[borrower() for _ in range(borrowers)])
        return (time.thread_time() - cpu) / pool.stats().borrows * 1e6


def print_per_row(url, count):
    with pqpool.connect(url) as conn:
        before, started = resident_megabytes(), time.process_time()
        rows = conn.query("select generate_series(1, $1), 'some text', now()", [count])
        took = time.process_time() - started
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1024 if sys.platform == "linux" else 1)
        print(took / len(rows) * 1e9, (peak - before * 2**20) / count)


def measure(url):
    found = {}
    for waiters in (10, 100, 1000, 10_000):
        found[f"CPU µs per borrow, {waiters:,} waiters"] = uvloop.run(per_borrow(url, 8, 8 + waiters))
    for size in (8, 32, 128):
        found[f"CPU µs per borrow, {size} connections"] = uvloop.run(per_borrow(url, size, 256))
    for count in (100_000, 1_000_000):
        printed = run_program(f"from bench.growth import *; print_per_row({str(url)!r}, {count})")
        found[f"CPU ns per row, {count:,} rows"], found[f"peak bytes per row, {count:,} rows"] = map(
            float, printed.split()
        )
    with pqpool.Pool.create(url):
        time.sleep(0.5)
        cpu = time.process_time()
        time.sleep(5)
        found["% of a core for an idle pool"] = (time.process_time() - cpu) / 5 * 100
    return found
