"""A Prometheus collector for pools."""

from __future__ import annotations

import collections
import functools
import os
import threading
import time
import weakref
from collections.abc import Iterator

from prometheus_client import REGISTRY, Counter, Gauge, Histogram
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

import pqpool
from pqpool._adapting import DURATION_BUCKETS
from pqpool.driver import AnyPool

__all__ = ["PoolCollector", "register"]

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
RESETS = "Borrows that were followed by a reset."
# These have a second label. Each has its label's name, and its meaning.
BY_LABEL = {
    "discards": ("reason", "Connections given up."),
    "statements": ("kind", "Callers' statements. The kinds overlap, and `all` is the total."),
}
GAUGE_INTERVAL = 1.0

# prometheus_client has a lock for its files, which a fork must not find held by a thread of ours.
_writing = threading.RLock()
os.register_at_fork(before=_writing.acquire, after_in_parent=_writing.release, after_in_child=_writing.release)


class _Timing(pqpool.Observer):
    def __init__(self, wait: Histogram, hold: Histogram) -> None:
        self._wait = wait
        self._hold = hold

    def borrowed(self, waited: float) -> None:
        self._wait.observe(waited)

    def given_back(self, held: float) -> None:
        self._hold.observe(held)


class _Worker(pqpool.Observer):
    """Keeps one process's share of a pool's numbers in the files that all workers are scraped from."""

    def __init__(self, pool: AnyPool) -> None:
        self._pool = weakref.ref(pool)
        self._name = pool.name
        self._counters = {
            field: Counter(f"pqpool_{field}", meaning, ["pool"], registry=None).labels(pool.name)
            for field, meaning in COUNTERS.items()
        }
        self._discards, self._statements = (
            Counter(f"pqpool_{field}", meaning, ["pool", label], registry=None)
            for field, (label, meaning) in BY_LABEL.items()
        )
        self._resets = Counter("pqpool_resets", RESETS, ["pool"], registry=None).labels(pool.name)
        self._gauges = {
            field: Gauge(f"pqpool_{field}", meaning, ["pool"], registry=None, multiprocess_mode="livesum")
            for field, meaning in GAUGES.items()
        }
        self._pid = 0
        stats = pool.stats()
        for field, counter in self._counters.items():
            counter.inc(getattr(stats, field))
        for reason, count in stats.discards.items():
            self._discards.labels(self._name, reason).inc(count)
        if stats.open:
            self._start()

    def borrowed(self, waited: float) -> None:
        self._counters["borrows"].inc()
        if self._pid != os.getpid():
            self._start()

    def timed_out(self, waited: float) -> None:
        self._counters["timeouts"].inc()
        self._start()

    def connected(self, took: float, error: BaseException | None) -> None:
        with _writing:
            self._counters["connects" if error is None else "connect_failures"].inc()

    def discarded(self, reason: str) -> None:
        with _writing:
            self._discards.labels(self._name, reason).inc()

    def _start(self) -> None:
        """Only where the pool is used, so that a parent that merely made it adds nothing to the gauges."""
        with _writing:
            was_started, self._pid = self._pid == os.getpid(), os.getpid()
        if not was_started:
            threading.Thread(target=self._keep_up, name=f"pqpool-{self._name}-gauges", daemon=True).start()

    def _keep_up(self) -> None:
        """Copies the numbers that no event tells of."""
        shown: dict[str, int] = collections.Counter()
        while True:
            stats = self._stats()
            with _writing:
                for field, gauge in self._gauges.items():  # by the change, as a successor may have the same name
                    value = getattr(stats, field, 0)
                    gauge.labels(self._name).inc(value - shown[field])
                    shown[field] = value
                if stats is None:
                    self._pid = 0  # an engine's pool opens again
                    return
                for kind, count in {**stats.statements, "resets": stats.resets}.items():
                    counter = self._resets if kind == "resets" else self._statements.labels(self._name, kind)
                    counter.inc(max(0, count - shown[kind]))
                    shown[kind] = count
            time.sleep(GAUGE_INTERVAL)

    def _stats(self) -> pqpool.Stats | None:
        pool = self._pool()
        return None if pool is None or pool.closed else pool.stats()


class PoolCollector(Collector):
    """Reports pools, each under the label `pool`. Register one for all: `REGISTRY.register(PoolCollector(pool))`.

    In prometheus_client's multiprocess mode, it is `MultiProcessCollector` that reports them, summed over the workers.
    """

    def __init__(self, *pools: AnyPool) -> None:
        def histogram(name: str, meaning: str) -> Histogram:
            return Histogram(f"pqpool_{name}_seconds", meaning, ["pool"], buckets=DURATION_BUCKETS, registry=None)

        self._is_multiprocess = "PROMETHEUS_MULTIPROC_DIR" in os.environ
        self._pools: dict[str, AnyPool] = {}
        self._wait = histogram("wait", "How long borrowers waited for a connection.")
        self._hold = histogram("hold", "How long borrowers kept a connection.")
        for pool in pools:
            self.add(pool)

    def add(self, pool: AnyPool) -> None:
        """Reports one more pool.

        Args:
            pool: The pool. It may have the name of one that has been closed.

        Raises:
            ValueError: An open pool of that name is being reported already.
        """
        if pool.name in self._pools and not self._pools[pool.name].closed:
            raise ValueError(f"a pool named {pool.name!r} is being reported already")
        self._pools[pool.name] = pool
        pool.add_observer(_Timing(self._wait.labels(pool.name), self._hold.labels(pool.name)))
        if self._is_multiprocess:
            pool.add_observer(_Worker(pool))

    def collect(self) -> Iterator[Metric]:
        """The current samples."""
        if self._is_multiprocess:
            return
        snapshots = {name: pool.stats() for name, pool in list(self._pools.items())}
        for kind, fields in ((GaugeMetricFamily, GAUGES), (CounterMetricFamily, COUNTERS | {"resets": RESETS})):
            for field, meaning in fields.items():
                family = kind(f"pqpool_{field}", meaning, labels=["pool"])
                for name, stats in snapshots.items():
                    family.add_metric([name], getattr(stats, field))
                yield family
        for field, (label, meaning) in BY_LABEL.items():
            family = CounterMetricFamily(f"pqpool_{field}", meaning, labels=["pool", label])
            for name, stats in snapshots.items():
                for value, count in getattr(stats, field).items():
                    family.add_metric([name, value], count)
            yield family
        yield from self._wait.collect()
        yield from self._hold.collect()


def register(pool: AnyPool) -> None:
    """Reports a pool through prometheus_client's default registry.

    Args:
        pool: The pool. It may have the name of one that has been closed.
    """
    with _writing:
        _default_collector().add(pool)


@functools.cache
def _default_collector() -> PoolCollector:
    collector = PoolCollector()
    REGISTRY.register(collector)
    return collector
