"""The blocking face of a pool. `_pool_async.py` is its twin; the work is done in `_core`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeVar, overload

from pqpool._connect.conninfo import Conninfo
from pqpool._connection import ALL_ROWS, FIRST_ROW, FIRST_VALUE, Connection, Params
from pqpool._core import Borrow, acquire, execute, execute_many, query
from pqpool._io.io import run
from pqpool._options import Limit, PoolKeywords
from pqpool._pool_base import PoolBase
from pqpool._wire.wire import Result, Row

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from pqpool._pool_async import AsyncPool

T = TypeVar("T")


class Pool(PoolBase):
    """A pool for threads. Every connection that it lends has a clean session.

    `wait` overrides, for one borrow, how long to wait for a connection before `PoolTimeout`.
    """

    __slots__ = ()
    __module__ = "pqpool"

    @classmethod
    def create(cls, conninfo: str | Conninfo = "", **options: Unpack[PoolKeywords]) -> Pool:
        """Makes a pool and opens `min_size` connections, or raises the first error."""
        pool = cls._unopened(conninfo, options)
        run(pool._lender.open(True))
        return pool

    @property
    def aio(self) -> AsyncPool:
        """The same connections and the same queue, for asyncio."""
        from pqpool._pool_async import AsyncPool

        return self._twin(AsyncPool)

    def connection(self, wait: Limit = ...) -> AbstractContextManager[Connection]:
        """A block that borrows a connection, in autocommit, and gives it back however the block ends."""
        return Borrow(self._lender, Connection, True, wait)

    def transaction(
        self,
        isolation: str | None = None,
        read_only: bool | None = None,
        deferrable: bool | None = None,
        wait: Limit = ...,
    ) -> AbstractContextManager[Connection]:
        """A block that borrows a connection for one transaction."""
        return Borrow(self._lender, Connection, True, wait, (isolation, read_only, deferrable))

    def use(self, fn: Callable[[Connection], T], wait: Limit = ...) -> T:
        """Calls `fn` with a borrowed connection, and returns its value."""
        with self.connection(wait) as conn:
            return fn(conn)

    def acquire(self, wait: Limit = ...) -> Connection:
        """Borrows a connection, which `release` must give back."""
        return run(acquire(self._lender, Connection, True, wait))

    @overload
    def query(
        self,
        sql: str,
        params: Params = (),
        *,
        into: None = None,
        timeout: Limit = ...,
        cache: bool = True,
        wait: Limit = ...,
    ) -> Result[Row]: ...
    @overload
    def query(
        self,
        sql: str,
        params: Params = (),
        *,
        into: Callable[..., T],
        timeout: Limit = ...,
        cache: bool = True,
        wait: Limit = ...,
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
    ) -> Any:
        """The connection's `query`, on a borrow of its own."""
        return run(query(self._lender, True, sql, params, wait, timeout, cache, ALL_ROWS, into))

    @overload
    def query_one(
        self,
        sql: str,
        params: Params = (),
        *,
        into: None = None,
        timeout: Limit = ...,
        cache: bool = True,
        wait: Limit = ...,
    ) -> Row | None: ...
    @overload
    def query_one(
        self,
        sql: str,
        params: Params = (),
        *,
        into: Callable[..., T],
        timeout: Limit = ...,
        cache: bool = True,
        wait: Limit = ...,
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
    ) -> Any:
        """The connection's `query_one`, on a borrow of its own."""
        return run(query(self._lender, True, sql, params, wait, timeout, cache, FIRST_ROW, into))

    def query_value(
        self, sql: str, params: Params = (), *, timeout: Limit = ..., cache: bool = True, wait: Limit = ...
    ) -> Any:
        """The connection's `query_value`, on a borrow of its own."""
        return run(query(self._lender, True, sql, params, wait, timeout, cache, FIRST_VALUE, None))

    def execute(
        self, sql: str, params: Params = (), *, timeout: Limit = ..., cache: bool = True, wait: Limit = ...
    ) -> Result[Row]:
        """The connection's `execute`, on a borrow of its own."""
        return run(execute(self._lender, True, sql, params, wait, timeout, cache))

    def execute_many(
        self, sql: str, rows: Iterable[Params], *, timeout: Limit = ..., cache: bool = True, wait: Limit = ...
    ) -> Result[Row]:
        """The connection's `execute_many`, on a borrow of its own."""
        return run(execute_many(self._lender, True, sql, rows, wait, timeout, cache))

    def close(self, wait: float | timedelta | None = 0) -> None:
        """Closes idle connections now, and borrowed ones when they come back, for which it can `wait`."""
        run(self._lender.close_gracefully(True, wait))

    def __enter__(self) -> Pool:
        return self

    def __exit__(self, *exception: object) -> None:
        self._lender.close()
