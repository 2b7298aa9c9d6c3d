# Sends plain reads to standbys. _catalog/replication.py has the checks that keep their answers right.
#
# Each server has a lender, and all share what the pool knows of statements, since a standby has the same catalog. In
# any doubt the read runs on the primary, so a standby's errors reach no caller.

cdef enum:
    COSTLY_RUNS = 3  # in a row, before a read is worth a fetch of its own

cdef double COSTLY = 0.0004, LONG = 0.005  # seconds. A long read is not begun before its proof is known to hold
# A cheaper read moves if the calls that are under way would take the primary CROWDED. They then share their fetches,
# and wait no longer for a standby's replay than they would for each other. A CHEAP one costs less than its checks.
cdef double CROWDED = 0.002, CHEAP = 0.0001
cdef double LONGEST_WAIT = 0.25  # for a connection, to fetch on or to a standby
cdef double FETCH_DEADLINE = 1.0
cdef double LONGEST_HOLD = 0.05  # of an answer, until the primary shows what the standby has


cdef bint may_be_routed(Lender lender, Request request, BorrowSettings settings) except -1:
    """The request must have consulted the pool."""
    if lender.router is None or not may_be_shared(lender, request, settings):
        return False
    return request.profile.custom_settings is not None and not may_name_a_time(request.rows[0])


cdef double oldest_allowed(Router router, double max_staleness) noexcept:
    """What `call_routed` takes as `since`. A negative `max_staleness` stands for the pool's."""
    max_staleness = router.max_staleness if max_staleness < 0 else max_staleness
    return now() - max_staleness if max_staleness else INFINITY


async def call_routed(
    Lender lender, loop, Request request, BorrowSettings settings, double wait, double duration, Want want, into,
    Lease lazy, double since,
):
    """As `call_shared`. The answer must show all that was committed before the time `since`; INFINITY means now."""
    if lender.forks != io.forks:
        lender.start_afresh()
    cdef Router router = lender.router
    cdef double started = now()
    cdef SharedRead read = None
    if started > router.wanted_at + WATCHED_FOR:
        router.wanted_at = started
        lender.post(None)  # so that the checks begin
    router.wanted_at = started
    count_active(router, None, 1)
    cdef bint is_strict = since == INFINITY, moves = True
    if is_strict:
        moves = pays_to_move(router, request.usage)
        request.usage.plan_samples(moves, router.active)
        moves = moves and (request.usage.least_cost > LONG or not request.usage.is_in_sample())
    try:
        if moves:
            lender.keep_open_for(request)  # which may yet need the primary
            read = await try_standby(lender, loop, request, settings, min(since, started), is_strict, wait, duration)
        if read is None:
            return await call_shared(lender, loop, request, settings, wait, duration, want, into, lazy)
    finally:
        count_active(router, None, -1)
        if moves:
            lender.stop_keeping_open_for(request)
    lender.facts.tally.add_statement(request.execution)
    lender.facts.tally.add(ON_A_STANDBY)
    note_shared_call(lender, read, started, None)
    return request.answer(want, into) if lazy is None else True


cdef bint pays_to_move(Router router, Usage usage) noexcept:
    cdef bint is_crowded = router.active > 1 and router.active * usage.least_cost >= CROWDED
    return usage.least_cost >= CHEAP and (usage.costly_runs >= COSTLY_RUNS or is_crowded)


cdef void count_active(Router router, Standby standby, int change) noexcept:
    guard_enter(&router.guard)
    if standby is None:
        router.active += change
    else:
        standby.active, standby.uses = standby.active + change, standby.uses + 1
    guard_leave(&router.guard)


cdef Standby best_standby(Router router, double since):
    cdef Standby standby, best = None
    for standby in router.standbys:
        if standby.may_serve(since) and (best is None or (standby.active, standby.uses) < (best.active, best.uses)):
            best = standby
    return best


async def try_standby(
    Lender lender, loop, Request request, BorrowSettings settings, double since, bint is_strict, double wait,
    double duration,
):
    """The read, if a standby has answered it and the answer may be used."""
    cdef Router router = lender.router
    cdef Laziness laziness = request.laziness
    cdef SharedRead read = None
    if best_standby(router, since) is None or not lender.has_equal_connections():
        return None
    router.watch_settings(request.profile.custom_settings)
    wait = min(wait, LONGEST_WAIT)
    position = await fetch_since(lender, loop, since, is_strict, wait, duration)
    cdef Standby standby = best_standby(router, since)
    if position is None or standby is None:
        return None
    if laziness == LAZY_IN_TRANSACTION and position.isolation != "read committed":
        return None
    request.place(True, MOVED)
    count_active(router, standby, 1)
    try:
        read = await read_on(lender, standby, loop, request, settings, position, is_strict, wait, duration)
    except (PoolTimeout, PoolClosed) as error:
        if error.__cause__ is not None:
            standby.note_unsound(lender, str(error.__cause__))
    finally:
        count_active(router, standby, -1)
    if read is not None:
        if not is_strict or await wait_for_ends(lender, loop, read.witness.answer(FIRST_VALUE, None), wait, duration):
            return read
    if request.execution is not None:
        lender.facts.tally.add(FALLBACKS)
    request.place(True, laziness)
    return None


