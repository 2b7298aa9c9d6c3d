# When the planner is asked about a statement, and what the pool remembers of its answer. _catalog/planner.py has the
# SQL, and judges the plans.
#
# It is asked before a generic plan could first be used, and again with the values of a run that was slow. A time alone
# proves nothing, since a lock or a busy event loop gives the same. The asking rides with a later run of the statement.

cdef enum:
    CUSTOM_RUNS = 5  # the server plans so many runs of a prepared statement for their values
    ASK_PLANNER_AT_USE = 4
    PLANNER_COST = 600  # in credit
    MOST_ASKED_BYTES = 65536  # of parameters. Beside more, planning each time costs nothing to speak of
    UNKNOWN_OID = 705

# A run is slow if it takes this long beyond the round trip. It stands out if it takes three times the usual on top.
cdef double SLOW = 0.0003
# Asking again costs so many seconds of an allowance, for each of the statement's tables. The allowance grows by the
# time that runs which stand out have taken, and by a share of all time. Other slow runs may spend only its upper half.
cdef double PRICE_OF_ASKING = 0.01, MOST_ALLOWANCE = 0.2, SHARE_OF_TIME = 0.01


@cython.final
cdef class PlanQuestion:
    """One asking of the planner, for a statement with these values. With None for `params`, the values are NULL."""

    def __cinit__(self, bytes sql, Params params, int width):
        self.sql, self.params, self.width = sql, params, width

    cdef int queue(self, Session session) except -1:
        cdef Wire wire = session.wire
        cdef Py_ssize_t i
        cdef bytes kept = b""
        if self.entry is not None and self.entry.name is not None:
            kept = b"?" if session.cache.shares_names else self.entry.name  # a pooler has its own name for it
        cdef bytes name = session.cache.use_command(wire, BEFORE_PLANNER, GUARD)
        if self.params is not None:
            wire.load(self.params, 0)
        types = [(self.params is not None and wire.types[i]) or UNKNOWN_OID for i in range(self.width)]
        asked = b"%d %s %s %s" % (self.took > 0, kept, b",".join([b"%d" % oid for oid in types]), self.sql)
        wire.queue_with_value(name, BEFORE_PLANNER, asked, GUARD, NO_PROBE)
        if self.params is not None:
            queue_passing(wire, b"values", self.params)
        elif self.width:
            wire.queue_sql(PASS_ON % (b"values", b",".join([b"'null'"] * self.width)), GUARD)
        if self.settings is not None:
            queue_passing(wire, b"settings", self.settings.params)
        wire.queue_sql(ASK_PLANNER, GUARD)
        return wire.queue_own(session.cache.use_helper(wire, AFTER_PLANNER, GUARD).name, AFTER_PLANNER, GUARD, CATALOG)


cdef int queue_passing(Wire wire, bytes name, Params params) except -1:
    cdef Py_ssize_t i
    if not params.width:
        return 0
    wire.load(params, 0)
    quoted = [QUOTED % (i + 1, b"" if wire.types[i] else b"::pg_catalog.text") for i in range(params.width)]
    return wire.queue_loaded_own(None, PASS_ON % (name, b",".join(quoted)), GUARD)


