# What is sent for a request: `begin_request`, `queue_rows` until it has queued them all, and `end_request`.

# Floats in text lose digits under a setting that the server does not report, so it is asked behind the statement.
cdef bytes FLOAT_PROBE = b"show extra_float_digits"
cdef bytes FULL_PROBE = b"select pg_catalog.current_setting('extra_float_digits'), pg_catalog.pg_my_temp_schema()"

# A failed COMMIT would give a pooler's backend away before its reset. A failure here keeps it.
cdef bytes CHECK_CONSTRAINTS = b"set constraints all immediate"

cdef struct Arrays:  # one run's parameters, as libpq takes them
    const char** values
    Oid* types
    int* lengths
    int* formats


cdef inline Py_ssize_t lay_out(Arrays arrays, Params params, Param* row) noexcept:
    """Returns about how many bytes the run will take."""
    cdef Py_ssize_t size = 32 + 8 * params.width
    cdef int i
    for i in range(params.width):
        arrays.values[i] = params.out.data + row[i].offset if row[i].length >= 0 else NULL
        arrays.lengths[i] = row[i].length
        arrays.formats[i] = row[i].format
        size += row[i].length
    return size


cdef int begin_request(Session wire, Request request, list prologue, list prelude, bint fenced, bint first) except -1:
    """The lease's `prologue` and `prelude` ride in front. `first` is for a borrow's first request."""
    cdef Statement statement = request.statement
    request.clear()
    request.next_row = request.prefix = 0
    request.by_name = request.from_cache = request.resets = False
    request.entry = None
    request.in_transaction = wire.in_transaction()
    # Behind another request, the state of the transaction is not known yet.
    request.commits = statement.may_commit(wire.requests or not (request.in_transaction or prelude))
    if wire.cache.generation != wire.lessons.generation:
        wire.cache.generation = wire.lessons.generation
        wire.cache.evict_all()
    claim = wire.claims(first) if wire.claims is not None and not request.in_transaction else ()
    if request.mode == SIMPLE:
        return send_simple(wire, request, claim)
    if wire.cache.evicted and not request.in_transaction and not wire.requests:
        wire.open(Exchange.__new__(Exchange))
        while wire.cache.evicted:
            wire.queued(pq.pq_queue_close(wire.conn, <bytes>wire.cache.evicted.pop()), EVICT)
        wire.seal()

    wire.open(request)
    # Even behind a reset that is known to have run: if the backend is dying, this shows that nothing else ran.
    if fenced and wire.reset is not None and wire.reset.by_name:
        wire.reset.queue_fence(wire)
    for sql in claim:
        wire.queue_sql(sql.encode(), CLEAN)
    if prologue and (first or (wire.pooler and not request.in_transaction)):
        for command in prologue:
            queue_command(wire, command)
        request.reuse &= not statement.has_dates  # it may be changing the time zone
    if prelude:
        for sql in prelude:
            wire.queue_sql(sql, PRELUDE)
    if request.mode == STREAM and request.columns.has_floats and not request.binary:
        wire.queue_sql(FLOAT_PROBE, PROBE)  # in front, as rows are read before the exchange has ended
    if request.last and wire.pooler and wire.reset is not None:
        if statement.kind == QUERY:
            wire.reset.queue_begin(wire, SEAL)  # if the statement fails, this keeps the backend for the reset
        elif statement.kind == COMMIT and request.in_transaction:
            wire.queue_sql(CHECK_CONSTRAINTS, PRELUDE)
    return 0


