"""`cursor.copy()`, which PEP 249 lacks, in the form that psycopg has given it."""

from __future__ import annotations

import contextlib
import functools
import struct
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from pqpool import _adapting, driver

if TYPE_CHECKING:
    from pqpool.dbapi import Connection

C = TypeVar("C", bound="Copy")
IN_MEMORY = 8 * 1024 * 1024  # more than this waits in a temporary file
CHUNK = 65536
LENGTH = struct.Struct("i")


class Copy:
    """The data is kept aside. What is written is sent when the block ends, and what is read came when it began."""

    def __init__(self, connection: Connection, sql: str, note_count: Callable[[int], None]) -> None:
        self._connection, self._sql, self._note_count = connection, sql, note_count
        self._is_outwards = driver.statement_for(sql).copies == b"stdout"

    def __enter__(self: C) -> C:
        with contextlib.ExitStack() as stack:
            self._data = stack.enter_context(tempfile.SpooledTemporaryFile(IN_MEMORY))
            if self._is_outwards:
                self._note_count(self._connection.wait(self._run()))
                self._data.seek(0)
            stack.pop_all()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        with self._data:
            if error_type is None and not self._is_outwards:
                self._data.seek(0)
                self._note_count(self._connection.wait(self._run()))

    async def _run(self) -> int:
        await self._connection.prepare_for(self._sql)
        if self._is_outwards:
            return await _adapting.copy_rows_to(self._connection.lease, self._sql, self._data)
        chunks = iter(functools.partial(self._data.read, CHUNK), b"")
        return (await _adapting.copy_from(self._connection.lease, self._sql, chunks)).rowcount

    def write(self, buffer: Any) -> None:
        """Adds bytes or text, in the format that the statement names."""
        self._data.write(buffer.encode() if isinstance(buffer, str) else buffer)

    def write_row(self, row: Sequence[Any]) -> None:
        """Adds a row of values. The statement must name no format."""
        self.write(_adapting.copy_line(self._connection.lease, tuple(row)))

    def read(self) -> bytes:
        """The data of the next row; nothing at the end."""
        length = self._data.read(LENGTH.size)
        return self._data.read(*LENGTH.unpack(length)) if length else b""

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.read, b"")
