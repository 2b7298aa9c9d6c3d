# The lease: one caller's hold on a session. It lets in one call at a time, and dies when it is given back.

cdef enum Ending:
    NOT_ENDING, RELEASE, RELEASE_AFTER_ERROR, CLOSE


cdef class Activity:
    """A pipeline or a stream: something open on a lease between calls."""

    cdef bint holds_wire
    cdef bint owns_transaction  # one that the caller does not see

    async def _make_way(self, double deadline, loop):
        """Gets out of the way of another call on the lease, or refuses it."""

    async def _close(self, error_type):
        """Ends it, as the end of its block would."""

    cdef void leave_with_transaction(self) noexcept:
        """The transaction's block is ending, so a block of this that is still open will not be returned to."""

    async def _discard_work(self, bint patient, loop):
        """Makes way for a rollback."""

    cdef object abandon(self):
        """Ends it without waiting. Returns an error if that loses something."""


@cython.final
@cython.no_gc
cdef class Will:
    """Calls a function when its owner is freed, unless revoked.

    The collector runs the finalizers of a cycle in any order, and another of them may yet use the owner, or keep it
    alive. So a finalizer only makes a will. That keeps the arguments whole until the owner is really gone.
    """

    cdef object function
    cdef tuple args

    def __cinit__(self, function, *args):
        self.function = function
        self.args = args

    def __dealloc__(self):
        if self.function is not None:
            self.function(*self.args)


def _recover(Session wire, Slot slot, Lender lender):
    """For a lease that nobody ended. This can run anywhere, so a pooled connection is only handed to housekeeping."""
    if wire.forks != forks:
        return
    if slot is None:
        close_own(wire)
    else:
        lender.inbox.put(partial(work_on, lender, slot))
        warnings.warn(f"a connection of pool {lender.name!r} was never given back", ResourceWarning)


cdef int close_own(Session wire) except -1:
    wire.hold(True)
    if wire.running():
        unstopped.add(wire)
        spawn(stop_and_close, wire)
    else:
        wire.close()
    return 0


