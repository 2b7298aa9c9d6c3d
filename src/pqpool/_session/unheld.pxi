# A connection of the caller's own behind a pooler. It has no borrow to keep a backend for, so each transaction may
# land on another.

@cython.final
cdef class PassingSession(HeldSession):
    """One with settings. Each transaction is a borrow, so that no other client meets them."""

    cdef int rest(self) except -1:
        return self.reset_if_used() if self.is_claimed and not self.in_transaction() else 0

    cdef int rest_after_drain(self) except -1:
        if self.has_hold or self.wire.status == NO_TRANSACTION:
            self.rest()
            self.wire.settle(now() + OWN_DEADLINE, None)
        return 0


@cython.final
cdef class UnheldSession(Session):
    """One that sets nothing on a backend, and so has nothing to undo."""

    cdef int open(self, Py_ssize_t cache_size, double deadline) except -1:
        self.cache = StatementCache(0)
        return 0

    cdef int queue_entry(self, Request request, Place place, list setup) except -1:
        return queue_setup(self, setup) if setup and not request.execution.in_transaction else 0

    cdef int seal_request(self, Request request, bint busy) except -1:
        if not request.execution.stays_in_autocommit:
            steer_to_primary(self.wire)
        return self.wire.seal()

    cdef bint may_follow(self, Request previous, Request following, bint in_transaction) except -1:
        return stays_in_transaction(previous, following) and in_transaction

    cdef bint may_stay(self) noexcept:
        return False
