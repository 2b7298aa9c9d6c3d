# Transaction blocks. BEGIN, SAVEPOINT and RELEASE wait in the lease's prelude, and ride with the next statement.

# A rollback needs no answer, but waiting a little means that its locks are free when the block is left.
cdef double ROLLBACK_PATIENCE = 1.0
cdef tuple ISOLATION_LEVELS = ("read uncommitted", "read committed", "repeatable read", "serializable")
cdef bytes PLAIN_BEGIN = b"begin"


cdef bytes begin_sql(isolation, read_only, deferrable):
    if isolation is None and read_only is None and deferrable is None:
        return PLAIN_BEGIN
    words = ["begin"]
    if isolation is not None:
        level = " ".join(str(isolation).lower().replace("_", " ").split())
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
    cdef Lease lease
    cdef bytes begin
    cdef bytes opener  # `begin`, or the SAVEPOINT that took its place
    cdef object timeout
    cdef int depth  # 0 unless open
    cdef bint ends_borrow

    def __init__(self, Lease lease, isolation, read_only, deferrable, timeout):
        self.lease = lease
        self.begin = begin_sql(isolation, read_only, deferrable)
        self.timeout = timeout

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

    async def _open(self):
        cdef Lease lease = self.lease
        cdef double deadline = lease.deadline_of(self.timeout)
        loop = lease.enter()
        try:
            if lease.activity is not None:
                await lease.activity._make_way(deadline, loop)
            self.open()
        finally:
            lease.leave()
        return lease

    cdef int open(self) except -1:
        cdef Lease lease = self.lease
        if self.depth:
            raise InterfaceError("this transaction block is open already")
        if not lease.prelude and not lease.wire.in_transaction():
            self.opener = self.begin
            lease.read_only = b"read only" in self.begin
        elif self.begin is not PLAIN_BEGIN:
            raise InterfaceError("a nested transaction is a savepoint: it takes no isolation, read_only or deferrable")
        elif lease.wire.status == pq.PQTRANS_INERROR:
            raise errors.InFailedSqlTransaction("the transaction has failed, and must be rolled back first")
        else:
            lease.savepoints += 1
            self.opener = b"savepoint pqpool_%d" % lease.savepoints
        lease.prelude = [*(lease.prelude or ()), self.opener]
        lease.depth += 1
        self.depth = lease.depth
        return 0

    async def _close(self, error_type):
        """An interruption, unlike an error, does not wait for the rollback."""
        cdef Lease lease = self.lease
        cdef Session wire = lease.wire
        cdef bint patient = error_type is None or issubclass(error_type, Exception)
        if not self.depth:
            raise InterfaceError("this transaction block is not open")
        try:
            loop = lease.enter(patient)
        except (InterfaceError, ConnectionLost):
            # If another caller is still inside the block, only closing keeps its work from a later commit.
            if lease.busy and wire is not None and wire.forks == forks:
                wire.interrupt("its transaction block was left while another call was using it")
            if error_type is None:
                raise
            return
        try:
            if self.depth != lease.depth:
                wire.interruption = "its transaction blocks were left out of order"
                raise InterfaceError("transaction blocks were left out of order; does more than one task use this?")
            if error_type is None:
                await self._commit(loop)
            else:
                await self._roll_back(patient, loop)
        finally:
            self.mark_closed()
            lease.leave()

    cdef void mark_closed(self) noexcept:
        self.lease.depth = self.depth - 1
        self.depth = 0
        if self.opener is self.begin:
            self.lease.doomed = self.lease.read_only = False

    cdef bint withdraw_opener(self) except -1:
        """True if the block has sent nothing, so that there is nothing to end."""
        cdef list prelude = self.lease.prelude
        if not prelude or self.opener not in prelude:
            return False
        del prelude[prelude.index(self.opener):]
        return True

    cdef int release_savepoint(self) except -1:
        if not self.withdraw_opener() and self.lease.wire.in_transaction():
            self.lease.prelude = [*(self.lease.prelude or ()), b"release " + self.opener]
        return 0

    async def _commit(self, loop):
        cdef Lease lease = self.lease
        cdef Request request
        cdef double deadline = lease.deadline_of(self.timeout)
        try:
            if lease.activity is not None:
                lease.activity.leave_with_transaction()
                await lease.activity._make_way(deadline, loop)
            if lease.doomed or lease.wire.status == pq.PQTRANS_INERROR:
                raise aborted_transaction()
            if self.opener is not self.begin:
                self.release_savepoint()
            elif not self.withdraw_opener() and lease.wire.in_transaction():
                lease.prelude = None
                request = new_request("commit", (), ONCE, None)
                request.last = self.ends_borrow and lease.slot is not None
                await perform_one(lease, request, deadline, loop)
        except BaseException as error:
            await self._roll_back(isinstance(error, Exception), loop)
            raise

    async def _roll_back(self, bint patient, loop):
        cdef Lease lease = self.lease
        cdef Session wire = lease.wire
        cdef double deadline = now() + min(ROLLBACK_PATIENCE, lease.default_timeout)
        if lease.activity is not None:
            await lease.activity._discard_work(patient, loop)
        if wire is None or wire.fault() is not None or self.withdraw_opener():
            return
        lease.prelude = None
        if wire.pooler and wire.queue and patient:
            await wire.wait(wire.queue[-1], deadline, loop)
        if not wire.in_transaction():
            return
        if self.opener is not self.begin:
            wire.send_own((b"rollback to " + self.opener, b"release " + self.opener))
            wire.status = pq.PQTRANS_INTRANS
        elif self.ends_borrow and lease.slot is not None:
            wire.queue_reset(True)
            wire.flush()
        else:
            wire.send_own((b"rollback",))
            wire.status = pq.PQTRANS_IDLE
        if patient:
            await wire.wait(wire.queue[-1], deadline, loop)
