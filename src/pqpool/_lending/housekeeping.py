"""Housekeeping: one daemon thread for each pool runs its timed work, and starts a thread for each slow job."""

from __future__ import annotations

import contextlib
import queue
import threading
import weakref
from collections.abc import Callable

from pqpool._io.io import spawn
from pqpool._lending import lending


def start(lender: lending.Lender) -> None:
    # The reference is weak so that a pool that nobody holds is collected, and this thread ends with it.
    arguments = (weakref.ref(lender), lender.inbox)
    threading.Thread(target=_keep_house, args=arguments, name=f"pqpool-{lender.name}", daemon=True).start()


def _keep_house(
    pool: weakref.ref[lending.Lender],
    inbox: queue.SimpleQueue[Callable[[], None] | lending.Lender | lending.Disposal | None],
) -> None:
    pause: float | None = 0.0
    while pause is not None or not inbox.empty():
        with contextlib.suppress(queue.Empty, MemoryError):  # the pool cannot do without this thread
            job = inbox.get(timeout=pause or 0.001)
            if isinstance(job, lending.Disposal):
                return job.run()
            if isinstance(job, lending.Lender):
                pool = weakref.ref(job)
            elif job is not None:
                spawn(job)
        job = None
        lender = pool()
        if lender is not None:
            # Under gevent this thread outlives a fork, and the child's pool has an inbox of its own.
            pause = lending.tick(lender) if lender.inbox is inbox else None
        elif pause is not None:
            pause = 1.0  # the collector has found the pool, which will either come back or be disposed of
        lender = None
