"""What a COPY into the server sends: the chunks of a source, or Python rows."""

from __future__ import annotations

import os
import re
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator, Sequence
from typing import Any, Protocol, TypeAlias

from pqpool._client import client
from pqpool._exceptions import ProgrammingError
from pqpool._options import Limit
from pqpool._quoting import quote_identifier
from pqpool._types.types import CopyEncoder
from pqpool._wire.wire import Result, Row

READ_SIZE = 65536
LONGEST_PATH = 4096
# One field that begins or ends as the name of a data file does.
LOOKS_LIKE_A_PATH = re.compile(
    r"(~?/|\.\.?[/\\]|[a-z]:\\)[^\t,;|]+|[^\t,;|]+\.([ctp]sv|tab|txt|dat|dump|copy|bin|sql|jsonl?|ndjson|gz|zip|zst|xz|bz2)",
    re.IGNORECASE,
).fullmatch

Chunk: TypeAlias = "bytes | bytearray | memoryview | str"


class Readable(Protocol):
    def read(self, size: int, /) -> bytes | str: ...


Source: TypeAlias = "Chunk | os.PathLike[str] | Readable | Iterable[Chunk]"
Rows: TypeAlias = "Iterable[Sequence[Any]]"


def _check_iterable(lease: client.Lease, name: str, value: object) -> None:
    if not isinstance(value, Iterable) and (client.is_blocking(lease) or not isinstance(value, AsyncIterable)):
        raise ProgrammingError(f"{name} must be iterable, which {type(value).__name__} is not")


def _read(file: Readable) -> Iterator[Chunk]:
    while chunk := file.read(READ_SIZE):
        yield chunk


def _refuse_path(text: str, sql: str) -> None:
    if len(text) > LONGEST_PATH or "\n" in text:
        return
    name = text.strip().strip("\"'")
    if re.search(r"\bheader\b", str(sql), re.IGNORECASE):  # with a header line, a single line can hold no data
        name = name if os.path.isfile(name) else re.sub("[,;|]", "", name)
    if LOOKS_LIKE_A_PATH(name) or os.path.isfile(name):
        raise ProgrammingError(
            "a str source is the data itself, but this one looks like a file's name; give a pathlib.Path,"
            " or end it with a newline if it is a row"
        )


async def copy_in(lease: client.Lease, sql: str, source: Any, timeout: Limit) -> Result[Row]:
    if isinstance(source, os.PathLike):
        with open(source, "rb") as file:
            return await copy_in(lease, sql, file, timeout)
    if isinstance(source, str):
        _refuse_path(source, sql)
    if isinstance(source, bytes | bytearray | memoryview | str):
        source = [source]
    elif hasattr(source, "read") and not isinstance(source, AsyncIterable):
        source = _read(source)
    _check_iterable(lease, "source", source)
    return await client.copy_in(lease, sql, source, timeout, True)


def _encode(encoder: CopyEncoder, rows: Iterator[Sequence[Any]]) -> Iterator[Chunk]:
    while encoder.fill(rows):
        yield encoder.take()
    yield encoder.take()


async def _encode_async(encoder: CopyEncoder, rows: AsyncIterable[Sequence[Any]]) -> AsyncIterator[Chunk]:
    async for row in rows:
        if encoder.fill((row,)):
            yield encoder.take()
    yield encoder.take()


async def copy_rows(
    lease: client.Lease, table: str | Sequence[str], columns: Sequence[str], rows: Any, timeout: Limit
) -> Result[Row]:
    if isinstance(columns, str) or not (columns := list(columns)):
        raise ProgrammingError("columns must be a list of one or more names")
    _check_iterable(lease, "rows", rows)
    name = quote_identifier(table) if isinstance(table, str) else quote_identifier(*table)
    # The encoding is named because the rows are UTF-8 whatever the session's is.
    target = f"{name} ({', '.join(map(quote_identifier, columns))})"
    sql = f"copy {target} from stdin (encoding 'UTF8')"
    values = ", ".join(f"${position + 1}" for position in range(len(columns)))
    insert = f"insert into {target} overriding system value values ({values})"
    encoder = await client.copy_encoder(lease, insert, columns, timeout)
    chunks = _encode(encoder, iter(rows)) if isinstance(rows, Iterable) else _encode_async(encoder, rows)
    return await client.copy_in(lease, sql, chunks, timeout, False)
