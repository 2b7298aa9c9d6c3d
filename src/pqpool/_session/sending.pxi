# Queueing a request: `begin_request` finds its situation and so its recipe, and `queue_steps` carries that out.

cdef bytes FLOAT_PROBE = b"show extra_float_digits"
cdef bytes ISOLATION_PROBE = (
    b"select pg_catalog.texteq(pg_catalog.current_setting('transaction_isolation'), 'read committed')::pg_catalog.int4"
)
cdef double ISOLATION_LASTS = 1.0  # seconds for which the probe's answer is trusted; only a server reload changes it
cdef bytes FORGET_SEQUENCES = b"discard sequences"
cdef bytes SAVEPOINT = b"savepoint pqpool_check", RELEASE = b"release pqpool_check"
cdef tuple ROLL_BACK = (b"rollback",), ROLL_BACK_TO = (b"rollback to pqpool_check", RELEASE)


cdef int begin_request(Session session, Request request, list setup, list leading, Link link) except -1:
    """Opens the request's exchange, and chooses its recipe.

    The borrow's `setup` requests, where they are due, and the `leading` SQL, such as BEGIN, are sent in front.
    """
    cdef Wire wire = session.wire
    cdef Execution execution = new_execution(session, request, leading, link)
    cdef Situation at = situation_of(session, request, setup, leading)
    if request.shape == SIMPLE:
        return session.send_script(request)
    if session.cache.evicted and session.cache.can_evict and execution.scope != LATER and not wire.calls:
        session.open_own()
        session.cache.queue_evictions(wire)
        wire.seal()
    if wire.holds_back and wire.tail is session.unawaited:
        wire.take_back_sync()
    execution.recipe = recipe_for(at)
    execution.steps_due = execution.recipe.steps
    execution.setup, execution.leading = setup if setup and session.needs_setup(execution) else None, leading
    return wire.open(execution)


cdef Execution new_execution(Session session, Request request, list leading, Link link):
    cdef Execution execution = Execution.__new__(Execution), previous = None
    if session.wire.calls and type(session.wire.tail) is Execution:
        previous = <Execution>session.wire.tail
    execution.session, execution.statement, execution.is_call = session, request.statement, True
    execution.mode = (
        SCRIPT if request.shape == SIMPLE else
        TOTAL_COUNT if request.shape == MANY else
        ROW_BY_ROW if request.shape == STREAM else
        LAST_RESULT
    )
    execution.columns, execution.plan_question = request.columns, request.plan_question
    execution.keeps_each = request.keeps_each and request.shape == SIMPLE
    execution.binary = request.shape == STREAM and request.columns.all_binary
    execution.link, execution.follows = link, LAST if previous is None else previous.link
    if session.state != SESSION_DIRTY:
        execution.standing = FIRST
    else:
        execution.standing = WITHIN if previous is None or previous.standing == WITHIN else BEHIND_FIRST
    if execution.follows == CHAINED:  # it runs only in the state that the success of those before it leaves
        in_transaction = previous.statement.leaves_one_open(previous.scope == LATER)
    else:
        in_transaction = session.in_transaction()
    execution.scope = (
        LATER if in_transaction else
        (BEHIND_OPENING if session.wire.calls else OPENING) if leading else
        CONTROL if request.statement.controls_transaction else
        AUTOCOMMIT
    )
    request.execution = execution
    return execution


cdef inline bint is_whole_transaction(Execution execution) noexcept:
    """Whether it runs in autocommit, with no more of its caller's pipeline behind it for a failure to skip."""
    return execution.scope == AUTOCOMMIT and execution.link in (LAST, TWINNED)


cdef bint can_skip_reset(Session session, Request request, list setup) noexcept:
    """Whether the request is plain, and nothing else so far calls for a reset. Only then is it guarded as plain."""
    cdef Execution execution = request.execution
    cdef Profile profile = request.profile
    cdef BorrowSettings settings = session.settings
    if profile is None or not profile.is_plain or request.caching != KEEPS or request.shape > MANY or setup:
        return False
    if not session.wire.speaks_utf8() or (session.state == SESSION_DIRTY and session.wire.attendant is None):
        return False
    if settings is not None and (settings.local_sql is None or not is_whole_transaction(execution)):
        return False
    # The pool's `setup` may have drawn from a sequence too. Every borrower must see that currval, which only a reset
    # brings back.
    return request.is_plain_read() or (session.wipes() and not (profile.draws and session.plan.setup))


