# A pool's standbys, and whether each is fit for use. routing.pxi sends the reads.
#
# No answer rests on what is known here, as each read carries its own proof. This only spares reads from standbys that
# would delay them.

cdef enum:
    MOST_MISSES = 3  # proofs in a row that fail before a standby counts as behind
    MOST_POSITIONS = 2400

cdef double CHECK_INTERVAL = 0.25, WATCHED_FOR = 60.0  # seconds between checks; and after the latest read that may move
cdef double PROBE_DEADLINE = 0.5, CONNECT_PATIENCE = 2.0
cdef double POSITION_SPACING = 0.05
cdef double WARNS_AGAIN_AFTER = 60.0  # seconds in use, for the same cause
cdef double PRIMARY_RETRY = 10.0
cdef str LAGS = "it lags behind the primary, or its replay is paused", IS_SILENT = "it does not answer"
cdef object REFUSES_THE_USER = re.compile("no password supplied|authentication failed|no such (database|user)")


@cython.final
cdef class Standby:
    cdef Lender lender
    cdef bint is_sound  # it answers, and is a copy of the primary
    cdef int misses
    cdef double reached_at  # it has all that was committed before this time
    cdef double answered_at, advanced_at
    cdef Py_ssize_t active, uses  # reads; under the router's guard
    cdef bint is_being_checked, lagged_at_check
    cdef double checked_at
    cdef Signal first_check
    cdef str warned_of
    cdef double unfit_at

    def __cinit__(self, Lender lender):
        self.lender, self.reached_at = lender, -INFINITY

    cdef bint may_serve(self, double since) noexcept:
        """Whether it is likely to have all that was committed before that time."""
        return self.is_sound and (self.misses < MOST_MISSES or self.reached_at >= since)

    cdef int note_unsound(self, Lender primary, str cause) except -1:
        """Without a `cause`, the next check will find one, or take it back."""
        self.is_sound = False
        return 0 if cause is None else self.warn(primary, cause)

    cdef int warn(self, Lender primary, str cause) except -1:
        is_new = self.warned_of is None or now() - self.unfit_at > WARNS_AGAIN_AFTER
        self.unfit_at = now()
        if is_new or (self.warned_of == LAGS and cause != LAGS):
            self.warned_of = cause
            primary.warnings.standby_unfit(str(self.lender.connector.conninfo), cause)
        return 0

    cdef bint take_proof(self, Lender primary, Request request, position) except -1:
        """Learns from a proof that has run. True if it holds."""
        proof = replication.Proof(*request.answer(FIRST_ROW, None))
        self.answered_at = now()
        if (cause := replication.why_unsound(proof, position)) is not None:
            self.note_unsound(primary, cause)
            return False
        self.is_sound, self.misses = True, 0 if proof.has_come else self.misses + 1
        cdef double reached = position.asked_at if proof.has_come else primary.router.time_reached(proof)
        if proof.has_come or reached > self.reached_at:
            self.advanced_at = self.answered_at
        self.reached_at = max(self.reached_at, reached) if proof.has_come else reached
        return proof.has_come


@cython.final
cdef class Router:
    cdef Guard guard  # protects `fetching`, the positions and the counts
    cdef tuple standbys
    cdef double max_staleness
    cdef tuple custom_settings  # that the reads which have moved may use
    cdef object latest  # position
    cdef list positions, times  # outlines of earlier ones, for reads that may be stale; and when each was asked for
    cdef dict fetching  # for each loop, or None, that has a fetch under way: the signals of those who wait for it
    cdef Py_ssize_t active  # calls that may move, wherever they run
    cdef double wanted_at
    cdef str unfit_primary  # why no read may leave it
    cdef double retry_at

    def __cinit__(self, lenders, double max_staleness):
        self.standbys, self.max_staleness = tuple([Standby(lender) for lender in lenders]), max_staleness
        self.custom_settings, self.positions, self.times, self.fetching = (), [], [], {}
        self.wanted_at = -INFINITY

    cdef Router afresh(self):
        """For the child of a fork."""
        return Router([(<Standby>standby).lender for standby in self.standbys], self.max_staleness)

    cdef int note_position(self, position) except -1:
        cdef double asked_at = position.asked_at
        earlier = next(reversed(self.positions), None)
        is_due = earlier is None or asked_at > earlier.asked_at + POSITION_SPACING
        outline = replication.outline(position, earlier) if is_due else None
        guard_enter(&self.guard)
        try:
            if position.custom_settings is not self.custom_settings or (self.times and asked_at < self.times[-1]):
                return 0
            self.latest, self.unfit_primary = position, None
            if is_due and (not self.times or asked_at > self.times[-1] + POSITION_SPACING):  # or another thread won
                self.positions.append(outline)
                self.times.append(asked_at)
                del self.positions[:-MOST_POSITIONS], self.times[:-MOST_POSITIONS]
        finally:
            guard_leave(&self.guard)
        return 0

    cdef object position_since(self, double since, bint is_whole):
        """One that was asked for at that time or later, or None.

        If an outline will do, it is the oldest, which a standby is likeliest to have.
        """
        guard_enter(&self.guard)
        try:
            at = bisect.bisect_left(self.times, since)
            position = self.positions[at] if at < len(self.times) and not is_whole else self.latest
        finally:
            guard_leave(&self.guard)
        return position if position is not None and position.asked_at >= since else None

    cdef double time_reached(self, proof) except? -1:
        positions = self.positions.copy()
        at = bisect.bisect_left(positions, True, key=partial(is_beyond, proof))
        return positions[at - 1].asked_at if at else -INFINITY

    cdef int watch_settings(self, frozenset names) except -1:
        """Has these custom settings compared from now on. The positions so far do not cover them."""
        guard_enter(&self.guard)
        try:
            if not names.issubset(self.custom_settings):
                self.custom_settings = tuple(names.union(self.custom_settings))
                self.latest, self.positions, self.times = None, [], []
        finally:
            guard_leave(&self.guard)
        return 0

    cdef int note_unfit_primary(self, Lender primary, str cause) except -1:
        earlier, self.unfit_primary, self.retry_at = self.unfit_primary, cause, now() + PRIMARY_RETRY
        if cause != earlier:
            primary.warnings.no_standbys(cause)
        return 0

    cdef double start_checks(self, Lender primary) except? -1:
        """Housekeeping calls this. Returns the seconds until it should again."""
        cdef Standby standby
        if now() > self.wanted_at + WATCHED_FOR or primary.is_closing:
            return INFINITY
        for standby in self.standbys:
            if not standby.is_being_checked and now() >= max(standby.checked_at + CHECK_INTERVAL, self.retry_at):
                standby.is_being_checked = True
                primary.post(standby)
        return CHECK_INTERVAL / 2


