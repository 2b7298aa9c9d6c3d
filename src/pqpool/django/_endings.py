"""Ends the borrows that Django would keep: those of a thread that ends, and those of a request or a Celery task."""

from __future__ import annotations

import functools
import sys
import threading
import weakref
from typing import Any

from django.core import signals
from django.db import connections

_of_thread = threading.local()


class _Wrappers:
    """Those that have connected on one thread. It is freed as that thread ends, while they wait for the collector."""

    def __init__(self) -> None:
        self.members: weakref.WeakSet[Any] = weakref.WeakSet()
        self._thread = threading.get_ident()

    def __del__(self, get_ident: Any = threading.get_ident, is_finalizing: Any = sys.is_finalizing) -> None:
        if get_ident() == self._thread and not is_finalizing():  # and not in the child of a fork
            for wrapper in list(self.members):
                if wrapper.connection is not None and not wrapper.allow_thread_sharing:
                    wrapper.connection.close()


def note_borrow(wrapper: Any) -> None:
    if not hasattr(_of_thread, "wrappers"):
        _of_thread.wrappers = _Wrappers()
    _of_thread.wrappers.members.add(wrapper)
    if "celery.fixups.django" in sys.modules:
        _follow_celery()


def _end_spared(**_: object) -> None:
    """Runs just after `close_old_connections`, and ends what that has spared.

    Django's test client takes that function off the signals, and Celery skips it for an eager task. Those spare none.
    """
    for wrapper in connections.all(initialized_only=True):
        if getattr(wrapper, "was_spared", False):
            wrapper.close()


@functools.cache
def _follow_celery() -> None:
    celery: Any = sys.modules["celery.signals"]
    celery.task_prerun.connect(_end_spared)
    celery.task_postrun.connect(_end_spared)


signals.request_started.connect(_end_spared)
signals.request_finished.connect(_end_spared)
