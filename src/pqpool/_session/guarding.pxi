# Sending a profile's guards, and the other statements of ours that are kept prepared.

cdef enum:
    CHECKS_COLUMNS = 1
    CHECKS_NAMES = 2
    CHECKS_OPERATORS = 4  # with the names
    CHECKS_PROOF = 8
    CHECKS_IMMUTABLES = 16

cdef double WATCH_INTERVAL = 1.0


cdef bint choose_guards(Session session, Request request, bint is_covered, bint has_savepoint) except -1:
    """True if there are any. It `is_covered` if they have just been queued for another, under the same Sync."""
    cdef Execution execution = request.execution
    cdef Profile profile = request.profile
    if profile is None or (execution.naming == UNNAMED and not request.is_typed_by_profile):
        return False
    execution.profile = profile
    if is_covered and execution.naming == CACHED:
        return False
    # For an inert statement it takes the locks, so that no table can change between the proof and the run.
    # A pooler may parse the statement at any run, and keeps the result under the profile's salt.
    cdef bint fixes_types = request.is_typed_by_profile or execution.entry.has_inferred_types
    # Bind is too late to learn that a number's own type no longer fits, once a savepoint has been released.
    cdef bint needs_columns = fixes_types or (request.params.may_retype and has_savepoint)
    if profile.column_guard is not None and (needs_columns or execution.is_inert or session.cache.is_pooled):
        execution.checks |= CHECKS_COLUMNS
    if (profile.inert_guard if execution.is_inert else profile.name_guard) is not None:
        execution.checks |= CHECKS_NAMES
        if execution.is_inert or (fixes_types and profile.inferred_guard is not None):
            execution.checks |= CHECKS_OPERATORS
    cdef Knowledge knowledge = session.facts.knowledge
    if execution.naming == CACHED and not profile.is_inert and now() >= knowledge.watch_due_at:
        knowledge.watch_due_at = now() + WATCH_INTERVAL
        execution.checks |= CHECKS_IMMUTABLES
    if execution.is_inert and execution.naming != CACHED and profile.proof is not None:
        execution.checks |= CHECKS_PROOF  # a new parse sees what gives the server no cause to redo an old one
    return execution.checks != 0


cdef int queue_guards(Session session, Request request) except -1:
    cdef Execution execution = request.execution
    cdef Profile profile = execution.profile
    cdef Wire wire = session.wire
    cdef Entry entry
    if execution.checks & CHECKS_OPERATORS and (execution.in_transaction or execution.undo == UNDO_TO_SAVEPOINT):
        queue_command(session, CATCH_UP, GUARD)  # apart and first, as that guard relies on being analysed again
    if execution.checks & CHECKS_COLUMNS:
        entry = prepared_helper(session, profile.column_guard, profile.column_types, GUARD)
        if entry.name is None:
            wire.queue_typed_parse(b"", profile.column_guard, profile.column_types, GUARD)
        else:
            wire.queue_describe(entry.name, GUARD)
    if execution.checks & CHECKS_OPERATORS:
        guard = profile.inert_guard if execution.is_inert else profile.inferred_guard
        entry = prepared_helper(session, guard, b"", GUARD)
        entry.stamps = entry.stamps or [b""]
        execution.stamps = profile.stamps[execution.is_inert] if session.cache.is_pooled else entry.stamps
        stamps = b"" if execution.checks & CHECKS_PROOF else execution.stamps[0]
        wire.queue_with_value(entry.name, guard, stamps, GUARD, STAMP)
    elif execution.checks & CHECKS_NAMES:
        queue_helper(session, profile.name_guard, GUARD)
    elif execution.checks & CHECKS_PROOF:
        wire.queue_sql(profile.proof, GUARD)
    if execution.checks & CHECKS_IMMUTABLES:
        name = None if session.cache.is_pooled else prepared_helper(session, WATCH, b"", GUARD).name
        searched = b"%d" % session.facts.knowledge.searched_digest
        wire.queue_with_value(name, WATCH, searched, GUARD, NO_PROBE)
    return 0


cdef Entry prepared_helper(Session session, bytes sql, bytes types, Role role):
    """A statement of ours that is kept prepared if there is room. If it had no name yet, its Parse is queued."""
    cdef Execution execution = session.wire.tail
    cdef Entry entry = session.cache.helpers.find(sql, types)
    cdef bint must_keep = execution.in_transaction or not session.cache.can_evict
    if entry.name is None and session.cache.helpers.name(entry, must_keep):
        execution.note_parse(entry)
        session.wire.queue_typed_parse(entry.name, sql, types, role)
    if role == GUARD:
        execution.note_guard(entry)
    return entry


cdef bint queue_helper(Session session, bytes sql, Role role) except -1:
    """True if it is run by name."""
    cdef bytes name = prepared_helper(session, sql, b"", role).name
    if name is None:
        session.wire.queue_sql(sql, role)
    else:
        session.wire.queue_prepared(name, role)
    return name is not None


cdef bint queue_command(Session session, bytes sql, Role role) except -1:
    """Likewise, for one whose text has no salt. A pooler that lost it could not be made to parse it again."""
    return session.wire.queue_sql(sql, role) if session.cache.is_pooled else queue_helper(session, sql, role)
