"""Lets one call be used both as `await f()` and as `async with f()`."""

from __future__ import annotations

import asyncio
import weakref
from collections.abc import Coroutine, Generator
from contextlib import AbstractAsyncContextManager
from typing import Any, TypeVar

T = TypeVar("T", bound="AbstractAsyncContextManager[Any, None]")


class Opening(Coroutine[Any, Any, T]):
    """A coroutine that makes a resource, and an async context manager that also closes it."""

    def __init__(self, coroutine: Coroutine[Any, Any, T]) -> None:
        self._coroutine = coroutine
        self._task: weakref.ref[asyncio.Task[Any]] | None = None

    def _claimed(self) -> Coroutine[Any, Any, T]:
        """The coroutine, for the first task that drives it. A second task would take over the first one's wait."""
        if (task := asyncio.current_task()) is not None:
            self._task = self._task or weakref.ref(task)
            if self._task() is not task:
                raise RuntimeError("another task awaits this already; to share it, wrap it in asyncio.create_task()")
        return self._coroutine

    def __await__(self) -> Generator[Any, None, T]:
        return self._claimed().__await__()

    def send(self, value: Any) -> Any:
        return self._claimed().send(value)

    def throw(self, *exception: Any) -> Any:
        return self._claimed().throw(*exception)

    def close(self) -> None:
        self._coroutine.close()

    async def __aenter__(self) -> T:
        self._resource = await self._claimed()
        return self._resource

    async def __aexit__(self, *exception: Any) -> None:
        await self._resource.__aexit__(*exception)
