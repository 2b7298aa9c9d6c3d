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
            gevent = patched_gevent()
            return self._send_blocking() if gevent is None else gevent.get_hub().threadpool.apply(self._send_blocking)
        with nogil:
            state = pq.PGRES_POLLING_WRITING if pq.PQcancelStart(self.polled) else pq.PGRES_POLLING_FAILED
        while state != pq.PGRES_POLLING_OK and state != pq.PGRES_POLLING_FAILED and now() < deadline:
            if poll_slice(pq.PQcancelSocket(self.polled), events_for(state), deadline):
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


def stop_and_close(Wire wire):
    """Cancels an abandoned request until the server has ended it, then closes the wire. Blocks."""
    cdef double pause = 0.05, deadline = now() + CANCEL_DEADLINE
    try:
        # A cancel that overtakes its statement is dropped, and in a pipeline it stops only one.
        while wire.running() and now() < deadline:
            run_to_end(offload(Cancel(wire).send, (deadline,), deadline, None))
            if not drain(wire, min(deadline, now() + pause)):
                break
            pause = min(2 * pause, 0.4)
    except TimeoutError:
        pass
    finally:
        wire.close()
        unstopped.discard(wire)


cdef bint drain(Wire wire, double deadline) except -1:
    """Reads and drops answers until the deadline. False if the server is waiting for us instead."""
    cdef Exchange head
    wire.interruption = None
    while wire.running() and now() < deadline:
        head = wire.queue[0]
        # Reading would also write, and the rest of a request that was only partly sent must stay unsent.
        if wire.writing or not head.sealed or head.copying == COPYING_IN:
            return False
        head.drop_arrived()
        wire.wait(head, deadline, None)
    return True
