"""SQLAlchemy's pool interface over a pqpool pool. It holds no connection of its own.

Each connection to the server has one of SQLAlchemy's connection records, so that the `connect` and `close` events fire
once for each. An ordinary checkout borrows a connection, and gets its record.

A lazy checkout may come to use any connection, or several, so it gets any record that is free. If none is free, it gets
a copy of a record as the `connect` event left it, which serves this checkout alone.
"""

from __future__ import annotations

import contextvars
import time
from collections.abc import Callable
from typing import Any, NamedTuple, cast

from sqlalchemy import exc
from sqlalchemy.pool import AsyncAdaptedQueuePool, ConnectionPoolEntry, QueuePool
from sqlalchemy.pool import Pool as SQLAlchemyPool
from sqlalchemy.pool.base import _ConnectionRecord
from sqlalchemy.util.concurrency import in_greenlet

from pqpool import AsyncPool, Pool, _adapting, driver
from pqpool.sqlalchemy._connection import AsyncEngineConnection, EngineConnection
from pqpool.sqlalchemy._source import Source
from pqpool.sqlalchemy._waiting import await_eagerly

UNLIMITED = 100_000
SWEEP_INTERVAL = 1.0
# The option pqpool_lazy of the engine that is checking out; None if it has none.
wants_lazy = contextvars.ContextVar[bool | None]("wants_lazy", default=None)


class _Original(NamedTuple):
    """A record just after its `connect` event."""

    stand_in: EngineConnection
    info: dict[Any, Any]
    record_info: dict[Any, Any]
    starttime: float