def is_beyond(proof, position):
    return not proof.has_reached(position)


async def open_standbys(Lender primary, loop):
    """Waits for the first check of each. One that is down is no error, but one that refuses the user is."""
    cdef Standby standby
    cdef double deadline = now() + 2 * CONNECT_PATIENCE
    for standby in primary.router.standbys:
        standby.first_check, standby.is_being_checked = Signal(loop), True
        primary.post(standby)
    for standby in primary.router.standbys:
        await standby.first_check.wait(deadline)
        if (error := standby.lender.policy.last_failure) is not None and is_misconfigured(error):
            error = copy.copy(error)
            error.args = (f"a standby refuses the pool: {error}",)
            raise error


cdef bint is_misconfigured(error) except -1:
    """libpq and poolers give no SQLSTATE for some of these."""
    sqlstate = getattr(error, "sqlstate", None) or ""
    return sqlstate.startswith(("28", "3D")) or REFUSES_THE_USER.search(str(error)) is not None


async def check_standby(Lender primary, Standby standby):
    """Blocks."""
    cdef Router router = primary.router
    try:
        position = await fetch_since(primary, None, now() - POSITION_SPACING, False, LONGEST_WAIT, FETCH_DEADLINE)
        if position is not None:
            has_come = await probe(primary, standby, position, None, CONNECT_PATIENCE)
            if standby.is_sound and not has_come and standby.misses:
                standby.misses = max(standby.misses, MOST_MISSES * standby.lagged_at_check)
                if standby.lagged_at_check and standby.reached_at < now() - router.max_staleness:
                    standby.warn(primary, LAGS)
            standby.lagged_at_check = standby.is_sound and standby.misses > 0
    except PoolTimeout as error:
        if error.__cause__ is not None or not try_new_connection(standby):
            standby.note_unsound(primary, str(error.__cause__ or IS_SILENT))
    except PoolClosed:
        pass
    finally:
        standby.checked_at, standby.is_being_checked = now(), False
        if standby.first_check is not None:
            standby.first_check.set()


cdef bint try_new_connection(Standby standby) except -1:
    """For one that has had no free connection. Blocks. They may all be busy with long reads, or it may have frozen."""
    cdef Lender lender = standby.lender
    cdef Attempt attempt = Attempt(now())
    if lender.policy.lent < lender.policy.size or now() - standby.answered_at < CONNECT_PATIENCE:
        return now() - standby.answered_at < CONNECT_PATIENCE
    try:
        (<Session>within(CONNECT_PATIENCE, lender.connector.connect, attempt, lender.facts)).wire.close()
    except ConnectError as error:
        return error.sqlstate is not None  # such as that there are too many connections
    except TimeoutError:
        return False
    finally:
        attempt.abandoned = True
    standby.answered_at = now()
    return True


async def probe(Lender primary, Standby standby, position, loop, double wait):
    """Runs the proof by itself. True if it holds."""
    cdef Request proof = own_read(replication.PROOF, position.proof_parameters())
    cdef SharedRead read = new_read(standby.lender, proof, None, loop)
    read.has_own_sync, read.standby = True, standby
    if not await attempt_own(standby.lender, read, wait, PROBE_DEADLINE):
        if standby.lender.facts.cannot_share:
            standby.note_unsound(primary, "its pooler keeps no prepared statements, or the pool has a `setup` there")
        elif read.has_timed_out or read.state == READ_LOST:
            standby.note_unsound(primary, IS_SILENT if read.has_timed_out else None)
        return False
    if proof.failed():
        standby.note_unsound(primary, f"it cannot be checked: {proof.exception()}")
        return False
    return standby.take_proof(primary, proof, position)
