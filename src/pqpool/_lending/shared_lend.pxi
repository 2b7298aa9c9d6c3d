# A connection that is lent to several plain reads at once, each of which has its own exchange.
#
# If the reads come from tasks, their loop reads the socket. If they come from threads, one waiting thread reads for
# all, and wakes another to take over when it leaves. The wire's guard protects the wire, the session, and everything
# here but `members`.

cpdef enum ReadState:
    READ_WAITING, READ_SEATED, READ_ANSWERED, READ_SKIPPED, READ_REFUSED, READ_LOST, READ_LEFT

READ_TRANSITIONS = {
    READ_WAITING: (READ_SEATED, READ_LEFT),
    READ_SEATED: (READ_ANSWERED, READ_SKIPPED, READ_REFUSED, READ_LOST, READ_LEFT),
    READ_ANSWERED: (),  # with rows, or with an error of its own
    READ_SKIPPED: (),  # the server skipped it after another read's error; or its answer does not count
    READ_REFUSED: (),  # it needs what only a lease can do
    READ_LOST: (),
    READ_LEFT: (),  # its answer will be dropped
}
cdef bytes READ_MOVES = moves_of(READ_TRANSITIONS)

cdef enum:
    MOST_DUE = 64
    MOST_UNANSWERED_BYTES = 12000  # few enough that writing them never blocks
    PATIENT_ROUND_TRIPS = 3
    FULL_WRITE = 16  # reads. The server can begin on so many while the callers make the rest

cdef double PATIENCE = 0.01  # seconds that a read waits behind another's statement before it tries elsewhere
# While connections are free, a read still joins one on which it expects its answer within this many seconds. At a
# distance the round trip counts for more than the writes that this saves.
cdef double PACKED_BACKLOG = 0.0004, NEAR = 0.0005
cdef double UNPACKED_FOR = 1.0  # seconds, for a statement that has kept others waiting
cdef double JITTER = 1.1  # a round trip may take this many times the shortest before its statement is blamed


@cython.final
@cython.freelist(64)
cdef class SharedRead:
    """One attempt to have a request answered on a shared connection."""

    cdef ReadState state
    cdef ReadGroup group
    cdef Request request
    cdef BorrowSettings settings
    cdef SharedLend lend  # once it is a member
    cdef Execution execution, last_twin
    cdef Signal signal  # the one that its caller last waited on
    cdef double cost, own_cost, seated_at, sent_at
    cdef double deadline
    cdef bint has_own_sync, has_twins, has_left, has_timed_out
    # On a standby
    cdef Standby standby
    cdef object position  # of the primary, that the standby must have reached
    cdef Request proof, witness  # that go in front of it and behind it. Twins share them
    cdef bint is_proven  # the proof has held before it was sent

    cdef int move(self, ReadState to) except -1:
        check_move(READ_MOVES, self.state, to)
        self.state = to
        return 0

    cdef bint is_unconfirmed(self) noexcept:
        """Whether its outcome needs the recheck behind its last twin, and that has failed or was not reached."""
        cdef Execution execution = self.execution
        if not execution.is_tentative or (self.last_twin is not None and self.last_twin.outcome == SUCCEEDED):
            return False
        return not (execution.is_first_twin and execution.failed() and execution.failed_role <= MAIN)  # its own error


