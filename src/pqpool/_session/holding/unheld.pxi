# A connection outside a pool, behind a pooler. It has no borrow to keep a backend for, so each transaction may land on
# another one.

@cython.final
cdef class PassingSession(HeldSession):
    """A connection that has settings. It treats each transaction as a borrow, so that no other client sees them."""

    cdef SessionExchange reading_back
    cdef bint was_reset  # the caller has run RESET ALL, so the configured settings apply again

    cdef tuple end_in_hold(self, Request request, bint is_wrapped):
        self.was_reset |= request.statement.may_reset and request.statement.changes_session
        return HeldSession.end_in_hold(self, request, is_wrapped)

    cdef int rest(self) except -1:
        if not self.is_claimed or self.in_transaction():
            return 0
        # The pooler may be in session mode, where the caller's own SET of one of these settings has to last. So we read
        # their values back before the reset.
        if self.was_reset:
            self.was_reset, self.in_force, self.reading_back = False, self.plan.settings, None
            self.restore = encoded(["begin", *self.plan.restore, "commit"])
        elif not self.plan.keeps_names and not self.wipes():
            self.reading_back = self.open_own()
            self.wire.queue_sql(ROLL_BACK[0], CLEANING)
            self.wire.queue_sql(b"begin", CLEANING)
            self.wire.queue_sql(f"select {plans.as_json(self.plan.put_back_names)}".encode(), CLEANING, CATALOG)
            self.wire.seal()
        return reset_if_used(self)

    cdef int queue_claim(self, Request request) except -1:
        # The answer is parsed here and not in `learn`, which can run inside an atomic section.
        if self.reading_back is not None and self.reading_back.catalog_answer is not None:
            found, self.reading_back = json.loads(self.reading_back.catalog_answer), None
            self.in_force = {name: found[name] for name in plans.role_last(found)}
            self.restore = encoded(["begin", *plans.set_all(self.in_force), "commit"])
        return HeldSession.queue_claim(self, request)

    cdef int rest_after_drain(self) except -1:
        if self.has_hold or self.wire.status == NO_TRANSACTION:
            self.rest()
            self.wire.settle(now() + OWN_DEADLINE, None)
        return 0


@cython.final
cdef class UnheldSession(Session):
    """A connection that sets nothing on a backend, and so has nothing to undo."""

    cdef bint needs_setup(self, Execution execution) noexcept:
        return execution.scope != LATER  # each transaction may land on another backend

    cdef int seal_request(self, Request request, bint busy) except -1:
        if request.execution.scope != AUTOCOMMIT:
            steer_to_primary(self.wire)
        return self.wire.seal()

    cdef bint may_follow(self, Request previous, Request following, bint in_transaction) except -1:
        return stays_in_transaction(previous, following) and in_transaction

    cdef bint may_stay(self) noexcept:
        return False
