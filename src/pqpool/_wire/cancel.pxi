# Stopping a statement at the server.
#
# A cancel request names a backend, not a statement, so a late one could hit the next statement. That risk ends when the
# server closes the cancel's own connection, and so nothing is sent on the wire until then.

cdef double GRACE = 0.002  # seconds that an abandoned statement gets to end by itself
cdef double CANCEL_DEADLINE = 3.0
cdef double LONGEST_RUN = 1800.0  # the longest that we wait for a statement that no cancel reaches
WATCH_INTERVAL = 1.0  # seconds between the server's checks that its client is still connected


@cython.final
cdef class Cancel:
    """One cancel request. It holds its own copy of the address and key, so it may outlive its wire."""

    cdef pq.PGcancelConn* polled
    cdef pq.PGcancel* blocking

    def __cinit__(self, Wire wire not None):
        if pq.PQ_CANCEL_POLLS:
            self.polled = pq.PQcancelCreate(wire.conn)
        else:
            self.blocking = pq.PQgetCancel(wire.conn)

    def __dealloc__(self):
        if self.polled != NULL:
            pq.PQcancelFinish(self.polled)
        pq.PQfreeCancel(self.blocking)

    def send(self, double deadline):
        """Returns True if the server has taken the request. Before libpq 17 the caller must enforce the deadline."""
        cdef int state
        if self.polled == NULL:
            return io.call_blocking(self._send_blocking)
        with nogil:
            state = pq.PGRES_POLLING_WRITING if pq.PQcancelStart(self.polled) else pq.PGRES_POLLING_FAILED
        while state != pq.PGRES_POLLING_OK and state != pq.PGRES_POLLING_FAILED and now() < deadline:
            if io.wait_for_socket(pq.PQcancelSocket(self.polled), state != pq.PGRES_POLLING_READING, deadline):
                with nogil:
                    state = pq.PQcancelPoll(self.polled)
        return state == pq.PGRES_POLLING_OK

    def _send_blocking(self):
        cdef char[256] message
        cdef bint sent = False
        if self.blocking != NULL:
            with nogil:
                sent = pq.PQcancel(self.blocking, message, sizeof(message))
        return sent


async def cancel(Wire wire, double deadline, loop):
    """Asks the server to stop what the wire's backend is running. True once the server has taken the request."""
    wire.open_cancels += 1
    try:
        taken = await offload(Cancel(wire).send, (deadline,), deadline, loop)
    except TimeoutError:
        return False
    wire.open_cancels -= taken
    return taken


def stop(Wire wire):
    """Cancels what an abandoned wire is running, until every answer has come or the time is up. Blocks."""
    cdef double pause = 0.05, deadline = wire.abandoned_at + CANCEL_DEADLINE
    drain(wire, now() + GRACE)
    # The server drops a cancel that arrives before its statement, and one cancel stops only one statement of a
    # pipeline. So we keep cancelling.
    while wire.is_running() and now() < deadline:
        run_to_end(cancel(wire, deadline, None))
        drain(wire, min(deadline, now() + pause))
        pause = min(2 * pause, 0.4)
    if wire.cause is None:
        drain(wire, deadline)  # only our own commands are still unanswered
    if wire.is_running() and wire.is_watched:
        wire.abandon("no cancel reached a statement that was given up")
        wire.end_output()
        wire.has_hung_up = True


def stop_and_close(Wire wire, is_counted=None):
    """Stops the wire's statement, and closes the wire. Blocks.

    If the statement will not stop, this goes on waiting for it while `is_counted()` says that the pool still counts its
    backend.
    """
    cdef double pause = 1.0, next_cancel
    try:
        wire.abandon("a call on it was given up")
        stop(wire)
        io.allow_exit(wire)
        if is_counted is None:
            return
        next_cancel = now() + pause
        while wire.is_running() and is_counted() and now() < wire.abandoned_at + LONGEST_RUN:
            if now() >= next_cancel:
                run_to_end(cancel(wire, now() + CANCEL_DEADLINE, None))
                pause = min(2 * pause, 60.0)
                next_cancel = now() + pause
            drain(wire, min(next_cancel, now() + 0.25))
        if wire.has_hung_up and wire.is_lost() and is_counted():
            time.sleep(WATCH_INTERVAL)  # a proxy may have ended our side before the server looked
    finally:
        wire.close()
        io.allow_exit(wire)


cdef int drain(Wire wire, double deadline) except -1:
    """Reads and drops answers until the deadline."""
    cdef Exchange head
    while (head := wire.head) is not None and not wire.is_lost():
        if wire.is_half_sent():  # libpq would write as it reads, and the rest must stay unsent
            wire.abandon("a request was given up when only a part of it had been sent")
            wire.end_output()
            return wire.discard_input(deadline)
        if wire.interruption is not None:
            wire.abandon(None)
        if head.state == EXCHANGE_COPYING_IN:
            wire.end_copy(head, b"the caller has given up")
        head.drop_arrived()
        wire.wait(head, deadline, None)
        if now() >= deadline:
            break
    return 0
