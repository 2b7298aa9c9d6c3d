# An execution is one attempt to run a request.

cdef class SessionExchange(Exchange):
    """An exchange that its session learns from."""

    cdef void note_reset(self, Py_ssize_t repeatable_before, bint turns_fence, int chores) noexcept:
        self.resets, self.repeatable_before = True, repeatable_before
        self.turns_fence, self.chores = turns_fence, chores

    cdef int finished(self) except -1:
        cdef Session session = self.session
        self.session = None
        return session.learn(self)


cdef SessionExchange new_exchange(Session session):
    cdef SessionExchange exchange = SessionExchange.__new__(SessionExchange)
    exchange.session = session
    return exchange


@cython.final
cdef class Execution(SessionExchange):
    # What has been decided

    cdef void note_followed(self, bint is_followed) noexcept:
        self.is_followed = is_followed

    cdef void use_entry(self, Entry entry, bytes types) noexcept:
        self.entry, self.types = entry, types

    cdef void carry(self, PlanQuestion question) noexcept:
        self.plan_question = question

    cdef void adopt(self, Decision decision, Request request) noexcept:
        """The cache must have given the entry its name, if the decision is for one."""
        cdef Planning planning
        self.naming, self.effect, self.check = decision.naming, decision.effect, decision.check
        self.skips_reset, self.discards_plans = decision.skips_reset, decision.discards_plans
        self.is_rechecked, self.is_tentative = decision.is_rechecked, decision.is_tentative
        self.binary = decision.binary
        self.profile = request.profile if decision.relies_on_profile else None
        self.local_settings = self.session.settings if decision.skips_reset else None
        self.name = b"" if self.naming == UNNAMED else self.entry.name
        if self.naming == CACHED:
            self.promised = None if self.session.cache.shares_names else self.entry.columns  # a pooler may reparse it
            if (planning := self.profile.planning) is not None and not planning.is_fixed and request.shape == ONCE:
                self.sent_at, self.params, self.settings = now(), request.params, self.session.borrow_settings

    cdef void follow(self, Recipe recipe) noexcept:
        self.recipe, self.steps_due = recipe, recipe.steps

    cdef void end_with(self, Sequel sequel, bint is_backed_up=False) noexcept:
        self.sequel, self.is_backed_up = sequel, is_backed_up

    cdef bint has_step(self, Step step) noexcept:
        return self.recipe.steps >> step & 1

    cdef bint is_whole_transaction(self) noexcept:
        """Whether it runs in autocommit, with no more of its caller's pipeline behind it for a failure to skip."""
        return self.scope == AUTOCOMMIT and self.link in (LAST, TWINNED)

    cdef bytes recheck(self):
        return self.profile.guards.rechecks[self.is_tentative]

    cdef bint has_default_isolation(self) except -1:
        cdef bint names_no_level = self.scope == AUTOCOMMIT or (self.scope == OPENING and self.leading[0] == b"begin")
        return names_no_level and self.skips_reset  # any other borrower may have set its own default

    # How far it has been queued

    cdef Step next_step(self) noexcept:
        cdef int step = 0
        while not self.steps_due >> step & 1:
            step += 1
        return <Step>step

    cdef void take_step(self, Step step) noexcept:
        self.steps_due ^= 1 << step

    cdef void take_row(self) noexcept:
        self.next_row += 1

    cdef void bind_as(self, bytes name) noexcept:
        self.name = name
        if not name:  # so its columns may be others
            self.binary, self.promised = False, None

    cdef void note_stamps(self, list stamps) noexcept:
        self.stamps = stamps

    cdef int note_proven(self, long long stamp, Py_ssize_t most) except -1:
        """Adds a stamp to those of its guard, which the guard's later runs share."""
        if (text := b"%d," % stamp) not in self.stamps[0]:
            self.stamps[0] = (text + self.stamps[0])[:most * len(text)]
        return 0

    cdef void note_prefix(self, bytes prefix) noexcept:
        self.own_text = prefix

    cdef int note_parse(self, Entry entry) except -1:
        """Remembers the named Parse that has just been queued, so that its name can be taken back if it fails."""
        self.parses = [*(self.parses or ()), (entry, entry.name, self.count - 1)]
        return 0

    # Its outcome

    cdef void distrust(self, Status status) noexcept:
        Exchange.distrust(self, status)
        # A BEGIN that was sent in front may never have run.
        if self.effect == MAY_WRITE and (self.scope != LATER or status == NO_TRANSACTION):
            self.effect = COMMITS

    cdef void note_spoilt(self) noexcept:
        self.is_spoilt = True

    cdef bint may_have_run_new_code(self) noexcept:
        """Whether it or a twin has run, and its recheck has not passed."""
        if not self.is_rechecked or self.probe(RECHECKED) == 1:
            return False
        if self.outcome == FAILED:  # a rollback does not undo all, such as an advisory lock
            return self.failed_role >= PARSE or not self.is_first_twin
        return self.outcome == SUCCEEDED and self.is_last_twin

    cdef Past past(self) except? NOTHING_IN_DOUBT:
        """What it may have done through a late migration, though it counts as a read, or as rolled back."""
        if self.profile is None or self.profile.guards is None or not (self.effect == NO_EFFECT or self.is_tentative):
            return NOTHING_IN_DOUBT
        if self.outcome == NOT_RUN or self.probe(RECHECKED) == 1:
            return NOTHING_IN_DOUBT
        if self.outcome == FAILED:
            return NOTHING_IN_DOUBT if self.failed_role < MAIN or self.is_stale() else MAY_HAVE_ACTED
        return MAY_HAVE_COMMITTED if self.scope == AUTOCOMMIT and not self.is_tentative else MAY_HAVE_ACTED

    cdef bint was_rolled_back_for(self, str cause) except -1:
        """Whether the recheck of a tentative run has failed with that message."""
        return self.is_tentative and self.failed() and self.failed_role == TRAILING and cause in self.error_message()

    cdef bint is_stale(self) except -1:
        """Whether it failed before the statement began to run, only because a prepared statement or fact was stale."""
        if self.failed_role == GUARD:
            return not self.was_interrupted()
        if self.naming == UNNAMED or self.failed_role != MAIN or self.result != NULL or self.failed_inside_function():
            return False
        sqlstate = self.sqlstate()
        if sqlstate == "0A000":
            return self.error_source() == "RevalidateCachedQuery"
        # A pooler parses a statement again for a backend that lacks it, and can be wrong about which backends have it.
        return sqlstate == "26000" or sqlstate == "42P05" or self.was_refused_types()

    cdef bint lacked_name(self) except -1:
        """Whether it failed because the server has no statement under one of our names."""
        return self.sqlstate() == "26000" and (self.failed_role != MAIN or self.is_stale())

    cdef bint was_refused_settings(self) noexcept:
        return self.error != NULL and self.failed_role == SETTING

    cdef bint stopped_followers(self) noexcept:
        """Whether its failure made the server skip the requests behind it.

        That is so if it shared their Sync, or failed inside the transaction block that we put around it.
        """
        return self.shares_sync or (self.recipe.undo == UNDO_OWN_TRANSACTION and GUARD <= self.failed_role <= MAIN)


