# The reset: the commands that clean a session, and the fence that proves that they ran.
#
# The last thing a reset does is to parse an empty statement, the fence. A borrower's first exchange begins by
# describing it. If the reset failed there is no such statement, and the server skips the rest of that exchange.
# Two names take turns: each reset drops the fence of the one before.

cdef tuple FENCES = (b"pqpool_fence_0", b"pqpool_fence_1")
cdef tuple UNFENCES = (b"pqpool_unfence_0", b"pqpool_unfence_1")


cdef tuple encoded(statements):
    return tuple([sql.encode() for sql in statements])


@cython.final
cdef class Reset:
    """The commands of one session's reset. They are prepared if there is a `prefix` for their names."""

    def __cinit__(self, plan, restore, bytes prefix):
        steps = [plans.BEGIN, *plan.steps]
        self.has_fence = not plan.is_behind_pooler
        self.steps = encoded([plan.unlock if sql == plans.UNLOCK else sql for sql in steps])
        if prefix is not None:
            self.names = tuple([b"%sreset_%d" % (prefix, i) for i in range(len(steps))])
            self.begin, self.commit = prefix + b"begin", prefix + b"commit"
        self.restore = encoded(restore)
        self.unlistens = plans.UNLISTEN in steps
        if plan.put_back_names:
            self.stash, self.put_back = plan.stash.encode(), plan.put_back.encode()
        self.unlock_step = steps.index(plans.UNLOCK) if plan.wipes else -1
        self.deallocate = plan.deallocate().encode() if plan.wipes else None
        if plan.wipes and plan.survey is not None and plan.survey.look is not None:
            self.look, self.look_name = f"{plan.unlock}, {plan.survey.look}".encode(), prefix and prefix + b"look"
            # A change that commits during one look may escape its snapshot. The other decoy then still shows it.
            self.decoys = survey.new_decoy(), survey.new_decoy()
        self.seed = Params.__new__(Params)
        self.random = int.from_bytes(os.urandom(8), "big")

    cdef void forget_prepared(self) noexcept:
        self.is_prepared = False

    cdef int queue_prepare(self, Wire wire) except -1:
        if self.names is None or self.is_prepared:
            return 0
        wire.queue_sql(<bytes>self.steps[0], CLEANING)  # begin in READ COMMITTED first, as a Parse takes a snapshot
        for name, sql in zip(self.names, self.steps):
            wire.queue_parse(name, sql, CLEANING)
        if self.look is not None:
            wire.queue_parse(self.look_name, self.look, CLEANING)
        wire.queue_parse(self.begin, b"begin", CLEANING)
        wire.queue_parse(self.commit, b"commit", CLEANING)
        if self.has_fence:
            for name, fence in zip(UNFENCES, FENCES):
                wire.queue_parse(name, b"deallocate " + fence, CLEANING)
            wire.queue_parse(FENCES[self.fence], b"", CLEANING)
        self.is_prepared = True
        return self.queue_commit(wire, CLEANING)

    cdef int queue_begin(self, Wire wire, Role role) except -1:
        return wire.queue_own(self.begin if self.is_prepared else None, b"begin", role)

    cdef int queue_commit(self, Wire wire, Role role) except -1:
        return wire.queue_own(self.commit if self.is_prepared else None, b"commit", role)

    cdef Py_ssize_t queue(self, Wire wire, int chores, bint fenced, bint is_claim=False, bytes last=None) except -1:
        """Queues the reset. `is_claim` is for the one in front of a borrow, behind a pooler; `last` is an extra step.

        Returns the position of the first command that changes what is prepared. A reset that is cancelled before that
        position can simply run again.
        """
        cdef int i
        cdef Py_ssize_t known_before = PY_SSIZE_T_MAX if self.is_prepared or self.names is None else 0
        fenced &= self.has_fence
        self.queue_prepare(wire)
        for i in range(len(self.steps)):
            if i == self.unlock_step:
                self.queue_unlock(wire, self.look is not None and chores & LOOK)
            elif self.names is None or (i == 0 and not self.has_fence):
                # Behind a pooler BEGIN goes unnamed, so that it cannot fail. A reset that then fails stays in its
                # transaction, and the pooler closes that backend when we hang up.
                wire.queue_sql(<bytes>self.steps[i], CLEANING)
            else:
                wire.queue_own(<bytes>self.names[i], <bytes>self.steps[i], CLEANING)
            if i == 0 and is_claim and self.stash is not None:
                wire.queue_sql(self.stash, CLEANING)
        if chores & DEALLOCATE and self.deallocate is not None:
            wire.queue_sql(self.deallocate, CLEANING)
        if last is not None:
            wire.queue_sql(last, CLEANING)
        if self.put_back is not None and not is_claim:
            wire.queue_sql(self.put_back, CLEANING)
        if fenced:
            known_before = min(known_before, wire.tail.count)
            wire.queue_own(<bytes>UNFENCES[self.fence], b"deallocate", CLEANING)
        self.queue_commit(wire, CLEANING)
        if self.restore:
            # A transaction of its own: the first began under the borrower's defaults, which may be read-only.
            self.queue_begin(wire, CLEANING)
            for sql in self.restore:
                wire.queue_sql(sql, CLEANING)
            self.queue_commit(wire, CLEANING)
        if fenced:
            self.turn_fence()
            wire.queue_parse(<bytes>FENCES[self.fence], b"", CLEANING)
        return known_before

    cdef void turn_fence(self) noexcept:
        self.fence ^= 1

    cdef int queue_unlock(self, Wire wire, bint looks) except -1:
        self.random = self.random * 6364136223846793005ULL + 1442695040888963407ULL
        cdef double seed = <int64_t>self.random / 9.3e18
        self.turn ^= looks
        self.seed.start(NO_CONVERSIONS, True)
        self.seed.add_row((seed, self.decoys[self.turn]) if looks else (seed,), (None, None))
        wire.load(self.seed, 0)
        if looks:
            return wire.queue_loaded_own(self.look_name, self.look, CLEANING, TEMP_SCHEMA)
        cdef bytes name = None if self.names is None else self.names[self.unlock_step]
        return wire.queue_loaded_own(name, <bytes>self.steps[self.unlock_step], CLEANING, TEMP_SCHEMA)

    cdef int queue_fence(self, Wire wire) except -1:
        return wire.queue_describe(<bytes>FENCES[self.fence], CLEANING)
