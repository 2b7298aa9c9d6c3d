"""A hook for tracing and metrics, since Django's pools are made at their first use, and may be replaced."""

from __future__ import annotations

import logging
import sys
import weakref
from collections.abc import Callable

import pqpool

NO_SPANS = (
    "OpenTelemetry's instrumentor for psycopg sees no query of pqpool's. For spans, call"
    " pqpool.django.for_each_pool(pqpool.otel.instrument)"
)

_functions: list[Callable[[pqpool.Pool], object]] = []
_pools: weakref.WeakSet[pqpool.Pool] = weakref.WeakSet()


def for_each_pool(function: Callable[[pqpool.Pool], object]) -> None:
    """Calls a function with each of Django's pools: with those that are open now, and with each new one.

    Args:
        function: For example `pqpool.otel.instrument` or `pqpool.prometheus.register`. Giving it again does nothing.
    """
    if function not in _functions:
        _functions.append(function)
        for pool in list(_pools):
            function(pool)


def note_pool(pool: pqpool.Pool) -> None:
    if pool in _pools:
        return
    _pools.add(pool)
    for function in _functions:
        function(pool)
    if misses_spans():
        logging.getLogger("pqpool.django").warning(NO_SPANS)


def misses_spans() -> bool:
    module = sys.modules.get("opentelemetry.instrumentation.psycopg")
    is_expected = module is not None and module.PsycopgInstrumentor().is_instrumented_by_opentelemetry
    return is_expected and "pqpool.otel" not in sys.modules
