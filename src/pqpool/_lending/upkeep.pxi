# The jobs of housekeeping: the tick, and what the policy has asked for.

def tick(Lender lender):
    """Returns the seconds until the next tick is due, or None if there will never be work again."""
    cdef Slot slot
    cdef Session session
    cdef Policy policy = lender.enter()
    try:
        serving = list(policy.serving)
    finally:
        lender.leave()
    lender.close_if_due()  # a lazy lease may have been collected
    lender.facts.servers.note_sessions([slot.session for slot in serving])
    for loop in list(lender.groups or ()):
        if loop is not None and loop.is_closed():
            lender.groups.pop(loop, None)
    cdef double pause = QUICK_TICK if lender.quick_ticks > 0 else INFINITY
    if lender.router is not None:
        pause = min(pause, lender.router.start_checks(lender))
    lender.quick_ticks = max(0, lender.quick_ticks - 1)
    for slot in serving:
        if (session := slot.session) is not None:
            session.wire.forget_closed_loops()
            if session.wire.holds_back:
                session.wire.write_if_free()
            if slot.state is IDLE:
                tend(session, slot.since)
    policy = lender.enter()
    cdef double moment = now()
    try:
        for slot in policy.idle.copy():
            if (fault := (<Session>slot.session).fault()) is not None:
                policy.discard(slot, fault, False, moment)
        policy.tick(moment)
        if policy.closed and not policy.serving and not policy.closing:
            return None
        return min(pause, policy.next_tick(moment))
    finally:
        lender.leave()


def work_on(Lender lender, job):
    """Does one job from the inbox. It blocks, so each job runs on a thread of its own."""
    if type(job) is Attempt:
        return open_one(lender, job)
    if type(job) is Standby:
        return run_to_end(check_standby(lender, job))
    cdef Slot slot = job
    cdef Session session = slot.session
    if session.wire.is_inherited():
        return
    if slot.state is LENT:
        lender.warnings.never_given_back()
        lender.take_back(slot, None, slot.since)
    elif slot.state is CLOSING:
        session.stop_and_close(lambda: not lender.closed)
        lender.tell("finish_closing", (slot, now()))
    elif slot.state is DRAINING:
        session.wait_for_drain(slot.since + LONGEST_STOP, None)
        session.reap_drain()
        lender.put_back(slot, "cancelled" if session.is_draining() else None)
    else:
        session.wire.hold(True)
        fault = run_to_end(lender._check(slot, now() + CHECK_DEADLINE, None))
        if fault is not None:
            return lender.discard(slot, fault)
        session.wire.hold(False)
        lender.tell("checked", (slot, now()))


cdef object open_one(Lender lender, Attempt attempt):
    cdef Signal opening = lender.opening
    cdef double started = now()
    failure = None
    try:
        session = lender.connector.connect(attempt, lender.facts)
    except BaseException as error:
        failure = error
    if failure is None:
        lender.tell("connected", (attempt, session, now()))
    elif attempt.abandoned or io.exiting:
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


@cython.final
cdef class Disposal:
    """Housekeeping's last job, for a pool that nobody holds any more."""

    cdef Policy policy

    def __cinit__(self, Policy policy):
        self.policy = policy

    def run(self):
        self.policy.close(now())
        for effect in self.policy.effects:
            if type(effect) is Slot and (<Slot>effect).session is not None:
                (<Slot>effect).session.wire.close()
