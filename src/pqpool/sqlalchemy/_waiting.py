"""Awaiting from SQLAlchemy's greenlets. Much of our work never waits, and then needs no switch to the loop's."""

from __future__ import annotations

from collections.abc import Coroutine
from typing import Any, TypeVar

from sqlalchemy.util import await_only
from sqlalchemy.util.concurrency import in_greenlet

from pqpool.driver import start

T = TypeVar("T")


def await_eagerly(work: Coroutine[Any, Any, T]) -> T:
    """Like `await_only`, but it switches greenlets only if the work has to wait."""
    if not in_greenlet():
        return await_only(work)  # which raises SQLAlchemy's own error, before anything is sent
    value, rest = start(work)
    return value if rest is None else await_only(rest)
