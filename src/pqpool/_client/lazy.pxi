# A lazy lease holds no connection until it needs one.
#
# Under READ COMMITTED each statement has a snapshot of its own. So until the first statement of another kind, a
# transaction's plain reads can run as shortcuts, while its BEGIN waits. The pool says which reads are fit for that.
# Every other call first takes a connection, which the lease then keeps. If the server would have remembered something
# of the earlier reads, the new transaction is first brought to that state.

cdef str FAILS = "select 'an earlier read of this transaction has failed'::pg_catalog.int4"


async def read_or_take(Lease lease, Request request, double duration, loop):
    """Inside a call. True if the request has been answered, and the lease is still without a connection."""
    cdef Transaction transaction = lease.transaction
    cdef bint may_read = lease.setup is None and lease.tracer is None
    reading = None
    if may_read and transaction.allows_lazy_read():
        request.laziness = LAZY_IN_TRANSACTION if transaction.leading else LAZY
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
        request.laziness, request.last = NOT_LAZY, False
        await take_connection(lease, loop, request.statement.kind == QUERY)
    return is_answered


async def take_connection(Lease lease, loop, bint is_for_query=False):
    """Inside a call."""
    cdef Transaction transaction = lease.transaction
    if lease.session is None:
        await lease.owner.lend_late(lease, loop)
    lease.is_lazy = False
    lease.session.wire.hold(True)
    if lease.will is not None:  # it has been through a finalizer
        lease.will.revoke()
        lease.will = Will(_recover, lease.session, lease.slot, lease.owner)
    lease.owner.note_lazy_over(lease)
    lease.check_live()
    if transaction.has_read_lazily and not is_for_query:
        transaction.defer(b"select")  # after which it is too late for SET TRANSACTION, as it would have been


async def fail_transaction(Lease lease, double deadline, loop):
    """In front of whatever is sent first. The lease goes on remembering the failure until the server has answered."""
    cdef Request request = new_request(FAILS, (), ONCE, NO_CONVERSIONS)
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
    """For what cannot be awaited, and so blocks even under asyncio."""
    if face.actual().is_lazy:
        run_to_end(hold(face, False))
    return face.actual().live_session()
