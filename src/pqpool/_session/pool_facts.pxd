cdef enum Count:  # in the order of `_stats.STATEMENT_KINDS`, and then the resets
    ALL, PREPARED, PLAIN, SHARED, REFUSALS, GROUPED, ON_A_STANDBY, FALLBACKS, RESETS


@cython.final
cdef class Tally:
    cdef Guard guard
    cdef unsigned long long[9] counts

    cdef void add(self, Count count) noexcept
    cdef void add_statement(self, Execution finished) noexcept
    cdef list read(self)


@cython.final
cdef class Servers:  # the kinds of server that one conninfo leads to
    cdef bint has_choice  # it has several hosts, and does not ask for the primary
    cdef double standby_seen_at  # when a connection to a standby was last known to be open
    cdef bint has_standby
    cdef bint wants_primary  # some connection has reached a server that takes writes

    cdef void note_sessions(self, list sessions) noexcept
    cdef bint may_include_standby(self) noexcept


@cython.final
cdef class PoolFacts:  # only pool_facts.pxi writes these fields
    cdef readonly Knowledge knowledge
    cdef Tally tally
    cdef readonly object survey  # of the functions, for new connections; None if they have to take one
    cdef bint uses_prepare  # a borrower has run SQL's PREPARE, so a pooler's other clients may do that too
    cdef readonly dict others_settings  # the settings that other clients have left on a pooler's backends
    cdef bint cannot_share  # some connection of the pool cannot be shared among reads
    cdef readonly bint reset_works  # the reset has been tried, and has run
    cdef readonly Servers servers
    cdef readonly bint is_a_standbys  # it is for one of a pool's `standbys`, and shares the primary's knowledge
    cdef bint has_old_snapshots  # the default isolation level was last seen not to be READ COMMITTED

    cpdef note_survey(self, survey)
    cdef void note_prepare(self) noexcept
    cdef void note_unshareable(self) noexcept
    cdef void note_reset_works(self) noexcept
    cpdef note_default_isolation(self, bint is_read_committed)
    cdef void count_afresh(self, Tally tally) noexcept
