cimport cython
from libc.stdint cimport uint64_t

from pqpool._sql cimport Statement
from pqpool._types.types cimport Params, Types
from pqpool._wire.wire cimport Columns, Exchange, Role, Status, Want, Wire

cpdef enum SessionState:
    SESSION_CLEAN, SESSION_DIRTY, SESSION_RESETTING, SESSION_TAINTED

cdef enum Shape:  # of a request
    ONCE, MANY, DESCRIBE, STREAM
    SIMPLE  # several statements in one string, or a COPY

cdef enum Naming:  # of the statement that an execution runs
    UNNAMED, NEWLY_NAMED, CACHED

cdef enum Suspicion:  # that SQL's PREPARE has left something
    UNSUSPECTED, SUSPECTED, EXPECTED

cdef enum TempSchema:  # whether the session has one, which it then keeps for life
    LACKS_TEMP, MAY_HAVE_TEMP, HAS_TEMP


cdef class Session


@cython.final
cdef class PoolFacts:
    cdef unsigned long schema_version  # grows when the schema has changed
    cdef public bint hidden_prepares  # some function runs PREPARE where we cannot see it
    cdef public bint reset_works  # it has been tried
    cdef public bint wants_primary  # some connection has reached a server that takes writes


@cython.final
cdef class Entry:
    cdef bytes name  # None unless prepared
    cdef Columns columns  # None until it has run
    cdef bint types_fixed


@cython.final
cdef class StatementCache:
    cdef dict entries  # by SQL and parameter types
    cdef object named  # those that are prepared, the least recently used first
    cdef list evicted  # names that the server has yet to be told to drop
    cdef Py_ssize_t capacity
    cdef unsigned long serial, schema_version

    cdef int follow_schema(self, unsigned long version) except -1
    cdef int queue_evictions(self, Wire wire) except -1
    cdef int touch(self, Entry entry) except -1
    cdef Entry find(self, Statement statement, bytes types)
    cdef bint name(self, Entry entry, bint in_transaction) except -1
    cdef int unname(self, Entry entry) except -1
    cdef int evict(self, Entry entry) except -1
    cdef int evict_all(self) except -1
    cdef int forget_all(self) except -1


@cython.final
cdef class Leftovers:
    cdef PoolFacts facts
    cdef Suspicion suspicion  # since the last reset
    cdef bint unchecked  # a reset has passed without looking
    cdef double checked_at
    cdef frozenset freed_names  # for this borrower's PREPARE

    cdef void note(self, Statement statement, bint first_run) noexcept
    cdef bint is_overdue(self) noexcept
    cdef bint need_check(self) noexcept
    cdef void mark_checked(self, bint checked) noexcept
    cdef Suspicion end_borrow(self, bint checked) noexcept
    cdef int learn(self, Exchange finished, Suspicion suspicion) except -1
    cdef frozenset names_to_free(self, Statement statement)


@cython.final
cdef class Reset:
    cdef tuple steps, names, restore
    cdef bytes deallocate  # None unless it wipes the session
    cdef int unlock_step  # -1 if there is none
    cdef int fence
    cdef bint is_prepared
    cdef Params seed
    cdef uint64_t random

    cdef void forget_prepared(self) noexcept
    cdef int queue_prepare(self, Wire wire) except -1
    cdef int queue_begin(self, Wire wire, Role role) except -1
    cdef int queue_commit(self, Wire wire, Role role) except -1
    cdef int queue(self, Wire wire, bint deallocate, bint fenced) except -1
    cdef int queue_unlock(self, Wire wire) except -1
    cdef int queue_deallocate(self, Wire wire, Role role) except -1
    cdef int queue_fence(self, Wire wire) except -1


cdef class SessionExchange(Exchange):
    cdef Session session  # until it has finished
    cdef bint resets  # a reset is part of it
    cdef Suspicion suspicion  # that this reset was sent under


@cython.final
cdef class Execution(SessionExchange):
    cdef bint is_first  # of its borrow
    cdef bint in_transaction  # before it
    cdef bint commits  # the work is stored if all of it runs
    cdef bint binary
    cdef Naming naming
    cdef Entry entry
    cdef Py_ssize_t next_row


