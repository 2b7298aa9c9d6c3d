"""The blocking face of a connection. `_connection_async.py` is its twin; the work is done in `_client`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, TypeVar, overload

from pqpool._client import client, sources
from pqpool._connect.connector import ConninfoSource, own_connector
from pqpool._io.io import clock, run
from pqpool._options import CallKeywords, ConnectKeywords, Duration, Isolation, Limit, Params, seconds
from pqpool._quoting import quote_identifier
from pqpool._values import Notification
from pqpool._wire.wire import Result, Row, Want

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from pqpool._connection_async import AsyncConnection

T = TypeVar("T")
ALL_ROWS, FIRST_ROW, FIRST_VALUE, EACH_RESULT = Want


class Connection(client.Lease):
    """A connection for threads, borrowed from a `Pool` or made by `connect`. One caller uses it at a time.

    It is in autocommit unless a transaction is open. Placeholders are `$1` or `$name`. `timeout` overrides
    the connection's own for one call, and `cache=False` has the statement parsed and planned afresh.
    """

    __slots__ = ()
    __module__ = "pqpool"

    @property
    def aio(self) -> AsyncConnection:
        """The same borrow, for asyncio."""
        from pqpool._connection_async import AsyncConnection

        return client.other_face(self, AsyncConnection)

    @overload
    def query(
        self, sql: str, params: Params = (), *, into: None = None, **options: Unpack[CallKeywords]
    ) -> Result[Row]: ...
    @overload
    def query(
        self, sql: str, params: Params = (), *, into: type[dict[Any, Any]], **options: Unpack[CallKeywords]
    ) -> Result[dict[str, Any]]: ...
    @overload
    def query(
        self, sql: str, params: Params = (), *, into: Callable[..., T], **options: Unpack[CallKeywords]
    ) -> Result[T]: ...
    def query(
        self, sql: str, params: Params = (), *, into: Any = None, timeout: Limit = ..., cache: bool = True
    ) -> Any:
        """All rows. `into` builds each from its columns as keywords."""
        return run(client.query(self, sql, params, timeout, cache, ALL_ROWS, into))

    @overload
    def query_one(
        self, sql: str, params: Params = (), *, into: None = None, **options: Unpack[CallKeywords]
    ) -> Row | None: ...
    @overload
    def query_one(
        self, sql: str, params: Params = (), *, into: type[dict[Any, Any]], **options: Unpack[CallKeywords]
    ) -> dict[str, Any] | None: ...
    @overload
    def query_one(
        self, sql: str, params: Params = (), *, into: Callable[..., T], **options: Unpack[CallKeywords]
    ) -> T | None: ...
    def query_one(
        self, sql: str, params: Params = (), *, into: Any = None, timeout: Limit = ..., cache: bool = True
    ) -> Any:
        """The first row, or None."""
        return run(client.query(self, sql, params, timeout, cache, FIRST_ROW, into))

    def query_value(self, sql: str, params: Params = (), *, timeout: Limit = ..., cache: bool = True) -> Any:
        """The first column of the first row, or None."""
        return run(client.query(self, sql, params, timeout, cache, FIRST_VALUE, None))

    def execute(self, sql: str, params: Params = (), *, timeout: Limit = ..., cache: bool = True) -> Result[Row]:
        """Runs a statement. Without parameters `sql` may hold several, and the result is that of the last."""
        result: Result[Row] = run(client.query(self, sql, params, timeout, cache, ALL_ROWS, None, True))
        return result

    @overload
    def execute_many(
        self, sql: str, rows: Iterable[Params], *, into: None = None, **options: Unpack[CallKeywords]
    ) -> Result[Row]: ...
    @overload
    def execute_many(
        self, sql: str, rows: Iterable[Params], *, into: type[dict[Any, Any]], **options: Unpack[CallKeywords]
    ) -> Result[dict[str, Any]]: ...
    @overload
    def execute_many(
        self, sql: str, rows: Iterable[Params], *, into: Callable[..., T], **options: Unpack[CallKeywords]
    ) -> Result[T]: ...
    def execute_many(
        self, sql: str, rows: Iterable[Params], *, into: Any = None, timeout: Limit = ..., cache: bool = True
    ) -> Any:
        """Runs a statement for each row of parameters: all or nothing. The result has all their rows, in order."""
        return run(client.execute_many(self, sql, rows, timeout, cache, into))

    def transaction(
        self,
        isolation: Isolation | None = None,
        read_only: bool | None = None,
        deferrable: bool | None = None,
        *,
        timeout: Limit = ...,
    ) -> AbstractContextManager[Connection]:
        """A block that commits at a normal end and rolls back on an exception. Nested, it is a savepoint."""
        return client.TransactionBlock(self, isolation, read_only, deferrable, timeout)

    def pipeline(self, *, timeout: Limit = ...) -> client.Pipeline[Result[Any]]:
        """A block whose statements are queued, and then sent in one round trip."""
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
        """A block that iterates rows in constant memory. Leaving it early stops the query, and keeps its work."""
        return client.stream(self, sql, params, into, timeout, cache)

    def copy_in(self, sql: str, source: sources.Source, *, timeout: Limit = ...) -> Result[Row]:
        """Runs `COPY ... FROM STDIN` on bytes, a path object, a file or chunks. If they raise, nothing is written."""
        return run(sources.copy_in(self, sql, source, timeout))

    def copy_out(self, sql: str, params: Params = (), *, timeout: Limit = ...) -> client.Stream[bytes]:
        """A block that iterates the bytes of `COPY ... TO STDOUT` in chunks."""
        return client.copy_out(self, sql, params, timeout)

    def copy_rows(
        self, table: str | Sequence[str], columns: Sequence[str], rows: sources.Rows, *, timeout: Limit = ...
    ) -> Result[Row]:
        """Loads rows by COPY: all or nothing. `table` is a name or `(schema, name)`; names are quoted."""
        return run(sources.copy_rows(self, table, columns, rows, timeout))

    def listen(self, channel: str, *, timeout: Limit = ...) -> None:
        """Subscribes a connection of one's own to a channel. The name is quoted."""
        run(client.listen(self, f"listen {quote_identifier(channel)}", timeout))

    def notifications(self, timeout: Duration = None) -> Iterator[Notification]:
        """Iterates notifications until `timeout` has passed in all. A lost connection raises."""
        deadline = clock() + seconds("timeout", timeout, True)
        while notification := run(client.next_notification(self, deadline)):
            yield notification

    def close(self) -> None:
        """Closes the connection. If it was borrowed, its pool opens another."""
        client.close(self)

    def __enter__(self) -> Connection:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        run(client.end_block(self, error_type))


def connect(conninfo: ConninfoSource = "", **options: Unpack[ConnectKeywords]) -> Connection:
    """Opens a connection outside any pool. The options are those of a pool's connections."""
    return run(client.connect(Connection, own_connector(conninfo, options), True))
