# Telling a user why a statement is not kept prepared, or not plain. The reasons are the verdict's own.

async def diagnose(Lease conn, sql):
    """Explains whether a statement stays prepared, and whether it is plain.

    It asks the catalog afresh, under the borrow's settings. The server parses the statement, but does not run it.
    """
    cdef Lease lease = conn.actual()
    cdef Statement statement = statement_for(sql).with_numbers()
    cdef list not_kept = [reason for reason in (statement.why_not_guarded or statement.why_not_kept,) if reason]
    cdef list not_plain = not_kept[:not statement.can_be_guarded]
    loop = conn.enter()
    try:
        deadline = await take_over(lease, None, lease.default_timeout, loop)
        if statement.can_be_guarded:
            await check_sound(lease, statement, deadline, loop)
            facts = await facts_of(lease, statement, deadline, loop)
            unkept, unplain = explain(statement.mentions(), facts)
            if not unplain and lease.session.plan.setup and judge(statement.mentions(), facts).draws:
                unplain.append("it may draw from a sequence, so the reset has to run the pool's `setup` again")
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
    return Diagnosis(not not_kept, not not_plain, list(dict.fromkeys(not_kept + not_plain)))


async def is_inert(Lease conn, sql):
    """Whether the catalog shows that a statement is a plain read. It costs a round trip or two."""
    verdict = await verdict_on(conn, sql)
    return bool(verdict and verdict.is_plain_read)


async def is_plain(Lease conn, sql):
    """Whether the catalog shows that a statement leaves its session alone. It costs a round trip or two."""
    verdict = await verdict_on(conn, sql)
    return bool(verdict and verdict.is_plain)


async def verdict_on(Lease conn, sql):
    cdef Lease lease = conn.actual()
    cdef Statement statement = statement_for(sql)
    loop = conn.enter()
    try:
        deadline = await take_over(lease, None, lease.default_timeout, loop)
        facts = await facts_of(lease, statement, deadline, loop) if statement.can_be_guarded else None
    finally:
        lease.leave()
    return None if facts is None else judge(statement.mentions(), facts)


async def check_sound(Lease lease, Statement statement, double deadline, loop):
    """Raises the statement's parse error, unless parameters of the right types might avoid that error."""
    cdef Request description = description_of(statement, [0] * statement.params)
    await perform(lease, [description], deadline, loop)
    if description.failed() and (
        description.execution.sqlstate() not in TYPE_ERRORS or not statement.params
        or (description.execution.sqlstate(), description.execution.error_source()) == ("42883", "ParseFuncOrColumn")
    ):
        description.raise_error()


async def facts_of(Lease lease, Statement statement, double deadline, loop):
    cdef Question question
    cdef dict found = {}
    catalog, mentions = lease.session.facts.knowledge.catalog, statement.mentions()
    for _ in range(3):  # which attributes may be functions is known only once the tables are
        needed = catalog.needs(mentions, (), found.get)
        if None not in needed.values():
            return needed
        question = await ask(lease, [name for name in needed if needed[name] is None], deadline, loop)
        found.update(question.facts())
    raise OperationalError("a table of the statement is newer than this transaction's snapshot")


cdef str why_nothing_is_kept(Session session):
    if session.facts.discards_plans:
        return "a function would carry one borrower's values or rights to the next; the pool's warning names it"
    if not session.facts.knowledge.capacity:
        return "the statement cache is off: by statement_cache=0, or because the pooler keeps no prepared statements"
    return None
