# Stopping a statement at the server.

cdef double CANCEL_DEADLINE = 5.0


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
        """True if the server has taken it. Before libpq 17 this cannot keep its deadline; the caller must."""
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
    try:
        return await offload(Cancel(wire).send, (deadline,), deadline, loop)
    except TimeoutError:
        return False


def stop_and_close(Wire wire):
    """Cancels an abandoned statement until the server has ended it, then closes the wire. Blocks."""
    cdef double pause = 0.05, deadline = now() + CANCEL_DEADLINE
    try:
        # A cancel that overtakes its statement is dropped, and in a pipeline it stops only one.
        while wire.is_running() and now() < deadline:
            wire.abandon("a call on it was cancelled")
            run_to_end(cancel(wire, deadline, None))
            if not drain(wire, min(deadline, now() + pause)):
                break
            pause = min(2 * pause, 0.4)
    finally:
        wire.close()
        io.allow_exit(wire)


cdef bint drain(Wire wire, double deadline) except -1:
    """Reads and drops answers until the deadline. False if the server is waiting for us instead."""
    cdef Exchange head
    while wire.is_running() and wire.interruption is None and now() < deadline:
        head = wire.head
        # Reading would also write, and the rest of an exchange that was only partly sent must stay unsent.
        if wire.writing or head.state == EXCHANGE_BUILDING or head.state == EXCHANGE_COPYING_IN:
            return False
        head.drop_arrived()
        wire.wait(head, deadline, None)
    return True