cdef int note_effect(Session session, Request request, list setup) except -1:
    """Gives the execution its effect and the profile that it relies on, and the session the state that it leaves."""
    cdef Execution execution = request.execution
    cdef bint is_guarded_anyway = execution.naming != UNNAMED and execution.scope == AUTOCOMMIT and not setup
    cdef bint has_state = session.state == SESSION_DIRTY or session.settings is not None
    if request.is_plain_read() and (execution.skips_reset or is_guarded_anyway):
        execution.effect = NO_EFFECT
    elif request.ends_block and not (has_state or session.has_written):
        execution.effect = NO_EFFECT
    elif request.shape == DESCRIBE:
        execution.effect = DESCRIBES
    else:
        execution.effect = COMMITS if request.statement.may_commit(execution.scope <= CONTROL) else MAY_WRITE
    if execution.skips_reset or execution.naming != UNNAMED or request.is_typed_by_profile():
        execution.profile = request.profile
    session.has_written |= execution.effect != NO_EFFECT
    session.has_unknown_settings |= bool(setup)
    if execution.skips_reset or (request.ends_block and not has_state):
        return 0
    if execution.effect >= MAY_WRITE:
        note_statement(session, request)
    return session.move(SESSION_DIRTY)


cdef bint may_meet_sequences(Session session, Request request) noexcept:
    """Whether `discard sequences` must go in front of the request, to hide an earlier borrower's currval.

    No plain statement can read currval, so a plain one in autocommit can do without. But it cannot wait beyond this
    borrower's own nextval or BEGIN, after which the earlier values could not be discarded separately.
    """
    cdef Execution execution = request.execution
    cdef bint draws = execution.skips_reset and request.profile.draws
    cdef bint is_apart = execution.skips_reset and is_whole_transaction(execution) and (request.last or not draws)
    cdef bint may_meet = session.drawn == BY_AN_EARLIER_BORROWER and not is_apart
    if may_meet or (draws and session.drawn == BY_NOBODY):
        session.drawn = BY_THIS_BORROWER if draws else BY_NOBODY
    return may_meet


cdef Situation situation_of(Session session, Request request, list setup, list leading) except *:
    """Sums up the request for `recipe_for`. It also gives the execution its name, its check and its effect."""
    cdef Execution execution = request.execution
    cdef Statement statement = request.statement
    cdef Profile profile = request.profile if session.wire.speaks_utf8() and not session.has_own_planning else None
    cdef Situation at
    execution.skips_reset = can_skip_reset(session, request, setup)
    if request.shape != SIMPLE:
        session.wire.load(request.params, 0)
        session.cache.choose_name(request, profile, session)
    note_effect(session, request, setup)
    at.check = session.cache.choose_check(execution)
    if not execution.skips_reset and session.wipes() and (setup or may_run_users_code(request)):
        session.reset.watch.is_due = True
    if request.profile is None and request.question is None and request.usage is not None:
        if request.caching <= TYPES_ONLY and session.wire.attendant is None and session.wire.speaks_utf8():
            request.question = session.facts.knowledge.question_if_due(request.usage)

    cdef Entry entry = execution.entry
    cdef Columns known = request.columns if entry is None or request.shape == STREAM else entry.columns
    at.naming, at.scope, at.link, at.shape = execution.naming, execution.scope, execution.link, request.shape
    at.is_query, at.is_pooled = statement.kind == QUERY, session.cache.is_pooled
    at.has_tables = at.check != NO_CHECK and len(execution.profile.guards.locks) > 0
    at.can_be_hidden = at.has_tables and execution.profile.guards.can_be_hidden
    at.gives_rows = not statement.is_rowless and (known is None or len(known.names) > 0)
    at.may_be_retyped, at.asks, at.is_fetch = request.can_be_retyped(), request.question is not None, request.batch > 0
    at.asks_planner = execution.plan_question is not None
    at.setting = (
        NO_SETTINGS if session.settings is None else
        FOR_TRANSACTION if execution.skips_reset else
        NO_SETTINGS if session.wire.calls else  # they have gone with the first of its pipeline
        FOR_SESSION
    )
    at.may_meet_sequences = may_meet_sequences(session, request)
    at.begins_with_options = bool(leading) and leading[0] != b"begin"
    at.asks_isolation = request.laziness == LAZY_IN_TRANSACTION and now() - session.read_committed_at > ISOLATION_LASTS
    at.may_have_floats = at.gives_rows and (known is None or (known.may_have_floats() and not execution.binary))
    if request.shape != STREAM:
        at.may_have_floats = request.shape != DESCRIBE and (
            statement.kind == RETURNS_ROWS or (statement.kind == QUERY and at.may_have_floats)
        )
    return at


cdef bint queue_steps(Session session, Request request, bint busy) except -1:
    """Queues the recipe's steps. False if it paused for the output to be written; call it again after that.

    `busy` says that other borrowers are active.
    """
    cdef Execution execution = request.execution
    cdef unsigned int step = 0
    while execution.steps_due:
        while not execution.steps_due >> step & 1:
            step += 1
        if step == STEP_RUN and not queue_runs(session.wire, request):
            return False
        execution.steps_due ^= 1 << step
        queue_step(session, request, <Step>step, busy)
    return True


