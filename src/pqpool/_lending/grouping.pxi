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
cdef set running_groups = set()  # a loop keeps only weak references to its tasks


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
    cdef list gathering  # the members of the next group; None if there is none
    cdef Signal turn  # which that group waits for
    cdef Py_ssize_t running, users


cdef bint may_be_grouped(Lender lender, Request request, BorrowSettings settings) except -1:
    """The request must have consulted the pool."""
    if request.statement.verb != INSERT_VERB or not request.is_plain() or not request.profile.can_be_grouped:
        return False
    if not lender.wipes or lender.facts.cannot_share or lender.connector.options.setup or request.lacks_targets():
        return False
    if request.params.out.size > MOST_MEMBER_BYTES or (settings is not None and settings.local_sql is None):
        return False
    return not (request.profile.has_conflict_clause and may_name_a_time(request.rows[0]))


async def call_grouped(
    Lender lender, loop, Request request, BorrowSettings settings, double wait, double duration, Want want, into
):
    cdef double started = now()
    cdef Member member = Member.__new__(Member)
    cdef Lane lane = Lane.__new__(Lane)
    cdef list members = None
    cdef bint leads = False
    timeout = None if duration == INFINITY else duration
    member.request, member.signal = request, Signal(loop)
    lane.key = loop, request.profile, settings and tuple(settings.by_name.items()), wait, duration
    lender.enter()
    try:
        lane = lender.lanes.setdefault(lane.key, lane)
        if lane.users:
            if leads := lane.gathering is None or len(lane.gathering) >= MOST_MEMBERS:
                lane.gathering = []
            members = lane.gathering
            members.append(member)
        lane.users += leads or members is None
        lane.running += members is None
    finally:
        lender.leave()
    if members is None:  # a lone caller waits for nothing
        try:
            return await call_alone(lender, loop, request, wait, timeout, want, into, settings, 0, None)
        finally:
            leave_lane(lender, lane, True)
    try:
        if leads and loop is None:
            await run_group(lender, None, lane, members, settings, wait, duration)
        elif leads:  # in a task of its own, so that a caller who is cancelled leaves the others alone
            work = run_group(lender, loop, lane, members, settings, wait, duration)
            running_groups.add(task := contextvars.Context().run(loop.create_task, work))
            task.add_done_callback(running_groups.discard)
        await member.signal.wait(INFINITY)  # the group has the same deadlines
    finally:
        member.has_left = True
    if not member.is_stored and member.error is None:
        request.start_again()
        return await call_alone(lender, loop, request, wait, timeout, want, into, settings, now(), None)
    if lender.observers:
        lender.report_query(member.session, request, now() - started, member.error)
    if member.error is not None:
        raise member.error
    return request.answer(want, into)


async def run_group(
    Lender lender, loop, Lane lane, list members, BorrowSettings settings, double wait, double duration
):
    """Gives each member its outcome. A member that gets none runs alone."""
    cdef Lease lease = Lease.__new__(Lease)
    cdef Member member
    cdef bint is_running = False
    try:
        lease.settings = ONLY_BRIEF_LOCKS if settings is None else BorrowSettings(with_brief_locks(settings.by_name))
        if lane.running >= MOST_RUNNING:
            lane.turn = turn = Signal(loop)
            await (<Signal>turn).wait(now() + LONGEST_GATHERING * (lane.running >= MOST_RUNNING))
        guard_enter(&lender.guard)
        lane.running, is_running = lane.running + 1, True
        guard_leave(&lender.guard)
        await lender.lend(lease, wait, loop, False)
        stop_gathering(lender, lane, members)
        present = [member for member in members if not (member.has_left or member.signal.is_cancelled())]
        if present and lease.session.can_be_shared():
            await send_group(lender, lease, present, duration)
    except (PoolTimeout, PoolClosed) as error:
        stop_gathering(lender, lane, members)
        for member in members:
            member.error = copy.copy(error)
    finally:
        stop_gathering(lender, lane, members)
        try:
            if lease.owner is not None:
                lease.end(RELEASE_AFTER_ERROR)
        finally:
            leave_lane(lender, lane, is_running)
            for member in members:
                member.signal.set()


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


cdef dict with_brief_locks(dict settings):
    return {name: value for name, value in settings.items() if name.lower() not in BRIEF_LOCKS} | BRIEF_LOCKS


cdef void stop_gathering(Lender lender, Lane lane, list members) noexcept:
    guard_enter(&lender.guard)
    if lane.gathering is members:
        lane.gathering = None
    guard_leave(&lender.guard)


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
