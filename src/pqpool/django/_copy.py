"""A COPY whose rows are converted by psycopg's adapters."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from psycopg import adapt, pq

from pqpool import dbapi
from pqpool.django._values import Values

if TYPE_CHECKING:
    from pqpool.django._cursor import Cursor

ESCAPES = {"\\": "\\", "\b": "b", "\f": "f", "\n": "n", "\r": "r", "\t": "t", "\v": "v"}
ESCAPING = str.maketrans({plain: f"\\{letter}" for plain, letter in ESCAPES.items()})
PLAIN = {letter: plain for plain, letter in ESCAPES.items()}
IS_BINARY = re.compile(r"\bstd(in|out)\b.*\bbinary\b", re.IGNORECASE | re.DOTALL).search
# The binary format. A row is its count of fields, and then each field behind its length.
HEADER, TRAILER = b"PGCOPY\n\xff\r\n\0" + bytes(8), b"\xff\xff"
COUNT, LENGTH = struct.Struct("!h"), struct.Struct("!i")


class Copy(dbapi.Copy):
    def __init__(self, cursor: Cursor, values: Values, sql: str) -> None:
        super().__init__(cursor.connection, sql, lambda count: setattr(cursor, "rowcount", count))
        self.cursor, self._adapters = cursor, values.adapters
        self._format = pq.Format.BINARY if IS_BINARY(sql) else pq.Format.TEXT
        self._transformer = adapt.Transformer(values.adapters)
        self._types: list[int] | None = None
        self._owes_trailer = False

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if self._format and not self._is_outwards and (self._owes_trailer or not self._data.tell()):
            self.write(TRAILER if self._owes_trailer else HEADER + TRAILER)
        super().__exit__(error_type)

    def set_types(self, types: Sequence[int | str]) -> None:
        self._types = [it if isinstance(it, int) else self._adapters.types.get_oid(it) for it in types]
        if not self._is_outwards:
            self._transformer.set_dumper_types(self._types, self._format)

    def write_row(self, row: Sequence[Any]) -> None:
        dumped = self._transformer.dump_sequence(row, [adapt.PyFormat.from_pq(self._format)] * len(row))
        if not self._format:
            fields = ["\\N" if data is None else str(data, "utf-8").translate(ESCAPING) for data in dumped]
            return self.write("\t".join(fields) + "\n")
        parts = [LENGTH.pack(-1) if data is None else LENGTH.pack(len(data)) + data for data in dumped]
        self.write(b"".join([b"" if self._data.tell() else HEADER, COUNT.pack(len(row)), *parts]))
        self._owes_trailer = True

    def read_row(self) -> tuple[Any, ...] | None:
        data = self.read().removeprefix(HEADER)
        if data in (b"", TRAILER):
            return None
        fields = list((_binary_fields if self._format else _text_fields)(data))
        return tuple(
            None if field is None else self._transformer.get_loader(oid, self._format).load(field)
            for field, oid in zip(fields, self._types or [0] * len(fields), strict=True)
        )

    def rows(self) -> Iterator[tuple[Any, ...]]:
        return iter(self.read_row, None)


def _text_fields(line: bytes) -> Iterator[bytes | None]:
    for text in line.decode()[:-1].split("\t"):
        yield None if text == "\\N" else re.sub(r"\\(.)", lambda it: PLAIN.get(it[1], it[1]), text).encode()


def _binary_fields(row: bytes) -> Iterator[bytes | None]:
    end = COUNT.size
    while end < len(row):
        (length,), start = LENGTH.unpack_from(row, end), end + LENGTH.size
        end = start + max(length, 0)
        yield None if length < 0 else row[start:end]
