# Deciding how a request is sent. Nothing here changes anything: `begin_request` applies what has been decided.

cdef int MOST_RECHECKS = 16  # in one transaction. Past that it is cheaper to assume the worst, and to reset


cdef Decision decide(Session session, Request request, bint has_setup) except *:
    cdef Execution execution = request.execution
    cdef Profile profile = request.profile
    cdef Decision decision
    decision.naming = naming_for(session, request)
    decision.skips_reset = can_skip_reset(session, request, has_setup)
    decision.effect = effect_of(session, request, decision, has_setup)
    decision.relies_on_profile = (
        decision.skips_reset or decision.naming != UNNAMED or request.is_typed_by_profile()
        or request.is_pinned() or is_worth_a_guard(session, request)
    )
    if not decision.relies_on_profile:
        profile = None
    decision.check = check_for(session.cache, execution, profile)
    decision.runs_unknown_code = may_run_code(request) and not knows_its_code(request, profile)
    decision.is_rechecked = is_rechecked(session, request, profile, decision)
    decision.is_tentative = decision.is_rechecked and decision.skips_reset and is_tentative(session, request)
    decision.discards_plans = session.residue.must_discard(
        session.residue.user_of(session, profile, decision.runs_unknown_code)
    )
    # Binary is safe only once it is prepared: were the columns to change, the server would refuse to run it.
    cdef Columns columns = execution.entry.columns if decision.naming == CACHED else None
    decision.binary = execution.binary or (columns is not None and columns.all_binary and request.decoders is None)
    return decision


cdef bint may_be_kept(Session session, Request request) noexcept:
    cdef Profile profile = request.profile
    if profile is None or not profile.can_be_kept or request.caching != KEEPS or request.is_judged_by_core:
        return False
    return session.wire.speaks_utf8() and not session.has_own_planning


cdef Naming naming_for(Session session, Request request) except? UNNAMED:
    cdef Execution execution = request.execution
    cdef StatementCache cache = session.cache
    if not may_be_kept(session, request):
        return UNNAMED
    if request.profile.planning is not None and not request.profile.planning.allows(request, session):
        return UNNAMED
    if execution.entry.name is not None:
        return CACHED
    is_possible = cache.statements.can_name(execution.entry, cache.must_keep(execution))
    return NEWLY_NAMED if is_possible and cache.is_worth_a_name(execution.entry) else UNNAMED


cdef bint can_skip_reset(Session session, Request request, bint has_setup) noexcept:
    """Whether the request is plain, and nothing else so far calls for a reset. Only then is it guarded as plain."""
    cdef Profile profile = request.profile
    cdef BorrowSettings settings = session.settings
    if profile is None or not profile.is_plain or request.caching != KEEPS or request.shape > MANY or has_setup:
        return False
    if not session.wire.speaks_utf8() or (session.state == SESSION_DIRTY and session.wire.attendant is None):
        return False
    if settings is not None and (settings.local_sql is None or not request.execution.is_whole_transaction()):
        return False
    # The pool's `setup` may have drawn from a sequence too. Every borrower must see that currval, which only a reset
    # brings back.
    return request.is_plain_read() or (session.wipes() and not (profile.draws and session.plan.setup))


cdef bint knows_its_code(Request request, Profile profile) noexcept:
    """A cursor runs its code in later calls, which nothing checks."""
    return profile is not None and profile.harm != UNKNOWN_HARM and request.cursor is None and request.shape <= MANY


cdef bint is_rechecked(Session session, Request request, Profile profile, Decision decision) noexcept:
    """Whether the session would be cleaned too little, were the statement to run code that its guard has not seen."""
    cdef Execution execution = request.execution
    if profile is None or profile.guards is None:
        return False
    if decision.skips_reset:
        return session.wipes() or execution.is_shared or execution.scope != AUTOCOMMIT
    if profile.harm >= SETS:  # a role that it sets could make the recheck fail
        return False
    cdef bint has_given_up = execution.scope >= BEHIND_OPENING and session.rechecks >= MOST_RECHECKS
    return session.residue.is_wary() and may_run_code(request) and not decision.runs_unknown_code and not has_given_up


cdef bint is_tentative(Session session, Request request) noexcept:
    """Whether the run must be rolled back if a migration has made it not plain, as a reset would come too late.

    A twin would have seen the state of those before it. A read that waits too long behind another is sent elsewhere
    too. A lazy transaction's read would write outside that transaction. A pooler's next client would have the
    backend by then.
    """
    cdef Execution execution = request.execution
    if not (execution.is_first_twin and execution.is_last_twin):
        return True
    if session.leaves_unread(request) and execution.scope == AUTOCOMMIT and not session.facts.has_old_snapshots:
        return True
    cdef bint is_behind_another = session.wire.calls > 0 or session.state == SESSION_DIRTY
    return execution.is_shared and (is_behind_another or request.laziness == LAZY_IN_TRANSACTION)


