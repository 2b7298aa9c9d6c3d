"""The blocking face of a connection. `_connection_async.py` is its twin; the work is done in `_client`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, TypeVar, overload

from pqpool._client import client, sources
from pqpool._connect.connector import ConninfoSource, own_connector
from pqpool._connection_methods import ConnectionMethods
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


class Connection(client.Lease, ConnectionMethods):
    """A connection for threads, which is borrowed from a `Pool` or made by `connect`.

    One caller may use it at a time. Each statement commits by itself, unless a transaction is open.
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
        return run(client.query(self, sql, params, timeout, cache, FIRST_ROW, into))

    def query_value(self, sql: str, params: Params = (), *, timeout: Limit = ..., cache: bool = True) -> Any:
        return run(client.query(self, sql, params, timeout, cache, FIRST_VALUE, None))

    def execute(self, sql: str, params: Params = (), *, timeout: Limit = ..., cache: bool = True) -> Result[Row]:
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
        return run(client.execute_many(self, sql, rows, timeout, cache, into))

    def transaction(
        self,
        isolation: Isolation | None = None,
        read_only: bool | None = None,
        deferrable: bool | None = None,
        *,
        timeout: Limit = ...,
    ) -> AbstractContextManager[Connection]:
        return client.TransactionBlock(self, isolation, read_only, deferrable, timeout)

    def pipeline(self, *, timeout: Limit = ...) -> client.Pipeline[Result[Any]]:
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

    def copy_in(self, sql: str, source: sources.Source, *, timeout: Limit = ...) -> Result[Row]:
        return run(sources.copy_in(self, sql, source, timeout))

    def copy_out(self, sql: str, params: Params = (), *, timeout: Limit = ...) -> client.Stream[bytes]:
        return client.copy_out(self, sql, params, timeout)

    def copy_rows(
        self, table: str | Sequence[str], columns: Sequence[str], rows: sources.Rows, *, timeout: Limit = ...
    ) -> Result[Row]:
        return run(sources.copy_rows(self, table, columns, rows, timeout))

    def listen(self, channel: str, *, timeout: Limit = ...) -> None:
        run(client.listen(self, f"listen {quote_identifier(channel)}", timeout))

    def notifications(self, timeout: Duration = None) -> Iterator[Notification]:
        deadline = clock() + seconds("timeout", timeout, True)
        while notification := run(client.next_notification(self, deadline)):
            yield notification

    def close(self) -> None:
        client.close(self)

    def __enter__(self) -> Connection:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        run(client.end_block(self, error_type))


def connect(conninfo: ConninfoSource = "", **options: Unpack[ConnectKeywords]) -> Connection:
    """Opens a connection outside any pool.

    Args:
        conninfo: A URL, a `key=value` string or a `Conninfo`; or a function that gives one for each new connection.
            What it leaves out comes from the `PG*` variables, as in `psql`.

    Keyword Args:
        timeout (Duration): Seconds after which a statement is cancelled. By default there is no limit.
        connect_timeout (Duration): Seconds for each attempt to connect. By default the conninfo's, or else 10.
        password (str | Callable): The password, or a function that gives it for each new connection.
        settings (Settings): Server settings that always hold.
        setup (str | Iterable[str]): Statements whose effect always holds. A pool runs them again in each reset.
        statement_cache (int): How many statements stay prepared on each connection: 256 by default, and 0 for none.
        pooler (bool): Whether PgBouncer or the like is in between. By default pqpool finds out.
        codecs (Mapping[str, Codec]): Conversions for further types, by the name of the type.
        json_dumps (Callable): Writes JSON, in place of `json.dumps`.
        json_loads (Callable): Reads JSON, in place of `json.loads`.
        on_notice (Callable): Called with each `Notice` of the server.

    Returns:
        The connection. As a context manager it closes when its block ends.

    Raises:
        ConnectError: No connection could be made. The message names each host and cause.
        ConninfoError: The connection string cannot be read.
        TypeError: An option is unknown, or its value is of the wrong type.
        ValueError: An option's value is out of range.
    """
    return run(client.connect(Connection, own_connector(conninfo, options), True))
