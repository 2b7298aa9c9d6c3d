"""What an adapter for a framework stands on, beside the public API.

Its coroutines take a connection of either face. Await them for an `AsyncConnection`. For a `Connection` they never
suspend, so `run` takes them to their end, and an adapter writes each of its operations once.
"""

from __future__ import annotations

from collections.abc import Coroutine, Iterable
from typing import Any, TypeAlias

from pqpool._client import client
from pqpool._client.client import ExplicitTransaction as Transaction
from pqpool._client.client import (
    apply_settings,
    begin,
    has_begun,
    hold,
    is_draining,
    is_failed,
    is_lazy,
)
from pqpool._connection import ALL_ROWS, Connection
from pqpool._connection_async import AsyncConnection
from pqpool._io.io import run, start
from pqpool._lending import lending
from pqpool._options import ConnectKeywords, Params, PoolKeywords, Settings
from pqpool._pool import Pool
from pqpool._pool_async import AsyncPool
from pqpool._quoting import quote_literal
from pqpool._sql.sql import Statement, split_statements, statement_for
from pqpool._wire.wire import Result, Row

__all__ = [
    "AnyConnection",
    "AnyPool",
    "ConnectKeywords",
    "Params",
    "PoolKeywords",
    "Settings",
    "Statement",
    "Transaction",
    "acquire",
    "apply_settings",
    "begin",
    "close",
    "execute",
    "execute_many",
    "has_begun",
    "hold",
    "is_draining",
    "is_failed",
    "is_lazy",
    "let_go",
    "query_details",
    "quote_literal",
    "run",
    "split_statements",
    "start",
    "statement_for",
]

AnyConnection: TypeAlias = "Connection | AsyncConnection"
AnyPool: TypeAlias = "Pool | AsyncPool"


def execute(conn: AnyConnection, sql: str, params: Params = ()) -> Coroutine[Any, Any, Result[Row]]:
    """The connection's `execute`. The parameters are encoded, or refused, at the call."""
    return client.query(conn, sql, params, ..., True, ALL_ROWS, None, True)


def execute_many(conn: AnyConnection, sql: str, rows: Iterable[Params]) -> Coroutine[Any, Any, Result[Row]]:
    """The connection's `execute_many`."""
    return client.execute_many(conn, sql, rows, ..., True, None)


def acquire(pool: AnyPool, blocking: bool, lazy: bool = False) -> Coroutine[Any, Any, AnyConnection]:
    """Borrows a `Connection` if `blocking`, else an `AsyncConnection`."""
    return lending.acquire(pool._lender, Connection if blocking else AsyncConnection, blocking, ..., None, lazy)


def let_go(conn: AnyConnection) -> None:
    """Gives a borrowed connection back, and closes any other. It never waits."""
    client.let_go(conn)


def close(conn: AnyConnection) -> None:
    """Closes the connection, even during another caller's call. It never waits."""
    client.close(conn)


def query_details() -> tuple[tuple[str, int, str] | None, int]:
    """Inside an observer's `queried`: the connection's host, port and database, and how many runs were batched."""
    return getattr(client.reporting, "details", (None, 1))
