"""The policy alone, with a fake clock and fake connections."""

import heapq
import itertools
import math
import random

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from pqpool._policy import (
    CALM,
    MISSES_IN_OVERLOAD,
    OVERLOAD,
    SHORTEST_PATIENCE,
    STALLED,
    Attempt,
    Policy,
    State,
    Waiter,
)

picks = st.integers(0, 100)


def take(items, pick):
    return items.pop(pick % len(items))


class Model(RuleBasedStateMachine):
    """Plays every party that the policy deals with, in any order."""

    @initialize(size=st.integers(1, 3), lazy=st.booleans(), max_waiting=st.sampled_from([0, 2, math.inf]))
    def create(self, size, lazy, max_waiting):
        self.policy = Policy(size, 0 if lazy else size, max_waiting, 30, 10, 20, lambda: 0.5)
        self.now = 0.0
        self.held, self.asleep, self.woken, self.attempts, self.checks, self.closing = [], [], [], [], [], []
        self.open = set()
        self.draining = []
        self.gave_up_at, self.giving_ups = -math.inf, 0
        self.largest = size
        self.policy.replenish(self.now)

    def carry_out(self):
        effects, self.policy.effects = self.policy.effects, []
        for effect in effects:
            if isinstance(effect, Waiter):
                is_newest = effect is self.asleep[-1] and self.may_be_overloaded()
                assert effect is self.asleep.pop(-1 if is_newest else 0), "served out of order"
                assert effect.slot is not None or self.policy.closed
                self.woken.append(effect)
            elif effect is OVERLOAD:
                assert self.may_be_overloaded()
            elif isinstance(effect, Attempt):
                self.attempts.append(effect)
            elif effect.state is State.GONE:
                self.open.remove(effect.session)
            else:
                jobs = {State.CHECKING: self.checks, State.DRAINING: self.draining, State.CLOSING: self.closing}
                jobs[effect.state].append(effect)
        if not self.asleep:
            self.giving_ups = 0

    def may_be_overloaded(self):
        return self.giving_ups >= MISSES_IN_OVERLOAD and self.now < self.gave_up_at + CALM

    def note_giving_up(self, waited):
        if waited >= SHORTEST_PATIENCE:
            self.gave_up_at, self.giving_ups = self.now, self.giving_ups + 1

    @rule()
    def borrow(self):
        if slot := self.policy.take(1, self.now):
            assert not self.asleep, "a newcomer overtook"
            self.held.append(slot)
        elif self.policy.enqueue(waiter := Waiter(None, 1), False, self.now):
            self.asleep.append(waiter)

    @precondition(lambda self: self.asleep or self.woken)
    @rule(pick=picks, cancelled=st.booleans())
    def stop_waiting(self, pick, cancelled):
        """A wake-up, a timeout or a cancellation; the last two may race a hand-off."""
        waiter = take(self.asleep + self.woken, pick)
        if waiter in self.asleep:
            self.note_giving_up(self.now - waiter.since)
        (self.asleep if waiter in self.asleep else self.woken).remove(waiter)
        if cancelled:
            self.policy.cancel(waiter, self.now)
        elif slot := self.policy.withdraw(waiter, self.now):
            self.held.append(slot)

    @precondition(lambda self: self.held)
    @rule(pick=picks)
    def give_back(self, pick):
        self.policy.give_back(take(self.held, pick), self.now)

    @precondition(lambda self: self.held)
    @rule(pick=picks, running=st.booleans())
    def lose(self, pick, running):
        self.policy.discard(take(self.held, pick), "lost", running, self.now)

    @precondition(lambda self: self.held)
    @rule(pick=picks)
    def give_up_a_statement(self, pick):
        slot = take(self.held, pick)
        if slot.waited > self.now - slot.since:
            self.note_giving_up(slot.waited + self.now - slot.since)
        self.policy.drain(slot, self.now)

    @precondition(lambda self: self.draining)
    @rule(pick=picks, end=st.sampled_from(["stopped", "running", "lost"]))
    def end_drain(self, pick, end):
        if end == "stopped":
            self.policy.give_back(take(self.draining, pick), self.now)
        else:
            self.policy.discard(take(self.draining, pick), "cancelled", end == "running", self.now)

    @rule(size=st.integers(1, 3), lazy=st.booleans())
    def resize(self, size, lazy):
        self.largest = max(self.largest, size)
        self.policy.resize(size, 0 if lazy else size, self.now)

    @precondition(lambda self: self.attempts)
    @rule(pick=picks, works=st.booleans())
    def end_attempt(self, pick, works):
        if works:
            self.open.add(session := object())
            self.policy.connected(take(self.attempts, pick), session, self.now)
        else:
            self.policy.connect_failed(take(self.attempts, pick), OSError(), self.now)

    @precondition(lambda self: self.attempts)
    @rule(pick=picks)
    def dial(self, pick):
        take(self.attempts.copy(), pick).dialling_since = self.now

    @precondition(lambda self: self.checks)
    @rule(pick=picks, works=st.booleans())
    def end_check(self, pick, works):
        if works:
            self.policy.checked(take(self.checks, pick), self.now)
        else:
            self.policy.discard(take(self.checks, pick), "ping_failed", False, self.now)

    @precondition(lambda self: self.closing)
    @rule(pick=picks)
    def end_closing(self, pick):
        slot = take(self.closing, pick)
        self.open.remove(slot.session)
        self.policy.finish_closing(slot, self.now)

    @rule(seconds=st.sampled_from([0.005, 0.25, 1.5, 11, 31]))
    def let_time_pass(self, seconds):
        self.now += seconds
        self.policy.tick(self.now)

    @rule(event=st.sampled_from(["expire", "recheck_all"] * 3 + ["close"]))
    def pool_event(self, event):
        self.policy.recheck_all() if event == "recheck_all" else getattr(self.policy, event)(self.now)

    @invariant()
    def every_slot_is_in_exactly_one_place(self):
        self.carry_out()
        policy = self.policy
        lent = self.held + [waiter.slot for waiter in self.woken if waiter.slot]
        serving = lent + policy.idle + self.checks + self.draining
        assert len(serving) == len(set(serving)) <= (policy.size if policy.idle else self.largest)
        assert len(self.open) <= 2 * self.largest, "too many backends"
        assert self.may_be_overloaded() or not policy.is_overloaded(self.now)
        assert (set(serving), len(lent)) == (policy.serving, policy.lent)
        assert {slot.session for slot in serving + policy.spares + self.closing} == self.open
        assert list(policy.waiters) == self.asleep
        if self.asleep:
            assert not policy.idle and not policy.closed
            assert len(serving) >= policy.size or policy.attempts or policy.closing or policy.backoff or self.checks

    def teardown(self):
        """Once all goes well again, no waiter is left and the whole size can be had."""
        if not hasattr(self, "policy"):
            return
        self.carry_out()
        for _ in range(100):
            while self.woken:
                self.held += filter(None, [self.policy.withdraw(self.woken.pop(), self.now)])
            for pending, finish in [
                (self.held, lambda: self.give_back(0)),
                (self.attempts, lambda: self.end_attempt(0, True)),
                (self.checks, lambda: self.end_check(0, True)),
                (self.draining, lambda: self.end_drain(0, "stopped")),
                (self.closing, lambda: self.end_closing(0)),
            ]:
                while pending:
                    finish()
                    self.carry_out()
            self.let_time_pass(0.05)
            self.carry_out()
        assert not self.asleep
        for _ in range(self.policy.size):
            self.borrow()
            self.carry_out()
            while self.attempts:
                self.end_attempt(0, True)
                self.carry_out()
        assert (not self.open) if self.policy.closed else self.policy.lent + len(self.checks) == self.policy.size


