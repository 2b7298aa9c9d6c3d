# The stream of a query, through a cursor at the server.
#
# The server runs a batch whole before it sends a row of it, and is asked for no more than a batch or two ahead. So
# leaving early needs no cancel and undoes nothing, and between batches the connection is free.

cdef enum:
    BATCH_BYTES = 2 * 1024 * 1024
    LONGEST_BATCH_BYTES = 4 * BATCH_BYTES  # past this, rows have grown, and the rest of the batch is read on demand
    FIRST_BATCH = 32
    BATCH_GROWTH = 64

cdef double BATCH_SECONDS = 0.05


@cython.final
cdef class CursorStream(Stream):
    cdef bytes name
    cdef list dead_cursors  # the lease's list of cursors to close; set while this stream's cursor may be open
    cdef int depth  # of the block that it was declared in
    cdef unsigned long transactions_before
    cdef Request ahead  # the next fetch, which the server works on while we read this one
    cdef double took, quickest  # the wait for the latest batch, and the shortest wait so far

    def __dealloc__(self):
        self.drop_cursor()

    cdef int drop_cursor(self) except -1:
        if self.dead_cursors is not None:
            self.dead_cursors.append(self.name)
            self.dead_cursors = None
        return 0

    async def _start(self, double deadline, loop):
        cdef Lease lease = self.lease
        cdef Request request = self.request
        cdef double asked = now()
        self.name = lease.transaction.new_name(b"pqpool_stream_")
        self.begin_own_transaction()
        if not self.owns_transaction:
            self.lease.clear_activity(self)
            self.dead_cursors = lease.transaction.lend_dead_cursors()
        # The first rows come as an ordinary answer, which shows all that is needed to read the rest.
        request.become(ONCE, self.name, FIRST_BATCH)
        await perform(lease, [request], deadline, loop)
        self.depth = lease.transaction.depth
        self.transactions_before = lease.session.wire.transactions_ended
        self.took = self.quickest = now() - asked
        self.has_written = request.execution.probe(TRANSACTION_ID) != 0
        self.items = list(request.answer(ALL_ROWS, self.into))
        self.received = request.execution.result_size()

    async def _go_on(self, double deadline, loop):
        cdef Lease lease = self.lease
        if self.is_complete():
            return  # another call has had it read to its end
        if self.request.is_done():
            if lease.activity is not None and lease.activity is not self:
                await lease.activity._make_way(deadline, loop)
            if not lease.session.in_transaction() or lease.session.wire.transactions_ended > self.transactions_before:
                raise InterfaceError("the stream ended with its transaction")
            await self._next_batch(deadline, loop)
        else:
            await Stream._go_on(self, deadline, loop)
        if lease.activity not in (None, self):
            await self._read_batch(PY_SSIZE_T_MAX, deadline, loop)
        elif self.ahead is None:
            await self._read_batch(LONGEST_BATCH_BYTES, deadline, loop)
        if self.is_complete():
            await self._end_statement(loop)
        self.note_wire()

    async def _next_batch(self, double deadline, loop):
        cdef Session session = self.lease.session
        cdef Request last = self.request
        cdef double asked = now()
        # Going by the last batch, fetch as many rows as will be neither large nor slow compared with a round trip.
        cdef double by_size = BATCH_BYTES / <double>self.received
        cdef double by_time = min(BATCH_GROWTH, max(BATCH_SECONDS, 4 * self.quickest) / max(self.took, 1e-6))
        cdef double rows = last.batch * min(by_size, by_time)
        self.received = 0
        if self.ahead is None:
            self.request = self.fetch(rows)
            await self._send(deadline, loop)
            self.quickest = min(self.quickest, now() - asked)
        else:
            self.request, self.ahead = self.ahead, None
            await Stream._go_on(self, deadline, loop)
        self.took = now() - asked
        # Fetch ahead only if the stream has proved long and quick, and its transaction has written nothing.
        if by_size < min(by_time, 4) and not self.has_written and self.lease.activity in (None, self):
            self.ahead = self.fetch(rows)
            begin_request(session, self.ahead, None, None, LAST)
            queue_steps(session, self.ahead, False)
            session.wire.flush()

    async def _read_batch(self, Py_ssize_t enough, double deadline, loop):
        while not self.request.is_done() and self.received < enough:
            await Stream._go_on(self, deadline, loop)

    cdef void note_wire(self) noexcept:
        self.in_flight = not self.request.is_done() or self.ahead is not None
        if self.in_flight:
            self.lease.set_activity(self)
        elif not self.owns_transaction:
            self.lease.clear_activity(self)

    cdef Request fetch(self, double rows):
        cdef Py_ssize_t batch = 1
        while 2 * batch <= rows:  # powers of two, so that there are few distinct statements
            batch *= 2
        cdef Request fetch = new_request(f"fetch {batch} from {self.name.decode()}", (), STREAM, NO_CONVERSIONS)
        fetch.become(STREAM, None, batch)
        fetch.read_like(self.request)
        return fetch

    cdef bint is_complete(self) except -1:
        cdef Request request = self.request
        return request.is_done() and (request.failed() or request.execution.row_count() < request.batch)

    async def _end_statement(self, loop):
        cdef Request request = self.request
        await Stream._end_statement(self, loop)
        if self.ahead is not None:
            self.request, self.ahead = self.ahead, None
            await Stream._end_statement(self, loop)
            if request.failed():
                self.request = request

    async def _arrive(self, loop):
        self.drop_cursor()
        await Stream._arrive(self, loop)

    async def _make_way(self, double deadline, loop):
        if self.owns_transaction or self.phase != FLOWING:
            await Stream._make_way(self, deadline, loop)
        else:
            try:
                await self._read_batch(PY_SSIZE_T_MAX, deadline, loop)
                if self.is_complete():
                    await self._end_statement(loop)
                elif self.ahead is not None:
                    self.request, self.ahead, self.received = self.ahead, None, 0
                    await Stream._go_on(self, deadline, loop)
                    await self._read_batch(PY_SSIZE_T_MAX, deadline, loop)
                self.note_wire()
            except BaseException:
                self.abandon()
                raise

    async def _discard_work(self, int depth, bint patient, loop):
        if patient and depth > self.depth:  # the cursor outlives that rollback
            await self._make_way(now() + self.budget, loop)
        else:
            await Stream._discard_work(self, depth, patient, loop)

    async def _close(self, error_type):
        if self.lease.activity is not self and self.phase == FLOWING:
            self.lease.report(self.query, self.started, None)
        await Stream._close(self, error_type)

    cdef object abandon(self):
        self.drop_cursor()
        return Stream.abandon(self)
