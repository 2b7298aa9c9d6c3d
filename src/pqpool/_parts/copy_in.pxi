# COPY into the server.

cdef int check_copy(Statement statement, bytes direction) except -1:
    if statement.is_script or statement.copies != direction:
        wanted = "FROM STDIN" if direction == b"stdin" else "TO STDOUT"
        raise ProgrammingError(f"this call takes one COPY ... {wanted} statement")
    return 0


async def copy_in(Lease lease, sql, chunks, timeout):
    """`chunks` iterates bytes, or under asyncio may do so asynchronously. If it raises, nothing is written."""
    cdef double started = now(), deadline = lease.deadline_of(timeout)
    cdef Request request = new_request(sql, (), SIMPLE, None)
    cdef Lender lender = lease.lender
    check_copy(request.statement, b"stdin")
    loop = lease.enter()
    try:
        if lease.activity is not None:
            await lease.activity._make_way(deadline, loop)
        await perform(lease, [request], deadline, loop)
        if request.copying == COPYING_IN:
            await feed(lease.wire, request, chunks, deadline, loop)
        if request.copying == COPYING_OUT:
            raise ProgrammingError("copy_in() takes one COPY ... FROM STDIN statement")
        if not request.done:
            raise failure(lease.wire, [request])
        lease.wire.digest(request)
        result = request.answer(ALL_ROWS, None)
    except BaseException as error:
        report_query(lender, request, started, error)
        raise
    finally:
        lease.leave()
    report_query(lender, request, started, None)
    return result


async def feed(Session wire, Request request, chunks, double deadline, loop):
    try:
        if hasattr(chunks, "__aiter__"):
            async for chunk in chunks:
                await put_chunk(wire, request, chunk, deadline, loop)
        else:
            for chunk in chunks:
                await put_chunk(wire, request, chunk, deadline, loop)
    except Exception:
        if wire.lost is None and wire.interruption is None and not wire.writing:
            request.copying = NOT_COPYING
            pq.PQputCopyEnd(wire.conn, "the source of the data raised an exception")
            await wire.wait(request, min(deadline, now() + STOP_DEADLINE), loop)
        raise
    if pq.PQputCopyEnd(wire.conn, NULL) != 1:
        wire.lose()
        return
    request.copying = NOT_COPYING
    await wire.wait(request, deadline, loop)


async def put_chunk(Session wire, Request request, chunk, double deadline, loop):
    cdef bytes data
    cdef Py_ssize_t start, size
    if isinstance(chunk, str):
        data = (<str>chunk).encode()
    elif isinstance(chunk, (bytes, bytearray, memoryview)):
        data = bytes(chunk)
    else:
        raise ProgrammingError(f"the source must give bytes or str, not {type(chunk).__name__}; see copy_rows()")
    if not wire.speaks_utf8() and isinstance(chunk, str):
        check_ascii(data.isascii())
    for start in range(0, len(data), CHUNK):
        size = min(CHUNK, len(data) - start)
        if pq.PQputCopyData(wire.conn, <const char*>data + start, size) != 1:
            wire.lose()
        wire.unsent += size
        if wire.unsent >= CHUNK:
            await wire.wait(None, deadline, loop)
        if wire.lost is not None or wire.interruption is not None or now() >= deadline:
            raise failure(wire, [request])
