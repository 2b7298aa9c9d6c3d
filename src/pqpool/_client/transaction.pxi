# Transactions and their blocks. BEGIN, SAVEPOINT and RELEASE are not sent alone, but with the next statement.

TRANSACTION_TRANSITIONS = {
    TRANSACTION_NONE: (TRANSACTION_PENDING,),
    TRANSACTION_PENDING: (TRANSACTION_OPEN, TRANSACTION_FAILED, TRANSACTION_NONE),
    TRANSACTION_OPEN: (TRANSACTION_NONE, TRANSACTION_PENDING),  # the caller's own COMMIT may have ended it
    TRANSACTION_FAILED: (TRANSACTION_NONE,),  # its BEGIN has failed
}
cdef bytes TRANSACTION_MOVES = moves_of(TRANSACTION_TRANSITIONS)

# A rollback needs no answer, but waiting a little means that its locks are free when the block is left.
cdef double ROLLBACK_PATIENCE = 1.0
cdef tuple ISOLATION_LEVELS = ("read uncommitted", "read committed", "repeatable read", "serializable")
cdef bytes PLAIN_BEGIN = b"begin"


cdef bytes begin_sql(isolation, read_only, deferrable):
    if isolation is None and read_only is None and deferrable is None:
        return PLAIN_BEGIN
    words = ["begin"]
    if isolation is not None:
        level = " ".join(str(getattr(isolation, "name", isolation)).lower().replace("_", " ").split())
        if level not in ISOLATION_LEVELS:
            raise ValueError(f"isolation must be one of {', '.join(map(repr, ISOLATION_LEVELS))}, not {isolation!r}")
        words.append(f"isolation level {level}")
    for name, value in (("read_only", read_only), ("deferrable", deferrable)):
        if value is not None and not isinstance(value, bool):
            raise TypeError(f"{name} must be True, False or None, not {value!r}")
    if read_only is not None:
        words.append("read only" if read_only else "read write")
    if deferrable is not None:
        words.append("deferrable" if deferrable else "not deferrable")
    return " ".join(words).encode()


@cython.final
cdef class Transaction:
    """A lease's transaction as we have begun it, apart from the status that the server reports."""

    cdef int move(self, TransactionState to) except -1:
        check_move(TRANSACTION_MOVES, self.state, to)
        self.state = to
        return 0

    cdef int begin(self, tuple statements, bint read_only) except -1:
        if self.state != TRANSACTION_FAILED:
            self.move(TRANSACTION_PENDING)
        self.leading = list(statements)
        self.read_only = read_only
        return 0

    cdef int defer(self, bytes sql) except -1:
        self.leading = [*(self.leading or ()), sql]
        return 0

    cdef bint withdraw(self, bytes sql) except -1:
        """Takes back `sql`, and all that was deferred after it. False if it has been sent already."""
        if self.leading is None or sql not in self.leading:
            return False
        self.leading = self.leading[:self.leading.index(sql)] or None
        return True

    cdef bint allows_lazy_read(self) except -1:
        """Whether a transaction that is still unsent has no savepoint, has not failed, and keeps no snapshot."""
        cdef bint keeps_snapshot = b"level" in self.leading[0] and b"level read" not in self.leading[0]
        return not keeps_snapshot and len(self.leading) == 1 and not self.has_failed_lazily

    cdef void drop_leading(self) noexcept:
        self.leading = None

    cdef int note_sent(self, bint began) except -1:
        """Notes that `leading` has been sent.

        A BEGIN that has failed stays in `leading`, so that no later statement of its block runs in autocommit.
        """
        self.carrier = None
        self.has_read_lazily = self.has_failed_lazily = False
        if self.state == TRANSACTION_PENDING:
            self.move(TRANSACTION_OPEN if began else TRANSACTION_FAILED)
        if began or self.state != TRANSACTION_FAILED:
            self.leading = None
        return 0

    cdef int end(self) except -1:
        self.leading = self.carrier = None
        self.read_only = self.has_read_lazily = self.has_failed_lazily = False
        return 0 if self.state == TRANSACTION_NONE else self.move(TRANSACTION_NONE)

    cdef void note_carrier(self, Execution execution) noexcept:
        self.carrier = execution

    cdef void note_orphaned(self, bint is_orphaned) noexcept:
        self.is_orphaned = is_orphaned

    cdef bint hand_to_drain(self, Session session) except -1:
        """Starts a drain. It gives up the connection unless the BEGIN or SAVEPOINT sent with the call has run."""
        cdef Execution carrier = self.carrier
        cdef bint is_open = (carrier is not None or session.in_transaction()) and not self.is_orphaned
        self.is_orphaned = False
        if carrier is not None:
            self.note_sent(True)
        return session.start_drain(is_open, carrier)

    cdef int enter_block(self) noexcept:
        self.depth += 1
        return self.depth

    cdef void leave_block(self, int depth) noexcept:
        self.depth = depth - 1

    cdef bytes new_name(self, bytes prefix):
        self.names += 1
        return b"%s%d" % (prefix, self.names)

    cdef list lend_dead_cursors(self):
        """The list for a stream to add its cursor to, even as it is being freed."""
        if self.dead_cursors is None:
            self.dead_cursors = []
        return self.dead_cursors


