# Telling a user why a statement is not kept prepared, or not plain. The reasons are the verdict's own.

async def diagnose(Lease conn, sql):
    """Explains whether a statement stays prepared, and whether it is plain.

    It asks the catalog afresh, under the borrow's settings. The server parses the statement, but does not run it.
    """
    cdef Lease lease = conn.actual()
    cdef Statement statement = statement_for(sql).with_numbers()
    cdef list not_kept = [reason for reason in (statement.why_not_guarded or statement.why_not_kept,) if reason]
    cdef list not_plain = not_kept[:not statement.can_be_guarded]
    cdef list on_primary = []
    cdef bint is_read = False
    loop = conn.enter()
    try:
        deadline = await take_over(lease, None, lease.default_timeout, loop)
        if statement.can_be_guarded:
            await check_sound(lease, statement, deadline, loop)
            reach = await fetch_reach(lease, statement, deadline, loop)
            (unkept, unplain), verdict = explain(reach), judge(reach)
            if not (not_kept or unkept) and statement.scans and (statement.params or verdict.readers):
                unkept += await explain_planning(lease, statement, verdict, deadline, loop)
            if not unplain and lease.session.plan.setup and verdict.draws:
                unplain.append("it may draw from a sequence, so the reset has to run the pool's `setup` again")
            is_read = verdict is not None and verdict.is_plain_read
            on_primary += why_on_the_primary(reach) if is_read else ()
            not_kept += unkept
            not_plain += unplain
        if (reason := why_nothing_is_kept(lease.session)) is not None:
            not_kept.append(reason)
            not_plain.append(reason)
        if lease.session.has_own_planning:
            not_kept.append("its settings change how plans are made")
        not_plain += [] if lease.settings is None else lease.settings.why_not_local()
    finally:
        lease.leave()
    if not is_read or not_plain:
        on_primary = ["it is not a plain read"]
    # Without standbys, those reasons would only be in the way.
    has_standbys = lease.owner is not None and lease.owner.has_standbys()
    shown = not_kept + not_plain + [f"it stays on the primary: {reason}" for reason in on_primary * has_standbys]
    return Diagnosis(not not_kept, not not_plain, list(dict.fromkeys(shown)), has_standbys and not on_primary)


async def explain_planning(Lease lease, Statement statement, verdict, double deadline, loop):
    """What the pool has found in the statement's runs; or else what its generic plan shows now."""
    cdef Session session = lease.session
    if not verdict.tables:
        return []
    if not session.has_plpgsql or not (session.plpgsql_is_public or lease.settings is None):
        return ["its generic plan cannot be read, as the role may not use PL/pgSQL"]
    finding = session.facts.knowledge.finding_on(statement, session.search_path)
    if finding is None or finding.reason is None:
        question = PlanQuestion(statement.sql, None, statement.params)
        finding = planner.judge(await ask_planner(lease, question, deadline, loop), verdict.readers)
    return [] if finding is None or finding.reason is None else [f"it is planned each time: {finding.reason}"]


async def ask_if_plain(Lease conn, sql):
    """Whether the catalog shows that a statement leaves its session alone. It costs a round trip or two."""
    cdef Lease lease = conn.actual()
    cdef Statement statement = statement_for(sql)
    loop = conn.enter()
    try:
        deadline = await take_over(lease, None, lease.default_timeout, loop)
        reach = await fetch_reach(lease, statement, deadline, loop) if statement.can_be_guarded else None
    finally:
        lease.leave()
    verdict = reach and judge(reach)
    return bool(verdict and verdict.is_plain)


async def check_sound(Lease lease, Statement statement, double deadline, loop):
    """Raises the statement's parse error, unless parameters of the right types might avoid that error."""
    cdef Request description = description_of(statement, [0] * statement.params)
    await perform(lease, [description], deadline, loop)
    if description.failed() and (
        description.execution.sqlstate() not in TYPE_ERRORS or not statement.params
        or (description.execution.sqlstate(), description.execution.error_source()) == ("42883", "ParseFuncOrColumn")
    ):
        description.raise_error()


async def fetch_reach(Lease lease, Statement statement, double deadline, loop):
    cdef Question question
    cdef dict found = {}
    while (reach := Reach(statement.mentions(), found.get)).missing:
        question = await ask(lease, reach.missing, deadline, loop)
        if not (answer := question.facts()):
            raise OperationalError("a table of the statement is newer than this transaction's snapshot")
        found.update(answer)
    return reach


cdef str why_nothing_is_kept(Session session):
    if not session.facts.knowledge.capacity:
        return "the statement cache is off: by statement_cache=0, or because the pooler keeps no prepared statements"
    return None
