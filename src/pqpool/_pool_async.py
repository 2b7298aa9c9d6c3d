"""The asyncio face of a pool. `_pool.py` is its twin; the work is done in `_core`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeVar, overload

from pqpool._connect.conninfo import Conninfo
from pqpool._connection import ALL_ROWS, FIRST_ROW, FIRST_VALUE, Params
from pqpool._connection_async import AsyncConnection
from pqpool._core import Borrow, acquire, execute, execute_many, query
from pqpool._io.opening import Opening
from pqpool._options import Limit, PoolKeywords
from pqpool._pool import Pool
from pqpool._pool_base import PoolBase
from pqpool._wire.wire import Result, Row

if TYPE_CHECKING:
    from typing_extensions import Unpack

T = TypeVar("T")


class AsyncPool(PoolBase):
    """A pool for asyncio, on any number of loops. Every connection that it lends has a clean session.

    `wait` overrides, for one borrow, how long to wait for a connection before `PoolTimeout`.
    """

    __slots__ = ()
    __module__ = "pqpool"

    @classmethod
    def create(cls, conninfo: str | Conninfo = "", **options: Unpack[PoolKeywords]) -> Opening[AsyncPool]:
        """Makes a pool and opens `min_size` connections. Await it, or use it in `async with`."""
        pool = cls._unopened(conninfo, options)

        async def opened() -> AsyncPool:
            await pool._lender.open(False)
            return pool

        return Opening(opened())

    @property
    def sync(self) -> Pool:
        """The same connections and the same queue, for threads."""
        return self._twin(Pool)

    def connection(self, wait: Limit = ...) -> AbstractAsyncContextManager[AsyncConnection]:
        """A block that borrows a connection, in autocommit, and gives it back however the block ends."""
        return Borrow(self._lender, AsyncConnection, False, wait)

    def transaction(
        self,
        isolation: str | None = None,
        read_only: bool | None = None,
        deferrable: bool | None = None,
        wait: Limit = ...,
    ) -> AbstractAsyncContextManager[AsyncConnection]:
        """A block that borrows a connection for one transaction."""
        return Borrow(self._lender, AsyncConnection, False, wait, (isolation, read_only, deferrable))

    async def use(self, fn: Callable[[AsyncConnection], Awaitable[T]], wait: Limit = ...) -> T:
        """Awaits `fn` with a borrowed connection, and returns its value."""
        async with self.connection(wait) as conn:
            return await fn(conn)

    def acquire(self, wait: Limit = ...) -> Opening[AsyncConnection]:
        """Borrows a connection. Await it and `release` it, or use it in `async with`."""
        return Opening(acquire(self._lender, AsyncConnection, False, wait))

    @overload
    async def query(
        self,
        sql: str,
        params: Params = (),
        *,
        into: None = None,
        timeout: Limit = ...,
        cache: bool = True,
        wait: Limit = ...,
    ) -> Result[Row]: ...
    @overload
    async def query(
        self,
        sql: str,
        params: Params = (),
        *,
        into: Callable[..., T],
        timeout: Limit = ...,
        cache: bool = True,
        wait: Limit = ...,
    ) -> Result[T]: ...
    async def query(
        self,
        sql: str,
        params: Params = (),
        *,
        into: Any = None,
        timeout: Limit = ...,
        cache: bool = True,
        wait: Limit = ...,
    ) -> Any:
        """The connection's `query`, on a borrow of its own."""
        return await query(self._lender, False, sql, params, wait, timeout, cache, ALL_ROWS, into)

    @overload
    async def query_one(
        self,
        sql: str,
        params: Params = (),
        *,
        into: None = None,
        timeout: Limit = ...,
        cache: bool = True,
        wait: Limit = ...,
    ) -> Row | None: ...
    @overload
    async def query_one(
        self,
        sql: str,
        params: Params = (),
        *,
        into: Callable[..., T],
        timeout: Limit = ...,
        cache: bool = True,
        wait: Limit = ...,
    ) -> T | None: ...
    async def query_one(
        self,
        sql: str,
        params: Params = (),
        *,
        into: Any = None,
        timeout: Limit = ...,
        cache: bool = True,
        wait: Limit = ...,
    ) -> Any:
        """The connection's `query_one`, on a borrow of its own."""
        return await query(self._lender, False, sql, params, wait, timeout, cache, FIRST_ROW, into)

    async def query_value(
        self, sql: str, params: Params = (), *, timeout: Limit = ..., cache: bool = True, wait: Limit = ...
    ) -> Any:
        """The connection's `query_value`, on a borrow of its own."""
        return await query(self._lender, False, sql, params, wait, timeout, cache, FIRST_VALUE, None)

    async def execute(
        self, sql: str, params: Params = (), *, timeout: Limit = ..., cache: bool = True, wait: Limit = ...
    ) -> Result[Row]:
        """The connection's `execute`, on a borrow of its own."""
        return await execute(self._lender, False, sql, params, wait, timeout, cache)

    async def execute_many(
        self, sql: str, rows: Iterable[Params], *, timeout: Limit = ..., cache: bool = True, wait: Limit = ...
    ) -> Result[Row]:
        """The connection's `execute_many`, on a borrow of its own."""
        return await execute_many(self._lender, False, sql, rows, wait, timeout, cache)

    async def close(self, wait: float | timedelta | None = 0) -> None:
        """Closes idle connections now, and borrowed ones when they come back, for which it can `wait`."""
        await self._lender.close_gracefully(False, wait)

    async def __aenter__(self) -> AsyncPool:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._lender.close()