@cython.final
cdef class Planning:
    """What the pool knows of the plan of a statement that may depend on a parameter or a setting.

    Only `learn` calls Python code, so the rest can run inside a shared connection's lock.
    """

    def __cinit__(self):
        self.readers, self.pause = frozenset(), 1.0

    cdef void renew(self, frozenset readers, Py_ssize_t tables, bint shares_names) noexcept:
        """Follows a new profile, under which the statement is parsed again."""
        self.readers, self.price = readers, PRICE_OF_ASKING * tables
        # A pooler's backend counts other clients' runs too. The first run's settings fix a plan without parameters.
        self.trusted_runs = 0 if shares_names else 1 if readers else CUSTOM_RUNS
        self.ask_at = INFINITY if self.is_proven else 0
        self.swap_suspect(None)

    cdef bint allows(self, Request request, Session session) noexcept:
        """Whether the request may run under the statement's name."""
        if self.is_fixed:
            return True
        if request.params.out.size > MOST_ASKED_BYTES * request.params.rows:
            return False
        if self.is_safe:  # a slow run cannot be asked about if its settings are unknown
            return not (self.follows_setting and session.has_unknown_settings)
        return not self.is_unsafe and request.params.rows <= self.trusted_runs

    cdef void note_named(self, Request request) noexcept:
        self.trusted_runs = max(0, self.trusted_runs - request.params.rows)

    cdef bint is_due(self, Usage usage) noexcept:
        """Whether the generic plan should be read now."""
        is_soon_needed = usage.uses >= ASK_PLANNER_AT_USE or self.trusted_runs <= 2
        return self.ask_at != INFINITY and is_soon_needed and now() >= self.ask_at

    cdef PlanQuestion take_question(self, Request request):
        """A question with the request's own values. If it gets no answer, another is due after a pause."""
        self.ask_at, self.pause = now() + self.pause, 2 * self.pause
        cdef PlanQuestion question = PlanQuestion(request.statement.sql, request.params, request.params.width)
        question.planning = self
        return question

    cdef PlanQuestion take_suspect(self, Entry entry):
        """The question about a slow run, if one waits that can ride with a run of this entry."""
        cdef PlanQuestion suspect = self.swap_suspect(None) if self.has_suspect else None
        if suspect is None or suspect.entry is entry:
            return suspect
        if not self.follows_setting:
            suspect.entry = None
            return suspect
        self.swap_suspect(suspect)  # each connection's plan was made for other settings, so it waits for its own
        return None

    cdef PlanQuestion swap_suspect(self, PlanQuestion suspect):
        guard_enter(&self.guard)
        cdef PlanQuestion earlier = self.suspect
        self.suspect, self.has_suspect = suspect, suspect is not None
        guard_leave(&self.guard)
        return earlier

    cdef str swap_answer(self, str answer):
        guard_enter(&self.guard)
        cdef str earlier = self.answer
        self.answer, self.has_answer = answer, answer is not None
        guard_leave(&self.guard)
        return earlier

    cdef int note_run(self, Execution run, double took, Knowledge knowledge) except -1:
        cdef PlanQuestion suspect
        self.usual = self.usual or min(took, 10 * SLOW)
        cdef bint stands_out = took > 3 * self.usual + SLOW
        self.usual += (min(took, 2 * self.usual + SLOW) - self.usual) / 8
        if took < SLOW or self.trusted_runs:
            return 0
        knowledge.add_allowance(took * stands_out)
        if self.has_suspect and took < self.slowest:
            self.slowest /= 2  # so that a suspect which waits for an unused connection makes way
        elif self.has_suspect or knowledge.pay_for_asking(self.price, 0 if stands_out else MOST_ALLOWANCE / 2):
            suspect = PlanQuestion(run.profile.sql, run.params, run.params.width)
            suspect.planning, suspect.settings, suspect.entry = self, run.settings, run.entry
            suspect.took = self.slowest = took
            self.swap_suspect(suspect)
        return 0

    cdef bint learn(self) except -1:
        """Judges the answer that has come. True if the statement should be prepared anew."""
        cdef str answer = self.swap_answer(None)
        finding = None if answer is None or self.is_proven else planner.judge(answer, self.readers)
        if finding is None:
            return False
        self.finding, self.is_proven, self.follows_setting = finding, finding.is_proven, finding.follows_setting
        self.is_safe, self.is_unsafe = finding.reason is None, finding.reason is not None
        self.is_fixed, self.ask_at, self.pause = finding.is_fixed, INFINITY, 1.0
        return finding.is_outgrown


cdef bint can_ask_planner(Session session, Request request) noexcept:
    """It takes PL/pgSQL. If not every role may use that, the borrow must still have the pool's own."""
    if request.params.out.size > MOST_ASKED_BYTES * request.params.rows or not session.wire.speaks_utf8():
        return False
    has_own_role = session.borrow_settings is None and not session.has_unknown_settings
    return session.plpgsql_is_public or (has_own_role and session.has_plpgsql)


cdef PlanQuestion take_plan_question(Session session, Request request, Planning planning, Entry entry):
    """The question that should ride with a run of a statement that is, or is about to be, prepared; or None."""
    cdef Knowledge knowledge = session.facts.knowledge
    if (planning.ask_at == INFINITY and not planning.has_suspect) or not can_ask_planner(session, request):
        return None
    if planning.is_due(request.usage) and knowledge.can_afford_preparing():
        if entry.name is not None or session.cache.is_worth_a_name(entry):
            knowledge.earn(-PLANNER_COST)
            return planning.take_question(request)
    # The planner would run the statement's functions under the suspect's settings, and their plans could keep those.
    return None if request.profile.harm == UNKNOWN_HARM and session.residue.is_wary() else planning.take_suspect(entry)


cdef bint must_replan(Request request) noexcept:
    """Whether a batch has to be parsed again and again, as even an unnamed statement gets a generic plan."""
    cdef Planning planning = None if request.usage is None else request.usage.planning
    return planning is not None and not planning.is_safe


cdef PlanQuestion take_question_for_batch(Session session, Request request):
    """A question that is worth a round trip of its own, to spare a long batch the planning of each row; or None."""
    if request.params.rows <= 20 * CUSTOM_RUNS or not must_replan(request) or not can_ask_planner(session, request):
        return None
    cdef Planning planning = request.usage.planning
    return planning.take_question(request) if now() >= planning.ask_at and not planning.is_unsafe else None
