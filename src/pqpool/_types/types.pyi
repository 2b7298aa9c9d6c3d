from collections.abc import Iterable, Mapping, Sequence
from typing import Any, final

from typing_extensions import Buffer

from pqpool._values import Codec

@final
class Types:
    def __init__(self, catalog: Iterable[Sequence[Any]] = (), codecs: Mapping[str, Codec] | None = None) -> None: ...
    def decode(self, oid: int, data: Buffer, binary: bool) -> Any: ...

@final
class CopyEncoder:
    def __init__(self, columns: Iterable[str], codecs: tuple[Codec, ...]) -> None: ...
    def fill(self, rows: Iterable[Sequence[Any]]) -> bool: ...
    def take(self) -> bytes: ...
