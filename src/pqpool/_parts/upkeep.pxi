# The jobs of housekeeping: the tick, and what the policy has asked for.

cdef double RESET_DEADLINE = 5.0


def tick(Lender lender):
    """Returns the seconds until the next tick is due, or None if there will never be work again."""
    cdef Slot slot
    cdef Session wire
    cdef double moment = now()
    cdef Policy policy = lender.enter()
    try:
        for slot in policy.idle.copy():
            wire = slot.wire
            wire.tend()
            if wire.queue and moment - max(slot.since, wire.swept_at) > RESET_DEADLINE:
                wire.tainted = "the server did not answer it"
            if wire.fault() is not None:
                policy.discard(slot, wire.fault(), False, moment)
            elif wire.unswept and not (wire.queue or wire.pooler) and moment - wire.swept_at >= SWEEP_INTERVAL:
                wire.sweep_idle()
        policy.tick(moment)
        pause = None if policy.closed and not policy.serving and not policy.closing else policy.next_tick(moment)
        serving = list(policy.serving)
    finally:
        lender.leave()
    for slot in serving:
        if (wire := slot.wire) is not None:
            wire.forget_closed_loops()
    return pause


def work_on(Lender lender, job):
    """Does one job from the inbox. It blocks, so each has a thread."""
    if type(job) is Attempt:
        return open_one(lender, job)
    cdef Slot slot = job
    cdef Session wire = slot.wire
    if wire.forks != forks:
        return
    if slot.state is LENT:
        lender.warnings.never_given_back()
        lender.take_back(slot, None, slot.since)
    elif slot.state is CLOSING:
        stop_and_close(wire)
        lender.tell("finish_closing", (slot, now()))
    else:
        wire.hold(True)
        fault = run_to_end(lender._check(slot, now() + CHECK_DEADLINE, None))
        if fault is not None:
            return lender.discard(slot, fault)
        wire.hold(False)
        lender.tell("checked", (slot, now()))


cdef object open_one(Lender lender, Attempt attempt):
    cdef Signal opening = lender.opening
    cdef double started = now()
    failure = None
    try:
        wire = lender.connector.connect(attempt, lender.lessons)
    except BaseException as error:
        failure = error
    if failure is None:
        lender.tell("connected", (attempt, wire, now()))
    elif attempt.abandoned or exiting:
        return
    else:
        lender.tell("connect_failed", (attempt, failure, now()))
    opened = lender.policy.connects >= lender.policy.min_size
    if opening is not None and (opened or failure is not None):
        lender.opening_error = lender.opening_error or failure
        opening.set()
    elif failure is not None:
        lender.post(None)  # the next tick must come when the back-off ends
        lender.warnings.connect_failed(failure)
    if lender.observers:
        lender.report("connected", (now() - started, failure))
