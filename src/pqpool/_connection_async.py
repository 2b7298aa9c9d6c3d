"""The asyncio face of a connection. `_connection.py` is its twin; the work is done in `_client`."""

from __future__ import annotations

from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any, TypeVar, overload

from pqpool._client import client, sources
from pqpool._connect.connector import ConninfoSource, own_connector
from pqpool._connection import ALL_ROWS, FIRST_ROW, FIRST_VALUE, Connection
from pqpool._connection_methods import ConnectionMethods
from pqpool._io.io import clock
from pqpool._io.opening import Opening
from pqpool._options import CallKeywords, ConnectKeywords, Duration, Isolation, Limit, Params, seconds
from pqpool._quoting import quote_identifier
from pqpool._values import Notification
from pqpool._wire.wire import Result, Row

if TYPE_CHECKING:
    from typing_extensions import Unpack

T = TypeVar("T")


class AsyncConnection(client.Lease, ConnectionMethods):
    """A connection for asyncio, which is borrowed from an `AsyncPool` or made by `connect_async`.

    It has the methods of `Connection`. Await those that wait for the server, and use `async with` and `async for` in
    place of `with` and `for`.
    """

    __slots__ = ()
    __module__ = "pqpool"

    @property
    def sync(self) -> Connection:
        """The same borrow, for a thread."""
        return client.other_face(self, Connection)

    @overload
    async def query(
        self, sql: str, params: Params = (), *, into: None = None, **options: Unpack[CallKeywords]
    ) -> Result[Row]: ...
    @overload
    async def query(
        self, sql: str, params: Params = (), *, into: type[dict[Any, Any]], **options: Unpack[CallKeywords]
    ) -> Result[dict[str, Any]]: ...
    @overload
    async def query(
        self, sql: str, params: Params = (), *, into: Callable[..., T], **options: Unpack[CallKeywords]
    ) -> Result[T]: ...
    async def query(
        self, sql: str, params: Params = (), *, into: Any = None, timeout: Limit = ..., cache: bool = True
    ) -> Any:
        return await client.query(self, sql, params, timeout, cache, ALL_ROWS, into)

    @overload
    async def query_one(
        self, sql: str, params: Params = (), *, into: None = None, **options: Unpack[CallKeywords]
    ) -> Row | None: ...
    @overload
    async def query_one(
        self, sql: str, params: Params = (), *, into: type[dict[Any, Any]], **options: Unpack[CallKeywords]
    ) -> dict[str, Any] | None: ...
    @overload
    async def query_one(
        self, sql: str, params: Params = (), *, into: Callable[..., T], **options: Unpack[CallKeywords]
    ) -> T | None: ...
    async def query_one(
        self, sql: str, params: Params = (), *, into: Any = None, timeout: Limit = ..., cache: bool = True
    ) -> Any:
        return await client.query(self, sql, params, timeout, cache, FIRST_ROW, into)

    async def query_value(self, sql: str, params: Params = (), *, timeout: Limit = ..., cache: bool = True) -> Any:
        return await client.query(self, sql, params, timeout, cache, FIRST_VALUE, None)

    async def execute(self, sql: str, params: Params = (), *, timeout: Limit = ..., cache: bool = True) -> Result[Row]:
        result: Result[Row] = await client.query(self, sql, params, timeout, cache, ALL_ROWS, None, True)
        return result

    @overload
    async def execute_many(
        self, sql: str, rows: Iterable[Params], *, into: None = None, **options: Unpack[CallKeywords]
    ) -> Result[Row]: ...
    @overload
    async def execute_many(
        self, sql: str, rows: Iterable[Params], *, into: type[dict[Any, Any]], **options: Unpack[CallKeywords]
    ) -> Result[dict[str, Any]]: ...
    @overload
    async def execute_many(
        self, sql: str, rows: Iterable[Params], *, into: Callable[..., T], **options: Unpack[CallKeywords]
    ) -> Result[T]: ...
    async def execute_many(
        self, sql: str, rows: Iterable[Params], *, into: Any = None, timeout: Limit = ..., cache: bool = True
    ) -> Any:
        return await client.execute_many(self, sql, rows, timeout, cache, into)

    def transaction(
        self,
        isolation: Isolation | None = None,
        read_only: bool | None = None,
        deferrable: bool | None = None,
        *,
        timeout: Limit = ...,
    ) -> AbstractAsyncContextManager[AsyncConnection]:
        return client.TransactionBlock(self, isolation, read_only, deferrable, timeout)

    def pipeline(self, *, timeout: Limit = ...) -> client.Pipeline[Awaitable[Result[Any]]]:
        return client.Pipeline(self, timeout)

    @overload
    def stream(
        self, sql: str, params: Params = (), *, into: None = None, **options: Unpack[CallKeywords]
    ) -> client.Stream[Row]: ...
    @overload
    def stream(
        self, sql: str, params: Params = (), *, into: type[dict[Any, Any]], **options: Unpack[CallKeywords]
    ) -> client.Stream[dict[str, Any]]: ...
    @overload
    def stream(
        self, sql: str, params: Params = (), *, into: Callable[..., T], **options: Unpack[CallKeywords]
    ) -> client.Stream[T]: ...
    def stream(
        self, sql: str, params: Params = (), *, into: Any = None, timeout: Limit = ..., cache: bool = True
    ) -> Any:
        return client.stream(self, sql, params, into, timeout, cache)

    async def copy_in(
        self, sql: str, source: sources.Source | AsyncIterable[sources.Chunk], *, timeout: Limit = ...
    ) -> Result[Row]:
        return await sources.copy_in(self, sql, source, timeout)

    def copy_out(self, sql: str, params: Params = (), *, timeout: Limit = ...) -> client.Stream[bytes]:
        return client.copy_out(self, sql, params, timeout)

    async def copy_rows(
        self,
        table: str | Sequence[str],
        columns: Sequence[str],
        rows: sources.Rows | AsyncIterable[Sequence[Any]],
        *,
        timeout: Limit = ...,
    ) -> Result[Row]:
        return await sources.copy_rows(self, table, columns, rows, timeout)

    async def listen(self, channel: str, *, timeout: Limit = ...) -> None:
        await client.listen(self, f"listen {quote_identifier(channel)}", timeout)

    async def notifications(self, timeout: Duration = None) -> AsyncIterator[Notification]:
        deadline = clock() + seconds("timeout", timeout, True)
        while notification := await client.next_notification(self, deadline):
            yield notification

    async def close(self) -> None:
        client.close(self)

    async def __aenter__(self) -> AsyncConnection:
        return self

    async def __aexit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        await client.end_block(self, error_type)


def connect_async(conninfo: ConninfoSource = "", **options: Unpack[ConnectKeywords]) -> Opening[AsyncConnection]:
    """Opens a connection outside any pool, for asyncio. Await this, or use it in `async with`.

    Args:
        conninfo: A URL, a `key=value` string or a `Conninfo`; or a function that gives one for each new connection.
            What it leaves out comes from the `PG*` variables, as in `psql`.
        **options: Those of `connect`.

    Returns:
        The connection.

    Raises:
        ConnectError: No connection could be made. The message names each host and cause.
        ConninfoError: The connection string cannot be read.
        TypeError: An option is unknown, or its value is of the wrong type.
        ValueError: An option's value is out of range.
    """
    return Opening(client.connect(AsyncConnection, own_connector(conninfo, options), False))
