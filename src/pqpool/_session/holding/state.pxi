# What is known of a session, and the exchanges that it sends on its own account.

SESSION_TRANSITIONS = {
    SESSION_CLEAN: (SESSION_DIRTY, SESSION_TAINTED),
    SESSION_DIRTY: (SESSION_RESETTING, SESSION_CLEAN, SESSION_TAINTED),  # clean at once where there is no reset
    SESSION_RESETTING: (SESSION_CLEAN, SESSION_DIRTY, SESSION_TAINTED),  # a borrower does not wait for the answer
    SESSION_TAINTED: (),
}
cdef bytes SESSION_MOVES = moves_of(SESSION_TRANSITIONS)
cdef double AT_ONCE = 0.001
cdef str FUNCTIONS_CHANGED = survey.CHANGED
cdef double OWN_DEADLINE = 5.0  # for the answer to an exchange of ours, on an idle connection


cdef class Session:
    def __init__(self, Wire wire, PoolFacts facts, plan, Types types, writable, is_standby, double deadline):
        """Blocks. The session is whole and clean when this returns."""
        self.wire, self.facts, self.plan = wire, facts, plan
        self.types = self.first_types = types
        self.cache = StatementCache(facts.knowledge, facts.knowledge.capacity, plan.keeps_names)
        self.residue = Residue(plan)
        self.born, self.read_committed_at = now(), -INFINITY
        self.born_writable, self.is_standby = writable, is_standby
        self.has_plpgsql, self.plpgsql_is_public = plan.has_plpgsql, plan.plpgsql_is_public
        self.open(deadline)

    # How the session keeps its backend. A direct connection has one for life. held.pxi and unheld.pxi override these
    # methods for a pooler's backends.

    cdef int open(self, double deadline) except -1:
        """Builds the session's reset, and prepares it at the server."""
        if not self.plan.steps:
            return 0
        self.reset = Reset(self.plan, self.plan.restore if self.plan.wipes else (), b"pqpool_")
        return try_reset(self, deadline)

    cdef int queue_entry(self, Request request) except -1:
        """Queues the first commands of a request's exchange, which make sure that it runs in a clean session."""
        cdef Execution execution = request.execution
        if self.reset is None or execution.standing == WITHIN or execution.scope == LATER:
            return 0
        # The fence goes even behind a reset that is known to have run: if the backend is dying, it shows that nothing
        # else ran. A plain read can be sent again without that proof, and twins share one fence.
        is_due = (self.state != SESSION_CLEAN or execution.effect != NO_EFFECT) and execution.follows != TWINNED
        return self.reset.queue_fence(self.wire) if is_due else 0

    cdef bint needs_setup(self, Execution execution) noexcept:
        """Whether the borrow's own set-up statements (see `driver.set_up`) have to go in front of the execution."""
        return execution.standing == FIRST

    cdef int queue_opening(self, Request request) except -1:
        """Queues any commands that must come just before the statement and its guard."""
        return 0

    cdef int seal_request(self, Request request, bint busy) except -1:
        """Ends the request's exchange, and adds the reset if it is the borrow's last.

        `busy` says that other borrowers are active.
        """
        kind = request.statement.kind
        if not request.last or self.reset is None or (kind != QUERY and kind != COMMIT):
            return self.wire.seal()
        if self.state != SESSION_DIRTY:
            if self.has_drawn:
                queue_forgetting(self, request.execution)
            return self.wire.seal()
        # Under one Sync the reset costs each side one write less. But the caller then gets both answers together,
        # so it is only for a reset that is sure to be quick.
        if not busy or self.has_temp or self.reset.restore or self.residue.chores & DEALLOCATE:
            self.wire.seal()
            return queue_reset(self, False)
        if kind != COMMIT or request.execution.scope != LATER:
            self.reset.queue_begin(self.wire, TRAILING)
            self.reset.queue_commit(self.wire, TRAILING)
        add_reset(self, request.execution, False)
        return self.wire.seal()

    cdef int send_script(self, Request request) except -1:
        return self.wire.send_script(request.execution, in_front_of_script(self, request), request.statement, ())

    cdef bint can_fail_outside_a_block(self) noexcept:
        """Whether the session keeps its backend when a command fails outside a transaction block."""
        return True

    cdef bint has_backend(self) noexcept:
        """Whether the session has a backend yet. A script needs one, as no claim can be sent with it."""
        return True

    cdef bint may_follow(self, Request previous, Request following, bint in_transaction) except -1:
        """Whether `following` reaches the same backend if it is sent before the outcome of `previous` is known."""
        return True

    cdef bint may_share_sync(self, Request request) noexcept:
        """Whether the request can be given a transaction block of its own in a pipeline."""
        return request.statement.kind == QUERY

    cdef bint may_stay(self) noexcept:
        """Whether the next borrower may send while answers are due, which keeps a pooler from taking the backend."""
        return True

    cdef tuple end_transaction_with(self, tuple statements):
        """Notes that our `statements` may end the borrower's transaction but not the borrow. Returns what to send."""
        return statements

    cdef int seal_own(self, tuple statements) except -1:
        """Ends the exchange that carries our `statements`."""
        return self.wire.seal()

    cdef bint leave_backend(self) noexcept:
        """Called at the end of a borrow. True if a rollback has to be sent."""
        return self.in_transaction()

    cdef int rest(self) except -1:
        """Called between two calls of a borrow."""
        return 0

    cdef int rest_after_drain(self) except -1:
        """Called in place of `rest` on the drain's thread. It must leave no answer due."""
        return 0

    cdef bint leaves_unread(self, Request request) noexcept:
        """Whether a pooler would take the backend before we have read the answer of that plain request."""
        return False

    cdef bint lingers(self) noexcept:
        """Whether a plain borrow's block is, or may be, still open behind a pooler."""
        return False

    cdef int lift_hold(self) except -1:
        """Ends any transaction of ours before a wait for notifications, which come only outside transactions."""
        return 0

    cdef bint may_have_leftovers(self) noexcept:
        """Whether other clients may have left statements under the names that a borrower's PREPARE wants."""
        return False

    cdef void note_deallocated(self) noexcept:
        pass

    # State

    @property
    def closed(self):
        return self.wire.is_lost() or self.wire.is_inherited()

    cdef int move(self, SessionState to) except -1:
        if to != self.state and self.state != SESSION_TAINTED:
            check_move(SESSION_MOVES, self.state, to)
            self.state = to
        return 0

    cdef int mark_tainted(self, str why) except -1:
        self.taint = self.taint or why
        return self.move(SESSION_TAINTED)

    cdef Status status(self) noexcept:
        """The transaction status that our own unanswered commands will leave; or else the one the server reported."""
        cdef Drain drain = self.drain
        if drain is not None:
            return drain.status
        return self.expected_status if self.wire.settlings < self.expected_until else self.wire.status

    cdef void expect(self, Status status) noexcept:
        """Notes the transaction status that a command which has just been queued will leave."""
        self.expected_status = status
        self.expected_until = self.wire.settlings + 1

    cdef bint in_transaction(self) noexcept:
        return self.status() != NO_TRANSACTION

    cdef bint wipes(self) noexcept:
        """Whether a reset clears all session state."""
        return self.reset is not None and self.reset.unlock_step >= 0

    cdef str fault(self):
        """Why the session cannot take another call, as the statistics name it; None if it can."""
        if self.wire.is_lost():
            return "lost"
        if self.wire.calls or self.wire.open_cancels or not self.wire.is_ready():
            return "cancelled"
        if self.state != SESSION_TAINTED:
            return None
        return "functions_changed" if self.taint is FUNCTIONS_CHANGED else "reset_failed"

    cdef str cause(self):
        """The fault in words, unless it is only that a call is unanswered."""
        return self.wire.cause or self.wire.interruption or self.taint

    cdef str retirement(self):
        """Why the session must be replaced once its current borrower is done; None if it need not be."""
        if not self.cache.can_evict and len(self.cache.evicted) >= max(1, self.cache.statements.capacity):
            return "evictions"
        return "huge_value" if self.wire.carried_huge else None

    cdef bint can_be_shared(self) except -1:
        """Whether plain reads can go out now, one behind another."""
        cdef Wire wire = self.wire
        if self.facts.cannot_share or not wire.speaks_utf8() or wire.socket_failed:
            return False
        return wire.is_settled() or wire.tail is self.resetting or wire.tail is self.unawaited

    cdef bint is_unspoilt(self) noexcept:
        """Whether more reads may share the session: nothing has happened that needs it to be given back first."""
        cdef bint is_clean = self.state == SESSION_CLEAN or self.state == SESSION_RESETTING
        return is_clean and self.wire.is_ready() and self.retirement() is None and self.may_stay()

    cdef bint must_settle(self, Request request) except -1:
        """Whether the unanswered exchanges must be read before this one can be sent."""
        if self.wire.is_settled():
            return False
        if not self.may_stay() or request.shape == SIMPLE or not self.wire.speaks_utf8():
            return True
        return self.wire.tail is not self.resetting and self.wire.tail is not self.unawaited

    # Draining

    cdef bint start_drain(self, bint in_transaction, Execution carrier) except -1:
        """Starts a drain for a session that has a fault. False if the fault is worse than an abandoned call."""
        if self.state == SESSION_TAINTED or not self.wire.may_be_kept():
            return False
        self.wire.abandon(None)
        self.drain = Drain(self, in_transaction, carrier)
        self.drain.start()
        return True

    cdef int reap_drain(self) except -1:
        """Takes the wire back from a drain that is over. The session is then fit for use, or has a fault for good."""
        if self.drain is not None and self.drain.state == DRAIN_OVER:
            self.drain = None
            self.wire.resume()
        return 0

    cdef bint is_draining(self) noexcept:
        return self.drain is not None

    cdef bint drain_after_borrow(self) except -1:
        """Starts a drain at give-back if one is needed. True if the pool has to wait for a drain."""
        self.reap_drain()
        if self.is_draining() or (self.fault() is not None and self.start_drain(False, None)):
            self.drain.is_given_back = True
        return self.drain is not None

    cdef bint defer_rollback(self, tuple rollback, Status status) except -1:
        """Hands the rollback to a running drain. False if there is none, and the caller must send it."""
        cdef bint is_deferred = self.is_draining() and self.drain.defer(rollback, status)
        if not is_deferred:
            self.reap_drain()
        return is_deferred

    cdef object wait_for_drain(self, double deadline, loop):
        """An awaitable that ends when no drain is running, or the deadline has passed."""
        return io.NO_WAIT if self.drain is None else self.drain.wait(deadline, loop)

    cdef bint is_running(self) except -1:
        """Whether closing it has to wait for the server."""
        return self.is_draining() or self.wire.is_running()

    def stop_and_close(self, is_counted=None):
        """Waits for any drain, stops what is still running, and closes the connection. Blocks."""
        self.wait_for_drain(INFINITY, None)  # which has deadlines of its own
        self.reap_drain()
        stop_and_close(self.wire, is_counted)

    # Exchanges of our own

    cdef SessionExchange open_own(self):
        cdef SessionExchange exchange = new_exchange(self)
        self.cache.covered.clear()  # our commands may release the locks that earlier checks rest on
        self.wire.open(exchange)
        return exchange

    cdef SessionExchange send_own(self, statements, Role role=CLEANING):
        """Sends our own statements, whose answer nobody has to wait for. By default, an error taints the session."""
        cdef SessionExchange exchange = self.open_own()
        for sql in self.end_transaction_with(tuple(statements)):
            self.wire.queue_sql(sql, role)
        self.seal_own(tuple(statements))
        self.wire.flush()
        return exchange

    cdef int queue_rollback(self, tuple statements) except -1:
        self.unawaited = self.open_own()
        for sql in statements:
            self.wire.queue_sql(sql, CLEANING)
        self.expect(NO_TRANSACTION)
        return self.wire.seal()

    cdef int roll_back_soon(self) except -1:
        """Queues a rollback, and writes it on the loop's next turn. A give-back often follows, and shares the write."""
        self.queue_rollback(self.end_transaction_with(ROLL_BACK))
        return 0 if self.wire.write_soon() else self.wire.flush()

    cdef int close_cursor(self, bytes name) except -1:
        """Closes a cursor inside a savepoint, which absorbs the error if a rollback has closed the cursor already.

        Rolling back to the savepoint does not open the cursor again.
        """
        self.send_own((b"savepoint pqpool_close", b"close " + name), OPTIONAL)
        self.send_own((b"rollback to pqpool_close", b"release pqpool_close"))
        return 0

    cdef void note_lent(self, double moment) noexcept:
        self.was_awaited = moment - self.given_back_at < AT_ONCE
        self.first_statement = None

    cdef void expect_settings(self, BorrowSettings settings) noexcept:
        """Sets the borrow's settings. Every borrower must call this, even with None, or it could get the last one's."""
        self.settings = self.borrow_settings = settings
        self.search_path = None if settings is None else settings.search_path
        self.has_own_planning = settings is not None and settings.shape_plans
        self.has_unknown_settings = False
        self.residue.start_borrow()

    async def check(self, bint for_writes, double deadline, loop):
        """Asks the server whether this session still serves. Returns why not, or None."""
        cdef SessionExchange ping = None
        await self.wire.settle(deadline, loop)
        if self.fault() is None and self.wire.is_settled():
            # A connection that has only just reached a read-only server would be replaced by another like it.
            for_writes &= self.facts.servers.wants_primary and (self.born_writable or now() - self.born > 1)
            ping = self.send_own((plans.IS_READ_ONLY.encode() if for_writes else b"",), MAIN)
            await self.wire.wait(ping, deadline, loop)
        if self.fault() is not None or ping is None or not ping.is_done():
            return self.fault() or "ping_failed"
        ping.describe(self.types, None)
        return "read_only" if ping.read(FIRST_VALUE, None) else None

    # Learning from the answers

    cdef int learn(self, SessionExchange finished) except -1:
        if finished.cleaning_failed() and is_cancelled_reset(self, finished):
            if finished.turns_fence:
                self.reset.turn_fence()  # back to the one that still stands
        elif finished.cleaning_failed():
            taint_by_reset(self, finished)
        if finished.probe(TEMP_SCHEMA) != NOT_PROBED:
            self.has_temp = finished.probe(TEMP_SCHEMA) != 0
        self.residue.learn(finished)
        if finished is self.forgetting:
            self.forgetting, self.has_drawn = None, self.has_drawn or finished.error != NULL
        if finished.deallocated_all():
            self.lose_prepared()
        if finished.resets and finished.error == NULL and (self.reset is None or self.reset.unlistens):
            self.wire.drop_notifications()
        if finished is self.resetting:
            self.resetting = None
            if self.state == SESSION_RESETTING:  # the server skips a reset behind a caller's error
                self.move(SESSION_CLEAN if finished.error == NULL else SESSION_DIRTY)
        return learn_from_call(self, <Execution>finished) if type(finished) is Execution else 0

    cdef int lose_prepared(self) except -1:
        if self.reset is not None:
            self.reset.forget_prepared()
        return self.cache.forget_all()
