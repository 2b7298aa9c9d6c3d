"""Lets one call be used both as `await f()` and as `async with f()`."""

from __future__ import annotations

from collections.abc import Coroutine, Generator
from contextlib import AbstractAsyncContextManager
from typing import Any, TypeVar

T = TypeVar("T", bound="AbstractAsyncContextManager[Any, None]")


class Opening(Coroutine[Any, Any, T]):
    """A coroutine that makes a resource, and an async context manager that also closes it."""

    def __init__(self, coroutine: Coroutine[Any, Any, T]) -> None:
        self._coroutine = coroutine

    def __await__(self) -> Generator[Any, None, T]:
        return self._coroutine.__await__()

    def send(self, value: Any) -> Any:
        return self._coroutine.send(value)

    def throw(self, *exception: Any) -> Any:
        return self._coroutine.throw(*exception)

    def close(self) -> None:
        self._coroutine.close()

    async def __aenter__(self) -> T:
        self._resource = await self._coroutine
        return self._resource

    async def __aexit__(self, *exception: Any) -> None:
        await self._resource.__aexit__(*exception)
