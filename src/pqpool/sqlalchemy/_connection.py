"""The DBAPI connections that an engine sees.

SQLAlchemy keeps state on a connection for its whole life, and sets each up once, in the `connect` event.
A pqpool session is wiped at each give-back. So these connections are stand-ins: each has a borrow only
while it is checked out, and begins each borrow by restoring the settings and channels that its `connect` event left.
"""

from __future__ import annotations

import asyncio
import contextlib
import copy
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping
from typing import Any, TypeVar

from sqlalchemy import exc
from sqlalchemy.util import await_only
from sqlalchemy.util.concurrency import in_greenlet

from pqpool import PoolTimeout, _adapting, dbapi, driver
from pqpool.sqlalchemy._set_up import NOTE_SESSION, SetUp, session_part
from pqpool.sqlalchemy._source import raise_as_checkout
from pqpool.sqlalchemy._waiting import await_eagerly

T = TypeVar("T")


class EngineConnection(dbapi.Connection):
    is_reset = False  # whether the session is reset at each check-in, which only `EnginePool` does

    def __init__(self, connection: driver.AnyConnection) -> None:
        super().__init__(connection)
        self.set_up = SetUp()
        self._was_bared = False  # a `connect` handler has asked for `driver_connection`
        self._journal: list[_adapting.Request] | None = None
        self._is_wiped = False  # false if the pool beneath has reset=False
        self.settings: dict[str, Any] = {}  # of this checkout

    def wait(self, work: Coroutine[Any, Any, T]) -> T:
        try:
            return driver.run(work)
        except PoolTimeout as error:
            raise_as_checkout(error)

    def can_wait(self) -> bool:
        return True

    def hold(self) -> None:
        """Has a lazy checkout take its connection now, if that can be waited for here."""
        if self.can_wait():
            self.wait(driver.hold(self.lease))

    @property
    def driver_connection(self) -> driver.AnyConnection:
        self._was_bared |= self._journal is not None
        self.hold()
        return self.lease

    def twin(self) -> EngineConnection:
        """A copy of this stand-in, with the state that the `connect` event has left on it."""
        return copy.copy(self)

    def apply_settings(self, settings: driver.Settings) -> None:
        if not isinstance(settings, Mapping | None):
            raise exc.ArgumentError(f"pqpool_settings must be a mapping, not {type(settings).__name__}")
        wanted = dict(settings or {})
        if missing := self.settings.keys() - wanted.keys():  # to keep them or to drop them could each be a surprise
            raise exc.ArgumentError(f"pqpool_settings replaces the earlier ones, so it must give {min(missing)!r} too")
        if wanted == self.settings:
            return
        if driver.has_begun(self.lease):
            raise exc.InvalidRequestError("pqpool_settings needs a `checkout` handler to commit or roll back its work")
        driver.apply_settings(self.lease, self.set_up.settings | wanted)
        self.settings = wanted

    def _record_into(self, journal: list[_adapting.Request] | None) -> None:
        self._journal = journal
        _adapting.trace(self.lease, None if journal is None else journal.append)

    def start_recording(self, pool: driver.AnyPool) -> None:
        self._is_wiped = _adapting.options_of(pool).reset
        if self._is_wiped:
            _adapting.set_up(self.lease, [NOTE_SESSION])
        self._record_into([])

    @contextlib.contextmanager
    def not_recording(self) -> Iterator[None]:
        journal = self._journal
        self._record_into(None)
        try:
            yield
        finally:
            self._record_into(journal)

    def stop_recording(self) -> bool:
        """Ends the recording of the `connect` event, and works out its set-up. False if it was not recording."""
        journal = self._journal
        if journal is None:
            return False
        self.commit()
        self._record_into(None)
        self.set_up = self.wait(session_part(self.lease, journal, self._is_wiped))
        if self._was_bared or not self._is_wiped:
            self.set_up = self.set_up._replace(is_portable=False)
        # This replaces the listing from NOTE_SESSION, if that is still unsent. Behind a pooler, the next transaction
        # may need the set-up.
        _adapting.set_up(self.lease, self.set_up.steps)
        self.attach(self.lease)
        return True

    def resume(self, connection: driver.AnyConnection) -> None:
        self.attach(connection)
        self.settings = {}
        if self.set_up.steps:
            _adapting.set_up(connection, self.set_up.steps)
        if self.set_up.settings:
            driver.apply_settings(connection, self.set_up.settings)


class AsyncEngineConnection(EngineConnection):
    """A stand-in that lets tasks share a connection by taking turns, as SQLAlchemy's other drivers do."""

    _turns: deque[asyncio.Future[None]] | None = None  # the tasks that wait behind a call; None if no call is running

    def wait(self, work: Coroutine[Any, Any, T]) -> T:
        if self._turns is None:
            self._turns = deque()
        else:
            self._wait_for_turn(self._turns, work)
        try:
            return await_eagerly(work)
        except PoolTimeout as error:
            raise_as_checkout(error)
        finally:
            self._pass_turn()

    def can_wait(self) -> bool:
        return in_greenlet()

    def _wait_for_turn(self, turns: deque[asyncio.Future[None]], work: Coroutine[Any, Any, Any]) -> None:
        turn = asyncio.get_running_loop().create_future()
        turns.append(turn)
        try:
            await_only(turn)
        except BaseException:
            work.close()
            if not turn.cancel() and not turn.cancelled():  # its turn had come
                self._pass_turn()
            raise

    def _pass_turn(self) -> None:
        while self._turns:
            if not (turn := self._turns.popleft()).cancelled():
                return turn.set_result(None)
        self._turns = None

    def run_async(self, fn: Callable[[Any], Awaitable[T]]) -> T:
        """Runs an async function on the connection, as SQLAlchemy's own asyncio drivers let event handlers do."""
        return await_only(fn(self.driver_connection))
