# Queueing a request: `begin_request` has it decided how, and `queue_steps` carries that out.

cdef bytes FLOAT_PROBE = b"show extra_float_digits"
cdef bytes ISOLATION_PROBE = (
    b"select pg_catalog.texteq(pg_catalog.current_setting('transaction_isolation'), 'read committed')::pg_catalog.int4"
)
cdef double ISOLATION_LASTS = 1.0  # seconds for which the probe's answer is trusted; only a server reload changes it
cdef dict DISCARD_PLANS = {key: sql.encode() for key, sql in survey.DISCARD_PLANS.items()}
cdef bytes SAVEPOINT = b"savepoint pqpool_check", RELEASE = b"release pqpool_check"
cdef tuple ROLL_BACK = (b"rollback",), ROLL_BACK_TO = (b"rollback to pqpool_check", RELEASE)


cdef int begin_request(Session session, Request request, list setup, list leading, Link link) except -1:
    """Opens the request's exchange, and chooses its recipe.

    The borrow's `setup` statements, where they are due, and the `leading` SQL, such as BEGIN, are sent in front.
    """
    cdef Wire wire = session.wire
    cdef Execution execution = new_execution(session, request, setup, leading, link)
    request.start(execution)
    if request.shape != SIMPLE:
        wire.load(request.params, 0)
        types = wire.loaded_types()
        execution.use_entry(session.cache.note_use(request, types), types)
        take_questions(session, request)
    apply(session, request, decide(session, request, bool(setup)))
    if request.shape == SIMPLE:
        return session.send_script(request)
    execution.follow(recipe_for(situation_of(session, request)))
    if session.cache.evicted and session.cache.can_evict and execution.scope != LATER and not wire.calls:
        session.open_own()
        session.cache.queue_evictions(wire)
        wire.seal()
    if wire.holds_back and wire.tail is session.unawaited:
        wire.take_back_sync()
    return wire.open(execution)


cdef int take_questions(Session session, Request request) except -1:
    """Has the request carry what the pool wants to ask about its statement."""
    cdef Execution execution = request.execution
    if request.profile is None and request.question is None and request.can_be_judged():
        if request.caching <= TYPES_ONLY and session.wire.attendant is None and session.wire.speaks_utf8():
            request.ask(session.facts.knowledge.take_question_if_due(request.usage))
    elif may_be_kept(session, request) and request.profile.planning is not None:
        execution.carry(take_plan_question(session, request, request.profile.planning, execution.entry))
    return 0


cdef int apply(Session session, Request request, Decision decision) except -1:
    """Makes all the changes that follow from a decision."""
    cdef Execution execution = request.execution
    cdef Statement statement = request.statement
    cdef bint leaves_state = not decision.skips_reset and not (request.ends_block and not has_state(session))
    session.cache.note_naming(request, decision.naming)
    execution.adopt(decision, request)
    session.cache.note_checks(execution)
    session.has_written |= decision.effect != NO_EFFECT
    session.has_drawn |= decision.skips_reset and request.profile.draws
    session.rechecks = session.rechecks * (execution.scope >= BEHIND_OPENING) + decision.is_rechecked
    if decision.is_rechecked and session.rechecks == MOST_RECHECKS:
        assume_new_code(session)
    if not leaves_state:
        return 0
    if decision.effect >= MAY_WRITE:
        harm = UNKNOWN_HARM if request.profile is None else request.profile.harm
        may_set = statement.sets or (may_run_code(request) and harm >= SETS)
        session.has_unknown_settings |= may_set and request.is_callers
        session.has_own_planning |= statement.sets_planning and session.wipes()
        if statement.sets_path:
            session.search_path = f"{statement.text} {request.rows!r}"
    session.has_unknown_settings |= execution.setup is not None
    session.residue.note_run(session, execution, decision.runs_unknown_code)
    return session.move(SESSION_DIRTY)


cdef bint queue_steps(Session session, Request request, bint busy) except -1:
    """Queues the recipe's steps. False if it paused for the output to be written; call it again after that.

    `busy` says that other borrowers are active.
    """
    cdef Execution execution = request.execution
    cdef Step step
    while execution.steps_due:
        step = execution.next_step()
        if step == STEP_RUN and not queue_runs(session.wire, request):
            return False
        execution.take_step(step)
        if step <= STEP_SAVEPOINT:
            queue_opening_step(session, request, step)
        elif step < STEP_RUN:
            queue_checking_step(session, request, step)
        else:
            queue_closing_step(session, request, step, busy)
    return True


