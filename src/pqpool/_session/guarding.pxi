# Sending a profile's guards, and the other statements of ours that are kept prepared.

cdef enum:
    CHECKS_COLUMNS = 1
    CHECKS_NAMES = 2
    CHECKS_AFTER_ANALYSIS = 4  # with the names
    CHECKS_PROOF = 8
    CHECKS_IMMUTABLES = 16
    CHECKS_SNAPSHOT = 32
    CHECKS_ISOLATION = 64
    CATCHES_UP = 128

cdef double WATCH_INTERVAL = 1.0


cdef bint choose_guards(Session session, Request request, bint is_covered, bint is_later) except -1:
    """True if there are any. It `is_covered` if they have just been queued for another, under the same Sync.
    It `is_later` if something has come before it in its transaction.
    """
    cdef Execution execution = request.execution
    cdef Profile profile = request.profile
    if profile is None or (execution.naming == UNNAMED and not request.is_typed_by_profile):
        return False
    execution.profile = profile
    if is_covered and execution.naming == CACHED:
        return False
    cdef bint fixes_types = request.is_typed_by_profile or execution.entry.has_inferred_types
    if profile.column_guard is not None:  # it also takes the locks, so that the rest see a migration that is waited for
        execution.checks |= CHECKS_COLUMNS
    if (profile.inert_guard if execution.is_inert else profile.proving_guard) is not None:
        execution.checks |= CHECKS_NAMES | CHECKS_AFTER_ANALYSIS
        execution.checks |= CATCHES_UP if execution.is_inert or fixes_types else 0
    elif profile.name_guard is not None and not execution.is_inert:
        execution.checks |= CHECKS_NAMES
    if profile.snapshot_guard is not None and is_later:
        execution.checks |= choose_snapshot_guard(session, request.usage)
    cdef Knowledge knowledge = session.facts.knowledge
    if execution.naming == CACHED and not profile.is_inert and now() >= knowledge.watch_due_at:
        knowledge.watch_due_at = now() + WATCH_INTERVAL
        execution.checks |= CHECKS_IMMUTABLES
    if execution.is_inert and execution.naming != CACHED and profile.proof is not None:
        execution.checks |= CHECKS_PROOF  # a new parse sees what gives the server no cause to redo an old one
    return execution.checks != 0


cdef int choose_snapshot_guard(Session session, Usage usage) noexcept:
    """Most transactions need none, so a statement first insists on such a one, which spares the rest of it any."""
    if session.reads_committed_in == session.transaction_number:
        return 0
    if usage.meets_snapshots:
        return CHECKS_SNAPSHOT
    session.reads_committed_in = session.transaction_number  # or nothing behind it runs
    return CHECKS_ISOLATION


cdef int queue_guards(Session session, Request request) except -1:
    cdef Execution execution = request.execution
    cdef Profile profile = execution.profile
    cdef Wire wire = session.wire
    cdef Entry entry
    if execution.checks & CATCHES_UP and (execution.in_transaction or execution.undo == UNDO_TO_SAVEPOINT):
        queue_command(session, CATCH_UP, GUARD)  # apart and first, as that guard relies on being analysed again
    if execution.checks & CHECKS_COLUMNS:
        queue_analysis(session, profile.column_guard, profile.column_types)
    if execution.checks & CHECKS_AFTER_ANALYSIS:
        guard = profile.inert_guard if execution.is_inert else profile.proving_guard
        entry = prepared_helper(session, guard, b"", GUARD)
        entry.stamps = entry.stamps or [b""]
        execution.stamps = profile.stamps[execution.is_inert] if session.cache.is_pooled else entry.stamps
        stamps = b"" if execution.checks & CHECKS_PROOF else execution.stamps[0]
        wire.queue_with_value(entry.name, guard, stamps, GUARD, STAMP)
    elif execution.checks & CHECKS_NAMES:
        queue_helper(session, profile.name_guard, GUARD)
    elif execution.checks & CHECKS_PROOF:
        wire.queue_sql(profile.proof, GUARD)
    if execution.checks & CHECKS_SNAPSHOT:
        queue_helper(session, profile.snapshot_guard, GUARD, READS_COMMITTED)
    elif execution.checks & CHECKS_ISOLATION:
        queue_command(session, ISOLATION_GUARD, GUARD, READS_COMMITTED)
    if execution.checks & CHECKS_IMMUTABLES:
        name = None if session.cache.is_pooled else prepared_helper(session, WATCH, b"", GUARD).name
        searched = b"%d" % session.facts.knowledge.searched_digest
        wire.queue_with_value(name, WATCH, searched, GUARD, NO_PROBE)
    return 0


cdef int queue_analysis(Session session, bytes sql, bytes types) except -1:
    """Has the server take a statement's locks, and analyse it if that is due. It is never run."""
    cdef bytes name = prepared_helper(session, sql, types, GUARD).name
    if name is None:
        return session.wire.queue_typed_parse(b"", sql, types, GUARD)
    return session.wire.queue_describe(name, GUARD)


cdef Entry prepared_helper(Session session, bytes sql, bytes types, Role role):
    """A statement of ours that is kept prepared if there is room. If it had no name yet, its Parse is queued."""
    cdef Execution execution = session.wire.tail
    cdef Entry entry = session.cache.helpers.find(sql, types)
    cdef bint must_keep = execution.in_transaction or not session.cache.can_evict
    if entry.name is None and session.cache.helpers.name(entry, must_keep):
        session.wire.queue_typed_parse(entry.name, sql, types, role)
        execution.note_parse(entry)
    if role == GUARD:
        execution.note_guard(entry)
    return entry


cdef bint queue_helper(Session session, bytes sql, Role role, Probe probe=NO_PROBE) except -1:
    """True if it is run by name."""
    cdef bytes name = prepared_helper(session, sql, b"", role).name
    session.wire.queue_own(name, sql, role, probe)
    return name is not None


cdef bint queue_command(Session session, bytes sql, Role role, Probe probe=NO_PROBE) except -1:
    """Likewise, for one whose text has no salt. A pooler that lost it could not be made to parse it again."""
    if session.cache.is_pooled:
        return session.wire.queue_sql(sql, role, probe)
    return queue_helper(session, sql, role, probe)
