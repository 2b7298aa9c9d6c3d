"""The asyncio face of a connection. `_connection.py` is its twin; the work is done in `_core`."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any, TypeVar, overload

from pqpool import _connect, _copy, _core
from pqpool._connection import Params
from pqpool._conninfo import Conninfo
from pqpool._core import ALL_ROWS, FIRST_ROW, FIRST_VALUE, SCRIPT_OR_ALL_ROWS, Result, Row
from pqpool._opening import Opening
from pqpool._options import ConnectKeywords, Duration, Limit, seconds
from pqpool._quoting import quote_identifier
from pqpool._values import Notification

if TYPE_CHECKING:
    from typing_extensions import Unpack

T = TypeVar("T")


class AsyncConnection(_core.Lease):
    """A connection for asyncio, borrowed from an `AsyncPool` or made by `connect_async`. One task uses it at a time.

    It is in autocommit unless a transaction is open. Placeholders are `$1`, `$2`. `timeout` overrides the
    connection's own for one call, and `cache=False` has the statement parsed and planned afresh.
    """

    __slots__ = ()
    __module__ = "pqpool"

    @overload
    async def query(
        self, sql: str, params: Params = (), *, into: None = None, timeout: Limit = ..., cache: bool = True
    ) -> Result[Row]: ...
    @overload
    async def query(
        self, sql: str, params: Params = (), *, into: Callable[..., T], timeout: Limit = ..., cache: bool = True
    ) -> Result[T]: ...
    async def query(
        self, sql: str, params: Params = (), *, into: Any = None, timeout: Limit = ..., cache: bool = True
    ) -> Any:
        """All rows. `into` builds each from its columns as keywords."""
        return await self._query(sql, params, timeout, cache, ALL_ROWS, into)

    @overload
    async def query_one(
        self, sql: str, params: Params = (), *, into: None = None, timeout: Limit = ..., cache: bool = True
    ) -> Row | None: ...
    @overload
    async def query_one(
        self, sql: str, params: Params = (), *, into: Callable[..., T], timeout: Limit = ..., cache: bool = True
    ) -> T | None: ...
    async def query_one(
        self, sql: str, params: Params = (), *, into: Any = None, timeout: Limit = ..., cache: bool = True
    ) -> Any:
        """The first row, or None."""
        return await self._query(sql, params, timeout, cache, FIRST_ROW, into)

    async def query_value(self, sql: str, params: Params = (), *, timeout: Limit = ..., cache: bool = True) -> Any:
        """The first column of the first row, or None."""
        return await self._query(sql, params, timeout, cache, FIRST_VALUE, None)

    async def execute(self, sql: str, params: Params = (), *, timeout: Limit = ..., cache: bool = True) -> Result[Row]:
        """Runs a statement. Without parameters `sql` may hold several, and the result is that of the last."""
        result: Result[Row] = await self._query(sql, params, timeout, cache, SCRIPT_OR_ALL_ROWS, None)
        return result

    async def execute_many(
        self, sql: str, rows: Iterable[Params], *, timeout: Limit = ..., cache: bool = True
    ) -> Result[Row]:
        """Runs a statement for each row of parameters: all or nothing. `rowcount` is the total."""
        return await self._execute_many(sql, rows, timeout)

    def transaction(
        self,
        isolation: str | None = None,
        read_only: bool | None = None,
        deferrable: bool | None = None,
        *,
        timeout: Limit = ...,
    ) -> AbstractAsyncContextManager[AsyncConnection]:
        """A block that commits at a normal end and rolls back on an exception. Nested, it is a savepoint."""
        return _core.Transaction(self, isolation, read_only, deferrable, timeout)

    def pipeline(self, *, timeout: Limit = ...) -> _core.Pipeline[Awaitable[Result[Any]]]:
        """A block whose statements are queued, and then sent in one round trip."""
        return _core.Pipeline(self, timeout)

    @overload
    def stream(
        self, sql: str, params: Params = (), *, into: None = None, timeout: Limit = ..., cache: bool = True
    ) -> _core.Stream[Row]: ...
    @overload
    def stream(
        self, sql: str, params: Params = (), *, into: Callable[..., T], timeout: Limit = ..., cache: bool = True
    ) -> _core.Stream[T]: ...
    def stream(
        self, sql: str, params: Params = (), *, into: Any = None, timeout: Limit = ..., cache: bool = True
    ) -> Any:
        """A block that iterates rows in constant memory. Leaving it early stops the query, and keeps its work."""
        return _core.stream(self, sql, params, into, timeout)

    async def copy_in(
        self, sql: str, source: _copy.Source | AsyncIterable[_copy.Chunk], *, timeout: Limit = ...
    ) -> Result[Row]:
        """Runs `COPY ... FROM STDIN` on bytes, a path object, a file or chunks. If they raise, nothing is written."""
        return await _copy.copy_in(self, sql, source, timeout)

    def copy_out(self, sql: str, *, timeout: Limit = ...) -> _core.Stream[bytes]:
        """A block that iterates the bytes of `COPY ... TO STDOUT` in chunks."""
        return _core.copy_out(self, sql, timeout)

    async def copy_rows(
        self,
        table: str | Sequence[str],
        columns: Sequence[str],
        rows: _copy.Rows | AsyncIterable[Params],
        *,
        timeout: Limit = ...,
    ) -> Result[Row]:
        """Loads rows by COPY: all or nothing. `table` is a name or `(schema, name)`; names are quoted."""
        return await _copy.copy_rows(self, table, columns, rows, timeout)

    async def listen(self, channel: str, *, timeout: Limit = ...) -> None:
        """Subscribes a connection of one's own to a channel. The name is quoted."""
        await self._listen(f"listen {quote_identifier(channel)}", timeout)

    async def notifications(self, timeout: Duration = None) -> AsyncIterator[Notification]:
        """Iterates notifications until `timeout` has passed in all. A lost connection raises."""
        deadline = _core.now() + seconds("timeout", timeout, True)
        while notification := await self._next_notification(deadline):
            yield notification

    async def close(self) -> None:
        """Closes the connection. If it was borrowed, its pool opens another."""
        self._close()

    async def __aenter__(self) -> AsyncConnection:
        return self

    async def __aexit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        await self._end_block(error_type)


def connect_async(conninfo: str | Conninfo = "", **options: Unpack[ConnectKeywords]) -> Opening[AsyncConnection]:
    """Opens a connection outside any pool. Await it, or use it in `async with`."""
    connector = _connect.own_connector(conninfo, options)

    async def opened() -> AsyncConnection:
        return await _connect.open_own(AsyncConnection, connector, asyncio.get_running_loop())

    return Opening(opened())
