# When a session is reset, and what has to go with the reset. reset.pxi has its commands.

cdef bytes FORGET_SEQUENCES = b"discard sequences"


cdef int try_reset(Session session, double deadline) except -1:
    """Prepares the reset on a new connection. The pool's first connections also run it once.

    A reset that always fails must be found now, or it would cost a connection for each borrow.
    """
    cdef SessionExchange trial = session.open_own()
    session.reset.queue_prepare(session.wire)
    if not session.facts.reset_works:
        if session.reset.stash is not None:
            session.reset.queue(session.wire, 0, False, True)
        session.reset.queue(session.wire, session.residue.standing_chores, True)
    session.wire.seal()
    session.wire.wait(trial, deadline, None)
    if not trial.is_done():
        raise unanswered(session.wire)
    error = trial.exception()
    if error is not None:
        error.args = (f"the reset, which follows every borrow and repeats `setup`, cannot run: {error}",)
        raise error
    session.facts.note_reset_works()
    return 0


cdef list in_front_of_script(Session session, Request script):
    return [DISCARD_PLANS[session.plpgsql_is_public]] if script.execution.discards_plans else []


cdef int taint_by_reset(Session session, SessionExchange failed) except -1:
    """A look fails once the functions have changed, or may no longer be read. New connections then take a survey."""
    message = failed.error_message()
    if survey.CHANGED not in message and not (failed.chores & LOOK and failed.sqlstate() == "42501"):
        return session.mark_tainted(message)
    if session.facts.survey is session.plan.survey:
        session.facts.note_survey(None)
    return session.mark_tainted(FUNCTIONS_CHANGED)


cdef int add_reset(Session session, SessionExchange exchange, bint fenced) except -1:
    """Makes the reset a part of the exchange that is being built."""
    cdef int chores = session.residue.take_chores()
    repeatable_before = 0 if session.reset is None else session.reset.queue(session.wire, chores, fenced)
    exchange.note_reset(repeatable_before, fenced, chores)
    session.resetting, session.has_drawn = exchange, False
    session.facts.tally.add(RESETS)
    session.settings = session.borrow_settings  # the statement in front may yet be sent again
    return session.move(SESSION_RESETTING)


cdef int queue_reset(Session session, bint roll_back) except -1:
    cdef SessionExchange exchange = session.open_own()
    if roll_back:
        session.wire.queue_sql(b"rollback", CLEANING)
    add_reset(session, exchange, True)
    session.expect(NO_TRANSACTION)
    return session.wire.seal()


cdef int queue_forgetting(Session session, Execution last) except -1:
    """Ends a borrow's last exchange by discarding what its plain writes have left for currval and lastval."""
    session.forgetting, session.has_drawn = last, False
    return queue_command(session, FORGET_SEQUENCES, TRAILING)


cdef int queue_cleaning(Session session, bint roll_back) except -1:
    """Queues the reset; or, after plain statements, only the rollback and `discard sequences` that are needed."""
    if session.state == SESSION_DIRTY:
        return queue_reset(session, roll_back)
    cdef bint forgets = session.has_drawn
    session.has_drawn = False
    return session.queue_rollback(ROLL_BACK * roll_back + (FORGET_SEQUENCES,) * forgets)


cdef int queue_ending(Session session) except -1:
    """What ends a borrow: a rollback if a transaction is open, and the reset unless all has been plain."""
    cdef bint roll_back = session.leave_backend()
    session.has_written = False
    if session.state == SESSION_DIRTY and not roll_back and session.reset is None:
        return session.move(SESSION_CLEAN)
    if session.state != SESSION_DIRTY and not roll_back and not session.has_drawn:
        return 0
    session.wire.take_back_sync()  # share the write of a rollback that `roll_back_soon` has queued
    return queue_cleaning(session, roll_back)


cdef int reset_if_used(Session session) except -1:
    """Ends a borrow: sends whatever rollback and reset are due, and does not wait for the answer."""
    queue_ending(session)
    return session.wire.flush() if session.wire.owes_sync else 0


cdef bint hold_back_rollback(Session session) except -1:
    """Does what `reset_if_used` does, but may leave a rollback unwritten, to share the next borrower's write.

    Returns True if it did. The transaction must have run only plain reads, and this borrower must have come right after
    the previous one, which suggests that the next will too. A pooler gets a backend that only lingers back at once.
    """
    cdef bint may_wait = session.was_awaited and not session.has_written and not session.lingers()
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
        if not wire.is_settled() and now() - idle_since > OWN_DEADLINE:
            session.mark_tainted("the server did not answer it")
    finally:
        guard_leave(&wire.guard)
    return 0


cdef bint is_cancelled_reset(Session session, SessionExchange failed) except -1:
    """Whether our cancel hit the reset that was sent behind its statement, at a step where it can simply run again."""
    if failed is not session.resetting or session.state != SESSION_RESETTING or session.wire.state != WIRE_DRAINING:
        return False
    is_in_reset = failed.failed_position < failed.repeatable_before and (failed.has_started() or not failed.is_call)
    return is_in_reset and failed.sqlstate() == "57014"
