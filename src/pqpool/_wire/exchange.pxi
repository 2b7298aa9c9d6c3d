# How far an exchange has got, and what the server has shown of its outcome.

EXCHANGE_TRANSITIONS = {
    EXCHANGE_BUILDING: (EXCHANGE_SENT,),
    EXCHANGE_SENT: (EXCHANGE_ANSWERING, EXCHANGE_COPYING_IN, EXCHANGE_COPYING_OUT, EXCHANGE_DONE),
    EXCHANGE_ANSWERING: (EXCHANGE_COPYING_IN, EXCHANGE_COPYING_OUT, EXCHANGE_DONE),
    EXCHANGE_COPYING_IN: (EXCHANGE_ANSWERING,),
    EXCHANGE_COPYING_OUT: (EXCHANGE_ANSWERING,),
    EXCHANGE_DONE: (),
}
cdef bytes EXCHANGE_MOVES = moves_of(EXCHANGE_TRANSITIONS)

cdef enum:
    SAID_ROLLBACK = 1
    SAID_DEALLOCATE_ALL = 2
    NOT_COPYING = -1
    COPIED_IN = -2


@cython.trashcan(True)
cdef class Exchange(Answers):
    """The commands up to one Sync, and their answers. It is sent only once: a retry is a new exchange.

    A large exchange gets its first answers while it is still being built.
    """

    def __cinit__(self):
        self.copied_lines = NOT_COPYING

    def __dealloc__(self):
        pq.PQclear(self.error)
        for position in range(self.own_tail):
            pq.PQclear(self.held_back[position])
        PyMem_RawFree(self.commands.data)

    cdef int move(self, ExchangeState to) except -1:
        check_move(EXCHANGE_MOVES, self.state, to)
        self.state = to
        return 0

    cdef int add(self, Role role, Probe probe, Action action, Verb verb) except -1:
        (<Command*>extend(&self.commands, sizeof(Command)))[0] = Command(role, probe, action, verb)
        self.count += 1
        return 0

    cdef Command* command(self) noexcept:
        """The command that is being answered. An error after the last one, as from the Sync's commit, is the last's."""
        return <Command*>self.commands.data + min(self.position, self.count - 1)

    cdef Role role(self) noexcept:
        return <Role>self.command().role

    cdef bint is_done(self) noexcept:
        return self.state == EXCHANGE_DONE

    cdef bint is_ready(self) noexcept:
        """Whether whoever waits for this has something to do."""
        return self.state == EXCHANGE_DONE or self.state == EXCHANGE_COPYING_IN or self.arrived.size > 0

    cdef bint has_started(self) noexcept:
        """Whether the server has answered any of the caller's commands."""
        return self.answered_roles >= 1 << LEADING

    cdef bint rolled_back(self) noexcept:
        """Whether the first statement ended as a rollback, as the COMMIT of a failed transaction does."""
        return self.tags & SAID_ROLLBACK != 0

    cdef bint deallocated_all(self) noexcept:
        return self.tags & SAID_DEALLOCATE_ALL != 0

    cdef bint failed(self) noexcept:
        """Whether there is an error for the caller."""
        return self.error != NULL and self.failed_role >= SETTING

    cdef bint cleaning_failed(self) noexcept:
        return self.error != NULL and self.failed_role == CLEANING

    # Taking answers

    cdef int accept(self, PGresult* result) except -1:
        """Takes ownership of a successful answer to the current command."""
        cdef Role role = self.role()
        cdef const char* text
        cdef int position, probe = self.command().probe
        if role == MAIN:
            text = pq.PQcmdStatus(result)
            if self.result == NULL and self.held_back[0] == NULL and strcmp(text, "ROLLBACK") == 0:
                self.tags |= SAID_ROLLBACK
            elif strcmp(text, "DEALLOCATE ALL") == 0 or strcmp(text, "DISCARD ALL") == 0:
                self.tags |= SAID_DEALLOCATE_ALL
            elif self.mode == TOTAL_COUNT and (text := pq.PQcmdTuples(result))[0]:
                self.total_count = max(self.total_count, 0) + atoll(text)
            if pq.PQnparams(result):
                self.param_types = tuple([pq.PQparamtype(result, position) for position in range(pq.PQnparams(result))])
            for position in range(self.own_tail):
                result, self.held_back[position] = self.held_back[position], result
            if self.mode == TOTAL_COUNT:
                self.gather(result)
                result = NULL
            elif self.keeps_each and self.result != NULL:
                put(&self.earlier, <const char*>&self.result, sizeof(PGresult*))
                self.result, result = result, NULL
            else:
                result, self.result = self.result, result
        elif probe == CATALOG:
            self.catalog_answer = readable(pq.PQgetvalue(result, 0, 0))
        elif probe and pq.PQntuples(result):
            self.probed[probe] = atoll(pq.PQgetvalue(result, 0, 0))
        pq.PQclear(result)
        self.answered_roles |= 1 << role
        self.position += self.mode == SCRIPT
        self.copied_lines, self.has_tag = NOT_COPYING, False
        return self.move(EXCHANGE_ANSWERING) if self.state == EXCHANGE_SENT else 0

    cdef int accept_rows(self, PGresult* rows) except -1:
        self.answered_roles |= 1 << MAIN
        self.streamed += pq.PQntuples(rows)
        return put(&self.arrived, <const char*>&rows, sizeof(rows))

    cdef int begin_copy(self, bint outwards) except -1:
        self.answered_roles |= 1 << MAIN
        self.copied_lines = 0 if outwards else COPIED_IN
        return self.move(EXCHANGE_COPYING_OUT if outwards else EXCHANGE_COPYING_IN)

    cdef void refuse(self, PGresult* error) noexcept:
        """Takes ownership of an error, as the answer to the current command."""
        self.error = error
        self.failed_position = self.position
        # The server parses a whole script before it runs any of it, so a syntax error in the caller's part fails even
        # our first command.
        self.failed_role = MAIN if self.mode == SCRIPT and self.position == 0 else self.role()

    cdef void note_farewell(self, bint reached) noexcept:
        """The server has ended the session, either at the current command or before it `reached` this exchange."""
        if not reached or (self.role() < LEADING and not self.has_started()):
            self.outcome = NOT_RUN
        elif self.mode != SCRIPT and self.position < self.count and LEADING <= self.role() <= MAIN:
            self.outcome = FAILED

    cdef int finish(self, bint utf8) except -1:
        self.move(EXCHANGE_DONE)
        self.utf8 = utf8
        skipped = self.error == NULL and not self.answered_roles and self.count  # after an earlier exchange's error
        if skipped or (self.cleaning_failed() and not self.has_started()):
            self.outcome = NOT_RUN
        else:
            self.outcome = FAILED if self.failed() else SUCCEEDED
        return self.finished()

    cdef int finished(self) except -1:
        """A hook that whoever reads the last answer calls, as soon as the exchange is done."""
        return 0

    # Its error

    cdef void forgive(self) noexcept:
        """Forgets an error that we caused on purpose."""
        pq.PQclear(self.error)
        self.error = NULL

    cdef void distrust(self, Status status) noexcept:
        """Drops its answers, which may belong to other commands. `status` is the last trusted transaction status."""
        self.forgive()
        self.drop_arrived()

    cdef void disown(self) noexcept:
        """Marks its error, which came at its first command, as our fault and not the caller's."""
        self.failed_role = CLEANING
        self.outcome = NOT_RUN

    cdef str sqlstate(self):
        return field_of(self.error, pq.PG_DIAG_SQLSTATE)

    cdef str error_message(self):
        return field_of(self.error, pq.PG_DIAG_MESSAGE_PRIMARY)

    cdef str error_source(self):
        """The function in the server's source code that raised the error."""
        return field_of(self.error, pq.PG_DIAG_SOURCE_FUNCTION)

    cdef bint was_interrupted(self) except -1:
        """Whether a timeout, a cancel, a deadlock or a lack of resources failed it, and not the command itself."""
        return (self.sqlstate() or "58")[:2] in ("40", "53", "55", "57", "58") and self.sqlstate() != "55000"

    cdef bint failed_inside_function(self) except -1:
        return field_of(self.error, pq.PG_DIAG_CONTEXT) is not None

    cdef bint was_refused_types(self) except -1:
        """Whether the server found no function, operator or cast for some type while it analysed the statement.

        Such an error has a position in the statement's text, unlike one that is raised while the statement runs.
        """
        if self.sqlstate() not in ("42725", "42804", "42846", "42883"):
            return False
        return self.failed_role == PARSE or field_of(self.error, pq.PG_DIAG_STATEMENT_POSITION) is not None

    cdef object exception(self, bint is_callers=False):
        """The exception for its error, or None. `is_callers` says that the caller's SQL failed, which may be shown."""
        return None if self.error == NULL else server_error(self.error, self.own_text, is_callers)


@cython.final
cdef class Notifications(Awaited):
    """The notifications that have been received. A wait for this ends when there is one."""

    def __cinit__(self):
        self.received = deque()
