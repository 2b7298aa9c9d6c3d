# The lease allows one call at a time, and cannot be used once it has been given back.

LEASE_TRANSITIONS = {
    # Until something has run, another connection would serve as well.
    LEASE_FRESH: (LEASE_FIRST_CALL, LEASE_ENDED),
    LEASE_FIRST_CALL: (LEASE_FRESH, LEASE_BUSY, LEASE_LOST, LEASE_ENDING),
    LEASE_IDLE: (LEASE_BUSY, LEASE_ENDED),
    LEASE_BUSY: (LEASE_IDLE, LEASE_FRESH, LEASE_LOST, LEASE_ENDING),  # a lazy one may give its connection back
    LEASE_LOST: (LEASE_ENDED,),
    LEASE_ENDING: (LEASE_ENDED,),  # someone else ended it during a call; that call frees the session
    LEASE_ENDED: (),
}
cdef bytes LEASE_MOVES = moves_of(LEASE_TRANSITIONS)
# A first call may swap its connection once for each in the pool, as all may have died at once, but never more often
# than this. Beyond that, what we send must be the cause.
cdef int MOST_SWAPS = 256


cdef class Lease:
    def __cinit__(self):
        self.transaction, self.max_staleness = Transaction.__new__(Transaction), -1

    def __init__(self, *args, **kwargs):
        raise TypeError("a connection comes from a pool, or from pqpool.connect()")

    def __del__(self):
        if self.session is not None:
            self.will = Will(_recover, self.session, self.slot, self.owner)
        elif self.is_lazy:
            self.will = Will(self.owner.late_callers.discard, id(self))

    # What the caller sees. The other face of a connection (`.aio` or `.sync`) passes everything on to its `main` lease.

    cdef Lease actual(self):
        return self if self.main is None else self.main

    def __repr__(self):
        state = "closed" if self.closed else "lazy" if self.actual().is_lazy else f"backend_pid={self.backend_pid}"
        return f"<pqpool.{type(self).__name__} {state}>"

    @property
    def closed(self):
        """True once it has been closed, given back or lost."""
        cdef Session session = self.actual().session
        if session is None or self.actual().state == LEASE_LOST or self.actual().has_ended():
            return not self.actual().is_lazy or self.actual().has_ended() or self.actual().is_inherited()
        return session.wire.is_lost() or session.wire.cause is not None or session.wire.is_inherited()

    @property
    def backend_pid(self):
        """The process id that the server gave when we connected.

        A lazy borrow blocks until it has a connection, and then keeps it.
        """
        return hold_session(self).wire.backend_pid()

    @property
    def server_version(self):
        """The server's version, as a number: 150008 is 15.8.

        A lazy borrow blocks until it has a connection, and then keeps it.
        """
        return hold_session(self).wire.server_version()

    @property
    def in_transaction(self):
        """True inside a transaction, even a failed one."""
        cdef Lease lease = self.actual()
        if lease.session is None and not lease.is_lazy and (lease.state < LEASE_ENDING or lease.ending == CLOSE):
            return False
        lease.check_live()
        return lease.has_transaction() and not (lease.activity is not None and lease.activity.hides_transaction())

    @property
    def timeout(self):
        """The deadline of each call, in seconds, or None. The next borrower gets the pool's again."""
        return None if self.actual().default_timeout == INFINITY else self.actual().default_timeout

    @timeout.setter
    def timeout(self, value):
        self.actual().check_live()
        self.actual().default_timeout = seconds("timeout", value)

    def release(self):
        """Gives a borrowed connection back. It never waits, works from any thread, and may be repeated."""
        if self.actual().owner is not None:
            self.actual().end(RELEASE)

    def detach(self):
        """Takes the connection out of its pool for good, and returns it. The caller must close it."""
        cdef Lease lease = self.actual()
        hold_session(self)
        cdef Owner owner = lease.owner
        lease.enter(False)
        try:
            if owner is not None:
                slot, lease.slot, lease.owner = lease.slot, None, None
                if lease.will is not None:
                    lease.will.revoke()
                    lease.will = Will(_recover, lease.session, None, None)
                owner.take_back(slot, "detached", lease.since)
        finally:
            lease.leave()
        return self

    # State

    cdef int move(self, LeaseState to) except -1:
        """Changes the state. The caller must hold `guard`."""
        check_move(LEASE_MOVES, self.state, to)
        self.state = to
        return 0

    cdef void attach(self, Slot slot) noexcept:
        self.slot = slot
        self.session = <Session>slot.session
        self.session.expect_settings(self.settings)

    cdef int note_sent(self, Request request) except -1:
        cdef Statement statement = request.statement
        if self.session.first_statement is None and request.is_callers:
            self.session.first_statement = statement
        if not request.ends_block:  # what follows a ROLLBACK in a pipeline is in autocommit too
            is_outside = request.execution.scope <= CONTROL
            self.may_have_stored |= statement.ends_transaction or statement.may_commit(is_outside)
        self.is_passing = self.is_passing and request.leaves_nothing(self.session.facts.knowledge)
        if self.is_passing and statement.held_cursor is not None:
            self.held_cursors = {*(self.held_cursors or ()), statement.held_cursor}
        return 0

    cdef void begin_borrow(self, Owner owner, bint blocking, double wait) noexcept:
        self.owner = owner
        self.blocking = blocking
        self.default_timeout = owner.timeout
        self.conversions = owner.conversions
        self.wait, self.forks = wait, io.forks

    cdef void forget_session(self) noexcept:
        self.session = self.slot = None
        if self.will is not None:
            self.will.revoke()

    cdef bint has_ended(self) noexcept:
        return self.state >= LEASE_ENDING or (self.will is not None and self.will.has_run)

    cdef int check_live(self) except -1:
        cdef Session session = self.session
        if self.has_ended():
            raise InterfaceError(
                "the connection is closed" if self.ending == CLOSE else "the connection has been given back to its pool"
            )
        if session is None and not self.is_lazy:
            raise ConnectionLost(f"the connection was closed earlier: {self.gone}")
        if self.is_inherited():
            raise InterfaceError("the connection belongs to the parent process; get a new one after a fork")
        return 0

    cdef Session live_session(self):
        """The session, or None for a lazy lease that has none yet. Raises if the lease cannot be used."""
        cdef Session session = self.session
        self.check_live()
        return session

    cdef bint is_inherited(self) noexcept:
        cdef Session session = self.session
        return self.is_lazy and self.forks != io.forks if session is None else session.wire.is_inherited()

    cdef bint is_busy(self) noexcept:
        return self.state in (LEASE_FIRST_CALL, LEASE_BUSY, LEASE_ENDING)

    cdef bint has_transaction(self) noexcept:
        """Whether a transaction is open at the server, or its BEGIN waits to be sent."""
        return self.transaction.leading is not None or (self.session is not None and self.session.in_transaction())

    cdef double duration_of(self, timeout) except? -1:
        return self.default_timeout if timeout is Ellipsis else seconds("timeout", timeout)

    cdef double deadline_of(self, timeout) except? -1:
        cdef double duration = self.duration_of(timeout)
        return INFINITY if duration == INFINITY else now() + duration

    cdef void set_activity(self, Activity activity) noexcept:
        self.activity = activity

    cdef void clear_activity(self, Activity activity) noexcept:
        if self.activity is activity:
            self.activity = None

    cdef object enter(self, bint may_wait=True):
        """Begins a call, which `leave` must end. Returns the loop to wait on, or None to block."""
        loop = loop_for(self.blocking or not may_wait)
        cdef bint free
        if self.main is not None:
            self.main.enter(False)
            return loop
        guard_enter(&self.guard)
        try:
            free = self.state in (LEASE_FRESH, LEASE_IDLE) and not self.has_ended()
            free = free and (self.is_lazy or self.session is not None) and not self.is_inherited()
            if free:
                self.move(LEASE_FIRST_CALL if self.state == LEASE_FRESH else LEASE_BUSY)
        finally:
            guard_leave(&self.guard)
        if not free:
            self.check_live()
            raise InterfaceError("another call is using this connection; each thread or task needs its own")
        if self.will is not None:
            self.will.hide_from_collector()
        if self.session is not None:
            self.session.wire.hold(True)
        return loop

    cdef int note_ran(self) except -1:
        guard_enter(&self.guard)
        try:
            return self.move(LEASE_BUSY) if self.state == LEASE_FIRST_CALL else 0
        finally:
            guard_leave(&self.guard)

    cdef bint needs_no_session(self) noexcept:
        """Whether nothing but a transaction, if there is one, ties it to its connection."""
        if not self.is_passing or self.held_cursors or self.activity is not None or self.will is not None:
            return False
        return self.setup is None and self.tracer is None

    cdef int leave(self) except -1:
        """Ends a call. If it leaves a request unanswered, the caller was interrupted, and a drain takes over."""
        cdef Session session = self.session
        cdef Slot slot = self.slot
        cdef double since = self.since
        cdef list notices = None
        cdef bint ending, gives_back = False
        try:
            if session is not None:
                session.reap_drain()
            if session is not None and not session.is_draining():
                notices = session.wire.take_notices()
                if self.activity is None or not self.activity.holds_wire():
                    fault = session.fault()
                    if fault is not None:
                        if not self.drain():
                            self.drop(fault)
                    elif try_give_back(self):
                        gives_back = self.is_lazy = True
                    else:
                        session.rest()
                        session.wire.hold(False)
        finally:
            guard_enter(&self.guard)
            try:
                ending = self.state == LEASE_ENDING
                if gives_back and not ending:
                    self.session, self.slot, self.swaps, self.last_held_at = None, None, 0, now()
                self.move(
                    LEASE_ENDED if ending else
                    LEASE_LOST if self.session is None and not self.is_lazy else
                    LEASE_FRESH if self.state == LEASE_FIRST_CALL or gives_back else
                    LEASE_IDLE
                )
            finally:
                guard_leave(&self.guard)
            if ending:
                self.let_go()
            elif gives_back:
                self.owner.take_back(slot, None, since)
        return 0 if notices is None else log_notices(notices)

    cdef int end(self, Ending ending) except -1:
        cdef Session session
        cdef bint busy
        guard_enter(&self.guard)
        try:
            if self.has_ended():
                return 0
            session, busy = self.session, self.is_busy()
            self.ending = ending
            self.move(LEASE_ENDING if busy else LEASE_ENDED)
        finally:
            guard_leave(&self.guard)
        if not busy:
            self.let_go()
        elif ending == CLOSE and session is not None:
            session.wire.interrupt("it was closed during the call")
        return 0

    cdef int let_go(self) except -1:
        cdef Session session = self.session
        cdef Slot slot = self.slot
        cdef Activity activity = self.activity
        cdef bint left_open
        loss = None if activity is None else activity.abandon()
        if self.is_lazy:
            self.is_lazy = False
            self.owner.stop_keeping_open_for(self)
        if session is None or session.wire.is_inherited():
            self.forget_session()
        elif self.ending == CLOSE:
            self.drop("closed")
        else:
            self.forget_session()
            left_open = self.ending == RELEASE and session.in_transaction() and session.fault() is None
            self.owner.take_back(slot, None, self.since)
            if left_open:
                self.owner.note_left_open()
        if loss is not None and (self.ending == RELEASE or (self.ending == CLOSE and type(loss) is CommitUnknown)):
            raise loss
        return 0

    cdef bint drain(self) except -1:
        """During a call, starts a drain if one is needed and can help. True if a drain is running."""
        self.session.reap_drain()
        if self.session.is_draining():
            return True
        if self.session.fault() is None or not self.transaction.hand_to_drain(self.session):
            return False
        self.note_ran()
        return True

    cdef int drop(self, str reason) except -1:
        """Gives up the connection, without waiting."""
        cdef Session session = self.session
        cdef Slot slot = self.slot
        self.forget_session()
        self.gone = session.cause() or "a call on it was cancelled"
        return close_own(session) if slot is None else self.owner.take_back(slot, reason, self.since)

    cdef object swap(self, double deadline, loop):
        """An awaitable that puts another connection in place of one with a fault; None if it is too late for that."""
        cdef Slot slot = self.slot
        if not self.may_swap() or self.swaps > min(self.owner.size(), MOST_SWAPS):
            return None
        self.swaps += 1
        self.gone = self.session.cause()
        self.forget_session()
        return self.owner.replace(self, slot, deadline, loop)

    cdef bint may_swap(self) noexcept:
        """Whether another connection would still serve as well."""
        return self.state == LEASE_FIRST_CALL and self.slot is not None

    # Reporting statements to observers and the tracer

    cdef double start_timing(self) noexcept:
        """The time, if anyone wants to be told of a statement; else 0."""
        return now() if self.tracer is not None or (self.owner is not None and self.owner.observers) else 0

    cdef int report(self, Request request, double started, error) except -1:
        if not started:
            return 0
        if self.owner is not None and self.owner.observers:
            self.owner.report_query(self.session, request, now() - started, error)
        if self.tracer is not None and error is None and not request.statement.copies:
            try:
                self.tracer(request)
            except Exception:  # a tracer's error must not look like a failure of the statement
                logging.getLogger("pqpool.pool").exception("a tracer raised")
        return 0


cdef int close_own(Session session) except -1:
    session.wire.hold(True)
    if session.is_running():
        io.delay_exit(session.wire)
        spawn(session.stop_and_close)
    else:
        session.wire.close()
    return 0


def _recover(Session session, Slot slot, Owner owner):
    if session.wire.is_inherited():
        return
    if slot is None:
        close_own(session)
    else:
        owner.recover(slot)
        warnings.warn(f"a connection of pool {owner.name!r} was never given back", ResourceWarning)
