"""The two dialects. They differ only in how they wait."""

from __future__ import annotations

import contextlib
import functools
import json
import types
from collections.abc import Awaitable, Callable, Mapping
from operator import methodcaller
from typing import Any

from sqlalchemy import URL, Engine, PoolProxiedConnection, exc
from sqlalchemy.dialects.postgresql.base import PGDialect, PGExecutionContext
from sqlalchemy.engine.base import OptionEngine
from sqlalchemy.engine.characteristics import ConnectionCharacteristic
from sqlalchemy.util import await_only

import pqpool
from pqpool import dbapi
from pqpool._adapting import check_lone_user, set_lazy_transactions, set_max_staleness
from pqpool.driver import ConnectKeywords, PoolKeywords, close, is_draining, is_lazy, let_go, quote_literal
from pqpool.sqlalchemy._arguments import in_our_words
from pqpool.sqlalchemy._connection import AsyncEngineConnection, EngineConnection
from pqpool.sqlalchemy._pool import EnginePool, wants_lazy
from pqpool.sqlalchemy._source import wants_arguments
from pqpool.sqlalchemy._types import COLSPECS, Compiler

LIBPQS_TOO = ("password", "connect_timeout")
SETTINGS_OPTION, LAZY_OPTION, STALENESS_OPTION = "pqpool_settings", "pqpool_lazy", "pqpool_max_staleness"


class _Settings(ConnectionCharacteristic):
    transactional = True

    def set_characteristic(self, dialect: Any, dbapi_conn: Any, value: Any) -> None:
        _stand_in(dbapi_conn).apply_settings(value)

    def get_characteristic(self, dialect: Any, dbapi_conn: Any) -> Any:
        return _stand_in(dbapi_conn).settings

    def reset_characteristic(self, dialect: Any, dbapi_conn: Any) -> None:
        """Does nothing, as the pool's reset undoes the settings."""


class _Laziness(ConnectionCharacteristic):
    def set_characteristic(self, dialect: Any, dbapi_conn: Any, value: Any) -> None:
        set_lazy_transactions(dbapi_conn.lease, _checked_laziness(value))
        if not value and isinstance(dbapi_conn, EngineConnection):
            dbapi_conn.hold()

    def get_characteristic(self, dialect: Any, dbapi_conn: Any) -> Any:
        return is_lazy(dbapi_conn.lease)

    def reset_characteristic(self, dialect: Any, dbapi_conn: Any) -> None:
        """Does nothing, as each checkout is a new borrow."""


class _TransactionMode(ConnectionCharacteristic):
    """SQLAlchemy's own undo these by setting False, which would override the server's default from then on."""

    transactional = True

    def __init__(self, attribute: str) -> None:
        self._attribute = attribute

    def set_characteristic(self, dialect: Any, dbapi_conn: Any, value: Any) -> None:
        setattr(dbapi_conn, self._attribute, None if value is None else bool(value))

    def get_characteristic(self, dialect: Any, dbapi_conn: Any) -> Any:
        return getattr(dbapi_conn, self._attribute)

    def reset_characteristic(self, dialect: Any, dbapi_conn: Any) -> None:
        setattr(dbapi_conn, self._attribute, None)


def _checked_laziness(value: Any) -> bool:
    if not isinstance(value, bool):
        raise exc.ArgumentError(f"{LAZY_OPTION} must be True or False, not {value!r}")
    return value


def _check_out_as(raw_connection: Callable[[], PoolProxiedConnection], lazy: bool) -> PoolProxiedConnection:
    """Checks out with an engine's pqpool_lazy. A derived engine is asked before its parent, so its option wins."""
    token = wants_lazy.set(lazy if wants_lazy.get() is None else wants_lazy.get())
    try:
        return raw_connection()
    finally:
        wants_lazy.reset(token)


def _stand_in(dbapi_connection: Any) -> EngineConnection:
    if not isinstance(dbapi_connection, EngineConnection) or not dbapi_connection.is_reset:
        raise exc.ArgumentError(f"{SETTINGS_OPTION} needs pqpool's own pooling, which this engine has replaced")
    return dbapi_connection


def _check_out(raw_connection: Callable[[], PoolProxiedConnection], settings: Any) -> PoolProxiedConnection:
    connection = raw_connection()
    try:
        _stand_in(connection.dbapi_connection).apply_settings(settings)
    except BaseException:
        connection.close()
        raise
    return connection