cdef int queue_opening_step(Session session, Request request, Step step) except -1:
    cdef Wire wire = session.wire
    cdef Execution execution = request.execution
    cdef Statement command
    if step == STEP_ENTER:
        session.queue_entry(request)
        for command in execution.setup or ():  # as CLEANING, so that a failure stops the caller's statement
            wire.queue_sql(command.sql, CLEANING)
    elif step == STEP_DISCARD_PLANS:
        wire.queue_sql(DISCARD_PLANS[session.plpgsql_is_public], LEADING)
    elif step == STEP_COMMIT_THAT:
        queue_command(session, b"begin", LEADING)  # BEGIN makes what has just run a part of its block
        queue_command(session, b"commit", LEADING)
    elif step == STEP_SETTINGS:
        queue_settings(session)
    elif step == STEP_LEADING:
        for sql in execution.leading or ():
            wire.queue_own(session.cache.use_command(wire, sql, LEADING) if sql == b"begin" else None, sql, LEADING)
    elif step == STEP_FLOATS_FIRST:
        wire.queue_sql(FLOAT_PROBE, LEADING, FLOAT_DIGITS)
    elif step == STEP_WRAP:
        session.queue_opening(request)
    elif step == STEP_LOCAL_SETTINGS:
        queue_setter(session, session.settings.local_sql)
    elif step == STEP_ASK_ISOLATION:
        name = session.cache.use_command(wire, ISOLATION_PROBE, LEADING)
        wire.queue_own(name, ISOLATION_PROBE, LEADING, IS_READ_COMMITTED)
    else:
        queue_command(session, b"begin" if step == STEP_BEGIN else SAVEPOINT, LEADING)
    return 0


cdef int queue_checking_step(Session session, Request request, Step step) except -1:
    cdef Wire wire = session.wire
    cdef Execution execution = request.execution
    cdef StatementCache cache = session.cache
    if step == STEP_ASK:
        request.question.queue(session)
    elif step == STEP_LABEL:
        wire.queue_parse(b"", request.statement.label, GUARD)
    elif step == STEP_LOCK or step == STEP_LOCK_AFRESH:
        queue_locks(session, execution.profile.guards.locks, step == STEP_LOCK_AFRESH)
    elif step == STEP_GUARD:
        cache.queue_guard(wire, execution)
    elif step == STEP_ASK_PLANNER:
        execution.plan_question.queue(session)
    elif step == STEP_PARSE_RECHECK:
        name = cache.use_helper(wire, execution.recheck(), GUARD).name
        if cache.shares_names and name is not None:  # so that a pooler loses it now, if at all
            wire.queue_describe(name, GUARD)
    elif step == STEP_PARSE:
        queue_parse(session, request)
    elif step == STEP_CHECK_RESULT:
        wire.queue_describe(execution.name, GUARD)
    elif not queue_command(session, RELEASE, TRAILING) and execution.naming == UNNAMED and request.cursor is None:
        wire.queue_typed_parse(b"", request.statement.sql, execution.types, MAIN)  # the RELEASE has replaced its Parse
    return 0


cdef int queue_closing_step(Session session, Request request, Step step, bint busy) except -1:
    cdef Wire wire = session.wire
    cdef Execution execution = request.execution
    if step == STEP_RELEASE_LAST or step == STEP_COMMIT:
        queue_command(session, b"commit" if step == STEP_COMMIT else RELEASE, TRAILING)
    elif step == STEP_RECHECK:
        name = session.cache.use_helper(wire, execution.recheck(), TRAILING).name
        wire.queue_own(name, execution.recheck(), TRAILING, RECHECKED)
    elif step == STEP_ASK_IF_WRITTEN:
        wire.queue_sql(b"select pg_catalog.txid_current_if_assigned()", TRAILING, TRANSACTION_ID)
    elif step == STEP_FLOATS_LAST:
        wire.queue_sql(FLOAT_PROBE, TRAILING, FLOAT_DIGITS)
    elif step == STEP_LABEL_AGAIN:
        wire.queue_parse(b"", request.statement.label, TRAILING)
    elif step == STEP_SHARE_SYNC:
        wire.seal_without_sync()
    elif step == STEP_SEAL:
        return session.seal_request(request, busy) if wire.attendant is None or session.lingers() else wire.seal()
    return 0


