"""The asyncio face of a pool. `_pool.py` is its twin; the work is done in `_core`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeVar, overload

from pqpool._client.client import diagnose
from pqpool._connect.connector import ConninfoSource
from pqpool._connection import ALL_ROWS, FIRST_ROW, FIRST_VALUE
from pqpool._connection_async import AsyncConnection
from pqpool._core import Borrow, acquire, execute, execute_many, query, transact
from pqpool._io.opening import Opening
from pqpool._listener import AsyncListener, open_listener
from pqpool._options import Isolation, Limit, Params, PoolKeywords, Settings, ShortcutKeywords
from pqpool._pool import Pool
from pqpool._pool_base import PoolBase
from pqpool._stats import Diagnosis
from pqpool._wire.wire import Result, Row

if TYPE_CHECKING:
    from typing_extensions import Unpack

T = TypeVar("T")


class AsyncPool(PoolBase):
    """A pool for asyncio, on any number of loops. Every connection that it lends has a clean session.

    `wait` overrides, for one borrow, how long to wait for a connection before `PoolTimeout`. `settings` are
    server settings for that borrow alone. A `lazy` borrow holds no connection until a statement needs one.
    """

    __slots__ = ()
    __module__ = "pqpool"

    @classmethod
    def create(cls, conninfo: ConninfoSource = "", **options: Unpack[PoolKeywords]) -> Opening[AsyncPool]:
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

    def connection(
        self, wait: Limit = ..., *, settings: Settings = None, lazy: bool = False
    ) -> AbstractAsyncContextManager[AsyncConnection]:
        """A block that borrows a connection, in autocommit, and gives it back however the block ends."""
        return Borrow(self._lender, AsyncConnection, False, wait, settings, lazy)

    def transaction(
        self,
        isolation: Isolation | None = None,
        read_only: bool | None = None,
        deferrable: bool | None = None,
        wait: Limit = ...,
        *,
        settings: Settings = None,
        lazy: bool = False,
    ) -> AbstractAsyncContextManager[AsyncConnection]:
        """A block that borrows a connection for one transaction."""
        return Borrow(self._lender, AsyncConnection, False, wait, settings, lazy, (isolation, read_only, deferrable))

    async def transact(
        self,
        fn: Callable[[AsyncConnection], Awaitable[T]],
        *,
        attempts: int = 5,
        isolation: Isolation | None = None,
        read_only: bool | None = None,
        deferrable: bool | None = None,
        wait: Limit = ...,
        settings: Settings = None,
        lazy: bool = False,
    ) -> T:
        """The value of `fn(conn)` in a transaction. It is tried again after a serialization failure, a deadlock,
        or a lost connection that stored nothing.
        """
        borrow = Borrow(self._lender, AsyncConnection, False, wait, settings, lazy, (isolation, read_only, deferrable))
        value: T = await transact(borrow, fn, attempts)
        return value

    async def use(
        self,
        fn: Callable[[AsyncConnection], Awaitable[T]],
        wait: Limit = ...,
        *,
        settings: Settings = None,
        lazy: bool = False,
    ) -> T:
        """Awaits `fn` with a borrowed connection, and returns its value."""
        async with self.connection(wait, settings=settings, lazy=lazy) as conn:
            return await fn(conn)

    def acquire(self, wait: Limit = ..., *, settings: Settings = None, lazy: bool = False) -> Opening[AsyncConnection]:
        """Borrows a connection. Await it and `release` it, or use it in `async with`."""
        return Opening(acquire(self._lender, AsyncConnection, False, wait, settings, lazy))

    async def diagnose(self, sql: str, settings: Settings = None) -> Diagnosis:
        """Tells whether a statement stays prepared and is plain under those settings, and why not. It runs nothing of
        the statement, and raises the server's error for one that cannot be parsed.
        """
        async with self.connection(settings=settings) as conn:
            return await diagnose(conn, sql)

    def listen(self, *channels: str) -> Opening[AsyncListener]:
        """A listener on a connection of its own, which it replaces when that is lost. Await it, or use `async with`."""
        return Opening(open_listener(AsyncListener, self._lender, channels, False))

    @overload
    async def query(
        self, sql: str, params: Params = (), *, into: None = None, **options: Unpack[ShortcutKeywords]
    ) -> Result[Row]: ...
    @overload
    async def query(
        self, sql: str, params: Params = (), *, into: type[dict[Any, Any]], **options: Unpack[ShortcutKeywords]
    ) -> Result[dict[str, Any]]: ...
    @overload
    async def query(
        self, sql: str, params: Params = (), *, into: Callable[..., T], **options: Unpack[ShortcutKeywords]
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
        settings: Settings = None,
    ) -> Any:
        """The connection's `query`, on a borrow of its own."""
        return await query(self._lender, False, sql, params, wait, timeout, cache, settings, ALL_ROWS, into)

    @overload
    async def query_one(
        self, sql: str, params: Params = (), *, into: None = None, **options: Unpack[ShortcutKeywords]
    ) -> Row | None: ...
    @overload
    async def query_one(
        self, sql: str, params: Params = (), *, into: type[dict[Any, Any]], **options: Unpack[ShortcutKeywords]
    ) -> dict[str, Any] | None: ...
    @overload
    async def query_one(
        self, sql: str, params: Params = (), *, into: Callable[..., T], **options: Unpack[ShortcutKeywords]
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
        settings: Settings = None,
    ) -> Any:
        """The connection's `query_one`, on a borrow of its own."""
        return await query(self._lender, False, sql, params, wait, timeout, cache, settings, FIRST_ROW, into)

    async def query_value(
        self,
        sql: str,
        params: Params = (),
        *,
        timeout: Limit = ...,
        cache: bool = True,
        wait: Limit = ...,
        settings: Settings = None,
    ) -> Any:
        """The connection's `query_value`, on a borrow of its own."""
        return await query(self._lender, False, sql, params, wait, timeout, cache, settings, FIRST_VALUE, None)

    async def execute(
        self,
        sql: str,
        params: Params = (),
        *,
        timeout: Limit = ...,
        cache: bool = True,
        wait: Limit = ...,
        settings: Settings = None,
    ) -> Result[Row]:
        """The connection's `execute`, on a borrow of its own."""
        return await execute(self._lender, False, sql, params, wait, timeout, cache, settings)

    @overload
    async def execute_many(
        self, sql: str, rows: Iterable[Params], *, into: None = None, **options: Unpack[ShortcutKeywords]
    ) -> Result[Row]: ...
    @overload
    async def execute_many(
        self, sql: str, rows: Iterable[Params], *, into: type[dict[Any, Any]], **options: Unpack[ShortcutKeywords]
    ) -> Result[dict[str, Any]]: ...
    @overload
    async def execute_many(
        self, sql: str, rows: Iterable[Params], *, into: Callable[..., T], **options: Unpack[ShortcutKeywords]
    ) -> Result[T]: ...
    async def execute_many(
        self,
        sql: str,
        rows: Iterable[Params],
        *,
        into: Any = None,
        timeout: Limit = ...,
        cache: bool = True,
        wait: Limit = ...,
        settings: Settings = None,
    ) -> Any:
        """The connection's `execute_many`, on a borrow of its own."""
        return await execute_many(self._lender, False, sql, rows, wait, timeout, cache, settings, into)

    async def close(self, wait: float | timedelta | None = 0) -> None:
        """Closes idle connections now, and borrowed ones when they come back, for which it can `wait`."""
        await self._lender.close_gracefully(False, wait)

    async def __aenter__(self) -> AsyncPool:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._lender.close()
