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
    READ_SKIPPED: (),  # the server skipped it after another read's error
    READ_REFUSED: (),  # it needs what only a lease can do
    READ_LOST: (),
    READ_LEFT: (),  # its answer will be dropped
}
cdef bytes READ_MOVES = moves_of(READ_TRANSITIONS)

cdef enum:
    MOST_DUE = 64
    MOST_UNANSWERED_BYTES = 12000  # few enough that writing them never blocks
    PATIENT_ROUND_TRIPS = 3

cdef double PATIENCE = 0.01  # seconds that a read waits behind another's statement before it tries elsewhere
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
    cdef Execution execution
    cdef Signal signal  # the one that its caller last waited on
    cdef double cost, seated_at, sent_at
    cdef bint has_own_sync

    cdef int move(self, ReadState to) except -1:
        check_move(READ_MOVES, self.state, to)
        self.state = to
        return 0


@cython.final
cdef class SharedLend(Attendant):
    cdef Slot slot
    cdef Session session
    cdef Wire wire
    cdef Watcher watcher  # None among threads
    cdef Py_ssize_t members  # the reads that have yet to leave; protected by the lender's guard
    cdef list unsent, sent  # the reads whose answers are due
    cdef Py_ssize_t due
    cdef double backlog  # the sum of their costs
    cdef double progress_at  # when the latest answer came; or the latest send, if none was due before it
    cdef SharedRead reader  # the read whose thread is reading the socket for all
    cdef bint has_lost_patience  # some read was sent elsewhere, so a late answer is no sign of overload
    cdef str cause, sqlstate  # of the connection's loss

    def __cinit__(self, Slot slot, loop):
        self.slot = slot
        self.session = slot.session
        self.wire = self.session.wire
        self.loop = loop
        self.unsent, self.sent = [], []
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

    cdef int seat(self, SharedRead read, double moment) except -1:
        guard_enter(&self.wire.guard)
        try:
            if read.state == READ_WAITING:
                self.unsent.append(read)
                read.move(READ_SEATED)
                read.seated_at = read.sent_at = moment
                if not self.due:
                    self.progress_at, self.backlog = moment, 0
                self.due += 1
                self.backlog += read.cost
        finally:
            guard_leave(&self.wire.guard)
        return 0

    cdef int send(self) except -1:
        """Queues and writes every read that has been seated but not sent."""
        cdef list settled = None
        guard_enter(&self.wire.guard)
        try:
            if not self.unsent:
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
        cdef SharedRead read
        cdef double moment = now()
        cdef Py_ssize_t i
        if not self.sent:
            self.progress_at = moment
        self.sent += reads
        self.unsent = []
        for i in range(len(reads)):
            read = reads[i]
            precedes_twin = i + 1 < len(reads) and kin_of(read) == kin_of(reads[i + 1])
            queue_shared(self.session, read.request, read.settings, precedes_twin)
            read.execution, read.sent_at = read.request.execution, moment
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
        finally:
            guard_leave(&self.wire.guard)
        self.wake(settled, self.loop is not None)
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
        while count < len(self.sent) and (<SharedRead>self.sent[count]).execution.is_done():
            count += 1
        if not count:
            return None
        cdef list ended = self.sent[:count]
        del self.sent[:count]
        cdef double moment = now()
        cdef double began = max(self.progress_at, (<SharedRead>ended[0]).sent_at + JITTER * self.wire.round_trip)
        cdef double cost = min(max(0.0, moment - began) / count, self.patience())
        self.progress_at = moment
        self.due -= count
        for read in ended:
            self.backlog -= read.cost
            if read.execution is not None and not read.execution.parses:
                read.request.usage.cost += (cost - read.request.usage.cost) / 8
            if read.state == READ_SEATED:
                read.move(self.take_outcome(read))
        return ended

    cdef ReadState take_outcome(self, SharedRead read) except? READ_WAITING:
        cdef Execution execution = read.execution
        if execution is None or not execution.is_done():
            return READ_LOST
        # A twin makes its settings under the role of the one before, which may lack the right.
        if execution.outcome == NOT_RUN or (execution.follows == TWINNED and execution.was_refused_settings()):
            return READ_SKIPPED
        # It may have been sent under a name before we could know that its Parse would be skipped.
        if execution.failed() and execution.lacked_name() or take_answer(self.session, read.request) == SEND_AGAIN:
            return READ_REFUSED
        if execution.failed():
            return READ_ANSWERED
        if lacks_types(self.session, read.request):
            want_types(self.session, read.request)
            return READ_REFUSED
        is_void = read.request.laziness != NOT_LAZY and not serves_lazily(self.session, read.request)
        return READ_REFUSED if is_void else READ_ANSWERED

    cdef int wake(self, list settled, bint at_once) except -1:
        """Wakes the callers of the `settled` reads. It needs no lock, as their `signal` is not written again."""
        cdef SharedRead read
        if self.watcher is not None and self.wire.attendant is self:  # a task that was woken may have ended it
            self.watcher.watch_writes(self.wire.writing)
        if settled is None:
            return 0
        try:
            for read in settled:
                if at_once and read.signal is not None:
                    read.signal.set_at_once()
        finally:  # a task may raise KeyboardInterrupt
            for read in settled:
                if read.signal is not None:
                    read.signal.set()
        return 0

    # Waiting

    cdef object first(self):
        """The read that the server is working on; None among twins, which are answered together."""
        if not self.sent:
            return self.unsent[0] if self.unsent else None
        cdef SharedRead read = self.sent[0]
        return None if read.execution is not None and read.execution.shares_sync else read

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
                self.reader, signal = read, None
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
        if not self.wire.lifted_timeout and (len(self.sent) < 2 or (<SharedRead>self.sent[1]).sent_at > sent_by):
            return 0
        self.attend()  # it may be the loop that is late
        running = self.first()
        return self.wake([read for read in self.sent if read is not running and read.sent_at <= sent_by], False)

    cdef int unseat(self, SharedRead read) except -1:
        cdef Signal successor = None
        cdef SharedRead other
        guard_enter(&self.wire.guard)
        try:
            if read.state == READ_SEATED and read in self.unsent:
                self.unsent.remove(read)
                self.due -= 1
                self.backlog -= read.cost
            if read.state <= READ_SEATED:
                read.move(READ_LEFT)
            if self.loop is None and (self.reader is None or self.reader is read):
                self.reader = None
                for other in self.sent:
                    if other.state == READ_SEATED:
                        successor = other.signal  # if it is awake, it is about to look
                        break
        finally:
            guard_leave(&self.wire.guard)
        return 0 if successor is None else successor.set()

    cdef int forsake(self) except -1:
        cdef SharedRead read
        for read in self.sent + self.unsent:
            if read.signal is not None:
                read.signal.forsake()
        return 0


cdef inline object kin_of(SharedRead read):
    """A key that is equal for twins: reads of one statement, with settings that its guard cannot tell apart."""
    if read.has_own_sync:
        return read
    return read.request.profile if read.settings is None else (read.request.profile, read.settings.outline)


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
