"""`cursor.copy()`, as psycopg has it."""

from __future__ import annotations

import contextlib
import re
import tempfile
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import psycopg
from psycopg import adapt, pq

import pqpool
from pqpool import driver
from pqpool.django._errors import as_psycopgs
from pqpool.django._values import Values

if TYPE_CHECKING:
    from pqpool.django._cursor import Cursor

IN_MEMORY = 8 * 1024 * 1024  # more than this waits in a temporary file
ESCAPES = {"\\": "\\", "\b": "b", "\f": "f", "\n": "n", "\r": "r", "\t": "t", "\v": "v"}
ESCAPING = str.maketrans({plain: f"\\{letter}" for plain, letter in ESCAPES.items()})
PLAIN = {letter: plain for plain, letter in ESCAPES.items()}
IS_BINARY = re.compile(r"\bstd(in|out)\b.*\bbinary\b", re.IGNORECASE | re.DOTALL).search


class Copy:
    """The data is kept aside. What is written is sent when the block ends, and what is read came when it began."""

    def __init__(self, cursor: Cursor, values: Values, sql: str) -> None:
        self.cursor, self._values, self._sql = cursor, values, sql
        self._is_outwards = driver.statement_for(sql).copies == b"stdout"
        self._types: list[int] | None = None
        self._dumping = adapt.Transformer(values.adapters)

    def __enter__(self) -> Copy:
        with contextlib.ExitStack() as stack:
            self._data = stack.enter_context(tempfile.SpooledTemporaryFile(IN_MEMORY))
            if self._is_outwards:
                with self._lease() as lease, lease.copy_out(self._sql) as chunks:
                    for chunk in chunks:
                        self._data.write(chunk)
                self._data.seek(0)
            stack.pop_all()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        with self._data:
            if error_type is None and not self._is_outwards:
                self._data.seek(0)
                with self._lease() as lease:
                    self.cursor.rowcount = lease.copy_in(self._sql, self._data).rowcount

    @contextlib.contextmanager
    def _lease(self) -> Iterator[pqpool.Connection]:
        connection = self.cursor.connection
        connection.wait(connection.prepare_for(self._sql))
        assert isinstance(connection.lease, pqpool.Connection)
        try:
            yield connection.lease
        except pqpool.Error as error:
            raise as_psycopgs(error) from error.__cause__

    def set_types(self, types: Sequence[int | str]) -> None:
        self._types = [it if isinstance(it, int) else self._values.adapters.types.get_oid(it) for it in types]
        if not self._is_outwards:
            self._dumping.set_dumper_types(self._types, pq.Format.TEXT)

    def write(self, buffer: Any) -> None:
        self._data.write(buffer.encode() if isinstance(buffer, str) else buffer)

    def write_row(self, row: Sequence[Any]) -> None:
        self._refuse_binary()
        dumped = self._dumping.dump_sequence(row, [adapt.PyFormat.TEXT] * len(row))
        fields = ["\\N" if data is None else str(data, "utf-8").translate(ESCAPING) for data in dumped]
        self.write("\t".join(fields) + "\n")

    def read(self) -> bytes:
        """The next line; nothing at the end."""
        return self._data.readline()

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.read, b"")

    def read_row(self) -> tuple[Any, ...] | None:
        self._refuse_binary()
        if not (line := self.read()):
            return None
        fields = line.decode()[:-1].split("\t")
        return tuple(
            None
            if text == "\\N"
            else self._values.loader(oid)(re.sub(r"\\(.)", lambda it: PLAIN.get(it[1], it[1]), text))
            for text, oid in zip(fields, self._types or [0] * len(fields), strict=True)
        )

    def rows(self) -> Iterator[tuple[Any, ...]]:
        return iter(self.read_row, None)

    def _refuse_binary(self) -> None:
        if IS_BINARY(self._sql):
            raise psycopg.NotSupportedError("pqpool copies rows in the text format; take BINARY out of the statement")
