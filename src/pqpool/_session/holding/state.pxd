cpdef enum SessionState:
    SESSION_CLEAN, SESSION_DIRTY, SESSION_RESETTING, SESSION_TAINTED


cdef class Session:
    cdef readonly Wire wire
    cdef public object address  # the server's host and port, and the database
    cdef SessionState state
    cdef Statement first_statement  # of the current borrow, for the warning about a long one
    cdef str taint  # why it cannot be trusted to be clean
    cdef PoolFacts facts
    cdef object plan
    cdef Types first_types  # the built-in ones, and those with a codec
    cdef Types types  # `first_types`, and the types that have been looked up and cannot change
    cdef StatementCache cache
    cdef Reset reset  # None if nothing is to be cleaned
    cdef SessionExchange resetting  # the exchange with the reset, while it is unanswered
    cdef SessionExchange unawaited  # the latest exchange of ours that no borrower has to wait for
    cdef SessionExchange forgetting  # the exchange that ends with `discard sequences`, while it is unanswered
    cdef Residue residue
    cdef BorrowSettings settings  # the borrow's settings while they have yet to be sent; else None
    cdef str search_path  # as the borrow's settings, or a later statement, have set it
    cdef BorrowSettings borrow_settings  # the borrow's settings, whether or not they are in force
    cdef bint has_own_planning  # the borrow has changed a planner setting, so it may not use or leave a cached plan
    cdef bint has_unknown_settings  # a statement of the borrow may have made some
    cdef bint has_plpgsql, plpgsql_is_public
    cdef double answered_at  # when the latest call was answered
    cdef bint has_written  # the borrow has run more than plain reads
    cdef bint has_drawn  # a plain write may have left values for currval and lastval
    cdef int rechecks  # in the current transaction
    cdef double read_committed_at  # when READ COMMITTED was last seen to be the default isolation level
    cdef readonly bint is_standby
    cdef bint has_temp  # the backend has a temporary schema, which it then keeps for life
    cdef Status expected_status  # the transaction status that our own unanswered commands will leave
    cdef unsigned long expected_until  # that expectation ends when `wire.settlings` reaches this
    cdef double born, given_back_at
    cdef bint was_awaited  # its borrower came just after the one before had left
    cdef bint born_writable
    cdef Drain drain  # set until `reap_drain` has seen it end

    # How the backend is held: held.pxi and unheld.pxi in holding/ override these
    cdef int open(self, double deadline) except -1
    cdef int queue_entry(self, Request request) except -1
    cdef bint needs_setup(self, Execution execution) noexcept
    cdef int queue_opening(self, Request request) except -1
    cdef int seal_request(self, Request request, bint busy) except -1
    cdef int send_script(self, Request request) except -1
    cdef bint can_fail_outside_a_block(self) noexcept
    cdef bint has_backend(self) noexcept
    cdef bint may_follow(self, Request previous, Request following, bint in_transaction) except -1
    cdef bint may_share_sync(self, Request request) noexcept
    cdef bint may_stay(self) noexcept
    cdef tuple end_transaction_with(self, tuple statements)
    cdef int seal_own(self, tuple statements) except -1
    cdef bint leave_backend(self) noexcept
    cdef int rest(self) except -1
    cdef int rest_after_drain(self) except -1
    cdef bint leaves_unread(self, Request request) noexcept
    cdef bint lingers(self) noexcept
    cdef int lift_hold(self) except -1
    cdef bint may_have_leftovers(self) noexcept
    cdef void note_deallocated(self) noexcept

    cdef int move(self, SessionState to) except -1
    cdef int mark_tainted(self, str why) except -1
    cdef Status status(self) noexcept
    cdef void expect(self, Status status) noexcept
    cdef bint in_transaction(self) noexcept
    cdef bint wipes(self) noexcept
    cdef str fault(self)
    cdef str cause(self)
    cdef str retirement(self)
    cdef bint start_drain(self, bint in_transaction, Execution carrier) except -1
    cdef int reap_drain(self) except -1
    cdef bint is_draining(self) noexcept
    cdef bint is_running(self) except -1
    cdef bint drain_after_borrow(self) except -1
    cdef bint defer_rollback(self, tuple rollback, Status status) except -1
    cdef object wait_for_drain(self, double deadline, loop)
    cdef bint can_be_shared(self) except -1
    cdef bint is_unspoilt(self) noexcept
    cdef bint must_settle(self, Request request) except -1
    cdef SessionExchange open_own(self)
    cdef SessionExchange send_own(self, statements, Role role=*)
    cdef int queue_rollback(self, tuple statements) except -1
    cdef int roll_back_soon(self) except -1
    cdef int close_cursor(self, bytes name) except -1
    cdef void note_lent(self, double moment) noexcept
    cdef void expect_settings(self, BorrowSettings settings) noexcept
    cdef int learn(self, SessionExchange finished) except -1
    cdef int lose_prepared(self) except -1
