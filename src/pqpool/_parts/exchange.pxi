# An exchange is what is sent up to one Sync, and the answers to it. A request is the exchange of a caller.

cdef enum Step:
    # What each command is for. An error in one of these is ours, and means that the session is not clean.
    CLEAN, FIND_TEMP, FIND_PREPARED, FENCE
    # An error in this is ignored.
    EVICT
    # An error in one of these is the caller's.
    PRELUDE, PARSE, MAIN, PROBE, FIND_WRITTEN, SEAL

cdef enum Mode:
    ONCE, MANY, DESCRIBE, STREAM, SIMPLE

cdef enum Copying:
    NOT_COPYING, COPYING_IN, COPYING_OUT

cdef enum:
    CHUNK = 65536  # how much is sent, or read ahead, between waits
    HUGE = 8 * 1024 * 1024  # libpq's buffers never shrink, so a connection that carried this much is retired


cdef class Exchange:
    cdef Buffer steps
    cdef Py_ssize_t position
    cdef PGresult* result  # of the last MAIN
    cdef PGresult* previous  # of the one before, if the last is a trailer of our own
    cdef bint has_trailer
    cdef PGresult* error  # the first
    cdef Step failed_step
    cdef Mode mode
    cdef Copying copying
    cdef bint sealed  # all of it has been queued
    cdef bint done
    cdef bint started  # an answer to something of the caller's has come
    cdef bint never_ran  # the server has shown that nothing of the caller's ran
    cdef bint uncleaned  # one of our own steps failed
    cdef bint utf8
    # What the answers revealed:
    cdef bint parsed, rolled_back, deallocated, lossy_floats
    cdef bint found_prepared, expects_prepared, suspects_prepared, has_written
    cdef int has_temp  # -1 if not asked
    cdef long long rowcount
    # Streamed PGresult pointers, or COPY data, that the caller has yet to take.
    cdef Buffer arrived

    def __cinit__(self):
        self.has_temp = self.rowcount = -1

    def __dealloc__(self):
        self.clear()
        PyMem_RawFree(self.steps.data)
        PyMem_RawFree(self.arrived.data)

    cdef void clear(self) noexcept:
        pq.PQclear(self.result)
        pq.PQclear(self.error)
        pq.PQclear(self.previous)
        self.result = self.previous = self.error = NULL
        self.drop_arrived()
        self.steps.size = self.position = 0
        self.has_temp = self.rowcount = -1
        self.sealed = self.done = self.started = self.never_ran = self.uncleaned = self.parsed = False

    cdef void drop_arrived(self) noexcept:
        cdef size_t i
        if self.mode == STREAM:
            for i in range(self.arrived.size // sizeof(PGresult*)):
                pq.PQclear((<PGresult**>self.arrived.data)[i])
        self.arrived.size = 0

    cdef inline Step step(self) noexcept:
        """An answer past the last step, as to a commit at the Sync, belongs to the last."""
        return <Step>self.steps.data[min(self.position, self.steps.size - 1)]

    cdef bint ready(self, PGconn* conn) except -1:
        """Whether whoever waits for this has something to do."""
        return self.done or self.arrived.size > 0 or self.copying == COPYING_IN

    cdef int accept(self, PGresult* result) except -1:
        """Takes over a successful answer to the current step."""
        cdef Step step = self.step()
        cdef const char* text
        self.started |= step >= PRELUDE
        if step == MAIN:
            text = pq.PQcmdStatus(result)
            self.rolled_back |= self.result == NULL and strcmp(text, "ROLLBACK") == 0
            self.deallocated |= strcmp(text, "DEALLOCATE ALL") == 0 or strcmp(text, "DISCARD ALL") == 0
            if self.mode == MANY and (text := pq.PQcmdTuples(result))[0]:
                self.rowcount = max(self.rowcount, 0) + atoll(text)
            result, self.result = self.result, result
            if self.has_trailer:
                result, self.previous = self.previous, result
        elif step == PARSE:
            self.parsed = True
        elif step == FIND_TEMP:
            self.has_temp = atoll(pq.PQgetvalue(result, 0, 0)) != 0
        elif step == FIND_WRITTEN:
            self.has_written = not pq.PQgetisnull(result, 0, 0)
        elif step == FIND_PREPARED:
            self.found_prepared = pq.PQntuples(result) > 0
        elif step == PROBE:
            self.lossy_floats = atoi(pq.PQgetvalue(result, 0, 0)) < 1
            if pq.PQnfields(result) > 1:
                self.has_temp = atoll(pq.PQgetvalue(result, 0, 1)) != 0
        pq.PQclear(result)
        return 0

    cdef void refuse(self, PGresult* error) noexcept:
        """Takes over an error in the current step."""
        # The server parses a simple query whole, so a mistake in the caller's part stops even our first step.
        cdef Step step = MAIN if self.mode == SIMPLE and self.position == 0 else self.step()
        self.uncleaned |= step <= FENCE
        if self.error == NULL:
            self.error = error
            self.failed_step = step
        else:
            pq.PQclear(error)

    cdef inline bint failed(self) noexcept:
        return self.error != NULL and self.failed_step >= PRELUDE

    cdef str sqlstate(self):
        return field_of(self.error, pq.PG_DIAG_SQLSTATE) if self.error != NULL else None


@cython.final
cdef class Listening(Exchange):
    """Sends nothing, and is ready when a notification has come."""

    cdef object received

    def __cinit__(self):
        self.received = deque()

    cdef bint ready(self, PGconn* conn) except -1:
        cdef pq.PGnotify* found = pq.PQnotifies(conn)
        while found != NULL:
            self.received.append((readable(found.relname), readable(found.extra), found.be_pid))
            pq.PQfreemem(found)
            found = pq.PQnotifies(conn)
        return len(self.received) > 0


cpdef enum:  # what a caller wants of a request
    ALL_ROWS, FIRST_ROW, FIRST_VALUE, SCRIPT_OR_ALL_ROWS, MANY_ROWS


@cython.final
cdef class Request(Exchange):
    cdef Statement statement
    cdef Params params
    cdef bint reuse  # may run from the statement cache
    cdef bint last  # of its borrow, so that the reset can ride with it
    cdef bint binary
    cdef bint has_head_start
    cdef bytes cursor  # to declare for the statement, and fetch from
    cdef Py_ssize_t batch  # the rows to fetch
    cdef bint asks_if_written
    # Set when it is sent:
    cdef bint in_transaction  # before it
    cdef bint commits  # the work is stored if all of it runs
    cdef bint resets  # the reset is part of this very exchange
    cdef bint by_name, from_cache  # runs as a named statement; one that was prepared earlier
    cdef Entry entry
    cdef Py_ssize_t next_row
    cdef int prefix
    cdef Columns columns
    cdef object problem  # why its rows cannot be read

    @property
    def sql(self):
        return self.statement.text

    @property
    def has_params(self):
        return self.params.width > 0

    cdef void read_like(self, Request earlier) noexcept:
        self.columns = earlier.columns
        self.binary = earlier.columns.all_binary
        self.problem = earlier.problem

    cdef object exception(self):
        if self.failed():
            return server_error(self.error, self.prefix)
        return aborted_transaction() if self.rolled_back and self.statement.kind == COMMIT else None

    cdef int raise_error(self) except -1:
        error = self.exception()
        if error is not None:
            raise error
        return 0

    cdef int check_readable(self, PGresult* result) except -1:
        cdef int row, column
        if not pq.PQnfields(result):
            return 0
        if self.problem is not None:
            raise DataError(self.problem)
        if pq.PQfformat(result, 0) and not self.columns.all_binary:
            raise DataError("the types of the columns changed while the statement was being started")
        if self.lossy_floats and self.columns.has_floats and not pq.PQfformat(result, 0):
            raise DataError("floats cannot be read exactly while extra_float_digits is below 1")
        if not self.utf8:
            for column in range(pq.PQnfields(result)):
                check_ascii(self.columns.raw_names[column].isascii())
                for row in range(pq.PQntuples(result)):
                    check_ascii(pq.PQgetvalue(result, row, column)[:pq.PQgetlength(result, row, column)].isascii())
        return 0

    cdef object answer(self, int want, into):
        self.raise_error()
        try:
            return self.read_answer(want, into)
        except MemoryError as error:
            if self.commits:
                raise CommitUnknown("the statement ran, but memory ran out before its result was read") from error
            raise
        except Exception as error:
            if self.commits:
                note_committed(error)
            raise

    cdef object read_answer(self, int want, into):
        cdef int count = pq.PQntuples(self.result) if self.mode != MANY else 0
        cdef const char* digits
        cdef Result result
        if count:
            self.check_readable(self.result)
        if want == FIRST_VALUE:
            return self.columns.first_value(self.result) if count and self.columns.names else None
        if want == FIRST_ROW:
            rows = []
            self.columns.read_rows(self.result, min(count, 1), rows)
            if into is not None:
                rows = self.columns.convert(rows, into)
            return rows[0] if rows else None

        result = Result.__new__(Result)
        result.columns = self.columns.names
        result.type_oids = self.columns.oids
        result.tag = readable(pq.PQcmdStatus(self.result)) or ""
        digits = pq.PQcmdTuples(self.result)
        result.rowcount = atoll(digits) if digits[0] else -1
        if self.mode == MANY and self.rowcount >= 0:
            result.rowcount = self.rowcount
            result.tag = f"{result.tag.rpartition(' ')[0]} {self.rowcount}"
        self.columns.read_rows(self.result, count, <list>result)
        if into is not None:
            result[:] = self.columns.convert(<list>result, into)
        return result


cdef int note_committed(error) except -1:
    """An error in reading rows, even one of the caller's own code, must not pass for a failure of the statement."""
    note = "the statement itself ran, and whatever it wrote is committed"
    if type(error) in (DataError, ProgrammingError) and len(error.args) == 1:
        error.args = (f"{error.args[0]}; {note}",)
    else:
        vars(error).setdefault("__notes__", []).append(note)
    return 0


cdef int check_ascii(bint is_ascii) except -1:
    if not is_ascii:
        raise DataError("client_encoding was changed from UTF8, so only ASCII text can be sent or read")
    return 0


cdef object aborted_transaction():
    return TransactionAborted("the transaction was rolled back, because a statement in it had failed")


cdef Request new_request(sql, rows, Mode mode, tuple codecs):
    """Checks and encodes all that will be sent. `rows` is one row of parameters unless the mode is MANY."""
    cdef Request request = Request.__new__(Request)
    cdef Statement statement = statement_for(sql)
    cdef Params params = Params.__new__(Params)
    request.statement = statement
    request.params = params
    request.mode = mode
    params.codecs = codecs
    params.ascii = statement.ascii
    if statement.copies and mode != SIMPLE:
        raise ProgrammingError("COPY from STDIN or to STDOUT needs copy_in(), copy_rows() or copy_out()")
    if mode != MANY:
        rows = () if rows is None else rows
        statement.check_row(rows)
        params.width = len(rows)
        params.add_row(rows)
        return request
    for row in rows:
        try:
            statement.check_row(row)
            if params.rows and len(row) != params.width:
                raise ProgrammingError(f"it has {len(row)} parameter(s), but the first row has {params.width}")
            params.width = len(row)
            params.add_row(row)
        except DatabaseError as error:
            raise type(error)(f"rows[{params.rows}]: {error}") from None
    return request


cdef Request request_for(sql, params, int want, bint cache, tuple codecs):
    cdef Request request = new_request(sql, params, ONCE, codecs)
    request.reuse = cache
    if want == SCRIPT_OR_ALL_ROWS and request.statement.is_script and not request.params.width:
        request.mode = SIMPLE
    return request
