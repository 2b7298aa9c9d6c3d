# Chooses the connection that a plain read shares, and decides when the read tries another.
#
# Quick reads are packed onto few connections even while others are free. They then share a write, a guard and a Sync,
# and wake one backend.

cdef enum:
    MOST_SHARED_BYTES = 4096  # of a request's parameters
    MOST_STALLS = 2  # after so many waits behind a slow read, a read waits for a connection of its own
    MOST_ATTEMPTS = 8

cdef double PATIENCE_TICK = 0.004
cdef double STANDBY_SLICE = 0.1  # how often a read on a standby looks whether that is still in use
cdef double LONGEST_STALL = 2.0  # of a standby's replay, that a long read there sits out


cdef inline Py_ssize_t worth_of_a_write(SharedLend lend) noexcept:
    """How many more reads a newcomer will queue behind to save a write. Behind a pooler a write costs a claim."""
    return MOST_DUE if lend.is_near() else FULL_WRITE if lend.session.cache.shares_names else 4


@cython.final
cdef class ReadGroup:
    """The callers that can share connections with each other: the tasks of one loop, or all threads."""

    cdef object loop, context
    cdef list lends  # this and `waiting` are protected by the lender's guard
    cdef object waiting  # the reads in the pool's queue, each with its waiter
    cdef bint will_send, will_tick

    def __cinit__(self, loop):
        self.loop = loop
        self.context = contextvars.Context()
        self.lends = []
        self.waiting = OrderedDict()

    cdef bint join(self, Lender lender, SharedRead read, double wait, double moment) except -1:
        """Seats the read on a shared connection. False if a free one is better, or none would answer soon enough."""
        cdef SharedLend lend, best = None
        cdef Py_ssize_t load, least = MOST_DUE
        if not self.lends:
            return False
        cdef Policy policy = lender.enter()
        try:
            has_room = policy.has_room()
            for lend in self.lends:
                load = lend.due - (worth_of_a_write(lend) if lend.unsent else 0)
                if load < least and (not has_room or lend.packs(read, moment)) and lend.admits(read, moment):
                    if wait >= lend.patience() and policy.may_share(lend.slot):
                        best, least = lend, load
            if best is None:
                return False
            best.members += 1
            read.lend = best
        finally:
            lender.leave()
        best.seat(read, moment)
        self.send_soon(best, len(best.unsent) >= FULL_WRITE)
        return True

    cdef int open(self, Lender lender, Slot slot, SharedRead read, double moment) except -1:
        """Starts to share a slot that was lent for this read, and seats the group's waiting reads behind it."""
        cdef SharedLend lend
        cdef SharedRead other
        cdef list along = None
        try:
            lend = SharedLend(slot, self.loop)
        except BaseException:
            lender.put_back(slot, None)
            raise
        lend.members, read.lend = 1, lend
        lend.seat(read, moment)
        cdef Policy policy = lender.enter()
        try:
            self.lends.append(lend)
            is_alone = not policy.is_busy()
            if self.waiting:
                along = self.call_along(policy, lend, moment)
        finally:
            lender.leave()
        for other, _ in along or ():
            lend.seat(other, moment)
        self.send_soon(lend, is_alone)
        for _, waiter in along or ():
            (<Signal>(<Waiter>waiter).signal).set()
        return 0

    cdef list call_along(self, Policy policy, SharedLend lend, double moment):
        cdef list along = []
        cdef SharedRead read
        cdef double backlog = lend.backlog
        cdef bint newest_first = policy.is_overloaded(moment)
        while self.waiting and lend.members < MOST_DUE:
            read = next(reversed(self.waiting) if newest_first else iter(self.waiting))
            backlog += read.cost
            if backlog > lend.patience() / 2:
                break
            waiter = self.waiting.pop(read)
            if policy.excuse(waiter):
                along.append((read, waiter))
                lend.members += 1
                read.lend, read.sent_at = lend, moment
        return along

    cdef Slot leave(self, Lender lender, SharedRead read):
        """Takes the read off its connection. The last to leave gives the slot back, which stops what is still running.

        But if the last read was refused, and so needs a lease, it keeps a sound slot, and this returns that slot.
        """
        cdef SharedLend lend = read.lend
        if lend.wire.is_inherited():
            return None
        lend.unseat(read)
        guard_enter(&lender.guard)
        lend.members -= 1
        cdef bint is_last = not lend.members
        if is_last:
            self.lends.remove(lend)
        guard_leave(&lender.guard)
        if not is_last:
            return None
        lend.wire.attendant = None
        lend.sent.clear()
        if read.state == READ_REFUSED and lend.session.fault() is None:
            return lend.slot
        if lend.has_lost_patience:
            lend.slot.waited = 0
        lender.put_back(lend.slot, None)
        return None

    cdef int send_soon(self, SharedLend lend, bint at_once=False) except -1:
        """Among tasks, the requests that are made in one turn of the loop share a write."""
        if self.loop is None or at_once:
            lend.send()
        elif not self.will_send:
            self.loop.call_soon(self._send, context=self.context)
            self.will_send = True
        if self.loop is not None and not self.will_tick and (lend.due > 1 or lend.wire.lifted_timeout):
            self.tick_later()
        return 0

    def _send(self):
        cdef SharedLend lend
        self.will_send = False
        for lend in self.lends.copy():
            if lend.unsent:
                self.send_soon(lend, True)

    cdef int tick_later(self) except -1:
        self.loop.call_later(PATIENCE_TICK, self._tick, context=self.context)
        self.will_tick = True
        return 0

    def _tick(self):
        cdef SharedLend lend
        self.will_tick = False
        if any([lend.due > 1 or lend.wire.lifted_timeout for lend in self.lends]):
            self.tick_later()
        for lend in self.lends.copy():
            if lend.members:
                lend.wake_impatient(now())


