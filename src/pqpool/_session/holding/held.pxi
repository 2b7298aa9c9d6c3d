# A pool's session behind a pooler. The pooler may give the backend to another client at any Sync outside a transaction.
#
# A borrow's first exchange *claims* whichever backend it lands on: it resets it, and marks it with a setting. From then
# on each exchange ends inside a transaction. If the borrower has none, we leave an empty one open, the *hold*:
#
#     rollback; begin; <statement>; commit and chain; Sync
#
# A statement that fails leaves its own block open, which then serves as the hold. But a failure in a commit, or outside
# any block as with VACUUM, ends with no transaction, and other clients would get the backend with the borrower's state.
# A pooler keeps a backend for as long as an answer is due. So if there is such state, a second exchange goes in the
# same write, and *backs up* the first:
#
#     rollback; begin; Sync        or, at the borrow's end:  rollback; <reset>; Sync
#
# A borrow that is only one plain statement is *final*: it lets the backend go at its Sync, so that the pooler never
# waits for us to read an answer. It runs tentatively, in a block. If it or its recheck fails, that block is a hold, in
# which the backend *lingers* until we have reset it:
#
#     <claim>; begin; <statement>; <recheck>; commit; Sync
#
# Under an old snapshot no run is tentative, so there a statement with a recheck always lingers, by `commit and chain`.
#
# Nothing can be sent behind a script. So a script runs inside the hold, and a request of its own commits it; see
# _client/scripts.pxi. If the backend is let go all the same, as when a standby refuses a BEGIN, the next exchange
# checks the mark first, and fails if it is on another backend.

cdef bytes CHAIN = b"commit and chain"
# Well-formed statements that end the borrower's transaction even if they fail. A misspelt one would leave it open.
cdef object IS_SOUND_COMMIT = re.compile(
    r"((commit|end)( +(work|transaction))?( +and( +no)? +chain)?|prepare +transaction *\?)[ ;]*", re.IGNORECASE
).fullmatch
cdef object BEGINS = re.compile("begin|start", re.IGNORECASE).match
cdef double LONGEST_STAY = 0.02  # seconds that back-to-back borrowers keep one backend; other clients may be waiting
cdef str BACKEND_LOST = "the pooler gave this borrow's backend to another client, after an error let it go"


cdef int steer_to_primary(Wire wire) except -1:
    """Ends an exchange that may open a transaction with a Parse of BEGIN, so that PgCat sends it to the primary.

    PgCat chooses the server by the last Parse before the Sync. After a SELECT it would give the whole transaction to a
    replica.
    """
    return wire.queue_parse(b"", b"begin", TRAILING) if wire.status == NO_TRANSACTION else 0


cdef bint stays_in_transaction(Request previous, Request following) noexcept:
    return not (previous.statement.controls_transaction or following.statement.controls_transaction)


cdef bint is_outside(Execution execution) except -1:
    """Whether the caller has no transaction open, neither before nor after the execution."""
    if execution.scope == CONTROL:
        return not BEGINS(execution.statement.without_literals)
    return execution.scope == AUTOCOMMIT