cdef int send_simple(Session wire, Request request, claim) except -1:
    """Several statements in one string, and COPY, work only outside pipeline mode."""
    prefix = "".join([sql + "\n;" for sql in claim])
    request.prefix = len(prefix)
    wire.open(request)
    for _ in claim:
        put_byte(&request.steps, CLEAN)
    request.has_trailer = wire.claims is not None and request.statement.changes_session
    request.has_trailer &= not request.statement.copies
    trailer = "\n;" + wire.claims.mark if request.has_trailer else ""
    pq.PQexitPipelineMode(wire.conn)
    wire.queued(pq.PQsendQuery(wire.conn, prefix.encode() + request.statement.sql + trailer.encode()), MAIN)
    wire.carried_huge |= len(request.statement.sql) > HUGE
    wire.unsent += len(request.statement.sql)
    wire.temp_unsure |= request.statement.calls or request.statement.writes
    request.sealed = True
    request.next_row = request.params.rows
    wire.tail = None
    return 0


cdef int queue_command(Session wire, Request command) except -1:
    """A statement with its parameters, as a step of our own."""
    cdef int i, count = command.params.width
    cdef Param* row = <Param*>command.params.index.data
    cdef Arrays arrays = arrays_for(wire, count)
    note_sent(wire, command.statement, False)
    wire.temp_unsure |= command.statement.kind == RUNS_CODE
    for _ in range(command.params.rows):
        for i in range(count):
            arrays.types[i] = row[i].oid
        lay_out(arrays, command.params, row)
        wire.queued(pq.PQsendQueryParams(
            wire.conn, command.statement.sql, count, arrays.types, arrays.values, arrays.lengths, arrays.formats, 0
        ), CLEAN)
        row += count
    return 0


cdef Arrays arrays_for(Session wire, int count) except *:
    cdef Arrays arrays
    wire.arrays.size = 0
    arrays.values = <const char**>extend(&wire.arrays, count * (sizeof(char*) + 3 * sizeof(int)))
    arrays.types = <Oid*>(arrays.values + count)
    arrays.lengths = <int*>(arrays.types + count)
    arrays.formats = arrays.lengths + count
    return arrays


cdef int note_sent(Session wire, Statement statement, bint first_run) except -1:
    wire.said_prepare |= statement.prepares
    if wire.pooler and statement.prepares:  # the reset may reach another backend, so every claim must look
        wire.lessons.always_sweep = True
    wire.may_have_prepared |= first_run and (statement.calls or statement.writes)
    wire.changed_schema |= statement.changes_schema
    return 0


cdef bint queue_rows(Session wire, Request request) except -1:
    """False if it stopped for the output to be written."""
    cdef Params params = request.params
    cdef int i, count = params.width
    cdef Py_ssize_t size
    cdef bint parse
    cdef Param* row
    cdef const char* name = ""
    cdef Arrays arrays = arrays_for(wire, count)
    cdef Oid* types = arrays.types
    while request.next_row < params.rows and request.error == NULL and wire.lost is None:
        if wire.unsent >= CHUNK:
            return False
        row = <Param*>params.index.data + request.next_row * count
        parse = request.next_row == 0
        size = lay_out(arrays, params, row)
        for i in range(count):
            # In a batch, a NULL takes the type of the value above it.
            if request.next_row == 0 or (row[i].length >= 0 and types[i] != row[i].oid):
                types[i] = row[i].oid
                parse = True
        if request.next_row == 0:
            name = choose_name(wire, request, types)
        if request.cursor is not None:
            size += queue_cursor(wire, request, arrays)
        elif parse and not request.from_cache:
            size += len(request.statement.sql)
            wire.queued(pq.PQsendPrepare(wire.conn, name, request.statement.sql, count, types), PARSE)
        if request.mode == DESCRIBE:
            wire.queued(pq.PQsendDescribePrepared(wire.conn, name), MAIN)
        elif request.cursor is None:
            wire.queued(pq.PQsendQueryPrepared(
                wire.conn, name, count, arrays.values, arrays.lengths, arrays.formats, request.binary
            ), MAIN)
        wire.unsent += size
        wire.carried_huge |= size > HUGE
        request.next_row += 1
    return True


