# The watch: the step of a reset that notices a changed function, and discards the plans that PL/pgSQL has made since.
# _catalog/functions.py has its SQL, and says how that works.

cdef bint may_run_users_code(Request request) noexcept:
    """Whether it may run a user-defined function. A deferred trigger counts with its statement, not with the commit."""
    cdef Profile profile = request.execution.profile
    if profile is not None and (profile.guards is None or request.execution.check >= CHECK_TABLES):
        return profile.runs_users_code
    return not (request.ends_block or request.statement.is_set)


@cython.final
cdef class FunctionWatch:
    """One session's watch. Its queries are prepared if there is a `prefix` for their names."""

    def __cinit__(self, plan, PoolFacts facts, bytes prefix):
        self.facts, self.digest = facts, facts.functions_digest
        self.queries = encoded((functions.WAS_FLUSHED, functions.HAS_CHANGED))
        self.names = (None, None) if prefix is None else (prefix + b"flushed", prefix + b"changed")
        self.answer = (functions.DISCARD_IF_CHANGED if plan.has_plpgsql else functions.FAIL_IF_CHANGED).encode()
        self.discard = functions.DISCARD.encode() if plan.has_plpgsql else b"discard plans"
        self.start_afresh()

    cdef int start_afresh(self) except -1:
        """Takes decoys that no backend has looked up, so that the next looks compare the digest.

        Two take turns. The next reset may be sent before this one's answer is read, and it too must see the flush.
        """
        self.decoys, self.is_due = encoded((functions.new_decoy(), functions.new_decoy())), True
        return 0

    cdef int queue_prepare(self, Wire wire) except -1:
        for name, sql in zip(self.names, self.queries):
            wire.queue_parse(name, sql, CLEANING)
        return 0

    cdef int queue(self, Wire wire, bint ends_borrow) except -1:
        cdef PoolFacts facts = self.facts
        if not facts.has_searched_functions:
            return 0
        # A new digest means a change that this session has missed. A plan may hold what a function was in between.
        cdef str earlier = self.digest
        self.digest = facts.functions_digest
        self.has_discarded = facts.functions_changed or self.digest is None or self.digest != earlier
        if self.has_discarded:
            return wire.queue_sql(self.discard, CLEANING)
        if not (self.is_due and ends_borrow):
            return 0
        self.is_due, self.turn = False, self.turn ^ 1
        cdef bytes decoy = self.decoys[self.turn], digest = self.digest.encode()
        wire.queue_with_value(<bytes>self.names[0], <bytes>self.queries[0], decoy, CLEANING, NO_PROBE)
        wire.queue_with_value(<bytes>self.names[1], <bytes>self.queries[1], digest, CLEANING, FUNCTIONS_CHANGED)
        return wire.queue_sql(self.answer, CLEANING)

    cdef int learn(self, Exchange reset) except -1:
        if reset.error != NULL:  # our step may have been skipped
            self.is_due, self.digest = True, None if self.has_discarded else self.digest
        if reset.probe(FUNCTIONS_CHANGED) or (reset.cleaning_failed() and reset.sqlstate() == "42501"):
            self.facts.functions_changed = True  # or the role has lost the right to look
        return self.start_afresh() if reset.probe(FUNCTIONS_CHANGED) or reset.cleaning_failed() else 0
