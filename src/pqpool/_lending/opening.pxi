# How a pool opens its first connections, and how it closes.

async def open_pool(Lender lender, bint blocking, Py_ssize_t at_least):
    """Opens `min_size` connections side by side, or `at_least` so many. Any above the minimum is not replaced."""
    if not max(at_least, lender.policy.min_size):
        return
    cdef Signal opened = Signal(loop_for(blocking))
    lender.opening = opened
    try:
        lender.tell("resize", (lender.policy.size, max(at_least, lender.policy.min_size), now()))
        await opened.wait(INFINITY)  # each attempt has deadlines of its own
        if lender.opening_error is not None:
            raise lender.opening_error
        if not lender.is_closing:
            lender.tell("resize", (lender.options.size, lender.options.min_size, now()))
        if lender.router is not None:
            lender.opening = None
            await open_standbys(lender, loop_for(blocking))
    except BaseException:
        begin_closing(lender)
        raise
    finally:
        lender.opening = lender.opening_error = None


cdef int begin_closing(Lender lender) except -1:
    cdef Signal opening = lender.opening
    lender.is_closing = True
    lender.close_if_due()
    if not lender.policy.closed:  # late callers may finish, on connections that are opened as they need them
        lender.tell("resize", (lender.policy.size, 0, now()))
        lender.expire()
    for standby in lender.standby_lenders():
        begin_closing(standby)
    for listener in list(lender.listeners):
        listener.close()
    if opening is not None:  # its attempts are abandoned, and will not report
        opening.set()
    if lender.inbox is not None:
        lender.inbox.put(None)
    return 0


async def close_gracefully(Lender lender, bint blocking, wait):
    cdef double deadline = now() + seconds("wait", wait, True)
    cdef Signal returned = Signal(loop_for(blocking)) if wait != 0 else None
    begin_closing(lender)
    if returned is None:
        return
    lender.closers.append(returned)
    try:
        if lender.policy.lent or not lender.policy.closed:
            await returned.wait(deadline)
    finally:
        lender.closers.remove(returned)
