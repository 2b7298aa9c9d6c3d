# Leftovers are statements made by SQL's PREPARE. The server lists them only by copying the text of every prepared
# statement, which is too costly for every reset. This decides when to look.

cdef double LEFTOVERS_INTERVAL = 1.0


@cython.final
cdef class Leftovers:
    def __cinit__(self, PoolFacts facts):
        self.facts = facts
        self.checked_at = now()
        self.freed_names = frozenset()

    cdef void note(self, Statement statement, bint first_run) noexcept:
        if statement.prepares:
            self.suspicion = EXPECTED
        elif first_run and (statement.calls or statement.writes) and self.suspicion == UNSUSPECTED:
            self.suspicion = SUSPECTED

    cdef bint is_overdue(self) noexcept:
        return self.unchecked and now() - self.checked_at >= LEFTOVERS_INTERVAL

    cdef bint need_check(self) noexcept:
        return self.suspicion != UNSUSPECTED or self.facts.hidden_prepares or self.is_overdue()

    cdef void mark_checked(self, bint checked) noexcept:
        self.unchecked = not checked
        if checked:
            self.checked_at = now()

    cdef Suspicion end_borrow(self, bint checked) noexcept:
        """Starts afresh for the next borrow, and returns how strongly the last one was suspected of a leftover."""
        cdef Suspicion suspicion = self.suspicion
        self.suspicion = UNSUSPECTED
        self.freed_names = frozenset()
        self.mark_checked(checked)
        return suspicion

    cdef int learn(self, Exchange finished, Suspicion suspicion) except -1:
        """Learns from a finished exchange. `suspicion` is what was suspected when its reset was sent."""
        if finished.probe(LEFTOVERS) > 0 and suspicion != EXPECTED:
            self.facts.hidden_prepares = True
        if finished.error != NULL:
            self.facts.hidden_prepares |= finished.sqlstate() == "42P05"  # a name was taken
            self.suspicion = max(self.suspicion, suspicion)  # the reset was skipped
            self.unchecked |= suspicion != UNSUSPECTED
        return 0

    cdef frozenset names_to_free(self, Statement statement):
        """The names that the statement prepares, which an earlier borrower's trigger may have taken.

        Each name is returned only once in a borrow, so that the borrower's own statement is not dropped.
        """
        cdef frozenset names = statement.prepared_names - self.freed_names
        self.freed_names |= names
        return names
