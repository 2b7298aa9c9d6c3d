# What a pool knows of its statements, shared by all its connections, and whether caching them pays.
#
# The cache has a budget, `credit`, in rough microseconds of the server's time. Each use of a statement earns a little,
# and each run of a prepared statement earns what it saves. Catalog questions, proofs and Parses are paid from that. So
# a mix of statements that defeats the cache costs only a few percent more than having no cache. Preparing leaves a
# reserve, so that it never keeps a statement from being found plain.

cdef enum:
    MOST_CREDIT = 400000  # a pool also starts with this much
    RESERVE = 100000
    USE_EARNS = 3
    HIT_EARNS = 15  # times the square of the statement's number of tables (at most 4), as planning time grows so
    PREPARE_COST = 50
    PROOF_COST = 500
    QUESTION_COST = 1500

    JUDGE_AT_USE = 2
    ASK_AT_USE = 3

    KNOWLEDGE_BYTES = 8 * 1024 * 1024  # for each of two generations
    MOST_TYPINGS = 64  # how many sets of targets are kept for one statement
    MOST_MISSES = 12
    MOST_DOUBLINGS = 6  # of the way between samples, so at least one run in 64 stays on the primary
    MOST_INFLATION = 6  # if its runs take longer than so many times the best, some of its values are really slow

cdef double LEAST_COST = 0.000005
cdef double SETTLED = 30.0  # if a profile is refused after this many seconds, we blame a migration and not a borrower


@cython.final
cdef class Guards:
    """A guard's SQL and its locks. Statements with the same checks, as a rule those over the same tables, share it."""

    def __cinit__(self, made, bytes salt):
        self.locks, self.casts, self.can_be_hidden = [sql + salt for sql in made.locks], made.casts, made.can_be_hidden
        self.sql, self.stamps = (made.tables + salt, made.everything + salt), ([b""], [b""])
        self.rechecks = tuple([sql + salt for sql in made.rechecks])


@cython.final
cdef class Profile:
    """A statement's verdict, with the facts that it rests on, its types, and the targets of its parameters."""


@cython.final
cdef class Usage:
    cdef void note_cost(self, double cost, double at_most) noexcept:
        """`cost` is an estimate, and `at_most` a bound."""
        self.least_cost = min(at_most, self.least_cost + (at_most - self.least_cost) / (64 if self.cost else 1))
        self.cost += (max(cost, LEAST_COST) - self.cost) / (8 if self.cost else 1)

    cdef double own_cost(self) noexcept:
        """Its cost without the waits for a busy machine, which only grow if its reads are spread over more backends."""
        return min(self.cost, max(self.least_cost, self.cost / MOST_INFLATION))

    cdef void note_run_on_primary(self, bint was_costly) noexcept:
        self.costly_runs = min(self.costly_runs + 1, 100) * was_costly

    cdef void plan_samples(self, bint pays_to_move, Py_ssize_t callers) noexcept:
        """Samples of its runs stay on the primary, to show if it is still costly. Each doubles the way to the next.

        A sample comes first, so a stall misleads little. It takes in all the callers: beside reads that have moved,
        and that keep the client busy, a single run would always look costly.
        """
        cdef unsigned long runs = 2 * callers - 1
        if not pays_to_move:
            self.samples = max(self.samples - 1, 0)
        elif not self.samples or self.uses >= self.sample_at_use:
            self.samples = min(self.samples + 1, MOST_DOUBLINGS)
            self.move_at_use, self.sample_at_use = self.uses + runs, self.uses + (runs << self.samples)

    cdef bint is_in_sample(self) noexcept:
        return self.uses < self.move_at_use

    cdef void note_spoilt(self) noexcept:
        self.spoilt += 1

    cdef void note_holding_up(self, double until) noexcept:
        self.unpacked_until = until


