# COPY from the server. A cursor cannot run a COPY, so only a cancel can stop one early. The COPY runs under a
# savepoint, so that the cancel does not fail the transaction. Afterwards we ask the server whether the cancel undid a
# write.

# When the caller leaves early: the seconds that the COPY gets to end by itself, and then those that a cancel gets.
cdef double NEARLY_DONE = 0.01
cdef double STOP_DEADLINE = 2.0

# A value that changes with any write of the transaction, even one that has been rolled back. It is NULL if track_counts
# is off.
cdef str COUNT_WRITES = """select case
    when pg_catalog.txid_current_if_assigned() is null then -1
    when pg_catalog.current_setting('track_counts')::pg_catalog.bool then (
        select pg_catalog.sum(pg_catalog.pg_stat_get_xact_tuples_inserted(oid)
            + pg_catalog.pg_stat_get_xact_tuples_updated(oid) + pg_catalog.pg_stat_get_xact_tuples_deleted(oid))
        from pg_catalog.pg_class where relkind = 'r'
    ) end::pg_catalog.text"""


def copy_out(Lease lease, sql, params, timeout):
    """Makes the stream for a COPY TO STDOUT. The server binds no parameters in a COPY, so they become literals."""
    lease.actual().check_live()
    cdef Request request = new_request(sql, params, SIMPLE, lease.actual().conversions)
    if len(request.rows[0]) or request.statement.params > 0:
        if not len(request.rows[0]):
            raise ProgrammingError(f"the statement takes {request.statement.params} parameter(s), but 0 were given")
        sql = request.statement.with_literals(request.params.encode_as_literals(request.rows[0]))
        request = new_request(sql, (), SIMPLE, NO_CONVERSIONS)
    check_copy(request.statement, b"stdout")
    return CopyOut(lease, request, None, timeout)


async def copy_rows_to(Lease conn, sql, file):
    """Runs a COPY TO STDOUT, and returns its count of rows.

    It writes each message of the server's, which is as a rule one row, to `file`, behind its length as a C int.
    """
    cdef CopyOut stream = copy_out(conn, sql, (), Ellipsis)
    stream.request.read_as(True, None)
    await stream._open()
    try:
        while stream.has_item() or await stream._fetch():
            file.writelines(stream.items)
            stream.taken = len(stream.items)
    except BaseException as error:
        await stream._close(type(error))
        raise
    await stream._close(None)
    return stream.query.answer(ALL_ROWS, None).rowcount


@cython.final
cdef class CopyOut(Stream):
    cdef object writes_before  # COUNT_WRITES at the start; None if the COPY must not be cancelled

    async def _start(self, double deadline, loop):
        cdef Lease lease = self.lease
        if not self.request.statement.writes:
            self.begin_own_transaction()
            self.has_written = True  # assumed, as nothing shows that it has not
            lease.transaction.defer(b"savepoint pqpool_copy")
            self.writes_before = (await perform_own(lease, COUNT_WRITES, deadline, loop))[0][0]
        elif not lease.session.can_fail_outside_a_block():  # as a commit that fails would lose the pooler's backend
            self.begin_own_transaction()
            self.has_written = True
        await self._send(deadline, loop)
        if self.request.execution.state == EXCHANGE_COPYING_IN:
            self.in_flight = False
            raise ProgrammingError("copy_out() takes one COPY ... TO STDOUT statement")

    cdef int take_items(self) except -1:
        if self.request.execution.arrived.size:
            self.items.append(self.request.execution.take_bytes())
        return 0

    async def _end_transaction(self, loop):
        cdef bint succeeded = self.request.is_done() and self.request.execution.outcome == SUCCEEDED
        if succeeded and not (self.owns_transaction or self.request.statement.writes):
            self.lease.transaction.defer(b"release pqpool_copy")
        await Stream._end_transaction(self, loop)

    async def _end_statement(self, loop):
        cdef Session session = self.lease.session
        cdef Request request = self.request
        cdef double deadline = now() + STOP_DEADLINE
        if self.writes_before is None:
            return await Stream._end_statement(self, loop)
        self.in_flight = False
        await self._drain(NEARLY_DONE, loop)
        if request.is_done():
            return
        while not request.is_done():
            if session.wire.is_lost() or not await cancel(session.wire, deadline, loop) or now() >= deadline:
                raise end_wait(session, [request])
            await self._drain(10 * NEARLY_DONE, loop)
        if request.execution.sqlstate() == "57014":
            request.execution.forgive()
            await self._recover(now() + STOP_DEADLINE, loop)

    async def _drain(self, double duration, loop):
        cdef double deadline = now() + duration
        cdef Wire wire = self.lease.session.wire
        while not self.request.is_done() and not wire.is_lost() and now() < deadline:
            self.request.execution.drop_arrived()
            await wire.wait(self.request.execution, deadline, loop)

    async def _recover(self, double deadline, loop):
        cdef Lease lease = self.lease
        lease.transaction.defer(b"rollback to pqpool_copy")
        lease.transaction.defer(b"release pqpool_copy")
        if (await perform_own(lease, COUNT_WRITES, deadline, loop))[0][0] == self.writes_before:
            return
        try:  # so that the rest of the transaction cannot be committed without that work
            await perform_own(lease, "select 'a COPY that had written was stopped'::pg_catalog.int4", deadline, loop)
        except errors.InvalidTextRepresentation:
            raise TransactionAborted(
                "stopping the COPY early undid what its query had written, so its transaction is rolled back;"
                " read it to its end, or use stream()"
            ) from None
