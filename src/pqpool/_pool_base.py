"""What the two faces of a pool have in common: all that does not wait."""

from __future__ import annotations

import threading
from collections.abc import Collection, Mapping
from typing import Any, TypeVar

from pqpool._connect.connector import Connector, ConninfoSource
from pqpool._connect.handshake import Cleaning
from pqpool._lending import housekeeping, lending
from pqpool._options import ConnectOptions, PoolKeywords, PoolOptions, refuse_unknown
from pqpool._stats import Observer, Stats

F = TypeVar("F", bound="PoolBase")

_observers_lock = threading.Lock()


class PoolBase:
    __slots__ = ("__weakref__", "_lender", "_other_face")
    _lender: lending.Lender
    _other_face: Any

    def __init__(self) -> None:
        raise TypeError(f"make a pool with {type(self).__name__}.create(conninfo, ...)")

    @classmethod
    def _unopened(
        cls: type[F], conninfo: ConninfoSource, given: Mapping[str, Any], decoded: Collection[int] | None = None
    ) -> F:
        refuse_unknown(given, PoolKeywords.__annotations__)
        options = PoolOptions(given)
        cleaning = Cleaning.FULL if options.reset else Cleaning.LIGHT
        connector = Connector(conninfo, ConnectOptions(given, decoded), cleaning)
        pool = object.__new__(cls)
        standbys = [Connector(each, connector.options, cleaning) for each in options.standbys]
        pool._lender = lending.Lender(options, connector, housekeeping.start, standbys)
        pool._other_face = None
        return pool

    def _twin(self, face: type[F]) -> F:
        twin: F | None = self._other_face
        if twin is None:
            twin = object.__new__(face)
            twin._lender, twin._other_face = self._lender, self
            self._other_face = twin
        return twin

    def _take_over(self, successor: PoolBase) -> None:
        """Has a closed pool go on as the unopened `successor`, with its observers."""
        successor._lender.observers = self._lender.observers
        for face in filter(None, (self, self._other_face)):
            face._lender = successor._lender

    @property
    def name(self) -> str:
        """The name shown in logs, errors and metrics."""
        return self._lender.name

    @property
    def closed(self) -> bool:
        """True once `close` has been called."""
        return self._lender.closed

    def stats(self) -> Stats:
        """Tells how the pool is doing. It does no I/O.

        Returns:
            The counts at this moment, and the running totals.
        """
        return self._lender.stats()

    def expire(self) -> None:
        """Replaces every connection: idle ones now, and borrowed ones when they come back."""
        self._lender.expire()

    def resize(self, size: int, min_size: int | None = None) -> None:
        """Changes the size of the pool at once. A borrowed connection is closed only when it comes back.

        Args:
            size: The most connections that serve at once.
            min_size: How many are kept open. By default, the `min_size` that was last given, as far as `size` allows;
                or else `size`.

        Raises:
            ValueError: `size` is below 1, or `min_size` is above it.
            PoolClosed: The pool has been closed.
        """
        self._lender.resize(size, min_size)

    def add_observer(self, observer: Observer) -> None:
        """Has an observer told of each borrow, statement and connection from now on.

        Args:
            observer: An instance of your subclass of `Observer`.

        Raises:
            TypeError: It is no `Observer`.
        """
        if not isinstance(observer, Observer):
            raise TypeError(f"observer must be a pqpool.Observer, not {type(observer).__name__}")
        with _observers_lock:
            self._lender.observers += (observer,)

    def remove_observer(self, observer: Observer) -> None:
        """Stops telling an observer.

        Args:
            observer: One that `add_observer` was given.
        """
        with _observers_lock:
            self._lender.observers = tuple(other for other in self._lender.observers if other is not observer)

    def __repr__(self) -> str:
        state = "closed" if self.closed else f"size={self.stats().size}"
        return f"<pqpool.{type(self).__name__} {self.name!r} {state} {str(self._lender.connector.conninfo)!r}>"
