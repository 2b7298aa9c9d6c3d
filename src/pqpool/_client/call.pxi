# How a lease gets requests answered: what is sent again, what never is, and which error a failure becomes.

# These go in front of a request that is pipelined behind a BEGIN. They fail outside a transaction, so the request
# cannot run in autocommit if that BEGIN has failed.
cdef list STILL_OPEN = [b"savepoint pqpool_guard", b"release pqpool_guard"]


async def call(Lease face, Request request, timeout, bint just_lent, Want want, into, bint reads=True):
    """One whole call on a lease. Raises the statement's error, or returns its answer if it `reads`."""
    cdef Lease lease = face.actual()
    cdef double started = 0, deadline, duration = lease.duration_of(timeout)
    loop = face.enter()
    try:
        just_lent |= lease.is_lazy
        if not lease.is_lazy or not await read_or_take(lease, request, duration, loop):
            deadline = now() + duration
            if lease.activity is not None:
                await lease.activity._make_way(deadline, loop)
            started = lease.start_timing()
            await perform(lease, [request], deadline, loop, just_lent)
        request.raise_error()
    except BaseException as error:
        lease.report(request, started, error)
        raise
    else:
        lease.report(request, started, None)
    finally:
        lease.leave()
    return request.answer(want, into) if reads else None


async def perform_own(Lease lease, str sql, double deadline, loop):
    """Runs a statement of ours during a call, and returns its rows."""
    cdef Request request = own_request(sql)
    await perform(lease, [request], deadline, loop)
    return request.answer(ALL_ROWS, None)


cdef object perform(Lease lease, list requests, double deadline, loop, bint just_lent=False):
    """An awaitable that gets the requests answered; see `send`."""
    if (<Request>requests[0]).shape == SIMPLE and not lease.session.can_fail_outside_a_block():
        return perform_held_script(lease, requests[0], deadline, loop)
    return send(lease, requests, deadline, loop, just_lent)


async def run_as_twins(Lease lease, list requests, double duration):
    """Runs plain requests of one statement in one transaction, as the whole borrow. True if that has committed."""
    cdef Request request
    loop = lease.enter()
    try:
        for request in requests:
            request.place(True)
        settled = await send(lease, requests, now() + duration, loop, True, True)
    finally:
        lease.leave()
    return settled == len(requests) and not any([request.failed() for request in requests])


