# A request is a statement with its parameters, checked and encoded. An execution is one attempt to run it.

cdef class SessionExchange(Exchange):
    """An exchange that its session learns from."""

    cdef int finished(self) except -1:
        cdef Session session = self.session
        self.session = None
        return session.learn(self)


@cython.final
cdef class Execution(SessionExchange):
    pass


@cython.final
cdef class Request:
    def __init__(self, *args, **kwargs):
        raise TypeError("a Request comes only from a tracer")

    @property
    def sql(self):
        """The statement's text."""
        return self.statement.text

    @property
    def has_params(self):
        """Whether parameters go with it."""
        return self.params.width > 0

    cdef void read_like(self, Request earlier) noexcept:
        self.columns = earlier.execution.columns
        self.problem = earlier.problem

    cdef bint is_done(self) noexcept:
        return self.execution is not None and self.execution.is_done()

    cdef bint failed(self) noexcept:
        return self.execution is not None and self.execution.failed()

    cdef bint may_be_stored(self) noexcept:
        """Were the connection to end now."""
        cdef Execution execution = self.execution
        if execution is None or not execution.commits or execution.state == EXCHANGE_COPYING_IN:
            return False
        if execution.is_done():
            return execution.outcome == SUCCEEDED
        # A query is committed only by its Sync, but a procedure can commit by itself.
        if execution.outcome == FAILED or (execution.outcome == UNKNOWN and execution.state == EXCHANGE_BUILDING):
            return self.statement.kind != QUERY
        return execution.outcome == UNKNOWN

    cdef object exception(self):
        if self.failed():
            return self.execution.exception()
        if self.statement.kind == COMMIT and self.execution is not None and self.execution.rolled_back():
            return aborted_transaction()
        return None

    cdef int raise_error(self) except -1:
        error = self.exception()
        if error is not None:
            raise error
        return 0

    cdef void mark_committed(self) noexcept:
        """By a COMMIT of ours that followed it."""
        self.execution.commits = True

    cdef int check_readable(self) except -1:
        if self.problem is not None:
            raise DataError(self.problem)
        return 0

    cdef object answer(self, Want want, into):
        self.raise_error()
        try:
            if self.shape != MANY and self.execution.row_count():
                self.check_readable()
            return self.execution.read(want, into)
        except MemoryError as error:
            if self.execution.commits:
                raise CommitUnknown("the statement ran, but memory ran out before its result was read") from error
            raise
        except Exception as error:
            if self.execution.commits:
                note_committed(error)
            raise


cdef int note_committed(error) except -1:
    """An error in reading rows, even one of the caller's own code, must not pass for a failure of the statement."""
    note = "the statement itself ran, and whatever it wrote is committed"
    if type(error) in (DataError, ProgrammingError) and len(error.args) == 1:
        error.args = (f"{error.args[0]}; {note}",)
    else:
        vars(error).setdefault("__notes__", []).append(note)
    return 0


cdef object aborted_transaction():
    return TransactionAborted("the transaction was rolled back, because a statement in it had failed")


cdef Request new_request(sql, rows, Shape shape, tuple codecs):
    """Checks and encodes all that will be sent. `rows` is one row of parameters unless the shape is MANY."""
    cdef Request request = Request.__new__(Request)
    cdef Statement statement = statement_for(sql)
    cdef Params params = Params.__new__(Params)
    request.statement = statement
    request.params = params
    request.shape = shape
    params.start(codecs, statement.ascii)
    if statement.copies and shape != SIMPLE:
        raise ProgrammingError("COPY from STDIN or to STDOUT needs copy_in(), copy_rows() or copy_out()")
    if shape != MANY:
        rows = () if rows is None else rows
        statement.check_row(rows)
        params.add_row(rows)
        return request
    for row in rows:
        try:
            statement.check_row(row)
            params.add_row(row)
        except DatabaseError as error:
            raise type(error)(f"rows[{params.rows}]: {error}") from None
    return request


cdef Request request_for(sql, params, bint may_be_script, bint cache, tuple codecs):
    cdef Request request = new_request(sql, params, ONCE, codecs)
    request.reuse = cache
    if may_be_script and request.statement.is_script and not request.params.width:
        request.shape = SIMPLE
    return request
