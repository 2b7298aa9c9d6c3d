"""Lookups and inserts from many callers, against the fastest peer at each."""

from dataclasses import replace

from bench import contenders
from bench.cache import Asyncpg, Case, Tasks, Threads
from bench.contenders.statements import EVENT
from bench.workloads import DATA, WORKLOADS, Workload

# It needs Python 3.13. Without it, the rows against it compare with asyncpg, and have no target.
Fastest = contenders.Fastpg if contenders.HAS_FASTPG else Asyncpg


def data():
    yield DATA
    yield "alter function pg_sleep(float8) stable"  # so that a sleep is a plain read, and could be packed


class Grouping(Tasks):
    name = f"{Tasks.name}, group=True"

    async def insert(self, values):
        await self.pool.execute(EVENT, values, group=True)


class GroupingThreads(Threads):
    name = f"{Threads.name}, group=True"

    def insert(self, values):
        self.pool.execute(EVENT, values, group=True)


def against_the_fastest(measure, ours, limit):
    return measure, ours, Fastest, limit if contenders.HAS_FASTPG else None


def lookups(callers):
    return replace(WORKLOADS["lookups"], title=f"a lookup by key, {callers} at a time", callers=callers, warm_up=2000)


INSERTS = replace(WORKLOADS["inserts"], title="an insert, 32 at a time, with fsync on", warm_up=500)
SLEEPS = Workload(
    "8 reads that each sleep 5 ms", "read", 8, lambda _: ("select from pg_sleep(0.005)", [], None), lambda _, rows: rows
)
ON_LOOPBACK = {
    "one": Case(lookups(1), (against_the_fastest("time", Tasks, None), ("time", Tasks, Asyncpg, None))),
    "eight": Case(lookups(8), (against_the_fastest("time", Tasks, 0.75), ("time", Threads, Asyncpg, None))),
    "many": Case(
        lookups(32),
        (
            against_the_fastest("time", Tasks, 0.5),
            against_the_fastest("server", Tasks, 0.5),
            ("time", Threads, Asyncpg, 0.4),
        ),
    ),
    "grouped": Case(
        INSERTS,
        (
            against_the_fastest("time", Grouping, 0.4),
            ("time", GroupingThreads, Asyncpg, None),
            ("time", Tasks, Asyncpg, None),
        ),
        is_durable=True,
    ),
}
CASES = {
    **ON_LOOPBACK,
    "pooled": Case(lookups(32), (against_the_fastest("time", Tasks, 0.8),), network="pooled"),
    "sleeps": Case(SLEEPS, (("time", Tasks, Asyncpg, 1.05),)),
    **{f"{name}_1ms": case.at_a_distance() for name, case in ON_LOOPBACK.items()},
}
