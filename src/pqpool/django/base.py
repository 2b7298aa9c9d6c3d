"""Django's own PostgreSQL backend, on pqpool. Django loads this module by its name."""

from __future__ import annotations

import logging
import os
import sys
from typing import Any

from django.conf import settings
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.db import DatabaseError
from django.db.backends.base.base import NO_DB_ALIAS
from django.db.backends.postgresql import base as stock
from django.db.backends.postgresql import creation, operations, psycopg_any, schema
from django.db.backends.utils import strip_quotes
from django.utils.asyncio import async_unsafe

if not psycopg_any.is_psycopg3 or stock.psycopg_version() < (3, 2):
    raise ImproperlyConfigured("pqpool.django needs psycopg 3.2 or later, for its types: install pqpool[django]")

import pqpool
from pqpool import driver
from pqpool.django import _checks, _endings, _settings
from pqpool.django._connection import Connection
from pqpool.django._cursor import Cursor
from pqpool.django._errors import as_psycopgs
from pqpool.django._pools import registry
from pqpool.django._source import Recipe, Source
from pqpool.django._values import Values, values_for

log = logging.getLogger("pqpool.django")
checks.register(_checks.check_libraries)


class DatabaseOperations(operations.DatabaseOperations):
    def compose_sql(self, sql: str, params: Any) -> str:
        with self.connection.cursor() as cursor:
            return str(cursor.mogrify(sql, params))


class DatabaseSchemaEditor(schema.DatabaseSchemaEditor):
    def quote_value(self, value: Any) -> str:
        borrow = self.connection.connection
        values: Values = self.connection.default_values(False) if borrow is None else borrow.values()
        return values.literal(value)


class DatabaseCreation(creation.DatabaseCreation):
    """A database can be dropped or copied only while no pool has a connection to it."""

    def _execute_create_test_db(self, cursor: Any, parameters: dict[str, str], keepdb: bool = False) -> None:
        if template := self.connection.settings_dict["TEST"].get("TEMPLATE"):
            registry.close(template)
        if not keepdb:
            registry.close(strip_quotes(parameters["dbname"]))
        super()._execute_create_test_db(cursor, parameters, keepdb)

    def _destroy_test_db(self, test_database_name: str, verbosity: int) -> None:
        registry.close(test_database_name)
        super()._destroy_test_db(test_database_name, verbosity)


