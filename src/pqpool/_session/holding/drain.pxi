# A drain deals with a statement whose caller has stopped waiting.
#
# On a thread of its own, the drain stops the statement, and then makes sure that no later call can commit its work.
# Nobody else touches the wire until the session has seen that the drain is over (`Session.reap_drain`).

DRAIN_TRANSITIONS = {
    DRAIN_NEW: (DRAIN_RUNNING, DRAIN_OVER),
    DRAIN_RUNNING: (DRAIN_OVER,),
    DRAIN_OVER: (),
}
cdef bytes DRAIN_MOVES = moves_of(DRAIN_TRANSITIONS)
cdef tuple FAIL_TRANSACTION = (b"select 'a statement that its caller had given up has run'::pg_catalog.int4",)


@cython.final
cdef class Drain:
    def __cinit__(self, Session session, bint in_transaction, Execution carrier):
        """`in_transaction` is what the caller believes. `carrier` is the execution that had its BEGIN or SAVEPOINT."""
        self.session = session
        self.carrier = carrier
        self.status = IN_FAILED_TRANSACTION if in_transaction else NO_TRANSACTION
        self.rollbacks = []

    cdef int start(self) except -1:
        try:
            io.delay_exit(self)
            spawn(self._run)
        except BaseException:  # from a signal handler, so the thread may or may not have started
            if self.advance(DRAIN_NEW, DRAIN_OVER):
                io.allow_exit(self)
                self.session.wire.abandon("a call on it was interrupted twice")
            raise
        return 0

    cdef bint advance(self, DrainState source, DrainState to) except -1:
        """Moves from `source` to `to`. False if it is in another state, or would end while a rollback is due."""
        cdef Signal signal = None
        guard_enter(&self.guard)
        try:
            if self.state != source or (to == DRAIN_OVER and self.rollbacks):
                return False
            check_move(DRAIN_MOVES, source, to)
            self.state = to
            if to == DRAIN_OVER:
                signal, self.signal = self.signal, None
        finally:
            guard_leave(&self.guard)
        if signal is not None:
            signal.set()
        return True

    cdef bint defer(self, tuple rollback, Status status) except -1:
        """Adds a rollback for the drain to send, which leaves that `status`. False if the drain is over already."""
        guard_enter(&self.guard)
        try:
            if self.state != DRAIN_OVER:
                self.rollbacks.append(rollback)
                self.status = status
            return self.state != DRAIN_OVER
        finally:
            guard_leave(&self.guard)

    cdef list take_rollbacks(self):
        cdef list rollbacks = []
        guard_enter(&self.guard)
        rollbacks, self.rollbacks = self.rollbacks, rollbacks
        guard_leave(&self.guard)
        return rollbacks

    cdef object wait(self, double deadline, loop):
        """An awaitable that ends when the drain is over, or the deadline has passed."""
        cdef Signal signal = Signal(loop), earlier
        guard_enter(&self.guard)
        cdef bint is_over = self.state == DRAIN_OVER
        earlier, self.signal = self.signal, signal
        guard_leave(&self.guard)
        del earlier  # so that it is freed outside the lock
        return io.NO_WAIT if is_over else signal.wait(deadline)

    def _run(self):
        cdef Wire wire = self.session.wire
        if not self.advance(DRAIN_NEW, DRAIN_RUNNING):
            return
        try:
            stop(wire)
            self.mend_transaction()
        except MemoryError:
            wire.abandon(NO_MEMORY)
        finally:
            while True:
                for rollback in self.take_rollbacks():
                    self.run_in_transaction(rollback, CLEANING)
                self.rest()
                self.hang_up_if_unfit()
                if self.advance(DRAIN_RUNNING, DRAIN_OVER):
                    break
            io.allow_exit(self)

    cdef int rest(self) except -1:
        cdef Wire wire = self.session.wire
        try:
            if wire.may_be_kept() and wire.is_settled():
                self.session.rest_after_drain()
        except MemoryError:
            wire.abandon(NO_MEMORY)
        return 0

    cdef int hang_up_if_unfit(self) except -1:
        """Hangs up now if the connection cannot be kept, so that its locks are not held until its holder returns."""
        cdef Wire wire = self.session.wire
        if not wire.may_be_kept() or not wire.is_settled() or self.session.state == SESSION_TAINTED:
            wire.abandon(self.session.taint or "a statement that was given up could not be shown to have stopped")
            if not wire.is_running():
                wire.end_output()
        return 0

    cdef int mend_transaction(self) except -1:
        cdef Execution carrier = self.carrier
        if carrier is not None and (carrier.outcome == NOT_RUN or carrier.failed() and carrier.failed_role <= LEADING):
            return self.session.wire.abandon("a call was given up before its transaction or savepoint had begun")
        if self.rollbacks or self.is_given_back:  # either undoes the statement
            return 0
        if self.status == NO_TRANSACTION:
            return self.run_in_transaction((b"rollback",), CLEANING)
        return self.run_in_transaction(FAIL_TRANSACTION, OPTIONAL) if self.session.wire.status == IN_TRANSACTION else 0

    cdef int run_in_transaction(self, tuple statements, Role role) except -1:
        """Runs the statements and waits for them, unless the transaction has ended or the connection is unfit."""
        cdef Wire wire = self.session.wire
        try:
            if wire.may_be_kept() and wire.is_settled() and wire.status != NO_TRANSACTION:
                wire.wait(self.session.send_own(statements, role), now() + OWN_DEADLINE, None)
        except MemoryError:
            wire.abandon(NO_MEMORY)
        return 0
