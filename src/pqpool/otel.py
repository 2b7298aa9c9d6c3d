"""Spans and pool metrics for OpenTelemetry, under its semantic conventions for database clients."""

from __future__ import annotations

import re
import time
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from opentelemetry import metrics, trace
from opentelemetry.metrics import CallbackOptions, Observation

import pqpool
from pqpool import _adapting, driver

__all__ = ["instrument"]

POOL_NAME = "db.client.connection.pool.name"
_NAME = r'(?:[^\W\d][\w$]*|"[^"]+")'
TOKENS = re.compile(rf"{_NAME}(?:\.{_NAME})*|\S").findall
OPERATIONS = {"select", "insert", "update", "delete", "merge"}
BEFORE_TARGET = {"from", "join", "into", "update", "call"}
NO_TARGETS = {"set", "skip", "of", "nowait", "lateral", "only", "stdin"}
LONGEST_SUMMARY = 255
MOST_SUMMARIES = 500  # in one pool's metrics. Names can be made up as a program runs, and each makes a time series

_observers: weakref.WeakSet[_Tracing] = weakref.WeakSet()
_providers_with_gauges: weakref.WeakSet[metrics.MeterProvider] = weakref.WeakSet()


def instrument(
    pool: pqpool.Pool | pqpool.AsyncPool,
    tracer_provider: trace.TracerProvider | None = None,
    meter_provider: metrics.MeterProvider | None = None,
) -> pqpool.Observer:
    """Reports a span for each statement, and the pool's metrics. Parameters are left out, and literals become `?`.

    Args:
        pool: The pool.
        tracer_provider: By default, the global one.
        meter_provider: By default, the global one.

    Returns:
        The observer that does it. Pass it to the pool's `remove_observer` to stop.
    """
    meter = metrics.get_meter("pqpool", pqpool.__version__, meter_provider)
    observer = _Tracing(pool, trace.get_tracer("pqpool", pqpool.__version__, tracer_provider), meter, meter_provider)
    if observer.provider() not in _providers_with_gauges:
        _providers_with_gauges.add(observer.provider())
        _add_gauges(meter, observer.provider)
    _observers.add(observer)
    pool.add_observer(observer)
    return observer


def _add_gauges(meter: metrics.Meter, provider: Callable[[], metrics.MeterProvider | None]) -> None:
    """The SDK keeps only the first callback for an instrument's name, so each serves all the pools of its provider."""

    def observed(read: Callable[[driver.AnyPool], Mapping[str, int]], label: str = "") -> list[metrics.CallbackT]:
        def callback(options: CallbackOptions) -> Iterator[Observation]:
            for observer in [observer for observer in _observers.copy() if observer.provider() is provider()]:
                pool = observer.pool()
                if pool is not None and not pool.closed and observer in _adapting.observers_of(pool):
                    for key, value in read(pool).items():
                        yield Observation(value, observer.of_pool | ({label: key} if label else {}))

        return [callback]

    def stat(field: str) -> list[metrics.CallbackT]:
        return observed(lambda pool: {"": int(getattr(pool.stats(), field))})

    def by_state(pool: driver.AnyPool) -> dict[str, int]:
        return {"idle": (stats := pool.stats()).idle, "used": stats.in_use}

    gauge, counter = meter.create_observable_up_down_counter, meter.create_observable_counter
    gauge("db.client.connection.count", observed(by_state, "db.client.connection.state"), "{connection}")
    gauge("db.client.connection.max", stat("size"), "{connection}")
    gauge(
        "db.client.connection.idle.min",
        observed(lambda pool: {"": _adapting.options_of(pool).min_size}),
        "{connection}",
    )
    gauge("db.client.connection.pending_requests", stat("waiting"), "{request}")
    # The conventions have no names for these.
    gauge("pqpool.abandoned", stat("abandoned"), "{connection}")
    gauge("pqpool.overloaded", stat("overloaded"), "{pool}")
    counter("pqpool.resets", stat("resets"), "{reset}")
    counter("pqpool.statements", observed(lambda pool: pool.stats().statements, "pqpool.kind"), "{statement}")


