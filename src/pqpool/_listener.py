"""The two faces of a listener. The work is done in `_lending/subscription.py`."""

from __future__ import annotations

import math
import weakref
from abc import abstractmethod
from collections.abc import Awaitable, Sequence
from typing import Any, TypeVar

from pqpool._exceptions import PoolClosed
from pqpool._io.io import Mailbox, run
from pqpool._lending.lending import Lender
from pqpool._lending.subscription import Receipt, Subscription
from pqpool._options import Duration, seconds
from pqpool._values import Gap, Notification

L = TypeVar("L", bound="_Listener")


class _Listener:
    _subscription: Subscription

    def __init__(self) -> None:
        raise TypeError("a listener comes from pool.listen()")

    @property
    def channels(self) -> frozenset[str]:
        """The channels that it listens to."""
        return self._subscription.channels

    @property
    def closed(self) -> bool:
        """True once it or its pool has been closed."""
        return self._subscription.closed

    # The two faces give these their signatures, and inherit the docstrings.

    @abstractmethod
    def add(self, *args: Any, **kwargs: Any) -> Any:
        """Listens to more channels. Any thread or task may call this.

        Args:
            *channels: Their names.

        Raises:
            InterfaceError: The listener has been closed.
        """

    @abstractmethod
    def remove(self, *args: Any, **kwargs: Any) -> Any:
        """Stops listening to some channels. What has arrived already is still yielded.

        Args:
            *channels: Their names.

        Raises:
            InterfaceError: The listener has been closed.
        """

    @abstractmethod
    def get(self, *args: Any, **kwargs: Any) -> Any:
        """Waits for the next event.

        Args:
            timeout: The most seconds to wait, or None for no limit.

        Returns:
            A `Notification`, or a `Gap` where some may have been missed. None after `timeout`, or once the listener is
            closed.
        """

    @abstractmethod
    def close(self, *args: Any, **kwargs: Any) -> Any:
        """Ends the iteration, and closes the connection. Any thread or task may call this."""


async def open_listener(face: type[L], lender: Lender, channels: Sequence[str], blocking: bool) -> L:
    subscription = Subscription(lender.connector.for_listening(), lender.name, lender.options.idle_check, channels)
    lender.listeners.add(subscription)
    if lender.closed:
        raise PoolClosed(f"pool {lender.name!r} is closed")
    await subscription.open(blocking)
    listener = object.__new__(face)
    listener._subscription = subscription
    weakref.finalize(listener, subscription.close)
    return listener


class Listener(_Listener):
    """Iterates the notifications of some channels. `Pool.listen` makes one.

    When its connection is lost, it reconnects, listens again, and yields a `Gap`.
    """

    __module__ = "pqpool"

    def add(self, *channels: str) -> None:
        self._subscription.change(channels, ()).wait()

    def remove(self, *channels: str) -> None:
        self._subscription.change((), channels).wait()

    def get(self, timeout: Duration = None) -> Notification | Gap | None:
        return run(self._subscription.get(seconds("timeout", timeout, True), True))

    def close(self) -> None:
        self._subscription.close()

    def __iter__(self) -> Listener:
        return self

    def __next__(self) -> Notification | Gap:
        if (event := self.get()) is None:
            raise StopIteration
        return event

    def __enter__(self) -> Listener:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class AsyncListener(_Listener):
    """A `Listener` for asyncio.

    `add`, `remove` and `close` act when they are called, so a thread can call them too. Await their result to know that
    they have taken effect.
    """

    __module__ = "pqpool"

    def add(self, *channels: str) -> Awaitable[None]:
        return self._subscription.change(channels, ())

    def remove(self, *channels: str) -> Awaitable[None]:
        return self._subscription.change((), channels)

    async def get(self, timeout: Duration = None) -> Notification | Gap | None:
        return await self._subscription.get(seconds("timeout", timeout, True), False)

    def close(self) -> Awaitable[None]:
        self._subscription.close()
        return Receipt(Mailbox(), -math.inf)

    def __aiter__(self) -> AsyncListener:
        return self

    async def __anext__(self) -> Notification | Gap:
        if (event := await self.get()) is None:
            raise StopAsyncIteration
        return event

    async def __aenter__(self) -> AsyncListener:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()
