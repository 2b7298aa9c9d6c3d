import queue
import weakref
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, TypeVar, final

from typing_extensions import Self

from pqpool._client.client import Lease, _Block
from pqpool._connect.connector import Connector
from pqpool._options import Limit, PoolOptions, Settings
from pqpool._session.session import Session
from pqpool._stats import Observer, Stats
from pqpool._wire.wire import Result, Want

_L = TypeVar("_L", bound=Lease)

def tick(lender: Lender) -> float | None: ...
async def acquire(
    lender: Lender,
    face: type[_L],
    blocking: bool,
    wait: Limit,
    settings: Settings,
    lazy: bool,
    max_staleness: Limit = ...,
) -> _L: ...
async def acquire_lazily(
    lender: Lender, face: type[_L], blocking: bool, known: dict[Session, Any] | None, is_patient: bool
) -> _L: ...
def query(
    lender: Lender,
    blocking: bool,
    sql: str,
    params: Any,
    wait: Limit,
    timeout: Limit,
    cache: bool,
    settings: Settings,
    group: bool,
    max_staleness: Limit,
    want: Want,
    into: Any,
    may_be_script: bool = False,
) -> Coroutine[Any, Any, Any]: ...
def execute_many(
    lender: Lender,
    blocking: bool,
    sql: str,
    rows: Any,
    wait: Limit,
    timeout: Limit,
    cache: bool,
    settings: Settings,
    into: Any,
) -> Coroutine[Any, Any, Result[Any]]: ...
async def transact(borrow: Borrow[Any], fn: Callable[[Any], Any], attempts: int) -> Any: ...

@final
class Borrow(_Block[_L]):
    def __new__(
        cls,
        lender: Lender,
        face: type[_L],
        blocking: bool,
        wait: Limit,
        settings: Settings,
        lazy: bool,
        max_staleness: Limit,
        transaction: tuple[Any, ...] | None = None,
    ) -> Self: ...

@final
class Disposal:
    def run(self) -> None: ...

@final
class Lender:
    observers: tuple[Observer, ...]
    def __init__(
        self,
        options: PoolOptions,
        connector: Connector,
        start_housekeeping: Callable[[Lender], None],
        standbys: Sequence[Connector] = (),
        primary: Lender | None = None,
    ) -> None: ...
    @property
    def options(self) -> PoolOptions: ...
    @property
    def connector(self) -> Connector: ...
    @property
    def inbox(self) -> queue.SimpleQueue[Callable[[], None] | Lender | Disposal | None] | None: ...
    @property
    def listeners(self) -> weakref.WeakSet[Any]: ...
    @property
    def name(self) -> str: ...
    @property
    def closed(self) -> bool: ...
    def open(self, blocking: bool, at_least: int = 0) -> Coroutine[Any, Any, None]: ...
    def close(self) -> None: ...
    def close_gracefully(self, blocking: bool, wait: Limit) -> Coroutine[Any, Any, None]: ...
    def resize(self, size: int, min_size: int | None) -> None: ...
    def expire(self) -> None: ...
    def stats(self) -> Stats: ...
