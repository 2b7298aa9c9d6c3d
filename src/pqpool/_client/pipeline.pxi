# Pipelines: statements gathered, then sent together. Outside a transaction each commits or fails alone, as usual.

@cython.final
cdef class Answer:
    """The answer to one statement of a pipeline."""

    cdef Pipeline pipeline
    cdef Request request
    cdef object into, value, error
    cdef bint settled, read

    def result(self):
        """Returns the statement's `Result`, or raises its error. It first sends what is queued, if need be.

        Under asyncio, await it.
        """
        return run_to_end(self._result()) if self.pipeline.face.blocking else self._result()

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
    cdef Py_ssize_t most  # in one batch; it shrinks when the server skips the rest of one

    def __init__(self, Lease lease, timeout):
        self.bind(lease)
        self.timeout = timeout
        self.unsent = deque()
        self.failed = []
        self.most = PY_SSIZE_T_MAX // 2

    def query(self, sql, params=(), *, into=None, cache=True):
        """Queues a query."""
        return self.add(sql, params, False, cache, into)

    def execute(self, sql, params=(), *, cache=True):
        """Queues a statement."""
        return self.add(sql, params, True, cache, None)

    cdef Answer add(self, sql, params, bint may_be_script, bint cache, into):
        cdef Answer answer = Answer.__new__(Answer)
        self.lease.check_live()
        if self.lease.activity is not self:
            raise InterfaceError("a pipeline takes statements only inside its `with` block")
        answer.pipeline = self
        answer.request = request_for(sql, params, may_be_script, cache, self.lease.conversions)
        answer.request.keep_values()
        answer.into = into
        self.unsent.append(answer)
        return answer

    async def _open(self):
        loop = self.face.enter()
        try:
            await take_over(self.lease, self, self.lease.duration_of(self.timeout), loop)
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
        # A transaction block begins by sending all that is queued, so whatever is unsent now belongs to that block.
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
        loop = self.face.enter()
        try:
            await self._make_way(deadline, loop)
        finally:
            self.lease.leave()

    async def _make_way(self, double deadline, loop):
        cdef Answer answer
        cdef double started
        while self.unsent:
            batch = self.take_batch()
            started = self.lease.start_timing()
            try:
                settled = await perform(self.lease, [answer.request for answer in batch], deadline, loop)
            except BaseException as error:
                cut_short = error if isinstance(error, Exception) else interruption_of(batch)
                for answer in batch:
                    self.conclude(answer, cut_short, started)
                self.fail_unsent(InterfaceError("an earlier part of the pipeline failed, so this was not sent"), True)
                raise
            for answer in batch[:settled]:
                self.conclude(answer, None, started)
            self.unsent.extendleft(reversed(batch[settled:]))
            self.most = max(8, 2 * settled) if settled < len(batch) else max(self.most, 2 * settled)

    cdef int conclude(self, Answer answer, cut_short, double started) except -1:
        cdef Request request = answer.request
        cdef Execution execution = request.execution
        cdef bint answered = request.is_done() and execution.outcome != NOT_RUN
        if not answered or (execution.columns is None and not request.failed()):
            self.settle(answer, cut_short, True)
        else:
            self.settle(answer, request.exception(), False)
        return self.lease.report(request, started, answer.error)

    cdef list take_batch(self):
        """Takes as many queued statements as can be sent without knowing each other's outcome."""
        cdef list batch = [self.unsent.popleft()]
        cdef Session session = self.lease.session
        cdef Request previous, following, first = (<Answer>batch[0]).request
        cdef bint controls = first.statement.controls_transaction, has_query = False
        cdef bint in_transaction = session.in_transaction()
        # A chain is a batch with its own BEGIN or COMMIT, under one Sync. A failed transaction would stop it at each
        # statement.
        cdef bint can_chain = not self.lease.transaction.leading and (
            controls or session.status() != IN_FAILED_TRANSACTION
        ) and fits_chain(first, in_transaction)
        while self.unsent and len(batch) < self.most:
            previous, following = (<Answer>batch[-1]).request, (<Answer>self.unsent[0]).request
            if previous.shape == SIMPLE or following.shape == SIMPLE or previous.statement.changes_session:
                break
            if not session.may_follow(previous, following, self.lease.has_transaction()):
                break
            if session.settings is not None and not may_share_sync(session, [first, following]):
                break  # under one Sync, a setting that is refused stops them all
            # The types of a query's rows may have to be asked afterwards, and DDL could change them first.
            has_query |= previous.statement.kind == QUERY
            if has_query and following.statement.kind != QUERY and following.statement.writes:
                break
            # Its parameter types are asked only once the earlier statements have run, as those may create its tables.
            if not encode_if_known(session, following):
                break
            controls |= following.statement.controls_transaction
            in_transaction = previous.statement.leaves_one_open(in_transaction)
            can_chain &= fits_chain(following, in_transaction)
            if controls and not can_chain:  # only in a chain is it known what a refusal would have to undo
                break
            batch.append(self.unsent.popleft())
        return batch


cdef bint fits_chain(Request request, bint in_transaction) noexcept:
    """Whether the request can do without a Sync of its own."""
    cdef Statement statement = request.statement
    return in_transaction or statement.kind == QUERY or (statement.controls_transaction and not statement.stands_alone)


cdef object interruption_of(list batch):
    """The error of answers whose call was cancelled."""
    if any([(<Answer>answer).request.may_be_stored() for answer in batch]):
        return CommitUnknown("the call was interrupted; the work may or may not have been committed")
    return OperationalError("the call was interrupted")


cdef bint encode_if_known(Session session, Request request) except -1:
    """True if the request needs no round trip to find its targets. An encoding error is left for its own turn."""
    try:
        request.consult(session.facts.knowledge, session.search_path)
    except DatabaseError:
        return False
    return not request.lacks_targets()
