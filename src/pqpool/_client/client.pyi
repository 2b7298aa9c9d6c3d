import threading
from collections.abc import AsyncIterable, Awaitable, Callable, Coroutine, Iterable, Sequence
from types import TracebackType
from typing import IO, Any, Generic, TypeAlias, TypeVar, final, type_check_only

from typing_extensions import Self, disjoint_base

from pqpool._connect.connector import Connector
from pqpool._io.io import Bell
from pqpool._options import Duration, Limit, Params, Settings
from pqpool._session.session import Request, Session
from pqpool._stats import Diagnosis
from pqpool._types.types import CopyEncoder, Types
from pqpool._values import Notification
from pqpool._wire.wire import Result, Row, Want

_T = TypeVar("_T")
_L = TypeVar("_L", bound=Lease)
_ErrorType: TypeAlias = type[BaseException] | None

async def connect(face: type[_L], connector: Connector, blocking: bool) -> _L: ...
async def copy_encoder(face: Lease, insert: str, columns: list[str], timeout: Limit) -> CopyEncoder: ...
def stream(lease: Lease, sql: str, params: Any, into: Any, timeout: Limit, cache: bool) -> Stream[Any]: ...
def copy_out(lease: Lease, sql: str, params: Params, timeout: Limit) -> Stream[bytes]: ...
async def copy_in(
    face: Lease, sql: str, chunks: Iterable[Any] | AsyncIterable[Any], timeout: Limit, is_file: bool
) -> Result[Row]: ...
def other_face(face: Lease, cls: type[_L]) -> _L: ...
def query(
    face: Lease,
    sql: str,
    params: Any,
    timeout: Limit,
    cache: bool,
    want: Want,
    into: Any,
    may_be_script: bool = False,
    decoders: Types | None = None,
) -> Coroutine[Any, Any, Any]: ...
async def execute_many(face: Lease, sql: str, rows: Any, timeout: Limit, cache: bool, into: Any) -> Result[Any]: ...
def listen(face: Lease, sql: str, timeout: Limit) -> Coroutine[Any, Any, Any]: ...
async def next_notification(face: Lease, deadline: float, may_be_borrowed: bool = False) -> Notification | None: ...
def wait_for_input(lease: Lease, bell: Bell, deadline: float) -> None: ...
def close(face: Lease) -> None: ...
def let_go(face: Lease) -> None: ...
async def end_block(face: Lease, error_type: _ErrorType) -> None: ...
def is_blocking(face: Lease) -> bool: ...
def trace(conn: Lease, tracer: Callable[[Request], None] | None) -> None: ...
def set_up(conn: Lease, statements: Sequence[str]) -> None: ...
def apply_settings(conn: Lease, settings: Settings) -> None: ...
def replace_settings(conn: Lease, settings: Settings) -> bool: ...
def hold_session(conn: Lease) -> Session: ...
def is_draining(conn: Lease) -> bool: ...
def is_failed(conn: Lease) -> bool: ...
def is_lazy(conn: Lease) -> bool: ...
def has_begun(conn: Lease) -> bool: ...
async def hold(conn: Lease, may_await: bool = True) -> None: ...
async def diagnose(conn: Lease, sql: str) -> Diagnosis: ...
async def ask_if_plain(conn: Lease, sql: str) -> bool: ...
def set_lazy_transactions(conn: Lease, are_lazy: bool) -> None: ...
def set_max_staleness(conn: Lease, max_staleness: Limit) -> None: ...
def time_zone_of(conn: Lease) -> str | None: ...
def hold_socket(conn: Lease) -> int: ...
async def close_cursor(conn: Lease, name: str) -> None: ...
async def copy_rows_to(conn: Lease, sql: str, file: IO[bytes]) -> int: ...
def copy_line(conn: Lease, row: Sequence[Any]) -> bytes: ...

reporting: threading.local