async def read_on(
    Lender primary, Standby standby, loop, Request request, BorrowSettings settings, position, bint is_strict,
    double wait, double duration,
):
    """The read, if it has succeeded and its proof holds."""
    cdef SharedRead read
    cdef bint is_proven = request.usage.cost > LONG
    if is_proven and not await probe(primary, standby, position, loop, wait):
        return None
    for stalls in range(MOST_STALLS):
        read = new_read(standby.lender, request, settings, loop)
        read.standby, read.position, read.has_own_sync, read.is_proven = standby, position, stalls > 0, is_proven
        read.proof = own_read(replication.PROOF, position.proof_parameters())
        read.witness = own_read(replication.WITNESS, position.witness_parameters()) if is_strict else None
        await attempt_own(standby.lender, read, wait, duration)
        if read.state not in (READ_LEFT, READ_SKIPPED) or read.has_timed_out or not standby.may_serve(INFINITY):
            break
    if read.state == READ_LOST:
        standby.note_unsound(primary, None)
    if not has_succeeded(read.proof) or not standby.take_proof(primary, read.proof, position):
        return None
    is_witnessed = read.witness is None or has_succeeded(read.witness)
    return read if read.state == READ_ANSWERED and not request.failed() and is_witnessed else None


cdef bint has_succeeded(Request request) noexcept:
    cdef Execution execution = request.execution
    return request.is_done() and execution.outcome == SUCCEEDED and execution.columns is not None


async def attempt_own(Lender lender, SharedRead read, double wait, double duration):
    """One attempt, with no fallback. True if the server has answered."""
    if (slot := await attempt(lender, read, now(), wait, duration, False)) is not None:
        lender.put_back(slot, None)
    if read.state == READ_LOST:
        lender.note_lost()
    return read.state == READ_ANSWERED


async def wait_for_ends(Lender lender, loop, committed, double wait, double duration):
    """Waits a little until these transactions have ended on the primary. With None, there were too many to list."""
    cdef double deadline = now() + LONGEST_HOLD, pause = 0
    position = lender.router.latest
    while committed and not (position is not None and position.shows(committed)):
        if now() >= deadline:
            return False
        await Signal(loop).wait(now() + pause)
        if (position := await fetch_since(lender, loop, now(), True, wait, duration)) is None:
            return False
        pause = 2 * pause or 0.001
    return committed is not None


async def fetch_since(Lender lender, loop, double since, bint is_whole, double wait, double duration):
    """A position that was asked for at that time or later; None if there is none to be had.

    One fetch at a time is under way for each loop, and one for all threads. The next serves all who came meanwhile.
    """
    cdef Router router = lender.router
    cdef Signal signal
    cdef list waiting
    duration = min(duration, FETCH_DEADLINE)
    cdef double deadline = now() + wait + duration
    while (position := router.position_since(since, is_whole)) is None and router.retry_at <= now() < deadline:
        signal = Signal(loop)
        guard_enter(&router.guard)
        try:
            waiting = router.fetching.setdefault(loop, [])
            waiting.append(signal)
        finally:
            guard_leave(&router.guard)
        if waiting[0] is not signal:
            await signal.wait(deadline)
            continue
        try:
            return await fetch(lender, loop, wait, duration)
        finally:
            guard_enter(&router.guard)
            router.fetching.pop(loop, None)
            guard_leave(&router.guard)
            for signal in waiting[1:]:
                signal.set()
    return position


async def fetch(Lender lender, loop, double wait, double duration):
    cdef Router router = lender.router
    cdef tuple names = router.custom_settings
    cdef double asked_at = now()
    cdef SharedRead read = new_read(lender, own_read(replication.FETCH, (replication.as_array(names),)), None, loop)
    try:
        is_answered = await attempt_own(lender, read, wait, duration)
    except (PoolTimeout, PoolClosed):
        return None
    if lender.facts.cannot_share:
        found = "the primary's pooler keeps no prepared statements, or the pool has a `setup` there"
    elif not is_answered or (read.request.failed() and read.execution.was_interrupted()):
        return None
    elif read.request.failed():
        found = f"the primary cannot tell its position in the WAL: {read.request.exception()}"
    else:
        found = replication.position_from(read.request.answer(FIRST_ROW, None), asked_at, names)
    if isinstance(found, str):
        router.note_unfit_primary(lender, found)
        return None
    router.note_position(found)
    return found
