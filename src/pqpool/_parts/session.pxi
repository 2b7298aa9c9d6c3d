# A session is a wire with its cache and its reset. It decides what is sent for each request.

# Floats in text lose digits under a setting that the server does not report, so it is asked behind the statement.
cdef bytes FLOAT_PROBE = b"show extra_float_digits"
cdef bytes FULL_PROBE = b"select pg_catalog.current_setting('extra_float_digits'), pg_catalog.pg_my_temp_schema()"
# The reported settings that decide what a literal means.
cdef tuple LITERAL_SETTINGS = (b"TimeZone", b"DateStyle", b"IntervalStyle", b"standard_conforming_strings")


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


@cython.final
cdef class Lessons:
    """What one connection learns on behalf of all in its pool."""

    cdef unsigned long generation  # grows when the schema has changed
    cdef public bint always_sweep  # some function runs PREPARE where we cannot see it
    cdef public bint wants_primary  # some connection has reached a server that takes writes


@cython.final
cdef class Session(Wire):
    cdef Lessons lessons
    cdef StatementCache cache
    cdef Reset reset  # None if nothing is to be cleaned
    cdef object claims  # behind a pooler, gives the statements that make a backend ours
    cdef object catalog
    cdef Types types
    cdef set asked_oids
    cdef tuple literal_settings
    cdef Buffer arrays
    cdef Exchange resetting  # while unanswered
    cdef double born
    cdef bint pooler, born_writable, keeps_temp
    cdef bint dirty  # something has been sent since the last reset
    cdef bint may_have_prepared, said_prepare, changed_schema
    cdef bint has_temp, temp_unsure  # whether the session has a temporary schema, which it then keeps for life
    cdef bint worn  # has been sent a cancel
    cdef str tainted  # why the session cannot be trusted to be clean

    def __cinit__(self):
        self.lessons = Lessons()
        self.cache = StatementCache()
        self.types = Types()
        self.asked_oids = set()
        self.born = now()

    def __dealloc__(self):
        PyMem_Free(self.arrays.data)

    @property
    def backend_pid(self):
        return pq.PQbackendPID(self.conn)

    def configure(self, *, lessons, cache_size, reset, claims, catalog, types, pooler, writable, double deadline):
        """Ends the making of a connection. Until now it has cached nothing and cleaned nothing."""
        self.lessons = lessons
        self.cache = StatementCache()
        self.cache.capacity = cache_size
        self.cache.generation = self.lessons.generation
        self.reset = reset
        self.claims = claims
        self.catalog = catalog
        self.types = types
        self.pooler = pooler
        self.born_writable = writable
        self.keeps_temp = self.reset is None or self.reset.temp_step < 0 or len(self.reset.restore) > 0
        self.literal_settings = tuple([<bytes>self.reported(name) for name in LITERAL_SETTINGS])
        self.dirty = self.may_have_prepared = self.said_prepare = False
        if self.reset is not None and self.reset.by_name:
            self.open(Exchange.__new__(Exchange))
            self.reset.queue_prepare(self)
            self.seal()
            self.wait(self.queue[-1], deadline, None)
            if self.queue or self.tainted:
                raise ConnectionLost(self.tainted or self.lost or "timed out: no answer within connect_timeout")

    cdef str fault(self):
        """Why this cannot be lent again, as the statistics name it; None if it can."""
        if self.lost is not None:
            return "lost"
        if self.requests or self.interruption is not None:
            return "cancelled"
        return "reset_failed" if self.tainted is not None else None

    cdef inline bint in_transaction(self) noexcept:
        return self.status != pq.PQTRANS_IDLE

    cdef inline bint speaks_utf8(self) noexcept:
        return pq.PQclientEncoding(self.conn) == self.utf8

    cdef bint must_settle(self, Request request) except -1:
        """Whether the unanswered exchanges must be read before this one can be sent."""
        if not self.queue:
            return False
        # A pooler may give the backend away at any Sync, even in the middle of what follows it.
        if self.pooler or request.mode == SIMPLE or not self.speaks_utf8():
            return True
        return self.queue[-1] is not self.resetting

    # Sending a request: `begin`, `queue_rows` until it has queued them all, and `end`.

    cdef int begin(self, Request request, list prologue, list prelude, bint fenced, bint first) except -1:
        """The lease's `prologue` and `prelude` ride in front. `first` is for a borrow's first request."""
        cdef Statement statement = request.statement
        request.clear()
        request.next_row = request.prefix = 0
        request.by_name = request.from_cache = request.resets = False
        request.entry = None
        request.in_transaction = self.in_transaction()
        # Behind another request, the state of the transaction is not known yet.
        request.commits = statement.may_commit(self.requests or not (request.in_transaction or prelude))
        if self.cache.generation != self.lessons.generation:
            self.cache.generation = self.lessons.generation
            self.cache.evict_all()
        claim = self.claims(first) if self.claims is not None and not request.in_transaction else ()
        if request.mode == SIMPLE:
            return self.send_simple(request, claim)
        if self.cache.evicted and not request.in_transaction and not self.requests:
            self.open(Exchange.__new__(Exchange))
            while self.cache.evicted:
                self.queued(pq.pq_queue_close(self.conn, <bytes>self.cache.evicted.pop()), EVICT)
            self.seal()

        self.open(request)
        # Even behind a reset that is known to have run: if the backend is dying, this shows that nothing else ran.
        if fenced and self.reset is not None and self.reset.by_name:
            self.reset.queue_fence(self)
        for sql in claim:
            self.queue_sql(sql.encode(), CLEAN)
        if prologue and (first or (self.pooler and not request.in_transaction)):
            for command in prologue:
                self.queue_command(command)
            self.temp_unsure |= any([(<Request>command).statement.makes_temp for command in prologue])
        if prelude:
            for sql in prelude:
                self.queue_sql(sql, PRELUDE)
        if request.last and self.pooler and statement.kind == QUERY and self.reset is not None:
            self.reset.queue_begin(self, SEAL)  # if the statement fails, this keeps the backend for the reset
        return 0

    cdef int send_simple(self, Request request, claim) except -1:
        """Several statements in one string, and COPY, work only outside pipeline mode."""
        prefix = "".join([sql + "\n;" for sql in claim])
        request.prefix = len(prefix)
        self.open(request)
        for _ in claim:
            put_byte(&request.steps, CLEAN)
        pq.PQexitPipelineMode(self.conn)
        self.queued(pq.PQsendQuery(self.conn, prefix.encode() + request.statement.sql), MAIN)
        self.carried_huge |= len(request.statement.sql) > HUGE
        self.temp_unsure |= request.statement.calls or request.statement.writes
        request.sealed = True
        request.next_row = request.params.rows
        self.tail = None
        return 0

    cdef int queue_command(self, Request command) except -1:
        """One statement with its parameters, as a step of our own."""
        cdef int i, count = command.params.width
        cdef Param* row = <Param*>command.params.index.data
        cdef Arrays arrays = self.arrays_for(count)
        for i in range(count):
            arrays.types[i] = row[i].oid
        lay_out(arrays, command.params, row)
        self.note_sent(command.statement, False)
        return self.queued(pq.PQsendQueryParams(
            self.conn, command.statement.sql, count, arrays.types, arrays.values, arrays.lengths, arrays.formats, 0
        ), CLEAN)

    cdef Arrays arrays_for(self, int count) except *:
        cdef Arrays arrays
        self.arrays.size = 0
        arrays.values = <const char**>extend(&self.arrays, count * (sizeof(char*) + 3 * sizeof(int)))
        arrays.types = <Oid*>(arrays.values + count)
        arrays.lengths = <int*>(arrays.types + count)
        arrays.formats = arrays.lengths + count
        return arrays

    cdef int note_sent(self, Statement statement, bint first_run) except -1:
        self.said_prepare |= statement.prepares
        if self.pooler and statement.prepares:  # the reset may reach another backend, so every claim must look
            self.lessons.always_sweep = True
        self.may_have_prepared |= statement.calls and first_run
        self.changed_schema |= statement.changes_schema
        return 0

    cdef bint queue_rows(self, Request request) except -1:
        """False if it stopped for the output to be written."""
        cdef Params params = request.params
        cdef int i, count = params.width
        cdef Py_ssize_t size
        cdef bint parse
        cdef Param* row
        cdef const char* name = ""
        cdef Arrays arrays = self.arrays_for(count)
        cdef Oid* types = arrays.types
        while request.next_row < params.rows and request.error == NULL and self.lost is None:
            if self.unsent >= CHUNK:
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
                name = self.choose_name(request, types)
            if parse and not request.from_cache:
                size += len(request.statement.sql)
                self.queued(pq.PQsendPrepare(self.conn, name, request.statement.sql, count, types), PARSE)
            if request.mode == DESCRIBE:
                self.queued(pq.PQsendDescribePrepared(self.conn, name), MAIN)
            else:
                self.queued(pq.PQsendQueryPrepared(
                    self.conn, name, count, arrays.values, arrays.lengths, arrays.formats, request.binary
                ), MAIN)
            self.unsent += size
            self.carried_huge |= size > HUGE
            request.next_row += 1
        return True

    cdef const char* choose_name(self, Request request, const Oid* types) except NULL:
        """The prepared statement to run, or to prepare and run. The empty name has it parsed afresh."""
        cdef Entry entry = self.cache.find(request.statement, types, request.params.width)
        request.entry = entry
        if request.mode != STREAM:
            request.binary = False
        if not (request.reuse and entry.types_fixed and self.can_reuse(request.statement)):
            return ""
        if entry.name is None:
            if not self.cache.name(entry, request.in_transaction):
                return ""
        else:
            self.cache.named.move_to_end(entry)
            request.from_cache = True
            # Binary is safe only now: were the columns to change, the server would refuse to run it.
            request.binary = entry.columns is not None and entry.columns.all_binary and entry.columns.types is self.types
        request.by_name = True
        return entry.name

    cdef bint can_reuse(self, Statement statement) except -1:
        cdef int i
        # A new temporary table can hide a real one without the server planning again.
        if (self.has_temp or self.temp_unsure) and (self.dirty or self.keeps_temp):
            return False
        if not statement.reusable or not self.speaks_utf8():
            return False
        if statement.has_dates and self.literal_settings is not None:
            for i in range(len(LITERAL_SETTINGS)):
                if strcmp(self.reported(LITERAL_SETTINGS[i]), self.literal_settings[i]):
                    return False
        return True

    cdef int end(self, Request request, bint others_wait) except -1:
        cdef Statement statement = request.statement
        cdef Columns known = None if request.entry is None else request.entry.columns
        self.dirty = True
        self.note_sent(statement, known is None)
        if request.mode == SIMPLE:
            return 0
        if request.mode == DESCRIBE:
            self.queue_sql(FLOAT_PROBE, PROBE)
        elif request.mode != STREAM and (statement.kind == QUERY or statement.kind == RUNS_CODE):
            if self.cache.capacity and (
                statement.kind == RUNS_CODE
                or (self.temp_unsure and not request.from_cache)
                or (known is None and (statement.calls or statement.writes))
            ):
                self.queue_sql(FULL_PROBE, PROBE)
            elif known is None or statement.kind == RUNS_CODE or (known.has_floats and not request.binary):
                self.queue_sql(FLOAT_PROBE, PROBE)

        cdef bint rides = request.last and self.reset is not None and (
            statement.kind != CONTROL if self.pooler else statement.kind == QUERY or statement.kind == COMMIT
        )
        # Under one Sync the reset reaches the same backend behind a pooler, and costs the server one write less.
        # The caller then gets both answers together, so it is done only if that delays no one.
        if rides and (self.pooler or (others_wait and not self.has_temp and not self.reset.restore)):
            if statement.kind != COMMIT or not request.in_transaction:
                if not (self.pooler and statement.kind == QUERY):
                    self.reset.queue_begin(self, SEAL)
                self.reset.queue_commit(self, SEAL)
            self.reset.queue(self, self.must_sweep(), False)
            request.resets = True
            return self.seal()
        self.seal()
        if rides:
            self.queue_reset(False)
        return 0

    cdef inline bint must_sweep(self) noexcept:
        return self.said_prepare or self.may_have_prepared or self.lessons.always_sweep

    cdef int queue_reset(self, bint roll_back) except -1:
        if self.reset is None and not roll_back:
            return self.cleaned()
        self.resetting = Exchange.__new__(Exchange)
        self.open(self.resetting)
        if roll_back:
            self.queue_sql(b"rollback", CLEAN)
        if self.reset is not None:
            self.reset.queue(self, self.must_sweep(), True)
        self.resetting.expects_prepared = self.said_prepare
        self.seal()
        self.status = pq.PQTRANS_IDLE
        return self.cleaned()

    cdef int cleaned(self) except -1:
        self.dirty = self.said_prepare = self.may_have_prepared = False
        return 0

    cdef int send_own(self, statements) except -1:
        """Sends commands of our own, whose answers nobody has to wait for. If one fails the session is tainted."""
        self.open(Exchange.__new__(Exchange))
        for sql in statements:
            self.queue_sql(sql, CLEAN)
        self.seal()
        return self.flush()

    # Learning from the answers

    cdef int learn(self, Exchange finished) except -1:
        cdef bint was_reset = finished is self.resetting
        if finished.uncleaned:
            self.tainted = self.tainted or field_of(finished.error, pq.PG_DIAG_MESSAGE_PRIMARY)
        if finished.has_temp >= 0:
            self.has_temp = finished.has_temp
            self.temp_unsure = False
        if finished.found_prepared and not (finished.expects_prepared or self.said_prepare):
            self.lessons.always_sweep = True
        if finished.deallocated:
            self.lose_prepared()
        if was_reset:
            self.resetting = None
            if not finished.uncleaned:
                self.tainted = None  # whatever failed before it, the session is clean now
        elif type(finished) is Request and (<Request>finished).resets and finished.error == NULL:
            was_reset = True
            self.cleaned()
        if was_reset:
            while (notification := pq.PQnotifies(self.conn)) != NULL:
                pq.PQfreemem(notification)
        if self.changed_schema and not self.requests and not self.in_transaction():
            self.changed_schema = False
            self.lessons.generation += 1
        return 0

    cdef int lose_prepared(self) except -1:
        if self.reset is not None:
            self.reset.prepared = False
        return self.cache.forget_all()

    cdef bint digest(self, Request request) except -1:
        """Takes note of a finished request. True if it was refused, unrun, because its cached form is stale."""
        cdef Entry entry = request.entry
        if request.statement.changes_schema:
            self.cache.evict_all()
        if request.by_name and not request.from_cache and not request.parsed:
            self.cache.unname(entry)
        if request.failed():
            return request.from_cache and self.note_stale(request)
        if entry is not None and entry.columns is not None and entry.columns.describes(request.result, self.types):
            request.columns = entry.columns
        else:
            request.columns = columns_of(request.result, self.types)
            if entry is not None and (request.by_name or entry.name is None):
                entry.columns = request.columns
        return False

    cdef bint note_stale(self, Request request) except -1:
        # With a context, the error comes from inside a function, so the statement had begun to run.
        if field_of(request.error, pq.PG_DIAG_CONTEXT) is not None or request.result != NULL:
            return False
        function = field_of(request.error, pq.PG_DIAG_SOURCE_FUNCTION)
        if request.sqlstate() == "0A000" and function == "RevalidateCachedQuery":
            self.lessons.generation += 1
            # One that goes stale again and again, as under a search_path for each tenant, is no longer kept.
            request.statement.times_stale += 1
            request.statement.reusable &= request.statement.times_stale < 16
            return True
        if request.sqlstate() == "26000" and request.failed_step == MAIN:
            self.lose_prepared()
            return True
        return False

    cdef bint lacks_types(self, Request request) except -1:
        """Whether the result has a type made since we connected, and reading it as text may be wrong."""
        cdef int row, column
        for column, oid in enumerate(request.columns.oids):
            if oid < FIRST_USER_OID or oid in self.types.decoders or oid in self.asked_oids:
                continue
            if request.params.codecs or request.mode == DESCRIBE:
                return True
            for row in range(pq.PQntuples(request.result)):
                if not pq.PQgetisnull(request.result, row, column):
                    if looks_like_array(pq.PQgetvalue(request.result, row, column)):
                        return True
                    break
        return False

    async def check(self, bint doubted, double deadline, loop):
        """Asks the server whether this session still serves. Returns why not, or None."""
        cdef Exchange ping = Exchange.__new__(Exchange)
        if self.queue:
            await self.wait(self.queue[-1], deadline, loop)
        if self.fault() is None and not self.queue:
            # A connection that has only just reached a read-only server would be replaced by another like it.
            doubted &= self.lessons.wants_primary and (self.born_writable or now() - self.born > 1)
            self.open(ping)
            self.queue_sql(IS_READ_ONLY if doubted else b"", MAIN)
            self.seal()
            await self.wait(ping, deadline, loop)
        if self.fault() is not None or not ping.done:
            return self.fault() or "ping_failed"
        return "read_only" if pq.PQntuples(ping.result) and pq.PQgetvalue(ping.result, 0, 0)[0] == c"t" else None


cdef bytes IS_READ_ONLY = (
    b"select pg_catalog.pg_is_in_recovery() or reset_val::pg_catalog.bool from pg_catalog.pg_settings"
    b" where name = 'default_transaction_read_only'"
)
READ_ONLY_SQL = IS_READ_ONLY.decode()


cdef bint looks_like_array(const char* text) noexcept:
    return text[0] == c"{" or (text[0] == c"[" and strstr(text, "]={") != NULL)