@cython.final
cdef class Request:
    cdef Statement statement
    cdef Params params
    cdef Shape shape
    cdef bint reuse  # may run from the statement cache
    cdef bint last  # of its borrow, so that the reset can ride with it
    cdef bytes cursor  # to declare for the statement, and fetch from
    cdef Py_ssize_t batch  # the rows to fetch
    cdef bint asks_if_written  # whether the transaction has a transaction id afterwards
    cdef Columns columns  # of a stream, which must be known beforehand
    cdef str problem  # why its rows cannot be read
    cdef Execution execution  # the latest

    cdef void read_like(self, Request earlier) noexcept
    cdef bint is_done(self) noexcept
    cdef bint failed(self) noexcept
    cdef bint may_be_stored(self) noexcept
    cdef object exception(self)
    cdef int raise_error(self) except -1
    cdef void mark_committed(self) noexcept
    cdef int check_readable(self) except -1
    cdef object answer(self, Want want, into)


cdef class Session:
    cdef readonly Wire wire
    cdef SessionState state
    cdef str taint  # why it cannot be trusted to be clean
    cdef PoolFacts facts
    cdef object plan, catalog
    cdef Types types
    cdef set asked_oids
    cdef StatementCache cache
    cdef Reset reset  # None if nothing is to be cleaned
    cdef SessionExchange resetting  # while unanswered
    cdef SessionExchange idle_check  # the latest look for leftovers, which no borrower has to wait for
    cdef Leftovers leftovers
    cdef TempSchema temp
    cdef tuple literal_settings
    cdef Status expected_status  # that our own unanswered commands will leave
    cdef unsigned long expected_until  # the wire's count of settlings that ends that expectation
    cdef double born
    cdef bint born_writable
    cdef bint changed_schema  # in a transaction that has not ended yet
    cdef bint was_sent_cancel

    # How the backend is held: direct.pxi and pooled.pxi
    cdef bint keeps_backend(self) noexcept
    cdef int queue_entry(self, Request request, bint behind_reset, list setup) except -1
    cdef int queue_hold(self, Request request) except -1
    cdef int seal_request(self, Request request, bint busy) except -1
    cdef int send_script(self, Request request) except -1
    cdef str free_names(self, frozenset names)

    cdef int move(self, SessionState to) except -1
    cdef int mark_tainted(self, str why) except -1
    cdef int try_reset(self, double deadline) except -1
    cdef Status status(self) noexcept
    cdef void expect(self, Status status) noexcept
    cdef bint in_transaction(self) noexcept
    cdef bint wipes(self) noexcept
    cdef str fault(self)
    cdef str cause(self)
    cdef str retirement(self)
    cdef void note_cancel(self) noexcept
    cdef bint must_settle(self, Request request) except -1
    cdef SessionExchange open_own(self)
    cdef SessionExchange send_own(self, statements, Role role=*)
    cdef int close_cursor(self, bytes name) except -1
    cdef bint must_deallocate(self) noexcept
    cdef int add_reset(self, SessionExchange exchange, bint fenced) except -1
    cdef int queue_reset(self, bint roll_back) except -1
    cdef int reset_if_used(self) except -1
    cdef int tend(self, double idle_since) except -1
    cdef int learn(self, SessionExchange finished) except -1
    cdef int lose_prepared(self) except -1
    cdef bint digest(self, Request request) except -1
    cdef bint note_stale(self, Request request) except -1
    cdef bint lacks_types(self, Request request) except -1
    cdef int learn_types(self, Request request, rows) except -1


cdef Request new_request(sql, rows, Shape shape, tuple codecs)
cdef Request request_for(sql, params, bint may_be_script, bint cache, tuple codecs)
cdef object aborted_transaction()
cdef int note_committed(error) except -1
cdef int begin_request(Session session, Request request, list setup, list leading, bint behind_reset) except -1
cdef bint queue_rows(Session session, Request request) except -1
cdef int end_request(Session session, Request request, bint busy) except -1
