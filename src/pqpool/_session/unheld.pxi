# A connection of the caller's own behind a pooler. It has no borrow to keep a backend for, so each transaction may
# land on another, and restores the settings there unless it finds its own mark.

@cython.final
cdef class PassingSession(HeldSession):
    """Where the pooler is known to be in transaction mode, each transaction is a borrow, so that no other client meets
    the settings. In session mode that would wipe what the caller has a right to keep.
    """

    cdef int rest(self) except -1:
        return self.reset_if_used() if self.is_claimed and not self.in_transaction() else 0

    cdef int rest_after_drain(self) except -1:
        if self.has_hold or self.wire.status == NO_TRANSACTION:
            self.rest()
            self.wire.settle(now() + OWN_DEADLINE, None)
        return 0


@cython.final
cdef class UnheldSession(Session):
    cdef list claim

    cdef int open(self, Py_ssize_t cache_size, double deadline) except -1:
        self.cache = StatementCache(0)
        self.claim = []
        if self.plan.restore:
            mark = secrets.token_hex(8)
            is_unmarked = f"{plans.MARK} is distinct from '{mark}'"
            restore = plans.as_plpgsql([*self.plan.restore, plans.marking(mark)], is_unmarked)
            self.claim += encoded([plans.BEGIN, "set local statement_timeout = 0", restore, "commit"])
        return 0

    cdef int queue_entry(self, Request request, Place place, list setup) except -1:
        if request.execution.in_transaction:
            return 0
        for sql in self.claim:
            self.wire.queue_sql(sql, CLEANING)
        return queue_setup(self, setup) if setup else 0

    cdef int send_script(self, Request request) except -1:
        cdef list in_front = [] if request.execution.in_transaction else self.claim
        return self.wire.send_script(request.execution, in_front, request.statement.sql, ())

    cdef bint may_follow(self, Request previous, Request following, bint in_transaction) except -1:
        return stays_in_transaction(previous, following) and in_transaction

    cdef bint may_stay(self) noexcept:
        return False
