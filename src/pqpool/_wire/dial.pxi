# Talking to a server outside a session: reading a conninfo, and connecting to one address.

cdef dict option_values(pq.PQconninfoOption* options):
    if options == NULL:
        return None
    cdef dict values = {}
    cdef int i = 0
    try:
        while options[i].keyword != NULL:
            if options[i].val != NULL:
                values[readable(options[i].keyword)] = os.fsdecode(options[i].val)
            i += 1
    finally:
        pq.PQconninfoFree(options)
    return values


def parse_conninfo(bytes text):
    """The options that libpq reads in the text, or None. We never use its error, which may quote the password."""
    return option_values(pq.PQconninfoParse(text, NULL))


def effective_conninfo(bytes text):
    """What libpq would connect with, once the service file and the environment have been merged in."""
    # libpq shows the merged options only on a connection. The invalid value makes this one fail before it dials.
    text += b" channel_binding=invalid"
    cdef const char* conninfo = text
    cdef PGconn* conn
    with nogil:
        conn = pq.PQconnectStart(conninfo)
    try:
        return option_values(pq.PQconninfo(conn)) or {}
    finally:
        pq.PQfinish(conn)


class DialFailed(Exception):
    """One address gave no connection. The arguments are libpq's message, and whether a password was missing."""


def dial(bytes text, double deadline, attempt):
    """Connects to the one address that `text` names, unless `attempt.abandoned` becomes true. Blocks."""
    cdef Wire wire = Wire.__new__(Wire)
    cdef const char* conninfo = text
    cdef int state = pq.PGRES_POLLING_WRITING
    with nogil:
        wire.conn = pq.PQconnectStart(conninfo)
    if wire.conn == NULL:
        raise MemoryError
    io.delay_exit(wire)
    pq.PQsetNoticeReceiver(wire.conn, <pq.PQnoticeReceiver>receive_notice, <void*>wire)
    pq.PQsetErrorVerbosity(wire.conn, pq.PQERRORS_VERBOSE)  # the only way to learn a refusal's SQLSTATE
    try:
        while state != pq.PGRES_POLLING_OK:
            if pq.PQstatus(wire.conn) == pq.CONNECTION_BAD or wire.conn == NULL:
                raise DialFailed(readable(pq.PQerrorMessage(wire.conn)), pq.PQconnectionNeedsPassword(wire.conn))
            if attempt.abandoned or io.exiting or now() >= deadline:
                raise DialFailed("timed out: no answer within connect_timeout", False)
            if io.wait_for_socket(wire.descriptor(), state != pq.PGRES_POLLING_READING, deadline):
                with nogil:
                    state = pq.PQconnectPoll(wire.conn)
    except BaseException:
        wire.close()
        raise
    finally:
        io.allow_exit(wire)
    pq.PQsetnonblocking(wire.conn, True)
    pq.PQenterPipelineMode(wire.conn)
    wire.utf8 = pq.PQclientEncoding(wire.conn)
    if not wire.is_lost():
        wire.move(WIRE_READY)
    return wire
