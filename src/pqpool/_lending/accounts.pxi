# The statistics that a lender keeps, and what it reports of its borrows.

cdef int note_borrowed(Lender lender, double waited) except -1:
    guard_enter(&lender.guard)
    lender.borrows += 1
    lender.wait_time += waited
    guard_leave(&lender.guard)
    if waited > lender.warn_wait:
        lender.warnings.slow_wait(waited)
    return lender.report("borrowed", (waited,)) if lender.observers else 0


cdef int note_given_back(Lender lender, double held, Statement first) except -1:
    guard_enter(&lender.guard)
    lender.hold_time += held
    guard_leave(&lender.guard)
    if held > lender.warn_hold:
        lender.warnings.long_hold(held, None if first is None else first.without_literals)
    return lender.report("given_back", (held,)) if lender.observers else 0


cdef object stats_of(Lender lender):
    cdef Policy policy = lender.enter()
    try:
        serving = len(policy.serving) - policy.draining
        counts = policy.size, serving, serving - policy.lent, policy.lent, len(policy.waiters)
        counts += policy.draining + len(policy.closing), policy.is_overloaded(now())
        failure = policy.last_failure
        totals = lender.borrows, lender.timeouts, lender.wait_time, lender.hold_time
        totals += policy.connects, policy.connect_failures
        discards = policy.discards.copy()
    finally:
        lender.leave()
    replaced = sum([count for reason, count in discards.items() if reason not in ("idle", "resized", "detached")])
    *statements, resets = lender.facts.tally.read()
    totals += discards, dict(zip(STATEMENT_KINDS, statements)), resets
    return Stats(*counts, failure and str(failure), replaced, *totals)


cdef object timeout_error(Lender lender, str what):
    stats = stats_of(lender)
    policy = lender.enter()
    try:
        longest, failure = policy.longest_hold(now()), policy.last_failure
        is_at_limit = policy.is_at_backend_limit()
    finally:
        lender.leave()
    counts = f"{stats.in_use} of {stats.size} in use, {stats.open} open, {stats.waiting} waiting"
    message = f"pool {lender.name!r} {what} ({counts}"
    if stats.in_use:
        message += f"; the longest-held borrow is {longest:.3f} s old"
    if stats.abandoned:
        message += f"; {stats.abandoned} more may still be running statements that were given up"
    if is_at_limit:
        message += ", and no cancel has stopped, so no connection is opened until they end"
    error = PoolTimeout(f"{message})" if failure is None else f"{message}); the last connect failed: {failure}")
    error.__cause__ = failure
    return error
