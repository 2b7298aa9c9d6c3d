from enum import IntEnum
from typing import NamedTuple, final

class Mentions(NamedTuple):
    names: dict[tuple[str | None, str], int]
    lock_order: list[tuple[str | None, str]]
    aliases: dict[str | None, tuple[str | None, str] | None]
    given_columns: dict[tuple[str | None, str], set[str]]
    query_names: set[str]
    literals: str
    operators: set[str]
    settings_read: list[str]
    may_hold_now: bool
    may_cast: bool
    equals_null: bool
    may_spell_constant: bool
    locks_rows: bool
    is_plain_select: bool
    hides_types: bool

class Use(IntEnum):
    RELATION = 1
    WRITTEN = 2
    CALLED = 4
    CALLED_ON_A_NAME = 8
    IN_LITERAL = 16
    ATTRIBUTE = 32
    TYPE = 64
    COLLATION = 128

@final
class Statement:
    @property
    def text(self) -> str: ...
    @property
    def params(self) -> int: ...
    @property
    def controls_transaction(self) -> bool: ...
    @property
    def is_script(self) -> bool: ...
    @property
    def can_be_guarded(self) -> bool: ...
    @property
    def runs_code(self) -> bool: ...
    @property
    def writes(self) -> bool: ...
    @property
    def why_not_kept(self) -> str | None: ...
    @property
    def copies(self) -> bytes | None: ...
    @property
    def only_reads(self) -> bool: ...
    @property
    def without_literals(self) -> str: ...
    def mentions(self) -> Mentions: ...

def statement_for(text: str) -> Statement: ...
def split_statements(sql: str) -> list[str]: ...
def tokens_of(text: str) -> list[str]: ...
def unquoted(written: str) -> str: ...