@_adapting.bounded_cache(4, lambda start: 2 * len(start))
def _summary(start: str) -> str:
    """The operations and their targets, as in `INSERT orders SELECT carts`."""
    parts: list[str] = []
    has_operation = [False]  # in each open bracket. Without one, a FROM is that of FETCH, extract() or the like
    before = previous = ";"
    for token in TOKENS(start):
        word, is_name = token.lower(), token[0].isidentifier() or token[0] == '"'
        if word == "(":
            has_operation.append(False)
            if previous == ";":
                continue
        elif word == ")":
            has_operation = has_operation[:-1] or [False]
        elif (previous == ";" and word.isalpha()) or (word in OPERATIONS and previous not in ("for", "key")):
            parts.append(word.upper())
            has_operation[-1] = word in OPERATIONS
        elif is_name and previous in BEFORE_TARGET and word not in NO_TARGETS:
            is_target = previous != "from" or (has_operation[-1] and before != "distinct")
            parts += [token] * is_target
        before, previous = previous, word
    summary = " ".join(parts)
    return summary if len(summary) <= LONGEST_SUMMARY else summary[: LONGEST_SUMMARY + 1].rpartition(" ")[0]


class _Tracing(pqpool.Observer):
    def __init__(
        self, pool: driver.AnyPool, tracer: trace.Tracer, meter: metrics.Meter, provider: metrics.MeterProvider | None
    ) -> None:
        def histogram(name: str) -> metrics.Histogram:
            return meter.create_histogram(
                f"db.client.{name}", "s", explicit_bucket_boundaries_advisory=_adapting.DURATION_BUCKETS
            )

        self.pool = weakref.ref(pool)
        # The global provider is looked up each time, as it may be set later.
        self.provider: Callable[[], Any] = metrics.get_meter_provider if provider is None else weakref.ref(provider)
        self._summaries: set[str] = set()
        self.of_pool = {POOL_NAME: pool.name}
        self._tracer = tracer
        self._operation_duration = histogram("operation.duration")
        self._wait_time = histogram("connection.wait_time")
        self._use_time = histogram("connection.use_time")
        self._create_time = histogram("connection.create_time")
        self._timeouts = meter.create_counter("db.client.connection.timeouts", "{timeout}")

    def borrowed(self, waited: float) -> None:
        self._wait_time.record(waited, self.of_pool)

    def timed_out(self, waited: float) -> None:
        self._timeouts.add(1, self.of_pool)

    def given_back(self, held: float) -> None:
        self._use_time.record(held, self.of_pool)

    def connected(self, took: float, error: BaseException | None) -> None:
        if error is None:
            self._create_time.record(took, self.of_pool)

    def queried(self, sql: str, took: float, error: BaseException | None) -> None:
        ended = time.time_ns()
        text = driver.statement_for(sql).without_literals
        attributes: dict[str, str | int] = {"db.system.name": "postgresql"}
        address, batch_size = driver.query_details()
        if address:
            attributes |= zip(("server.address", "server.port", "db.namespace"), address, strict=True)
        if summary := _summary(text[:4096]):
            attributes["db.query.summary"] = summary
        if error is not None:
            # Not its message, which can quote a parameter.
            sqlstate = error.sqlstate if isinstance(error, pqpool.DatabaseError) else None
            attributes["error.type"] = sqlstate or type(error).__qualname__
            if sqlstate:
                attributes["db.response.status_code"] = sqlstate
        if len(self._summaries) < MOST_SUMMARIES:
            self._summaries.add(summary)
        is_listed = summary in self._summaries or not summary
        self._operation_duration.record(took, attributes if is_listed else attributes | {"db.query.summary": "other"})
        if batch_size > 1:
            attributes["db.operation.batch.size"] = batch_size
        span = self._tracer.start_span(
            summary or str(attributes.get("db.namespace", "postgresql")),
            kind=trace.SpanKind.CLIENT,
            attributes=attributes | {"db.query.text": text},
            start_time=ended - int(took * 1e9),
        )
        if error is not None:
            span.set_status(trace.StatusCode.ERROR, type(error).__qualname__)
        span.end(ended)
