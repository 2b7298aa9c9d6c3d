# The wire: sole owner of a PGconn. It queues commands, moves bytes, and gives each answer to its exchange.

cdef str NO_MEMORY = "the client ran out of memory"

cdef enum:
    SMALLEST_WINDOW = 16384  # a server that is not reading still takes this much


cdef void receive_notice(void* owner, const PGresult* notice) noexcept with gil:
    cdef Wire wire = <Wire>owner
    message = field_of(notice, pq.PG_DIAG_MESSAGE_PRIMARY)
    if ends_session(notice):  # how the server's farewell arrives on an idle connection
        wire.lose(message, field_of(notice, pq.PG_DIAG_SQLSTATE))
    else:
        wire.notices.append((severity_of(notice), message))


cdef class Wire:
    cdef PGconn* conn
    cdef unsigned int forks
    cdef Guard guard  # guards `held`, `watchers`, and reading while the wire is not held
    cdef bint held  # by a caller, who alone may then use it
    cdef dict watchers
    cdef object queue  # the exchanges that await answers, oldest first
    cdef Exchange tail  # the one being queued
    cdef Py_ssize_t requests  # how many of those are a caller's
    cdef Py_ssize_t unsent
    cdef bint owes_sync, writing, mid_command, tls, carried_huge
    cdef bint socket_failed
    cdef Py_ssize_t unanswered  # bytes written since nothing was last awaited
    cdef int lifted_timeout  # the socket's tcp_user_timeout, while we keep it in the kernel's place
    cdef double answered_at
    cdef int utf8
    cdef int status  # of the transaction, as of the last answer, or as our own unanswered commands will leave it
    cdef str lost, lost_sqlstate
    cdef str interruption
    cdef list notices
    cdef object __weakref__

    def __cinit__(self):
        self.forks = forks
        self.watchers = {}
        self.queue = deque()
        self.notices = []
        self.status = pq.PQTRANS_IDLE

    def __dealloc__(self):
        if self.forks == forks:
            pq.PQfinish(self.conn)

    def close(self):
        cdef Watcher watcher
        if self.forks != forks or self.conn == NULL:
            return
        guard_enter(&self.guard)
        try:
            self.held = True
            if self.lost is None and not self.requests:
                pq.PQconsumeInput(self.conn)  # closing over unread bytes would reset the connection
            self.lose("the connection is closed")
            pq.PQfinish(self.conn)
            self.conn = NULL
            watchers = list(self.watchers.values())
            for watcher in watchers:
                shutdown(watcher.fd, SHUT_RDWR)  # ends the connection, and has the watcher's loop call it
        finally:
            guard_leave(&self.guard)
        self.queue.clear()
        self.tail = None
        for watcher in watchers:
            if watcher.loop is running_loop_or_none() or watcher.loop.is_closed():
                watcher.stop()

    def parameter(self, str name):
        return readable(self.reported(name.encode()))

    cdef const char* reported(self, const char* name) noexcept:
        """A setting that the server reports; empty if it does not."""
        cdef const char* value = pq.PQparameterStatus(self.conn, name)
        if value == NULL:
            return ""
        return value

    cdef inline void hold(self, bint held) noexcept:
        guard_enter(&self.guard)
        self.held = held
        guard_leave(&self.guard)

    cdef inline bint running(self) noexcept:
        """Whether a caller's statement may be running at the server."""
        return self.requests > 0 and self.lost is None and self.forks == forks

    cdef int lose(self, str why=None, str sqlstate=None) except -1:
        if self.lost is None:
            why = why or readable(pq.PQerrorMessage(self.conn)).strip().partition("\n")[0]
            self.lost = why or "the connection ended"
            self.lost_sqlstate = sqlstate
        return 0

    cdef int interrupt(self, str why) except -1:
        """From any thread, ends the call that holds the wire."""
        cdef Watcher watcher
        guard_enter(&self.guard)
        try:
            self.interruption = why
            watchers = list(self.watchers.values())
        finally:
            guard_leave(&self.guard)
        for watcher in watchers:
            wait = watcher.wait
            if wait is not None and not watcher.loop.is_closed():
                watcher.loop.call_soon_threadsafe(wait._resume)
        return 0

    # Sending

    cdef int open(self, Exchange exchange) except -1:
        if not self.queue_sync():
            self.lose()
        self.queue.append(exchange)
        self.tail = exchange
        self.requests += type(exchange) is Request
        return 0

    cdef inline int queued(self, int accepted, Step step) except -1:
        put_byte(&self.tail.steps, step)
        return 0 if accepted else self.lose()

    cdef int queue_sql(self, const char* sql, Step step) except -1:
        return self.queued(pq.PQsendQueryParams(self.conn, sql, 0, NULL, NULL, NULL, NULL, 0), step)

    cdef int queue_prepared(self, const char* name, Step step) except -1:
        return self.queued(pq.PQsendQueryPrepared(self.conn, name, 0, NULL, NULL, NULL, 0), step)

    cdef int queue_parse(self, const char* name, const char* sql, Step step) except -1:
        return self.queued(pq.PQsendPrepare(self.conn, name, sql, 0, NULL), step)

    cdef int seal(self) except -1:
        self.tail.sealed = True
        self.tail = None
        self.owes_sync = True  # before libpq 17 a Sync writes at once, so it waits until the GIL can be let go
        return 0

    cdef inline bint queue_sync(self) noexcept nogil:
        cdef bint owed = self.owes_sync
        self.owes_sync = False
        return not owed or pq.pq_queue_sync(self.conn)

    cdef bint write(self) noexcept nogil:
        cdef int state = pq.PQflush(self.conn) if self.queue_sync() else -1
        self.writing = state == 1
        # The kernel would also time out a server that is alive, but reads nothing while it waits for a lock.
        if self.unanswered < SMALLEST_WINDOW <= self.unanswered + self.unsent:
            self.lifted_timeout = swap_user_timeout(pq.PQsocket(self.conn), 0)
        self.unanswered += self.unsent
        self.unsent = 0
        return state >= 0

    cdef bint peer_vanished(self) except -1:
        if self.lifted_timeout and self.lost is None and peer_is_silent(pq.PQsocket(self.conn), self.lifted_timeout):
            self.lose("the server has stopped answering the network")
            return True
        return False

    cdef int flush(self) except -1:
        return 0 if self.write() else self.lose()

    # Receiving

    cdef int advance(self, Exchange target) except -1:
        """Deals out the answers that have been read, as far as `target`. Returns how many there were."""
        cdef Exchange head
        cdef PGresult* result
        cdef int count = 0
        while self.queue and self.lost is None:
            head = <Exchange>self.queue[0]
            while not head.done:
                if head.copying and not self.read_copy(head):
                    return count
                if pq.PQisBusy(self.conn) or self.lost is not None:
                    return count
                if head.mode == STREAM and head.arrived.size >= 256 * <Py_ssize_t>sizeof(PGresult*):
                    return count
                result = pq.PQgetResult(self.conn)
                if result != NULL:
                    count += 1
                    self.deal(head, result)
                elif head.mode == SIMPLE:
                    pq.PQenterPipelineMode(self.conn)
                    if head.has_trailer:
                        head.result, head.previous = head.previous, head.result
                    self.finish(head)
                elif self.mid_command:
                    self.mid_command = False
                    head.position += 1
                    if head.mode == STREAM and head.step() == MAIN:
                        pq.pq_stream_rows(self.conn)
                else:
                    return count
            if head is target:
                return count
        pq.PQisBusy(self.conn)  # parses notices and notifications
        return count

    cdef int deal(self, Exchange head, PGresult* result) except -1:
        cdef int status = pq.PQresultStatus(result)
        self.mid_command = head.mode != SIMPLE and status != pq.PGRES_PIPELINE_SYNC
        if status == pq.PGRES_PIPELINE_SYNC:
            pq.PQclear(result)
            self.finish(head)
        elif status == pq.PGRES_PIPELINE_ABORTED:
            pq.PQclear(result)
        elif status == pq.PGRES_FATAL_ERROR:
            self.note_error(head, result)
            head.refuse(result)
        elif status == pq.PGRES_COPY_IN or status == pq.PGRES_COPY_OUT or status == pq.PGRES_COPY_BOTH:
            pq.PQclear(result)
            head.started = True
            head.copying = COPYING_OUT if status == pq.PGRES_COPY_OUT else COPYING_IN
        else:
            self.carried_huge |= has_huge_row(result)
            if status == pq.PGRES_SINGLE_TUPLE or status == pq.PGRES_TUPLES_CHUNK:
                head.started = True
                put(&head.arrived, <const char*>&result, sizeof(result))
            else:
                head.accept(result)
                head.position += head.mode == SIMPLE
        return 0

    cdef int note_error(self, Exchange head, PGresult* error) except -1:
        sqlstate = field_of(error, pq.PG_DIAG_SQLSTATE)
        if sqlstate is None:  # libpq's own
            return self.lose(readable(pq.PQresultErrorMessage(error)).strip().partition("\n")[0])
        if ends_session(error):
            self.lose(field_of(error, pq.PG_DIAG_MESSAGE_PRIMARY), sqlstate)
            if is_farewell(sqlstate) and head.step() < PRELUDE and not head.started:
                for exchange in self.queue:
                    (<Exchange>exchange).never_ran = True
        return 0

    cdef bint read_copy(self, Exchange head) except -1:
        """True once the COPY's data has ended."""
        cdef char* row
        cdef int size = 0
        while head.copying == COPYING_OUT and head.arrived.size < CHUNK:
            size = pq.PQgetCopyData(self.conn, &row, True)
            if size <= 0:
                break
            self.carried_huge |= size > HUGE
            try:
                put(&head.arrived, row, size)
            finally:
                pq.PQfreemem(row)
        if size < 0:
            head.copying = NOT_COPYING
        return size < 0

    cdef int finish(self, Exchange head) except -1:
        self.queue.popleft()
        head.done = True
        if type(head) is Request:
            self.requests -= 1
            self.answered_at = now()
        head.never_ran = head.uncleaned and not head.started
        head.utf8 = pq.PQclientEncoding(self.conn) == self.utf8
        if not self.queue:
            self.status = pq.PQtransactionStatus(self.conn)
            self.unanswered = 0
            if self.lifted_timeout:
                self.lifted_timeout = swap_user_timeout(pq.PQsocket(self.conn), self.lifted_timeout)
        return self.learn(head)

    cdef int learn(self, Exchange finished) except -1:
        return 0

    cdef int read(self, Exchange target) except -1:
        cdef bint alive = pq.PQconsumeInput(self.conn)
        # Even at the end of the connection, the server's last words may be in the buffer.
        cdef int count = self.advance(target)
        if not alive and not (target is not None and target.ready(self.conn)):
            self.lose()
        return count

    cdef inline bint reached(self, Exchange target) except -1:
        """With no target, the wait is for all output to be written."""
        if target is not None and target.ready(self.conn):
            return True
        return self.lost is not None or self.interruption is not None or (target is None and not self.writing)

    cdef bint pump(self, Exchange target) except -1:
        """Moves bytes once the socket is ready. True if the wait for `target` is over."""
        # Older libpq can leave decrypted bytes inside OpenSSL, where poll does not see them.
        for _ in range(3 if self.tls else 1):
            if self.writing:
                self.flush()
            self.read(target)
            if self.reached(target):
                return True
        if self.notices:
            self.report_notices()
        return False

    cdef int look(self) except -1:
        """Reads what has arrived, without waiting. The end of a connection shows only on a further read."""
        if self.lost is None and (self.read(None) or self.tls) and self.lost is None:
            self.read(None)
        return 0

    cdef bint tend(self) except -1:
        """Reads what has arrived, for one who does not hold the wire. False if it is held or lost."""
        if self.forks != forks:
            return False
        guard_enter(&self.guard)
        try:
            if not self.held and self.lost is None:
                self.read(None)
            return not self.held and self.lost is None
        finally:
            guard_leave(&self.guard)

    cdef int report_notices(self) except -1:
        notices, self.notices = self.notices, []
        return log_notices(notices)

    # Waiting

    cdef object wait(self, Exchange target, double deadline, loop):
        """An awaitable that ends when `target` is reached or the deadline has passed."""
        if loop is None and self.owes_sync and target is not None and patched_gevent() is None:
            if self.write_and_wait(deadline) and self.pump(target):
                return NO_WAIT
        self.flush()
        self.advance(target)  # a blocked write reads as well
        # A wait to write always goes to the loop once, so that a long send lets other work in.
        if self.reached(target) and (target is not None or self.lost is not None):
            return NO_WAIT
        if loop is not None and not self.socket_failed:  # a failed socket is always ready, so nothing below blocks
            try:
                return self.watch(target, deadline, loop)
            except (OSError, OperationalError) as error:
                self.interruption = f"the event loop could not wait for it: {error}"
                return NO_WAIT
        cdef short events
        while True:
            events = POLLIN | (POLLOUT if self.writing or target is None else 0)
            if poll_slice(pq.PQsocket(self.conn), events, deadline) and self.pump(target):
                return NO_WAIT
            if self.interruption is not None or self.conn == NULL or now() >= deadline or self.peer_vanished():
                return NO_WAIT

    cdef bint write_and_wait(self, double deadline) except -1:
        """Most exchanges are one write and one wait. Letting go of the GIL once for both saves a thread switch."""
        cdef pollfd entry = pollfd(pq.PQsocket(self.conn), POLLIN, 0)
        cdef int ready = 0, milliseconds = slice_of(deadline)
        cdef bint written
        with nogil:
            written = self.write()
            if written and not self.writing:
                ready = poll(&entry, 1, milliseconds)
        if not written:
            self.lose()
        PyErr_CheckSignals()
        return ready > 0

    cdef Watcher watcher_for(self, loop):
        cdef Watcher watcher = self.watchers.get(loop)
        if watcher is None:
            self.forget_closed_loops()
            watcher = Watcher.__new__(Watcher)
            try:
                watcher.start(self, loop)
            except OSError as error:
                watcher.close_descriptor()
                raise OperationalError(f"the event loop cannot watch the connection: {error}") from error
            guard_enter(&self.guard)
            try:
                self.watchers[loop] = watcher
            finally:
                guard_leave(&self.guard)
        return watcher

    cdef Wait watch(self, Exchange target, double deadline, loop):
        cdef Watcher watcher = self.watcher_for(loop)
        if self.lifted_timeout and not watcher.checks_peer:
            watcher.check_peer_later()
        watcher.watch_writes(self.writing or target is None)
        watcher.target = target
        watcher.wait = new_wait(loop, deadline, THE_SERVER)
        if self.interruption is not None:
            watcher.wait.finish(False)
        return watcher.wait

    cdef int forget_closed_loops(self) except -1:
        for watcher in list(self.watchers.values()):
            if (<Watcher>watcher).loop.is_closed():
                (<Watcher>watcher).stop()
        return 0


cdef bint has_huge_row(PGresult* result) noexcept:
    cdef int row, column
    cdef Py_ssize_t size
    if pq.PQresultMemorySize(result) > HUGE:
        for row in range(pq.PQntuples(result)):
            size = 0
            for column in range(pq.PQnfields(result)):
                size += pq.PQgetlength(result, row, column)
            if size > HUGE:
                return True
    return False
