# What one connection learns on behalf of all in its pool, and what the pool counts of its statements.

@cython.final
cdef class Tally:
    cdef void add(self, Count count) noexcept:
        guard_enter(&self.guard)
        self.counts[<int>count] += 1
        guard_leave(&self.guard)

    cdef void add_statement(self, Execution finished) noexcept:
        guard_enter(&self.guard)
        self.counts[<int>ALL] += 1
        self.counts[<int>PREPARED] += finished.naming != UNNAMED
        self.counts[<int>PLAIN] += finished.skips_reset
        self.counts[<int>SHARED] += finished.is_shared
        guard_leave(&self.guard)

    cdef list read(self):
        return [self.counts[count] for count in range(RESETS + 1)]


@cython.final
cdef class Servers:
    def note_hosts(self, bint has_choice):
        self.has_choice = has_choice

    def note_server(self, Session session, bint prefers_standby):
        self.wants_primary = (self.wants_primary or session.born_writable) and not prefers_standby
        if session.is_standby:
            self.has_standby, self.standby_seen_at = True, now()

    cdef void note_sessions(self, list sessions) noexcept:
        """Given all that serve. A new one may not be among them yet."""
        for session in sessions:
            if session is not None and (<Session>session).is_standby:
                self.standby_seen_at = now()
        self.has_standby &= now() - self.standby_seen_at < 1

    cdef bint may_include_standby(self) noexcept:
        return self.has_standby or self.has_choice


@cython.final
cdef class PoolFacts:
    def __cinit__(self, PoolFacts primarys=None):
        self.is_a_standbys = primarys is not None
        self.knowledge = primarys.knowledge if self.is_a_standbys else Knowledge()
        self.tally, self.servers = Tally(), Servers()
        self.others_settings = {}

    cpdef note_survey(self, survey):
        self.survey = survey

    def note_others_settings(self, found):
        self.others_settings.update(found)

    cdef void note_prepare(self) noexcept:
        self.uses_prepare = True

    cdef void note_unshareable(self) noexcept:
        self.cannot_share = True

    cdef void note_reset_works(self) noexcept:
        self.reset_works = True

    cpdef note_default_isolation(self, bint is_read_committed):
        self.has_old_snapshots = not is_read_committed

    cdef void count_afresh(self, Tally tally) noexcept:
        self.tally = tally
