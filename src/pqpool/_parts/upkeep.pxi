# The jobs of housekeeping: the tick, and what the policy has asked for.

cdef double RESET_DEADLINE = 5.0


def tick(Lender lender):
    """Returns the seconds until the next tick is due, or None if there will never be work again."""
    cdef Slot slot
    cdef Session wire
    cdef double moment = now()
    cdef Policy policy = lender.enter()
    for slot in policy.idle.copy():
        wire = slot.wire
        wire.tend()
        if wire.resetting is not None and moment - slot.since > RESET_DEADLINE:
            wire.tainted = "the server did not answer it"
        if wire.fault() is not None:
            policy.discard(slot, wire.fault(), False, moment)
    policy.tick(moment)
    pause = None if policy.closed and not policy.serving and not policy.closing else policy.next_tick(moment)
    serving = list(policy.serving)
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
        lender.enter().finish_closing(slot, now())
        lender.leave()
    else:
        wire.hold(True)
        fault = run_to_end(lender._check(slot, now() + CHECK_DEADLINE, None))
        if fault is not None:
            return lender.discard(slot, fault)
        wire.hold(False)
        lender.enter().checked(slot, now())
        lender.leave()


cdef object open_one(Lender lender, Attempt attempt):
    cdef Signal opening = lender.opening
    cdef double started = now()
    failure = None
    try:
        wire = lender.connector.connect(attempt, lender.lessons)
    except BaseException as error:
        failure = error
    if failure is None:
        lender.enter().connected(attempt, wire, now())
    elif attempt.abandoned or exiting:
        return
    else:
        lender.enter().connect_failed(attempt, failure, now())
    opened = lender.policy.connects >= lender.policy.min_size
    lender.leave()
    if opening is not None and (opened or failure is not None):
        lender.opening_error = lender.opening_error or failure
        opening.set()
    elif failure is not None:
        lender.post(None)  # the next tick must come when the back-off ends
        lender.warnings.connect_failed(failure)
    if lender.observers:
        lender.report("connected", (now() - started, failure))