cdef Execution new_execution(Session session, Request request, list setup, list leading, Link link):
    cdef Execution execution = Execution.__new__(Execution), previous = None
    if session.wire.calls and type(session.wire.tail) is Execution:
        previous = <Execution>session.wire.tail
    execution.session, execution.statement, execution.is_call = session, request.statement, True
    execution.mode = (
        SCRIPT if request.shape == SIMPLE else
        TOTAL_COUNT if request.shape == MANY else
        ROW_BY_ROW if request.shape == STREAM else
        LAST_RESULT
    )
    execution.columns, execution.plan_question = request.columns, request.plan_question
    execution.keeps_each = request.keeps_each and request.shape == SIMPLE
    execution.binary = request.shape == STREAM and request.columns.all_binary
    execution.link = TWINNED if link == WITNESSED else link
    execution.follows = LAST if previous is None else previous.link
    execution.is_last_twin = link != TWINNED
    execution.is_first_twin = execution.follows != TWINNED or previous.is_ours
    execution.is_ours = not request.is_callers
    execution.inherited_settings = previous.local_settings if execution.follows == TWINNED else None
    if session.state != SESSION_DIRTY:
        execution.standing = FIRST
    else:
        execution.standing = WITHIN if previous is None or previous.standing == WITHIN else BEHIND_FIRST
    if execution.follows == CHAINED:  # it runs only in the state that the success of those before it leaves
        in_transaction = previous.statement.leaves_one_open(previous.scope == LATER)
    else:
        in_transaction = session.in_transaction()
    execution.scope = (
        LATER if in_transaction else
        (BEHIND_OPENING if session.wire.calls else OPENING) if leading else
        CONTROL if request.statement.controls_transaction else
        AUTOCOMMIT
    )
    execution.setup, execution.leading = setup if setup and session.needs_setup(execution) else None, leading
    execution.is_counted = request.is_callers and not request.ends_block and request.shape != DESCRIBE
    execution.is_counted &= request.laziness != MOVED
    execution.is_shared = session.wire.attendant is not None
    return execution