async def send(Lease lease, list requests, double deadline, loop, bint just_lent, bint are_twins=False):
    """Sends requests together, and waits until the last is done or has data to move.

    Returns how many of them have an outcome: the server has skipped the rest. A request is sent again only if it is a
    plain read, or the server has shown that it did not run. `just_lent` says that the pool has just found the
    connection alive.
    """
    cdef Request request, first = requests[0], last
    cdef Session session = lease.session
    cdef Transaction transaction = lease.transaction
    cdef Py_ssize_t settled = 0
    cdef Link link
    cdef bint is_passing
    if session.drain is not None:
        await outwait_drain(lease, deadline, loop)
    if transaction.has_failed_lazily and first.statement.text != FAILS:
        await fail_transaction(lease, deadline, loop)
        session, just_lent = lease.session, False
    if session.may_have_leftovers() and any_prepares(requests, lease.setup):
        await drop_leftovers(lease, deadline, loop)
    if first.shape == SIMPLE and not is_ready_for_script(lease):
        await perform_own(lease, "", deadline, loop)  # carries what is due in front, such as BEGIN, as a script cannot
    try:
        while not settled:
            last = requests[-1]
            if first.in_doubt is not None and not first.is_pinned():
                await check_past(lease, first, deadline, loop)
                just_lent = False
            first.consult(session.facts.knowledge, session.search_path)
            is_passing = lease.is_passing and first.is_callers and first.can_be_judged()
            if is_passing and first.profile is None and not session.facts.knowledge.has_foreseen(first.usage):
                await foresee(lease, first, deadline, loop)
                first.consult(session.facts.knowledge, session.search_path)
                just_lent = False
            if first.lacks_targets():
                await Inference(lease, first, deadline, loop).run()
            if is_passing:
                first.place(ends_with(lease, first), LAZY)
            if first.shape == MANY and (question := take_question_for_batch(session, first)) is not None:
                await ask_planner(lease, question, deadline, loop)
                (<PlanQuestion>question).planning.learn()
            catch_up(lease, first, just_lent)
            if not is_ready_for(lease.session, first):
                await get_ready_for(lease, first, deadline, loop)
            session = lease.session
            check_sendable(session, requests, loop)
            link = LAST if first is last else TWINNED if are_twins else link_for(session, requests)
            for request in requests:
                leading = transaction.leading if request is first else transaction.leading and STILL_OPEN
                begin_request(session, request, lease.setup, leading, LAST if request is last else link)
                lease.note_sent(request)
                if leading and request is first:
                    transaction.note_carrier(request.execution)
                while not queue_steps(session, request, request.last and lease.owner.is_busy()):
                    await write_out(session, requests, deadline, loop)
            just_lent = False
            try:
                await session.wire.wait(last.execution, deadline, loop)
            except BaseException:
                give_up(session, requests)
                raise
            has_not_run = first.execution.outcome == NOT_RUN and (last.is_done() or session.wire.is_lost())
            if has_not_run or (session.wire.is_lost() and not last.is_done() and survive_loss(lease, requests)):
                transaction.note_carrier(None)
                continue
            if not last.execution.is_ready():
                raise end_wait(session, requests)
            settled = take_outcomes(lease, requests)
            if not settled:
                requests = [first]

        for request in requests[:settled] if settled < len(requests) else requests:
            if request.failed():
                note_failure(lease, request)
            elif request.execution.outcome == NOT_RUN:
                raise end_wait(session, requests)
            elif request.is_done() and request.shape != STREAM:
                if request.shape == SIMPLE and request.execution.sequel == HOLDS:
                    pass  # another statement would roll it back, so its follow-up comes after its commit
                elif request.shape == SIMPLE or (request.execution.columns.has_unknown and request.wants_rows()):
                    await follow_up(lease, request, deadline, loop)
                note_success(session, request)
    except MemoryError as error:
        raise abandon_for_memory(lease, requests) from error
    return settled


async def check_past(Lease lease, Request request, double deadline, loop):
    """For a request whose earlier run may have met a migration. Raises unless the catalog shows that to be harmless."""
    cdef Execution earlier
    reach = await fetch_reach(lease, request.usage.statement, deadline, loop)
    for earlier in request.in_doubt:
        past = earlier.past()  # one that was left behind may have been answered by now
        if past != NOTHING_IN_DOUBT and not may_run_again(reach, earlier.profile.facts, past == MAY_HAVE_COMMITTED):
            raise CommitUnknown(
                "its run gave no usable answer, and a migration has made it call code that can have an effect, so it is"
                " not sent again; that effect may or may not have taken place"
            )
    request.drop_doubts()


cdef bint any_prepares(list requests, list setup) except -1:
    cdef list statements = [(<Request>request).statement for request in requests] + (setup or [])
    return any([(<Statement>statement).prepares for statement in statements])


cdef bint survive_loss(Lease lease, list requests) except -1:
    """Notes that the connection was lost while the requests were due. True if they may go on another."""
    cdef Request request
    for request in requests:
        request.note_lost()
    if not lease.may_swap() or not all([request.may_be_sent_after_loss() for request in requests]):
        return False
    lease.owner.note_lost()
    return True


async def outwait_drain(Lease lease, double deadline, loop):
    """Waits for the drain that an earlier call has left. Raises if it does not end in time, or the session is unfit."""
    cdef Session session = lease.session
    await session.wait_for_drain(deadline, loop)
    session.reap_drain()
    if session.is_draining():
        raise QueryTimeout("an earlier statement that was given up has not stopped yet, so this one was not sent")
    if session.fault() is not None:
        raise end_wait(session, [])


cdef bint is_ready_for_script(Lease lease) except -1:
    cdef Session session = lease.session
    if lease.transaction.leading or session.settings is not None or (lease.setup and session.state != SESSION_DIRTY):
        return False
    return session.has_backend()


