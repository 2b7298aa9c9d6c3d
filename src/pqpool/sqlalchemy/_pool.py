"""SQLAlchemy's pool interface over a pqpool pool. It holds no connection of its own."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any, cast

from sqlalchemy import exc
from sqlalchemy.pool import AsyncAdaptedQueuePool, ConnectionPoolEntry, QueuePool
from sqlalchemy.pool import Pool as SQLAlchemyPool
from sqlalchemy.pool.base import _ConnectionRecord

from pqpool import AsyncPool, Pool, driver
from pqpool.sqlalchemy._connection import AsyncEngineConnection, EngineConnection
from pqpool.sqlalchemy._source import Source
from pqpool.sqlalchemy._waiting import await_eagerly

UNLIMITED = 100_000
SWEEP_INTERVAL = 1.0


class _Record(_ConnectionRecord):
    """It stands for one connection to the server, so that `connect` and `close` fire once for each."""

    borrowed: driver.AnyConnection | None = None
    session: driver.Session

    def get_connection(self) -> Any:
        connection: Any = super().get_connection()
        connection.stop_recording()  # any `connect` event is over
        return connection


class EnginePool(SQLAlchemyPool):
    """What `engine.pool` is."""

    def __new__(cls, creator: Callable[..., Any] | Source, **kw: Any) -> Any:
        if isinstance(creator, Source) or str(getattr(creator, "__module__", "")).startswith("sqlalchemy.engine"):
            return super().__new__(cls)
        if kw.get("pqpool") is not None:
            raise exc.ArgumentError("pass a creator or a pqpool, not both")
        # A creator's connections are its own, so SQLAlchemy pools them.
        return (AsyncAdaptedQueuePool if kw["dialect"].is_async else QueuePool)(creator, **kw)

    def __init__(
        self,
        creator: Callable[..., Any] | Source,
        pool_size: int = 5,
        max_overflow: int = 10,
        timeout: float | None = 30,
        recycle: float = -1,
        pre_ping: bool = False,
        use_lifo: bool = True,
        pqpool: Pool | AsyncPool | None = None,
        **kw: Any,
    ) -> None:
        # pre_ping and use_lifo ask for nothing that pqpool does not do already.
        super().__init__(self._new_connection, **kw)
        self._idle: dict[driver.Session, _Record] = {}
        self._sweep_at = 0.0
        self._is_disposed = False
        if pqpool is not None and getattr(self._dialect, "codecs", None):
            raise exc.ArgumentError("over an existing pool, json_deserializer and native_inet_types are its `codecs`")
        options: dict[str, Any] = {
            "size": UNLIMITED if pool_size == 0 or max_overflow < 0 else pool_size + max_overflow,
            "min_size": max(pool_size, 1),
            "wait": timeout,
            "name": self._orig_logging_name,
        }
        if recycle > 0:
            options["max_lifetime"] = recycle / 1.1  # a lifetime may be drawn 10% longer
        given = pqpool.sync if isinstance(pqpool, AsyncPool) else pqpool
        self._source = creator if isinstance(creator, Source) else Source(creator, self._dialect, options, given)

    @property
    def pqpool(self) -> Pool:
        """The pool that does the work, for its statistics and for observers."""
        return self._source.pool

    def _borrow(self) -> driver.AnyConnection:
        borrowing = self._source.borrow()
        return await_eagerly(borrowing) if self._dialect.is_async else driver.run(borrowing)

    def _new_connection(self, rec: ConnectionPoolEntry) -> Any:
        record = cast(_Record, rec)
        if record.borrowed is None or record.borrowed.closed:  # a `checkout` handler has refused the first
            record.borrowed = self._borrow()
        record.session = driver.session_of(record.borrowed)
        connection = (AsyncEngineConnection if self._dialect.is_async else EngineConnection)(record.borrowed)
        connection.is_reset = True
        connection.start_recording(self.pqpool)
        return connection

    def _do_get(self) -> ConnectionPoolEntry:
        borrowed = self._borrow()
        record = self._idle.pop(driver.session_of(borrowed), None)
        if record is None or time.monotonic() > self._sweep_at:
            try:
                self._close_records([session for session in self._idle.copy() if session.closed])
            except BaseException:
                borrowed.release()
                raise
        self._is_disposed = False
        record = record or _Record(self, connect=False)
        record.borrowed = borrowed
        if not record._is_hard_or_soft_invalidated():
            stand_in: Any = record.dbapi_connection
            stand_in.resume(borrowed)
        return record

    def _do_return_conn(self, record: ConnectionPoolEntry) -> None:
        assert isinstance(record, _Record)
        borrowed, record.borrowed = record.borrowed, None
        if borrowed is None:
            return
        if record.dbapi_connection is None:  # detached, or invalidated
            (borrowed.release if borrowed.closed else borrowed.detach)()
            return
        stand_in: Any = record.dbapi_connection
        if record._soft_invalidate_time > record.starttime or not stand_in.is_reusable:
            driver.close(borrowed)
        # Until its first statement has run, a borrow may move to another connection.
        is_kept = not (borrowed.closed or self._is_disposed) and driver.session_of(borrowed) is record.session
        if is_kept:
            self._idle[record.session] = record
        borrowed.release()
        if not is_kept:
            record.close()

    def _close_records(self, sessions: list[driver.Session]) -> None:
        self._sweep_at = time.monotonic() + SWEEP_INTERVAL
        for session in sessions:
            if record := self._idle.pop(session, None):
                record.close()

    def recreate(self) -> EnginePool:
        return type(self)(
            self._source,
            echo=self.echo,
            logging_name=self._orig_logging_name,
            reset_on_return=self._reset_on_return,
            dialect=self._dialect,
            _dispatch=self.dispatch,
        )

    def dispose(self) -> None:
        """Closes the pool beneath, unless it was given. The engine's next use opens it again."""
        self._is_disposed = True
        try:
            self._close_records(list(self._idle))
        finally:
            self._source.close()

    def status(self) -> str:
        return str(self.pqpool.stats())

    # The counts that monitoring code reads from a QueuePool.

    def size(self) -> int:
        return driver.min_size_of(self.pqpool)

    def timeout(self) -> float:
        return driver.wait_of(self.pqpool)

    def checkedin(self) -> int:
        return self.pqpool.stats().idle

    def checkedout(self) -> int:
        return self.pqpool.stats().in_use

    def overflow(self) -> int:
        return self.pqpool.stats().open - self.size()
