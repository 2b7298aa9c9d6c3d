cdef enum Standing:  # of an execution in its borrow
    FIRST
    BEHIND_FIRST  # it is sent before the first has been answered
    WITHIN

cdef enum Effect:  # of an execution, if all of it runs
    NO_EFFECT  # it is a plain read, or else its guard refuses it
    DESCRIBES
    MAY_WRITE  # it may write, but commits nothing
    COMMITS

cdef enum Sequel:  # what becomes of a pooler's backend after an execution that succeeds
    STAYS  # in the caller's transaction, if there is one
    HOLDS, LETS_GO

cdef enum Past:  # what an execution has done, if a migration came too late for its guard
    NOTHING_IN_DOUBT
    MAY_HAVE_ACTED  # in a way that its rollback has not undone, as by dblink
    MAY_HAVE_COMMITTED

cdef struct Decision:  # how an execution treats its statement; see deciding.pxi
    Naming naming
    Effect effect
    Check check
    bint skips_reset  # it counts as plain, so it leaves the session clean
    bint relies_on_profile
    bint is_rechecked  # behind it, or behind its last twin
    bint is_tentative  # a recheck that fails rolls it back
    bint runs_unknown_code, discards_plans
    bint binary


cdef class SessionExchange(Exchange):  # only execution.pxi writes these fields
    cdef Session session  # until it has finished
    cdef bint resets  # a reset is part of it
    cdef Py_ssize_t repeatable_before  # a reset that is cancelled before this command can be run again
    cdef bint turns_fence
    cdef int chores  # that its reset does for `Residue`

    cdef void note_reset(self, Py_ssize_t repeatable_before, bint turns_fence, int chores) noexcept


@cython.final
cdef class Execution(SessionExchange):  # only execution.pxi writes these fields
    # It also sets up Exchange's `mode`, `is_call`, `keeps_each`, `columns`, `promised` and `own_text` for _wire/.
    # Where it stands, which is fixed when it is made
    cdef Statement statement
    cdef Standing standing
    cdef Scope scope
    cdef Link link, follows  # how it is joined to the next execution, and how the previous one is joined to it
    cdef list setup, leading
    cdef bint is_ours
    cdef bint is_counted, is_shared  # for the statistics
    cdef bint is_first_twin, is_last_twin  # among the callers' requests under its Sync. One that has no twin is both
    cdef bint is_followed  # in its write, by other callers' reads than its twins; `note_followed` sets it
    cdef BorrowSettings inherited_settings  # that the twin before it has made for their transaction
    # What has been decided: `new_execution`, `use_entry`, `carry`, `adopt`, `follow` and `end_with`
    cdef Entry entry
    cdef bytes types  # of the first row's parameters
    cdef PlanQuestion plan_question  # that rides with it
    cdef Naming naming
    cdef Effect effect  # `distrust` assumes the worst of it
    cdef Check check
    cdef bint skips_reset, discards_plans, is_rechecked, is_tentative
    cdef Profile profile  # the one that it relies on, if any
    cdef Recipe recipe
    cdef BorrowSettings local_settings
    cdef Sequel sequel
    cdef bint is_backed_up  # behind a pooler: another exchange follows, to keep the backend if this one fails
    # If its time is watched: when it was sent, and its values
    cdef double sent_at
    cdef Params params
    cdef BorrowSettings settings
    # How far it has been queued: `new_execution`, `adopt`, `follow`, `take_step`, `take_row`, `bind_as` and `note_*`
    cdef unsigned int steps_due
    cdef Py_ssize_t next_row
    cdef bytes name  # the prepared name to bind
    cdef bint binary
    cdef list stamps  # of its guard, if that is sent
    cdef list parses  # an (entry, name, position) for each named Parse in it
    # What has come of it: `note_spoilt`
    cdef bint is_spoilt  # it has run behind another caller's read that may have changed the session

    cdef void note_followed(self, bint is_followed) noexcept
    cdef void use_entry(self, Entry entry, bytes types) noexcept
    cdef void carry(self, PlanQuestion question) noexcept
    cdef void adopt(self, Decision decision, Request request) noexcept
    cdef void follow(self, Recipe recipe) noexcept
    cdef void end_with(self, Sequel sequel, bint is_backed_up=*) noexcept
    cdef bint has_step(self, Step step) noexcept
    cdef Step next_step(self) noexcept
    cdef void take_step(self, Step step) noexcept
    cdef void take_row(self) noexcept
    cdef void bind_as(self, bytes name) noexcept
    cdef void note_stamps(self, list stamps) noexcept
    cdef int note_proven(self, long long stamp, Py_ssize_t most) except -1
    cdef void note_prefix(self, bytes prefix) noexcept
    cdef int note_parse(self, Entry entry) except -1
    cdef bint is_whole_transaction(self) noexcept
    cdef bytes recheck(self)
    cdef bint has_default_isolation(self) except -1
    cdef void note_spoilt(self) noexcept
    cdef bint may_have_run_new_code(self) noexcept
    cdef Past past(self) except? NOTHING_IN_DOUBT
    cdef bint was_rolled_back_for(self, str cause) except -1
    cdef bint is_stale(self) except -1
    cdef bint lacked_name(self) except -1
    cdef bint was_refused_settings(self) noexcept
    cdef bint stopped_followers(self) noexcept
