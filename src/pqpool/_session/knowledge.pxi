# What a pool has learnt about its statements, once for all its connections.
#
# Nothing here needs to be current. A profile is used only behind its guard, which the server refuses once it is wrong.

cdef enum:
    KNOWLEDGE_BYTES = 4 * 1024 * 1024  # for each of two generations
    USAGE_BYTES = 1024  # what a statement counts for, beside its text
    MOST_TYPINGS = 64  # of one statement
    MOST_MISSES = 12
    EARLY_BURST = 500  # statements that may be learnt at their first use, at once
    EARLY_RATE = 10  # and in each second after that

cdef double LEARNING_DEADLINE = 5.0
cdef double SETTLED = 30.0  # a profile that has lasted this long was ended by a migration, and not by a borrower


@cython.final
cdef class Profile:
    """What a statement's names resolve to, as a guard; the types involved; and what its parameters should be."""

    def __cinit__(self, bytes sql, Types types, guards):
        self.sql = sql
        self.types = types
        self.column_guard, self.column_types, self.name_guard = guards.columns, guards.column_types, guards.names
        self.proof, self.inert_guard, self.proving_guard = guards.proof, guards.inert, guards.proving
        self.snapshot_guard, self.can_be_kept = guards.snapshot, guards.can_be_kept
        self.is_inert = guards.proof is not None or types is None
        self.stamps = [b""], [b""]
        self.typings = {}
        self.learnt_at = now()


cdef object NO_GUARDS = Guards()  # for a statement that mentions no name, literal, operator or cast


@cython.final
cdef class Usage:
    pass


