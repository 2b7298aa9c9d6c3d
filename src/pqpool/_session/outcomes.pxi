# What a session makes of the outcome of a caller's request.

cdef Py_ssize_t MOST_BACKENDS = 128  # behind a pooler, a guard remembers the stamps of this many backends
cdef Py_ssize_t MOST_TYPES = 1024  # that a session remembers


cdef int learn_from_call(Session session, Execution finished) except -1:
    if finished.has_step(STEP_SETTINGS) and finished.answered_roles & 1 << SETTING:
        if session.state == SESSION_DIRTY and not finished.was_refused_settings():  # and no reset is behind them
            session.settings = None
    if finished.outcome != SUCCEEDED:
        session.cache.covered.clear()
        for entry, name, position in finished.parses or ():
            if position >= finished.failed_position:
                session.cache.note_unparsed(entry, name)
        if session.state == SESSION_TAINTED and not finished.has_started() and finished.sqlstate() == "25P02":
            finished.disown()  # it came behind an earlier borrower's rollback, which has failed
    if finished.is_shared and session.state == SESSION_DIRTY:
        finished.note_spoilt()
    if finished.may_have_run_new_code():
        assume_new_code(session)
    note_isolation(session, finished)
    if finished.is_counted and finished.failed() and finished.is_stale():
        session.facts.tally.add(REFUSALS)
    elif finished.is_counted and finished.outcome != NOT_RUN:
        session.facts.tally.add_statement(finished)
    if not (finished.is_ours and finished.link == TWINNED):
        note_planning(session, finished)
    return 0 if finished.stamps is None else note_guard(session, finished)


cdef int assume_new_code(Session session) except -1:
    """For a session that may have run what a migration brought too late for the guard."""
    session.residue.note_unknown_code()
    return session.move(SESSION_DIRTY)


cdef int note_isolation(Session session, Execution finished) except -1:
    if finished.probe(IS_READ_COMMITTED) != NOT_PROBED:
        session.facts.note_default_isolation(finished.probe(IS_READ_COMMITTED))
        session.read_committed_at = now() if finished.probe(IS_READ_COMMITTED) else -INFINITY
    elif finished.was_rolled_back_for(OLD_SNAPSHOT):
        session.facts.note_default_isolation(False)
    elif finished.has_step(STEP_RECHECK) and finished.outcome == SUCCEEDED and finished.has_default_isolation():
        session.facts.note_default_isolation(finished.probe(RECHECKED) != NOT_PROBED)
    return 0


cdef int note_planning(Session session, Execution finished) except -1:
    cdef double began = max(finished.sent_at + session.wire.round_trip, session.answered_at)
    session.answered_at = session.wire.answered_at
    if finished.plan_question is not None:
        if finished.plan_question.planning is not None and finished.catalog_answer is not None:
            finished.plan_question.planning.swap_answer(finished.catalog_answer)
    # Twins are answered together, so the first stands for all.
    elif finished.sent_at and finished.is_first_twin and not finished.parses and not finished.probe(STAMP):
        if finished.outcome == SUCCEEDED or (finished.failed_role == MAIN and finished.sqlstate() == "57014"):
            finished.profile.planning.note_run(finished, max(0.0, session.answered_at - began), session.facts.knowledge)
    return 0


cdef int note_guard(Session session, Execution finished) except -1:
    cdef Guards guards = finished.profile.guards
    cdef long long stamp = finished.probe(STAMP)
    guards.is_calm = not stamp
    if stamp:
        session.facts.knowledge.earn(-PROOF_COST)
    if stamp < 0 and finished.is_whole_transaction():
        stamp = -stamp
    if stamp and stamp > PROVEN_IN_THE_PAST:
        finished.note_proven(stamp, MOST_BACKENDS if session.cache.shares_names else 1)
    return 0


cdef bint serves_lazily(Session session, Request request) noexcept:
    """Whether a lazy borrow may use the answer of a read that has succeeded.

    It may not on a standby, as its next read could reach another that is further behind. Nor may it under any isolation
    level but READ COMMITTED, as its next read would need this one's snapshot.
    """
    return request.execution.probe(IS_READ_COMMITTED) != 0 and not session.is_standby


cdef Fate take_answer(Session session, Request request) except? UNANSWERED:
    """Learns what can be learnt from the request's execution, and says what is to become of the request."""
    cdef Execution execution = request.execution
    if execution is None or not (execution.is_done() or execution.failed()):
        return UNANSWERED
    if execution.outcome == NOT_RUN:
        return SKIPPED
    if execution.failed():
        return SEND_AGAIN if take_refusal(session, request) else ANSWERED
    digest(session, request)
    return ANSWERED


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
    if question is not None and request.wants_rows() and request.can_be_judged():  # not an inference's
        request.ask(None)
        session.facts.knowledge.adopt(request.usage, question)
    return 0


cdef bint take_refusal(Session session, Request request) except -1:
    """For a request that has failed. True if it did not run, or was rolled back, and can be sent again."""
    cdef Execution execution = request.execution
    cdef bint undoable = execution.recipe.undo != CANNOT_UNDO
    if execution.was_rolled_back_for(CHANGED) or execution.was_rolled_back_for(OLD_SNAPSHOT):
        return True
    if execution.recipe.undo == UNDO_TO_SAVEPOINT and execution.failed_role > PARSE and request.shape != DESCRIBE:
        undoable = False  # the savepoint has been released
    if execution.lacked_name() and not session.cache.shares_names:
        session.lose_prepared()
    if not execution.is_stale() or not request.can_be_judged():
        if undoable and execution.failed_role == PARSE and request.can_be_retyped() and execution.was_refused_types():
            request.want_retyping()  # the server may have refused only the type of a number or a boolean
        return undoable and request.retyping == WANTS_RETYPING
    session.cache.statements.evict(execution.entry)
    if execution.profile is not None and execution.profile.has_bodies:
        session.residue.note_refused_bodies()
    # Unless it was our own guard that refused, a pooler may hold a stale statement under this text.
    if session.cache.shares_names and execution.sqlstate() != "22P02":
        request.usage.note_spoilt()
    if session.cache.shares_names or not execution.lacked_name():
        session.facts.knowledge.refute(request.usage, execution.profile)
    request.refuse()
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
    if not columns.has_unknown:
        return False
    cdef list unknown = [column for column, found in enumerate(columns.decoders) if found.oid == 0]
    # Nothing can be asked while a stream's rows flow; and any type might be one that has a codec by now.
    if request.cursor is not None or request.shape == DESCRIBE or session.facts.knowledge.catalog.has_codecs:
        return True
    return any([request.execution.looks_like_container(column) for column in unknown])


cdef int want_types(Session session, Request request) except -1:
    """Has the pool ask about the result's unknown types before the statement's next run."""
    cdef Columns columns = request.execution.columns
    cdef Type found
    if request.usage is None:
        return 0
    unknown = [oid for oid, found in zip(columns.oids, columns.decoders) if found.oid == 0]
    return session.facts.knowledge.want_types(request.usage, unknown)


cdef Types learn_types(Session session, Question question):
    cdef Knowledge knowledge = session.facts.knowledge
    cdef Types types = knowledge.catalog.types(session.first_types, question.facts().values())
    session.types = session.types.lasting(session.first_types, types, MOST_TYPES)
    return types