class _Record(_ConnectionRecord):
    pool: EnginePool
    borrowed: driver.AnyConnection | None = None
    session: _adapting.Session
    is_copy = is_lazy = False

    def get_connection(self) -> Any:
        connection: Any = super().get_connection()
        if connection.stop_recording():  # a `connect` event is over
            self.pool.note_connected(self)
        _adapting.set_lazy_transactions(connection.lease, wants_lazy.get() is True)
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
        self._idle: dict[_adapting.Session, _Record] = {}
        self._originals: dict[_adapting.Session, _Original] = {}
        self._serves_once = recycle == 0  # each checkout must have a new connection
        # False once a `connect` handler has done something that holds only on its connection.
        self._may_be_lazy = not self._serves_once
        self._sweep_at = 0.0
        self._is_disposed = False
        if pqpool is not None and getattr(self._dialect, "codecs", None):
            raise exc.ArgumentError("over an existing pool, json_deserializer and native_inet_types are its `codecs`")
        options: dict[str, Any] = {
            "size": UNLIMITED if pool_size == 0 or max_overflow < 0 else pool_size + max_overflow,
            "min_size": 0,
            "wait": timeout,
            "name": self._orig_logging_name,
        }
        if recycle > 0:
            options["max_lifetime"] = recycle / 1.1  # a lifetime may be drawn 10% longer
        given = pqpool.sync if isinstance(pqpool, AsyncPool) else pqpool
        self._source = (
            creator if isinstance(creator, Source) else Source(creator, self._dialect, options, given, pool_size)
        )

    @property
    def pqpool(self) -> Pool:
        """The pool that does the work, for its statistics and for observers."""
        return self._source.pool

    def _new_connection(self, rec: ConnectionPoolEntry) -> Any:
        record = cast(_Record, rec)
        if record.borrowed is None or record.borrowed.closed:  # a `checkout` handler has refused the first
            record.borrowed = self._source.borrow(driver.acquire)
        connection = (AsyncEngineConnection if self._dialect.is_async else EngineConnection)(record.borrowed)
        record.session, record.is_copy = _adapting.hold_session(connection.driver_connection), False
        connection.is_reset = True
        connection.start_recording(self.pqpool)
        return connection

    def note_connected(self, record: _Record) -> None:
        stand_in: Any = record.dbapi_connection
        self._may_be_lazy &= stand_in.set_up.is_portable
        original = _Original(stand_in.twin(), dict(record.info), dict(record.record_info or {}), record.starttime)
        self._originals[record.session] = original
        if replaced := self._idle.pop(record.session, None):
            replaced.close()
        record.is_lazy &= self._may_be_lazy
        if record.is_lazy:
            stand_in.lease.release()
            record.borrowed = self._source.borrow(driver.acquire, True)
            stand_in.resume(record.borrowed)

    def _do_get(self) -> ConnectionPoolEntry:
        self._is_disposed = False
        if time.monotonic() > self._sweep_at:
            self._sweep()
        is_lazy = self._may_be_lazy and wants_lazy.get() is not False
        record = self._lazy_record() if is_lazy else self._record_of(self._source.borrow(driver.acquire))
        stand_in: Any = record.dbapi_connection
        if stand_in is not None:
            stand_in.resume(record.borrowed)
        record.is_lazy = is_lazy and (stand_in is None or driver.is_lazy(stand_in.lease))
        return record

    def _lazy_record(self) -> _Record:
        while driver.is_lazy(borrowed := self._source.borrow(_adapting.acquire_lazily, self._originals)):
            for session in [*self._idle, *self._originals]:
                if record := self._known_record(session):
                    record.borrowed = borrowed
                    return record
            borrowed.release()
            self._sweep()  # those that were known have ended, or have been invalidated
        return self._record_of(borrowed)

    def _record_of(self, borrowed: driver.AnyConnection) -> _Record:
        record = self._known_record(_adapting.hold_session(borrowed))
        if record is None:
            try:
                self._sweep()
            except BaseException:
                borrowed.release()
                raise
            record = self._new_record()
        record.borrowed = borrowed
        return record

    def _known_record(self, session: _adapting.Session) -> _Record | None:
        original = self._originals.get(session)
        if original is None or self._is_stale(session, original):
            return None
        if record := self._idle.pop(session, None):
            return record
        record = self._new_record()
        record.dbapi_connection, record.starttime = cast(Any, original.stand_in.twin()), original.starttime
        record.session, record.is_copy = session, True
        record.info.update(original.info)
        cast(Any, record.record_info).update(original.record_info)
        return record

    def _new_record(self) -> _Record:
        record = _Record(self, connect=False)
        record.pool = self
        return record

    def _is_stale(self, session: _adapting.Session, original: _Original) -> bool:
        return session.closed or self._invalidate_time > original.starttime

    def _do_return_conn(self, record: ConnectionPoolEntry) -> None:
        assert isinstance(record, _Record)
        borrowed, record.borrowed = record.borrowed, None
        stand_in: Any = record.dbapi_connection
        if borrowed is None:
            return
        if stand_in is None:  # detached, or invalidated
            self._forget(record)
            self._detach(borrowed)
            return
        is_spent = record._soft_invalidate_time > record.starttime or not stand_in.set_up.is_complete
        is_spent |= self._serves_once
        if is_spent:
            driver.close(borrowed)
        if record.is_lazy:
            is_kept = not (is_spent or record.session.closed)
        else:  # until its first statement has run, a borrow may move to another connection
            is_kept = not borrowed.closed and _adapting.hold_session(borrowed) is record.session
        is_kept &= not self._is_disposed and self._is_original(record)
        if is_kept:
            self._idle[record.session] = record
        borrowed.release()
        if not is_kept and not record.is_copy:
            self._forget(record)
            record.close()

    def _is_original(self, record: _Record) -> bool:
        original = None if record.is_copy or not record.starttime else self._originals.get(record.session)
        return original is not None and original.starttime == record.starttime

    def _forget(self, record: _Record) -> None:
        if hasattr(record, "session") and self._is_original(record):
            self._originals.pop(record.session, None)

    def _detach(self, borrowed: driver.AnyConnection) -> None:
        if borrowed.closed:
            borrowed.release()
        elif not driver.is_lazy(borrowed) or not self._dialect.is_async:
            borrowed.detach()
        elif in_greenlet():  # outside a greenlet the caller is the garbage collector, which closes it next
            await_eagerly(driver.hold(borrowed))
            borrowed.detach()

    def _sweep(self, everything: bool = False) -> None:
        """Closes the records of connections that have ended, or that SQLAlchemy has invalidated."""
        self._sweep_at = time.monotonic() + SWEEP_INTERVAL
        for session in [*self._idle, *self._originals]:
            original = self._originals.get(session)
            if everything or original is None or self._is_stale(session, original):
                self._originals.pop(session, None)
                if record := self._idle.pop(session, None):
                    record.close()

    def _invalidate(self, connection: Any, exception: BaseException | None = None, _checkin: bool = True) -> None:
        earlier = self._invalidate_time
        super()._invalidate(connection, exception, _checkin)
        if self._invalidate_time != earlier:
            self._source.expire()

    def recreate(self) -> EnginePool:
        if not self._source.is_given:  # after `dispose(close=False)` the pool beneath is still open
            self._source.expire()
        return type(self)(
            self._source,
            recycle=0 if self._serves_once else -1,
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
            self._sweep(everything=True)
        finally:
            self._source.close()

    def status(self) -> str:
        return str(self.pqpool.stats())

    # The counts that monitoring code reads from a QueuePool.

    def size(self) -> int:
        return self._source.pool_size or _adapting.options_of(self.pqpool).min_size

    def timeout(self) -> float:
        return _adapting.options_of(self.pqpool).wait

    def checkedin(self) -> int:
        return self.pqpool.stats().idle

    def checkedout(self) -> int:
        return self.pqpool.stats().in_use

    def overflow(self) -> int:
        return self.pqpool.stats().open - self.size()
