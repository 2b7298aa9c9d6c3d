"""A Prometheus collector for pools."""

from __future__ import annotations

from collections.abc import Iterator

from prometheus_client import Histogram
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

import pqpool
from pqpool.driver import DURATION_BUCKETS

__all__ = ["PoolCollector"]

GAUGES = {
    "size": "The most connections that the pool holds.",
    "open": "Connections that are open.",
    "idle": "Connections that are open and not borrowed.",
    "in_use": "Connections that are borrowed.",
    "waiting": "Borrowers that are waiting for a connection.",
    "abandoned": "Backends that may still be running a statement that was given up.",
    "overloaded": "1 while the newest waiter is served first.",
}
COUNTERS = {
    "borrows": "Connections lent.",
    "timeouts": "Borrows that got PoolTimeout.",
    "connects": "Connections opened.",
    "connect_failures": "Attempts to open a connection that failed.",
}


class _Timing(pqpool.Observer):
    def __init__(self, wait: Histogram, hold: Histogram) -> None:
        self._wait = wait
        self._hold = hold

    def borrowed(self, waited: float) -> None:
        self._wait.observe(waited)

    def given_back(self, held: float) -> None:
        self._hold.observe(held)


class PoolCollector(Collector):
    """Reports pools, each under the label `pool`. Register one for all: `REGISTRY.register(PoolCollector(pool))`."""

    def __init__(self, *pools: pqpool.Pool | pqpool.AsyncPool) -> None:
        def histogram(name: str, meaning: str) -> Histogram:
            return Histogram(f"pqpool_{name}_seconds", meaning, ["pool"], buckets=DURATION_BUCKETS, registry=None)

        self._pools: dict[str, pqpool.Pool | pqpool.AsyncPool] = {}
        self._wait = histogram("wait", "How long borrowers waited for a connection.")
        self._hold = histogram("hold", "How long borrowers kept a connection.")
        for pool in pools:
            self.add(pool)

    def add(self, pool: pqpool.Pool | pqpool.AsyncPool) -> None:
        """Reports one more pool. It may take the name of one that has been closed."""
        if pool.name in self._pools and not self._pools[pool.name].closed:
            raise ValueError(f"a pool named {pool.name!r} is being reported already")
        self._pools[pool.name] = pool
        pool.add_observer(_Timing(self._wait.labels(pool.name), self._hold.labels(pool.name)))

    def collect(self) -> Iterator[Metric]:
        """The current samples."""
        snapshots = {name: pool.stats() for name, pool in list(self._pools.items())}
        for kind, fields in ((GaugeMetricFamily, GAUGES), (CounterMetricFamily, COUNTERS)):
            for field, meaning in fields.items():
                family = kind(f"pqpool_{field}", meaning, labels=["pool"])
                for name, stats in snapshots.items():
                    family.add_metric([name], getattr(stats, field))
                yield family
        discards = CounterMetricFamily("pqpool_discards", "Connections given up.", labels=["pool", "reason"])
        for name, stats in snapshots.items():
            for reason, count in stats.discards.items():
                discards.add_metric([name, reason], count)
        yield discards
        yield from self._wait.collect()
        yield from self._hold.collect()