class _ExecutionContext(PGExecutionContext):
    def pre_exec(self) -> None:
        """No statement may run without the settings that its options name."""
        stand_in: Any = self._dbapi_connection.dbapi_connection
        set_max_staleness(stand_in.lease, self.execution_options.get(STALENESS_OPTION, ...))
        if not (wanted := self.execution_options.get(SETTINGS_OPTION)):
            return
        stand_in = _stand_in(stand_in)
        # SQLAlchemy does not give a Connection's own options to a checkout that replaces an invalid one.
        if wanted != stand_in.settings:
            stand_in.apply_settings(self.root_connection.get_execution_options().get(SETTINGS_OPTION))
        if wanted != stand_in.settings:
            raise exc.ArgumentError(
                f"{SETTINGS_OPTION} holds for a whole checkout; give it to the engine or connection, not to a statement"
            )

    def create_server_side_cursor(self) -> Any:
        return self._dbapi_connection.cursor(server_side=True)


class Dialect(PGDialect):
    """`postgresql+pqpool`. SQLAlchemy finds it by its entry point."""

    driver = "pqpool"
    default_paramstyle = "numeric_dollar"
    supports_statement_cache = True
    supports_server_side_cursors = True
    supports_sane_multi_rowcount = True
    has_terminate = True
    poolclass = EnginePool
    statement_compiler = Compiler
    execution_ctx_cls = _ExecutionContext
    connection_characteristics = PGDialect.connection_characteristics.union(
        {
            SETTINGS_OPTION: _Settings(),
            LAZY_OPTION: _Laziness(),
            "postgresql_readonly": _TransactionMode("read_only"),
            "postgresql_deferrable": _TransactionMode("deferrable"),
        }
    )
    colspecs = {**PGDialect.colspecs, **COLSPECS}  # noqa: RUF012

    def __init__(self, client_encoding: str | None = None, **options: Any) -> None:
        super().__init__(**options)  # type: ignore[no-untyped-call]
        self._client_encoding = client_encoding  # an argument of psycopg's engines

    @classmethod
    def import_dbapi(cls) -> Any:
        return dbapi

    @classmethod
    def get_async_dialect_cls(cls, url: URL) -> type[Dialect]:
        return AsyncDialect

    @property
    def codecs(self) -> dict[str, pqpool.Codec]:
        """The codecs that carry out the engine's `json_deserializer` and `native_inet_types`."""
        codecs: dict[str, pqpool.Codec] = {}
        if self._json_deserializer is not None:
            codecs |= dict.fromkeys(("json", "jsonb"), pqpool.Codec(self._json_deserializer))
        if self._native_inet_types is False:
            codecs |= dict.fromkeys(("inet", "cidr"), pqpool.Codec(str))
        return codecs

    def create_connect_args(self, url: URL) -> tuple[list[Any], dict[str, Any]]:
        if url.username and url.password is None:
            check_lone_user(url.username)
        keywords = url.translate_connect_args(username="user", database="dbname") | dict(url.query)
        hosts, ports = self._split_multihost_from_url(url)
        if hosts:
            keywords["host"] = ",".join(host or "" for host in hosts)
            if ports and any(ports):
                keywords["port"] = ",".join(str(port or "") for port in ports)
        options = {*PoolKeywords.__annotations__, "command_timeout"} - {*LIBPQS_TOO, "name", "setup"}
        for name in keywords.keys() & options:
            with contextlib.suppress(ValueError):  # the options' own check reports a value that is no number or bool
                keywords[name] = json.loads(str(keywords[name]).lower())
        return [], keywords

    def connect(self, *cargs: Any, **given: Any) -> Any:
        """`given` mixes libpq's keys with pqpool's options."""
        keywords: dict[str, Any] = {"client_encoding": self._client_encoding} if self._client_encoding else {}
        keywords |= in_our_words(given)
        options = {
            name: keywords.pop(name)
            for name in PoolKeywords.__annotations__
            if name in keywords and not (name in LIBPQS_TOO and isinstance(keywords[name], str | int))
        }
        options["codecs"] = self.codecs | dict(options.get("codecs") or {})
        conninfo = pqpool.Conninfo().replace(**keywords)
        if wants_arguments.get():
            return conninfo, options
        # Under a poolclass of SQLAlchemy's, as in Alembic's template.
        own = {name: value for name, value in options.items() if name in ConnectKeywords.__annotations__}
        if not self.is_async:
            return EngineConnection(pqpool.connect(conninfo, **own))
        return AsyncEngineConnection(await_only(pqpool.connect_async(conninfo, **own)))

    def initialize(self, connection: Any) -> None:
        # These queries run inside the first `connect` event, but are no part of the application's set-up.
        stand_in = connection.connection.dbapi_connection
        stand_in.commit()  # SQLAlchemy rolls back after this, which would undo an earlier handler's SET
        with stand_in.not_recording() if isinstance(stand_in, EngineConnection) else contextlib.nullcontext():
            super().initialize(connection)  # type: ignore[no-untyped-call]
            stand_in.rollback()

    def get_driver_connection(self, connection: Any) -> Any:
        return connection.driver_connection

    def do_terminate(self, dbapi_connection: Any) -> None:
        # SQLAlchemy ends the connection of a cancelled task, which a pool can keep.
        connection = dbapi_connection.lease
        (let_go if is_draining(connection) else close)(connection)

    def is_disconnect(self, e: Exception, connection: Any, cursor: Any) -> bool:
        return isinstance(e, pqpool.ConnectionLost) or (connection is not None and connection.closed)

    def do_ping(self, dbapi_connection: Any) -> bool:
        dbapi_connection.run("", begin=False)
        return True

    def set_engine_execution_options(self, engine: Engine, opts: Mapping[str, Any]) -> None:
        """Applies pqpool's options at checkout, since SQLAlchemy would apply them to a Connection but not to a raw one.

        A derived engine checks out through its parent, so that it gets whatever settings the parent has by then.
        """
        super().set_engine_execution_options(
            engine, {name: opts[name] for name in opts.keys() - {SETTINGS_OPTION, LAZY_OPTION}}
        )
        if isinstance(engine, OptionEngine) and "raw_connection" not in vars(engine):
            vars(engine)["raw_connection"] = functools.partial(methodcaller("raw_connection"), engine._proxied)
        if SETTINGS_OPTION in opts:
            vars(engine)["raw_connection"] = functools.partial(_check_out, engine.raw_connection, opts[SETTINGS_OPTION])
        if LAZY_OPTION in opts:
            lazy = _checked_laziness(opts[LAZY_OPTION])
            vars(engine)["raw_connection"] = functools.partial(_check_out_as, engine.raw_connection, lazy)

    # Transactions

    def do_begin(self, dbapi_connection: Any) -> None:
        # Begin now, so that work done straight on `driver_connection` belongs to the transaction. This sends nothing.
        dbapi_connection.begin()

    def get_isolation_level_values(self, dbapi_conn: Any) -> Any:
        return ("AUTOCOMMIT", *super().get_isolation_level_values(dbapi_conn))  # type: ignore[no-untyped-call]

    def get_isolation_level(self, dbapi_connection: Any) -> Any:
        was_in_transaction = dbapi_connection.lease.in_transaction
        level = super().get_isolation_level(dbapi_connection)  # type: ignore[no-untyped-call]
        if not was_in_transaction:
            dbapi_connection.rollback()
        return level

    def set_isolation_level(self, dbapi_connection: Any, level: str) -> None:
        dbapi_connection.autocommit = level == "AUTOCOMMIT"
        dbapi_connection.isolation_level = None if level == "AUTOCOMMIT" else level

    def detect_autocommit_setting(self, dbapi_conn: Any) -> bool:
        return bool(dbapi_conn.autocommit)

    def set_readonly(self, connection: Any, value: bool) -> None:
        connection.read_only = value

    def get_readonly(self, connection: Any) -> bool:
        return bool(connection.read_only)

    def set_deferrable(self, connection: Any, value: bool) -> None:
        connection.deferrable = value

    def get_deferrable(self, connection: Any) -> bool:
        return bool(connection.deferrable)

    def do_commit_twophase(self, connection: Any, xid: Any, is_prepared: bool = True, recover: bool = False) -> None:
        self._end_twophase(connection, "commit", xid, is_prepared)

    def do_rollback_twophase(self, connection: Any, xid: Any, is_prepared: bool = True, recover: bool = False) -> None:
        self._end_twophase(connection, "rollback", xid, is_prepared)

    def _end_twophase(self, connection: Any, verb: str, xid: Any, is_prepared: bool) -> None:
        stand_in = connection.connection.dbapi_connection
        if is_prepared:
            stand_in.rollback()
            stand_in.run(f"{verb} prepared {quote_literal(str(xid))}", begin=False)
        else:
            getattr(stand_in, verb)()


def _connect_async(async_creator_fn: Callable[[], Awaitable[pqpool.AsyncConnection]]) -> AsyncEngineConnection:
    return AsyncEngineConnection(await_only(async_creator_fn()))


class AsyncDialect(Dialect):
    is_async = True
    supports_statement_cache = True

    @classmethod
    def import_dbapi(cls) -> Any:
        """SQLAlchemy hands an engine's `async_creator` to its `connect`."""
        names = {name: getattr(dbapi, name) for name in dbapi.__all__}
        return types.SimpleNamespace(**names | {"connect": _connect_async})
