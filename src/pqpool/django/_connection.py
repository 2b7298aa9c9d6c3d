"""What Django keeps as `connection.connection`: one lazy borrow, with as much of psycopg's interface as is in use."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import os
import re
import time
from collections.abc import Callable, Coroutine, Iterator
from types import SimpleNamespace
from typing import Any, TypeVar

import psycopg
from psycopg import adapt, pq

import pqpool
from pqpool import Result, _adapting, dbapi, driver
from pqpool.django._cursor import Cursor, NamedCursor
from pqpool.django._errors import as_psycopgs
from pqpool.django._info import Info
from pqpool.django._pools import registry
from pqpool.django._settings import allowed_staleness
from pqpool.django._source import Source
from pqpool.django._switching import Switch
from pqpool.django._values import Values

T = TypeVar("T")
ABOUT_A_DATABASE = re.compile(r"\s*(drop|alter|create)\s+database\b", re.IGNORECASE).match
OWN_CONNECTION = "psycopg.connect(**connection.get_connection_params())"


class Connection(dbapi.Connection):
    connection = None  # psycopg's adapters look here for one of its own connections, and can do without
    cursor_factory = Cursor
    _blocks = 0  # of `transaction`, that are open
    row_factory = staticmethod(psycopg.rows.tuple_row)
    _notify_handlers: tuple[Callable[[psycopg.Notify], None], ...] = ()

    def __init__(self, source: Source, values: Values, is_patient: bool) -> None:
        super().__init__(self.wait(_adapting.acquire_lazily(source.pool, True, is_patient=is_patient)))
        self.source, self.process = source, os.getpid()
        self._values, self.zone = values, values.zone
        self._adapters: adapt.AdaptersMap | None = None
        self._switch = Switch(source, self.lease)

    def wait(self, work: Coroutine[Any, Any, T]) -> T:
        try:
            return driver.run(work)
        except pqpool.Error as error:
            raise as_psycopgs(error) from error.__cause__

    # psycopg's interface

    def cursor(self, name: str = "", *, withhold: bool = False) -> Cursor:  # type: ignore[override]
        if self._was_closed:
            raise as_psycopgs(pqpool.InterfaceError("the connection is closed"))
        return NamedCursor(self, name, withhold) if name else self.cursor_factory(self)

    def execute(self, query: Any, params: Any = None) -> Cursor:
        return self.cursor().execute(query, params)

    @contextlib.contextmanager
    def transaction(self, savepoint_name: str | None = None, force_rollback: bool = False) -> Iterator[Any]:
        """As psycopg's: a transaction if none has begun, and else a savepoint."""
        handle, was_autocommit = SimpleNamespace(connection=self), self._autocommit
        keep: Callable[[], object]
        undo: Callable[[], object]
        if driver.has_begun(self.lease) or self._blocks:
            name = pqpool.quote_identifier(savepoint_name or f"block_{self._blocks}")
            self.execute(f"savepoint {name}")
            keep = functools.partial(self.execute, f"release {name}")
            undo = functools.partial(self.execute, f"rollback to {name}; release {name}")
        else:
            keep, undo, self._autocommit = self.commit, self.rollback, False
        self._blocks += 1
        try:
            try:
                yield handle
            except BaseException as error:
                if not self.closed:
                    undo()
                if not isinstance(error, psycopg.Rollback) or error.transaction not in (None, handle):
                    raise
            else:
                (undo if force_rollback else keep)()
        finally:
            self._blocks, self._autocommit = self._blocks - 1, was_autocommit

    def fileno(self) -> int:
        self.wait(driver.hold(self.lease))
        return _adapting.hold_socket(self.lease)

    def add_notify_handler(self, callback: Callable[[psycopg.Notify], None]) -> None:
        self._notify_handlers += (callback,)

    def remove_notify_handler(self, callback: Callable[[psycopg.Notify], None]) -> None:
        self._notify_handlers = tuple(it for it in self._notify_handlers if it != callback)

    def notifies(self, *, timeout: float | None = None, stop_after: int | None = None) -> Iterator[psycopg.Notify]:
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        received = iter(lambda: self.wait(_adapting.next_notification(self.lease, deadline - time.monotonic())), None)
        return itertools.starmap(psycopg.Notify, itertools.islice(received, stop_after))

    def __getattr__(self, name: str) -> Any:
        advice = f"; for that, open one of psycopg's: {OWN_CONNECTION}" * hasattr(psycopg.Connection, name)
        raise AttributeError(f"connection.connection is pqpool's, and has no {name!r}{advice}")

    @property
    def adapters(self) -> adapt.AdaptersMap:
        """What is registered here lasts to the end of the borrow."""
        if self._adapters is None:
            self._adapters = adapt.AdaptersMap(self._values.adapters)
        return self._adapters

    @functools.cached_property
    def pgconn(self) -> pq.abc.PGconn:
        """For `psycopg.sql`, which quotes with it. It has no connection, as libpq stops at that string."""
        return pq.PGconn.connect_start(b"only for quoting")

    @property
    def info(self) -> Info:
        return Info(self)

    def commit(self) -> None:
        try:
            if self._switch.is_due() and not self.closed and self.begun and not driver.is_lazy(self.lease):
                self.wait(self._switch.before(""))  # for deferred triggers
        except pqpool.Error:
            self.rollback()
            raise
        self._end(super().commit)

    def rollback(self) -> None:
        self._end(super().rollback)
        if self.closed:  # Django replaces a connection only if this raises
            raise as_psycopgs(pqpool.ConnectionLost("the connection is lost"))

    def close(self) -> None:
        self._end(super().close)

    def _end(self, ending: Any) -> None:
        try:
            ending()
        except pqpool.Error as error:
            raise as_psycopgs(error) from error.__cause__

    # For its cursors

    def values(self) -> Values:
        return self._values if self._adapters is None else self._values.by(self._adapters)

    def use_values(self, values: Values) -> None:
        """After a change of Django's time zone. What has been registered stays."""
        self._values, self.zone = values, values.zone
        if self._adapters is not None:
            self._adapters.register_loader("timestamptz", values.moment_loader)

    def results_of(self, sql: str, params: Any, values: Values) -> list[Result[tuple[Any, ...]]]:
        results = self.wait(self._results_of(sql, params, values))
        for notification in self.notifies(timeout=0) if self._notify_handlers else ():
            for handler in self._notify_handlers:
                handler(notification)
        return results

    async def _results_of(self, sql: str, params: Any, values: Values) -> list[Result[tuple[Any, ...]]]:
        await self.prepare_for(sql)
        if not params and ABOUT_A_DATABASE(sql):  # which fails while a pool has a connection to that
            registry.rest(sql)
        if not params and "pg_cursors" in sql:  # which would list this very statement, unless it is part of a script
            return (await _adapting.execute_each(self.lease, f"{sql}\n;select", (), True, values.decoders))[:-1]
        return await _adapting.execute_each(self.lease, sql, params, True, values.decoders)

    def on_the_sessions_clock(self, values: Values) -> Values:
        """The values that read a statement which has just run.

        Django's backend puts its own zone on what the session's clock shows, so a SET TIME ZONE shifts each instant.
        It has nothing like `using_settings`, whose zone therefore shifts only times that get no zone.
        """
        if (zone := self._switch.time_zone) is not None:
            return values.on_clock(zone) if self.zone[0] is None else values
        return values if (zone := _adapting.time_zone_of(self.lease)) is None else values.on_clock(zone)

    async def prepare_for(self, sql: str) -> None:
        """Has the statement run with the settings that are wanted, and in a transaction if it should."""
        if self._switch.is_due():
            await self._switch.before(sql)
        if self.source.has_standbys:
            _adapting.set_max_staleness(self.lease, allowed_staleness(self.source.recipe.alias))
        if not self._autocommit:
            await super().prepare_for(sql)
