# A session whose backend is its own for life.

@cython.final
cdef class DirectSession(Session):
    cdef int open(self, double deadline) except -1:
        if not self.plan.steps:
            return 0
        self.reset = Reset(self.plan, self.facts, self.plan.restore if self.plan.wipes else (), b"pqpool_")
        return self.try_reset(deadline)

    cdef int queue_entry(self, Request request) except -1:
        cdef Execution execution = request.execution
        if self.reset is None or execution.standing == WITHIN or execution.scope == LATER:
            return 0
        # Even behind a reset that is known to have run: if the backend is dying, this shows that nothing else ran.
        # A plain read needs no such proof to be sent again, and twins share one.
        is_due = self.state != SESSION_CLEAN and execution.follows != TWINNED
        return self.reset.queue_fence(self.wire) if is_due else 0

    cdef int seal_request(self, Request request, bint busy) except -1:
        kind = request.statement.kind
        if not request.last or self.reset is None or self.state != SESSION_DIRTY or (kind != QUERY and kind != COMMIT):
            return self.wire.seal()
        # Under one Sync the reset costs each side one write less. But the caller then gets both answers together,
        # so it is only for a reset that is sure to be quick.
        if not busy or self.has_temp or self.reset.restore or self.must_deallocate() or self.must_watch_functions():
            self.wire.seal()
            return self.queue_reset(False)
        if kind != COMMIT or request.execution.scope != LATER:
            self.reset.queue_begin(self.wire, TRAILING)
            self.reset.queue_commit(self.wire, TRAILING)
        self.add_reset(request.execution, False)
        return self.wire.seal()
