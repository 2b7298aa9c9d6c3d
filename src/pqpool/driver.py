"""What an adapter for a framework stands on, beside the public API. Our own adapters use no more.

Its coroutines take a connection of either face. Await them for an `AsyncConnection`. For a `Connection` they never
suspend, so `run` takes them to their end, and an adapter writes each of its operations once.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Coroutine, Iterable, Mapping
from typing import Any, TypeAlias

from pqpool._caching import bounded_cache
from pqpool._client import client
from pqpool._client.client import ExplicitTransaction as Transaction
from pqpool._client.client import (
    apply_settings,
    begin,
    close_cursor,
    copy_line,
    copy_rows_to,
    has_begun,
    hold,
    is_draining,
    is_failed,
    is_lazy,
    is_plain,
    replace_settings,
    session_of,
    set_lazy_transactions,
    set_max_staleness,
    set_up,
    socket_of,
    time_zone_of,
    trace,
)
from pqpool._connect.conninfo import Conninfo, check_lone_user
from pqpool._connection import ALL_ROWS, EACH_RESULT, Connection
from pqpool._connection_async import AsyncConnection
from pqpool._io.io import clock, run, start
from pqpool._lending import lending
from pqpool._options import ConnectKeywords, Params, PoolKeywords, Settings, checked_settings, seconds
from pqpool._pool import Pool
from pqpool._pool_async import AsyncPool
from pqpool._quoting import quote_literal
from pqpool._session.holding.plan import switch_to
from pqpool._session.session import Request, Session, can_be_local
from pqpool._sql.setters import settings_set_by
from pqpool._sql.sql import Statement, split_statements, statement_for
from pqpool._stats import DURATION_BUCKETS, Observer
from pqpool._types.types import Types
from pqpool._values import Notification
from pqpool._wire.wire import Result, Row

__all__ = [
    "DURATION_BUCKETS",
    "AnyConnection",
    "AnyPool",
    "ConnectKeywords",
    "Params",
    "PoolKeywords",
    "Request",
    "Session",
    "Settings",
    "Statement",
    "Transaction",
    "acquire",
    "acquire_lazily",
    "apply_settings",
    "begin",
    "bounded_cache",
    "can_be_local",
    "check_lone_user",
    "checked_settings",
    "close",
    "close_cursor",
    "column_sizes",
    "copy_from",
    "copy_line",
    "copy_rows_to",
    "decode",
    "decoders_of",
    "execute",
    "execute_each",
    "execute_many",
    "has_begun",
    "hold",
    "is_draining",
    "is_failed",
    "is_lazy",
    "is_plain",
    "let_go",
    "min_size_of",
    "next_notification",
    "observers_of",
    "open_pool",
    "query_details",
    "quote_literal",
    "renew_pool",
    "replace_settings",
    "reset_of",
    "run",
    "seconds",
    "session_of",
    "set_lazy_transactions",
    "set_max_staleness",
    "set_up",
    "settings_set_by",
    "setup_of",
    "socket_of",
    "split_statements",
    "start",
    "statement_for",
    "switch_to",
    "time_zone_of",
    "trace",
    "unopened_pool",
    "wait_of",
]

AnyConnection: TypeAlias = "Connection | AsyncConnection"
AnyPool: TypeAlias = "Pool | AsyncPool"


# Statements


def execute(conn: AnyConnection, sql: str, params: Params = ()) -> Coroutine[Any, Any, Result[Row]]:
    """The connection's `execute`. The parameters are encoded, or refused, at the call."""
    return client.query(conn, sql, params, ..., True, ALL_ROWS, None, True)


def execute_each(
    conn: AnyConnection, sql: str, params: Params = (), cache: bool = True, decoders: Types | None = None
) -> Coroutine[Any, Any, list[Result[tuple[Any, ...]]]]:
    """As `execute`, but with a result for each statement of a script. The rows are plain tuples.

    `decoders`, from `decoders_of`, replace the pool's for this call.
    """
    return client.query(conn, sql, params, ..., cache, EACH_RESULT, tuple, True, decoders)


def decoders_of(oids: Collection[int]) -> Types:
    """Decoders for these built-in types alone. A value of any other type is then read as the server's own text."""
    return Types().only(oids)


