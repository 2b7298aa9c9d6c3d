"""What a pool tells about itself: its counts, its events, and its warnings."""

from __future__ import annotations

import logging
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

log = logging.getLogger("pqpool.pool")

WARNING_INTERVAL = 10.0
LONGEST_SHOWN = 300  # characters of a statement
STATEMENT_KINDS = ("all", "prepared", "plain", "shared", "refused", "grouped", "standby", "fallback")
DURATION_BUCKETS = (0.0001, 0.0005, 0.001, 0.005, 0.01, 0.05, 0.1, 0.5, 1.0, 5.0, 10.0)


@dataclass(frozen=True)
class Stats:
    """A pool at one moment. From `replaced` on, the fields are running totals.

    Attributes:
        size: The most connections that serve at once.
        open: `idle` plus `in_use`.
        idle: The connections that are free.
        in_use: The connections that are borrowed.
        waiting: The borrowers who wait for one.
        abandoned: The backends, apart from `open`, that may still be running a statement whose caller has given up.
        overloaded: Whether the newest waiter is being served first.
        connect_error: Why the latest attempt to connect failed; None once one has worked.
        replaced: All the `discards` but for the reasons `idle`, `resized` and `detached`.
        borrows: The borrows so far.
        timeouts: Those that raised `PoolTimeout`.
        wait_time: The seconds that borrowers have waited for connections.
        hold_time: The seconds that they have held them.
        connects: The connections that were opened.
        connect_failures: The attempts to connect that failed.
        discards: The connections that were given up, by reason.
        statements: The callers' statements: `all`; those that ran `prepared`, were `plain`, or ran on a `shared`
            connection; and how often a guard has `refused` one, which was then sent again. Also those that were
            `grouped`, that a `standby` has answered, and that were sent to one in vain, as a `fallback`.
        resets: The borrows that were followed by a reset.
    """

    size: int
    open: int
    idle: int
    in_use: int
    waiting: int
    abandoned: int
    overloaded: bool
    connect_error: str | None
    replaced: int
    borrows: int
    timeouts: int
    wait_time: float
    hold_time: float
    connects: int
    connect_failures: int
    discards: Mapping[str, int] = field(hash=False)
    statements: Mapping[str, int] = field(hash=False)
    resets: int


@dataclass(frozen=True)
class Diagnosis:
    """What `Pool.diagnose` says of a statement.

    Attributes:
        is_cached: Whether it stays prepared once it is in regular use.
        is_plain: Whether it is a plain read or a plain write, and so needs no reset.
        reasons: A sentence for each thing that stands in the way of one of these.
        may_use_standby: Whether the pool has standbys, and one of them may answer it.
    """

    is_cached: bool
    is_plain: bool
    reasons: list[str] = field(hash=False)
    may_use_standby: bool = False


class Observer:
    """Override the events that you want, and pass an instance to `Pool.add_observer`. Times are seconds.

    Each is called where the event happens: on the borrower's thread or task, or on a thread of the pool's.
    So it must be quick and thread-safe. An exception from it is logged, and harms nothing.
    """

    def borrowed(self, waited: float) -> None:
        """A connection was lent, after the borrower had `waited` so many seconds."""

    def timed_out(self, waited: float) -> None:
        """A borrower got `PoolTimeout`, after it had `waited` so many seconds."""

    def given_back(self, held: float) -> None:
        """A borrow ended, which had `held` its connection for so many seconds."""

    def queried(self, sql: str, took: float, error: BaseException | None) -> None:
        """A statement ended.

        Args:
            sql: Its text. Its parameters are never passed on.
            took: The seconds that it took.
            error: What it raised, or None.
        """

    def connected(self, took: float, error: BaseException | None) -> None:
        """An attempt to open a connection ended.

        Args:
            took: The seconds that it took.
            error: Why it failed, or None.
        """

    def discarded(self, reason: str) -> None:
        """A connection was given up, for one of the reasons in `Stats.discards`."""


class Warnings:
    """Logs each kind of warning at most once in an interval, so that overload does not flood the log."""

    def __init__(self, pool: str, clock: Callable[[], float] = time.monotonic, is_silent: bool = False) -> None:
        self._is_silent = is_silent
        self._pool = pool
        self._clock = clock
        self._quiet_until: dict[str, float] = {}
        self._left_out: Counter[str] = Counter()

    def _warn(self, message: str, *args: object, exc_info: bool = False) -> None:
        now = self._clock()
        if self._is_silent or now < self._quiet_until.get(message, now):
            self._left_out[message] += 1
            return
        self._quiet_until[message] = now + WARNING_INTERVAL
        left_out = self._left_out.pop(message, 0)
        more = f" ({left_out} more like it since the last warning)" if left_out else ""
        log.warning(f"pool %r: {message}%s", self._pool, *args, more, exc_info=exc_info)

    def slow_wait(self, waited: float) -> None:
        self._warn("a borrower waited %.0f ms for a connection", waited * 1000)

    def overloaded(self) -> None:
        self._warn("it is overloaded: borrowers are giving up, so the newest are served first")

    def long_hold(self, held: float, first_statement: str | None = None) -> None:
        did = "sent nothing" if first_statement is None else f"began with: {first_statement[:LONGEST_SHOWN]}"
        self._warn("a connection was held for %.0f ms, by a borrower that %s", held * 1000, did)

    def transaction_left_open(self) -> None:
        self._warn("a connection was given back with a transaction still open; it was rolled back")

    def never_given_back(self) -> None:
        self._warn("a connection was garbage-collected without being released; it has been recovered")

    def reset_failed(self, cause: str) -> None:
        self._warn("a connection was replaced, because its reset failed: %s", cause)

    def connect_failed(self, error: BaseException) -> None:
        self._warn("%s", error)

    def observer_failed(self, observer: object) -> None:
        self._warn("the observer %s raised", type(observer).__name__, exc_info=True)

    def standby_unfit(self, standby: str, cause: str) -> None:
        log.warning("pool %r: the standby %r is not used until it is sound again: %s", self._pool, standby, cause)

    def no_standbys(self, cause: str) -> None:
        log.warning("pool %r: no standby is used, because %s", self._pool, cause)
