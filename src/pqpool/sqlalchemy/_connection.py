"""The DBAPI connections that an engine sees.

SQLAlchemy keeps state on a connection for its whole life, and sets each up once, in the `connect` event.
A pqpool session is wiped at each give-back. So these connections are stand-ins: each holds a borrow only
while it is checked out, and begins each borrow by repeating what its `connect` event did to the session.
"""

from __future__ import annotations

import asyncio
import contextlib
import re
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator
from typing import Any, TypeVar

from sqlalchemy.util import await_only

from pqpool import dbapi, driver
from pqpool.sqlalchemy._waiting import await_eagerly

T = TypeVar("T")

SHAPES_SESSION = re.compile(r"^(set|reset|load|prepare|do|call)\b|\b(pg_temp|pg_settings)\b")
MAKES_TEMP = re.compile(r"\btemp(?:orary)? +(?:table|view|sequence) +(?:if +not +exists +)?([^ (]+)")


def session_part(journal: Iterable[driver.Request]) -> list[str | driver.Request]:
    """Of the statements that ran, those whose effect a reset wipes. What is stored for good must not be repeated."""
    kept: list[str | driver.Request] = []
    temp_names: set[str] = set()
    for request in journal:
        for sql in [request.sql] if request.has_params else driver.split_statements(request.sql):
            statement = driver.statement_for(sql)
            text = statement.without_literals.lower().replace('"', "")
            temp_names.update(MAKES_TEMP.findall(text))
            calls_a_function = text.startswith("select") and not statement.only_reads
            if calls_a_function or SHAPES_SESSION.search(text) or not temp_names.isdisjoint(re.findall(r"\w+", text)):
                kept.append(request if request.has_params else sql)
    return kept


class EngineConnection(dbapi.Connection):
    def __init__(self, connection: driver.AnyConnection) -> None:
        super().__init__(connection)
        self._set_up: list[str | driver.Request] = []
        self._journal: list[driver.Request] | None = None
        self._recorded_before_transaction = 0

    def _record_into(self, journal: list[driver.Request] | None) -> None:
        self._journal = journal
        driver.trace(self.driver_connection, None if journal is None else journal.append)

    def start_recording(self) -> None:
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
            self._set_up = session_part(journal)
            self.resume(self.driver_connection)  # behind a pooler, even this borrow's next transaction may need it

    def resume(self, connection: driver.AnyConnection) -> None:
        self.attach(connection)
        if self._set_up:
            driver.set_up(connection, self._set_up)

    def _begin(self) -> Coroutine[Any, Any, None]:
        if self._journal is not None and not self.driver_connection.in_transaction:
            self._recorded_before_transaction = len(self._journal)
        return super()._begin()

    def rollback(self) -> None:
        if self._journal is not None and self.transaction is not None:
            del self._journal[self._recorded_before_transaction :]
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
