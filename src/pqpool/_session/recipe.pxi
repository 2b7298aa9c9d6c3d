# What is sent for a statement. `recipe_for` alone decides that, from a `Situation`, and does no I/O. `sending.pxi` then
# queues each step that it has chosen, in the order below. recipe.pxd explains each step and each mode, and
# "What is sent" in docs/design/cache.md shows the usual sequences.
#
# A prepared statement can go wrong where a fresh parse would not: the server keeps the parameter types that it first
# inferred, refuses a result that has changed, and does not notice a new object that hides an old one. What the pool
# has learnt can be stale too: the types that it encodes parameters for, and that a statement needs no reset. So
# whenever an execution relies on any of those, three things happen, in this order:
#
# 1. We take the statement's locks. From then on no migration can change its tables, and the guard will see any
#    migration that we had to wait for.
# 2. The guard checks the facts that the statement was judged by. If it fails, the server skips the statement.
# 3. We undo what that failure has done to the transaction, and send the statement again, to be parsed afresh.
#
# Only the third depends on where the statement stands. If nothing came before it in its transaction, a rollback undoes
# the failure. Otherwise the checks go inside a savepoint. The statement itself stays outside, so that it takes no
# subtransaction id, and its own errors fail the transaction as they should.

cdef inline unsigned int steps_if(bint is_due, Step step) noexcept:
    return is_due << step


cpdef Recipe recipe_for(Situation at) noexcept:
    cdef bint is_guarded = at.check in (CHECK_TABLES, CHECK_ALL)
    cdef bint has_earlier_work = at.scope in (BEHIND_OPENING, LATER)  # in its transaction
    cdef bint in_transaction = has_earlier_work or at.scope == OPENING
    cdef bint is_described = at.shape == DESCRIBE
    cdef bint is_parsed = at.naming != CACHED
    cdef bint is_followed = at.link != LAST and at.link != TWINNED  # by more of the caller's pipeline
    # A pooler may have an old statement under a name that is new to us.
    cdef bint may_have_old_result = at.check != NO_CHECK and at.gives_rows and (
        at.naming == CACHED or (at.naming == NEWLY_NAMED and at.shares_names)
    )
    cdef bint may_be_refused = is_guarded or at.asks or at.asks_planner or is_described
    may_be_refused |= is_parsed and at.may_be_retyped

    cdef Undo undo = UNDO_ALL
    if has_earlier_work:
        undo = UNDO_TO_SAVEPOINT if may_be_refused or may_have_old_result else CANNOT_UNDO
    elif is_followed and at.scope == CONTROL:
        undo = CANNOT_UNDO
    elif is_followed and at.scope == AUTOCOMMIT:
        # If it is refused, the requests behind it must not run, or they would run before its second attempt.
        needs_block = at.link != OWN_SYNC or (may_be_refused and at.is_query)
        undo = UNDO_OWN_TRANSACTION if needs_block else CANNOT_UNDO
    cdef bint has_savepoint = undo == UNDO_TO_SAVEPOINT, has_block = undo == UNDO_OWN_TRANSACTION
    cdef bint takes_locks = is_guarded and at.has_tables
    cdef bint asks_behind = at.is_fetch or at.rechecks or (at.may_have_floats and at.shape != STREAM)
    cdef bint must_be_first = not has_earlier_work and (at.begins_with_options or not at.is_query)
    cdef bint shares_sync = at.link == TWINNED or at.link == CHAINED or (has_block and at.link == SHARED_SYNC)

    return Recipe(
        steps_if(True, STEP_ENTER)
        | steps_if(at.discards_plans, STEP_DISCARD_PLANS)
        | steps_if(at.discards_plans and must_be_first, STEP_COMMIT_THAT)
        | steps_if(at.setting == FOR_SESSION and not has_earlier_work, STEP_SETTINGS)
        | steps_if(in_transaction, STEP_LEADING)
        | steps_if(at.may_have_floats and at.shape == STREAM, STEP_FLOATS_FIRST)
        | steps_if(not is_followed, STEP_WRAP)
        | steps_if(at.setting == FOR_TRANSACTION, STEP_LOCAL_SETTINGS)
        | steps_if(at.asks_isolation, STEP_ASK_ISOLATION)
        | steps_if(has_block, STEP_BEGIN)
        | steps_if(has_savepoint, STEP_SAVEPOINT)
        | steps_if(at.asks, STEP_ASK)
        | steps_if(takes_locks, STEP_LABEL)
        | steps_if(takes_locks, STEP_LOCK_AFRESH if at.can_be_hidden and has_savepoint else STEP_LOCK)
        | steps_if(is_guarded, STEP_GUARD)
        | steps_if(at.asks_planner, STEP_ASK_PLANNER)
        | steps_if(at.parses_recheck and is_guarded, STEP_PARSE_RECHECK)
        | steps_if(is_parsed, STEP_PARSE)
        | steps_if(has_savepoint and may_have_old_result, STEP_CHECK_RESULT)  # Bind would find out too late to undo it
        | steps_if(has_savepoint and not is_described, STEP_RELEASE)
        | steps_if(True, STEP_RUN)
        | steps_if(has_savepoint and is_described, STEP_RELEASE_LAST)
        | steps_if(at.rechecks, STEP_RECHECK)
        | steps_if(has_block, STEP_COMMIT)
        | steps_if(at.is_fetch, STEP_ASK_IF_WRITTEN)
        | steps_if(at.may_have_floats and at.shape != STREAM, STEP_FLOATS_LAST)
        | steps_if(asks_behind if in_transaction else at.rechecks and not at.shares_names, STEP_LABEL_AGAIN)
        | steps_if(True, STEP_SHARE_SYNC if shares_sync else STEP_SEAL),
        undo,
    )