cdef bint has_failed(Lease lease) noexcept:
    if lease.transaction.has_failed_lazily:
        return True
    return lease.session is not None and lease.session.status() == IN_FAILED_TRANSACTION


@cython.final
cdef class TransactionBlock(Block):
    def __init__(self, Lease lease not None, isolation, read_only, deferrable, timeout):
        self.bind(lease)
        self.begin = begin_sql(isolation, read_only, deferrable)
        self.timeout = timeout

    async def _open(self):
        cdef Lease lease = self.lease
        cdef double duration = lease.duration_of(self.timeout)
        loop = self.face.enter()
        try:
            if not lease.is_lazy:
                await take_over(lease, None, duration, loop)
            self.open()
        finally:
            lease.leave()
        return self.face

    cdef int open(self) except -1:
        cdef Transaction transaction = self.lease.transaction
        if self.depth:
            raise InterfaceError("this transaction block is open already")
        if not self.lease.has_transaction():
            self.opener = self.begin
            transaction.begin((self.begin,), b"read only" in self.begin)
        elif self.begin is not PLAIN_BEGIN:
            raise InterfaceError("a nested transaction is a savepoint: it takes no isolation, read_only or deferrable")
        elif has_failed(self.lease):
            raise failed_transaction()
        else:
            self.opener = transaction.new_name(b"savepoint pqpool_")
            transaction.defer(self.opener)
        self.depth = transaction.enter_block()
        return 0

    async def _close(self, error_type):
        cdef Lease lease = self.lease
        cdef Session session = lease.session
        cdef bint patient = is_patient(error_type)
        if not self.depth:
            raise InterfaceError("this transaction block is not open")
        try:
            loop = self.face.enter(patient)
        except (InterfaceError, ConnectionLost):
            # If another caller is still inside the block, only closing keeps its work from a later commit.
            if lease.is_busy() and lease.is_lazy:
                lease.end(CLOSE)
            elif lease.is_busy() and session is not None and not session.wire.is_inherited():
                session.wire.interrupt("its transaction block was left while another call was using it")
            if error_type is None:
                raise
            return
        try:
            if self.depth != lease.transaction.depth:
                if not lease.is_lazy:
                    session.wire.abandon("its transaction blocks were left out of order")
                else:
                    lease.end(CLOSE)
                raise InterfaceError("transaction blocks were left out of order; does more than one task use this?")
            if lease.is_lazy:  # so nothing of the block has reached a backend's transaction
                lease.transaction.withdraw(self.opener)
                if error_type is None and has_failed(lease):
                    raise aborted_transaction()
            elif error_type is None:
                await self._commit(loop)
            else:
                await self._roll_back(patient, loop)
        finally:
            self.mark_closed()
            lease.leave()

    cdef int mark_closed(self) except -1:
        self.lease.transaction.leave_block(self.depth)
        self.depth = 0
        return self.lease.transaction.end() if self.opener is self.begin else 0

    async def _commit(self, loop):
        cdef Lease lease = self.lease
        cdef Transaction transaction = lease.transaction
        cdef Request request = None
        cdef double started = 0, deadline = lease.deadline_of(self.timeout)
        try:
            if lease.session.drain is not None:
                await outwait_drain(lease, deadline, loop)
            if lease.activity is not None:
                lease.activity.leave_with_transaction()
                await lease.activity._make_way(deadline, loop)
            if transaction.state == TRANSACTION_FAILED or has_failed(lease):
                raise aborted_transaction()
            if transaction.withdraw(self.opener) or not lease.session.in_transaction():
                return
            if self.opener is not self.begin:
                transaction.defer(b"release " + self.opener)
                return
            transaction.drop_leading()
            request = commit_request(False)
            request.place((self.ends_borrow or lease.needs_no_session()) and lease.slot is not None)
            started = lease.start_timing()
            await perform(lease, [request], deadline, loop)
            request.raise_error()
        except BaseException as error:
            lease.report(request, started, error)
            await self._roll_back(isinstance(error, Exception), loop)
            raise
        lease.report(request, started, None)

    async def _roll_back(self, bint patient, loop):
        cdef Lease lease = self.lease
        cdef Session session = lease.session
        cdef double deadline = now() + min(ROLLBACK_PATIENCE, lease.default_timeout)
        if lease.activity is not None:
            await lease.activity._discard_work(self.depth, patient, loop)
        if session is None or (not lease.drain() and session.fault() is not None):
            return
        if lease.transaction.withdraw(self.opener):
            return
        lease.transaction.drop_leading()
        cdef bint is_outermost = self.opener is self.begin
        rollback = (b"rollback",) if is_outermost else (b"rollback to " + self.opener, b"release " + self.opener)
        if session.defer_rollback(rollback, NO_TRANSACTION if is_outermost else IN_TRANSACTION):
            return
        if session.fault() is not None:
            return
        if not session.in_transaction():
            return
        if not is_outermost:
            session.send_own(rollback)
            session.expect(IN_TRANSACTION)
        elif self.ends_borrow and lease.slot is not None:
            reset_if_used(session)
        elif not patient:
            session.roll_back_soon()
        else:
            session.send_own(rollback)
            session.expect(NO_TRANSACTION)
        if patient:
            await session.wire.settle(deadline, loop)


@cython.final
cdef class ExplicitTransaction:
    """A transaction that is ended by a call, and not by a block. `begin` makes one."""

    cdef TransactionBlock block

    def __init__(self, TransactionBlock block not None):
        self.block = block

    def commit(self):
        """Commits. Raises `TransactionAborted` if a statement in the transaction had failed."""
        return self.block._close(None)

    def rollback(self, bint wait=True):
        """Rolls back. Without `wait`, the transaction's locks may be held for a moment after this returns."""
        return self.block._close(Exception if wait else BaseException)


async def begin(conn, isolation=None, read_only=None, deferrable=None):
    """Begins a transaction. It sends nothing, as the BEGIN goes with the next statement."""
    block = TransactionBlock(conn, isolation, read_only, deferrable, Ellipsis)
    await block._open()
    return ExplicitTransaction(block)


cdef TransactionBlock last_block(Lease lease, bytes begin, timeout):
    """Opens a transaction whose end is the end of the borrow, so that the reset can be sent with its COMMIT."""
    cdef TransactionBlock block = TransactionBlock.__new__(TransactionBlock)
    block.bind(lease)
    block.begin = begin
    block.timeout = timeout
    block.ends_borrow = True
    block.open()
    return block
