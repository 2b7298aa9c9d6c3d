"""The pqpool pool beneath an engine: made from the engine's arguments, and opened at its first use."""

from __future__ import annotations

import contextvars
import threading
from collections.abc import Callable, Coroutine
from typing import Any, NoReturn, TypeVar

from sqlalchemy import exc
from sqlalchemy.util.concurrency import in_greenlet

from pqpool import Conninfo, Pool, PoolClosed, PoolTimeout, _adapting, driver
from pqpool.sqlalchemy._waiting import await_eagerly

# SQLAlchemy gives a pool only a function that connects. While this is set, the dialect's `connect` answers
# with its arguments instead, as the URL, `connect_args` and any `do_connect` handler have made them.
wants_arguments = contextvars.ContextVar("wants_arguments", default=False)

T = TypeVar("T")


def raise_as_checkout(error: PoolTimeout) -> NoReturn:
    if error.__cause__ is not None:  # an outage, which applications expect as an OperationalError
        raise error
    raise exc.TimeoutError(str(error)) from error


class Source:
    """Owns an engine's pool. It and its `Pool` object outlive `engine.dispose()`, so that observers stay attached."""

    def __init__(
        self, creator: Callable[..., Any], dialect: Any, options: dict[str, Any], given: Pool | None, pool_size: int
    ) -> None:
        self.pool_size = None if given else pool_size
        self._creator = creator
        self._dialect = dialect
        self._options = options
        self.is_given = given is not None
        self._pool = given
        self._needs_opening = False
        self._lock = threading.Lock()

    @property
    def pool(self) -> Pool:
        return self._pool or self._renew()

    def _arguments(self) -> tuple[Conninfo, dict[str, Any]]:
        token = wants_arguments.set(True)
        try:
            answer = self._creator()
        finally:
            wants_arguments.reset(token)
        if not isinstance(answer, tuple):
            answer.close()
            raise exc.ArgumentError("pqpool makes its own connections; for do_connect to supply them, pass a poolclass")
        return answer

    def _renew(self) -> Pool:
        conninfo, given = self._arguments()
        options = self._options | given
        if self._pool is not None:
            options["name"] = self._pool.name
        rotates = self._dialect._has_events  # a do_connect handler is how applications rotate credentials
        fresh = _adapting.unopened_pool((lambda: self._arguments()[0]) if rotates else conninfo, options)
        with self._lock:
            if self._pool is None:
                self._pool, self._needs_opening = fresh, True
            elif self._pool.closed:
                _adapting.renew_pool(self._pool, fresh)
                self._needs_opening = True
            return self._pool

    def borrow(self, acquire: Callable[..., Coroutine[Any, Any, T]], *args: Any) -> T:
        """Calls `acquire`, one of the driver's, on a pool that is open."""
        blocking = not self._dialect.is_async
        wait = driver.run if blocking else await_eagerly
        while True:
            pool, opening = self._pool or self._renew(), None
            if not self.is_given and pool.closed:
                pool = self._renew()
            if self._needs_opening and (blocking or in_greenlet()):  # or else the borrow raises SQLAlchemy's error
                with self._lock:
                    opening = _adapting.open_pool(pool, blocking, 1) if self._needs_opening else None
                    self._needs_opening = False
            try:
                if opening is not None:
                    wait(opening)
                return wait(acquire(pool, blocking, *args))
            except PoolTimeout as error:
                raise_as_checkout(error)
            except PoolClosed:  # another caller failed to open it, or the engine was disposed of
                if self.is_given:
                    raise

    def close(self) -> None:
        if self._pool is not None and not self.is_given:
            self._pool.close()

    def expire(self) -> None:
        if self._pool is not None and not self._pool.closed:
            self._pool.expire()
