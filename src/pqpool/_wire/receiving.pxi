# The wire's state, and the half that reads: it gives each answer to its exchange, whether or not anyone waits for it.

WIRE_TRANSITIONS = {
    WIRE_CONNECTING: (WIRE_READY, WIRE_BROKEN),
    WIRE_READY: (WIRE_DRAINING, WIRE_BROKEN),
    WIRE_DRAINING: (WIRE_READY, WIRE_BROKEN),
    WIRE_BROKEN: (WIRE_CLOSED,),
    WIRE_CLOSED: (),
}
cdef bytes WIRE_MOVES = moves_of(WIRE_TRANSITIONS)

cdef enum:
    MOST_ARRIVED = 256  # results that are parsed ahead of a stream's reader

cdef tuple READ_PORTAL_MESSAGES = ("exec_describe_portal_message", "exec_execute_message")  # in the server's source


cdef void receive_notice(void* owner, const PGresult* notice) noexcept with gil:
    cdef Wire wire = <Wire>owner
    message = field_of(notice, pq.PG_DIAG_MESSAGE_PRIMARY)
    if ends_session(notice):  # on an idle connection, libpq reports a FATAL error as a notice
        wire.lose(message, field_of(notice, pq.PG_DIAG_SQLSTATE))
    elif severity_of(notice) == "ERROR" or field_of(notice, pq.PG_DIAG_SQLSTATE) is None:
        wire.fall_out_of_step("an answer came when none was due")  # which libpq turns into a notice
    else:
        wire.notices.append((fields_of(notice), wire.on_notice))


