# Results read as they arrive, in constant memory. However a stream ends, what its statement has done is kept.

cdef enum Phase:
    UNSTARTED, FLOWING
    ARRIVED  # the server is done, but not all has been handed out
    LEFT  # by a caller who could not wait, so the lease's next call ends it
    STOPPED

# A slow reader of a statement that the user sent in autocommit is not an idle transaction of theirs.
cdef tuple OWN_BEGIN = (b"begin", b"set local idle_in_transaction_session_timeout = 0")


def stream(Lease lease, sql, params, into, timeout):
    lease.live_wire()
    cdef Request request = new_request(sql, params, STREAM, lease.codecs)
    fits_cursor = request.statement.kind == QUERY and not request.statement.writes
    return (CursorStream if fits_cursor else Stream)(lease, request, into, timeout)


cdef class Stream(Activity):
    """Iterates what a statement sends, as it arrives.

    This class is for statements that no cursor takes, such as `insert ... returning`. The server has run them whole
    before it sends a row, and only reading to the end keeps that work.
    """

    cdef Lease lease
    cdef Request request  # the latest
    cdef Request query  # the caller's
    cdef object into
    cdef Phase phase
    cdef bint in_block
    cdef list items
    cdef Py_ssize_t taken
    cdef Py_ssize_t received  # about how many bytes
    cdef double budget  # the timeout counts only the waits for the server
    cdef double started
    cdef Exchange commit  # of the stream's own transaction, once sent

    def __init__(self, Lease lease, Request request, into, timeout):
        self.lease = lease
        self.request = self.query = request
        self.into = into
        self.items = []
        self.budget = lease.deadline_of(timeout) - now()

    @property
    def columns(self):
        """The names of the columns, once the stream has started."""
        return () if self.request.columns is None else self.request.columns.names

    def __enter__(self):
        check_face(self.lease.blocking, True)
        return run_to_end(self._open())

    def __exit__(self, error_type, error, traceback):
        run_to_end(self._close(error_type))

    def __aenter__(self):
        check_face(self.lease.blocking, False)
        return self._open()

    def __aexit__(self, error_type, error, traceback):
        return self._close(Exception if error_type is GeneratorExit and may_await(traceback) else error_type)

    def __iter__(self):
        check_face(self.lease.blocking, True)
        return self

    def __aiter__(self):
        check_face(self.lease.blocking, False)
        return self

    def __next__(self):
        if not self.has_item() and not run_to_end(self._fetch()):
            raise StopIteration
        self.taken += 1
        return self.items[self.taken - 1]

    async def __anext__(self):
        if not self.has_item():
            await self._fetch()
            if not self.has_item():
                raise StopAsyncIteration
        self.taken += 1
        return self.items[self.taken - 1]

    cdef inline bint has_item(self) except -1:
        if self.lease.ending != NOT_ENDING and self.phase == FLOWING:
            self.lease.live_wire()
        return self.taken < len(self.items)

    async def _open(self):
        self.in_block = True
        if self.phase == UNSTARTED:
            await self._fetch()
        return self

    async def _fetch(self):
        """Gets more items. False at the end."""
        cdef Lease lease = self.lease
        if self.phase >= LEFT:
            lease.live_wire()
            raise InterfaceError("the stream has been closed")
        if self.phase == ARRIVED:
            self.step_aside()
            self.request.raise_error()
            return False
        cdef double deadline = now() + self.budget
        loop = lease.enter()
        try:
            self.items = []
            self.taken = 0
            if self.phase == UNSTARTED:
                self.started = now()
                await take_over(lease, self, deadline, loop)
                self.phase = FLOWING
                await self._start(deadline, loop)
            else:
                await self._go_on(deadline, loop)
            self.budget = deadline - now()
            if self.is_complete():
                await self._arrive(loop)
        except BaseException as error:
            if self.phase == FLOWING and isinstance(error, Exception) and self.can_go_on():
                await self._stop(False, loop, error)
            else:
                self.abandon()
                report_query(lease.lender, self.query, self.started, error)
            raise
        finally:
            lease.leave()
        return self.has_item() or await self._fetch()

    async def _start(self, double deadline, loop):
        # Nothing can be asked while rows flow, so what is needed to read them is asked first.
        cdef Request description = Request.__new__(Request)
        description.statement = self.request.statement
        description.params = self.request.params
        description.mode = DESCRIBE
        await perform(self.lease, [description], deadline, loop)
        description.raise_error()
        self.request.read_like(description)
        await self._send(deadline, loop)

    async def _send(self, double deadline, loop):
        self.holds_wire = True
        try:
            await perform(self.lease, [self.request], deadline, loop)
        except BaseException:
            self.holds_wire = False
            raise
        self.take_items()

    async def _go_on(self, double deadline, loop):
        await self._wait(deadline, loop)
        self.take_items()

    async def _wait(self, double deadline, loop):
        cdef Session wire = self.lease.wire
        self.holds_wire = False  # so that an interruption gives the connection up
        await wire.wait(self.request, deadline, loop)
        if not self.request.ready(wire.conn) or (now() >= deadline and not self.request.done):
            raise failure(wire, [self.request])
        self.holds_wire = True

    cdef bint is_complete(self) except -1:
        return self.request.done

    cdef bint can_go_on(self) noexcept:
        """Whether an error has left the connection fit for ending the stream."""
        cdef Session wire = self.lease.wire
        if wire is None or wire.lost is not None or wire.interruption is not None:
            return False
        return self.holds_wire or not wire.requests

    cdef int take_items(self) except -1:
        cdef Request request = self.request
        cdef Session wire = self.lease.wire
        cdef PGresult* result
        cdef size_t i
        cdef list rows = []
        request.utf8 = wire.speaks_utf8()
        for i in range(request.arrived.size // sizeof(PGresult*)):
            result = (<PGresult**>request.arrived.data)[i]
            if i == 0 and not request.columns.describes(result, wire.types):
                request.columns = columns_of(result, wire.types)
            request.check_readable(result)
            request.columns.read_rows(result, pq.PQntuples(result), rows)
            self.received += size_of_rows(result)
        request.drop_arrived()
        self.items += rows if self.into is None else request.columns.convert(rows, self.into)
        return 0

    # Ending

    async def _arrive(self, loop):
        self.holds_wire = False
        await self._end_transaction(loop)
        self.phase = ARRIVED
        report_query(self.lease.lender, self.query, self.started, self.request.exception())

    async def _close(self, error_type):
        cdef Lease lease = self.lease
        cdef bint patient = error_type is None or issubclass(error_type, Exception)
        patient |= lease.blocking and error_type is GeneratorExit
        if lease.activity is not self:
            self.abandon()
            return
        if self.phase == FLOWING:
            self.phase = LEFT
        self.in_block = False
        self.items = []
        try:
            loop = lease.enter(patient)
        except (InterfaceError, ConnectionLost):
            if error_type is None:
                raise
            return
        try:
            if patient:
                await self._stop(error_type is None, loop)
            elif self.phase == LEFT:
                self.send_commit()
            else:
                self.abandon()
        finally:
            lease.leave()

    async def _make_way(self, double deadline, loop):
        if self.in_block:
            raise InterfaceError(
                "a stream is open on this connection; read it to its end or leave its block first."
                " Only the stream of a SELECT inside a transaction lets other calls run"
            )
        await self._stop(True, loop)

    cdef void leave_with_transaction(self) noexcept:
        self.in_block = False

    async def _discard_work(self, bint patient, loop):
        if patient:
            try:
                await self._stop(False, loop)
            except (TransactionAborted, ConnectionLost, QueryTimeout):
                pass  # its work is to be undone anyway
        self.abandon()

    async def _stop(self, bint normal, loop, error=None):
        """Ends the stream early. If that fails its statement stays unanswered, and the connection goes."""
        try:
            if self.phase == FLOWING or self.phase == LEFT:
                try:
                    if self.holds_wire:
                        await self._end_statement(loop)
                    self.holds_wire = False
                    await self._end_transaction(loop)
                except BaseException as failed:
                    error = failed
                    raise
                finally:
                    report_query(self.lease.lender, self.query, self.started, error or self.request.exception())
            if normal:
                self.request.raise_error()
        finally:
            self.abandon()

    async def _end_statement(self, loop):
        cdef double deadline = now() + self.budget
        while not self.request.done:
            self.request.drop_arrived()
            await self._wait(deadline, loop)

    cdef int begin_own_transaction(self) except -1:
        if not self.lease.prelude and not self.lease.wire.in_transaction():
            self.owns_transaction = True
            self.lease.prelude = list(OWN_BEGIN)
        return 0

    cdef int send_commit(self) except -1:
        """Ends the stream's own transaction, unless a statement is in the way. A failed one is rolled back by this."""
        cdef Session wire = self.lease.wire
        if not self.owns_transaction or self.commit is not None or wire is None:
            return 0
        self.lease.prelude = None
        self.lease.doomed = False
        if wire.forks == forks and wire.fault() is None and wire.in_transaction():
            wire.hold(True)
            self.commit = Exchange.__new__(Exchange)
            wire.open(self.commit)
            wire.queue_sql(b"commit", MAIN)
            wire.seal()
            wire.flush()
            wire.status = pq.PQTRANS_IDLE
        return 0

    async def _end_transaction(self, loop):
        cdef Session wire = self.lease.wire
        if not self.owns_transaction:
            return
        cdef bint was_open = wire.in_transaction()
        self.send_commit()
        self.owns_transaction = False
        if self.commit is None:
            if was_open and not self.request.failed():
                raise failure(wire, [])
            return
        await wire.wait(self.commit, now() + self.budget, loop)
        if self.request.failed():
            return
        if not self.commit.done:
            raise failure(wire, [], True)
        if self.commit.failed():
            raise server_error(self.commit.error)

    cdef void step_aside(self) noexcept:
        if self.lease.activity is self:
            self.lease.activity = None

    cdef object abandon(self):
        cdef bint in_doubt = self.holds_wire and (self.request.commits or self.owns_transaction)
        if self.owns_transaction:
            self.send_commit()
            self.owns_transaction = False
            if self.request.has_written or self.request.mode == SIMPLE:
                in_doubt |= self.commit is None or not self.commit.done or self.commit.failed()
        self.step_aside()
        self.phase = STOPPED
        self.holds_wire = False
        self.items = []
        if in_doubt:
            return CommitUnknown("the connection was let go with a stream open, whose work may or may not be committed")
        return None


cdef bint may_await(traceback) except -1:
    """After GeneratorExit an asynchronous generator may still await, unlike a coroutine that is being destroyed."""
    if traceback is None or running_loop_or_none() is None or asyncio.current_task() is None:
        return False
    while traceback.tb_next is not None:
        traceback = traceback.tb_next
    return traceback.tb_frame.f_code.co_flags & inspect.CO_ASYNC_GENERATOR


cdef Py_ssize_t size_of_rows(PGresult* result) noexcept:
    """About what they take as Python objects."""
    cdef int row, column, width = pq.PQnfields(result), count = pq.PQntuples(result)
    cdef Py_ssize_t size = <Py_ssize_t>count * (64 + 32 * width)
    for row in range(count):
        for column in range(width):
            size += pq.PQgetlength(result, row, column)
    return size
