@cython.final
cdef class PlanQuestion:
    cdef bytes sql
    cdef Params params
    cdef int width
    cdef Planning planning  # which gets the answer, if anything does
    # For a slow run
    cdef double took
    cdef BorrowSettings settings
    cdef Entry entry  # under whose name the plan is kept

    cdef int queue(self, Session session) except -1


@cython.final
cdef class Planning:
    cdef Guard guard  # protects `suspect` and `answer`
    cdef frozenset readers  # the names in a plan that stand for a setting
    cdef object finding  # the latest; see `Finding` for the next five
    cdef bint is_safe, is_unsafe, is_proven, is_fixed, follows_setting
    cdef Py_ssize_t trusted_runs  # how many more runs under a name are sure to be planned for their values
    cdef double ask_at, pause
    cdef double usual, slowest, price
    cdef PlanQuestion suspect  # a slow run that has yet to be asked about
    cdef str answer  # that has yet to be judged
    cdef bint has_suspect, has_answer

    cdef void renew(self, frozenset readers, Py_ssize_t tables, bint shares_names) noexcept
    cdef bint allows(self, Request request, Session session) noexcept
    cdef void note_named(self, Request request) noexcept
    cdef bint is_due(self, Usage usage) noexcept
    cdef PlanQuestion take_question(self, Request request)
    cdef PlanQuestion take_suspect(self, Entry entry)
    cdef PlanQuestion swap_suspect(self, PlanQuestion suspect)
    cdef str swap_answer(self, str answer)
    cdef int note_run(self, Execution run, double took, Knowledge knowledge) except -1
    cdef bint learn(self) except -1


cdef PlanQuestion take_question_for_batch(Session session, Request request)
