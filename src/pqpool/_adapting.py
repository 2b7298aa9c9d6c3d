"""What only our own adapters need, beyond `driver`. It is private, so it changes with them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Coroutine, Iterable, Mapping
from typing import Any

from pqpool._caching import bounded_cache
from pqpool._client import client
from pqpool._client.client import (
    ask_if_plain,
    close_cursor,
    copy_line,
    copy_rows_to,
    hold_session,
    hold_socket,
    replace_settings,
    set_lazy_transactions,
    set_max_staleness,
    set_up,
    time_zone_of,
    trace,
)
from pqpool._connect.conninfo import Conninfo, check_lone_user
from pqpool._connection import EACH_RESULT, Connection
from pqpool._connection_async import AsyncConnection
from pqpool._io.io import clock
from pqpool._lending import lending
from pqpool._options import Params, PoolOptions, checked_settings, seconds
from pqpool._pool import Pool
from pqpool._session.holding.plan import switch_to
from pqpool._session.session import Request, Session, can_be_local
from pqpool._sql.setters import settings_set_by
from pqpool._stats import DURATION_BUCKETS, Observer
from pqpool._types.types import Types
from pqpool._values import Notification
from pqpool._wire.wire import Result, Row
from pqpool.driver import AnyConnection, AnyPool

__all__ = [
    "DURATION_BUCKETS",
    "Request",
    "Session",
    "acquire_lazily",
    "ask_if_plain",
    "bounded_cache",
    "can_be_local",
    "check_lone_user",
    "checked_settings",
    "close_cursor",
    "column_sizes",
    "copy_from",
    "copy_line",
    "copy_rows_to",
    "decode",
    "decoders_of",
    "execute_each",
    "hold_session",
    "hold_socket",
    "next_notification",
    "observers_of",
    "open_pool",
    "options_of",
    "renew_pool",
    "replace_settings",
    "seconds",
    "set_lazy_transactions",
    "set_max_staleness",
    "set_up",
    "settings_set_by",
    "switch_to",
    "time_zone_of",
    "trace",
    "unopened_pool",
]


def column_sizes(result: Result[Any]) -> tuple[tuple[int, int], ...]:
    """For each column, its type modifier and the size of its type, as the server gave them."""
    return result._sizes


def copy_from(conn: AnyConnection, sql: str, chunks: Iterable[bytes]) -> Coroutine[Any, Any, Result[Row]]:
    """Runs a COPY FROM STDIN, with exactly these bytes."""
    return client.copy_in(conn, sql, chunks, ..., False)


def decode(oid: int, text: bytes) -> Any:
    """The value of a built-in type that has this text."""
    return Types().decode(oid, text, False)


def decoders_of(oids: Collection[int]) -> Types:
    """Decoders for these built-in types alone. A value of any other type is then read as the server's own text."""
    return Types().only(oids)


def execute_each(
    conn: AnyConnection, sql: str, params: Params = (), cache: bool = True, decoders: Types | None = None
) -> Coroutine[Any, Any, list[Result[tuple[Any, ...]]]]:
    """As `execute`, but with a result for each statement of a script. The rows are plain tuples.

    `decoders`, from `decoders_of`, replace the pool's for this call.
    """
    return client.query(conn, sql, params, ..., cache, EACH_RESULT, tuple, True, decoders)


def next_notification(conn: AnyConnection, timeout: float) -> Coroutine[Any, Any, Notification | None]:
    """Waits for a notification, even on a borrowed connection. None if there is none within `timeout` seconds."""
    return client.next_notification(conn, clock() + timeout, True)


def observers_of(pool: AnyPool) -> tuple[Observer, ...]:
    """Those that have been added, and not removed."""
    return pool._lender.observers


def open_pool(pool: AnyPool, blocking: bool, at_least: int = 0) -> Coroutine[Any, Any, None]:
    """Opens `min_size` connections, or closes the pool and raises the first error. Call it once.

    With `at_least=1`, a pool without a minimum finds out now whether it can connect.
    """
    return pool._lender.open(blocking, at_least)


def renew_pool(closed: AnyPool, unopened: Pool) -> None:
    """Has a closed pool go on as the unopened one, with its observers."""
    closed._take_over(unopened)


def unopened_pool(
    conninfo: Conninfo | Callable[[], Conninfo], options: Mapping[str, Any], decoded: Collection[int] | None = None
) -> Pool:
    """A pool that has done no I/O yet. Given the OIDs of types to be `decoded`, it reads every other as its text."""
    return Pool._unopened(conninfo, options, decoded)


def options_of(pool: AnyPool) -> PoolOptions:
    return pool._lender.options


def acquire_lazily(
    pool: AnyPool, blocking: bool, known: dict[Session, Any] | None = None, is_patient: bool = True
) -> Coroutine[Any, Any, AnyConnection]:
    """A borrow that is lazy outside transactions. It fails, as an ordinary one would, if the server is down.

    Unless it `is_patient`, it does so as soon as an attempt to connect has failed. Given `known`, it is an ordinary
    borrow if it finds an idle connection that has been in use, and whose session is no key there.
    """
    face: type[AnyConnection] = Connection if blocking else AsyncConnection
    return lending.acquire_lazily(pool._lender, face, blocking, known, is_patient)
