# A head start for a thread that waits with a shortcut's request in hand.
#
# Threads in a queue are limited by how often the GIL changes hands. Unaided, a waiter needs it once to send and once
# to read. So whoever gives a connection back queues the waiter's request on it, and the waiter, once woken, writes
# it and waits for the answer before it asks for the GIL.

cdef enum:
    HEAD_START_MILLISECONDS = 2  # short, since the call's timeout does not run yet


@cython.final
cdef class Turn(Signal):
    """What a borrower in the queue waits for."""

    cdef Request request  # that may be given a head start
    cdef Wire wire  # on which it has been

    cdef void woken(self) noexcept nogil:
        if self.wire is not None:
            self.wire.exchange_without_gil(HEAD_START_MILLISECONDS)


cdef bint may_get_head_start(Lender lender, Request request) except -1:
    # A borrower that is cancelled while it waits must have sent nothing. Observers would see the time as waiting.
    if io.can_be_interrupted() or lender.observers:
        return False
    return request.shape == ONCE and request.is_encoded and not request.statement.prepared_names


cdef int give_head_start(Policy policy, Slot slot, double moment) except -1:
    """Inside the lender's guard, just after the policy has taken the slot back."""
    if slot.state is not LENT or policy.needs_check(slot, moment):
        return 0
    cdef Turn turn = (<Waiter>policy.effects[-1]).signal
    cdef Session session = slot.session
    if turn.request is None or not session.keeps_backend() or not session.wire.is_settled():
        return 0
    session.wire.hold(True)
    try:
        session.wire.look()
        if session.fault() is None and session.wire.speaks_utf8():
            begin_request(session, turn.request, None, None, Place(True, False, False))
            queue_rows(session, turn.request)
            end_request(session, turn.request, True)
            turn.wire = session.wire
    except MemoryError:  # the waiter's to report, and not that of whoever gives back
        session.wire.abandon(NO_MEMORY)
    return 0
