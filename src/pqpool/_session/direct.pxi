# A session whose backend is its own for life.

@cython.final
cdef class DirectSession(Session):
    cdef int open(self, Py_ssize_t cache_size, double deadline) except -1:
        self.cache = StatementCache(cache_size)
        if self.plan.steps:
            restore = self.plan.restore if self.plan.wipes else ()
            self.reset = Reset(self.plan, self.facts.knowledge, restore, b"pqpool_")
            self.try_reset(deadline)
        return 0

    cdef int queue_entry(self, Request request, Place place, list setup) except -1:
        # Even behind a reset that is known to have run: if the backend is dying, this shows that nothing else ran.
        # An inert statement needs no such proof to be sent again.
        if place.behind_reset and self.reset is not None and not request.execution.in_transaction:
            if self.state != SESSION_CLEAN or not request.execution.is_inert:
                self.reset.queue_fence(self.wire)
        return queue_setup(self, setup) if setup and request.execution.is_first else 0

    cdef int seal_request(self, Request request, bint busy) except -1:
        kind = request.statement.kind
        if not request.last or self.reset is None or (kind != QUERY and kind != COMMIT):
            return self.wire.seal()
        if self.state != SESSION_DIRTY or wants_learning(self, request):  # which belongs in front of the reset
            return self.wire.seal()
        # Under one Sync the reset costs each side one write less. But the caller then gets both answers together,
        # so it is only for a reset that is sure to be quick.
        if not busy or self.has_temp or self.reset.restore or self.must_deallocate():
            self.wire.seal()
            return self.queue_reset(False)
        if kind != COMMIT or not request.execution.in_transaction:
            self.reset.queue_begin(self.wire, TRAILING)
            self.reset.queue_commit(self.wire, TRAILING)
        self.add_reset(request.execution, False)
        return self.wire.seal()