cdef bint may_share_sync(Session session, list requests) except -1:
    return all([session.may_share_sync(request) for request in requests])


cdef Link link_for(Session session, list requests) except? LAST:
    if any([(<Request>request).statement.controls_transaction for request in requests]):
        return CHAINED
    return SHARED_SYNC if may_share_sync(session, requests) else OWN_SYNC


cdef Py_ssize_t take_outcomes(Lease lease, list requests) except -1:
    """Takes note of each request's outcome, and returns how many are final.

    If one was refused, this undoes the refusal, and readies that request and those behind it to be sent again.
    """
    cdef Session session = lease.session
    cdef Request request, first = requests[0], failed_parser = None
    cdef Execution undone = None
    cdef Py_ssize_t settled = 0
    cdef bint refused = False
    if first.execution.was_refused_settings():  # nothing has changed, and the next statement will get the same error
        lease.transaction.note_carrier(None)
        for request in requests[1:]:
            request.start_again()
        return 1
    for request in requests:
        if request.failed() and failed_parser is not None and request.execution.lacked_name():
            # It was sent before we could know that the Parse of that name would fail.
            request.fail_with(failed_transaction() if session.in_transaction() else failed_parser.exception())
        elif (refused := take_answer(session, request) == SEND_AGAIN) or request.failed():
            if request.execution.parses:
                failed_parser = request
            if refused or request.execution.stopped_followers() or request.is_failed_inquiry():
                undone = request.execution
                settled += not refused or not request.wants_rows()  # an inference sends its next question itself
                break
        settled += 1
    # A full rollback also undoes the BEGIN that was sent in front, so that BEGIN stays due.
    if undone is not first.execution or undone.recipe.undo != UNDO_ALL:
        lease.note_ran()
        if lease.transaction.leading:
            began = not first.failed() or first.execution.failed_role != LEADING or session.in_transaction()
            lease.transaction.note_sent(began)
    if undone is not None:
        lease.transaction.note_carrier(None)
        # An ordinary error in a chain is left as it is, because it is the caller's own transaction that has failed.
        if refused or undone.link != CHAINED or undone.recipe.undo == UNDO_OWN_TRANSACTION:
            undo(session, undone)
        for request in requests[settled:]:
            request.start_again()
    return settled


cdef object failed_transaction():
    return errors.InFailedSqlTransaction("the transaction has failed, and must be rolled back first")


cdef bint is_ready_for(Session session, Request request) except -1:
    """Whether the request can be sent at once."""
    return session.fault() is None and not session.must_settle(request)


cdef int catch_up(Lease lease, Request request, bint looked) except -1:
    """Does what is due before the request is sent, and needs no wait."""
    cdef Session session = lease.session
    cdef list dead_cursors = lease.transaction.dead_cursors
    if dead_cursors and session.status() == IN_TRANSACTION and request.statement.kind != COMMIT:
        while dead_cursors:
            session.close_cursor(dead_cursors.pop())
    # Look at the socket before anything that may commit: a connection found dead now leaves no doubt about the outcome.
    if (not looked or session.wire.holds_back) and (not session.in_transaction() or request.statement.kind == COMMIT):
        if not (request.is_plain_read() and lease.state == LEASE_FIRST_CALL and lease.setup is None):
            session.wire.look()
    return 0


async def get_ready_for(Lease lease, Request request, double deadline, loop):
    """Waits for the answers that are due, and swaps a connection with a fault while that is still possible."""
    cdef Session session = lease.session
    while not is_ready_for(session, request):
        if session.fault() is None:
            await session.wire.settle(deadline, loop)
            if not session.wire.is_settled() and session.fault() is None:
                raise end_wait(session, [])
        elif (swapping := lease.swap(deadline, loop)) is None:
            raise end_wait(session, [])
        else:
            await swapping
            session = lease.session
            session.wire.hold(True)
        catch_up(lease, request, True)


cdef int check_sendable(Session session, list requests, loop) except -1:
    """Raises now what could fail on our side, so that it cannot fail once something has been sent."""
    if not session.wire.speaks_utf8():
        for request in requests:
            check_ascii((<Request>request).params.ascii)
    if loop is not None:
        session.wire.watcher_for(loop)
    return 0


