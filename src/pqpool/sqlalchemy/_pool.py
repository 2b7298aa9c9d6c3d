"""SQLAlchemy's pool interface over a pqpool pool. It holds no connection of its own."""

from __future__ import annotations

import asyncio
import contextvars
import threading
from collections import deque
from collections.abc import Callable
from typing import Any, cast

from sqlalchemy import exc
from sqlalchemy.pool import ConnectionPoolEntry
from sqlalchemy.pool import Pool as SQLAlchemyPool
from sqlalchemy.pool.base import _ConnectionRecord

from pqpool import AsyncConnection, AsyncPool, Connection, Conninfo, Pool, PoolClosed, PoolTimeout, _core
from pqpool.sqlalchemy._connection import AsyncEngineConnection, EngineConnection

UNLIMITED = 100_000

# SQLAlchemy gives a pool only a function that connects. While this is set, the dialect's `connect` answers
# with its arguments instead, as the URL, `connect_args` and any `do_connect` handler have made them.
wants_arguments = contextvars.ContextVar("wants_arguments", default=False)


class _Record(_ConnectionRecord):
    borrowed: _core.Lease | None = None

    def get_connection(self) -> Any:
        connection = cast(EngineConnection, super().get_connection())
        self.borrowed = connection._lease
        if connection.recording:  # the `connect` event is over
            connection.recording = False
            connection.commit()
        return connection


class EnginePool(SQLAlchemyPool):
    """What `engine.pool` is. `pqpool` is the pool beneath, for its statistics and for observers."""

    def __init__(
        self,
        creator: Callable[..., Any],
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
        self._arguments = {"pool_size": pool_size, "max_overflow": max_overflow, "timeout": timeout, "recycle": recycle}
        self._engine_creator = creator
        self._given = pqpool.sync if isinstance(pqpool, AsyncPool) else pqpool
        self._pool = self._given
        self._needs_opening = False
        self._lock = threading.Lock()
        self._records: deque[_Record] = deque()
        self._face = AsyncEngineConnection if self._dialect.is_async else EngineConnection
        if pqpool is not None and getattr(self._dialect, "codecs", None):
            raise exc.ArgumentError("over an existing pool, json_deserializer and native_inet_types are its `codecs`")

    @property
    def pqpool(self) -> Pool:
        """The pool that does the work. It connects at the engine's first use."""
        pool = self._pool
        if pool is None:
            pool = Pool._unopened(*self._pool_arguments())
            with self._lock:
                if self._pool is None:
                    self._pool, self._needs_opening = pool, True
                pool = self._pool
        return pool

    def _connect_arguments(self) -> tuple[Conninfo, dict[str, Any]]:
        token = wants_arguments.set(True)
        try:
            answer = self._engine_creator()
        finally:
            wants_arguments.reset(token)
        if not isinstance(answer, tuple):
            answer.close()
            raise exc.ArgumentError("pqpool makes its own connections; to supply them, also pass a poolclass")
        return answer

    def _pool_arguments(self) -> tuple[Conninfo, dict[str, Any]]:
        conninfo, options = self._connect_arguments()
        size, overflow, recycle = (self._arguments[name] or 0 for name in ("pool_size", "max_overflow", "recycle"))
        mapped: dict[str, Any] = {
            "size": UNLIMITED if size == 0 or overflow < 0 else size + overflow,
            "wait": self._arguments["timeout"],
            "name": self._orig_logging_name,
        }
        mapped["min_size"] = min(max(size, 1), options.get("size", UNLIMITED))
        if recycle > 0:
            mapped["max_lifetime"] = recycle / 1.1  # a lifetime may be drawn 10% longer
        if getattr(self._dialect, "_has_events", False) and isinstance(options.get("password"), str):
            # A do_connect handler is how applications rotate tokens, so it is asked for each connection.
            options["password"] = lambda: self._connect_arguments()[1]["password"]
        return conninfo, mapped | options

    async def _borrow(self) -> _core.Lease:
        blocking = not self._dialect.is_async
        while True:
            pool = self.pqpool
            with self._lock:
                opens, self._needs_opening = self._needs_opening, False
            try:
                if opens:
                    await pool._lender.open(None if blocking else asyncio.get_running_loop())
                return await _core.acquire(pool._lender, Connection if blocking else AsyncConnection, blocking, ...)
            except PoolTimeout as error:
                if error.__cause__ is not None:  # an outage, which applications expect as an OperationalError
                    raise
                raise exc.TimeoutError(str(error)) from error
            except PoolClosed:  # another caller failed to open it, or the engine was disposed of
                if pool is self._given:
                    raise
            finally:
                with self._lock:
                    if pool.closed and pool is self._pool:
                        self._pool = self._given

    def _new_connection(self) -> Any:
        connection = self._face(self._face._wait(self._borrow()))
        connection.recording = True
        return connection

    def _do_get(self) -> ConnectionPoolEntry:
        try:
            record = self._records.pop()
        except IndexError:
            return _Record(self, connect=False)
        if not record._is_hard_or_soft_invalidated():
            try:
                record.borrowed = self._face._wait(self._borrow())
            except BaseException:
                self._records.append(record)
                raise
            cast(EngineConnection, record.dbapi_connection).resume(record.borrowed)
        return record

    def _do_return_conn(self, record: ConnectionPoolEntry) -> None:
        assert isinstance(record, _Record)
        borrowed, record.borrowed = record.borrowed, None
        if borrowed is not None:
            if record.dbapi_connection is None and not borrowed.closed:
                borrowed.detach()
            elif record._soft_invalidate_time > record.starttime:
                borrowed._close()
            else:
                borrowed.release()
        if record.dbapi_connection is not None:
            self._records.append(record)

    def recreate(self) -> EnginePool:
        return type(self)(
            self._engine_creator,
            pqpool=self._given,
            echo=self.echo,
            logging_name=self._orig_logging_name,
            reset_on_return=self._reset_on_return,
            dialect=self._dialect,
            _dispatch=self.dispatch,
            **self._arguments,  # type: ignore[arg-type]
        )

    def dispose(self) -> None:
        """Closes the pool beneath, unless it was given."""
        with self._lock:
            pool, self._pool = self._pool, self._given
        self._records.clear()
        if pool is not None and pool is not self._given:
            pool.close()

    def status(self) -> str:
        return str(self.pqpool.stats())

    # The counts that monitoring code reads from a QueuePool.

    def size(self) -> int:
        return int(self.pqpool._lender.options.min_size)

    def checkedin(self) -> int:
        return self.pqpool.stats().idle

    def checkedout(self) -> int:
        return self.pqpool.stats().in_use

    def overflow(self) -> int:
        return self.pqpool.stats().open - self.size()
