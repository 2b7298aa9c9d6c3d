# What is sent for a request: `begin_request`, `queue_rows` until it has queued them all, and `end_request`.
#
#     <fence or claim> <set-up> <leading SQL> [savepoint | begin] [guards] [Parse] [release] Bind... [commit] [probes]
#
# The savepoint or transaction of our own is there when the server may refuse the guard or the Parse, so that
# `Session.undo` can make the refusal unseen.

# Floats in text lose digits under a setting that the server does not report, so it is asked beside the statement.
cdef bytes FLOAT_PROBE = b"show extra_float_digits"
cdef bytes SAVEPOINT = b"savepoint pqpool_check", RELEASE = b"release pqpool_check"
cdef bytes EXPLAIN = b"explain verbose "  # Describe checks only a statement that gives rows
cdef tuple ROLL_BACK = (b"rollback",), ROLL_BACK_TO = (b"rollback to pqpool_check", RELEASE)


cdef inline Mode mode_of(Shape shape) noexcept:
    if shape == SIMPLE:
        return SCRIPT
    return TOTAL_COUNT if shape == MANY else ROW_BY_ROW if shape == STREAM else LAST_RESULT


cdef int begin_request(Session session, Request request, list setup, list leading, Place place) except -1:
    """In front ride the requests of the borrow's `setup`, where they are due, and the `leading` SQL."""
    cdef Wire wire = session.wire
    cdef Execution execution = Execution.__new__(Execution)
    cdef bint is_behind = wire.calls > 0
    execution.session = session
    execution.is_call = True
    execution.mode = mode_of(request.shape)
    execution.columns = request.columns
    execution.binary = request.shape == STREAM and request.columns.all_binary
    execution.is_first = session.state != SESSION_DIRTY
    execution.in_transaction = place.in_transaction if place.is_chained else session.in_transaction()
    execution.in_autocommit = not (execution.in_transaction or leading)
    execution.may_share_sync = place.may_share_sync
    execution.is_chained = place.is_chained and place.is_followed
    session.transaction_number += request.may_move_transaction() or not (execution.in_transaction or is_behind)
    execution.transaction_number = session.transaction_number
    execution.stays_in_autocommit = execution.in_autocommit and not request.statement.controls_transaction
    execution.ends_borrow = request.last
    execution.is_shared = wire.attendant is not None
    request.execution = execution
    if request.shape != SIMPLE:
        choose_name(session, request)
    execution.is_inert = not setup and keeps_clean(session, request)
    if not execution.is_inert:
        execution.may_write = request.shape != DESCRIBE
        execution.commits = execution.may_write and request.statement.may_commit(execution.in_autocommit)
        session.move(SESSION_DIRTY)
    if request.shape == SIMPLE:
        execution.next_row = request.params.rows
        return session.send_script(request)
    if session.cache.evicted and session.cache.can_evict and not execution.in_transaction and not is_behind:
        session.open_own()
        session.cache.queue_evictions(wire)
        wire.seal()

    if wire.holds_back and wire.tail is session.unawaited:
        wire.take_back_sync()
    wire.open(execution)
    session.queue_entry(request, place, setup)
    if session.settings is not None and not is_behind and not execution.in_transaction:
        queue_settings(session, not session.can_fail_outside_a_block())
    if leading:
        for sql in leading:
            wire.queue_sql(sql, LEADING)
    if request.shape == STREAM and request.columns.may_have_floats() and not execution.binary:
        wire.queue_sql(FLOAT_PROBE, LEADING, FLOAT_DIGITS)  # in front, as rows are read before the exchange has ended
    if not place.is_followed:
        session.queue_opening(request)
    if wire.loaded is not <void*>request.params:
        wire.load(request.params, 0)
    if execution.in_transaction or (leading and is_behind):
        return queue_first_parse(session, request, UNDO_TO_SAVEPOINT, False)
    if place.is_followed and request.statement.controls_transaction:
        return queue_first_parse(session, request, CANNOT_UNDO, False)
    cdef Undo way = UNDO_OWN_TRANSACTION if place.is_followed and not leading else UNDO_ALL
    return queue_first_parse(session, request, way, place.is_covered)


cdef bint keeps_clean(Session session, Request request) noexcept:
    """Whether it is to go as inert. In a transaction that may have changed something, that would gain nothing."""
    if session.state == SESSION_DIRTY and not request.execution.in_autocommit:
        return False
    if request.ends_block:
        return session.state != SESSION_DIRTY
    return request.is_inert() and request.execution.naming != UNNAMED


