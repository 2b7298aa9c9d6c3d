# What users' code can leave on a backend that the usual reset does not clear: statements made by SQL's PREPARE, and the
# plans that functions keep.
#
# Listing the statements copies the text of every prepared one, and discarding the plans has all of ours made again. So
# each is done only for code that can need it. A guarded statement's verdict says what its code can do. For unknown code
# the session goes by its survey of the functions, and the reset looks whether that is still true.

cdef object ANY_ROLE = object()  # the plans hold only functions that the guard checks the right to
cdef object NOBODY = "nobody"


@cython.final
cdef class Residue:
    def __cinit__(self, plan):
        self.is_watched = plan.survey is not None and plan.wipes
        if self.is_watched:
            self.has_doubtful, self.may_prepare = plan.survey.has_doubtful, plan.survey.may_prepare
        setup = [<Statement>statement_for(sql) for sql in plan.setup]
        setup_runs_code = any([(<Statement>it).runs_code for it in setup])
        self.has_other_users = plan.is_behind_pooler or setup_runs_code
        if any([(<Statement>it).prepares for it in setup]) or (setup_runs_code and self.may_prepare):
            self.standing_chores = DEALLOCATE
        self.start_borrow()

    cdef void start_borrow(self) noexcept:
        self.token, self.has_planned, self.may_be_others = None, False, self.has_other_users

    cdef bint is_wary(self) noexcept:
        """Whether unknown code costs more than a look."""
        return self.has_doubtful or self.may_prepare or self.planned_for is not None

    cdef object user_of(self, Session session, Profile profile, bint runs_unknown_code):
        """Whom the doubtful plans that a statement uses may serve; None if it uses none."""
        cdef int doubt = 0 if profile is None else profile.doubt
        if not self.is_watched or not (doubt or (runs_unknown_code and (self.has_doubtful or self.planned_for))):
            return None
        if doubt == RIGHTS and not runs_unknown_code:
            return ANY_ROLE
        if runs_unknown_code or profile.harm >= SETS or session.has_unknown_settings:
            return self.token or object()
        # The server does not renew a plan that holds a function's value when something that it calls has changed.
        return session.borrow_settings and session.borrow_settings.by_name, profile.changes

    cdef bint must_discard(self, user) except -1:
        if user is None or user is ANY_ROLE:
            return False
        if self.planned_for is ANY_ROLE and type(user) is tuple:
            return self.may_be_others
        return self.may_be_others or (self.planned_for is not None and self.planned_for != user)

    cdef int note_run(self, Session session, Execution execution, bint runs_unknown_code) except -1:
        cdef Statement command
        cdef Profile profile = execution.profile
        self.chores |= DEALLOCATE * execution.statement.prepares
        for command in execution.setup or ():
            self.chores |= DEALLOCATE * command.prepares
        if runs_unknown_code:
            self.chores |= LOOK | DEALLOCATE * self.may_prepare
        elif profile is not None and profile.guards is not None and not execution.is_rechecked:
            self.chores |= LOOK  # for a function that has come too late for its guard
            if profile.harm >= SETS and (profile.has_bodies or profile.guards.locks):  # so it can have no recheck
                self.note_unknown_code()
        self.may_be_others &= not execution.discards_plans
        if execution.discards_plans and self.planned_for is NOBODY and not self.has_doubtful:
            self.planned_for = None
        user = self.user_of(session, profile, runs_unknown_code)
        if user is ANY_ROLE:
            self.planned_for = self.planned_for or user
        elif user is not None:
            self.planned_for, self.has_planned = user, True
        # A deferred trigger of an earlier statement would run under the new settings.
        if self.has_planned and (session.has_unknown_settings or type(user) is object and user is not ANY_ROLE):
            self.planned_for = self.token = self.token or object()
        return 0

    cdef void note_unknown_code(self) noexcept:
        self.chores |= LOOK | DEALLOCATE * self.may_prepare
        if self.has_doubtful or self.planned_for is not None:
            self.planned_for = NOBODY

    cdef void note_refused_bodies(self) noexcept:
        """For a statement whose guard has failed. Its functions' plans may be what the guard has kept it from."""
        self.planned_for = NOBODY if self.is_watched else None

    cdef int take_chores(self) noexcept:
        cdef int chores = self.chores | self.standing_chores
        self.chores = 0
        return chores

    cdef void learn(self, SessionExchange finished) noexcept:
        if finished.error != NULL or finished.outcome == NOT_RUN:  # so these may have been skipped
            self.chores |= finished.chores
            if type(finished) is Execution and (<Execution>finished).discards_plans:
                self.planned_for = NOBODY
