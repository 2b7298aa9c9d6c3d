"""The blocking face of a pool. `_pool_async.py` is its twin; the work is done in `_lending`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeVar, overload

from pqpool._client.client import diagnose
from pqpool._connect.connector import ConninfoSource
from pqpool._connection import ALL_ROWS, FIRST_ROW, FIRST_VALUE, Connection
from pqpool._io.io import run
from pqpool._lending.lending import Borrow, acquire, execute_many, query, transact
from pqpool._listener import Listener, open_listener
from pqpool._options import Isolation, Limit, Params, PoolKeywords, QueryKeywords, Settings, ShortcutKeywords
from pqpool._pool_methods import PoolMethods
from pqpool._stats import Diagnosis
from pqpool._wire.wire import Result, Row

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from pqpool._pool_async import AsyncPool

T = TypeVar("T")


class Pool(PoolMethods):
    """A pool of connections, for threads. Make one with `Pool.create`.

    Every connection that it lends has a clean session: nothing that an earlier borrower set or left is there.
    """

    __slots__ = ()
    __module__ = "pqpool"

    @classmethod
    def create(cls, conninfo: ConninfoSource = "", **options: Unpack[PoolKeywords]) -> Pool:
        pool = cls._unopened(conninfo, options)
        run(pool._lender.open(True))
        return pool

    @property
    def aio(self) -> AsyncPool:
        """The same connections and the same queue, for asyncio."""
        from pqpool._pool_async import AsyncPool

        return self._twin(AsyncPool)

    def connection(
        self,
        wait: Limit = ...,
        *,
        settings: Settings = None,
        lazy: bool = False,
        max_staleness: Limit = ...,
    ) -> AbstractContextManager[Connection]:
        return Borrow(self._lender, Connection, True, wait, settings, lazy, max_staleness)

    def transaction(
        self,
        isolation: Isolation | None = None,
        read_only: bool | None = None,
        deferrable: bool | None = None,
        wait: Limit = ...,
        *,
        settings: Settings = None,
        lazy: bool = False,
        max_staleness: Limit = ...,
    ) -> AbstractContextManager[Connection]:
        return Borrow(
            self._lender, Connection, True, wait, settings, lazy, max_staleness, (isolation, read_only, deferrable)
        )

    def transact(
        self,
        fn: Callable[[Connection], T],
        *,
        attempts: int = 5,
        isolation: Isolation | None = None,
        read_only: bool | None = None,
        deferrable: bool | None = None,
        wait: Limit = ...,
        settings: Settings = None,
        lazy: bool = False,
        max_staleness: Limit = ...,
    ) -> T:
        borrow = Borrow(
            self._lender, Connection, True, wait, settings, lazy, max_staleness, (isolation, read_only, deferrable)
        )
        value: T = run(transact(borrow, fn, attempts))
        return value

    def use(
        self,
        fn: Callable[[Connection], T],
        wait: Limit = ...,
        *,
        settings: Settings = None,
        lazy: bool = False,
        max_staleness: Limit = ...,
    ) -> T:
        with self.connection(wait, settings=settings, lazy=lazy, max_staleness=max_staleness) as conn:
            return fn(conn)

    def acquire(
        self, wait: Limit = ..., *, settings: Settings = None, lazy: bool = False, max_staleness: Limit = ...
    ) -> Connection:
        return run(acquire(self._lender, Connection, True, wait, settings, lazy, max_staleness))

    def diagnose(self, sql: str, settings: Settings = None) -> Diagnosis:
        with self.connection(settings=settings) as conn:
            return run(diagnose(conn, sql))

    def listen(self, *channels: str) -> Listener:
        return run(open_listener(Listener, self._lender, channels, True))

    @overload
    def query(
        self, sql: str, params: Params = (), *, into: None = None, **options: Unpack[QueryKeywords]
    ) -> Result[Row]: ...
    @overload
    def query(
        self, sql: str, params: Params = (), *, into: type[dict[Any, Any]], **options: Unpack[QueryKeywords]
    ) -> Result[dict[str, Any]]: ...
    @overload
    def query(
        self, sql: str, params: Params = (), *, into: Callable[..., T], **options: Unpack[QueryKeywords]
    ) -> Result[T]: ...
    def query(
        self,
        sql: str,
        params: Params = (),
        *,
        into: Any = None,
        timeout: Limit = ...,
        cache: bool = True,
        wait: Limit = ...,
        settings: Settings = None,
        group: bool = False,
        max_staleness: Limit = ...,
    ) -> Any:
        return run(
            query(self._lender, True, sql, params, wait, timeout, cache, settings, group, max_staleness, ALL_ROWS, into)
        )

    @overload
    def query_one(
        self, sql: str, params: Params = (), *, into: None = None, **options: Unpack[QueryKeywords]
    ) -> Row | None: ...
    @overload
    def query_one(
        self, sql: str, params: Params = (), *, into: type[dict[Any, Any]], **options: Unpack[QueryKeywords]
    ) -> dict[str, Any] | None: ...
    @overload
    def query_one(
        self, sql: str, params: Params = (), *, into: Callable[..., T], **options: Unpack[QueryKeywords]
    ) -> T | None: ...
    def query_one(
        self,
        sql: str,
        params: Params = (),
        *,
        into: Any = None,
        timeout: Limit = ...,
        cache: bool = True,
        wait: Limit = ...,
        settings: Settings = None,
        group: bool = False,
        max_staleness: Limit = ...,
    ) -> Any:
        return run(
            query(
                self._lender, True, sql, params, wait, timeout, cache, settings, group, max_staleness, FIRST_ROW, into
            )
        )

    def query_value(
        self,
        sql: str,
        params: Params = (),
        *,
        timeout: Limit = ...,
        cache: bool = True,
        wait: Limit = ...,
        settings: Settings = None,
        group: bool = False,
        max_staleness: Limit = ...,
    ) -> Any:
        return run(
            query(
                self._lender, True, sql, params, wait, timeout, cache, settings, group, max_staleness, FIRST_VALUE, None
            )
        )

    def execute(
        self,
        sql: str,
        params: Params = (),
        *,
        timeout: Limit = ...,
        cache: bool = True,
        wait: Limit = ...,
        settings: Settings = None,
        group: bool = False,
        max_staleness: Limit = ...,
    ) -> Result[Row]:
        options = wait, timeout, cache, settings, group, max_staleness
        result: Result[Row] = run(query(self._lender, True, sql, params, *options, ALL_ROWS, None, True))
        return result

    @overload
    def execute_many(
        self, sql: str, rows: Iterable[Params], *, into: None = None, **options: Unpack[ShortcutKeywords]
    ) -> Result[Row]: ...
    @overload
    def execute_many(
        self, sql: str, rows: Iterable[Params], *, into: type[dict[Any, Any]], **options: Unpack[ShortcutKeywords]
    ) -> Result[dict[str, Any]]: ...
    @overload
    def execute_many(
        self, sql: str, rows: Iterable[Params], *, into: Callable[..., T], **options: Unpack[ShortcutKeywords]
    ) -> Result[T]: ...
    def execute_many(
        self,
        sql: str,
        rows: Iterable[Params],
        *,
        into: Any = None,
        timeout: Limit = ...,
        cache: bool = True,
        wait: Limit = ...,
        settings: Settings = None,
    ) -> Any:
        return run(execute_many(self._lender, True, sql, rows, wait, timeout, cache, settings, into))

    def close(self, wait: float | timedelta | None = 0) -> None:
        run(self._lender.close_gracefully(True, wait))

    def __enter__(self) -> Pool:
        return self

    def __exit__(self, *exception: object) -> None:
        self._lender.close()
