# The lender: the one pool behind `Pool` and `AsyncPool`. It makes each call of the policy atomic, and carries out its
# effects.

cdef double CHECK_DEADLINE = 1.0
# A borrower who has already been lent a connection waits at least this long for another in its place.
cdef double SHORTEST_SWAP_WAIT = 1.0
cdef double JUST_NOW = 0.001
cdef double QUICK_TICK = 0.01
cdef int QUICK_TICKS = 10
cdef object IDLE = State.IDLE, LENT = State.LENT, CHECKING = State.CHECKING, CLOSING = State.CLOSING
cdef object DRAINING = State.DRAINING


cdef str hold_and_check(Session session, double moment, bint looks):
    cdef Wire wire = session.wire
    wire.hold(True)
    if not wire.holds_back and (looks or moment - wire.answered_at > JUST_NOW):
        wire.look()
    return session.fault()


@cython.final
cdef class Lender(Owner):
    cdef Guard guard  # protects the policy and the totals
    cdef Policy policy
    cdef unsigned int forks
    cdef readonly object options, connector, inbox, listeners
    cdef PoolFacts facts
    cdef object start_housekeeping
    cdef bint has_housekeeping
    cdef int quick_ticks  # how many more ticks come at intervals of QUICK_TICK
    cdef object warnings
    cdef double wait, warn_wait, warn_hold
    cdef dict groups  # a ReadGroup for each loop, and under None for threads; None if sharing is off
    cdef dict lanes  # of the inserts that are being grouped
    cdef Router router  # None without standbys
    cdef Signal opening
    cdef object opening_error
    cdef bint is_closing  # it takes no new borrow, and closes once no caller can still ask for a connection
    cdef list closers  # a Signal for each call of `close` that waits for borrowers
    cdef unsigned long long borrows, timeouts
    cdef double wait_time, hold_time
    cdef Will will
    cdef object __weakref__

    def __init__(self, options, connector, start_housekeeping, standbys=(), Lender primary=None):
        """`standbys` has a connector for each. A lender for one of those is given its `primary`."""
        self.options = options
        self.connector = connector
        self.start_housekeeping = start_housekeeping
        self.name = options.name
        self.wait = options.wait
        self.warn_wait = options.warn_wait
        self.warn_hold = options.warn_hold
        self.wipes = options.reset
        self.listeners = weakref.WeakSet()
        self.timeout = connector.options.timeout
        self.conversions = connector.conversions
        self.facts = PoolFacts(primary and primary.facts)
        self.warnings = Warnings(self.name, is_silent=primary is not None)
        self.lanes = {}
        if standbys:
            lenders = [Lender(options.for_a_standby(), each, start_housekeeping, (), self) for each in standbys]
            self.router = Router(lenders, options.max_staleness)
        self.observers = ()
        self.closers, self.late_callers = [], set()
        self.groups = {} if options.share and connector.options.statement_cache else None
        self.policy = self.new_policy()
        self.forks = io.forks
        io.mind_at_fork(self)

    def __del__(self):
        if self.inbox is not None and self.forks == io.forks:
            self.will = Will(self.inbox.put, Disposal(self.policy))
            if not self.policy.closed:
                self.inbox.put(self)  # the collector has cut housekeeping's weak reference, though we may live on

    def _after_fork(self):
        memset(&self.guard, 0, sizeof(Guard))  # a thread that no longer exists may have held it

    cdef Policy new_policy(self):
        options = self.options
        return Policy(
            options.size, options.min_size, options.max_waiting, options.max_lifetime, options.idle_check,
            options.max_idle, random.Random().random,
        )

    cdef inline Policy enter(self):
        """Begins an atomic section, which `leave` must end. In the child of a fork, the pool starts afresh."""
        if self.forks != io.forks:
            self.start_afresh()
        guard_enter(&self.guard)
        return self.policy

    cdef int start_afresh(self) except -1:
        cdef Policy policy = self.new_policy()
        policy.closed = self.is_closing
        inbox, groups, lanes, tally = None, self.groups and {}, {}, Tally()
        router = None if self.router is None else self.router.afresh()
        guard_enter(&self.guard)
        if self.forks != io.forks:
            # Swapped, so that the parent's objects are freed outside the guard.
            self.policy, policy = policy, self.policy
            self.inbox, inbox = inbox, self.inbox
            self.groups, groups = groups, self.groups
            self.lanes, lanes = lanes, self.lanes
            self.router, router = router, self.router
            self.late_callers.clear()
            self.facts.count_afresh(tally)
            self.has_housekeeping = False
            self.borrows = self.timeouts = self.quick_ticks = 0
            self.wait_time = self.hold_time = 0
            self.forks = io.forks
        guard_leave(&self.guard)
        return 0

    cdef inline int leave(self) except -1:
        cdef list effects = self.policy.effects
        if not effects:
            guard_leave(&self.guard)
            return 0
        try:
            self.policy.effects = []
        finally:
            guard_leave(&self.guard)
        return self.carry_out(effects)

    cdef int carry_out(self, list effects) except -1:
        interruption = None
        for effect in effects:
            try:
                if type(effect) is Waiter:
                    if not (<Signal>(<Waiter>effect).signal).set():
                        self.cancel(effect)
                elif effect is OVERLOAD:
                    self.warnings.overloaded()
                elif type(effect) is Attempt or (<Slot>effect).state in (CHECKING, DRAINING):
                    self.post(effect)
                else:
                    self.retire(effect)
            except BaseException as error:  # from a signal handler: the other effects must still happen
                interruption = error
        self.wake_closers()
        if interruption is not None:
            raise interruption
        return 0

    cdef int wake_closers(self) except -1:
        for closer in self.closers.copy() if self.closers and self.policy.closed and not self.policy.lent else ():
            (<Signal>closer).set()
        return 0

    cdef int retire(self, Slot slot) except -1:
        cdef Session session = slot.session
        if slot.state is CLOSING:
            io.delay_exit(session.wire)
            self.post(slot)
        elif session is not None:
            session.wire.close()
        if self.policy.closed and self.inbox is not None:
            self.inbox.put(None)
        if slot.reason == "reset_failed":
            self.warnings.reset_failed(session.taint)
        if slot.reason is not None and self.observers:
            self.report("discarded", (slot.reason,))
        return 0

    cdef int post(self, job) except -1:
        """Hands a job to the housekeeping thread, and starts that thread if need be. None only makes it tick."""
        inbox = queue.SimpleQueue() if self.inbox is None else None
        guard_enter(&self.guard)
        cdef bint first = not self.has_housekeeping
        self.has_housekeeping = True
        if self.inbox is None:
            self.inbox = inbox
        guard_leave(&self.guard)
        self.inbox.put(None if job is None else partial(work_on, self, job))
        if first:
            try:
                self.start_housekeeping(self)
            except BaseException:
                self.has_housekeeping = False  # the next borrower who has to wait tries again
                raise
        return 0

    cdef int report(self, str event, tuple args) except -1:
        for observer in self.observers:
            try:
                getattr(observer, event)(*args)
            except Exception:
                self.warnings.observer_failed(observer)
        return 0

    # Lending

    async def lend(self, Lease lease, double wait, loop, bint again):
        """Attaches a working connection to the lease. `again` is for a lease whose first connection did not work."""
        cdef double started = now()
        cdef Slot slot = self.take_if_ready(started, True)
        if slot is None:
            slot = await self.obtain(started, wait, loop, again, None)
        self.hand_over(lease, slot, wait, loop, 0 if again else started)

    cdef int hand_over(self, Lease lease, Slot slot, double wait, loop, double started) except -1:
        """Attaches the slot to the lease. `started` is when the borrower began to wait; 0 if this is only a swap."""
        cdef Session session = slot.session
        cdef double moment = now()
        session.wire.hold(False)
        session.note_lent(moment)
        lease.attach(slot)
        if not started:
            return 0
        if lease.owner is None:
            lease.begin_borrow(self, loop is None, wait)
        lease.since = moment
        try:
            return note_borrowed(self, moment - started)
        except BaseException:
            lease.end(RELEASE_AFTER_ERROR)
            raise

    cdef Slot take_if_ready(self, double moment, bint looks):
        """Takes an idle slot that needs no ping, and holds its wire; None if there is none.

        Unless it `looks`, it does not read a socket that has only just answered, so the server may have gone.
        """
        cdef Policy policy
        cdef Slot slot
        while True:
            policy = self.enter()
            try:
                if not policy.idle or policy.needs_check(<Slot>policy.idle[-1], moment):
                    return None
                slot = policy.take(PyThread_get_thread_ident(), moment)
            finally:
                self.leave()
            if (fault := hold_and_check(slot.session, moment, looks)) is None:
                return slot
            self.discard(slot, fault)

    async def obtain(self, double started, double wait, loop, bint first, SharedRead read, bint is_patient=True):
        """Waits for a slot that works, and holds its wire. Returns None if `read` has joined a shared slot instead."""
        cdef Slot slot
        cdef double moment
        while (slot := await wait_in_line(self, started, wait, loop, first, read, is_patient)) is not None:
            moment = now()
            fault = hold_and_check(slot.session, moment, True)
            if fault is None and self.policy.needs_check(slot, moment):
                try:
                    patience = min(CHECK_DEADLINE, max(started + wait - moment, CHECK_DEADLINE / 4))
                    fault = await self._check(slot, moment + patience, loop)
                except BaseException:
                    self.put_back(slot, None)
                    raise
            if fault is None:
                return slot
            self.discard(slot, fault)
            first = True

    async def _check(self, Slot slot, double deadline, loop):
        cdef bint is_recheck = slot.checked_at == -INFINITY
        fault = await (<Session>slot.session).check(is_recheck, deadline, loop)
        if fault is None:
            self.tell("note_check", (slot, now()))
        elif fault == "ping_failed" and not is_recheck:
            self.tell("recheck_all", ())  # or each borrower would find the next dead one by waiting for it
        return fault

    cdef int cancel(self, Waiter waiter) except -1:
        return self.tell("cancel", (waiter, now()))

    cdef int tell(self, str method, tuple args) except -1:
        """One call of the policy, as an atomic section."""
        cdef Policy policy = self.enter()
        try:
            getattr(policy, method)(*args)
        finally:
            self.leave()
        return 0

    cdef int take_back(self, Slot slot, str reason, double since) except -1:
        cdef double held = now() - since
        cdef Statement first = (<Session>slot.session).first_statement
        self.put_back(slot, reason)
        return note_given_back(self, held, first)

    cdef int put_back(self, Slot slot, str reason) except -1:
        """Returns a slot to the policy, after a borrow or a drain. With a `reason`, the slot is discarded."""
        cdef Session session = slot.session
        cdef bint drains = False
        if reason != "detached":
            session.wire.hold(True)
            session.reap_drain()
            drains = reason is None and session.drain_after_borrow()
            reason = reason or session.fault() or session.retirement()
        cdef bint is_running = reason is not None and reason != "detached" and not drains and session.is_running()
        if reason is None:
            try:
                if not slot.expired and hold_back_rollback(session):
                    self.write_held_back_soon()
                session.wire.hold(False)
            except MemoryError:
                session.mark_tainted(NO_MEMORY)
                reason = "reset_failed"
        cdef double moment = now()
        cdef Policy policy = self.enter()
        try:
            if drains:
                policy.drain(slot, moment)
            elif reason is None:
                policy.note_answer(slot, session.wire.answered_at)
                try:
                    policy.give_back(slot, moment)
                except MemoryError:  # this must not look like a failure of the borrower's work
                    policy.discard(slot, "lost", False, moment)
            elif reason == "detached":
                policy.detach(slot, moment)
            else:
                policy.discard(slot, reason, is_running, moment)
        finally:
            self.leave()
        return 0

    cdef int write_held_back_soon(self) except -1:
        """Has housekeeping write a held-back rollback within QUICK_TICK. A loop might stop or block before it did."""
        cdef bint is_ticking = self.quick_ticks > 0
        self.quick_ticks = QUICK_TICKS
        return 0 if is_ticking else self.post(None)

    cdef int discard(self, Slot slot, str reason) except -1:
        return self.tell("discard", (slot, reason, False, now()))

    # For leases

    cdef int recover(self, Slot slot) except -1:
        self.inbox.put(partial(work_on, self, slot))
        return 0

    cdef object replace(self, Lease lease, Slot slot, double deadline, loop):
        self.discard(slot, (<Session>slot.session).fault())
        return self.lend(lease, min(max(lease.wait, SHORTEST_SWAP_WAIT), deadline - now()), loop, True)

    cdef object lend_late(self, Lease lease, loop):
        return self.lend(lease, lease.wait, loop, False)

    cdef object read_lazily(self, Lease lease, Request request, double duration, loop):
        consult(self, request, lease.settings)
        if not may_be_read_lazily(self, request, lease.settings):
            return None
        if not may_be_routed(self, request, lease.settings):
            return call_shared(self, loop, request, lease.settings, lease.wait, duration, ALL_ROWS, None, lease)
        since = max(oldest_allowed(self.router, lease.max_staleness), lease.last_held_at)
        return call_routed(self, loop, request, lease.settings, lease.wait, duration, ALL_ROWS, None, lease, since)

    cdef bint has_equal_connections(self) noexcept:
        return self.wipes and not self.facts.servers.may_include_standby()

    cdef bint has_standbys(self) noexcept:
        return self.router is not None

    cdef list standby_lenders(self):
        return [] if self.router is None else [(<Standby>standby).lender for standby in self.router.standbys]

    cdef bint note_lazy_again(self, Lease lease) except -1:
        self.keep_open_for(lease)  # first, so that `close` either waits for it or is seen here
        if not self.is_closing:
            return True
        self.stop_keeping_open_for(lease)
        return False

    cdef int keep_open_for(self, caller) except -1:
        self.late_callers.add(id(caller))
        return 0

    cdef int stop_keeping_open_for(self, caller) except -1:
        self.late_callers.discard(id(caller))
        return self.close_if_due()

    cdef Py_ssize_t size(self) noexcept:
        return self.policy.size

    cdef bint is_busy(self) except -1:
        return self.policy.is_busy()

    cdef int note_read_only(self) except -1:
        return self.tell("recheck_all", ()) if self.facts.servers.wants_primary else 0

    cdef int note_lost(self) except -1:
        return self.tell("recheck_all", ())

    cdef int note_left_open(self) except -1:
        self.warnings.transaction_left_open()
        return 0

    # For the faces

    def open(self, bint blocking, Py_ssize_t at_least=0):
        return open_pool(self, blocking, at_least)

    @property
    def closed(self):
        return self.is_closing

    cdef int check_open(self) except -1:
        if self.is_closing:
            raise PoolClosed(f"pool {self.name!r} is closed")
        return 0

    cdef int close_if_due(self) except -1:
        if self.is_closing and not self.late_callers and not self.policy.closed:
            self.tell("close", (now(),))
            self.wake_closers()
        return 0

    def close(self):
        begin_closing(self)

    def close_gracefully(self, bint blocking, wait):
        return close_gracefully(self, blocking, wait)

    def resize(self, size, min_size):
        self.check_open()
        self.tell("resize", (*self.options.resize(size, min_size), now()))
        for standby in self.standby_lenders():
            standby.resize(size, 0)

    def expire(self):
        self.tell("expire", (now(),))
        for standby in self.standby_lenders():
            standby.expire()

    def stats(self):
        return stats_of(self)
