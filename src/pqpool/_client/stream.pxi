# Results read as they arrive, in constant memory. However a stream ends, what its statement has done is kept.

cdef enum Phase:
    UNSTARTED, FLOWING
    ARRIVED  # the server is done, but not all has been handed out
    LEFT  # the caller left without waiting, so the lease's next call ends the stream
    STOPPED

# A stream in autocommit may need a transaction of ours. The server must not end that as idle if the reader is slow.
cdef tuple OWN_BEGIN = (b"begin", b"set local idle_in_transaction_session_timeout = 0")


def stream(Lease lease, sql, params, into, timeout, bint cache):
    lease.actual().check_live()
    cdef Request request = new_request(sql, params, STREAM, lease.actual().conversions, cache)
    request.keep_values()
    fits_cursor = request.statement.kind == QUERY and not request.statement.writes
    return (CursorStream if fits_cursor else Stream)(lease, request, into, timeout)


cdef class Stream(Activity):
    """Iterates what a statement sends, as it arrives.

    This class is for statements that no cursor takes, such as `insert ... returning`. The server has run them whole
    before it sends a row, and only reading to the end keeps that work.
    """

    cdef Request request  # the latest one, which may be a FETCH
    cdef Request query  # the caller's own request
    cdef object into
    cdef Phase phase
    cdef bint in_block
    cdef bint in_flight  # a statement is unanswered, and the stream will come back to read it
    cdef bint owns_transaction
    cdef bint has_written  # in that transaction, as far as is known
    cdef list items
    cdef Py_ssize_t taken
    cdef Py_ssize_t received  # about how many bytes
    cdef double budget  # what is left of the timeout, which counts only the waits for the server
    cdef double started
    cdef Exchange commit  # of the stream's own transaction, once sent

    def __init__(self, Lease lease, Request request, into, timeout):
        self.bind(lease)
        self.request = self.query = request
        self.into = into
        self.items = []
        self.budget = self.lease.duration_of(timeout)

    @property
    def columns(self):
        """The names of the columns, once the stream has started."""
        cdef Execution execution = self.request.execution
        return () if execution is None or execution.columns is None else execution.columns.names

    def __aexit__(self, error_type, error, traceback):
        return self._close(Exception if error_type is GeneratorExit and may_await(traceback) else error_type)

    def __iter__(self):
        check_face(self.face.blocking, True)
        return self

    def __aiter__(self):
        check_face(self.face.blocking, False)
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
        if self.lease.state >= LEASE_ENDING and self.phase == FLOWING:
            self.lease.check_live()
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
            lease.check_live()
            raise InterfaceError("the stream has been closed")
        if self.phase == ARRIVED:
            self.lease.clear_activity(self)
            self.request.raise_error()
            return False
        cdef double deadline = now() + self.budget
        loop = self.face.enter()
        try:
            self.items = []
            self.taken = 0
            if self.phase == UNSTARTED:
                self.started = lease.start_timing()
                deadline = await take_over(lease, self, self.budget, loop)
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
                if self.has_committed():
                    note_committed(error)
            else:
                self.abandon()
                lease.report(self.query, self.started, error)
            raise
        finally:
            lease.leave()
        return self.has_item() or await self._fetch()

    async def _start(self, double deadline, loop):
        # Nothing can be asked while rows flow, so what is needed to read them is asked first.
        cdef Request request = self.request
        request.become(DESCRIBE)
        await perform(self.lease, [request], deadline, loop)
        request.raise_error()
        request.read_like(request)
        request.become(STREAM)
        await self._send(deadline, loop)

    async def _send(self, double deadline, loop):
        self.in_flight = True
        try:
            await perform(self.lease, [self.request], deadline, loop)
        except BaseException:
            self.in_flight = False
            raise
        self.take_items()

    async def _go_on(self, double deadline, loop):
        await self._wait(deadline, loop)
        self.take_items()

    async def _wait(self, double deadline, loop):
        cdef Session session = self.lease.session
        cdef Execution execution = self.request.execution
        self.in_flight = False  # so that an interruption abandons the statement
        await wait_for_answer(session, self.request, deadline, loop)
        if not execution.is_ready() or (now() >= deadline and not execution.is_done()):
            raise end_wait(session, [self.request])
        self.in_flight = True

    cdef bint is_complete(self) except -1:
        return self.request.is_done()

    cdef bint has_committed(self) noexcept:
        cdef Execution execution = self.request.execution
        if self.commit is not None:
            return self.commit.outcome == SUCCEEDED and not self.commit.rolled_back()
        return execution is not None and execution.effect == COMMITS and execution.outcome == SUCCEEDED

    cdef bint can_go_on(self) noexcept:
        """Whether an error has left the connection fit for ending the stream."""
        cdef Session session = self.lease.session
        return session is not None and session.wire.is_ready() and (self.in_flight or not session.wire.calls)

    cdef int take_items(self) except -1:
        cdef Session session = self.lease.session
        cdef list rows = []
        cdef Execution execution = self.request.execution
        if execution.arrived.size:
            self.request.check_readable()
        self.received += execution.take_rows(session.wire.speaks_utf8(), rows)
        self.has_written |= execution.probe(TRANSACTION_ID) != 0
        self.items += rows if self.into is None else execution.columns.convert(rows, self.into)
        return 0

    # Ending

    async def _arrive(self, loop):
        self.in_flight = False
        await self._end_transaction(loop)
        self.phase = ARRIVED
        self.lease.report(self.query, self.started, self.request.exception())

    async def _close(self, error_type):
        cdef Lease lease = self.lease
        cdef bint patient = is_patient(error_type) or (self.face.blocking and error_type is GeneratorExit)
        if lease.activity is not self:
            self.abandon()
            return
        if self.phase == FLOWING:
            self.phase = LEFT
        self.in_block = False
        self.items = []
        try:
            loop = self.face.enter(patient)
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

    async def _discard_work(self, int depth, bint patient, loop):
        if patient:
            try:
                await self._stop(False, loop)
            except (TransactionAborted, ConnectionLost, QueryTimeout):
                pass  # its work is to be undone anyway
        self.abandon()

    async def _stop(self, bint normal, loop, error=None):
        """Ends the stream early. If that fails, the statement stays unanswered and is abandoned."""
        try:
            if self.phase == FLOWING or self.phase == LEFT:
                try:
                    if self.in_flight:
                        await self._end_statement(loop)
                    self.in_flight = False
                    await self._end_transaction(loop)
                except BaseException as failed:
                    error = failed
                    raise
                finally:
                    self.lease.report(self.query, self.started, error or self.request.exception())
            if normal:
                self.request.raise_error()
        finally:
            self.abandon()

    async def _end_statement(self, loop):
        cdef double deadline = now() + self.budget
        while not self.request.is_done():
            self.request.execution.drop_arrived()
            await self._wait(deadline, loop)

    cdef int begin_own_transaction(self) except -1:
        if not self.lease.has_transaction():
            self.owns_transaction = True
            self.lease.transaction.begin(OWN_BEGIN, False)
        return 0

    cdef int send_commit(self) except -1:
        """Commits the stream's own transaction, unless a statement is in the way. A failed one is rolled back."""
        cdef Session session = self.lease.session
        if not self.owns_transaction or self.commit is not None or session is None:
            return 0
        self.lease.transaction.end()
        self.lease.transaction.note_orphaned(session.fault() is not None)
        if not session.wire.is_inherited() and session.fault() is None and session.in_transaction():
            session.wire.hold(True)
            self.commit = session.send_own((b"commit",), MAIN)
            session.expect(NO_TRANSACTION)
        return 0

    async def _end_transaction(self, loop):
        cdef Session session = self.lease.session
        if not self.owns_transaction:
            return
        cdef bint was_open = session.in_transaction()
        self.send_commit()
        self.owns_transaction = False
        if self.commit is None:
            if was_open and not self.request.failed():
                raise end_wait(session, [])
            return
        await session.wire.wait(self.commit, now() + self.budget, loop)
        if self.request.failed():
            return
        if not self.commit.is_done():
            raise end_wait(session, [], True)
        if self.commit.failed():
            raise self.commit.exception()

    cdef bint holds_wire(self) noexcept:
        return self.in_flight

    cdef bint hides_transaction(self) noexcept:
        return self.owns_transaction

    cdef object abandon(self):
        cdef bint in_doubt = self.in_flight and (self.owns_transaction or self.request.may_be_stored())
        if self.owns_transaction:
            self.send_commit()
            self.owns_transaction = False
            if self.has_written:
                in_doubt |= self.commit is None or not self.commit.is_done() or self.commit.failed()
        self.lease.clear_activity(self)
        self.phase = STOPPED
        self.in_flight = False
        self.items = []
        if in_doubt:
            return CommitUnknown("the connection was let go with a stream open, whose work may or may not be committed")
        return None


cdef bint may_await(traceback) except -1:
    """After GeneratorExit an asynchronous generator may still await, unlike a coroutine that is being destroyed."""
    if traceback is None or not io.in_task():
        return False
    while traceback.tb_next is not None:
        traceback = traceback.tb_next
    return traceback.tb_frame.f_code.co_flags & inspect.CO_ASYNC_GENERATOR
