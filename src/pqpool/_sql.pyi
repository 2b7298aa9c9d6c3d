from enum import IntEnum
from typing import NamedTuple, final

class Mentions(NamedTuple):
    names: dict[tuple[str | None, str], int]
    literals: str
    operators: set[str]
    is_plain_select: bool

class Use(IntEnum):
    RELATION = 1
    WRITTEN = 2
    CALLED = 4
    MAYBE_CALLED = 8
    TYPE = 16
    IN_LITERAL = 32
    COLLATION = 64

@final
class Statement:
    @property
    def params(self) -> int: ...
    @property
    def controls_transaction(self) -> bool: ...
    @property
    def only_reads(self) -> bool: ...
    @property
    def without_literals(self) -> str: ...
    def mentions(self) -> Mentions: ...

def statement_for(text: str) -> Statement: ...
def split_statements(sql: str) -> list[str]: ...
