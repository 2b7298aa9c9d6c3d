# How a lease gets requests answered: what is sent again, what never is, and which error a failure becomes.

# Behind a BEGIN that may yet fail, these keep a request from running outside the transaction.
cdef list IN_TRANSACTION_GUARD = [b"savepoint pqpool_guard", b"release pqpool_guard"]
# A borrower who has already been lent a connection waits at least this long for another in its place.
cdef double SHORTEST_SWAP_WAIT = 1.0
# Every connection of the pool may have died at once. Past that, the fault is in what we send.
cdef int MOST_SWAPS = 256


async def call(Lease lease, Request request, timeout):
    """One whole call on a lease. Raises the statement's error, and leaves its rows in the request."""
    cdef double deadline = lease.deadline_of(timeout)
    loop = lease.enter()
    try:
        if lease.activity is not None:
            await lease.activity._make_way(deadline, loop)
        await perform_one(lease, request, deadline, loop)
    finally:
        lease.leave()


async def perform_one(Lease lease, Request request, double deadline, loop):
    cdef double started = now() if lease.lender is not None and lease.lender.observers else 0
    try:
        await perform(lease, [request], deadline, loop)
        request.raise_error()
    except BaseException as error:
        if started:
            report_query(lease.lender, request, started, error)
        raise
    if started:
        report_query(lease.lender, request, started, None)
    if lease._journal is not None:
        lease._journal.append(request)


async def perform(Lease lease, list requests, double deadline, loop):
    """Sends requests together, and waits until the last is done or has data to move.

    A request is sent again only when the server has shown that it did not run.
    """
    cdef Request request, first = requests[0], last = requests[-1]
    cdef Session wire
    for request in requests:
        if request.statement.prepared_names and lease.wire.unswept:
            await free_prepared_names(lease, request.statement.prepared_names, deadline, loop)
    if first.mode == SIMPLE and (lease.prelude or (lease.prologue and lease.unused)):
        await perform_own(lease, "", deadline, loop)
    try:
        while True:
            if not first.has_head_start:
                await send(lease, requests, deadline, loop)
            first.has_head_start = lease.looked = False
            wire = lease.wire
            await wire.wait(last, deadline, loop)

            if first.never_ran and (last.done or wire.lost is not None):
                continue
            if not last.ready(wire.conn):
                raise failure(wire, requests)
            if last.done and last.mode != STREAM and wire.digest(last) and not first.in_transaction:
                last.reuse = False
                if lease.prelude:  # its BEGIN has run, and can run again
                    wire.send_own((b"rollback",))
                    wire.status = pq.PQTRANS_IDLE
                continue
            break

        lease.unused = False
        if lease.prelude:
            if first.failed() and first.failed_step == PRELUDE and not wire.in_transaction():
                lease.doomed = True  # the BEGIN stays, so that no later statement of the block runs in autocommit
            else:
                lease.prelude = None
        for request in requests:
            if request is not last:
                wire.digest(request)
            if request.failed():
                note_read_only(lease, request)
            elif request.never_ran:
                raise failure(wire, requests)
            elif request.done and request.mode != STREAM and (request.columns.has_unknown or request.mode == SIMPLE):
                await follow_up(lease, request, deadline, loop)
    except MemoryError as error:
        raise out_of_memory(lease, requests) from error


async def send(Lease lease, list requests, double deadline, loop):
    cdef Request request, first = requests[0]
    cdef Session wire = lease.wire
    if lease.dead_cursors and wire.status == pq.PQTRANS_INTRANS and first.statement.kind != COMMIT:
        close_cursors(wire, lease.dead_cursors)
    while True:
        wire = lease.wire
        # Before anything that may commit: a connection found dead now leaves no doubt about the outcome.
        if not lease.looked and (not wire.in_transaction() or first.statement.kind == COMMIT):
            wire.look()
        if wire.must_settle(first) and wire.fault() is None:
            await wire.wait(wire.queue[-1], deadline, loop)
            if wire.queue and wire.fault() is None:
                raise failure(wire, [])
        if wire.fault() is None:
            break
        await swap(lease, deadline, loop)
    if not wire.speaks_utf8():
        for request in requests:
            check_ascii(request.params.ascii)
    if loop is not None:
        wire.watcher_for(loop)  # if this cannot be had, nothing has been sent

    cdef bint fenced = not wire.dirty
    for request in requests:
        prelude = lease.prelude if request is first or not lease.prelude else IN_TRANSACTION_GUARD
        begin_request(wire, request, lease.prologue, prelude, fenced, lease.unused and request is first)
        while not queue_rows(wire, request):
            await wire.wait(None, deadline, loop)
            if wire.writing or wire.interruption is not None or now() >= deadline:
                raise failure(wire, requests)
        end_request(wire, request, request.last and lease.lender.policy.is_busy())


