"""What an adapter for a framework stands on, beside the public API. `dbapi` and the SQLAlchemy dialect use no more.

Its coroutines take a connection of either face. Await them for an `AsyncConnection`. For a `Connection` they never
suspend, so `run` takes them to their end, and an adapter writes each of its operations once.
"""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from pqpool import _core
from pqpool._client.client import ExplicitTransaction as Transaction
from pqpool._client.client import begin
from pqpool._connect.conninfo import Conninfo, check_lone_user
from pqpool._connection import ALL_ROWS, Connection
from pqpool._connection_async import AsyncConnection
from pqpool._io.io import run, start
from pqpool._options import ConnectKeywords, PoolKeywords
from pqpool._pool import Pool
from pqpool._pool_async import AsyncPool
from pqpool._quoting import quote_literal
from pqpool._session.session import Request
from pqpool._sql import Statement, split_statements, statement_for
from pqpool._stats import DURATION_BUCKETS, Observer
from pqpool._wire.wire import Result, Row

__all__ = [
    "DURATION_BUCKETS",
    "AnyConnection",
    "AnyPool",
    "ConnectKeywords",
    "PoolKeywords",
    "Request",
    "Statement",
    "Transaction",
    "acquire",
    "begin",
    "check_lone_user",
    "close",
    "conninfo_of",
    "execute",
    "execute_many",
    "has_begun",
    "is_draining",
    "let_go",
    "min_size_of",
    "observers_of",
    "open_pool",
    "quote_literal",
    "renew_pool",
    "run",
    "set_up",
    "split_statements",
    "start",
    "statement_for",
    "trace",
    "unopened_pool",
]

AnyConnection: TypeAlias = "Connection | AsyncConnection"
AnyPool: TypeAlias = "Pool | AsyncPool"


# Statements


def execute(conn: AnyConnection, sql: str, params: Sequence[Any] = ()) -> Coroutine[Any, Any, Result[Row]]:
    """The connection's `execute`. The parameters are encoded, or refused, at the call."""
    return conn._query(sql, params, ..., True, ALL_ROWS, None, True)


def execute_many(conn: AnyConnection, sql: str, rows: Iterable[Sequence[Any]]) -> Coroutine[Any, Any, Result[Row]]:
    """The connection's `execute_many`."""
    return conn._execute_many(sql, rows, ..., True)


def trace(conn: AnyConnection, tracer: Callable[[Request], None] | None) -> None:
    """Has `tracer` called with each statement that succeeds on the connection, however it was sent. None ends that."""
    conn._trace(tracer)


def set_up(conn: AnyConnection, statements: Iterable[str | Request]) -> None:
    """Has these run in front of a borrow's first statement, at no round trip. If one fails, nothing follows."""
    conn._set_up(statements)


# Transactions


def has_begun(conn: AnyConnection) -> bool:
    """Whether the server has heard of the connection's transaction."""
    return conn._has_begun


# Connections


def acquire(pool: AnyPool, blocking: bool) -> Coroutine[Any, Any, AnyConnection]:
    """Borrows a `Connection` if `blocking`, else an `AsyncConnection`."""
    return _core.acquire(pool._lender, Connection if blocking else AsyncConnection, blocking, ...)


def let_go(conn: AnyConnection) -> None:
    """Gives a borrowed connection back, and closes any other. It never waits."""
    conn._let_go()


def is_draining(conn: AnyConnection) -> bool:
    """Whether the last call was given up, and its statement is being stopped. `let_go` is enough for that."""
    return conn._is_draining


def close(conn: AnyConnection) -> None:
    """Closes the connection, even during another caller's call. It never waits."""
    conn._close()


# Pools


def unopened_pool(
    conninfo: Conninfo, options: Mapping[str, Any], ask_conninfo: Callable[[], Conninfo] | None = None
) -> Pool:
    """A pool that has done no I/O yet. `ask_conninfo` is called on a thread for each new connection."""
    pool = Pool._unopened(conninfo, options)
    pool._lender.connector.ask_conninfo = ask_conninfo
    return pool


def open_pool(pool: AnyPool, blocking: bool) -> Coroutine[Any, Any, None]:
    """Opens `min_size` connections, or closes the pool and raises the first error. Call it once."""
    return pool._lender.open(blocking)


def renew_pool(closed: AnyPool, unopened: Pool) -> None:
    """Has a closed pool go on as the unopened one, with its observers."""
    closed._take_over(unopened)


def conninfo_of(pool: AnyPool) -> Conninfo:
    """What the pool was made with."""
    return pool._lender.connector.conninfo


def min_size_of(pool: AnyPool) -> int:
    """The pool's `min_size`."""
    return pool._lender.options.min_size


def observers_of(pool: AnyPool) -> tuple[Observer, ...]:
    """Those that have been added, and not removed."""
    return pool._lender.observers
