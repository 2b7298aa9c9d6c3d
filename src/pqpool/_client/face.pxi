# The calls behind the public methods of `Connection` and `AsyncConnection`, and behind `driver`. `face` is an object of
# either class.

async def connect(type face, connector, bint blocking):
    """A lease on a new connection that belongs to no pool."""
    cdef Lease lease = Lease.__new__(face)
    cdef Attempt attempt = Attempt(now())
    lease.blocking = blocking
    lease.default_timeout = connector.options.timeout
    lease.conversions = connector.conversions
    try:
        lease.session = await offload(connector.connect, (attempt, PoolFacts()), INFINITY, loop_for(blocking))
    finally:
        attempt.abandoned = True
    return lease


def other_face(Lease face, type cls):
    if face.main is not None:
        return face.main
    cdef Lease other = Lease.__new__(cls)
    other.main, other.blocking = face, not face.blocking
    return other


def query(
    Lease face, sql, params, timeout, bint cache, Want want, into, bint may_be_script=False, Types decoders=None
):
    cdef Lease lease = face.actual()
    lease.check_live()
    cdef Request request = request_for(sql, params, may_be_script, cache, lease.conversions)
    request.read_as(want == EACH_RESULT, decoders)
    return call(face, request, timeout, False, want, into)


async def execute_many(Lease face, sql, rows, timeout, bint cache, into):
    cdef Lease lease = face.actual()
    lease.check_live()
    cdef Request request = new_request(sql, rows, MANY, lease.conversions, cache)
    return await call(face, request, timeout, False, ALL_ROWS, into) if request.rows else no_rows()


def listen(Lease face, sql, timeout):
    refuse_borrowed(face.actual(), "listen")
    return query(face, sql, (), timeout, False, ALL_ROWS, None)


async def next_notification(Lease face, double deadline, bint may_be_borrowed=False):
    """None once the deadline has passed."""
    cdef Lease lease = face.actual()
    if may_be_borrowed:
        await hold(face)
    else:
        refuse_borrowed(lease, "notifications")
    cdef Session session = lease.session
    if session is not None and session.wire.notifications.received:
        return session.wire.notifications.received.popleft()
    loop = face.enter()
    cdef Wire wire = lease.session.wire
    try:
        await lease.session.wait_for_drain(deadline, loop)
        lease.session.reap_drain()
        if lease.session.is_draining():
            return None
        if lease.activity is not None:
            await lease.activity._make_way(lease.deadline_of(Ellipsis), loop)
        wire.look()
        lease.session.lift_hold()
        await wire.settle(deadline, loop)  # a reset, which drops what came for the borrower before
        if wire.is_settled():
            await wire.wait(wire.notifications, deadline, loop)
        if wire.notifications.received:
            return wire.notifications.received.popleft()
        if lease.session.fault() is not None:
            raise end_wait(lease.session, [])
    finally:
        lease.leave()


cdef int refuse_borrowed(Lease lease, str method) except -1:
    if lease.owner is not None:
        lease.check_live()
        raise InterfaceError(
            f"{method}() needs a connection of its own, as a pooled one stops listening when it is given"
            " back; use pool.listen(), pqpool.connect() or pqpool.connect_async()"
        )
    return 0


def hold_socket(Lease conn):
    """The descriptor of the connection's socket, to wait for a notification on. A lazy borrow keeps its connection."""
    return hold_session(conn).wire.descriptor()


def wait_for_input(Lease lease, Bell bell, double deadline):
    """Blocks until the server has sent something or the bell has been rung."""
    bell.wait(lease.live_session().wire.descriptor(), deadline)


def close(Lease face):
    face.actual().end(CLOSE)


def let_go(Lease face):
    face.actual().end(CLOSE if face.actual().owner is None else RELEASE)


async def end_block(Lease face, error_type):
    cdef Lease lease = face.actual()
    cdef Activity activity = lease.activity
    try:
        if activity is not None:
            await activity._close(error_type)
    finally:
        if lease.activity is not None and not lease.is_busy():
            lease.activity.abandon()  # what that loses must not take the place of the block's own exception
        let_go(lease)


def is_blocking(Lease face):
    return face.blocking


def trace(Lease conn, tracer):
    """Has `tracer` called with each statement that succeeds on the connection, however it was sent. None ends that."""
    conn.actual().tracer = tracer


def set_up(Lease conn, statements):
    """Has these statements run in front of the borrow's first one, in the same round trip.

    If one of them fails, the borrower's statement does not run.
    """
    conn.actual().setup = [statement_for(sql) for sql in ("begin", *statements, "commit")] if statements else None


def apply_settings(Lease conn, settings):
    """Sets the borrow's `settings`. They are sent with its next statement outside a transaction, or with its BEGIN."""
    cdef Lease lease = conn.actual()
    cdef Session session = lease.live_session()
    if lease.transaction.has_read_lazily or (session is not None and session.in_transaction()):
        raise InterfaceError("settings for a borrow cannot be changed inside a transaction")
    lease.settings = settings_for(lease.owner, settings) or lease.settings
    if session is not None:
        session.expect_settings(lease.settings)


def replace_settings(Lease conn, settings):
    """Replaces the borrow's `settings`, and returns True, if the borrow has left nothing on a session yet.

    Otherwise it returns False, and only drops any earlier settings that have not been sent.
    """
    cdef Lease lease = conn.actual()
    cdef Session session = lease.live_session()
    cdef BorrowSettings wanted = settings_for(lease.owner, settings)
    if session is not None and (session.state == SESSION_DIRTY or session.in_transaction()):
        lease.settings = session.settings = session.borrow_settings = None
        lease.is_passing = False
        return False
    lease.settings = wanted
    if session is not None:
        session.expect_settings(wanted)
    return True


def is_draining(Lease conn):
    """Whether the last call was given up, and its statement is being stopped. If so, `let_go` is enough to clean up."""
    cdef Session session = conn.actual().session
    return session is not None and session.drain is not None


def has_begun(Lease conn):
    """Whether the server has heard of the connection's transaction."""
    cdef Lease lease = conn.actual()
    hidden = lease.activity is not None and lease.activity.hides_transaction()
    is_open = lease.session is not None and lease.session.in_transaction()
    return (is_open and not hidden) or lease.transaction.has_read_lazily


def is_failed(Lease conn):
    """Whether a statement of its transaction has failed, so that only a rollback can follow."""
    return has_failed(conn.actual())


def is_lazy(Lease conn):
    """Whether it is a lazy borrow that has no connection now."""
    return conn.actual().is_lazy


def set_lazy_transactions(Lease conn, bint are_lazy):
    """Says whether a lazy borrow may also read lazily inside a transaction, as one with `lazy=True` does."""
    conn.actual().has_lazy_transactions = are_lazy


def set_max_staleness(Lease conn, max_staleness):
    """Says how old a standby's answer to a lazy read may be. With `...`, the pool's option applies."""
    conn.actual().max_staleness = staleness_of(max_staleness)


cdef double staleness_of(given) except -2:
    """Negative if none is given. None allows no staleness, unlike other durations, as that is the safe reading."""
    return -1 if given is Ellipsis else 0 if given is None else seconds("max_staleness", given, True)


def time_zone_of(Lease conn):
    """The TimeZone that the borrow has set on its session; None if it cannot have set any."""
    cdef Session session = conn.actual().session
    return session.wire.parameter("TimeZone") if session is not None and session.state == SESSION_DIRTY else None
