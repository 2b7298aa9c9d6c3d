# Results read as they arrive, in constant memory: the rows of a query, or the bytes of a COPY.

# Leaving early: how long the end may take to come by itself, and then how long a cancel may take.
cdef double NEARLY_DONE = 0.01
cdef double STOP_DEADLINE = 2.0

cdef enum Phase:
    UNSTARTED, FLOWING, ARRIVED, STOPPED  # ARRIVED: the server is done, but not all has been handed out


@cython.final
cdef class Stream(Activity):
    """Iterates what a statement sends, as it arrives. Leaving its `with` block early stops the statement."""

    cdef Lease lease
    cdef Request request
    cdef object into
    cdef Phase phase
    cdef bint in_block
    cdef list items
    cdef Py_ssize_t taken
    cdef double budget  # the timeout counts only the waits for the server
    cdef double started
    cdef Transaction savepoint

    def __init__(self, Lease lease, sql, params, into, timeout, bint copy):
        lease.live_wire()
        self.lease = lease
        self.request = new_request(sql, params, SIMPLE if copy else STREAM, lease.codecs)
        if copy:
            check_copy(self.request.statement, b"stdout")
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
        return self._close(error_type)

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

    cdef inline bint has_item(self) noexcept:
        return self.taken < len(self.items)

    async def _open(self):
        self.in_block = True
        if self.phase == UNSTARTED:
            await self._fetch()
        return self

    async def _fetch(self):
        """Gets more items. False at the end."""
        cdef Lease lease = self.lease
        cdef Request request = self.request
        if self.phase == STOPPED:
            lease.live_wire()
            raise InterfaceError("the stream has been closed")
        if self.phase == ARRIVED:
            if lease.activity is self:
                lease.activity = None
            request.raise_error()
            return False
        cdef double deadline = now() + self.budget
        loop = lease.enter()
        try:
            if self.phase == UNSTARTED:
                await self._start(deadline, loop)
            else:
                await self._wait(deadline, loop)
            self.budget = deadline - now()
            try:
                self.take_items()
            except Exception:
                await self._stop(False, loop)
                raise
            if request.done:
                self.arrive()
        except BaseException as error:
            self.abandon()
            report_query(lease.lender, request, self.started, error)
            raise
        finally:
            lease.leave()
        if self.has_item():
            return True
        return await self._fetch()  # once more: there are no items only at the end

    async def _start(self, double deadline, loop):
        cdef Lease lease = self.lease
        cdef Request request = self.request
        cdef Request description
        self.started = now()
        await take_over(lease, self, deadline, loop)
        if request.mode == STREAM:
            # Nothing can be asked while rows flow, so what is needed to read them is asked first.
            description = Request.__new__(Request)
            description.statement = request.statement
            description.params = request.params
            description.mode = DESCRIBE
            await perform(lease, [description], deadline, loop)
            description.raise_error()
            request.columns = description.columns
            request.binary = description.columns.all_binary
            request.lossy_floats = description.lossy_floats
            request.problem = description.problem
        # A cancel would fail the whole transaction.
        if (lease.prelude or lease.wire.status == pq.PQTRANS_INTRANS) and not request.statement.writes:
            self.savepoint = Transaction(lease, None, None, None, None)
            self.savepoint.open()
        self.phase = FLOWING
        self.holds_wire = True
        await perform(lease, [request], deadline, loop)
        if request.copying == COPYING_IN:
            raise ProgrammingError("copy_out() takes one COPY ... TO STDOUT statement")

    async def _wait(self, double deadline, loop):
        cdef Session wire = self.lease.wire
        await wire.wait(self.request, deadline, loop)
        if not self.request.ready(wire.conn) or (now() >= deadline and not self.request.done):
            raise failure(wire, [self.request])

    cdef int take_items(self) except -1:
        cdef Request request = self.request
        cdef Session wire = self.lease.wire
        cdef PGresult* result
        cdef size_t i
        self.items = []
        self.taken = 0
        if request.mode == SIMPLE:
            if request.arrived.size:
                self.items.append(PyBytes_FromStringAndSize(request.arrived.data, request.arrived.size))
        else:
            request.utf8 = wire.speaks_utf8()
            for i in range(request.arrived.size // sizeof(PGresult*)):
                result = (<PGresult**>request.arrived.data)[i]
                if i == 0 and not request.columns.describes(result, wire.types):
                    request.columns = columns_of(result, wire.types)
                request.check_readable(result)
                request.columns.read_rows(result, pq.PQntuples(result), self.items)
            if self.into is not None:
                self.items = request.columns.convert(self.items, self.into)
        request.drop_arrived()
        return 0

    cdef int arrive(self) except -1:
        self.phase = ARRIVED
        self.holds_wire = False
        if self.savepoint is not None:
            if not self.request.failed():
                self.savepoint.release_savepoint()
            self.end_savepoint()
        return report_query(self.lease.lender, self.request, self.started, self.request.exception())

    cdef void end_savepoint(self) noexcept:
        self.savepoint.mark_closed()
        self.savepoint = None

    async def _close(self, error_type):
        cdef Lease lease = self.lease
        if lease.activity is not self:
            self.abandon()
            return
        cdef bint patient = error_type is None or issubclass(error_type, Exception)
        try:
            loop = lease.enter(patient)
        except (InterfaceError, ConnectionLost):
            self.abandon()
            if error_type is None:
                raise
            return
        try:
            if patient:
                await self._stop(error_type is None, loop)
        finally:
            self.abandon()
            lease.leave()

    def _complete(self):
        return self._close(None)

    async def _make_way(self, double deadline, loop):
        if self.in_block:
            raise InterfaceError("a stream is open on this connection; read it to its end or leave its block first")
        await self._stop(True, loop)
        self.lease.live_wire()

    async def _discard_work(self, bint patient, loop):
        if patient:
            await self._stop(False, loop)
        self.abandon()

    async def _stop(self, bint normal, loop):
        """Ends the statement. If that fails it stays unanswered, and the connection goes when the call leaves."""
        cdef Lease lease = self.lease
        cdef Session wire = lease.wire
        cdef Request request = self.request
        cdef bint cancelled = False
        cdef double deadline = now() + STOP_DEADLINE
        cdef Transaction savepoint = self.savepoint
        try:
            if self.phase == FLOWING and normal and request.statement.writes:
                # A cancel would undo a write whose rows the caller has already seen.
                deadline = now() + self.budget
                while not request.done:
                    request.drop_arrived()
                    await self._wait(deadline, loop)
            await self._drain(NEARLY_DONE, loop)
            while self.phase == FLOWING and not request.done:
                if wire.lost is not None or now() >= deadline:
                    return
                # The cancel is over before anything else is sent. To be sure, no other borrower gets this backend.
                cancelled = wire.was_sent_cancel = True
                try:
                    if not await offload(Cancel(wire).send, (deadline,), deadline, loop):
                        return
                except TimeoutError:
                    return
                await self._drain(10 * NEARLY_DONE, loop)
            if self.phase == FLOWING:
                if cancelled and request.sqlstate() == "57014":
                    request.clear()
                    if savepoint is not None:
                        self.abandon()
                        await savepoint._roll_back(True, loop)
                        return
                self.arrive()
            if normal:
                request.raise_error()
        finally:
            self.abandon()

    async def _drain(self, double duration, loop):
        cdef double deadline = now() + duration
        cdef Session wire = self.lease.wire
        while self.phase == FLOWING and not self.request.done and wire.lost is None and now() < deadline:
            self.request.drop_arrived()
            await wire.wait(self.request, deadline, loop)

    cdef object abandon(self):
        loses_write = self.phase == FLOWING and self.request.statement.writes
        if self.savepoint is not None:
            self.savepoint.withdraw_opener()
            self.end_savepoint()
        if self.lease.activity is self:
            self.lease.activity = None
        self.phase = STOPPED
        self.holds_wire = False
        self.items = []
        if loses_write:
            return CommitUnknown("the connection was given back with a writing statement still streaming")
        return None