@disjoint_base
class Lease:
    def __init__(self, /, *args: Any, **kwargs: Any) -> None: ...
    @property
    def closed(self) -> bool:
        """True once the connection has been closed, given back or lost."""
    @property
    def backend_pid(self) -> int:
        """The process id of the backend. On a lazy borrow, asking for it takes a connection."""
    @property
    def server_version(self) -> int:
        """The server's version as a number: 150008 is 15.8. On a lazy borrow, asking for it takes a connection."""
    @property
    def in_transaction(self) -> bool:
        """True inside a transaction, even one that has failed."""
    @property
    def timeout(self) -> float | None:
        """Seconds after which a statement is cancelled, or None. You can set it, to the end of this borrow."""
    @timeout.setter
    def timeout(self, value: Duration) -> None: ...
    def release(self) -> None:
        """Gives a borrowed connection back, and rolls back any open transaction.

        It never waits, so it is not awaited. Any thread may call it, any number of times.

        Raises:
            CommitUnknown: A stream was still open, and its work may or may not be stored.
        """
    def detach(self) -> Self:
        """Takes the connection out of its pool for good.

        Returns:
            The same connection, which you must close.

        Raises:
            InterfaceError: The connection has been given back, or another call is using it.
        """

@type_check_only
class _Block(Generic[_T]):
    def __enter__(self) -> _T: ...
    def __exit__(
        self, error_type: _ErrorType, error: BaseException | None, traceback: TracebackType | None, /
    ) -> None: ...
    async def __aenter__(self) -> _T: ...
    async def __aexit__(
        self, error_type: _ErrorType, error: BaseException | None, traceback: TracebackType | None, /
    ) -> None: ...

@final
class TransactionBlock(_Block[_L]):
    def __init__(
        self, lease: _L, isolation: str | None, read_only: bool | None, deferrable: bool | None, timeout: Limit
    ) -> None: ...
    async def _open(self) -> _L: ...
    async def _close(self, error_type: _ErrorType) -> None: ...

@final
class Answer(Generic[_T]):
    """The answer to one statement of a pipeline."""
    def result(self) -> _T:
        """Gives the outcome of the statement, after sending what is queued if it has to. Under asyncio, await it.

        Returns:
            The `Result`.

        Raises:
            DatabaseError: The server refused the statement, or a value cannot be converted. `pqpool.errors` has a class
                for each SQLSTATE.
            QueryTimeout: The `timeout` has passed.
            ConnectionLost: The connection has ended. If the work may have been stored, this is a `CommitUnknown`.
        """

@final
class Pipeline(_Block[Pipeline[_T]], Generic[_T]):
    """Queues statements, to send them in one round trip. A connection's `pipeline()` makes one."""
    def __init__(self, lease: Lease, timeout: Limit) -> None: ...
    def query(
        self, sql: str, params: Params = (), *, into: Callable[..., Any] | None = None, cache: bool = True
    ) -> Answer[_T]:
        """Queues a query. It sends nothing, so it is not awaited.

        Args:
            sql: One statement. Its placeholders are `$1`, `$2` or `$name`.
            params: A list or tuple for `$1`, `$2`, or a mapping for `$name`.
            into: What to make of each row in place of a `Row`: `dict`, `tuple`, or a class or function that takes the
                columns as keywords, such as a dataclass.
            cache: False has the server parse and plan the statement afresh.

        Returns:
            An `Answer`, whose `result()` gives the rows.

        Raises:
            ProgrammingError: The parameters do not fit the placeholders, or one cannot be sent.
        """
    def execute(self, sql: str, params: Params = (), *, cache: bool = True) -> Answer[_T]:
        """Queues a statement. It sends nothing, so it is not awaited.

        Args:
            sql: One statement. Its placeholders are `$1`, `$2` or `$name`.
            params: A list or tuple for `$1`, `$2`, or a mapping for `$name`.
            cache: False has the server parse and plan the statement afresh.

        Returns:
            An `Answer`, whose `result()` gives the rows.

        Raises:
            ProgrammingError: The parameters do not fit the placeholders, or one cannot be sent.
        """

@disjoint_base
class Stream(_Block[Stream[_T]], Generic[_T]):
    """Iterates the rows of `stream()`, or the bytes of `copy_out()`, with `for` or `async for`."""
    def __init__(self, lease: Lease, request: Request, into: Any, timeout: Limit) -> None: ...
    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the columns, once the stream has started."""
    def __iter__(self) -> Self: ...
    def __next__(self) -> _T: ...
    def __aiter__(self) -> Self: ...
    def __anext__(self) -> Awaitable[_T]: ...

@final
class ExplicitTransaction:
    def __init__(self, block: TransactionBlock[Any]) -> None: ...
    def commit(self) -> Coroutine[Any, Any, None]: ...
    def rollback(self, wait: bool = True) -> Coroutine[Any, Any, None]: ...

async def begin(
    conn: Lease, isolation: str | None = None, read_only: bool | None = None, deferrable: bool | None = None
) -> ExplicitTransaction: ...