async def write_out(Session session, list requests, double deadline, loop):
    """Waits until the socket has taken all that has been queued of the requests."""
    cdef Wire wire = session.wire
    await wire.wait(wire.output, deadline, loop)
    if wire.writing or wire.interruption is not None or now() >= deadline:
        raise end_wait(session, requests)


async def drop_leftovers(Lease lease, double deadline, loop):
    """Before the pool's first PREPARE behind a pooler, drops those of its other clients. A claim does that itself."""
    cdef Session session = lease.session
    if session.status() != IN_FAILED_TRANSACTION:
        session.note_deallocated()
        if session.has_backend():
            await perform_own(lease, session.plan.deallocate(), deadline, loop)


async def follow_up(Lease lease, Request request, double deadline, loop):
    """Asks what must be known before the rows can be read. It is rare, and costs a round trip."""
    cdef Session session = lease.session
    cdef Execution execution = request.execution
    try:
        if request.shape == SIMPLE and execution.columns.has_floats and execution.row_count():
            digits = int((await perform_own(lease, "show extra_float_digits", deadline, loop))[0][0])
            # The script itself may have set it for a while.
            execution.set_probe(FLOAT_DIGITS, 0 if b"extra_float_digits" in request.statement.sql.lower() else digits)
        if lacks_types(session, request):
            want_types(session, request)
            execution.describe(await look_up_types(lease, execution.columns.oids, deadline, loop), None)
    except DatabaseError as error:
        may_be_committed = execution.effect == COMMITS or CHAINED in (execution.link, execution.follows)
        if isinstance(error, ConnectionLost) and not may_be_committed:  # so the caller may try again
            request.fail_with(error)
        request.note_unreadable(f"the statement ran, but what is needed to read its rows could not be asked: {error}")


cdef int note_failure(Lease lease, Request request) except -1:
    # After a failover, old connections may sit on a server that now refuses writes.
    if lease.owner is not None and not lease.transaction.read_only and request.execution.sqlstate() == "25006":
        lease.owner.note_read_only()
    return 0


cdef int give_up(Session session, list requests) except -1:
    """Abandons the requests. Their caller will not learn their outcome, even if it has arrived."""
    for request in requests:
        if (<Request>request).may_move_transaction():  # the caller could not know whether a transaction is open
            return session.wire.abandon("a call that may have begun or ended a transaction was given up")
    return session.wire.abandon(None)


async def wait_for_answer(Session session, Request request, double deadline, loop):
    try:
        await session.wire.wait(request.execution, deadline, loop)
    except BaseException:
        give_up(session, [request])
        raise


cdef object end_wait(Session session, list requests, bint in_doubt=False):
    """For a wait that got no answer. Leaves the wire to be drained or closed, and returns the caller's error."""
    cdef Request request
    for request in requests:
        if request.is_done():
            digest(session, request)
        in_doubt |= request.may_be_stored()
    cause = session.cause()
    if cause is None:
        give_up(session, requests)
    return no_answer(cause, session.wire.sqlstate, in_doubt)


cdef object no_answer(str cause, str sqlstate, bint in_doubt):
    """The error for a call that got no answer. `cause` is why the connection was lost, or None for a timeout."""
    doubt = "; the work may or may not have been committed" if in_doubt else ""
    if cause is None:
        message = "no answer within the timeout, so the statement is cancelled"
        return (CommitTimeout if in_doubt else QueryTimeout)(message + doubt)
    error = (CommitUnknown if in_doubt else ConnectionLost)(f"the connection was lost: {cause}{doubt}")
    error.sqlstate = sqlstate
    return error


cdef object abandon_for_memory(Lease lease, list requests):
    """Gives up the connection, as part of the requests may have been sent. Returns the error for the caller."""
    cdef Request request
    cdef bint in_doubt = False
    if lease.session is None:
        return ConnectionLost(NO_MEMORY)
    lease.session.wire.abandon(NO_MEMORY)
    for request in requests:
        in_doubt |= request.execution is not None and request.execution.effect == COMMITS
    return end_wait(lease.session, [], in_doubt)