cdef inline int consult(Lender lender, Request request, BorrowSettings settings) except -1:
    return request.consult(lender.facts.knowledge, None if settings is None else settings.search_path)


cdef inline bint must_run_alone(Lender lender, Request request) noexcept:
    """Whether the recheck would roll back a tentative run. A standby always runs under READ COMMITTED."""
    return lender.facts.has_old_snapshots and request.profile.guards is not None


cdef bint may_be_shared(Lender lender, Request request, BorrowSettings settings) except -1:
    """The request must have consulted the pool."""
    if request.lacks_targets() or lender.facts.cannot_share or not request.is_plain_read():
        return False
    if request.laziness == LAZY_IN_TRANSACTION and lender.facts.has_old_snapshots:
        return False
    if settings is None:
        return request.params.out.size <= MOST_SHARED_BYTES
    return settings.local_sql is not None and request.params.out.size + settings.params.out.size <= MOST_SHARED_BYTES


cdef bint may_be_read_lazily(Lender lender, Request request, BorrowSettings settings) except -1:
    """Whether any of the pool's connections would answer the read as the borrower's own would, as far as is known."""
    if not lender.has_equal_connections() or not may_be_shared(lender, request, settings):
        return False
    return request.profile.is_portable and not may_name_a_time(request.rows[0])


cdef SharedRead new_read(Lender lender, Request request, BorrowSettings settings, loop, bint is_alone=False):
    cdef SharedRead read = SharedRead.__new__(SharedRead)
    if lender.forks != io.forks:
        lender.start_afresh()
    if lender.groups is None or is_alone:  # it may not share, but still needs no lease
        read.group = ReadGroup(loop)
    else:
        read.group = lender.groups.get(loop) or lender.groups.setdefault(loop, ReadGroup(loop))
    read.request, read.settings = request, settings
    request.place(True, request.laziness)
    read.cost, read.own_cost, read.deadline = request.usage.cost, request.usage.own_cost(), INFINITY
    return read


async def attempt(Lender lender, SharedRead read, double started, double wait, double duration, bint is_retry):
    """Seats the read, and waits until it has an outcome, or its time or its patience is up.

    Returns a slot that is then the caller's, if the read needs a lease and has had a connection to itself.
    """
    cdef double moment = now(), until
    cdef Slot slot = None
    loop = read.group.loop
    try:
        if not read.group.join(lender, read, started + wait - moment, moment):
            if (slot := lender.take_if_ready(moment, False)) is None:
                slot = await lender.obtain(started, wait, loop, is_retry, read, read.standby is None)
                moment = now()
        if slot is not None:
            if not (<Session>slot.session).can_be_shared():
                return slot
            read.group.open(lender, slot, read, moment)
        read.deadline = min(read.deadline, moment + duration)
        while True:
            until = read.deadline if read.standby is None else min(read.deadline, moment + STANDBY_SLICE)
            await read.lend.wait(read, until)
            if read.state > READ_SEATED or has_lost_its_standby(read):
                break
            moment = now()
            if moment >= min(read.deadline, read.sent_at + read.lend.patience()):
                if not read.lend.is_running(read):
                    read.lend.blame_first()
                    break
                if moment >= read.deadline:
                    read.has_timed_out = True
                    break
    except BaseException:
        if read.lend is not None and (slot := read.group.leave(lender, read)) is not None:
            lender.put_back(slot, None)
        raise
    return read.group.leave(lender, read)


