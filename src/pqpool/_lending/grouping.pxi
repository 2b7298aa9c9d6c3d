# Grouped inserts: calls of one plain INSERT that wait together share a transaction, and so a flush of the WAL.
#
# A group runs on an ordinary lease, as twins under one Sync. After any error of the server's none of it is stored, and
# each member runs alone. If its outcome is unknown, so is that of each member, and none is sent again.

cdef enum:
    MOST_MEMBERS = 128
    MOST_MEMBER_BYTES = 65536  # of parameters
    MOST_RUNNING = 2  # groups of one statement. While they run, the next one grows

cdef double LONGEST_GATHERING = 0.01  # seconds; what is running may be waiting for a lock
cdef dict BRIEF_LOCKS = {"lock_timeout": "10ms"}  # also ends a deadlock between two groups
cdef BorrowSettings ONLY_BRIEF_LOCKS = BorrowSettings(BRIEF_LOCKS)
cdef double LONGEST_MEMBER = 0.1  # seconds, for callers with a timeout


@cython.final
cdef class Member:
    cdef Request request
    cdef Signal signal  # set once its group is over
    cdef bint has_left, is_stored
    cdef object error  # if its group's outcome is unknown
    cdef Session session


@cython.final
cdef class Lane:
    """The calls that may be grouped with each other. The lender's guard protects it."""

    cdef tuple key
    cdef Group gathering  # the next group; None if there is none
    cdef Signal turn  # which that group waits for
    cdef Py_ssize_t running, users


@cython.final
cdef class Group:
    cdef Lender lender
    cdef Lane lane
    cdef list members
    cdef object task  # None among threads, where the first member runs the group
    cdef Py_ssize_t cancelled  # members
    cdef bint is_running, is_over

    def __cinit__(self, Lender lender, Lane lane):
        self.lender, self.lane, self.members = lender, lane, []

    cdef void stop_gathering(self) noexcept:
        guard_enter(&self.lender.guard)
        if self.lane.gathering is self:
            self.lane.gathering = None
        guard_leave(&self.lender.guard)

    cdef int note_cancelled_member(self) except -1:
        """Once nobody waits for the group, it is stopped, as a lone insert would be."""
        self.cancelled += 1
        if self.cancelled == len(self.members) and self.task is not None and not self.task.get_loop().is_closed():
            self.stop_gathering()
            self.task.cancel()
        return 0

    def end(self, task=None):
        """Its task calls this too when it is done, since one that is cancelled at once runs none of its code."""
        cdef Member member
        if self.is_over:
            return
        self.is_over, self.task = True, None
        self.stop_gathering()
        try:
            leave_lane(self.lender, self.lane, self.is_running)
        finally:
            for member in self.members:
                member.signal.set()


cdef bint may_be_grouped(Lender lender, Request request, BorrowSettings settings) except -1:
    """The request must have consulted the pool."""
    if request.statement.verb != INSERT_VERB or not request.is_plain() or not request.profile.can_be_grouped:
        return False
    if not lender.wipes or lender.facts.cannot_share or lender.connector.options.setup or request.lacks_targets():
        return False
    if request.params.out.size > MOST_MEMBER_BYTES or (settings is not None and settings.local_sql is None):
        return False
    if request.profile.has_conflict_clause and may_name_a_time(request.rows[0]):
        return False
    return not must_run_alone(lender, request)


async def call_grouped(
    Lender lender, loop, Request request, BorrowSettings settings, double wait, double duration, Want want, into
):
    cdef double started = now()
    cdef Member member = Member.__new__(Member)
    cdef Lane lane = Lane.__new__(Lane)
    cdef Group group = None
    cdef bint leads = False
    timeout = None if duration == INFINITY else duration
    member.request, member.signal = request, Signal(loop)
    lane.key = loop, request.profile, settings and tuple(settings.by_name.items()), wait, duration
    lender.enter()
    try:
        lane = lender.lanes.setdefault(lane.key, lane)
        if lane.users:
            if leads := lane.gathering is None or len(lane.gathering.members) >= MOST_MEMBERS:
                lane.gathering = Group(lender, lane)
            group = lane.gathering
            group.members.append(member)
        lane.users += leads or group is None
        lane.running += group is None
    finally:
        lender.leave()
    if group is None:  # a lone caller waits for nothing
        try:
            return await call_alone(lender, loop, request, wait, timeout, want, into, settings, 0, None)
        finally:
            leave_lane(lender, lane, True)
    lender.keep_open_for(request)
    try:
        if leads and loop is None:
            await run_group(group, None, settings, wait, duration)
        elif leads:  # in a task of its own, so that a caller who is cancelled leaves the others alone
            group.task = contextvars.Context().run(loop.create_task, run_group(group, loop, settings, wait, duration))
            group.task.add_done_callback(group.end)
        try:
            await member.signal.wait(INFINITY)  # the group has the same deadlines
        except BaseException:
            group.note_cancelled_member()
            raise
        if not member.is_stored and member.error is None:
            started = started if request.execution is None else now()  # one that was not sent has been waiting so far
            request.start_again()
            return await call_alone(lender, loop, request, wait, timeout, want, into, settings, started, None)
    finally:
        member.has_left = True
        lender.stop_keeping_open_for(request)
    if lender.observers and member.session is not None:
        lender.report_query(member.session, request, now() - started, member.error)
    if member.error is not None:
        raise member.error
    return request.answer(want, into)


