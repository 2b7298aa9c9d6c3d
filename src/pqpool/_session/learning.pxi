# When a session asks the catalog about a statement or a type.

cdef bint wants_learning(Session session, Request request) noexcept:
    return request.reuse and request.usage is not None and session.cache.statements.capacity and (
        request.statement.reusable and session.facts.knowledge.is_due(request.usage)
    )


cdef Question question_for(Session session, Request request):
    oids = session.facts.knowledge.oids_of(request.usage)
    if request.execution is not None and request.execution.columns is not None:
        oids = oids.union([oid for oid in request.execution.columns.oids if BUILT_IN.get(oid) is None])
    return Question(session, request.statement.mentions(), oids)


cdef int note_success(Session session, Request request) except -1:
    """Asks about a statement that is used again, behind the caller's back and in the session as it ran in."""
    cdef Question question
    cdef Status status = session.status()
    if request.usage is None:
        return 0
    if wants_learning(session, request) and session.state == SESSION_DIRTY and session.wire.speaks_utf8():
        if status != IN_FAILED_TRANSACTION and session.fault() is None:
            question = question_for(session, request)
            session.unawaited = session.open_own()
            if status == IN_TRANSACTION:
                session.wire.queue_sql(SAVEPOINT, OPTIONAL)
            question.queue(session.wire, OPTIONAL)
            session.wire.seal()
            if status == IN_TRANSACTION:
                session.unawaited = session.send_own(ROLL_BACK_TO)
            elif session.is_holding():  # which would keep the question's snapshot
                session.unawaited = session.send_own(ROLL_BACK)
            session.wire.flush()
            session.facts.knowledge.expect(request.usage, question)
    request.usage.uses += 1
    return 0


cdef bint lacks_types(Session session, Request request) except -1:
    """Whether the result has a type that is not known, and reading it as text may be wrong."""
    cdef Execution execution = request.execution
    cdef Type found
    cdef list unknown = [column for column, found in enumerate(execution.columns.decoders) if found.oid == 0]
    # Nothing can be asked while a stream's rows flow; and any type might be one that has a codec by now.
    if request.cursor is None and request.shape != DESCRIBE and not session.catalog.has_codecs:
        if not any([execution.looks_like_container(column) for column in unknown]):
            return False
    if execution.profile is not None:
        session.facts.knowledge.forget(request.usage, execution.profile, execution.columns.oids)
    return True


cdef Types learn_types(Session session, Question question):
    cdef Types types = question.answer(session.facts.knowledge)[0]
    session.types = session.types.lasting(session.first_types, types, MOST_TYPES)
    return types