@cython.final
cdef class Knowledge:
    """What the pool knows of its statements, in two generations so that its memory is bounded.

    Each use puts a statement in `young`. When that is full it replaces `old`, and what was only in `old` is dropped.
    """

    def __cinit__(self):
        self.young, self.old, self.all_guards, self.refuted = {}, {}, {}, []
        self.credit, self.allowance = MOST_CREDIT, MOST_ALLOWANCE

    def note_standby(self, bint shares_names):
        self.shares_names |= shares_names

    def note_connection(self, catalog, Types first_types, Py_ssize_t capacity, bint shares_names, bint is_eager):
        self.catalog, self.first_types, self.capacity = self.catalog or catalog, first_types, capacity
        self.shares_names |= shares_names
        self.is_eager = is_eager

    cdef Usage note_use(self, Statement statement, str path):
        """Counts a use, and returns the statement's `Usage`. Under each search path it counts as another statement."""
        key = statement.text if path is None else (statement.text, path)
        cdef Usage usage = self.young.get(key)
        if usage is None:
            usage = self.old.get(key) or self.new_usage(statement, path)
            if statement.can_be_guarded:
                self.young[key] = usage
                self.grow(usage.weight)
        usage.uses += 1
        self.earn(USE_EARNS)
        return usage

    cdef object finding_on(self, Statement statement, str path):
        """What the planner has said of the statement; None if it has not been asked."""
        key = statement.text if path is None else (statement.text, path)
        cdef Usage usage = self.young.get(key) or self.old.get(key)
        return None if usage is None or usage.planning is None else usage.planning.finding

    cdef Usage new_usage(self, Statement statement, str path):
        cdef Usage usage = Usage.__new__(Usage)
        usage.statement, usage.path, usage.sql = statement, path, statement.sql
        if path is not None:
            usage.sql += b"\n-- " + short_digest(path.encode(errors="replace"))
        usage.weight = statement.weight()
        usage.judge_at_use = JUDGE_AT_USE - self.is_eager if statement.can_be_guarded else ULONG_MAX
        usage.oids, usage.attributes = set(), {}
        usage.planning = Planning() if statement.scans and statement.can_be_guarded else None
        return usage

    cdef int grow(self, Py_ssize_t weight) except -1:
        self.weight += weight
        if self.weight > KNOWLEDGE_BYTES:  # the dicts stay the same objects, as other threads may be reading
            self.weight = 0
            self.old.clear()
            self.old.update(self.young)
            self.young.clear()
            if len(self.all_guards) > len(self.old):
                self.all_guards.clear()
        return 0

    cdef inline void earn(self, long long amount) noexcept:
        self.credit = min(self.credit + amount, <long long>MOST_CREDIT)

    cdef inline bint can_afford_preparing(self) noexcept:
        return self.credit > RESERVE

    cdef void add_allowance(self, double took) noexcept:
        """Runs that are slow at the same time, as in a stall, count once."""
        cdef double passed = now() - self.allowed_at
        self.allowance = min(self.allowance + min(took, passed) + SHARE_OF_TIME * passed, MOST_ALLOWANCE)
        self.allowed_at += passed

    cdef bint pay_for_asking(self, double price, double reserve) noexcept:
        if self.allowance < min(price + reserve, MOST_ALLOWANCE):
            return False
        self.allowance -= price
        return True

    cdef Profile refresh_profile(self, Usage usage):
        """Takes in the planner's answer, and judges the statement if that is due.

        Returns None if it has no profile, or its guard's proof cannot be afforded.
        """
        if usage.planning is not None and usage.planning.has_answer and usage.planning.learn():
            usage.note_spoilt()
            self.swap_profile(usage, None, True)
        cdef Profile profile = self.swap_profile(usage, None, False)
        if not self.capacity:
            return None
        if profile is None or profile.refusals != self.refusals or now() > profile.expires_at:
            profile = self.judge(usage, profile) if usage.uses >= usage.judge_at_use else None
        is_affordable = profile is None or profile.guards is None or profile.guards.is_calm or self.credit > 0
        return profile if is_affordable else None

    cdef Profile judge_for_typing(self, Usage usage):
        """Judges the statement at once, since a profile can keep its targets and so save a round trip."""
        if not self.capacity or self.credit <= 0 or (usage.misses and usage.uses < usage.judge_at_use):
            return None
        return self.judge(usage, self.swap_profile(usage, None, False)) if usage.statement.can_be_guarded else None

    cdef Profile swap_profile(self, Usage usage, Profile profile, bint replaces):
        """Returns the usage's profile, and sets a new one if it `replaces`. The old one is freed outside the lock."""
        guard_enter(&self.guard)
        cdef Profile earlier = usage.profile
        if replaces:
            usage.profile = profile
        guard_leave(&self.guard)
        return earlier

    cdef object gather(self, Usage usage):
        cdef Profile refuted
        while self.refuted:
            try:
                refuted = self.refuted.pop()
            except IndexError:  # another thread has taken it
                break
            self.catalog.drop(refuted.path, refuted.facts)
        return gather_reach(self.catalog, usage.path, usage.statement.mentions(), sorted(usage.oids), usage.attributes)

    cdef bint has_foreseen(self, Usage usage) noexcept:
        return usage.foreseen_refusals == self.refusals and now() < usage.foreseen_until

    cdef list foresee(self, Usage usage):
        """Judges the statement at once, whatever the budget. Returns the names to ask about first, if there are any."""
        cdef unsigned long refusals = self.refusals
        reach = self.gather(usage)
        if reach.missing:
            return reach.missing
        usage.trace, usage.foreseen_refusals = verdicts.unguarded_trace(reach), refusals
        usage.foreseen_until = expiry_of(reach.found)
        if self.capacity and not (usage.misses and usage.uses < usage.judge_at_use):
            self.judge(usage, self.swap_profile(usage, None, False), reach)
        return []

    cdef Profile judge(self, Usage usage, Profile earlier, reach=None):
        """Makes a profile from the statement's facts; None if some are missing, or it cannot be guarded.

        If the verdict has not changed this keeps the `earlier` profile, so that what is prepared under it stays.
        """
        cdef unsigned long refusals = self.refusals
        cdef Profile profile = None
        reach = reach or self.gather(usage)
        cdef dict facts = reach.found
        verdict = None if reach.missing else verdicts.judge(reach)
        if verdict is None:
            # Facts about an attribute (f in t.f) serve no other statement, so asking only for those waits one more use.
            is_own = all([name.kind == "attribute" for name in reach.missing])
            usage.ask_at_use = bool(reach.missing) * (ASK_AT_USE + 1 if is_own else 1 if self.is_eager else ASK_AT_USE)
            usage.judge_at_use = usage.uses + min(usage.uses, 256UL)
            return None
        if earlier is not None and earlier.verdict == verdict and now() < earlier.expires_at:
            profile = earlier
            profile.facts.update(facts)
        else:
            profile = self.new_profile(usage, verdict, facts)
            self.swap_profile(usage, profile, True)
        profile.refusals, usage.ask_at_use = refusals, 0
        return profile

    cdef Profile new_profile(self, Usage usage, verdict, dict facts):
        cdef Profile profile = Profile.__new__(Profile)
        cdef bytes salt = b""
        profile.verdict, profile.facts, profile.path, profile.sql = verdict, facts, usage.path, usage.sql
        profile.can_be_kept = verdict.can_be_kept and usage.statement.why_not_kept is None
        profile.is_plain, profile.is_plain_read, profile.draws = verdict.is_plain, verdict.is_plain_read, verdict.draws
        profile.is_portable = verdict.is_portable and usage.statement.why_not_kept is None  # 'now' is not portable
        profile.harm, profile.doubt, profile.has_bodies = verdict.harm, verdict.doubt, verdict.has_bodies
        profile.can_be_grouped, profile.has_conflict_clause = verdict.can_be_grouped, verdict.has_conflict_clause
        profile.custom_settings = verdict.custom_settings
        profile.trace, profile.changes = verdict.trace, self.catalog.changes
        profile.types = self.catalog.types(self.first_types, facts.values()) if facts else None
        profile.typings, profile.made_at, profile.saving = {}, now(), HIT_EARNS
        profile.expires_at = expiry_of(facts)
        if self.shares_names:
            # A pooler shares a statement among all clients that send its text, and keeps it as it was first parsed. So
            # we append a salt: the number of times that the statement has been found stale, and a digest of its guard
            # and of the current period of LIFETIME seconds.
            salt = b"\n-- pqpool %d" % usage.spoilt
            period = time.time() // name_facts.LIFETIME
            profile.sql += b"%s %s" % (salt, short_digest(repr((verdict.guards, period)).encode()))
        if verdict.guards is not None:
            profile.guards = self.all_guards.setdefault((verdict.guards, salt), Guards(verdict.guards, salt))
            profile.saving *= max(1, min(4, verdict.tables)) ** 2
            if usage.planning is not None and verdict.tables and (usage.statement.params or verdict.readers):
                profile.planning = usage.planning
                profile.planning.renew(verdict.readers, verdict.tables, self.shares_names)
        weight = 256 * len(facts) + (0 if verdict.guards is None else 3 * len(verdict.guards.tables))
        usage.weight = usage.statement.weight() + weight
        self.grow(weight)
        return profile

    cdef Question take_question_if_due(self, Usage usage):
        return self.take_question(usage, False) if 0 < usage.ask_at_use <= usage.uses else None

    cdef Question take_question(self, Usage usage, bint asks_all):
        """A question about the statement's names; None if no facts are missing, or the budget does not allow it."""
        if self.credit <= 0 or not self.capacity or not usage.statement.can_be_guarded:
            return None
        if asks_all and usage.misses and usage.uses < usage.judge_at_use:
            return None
        reach = self.gather(usage)
        cdef list names = reach.missing
        usage.ask_at_use, usage.judge_at_use = 0, usage.uses + (8 if names else 0)  # unless the answer comes first
        if not names:
            return None
        self.credit -= QUESTION_COST
        return Question(self.catalog, [*reach.found, *names] if asks_all else names)

    cdef int adopt(self, Usage usage, Question question) except -1:
        """Keeps the facts that a question has brought. The server must have parsed the statement since it answered."""
        answer = question.exchange.catalog_answer
        self.catalog.keep(usage.path, question.facts(), len(answer), usage.attributes)
        usage.judge_at_use = 0
        return 0

    cdef int add_typing(self, Usage usage, Profile profile, bytes kinds, tuple targets) except -1:
        if len(profile.typings) >= MOST_TYPINGS:
            profile.typings.clear()
        profile.typings[kinds] = targets
        usage.weight += 128 + 9 * len(kinds)
        return self.grow(128 + 9 * len(kinds))

    # The next two methods may run inside a shared connection's lock, so they must call no Python code.

    cdef int refute(self, Usage usage, Profile profile) except -1:
        """Drops a profile whose guard has failed. With no profile, it was the question that failed.

        A statement that is refused again and again, as where a temporary table hides another, is judged ever more
        rarely.
        """
        self.credit -= PROOF_COST
        if profile is not None:
            if self.swap_profile(usage, None, False) is not profile:
                return 0
            self.swap_profile(usage, None, True)
            self.refuted.append(profile)
            self.refusals += 1  # so that all other profiles are looked at again
            usage.attributes.clear()
            usage.misses *= now() - profile.made_at < SETTLED
        usage.ask_at_use, usage.judge_at_use = 0, usage.uses + ((1UL << usage.misses) >> 2)
        usage.misses = min(usage.misses + 1, MOST_MISSES)
        return 0

    cdef int want_types(self, Usage usage, list oids) except -1:
        """Adds types to ask about that the statement's names do not lead to, and drops its profile if any is new."""
        if not usage.oids.issuperset(oids):
            if len(usage.oids) > MOST_TYPINGS:  # migrations keep dropping and recreating its types
                usage.oids.clear()
            usage.oids.update(oids)
            self.swap_profile(usage, None, True)
        return 0