@cython.final
cdef class SharedLend(Attendant):
    cdef Slot slot
    cdef Session session
    cdef Wire wire
    cdef Watcher watcher  # None among threads
    cdef Py_ssize_t members  # the reads that have yet to leave; protected by the lender's guard
    cdef list unsent, sent  # the reads whose answers are due
    cdef Py_ssize_t due
    cdef double backlog, own_backlog  # the sums of their costs
    cdef double unpacked_until  # it has a read that is not known to be quick
    cdef double progress_at  # when the latest answer came; or the latest send, if none was due before it
    cdef SharedRead reader  # the read whose thread is reading the socket for all
    cdef list to_wake  # among threads, the reads that are answered, and whose callers have yet to be woken
    cdef SharedRead woken  # the one whose caller is to wake the next
    cdef bint has_lost_patience  # some read was sent elsewhere, so a late answer is no sign of overload
    cdef str cause, sqlstate  # of the connection's loss

    def __cinit__(self, Slot slot, loop):
        self.slot = slot
        self.session = slot.session
        self.wire = self.session.wire
        self.loop = loop
        self.unsent, self.sent, self.to_wake = [], [], []
        if loop is not None:
            self.watcher = self.wire.watcher_for(loop)
        self.wire.attendant = self

    cdef double patience(self) noexcept:
        return max(PATIENCE, PATIENT_ROUND_TRIPS * self.wire.round_trip)

    cdef bint admits(self, SharedRead read, double moment) noexcept:
        """Whether the read can expect its answer soon here. This takes no lock, as a wrong guess does no harm."""
        if not self.session.is_unspoilt():
            return False
        if not self.due:
            return True
        if self.due >= MOST_DUE or self.wire.unanswered > MOST_UNANSWERED_BYTES:
            return False
        return max(self.backlog + read.cost, moment - self.progress_at) <= self.patience() / 2

    cdef bint is_near(self) noexcept:
        return self.wire.round_trip < NEAR

    cdef double most_packed(self) noexcept:
        """Behind a pooler another connection would have to claim a backend first, so it is worth waiting longer."""
        return PACKED_BACKLOG * (3 if self.session.cache.shares_names else 1)

    cdef bint packs(self, SharedRead read, double moment) noexcept:
        """Whether the read is better off here than on a free connection. It must be known to be quick."""
        cdef Usage usage = read.request.usage
        if not self.is_near() or not usage.cost or moment < usage.unpacked_until or read.has_own_sync:
            return False
        if moment < self.unpacked_until or (self.sent and moment - self.progress_at > self.most_packed()):
            return False
        return self.own_backlog + read.own_cost <= self.most_packed()

    cdef bint is_gathering(self) noexcept:
        """Among threads: whether the unsent reads had better wait, as another thread will soon send them with more."""
        is_sent_soon = self.woken is not None or len(self.sent) > 0
        has_room = len(self.unsent) < FULL_WRITE and self.own_backlog <= self.most_packed()
        return is_sent_soon and has_room and self.is_near()

    cdef void count(self, SharedRead read, int change) noexcept:
        self.due += change
        self.backlog += change * read.cost
        self.own_backlog += change * read.own_cost

    cdef int seat(self, SharedRead read, double moment) except -1:
        guard_enter(&self.wire.guard)
        try:
            if read.state == READ_WAITING:
                self.unsent.append(read)
                read.move(READ_SEATED)
                read.seated_at = read.sent_at = moment
                if not self.due:
                    self.progress_at, self.backlog, self.own_backlog = moment, 0, 0
                self.count(read, 1)
                self.unpacked_until = max(self.unpacked_until, read.request.usage.unpacked_until)
        finally:
            guard_leave(&self.wire.guard)
        return 0

    cdef int send(self) except -1:
        """Queues and writes every read that has been seated but not sent."""
        cdef list settled = None
        guard_enter(&self.wire.guard)
        try:
            if not self.unsent or (self.loop is None and self.is_gathering()):
                return 0
            if self.sent and self.session.lingers():  # a claim would fail in that block
                return 0
            try:
                self.queue_unsent()
                self.wire.flush()
            except MemoryError:
                self.wire.lose(NO_MEMORY)
            # Before libpq 17 each Sync is written at once, and a write that blocks also reads.
            if self.wire.is_lost() or (self.reader is None and self.wire.advance(None)):
                settled = self.collect()
        finally:
            guard_leave(&self.wire.guard)
        return self.wake(settled, False)

    cdef int queue_unsent(self) except -1:
        cdef list reads = twins_together(self.unsent)
        cdef double moment = now()
        cdef Py_ssize_t i, first = 0
        if not self.sent:
            self.progress_at = moment
        self.sent += reads
        self.unsent = []
        for i in range(len(reads)):
            if i + 1 == len(reads) or kin_of(reads[i]) != kin_of(reads[i + 1]):
                self.queue_twins(reads[first:i + 1], moment, i + 1 < len(reads))
                first = i + 1
        return 0

    cdef int queue_twins(self, list twins, double moment, bint is_followed) except -1:
        cdef SharedRead read, first = twins[0], last = twins[-1]
        cdef Link link
        if first.proof is not None:
            queue_shared(self.session, first.proof, None, TWINNED, is_followed)
        for read in twins:
            link = TWINNED if read is not last else LAST if first.witness is None else WITNESSED
            queue_shared(self.session, read.request, read.settings, link, is_followed)
            read.execution, read.sent_at, read.has_twins = read.request.execution, moment, first is not last
            read.proof, read.witness = first.proof, first.witness
        if first.witness is not None:
            queue_shared(self.session, first.witness, None, LAST, is_followed)
        for read in twins:
            read.last_twin = last.execution
        return 0

    # Answers

    cdef int attend(self) except -1:
        cdef list settled, notices
        guard_enter(&self.wire.guard)
        try:
            try:
                self.wire.take_in()
                self.wire.peer_vanished()
            except MemoryError:
                self.wire.lose(NO_MEMORY)
            settled = self.collect()
            notices = self.wire.take_notices()
            has_waited = len(self.unsent) > 0 and self.session.cache.shares_names
        finally:
            guard_leave(&self.wire.guard)
        self.wake(settled, self.loop is not None)
        if self.loop is None or has_waited:
            self.send()
        return 0 if notices is None else log_notices(notices)

    cdef list collect(self):
        """Gives an outcome to each read that is answered or lost. Returns those reads, or None if there are none."""
        cdef SharedRead read
        cdef Py_ssize_t count = 0
        if self.wire.is_lost():
            self.cause, self.sqlstate = self.wire.cause, self.wire.sqlstate
            self.sent += self.unsent
            self.unsent = []
            count = len(self.sent)
        while count < len(self.sent) and (<SharedRead>self.sent[count]).last_twin.is_done():
            count += 1
        if not count:
            return None
        cdef list ended = self.sent[:count]
        del self.sent[:count]
        cdef double moment = now()
        cdef double took = max(0.0, moment - (<SharedRead>ended[0]).sent_at - JITTER * self.wire.round_trip)
        cdef double cost = min(min(took, moment - self.progress_at) / count, self.patience())
        self.progress_at = moment
        for read in ended:
            self.count(read, -1)
            is_timed = read.witness is None or read.is_proven  # or else its proof may have slept
            if is_timed and read.execution is not None and not read.execution.parses:
                read.request.usage.note_cost(cost, took / count)
                if read.standby is None:
                    read.request.usage.note_run_on_primary(cost > COSTLY)
            if read.state == READ_SEATED:
                read.move(self.take_outcome(read))
        return ended

    cdef ReadState take_outcome(self, SharedRead read) except? READ_WAITING:
        cdef Execution execution = read.execution
        if execution is None or not execution.is_done():
            return READ_LOST
        if read.proof is not None:
            take_shared_answer(self.session, read.proof)
        if read.witness is not None:
            take_shared_answer(self.session, read.witness)
        # A twin makes its settings under the role of the one before, which may lack the right.
        if execution.outcome == NOT_RUN or (execution.follows == TWINNED and execution.was_refused_settings()):
            return READ_SKIPPED
        if execution.is_spoilt or read.is_unconfirmed():
            return READ_SKIPPED
        if take_shared_answer(self.session, read.request) == SEND_AGAIN:
            return READ_REFUSED
        if execution.failed():
            return READ_ANSWERED
        if lacks_types(self.session, read.request):
            want_types(self.session, read.request)
            return READ_REFUSED
        is_void = read.request.laziness in (LAZY, LAZY_IN_TRANSACTION) and not serves_lazily(self.session, read.request)
        return READ_REFUSED if is_void else READ_ANSWERED

    cdef int wake(self, list settled, bint at_once) except -1:
        """Wakes the callers of the `settled` reads. It needs no lock, as their `signal` is not written again."""
        cdef SharedRead read
        if self.watcher is not None and self.wire.attendant is self:  # a task that was woken may have ended it
            self.watcher.watch_writes(self.wire.writing)
        if settled is None:
            return 0
        if self.loop is None:
            return self.wake_in_turn(settled)
        try:
            for read in settled:
                if at_once and read.signal is not None:
                    read.signal.set_at_once()
        finally:  # a task may raise KeyboardInterrupt
            for read in settled:
                if read.signal is not None:
                    read.signal.set()
        return 0

    cdef int wake_in_turn(self, list settled) except -1:
        """Each thread wakes the next as it leaves. Woken all at once, they would only queue again, for the GIL."""
        cdef SharedRead read
        cdef Signal signal = None
        guard_enter(&self.wire.guard)
        try:
            self.to_wake += [read for read in settled if read.signal is not None and not read.has_left]
            if self.woken is None:
                signal = self.take_next_to_wake()
        finally:
            guard_leave(&self.wire.guard)
        return 0 if signal is None else signal.set()

    cdef Signal take_next_to_wake(self):
        self.woken = self.to_wake.pop(0) if self.to_wake else None
        return None if self.woken is None else self.woken.signal

    # Waiting

    cdef object first(self):
        """The read that the server is working on; None among twins, which are answered together."""
        if not self.sent:
            return self.unsent[0] if self.unsent else None
        cdef SharedRead read = self.sent[0]
        return None if read.has_twins else read

    cdef bint is_running(self, SharedRead read) except -1:
        """Whether the server is working on this read, with no other caller's statement in front of it."""
        guard_enter(&self.wire.guard)
        try:
            return self.first() is read
        finally:
            guard_leave(&self.wire.guard)

    cdef object wait(self, SharedRead read, double deadline):
        """An awaitable that ends when there may be news for the read, or its patience is up."""
        cdef bint may_read = self.loop is None and (self.reader is None or self.reader is read), is_first
        cdef Signal signal = None if may_read else Signal(self.loop)  # which may run Python code
        guard_enter(&self.wire.guard)
        try:
            if read.state > READ_SEATED:
                return NO_WAIT
            is_first = self.first() is read
            if self.loop is None and (self.reader is None or self.reader is read):
                self.reader, signal, read.signal = read, None, None
            elif signal is None:
                return NO_WAIT
            else:
                read.signal = signal
        finally:
            guard_leave(&self.wire.guard)
        if self.loop is None and not is_first:  # tasks have one timer for all, in their group
            deadline = min(deadline, read.sent_at + self.patience())
        if signal is not None:
            return signal.wait(deadline)
        self.wire.poll_once(False, deadline)
        self.attend()
        return NO_WAIT

    cdef int wake_impatient(self, double moment) except -1:
        """Wakes the reads that have waited too long behind another. The loop's timer calls this."""
        cdef SharedRead read
        cdef double sent_by = moment - self.patience()
        cdef list due = self.sent + self.unsent
        if not self.wire.lifted_timeout and (len(due) < 2 or (<SharedRead>due[1]).sent_at > sent_by):
            return 0
        self.attend()  # it may be the loop that is late
        running, due = self.first(), self.sent + self.unsent
        return self.wake([read for read in due if read is not running and read.sent_at <= sent_by], False)

    cdef int unseat(self, SharedRead read) except -1:
        cdef Signal successor = None
        guard_enter(&self.wire.guard)
        try:
            if read.state == READ_SEATED and read in self.unsent:
                self.unsent.remove(read)
                self.count(read, -1)
            if read.state <= READ_SEATED:
                read.move(READ_LEFT)
            read.has_left = True
            if self.loop is None:
                successor = self.take_successor(read)
        finally:
            guard_leave(&self.wire.guard)
        if self.loop is not None:
            return 0
        try:
            return self.send()
        finally:
            if successor is not None:
                successor.set()

    cdef Signal take_successor(self, SharedRead leaving):
        """The thread to wake as one leaves: the next that has its answer; or, after those, one to read the socket."""
        cdef SharedRead other
        cdef Signal signal
        if self.reader is leaving:
            self.reader = None
        if self.woken is leaving and (signal := self.take_next_to_wake()) is not None:
            return signal
        if leaving in self.to_wake:
            self.to_wake.remove(leaving)
        for other in self.sent + self.unsent if self.reader is None and self.woken is None else ():
            if other.state == READ_SEATED:
                return other.signal  # if it is awake, it is about to look
        return None

    cdef int blame_first(self) except -1:
        """For a read that has lost patience. What the server is working on must not have others packed behind it."""
        guard_enter(&self.wire.guard)
        try:
            self.has_lost_patience = True
            if self.sent:
                (<SharedRead>self.sent[0]).request.usage.note_holding_up(now() + UNPACKED_FOR)
        finally:
            guard_leave(&self.wire.guard)
        return 0

    cdef int forsake(self) except -1:
        cdef SharedRead read
        for read in self.sent + self.unsent:
            if read.signal is not None:
                read.signal.forsake()
        return 0


cdef Fate take_shared_answer(Session session, Request request) except? UNANSWERED:
    """A missing name is no sign that the server has dropped our statements: an earlier Parse may have been skipped."""
    return SEND_AGAIN if request.failed() and request.execution.lacked_name() else take_answer(session, request)


cdef inline object kin_of(SharedRead read):
    """A key that is equal for twins: reads of one statement, with settings that its guard cannot tell apart."""
    if read.has_own_sync:
        return read
    outline = None if read.settings is None else read.settings.outline
    if read.position is not None:
        return read.request.profile, outline, id(read.position), read.witness is None
    return read.request.profile if outline is None else (read.request.profile, outline)


cdef list twins_together(list reads):
    """Orders the reads so that twins are adjacent, and can share a Sync.

    Only runs of one statement share a transaction, since one that took several statements' locks could deadlock.
    """
    cdef SharedRead read
    if len(reads) < 3:
        return reads
    cdef dict by_profile = {}
    for read in reads:
        by_profile.setdefault(kin_of(read), []).append(read)
    return [read for twins in by_profile.values() for read in twins]