cdef class Lease:
    cdef Session wire  # None once the lease has ended, or its connection is gone
    cdef Slot slot  # None outside a pool
    cdef Lender lender
    cdef Guard guard  # guards `busy` and `ending`
    cdef bint busy
    cdef Ending ending
    cdef bint blocking
    cdef bint unused  # nothing has run yet, so another connection would serve as well
    cdef int swaps
    cdef bint looked  # its socket has just been read
    cdef double default_timeout, wait, since
    cdef tuple codecs
    cdef str gone  # why there is no wire
    cdef Activity activity
    cdef Listening listening
    cdef list dead_cursors  # of streams that have ended, to be closed before the next statement
    cdef Will will
    cdef public list _journal  # if set, gets each request that has succeeded
    cdef list prologue  # sets up the session, in front of the first statement
    # Transaction control waits here, to ride with the next statement.
    cdef list prelude
    cdef int depth, savepoints
    cdef bint doomed  # a BEGIN has failed
    cdef bint read_only

    def __init__(self, *args, **kwargs):
        raise TypeError("a connection comes from a pool, or from pqpool.connect()")

    @classmethod
    def _own(cls, Session wire, bint blocking, double timeout, tuple codecs):
        """A lease on a connection that belongs to no pool."""
        cdef Lease lease = cls.__new__(cls)
        lease.wire = wire
        lease.blocking = blocking
        lease.default_timeout = timeout
        lease.codecs = codecs
        return lease

    def _start_with(self, commands):
        """Has these run first, at no round trip: SQL, or requests from `_journal`. If one fails, nothing follows."""
        self.prologue = [
            new_request(command, (), ONCE, None) if isinstance(command, str) else command
            for command in ("begin", *commands, "commit")
        ]

    def _disown(self):
        self.wire = None
        self.ending = CLOSE

    def __del__(self):
        if self.wire is not None:
            self.will = Will(_recover, self.wire, self.slot, self.lender)

    def __repr__(self):
        state = "closed" if self.closed else f"backend_pid={self.backend_pid}"
        return f"<pqpool.{type(self).__name__} {state}>"

    @property
    def closed(self):
        """True once it has been closed, given back or lost."""
        cdef Session wire = self.wire
        return wire is None or self.ending != NOT_ENDING or wire.lost is not None or wire.forks != forks

    @property
    def backend_pid(self):
        """The process id that the server gave when we connected."""
        return pq.PQbackendPID(self.live_wire().conn)

    @property
    def server_version(self):
        """The server's version, as it numbers it: 150008 is 15.8."""
        return pq.PQserverVersion(self.live_wire().conn)

    @property
    def in_transaction(self):
        """True inside a transaction, even a failed one."""
        if self.wire is None and self.ending in (NOT_ENDING, CLOSE):
            return False
        return (self.live_wire().in_transaction() or bool(self.prelude)) and not self.hides_transaction()

    @property
    def timeout(self):
        """The deadline of each call, in seconds, or None. The next borrower gets the pool's again."""
        return None if self.default_timeout == INFINITY else self.default_timeout

    @timeout.setter
    def timeout(self, value):
        self.live_wire()
        self.default_timeout = seconds("timeout", value)

    def release(self):
        """Gives a borrowed connection back. It never waits, works from any thread, and may be repeated."""
        if self.lender is not None:
            self.end(RELEASE)

    def detach(self):
        """Takes the connection out of its pool for good, and returns it. The caller must close it."""
        self.enter(False)
        try:
            if self.lender is not None:
                lender, slot = self.lender, self.slot
                self.lender = self.slot = None
                if self.will is not None:
                    self.will.args = (self.wire, None, None)
                lender.take_back(slot, "detached", self.since)
        finally:
            self.leave()
        return self

    def _close(self):
        self.end(CLOSE)

    def _leave_block(self):
        self.end(CLOSE if self.lender is None else RELEASE)

    async def _end_block(self, error_type):
        cdef Activity activity = self.activity
        try:
            if activity is not None:
                await activity._close(error_type)
        finally:
            if self.activity is not None and not self.busy:
                self.activity.abandon()  # what that loses must not take the place of the block's own exception
            self._leave_block()

    @property
    def _blocking(self):
        return self.blocking

    @property
    def _has_begun(self):
        """Whether the server has heard of the transaction."""
        return self.wire is not None and self.wire.in_transaction() and not self.hides_transaction()

    @property
    def _codecs(self):
        return self.codecs

    cdef inline bint hides_transaction(self) noexcept:
        return self.activity is not None and self.activity.owns_transaction

    cdef inline void forget_wire(self) noexcept:
        self.wire = self.slot = None
        if self.will is not None:
            self.will.function = None
            self.will = None

    cdef Session live_wire(self):
        cdef Session wire = self.wire
        if self.ending == CLOSE:
            raise InterfaceError("the connection is closed")
        if self.ending != NOT_ENDING:
            raise InterfaceError("the connection has been given back to its pool")
        if wire is None:
            raise ConnectionLost(f"the connection was closed earlier: {self.gone}")
        if wire.forks != forks:
            raise InterfaceError("the connection belongs to the parent process; get a new one after a fork")
        return wire

    cdef inline double deadline_of(self, timeout) except? -1:
        cdef double duration = self.default_timeout if timeout is Ellipsis else seconds("timeout", timeout)
        return INFINITY if duration == INFINITY else now() + duration

    cdef object enter(self, bint may_wait=True):
        """Begins a call, which `leave` must end. Returns the loop to wait on, or None to block."""
        loop = get_running_loop() if may_wait and not self.blocking else None
        guard_enter(&self.guard)
        cdef bint free = not self.busy and self.ending == NOT_ENDING and self.wire is not None
        free = free and self.wire.forks == forks
        self.busy |= free
        guard_leave(&self.guard)
        if not free:
            self.live_wire()
            raise InterfaceError("another call is using this connection; each thread or task needs its own")
        self.wire.hold(True)
        return loop

    cdef int leave(self) except -1:
        """Ends a call. If it leaves a request unanswered, the caller was interrupted and the connection goes."""
        cdef Session wire = self.wire
        cdef list notices = None
        try:
            if wire is not None:
                if wire.notices:
                    notices, wire.notices = wire.notices, []
                if self.activity is None or not self.activity.holds_wire:
                    fault = wire.fault()
                    if fault is None:
                        wire.hold(False)
                    else:
                        self.drop(fault)
        finally:
            guard_enter(&self.guard)
            self.busy = False
            ending = self.ending
            guard_leave(&self.guard)
            if ending != NOT_ENDING:
                self.let_go()
        return 0 if notices is None else log_notices(notices)

    cdef int end(self, Ending ending) except -1:
        guard_enter(&self.guard)
        cdef bint first = self.ending == NOT_ENDING, busy = self.busy
        cdef Session wire = self.wire
        if first:
            self.ending = ending
        guard_leave(&self.guard)
        if first and not busy:
            self.let_go()
        elif first and ending == CLOSE and wire is not None:
            wire.interrupt("it was closed during the call")
        return 0  # a call that is under way lets go when it leaves

    cdef int let_go(self) except -1:
        cdef Session wire = self.wire
        cdef Slot slot = self.slot
        cdef Activity activity = self.activity
        cdef bint left_open
        loss = None if activity is None else activity.abandon()
        if wire is None or wire.forks != forks:
            self.forget_wire()
        elif self.ending == CLOSE:
            self.drop("closed")
        else:
            self.forget_wire()
            left_open = self.ending == RELEASE and wire.in_transaction() and not wire.requests
            self.lender.take_back(slot, None, self.since)
            if left_open:
                self.lender.warnings.transaction_left_open()
        if loss is not None and (self.ending == RELEASE or (self.ending == CLOSE and type(loss) is CommitUnknown)):
            raise loss
        return 0

    cdef int drop(self, str reason) except -1:
        """Gives up the connection, without waiting."""
        cdef Session wire = self.wire
        cdef Slot slot = self.slot
        self.forget_wire()
        self.gone = wire.lost or wire.interruption or wire.tainted or "a call on it was cancelled"
        return close_own(wire) if slot is None else self.lender.take_back(slot, reason, self.since)

    # The calls. The two faces give them their public signatures.

    async def _query(self, sql, params, timeout, bint cache, int want, into):
        self.live_wire()
        cdef Request request = request_for(sql, params, want, cache, self.codecs)
        await call(self, request, timeout)
        return request.answer(want, into)

    async def _execute_many(self, sql, rows, timeout):
        self.live_wire()
        cdef Request request = new_request(sql, rows, MANY, self.codecs)
        if not request.params.rows:
            return no_rows()
        await call(self, request, timeout)
        return request.answer(ALL_ROWS, None)

    async def _listen(self, sql, timeout):
        self.refuse_pooled("listen")
        await self._query(sql, (), timeout, False, ALL_ROWS, None)

    async def _next_notification(self, double deadline):
        """None once the deadline has passed."""
        self.refuse_pooled("notifications")
        if self.listening is None:
            self.listening = Listening()
        if not self.listening.received:
            loop = self.enter()
            try:
                if self.activity is not None:
                    await self.activity._make_way(self.deadline_of(Ellipsis), loop)
                self.wire.look()
                if self.wire.queue:  # a reset, which drops what came for the borrower before
                    await self.wire.wait(self.wire.queue[-1], deadline, loop)
                if not self.wire.queue:
                    await self.wire.wait(self.listening, deadline, loop)
                if not self.listening.received and self.wire.fault() is not None:
                    raise failure(self.wire, [])
            finally:
                self.leave()
        return Notification(*self.listening.received.popleft()) if self.listening.received else None

    cdef int refuse_pooled(self, str method) except -1:
        if self.lender is not None:
            self.live_wire()
            raise InterfaceError(
                f"{method}() needs a connection of its own, as a pooled one stops listening when it is given"
                " back; use pqpool.connect() or pqpool.connect_async()"
            )
        return 0


cdef Result no_rows():
    cdef Result result = Result.__new__(Result)
    result.columns = result.type_oids = ()
    result.tag = ""
    return result


cdef int check_face(bint blocking, bint used_blocking) except -1:
    if blocking != used_blocking:
        raise TypeError(
            "this comes from a blocking pool or connection: use `with` and `for`, or pool.aio" if blocking else
            "this comes from an asyncio pool or connection: use `async with` and `async for`"
        )
    return 0