cdef int queue_step(Session session, Request request, Step step, bint busy) except -1:
    cdef Wire wire = session.wire
    cdef Execution execution = request.execution
    cdef StatementCache cache = session.cache
    cdef Request command
    if step == STEP_ENTER:
        session.queue_entry(request)
        for command in execution.setup or ():  # as CLEANING, so that a failure stops the caller's statement
            session.leftovers.note(command.statement, False)
            for row in range(command.params.rows):
                wire.load(command.params, row)
                wire.queue_loaded_own(None, command.statement.sql, CLEANING)
    elif step == STEP_FORGET_SEQUENCES:
        queue_command(session, FORGET_SEQUENCES, CLEANING)
    elif step == STEP_COMMIT_THAT:
        queue_command(session, b"begin", CLEANING)  # BEGIN makes what has just run a part of its block
        queue_command(session, b"commit", CLEANING)
    elif step == STEP_SETTINGS:
        queue_settings(session)
    elif step == STEP_LOCAL_SETTINGS:
        queue_setter(session, session.settings.local_sql)
    elif step == STEP_LEADING:
        for sql in execution.leading or ():
            wire.queue_own(cache.command(wire, sql, LEADING) if sql == b"begin" else None, sql, LEADING)
    elif step == STEP_FLOATS_FIRST or step == STEP_FLOATS_LAST:
        wire.queue_sql(FLOAT_PROBE, LEADING if step == STEP_FLOATS_FIRST else TRAILING, FLOAT_DIGITS)
    elif step == STEP_WRAP:
        session.queue_opening(request)
    elif step == STEP_BEGIN or step == STEP_SAVEPOINT:
        queue_command(session, b"begin" if step == STEP_BEGIN else SAVEPOINT, LEADING)
    elif step == STEP_ASK:
        request.question.queue(session)
    elif step == STEP_LABEL or step == STEP_LABEL_AGAIN:
        wire.queue_parse(b"", request.statement.label, GUARD if step == STEP_LABEL else TRAILING)
    elif step == STEP_LOCK or step == STEP_LOCK_AFRESH:
        for sql in execution.profile.guards.locks:
            if step == STEP_LOCK_AFRESH or (name := cache.helper(wire, sql, GUARD).name) is None:
                wire.queue_parse(b"", sql, GUARD)
            else:
                wire.queue_describe(name, GUARD)
    elif step == STEP_GUARD:
        cache.queue_guard(wire, execution)
    elif step == STEP_ASK_PLANNER:
        execution.plan_question.queue(session)
    elif step == STEP_PARSE:
        # COMMIT runs by name only in a clean session. A borrower that is not plain may have dropped our statements, and
        # a COMMIT that fails cannot be sent again.
        if request.ends_block and session.state != SESSION_DIRTY and not cache.is_pooled:
            execution.name = cache.command(wire, request.statement.sql, PARSE) or b""
        if not (request.ends_block and execution.name):
            queue_parse(wire, request)
    elif step == STEP_CHECK_RESULT:
        wire.queue_describe(execution.name, GUARD)
    elif step == STEP_RELEASE or step == STEP_RELEASE_LAST:
        is_unnamed = not queue_command(session, RELEASE, TRAILING) and execution.naming == UNNAMED
        if is_unnamed and step == STEP_RELEASE and request.cursor is None:  # the RELEASE has replaced its Parse
            wire.queue_typed_parse(b"", request.statement.sql, execution.types, MAIN)
    elif step == STEP_COMMIT:
        queue_command(session, b"commit", TRAILING)
    elif step == STEP_ASK_IF_WRITTEN:
        wire.queue_sql(b"select pg_catalog.txid_current_if_assigned()", TRAILING, TRANSACTION_ID)
    elif step == STEP_ASK_ISOLATION:
        wire.queue_own(cache.command(wire, ISOLATION_PROBE, TRAILING), ISOLATION_PROBE, TRAILING, IS_READ_COMMITTED)
    elif step == STEP_SHARE_SYNC:
        wire.seal_without_sync()
    elif step == STEP_SEAL:
        return wire.seal() if wire.attendant is not None else session.seal_request(request, busy)
    return 0


cdef bint queue_command(Session session, bytes sql, Role role) except -1:
    """Queues one of our fixed commands. True if it runs as a prepared statement."""
    cdef bytes name = session.cache.command(session.wire, sql, role)
    session.wire.queue_own(name, sql, role)
    return name is not None


cdef int queue_parse(Wire wire, Request request) except -1:
    cdef Execution execution = request.execution
    cdef bytes prefix
    if request.trial is not None:
        return wire.queue_sql(request.trial, PARSE)
    if request.cursor is not None:
        prefix = b"declare " + request.cursor + b" no scroll cursor for "
        execution.own_text = prefix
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
        execution.next_row += 1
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
        execution.name = execution.entry.name
        return 0
    execution.name = b""
    execution.binary, execution.promised = False, None
    return wire.queue_loaded_parse(b"", request.statement.sql, MAIN)


cdef int queue_shared(Session session, Request request, BorrowSettings settings, bint precedes_twin) except -1:
    """Queues a whole plain read on a shared connection, behind those of other callers.

    Twins are runs of one statement, for calls that were all made before the first is sent. They share one guard, its
    locks and one Sync.
    """
    session.expect_settings(settings)
    begin_request(session, request, None, None, TWINNED if precedes_twin else LAST)
    return queue_steps(session, request, False)
