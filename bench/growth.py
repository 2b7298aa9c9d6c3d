"""Whether costs stay flat as the queue, the pool and the result grow."""

import asyncio
import re
import resource
import statistics
import sys
import time
from pathlib import Path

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


def peak_bytes():
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux that one counts the parent's memory too.
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


def print_per_row(url, count):
    with pqpool.connect(url) as conn:
        before, started = resident_megabytes(), time.process_time()
        rows = conn.query("select generate_series(1, $1), 'some text', now()", [count])
        took = time.process_time() - started
        print(took / len(rows) * 1e9, (peak_bytes() - before * 2**20) / count)


def measure(url):
    found = {}
    for waiters in (10, 100, 1000, 10_000):
        found[f"CPU µs per borrow, {waiters:,} waiters"] = uvloop.run(per_borrow(url, 8, 8 + waiters))
    for size in (8, 32, 128):
        found[f"CPU µs per borrow, {size} connections"] = uvloop.run(per_borrow(url, size, 256))
    for count in (100_000, 1_000_000):
        program = f"from bench.growth import *; print_per_row({str(url)!r}, {count})"
        times, sizes = zip(*[map(float, run_program(program).split()) for _ in range(5)], strict=True)
        found[f"CPU ns per row, {count:,} rows"] = statistics.median(times)
        found[f"peak bytes per row, {count:,} rows"] = statistics.median(sizes)
    with pqpool.Pool.create(url):
        time.sleep(0.5)
        cpu = time.process_time()
        time.sleep(5)
        found["% of a core for an idle pool"] = (time.process_time() - cpu) / 5 * 100
    return found