@cython.final
cdef class Knowledge:
    """Statements that have been used since the younger generation began are kept, and the rest dropped with it."""

    def __cinit__(self):
        self.young, self.old = {}, {}
        self.early_after = now() - EARLY_BURST / <double>EARLY_RATE

    cdef Usage usage_of(self, Statement statement, str search_path):
        """Under each `search_path` that borrows name, it is learnt and prepared as another statement."""
        key = statement.text if search_path is None else (statement.text, search_path)
        cdef Usage usage = self.young.get(key)
        if usage is not None:
            return usage
        usage = self.old.get(key)
        if usage is None:
            usage = Usage.__new__(Usage)
            usage.sql = statement.sql
            if search_path is not None:
                usage.sql += b"\n-- " + hashlib.sha256(search_path.encode()).hexdigest()[:12].encode()
            usage.weight = USAGE_BYTES + len(statement.sql)
            usage.learn_at_use = 2 if statement.can_be_guarded else ULONG_MAX
            usage.oids = frozenset()
            if statement.can_be_guarded and not statement.mentions_names:
                usage.profile = self.new_profile(usage, None, NO_GUARDS)
        if statement.can_be_guarded:
            self.young[key] = usage
            self.grow(usage.weight)
        return usage

    cdef int grow(self, Py_ssize_t weight) except -1:
        self.weight += weight
        if self.weight > KNOWLEDGE_BYTES:  # the two dicts stay the same objects, as other threads may be reading
            self.weight = 0
            self.old.clear()
            self.old.update(self.young)
            self.young.clear()
        return 0

    cdef Profile profile_of(self, Usage usage):
        """None unless it has been learnt. The answer to a question that was sent earlier is taken in here."""
        cdef Question question = None
        guard_enter(&self.guard)
        cdef Profile profile = usage.profile
        if usage.question is not None:
            if usage.question.exchange.is_done() or now() > usage.question.deadline:
                question, usage.question = usage.question, None
        guard_leave(&self.guard)
        return profile if question is None else self.adopt(usage, question)

    cdef Profile new_profile(self, Usage usage, Types types, guards):
        """A pooler shares a prepared statement among all who send its text, and keeps it as it was first parsed. So
        there the text must say what it was parsed under, and how often one such has been found stale all the same.
        """
        if not self.is_salted:
            return Profile(usage.sql, types, guards)
        digest = guards.digest()
        if int(digest, 16) != usage.digest:
            usage.digest, usage.spoilt = int(digest, 16), 0
        salt = b"\n-- pqpool %s.%d" % (digest, usage.spoilt)
        return Profile(usage.sql + salt, types, guards.salted(salt))

    cdef int start_salting(self) except -1:
        if not self.is_salted:
            self.is_salted = True
            self.young.clear()
            self.old.clear()
        return 0

    cpdef note_functions(self, str digest, str false_immutable):
        """What a search of them has found."""
        if false_immutable is not None and not self.has_false_immutable:
            self.has_false_immutable = True
            immutables.warn_of(false_immutable)
        self.searched_digest = int(digest)

    cdef bint is_due(self, Usage usage) noexcept:
        """Whether this use should have it learnt."""
        return usage.uses + 1 >= usage.learn_at_use and usage.profile is None and usage.question is None

    cdef bint may_learn_early(self, Usage usage) noexcept:
        """A statement whose types have to be asked is learnt in the same trip, unless one-off statements abound."""
        if usage.learn_at_use != 2 or now() < self.early_after:
            return usage.uses + 1 >= usage.learn_at_use
        self.early_after = max(self.early_after, now() - EARLY_BURST / <double>EARLY_RATE) + 1.0 / EARLY_RATE
        return True

    cdef void expect(self, Usage usage, Question question) noexcept:
        guard_enter(&self.guard)
        question, usage.question = usage.question, question  # so that an earlier one is freed outside the guard
        guard_leave(&self.guard)

    cdef Profile adopt(self, Usage usage, Question question):
        types, guards = question.answer(self)
        if guards is None:
            self.back_off(usage)
            return None
        cdef Profile profile = self.new_profile(usage, types, guards), earlier
        cdef Py_ssize_t weight = sum([len(sql) for sql in guards if type(sql) is bytes])
        weight += 256 * len((<Types>types).known)
        guard_enter(&self.guard)
        earlier, usage.profile = usage.profile, profile
        guard_leave(&self.guard)
        usage.weight += weight - usage.profile_weight
        usage.profile_weight = weight
        self.grow(weight)
        del earlier  # outside the guard
        return profile

    cdef int add_typing(self, Usage usage, Profile profile, bytes kinds, tuple targets) except -1:
        cdef Py_ssize_t weight = 128 + 9 * len(kinds)
        if len(profile.typings) >= MOST_TYPINGS:
            profile.typings.clear()
        elif kinds not in profile.typings:
            usage.weight += weight
            usage.profile_weight += weight
            self.grow(weight)
        profile.typings[kinds] = targets
        return 0

    cdef int forget(self, Usage usage, Profile profile, tuple oids) except -1:
        """The server has refused the profile's guard, or it lacks the types of `oids`."""
        cdef frozenset wanted = frozenset(oids)
        guard_enter(&self.guard)
        cdef bint is_current = usage.profile is profile and (profile.types is not None or not wanted)
        if is_current:
            usage.profile = None
            if wanted:
                wanted, usage.oids = usage.oids, wanted
        guard_leave(&self.guard)
        if is_current:
            if now() - profile.learnt_at > SETTLED:
                usage.misses = 0
            self.back_off(usage)
        return 0

    cdef frozenset oids_of(self, Usage usage):
        guard_enter(&self.guard)
        cdef frozenset oids = usage.oids
        guard_leave(&self.guard)
        return oids

    cdef void back_off(self, Usage usage) noexcept:
        """One that is wrong again and again, as under a search path for each tenant, is mostly just parsed."""
        usage.learn_at_use = max(3UL, usage.uses + ((1UL << usage.misses) >> 2))
        usage.misses = min(usage.misses + 1, MOST_MISSES)


@cython.final
cdef class Question:
    """One asking of the catalog."""

    def __cinit__(self, Session session, mentions, oids):
        self.catalog = session.catalog
        self.mentions = mentions
        self.types = session.first_types
        self.deadline = now() + LEARNING_DEADLINE
        self.params = Params.__new__(Params)
        self.params.start(NO_CONVERSIONS, True)
        self.sql, values = self.catalog.question(mentions, oids, str(session.facts.knowledge.searched_digest))
        self.params.add_row(values, QUESTION_TARGETS)

    cdef int queue(self, Wire wire, Role role) except -1:
        self.exchange = wire.tail
        wire.load(self.params, 0)
        return wire.queue_loaded_own(None, self.sql, role, CATALOG)

    cdef tuple answer(self, Knowledge knowledge):
        """The types and the guards. Without an answer, the types that were known before, and None."""
        if self.exchange is None or self.exchange.catalog_answer is None:
            return self.types, None
        found = json.loads(self.exchange.catalog_answer)
        knowledge.note_functions(found["digest"], found["false_immutable"])
        return self.catalog.read(found, self.mentions, self.types)


cdef tuple QUESTION_TARGETS = tuple([BUILT_IN.get(oid) for oid in catalogs.QUESTION_TYPES])
