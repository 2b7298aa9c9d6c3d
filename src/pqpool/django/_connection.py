"""What Django keeps as `connection.connection`: one lazy borrow, with as much of psycopg's interface as is in use."""

from __future__ import annotations

import os
from collections.abc import Coroutine, Mapping
from typing import Any, TypeVar

from psycopg import adapt, pq

import pqpool
from pqpool import Result, dbapi, driver
from pqpool.django import _settings
from pqpool.django._cursor import Cursor, NamedCursor
from pqpool.django._errors import as_psycopgs
from pqpool.django._pools import Source
from pqpool.django._values import Values

T = TypeVar("T")


class Connection(dbapi.Connection):
    connection = None  # psycopg's adapters look here for one of its own connections, and can do without

    def __init__(self, source: Source, values: Values) -> None:
        super().__init__(self.wait(driver.acquire_lazily(source.pool, True)))
        self.source, self.process = source, os.getpid()
        self._values, self.zone = values, values.zone
        self._adapters: adapt.AdaptersMap | None = None
        self._settings_in_force: Mapping[str, str] | None = _settings.NO_SETTINGS  # None if that is not known
        self._values_outside: dict[str, str] = {}  # of the settings that a block has changed, for when it ends
        self._has_set_in_transaction = False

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

    @property
    def info(self) -> Info:
        return Info(self)

    def commit(self) -> None:
        self._note_transaction_control()
        self._end(super().commit)

    def rollback(self) -> None:
        self._note_transaction_control()
        self._end(super().rollback)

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

    def results_of(self, sql: str, params: Any = ()) -> list[Result[tuple[Any, ...]]]:
        return self.wait(self._results_of(sql, params))

    async def _results_of(self, sql: str, params: Any) -> list[Result[tuple[Any, ...]]]:
        await self.prepare_for(sql)
        if not params and "pg_cursors" in sql:  # which would list this very statement, unless it is part of a script
            return (await driver.execute_each(self.lease, f"{sql}\n;select"))[:-1]
        return await driver.execute_each(self.lease, sql, params)

    async def prepare_for(self, sql: str) -> None:
        """Has the statement run with the settings that are wanted, and in a transaction if it should."""
        wanted = _settings.wanted.get().get(self.source.recipe.alias, _settings.NO_SETTINGS)
        if wanted is not self._settings_in_force or self._has_set_in_transaction:
            statement = driver.statement_for(sql)
            # A rollback may have to mend a failed transaction, in which nothing could be set.
            if wanted != self._settings_in_force and (statement.is_script or not statement.controls_transaction):
                await self._switch_to(wanted)
            if statement.controls_transaction:
                self._note_transaction_control()
        if not self._autocommit:
            await self._begin()
            self._may_hold_locks = True

    # `using_settings`

    async def _switch_to(self, wanted: Mapping[str, str]) -> None:
        defaults = self.source.defaults
        if driver.is_lazy(self.lease):  # as one that held a connection could wait for itself
            self.source.learn_defaults(wanted)
        are_known = wanted.keys() <= defaults.keys()
        if driver.replace_settings(self.lease, wanted if are_known else None) and are_known:
            self._values_outside = {name: defaults[name] for name in wanted}
        else:
            await self._set_on_session(wanted)
        self._settings_in_force = wanted

    async def _set_on_session(self, wanted: Mapping[str, str]) -> None:
        """For a borrow that may have state of its own. One statement reads the old values, and sets the new."""
        new = [name for name in wanted if name not in self._values_outside]
        values = {**self._values_outside, **wanted}
        # Another role may have no right to the other settings.
        role = [("role", values.pop("role"))] if "role" in values else []
        pairs = [("role", "none")] * len(role) + [*values.items()] + role
        calls = [f"pg_catalog.current_setting({driver.quote_literal(name)}, true)" for name in new] + [
            f"pg_catalog.set_config({driver.quote_literal(name)}, ${number}, false)"
            for number, (name, _) in enumerate(pairs, 1)
        ]
        (row,) = await driver.execute(self.lease, f"select {', '.join(calls)}", [value for _, value in pairs])
        self._values_outside |= {name: value or "" for name, value in zip(new, row, strict=False)}
        self._has_set_in_transaction = self.lease.in_transaction
        if not self._has_set_in_transaction:  # or a rollback could bring back what has just been undone
            self._values_outside = {name: self._values_outside[name] for name in wanted}

    def _note_transaction_control(self) -> None:
        """A rollback, or a commit that fails, takes back what was set in the transaction."""
        if self._has_set_in_transaction:
            self._settings_in_force = None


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
