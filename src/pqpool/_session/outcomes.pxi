# What a session makes of the outcome of a caller's request.

cdef Py_ssize_t MOST_BACKENDS = 128  # behind a pooler, a guard remembers the stamps of this many backends
cdef Py_ssize_t MOST_TYPES = 1024  # that a session remembers


cdef int learn_from_call(Session session, Execution finished) except -1:
    if finished.recipe.steps >> STEP_SETTINGS & 1 and finished.answered_roles & 1 << SETTING:
        if session.state == SESSION_DIRTY and not finished.was_refused_settings():  # and no reset is behind them
            session.settings = None
    if finished.outcome != SUCCEEDED:
        session.cache.covered.clear()
        for entry, name, position in finished.parses or ():
            if position >= finished.failed_position:
                session.cache.note_unparsed(entry, name)
        if session.state == SESSION_TAINTED and not finished.has_started() and finished.sqlstate() == "25P02":
            finished.disown()  # it came behind an earlier borrower's rollback, which has failed
    note_planning(session, finished)
    return 0 if finished.stamps is None else note_guard(session, finished)


cdef int note_planning(Session session, Execution finished) except -1:
    cdef double began = max(finished.sent_at + session.wire.round_trip, session.answered_at)
    session.answered_at = session.wire.answered_at
    if finished.plan_question is not None:
        if finished.plan_question.planning is not None and finished.catalog_answer is not None:
            finished.plan_question.planning.swap_answer(finished.catalog_answer)
    # Twins are answered together, so the first stands for all.
    elif finished.sent_at and finished.follows != TWINNED and not finished.parses and not finished.probe(STAMP):
        if finished.outcome == SUCCEEDED or (finished.failed_role == MAIN and finished.sqlstate() == "57014"):
            finished.profile.planning.note_run(finished, max(0.0, session.answered_at - began), session.facts.knowledge)
    return 0


cdef int note_guard(Session session, Execution finished) except -1:
    cdef Guards guards = finished.profile.guards
    cdef long long stamp = finished.probe(STAMP)
    guards.calm = 0 if stamp else min(guards.calm + 1, CALM)
    if stamp:
        session.facts.knowledge.credit -= PROOF_COST
    if stamp < 0 and is_whole_transaction(finished):
        stamp = -stamp
    if stamp > PROVEN_IN_THE_PAST and (text := b"%d," % stamp) not in finished.stamps[0]:
        finished.stamps[0] = (text + finished.stamps[0])[:(MOST_BACKENDS if session.cache.is_pooled else 1) * len(text)]
    # A proof under an old snapshot may have missed a change that makes the statement run a user's code.
    is_in_doubt = stamp != 0 and stamp == PROVEN_IN_THE_PAST and finished.skips_reset
    return session.move(SESSION_DIRTY) if is_in_doubt else 0


cdef bint serves_lazily(Session session, Request request) except -1:
    """Whether a lazy borrow may use the answer of a read that has succeeded.

    It may not on a standby, as its next read could reach another that is further behind. Nor may it under any isolation
    level but READ COMMITTED, as its next read would need this one's snapshot.
    """
    cdef long long answer = request.execution.probe(IS_READ_COMMITTED)
    if answer == 0:
        session.facts.isolation_differed_at = now()
    elif answer == 1:
        session.read_committed_at = now()
    return answer != 0 and not session.is_standby


cdef int digest(Session session, Request request) except -1:
    """Works out the result columns of a request that is done, and remembers them for its next run."""
    cdef Execution execution = request.execution
    cdef Entry entry = execution.entry
    cdef Profile profile = execution.profile
    if execution.failed() or request.shape == STREAM or execution.columns is not None:
        return 0
    types = session.types if profile is None or profile.types is None else profile.types
    execution.describe(types, None if entry is None else entry.columns)
    if entry is not None and request.shape != DESCRIBE and (execution.naming != UNNAMED or entry.name is None):
        entry.columns = execution.columns
    return 0


cdef int note_success(Session session, Request request) except -1:
    cdef Question question = request.question
    if question is not None and request.wants_rows() and request.statement.can_be_guarded:  # not an inference's
        request.question = None
        session.facts.knowledge.adopt(request.usage, question)
    return 0


cdef bint take_refusal(Session session, Request request) except -1:
    """For a request that has failed. True if it did not run, and can be sent again in another form."""
    cdef Execution execution = request.execution
    cdef bint undoable = execution.recipe.undo != CANNOT_UNDO
    if execution.recipe.undo == UNDO_TO_SAVEPOINT and execution.failed_role > PARSE and request.shape != DESCRIBE:
        undoable = False  # the savepoint has been released
    if execution.lacked_name() and not session.cache.is_pooled:
        session.lose_prepared()
    if not execution.is_stale() or request.usage is None or not request.statement.can_be_guarded:
        return undoable and request.asks_for_retyping()
    session.cache.statements.evict(execution.entry)
    # Unless it was our own guard that refused, a pooler may hold a stale statement under this text.
    request.usage.spoilt += session.cache.is_pooled and execution.sqlstate() != "22P02"
    if session.cache.is_pooled or not execution.lacked_name():
        session.facts.knowledge.refute(request.usage, execution.profile)
    request.caching = REFUSED
    return undoable


cdef int undo(Session session, Execution execution) except -1:
    """Takes the transaction back to where it was before the execution, which has failed."""
    if execution.recipe.undo == UNDO_TO_SAVEPOINT:
        session.send_own(ROLL_BACK_TO)
        session.expect(IN_TRANSACTION)
    elif session.in_transaction():
        session.send_own(ROLL_BACK)
        session.expect(NO_TRANSACTION)
    return 0


cdef bint lacks_types(Session session, Request request) except -1:
    """Whether the result has a type that is not known, and reading it as text may be wrong."""
    cdef Columns columns = request.execution.columns
    cdef Type found
    cdef list unknown = [column for column, found in enumerate(columns.decoders) if found.oid == 0]
    # Nothing can be asked while a stream's rows flow; and any type might be one that has a codec by now.
    if request.cursor is None and request.shape != DESCRIBE and not session.facts.knowledge.catalog.has_codecs:
        if not any([request.execution.looks_like_container(column) for column in unknown]):
            return False
    if request.usage is not None:
        session.facts.knowledge.want_types(request.usage, [columns.oids[column] for column in unknown])
    return True


cdef Types learn_types(Session session, Question question):
    cdef Knowledge knowledge = session.facts.knowledge
    cdef Types types = knowledge.catalog.types(session.first_types, question.facts().values())
    session.types = session.types.lasting(session.first_types, types, MOST_TYPES)
    return types
