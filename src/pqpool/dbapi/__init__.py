"""PEP 249 over pqpool. Placeholders are `$1` or `$name`, and a transaction begins with the first statement."""

from __future__ import annotations

import builtins
import datetime
import itertools
import re
from collections.abc import Coroutine, Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import pqpool
from pqpool import (
    DatabaseError,
    DataError,
    Error,
    IntegrityError,
    InterfaceError,
    InternalError,
    NotSupportedError,
    OperationalError,
    ProgrammingError,
    Result,
    Row,
    _adapting,
    driver,
)
from pqpool.dbapi._copy import Copy

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = [
    "BINARY",
    "DATETIME",
    "NUMBER",
    "ROWID",
    "STRING",
    "Binary",
    "Connection",
    "Copy",
    "Cursor",
    "DataError",
    "DatabaseError",
    "Date",
    "DateFromTicks",
    "Error",
    "IntegrityError",
    "InterfaceError",
    "InternalError",
    "NotSupportedError",
    "OperationalError",
    "ProgrammingError",
    "Time",
    "TimeFromTicks",
    "Timestamp",
    "TimestampFromTicks",
    "Warning",
    "apilevel",
    "connect",
    "paramstyle",
    "threadsafety",
]

T = TypeVar("T")

_CONNECTION_CLOSED = "the connection is closed"
_CURSOR_CLOSED = "the cursor is closed"

apilevel = "2.0"
threadsafety = 1
paramstyle = "numeric_dollar"
_LAST_COMMENT = re.compile(r"/\*[^*]*='[^*]*\*/[\s;]*\Z")  # as sqlcommenter adds
_PERCENT = re.compile(r"%%|%s|%\([^\W\d]\w*\)s")


class Warning(builtins.Warning):
    """Never raised: the server's warnings go to `logging`."""


class _TypeGroup(frozenset[int]):
    def __eq__(self, other: object) -> bool:
        return other is self or other in self

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = frozenset.__hash__


STRING = _TypeGroup({18, 19, 25, 1042, 1043})
BINARY = _TypeGroup({17})
NUMBER = _TypeGroup({20, 21, 23, 700, 701, 1700})
DATETIME = _TypeGroup({1082, 1083, 1114, 1184, 1186, 1266})
ROWID = _TypeGroup({26, 27})

Binary = bytes
Date = datetime.date
Time = datetime.time
Timestamp = datetime.datetime
DateFromTicks = Date.fromtimestamp
TimestampFromTicks = Timestamp.fromtimestamp


def TimeFromTicks(ticks: float) -> datetime.time:
    """The local time of day at a Unix time."""
    return TimestampFromTicks(ticks).time()


class _Column(NamedTuple):
    name: str
    type_code: int
    display_size: None = None
    internal_size: None = None
    precision: None = None
    scale: None = None
    null_ok: None = None


@_adapting.bounded_cache(2, lambda names, oids: 200 * len(names))
def _description(names: tuple[str, ...], oids: tuple[int, ...]) -> tuple[_Column, ...]:
    return tuple(map(_Column, names, oids))


@_adapting.bounded_cache(2, lambda sql: 2 * len(sql))
def _with_our_placeholders(sql: str) -> str:
    """SQL that has only psycopg's, as callers of `pandas.read_sql` write it. Any other stays as it is."""
    bare = driver.statement_for(sql).without_literals
    found = [mark for mark in _PERCENT.findall(sql) if mark != "%%"]
    if "$" in bare or not found or found != [mark for mark in _PERCENT.findall(bare) if mark != "%%"]:
        return sql
    numbers = itertools.count(1)
    return _PERCENT.sub(lambda mark: "%" if mark[0] == "%%" else f"${mark[0][2:-2] or next(numbers)}", sql)


