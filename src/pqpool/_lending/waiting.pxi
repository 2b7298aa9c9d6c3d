# A borrower's wait in the queue for a connection.

async def wait_in_line(Lender lender, double started, double wait, loop, bint first, SharedRead read, bint is_patient):
    cdef unsigned long thread = PyThread_get_thread_ident()
    cdef Signal signal = Signal(loop)
    cdef Waiter waiter = Waiter(signal, thread, is_patient)
    cdef double deadline = started + wait
    # While a thread that runs a loop is blocked here, none of its tasks can give anything back.
    cdef bint blocks_loop = loop is None and io.in_loop(), stuck = False, admitted
    cdef bint is_callers = read is None or read.request.is_callers
    cdef Slot slot
    cdef Policy policy = lender.enter()
    try:
        try:
            admitted = policy.enqueue(waiter, first, now())
            if read is not None:
                read.group.waiting[read] = waiter
        finally:
            lender.leave()
        if not lender.has_housekeeping and not policy.closed:
            lender.post(None)
        while admitted and not signal.is_set and not stuck and now() < deadline:
            await signal.wait(min(deadline, now() + io.SLICE) if blocks_loop else deadline)
            if blocks_loop:
                lender.enter()
                try:
                    stuck = policy.all_lent_to(thread)
                finally:
                    lender.leave()
    except BaseException:
        if policy is lender.policy and lender.forks == io.forks:
            lender.cancel(waiter)
        raise
    finally:
        if read is not None:
            guard_enter(&lender.guard)
            read.group.waiting.pop(read, None)
            guard_leave(&lender.guard)
    if read is not None and read.lend is not None:
        return None
    lender.enter()
    try:
        slot = policy.withdraw(waiter, now())
        lender.timeouts += slot is None and not policy.closed and is_callers
    finally:
        lender.leave()
    if slot is not None:
        return slot
    if policy.closed:
        raise PoolClosed(f"pool {lender.name!r} is closed")
    if lender.observers and is_callers:
        lender.report("timed_out", (now() - started,))
    raise timeout_error(
        lender,
        "can lend no connection: this thread's own tasks hold them all, and cannot run while it blocks;"
        " await pool.aio instead" if stuck else
        "has no connection" if signal.is_set else
        f"lent no connection within {wait:g} s" if admitted else
        f"has max_waiting={policy.max_waiting:g} borrowers waiting already"
    )
