# A head start for a thread that waits with a shortcut's request in hand.
#
# Threads in a queue are limited by how often the GIL changes hands. Unaided, a waiter needs it once to send and once
# to read. So whoever gives a connection back queues the waiter's request on it, and the waiter, once woken, writes
# it and waits for the answer before it asks for the GIL.

cdef enum:
    HEAD_START_MILLISECONDS = 2  # short, since the call's timeout does not run yet


cdef bint may_get_head_start(Lender lender, Request request) except -1:
    # Not where a signal or gevent can interrupt: a borrower cancelled while it waits must have sent nothing.
    if <unsigned long>PyThread_get_thread_ident() == main_thread or patched_gevent() is not None:
        return False
    # Observers would see its time as waiting.
    return request.mode == ONCE and not (lender.observers or request.statement.prepared_names)


cdef int give_head_start(Policy policy, Slot slot, double moment) except -1:
    """Inside the lender's guard, just after the policy has taken the slot back."""
    if slot.state is not LENT or policy.needs_check(slot, moment):
        return 0
    cdef Latch latch = (<Signal>(<Waiter>policy.effects[-1]).signal).latch
    cdef Session wire = slot.wire
    if latch is None or latch.request is None or wire.pooler or wire.queue:
        return 0
    wire.hold(True)
    try:
        wire.look()
        if wire.fault() is None and wire.speaks_utf8():
            latch.request.has_head_start = True
            begin_request(wire, latch.request, None, None, True, True)
            queue_rows(wire, latch.request)
            end_request(wire, latch.request, True)
            latch.wire = wire
    except MemoryError:  # the waiter's to report, and not that of whoever gives back
        wire.interruption = NO_MEMORY
    return 0


cdef void use_head_start(Wire wire) noexcept nogil:
    cdef pollfd entry = pollfd(pq.PQsocket(wire.conn), POLLIN, 0)
    if wire.write() and not wire.writing and poll(&entry, 1, HEAD_START_MILLISECONDS) > 0:
        pq.PQconsumeInput(wire.conn)  # if this fails, so will the next, which reports it
