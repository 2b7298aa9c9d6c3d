# Pipelines: statements gathered, then sent together. Each has its own Sync, so it is its own transaction as usual.

@cython.final
cdef class Answer:
    """The answer to one statement of a pipeline."""

    cdef Pipeline pipeline
    cdef Request request
    cdef object into, value, error
    cdef bint settled, read

    def result(self):
        """The statement's `Result`, or its error. Sends what is queued, if need be. Awaited, under asyncio."""
        return run_to_end(self._result()) if self.pipeline.lease.blocking else self._result()

    async def _result(self):
        if not self.settled:
            try:
                await self.pipeline._flush()
            except Exception as error:
                if not self.settled or self.error is error:
                    raise
                self.pipeline.keep_unread(error)  # it concerns a later statement
        self.read = True
        if self.error is not None:
            raise self.error
        if self.value is None:
            self.value = self.request.answer(ALL_ROWS, self.into)
            self.request = None
        return self.value


@cython.final
cdef class Pipeline(Activity):
    """Queues statements, to send them in one round trip when a result is asked for or the block ends."""

    cdef object timeout
    cdef object unsent
    cdef list failed

    def __init__(self, Lease lease, timeout):
        self.lease = lease
        self.timeout = timeout
        self.unsent = deque()
        self.failed = []

    def query(self, sql, params=(), *, into=None, cache=True):
        """Queues a query."""
        return self.add(sql, params, False, into)

    def execute(self, sql, params=(), *, cache=True):
        """Queues a statement."""
        return self.add(sql, params, True, None)

    cdef Answer add(self, sql, params, bint may_be_script, into):
        cdef Answer answer = Answer.__new__(Answer)
        self.lease.live_session()
        if self.lease.activity is not self:
            raise InterfaceError("a pipeline takes statements only inside its `with` block")
        answer.pipeline = self
        # Never from the cache: one found stale could not be run again in its place in the order.
        answer.request = request_for(sql, params, may_be_script, False, self.lease.codecs)
        answer.into = into
        self.unsent.append(answer)
        return answer

    async def _open(self):
        loop = self.lease.enter()
        try:
            await take_over(self.lease, self, self.lease.deadline_of(self.timeout), loop)
        finally:
            self.lease.leave()
        return self

    async def _close(self, error_type):
        cdef bint normal = error_type is None and self.lease.activity is self
        try:
            if normal and self.unsent:
                await self._flush()
        finally:
            unread = self.abandon()
        if normal and unread is not None:
            raise unread

    cdef object abandon(self):
        self.lease.clear_activity(self)
        self.fail_unsent(InterfaceError("the pipeline ended before this statement was sent, so it did not run"))
        failed, self.failed = self.failed, []
        for answer in failed:
            if not (<Answer>answer).read:
                return (<Answer>answer).error
        return None

    async def _discard_work(self, int depth, bint patient, loop):
        # A block begins by sending all that is queued, so whatever is unsent now is its own.
        self.fail_unsent(InterfaceError("its transaction was rolled back before this statement was sent"), True)

    cdef int keep_unread(self, error) except -1:
        return self.settle(Answer.__new__(Answer), error, False)

    cdef int fail_unsent(self, error, bint reported=False) except -1:
        while self.unsent:
            self.settle(self.unsent.popleft(), error, reported)
        return 0

    cdef int settle(self, Answer answer, error, bint reported) except -1:
        answer.settled = True
        answer.error = error
        if error is not None and not reported:
            self.failed.append(answer)
        return 0

    async def _flush(self):
        cdef double deadline = self.lease.deadline_of(self.timeout)
        loop = self.lease.enter()
        try:
            await self._make_way(deadline, loop)
        finally:
            self.lease.leave()

    async def _make_way(self, double deadline, loop):
        cdef Answer answer
        cdef double started
        while self.unsent:
            batch = self.next_batch()
            started = self.lease.start_timing()
            try:
                await perform(self.lease, [answer.request for answer in batch], deadline, loop)
            except BaseException as error:
                cut_short = error if isinstance(error, Exception) else ConnectionLost("the call was interrupted")
                for answer in batch:
                    self.conclude(answer, cut_short, started)
                self.fail_unsent(InterfaceError("an earlier part of the pipeline failed, so this was not sent"), True)
                raise
            for answer in batch:
                self.conclude(answer, None, started)

    cdef int conclude(self, Answer answer, cut_short, double started) except -1:
        cdef Request request = answer.request
        cdef Execution execution = request.execution
        cdef bint answered = request.is_done() and execution.outcome != NOT_RUN
        if not answered or (execution.columns is None and not request.failed()):
            self.settle(answer, cut_short, True)
        else:
            self.settle(answer, request.exception(), False)
        return self.lease.report(request, started, answer.error)

    cdef list next_batch(self):
        """As many as can be sent without knowing each other's outcome."""
        cdef list batch = [self.unsent.popleft()]
        cdef Request previous, following
        while self.unsent and self.lease.session.keeps_backend():
            previous, following = (<Answer>batch[-1]).request, (<Answer>self.unsent[0]).request
            if previous.shape == SIMPLE or following.shape == SIMPLE or previous.statement.changes_session:
                break
            if self.lease.transaction.leading and (
                previous.statement.controls_transaction or following.statement.controls_transaction
            ):
                break
            batch.append(self.unsent.popleft())
        return batch
