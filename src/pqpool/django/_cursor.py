"""Cursors that behave as psycopg's do under Django."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import psycopg
from psycopg import adapt

import pqpool
from pqpool import Result, _adapting, driver
from pqpool.django._copy import Copy
from pqpool.django._placeholders import literal_template, template_of
from pqpool.django._values import Values

if TYPE_CHECKING:
    from pqpool.django._connection import Connection

C = TypeVar("C", bound="Cursor")
Rows = list[tuple[Any, ...]]


class _Described(NamedTuple):
    name: str
    type_code: int
    display_size: int | None
    internal_size: int | None
    precision: int | None
    scale: int | None
    null_ok: None = None


class Column(_Described):
    type_display: str


def _column(adapters: adapt.AdaptersMap, name: str, oid: int, modifier: int, size: int) -> Column:
    info = adapters.types.get(oid)
    width = size if size >= 0 else None
    if info is None:
        column = Column(name, oid, None, width, None, None)
    else:
        precision, scale = info.get_precision(modifier), info.get_scale(modifier)
        column = Column(name, oid, info.get_display_size(modifier), width, precision, scale)
    column.type_display = str(oid) if info is None else info.get_type_display(oid=oid, fmod=modifier)
    return column


class Cursor:
    arraysize = 1

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.closed = False
        self.rowcount = -1
        self._adapters: adapt.AdaptersMap | None = None
        self._last: tuple[str, Any] | None = None  # the statement and its parameters
        self._result: Result[tuple[Any, ...]] | None = None
        self._later_results: list[Result[tuple[Any, ...]]] = []
        self._rows: Rows | None = None  # once they have been converted
        self._position = 0

    @property
    def adapters(self) -> adapt.AdaptersMap:
        if self._adapters is None:
            self._adapters = adapt.AdaptersMap(self.connection.values().adapters)
        return self._adapters

    @property
    def row_factory(self) -> Any:
        return psycopg.rows.tuple_row

    @row_factory.setter
    def row_factory(self, factory: Any) -> None:
        raise psycopg.NotSupportedError("pqpool's cursors have no row_factory; build rows from cursor.description")

    # Running statements

    def execute(self: C, query: Any, params: Any = None, *, prepare: bool | None = None) -> C:
        values = self._start()
        sql = query if type(query) is str else _text_of(query, values)
        sent, bound = (sql, []) if params is None else values.bind(template_of(sql), params)
        self._last = sql, params
        self._later_results = self.connection.results_of(sent, bound, values)
        self._read_by = self.connection.on_the_sessions_clock(values)
        self.nextset()
        return self

    def executemany(self, query: Any, params_seq: Iterable[Any], *, returning: bool = False) -> None:
        """All or nothing. With `returning`, each run has a result of its own, for `nextset`."""
        values = self._start()
        template = template_of(_text_of(query, values))
        runs = [values.bind(template, params) for params in params_seq]
        results = self.connection.wait(self._run_all(runs, values if returning else None)) if runs else []
        self.rowcount = sum(max(result.rowcount, 0) for result in results)
        if returning:
            self._later_results = results
            self.nextset()

    async def _run_all(self, runs: list[tuple[str, list[Any]]], read_by: Values | None) -> list[Result[Any]]:
        """A row whose values became literals, or are of other types, has a statement of its own."""
        lease, results = self.connection.lease, list[Result[Any]]()
        await self.connection.prepare_for(runs[0][0])
        batches = [(sql, [params for _, params in same]) for sql, same in itertools.groupby(runs, lambda run: run[0])]
        is_split = len(runs if read_by else batches) > 1
        own = await driver.begin(lease) if is_split and not lease.in_transaction else None
        try:
            for sql, rows in batches:
                if read_by is None:
                    results.append(await driver.execute_many(lease, sql, rows))
                    continue
                for params in rows:
                    results += await _adapting.execute_each(lease, sql, params, True, read_by.decoders)
        except BaseException:
            if own is not None:
                await own.rollback()
            raise
        if own is not None:
            await own.commit()
        return results

    def stream(self, query: Any, params: Any = None) -> Iterator[tuple[Any, ...]]:
        with self.connection.cursor(f"stream_{id(self)}", withhold=self.connection.autocommit) as rows:
            yield from rows.execute(query, params)

    def callproc(self, name: Any, args: Any = None) -> Any:
        values = self._values()
        function = pqpool.quote_identifier(name) if isinstance(name, str) else _text_of(name, values)
        self.execute(f"SELECT * FROM {function}({','.join(map(values.literal, args or ()))})")
        return args

    def mogrify(self, query: Any, params: Any = None) -> str:
        """The statement with each value as a literal."""
        values = self._values()
        sql = _text_of(query, values)
        return sql if params is None else values.bind(literal_template(sql), params)[0]

    def copy(self, statement: Any, params: Any = None) -> Copy:
        return Copy(self, self._start(), self.mogrify(statement, params))

    @property
    def _query(self) -> SimpleNamespace | None:
        """Where Django looks for the statement to log."""
        return self._last and SimpleNamespace(query=self.mogrify(*self._last).encode())

    def _values(self) -> Values:
        values = self.connection.values()
        return values if self._adapters is None else values.by(self._adapters)

    def _start(self) -> Values:
        self._check_open()
        self._last = self._result = None
        self._later_results, self.rowcount = [], -1
        self._read_by = self._values()
        return self._read_by

    def _check_open(self) -> None:
        if self.closed:
            raise psycopg.InterfaceError("the cursor is closed")

    # Their results

    def results(self: C) -> Iterator[C]:
        """Gives this cursor once for each result."""
        has_one = self._result is not None
        while has_one:
            yield self
            has_one = bool(self.nextset())

    def nextset(self) -> bool | None:
        """Moves on to the result of a script's next statement, if there is one."""
        if not self._later_results:
            return None
        self._result = result = self._later_results.pop(0)
        self._rows, self._position = None, 0
        self.rowcount = len(result) if result.columns else result.rowcount
        return True

    @property
    def description(self) -> list[Column] | None:
        result = self._result
        if result is None or not _has_rows(result):
            return None
        columns = zip(result.columns, result.type_oids, _adapting.column_sizes(result), strict=True)
        return [_column(self._read_by.adapters, name, oid, *sizes) for name, oid, sizes in columns]

    @property
    def statusmessage(self) -> str | None:
        return None if self._result is None else self._result.tag

    @property
    def rownumber(self) -> int | None:
        return self._position if self._result is not None and _has_rows(self._result) else None

    def fetchone(self) -> tuple[Any, ...] | None:
        rows = self._fetch(1)
        return rows[0] if rows else None

    def fetchmany(self, size: int = 0) -> Rows:
        return self._fetch(size or self.arraysize)

    def fetchall(self) -> Rows:
        return self._fetch(None)

    def scroll(self, value: int, mode: str = "relative") -> None:
        position = value + {"relative": self._position, "absolute": 0}[mode]
        if not 0 <= position < self.rowcount:
            raise IndexError("position out of bound")
        self._position = position

    def _fetch(self, count: int | None) -> Rows:
        self._check_open()
        if self._result is None or not _has_rows(self._result):
            raise psycopg.ProgrammingError("the last operation didn't produce a result")
        if self._rows is None:
            self._rows = self._read_by.rows(self._result)
        rows = self._rows[self._position : None if count is None else self._position + count]
        self._position += len(rows)
        return rows

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        return iter(self.fetchone, None)

    def __next__(self) -> tuple[Any, ...]:
        return next(iter(self))

    def close(self) -> None:
        self.closed = True
        self._rows = self._result = None

    def setinputsizes(self, sizes: object) -> None:
        """Does nothing, as PEP 249 allows."""

    def setoutputsize(self, size: int, column: int | None = None) -> None:
        """Does nothing, as PEP 249 allows."""

    def __enter__(self: C) -> C:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class NamedCursor(Cursor):
    """A cursor of the server's, for `QuerySet.iterator()`."""

    itersize = 100

    def __init__(self, connection: Connection, name: str, withhold: bool) -> None:
        super().__init__(connection)
        self.name, self.withhold = name, withhold
        self._quoted = pqpool.quote_identifier(name)
        self._is_declared = False

    def execute(self, query: Any, params: Any = None, *, prepare: bool | None = None) -> NamedCursor:
        self._close_at_server()
        hold = "WITH HOLD " * self.withhold
        super().execute(f"DECLARE {self._quoted} NO SCROLL CURSOR {hold}FOR {self.mogrify(query, params)}")
        self._is_declared, self._result = True, None
        return self

    @property
    def description(self) -> list[Column] | None:
        if self._is_declared and self._result is None:
            self._fetch(0)
        return super().description

    def _fetch(self, count: int | None) -> Rows:
        self._check_open()
        (self._result,) = self.connection.results_of(
            f"FETCH FORWARD {'ALL' if count is None else int(count)} FROM {self._quoted}", (), self._read_by
        )
        self._position += len(self._result)
        return self._read_by.rows(self._result)[:]

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        while rows := self._fetch(self.itersize):
            yield from rows

    def __next__(self) -> tuple[Any, ...]:
        return next(iter(self.fetchone, None))

    def close(self) -> None:
        self._close_at_server()
        super().close()

    def _close_at_server(self) -> None:
        if self._is_declared and not self.connection.closed:
            self._is_declared = False
            self.connection.close_cursor(self.name)


def _has_rows(result: Result[Any]) -> bool:
    return bool(result.columns) or (result.tag.startswith("SELECT") and len(result) == result.rowcount > 0)


def _text_of(query: Any, values: Values) -> str:
    """Of a `str`, of bytes, or of what `psycopg.sql` composes."""
    if isinstance(query, str):
        return query
    return query.decode() if isinstance(query, bytes) else str(query.as_string(values.adapters))
