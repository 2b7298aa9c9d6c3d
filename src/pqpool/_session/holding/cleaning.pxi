# When a session is reset, and what has to go with the reset. reset.pxi has its commands.


cdef int try_reset(Session session, double deadline) except -1:
    """Prepares the reset on a new connection. The pool's first connections also run it once.

    A reset that always fails must be found now, or it would cost a connection for each borrow.
    """
    cdef SessionExchange trial = session.open_own()
    trial.suspicion = EXPECTED
    session.reset.queue_prepare(session.wire)
    if not session.facts.reset_works:
        if session.reset.stash is not None:
            session.reset.queue(session.wire, False, False, True)
        session.reset.queue(session.wire, session.wipes() and session.facts.hidden_prepares, True)
    session.wire.seal()
    session.wire.wait(trial, deadline, None)
    if not trial.is_done():
        raise unanswered(session.wire)
    error = trial.exception()
    if error is not None:
        error.args = (f"the reset, which follows every borrow and repeats `setup`, cannot run: {error}",)
        raise error
    session.facts.reset_works = True
    return 0


cdef int note_statement(Session session, Request request) except -1:
    """Notes what a statement that is not plain may leave behind, for the reset and for later statements."""
    cdef Execution execution = request.execution
    session.leftovers.note(request.statement, execution.entry is None or not execution.entry.used_before)
    session.has_own_planning |= request.statement.sets_planning and session.wipes()
    is_plain = request.profile is not None and request.profile.is_plain
    session.has_unknown_settings |= request.is_callers and not (is_plain or request.statement.controls_transaction)
    if request.statement.sets_path:
        session.search_path = f"{request.statement.text} {request.rows!r}"
    return 0


cdef bint must_deallocate(Session session) noexcept:
    # If an unanswered reset finds a leftover that nobody expected, every later reset has to look. So this one does.
    cdef bint undecided = session.resetting is not None and session.resetting.suspicion == SUSPECTED
    return session.wipes() and (undecided or session.leftovers.need_check())


cdef int add_reset(Session session, SessionExchange exchange, bint fenced) except -1:
    """Makes the reset a part of the exchange that is being built."""
    cdef bint deallocate = must_deallocate(session)
    exchange.resets = True
    exchange.suspicion = session.leftovers.end_borrow(deallocate or not session.wipes())
    if session.reset is not None:
        exchange.repeatable_before = session.reset.queue(session.wire, deallocate, fenced)
        exchange.turns_fence = fenced
    session.resetting, session.drawn = exchange, BY_NOBODY
    session.settings = session.borrow_settings  # the statement in front may yet be sent again
    return session.move(SESSION_RESETTING)


cdef int queue_reset(Session session, bint roll_back) except -1:
    cdef SessionExchange exchange = session.open_own()
    if roll_back:
        session.wire.queue_sql(b"rollback", CLEANING)
    add_reset(session, exchange, True)
    session.expect(NO_TRANSACTION)
    return session.wire.seal()


cdef int look_for_leftovers(Session session) except -1:
    """Drops statements left by SQL's PREPARE, if that is overdue because no reset has come to do it."""
    if not (session.leftovers.is_overdue() and session.reset.has_fence):
        return 0
    session.leftovers.mark_checked(True)
    session.unawaited = session.open_own()
    session.reset.queue_deallocate(session.wire, OPTIONAL)
    session.wire.seal()
    return session.wire.flush()


cdef int queue_cleaning(Session session, bint roll_back) except -1:
    """Queues the reset; or, after plain statements, only the rollback and `discard sequences` that are needed."""
    if session.state == SESSION_DIRTY:
        return queue_reset(session, roll_back)
    if session.drawn == BY_NOBODY or session.can_keep_sequences():
        return session.queue_rollback(ROLL_BACK)
    session.drawn = BY_NOBODY
    return session.queue_rollback(ROLL_BACK * roll_back + (FORGET_SEQUENCES,))


cdef int queue_ending(Session session) except -1:
    """What ends a borrow: a rollback if a transaction is open, and the reset unless all has been plain."""
    cdef bint roll_back = session.leave_backend()
    session.has_written = False
    session.drawn = BY_NOBODY if session.drawn == BY_NOBODY else BY_AN_EARLIER_BORROWER
    if session.state == SESSION_DIRTY and not roll_back and session.reset is None:
        return session.move(SESSION_CLEAN)
    if session.state != SESSION_DIRTY and not roll_back:
        return look_for_leftovers(session) if session.wire.is_settled() else 0
    session.wire.take_back_sync()  # share the write of a rollback that `roll_back_soon` has queued
    return queue_cleaning(session, roll_back)


cdef int reset_if_used(Session session) except -1:
    """Ends a borrow: sends whatever rollback and reset are due, and does not wait for the answer."""
    queue_ending(session)
    return session.wire.flush() if session.wire.owes_sync else 0


cdef bint hold_back_rollback(Session session) except -1:
    """Does what `reset_if_used` does, but may leave a rollback unwritten, to share the next borrower's write.

    Returns True if it did. The transaction must have run only plain reads, and this borrower must have come right after
    the previous one, which suggests that the next will too.
    """
    cdef bint may_wait = session.was_awaited and not session.has_written
    session.given_back_at = now()
    queue_ending(session)
    if session.wire.owes_sync and session.state == SESSION_CLEAN and may_wait and session.may_stay():
        session.wire.holds_back = True
    elif session.wire.owes_sync:
        session.wire.flush()
    return session.wire.holds_back


cdef int tend(Session session, double idle_since) except -1:
    """Looks after a session that was idle a moment ago, and may have been lent since."""
    cdef Wire wire = session.wire
    if not wire.tend():
        return 0
    guard_enter(&wire.guard)
    try:
        if wire.held or session.state == SESSION_DIRTY or session.in_transaction() or session.fault() is not None:
            return 0
        if not wire.is_settled():
            if now() - max(idle_since, session.leftovers.checked_at) > OWN_DEADLINE:
                session.mark_tainted("the server did not answer it")
        elif now() - idle_since > LEFTOVERS_INTERVAL / 4:
            look_for_leftovers(session)
    finally:
        guard_leave(&wire.guard)
    return 0


cdef bint is_cancelled_reset(Session session, SessionExchange failed) except -1:
    """Whether our cancel hit the reset that was sent behind its statement, at a step where it can simply run again."""
    if failed is not session.resetting or session.state != SESSION_RESETTING or session.wire.state != WIRE_DRAINING:
        return False
    is_in_reset = failed.failed_position < failed.repeatable_before and (failed.has_started() or not failed.is_call)
    return is_in_reset and failed.sqlstate() == "57014"
