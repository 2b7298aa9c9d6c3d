"""One daemon thread for each pool keeps its time, and gives each slow job a thread of its own."""

from __future__ import annotations

import contextlib
import queue
import threading
import weakref
from collections.abc import Callable

from pqpool import _core


def start(lender: _core.Lender) -> None:
    # The reference is weak so that a pool that nobody holds is collected, and this thread ends with it.
    arguments = (weakref.ref(lender), lender.inbox)
    threading.Thread(target=_keep_house, args=arguments, name=f"pqpool-{lender.name}", daemon=True).start()


def _keep_house(pool: weakref.ref[_core.Lender], inbox: queue.SimpleQueue[Callable[[], None] | None]) -> None:
    pause: float | None = 0.0
    while pause is not None or not inbox.empty():
        with contextlib.suppress(queue.Empty):
            if job := inbox.get(timeout=pause or 0.001):
                _core.spawn(job)
        lender = pool()
        # Under gevent this thread outlives a fork, and the child's pool has an inbox of its own.
        pause = _core.tick(lender) if lender is not None and lender.inbox is inbox else None
        lender = job = None
