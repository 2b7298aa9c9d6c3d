"""What Django keeps as `connection.connection`: one lazy borrow, with as much of psycopg's interface as is in use."""

from __future__ import annotations

import functools
import os
from collections.abc import Coroutine
from typing import Any, TypeVar

from psycopg import adapt, pq

import pqpool
from pqpool import Result, dbapi, driver
from pqpool.django._cursor import Cursor, NamedCursor
from pqpool.django._errors import as_psycopgs
from pqpool.django._pools import Source
from pqpool.django._switching import Switch
from pqpool.django._values import Values

T = TypeVar("T")


class Connection(dbapi.Connection):
    connection = None  # psycopg's adapters look here for one of its own connections, and can do without

    def __init__(self, source: Source, values: Values) -> None:
        super().__init__(self.wait(driver.acquire_lazily(source.pool, True)))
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
        return NamedCursor(self, name, withhold) if name else Cursor(self)

    def execute(self, query: Any, params: Any = None) -> Cursor:
        return self.cursor().execute(query, params)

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
            if self._switch.is_due() and not self.closed and self.transaction and not driver.is_lazy(self.lease):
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
        return self.wait(self._results_of(sql, params, values))

    async def _results_of(self, sql: str, params: Any, values: Values) -> list[Result[tuple[Any, ...]]]:
        await self.prepare_for(sql)
        if not params and "pg_cursors" in sql:  # which would list this very statement, unless it is part of a script
            return (await driver.execute_each(self.lease, f"{sql}\n;select", (), True, values.decoders))[:-1]
        return await driver.execute_each(self.lease, sql, params, True, values.decoders)

    def on_the_sessions_clock(self, values: Values) -> Values:
        """The values that read a statement which has just run.

        Django's backend puts its own zone on what the session's clock shows, so a SET TIME ZONE shifts each instant.
        It has nothing like `using_settings`, whose zone therefore shifts only times that get no zone.
        """
        if (zone := self._switch.time_zone) is not None:
            return values.on_clock(zone) if self.zone[0] is None else values
        return values if (zone := driver.time_zone_of(self.lease)) is None else values.on_clock(zone)

    async def prepare_for(self, sql: str) -> None:
        """Has the statement run with the settings that are wanted, and in a transaction if it should."""
        if self._switch.is_due():
            await self._switch.before(sql)
        if not self._autocommit:
            await self._begin()
            self._may_hold_locks = True


class Info:
    """As psycopg's `ConnectionInfo`."""

    vendor, encoding = "PostgreSQL", "utf-8"

    def __init__(self, connection: Connection) -> None:
        self._connection, given = connection, connection.source.conninfo
        self.server_version = connection.source.server_version
        self.dbname, self.user, self.host = given.get("dbname", ""), given.get("user", ""), given.get("host", "")
        self.port = int(given.get("port", "").partition(",")[0] or 5432)

    def get_parameters(self) -> dict[str, str]:
        return {key: value for key, value in self._connection.source.conninfo.items() if "password" not in key}

    def parameter_status(self, name: str) -> str | None:
        value: str | None = self._connection.run("select pg_catalog.current_setting($1, true)", [name], begin=False)[0][
            0
        ]
        return value

    @property
    def backend_pid(self) -> int:
        self._connection.wait(driver.hold(self._connection.lease))
        return self._connection.lease.backend_pid

    @property
    def transaction_status(self) -> pq.TransactionStatus:
        lease = self._connection.lease
        if lease.closed:
            return pq.TransactionStatus.UNKNOWN
        if not driver.has_begun(lease):
            return pq.TransactionStatus.IDLE
        return pq.TransactionStatus.INERROR if driver.is_failed(lease) else pq.TransactionStatus.INTRANS