class DatabaseWrapper(stock.DatabaseWrapper):
    """To Django each borrow is a connection. It begins at the first query, and ends with the request or task."""

    uses_pqpool = True
    _is_for_a_query = False  # it is connecting for one, which may wait for a server that is down
    was_spared = False  # by `close_old_connections`, and has not been used since
    SchemaEditorClass = DatabaseSchemaEditor
    creation_class = DatabaseCreation
    ops_class = DatabaseOperations
    connection: Connection | None
    run_on_commit: list[Any]

    @property
    def pool(self) -> pqpool.Pool | None:
        """The pool of this database, for its `stats()` or an observer. Asking for it opens it."""
        if self.alias == NO_DB_ALIAS:
            return None
        with self.wrap_database_errors:
            return self._source(self.get_connection_params()).pool

    def close_pool(self) -> None:
        registry.close(self.settings_dict["NAME"] or None)

    def get_connection_params(self) -> dict[str, Any]:
        """Libraries hand these to psycopg, for a connection of their own."""
        params: dict[str, Any] = super().get_connection_params()
        params.pop("pqpool", None)
        return params

    def _recipe(self, params: dict[str, Any]) -> tuple[Recipe, str | None]:
        """With the password."""
        options, params = self.settings_dict["OPTIONS"], dict(params)
        password = params.pop("password", None)
        own = {"TimeZone": self.timezone_name, "role": options.get("assume_role")}
        recipe = Recipe(
            self.alias,
            params,
            options.get("pqpool", {}),
            options.get("pool"),
            {name: value for name, value in own.items() if value},
            decodes_moments=settings.USE_TZ and self.timezone_name == "UTC",
            is_cached=options.get("prepare_threshold", 0) is not None,
        )
        return recipe, password

    def _password_for(self, wanted: Recipe) -> str | None:
        """None if the settings have come to name another server or user."""
        recipe, password = self._recipe(self.get_connection_params())
        return password if recipe == wanted else None

    def _source(self, params: dict[str, Any]) -> Source:
        recipe, password = self._recipe(params)
        try:
            if self.alias != NO_DB_ALIAS:
                return registry.source_for(recipe, password)
            source = Source(recipe, password)  # for one statement, such as CREATE DATABASE
            source.open()
            return source
        except pqpool.Error as error:
            raise as_psycopgs(error) from error.__cause__

    def default_values(self, decodes_moments: bool, template: Any = None) -> Values:
        template = template or psycopg_any.get_adapters_template(settings.USE_TZ, self.timezone)
        return values_for(template, self.timezone, self.timezone_name, decodes_moments)

    @async_unsafe
    def get_new_connection(self, conn_params: dict[str, Any]) -> Connection:
        level = self.settings_dict["OPTIONS"].get("isolation_level")
        if level not in (None, *psycopg_any.IsolationLevel):
            super().get_new_connection(conn_params)  # which raises Django's own error for that
        self.isolation_level = psycopg_any.IsolationLevel(level or psycopg_any.IsolationLevel.READ_COMMITTED)
        source = self._source(conn_params)
        values = self.default_values(source.recipe.decodes_moments, conn_params.get("context"))
        borrow = Connection(source, values, self._is_for_a_query)
        source.ask_password, self.was_spared = self._password_for, False
        _endings.note_borrow(self)
        borrow.isolation_level = None if level is None else self.isolation_level
        return borrow

    def connect(self) -> None:
        """What the handlers of `connection_created` set must lie beneath `using_settings`, and not override it."""
        without_settings = _settings.Block({}, sys._getframe())
        try:
            super().connect()
        finally:
            without_settings.leave()

    def _cursor(self, name: str | None = None) -> Any:
        self._connect_patiently()
        return super()._cursor(name)

    def get_autocommit(self) -> bool:
        """`atomic()` begins with this."""
        self._connect_patiently()
        return bool(super().get_autocommit())

    def _connect_patiently(self) -> None:
        """A query waits for a server that is restarting. A bare `ensure_connection()`, as a probe, does not."""
        if self.connection is None:
            self._is_for_a_query = True
            try:
                self.ensure_connection()
            finally:
                self._is_for_a_query = False

    def init_connection_state(self) -> None:
        """The time zone and the role are settings of the pool, so there is nothing to send."""
        super(stock.DatabaseWrapper, self).init_connection_state()

    def ensure_timezone(self) -> bool:
        """Tests change the zone. Later borrows come from the pool that has the new one."""
        if self.connection is None:
            return False
        return bool(self._configure_timezone(self.connection))

    @async_unsafe
    def create_cursor(self, name: str | None = None) -> Cursor:
        borrow = self.connection
        assert borrow is not None
        self.was_spared = False
        if borrow.zone != (self.timezone, self.timezone_name):
            borrow.use_values(self.default_values(borrow.source.recipe.decodes_moments))
        return borrow.cursor(name or "", withhold=borrow.autocommit)

    def _commit(self) -> None:
        """Code for Django may catch a statement's error, and expect the end of its block to roll back quietly."""
        try:
            super()._commit()
        except DatabaseError as error:
            if not isinstance(error.__cause__, pqpool.TransactionAborted):
                raise
            log.warning("database %r: %s, so its on_commit callbacks are dropped", self.alias, error)
            self.run_on_commit = []

    def _close(self) -> None:
        if self.connection is not None:
            with self.wrap_database_errors:
                try:
                    self.connection.close()
                finally:
                    if self.alias == NO_DB_ALIAS:
                        self.connection.source.pool.close()

    def close_if_health_check_failed(self) -> None:
        """The pool lends only what is alive. But a borrow from before a fork is the parent's."""
        if self.connection is not None and self.connection.process != os.getpid():
            self.close()
        elif self.connection is not None and not self.health_check_done and not driver.is_lazy(self.connection.lease):
            super(stock.DatabaseWrapper, self).close_if_health_check_failed()

    def close_if_unusable_or_obsolete(self) -> None:
        """A worker's session lasts as CONN_MAX_AGE says. That of a request is ended all the same; see `_endings`."""
        super().close_if_unusable_or_obsolete()
        self.was_spared = self.connection is not None