async def free_prepared_names(Lease lease, frozenset names, double deadline, loop):
    """Before the borrower's own PREPARE, drops what earlier borrowers' triggers may have left under its names."""
    cdef Session wire = lease.wire
    freed = wire.freed_names or set()
    if wire.pooler:
        wire.lessons.always_sweep = True
    elif wire.status != pq.PQTRANS_INERROR and names - freed:
        await perform_own(lease, wire.reset.sweep_of(names - freed), deadline, loop)
        lease.wire.freed_names = freed | names


async def perform_own(Lease lease, str sql, double deadline, loop, bytes in_front=None):
    cdef Request request = new_request(sql, (), ONCE, None)
    if in_front is not None:
        lease.prelude = [*(lease.prelude or ()), in_front]
    await perform(lease, [request], deadline, loop)
    return request.answer(ALL_ROWS, None)


async def swap(Lease lease, double deadline, loop):
    """Puts another connection in place of one with a fault, if nothing has run on it for this lease."""
    cdef Session wire = lease.wire
    cdef Slot slot = lease.slot
    if not lease.unused or slot is None or lease.swaps > min(lease.lender.policy.size, MOST_SWAPS):
        raise failure(wire, [])
    lease.swaps += 1
    lease.forget_wire()
    lease.gone = wire.lost or wire.tainted
    lease.lender.discard(slot, wire.fault())
    await lease.lender.lend(lease, min(max(lease.wait, SHORTEST_SWAP_WAIT), deadline - now()), loop, True)
    lease.wire.hold(True)
    lease.looked = True


async def follow_up(Lease lease, Request request, double deadline, loop):
    """Asks what must be known before the rows can be read. It is rare, and costs a round trip."""
    cdef Session wire = lease.wire
    try:
        if request.mode == SIMPLE and request.columns.has_floats and pq.PQntuples(request.result):
            digits = await perform_own(lease, "show extra_float_digits", deadline, loop)
            request.lossy_floats = int(digits[0][0]) < 1 or b"extra_float_digits" in request.statement.sql.lower()
        if wire.catalog is not None and wire.lacks_types(request):
            wire.asked_oids.update(request.columns.oids)
            wire.types = wire.catalog.types(await perform_own(lease, wire.catalog.sql, deadline, loop))
            request.columns = columns_of(request.result, wire.types)
    except DatabaseError as error:
        wire.asked_oids.clear()
        request.problem = f"the statement ran, but what is needed to read its rows could not be asked: {error}"


cdef int note_read_only(Lease lease, Request request) except -1:
    """After a failover, old connections may sit on a server that now refuses writes."""
    if request.sqlstate() == "25006" and lease.lender is not None and not lease.read_only:
        if lease.lender.lessons.wants_primary:
            lease.lender.doubt_all()
    return 0


cdef object failure(Session wire, list requests, bint in_doubt=False):
    """The error for a wait that ended without its answer. The wire is left unfit for use."""
    cdef Request request
    for request in requests:
        if request.done:
            wire.digest(request)
            in_doubt |= request.commits and request.error == NULL
        elif was_ended_half_way(request):
            break
        elif request.commits and not request.never_ran and request.copying != COPYING_IN:
            # A query is committed only by its Sync, but a procedure can commit by itself.
            in_doubt |= request.sealed or request.statement.kind != QUERY
    doubt = "; the work may or may not have been committed" if in_doubt else ""
    cause = wire.lost or wire.interruption or wire.tainted
    if cause is None:
        wire.interruption = "a call on it timed out"
        message = "no answer within the timeout, so the statement is cancelled and the connection closed"
        return (CommitTimeout if in_doubt else QueryTimeout)(message + doubt)
    error = (CommitUnknown if in_doubt else ConnectionLost)(f"the connection was lost: {cause}{doubt}")
    error.sqlstate = wire.lost_sqlstate
    return error


cdef object out_of_memory(Lease lease, list requests):
    """Part of the requests may have gone out, so the connection is given up, and the error tells the outcome."""
    if lease.wire is None:
        return ConnectionLost(NO_MEMORY)
    lease.wire.interruption = NO_MEMORY
    return failure(lease.wire, [], any([(<Request>request).commits for request in requests]))


cdef bint was_ended_half_way(Request request) except -1:
    """Whether the server itself said farewell in the middle of a query, and so before its commit."""
    if request.statement.kind != QUERY or request.mode == SIMPLE or not request.failed():
        return False
    at_the_sync = request.position >= request.steps.size
    return request.failed_step <= MAIN and not at_the_sync and is_farewell(request.sqlstate())