TestAnyOrderOfEvents = Model.TestCase
TestAnyOrderOfEvents.settings = settings(max_examples=400, stateful_step_count=60)


def started(policy):
    effects, policy.effects = policy.effects, []
    return [effect for effect in effects if isinstance(effect, Attempt)]


def filled(size, random=lambda: 0.5):
    policy = Policy(size, size, math.inf, 100, math.inf, math.inf, random)
    policy.replenish(0)
    for attempt in started(policy):
        policy.connected(attempt, object(), 0)
    return policy


def test_each_slot_draws_its_own_lifetime():
    policy = filled(3, iter([0, 0.5, 1]).__next__)
    assert sorted(round(slot.expires_at) for slot in policy.serving) == [90, 100, 110]


def test_an_old_slot_serves_until_its_replacement_is_connected():
    policy = filled(1)
    old = policy.take(1, 0)
    policy.tick(101)
    (attempt,) = started(policy)
    policy.give_back(old, 101)
    assert policy.take(1, 101) is old
    policy.connected(attempt, "new", 102)
    policy.enqueue(waiter := Waiter(None, 2), False, 102)
    policy.give_back(old, 103)
    assert (old.state, waiter.slot.session, policy.discards) == (State.GONE, "new", {"lifetime": 1})


def test_reconnects_back_off_with_jitter_and_one_at_a_time():
    policy = filled(4, lambda: 0.0)
    policy.expire(0)
    now, pauses = 0, []
    for _ in range(7):
        for attempt in (attempts := started(policy)):
            policy.connect_failed(attempt, OSError(), now)
        pauses.append((len(attempts), round(policy.retry_at - now, 3)))
        policy.tick(policy.retry_at - 0.001)
        assert not policy.attempts
        policy.tick(now := policy.retry_at)
    assert pauses == [(4, 0.025), (1, 0.05), (1, 0.1), (1, 0.2), (1, 0.4), (1, 0.5), (1, 0.5)]


