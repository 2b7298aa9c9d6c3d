"""Every decision of the pool. It does no I/O, knows no libpq, and is told the time.

A *slot* is one open connection. A *waiter* is a borrower in the queue. An *attempt* is a connect under way.
The caller makes each call atomic, and afterwards carries out what was added to `effects`:

- a `Waiter`: wake it; it has a slot, the pool has closed, or the server is down and it is not patient
- an `Attempt`: connect, then call `connected` or `connect_failed`
- a CHECKING `Slot`: check its connection, then call `checked`
- a DRAINING `Slot`: wait up to LONGEST_STOP for its statement to stop, then call `give_back` or `discard`
- a CLOSING `Slot`: stop its statement and close it, then call `finish_closing`
- a GONE `Slot`: close it
- OVERLOAD: tell someone that it has begun

This module is compiled (see `_policy.pxd`), so that no signal handler and no other thread can run in the
middle of a call. For the same reason it must call no Python-level code.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from enum import IntEnum
from typing import Any

NEVER = float("inf")
# If the network has not answered any connect for this long, another is started, in case the outage is over.
STALLED = 1.0
# A slot whose statement will not stop keeps its place for this long.
LONGEST_STOP = 1.0
# A waiter that gives up sooner than this had a very short deadline, and is no sign of overload.
SHORTEST_PATIENCE = 0.01
# Overload begins once so many callers have given up on the queue. Each caller who is served makes up for a part of one,
# so a small share of impatient callers never adds up to that.
MISSES_IN_OVERLOAD = 3
MADE_UP_BY_SERVING = 0.1
# A waiter that has waited this many times as long as those who gave up is a patient one, and keeps its turn.
OUTLASTS = 1.5
# Callers that come straight back never let the queue empty. So an overload also ends this long after its last sign.
CALM = 1.0
OVERLOAD = "overload"
FIRST_BACKOFF = 0.05
LONGEST_BACKOFF = 1.0


class State(IntEnum):
    SPARE = 0  # connected, and waiting to take the place of an old slot
    IDLE = 1
    LENT = 2
    CHECKING = 3
    DRAINING = 4  # given back with a statement that its borrower has given up
    CLOSING = 5
    GONE = 6


SPARE, IDLE, LENT, CHECKING, DRAINING, CLOSING, GONE = State

TRANSITIONS = {
    SPARE: (IDLE, LENT, GONE),
    IDLE: (LENT, CHECKING, GONE),
    LENT: (IDLE, LENT, DRAINING, CLOSING, GONE),
    CHECKING: (IDLE, LENT, GONE),
    DRAINING: (IDLE, LENT, CLOSING, GONE),
    CLOSING: (GONE,),
    GONE: (),
}


class Slot:
    def __init__(self, session: Any, now: float, lifetime: float) -> None:
        self.session = session
        self.state = SPARE
        self.since = now  # when it was lent, or last came back
        self.checked_at = now  # when it was last known to work
        self.expires_at = now + lifetime
        self.thread = 0  # the borrower's
        self.waited = 0.0  # how long the borrower had queued for it
        self.old = False  # past its lifetime: serves until a spare is ready
        self.expired = False  # it is discarded when it comes back
        self.reason: str | None = None  # why it was discarded


class Waiter:
    def __init__(self, signal: Any, thread: int, is_patient: bool = True) -> None:
        self.signal = signal
        self.thread = thread
        self.is_patient = is_patient  # it waits on while no connection can be opened
        self.since = 0.0
        self.slot: Slot | None = None


class Attempt:
    def __init__(self, now: float) -> None:
        self.started = now
        self.dialling_since = NEVER  # set by whoever connects, while it waits for the network
        self.abandoned = False


class Policy:
    def __init__(
        self,
        size: int,
        min_size: int,
        max_waiting: float,
        max_lifetime: float,
        idle_check: float,
        max_idle: float,
        random: Callable[[], float],
    ) -> None:
        self.size = size
        self.min_size = min_size
        self.max_waiting = max_waiting
        self.max_lifetime = max_lifetime
        self.idle_check = idle_check
        self.max_idle = max_idle
        self.random = random

        self.serving: set[Slot] = set()  # idle, lent, draining or being checked
        self.idle: list[Slot] = []  # lent from the end: the last one used has the warmest caches
        self.spares: list[Slot] = []
        self.closing: list[Slot] = []  # slots whose backends may still be running a statement
        self.attempts: list[Attempt] = []
        self.waiters: OrderedDict[Waiter, None] = OrderedDict()
        self.effects: list[Waiter | Attempt | Slot | str] = []
        self.overloaded_until = 0.0  # 0 unless the newest waiter is served first
        self.misses = 0.0  # recent callers who gave up on the queue, less what serving others has made up for
        self.patience = 0.0  # the longest that one of those had waited
        self.lent = 0
        self.draining = 0
        self.old = 0
        self.closed = False
        self.backoff = 0.0  # above zero while connects fail
        self.retry_at = 0.0
        self.last_failure: BaseException | None = None

        self.connects = 0
        self.connect_failures = 0
        self.discards: dict[str, int] = {}

    # Borrowing

    def take(self, thread: int, now: float) -> Slot | None:
        """Lends an idle slot, or returns None. No slot is idle while anyone waits, so no newcomer overtakes."""
        if not self.idle:
            return None
        slot = self.idle.pop()
        self._lend(slot, thread, now)
        return slot

    def prefer(self, slots: list[Slot]) -> None:
        """Moves these idle slots to where `take` finds them first."""
        for slot in slots:
            self.idle.remove(slot)
            self.idle.append(slot)

    def enqueue(self, waiter: Waiter, first: bool, now: float) -> bool:
        """Queues a borrower; False if too many wait. `first` puts one whose slot proved unusable at the front."""
        if self.closed or self.idle:
            waiter.slot = self.take(waiter.thread, now)
            self.effects.append(waiter)
            return True
        if not waiter.is_patient:
            self.retry_at = min(self.retry_at, now)
        # A borrower that a new connection will serve does not count towards max_waiting.
        unopened = max(0, self.size - len(self.serving))
        if self.backoff:  # admit one waiter for the next try: a pool with no minimum connects only for a waiter
            unopened = min(unopened, now >= self.retry_at and not self.attempts)
        if not first and len(self.waiters) >= self.max_waiting + unopened:
            return False
        waiter.since = now
        self.waiters[waiter] = None
        if first:
            self.waiters.move_to_end(waiter, self.is_overloaded(now))
        if len(self.serving) < self.size:
            self.replenish(now)
        return True

    def withdraw(self, waiter: Waiter, now: float) -> Slot | None:
        """Ends a wait, for whatever reason. If a hand-off got there first, the slot is the caller's."""
        slot = waiter.slot
        waiter.slot = None
        if slot is None and waiter in self.waiters:
            del self.waiters[waiter]
            self._note_giving_up(now - waiter.since, now)
        return slot

    def cancel(self, waiter: Waiter, now: float) -> None:
        """Ends a wait whose borrower wants no slot any more."""
        slot = self.withdraw(waiter, now)
        if slot is not None:
            self.give_back(slot, now)

    def excuse(self, waiter: Waiter) -> bool:
        """Ends the wait of a borrower that will share another's slot. False if the wait has ended already."""
        if waiter not in self.waiters:
            return False
        del self.waiters[waiter]
        self._note_serving()
        return True

    def has_room(self) -> bool:
        """Whether a borrower can have a slot without another's giving one back."""
        return len(self.idle) > 0 or (len(self.serving) < self.size and not self.backoff)

    def may_share(self, slot: Slot) -> bool:
        """Whether a new read may join those that share a slot. Not while anyone waits, or it might never be free."""
        is_to_go = slot.expired or len(self.serving) > self.size or (slot.old and len(self.spares) > 0)
        return not self.waiters and not is_to_go and slot.checked_at > -NEVER

    def give_back(self, slot: Slot, now: float) -> None:
        slot.since = now
        self._offer(slot, len(self.idle), now)

    def drain(self, slot: Slot, now: float) -> None:
        """Takes back a slot that can serve again once its statement has stopped."""
        if slot.waited > now - slot.since:  # it was the queue that used up the borrower's time
            self._note_giving_up(slot.waited + now - slot.since, now)
        slot.since = now
        self._move(slot, DRAINING)
        self.effects.append(slot)

    def discard(self, slot: Slot, reason: str, running: bool, now: float) -> None:
        """Gives up a slot. If a statement is `running`, its backend counts until that has been stopped."""
        self._retire(slot, reason, running, now)
        self.replenish(now)

    def detach(self, slot: Slot, now: float) -> None:
        slot.session = None
        self.discard(slot, "detached", False, now)

    def note_answer(self, slot: Slot, moment: float) -> None:
        """An answer shows that a connection works, but does not spare it the check that `recheck_all` asks for."""
        if moment > slot.checked_at > -NEVER:
            slot.checked_at = moment

    def note_check(self, slot: Slot, now: float) -> None:
        slot.checked_at = now

    def needs_check(self, slot: Slot, now: float) -> bool:
        return now - slot.checked_at >= self.idle_check

    def is_busy(self) -> bool:
        """Whether other borrowers are active, in which case throughput matters more than one call's latency."""
        return self.lent > 1 or len(self.waiters) > 0

    def is_overloaded(self, now: float) -> bool:
        """Whether the newest waiter is served first.

        Under overload, serving in order of arrival would give each waiter its slot just before it gives up, and waste
        all the work.
        """
        return now < self.overloaded_until

    def is_at_backend_limit(self) -> bool:
        return len(self.closing) > 0 and self._room() <= 0

    def all_lent_to(self, thread: int) -> bool:
        for slot in self.serving:
            if slot.state is not LENT or slot.thread != thread:
                return False
        return self.lent >= self.size

    def longest_hold(self, now: float) -> float:
        return max([now - slot.since for slot in self.serving if slot.state is LENT] or [0.0])

    # Reports from housekeeping

    def connected(self, attempt: Attempt, session: Any, now: float) -> None:
        slot = Slot(session, now, self.max_lifetime * (0.9 + 0.2 * self.random()))
        is_wanted = attempt in self.attempts
        if is_wanted:
            self.attempts.remove(attempt)
        if not is_wanted or self._room() <= 0:
            self._retire(slot, None, False, now)
            return
        self.connects += 1
        self.backoff = 0.0
        self.last_failure = None
        self._abandon_attempts(attempt.started - STALLED)  # overtaken: they went out during an outage
        self.spares.append(slot)
        self.replenish(now)

    def connect_failed(self, attempt: Attempt, error: BaseException, now: float) -> None:
        if attempt not in self.attempts:
            return
        self.attempts.remove(attempt)
        self.connect_failures += 1
        self.last_failure = error
        if now >= self.retry_at or not self.backoff:
            self.backoff = min(max(2 * self.backoff, FIRST_BACKOFF), LONGEST_BACKOFF)
            self.retry_at = now + self.backoff * (0.5 + 0.5 * self.random())
        if not self.serving and not self.attempts:
            for waiter in [waiter for waiter in self.waiters if not waiter.is_patient]:
                del self.waiters[waiter]
                self.effects.append(waiter)

    def checked(self, slot: Slot, now: float) -> None:
        slot.checked_at = now
        self._offer(slot, 0, now)

    def finish_closing(self, slot: Slot, now: float) -> None:
        if slot in self.closing:
            self.closing.remove(slot)
            self.replenish(now)
        self._move(slot, GONE)

    # The whole pool

    def tick(self, now: float) -> None:
        """Does what time alone has made due."""
        for slot in self.serving:
            if not slot.old and now >= slot.expires_at:
                slot.old = True
                self.old += 1
        for slot in self.idle.copy():
            if now - slot.since >= self.max_idle and len(self.serving) > self.min_size:
                self._retire(slot, "idle", False, now)
            elif self.needs_check(slot, now) and len(self.idle) > 1:
                self._start_check(slot)
        self.replenish(now)

    def next_tick(self, now: float) -> float:
        """Seconds until the next `tick`. It is at most one, so that a reset that has failed unseen is noticed."""
        pause = min(1.0, self.idle_check / 4, self.max_lifetime / 4, self.max_idle / 4)
        if self.attempts or self.closing:
            pause = min(pause, STALLED / 4)
        if self.backoff and self.retry_at > now:
            pause = min(pause, self.retry_at - now)
        return max(pause, 0.001)

    def recheck_all(self) -> None:
        """Has every slot checked before its next lend, since what broke one connection has likely broken the rest."""
        for slot in [*self.serving, *self.spares]:
            slot.checked_at = -NEVER
        for slot in self.idle[:-1]:
            self._start_check(slot)

    def expire(self, now: float) -> None:
        for slot in self.serving:
            slot.expired = True
        for slot in self.idle + self.spares:
            self._retire(slot, "expired", False, now)
        self._abandon_attempts(NEVER)
        self.replenish(now)

    def resize(self, size: int, min_size: int, now: float) -> None:
        """Slots beyond the new size go at once if they are idle, and otherwise when they come back."""
        self.size, self.min_size = size, min_size
        for slot in self.idle[: max(0, len(self.serving) - size)]:
            self._retire(slot, "resized", False, now)
        self.replenish(now)

    def close(self, now: float) -> None:
        self.closed = True
        self.effects.extend(self.waiters)
        self.waiters.clear()
        self.overloaded_until = 0.0
        self.expire(now)

    def replenish(self, now: float) -> None:
        """Puts spare slots into service, and starts the connects that are needed and allowed."""
        if self.closed:
            return
        wanted = min(self.size, max(self.min_size, self.lent + self.draining + len(self.waiters)))
        self._seat_spares(wanted, now)
        stopping = len([slot for slot in self.closing if now - slot.since < LONGEST_STOP])
        short = max(0, min(wanted, self.size - stopping) - len(self.serving))
        missing = min(short + self.old - len(self.spares), self._room())
        if missing <= 0:
            if len(self.serving) >= self.size:
                self._abandon_attempts(NEVER)
            return
        count = missing - len(self.attempts)
        if self.backoff:
            count = 1 if now >= self.retry_at and not self.attempts else 0
        if count <= 0 and short and self.connects >= self.min_size and self._all_stalled(now):
            count = 1
        for _ in range(count):
            self.attempts.append(Attempt(now))
            self.effects.append(self.attempts[-1])

    def _room(self) -> int:
        """How many more backends may be opened. Those of discarded slots count while they may still be running."""
        return 2 * self.size - len(self.serving) - len(self.spares) - len(self.closing)

    def _note_giving_up(self, waited: float, now: float) -> None:
        """A caller is no sign of overload if others are content to wait much longer than it did."""
        if not self.waiters:
            self.overloaded_until = self.misses = 0.0
        elif waited >= SHORTEST_PATIENCE and self._longest_wait(now) <= 2 * waited:
            self.patience = max(self.patience, waited) if self.misses else waited
            self.misses = min(self.misses + 1, 2 * MISSES_IN_OVERLOAD)
            if self.misses >= MISSES_IN_OVERLOAD:
                if not self.is_overloaded(now):
                    self.effects.append(OVERLOAD)
                self.overloaded_until = now + CALM

    def _note_serving(self) -> None:
        self.misses = max(0.0, self.misses - MADE_UP_BY_SERVING)
        if not self.waiters:
            self.overloaded_until = self.misses = 0.0

    def _longest_wait(self, now: float) -> float:
        return now - next(iter(self.waiters)).since

    def _seat_spares(self, wanted: int, now: float) -> None:
        while self.spares:
            spare = self.spares[0]
            old = [slot for slot in self.idle if slot.old]
            position = len(self.idle)
            if old and len(self.serving) <= self.size:
                # The spare inherits the old slot's idle time. Otherwise no slot would ever reach max_idle if
                # max_lifetime is shorter.
                position, spare.since = self.idle.index(old[0]), old[0].since
                self._retire(old[0], "lifetime", False, now)
            elif len(self.serving) >= wanted:
                if len(self.spares) <= self.old:
                    return
                if len(self.serving) >= self.size:
                    self._retire(spare, None, False, now)
                    continue
            del self.spares[0]
            self.serving.add(spare)
            self._offer(spare, position, now)

    def _all_stalled(self, now: float) -> bool:
        for attempt in self.attempts:
            if now - attempt.dialling_since < STALLED:
                return False
        return len(self.attempts) > 0

    def _abandon_attempts(self, started_by: float) -> None:
        for attempt in self.attempts.copy():
            if attempt.started <= started_by:
                attempt.abandoned = True
                self.attempts.remove(attempt)

    def _offer(self, slot: Slot, position: int, now: float) -> None:
        """A usable slot goes straight to the next waiter, or else to `position` among the idle."""
        if slot.expired:
            self.discard(slot, "expired", False, now)
        elif len(self.serving) > self.size:
            self.discard(slot, "resized", False, now)
        elif slot.old and self.spares:
            self.discard(slot, "lifetime", False, now)
        elif self.waiters:
            newest_first = self.is_overloaded(now) and self._longest_wait(now) <= OUTLASTS * self.patience
            waiter = self.waiters.popitem(newest_first)[0]
            self._note_serving()
            waiter.slot = slot
            self._lend(slot, waiter.thread, now)
            slot.waited = now - waiter.since
            self.effects.append(waiter)
        else:
            self.idle.insert(position, slot)  # first, as only this can run out of memory
            self._move(slot, IDLE)

    def _lend(self, slot: Slot, thread: int, now: float) -> None:
        self._move(slot, LENT)
        slot.thread = thread
        slot.since = now
        slot.waited = 0.0

    def _start_check(self, slot: Slot) -> None:
        self.idle.remove(slot)
        self._move(slot, CHECKING)
        self.effects.append(slot)

    def _retire(self, slot: Slot, reason: str | None, running: bool, now: float) -> None:
        if slot.state is IDLE:
            self.idle.remove(slot)
        elif slot in self.spares:
            self.spares.remove(slot)
        if running and slot.state is LENT:
            slot.since = now
        self._move(slot, CLOSING if running else GONE)
        self.serving.discard(slot)
        self.old -= slot.old
        if running:
            self.closing.append(slot)
        if reason is not None and not self.closed:
            slot.reason = reason
            self.discards[reason] = self.discards.get(reason, 0) + 1
        self.effects.append(slot)

    def _move(self, slot: Slot, state: State) -> None:
        if state not in TRANSITIONS[slot.state]:
            raise RuntimeError(f"a slot cannot go from {slot.state!r} to {state!r}")
        self.lent += (state is LENT) - (slot.state is LENT)
        self.draining += (state is DRAINING) - (slot.state is DRAINING)
        slot.state = state