cdef Py_ssize_t queue_cursor(Session wire, Request request, Arrays arrays) except -1:
    """Returns the length of the SQL."""
    cdef bytes prefix = b"declare " + request.cursor + b" no scroll cursor for "
    cdef bytes sql = prefix + request.statement.sql
    request.prefix = len(prefix)
    wire.queued(pq.PQsendQueryParams(
        wire.conn, sql, request.params.width, arrays.types, arrays.values, arrays.lengths, arrays.formats, 0
    ), PARSE)
    wire.queue_sql(b"fetch %d from %s" % (request.batch, request.cursor), MAIN)
    return len(sql)


cdef const char* choose_name(Session wire, Request request, const Oid* types) except NULL:
    """The prepared statement to run, or to prepare and run. The empty name has it parsed afresh."""
    cdef Entry entry = wire.cache.find(request.statement, types, request.params.width)
    request.entry = entry
    if request.mode != STREAM:
        request.binary = False
    if not (request.reuse and entry.types_fixed and can_reuse(wire, request.statement)):
        return ""
    if entry.name is None:
        if not wire.cache.name(entry, request.in_transaction):
            return ""
    else:
        wire.cache.named.move_to_end(entry)
        request.from_cache = True
        # Binary is safe only now: were the columns to change, the server would refuse to run it.
        request.binary = entry.columns is not None and entry.columns.all_binary and entry.columns.types is wire.types
    request.by_name = True
    return entry.name


cdef bint can_reuse(Session wire, Statement statement) except -1:
    cdef int i
    # A new temporary table can hide a real one without the server planning again.
    if (wire.has_temp or wire.temp_unsure) and (wire.dirty or wire.keeps_temp):
        return False
    if not statement.reusable or not wire.speaks_utf8():
        return False
    if statement.has_dates and wire.literal_settings is not None:
        for i in range(len(LITERAL_SETTINGS)):
            if strcmp(wire.reported(LITERAL_SETTINGS[i]), wire.literal_settings[i]):
                return False
    return True


cdef int end_request(Session wire, Request request, bint busy) except -1:
    cdef Statement statement = request.statement
    cdef Columns known = None if request.entry is None else request.entry.columns
    wire.dirty = True
    note_sent(wire, statement, known is None)
    if request.mode == SIMPLE:
        return 0
    if wire.claims is not None and statement.changes_session and request.mode != STREAM:
        wire.queue_sql(wire.claims.mark.encode(), SEAL)
    if request.asks_if_written:
        wire.queue_sql(b"select pg_catalog.txid_current_if_assigned()", FIND_WRITTEN)
    if request.mode != STREAM and request.mode != DESCRIBE and (statement.kind == QUERY or statement.kind == RUNS_CODE):
        if wire.cache.capacity and (
            statement.kind == RUNS_CODE
            or (wire.temp_unsure and not request.from_cache)
            or (known is None and (statement.calls or statement.writes))
            or (statement.calls and wire.never_reset() and not wire.has_temp)
        ):
            wire.queue_sql(FULL_PROBE, PROBE)
        elif known is None or statement.kind == RUNS_CODE or (known.has_floats and not request.binary):
            wire.queue_sql(FLOAT_PROBE, PROBE)

    cdef bint rides = request.last and wire.reset is not None and (
        statement.kind != CONTROL if wire.pooler else statement.kind == QUERY or statement.kind == COMMIT
    )
    # Under one Sync the reset reaches the same backend behind a pooler, and costs each side one write less.
    # The caller then gets both answers together, so a direct pool does it only with a reset that is sure to be quick.
    if rides and (wire.pooler or (busy and not (wire.has_temp or wire.reset.restore or wire.must_sweep()))):
        if statement.kind != COMMIT or not request.in_transaction:
            if not (wire.pooler and statement.kind == QUERY):
                wire.reset.queue_begin(wire, SEAL)
            if wire.pooler:
                wire.queue_sql(CHECK_CONSTRAINTS, SEAL)
            wire.reset.queue_commit(wire, SEAL)
        wire.reset.queue(wire, wire.decide_sweep(), False)
        request.resets = True
        return wire.seal()
    wire.seal()
    if rides:
        wire.queue_reset(False)
    return 0
