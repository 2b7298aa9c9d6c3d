# COPY into the server.

cdef int check_copy(Statement statement, bytes direction) except -1:
    if statement.is_script or statement.copies != direction:
        wanted = "FROM STDIN" if direction == b"stdin" else "TO STDOUT"
        raise ProgrammingError(f"this call takes one COPY ... {wanted} statement")
    return 0


async def copy_in(Lease face, sql, chunks, timeout, bint is_file):
    """Runs a COPY FROM STDIN. `chunks` gives bytes or str, and may be async. If it raises, nothing is written.

    With `is_file`, a byte order mark at the start is dropped. In rows that were encoded from Python values it is data.
    """
    cdef Lease lease = face.actual()
    cdef double started = lease.start_timing(), duration = lease.duration_of(timeout), deadline
    cdef Request request = new_request(sql, (), SIMPLE, NO_CONVERSIONS)
    check_copy(request.statement, b"stdin")
    loop = face.enter()
    try:
        deadline = await take_over(lease, None, duration, loop)
        await perform(lease, [request], deadline, loop)
        if request.execution.state == EXCHANGE_COPYING_IN:
            try:
                await feed(lease.session, request, chunks, is_file, deadline, loop)
            except MemoryError as error:
                raise abandon_for_memory(lease, [request]) from error
        if request.execution.state == EXCHANGE_COPYING_OUT:
            raise ProgrammingError("copy_in() takes one COPY ... FROM STDIN statement")
        if not request.is_done():
            raise end_wait(lease.session, [request])
        digest(lease.session, request)
        await commit_held_script(lease, request, deadline, loop)
        result = request.answer(ALL_ROWS, None)
    except BaseException as error:
        lease.report(request, started, error)
        raise
    finally:
        lease.leave()
    lease.report(request, started, None)
    return result


@cython.final
cdef class CopySource:
    """Turns each chunk of a source into the bytes that the server expects."""

    cdef str encoding  # the one that the statement names, unless it is UTF-8
    cdef bint utf8  # whether the session's client encoding is UTF-8
    cdef bint marked
    cdef bytes start  # held back while it may be the start of a byte order mark; None after that

    cdef bytes convert(self, chunk):
        cdef bytes data
        if isinstance(chunk, str):
            data = (<str>chunk).encode()
        elif isinstance(chunk, (bytes, bytearray, memoryview)):
            data = bytes(chunk)
        else:
            raise ProgrammingError(f"the source must give bytes or str, not {type(chunk).__name__}; see copy_rows()")
        cdef bint is_utf8 = isinstance(chunk, str)
        if self.start is not None:
            data = self.start + data
            self.start = data if len(data) < len(BOM_UTF8) and BOM_UTF8.startswith(data) else None
            if self.start is not None:
                return b""
            if data.startswith(BOM_UTF8):
                data = data[len(BOM_UTF8):]
                self.marked = True
        if (is_utf8 or self.marked) and (self.encoding or not self.utf8) and not data.isascii():
            check_ascii(self.encoding is not None)
            raise DataError(
                f"the statement names the encoding {self.encoding}, but the source is"
                f" {'text, which is sent as' if is_utf8 else 'marked as'} UTF-8; remove the encoding option"
            )
        return data


async def feed(Session session, Request request, chunks, bint is_file, double deadline, loop):
    cdef Wire wire = session.wire
    cdef CopySource source = CopySource.__new__(CopySource)
    source.encoding = request.statement.copy_encoding
    source.utf8 = wire.speaks_utf8() or not is_file
    source.start = b"" if is_file else None
    try:
        if hasattr(chunks, "__aiter__"):
            async for chunk in chunks:
                await put_chunk(session, request, source.convert(chunk), deadline, loop)
        else:
            for chunk in chunks:
                await put_chunk(session, request, source.convert(chunk), deadline, loop)
        await put_chunk(session, request, source.start or b"", deadline, loop)
    except Exception:
        if wire.is_ready() and not wire.writing:
            wire.end_copy(request.execution, b"the source of the data raised an exception")
            await wire.wait(request.execution, min(deadline, now() + STOP_DEADLINE), loop)
        raise
    wire.end_copy(request.execution, None)
    await wait_for_answer(session, request, deadline, loop)


async def put_chunk(Session session, Request request, bytes data, double deadline, loop):
    cdef Wire wire = session.wire
    cdef Py_ssize_t start
    for start in range(0, len(data), CHUNK):
        wire.put_copy_data(<const char*>data + start, min(CHUNK, len(data) - start))
        if wire.unsent >= CHUNK:
            await wire.wait(wire.output, deadline, loop)
        if not wire.is_ready() or now() >= deadline:
            raise end_wait(session, [request])


def copy_line(Lease conn, row):
    """A row in COPY's text format, for columns whose types are not known."""
    encoder = CopyEncoder(range(len(row)), [None] * len(row), conn.actual().conversions, True)
    encoder.fill([row])
    return encoder.take()
