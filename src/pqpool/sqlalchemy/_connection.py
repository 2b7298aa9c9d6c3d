"""The DBAPI connections that an engine sees.

SQLAlchemy keeps state on a connection for its whole life, and sets each up once, in the `connect` event.
A pqpool session is wiped at each give-back. So these connections are stand-ins: each holds a borrow only
while it is checked out, and begins each borrow by repeating what its `connect` event did to the session.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from sqlalchemy.util import await_only

from pqpool import _core, dbapi

T = TypeVar("T")


class EngineConnection(dbapi.Connection):
    def __init__(self, connection: _core.Lease) -> None:
        super().__init__(connection)
        self.recording = False
        self._set_up: list[tuple[str, Any]] = []
        self._has_temp_tables = False

    def resume(self, connection: _core.Lease) -> None:
        self._attach(connection)
        if self._set_up:
            connection._start_with(self._set_up)

    def _run(self, sql: str, params: Any, transactional: bool = True, many: bool = False) -> _core.Result[_core.Row]:
        if not self.recording:
            return super()._run(sql, params, transactional, many)
        rows = list(params) if many else [params]
        result = super()._run(sql, rows if many else params, transactional, many)
        for part in [sql] if any(rows) else _core.split_statements(sql):
            statement = _core.statement_for(part)
            self._has_temp_tables |= statement.makes_temp
            # What it stored for good must not be stored again; but it may have been filling a temporary table.
            if statement.shapes_session or (
                self._has_temp_tables and statement.writes and not statement.changes_schema
            ):
                self._set_up += [(part, row) for row in rows]
        return result


class AsyncEngineConnection(EngineConnection):
    _wait = staticmethod(await_only)

    def run_async(self, fn: Callable[[Any], Awaitable[T]]) -> T:
        """As SQLAlchemy's own asyncio drivers offer it to event handlers."""
        return await_only(fn(self._lease))
