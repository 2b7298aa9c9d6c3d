cimport cython

from pqpool._io.io cimport Will
from pqpool._policy cimport Slot
from pqpool._python cimport Guard
from pqpool._session.session cimport BorrowSettings, Execution, Request, Session
from pqpool._types.types cimport Conversions

cpdef enum LeaseState:
    LEASE_FRESH, LEASE_FIRST_CALL, LEASE_IDLE, LEASE_BUSY, LEASE_LOST, LEASE_ENDING, LEASE_ENDED

cpdef enum TransactionState:
    TRANSACTION_NONE, TRANSACTION_PENDING, TRANSACTION_OPEN, TRANSACTION_FAILED

cdef enum Ending:  # how a lease ends
    RELEASE, RELEASE_AFTER_ERROR, CLOSE


cdef class Lease


cdef class Owner:
    cdef readonly str name
    cdef public tuple observers
    cdef double timeout
    cdef bint wipes  # the pool resets the session after each borrow
    cdef Conversions conversions
    cdef set late_callers  # the ids of the lazy leases and the requests that may still take a connection

    cdef int take_back(self, Slot slot, str reason, double since) except -1
    cdef int recover(self, Slot slot) except -1
    cdef object replace(self, Lease lease, Slot slot, double deadline, loop)
    cdef object lend_late(self, Lease lease, loop)
    cdef object read_lazily(self, Lease lease, Request request, double duration, loop)
    cdef bint has_standbys(self) noexcept
    cdef bint has_equal_connections(self) noexcept
    cdef bint note_lazy_again(self, Lease lease) except -1
    cdef int stop_keeping_open_for(self, caller) except -1
    cdef Py_ssize_t size(self) noexcept
    cdef bint is_busy(self) except -1
    cdef int report_query(self, Session session, Request request, double took, error) except -1
    cdef int report(self, str event, tuple args) except -1
    cdef int note_read_only(self) except -1
    cdef int note_lost(self) except -1
    cdef int note_left_open(self) except -1


cdef class Block:
    cdef Lease face, lease

    cdef void bind(self, Lease face) noexcept


cdef class Activity(Block):
    cdef bint holds_wire(self) noexcept
    cdef bint hides_transaction(self) noexcept
    cdef void leave_with_transaction(self) noexcept
    cdef object abandon(self)


@cython.final
cdef class Transaction:
    cdef TransactionState state
    cdef list leading  # SQL, such as BEGIN, that waits to be sent with the next statement; else None
    cdef Execution carrier  # the execution that `leading` was sent with, until it is answered
    cdef bint is_orphaned  # the transaction is open at the server, but belonged to a stream that has ended
    cdef int depth  # of open blocks
    cdef int names  # how many names have been given to savepoints and cursors
    cdef bint read_only
    cdef bint has_read_lazily, has_failed_lazily  # a lazy read has run, or has failed; no backend knows of either
    cdef list dead_cursors  # of streams that have ended, to be closed before the next statement

    cdef int move(self, TransactionState to) except -1
    cdef int begin(self, tuple statements, bint read_only) except -1
    cdef int defer(self, bytes sql) except -1
    cdef bint withdraw(self, bytes sql) except -1
    cdef bint allows_lazy_read(self) except -1
    cdef void drop_leading(self) noexcept
    cdef int note_sent(self, bint began) except -1
    cdef int end(self) except -1
    cdef void note_carrier(self, Execution execution) noexcept
    cdef void note_orphaned(self, bint is_orphaned) noexcept
    cdef bint hand_to_drain(self, Session session) except -1
    cdef int enter_block(self) noexcept
    cdef void leave_block(self, int depth) noexcept
    cdef bytes new_name(self, bytes prefix)
    cdef list lend_dead_cursors(self)


@cython.final
cdef class TransactionBlock(Block):
    cdef bytes begin
    cdef bytes opener  # `begin`, or the SAVEPOINT that took its place
    cdef object timeout
    cdef int depth  # 0 unless open
    cdef bint ends_borrow

    cdef int open(self) except -1
    cdef int mark_closed(self) except -1


cdef class Lease:
    cdef Lease main  # set only in the other face (`.aio` or `.sync`), which has no state but `blocking`
    cdef LeaseState state
    cdef bint is_lazy  # it has no connection now, and takes one when it needs to
    cdef bint is_passing  # it began as lazy, and has left nothing on a session, so it keeps none while it is idle
    cdef double max_staleness  # of its lazy reads; negative for the pool's
    cdef double last_held_at  # when it last had a connection. No read may miss what it did there
    cdef set held_cursors  # the names of those that a passing lease has open
    cdef bint has_lazy_transactions  # its caller has asked that reads inside a transaction be lazy too
    cdef unsigned int forks  # when it began
    cdef Ending ending
    cdef Guard guard  # protects `state`
    cdef Session session  # None before a lazy lease takes one, after the lease has ended, and after a loss
    cdef str gone  # why the session was lost
    cdef Owner owner  # None outside a pool
    cdef Slot slot
    cdef bint blocking
    cdef int swaps
    cdef double default_timeout, wait, since
    cdef Conversions conversions
    cdef Transaction transaction
    cdef Activity activity
    cdef list setup  # statements that run in front of the first statement
    cdef BorrowSettings settings
    cdef bint may_have_stored  # it may have committed work, other than by the COMMIT of a transaction block
    cdef object tracer  # if set, is given each request that has succeeded
    cdef Will will

    cdef Lease actual(self)
    cdef int note_sent(self, Request request) except -1
    cdef int move(self, LeaseState to) except -1
    cdef void attach(self, Slot slot) noexcept
    cdef void begin_borrow(self, Owner owner, bint blocking, double wait) noexcept
    cdef void forget_session(self) noexcept
    cdef bint has_ended(self) noexcept
    cdef int check_live(self) except -1
    cdef Session live_session(self)
    cdef bint is_inherited(self) noexcept
    cdef bint is_busy(self) noexcept
    cdef bint has_transaction(self) noexcept
    cdef double duration_of(self, timeout) except? -1
    cdef double deadline_of(self, timeout) except? -1
    cdef object enter(self, bint may_wait=*)
    cdef int note_ran(self) except -1
    cdef bint needs_no_session(self) noexcept
    cdef int leave(self) except -1
    cdef int end(self, Ending ending) except -1
    cdef int let_go(self) except -1
    cdef bint drain(self) except -1
    cdef int drop(self, str reason) except -1
    cdef object swap(self, double deadline, loop)
    cdef bint may_swap(self) noexcept
    cdef void set_activity(self, Activity activity) noexcept
    cdef void clear_activity(self, Activity activity) noexcept
    cdef double start_timing(self) noexcept
    cdef int report(self, Request request, double started, error) except -1


cdef bytes begin_sql(isolation, read_only, deferrable)
cdef TransactionBlock last_block(Lease lease, bytes begin, timeout)
cdef int check_face(bint blocking, bint used_blocking) except -1
cdef BorrowSettings settings_for(Owner owner, settings)
cdef object no_answer(str cause, str sqlstate, bint in_doubt)
cdef double staleness_of(given) except -2
