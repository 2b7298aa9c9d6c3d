"""The two faces of a listener. The work is done in `_lending/subscription.py`."""

from __future__ import annotations

import math
import weakref
from collections.abc import Awaitable, Sequence
from typing import TypeVar

from pqpool._core import Lender
from pqpool._exceptions import PoolClosed
from pqpool._io.io import Mailbox, run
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
        """Those that it listens to."""
        return self._subscription.channels

    @property
    def closed(self) -> bool:
        """True once it or its pool has been closed."""
        return self._subscription.closed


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
    """Iterates notifications on a connection of its own. Where it may have missed some, it yields a `Gap`."""

    __module__ = "pqpool"

    def add(self, *channels: str) -> None:
        """Listens to these as well, from the moment that this returns. It works from any thread."""
        self._subscription.change(channels, ()).wait()

    def remove(self, *channels: str) -> None:
        """Stops listening to these. What has arrived already is still yielded."""
        self._subscription.change((), channels).wait()

    def get(self, timeout: Duration = None) -> Notification | Gap | None:
        """The next event; None after `timeout`, or once it is closed."""
        return run(self._subscription.get(seconds("timeout", timeout, True), True))

    def close(self) -> None:
        """Ends the iteration. It works from any thread."""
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
    """A `Listener` for asyncio. `add`, `remove` and `close` act when called, so a thread can call them too."""

    __module__ = "pqpool"

    def add(self, *channels: str) -> Awaitable[None]:
        """Listens to these as well; for certain, once the result has been awaited."""
        return self._subscription.change(channels, ())

    def remove(self, *channels: str) -> Awaitable[None]:
        """Stops listening to these. What has arrived already is still yielded."""
        return self._subscription.change((), channels)

    async def get(self, timeout: Duration = None) -> Notification | Gap | None:
        """The next event; None after `timeout`, or once it is closed."""
        return await self._subscription.get(seconds("timeout", timeout, True), False)

    def close(self) -> Awaitable[None]:
        """Ends the iteration."""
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