class Connection:
    """Wraps a `pqpool.Connection`. If that was borrowed, `close` gives it back.

    `isolation_level`, `read_only` and `deferrable` apply from the next transaction on.
    """

    Warning, Error, InterfaceError, DatabaseError, DataError = Warning, Error, InterfaceError, DatabaseError, DataError
    OperationalError, IntegrityError, InternalError = OperationalError, IntegrityError, InternalError
    ProgrammingError, NotSupportedError = ProgrammingError, NotSupportedError

    def __init__(self, connection: driver.AnyConnection) -> None:
        self._autocommit = False
        self.isolation_level: str | None = None
        self.read_only: bool | None = None
        self.deferrable: bool | None = None
        self.attach(connection)

    def attach(self, connection: driver.AnyConnection) -> None:
        """Goes on with another connection, which becomes `driver_connection`."""
        self.lease = connection
        self.begun: driver.Transaction | None = None
        self._may_hold_locks = self._was_closed = False
        self._cursor_numbers = itertools.count()

    @property
    def driver_connection(self) -> driver.AnyConnection:
        """The pqpool connection beneath."""
        return self.lease

    def wait(self, work: Coroutine[Any, Any, T]) -> T:
        """Takes one of `driver`'s coroutines to its end. A subclass for an `AsyncConnection` overrides this."""
        return driver.run(work)

    @property
    def autocommit(self) -> bool:
        """Whether each statement commits by itself. It cannot be changed inside a transaction."""
        return self._autocommit

    @autocommit.setter
    def autocommit(self, value: bool) -> None:
        if driver.has_begun(self.lease):
            raise InterfaceError("autocommit and the isolation level cannot be changed inside a transaction")
        if self.begun is not None:
            self.rollback()  # nothing of it has been sent
        self._autocommit = value

    @property
    def closed(self) -> bool:
        """True once it has been closed or lost."""
        return self.lease.closed

    def cursor(self, server_side: bool = False) -> Cursor:
        """A new cursor. One that is `server_side` fetches its rows only when asked for them."""
        if self._was_closed:
            raise InterfaceError(_CONNECTION_CLOSED)
        return _ServerCursor(self) if server_side else Cursor(self)

    def begin(self) -> None:
        """Begins a transaction if one is due. It sends nothing: BEGIN rides with the first statement."""
        self.wait(self._begin())

    async def _begin(self) -> None:
        if self._autocommit or self.lease.in_transaction:
            return
        if self.begun is not None:  # ended by the caller's own COMMIT
            await self.begun.commit()
        self.begun = await driver.begin(self.lease, self.isolation_level, self.read_only, self.deferrable)

    def commit(self) -> None:
        """Commits. Raises `TransactionAborted` if a statement of the transaction had failed."""
        if self.begun is None and self.closed:
            raise InterfaceError(_CONNECTION_CLOSED)
        if transaction := self._take_transaction("commit"):
            self.wait(transaction.commit())

    def rollback(self) -> None:
        """Rolls back."""
        if self._was_closed:
            raise InterfaceError(_CONNECTION_CLOSED)
        # After plain reads there is nothing that anyone could be waiting for, so we do not wait either.
        if self.begun is not None or self.lease.in_transaction:
            self._roll_back(self._may_hold_locks)

    def close(self) -> None:
        """Closes the connection, or gives it back. An open transaction is rolled back."""
        if not self.closed:
            self._roll_back(False)
        self._was_closed = True
        driver.let_go(self.lease)

    def run(self, sql: str, params: Any = (), *, begin: bool = True, many: bool = False) -> Result[Row]:
        """Runs a statement without a cursor; if not `begin`, in whatever transaction is open, or in none."""
        return self.wait(self._run(sql, params, begin, many))

    async def _run(self, sql: str, params: Any, begin: bool, many: bool) -> Result[Row]:
        execute = driver.execute_many if many else driver.execute
        if "%%" in sql:  # its % signs are doubled whatever the driver's placeholders are
            sql = _LAST_COMMENT.sub(lambda comment: comment[0].replace("%%", "%"), sql)
        if "%" in sql and params:
            sql = _with_our_placeholders(sql)
        if begin:
            if not self.lease.in_transaction:
                await self._begin()
            self._may_hold_locks = self._may_hold_locks or not driver.statement_for(sql).only_reads
        is_first = begin and not many and not driver.has_begun(self.lease)
        try:
            return await execute(self.lease, sql, params)
        except pqpool.errors.ActiveSqlTransaction as error:
            is_refused_outright = error.context is None and not driver.statement_for(sql).is_script
            if not (is_first and is_refused_outright) or self.begun is None or self.read_only:
                raise
        # It is one that no transaction can hold, such as CREATE DATABASE, and ours holds nothing else yet.
        transaction, self.begun = self.begun, None
        await transaction.rollback()
        return await execute(self.lease, sql, params)

    async def prepare_for(self, sql: str) -> None:
        """Gets the connection ready for a statement that is not sent by `run`."""
        if not self._autocommit:
            await self._begin()
            self._may_hold_locks = True

    def close_cursor(self, name: str) -> None:
        """Closes a cursor of the server's, if it is still open."""
        self.wait(_adapting.close_cursor(self.lease, name))

    def _roll_back(self, wait: bool) -> None:
        if transaction := self._take_transaction("rollback"):
            self.wait(transaction.rollback(wait))

    def _take_transaction(self, ending: str) -> driver.Transaction | None:
        if self.begun is None and self.lease.in_transaction:  # begun by the caller's own BEGIN
            self.run(ending, begin=False)
        transaction, self.begun = self.begun, None
        self._may_hold_locks = False
        return transaction

    def __enter__(self) -> Connection:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        """Commits at a normal end; then closes."""
        try:
            if error_type is None:
                self.commit()
        finally:
            self.close()


