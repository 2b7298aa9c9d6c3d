cdef enum Chore:  # what a reset does beside its usual steps, as bits
    LOOK = 1  # for a changed function
    DEALLOCATE = 2  # the statements that SQL's PREPARE has left


@cython.final
cdef class Residue:
    cdef bint is_watched  # the session is wiped after each borrow
    cdef bint has_doubtful, may_prepare  # see `Survey`
    cdef bint has_other_users  # other clients, or the pool's `setup`, run functions between two borrows
    cdef int chores  # for the next reset
    cdef int standing_chores  # for every reset, because of the pool's `setup`
    cdef object planned_for  # whom the doubtful plans on the backend may serve; None if there are none
    cdef bint may_be_others  # there may be plans that we know nothing of
    cdef object token  # stands for the current borrow, whose settings are unknown
    cdef bint has_planned  # the current borrow may have made a plan that holds a value

    cdef void start_borrow(self) noexcept
    cdef bint is_wary(self) noexcept
    cdef object user_of(self, Session session, Profile profile, bint runs_unknown_code)
    cdef bint must_discard(self, user) except -1
    cdef int note_run(self, Session session, Execution execution, bint runs_unknown_code) except -1
    cdef void note_unknown_code(self) noexcept
    cdef void note_refused_bodies(self) noexcept
    cdef int take_chores(self) noexcept
    cdef void learn(self, SessionExchange finished) noexcept
