# The reset: the commands that clean a session, and the fence that proves that they ran.
#
# The last thing a reset does is to parse an empty statement, the fence. A borrower's first exchange begins by
# describing it. If the reset failed there is no such statement, and the server skips the rest of that exchange.
# Two names take turns: each reset drops the fence of the one before.

cdef tuple FENCES = (b"pqpool_fence_0", b"pqpool_fence_1")
cdef tuple UNFENCES = (b"pqpool_unfence_0", b"pqpool_unfence_1")
cdef bytes FIND_PREPARED_SQL = b"select from pg_catalog.pg_prepared_statements where from_sql limit 1"


@cython.final
cdef class Reset:
    """`steps` open a transaction and clean; `sweep` drops what SQL's PREPARE made; `restore` follows the commit.

    The step at `temp_step` takes a seed, and answers with the session's temporary schema.
    """

    cdef tuple steps, names, restore
    cdef bytes sweep
    cdef int temp_step
    cdef int fence
    cdef bint by_name  # false behind a pooler, where a name may mean another client's statement
    cdef bint prepared
    cdef uint64_t random

    def __init__(self, steps, int temp_step, sweep, restore, bint by_name):
        self.steps = tuple([sql.encode() for sql in steps])
        self.names = tuple([b"pqpool_reset_%d" % i for i in range(len(steps))])
        self.temp_step = temp_step
        self.sweep = sweep and sweep.encode()
        self.restore = tuple([sql.encode() for sql in restore])
        self.by_name = by_name
        self.random = int.from_bytes(os.urandom(8), "big")

    cdef int queue_prepare(self, Wire wire) except -1:
        for name, sql in zip(self.names, self.steps):
            wire.queue_parse(name, sql, CLEAN)
        for name, fence in zip(UNFENCES, FENCES):
            wire.queue_parse(name, b"deallocate " + fence, CLEAN)
        wire.queue_parse(b"pqpool_begin", b"begin", CLEAN)
        wire.queue_parse(b"pqpool_commit", b"commit", CLEAN)
        wire.queue_parse(FENCES[self.fence], b"", CLEAN)
        self.prepared = True
        return 0

    cdef int queue_begin(self, Wire wire, Step step) except -1:
        return wire.queue_prepared(b"pqpool_begin", step) if self.by_name else wire.queue_sql(b"begin", step)

    cdef int queue_commit(self, Wire wire, Step step) except -1:
        return wire.queue_prepared(b"pqpool_commit", step) if self.by_name else wire.queue_sql(b"commit", step)

    cdef int queue(self, Wire wire, bint sweep, bint fenced) except -1:
        cdef int i
        fenced &= self.by_name
        if self.by_name and not self.prepared:
            self.queue_prepare(wire)
        for i in range(len(self.steps)):
            if i == self.temp_step:
                self.queue_unlock(wire)
            elif self.by_name:
                wire.queue_prepared(<bytes>self.names[i], CLEAN)
            else:
                wire.queue_sql(<bytes>self.steps[i], CLEAN)
        if sweep and self.sweep is not None:
            self.queue_sweep(wire)
        if fenced:
            wire.queue_prepared(<bytes>UNFENCES[self.fence], CLEAN)
        self.queue_commit(wire, CLEAN)
        if self.restore:
            # A transaction of its own: the first began under the borrower's defaults, which may be read-only.
            self.queue_begin(wire, CLEAN)
            for sql in self.restore:
                wire.queue_sql(sql, CLEAN)
            self.queue_commit(wire, CLEAN)
        if fenced:
            self.fence ^= 1
            wire.queue_parse(<bytes>FENCES[self.fence], b"", CLEAN)
        return 0

    cdef int queue_sweep(self, Wire wire) except -1:
        wire.queue_sql(FIND_PREPARED_SQL, FIND_PREPARED)
        return wire.queue_sql(self.sweep, CLEAN)

    cdef str sweep_of(self, names):
        listed = ", ".join([quote_literal(name) for name in names])
        return self.sweep.decode().replace("where from_sql", f"where from_sql and name in ({listed})")

    cdef int queue_unlock(self, Wire wire) except -1:
        """No reset forgets a seed, so this step sets one that nobody knows."""
        cdef char[8] seed
        cdef const char* value = seed
        cdef int size = 8, binary = 1
        cdef uint64_t bits
        self.random = self.random * 6364136223846793005ULL + 1442695040888963407ULL
        cdef double fraction = <int64_t>self.random / 9.3e18
        memcpy(&bits, &fraction, 8)
        store_big_endian(seed, bits, 8)
        if self.by_name:
            sent = pq.PQsendQueryPrepared(wire.conn, <bytes>self.names[self.temp_step], 1, &value, &size, &binary, 0)
        else:
            sql = <bytes>self.steps[self.temp_step]
            sent = pq.PQsendQueryParams(wire.conn, sql, 1, NULL, &value, &size, &binary, 0)
        return wire.queued(sent, FIND_TEMP)

    cdef int queue_fence(self, Wire wire) except -1:
        return wire.queued(pq.PQsendDescribePrepared(wire.conn, <bytes>FENCES[self.fence]), FENCE)