cdef Effect effect_of(Session session, Request request, Decision decision, bint has_setup) noexcept:
    cdef Scope scope = request.execution.scope
    cdef bint is_guarded_anyway = decision.naming != UNNAMED and scope == AUTOCOMMIT and not has_setup
    if request.is_plain_read() and (decision.skips_reset or is_guarded_anyway):
        return NO_EFFECT
    if request.ends_block and not (has_state(session) or session.has_written):
        return NO_EFFECT
    if request.shape == DESCRIBE or (request.question is not None and not request.is_callers):
        return DESCRIBES
    return COMMITS if request.statement.may_commit(scope <= CONTROL) else MAY_WRITE


cdef inline bint has_state(Session session) noexcept:
    return session.state == SESSION_DIRTY or session.settings is not None


cdef bint may_run_code(Request request) noexcept:
    """The planner runs functions too, for its estimates."""
    if request.plan_question is not None:
        return True
    return request.is_callers and request.statement.runs_code and request.shape != DESCRIBE


cdef bint is_worth_a_guard(Session session, Request request) noexcept:
    """Whether a guard that only shows which code the statement can reach costs less than unknown code would.

    A lazy borrow also relies on that, to give its connection back.
    """
    cdef Profile profile = request.profile
    if profile is None or profile.harm == UNKNOWN_HARM or request.cursor is not None or request.shape > MANY:
        return False
    is_wanted = session.residue.is_wary() or (request.laziness != NOT_LAZY and profile.trace != LEAVES_STATE)
    return session.wire.speaks_utf8() and (profile.guards is None or is_wanted)


cdef Check check_for(StatementCache cache, Execution execution, Profile profile) except? NO_CHECK:
    """How much has to be checked in front of an execution that relies on that profile.

    It leaves out what an earlier check covers. A check lasts while its locks are held and only plain statements run.
    But no lock keeps a table from being hidden, or a function as it is.
    """
    cdef Guards guards = None if profile is None else profile.guards
    if guards is None:
        return NO_CHECK
    cdef bint is_due = guards.can_be_hidden or profile.has_bodies
    if not cache.is_covered(execution, guards) or (is_due and execution.is_first_twin):
        # Calls that share a Sync were all made before the first ran.
        is_joined = execution.scope >= BEHIND_OPENING or execution.follows >= SHARED_SYNC
        return CHECK_TABLES if is_joined and guards.casts in cache.covered else CHECK_ALL
    return NO_CHECK if execution.entry in cache.covered else CHECK_RESULT


cdef Situation situation_of(Session session, Request request) except *:
    """Sums up the request for `recipe_for`, once its execution has adopted a decision."""
    cdef Execution execution = request.execution
    cdef Statement statement = request.statement
    cdef Guards guards = None if execution.profile is None else execution.profile.guards
    cdef Columns known = request.columns if request.shape == STREAM else execution.entry.columns
    cdef Situation at
    at.naming, at.scope, at.link, at.shape = execution.naming, execution.scope, execution.link, request.shape
    at.check, at.is_query, at.shares_names = execution.check, statement.kind == QUERY, session.cache.shares_names
    at.has_tables = at.check != NO_CHECK and len(guards.locks) > 0
    at.can_be_hidden = at.has_tables and guards.can_be_hidden
    at.gives_rows = not statement.is_rowless and (known is None or len(known.names) > 0)
    at.may_be_retyped, at.asks, at.is_fetch = request.can_be_retyped(), request.question is not None, request.batch > 0
    at.asks_planner, at.discards_plans = execution.plan_question is not None, execution.discards_plans
    at.parses_recheck, at.rechecks = execution.is_rechecked, execution.is_rechecked and execution.is_last_twin
    at.setting = (
        NO_SETTINGS if session.settings is None or session.settings is execution.inherited_settings else
        FOR_TRANSACTION if execution.skips_reset else
        NO_SETTINGS if session.wire.calls else  # they have gone with the first of its pipeline
        FOR_SESSION
    )
    at.begins_with_options = bool(execution.leading) and execution.leading[0] != b"begin"
    at.asks_isolation = request.laziness == LAZY_IN_TRANSACTION and now() - session.read_committed_at > ISOLATION_LASTS
    at.may_have_floats = at.gives_rows and (known is None or (known.may_have_floats() and not execution.binary))
    if request.shape != STREAM:
        at.may_have_floats = request.shape != DESCRIBE and (
            statement.kind == RETURNS_ROWS or (statement.kind == QUERY and at.may_have_floats)
        )
    return at
