# A lazy lease holds no connection until it needs one.
#
# Outside a transaction its plain reads run on any connection, as `pool.query` does. The pool says which reads are fit
# for that. Any other call first takes a connection, which the lease then keeps.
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
    lease.session.wire.hold(True)
    if lease.will is not None:  # the lease's finalizer has run, and its will must now cover the connection
        lease.will.revoke()
        lease.will = Will(_recover, lease.session, lease.slot, lease.owner)
    lease.owner.note_lazy_over(lease)
    lease.check_live()
    if transaction.has_read_lazily and not is_for_query:
        transaction.defer(b"select")  # so that the server refuses SET TRANSACTION, as it would after the reads


async def fail_transaction(Lease lease, double deadline, loop):
    """Makes the server's transaction fail, because a lazy read in it has failed.

    This goes in front of whatever is sent first. The lease remembers the failure until the server has answered.
    """
    cdef Request request = own_request(FAILS)
    await perform(lease, [request], deadline, loop)
    if lease.transaction.has_failed_lazily:  # the borrow's settings were refused
        request.raise_error()


async def hold(Lease conn, bint may_await=True):
    """Has a lazy borrow take its connection now."""
    cdef Lease lease = conn.actual()
    if not lease.is_lazy:
        return
    loop = conn.enter(may_await)
    try:
        await take_connection(lease, loop)
    finally:
        lease.leave()


cdef Session held_session(Lease face):
    """The session, for callers that cannot await. If a lazy lease has to take one, this blocks even under asyncio."""
    if face.actual().is_lazy:
        run_to_end(hold(face, False))
    return face.actual().live_session()
