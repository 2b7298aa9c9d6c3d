cdef enum Trace:  # as `verdict.Trace`
    LEAVES_STATE, LEAVES_LAST_VALUE, LEAVES_NOTHING


@cython.final
cdef class Question:
    cdef object catalog
    cdef list names
    cdef Params params
    cdef Exchange exchange  # the one that the question was sent in

    cdef int queue(self, Session session) except -1
    cdef dict facts(self)


@cython.final
cdef class Guards:
    cdef list locks
    cdef tuple sql, stamps  # without the check of casts, and with it. Behind a pooler `stamps` replaces `Entry.stamps`
    cdef str casts
    cdef bint can_be_hidden
    cdef tuple rechecks  # the usual one, and that of a tentative run
    cdef bint is_calm  # its latest run needed no proof


@cython.final
cdef class Profile:
    cdef object verdict
    cdef bint can_be_kept, is_plain, is_plain_read, is_portable, draws, has_bodies  # see `Verdict`
    cdef bint can_be_grouped, has_conflict_clause
    cdef frozenset custom_settings
    cdef int harm, doubt
    cdef Trace trace
    cdef unsigned long changes  # the catalog's count of changed functions, when this was made
    cdef Guards guards  # None if it needs none
    cdef Planning planning  # None if no value can change its plan
    cdef dict facts
    cdef str path
    cdef bytes sql  # the text to prepare
    cdef Types types  # None if it mentions none
    cdef dict typings  # the targets, by the kinds of the parameters
    cdef unsigned long refusals  # the pool's count of refusals when this profile's facts were last looked up
    cdef double made_at, expires_at
    cdef int saving


@cython.final
cdef class Usage:
    cdef Statement statement
    cdef str path
    cdef bytes sql  # the statement's text, with a digest of the search path if there is one
    cdef Profile profile
    cdef Planning planning  # None unless it may read a table
    cdef set oids  # of types that its names do not lead to
    cdef dict attributes  # the facts of its attributes (f in t.f)
    cdef unsigned long uses, judge_at_use, ask_at_use  # `ask_at_use` is 0 unless facts are missing
    cdef bytes easy_kinds  # the kinds of its parameters, if the latest inference of their targets met no error
    cdef int misses  # refusals in quick succession
    cdef int spoilt  # how often a pooler has had a stale statement under its text
    cdef Trace trace  # of a run with no guard; see `Knowledge.foresee`
    cdef double foreseen_until
    cdef unsigned long foreseen_refusals
    cdef Py_ssize_t weight
    cdef double cost  # about how many seconds one run occupies a shared connection; 0 until that is known
    cdef double least_cost  # the same, in the best of its recent runs
    cdef int costly_runs  # how many in a row have been costly on the primary
    cdef int samples  # with the next two, the state of `plan_samples`
    cdef unsigned long move_at_use, sample_at_use
    cdef double unpacked_until

    cdef void note_cost(self, double cost, double at_most) noexcept
    cdef double own_cost(self) noexcept
    cdef void note_run_on_primary(self, bint was_costly) noexcept
    cdef void plan_samples(self, bint pays_to_move, Py_ssize_t callers) noexcept
    cdef bint is_in_sample(self) noexcept
    cdef void note_spoilt(self) noexcept
    cdef void note_holding_up(self, double until) noexcept


@cython.final
cdef class Knowledge:
    cdef Guard guard  # protects each usage's profile
    cdef readonly object catalog
    cdef Types first_types  # the built-in ones, and those with a codec
    cdef Py_ssize_t capacity  # of each connection's cache; 0 if nothing may stay prepared
    cdef bint shares_names  # a pooler shares each prepared statement among its clients
    cdef bint is_eager  # unknown code is costly here, so a statement is judged at its first use
    cdef dict young, old  # usages, by their statement's text
    cdef Py_ssize_t weight  # the bytes charged for `young`
    cdef dict all_guards
    cdef list refuted  # profiles whose facts have yet to be dropped
    cdef unsigned long refusals
    cdef long long credit
    cdef double allowance, allowed_at  # for asking about slow runs; see planning.pxi

    cdef Usage note_use(self, Statement statement, str path)
    cdef object finding_on(self, Statement statement, str path)
    cdef Usage new_usage(self, Statement statement, str path)
    cdef int grow(self, Py_ssize_t weight) except -1
    cdef void earn(self, long long amount) noexcept
    cdef bint can_afford_preparing(self) noexcept
    cdef void add_allowance(self, double took) noexcept
    cdef bint pay_for_asking(self, double price, double reserve) noexcept
    cdef Profile refresh_profile(self, Usage usage)
    cdef Profile judge_for_typing(self, Usage usage)
    cdef Profile swap_profile(self, Usage usage, Profile profile, bint replaces)
    cdef object gather(self, Usage usage)
    cdef Profile judge(self, Usage usage, Profile earlier, reach=*)
    cdef bint has_foreseen(self, Usage usage) noexcept
    cdef list foresee(self, Usage usage)
    cdef Profile new_profile(self, Usage usage, verdict, dict facts)
    cdef Question take_question_if_due(self, Usage usage)
    cdef Question take_question(self, Usage usage, bint asks_all)
    cdef int adopt(self, Usage usage, Question question) except -1
    cdef int add_typing(self, Usage usage, Profile profile, bytes kinds, tuple targets) except -1
    cdef int refute(self, Usage usage, Profile profile) except -1
    cdef int want_types(self, Usage usage, list oids) except -1