cdef bint has_lost_its_standby(SharedRead read) noexcept:
    """Whether it had better not wait: its standby may have frozen, or hold a lock while its replay is paused."""
    cdef Standby standby = read.standby
    if standby is None or read.proof is None or now() < read.sent_at + STANDBY_SLICE:
        return False
    if not standby.is_sound or standby.misses < MOST_MISSES:
        return not standby.is_sound
    return not read.is_proven or now() > standby.advanced_at + LONGEST_STALL


async def call_shared(
    Lender lender, loop, Request request, BorrowSettings settings, double wait, double duration, Want want, into,
    Lease lazy,
):
    """Runs a plain read on a shared connection, and falls back to a connection of its own if it must.

    `duration` is the call's timeout. Time spent behind a slow read counts against `wait`, and not against that. For the
    read of a `lazy` lease, see `Owner.read_lazily`.
    """
    cdef double started = now(), moment, deadline = INFINITY
    cdef SharedRead read
    cdef Slot slot = None
    cdef int attempts = 0, stalls = 0
    cdef bint needs_own_sync = False, may_share = request.execution is None or renew(lender, request, settings, lazy)
    while may_share:
        read = new_read(lender, request, settings, loop, must_run_alone(lender, request))
        read.has_own_sync, read.deadline = needs_own_sync, deadline
        try:
            slot = await attempt(lender, read, started, wait, duration, attempts > 0)
        except BaseException as error:
            if read.lend is not None:
                note_shared_call(lender, read, started, error)
            raise
        if read.lend is None:
            break
        deadline = read.deadline
        if read.state == READ_ANSWERED:
            note_shared_call(lender, read, started, request.exception() if request.failed() else None)
            return request.answer(want, into) if lazy is None else True
        if read.state == READ_LOST:
            request.note_lost()
        if (read.state == READ_LEFT and read.has_timed_out) or not request.may_be_sent_after_loss():
            error = no_answer(read.lend.cause, read.lend.sqlstate, False)
            note_shared_call(lender, read, started, error)
            raise error

        moment = now()
        attempts += 1
        needs_own_sync = read.state == READ_SKIPPED or read.state == READ_LEFT
        if read.state == READ_LEFT:
            stalls += 1
            deadline = INFINITY
        else:  # time on a connection does not count as waiting, and the read may wait a little for another
            started += moment - read.seated_at
            wait = min(max(wait, moment - started + SHORTEST_SWAP_WAIT), deadline - started)
        if read.state == READ_LOST:
            lender.note_lost()
        try:
            may_share = renew(lender, request, settings, lazy)
            may_share &= read.state != READ_REFUSED and stalls < MOST_STALLS and attempts < MOST_ATTEMPTS
        except BaseException:
            if slot is not None:
                lender.put_back(slot, None)
            raise
    if lazy is not None:
        lender.hand_over(lazy, slot or await lender.obtain(started, wait, loop, True, None), wait, loop, started)
        return False
    timeout = None if duration == INFINITY else max(min(duration, deadline - now()), 1e-6)
    return await call_alone(lender, loop, request, wait, timeout, want, into, settings, started, slot)


cdef bint renew(Lender lender, Request request, BorrowSettings settings, Lease lazy) except -1:
    """Readies a read that has been sent, here or to a standby, to be sent again. True if it may still be shared."""
    request.start_again()
    consult(lender, request, settings)
    return (may_be_shared if lazy is None else may_be_read_lazily)(lender, request, settings)


cdef int note_shared_call(Lender lender, SharedRead read, double started, error) except -1:
    """Reports a shared read as one borrow. That waits until now, when it is known which attempt was the last."""
    cdef double seated_at = read.seated_at or read.sent_at, took = now() - seated_at
    note_borrowed(lender, seated_at - started)
    if lender.observers:
        lender.report_query(read.lend.session, read.request, took, error)
    return note_given_back(lender, took, read.request.statement)
