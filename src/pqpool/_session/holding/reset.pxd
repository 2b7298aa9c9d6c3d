@cython.final
cdef class Reset:
    cdef tuple steps, names, restore
    cdef bytes begin, commit
    cdef bint has_fence
    cdef bint unlistens
    cdef bytes stash, put_back  # see `Plan`
    cdef bytes deallocate  # None unless it wipes the session
    cdef bytes look, look_name  # the unlock step with the look for a changed function; None if there is none
    cdef tuple decoys  # names that no function has, which the look uses in turn
    cdef int turn
    cdef int unlock_step  # -1 if there is none
    cdef int fence
    cdef bint is_prepared
    cdef Params seed
    cdef uint64_t random

    cdef void forget_prepared(self) noexcept
    cdef int queue_prepare(self, Wire wire) except -1
    cdef int queue_begin(self, Wire wire, Role role) except -1
    cdef int queue_commit(self, Wire wire, Role role) except -1
    cdef Py_ssize_t queue(self, Wire wire, int chores, bint fenced, bint is_claim=*, bytes last=*) except -1
    cdef void turn_fence(self) noexcept
    cdef int queue_unlock(self, Wire wire, bint looks) except -1
    cdef int queue_fence(self, Wire wire) except -1