cdef int queue_setup(Session session, list setup) except -1:
    """Runs the borrow's own set-up as cleaning, so that nothing follows if it fails."""
    cdef Request command
    for command in setup:
        session.leftovers.note(command.statement, False)
        for row in range(command.params.rows):
            session.wire.load(command.params, row)
            session.wire.queue_loaded_own(None, command.statement.sql, CLEANING)
    return 0


cdef int queue_first_parse(Session session, Request request, Undo way, bint is_covered) except -1:
    """Leaves the statement ready to be bound, under `execution.name`. `way` is how a refusal could be undone here."""
    cdef Wire wire = session.wire
    cdef Execution execution = request.execution
    cdef Statement statement = request.statement
    cdef Entry entry = execution.entry
    cdef bint has_run = entry.columns is not None and not request.was_refused
    cdef bint may_be_refused = choose_guards(session, request, is_covered, way == UNDO_TO_SAVEPOINT)
    may_be_refused |= request.shape == DESCRIBE or (execution.naming != CACHED and request.can_be_retyped())
    if way == UNDO_OWN_TRANSACTION:
        may_be_refused = execution.may_share_sync or (may_be_refused and statement.kind == QUERY)
    if way == UNDO_ALL or may_be_refused:
        execution.undo = way
    if execution.undo == UNDO_TO_SAVEPOINT or execution.undo == UNDO_OWN_TRANSACTION:
        queue_command(session, SAVEPOINT if way == UNDO_TO_SAVEPOINT else b"begin", LEADING)

    if request.question is not None:
        request.question.queue(wire, GUARD)
        wire.load(request.params, 0)
    # A pooler may have an old one under a new name; and may parse it then, which must not be unless the guards hold.
    cdef bint is_pooled = session.cache.is_pooled
    cdef bint may_be_stale = may_be_refused and execution.naming >= (NEWLY_NAMED if is_pooled else CACHED)
    cdef bint has_savepoint = execution.undo == UNDO_TO_SAVEPOINT
    if may_be_stale and statement.locks and not is_pooled:
        wire.queue_describe(entry.name, GUARD)  # its own locks come first, since raising a lock could deadlock
    queue_guards(session, request)
    if execution.naming != CACHED:
        queue_parse(session, request)
    # Bind would find out too late to undo that its result has changed, or that a number's own type no longer fits.
    if may_be_stale and (has_savepoint or (is_pooled and statement.locks)):
        if not has_run or entry.columns.names:
            wire.queue_describe(entry.name, GUARD)
        if has_savepoint and request.params.may_retype and not (has_run and entry.columns.names):
            queue_analysis(session, EXPLAIN + execution.sql.lstrip(b"; \t\r\n"), execution.types)
    if has_savepoint and request.shape != DESCRIBE:
        # The statement stays outside the savepoint, so that it takes no transaction id of its own.
        is_by_name = queue_command(session, RELEASE, TRAILING)
        if not is_by_name and execution.naming == UNNAMED and request.cursor is None:
            wire.queue_loaded_parse(b"", statement.sql, MAIN)  # which an unnamed RELEASE has taken the place of
    return 0


cdef int choose_name(Session session, Request request) except -1:
    cdef Execution execution = request.execution
    cdef Shelf shelf = session.cache.statements
    session.wire.load(request.params, 0)
    execution.types = session.wire.loaded_types()
    cdef bint is_kept = request.profile is not None and request.profile.can_be_kept
    is_kept &= request.reuse and request.statement.reusable
    is_kept &= session.wire.speaks_utf8() and (execution.is_shared or not session.facts.knowledge.has_false_immutable)
    execution.sql = request.profile.sql if is_kept else request.statement.sql
    cdef Entry entry = shelf.find(execution.sql, execution.types)
    execution.entry = entry
    execution.name = b""
    if not is_kept:
        return 0
    if entry.name is not None and entry.profile is not request.profile:
        shelf.evict(entry)
    if entry.name is not None:
        execution.naming = CACHED
        # Binary is safe only now: were the columns to change, the server would refuse to run it.
        execution.binary = entry.columns is not None and entry.columns.all_binary
        execution.promised = None if session.cache.is_pooled else entry.columns  # a pooler may parse it anew
    elif shelf.name(entry, not execution.is_shared and (execution.in_transaction or not session.cache.can_evict)):
        execution.naming = NEWLY_NAMED
        entry.profile = request.profile
        # The server fixes an inferred type at the parse and keeps it, whatever becomes of the column.
        oids = memoryview(execution.types).cast("I")
        entry.has_inferred_types = not all([oid or request.statement.casts.get(i, 0) > 0 for i, oid in enumerate(oids)])
    execution.name = entry.name or b""
    return 0


