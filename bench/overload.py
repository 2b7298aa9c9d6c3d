"""A spike of arrivals with deadlines, and calls that time out, over TLS and SCRAM at 2 ms."""

import asyncio
import contextlib
import itertools
import random
import time
from concurrent.futures import ThreadPoolExecutor

import asyncpg
import psycopg_pool
import uvloop

import pqpool
from bench.contenders.base import SIZE

DEADLINE, QUERY_TIME = 0.25, 0.01
PHASES = ((2, 0.75), (2, 1.5), (3, 0.75))  # seconds, and arrivals as a share of capacity
BUCKET = 0.25
CALLS, TIMEOUT, SLOW_SHARE = 3000, 0.02, 0.05
SLEEP = "select pg_sleep($1::float8)"
clock = time.monotonic


@contextlib.asynccontextmanager
async def our_tasks(url):
    async with await pqpool.AsyncPool.create(url, size=SIZE) as pool:
        yield lambda seconds, deadline: asyncio.wait_for(pool.execute(SLEEP, [seconds]), deadline - clock())


@contextlib.asynccontextmanager
async def our_threads(url):
    def call(seconds, deadline):
        with pool.connection(wait=max(0, deadline - clock())) as conn:
            conn.execute(SLEEP, [seconds], timeout=max(1e-6, deadline - clock()))

    with pqpool.Pool.create(url, size=SIZE) as pool, ThreadPoolExecutor(400) as threads:
        yield lambda *arguments: asyncio.wrap_future(threads.submit(call, *arguments))


@contextlib.asynccontextmanager
async def asyncpg_tasks(url):
    async with asyncpg.create_pool(url, min_size=SIZE, max_size=SIZE) as pool:
        yield lambda seconds, deadline: asyncio.wait_for(pool.execute(SLEEP, seconds), deadline - clock())


@contextlib.asynccontextmanager
async def psycopg_tasks(url):
    async def call(seconds):
        async with pool.connection() as conn:
            await conn.execute(SLEEP.replace("$1", "%s"), [seconds])

    async with psycopg_pool.AsyncConnectionPool(url, min_size=SIZE, kwargs={"autocommit": True}, open=False) as pool:
        await pool.wait()
        yield lambda seconds, deadline: asyncio.wait_for(call(seconds), deadline - clock())


POOLS = {
    "pqpool, uvloop": our_tasks,
    "pqpool, threads": our_threads,
    "asyncpg": asyncpg_tasks,
    "psycopg_pool, autocommit": psycopg_tasks,
}


async def is_in_time(call, seconds, deadline):
    try:
        await call(seconds, deadline)
    except (asyncio.TimeoutError, pqpool.PoolTimeout, pqpool.QueryTimeout):
        return False
    return clock() <= deadline


async def in_a_closed_loop(call, callers, calls):
    """Seconds for all the calls, each of which is a duration and a timeout."""

    async def caller():
        for seconds, timeout in calls:
            await is_in_time(call, seconds, clock() + timeout)

    started, calls = clock(), iter(calls)
    await asyncio.gather(*[caller() for _ in range(callers)])
    return clock() - started


async def spike(call, capacity):
    """For each bucket of time, the work completed in time and the work that arrived, as shares of capacity."""

    async def arrival(due):
        if await is_in_time(call, QUERY_TIME, start + due + DEADLINE):
            completed.append(clock() - start)

    rng, moments, end = random.Random(0), [0.0], 0
    for seconds, load in PHASES:
        end += seconds
        while moments[-1] < end:
            moments.append(moments[-1] + rng.expovariate(load * capacity))
    completed, running, start = [], [], clock()
    for due in moments:
        if (pause := start + due - clock()) > 0:
            await asyncio.sleep(pause)
        running.append(asyncio.create_task(arrival(due)))
    await asyncio.gather(*running)
    buckets = range(int(end / BUCKET))
    return [
        [sum(moment // BUCKET == bucket for moment in series) / BUCKET / capacity for bucket in buckets]
        for series in (completed, moments)
    ]


async def _measure(url):
    rates, found = [], {}
    for opened in POOLS.values():
        async with opened(url) as call:
            rates.append(600 / await in_a_closed_loop(call, 2 * SIZE, [(QUERY_TIME, 10)] * 600))
    for name, opened in POOLS.items():
        async with opened(url) as call:
            rng = random.Random(0)
            calls = [(1.0 if rng.random() < SLOW_SHARE else 0.0, TIMEOUT) for _ in range(CALLS)]
            with_timeouts = await in_a_closed_loop(call, SIZE, calls)
            completed, arrived = await spike(call, max(rates))
            found[name] = {"completed": completed, "with_timeouts": with_timeouts}
    return {"capacity": max(rates), "arrived": arrived, "pools": found}


def measure(url):
    """Capacity is the highest rate that any of the pools reaches without deadlines."""
    return uvloop.run(_measure(url))


def rows(run):
    def mean(series, start, end):
        part = series[int(start / BUCKET) : int(end / BUCKET)]
        return sum(part) / len(part)

    begins, ends, over = itertools.accumulate(seconds for seconds, _ in PHASES)
    header = ["Pool", "In the spike, of capacity", "The second after, of arrivals", "Later, of arrivals"]
    return [*header, f"{CALLS:,} calls of which {SLOW_SHARE:.0%} time out, s"], [
        [
            name,
            f"{mean(pool['completed'], begins, ends):.0%}",
            *(
                f"{mean(pool['completed'], *span) / mean(run['arrived'], *span):.0%}"
                for span in ((ends, ends + 1), (ends + 1, over))
            ),
            f"{pool['with_timeouts']:.2f}",
        ]
        for name, pool in run["pools"].items()
    ]


def draw(run, axes):
    times = [(bucket + 0.5) * BUCKET for bucket in range(len(run["arrived"]))]
    axes.fill_between(times, [100 * share for share in run["arrived"]], color="#e8eaed", label="arrivals")
    for name, pool in run["pools"].items():
        axes.plot(times, [100 * share for share in pool["completed"]], label=name)
    axes.set(title="Work completed within 250 ms", xlabel="seconds", ylabel="% of capacity", ylim=(0, None))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