def execute_many(conn: AnyConnection, sql: str, rows: Iterable[Params]) -> Coroutine[Any, Any, Result[Row]]:
    """The connection's `execute_many`."""
    return client.execute_many(conn, sql, rows, ..., True, None)


def copy_from(conn: AnyConnection, sql: str, chunks: Iterable[bytes]) -> Coroutine[Any, Any, Result[Row]]:
    """Runs a COPY FROM STDIN, with exactly these bytes."""
    return client.copy_in(conn, sql, chunks, ..., False)


def column_sizes(result: Result[Any]) -> tuple[tuple[int, int], ...]:
    """For each column, its type modifier and the size of its type, as the server gave them."""
    return result._sizes


def decode(oid: int, text: bytes) -> Any:
    """The value of a built-in type that has this text."""
    return Types().decode(oid, text, False)


# Connections


def acquire(pool: AnyPool, blocking: bool, lazy: bool = False) -> Coroutine[Any, Any, AnyConnection]:
    """Borrows a `Connection` if `blocking`, else an `AsyncConnection`."""
    return lending.acquire(pool._lender, Connection if blocking else AsyncConnection, blocking, ..., None, lazy)


def acquire_lazily(
    pool: AnyPool, blocking: bool, known: dict[Session, Any] | None = None, is_patient: bool = True
) -> Coroutine[Any, Any, AnyConnection]:
    """A borrow that is lazy outside transactions. It fails, as an ordinary one would, if the server is down.

    Unless it `is_patient`, it does so as soon as an attempt to connect has failed. Given `known`, it is an ordinary
    borrow if it finds an idle connection that has been in use, and whose session is no key there.
    """
    face: type[AnyConnection] = Connection if blocking else AsyncConnection
    return lending.acquire_lazily(pool._lender, face, blocking, known, is_patient)


def next_notification(conn: AnyConnection, timeout: float) -> Coroutine[Any, Any, Notification | None]:
    """Waits for a notification, even on a borrowed connection. None if there is none within `timeout` seconds."""
    return client.next_notification(conn, clock() + timeout, True)


def let_go(conn: AnyConnection) -> None:
    """Gives a borrowed connection back, and closes any other. It never waits."""
    client.let_go(conn)


def close(conn: AnyConnection) -> None:
    """Closes the connection, even during another caller's call. It never waits."""
    client.close(conn)


# Pools


def unopened_pool(
    conninfo: Conninfo | Callable[[], Conninfo], options: Mapping[str, Any], decoded: Collection[int] | None = None
) -> Pool:
    """A pool that has done no I/O yet. Given the OIDs of types to be `decoded`, it reads every other as its text."""
    return Pool._unopened(conninfo, options, decoded)


def open_pool(pool: AnyPool, blocking: bool, at_least: int = 0) -> Coroutine[Any, Any, None]:
    """Opens `min_size` connections, or closes the pool and raises the first error. Call it once.

    With `at_least=1`, a pool without a minimum finds out now whether it can connect.
    """
    return pool._lender.open(blocking, at_least)


def renew_pool(closed: AnyPool, unopened: Pool) -> None:
    """Has a closed pool go on as the unopened one, with its observers."""
    closed._take_over(unopened)


def query_details() -> tuple[tuple[str, int, str] | None, int]:
    """Inside an observer's `queried`: the connection's host, port and database, and how many runs were batched."""
    return getattr(client.reporting, "details", (None, 1))


def wait_of(pool: AnyPool) -> float:
    """The pool's `wait`."""
    return pool._lender.options.wait


def min_size_of(pool: AnyPool) -> int:
    """The pool's `min_size`."""
    return pool._lender.options.min_size


def reset_of(pool: AnyPool) -> bool:
    """The pool's `reset`."""
    return pool._lender.options.reset


def setup_of(pool: AnyPool) -> tuple[str, ...]:
    """The pool's `setup`."""
    return tuple(pool._lender.connector.options.setup)


def observers_of(pool: AnyPool) -> tuple[Observer, ...]:
    """Those that have been added, and not removed."""
    return pool._lender.observers
