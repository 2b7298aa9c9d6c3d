# The ways to borrow. They are compiled, so that no signal handler can run between a lend and the `try` that gives the
# connection back.

cdef double FIRST_RETRY_PAUSE = 0.01, LONGEST_RETRY_PAUSE = 1.0
cdef object jitter = random.SystemRandom()  # forked workers would share the state of any other generator


cdef inline double wait_of(Lender lender, wait) except? -1:
    return lender.wait if wait is Ellipsis else seconds("wait", wait, True)


cdef object begin_borrow(Lender lender, Lease lease, double wait, loop, bint lazy):
    """An awaitable that begins the borrow.

    A lazy lease is listed before we look whether the pool is closing, so that `close` either refuses it or waits for
    it.
    """
    if not lazy:
        lender.check_open()
        return lender.lend(lease, wait, loop, False)
    if lender.forks != io.forks:
        lender.start_afresh()
    lease.begin_borrow(lender, loop is None, wait)
    lease.is_lazy = lease.is_passing = lease.has_lazy_transactions = True
    lender.keep_open_for(lease)
    if lender.is_closing:
        lease.end(RELEASE)
        lender.check_open()
    return NO_WAIT


cdef double staleness_for_borrow(given, bint lazy) except -2:
    if not lazy and staleness_of(given) > 0:
        raise ValueError("max_staleness needs lazy=True, as any other borrow reads on the primary")
    return staleness_of(given)


async def acquire(Lender lender, type face, bint blocking, wait, settings, bint lazy, max_staleness=Ellipsis):
    cdef Lease lease = Lease.__new__(face)
    lease.settings, lease.max_staleness = settings_for(lender, settings), staleness_for_borrow(max_staleness, lazy)
    await begin_borrow(lender, lease, wait_of(lender, wait), loop_for(blocking), lazy)
    return lease


async def acquire_lazily(Lender lender, type face, bint blocking, dict known, bint is_patient):
    """Begins a borrow that is lazy outside transactions, after making sure that the server is there.

    If that check finds a session that is not in `known`, the borrow keeps the session and is an ordinary one.
    """
    cdef Lease lease = Lease.__new__(face)
    cdef double started = now()
    cdef Slot slot = None
    loop = loop_for(blocking)
    lender.check_open()
    cdef Policy policy = lender.enter()
    try:
        is_serving = policy.lent > 0 and not policy.has_room() and policy.last_failure is None and known != {}
        if known is not None and len(known) < len(policy.serving):
            policy.prefer([it for it in policy.idle if it.session not in known and (<Session>it.session).given_back_at])
    finally:
        lender.leave()
    if not is_serving:
        slot = lender.take_if_ready(started, True)
        slot = slot or await lender.obtain(started, lender.wait, loop, False, None, is_patient)
    if slot is not None and known is not None and slot.session not in known:
        lender.hand_over(lease, slot, lender.wait, loop, started)
        return lease
    if slot is not None:
        lender.put_back(slot, None)
    begin_borrow(lender, lease, lender.wait, loop, True)
    lease.has_lazy_transactions = False
    return lease


def query(
    Lender lender, bint blocking, sql, params, wait, timeout, bint cache, settings, bint group, max_staleness,
    Want want, into, bint may_be_script=False,
):
    cdef Request request = request_for(sql, params, may_be_script, cache, lender.conversions)
    return shortcut(lender, blocking, request, wait, timeout, settings, group, max_staleness, want, into)


def execute_many(Lender lender, bint blocking, sql, rows, wait, timeout, bint cache, settings, into):
    cdef Request request = new_request(sql, rows, MANY, lender.conversions, cache)
    return shortcut(lender, blocking, request, wait, timeout, settings, False, Ellipsis, ALL_ROWS, into)


cdef object shortcut(
    Lender lender, bint blocking, Request request, wait, timeout, settings, bint group, max_staleness, Want want, into
):
    """One call on a borrow of its own. Parameters are encoded before the borrow if they can be, and rows after it."""
    cdef double patience = wait_of(lender, wait), staleness = staleness_of(max_staleness)
    cdef double duration = lender.timeout if timeout is Ellipsis else seconds("timeout", timeout)
    cdef BorrowSettings own = settings_for(lender, settings)
    loop = loop_for(blocking)
    lender.check_open()
    if lender.groups is not None or lender.router is not None or group:
        consult(lender, request, own)
    if may_be_routed(lender, request, own):
        since = oldest_allowed(lender.router, staleness)
        return call_routed(lender, loop, request, own, patience, duration, want, into, None, since)
    if lender.groups is not None and may_be_shared(lender, request, own):
        return call_shared(lender, loop, request, own, patience, duration, want, into, None)
    if group and may_be_grouped(lender, request, own):
        return call_grouped(lender, loop, request, own, patience, duration, want, into)
    return call_alone(lender, loop, request, patience, timeout, want, into, own, 0, None)


