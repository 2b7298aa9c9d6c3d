"""The DBAPI connections that an engine sees.

SQLAlchemy keeps state on a connection for its whole life, and sets each up once, in the `connect` event.
A pqpool session is wiped at each give-back. So these connections are stand-ins: each holds a borrow only
while it is checked out, and begins each borrow by restoring the settings and channels that its `connect` event left.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping
from typing import Any, TypeVar

from sqlalchemy import exc
from sqlalchemy.util import await_only

from pqpool import dbapi, driver
from pqpool.sqlalchemy._set_up import note_session, session_part
from pqpool.sqlalchemy._waiting import await_eagerly

T = TypeVar("T")


class EngineConnection(dbapi.Connection):
    is_reset = False  # at each check-in
    is_reusable = True  # what its `connect` event left can be restored

    def __init__(self, connection: driver.AnyConnection) -> None:
        super().__init__(connection)
        self._set_up: list[str] = []
        self._journal: list[driver.Request] | None = None
        self._may_be_undone = False  # a rollback may have undone some of the journal
        self._is_wiped = False  # false if the pool beneath has reset=False
        self.settings: dict[str, Any] = {}  # of this checkout

    def apply_settings(self, settings: driver.Settings) -> None:
        if not isinstance(settings, Mapping | None):
            raise exc.ArgumentError(f"pqpool_settings must be a mapping, not {type(settings).__name__}")
        wanted = dict(settings or {})
        if missing := self.settings.keys() - wanted.keys():  # to keep them or to drop them could each be a surprise
            raise exc.ArgumentError(f"pqpool_settings replaces the earlier ones, so it must give {min(missing)!r} too")
        if wanted == self.settings:
            return
        if driver.has_begun(self.driver_connection):
            raise exc.InvalidRequestError("pqpool_settings needs a `checkout` handler to commit or roll back its work")
        driver.apply_settings(self.driver_connection, wanted)
        self.settings = wanted

    def _record_into(self, journal: list[driver.Request] | None) -> None:
        self._journal = journal
        driver.trace(self.driver_connection, None if journal is None else self._record)

    def _record(self, request: driver.Request) -> None:
        assert self._journal is not None
        self._journal.append(request)
        # The end of a transaction that was begun on the driver's connection is not traced.
        self._may_be_undone |= self.transaction is None and self.driver_connection.in_transaction

    def start_recording(self, pool: driver.AnyPool) -> None:
        self._is_wiped = driver.reset_of(pool)
        if self._is_wiped:
            driver.set_up(self.driver_connection, [note_session(bool(driver.setup_of(pool)))])
        self._record_into([])

    @contextlib.contextmanager
    def not_recording(self) -> Iterator[None]:
        journal = self._journal
        self._record_into(None)
        try:
            yield
        finally:
            self._record_into(journal)

    def stop_recording(self) -> None:
        journal = self._journal
        if journal is not None:
            self.commit()
            self._record_into(None)
            connection = self.driver_connection
            steps = self.wait(session_part(connection, journal, self._may_be_undone, self._is_wiped))
            self._set_up, self.is_reusable = steps or [], steps is not None
            self.attach(connection)
            # This replaces a listing that is still unsent. Behind a pooler, the next transaction may need the set-up.
            driver.set_up(connection, self._set_up)

    def resume(self, connection: driver.AnyConnection) -> None:
        self.attach(connection)
        self.settings = {}
        if self._set_up:
            driver.set_up(connection, self._set_up)

    def rollback(self) -> None:
        if self._journal and self.transaction is not None:
            self._may_be_undone = True
        super().rollback()


class AsyncEngineConnection(EngineConnection):
    """SQLAlchemy's other drivers let tasks share a connection, in turns."""

    _turns: deque[asyncio.Future[None]] | None = None  # of those that wait behind a call; None if there is no call

    def wait(self, work: Coroutine[Any, Any, T]) -> T:
        if self._turns is None:
            self._turns = deque()
        else:
            self._wait_for_turn(self._turns, work)
        try:
            return await_eagerly(work)
        finally:
            self._pass_turn()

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
        """As SQLAlchemy's own asyncio drivers offer it to event handlers."""
        return await_only(fn(self.driver_connection))
