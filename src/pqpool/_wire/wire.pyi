from collections.abc import Callable, Iterable
from enum import IntEnum
from typing import Any, SupportsIndex, TypeVar, final, overload

from typing_extensions import disjoint_base

from pqpool._reports import Notice

_T = TypeVar("_T")

WATCH_INTERVAL: float

class Want(IntEnum):
    ALL_ROWS = 0
    FIRST_ROW = 1
    FIRST_VALUE = 2
    EACH_RESULT = 3

class DialFailed(Exception): ...

def libpq_version() -> int:
    """Tells which libpq is in use.

    Returns:
        Its version as a number: 180006 is 18.6.
    """

def parse_conninfo(text: bytes) -> dict[str, str] | None: ...
def effective_conninfo(text: bytes) -> dict[str, str]: ...
def dial(text: bytes, deadline: float, attempt: object) -> Wire: ...

@final
class Wire:
    is_watched: bool
    spaces_names: bool
    on_notice: Callable[[Notice], object] | None
    @property
    def is_out_of_step(self) -> bool: ...
    def server_version(self) -> int: ...
    def local_port(self) -> int: ...
    def backend_pid(self) -> int: ...
    def parameter(self, name: str) -> str: ...
    def in_transaction(self) -> bool: ...
    def ask(self, sql: str, deadline: float) -> Result[Row]: ...
    def ask_together(self, statements: Iterable[tuple[str, str]], deadline: float) -> Result[Row]: ...
    def close(self) -> None: ...

@final
class Row(tuple[Any, ...]):
    """One row of a result. It is a tuple, and also has its columns by name: `row[1]`, `row.email`, `row["email"]`."""
    @overload
    def __getitem__(self, key: SupportsIndex | str, /) -> Any: ...
    @overload
    def __getitem__(self, key: slice, /) -> tuple[Any, ...]: ...
    def __getattribute__(self, name: str, /) -> Any: ...
    def keys(self) -> tuple[str, ...]:
        """Gives the names of the columns, so that `dict(row)` works."""
    def get(self, name: str, default: Any = None) -> Any:
        """Looks a column up by its name.

        Args:
            name: The name.
            default: What to give if there is no such column.

        Returns:
            The column's value, or `default`.
        """
    def items(self) -> list[tuple[str, Any]]:
        """Gives the name and the value of each column."""

@disjoint_base
class Result(list[_T]):
    """The rows of a statement, as a list."""
    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the columns."""
    @property
    def type_oids(self) -> tuple[int, ...]:
        """The OID of the type of each column."""
    @property
    def _sizes(self) -> tuple[tuple[int, int], ...]: ...
    @property
    def tag(self) -> str:
        """The server's summary of the statement, such as `UPDATE 3`."""
    @property
    def rowcount(self) -> int:
        """How many rows the statement returned or changed; -1 if its tag has no number."""