class Cursor:
    """Runs statements and hands out their rows, which are `pqpool.Row`s."""

    arraysize = 1
    lastrowid = None

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.description: list[_Column] | None = None
        self.rowcount = -1
        self._rows: Iterator[Row] | None = iter(())  # None once it is closed

    def execute(self, operation: str, parameters: driver.Params | None = None) -> Cursor:
        """Runs a statement."""
        self._forget()
        self._take(self.connection.run(operation, parameters))
        return self

    def executemany(self, operation: str, seq_of_parameters: Iterable[driver.Params]) -> None:
        """Runs a statement for each row of parameters, pipelined. What they all return can be fetched."""
        self._forget()
        self._take(self.connection.run(operation, seq_of_parameters, many=True))

    def copy(self, statement: str) -> Copy:
        """A block for a COPY from STDIN or to STDOUT, with `write`, `write_row` and `read`."""
        self._forget()
        return Copy(self.connection, statement, lambda count: setattr(self, "rowcount", count))

    def fetchone(self) -> Row | None:
        """The next row, or None."""
        return next(iter(self._fetch(1)), None)

    def fetchmany(self, size: int | None = None) -> list[Row]:
        """The next `size` rows; `arraysize` by default."""
        return self._fetch(self.arraysize if size is None else size)

    def fetchall(self) -> list[Row]:
        """All the remaining rows."""
        return self._fetch(None)

    def close(self) -> None:
        """Drops the rows. The cursor cannot be used again."""
        self._rows = None

    def setinputsizes(self, sizes: object) -> None:
        """Does nothing, as PEP 249 allows."""

    def setoutputsize(self, size: int, column: int | None = None) -> None:
        """Does nothing, as PEP 249 allows."""

    def _forget(self) -> None:
        if self._rows is None:
            raise InterfaceError(_CURSOR_CLOSED)
        self.description, self.rowcount = None, -1

    def _take(self, result: Result[Row]) -> None:
        if result.columns or result:
            self.description = list(_description(result.columns, result.type_oids))
        self.rowcount = result.rowcount
        self._rows = iter(result)

    def _fetch(self, count: int | None) -> list[Row]:
        if self._rows is None:
            raise InterfaceError(_CURSOR_CLOSED)
        if self.description is None:
            raise ProgrammingError("the last statement gave no rows to fetch")
        return list(itertools.islice(self._rows, count))

    async def _async_soft_close(self) -> None:
        """SQLAlchemy's asyncio layer calls this when it buffers a result."""

    def __iter__(self) -> Iterator[Row]:
        return iter(self.fetchone, None)

    def __enter__(self) -> Cursor:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class _ServerCursor(Cursor):
    """A cursor of the server's, and not a stream, so that other statements can run between fetches."""

    _name: str | None = None

    def execute(self, operation: str, parameters: driver.Params | None = None) -> Cursor:
        self._forget()
        self._close_at_server()
        connection = self.connection
        name = f"pqpool_cursor_{next(connection._cursor_numbers)}"
        hold = "with hold" if connection.autocommit else ""
        connection.run(f"declare {name} no scroll cursor {hold} for {operation}", parameters)
        self._name, self._opened_on, self._opened_in = name, connection.lease, connection.begun
        self._take(connection.run(f"fetch 0 from {name}"))
        self.rowcount = -1
        return self

    def _fetch(self, count: int | None) -> list[Row]:
        super()._fetch(0)
        if not self._is_open_at_server():
            raise InterfaceError("the cursor ended with its transaction")
        if count == 0:
            return []
        return self.connection.run(f"fetch {'all' if count is None else int(count)} from {self._name}")

    def close(self) -> None:
        self._close_at_server()
        super().close()

    def _is_open_at_server(self) -> bool:
        if self._name is None or self._opened_on.closed:
            return False
        return self._opened_in is None or self._opened_in is self.connection.begun

    def _close_at_server(self) -> None:
        if self._name is not None and self._is_open_at_server():
            self.connection.close_cursor(self._name)
        self._name = None


def connect(conninfo: str | pqpool.Conninfo = "", **options: Unpack[driver.ConnectKeywords]) -> Connection:
    """Opens a connection outside any pool. It takes what `pqpool.connect` takes."""
    return Connection(pqpool.connect(conninfo, **options))
