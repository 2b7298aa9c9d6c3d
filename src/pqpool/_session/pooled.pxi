# A session behind a pooler, which may give the backend to another client at any Sync outside a transaction.
#
# So each transaction first claims whichever backend it lands on. A borrow's first claim cleans the backend and marks
# it. Each later one does so again only if it does not find that mark, so that in session mode a borrower keeps its
# own session state. Where the last statement is known, the reset is under its Sync, and so reaches the same backend.

# A failed COMMIT would give the backend away before its reset. A failure here keeps it.
cdef bytes CHECK_CONSTRAINTS = b"set constraints all immediate"


@cython.final
cdef class PooledSession(Session):
    cdef str mark  # of the borrow; None if there is nothing to claim

    cdef list claim(self, Request request):
        plan = self.plan
        # The reset may reach another backend, so from now on every claim must look.
        self.facts.hidden_prepares |= request.statement.prepares
        if request.execution.in_transaction or not (plan.wipes or plan.restore):
            return []
        steps = plans.seeded(plan.steps) if plan.wipes else []
        if plan.wipes and self.facts.hidden_prepares:
            steps.append(plan.deallocate())
        if request.execution.is_first:
            self.mark = secrets.token_hex(8)
            middle = ["commit", "begin", *plan.restore] if plan.restore else []
            statements = [plans.BEGIN, *steps, *middle, self.marking(), "commit"]
        else:
            unmarked = f"pg_catalog.current_setting('pqpool.lease', true) is distinct from '{self.mark}'"
            again = plans.as_plpgsql([*steps, *plan.restore, self.marking()], unmarked)
            statements = [plans.BEGIN, "set local statement_timeout = 0", again, "commit"]
        return [sql.encode() for sql in statements]

    cdef str marking(self):
        return f"set pqpool.lease = '{self.mark}'"

    cdef bytes marking_after(self, Request request):
        """A borrower's own RESET ALL takes the mark with it."""
        if self.mark is None or not request.statement.changes_session or request.statement.copies:
            return None
        return self.marking().encode()

    cdef int queue_entry(self, Request request, bint behind_reset, list setup) except -1:
        for command in setup or ():
            self.facts.hidden_prepares |= (<Request>command).statement.prepares
        for sql in self.claim(request):
            self.wire.queue_sql(sql, CLEANING)
        return queue_setup(self, setup) if setup and not request.execution.in_transaction else 0

    cdef int queue_hold(self, Request request) except -1:
        if request.last and self.reset is not None:
            if request.statement.kind == QUERY:
                self.reset.queue_begin(self.wire, LEADING)  # if the statement fails, this keeps the backend
            elif request.statement.kind == COMMIT and request.execution.in_transaction:
                self.wire.queue_sql(CHECK_CONSTRAINTS, LEADING)
        return 0

    cdef int seal_request(self, Request request, bint busy) except -1:
        kind = request.statement.kind
        if request.shape != STREAM and (marking := self.marking_after(request)) is not None:
            self.wire.queue_sql(marking, TRAILING)
        if request.last and self.reset is not None and kind != CONTROL:
            if kind != COMMIT or not request.execution.in_transaction:
                if kind != QUERY:
                    self.reset.queue_begin(self.wire, TRAILING)
                self.wire.queue_sql(CHECK_CONSTRAINTS, TRAILING)
                self.reset.queue_commit(self.wire, TRAILING)
            self.add_reset(request.execution, False)
        return self.wire.seal()

    cdef int send_script(self, Request request) except -1:
        claim = self.claim(request)
        return self.wire.send_script(request.execution, claim, request.statement.sql, self.marking_after(request))

    cdef str free_names(self, frozenset names):
        self.facts.hidden_prepares = True  # so the claim frees them
        return None
