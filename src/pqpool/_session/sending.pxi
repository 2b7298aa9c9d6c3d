# What is sent for a request: `begin_request`, `queue_rows` until it has queued them all, and `end_request`.

# Floats in text lose digits under a setting that the server does not report, so it is asked beside the statement.
cdef bytes FLOAT_PROBE = b"show extra_float_digits"
cdef bytes FULL_PROBE = b"select pg_catalog.current_setting('extra_float_digits'), pg_catalog.pg_my_temp_schema()"
# The reported settings that decide what a literal means.
cdef tuple LITERAL_SETTINGS = (b"TimeZone", b"DateStyle", b"IntervalStyle", b"standard_conforming_strings")


cdef inline Mode mode_of(Shape shape) noexcept:
    if shape == SIMPLE:
        return SCRIPT
    return TOTAL_COUNT if shape == MANY else ROW_BY_ROW if shape == STREAM else LAST_RESULT


cdef int begin_request(Session session, Request request, list setup, list leading, bint behind_reset) except -1:
    """In front ride the requests of the borrow's `setup`, where they are due, and the `leading` SQL.

    `behind_reset` says that nothing of this borrow's has been answered yet.
    """
    cdef Wire wire = session.wire
    cdef StatementCache cache = session.cache
    cdef Execution execution = Execution.__new__(Execution)
    execution.session = session
    execution.is_call = True
    execution.mode = mode_of(request.shape)
    execution.columns = request.columns
    execution.binary = request.shape == STREAM and request.columns.all_binary
    execution.is_first = session.state != SESSION_DIRTY
    execution.in_transaction = session.in_transaction()
    # Behind another request, the state of the transaction is not known yet.
    cdef bint autocommit = (wire.calls and not request.batch) or not (execution.in_transaction or leading)
    execution.commits = request.shape != DESCRIBE and request.statement.may_commit(autocommit)
    request.execution = execution
    session.move(SESSION_DIRTY)
    cache.follow_schema(session.facts.schema_version)
    if request.shape == SIMPLE:
        execution.next_row = request.params.rows
        if session.temp == LACKS_TEMP and (request.statement.calls or request.statement.writes):
            session.temp = MAY_HAVE_TEMP
        return session.send_script(request)
    if cache.evicted and not execution.in_transaction and not wire.calls:
        session.open_own()
        cache.queue_evictions(wire)
        wire.seal()

    wire.open(execution)
    session.queue_entry(request, behind_reset, setup)
    if leading:
        for sql in leading:
            wire.queue_sql(sql, LEADING)
    if request.shape == STREAM and request.columns.has_floats and not execution.binary:
        wire.queue_sql(FLOAT_PROBE, LEADING, FLOAT_DIGITS)  # in front, as rows are read before the exchange has ended
    return session.queue_hold(request)


cdef int queue_setup(Session session, list setup, Request request) except -1:
    """Runs the borrow's own set-up as cleaning, so that nothing follows if it fails."""
    cdef Request command
    for command in setup:
        note_sent(session, command.statement, False)
        if session.temp == LACKS_TEMP and command.statement.kind == RUNS_CODE:
            session.temp = MAY_HAVE_TEMP
        for row in range(command.params.rows):
            session.wire.load(command.params, row)
            session.wire.queue_loaded_sql(command.statement.sql, CLEANING)
    request.reuse &= not request.statement.has_dates  # it may be changing the time zone
    return 0


cdef void note_sent(Session session, Statement statement, bint first_run) noexcept:
    session.leftovers.note(statement, first_run)
    session.changed_schema |= statement.changes_schema


cdef bint queue_rows(Session session, Request request) except -1:
    """False if it stopped for the output to be written."""
    cdef Wire wire = session.wire
    cdef Execution execution = request.execution
    cdef bytes name = b""
    cdef bint retyped
    while execution.next_row < request.params.rows and execution.error == NULL and not wire.is_lost():
        if wire.unsent >= CHUNK and execution.next_row:
            return False
        retyped = wire.load(request.params, execution.next_row)
        if execution.next_row == 0:
            name = choose_name(session, request)
        execution.next_row += 1
        if request.cursor is not None:
            queue_cursor(wire, request)
            continue
        if retyped and execution.naming != CACHED:
            wire.queue_loaded_parse(name, request.statement.sql)
        if request.shape == DESCRIBE:
            wire.queue_describe(name, MAIN)
        else:
            wire.queue_loaded_prepared(name, MAIN, execution.binary)
    return True


cdef int queue_cursor(Wire wire, Request request) except -1:
    cdef bytes prefix = b"declare " + request.cursor + b" no scroll cursor for "
    request.execution.own_text = len(prefix)
    wire.queue_loaded_sql(prefix + request.statement.sql, PARSE)
    return wire.queue_sql(b"fetch %d from %s" % (request.batch, request.cursor), MAIN)


cdef bytes choose_name(Session session, Request request):
    """The prepared statement to run, or to prepare and run. The empty name has it parsed afresh."""
    cdef Execution execution = request.execution
    cdef Entry entry = session.cache.find(request.statement, session.wire.loaded_types())
    execution.entry = entry
    if not (request.reuse and entry.types_fixed and can_reuse(session, request)):
        return b""
    if entry.name is not None:
        session.cache.touch(entry)
        execution.naming = CACHED
        # Binary is safe only now: were the columns to change, the server would refuse to run it.
        if entry.columns is not None:
            execution.binary = entry.columns.all_binary and entry.columns.types is session.types
    elif session.cache.name(entry, execution.in_transaction):
        execution.naming = NEWLY_NAMED
    return entry.name or b""


cdef bint can_reuse(Session session, Request request) except -1:
    cdef int i
    # A new temporary table can hide a real one without the server planning again.
    if session.temp != LACKS_TEMP:
        if not (request.execution.is_first and session.wipes() and not session.reset.restore):
            return False
    if not request.statement.reusable or not session.wire.speaks_utf8():
        return False
    if request.statement.has_dates:
        for i in range(len(LITERAL_SETTINGS)):
            if strcmp(session.wire.reported(LITERAL_SETTINGS[i]), session.literal_settings[i]):
                return False
    return True


cdef int end_request(Session session, Request request, bint busy) except -1:
    cdef Statement statement = request.statement
    cdef Execution execution = request.execution
    cdef Columns known = None if execution.entry is None else execution.entry.columns
    note_sent(session, statement, known is None)
    if request.shape == SIMPLE:
        return 0
    if request.asks_if_written:
        session.wire.queue_sql(b"select pg_catalog.txid_current_if_assigned()", TRAILING, TRANSACTION_ID)
    if request.shape != STREAM and request.shape != DESCRIBE and statement.kind in (QUERY, RUNS_CODE):
        if session.cache.capacity and (
            statement.kind == RUNS_CODE
            or (session.temp == MAY_HAVE_TEMP and execution.naming != CACHED)
            or (known is None and (statement.calls or statement.writes))
            or (statement.calls and not session.wipes() and session.temp != HAS_TEMP)
        ):
            session.wire.queue_sql(FULL_PROBE, TRAILING, FLOAT_DIGITS)
        elif known is None or statement.kind == RUNS_CODE or (known.has_floats and not execution.binary):
            session.wire.queue_sql(FLOAT_PROBE, TRAILING, FLOAT_DIGITS)
    return session.seal_request(request, busy)