cdef int queue_parse(Session session, Request request) except -1:
    cdef Execution execution = request.execution
    cdef bytes prefix
    if request.cursor is not None:
        prefix = b"declare " + request.cursor + b" no scroll cursor for "
        execution.own_text = len(prefix)
        return session.wire.queue_loaded_own(None, prefix + request.statement.sql, PARSE)
    session.wire.queue_loaded_parse(execution.name, execution.sql, PARSE)
    return execution.note_parse(execution.entry) if execution.naming == NEWLY_NAMED else 0


cdef bint queue_rows(Session session, Request request) except -1:
    """False if it stopped for the output to be written."""
    cdef Wire wire = session.wire
    cdef Execution execution = request.execution
    while execution.next_row < request.params.rows and execution.error == NULL and not wire.is_lost():
        if execution.next_row:
            if wire.unsent >= CHUNK:
                return False
            if wire.load(request.params, execution.next_row):
                retype_batch(wire, request)
        execution.next_row += 1
        if request.cursor is not None:
            wire.queue_sql(b"fetch %d from %s" % (request.batch, request.cursor), MAIN)
        elif request.shape == DESCRIBE:
            wire.queue_describe(execution.name, MAIN)
        else:
            wire.queue_statement(execution.name, request.statement, execution.binary)
    return True


cdef int retype_batch(Wire wire, Request request) except -1:
    """A row whose types are not those of the row before."""
    cdef Execution execution = request.execution
    if execution.entry.name is not None and execution.naming != UNNAMED and wire.loaded_types() == execution.types:
        execution.name = execution.entry.name
        return 0
    execution.name = b""
    execution.binary, execution.promised = False, None
    return wire.queue_loaded_parse(b"", request.statement.sql, MAIN)


cdef int queue_trailers(Session session, Request request) except -1:
    cdef Execution execution = request.execution
    cdef Columns known = execution.entry.columns
    if execution.undo == UNDO_OWN_TRANSACTION:
        queue_command(session, b"commit", TRAILING)
    elif execution.undo == UNDO_TO_SAVEPOINT and request.shape == DESCRIBE:
        queue_command(session, RELEASE, TRAILING)
    if request.asks_if_written:
        session.wire.queue_sql(b"select pg_catalog.txid_current_if_assigned()", TRAILING, TRANSACTION_ID)
    if request.shape in (ONCE, MANY) and request.statement.kind in (QUERY, RETURNS_ROWS):
        unknown = known is None or request.statement.kind == RETURNS_ROWS
        if unknown or (known.may_have_floats() and not execution.binary):
            session.wire.queue_sql(FLOAT_PROBE, TRAILING, FLOAT_DIGITS)
    return 0


cdef int end_request(Session session, Request request, bint busy) except -1:
    cdef Execution execution = request.execution
    cdef bint is_new = execution.naming == UNNAMED and (execution.entry is None or execution.entry.columns is None)
    if request.shape != DESCRIBE and not execution.is_inert:
        session.leftovers.note(request.statement, is_new)
    if request.shape == SIMPLE:
        return 0
    queue_trailers(session, request)
    if execution.is_chained or (execution.undo == UNDO_OWN_TRANSACTION and execution.may_share_sync):
        return session.wire.seal_without_sync()
    return session.seal_request(request, busy)


cdef int queue_shared(Session session, Request request, bint follows_twin, bint precedes_twin) except -1:
    """A whole inert request, behind those of other callers. Twins are runs of one statement, for calls that were all
    made before the first is sent. They share its guards, its locks and its Sync.
    """
    cdef bint behind_reset = session.state != SESSION_DIRTY and not follows_twin
    session.expect_settings(None)
    begin_request(session, request, None, None, Place(behind_reset, False, False, follows_twin, False, False))
    queue_rows(session, request)
    queue_trailers(session, request)
    return session.wire.seal_without_sync() if precedes_twin else session.wire.seal()
