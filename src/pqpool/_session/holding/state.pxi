# What is known of a session, and the exchanges that it sends on its own account.

SESSION_TRANSITIONS = {
    SESSION_CLEAN: (SESSION_DIRTY, SESSION_TAINTED),
    SESSION_DIRTY: (SESSION_RESETTING, SESSION_CLEAN, SESSION_TAINTED),  # clean at once where there is no reset
    SESSION_RESETTING: (SESSION_CLEAN, SESSION_DIRTY, SESSION_TAINTED),  # a borrower does not wait for the answer
    SESSION_TAINTED: (),
}
cdef bytes SESSION_MOVES = moves_of(SESSION_TRANSITIONS)
cdef double FUNCTIONS_A_SECOND = 500  # at most, whose versions are read to see whether any has changed
cdef double AT_ONCE = 0.001
cdef double OWN_DEADLINE = 5.0  # for the answer to an exchange of ours, on an idle connection


@cython.final
cdef class PoolFacts:
    """What one connection learns on behalf of all in its pool."""

    def __cinit__(self):
        self.knowledge = Knowledge()
        self.others_settings = {}


cdef class Session:
    def __init__(self, Wire wire, PoolFacts facts, plan, Types types, writable, double deadline):
        """Blocks. The session is whole and clean when this returns."""
        self.wire, self.facts, self.plan = wire, facts, plan
        self.types = self.first_types = types
        self.cache = StatementCache(facts.knowledge, facts.knowledge.capacity, plan.keeps_names)
        self.leftovers = Leftovers(facts)
        self.born = now()
        self.born_writable = writable
        self.open(deadline)

    cdef int try_reset(self, double deadline) except -1:
        """Prepares it, and once for the pool runs it: one that always fails would cost a connection for each borrow."""
        cdef SessionExchange trial = self.open_own()
        trial.suspicion = EXPECTED
        self.reset.queue_prepare(self.wire)
        if not self.facts.reset_works:
            if self.reset.stash is not None:
                self.reset.queue(self.wire, False, False, True)
            self.reset.queue(self.wire, self.wipes() and self.facts.hidden_prepares, True)
        self.wire.seal()
        self.wire.wait(trial, deadline, None)
        if not trial.is_done():
            raise unanswered(self.wire)
        error = trial.exception()
        if error is not None:
            error.args = (f"the reset, which follows every borrow and repeats `setup`, cannot run: {error}",)
            raise error
        self.facts.reset_works = True
        return 0

    # How the backend is held. The defaults are for one that is ours for life.

    cdef int open(self, double deadline) except -1:
        """Makes the reset."""
        return 0

    cdef int queue_entry(self, Request request) except -1:
        """The first commands of a request's exchange, which see to it that it runs in the right session."""
        return 0

    cdef bint needs_setup(self, Execution execution) noexcept:
        """Whether the borrow's own set-up has to go in front of it."""
        return execution.standing == FIRST

    cdef int queue_opening(self, Request request) except -1:
        """The last commands before the statement and its guards."""
        return 0

    cdef int seal_request(self, Request request, bint busy) except -1:
        """Ends the exchange. The reset may ride with a borrow's last; `busy` says that other borrowers are active."""
        return self.wire.seal()

    cdef int send_script(self, Request request) except -1:
        return self.wire.send_script(request.execution, [], request.statement, ())

    cdef bint can_fail_outside_a_block(self) noexcept:
        """And keep the backend."""
        return True

    cdef bint has_backend(self) noexcept:
        """Whether a script can go out, which nothing else can ride with."""
        return True

    cdef bint may_follow(self, Request previous, Request following, bint in_transaction) except -1:
        """Whether a request reaches the same backend, if it is sent before the outcome of the one before is known."""
        return True

    cdef bint may_share_sync(self, Request request) noexcept:
        """Whether it can be given a transaction block of its own in a pipeline."""
        return request.statement.kind == QUERY

    cdef bint may_stay(self) noexcept:
        """Whether another borrower may send before the backend has had a rest."""
        return True

    cdef tuple ending(self, tuple statements):
        """What to send for statements of ours, which may end the borrower's transaction but not the borrow."""
        return statements

    cdef int seal_own(self, tuple statements) except -1:
        """Ends the exchange of such statements."""
        return self.wire.seal()

    cdef bint leave_backend(self) noexcept:
        """At the end of a borrow. True if that takes a rollback."""
        return self.in_transaction()

    cdef int rest(self) except -1:
        """Between two calls of a borrow."""
        return 0

    cdef int rest_after_drain(self) except -1:
        """Likewise, on the drain's thread. It leaves the wire settled."""
        return 0

    cdef bint is_holding(self) noexcept:
        """Whether a transaction of ours is open, which `status` hides."""
        return False

    cdef int lift_hold(self) except -1:
        """Before a wait for notifications, which come only outside transactions."""
        return 0

    cdef str free_names(self, frozenset names):
        """Sees to it that no leftover has one of these names. Returns SQL if that must be run first."""
        return self.plan.deallocate(names)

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
        """Of the transaction: as our own unanswered commands will leave it, or else as the server has reported it."""
        cdef Drain drain = self.drain
        if drain is not None:
            return drain.status
        return self.expected_status if self.wire.settlings < self.expected_until else self.wire.status

    cdef void expect(self, Status status) noexcept:
        """For a command that has just been queued."""
        self.expected_status = status
        self.expected_until = self.wire.settlings + 1

    cdef bint in_transaction(self) noexcept:
        return self.status() != NO_TRANSACTION

    cdef bint wipes(self) noexcept:
        """Whether a reset clears all session state."""
        return self.reset is not None and self.reset.unlock_step >= 0

    cdef str fault(self):
        """Why this cannot take another call, as the statistics name it; None if it can."""
        if self.wire.is_lost():
            return "lost"
        if self.wire.calls or self.wire.open_cancels or not self.wire.is_ready():
            return "cancelled"
        return "reset_failed" if self.state == SESSION_TAINTED else None

    cdef str cause(self):
        """The fault in words, unless it is only that a call is unanswered."""
        return self.wire.cause or self.wire.interruption or self.taint

    cdef str retirement(self):
        """Why this can go on serving its borrower, but no other."""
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
        """Whether nothing has happened that has to be dealt with at give-back."""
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
        """For a session with a fault. False unless that is only an abandoned call, which it may outlive."""
        if self.state == SESSION_TAINTED or not self.wire.may_be_kept():
            return False
        self.wire.abandon(None)
        self.drain = Drain(self, in_transaction, carrier)
        self.drain.start()
        return True

    cdef bint is_draining(self) except -1:
        """Collects a drain that is over. After that the session is fit for use, or has a fault for good."""
        if self.drain is not None and self.drain.state == DRAIN_OVER:
            self.drain = None
            self.wire.resume()
        return self.drain is not None

    cdef bint drain_after_borrow(self) except -1:
        """At give-back. True if it has to be waited for."""
        if self.is_draining() or (self.fault() is not None and self.start_drain(False, None)):
            self.drain.is_given_back = True
        return self.drain is not None

    cdef bint defer_rollback(self, tuple rollback, Status status) except -1:
        """True if a drain will see to it."""
        return self.is_draining() and (self.drain.defer(rollback, status) or self.is_draining())

    cdef object wait_for_drain(self, double deadline, loop):
        """An awaitable that ends when there is none, or the deadline has passed."""
        return io.NO_WAIT if self.drain is None else self.drain.wait(deadline, loop)

    cdef bint is_running(self) except -1:
        """Whether closing it has to wait for the server."""
        return self.is_draining() or self.wire.is_running()

    def stop_and_close(self, is_counted=None):
        """Blocks."""
        self.wait_for_drain(INFINITY, None)  # which has deadlines of its own
        self.is_draining()
        stop_and_close(self.wire, is_counted)

    # Exchanges of our own

    cdef SessionExchange open_own(self):
        cdef SessionExchange exchange = SessionExchange.__new__(SessionExchange)
        exchange.session = self
        self.cache.covered.clear()  # it may free locks
        self.wire.open(exchange)
        return exchange

    cdef SessionExchange send_own(self, statements, Role role=CLEANING):
        """Nobody has to wait for the answer. By default, an error taints the session."""
        cdef SessionExchange exchange = self.open_own()
        for sql in self.ending(tuple(statements)):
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
        """For a caller that does not wait. A give-back often follows at once, whose reset can share the write."""
        self.queue_rollback(self.ending(ROLL_BACK))
        return 0 if self.wire.write_soon() else self.wire.flush()

    cdef int close_cursor(self, bytes name) except -1:
        """A rollback may have closed it already, so a savepoint takes the error. Closing is not undone with that."""
        self.send_own((b"savepoint pqpool_close", b"close " + name), OPTIONAL)
        self.send_own((b"rollback to pqpool_close", b"release pqpool_close"))
        return 0

    cdef int note_statement(self, Request request) except -1:
        """For one that may change the session."""
        cdef Execution execution = request.execution
        cdef bint is_first_run = execution.entry is None or not execution.entry.used_before
        cdef str digest = self.facts.functions_digest
        self.leftovers.note(request.statement, is_first_run)
        # A new call may be of a new function.
        if is_first_run and request.statement.calls and digest and atoll(digest.encode()) < FUNCTIONS_A_SECOND:
            self.facts.watch_due_at = 0
        self.has_own_planning |= request.statement.sets_planning and self.wipes()
        if request.statement.sets_path:
            self.search_path = f"{request.statement.text} {request.rows!r}"
        return 0

    cdef bint must_watch_functions(self) noexcept:
        cdef PoolFacts facts = self.facts
        is_due = now() >= facts.watch_due_at or self.watching is not None  # whose answer may call for it
        return is_due and facts.functions_digest is not None and not facts.functions_changed

    cdef bint must_deallocate(self) noexcept:
        # What an unanswered reset finds may show that every one has to look.
        cdef bint undecided = self.resetting is not None and self.resetting.suspicion == SUSPECTED
        return self.wipes() and (undecided or self.leftovers.need_check())

    cdef int add_reset(self, SessionExchange exchange, bint fenced) except -1:
        """Makes the reset a part of the exchange that is being built."""
        cdef bint deallocate = self.must_deallocate()
        exchange.resets = True
        exchange.suspicion = self.leftovers.end_borrow(deallocate or not self.wipes())
        if self.reset is not None:
            exchange.repeatable_before = self.reset.queue(self.wire, deallocate, fenced)
            exchange.turns_fence = fenced
        self.resetting = exchange
        self.settings = self.borrow_settings  # the statement in front may yet be sent again
        return self.move(SESSION_RESETTING)

    cdef int queue_reset(self, bint roll_back) except -1:
        cdef SessionExchange exchange
        cdef str digest = self.facts.functions_digest
        if digest is not None and self.must_watch_functions():
            exchange = self.open_own()
            exchange.watches = True
            if now() >= self.facts.watch_due_at:
                self.facts.watch_due_at = now() + max(1.0, atoll(digest.encode()) / FUNCTIONS_A_SECOND)
                self.watching = exchange
            # The borrower's defaults still hold, and under DEFERRABLE the query could wait for ever.
            for sql in ROLL_BACK * roll_back + (b"begin isolation level read committed",):
                self.wire.queue_sql(sql, OPTIONAL)
            self.wire.queue_sql(functions.DIGEST.encode(), OPTIONAL, CATALOG)
            self.wire.queue_sql(functions.discard_unless(digest).encode(), OPTIONAL)
            self.wire.seal()
            roll_back = True
        exchange = self.open_own()
        if roll_back:
            self.wire.queue_sql(b"rollback", CLEANING)
        self.add_reset(exchange, True)
        self.expect(NO_TRANSACTION)
        return self.wire.seal()

    cdef void note_lent(self, double moment) noexcept:
        self.was_awaited = moment - self.given_back_at < AT_ONCE

    cdef void expect_settings(self, BorrowSettings settings) noexcept:
        """Every borrower says this before it sends, even if it has none: the last one's may still be due."""
        self.settings = self.borrow_settings = settings
        self.search_path = None if settings is None else settings.search_path
        self.has_own_planning = settings is not None and settings.shape_plans

    cdef int queue_ending(self) except -1:
        """What ends a borrow: a rollback if a transaction is open, and the reset unless only plain reads have run."""
        cdef bint roll_back = self.leave_backend()
        if self.state == SESSION_DIRTY and not roll_back and self.reset is None:
            return self.move(SESSION_CLEAN)
        if self.state != SESSION_DIRTY and not roll_back:
            return 0
        self.wire.take_back_sync()  # of `roll_back_soon`
        return self.queue_reset(roll_back) if self.state == SESSION_DIRTY else self.queue_rollback(ROLL_BACK)

    cdef int reset_if_used(self) except -1:
        """It does not wait."""
        self.queue_ending()
        return self.wire.flush() if self.wire.owes_sync else 0

    cdef bint hold_back_rollback(self) except -1:
        """At give-back, in place of `reset_if_used`. True if a rollback that frees only the locks of plain reads is
        left for the next borrower's write. That is only where this borrower came at once, as the next then will.
        """
        self.given_back_at = now()
        self.queue_ending()
        if self.wire.owes_sync and self.state == SESSION_CLEAN and self.was_awaited and self.may_stay():
            self.wire.holds_back = True
        elif self.wire.owes_sync:
            self.wire.flush()
        return self.wire.holds_back

    cdef int tend(self, double idle_since) except -1:
        """Looks after a session that was idle a moment ago, and may have been lent since."""
        cdef Wire wire = self.wire
        if not wire.tend():
            return 0
        guard_enter(&wire.guard)
        try:
            if wire.held or self.state == SESSION_DIRTY or self.in_transaction() or self.fault() is not None:
                return 0
            if not wire.is_settled():
                if now() - max(idle_since, self.leftovers.checked_at) > OWN_DEADLINE:
                    self.mark_tainted("the server did not answer it")
            elif self.leftovers.is_overdue() and self.reset.has_fence and now() - idle_since > LEFTOVERS_INTERVAL / 4:
                self.leftovers.mark_checked(True)
                self.unawaited = self.open_own()
                self.reset.queue_deallocate(wire, OPTIONAL)
                wire.seal()
                wire.flush()
        finally:
            guard_leave(&wire.guard)
        return 0

    async def check(self, bint for_writes, double deadline, loop):
        """Asks the server whether this session still serves. Returns why not, or None."""
        cdef SessionExchange ping = None
        await self.wire.settle(deadline, loop)
        if self.fault() is None and self.wire.is_settled():
            # A connection that has only just reached a read-only server would be replaced by another like it.
            for_writes &= self.facts.wants_primary and (self.born_writable or now() - self.born > 1)
            ping = self.send_own((plans.IS_READ_ONLY.encode() if for_writes else b"",), MAIN)
            await self.wire.wait(ping, deadline, loop)
        if self.fault() is not None or ping is None or not ping.is_done():
            return self.fault() or "ping_failed"
        ping.describe(self.types, None)
        return "read_only" if ping.read(FIRST_VALUE, None) else None

    # Learning from the answers

    cdef int learn(self, SessionExchange finished) except -1:
        if finished.cleaning_failed() and self.is_cancelled_reset(finished):
            if finished.turns_fence:
                self.reset.turn_fence()  # back to the one that still stands
        elif finished.cleaning_failed():
            self.mark_tainted(finished.error_message())
        if finished.probe(TEMP_SCHEMA) != NOT_PROBED:
            self.has_temp = finished.probe(TEMP_SCHEMA) != 0
        if finished.watches and finished.catalog_answer not in (None, self.facts.functions_digest):
            self.facts.functions_changed = True
        if finished is self.watching:
            self.watching = None
        self.leftovers.learn(finished, finished.suspicion)
        if finished.deallocated_all():
            self.lose_prepared()
        if finished.resets and finished.error == NULL and (self.reset is None or self.reset.unlistens):
            self.wire.drop_notifications()
        if finished is self.resetting:
            self.resetting = None
            if self.state == SESSION_RESETTING:  # the server skips a reset behind a caller's error
                self.move(SESSION_CLEAN if finished.error == NULL else SESSION_DIRTY)
        return learn_from_call(self, <Execution>finished) if type(finished) is Execution else 0

    cdef bint is_cancelled_reset(self, SessionExchange failed) except -1:
        """Whether our cancel has hit the reset that rode behind its statement, so that it can simply run again."""
        if failed is not self.resetting or self.state != SESSION_RESETTING or self.wire.state != WIRE_DRAINING:
            return False
        is_in_reset = failed.failed_position < failed.repeatable_before and (failed.has_started() or not failed.is_call)
        return is_in_reset and failed.sqlstate() == "57014"

    cdef int lose_prepared(self) except -1:
        if self.reset is not None:
            self.reset.forget_prepared()
        return self.cache.forget_all()