cdef class HeldSession(Session):
    cdef bint keeps_names  # the pooler keeps each client's prepared statements
    cdef bint is_claimed, has_hold, script_began_in_hold
    cdef bint has_deallocated  # what other clients' PREPARE has left on the claimed backend
    cdef bint is_lifted  # the server's transaction timeouts are turned off for the hold
    cdef bint is_plain_hold  # the hold follows a plain statement in autocommit, so it has the default isolation
    cdef bint chains  # the request being queued ends the hold and begins its own block in one command
    cdef tuple lifts, all_lifts, restore, restore_locally
    cdef bint restores_for_session  # the pool's settings cannot be made local to one transaction
    cdef dict in_force  # the settings that each claim restores
    cdef str mark  # what identifies the claimed backend; None while it has yet to be set
    cdef double stay_began
    cdef int resets_made

    cdef int open(self, double deadline) except -1:
        self.lifts, self.restore_locally = encoded(self.plan.lifts), encoded(self.plan.restore_locally)
        self.restore = encoded(["begin", *self.plan.restore, "commit"] if self.plan.restore else ())
        self.in_force = self.plan.settings
        self.all_lifts = encoded(self.plan.all_lifts)
        self.restores_for_session = not self.plan.can_restore_locally
        self.keeps_names = self.plan.keeps_names
        if self.restores_for_session or not self.keeps_names:
            self.facts.note_unshareable()
        self.lose_prepared()
        return try_reset(self, deadline) if self.reset is not None and not self.facts.reset_works else 0

    cdef int lose_prepared(self) except -1:
        if self.plan.steps:  # the reset gets new names, as a pooler hangs up on a Parse of a name that it knows
            self.resets_made += 1
            prefix = b"pqpool_%d_" % self.resets_made if self.plan.keeps_names else None
            self.reset = Reset(self.plan, (), prefix)
        return self.cache.forget_all()

    cdef Status status(self) noexcept:
        return NO_TRANSACTION if self.has_hold and self.drain is None else Session.status(self)

    cdef str cause(self):
        return BACKEND_LOST if self.taint is not None and plans.NOT_MARKED in self.taint else Session.cause(self)

    # What goes in front of a statement

    cdef int queue_entry(self, Request request) except -1:
        cdef Execution execution = request.execution
        # AND CHAIN keeps the isolation level and the like, which only plain statements are sure to have left alone.
        self.chains = self.has_hold and self.is_plain_hold and self.is_wrapped(request)
        self.chains &= execution.link == LAST
        self.chains &= self.settings is None
        if self.chains or request.takes_over_hold:
            self.end_hold()
        elif self.is_claimed:
            for sql in self.return_to_backend(request):
                self.wire.queue_sql(sql, LEADING if sql is ROLL_BACK[0] else CLEANING)
        elif execution.follows != TWINNED:
            self.queue_claim(request)
        return 0

    cdef int queue_claim(self, Request request) except -1:
        cdef Wire wire = self.wire
        cdef Execution execution = request.execution
        cdef bint is_final = self.is_final(request)
        # Among shared reads, the next claim in the same write does as well as a reset.
        cdef bint may_linger = is_final and self.wipes() and not execution.is_followed
        may_linger &= execution.is_rechecked or execution.link == TWINNED
        self.is_claimed = not is_final
        if self.has_hold:
            self.end_hold()
            wire.queue_sql(ROLL_BACK[0], CLEANING)
        elif wire.head is execution:
            self.stay_began = now()
        elif wire.head.next is execution and wire.head.shares_sync and self.mark is not None:
            # It follows the held-back rollback of a borrow that changed nothing, so the backend is clean.
            return self.open_block() if may_linger else 0
        if self.wipes():
            is_all = request.last and self.may_share_sync(request)  # even if it fails, and is sent again
            self.mark = None if is_final or is_all else secrets.token_hex(8)
            marking = None if self.mark is None else plans.marking(self.mark).encode()
            self.has_deallocated = self.facts.uses_prepare or self.residue.standing_chores & DEALLOCATE
            # Another pool may have left plans of functions that are newer than our survey.
            chores = DEALLOCATE * self.has_deallocated | LOOK * (not is_final)
            self.reset.queue(wire, chores, False, True, marking)
        elif not is_final:
            wire.queue_sql(b"begin", CLEANING)
            if self.reset is not None and self.reset.stash is not None:
                wire.queue_sql(self.reset.stash, CLEANING)
            wire.queue_sql(b"select pg_catalog.pg_backend_pid()", CLEANING, BACKEND)
            wire.queue_sql(b"commit", CLEANING)
        if not is_final and (self.restore or self.restores_for_session):
            self.move(SESSION_DIRTY)  # as other clients must find their settings, and not ours
        for sql in self.restore_locally if is_final else self.restore:
            wire.queue_sql(sql, CLEANING)
        return self.open_block() if may_linger else 0

    cdef int open_block(self) except -1:
        """For a final request. The block counts as a hold until its answer shows that it has ended."""
        self.has_hold, self.is_lifted = True, True
        return self.wire.queue_sql(b"begin", CLEANING)

    cdef int close_block(self, Execution execution) except -1:
        cdef bint must_linger = execution.is_rechecked and not execution.is_tentative
        if self.has_drawn:
            queue_forgetting(self, execution)
        for sql in (CHAIN, *self.lifts) if must_linger else (b"commit",):
            self.wire.queue_sql(sql, TRAILING)
        return self.wire.seal()

    cdef bint is_final(self, Request request) except -1:
        """Whether the request is its whole borrow, and is expected to need no reset."""
        if not request.last or self.is_claimed or request.execution.scope > CONTROL:
            return False
        if self.reset is None or self.wire.attendant is not None:
            return True
        return not self.restores_for_session and self.state != SESSION_DIRTY

    cdef list return_to_backend(self, Request request):
        """The statements that end the hold; or, if the backend was let go, that check that we have the same one."""
        if self.has_hold:
            return self.leave_hold()
        if request.execution.scope == LATER or self.wire.calls != (request.shape != SIMPLE):
            return []
        taken = self.in_force
        if self.borrow_settings is not None and self.settings is None:
            taken = taken | self.borrow_settings.by_name
        return [b"begin", plans.mark_check(self.mark, self.wipes(), taken).encode(), b"commit"]

    cdef list leave_hold(self):
        self.end_hold()
        if self.mark is not None or not self.wipes():
            return [ROLL_BACK[0]]
        self.mark = secrets.token_hex(8)
        return [ROLL_BACK[0], b"begin", plans.marking(self.mark).encode(), b"commit"]

    cdef tuple lifts_due(self):
        """The statements that turn off timeouts for the hold. A borrower that is not plain may have set any of them."""
        return self.all_lifts if self.state == SESSION_DIRTY else self.lifts

    cdef void end_hold(self) noexcept:
        self.has_hold = False
        self.expect(NO_TRANSACTION)

    cdef bint may_share_sync(self, Request request) noexcept:
        cdef Statement statement = request.statement
        return not (statement.controls_transaction or (statement.stands_alone and request.shape != DESCRIBE))

    cdef bint is_wrapped(self, Request request) noexcept:
        return self.is_claimed and request.execution.scope <= CONTROL and self.may_share_sync(request)

    cdef int queue_opening(self, Request request) except -1:
        cdef Wire wire = self.wire
        cdef Statement statement = request.statement
        # The server may refuse a parameter's type, or a misspelt BEGIN.
        cdef bint may_fail_to_parse = request.execution.scope <= CONTROL and not request.takes_over_hold and (
            (statement.stands_alone and request.params.width) or not is_outside(request.execution)
        )
        if self.is_wrapped(request):
            wire.queue_sql(b"rollback and chain" if self.chains else b"begin", LEADING)
        elif may_fail_to_parse and self.is_claimed:
            wire.queue_sql(b"begin", LEADING)  # which then serves as the hold
            wire.queue_typed_parse(b"", statement.sql, request.execution.types, PARSE)
            wire.queue_sql(b"commit", LEADING)
        return 0

    # What goes behind it

    cdef int seal_request(self, Request request, bint busy) except -1:
        cdef Wire wire = self.wire
        cdef Execution execution = request.execution
        cdef Statement statement = request.statement
        cdef bint is_wrapped = self.is_wrapped(request)
        if self.lingers():
            return self.close_block(execution)
        cdef bint leaves_state = self.has_drawn or self.state == SESSION_DIRTY
        cdef bint lets_go = request.last and (request.ends_block or (is_wrapped and statement.kind == QUERY))
        lets_go &= not (execution.skips_reset and execution.is_rechecked and self.wipes())
        if lets_go and (self.reset is None or not leaves_state):
            execution.end_with(LETS_GO)
            if is_wrapped:
                wire.queue_sql(b"commit", TRAILING)
            if leaves_state:
                add_reset(self, execution, False)
            return wire.seal()
        if not self.is_claimed:
            return wire.seal()
        for sql in self.end_in_hold(request, is_wrapped):
            wire.queue_sql(sql, TRAILING)
        may_end_outside = is_outside(execution) or request.ends_block or IS_SOUND_COMMIT(statement.without_literals)
        execution.end_with(execution.sequel, (leaves_state or self.has_written) and bool(may_end_outside))
        if not execution.is_backed_up:
            for sql in self.lifts_due() if execution.sequel == HOLDS else ():
                wire.queue_sql(sql, TRAILING)
            if execution.sequel != HOLDS and not self.keeps_names:
                steer_to_primary(wire)
            return wire.seal()
        wire.seal()
        return self.let_go_behind() if lets_go else self.back_up(execution.sequel == HOLDS)

    cdef int let_go_behind(self) except -1:
        """Queues an exchange that cleans the backend, however the borrow's last one, which was just sealed, ends."""
        self.wire.write_with_next()
        self.leave_backend()
        return queue_cleaning(self, True)

    cdef int back_up(self, bint ends_in_hold) except -1:
        """Queues an exchange that leaves the backend in a transaction, however the one that was just sealed ends.

        After a COMMIT AND CHAIN that succeeds, the borrower's new transaction must stay open, so without `ends_in_hold`
        there is no rollback.
        """
        self.wire.write_with_next()
        self.unawaited = self.open_own()
        for sql in (b"rollback", b"begin", *self.lifts_due()) if ends_in_hold else (b"begin",):
            self.wire.queue_sql(sql, OPTIONAL)
        if not ends_in_hold:
            self.expect(IN_TRANSACTION)
        return self.wire.seal()

    cdef tuple end_in_hold(self, Request request, bint is_wrapped):
        cdef Execution execution = request.execution
        cdef Statement statement = request.statement
        cdef tuple refill = ()
        if statement.changes_session and self.wipes():
            self.mark = None  # a borrower's own RESET ALL takes it away
        if statement.may_reset and self.plan.settings:  # on a direct connection, RESET goes back to these
            refill = (plans.refill(self.plan.settings).encode(),)
        if not (is_outside(execution) or statement.ends_transaction):
            return refill
        execution.end_with(HOLDS)
        if request.shape == SIMPLE:
            return refill
        if statement.ends_transaction and not refill:
            return (b"begin",)
        # A BEGIN makes what has run since the last commit a part of its block.
        return (*(() if is_wrapped else (b"begin",)), *refill, CHAIN)

    cdef int send_script(self, Request request) except -1:
        cdef Execution execution = request.execution
        cdef bint is_wrapped = execution.scope == AUTOCOMMIT  # several statements are one transaction anyway
        self.script_began_in_hold = self.has_hold
        cdef list in_front = self.return_to_backend(request) + [b"begin"] * is_wrapped
        in_front += in_front_of_script(self, request)
        return self.wire.send_script(execution, in_front, request.statement, self.end_in_hold(request, is_wrapped))

    cdef int learn(self, SessionExchange finished) except -1:
        cdef Execution execution = finished if type(finished) is Execution else None
        if finished.probe(BACKEND):
            self.mark = str(finished.probe(BACKEND))
        if finished.error != NULL:
            self.is_lifted = False
        if execution is not None and self.is_claimed:
            self.note_hold(execution)
        if self.wire.is_settled() and self.wire.status == NO_TRANSACTION:
            self.has_hold = False
            self.is_claimed &= execution is None or execution.sequel != LETS_GO or execution.outcome != SUCCEEDED
        return Session.learn(self, finished)

    cdef void note_hold(self, Execution finished) noexcept:
        cdef bint succeeded = finished.outcome == SUCCEEDED
        self.is_plain_hold = succeeded and finished.scope <= CONTROL and self.state != SESSION_DIRTY
        self.is_lifted = finished.sequel == HOLDS if finished.is_backed_up else succeeded and finished.mode != SCRIPT
        if succeeded:
            self.has_hold = finished.sequel == HOLDS
        elif finished.mode == SCRIPT and finished.failed_position == 0:  # it could not be parsed, so none of it ran
            self.has_hold = self.script_began_in_hold
        else:
            self.has_hold = finished.scope == AUTOCOMMIT or finished.was_refused_settings() or finished.is_backed_up
            self.has_hold |= finished.scope == CONTROL and finished.failed_role == PARSE
        self.wire.transactions_ended += self.has_hold

    # Between statements

    cdef tuple end_transaction_with(self, tuple statements):
        if not (self.is_claimed or self.has_hold) or statements not in (ROLL_BACK, (b"commit",)):
            return statements
        self.has_hold, self.is_lifted, self.is_plain_hold = True, True, False
        self.wire.transactions_ended += 1
        return (statements[0] + b" and chain", *self.lifts_due())

    cdef int seal_own(self, tuple statements) except -1:
        self.wire.seal()
        return self.back_up(True) if self.is_claimed and statements == (b"commit",) else 0

    cdef int rest(self) except -1:
        if self.has_hold and not self.is_lifted and self.lifts_due() and self.wire.is_settled():
            self.unawaited = self.send_own(ROLL_BACK)
        return 0

    cdef bint leaves_unread(self, Request request) noexcept:
        return request.last and not self.is_claimed and self.wipes() and not self.restores_for_session

    cdef bint lingers(self) noexcept:
        return self.has_hold and not self.is_claimed

    cdef int lift_hold(self) except -1:
        if not self.has_hold:
            return 0
        self.queue_rollback(tuple(self.leave_hold()))
        return self.wire.flush()

    cdef bint leave_backend(self) noexcept:
        cdef bint is_open = self.has_hold or self.in_transaction()
        self.is_claimed = self.has_hold = False
        return is_open

    cdef bint can_fail_outside_a_block(self) noexcept:
        return False

    cdef bint has_backend(self) noexcept:
        return self.is_claimed

    cdef bint may_follow(self, Request previous, Request following, bint in_transaction) except -1:
        if in_transaction:
            return stays_in_transaction(previous, following)
        return self.may_share_sync(previous) and self.may_share_sync(following)

    cdef bint may_stay(self) noexcept:
        """Back-to-back borrowers keep the backend for a while, but only behind a pooler that keeps prepared names.

        An older pooler may let the backend go at one exchange's end, though it has been sent a part of the next.
        """
        if self.is_claimed:
            return True
        return self.keeps_names and now() - self.stay_began < max(LONGEST_STAY, 10 * self.wire.round_trip)

    cdef bint may_have_leftovers(self) noexcept:
        return self.wipes() and not (self.has_deallocated if self.is_claimed else self.facts.uses_prepare)

    cdef void note_deallocated(self) noexcept:
        self.facts.note_prepare()  # so that each later claim does it
        self.has_deallocated = True
