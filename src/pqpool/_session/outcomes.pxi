# What a session makes of the outcome of a caller's request.

cdef int learn_from_call(Session session, Execution finished) except -1:
    if finished.carries_settings and finished.outcome != NOT_RUN and not finished.was_refused_settings():
        if session.state == SESSION_DIRTY:  # and no reset is behind them
            session.settings = None
    if finished.outcome != SUCCEEDED:
        finished.take_back_assumptions(session)
        if session.state == SESSION_TAINTED and not finished.has_started() and finished.sqlstate() == "25P02":
            finished.disown()  # it came behind an earlier borrower's rollback, which has failed
    if finished.checks & (CHECKS_ISOLATION | CHECKS_SNAPSHOT):
        session.reads_committed_in = finished.transaction_number if finished.probe(READS_COMMITTED) else 0
    if not finished.note_proof(MOST_BACKENDS if session.cache.is_pooled else 1) and finished.is_inert:
        session.move(SESSION_DIRTY)
    return 0


cdef Types types_for(Session session, Request request):
    cdef Profile profile = request.execution.profile
    return session.types if profile is None or profile.types is None else profile.types


cdef int digest(Session session, Request request) except -1:
    """Takes note of a request that is done."""
    cdef Execution execution = request.execution
    cdef Entry entry = execution.entry
    if execution.failed() or request.shape == STREAM or execution.columns is not None:
        return 0
    execution.describe(types_for(session, request), None if entry is None else entry.columns)
    if entry is not None and request.shape != DESCRIBE and (execution.naming != UNNAMED or entry.name is None):
        entry.columns = execution.columns
    return 0


cdef bint take_refusal(Session session, Request request) except -1:
    """For a request that has failed. True if it did not run, and can be sent again in another form."""
    cdef Execution execution = request.execution
    cdef bint undoable = execution.undo != CANNOT_UNDO
    if execution.undo == UNDO_TO_SAVEPOINT and execution.failed_role > PARSE and request.shape != DESCRIBE:
        undoable = False  # the savepoint has been released
    if execution.failed_role == GUARD and KEEPS_SNAPSHOT in execution.error_message():
        request.usage.meets_snapshots = True
        if request.wants_rows():  # nothing is stale; but an inference starts again only as if it were
            return undoable
    if execution.lacked_name() or execution.is_stale() and execution.sqlstate() == "0A000":
        session.note_spoilt(request)
    if execution.is_stale() and (request.question is None or request.shape == DESCRIBE):
        session.cache.statements.evict(execution.entry)
        for entry in execution.guards or ():
            session.cache.helpers.evict(entry)
        if execution.profile is not None and execution.sqlstate() != "26000":
            session.facts.knowledge.forget(request.usage, execution.profile, ())
        request.note_refused()
        return undoable
    return undoable and request.asks_for_retyping()


cdef int undo(Session session, Execution execution) except -1:
    """Takes the transaction back to where it was before the execution, which has failed."""
    if execution.undo == UNDO_TO_SAVEPOINT:
        session.send_own(ROLL_BACK_TO)
        session.expect(IN_TRANSACTION)
    elif session.in_transaction():
        session.send_own((b"rollback",))
        session.expect(NO_TRANSACTION)
    return 0
