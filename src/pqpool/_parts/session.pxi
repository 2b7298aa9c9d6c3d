# A session is a wire with its cache, its reset, and what is known of the state at the server's end.

# The reported settings that decide what a literal means.
cdef tuple LITERAL_SETTINGS = (b"TimeZone", b"DateStyle", b"IntervalStyle", b"standard_conforming_strings")
# Looking for what a trigger's PREPARE has left is too costly for every reset, until one has been found.
cdef double SWEEP_INTERVAL = 1.0


@cython.final
cdef class Lessons:
    """What one connection learns on behalf of all in its pool."""

    cdef unsigned long generation  # grows when the schema has changed
    cdef public bint always_sweep  # some function runs PREPARE where we cannot see it
    cdef public bint reset_holds  # it has been tried, and worked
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
    cdef bint unswept  # a reset has passed without looking for what PREPARE left
    cdef double swept_at
    cdef set freed_names  # for this borrower's PREPARE
    cdef bint was_sent_cancel
    cdef str tainted  # why the session cannot be trusted to be clean

    def __cinit__(self):
        self.lessons = Lessons()
        self.cache = StatementCache()
        self.types = Types()
        self.asked_oids = set()
        self.born = self.swept_at = now()

    def __dealloc__(self):
        PyMem_RawFree(self.arrays.data)

    @property
    def backend_pid(self):
        return pq.PQbackendPID(self.conn)

    @property
    def transaction_is_open(self):
        return self.in_transaction()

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
        self.keeps_temp = self.never_reset() or len(self.reset.restore) > 0
        self.literal_settings = tuple([<bytes>self.reported(name) for name in LITERAL_SETTINGS])
        self.dirty = self.may_have_prepared = self.said_prepare = False
        if self.reset is None or (lessons.reset_holds and not self.reset.by_name):
            return
        cdef Exchange trial = Exchange.__new__(Exchange)
        self.open(trial)
        if self.reset.by_name:
            self.reset.queue_prepare(self)
        if not lessons.reset_holds:  # one that always fails would cost a connection for each borrow
            self.reset.queue(self, self.lessons.always_sweep, True)
            trial.expects_prepared = True
        self.seal()
        self.wait(trial, deadline, None)
        if not trial.done:
            raise ConnectionLost(self.lost or "timed out: no answer within connect_timeout")
        if trial.error != NULL:
            error = server_error(trial.error)
            error.args = (f"the reset, which follows every borrow and repeats `setup`, cannot run: {error}",)
            raise error
        lessons.reset_holds = True
        self.unswept = False

    cdef str fault(self):
        """Why this cannot be lent again, as the statistics name it; None if it can."""
        if self.lost is not None:
            return "lost"
        if self.requests or self.interruption is not None:
            return "cancelled"
        return "reset_failed" if self.tainted is not None else None

    cdef str wear(self):
        """Why this can go on serving its borrower, but no other."""
        return "huge_value" if self.carried_huge else "cancelled" if self.was_sent_cancel else None

    cdef inline bint in_transaction(self) noexcept:
        return self.status != pq.PQTRANS_IDLE

    cdef inline bint never_reset(self) noexcept:
        return self.reset is None or self.reset.temp_step < 0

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

    cdef inline bint must_sweep(self) noexcept:
        if self.said_prepare or self.may_have_prepared or self.lessons.always_sweep:
            return True
        if self.resetting is not None and self.resetting.suspects_prepared:  # what it finds is not known yet
            return True
        return self.unswept and now() - self.swept_at >= SWEEP_INTERVAL

    cdef bint decide_sweep(self) noexcept:
        """For the reset that is being queued."""
        self.unswept = not self.never_reset() and not self.must_sweep()
        if not self.unswept:
            self.swept_at = now()
        return not self.unswept

    cdef int sweep_idle(self) except -1:
        self.hold(True)
        self.unswept = False
        self.swept_at = now()
        self.open(Exchange.__new__(Exchange))
        self.reset.queue_sweep(self)
        self.seal()
        self.flush()
        self.hold(False)
        return 0

    cdef int queue_reset(self, bint roll_back) except -1:
        if self.reset is None and not roll_back:
            return self.cleaned()
        cdef bint sweep = self.decide_sweep()
        self.resetting = Exchange.__new__(Exchange)
        self.resetting.suspects_prepared = self.may_have_prepared
        self.open(self.resetting)
        if roll_back:
            self.queue_sql(b"rollback", CLEAN)
        if self.reset is not None:
            self.reset.queue(self, sweep, True)
        self.resetting.expects_prepared = self.said_prepare
        self.seal()
        self.status = pq.PQTRANS_IDLE
        return self.cleaned()

    cdef int cleaned(self) except -1:
        self.dirty = self.said_prepare = self.may_have_prepared = False
        self.freed_names = None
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
        if finished.error != NULL and finished.sqlstate() == "42P05":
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
        if request.entry.name is not None and request.sqlstate() in ("XX000", "42704"):
            self.cache.evict(request.entry)  # it may refer to a type that has since been dropped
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