async def call_alone(
    Lender lender, loop, Request request, double wait, timeout, Want want, into, BorrowSettings settings,
    double started, Slot slot,
):
    """Runs a request on a lease of its own. One that first tried to share passes when it `started`, and any `slot`."""
    if not request.rows:
        return no_rows()
    cdef Lease lease = Lease.__new__(Lease)
    cdef Ending ending = RELEASE_AFTER_ERROR
    lease.settings = settings
    request.place(request.shape != SIMPLE)
    if slot is None and started:
        slot = await lender.obtain(started, wait, loop, True, None)
    if slot is None:
        await lender.lend(lease, wait, loop, False)
    else:
        lender.hand_over(lease, slot, wait, loop, started)
    try:
        await call(lease, request, timeout, True, want, None, False)
        ending = RELEASE
    finally:
        lease.end(ending)
    return request.answer(want, into)


@cython.final
cdef class Borrow:
    """A borrow, or a borrow and a transaction, for the length of a `with` block."""

    cdef Lender lender
    cdef type face
    cdef bint blocking, lazy
    cdef double wait, max_staleness
    cdef BorrowSettings settings
    cdef bytes begin
    cdef Lease lease
    cdef TransactionBlock block

    def __cinit__(
        self, Lender lender, type face, bint blocking, wait, settings, bint lazy, max_staleness, tuple transaction=None
    ):
        self.max_staleness = staleness_for_borrow(max_staleness, lazy)
        self.lender = lender
        self.face = face
        self.blocking, self.lazy = blocking, lazy
        self.wait = wait_of(lender, wait)
        self.settings = settings_for(lender, settings)
        if transaction is not None:
            self.begin = begin_sql(transaction[0], transaction[1], transaction[2])

    def __enter__(self):
        return run_to_end(self._open(True))

    def __exit__(self, error_type, error, traceback):
        if not self.end_at_once(error_type):
            run_to_end(self._close(error_type))

    def __aenter__(self):
        return self._open(False)

    def __aexit__(self, error_type, error, traceback):
        return NO_WAIT if self.end_at_once(error_type) else self._close(error_type)

    async def _open(self, bint blocking):
        check_face(self.blocking, blocking)
        if self.lease is not None:
            raise InterfaceError("this block is in use already; call connection() or transaction() for each borrow")
        cdef Lease lease = Lease.__new__(self.face)
        lease.settings, lease.max_staleness = self.settings, self.max_staleness
        self.lease = lease
        try:
            await begin_borrow(self.lender, lease, self.wait, loop_for(blocking), self.lazy)
        except BaseException:
            self.lease = None
            raise
        if self.begin is not None:
            self.block = last_block(lease, self.begin, Ellipsis)
        return lease

    cdef bint end_at_once(self, error_type) except -1:
        """Gives the connection back, and returns True, unless a transaction or an activity has to be ended first."""
        if self.lease is None:
            raise InterfaceError("this block has been left already")
        if self.block is not None or self.lease.activity is not None:
            return False
        self.end(error_type is None)
        return True

    async def _close(self, error_type):
        cdef bint normal = False
        cdef Activity activity = None if self.lease is None else self.lease.activity
        cdef TransactionBlock block = self.block
        try:
            if activity is not None:
                try:
                    await activity._close(error_type)
                except BaseException as error:
                    if block is not None:
                        await block._close(type(error))
                    raise
            if block is not None:
                await block._close(error_type)
            normal = error_type is None
        finally:
            self.end(normal)

    cdef int end(self, bint normal) except -1:
        cdef Lease lease = self.lease
        self.lease = self.block = None
        return 0 if lease is None or lease.owner is None else lease.end(RELEASE if normal else RELEASE_AFTER_ERROR)


async def transact(Borrow borrow, fn, attempts):
    """Calls `fn` in the borrow's transaction, again for as long as that is safe and may help."""
    cdef Lease lease
    cdef int attempt
    for attempt in range(count("attempts", attempts, 1)):
        if attempt:
            pause = min(LONGEST_RETRY_PAUSE, FIRST_RETRY_PAUSE * 2.0 ** min(attempt - 1, 20))
            await Signal(loop_for(borrow.blocking)).wait(now() + pause * jitter.uniform(0.5, 1.5))
        lease = await borrow._open(borrow.blocking)
        try:
            try:
                value = value_of_blocking(fn(lease)) if borrow.blocking else await fn(lease)
            except BaseException as error:
                await borrow._close(type(error))
                raise
            await borrow._close(None)
            return value
        except (SerializationFailure, DeadlockDetected, ConnectionLost) as error:
            if attempt + 1 == attempts or isinstance(error, CommitUnknown) or lease.may_have_stored:
                raise


cdef object value_of_blocking(value):
    if inspect.iscoroutine(value):
        value.close()
        raise TypeError("an async function needs the asyncio face: await pool.aio.transact(fn)")
    return value
