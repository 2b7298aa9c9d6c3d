"""The asyncio face of a pool. `_pool.py` is its twin; the work is done in `_lending`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeVar, overload

from pqpool._client.client import diagnose
from pqpool._connect.connector import ConninfoSource
from pqpool._connection import ALL_ROWS, FIRST_ROW, FIRST_VALUE
from pqpool._connection_async import AsyncConnection
from pqpool._io.opening import Opening
from pqpool._lending.lending import Borrow, acquire, execute_many, query, transact
from pqpool._listener import AsyncListener, open_listener
from pqpool._options import Isolation, Limit, Params, PoolKeywords, QueryKeywords, Settings, ShortcutKeywords
from pqpool._pool import Pool
from pqpool._pool_methods import PoolMethods
from pqpool._stats import Diagnosis
from pqpool._wire.wire import Result, Row

if TYPE_CHECKING:
    from typing_extensions import Unpack

T = TypeVar("T")


class AsyncPool(PoolMethods):
    """A pool of connections, for asyncio, on any number of event loops. Make one with `AsyncPool.create`.

    It has the methods of `Pool`. Await those that wait for the server, and use `async with` and `async for` in place of
    `with` and `for`.
    """

    __slots__ = ()
    __module__ = "pqpool"

    @classmethod
    def create(cls, conninfo: ConninfoSource = "", **options: Unpack[PoolKeywords]) -> Opening[AsyncPool]:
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
        self,
        wait: Limit = ...,
        *,
        settings: Settings = None,
        lazy: bool = False,
        max_staleness: Limit = ...,
    ) -> AbstractAsyncContextManager[AsyncConnection]:
        return Borrow(self._lender, AsyncConnection, False, wait, settings, lazy, max_staleness)

    def transaction(
        self,
        isolation: Isolation | None = None,
        read_only: bool | None = None,
        deferrable: bool | None = None,
        wait: Limit = ...,
        *,
        settings: Settings = None,
        lazy: bool = False,
        max_staleness: Limit = ...,
    ) -> AbstractAsyncContextManager[AsyncConnection]:
        return Borrow(
            self._lender,
            AsyncConnection,
            False,
            wait,
            settings,
            lazy,
            max_staleness,
            (isolation, read_only, deferrable),
        )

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
        max_staleness: Limit = ...,
    ) -> T:
        borrow = Borrow(
            self._lender,
            AsyncConnection,
            False,
            wait,
            settings,
            lazy,
            max_staleness,
            (isolation, read_only, deferrable),
        )
        value: T = await transact(borrow, fn, attempts)
        return value

    async def use(
        self,
        fn: Callable[[AsyncConnection], Awaitable[T]],
        wait: Limit = ...,
        *,
        settings: Settings = None,
        lazy: bool = False,
        max_staleness: Limit = ...,
    ) -> T:
        async with self.connection(wait, settings=settings, lazy=lazy, max_staleness=max_staleness) as conn:
            return await fn(conn)

    def acquire(
        self, wait: Limit = ..., *, settings: Settings = None, lazy: bool = False, max_staleness: Limit = ...
    ) -> Opening[AsyncConnection]:
        return Opening(acquire(self._lender, AsyncConnection, False, wait, settings, lazy, max_staleness))

    async def diagnose(self, sql: str, settings: Settings = None) -> Diagnosis:
        async with self.connection(settings=settings) as conn:
            return await diagnose(conn, sql)

    def listen(self, *channels: str) -> Opening[AsyncListener]:
        return Opening(open_listener(AsyncListener, self._lender, channels, False))

    @overload
    async def query(
        self, sql: str, params: Params = (), *, into: None = None, **options: Unpack[QueryKeywords]
    ) -> Result[Row]: ...
    @overload
    async def query(
        self, sql: str, params: Params = (), *, into: type[dict[Any, Any]], **options: Unpack[QueryKeywords]
    ) -> Result[dict[str, Any]]: ...
    @overload
    async def query(
        self, sql: str, params: Params = (), *, into: Callable[..., T], **options: Unpack[QueryKeywords]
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
        group: bool = False,
        max_staleness: Limit = ...,
    ) -> Any:
        return await query(
            self._lender, False, sql, params, wait, timeout, cache, settings, group, max_staleness, ALL_ROWS, into
        )

    @overload
    async def query_one(
        self, sql: str, params: Params = (), *, into: None = None, **options: Unpack[QueryKeywords]
    ) -> Row | None: ...
    @overload
    async def query_one(
        self, sql: str, params: Params = (), *, into: type[dict[Any, Any]], **options: Unpack[QueryKeywords]
    ) -> dict[str, Any] | None: ...
    @overload
    async def query_one(
        self, sql: str, params: Params = (), *, into: Callable[..., T], **options: Unpack[QueryKeywords]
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
        group: bool = False,
        max_staleness: Limit = ...,
    ) -> Any:
        return await query(
            self._lender, False, sql, params, wait, timeout, cache, settings, group, max_staleness, FIRST_ROW, into
        )

    async def query_value(
        self,
        sql: str,
        params: Params = (),
        *,
        timeout: Limit = ...,
        cache: bool = True,
        wait: Limit = ...,
        settings: Settings = None,
        group: bool = False,
        max_staleness: Limit = ...,
    ) -> Any:
        return await query(
            self._lender, False, sql, params, wait, timeout, cache, settings, group, max_staleness, FIRST_VALUE, None
        )

    async def execute(
        self,
        sql: str,
        params: Params = (),
        *,
        timeout: Limit = ...,
        cache: bool = True,
        wait: Limit = ...,
        settings: Settings = None,
        group: bool = False,
        max_staleness: Limit = ...,
    ) -> Result[Row]:
        options = wait, timeout, cache, settings, group, max_staleness
        result: Result[Row] = await query(self._lender, False, sql, params, *options, ALL_ROWS, None, True)
        return result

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
        return await execute_many(self._lender, False, sql, rows, wait, timeout, cache, settings, into)

    async def close(self, wait: float | timedelta | None = 0) -> None:
        await self._lender.close_gracefully(False, wait)

    async def __aenter__(self) -> AsyncPool:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._lender.close()