async def run_group(Group group, loop, BorrowSettings settings, double wait, double duration):
    """Gives each member its outcome. A member that gets none runs alone."""
    cdef Lender lender = group.lender
    cdef Lane lane = group.lane
    cdef Lease lease = Lease.__new__(Lease)
    cdef Member member
    try:
        lease.settings = settings_of_a_group(settings, duration)
        if lane.running >= MOST_RUNNING:
            lane.turn = turn = Signal(loop)
            await (<Signal>turn).wait(now() + LONGEST_GATHERING * (lane.running >= MOST_RUNNING))
        guard_enter(&lender.guard)
        lane.running, group.is_running = lane.running + 1, True
        guard_leave(&lender.guard)
        await lender.lend(lease, wait, loop, False)
        group.stop_gathering()
        present = [member for member in group.members if not (member.has_left or member.signal.is_cancelled())]
        if present and lease.session.can_be_shared():
            await send_group(lender, lease, present, duration)
    except (PoolTimeout, PoolClosed) as error:
        (<Member>group.members[0]).error = error  # the others came later, and may have time left
    finally:
        group.stop_gathering()
        try:
            if lease.owner is not None:
                lease.end(RELEASE_AFTER_ERROR)
        finally:
            group.end()


async def send_group(Lender lender, Lease lease, list members, double duration):
    cdef Member member, first = members[0]
    cdef Session session = lease.session
    cdef list requests = [member.request for member in members]
    try:
        is_stored = await run_as_twins(lease, requests, duration)
    except BaseException as error:
        if first.request.execution is not None:
            for member in members:
                member.session, member.error = session, unknown_commit(error)
        if not isinstance(error, Exception):
            raise
        return
    for member in members:
        # If its guard has refused it, the first has been sent again by itself.
        member.session, member.is_stored = session, is_stored or has_run_by_itself(member.request)
        if is_stored and len(members) > 1:
            lender.facts.tally.add(GROUPED)


cdef bint has_run_by_itself(Request request) noexcept:
    cdef Execution execution = request.execution
    return request.is_done() and not request.failed() and execution.link == LAST and execution.follows == LAST


cdef object unknown_commit(cause):
    """An error for one member, as exceptions must not be shared among callers."""
    if isinstance(cause, CommitUnknown):
        return copy.copy(cause)
    error = CommitUnknown(f"its group has met {type(cause).__name__}, and may or may not have been committed")
    error.__cause__ = cause
    return error


cdef BorrowSettings settings_of_a_group(BorrowSettings settings, double duration):
    """The server must stop a slow member before the group's time is up, which would leave every outcome unknown."""
    cdef dict limits = BRIEF_LOCKS
    if duration != INFINITY:
        limits = limits | {"statement_timeout": 1 + int(1000 * min(duration / 4, LONGEST_MEMBER))}
    elif settings is None:
        return ONLY_BRIEF_LOCKS
    given = {} if settings is None else settings.by_name
    return BorrowSettings({name: value for name, value in given.items() if name.lower() not in limits} | limits)


cdef int leave_lane(Lender lender, Lane lane, bint was_running) except -1:
    cdef Signal turn = None
    guard_enter(&lender.guard)
    try:
        lane.running, lane.users = lane.running - was_running, lane.users - 1
        turn, lane.turn = lane.turn, None
        if not lane.users and lender.lanes.get(lane.key) is lane:
            del lender.lanes[lane.key]
    finally:
        guard_leave(&lender.guard)
    return 0 if turn is None else turn.set()