@cython.final
cdef class Wire(Sender):
    """The sole owner of a PGconn."""

    def __cinit__(self):
        self.round_trip = INFINITY
        self.notices, self.unconfirmed = [], []
        self.notifications = Notifications()

    cdef int move(self, WireState to) except -1:
        check_move(WIRE_MOVES, self.state, to)
        self.state = to
        return 0

    cdef bint is_lost(self) noexcept:
        return self.state >= WIRE_BROKEN

    cdef bint is_ready(self) noexcept:
        return self.state == WIRE_READY and self.interruption is None

    cdef bint is_settled(self) noexcept:
        """Whether no answer is due."""
        return self.head is None

    cdef bint is_running(self) noexcept:
        """Whether a caller's statement may be running at the server."""
        return self.calls > 0 and not self.is_lost() and not self.is_inherited()

    cdef int abandon(self, str why) except -1:
        """Notes that its caller has stopped waiting, so the answers that are due will be read and dropped.

        If `why` is given, the connection cannot be kept afterwards.
        """
        if self.state == WIRE_READY:
            self.abandoned_at = now()
            self.move(WIRE_DRAINING)
        self.cause = self.cause or self.interruption or why
        self.interruption = None
        return 0

    cdef bint may_be_kept(self) noexcept:
        """Whether the connection is sound, apart from any answers that are still due."""
        if self.is_lost() or self.cause is not None or self.interruption is not None or self.is_inherited():
            return False
        return not self.open_cancels and not self.is_half_sent()

    cdef bint is_half_sent(self) noexcept:
        return self.writing or (self.tail is not None and self.tail.state == EXCHANGE_BUILDING)

    cdef int resume(self) except -1:
        """Makes an abandoned wire ready again, if it may be kept. Call it once `stop` has returned."""
        return self.move(WIRE_READY) if self.may_be_kept() and self.is_settled() else 0

    cdef int lose(self, str why=None, str sqlstate=None) except -1:
        if not self.is_lost():
            self.move(WIRE_BROKEN)
            self.sqlstate = sqlstate
            self.cause = why or first_line(pq.PQerrorMessage(self.conn)) or "the connection ended"
        return 0

    def close(self):
        if self.is_inherited():
            return
        guard_enter(&self.guard)
        try:
            self.held = True
            if self.state == WIRE_CLOSED:
                return
            if not self.is_lost() and self.state != WIRE_CONNECTING and not self.calls:
                pq.PQconsumeInput(self.conn)  # closing a socket with unread bytes would send a TCP reset
            self.lose("the connection is closed")
            pq.PQfinish(self.conn)
            self.conn = NULL
            self.move(WIRE_CLOSED)
        finally:
            guard_leave(&self.guard)
        while self.head is not None:
            self.drop_head()
        self.unconfirmed.clear()
        self.end_watchers()

    # What the server has reported

    def parameter(self, str name):
        return readable(self.reported(name.encode()))

    cdef const char* reported(self, const char* name) noexcept:
        """A setting that the server reports; empty if it does not."""
        cdef const char* value = pq.PQparameterStatus(self.conn, name)
        if value == NULL:
            return ""
        return value

    cdef bint speaks_utf8(self) noexcept:
        return pq.PQclientEncoding(self.conn) == self.utf8

    cpdef int backend_pid(self) noexcept:
        return pq.PQbackendPID(self.conn)

    cpdef int server_version(self) noexcept:
        return pq.PQserverVersion(self.conn)

    def in_transaction(self):
        return self.status != NO_TRANSACTION

    cdef list take_notices(self):
        """Removes and returns the notices that have come, or None if there are none."""
        if not self.notices:
            return None
        notices, self.notices = self.notices, []
        return notices

    cdef int collect_notifications(self) except -1:
        cdef pq.PGnotify* found
        while (found := pq.PQnotifies(self.conn)) != NULL:
            try:
                notification = Notification(readable(found.relname), readable(found.extra), found.be_pid)
            finally:
                pq.PQfreemem(found)
            self.notifications.received.append(notification)
        return 0

    cdef int drop_notifications(self) except -1:
        while (found := pq.PQnotifies(self.conn)) != NULL:
            pq.PQfreemem(found)
        return 0

    # Dealing out answers

    cdef int advance(self, Awaited target) except -1:
        """Gives each answer that libpq has read to its exchange, until `target` is done. Returns their number."""
        cdef Exchange head
        cdef PGresult* result
        cdef int count = 0
        while (head := self.head) is not None and not self.is_lost():
            if head.shares_sync and head.position == head.count and head.next is not None:
                self.unconfirmed.append(head)
                self.drop_head()
                continue
            if head.state >= EXCHANGE_COPYING_IN and not self.read_copy(head):
                return count
            if pq.PQisBusy(self.conn) or self.is_lost():
                return count
            if head.mode == ROW_BY_ROW and head.arrived.size >= MOST_ARRIVED * <Py_ssize_t>sizeof(PGresult*):
                return count
            result = pq.PQgetResult(self.conn)
            if result != NULL:
                count += 1
                self.deal(head, result)
            elif head.mode == SCRIPT:
                pq.PQenterPipelineMode(self.conn)
                self.finish(head)
            elif self.mid_command:
                self.mid_command = False
                head.position += 1
                if head.mode == ROW_BY_ROW and head.role() == MAIN:
                    pq.pq_stream_rows(self.conn)
            else:
                return count
            if head is target and head.state == EXCHANGE_DONE:
                return count
        pq.PQisBusy(self.conn)  # parses notices and notifications
        return count

    cdef int deal(self, Exchange head, PGresult* result) except -1:
        cdef int status = pq.PQresultStatus(result)
        self.mid_command = head.mode != SCRIPT and status != pq.PGRES_PIPELINE_SYNC
        if status == pq.PGRES_PIPELINE_SYNC:
            pq.PQclear(result)
            return self.finish(head)
        if status == pq.PGRES_FATAL_ERROR:
            return self.note_error(head, result)
        # In a script, the SELECT of a rule can give rows that have no tag, and are nobody's answer.
        is_of_a_rule = head.mode == SCRIPT and status == pq.PGRES_TUPLES_OK and not pq.PQcmdStatus(result)[0]
        if status == pq.PGRES_PIPELINE_ABORTED or is_of_a_rule:
            pq.PQclear(result)
            return 0
        if self.is_aborted or not fits(head, result, status):
            pq.PQclear(result)
            return self.fall_out_of_step("an answer does not fit its command")
        if status == pq.PGRES_COPY_IN or status == pq.PGRES_COPY_OUT or status == pq.PGRES_COPY_BOTH:
            pq.PQclear(result)
            return head.begin_copy(status == pq.PGRES_COPY_OUT)
        self.carried_huge |= has_huge_row(result)
        if status == pq.PGRES_SINGLE_TUPLE or status == pq.PGRES_TUPLES_CHUNK:
            return head.accept_rows(result)
        return head.accept(result)

    cdef int note_error(self, Exchange head, PGresult* error) except -1:
        """Takes ownership of an error result, and finds out whether the connection has survived it."""
        cdef Exchange exchange = head
        cdef bint is_first = not self.is_aborted
        self.is_aborted = True
        try:
            sqlstate = field_of(error, pq.PG_DIAG_SQLSTATE)
            if sqlstate is None:  # the error is libpq's own, and not the server's
                self.lose(first_line(pq.PQresultErrorMessage(error)))
                if pq.PQstatus(self.conn) != pq.CONNECTION_BAD:  # as for rows that are out of place
                    is_first = False
                    self.distrust()
            elif sqlstate == "34000" and field_of(error, pq.PG_DIAG_SOURCE_FUNCTION) in READ_PORTAL_MESSAGES:
                is_first = False  # libpq binds each portal just before it uses it
                self.fall_out_of_step("the server got them in another order")
            elif ends_session(error):
                self.lose(field_of(error, pq.PG_DIAG_MESSAGE_PRIMARY), sqlstate)
                if is_farewell(sqlstate):
                    self.confirm()
                    while exchange is not None:
                        exchange.note_farewell(exchange is head)
                        exchange = exchange.next
        finally:
            if is_first:
                head.refuse(error)
            else:
                pq.PQclear(error)
        return 0

    cdef int fall_out_of_step(self, str how) except -1:
        if self.is_lost():
            return 0
        self.is_out_of_step = True
        self.lose(f"its answers are out of step with its commands, as a faulty proxy can cause ({how})")
        return self.distrust()

    cdef int distrust(self) except -1:
        """Drops every answer since the last Sync that was answered, as any of them may be misplaced."""
        cdef Exchange exchange
        for exchange in self.unconfirmed:
            exchange.distrust(self.status)
        exchange = self.head
        while exchange is not None:
            exchange.distrust(self.status)
            exchange = exchange.next
        return 0

    cdef bint read_copy(self, Exchange head) except -1:
        """True once the COPY's data has ended."""
        cdef char* row
        cdef int size = 0
        while head.state == EXCHANGE_COPYING_OUT and head.arrived.size < CHUNK:
            size = pq.PQgetCopyData(self.conn, &row, True)
            if size <= 0:
                break
            self.carried_huge |= size > HUGE
            head.copied_lines += 1
            try:
                if head.keeps_each:
                    put(&head.arrived, <const char*>&size, sizeof(size))
                put(&head.arrived, row, size)
            finally:
                pq.PQfreemem(row)
        if size < 0:
            head.move(EXCHANGE_ANSWERING)
        return size < 0

    cdef int confirm(self) except -1:
        cdef list confirmed = self.unconfirmed
        if confirmed:
            self.unconfirmed = []
            for exchange in confirmed:
                self.conclude(exchange)
        return 0

    cdef int finish(self, Exchange head) except -1:
        """Handles the answer to a Sync, which is valid only once every command of `head` has been answered."""
        cdef bint may_end_early = head.mode == SCRIPT and (self.is_aborted or head.command().action == RUN_UNCOUNTED)
        if head.shares_sync or head.state == EXCHANGE_BUILDING or (head.position < head.count and not may_end_early):
            return self.fall_out_of_step("an answer is missing")
        if head.next is None:
            pq.PQisBusy(self.conn)  # parses any surplus answer, which shows that the wire is out of step
            if self.is_out_of_step:
                return 0
        self.is_aborted = False
        self.confirm()
        self.drop_head()
        self.round_trip = min(self.round_trip, now() - self.opened_at)
        self.opened_at = 0
        if self.head is None:  # libpq tells the status only then
            status = pq.PQtransactionStatus(self.conn)
            self.status = (
                NO_TRANSACTION if status == pq.PQTRANS_IDLE else
                IN_FAILED_TRANSACTION if status == pq.PQTRANS_INERROR else
                IN_TRANSACTION
            )
            self.settlings += 1
            self.transactions_ended += self.status == NO_TRANSACTION
            self.note_answered()
        return self.conclude(head)

    cdef int conclude(self, Exchange exchange) except -1:
        if exchange.is_call:
            self.calls -= 1
            self.answered_at = now()
        return exchange.finish(self.speaks_utf8())

    # Reading

    cdef int read(self, Awaited target) except -1:
        if self.holds_back:  # PQconsumeInput would write the queued commands without their Sync
            self.flush()
        cdef bint alive = pq.PQconsumeInput(self.conn)
        # Even at the end of the connection, the server's last words may be in the buffer.
        cdef int count = self.advance(target)
        if not alive and not self.has_arrived(target):
            self.lose()
        return count

    cdef bint has_arrived(self, Awaited target) except -1:
        if target is self.notifications:
            self.collect_notifications()
            return len(self.notifications.received) > 0
        return target is not None and target is not self.output and (<Exchange>target).is_ready()

    cdef bint reached(self, Awaited target) except -1:
        if self.has_arrived(target) or self.is_lost() or self.interruption is not None:
            return True
        return target is self.output and not self.writing

    cdef bint pump(self, Awaited target) except -1:
        # Older libpq can leave decrypted bytes inside OpenSSL, where poll does not see them.
        for _ in range(3 if pq.PQsslInUse(self.conn) else 1):
            if self.writing:
                self.flush()
            self.read(target)
            if self.reached(target):
                return True
        log_notices(self.take_notices())
        return False

    cdef int take_in(self) except -1:
        """Writes and reads what the socket is ready for, on behalf of every exchange."""
        for _ in range(3 if pq.PQsslInUse(self.conn) else 1):
            if self.writing:
                self.flush()
            self.read(None)
            if self.head is None:
                break
        while self.socket_failed and not self.is_lost():  # a loop may report a failed socket only once
            self.read(None)
        return 0

    cdef int look(self) except -1:
        """Reads what has arrived, without waiting. The end of a connection shows only on a further read."""
        if not self.is_lost() and (self.read(None) or pq.PQsslInUse(self.conn)) and not self.is_lost():
            self.read(None)
        return 0

    cdef bint tend(self) except -1:
        if self.is_inherited():
            return False
        guard_enter(&self.guard)
        try:
            if not self.held and not self.is_lost():
                self.read(None)
            return not self.held and not self.is_lost()
        finally:
            guard_leave(&self.guard)

    # Waiting

    cdef object wait(self, Awaited target, double deadline, loop):
        """An awaitable that ends when `target` is reached or the deadline has passed."""
        if loop is None and self.owes_sync and target is not self.output and self.try_quick_exchange(target, deadline):
            return NO_WAIT
        self.flush()
        self.advance(target)  # a blocked write reads as well
        # A wait to write always goes to the loop once, so that a long send lets other work in.
        if self.is_lost() or (target is not self.output and self.reached(target)):
            return NO_WAIT
        return self.wait_until_reached(target, deadline, loop)

    cdef object settle(self, double deadline, loop):
        """An awaitable that ends when no answer is due, or the deadline has passed."""
        return NO_WAIT if self.tail is None else self.wait(self.tail, deadline, loop)

    # Setting up a new connection. These block.

    def ask(self, str sql, double deadline):
        """The rows of a script's last statement."""
        cdef Exchange exchange = Exchange.__new__(Exchange)
        exchange.mode, exchange.is_call = SCRIPT, True
        self.send_script(exchange, [], new_statement(sql, sql.encode()), ())  # not cached: many are used only once
        return self.answer_of(exchange, deadline)

    def ask_together(self, statements, double deadline):
        """Runs (name, SQL) pairs under one Sync, each parsed under its name, and returns the rows of all of them."""
        cdef Exchange exchange = Exchange.__new__(Exchange)
        exchange.mode, exchange.is_call = TOTAL_COUNT, True
        self.open(exchange)
        for name, sql in statements:
            self.queue_parse(name.encode(), sql.encode(), MAIN)
            self.queue_own(name.encode(), sql.encode(), MAIN)
        self.seal()
        return self.answer_of(exchange, deadline)

    cdef object answer_of(self, Exchange exchange, double deadline):
        self.wait(exchange, deadline, None)
        log_notices(self.take_notices())
        if exchange.state == EXCHANGE_COPYING_IN or exchange.arrived.size:
            raise ProgrammingError("a COPY from STDIN or to STDOUT cannot be a part of it")
        if not exchange.is_done():
            raise unanswered(self)
        if exchange.error != NULL:
            raise exchange.exception()
        exchange.describe(Types(), None)
        return exchange.read(ALL_ROWS, None)


def unanswered(Wire wire):
    """The error for a new connection that has not answered in time."""
    error = ConnectionLost(wire.cause or "timed out: no answer within connect_timeout")
    error.sqlstate = wire.sqlstate
    return error


cdef bint has_huge_row(PGresult* result) noexcept:
    cdef int row
    if pq.PQresultMemorySize(result) > HUGE:
        for row in range(pq.PQntuples(result)):
            if size_of_row(result, row) > HUGE:
                return True
    return False
