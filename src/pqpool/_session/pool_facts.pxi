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
cdef class PoolFacts:
    def __cinit__(self):
        self.knowledge, self.tally = Knowledge(), Tally()
        self.others_settings = {}
        self.isolation_differed_at = -INFINITY

    cpdef note_survey(self, survey):
        self.survey = survey

    def note_others_settings(self, found):
        self.others_settings.update(found)

    def note_hosts(self, bint may_reach_standby):
        self.may_reach_standby = may_reach_standby

    def note_server(self, Session session, bint prefers_standby):
        self.wants_primary = (self.wants_primary or session.born_writable) and not prefers_standby
        self.has_standby |= session.is_standby

    cdef void note_standbys(self, bint has_standby) noexcept:
        self.has_standby = has_standby

    cdef void note_prepare(self) noexcept:
        self.uses_prepare = True

    cdef void note_unshareable(self) noexcept:
        self.cannot_share = True

    cdef void note_reset_works(self) noexcept:
        self.reset_works = True

    cdef void note_other_isolation(self) noexcept:
        self.isolation_differed_at = now()

    cdef void count_afresh(self, Tally tally) noexcept:
        self.tally = tally
