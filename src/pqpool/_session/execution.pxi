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

    cdef void use_entry(self, Entry entry, bytes types) noexcept:
        self.entry, self.types = entry, types

    cdef void carry(self, PlanQuestion question) noexcept:
        self.plan_question = question

    cdef void adopt(self, Decision decision, Request request) noexcept:
        """The cache must have given the entry its name, if the decision is for one."""
        cdef Planning planning
        self.naming, self.effect, self.check = decision.naming, decision.effect, decision.check
        self.skips_reset, self.discards_plans = decision.skips_reset, decision.discards_plans
        self.binary, self.is_tentative = decision.binary, decision.is_tentative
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

    cdef bint rests_on_bodies(self) noexcept:
        """Whether it is plain only while its functions stay as they are, which no lock ensures."""
        return self.profile is not None and self.profile.is_plain and self.profile.has_bodies

    cdef bint is_guarded_behind(self) noexcept:
        """Whether its transaction ends with a second run of the guard, and so commits only if nothing has changed."""
        return self.is_tentative and self.rests_on_bodies()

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

    cdef void note_recheck(self, bytes name) noexcept:
        self.recheck_name = name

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

    cdef bint may_have_left_state(self) noexcept:
        """Whether it skipped the reset as plain, but it or a twin may have run a body that has changed meanwhile."""
        if not self.skips_reset or not self.rests_on_bodies() or self.probe(STILL_PLAIN) == 1:
            return False
        if self.outcome == FAILED:  # a rollback does not undo all, such as an advisory lock
            return self.failed_role >= MAIN or not self.is_first_twin
        return self.outcome == SUCCEEDED and self.has_step(STEP_RECHECK)

    cdef bint may_have_written_unseen(self) noexcept:
        """Whether it counts as a read, but may have committed the work of a body that has changed meanwhile."""
        if self.effect != NO_EFFECT or self.scope != AUTOCOMMIT or self.is_tentative or not self.rests_on_bodies():
            return False
        return (self.outcome == UNKNOWN or self.outcome == SUCCEEDED) and self.probe(STILL_PLAIN) != 1

    cdef bint was_refused_its_snapshot(self) except -1:
        """Whether its guard failed only because an old snapshot could have hidden a change."""
        has_failed_its_guard = self.stamps is not None and self.outcome == FAILED and self.failed_role == GUARD
        return self.is_tentative and has_failed_its_guard and OLD_SNAPSHOT in self.error_message()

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
