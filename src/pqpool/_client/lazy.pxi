# A lazy lease holds no connection until it needs one.
#
# Outside a transaction its plain reads run on any connection, as `pool.query` does. The pool says which reads are fit
# for that. Any other call first takes a connection. The lease gives that back as soon as it is idle outside a
# transaction, unless a statement has left something on it that the caller could miss.
#
# On request, a transaction's first reads run so too, while its BEGIN waits. Under READ COMMITTED they give the same
# rows, but now() comes after them. If they would have left a mark on the transaction, such as a failure, we first bring
# the new transaction to that state.

cdef str FAILS = "select 'an earlier read of this transaction has failed'::pg_catalog.int4"


async def read_or_take(Lease lease, Request request, double duration, loop):
    """Runs the request as a lazy read and returns True; or takes a connection for it and returns False."""
    cdef Transaction transaction = lease.transaction
    cdef bint may_read = lease.setup is None and lease.tracer is None
    reading = None
    if may_read and (transaction.leading is None or (lease.has_lazy_transactions and transaction.allows_lazy_read())):
        request.place(True, LAZY_IN_TRANSACTION if transaction.leading else LAZY)
        reading = lease.owner.read_lazily(lease, request, duration, loop)
    cdef bint is_answered = False, fails_transaction = False
    try:
        is_answered = reading is not None and await reading
        fails_transaction = is_answered and request.failed()
    except BaseException as error:
        fails_transaction = request.execution is not None and not isinstance(error, (PoolTimeout, PoolClosed))
        raise
    finally:
        if transaction.leading and (is_answered or fails_transaction):
            is_sent = not request.execution.was_refused_settings()
            transaction.has_read_lazily |= is_sent
            transaction.has_failed_lazily |= is_sent and fails_transaction
    if not is_answered:
        request.place(False)
        await take_connection(lease, loop, request.statement.kind == QUERY)
    return is_answered


async def take_connection(Lease lease, loop, bint is_for_query=False):
    """Gives a lazy lease its connection. The caller must have entered the lease."""
    cdef Transaction transaction = lease.transaction
    if lease.session is None:
        await lease.owner.lend_late(lease, loop)
    lease.is_lazy = False
    lease.is_passing &= lease.setup is None and lease.tracer is None and lease.owner.has_equal_connections()
    lease.session.wire.hold(True)
    if lease.will is not None:  # the lease's finalizer has run, and its will must now cover the connection
        lease.will.revoke()
        lease.will = Will(_recover, lease.session, lease.slot, lease.owner)
    lease.owner.stop_keeping_open_for(lease)
    lease.check_live()
    if transaction.has_read_lazily and not is_for_query:
        transaction.defer(b"select")  # so that the server refuses SET TRANSACTION, as it would after the reads


async def foresee(Lease lease, Request request, double deadline, loop):
    """Learns what a statement may leave on its session, even if that takes round trips of its own."""
    cdef Knowledge knowledge = lease.session.facts.knowledge
    cdef Request asking
    cdef list names, asked = None
    while (names := knowledge.foresee(request.usage)) and names != asked and not has_failed(lease):
        asking, asked = own_request("", Question(knowledge.catalog, names)), names
        await perform(lease, [asking], deadline, loop)
        if asking.failed() and asking.is_failed_inquiry():
            return
        asking.raise_error()
        knowledge.adopt(request.usage, asking.question)


cdef bint ends_with(Lease lease, Request request) noexcept:
    """Whether the lease will give its connection back after this statement, which can then end as a shortcut's."""
    if request.statement.kind != QUERY or lease.has_transaction() or lease.transaction.depth:
        return False
    return lease.needs_no_session() and request.leaves_nothing(lease.session.facts.knowledge)


cdef bint try_give_back(Lease lease) except -1:
    """At the end of a call: tells the pool, and returns True, if the lease is to give its connection back."""
    if not lease.needs_no_session() or lease.has_transaction() or lease.transaction.depth:
        return False
    return lease.session.retirement() is None and lease.owner.note_lazy_again(lease)


async def close_cursor(Lease conn, str name):
    """Closes a cursor of the server's, if it is still open. Closing one that is not would fail the transaction."""
    cdef Lease lease = conn.actual()
    cdef double deadline = lease.deadline_of(Ellipsis)
    loop = conn.enter()
    try:
        if lease.held_cursors:
            lease.held_cursors.discard(name)
        if lease.is_lazy or has_failed(lease):
            return
        listing = f"select from pg_catalog.pg_cursors where pg_catalog.texteq(name, {quote_literal(name)})"
        await take_over(lease, None, lease.default_timeout, loop)
        if await perform_own(lease, listing, deadline, loop):
            await perform_own(lease, f"close {quote_identifier(name)}", deadline, loop)
    finally:
        lease.leave()


async def fail_transaction(Lease lease, double deadline, loop):
    """Makes the server's transaction fail, because a lazy read in it has failed.

    This goes in front of whatever is sent first. The lease remembers the failure until the server has answered.
    """
    cdef Request request = own_request(FAILS)
    await perform(lease, [request], deadline, loop)
    if lease.transaction.has_failed_lazily:  # the borrow's settings were refused
        request.raise_error()


async def hold(Lease conn, bint may_await=True):
    """Has a lazy borrow take its connection now, and keep it."""
    cdef Lease lease = conn.actual()
    lease.is_passing = False
    if not lease.is_lazy:
        return
    loop = conn.enter(may_await)
    try:
        await take_connection(lease, loop)
    finally:
        lease.leave()


cpdef Session hold_session(Lease conn):
    """As `hold`, for callers that cannot await: it blocks even under asyncio.

    The session that it returns identifies the connection across borrows, and its `closed` says when that has ended.
    """
    if conn.actual().is_lazy or conn.actual().is_passing:
        run_to_end(hold(conn, False))
    return conn.actual().live_session()
