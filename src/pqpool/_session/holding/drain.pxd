cpdef enum DrainState:
    DRAIN_NEW, DRAIN_RUNNING, DRAIN_OVER


@cython.final
cdef class Drain:
    cdef DrainState state
    cdef Guard guard  # protects `state`, `rollbacks` and `signal`
    cdef Session session
    cdef Execution carrier
    cdef Status status  # the transaction status that the drain will leave
    cdef list rollbacks  # of blocks that have been left meanwhile
    cdef bint is_given_back
    cdef Signal signal

    cdef int start(self) except -1
    cdef bint advance(self, DrainState source, DrainState to) except -1
    cdef bint defer(self, tuple rollback, Status status) except -1
    cdef list take_rollbacks(self)
    cdef int rest(self) except -1
    cdef object wait(self, double deadline, loop)
    cdef int hang_up_if_unfit(self) except -1
    cdef int mend_transaction(self) except -1
    cdef int run_in_transaction(self, tuple statements, Role role) except -1