def test_stalled_connects_are_overtaken():
    policy = filled(2)
    policy.expire(0)
    for attempt in (stalled := started(policy)):
        attempt.dialling_since = 0
    policy.tick(STALLED)
    (probe,) = started(policy)
    policy.connected(probe, object(), STALLED)
    assert ([attempt.abandoned for attempt in stalled], len(started(policy))) == ([True, True], 1)


def completed_in_each_second(loads, duration, deadline=0.25, size=8):
    """As shares of capacity. `loads` gives the arrivals in each second, likewise."""
    policy, rng, order = filled(size), random.Random(0), itertools.count()
    events, completed = [], [0] * (len(loads) + 1)

    def at(moment, action, *args):
        heapq.heappush(events, (moment, next(order), action, args))

    def run(slot, due, now):
        if now + duration <= due:
            completed[int(now + duration)] += duration / size
            at(now + duration, policy.give_back, slot)
        else:
            at(due, policy.drain, slot)

    def arrive(now):
        policy.enqueue(waiter := Waiter(now + deadline, 1), False, now)
        at(now + deadline, policy.withdraw, waiter)

    for second, load in enumerate(loads):
        for _ in range(int(load * size / duration)):
            at(second + rng.random(), arrive)
    while events:
        now, _, action, args = heapq.heappop(events)
        action(*args, now)
        effects, policy.effects = policy.effects, []
        for effect in effects:
            if isinstance(effect, Waiter):
                run(policy.withdraw(effect, now), effect.signal, now)
            elif effect is not OVERLOAD:
                at(now + 0.004, policy.give_back, effect)  # once it has drained
    return completed[:-1]


@pytest.mark.parametrize("duration", [0.01, 0.05])
def test_a_spike_is_served_at_capacity_and_leaves_no_trace(duration):
    completed = completed_in_each_second([0.75, 1.5, 1.5, 1.5, 0.75, 0.75, 0.75, 0.75], duration)
    assert min(completed[1:4]) >= 0.9
    assert sum(completed[5:]) / 3 == pytest.approx(0.75, abs=0.05)


def longest_wait_in_a_closed_loop(impatient, patience, callers=20, size=4, duration=0.01):
    """Each caller comes straight back. The share `impatient` of their calls give up after `patience` in the queue."""
    policy, rng, order, events, waits = filled(size), random.Random(0), itertools.count(), [], []

    def call(now):
        policy.enqueue(waiter := Waiter(None, 1), False, now)
        if rng.random() < impatient:
            heapq.heappush(events, (now + patience, next(order), waiter))

    for _ in range(callers):
        call(0)
    now = 0
    while now < 10:
        effects, policy.effects = policy.effects, []
        for waiter in filter(lambda effect: effect is not OVERLOAD, effects):
            waits.append(now - waiter.since)
            heapq.heappush(events, (now + duration * rng.uniform(0.9, 1.1), next(order), waiter.slot))
        now, _, due = heapq.heappop(events)
        if not isinstance(due, Waiter):
            policy.give_back(due, now)
            call(now)
        elif due in policy.waiters:
            policy.cancel(due, now)
            call(now)
    return max(*waits, *(now - waiter.since for waiter in policy.waiters))


@pytest.mark.parametrize("patience", [0.015, 0.03])
@pytest.mark.parametrize("impatient", [0.01, 0.05, 0.3])
def test_callers_who_give_up_starve_no_patient_one(impatient, patience):
    assert longest_wait_in_a_closed_loop(impatient, patience) < 0.1