cdef int queue_locks(Session session, list locks, bint afresh) except -1:
    for sql in locks:
        if afresh or (name := session.cache.use_helper(session.wire, sql, GUARD).name) is None:
            session.wire.queue_parse(b"", sql, GUARD)
        else:
            session.wire.queue_describe(name, GUARD)
    return 0


cdef bint queue_command(Session session, bytes sql, Role role) except -1:
    """Queues one of our fixed commands. True if it runs as a prepared statement."""
    cdef bytes name = session.cache.use_command(session.wire, sql, role)
    session.wire.queue_own(name, sql, role)
    return name is not None


cdef int queue_parse(Session session, Request request) except -1:
    cdef Wire wire = session.wire
    cdef Execution execution = request.execution
    cdef bytes prefix
    # COMMIT runs by name only in a clean session. A borrower that is not plain may have dropped our statements, and a
    # COMMIT that fails cannot be sent again.
    if request.ends_block and session.state != SESSION_DIRTY:
        execution.bind_as(session.cache.use_command(wire, request.statement.sql, PARSE) or b"")
        if execution.name:
            return 0
    if request.trial is not None:
        return wire.queue_sql(request.trial, PARSE)
    if request.cursor is not None:
        prefix = b"declare " + request.cursor + b" no scroll cursor for "
        execution.note_prefix(prefix)
        wire.load(request.params, 0)
        return wire.queue_loaded_own(None, prefix + request.statement.sql, PARSE)
    if execution.naming == UNNAMED:
        return wire.queue_typed_parse(b"", request.statement.sql, execution.types, PARSE)
    wire.queue_typed_parse(execution.name, execution.profile.sql, execution.types, PARSE)
    return execution.note_parse(execution.entry)


cdef bint queue_runs(Wire wire, Request request) except -1:
    """Queues a run for each row of parameters. False if it paused for the output to be written."""
    cdef Execution execution = request.execution
    if not execution.next_row and wire.loaded is not <void*>request.params:
        wire.load(request.params, 0)
    while execution.next_row < request.params.rows and execution.error == NULL and not wire.is_lost():
        if execution.next_row:
            if wire.unsent >= CHUNK:
                return False
            if wire.load(request.params, execution.next_row):
                retype_batch(wire, request)
            elif not execution.name and execution.next_row % CUSTOM_RUNS == 0 and must_replan(request):
                wire.queue_loaded_parse(b"", request.statement.sql, MAIN)
        execution.take_row()
        if request.cursor is not None:
            wire.queue_sql(b"fetch %d from %s" % (request.batch, request.cursor), MAIN)
        elif request.trial is not None:
            wire.queue_sql(OUTCOME, MAIN)
        elif request.shape == DESCRIBE:
            wire.queue_describe(execution.name, MAIN)
        else:
            wire.queue_statement(execution.name, request.statement, execution.binary)
    return True


cdef int retype_batch(Wire wire, Request request) except -1:
    """Switches statements for a row of a batch whose parameter types differ from the previous row's."""
    cdef Execution execution = request.execution
    if execution.entry.name is not None and execution.naming != UNNAMED and wire.loaded_types() == execution.types:
        execution.bind_as(execution.entry.name)
        return 0
    execution.bind_as(b"")
    return wire.queue_loaded_parse(b"", request.statement.sql, MAIN)


cdef int queue_shared(Session session, Request request, BorrowSettings settings, Link link, bint is_followed) except -1:
    """Queues a whole plain read on a shared connection, behind those of other callers.

    Twins are runs of one statement, for calls that were all made before the first is sent. They share one guard, its
    locks and one Sync.
    """
    session.expect_settings(settings)
    begin_request(session, request, None, None, link)
    request.execution.note_followed(is_followed)
    return queue_steps(session, request, False)
