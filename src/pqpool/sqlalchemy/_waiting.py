"""Awaiting from SQLAlchemy's greenlets. Much of our work never waits, and then needs no switch to the loop's."""

from __future__ import annotations

import types
from collections.abc import Callable, Coroutine, Generator
from typing import Any, TypeVar

from sqlalchemy.util import await_only
from sqlalchemy.util.concurrency import in_greenlet

T = TypeVar("T")


def await_eagerly(
    work: Coroutine[Any, Any, T], around: Callable[[Coroutine[Any, Any, T]], Coroutine[Any, Any, T]] | None = None
) -> T:
    """Like `await_only`. If the work has to wait, what is left of it is passed through `around`."""
    if not in_greenlet():
        return await_only(work)  # which raises SQLAlchemy's own error, before anything is sent
    try:
        awaited = work.send(None)
    except StopIteration as end:
        value: T = end.value
        return value
    rest = _rest_of(work, awaited)
    return await_only(rest if around is None else around(rest))


async def _rest_of(work: Coroutine[Any, Any, T], awaited: Any) -> T:
    return await _go_on(work, awaited)


@types.coroutine
def _go_on(work: Coroutine[Any, Any, T], awaited: Any) -> Generator[Any, None, T]:
    try:
        while True:
            try:
                yield awaited
            except BaseException as error:
                awaited = work.throw(error)
            else:
                awaited = work.send(None)
    except StopIteration as end:
        value: T = end.value
        return value
