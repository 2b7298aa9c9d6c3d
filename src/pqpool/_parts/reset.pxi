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

    The step at `temp_step` answers with the session's temporary schema.
    """

    cdef tuple steps, names, restore
    cdef bytes sweep
    cdef int temp_step
    cdef int fence
    cdef bint by_name  # false behind a pooler, where a name may mean another client's statement
    cdef bint prepared

    def __init__(self, steps, int temp_step, sweep, restore, bint by_name):
        self.steps = tuple([sql.encode() for sql in steps])
        self.names = tuple([b"pqpool_reset_%d" % i for i in range(len(steps))])
        self.temp_step = temp_step
        self.sweep = sweep and sweep.encode()
        self.restore = tuple([sql.encode() for sql in restore])
        self.by_name = by_name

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
        cdef Step step
        fenced &= self.by_name
        if self.by_name and not self.prepared:
            self.queue_prepare(wire)
        for i in range(len(self.steps)):
            step = FIND_TEMP if i == self.temp_step else CLEAN
            if self.by_name:
                wire.queue_prepared(<bytes>self.names[i], step)
            else:
                wire.queue_sql(<bytes>self.steps[i], step)
        if sweep and self.sweep is not None:
            wire.queue_sql(FIND_PREPARED_SQL, FIND_PREPARED)
            wire.queue_sql(self.sweep, CLEAN)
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

    cdef int queue_fence(self, Wire wire) except -1:
        return wire.queued(pq.PQsendDescribePrepared(wire.conn, <bytes>FENCES[self.fence]), FENCE)