cdef double expiry_of(dict facts) except -1:
    return min([each.expires_at for each in facts.values()], default=now() + name_facts.LIFETIME)


cdef bytes short_digest(bytes text):
    return hashlib.sha256(text).hexdigest()[:12].encode()


@cython.final
cdef class Question:
    """One query of the catalog, for the facts of some names."""

    def __cinit__(self, catalog, list names):
        self.catalog, self.names = catalog, names
        self.params = Params.__new__(Params)
        self.params.start(NO_CONVERSIONS, True)
        self.params.add_row(catalog.parameters(names), (BUILT_IN.get(1009),) * 4)

    cdef int queue(self, Session session) except -1:
        cdef Wire wire = session.wire
        self.exchange = wire.tail
        queue_command(session, BEFORE_QUESTION, GUARD)
        if name_facts.DATABASE in self.names:
            wire.queue_own(session.cache.use_helper(wire, ABOUT_THE_DATABASE, GUARD).name, ABOUT_THE_DATABASE, GUARD)
        cdef bytes name = session.cache.use_helper(wire, ABOUT_NAMES, GUARD).name
        wire.load(self.params, 0)
        wire.queue_loaded_own(name, ABOUT_NAMES, GUARD)
        wire.queue_own(session.cache.use_helper(wire, ABOUT_THE_REST, GUARD).name, ABOUT_THE_REST, GUARD, CATALOG)
        return queue_command(session, AFTER_QUESTION, GUARD)

    cdef dict facts(self):
        return self.catalog.read(self.names, self.exchange.catalog_answer)
