cdef enum Caching:  # what a request may use of the pool's knowledge
    KEEPS, TYPES_ONLY, UNCACHED
    REFUSED  # nothing, because its guard has failed

cdef enum Typing:  # where the targets of a request's parameters came from
    BY_VALUES  # the values need none, or the SQL casts them
    BY_PROFILE, BY_SERVER, BY_SERVER_UNDER_PROFILE

cdef enum Retyping:  # whether numbers or booleans get other types, after the server refused their own
    NOT_RETYPED, WANTS_RETYPING, RETYPED

cdef enum Laziness:  # whether a statement is that of a lazy borrow
    NOT_LAZY, LAZY, LAZY_IN_TRANSACTION
    MOVED  # it is on a standby, and its router sees to all that

cdef enum Fate:  # of a request, once its execution is over
    UNANSWERED  # its connection was lost
    SKIPPED  # by the server, after another request's error
    SEND_AGAIN  # it was refused, by its guard or its recheck, in a way that can be undone
    ANSWERED  # with rows, or with an error of its own


@cython.final
cdef class Request:  # only request.pxi writes these fields
    # Fixed when it is made, or before it is first sent
    cdef Statement statement
    cdef object rows  # of Python values
    cdef bint is_callers  # the caller asked for it; it is not a statement of ours
    cdef bint keeps_each  # keep the result of each statement, if it is a script
    cdef Types decoders  # the caller's own, for which the result must come as text; usually None
    cdef bint ends_block  # it is the COMMIT of a transaction block
    cdef bint takes_over_hold  # behind a pooler, it ends or continues the transaction in which a script has just run
    cdef bytes trial  # for a description: what stands in for its Parse; see _catalog/trial.py
    cdef PlanQuestion plan_question  # that it is sent only to carry
    # How it is sent next: `place`, `become`, `ask` and `start_again`
    cdef bint last  # it is the last of its borrow, so the reset can be sent with it
    cdef Laziness laziness
    cdef Shape shape
    cdef bytes cursor  # the name of a cursor to declare for the statement, and to fetch from
    cdef Py_ssize_t batch  # the rows to fetch, from that cursor or an earlier one
    cdef Question question  # to ask in front of it
    # What the pool knows of it, and its parameters as that has them encoded: `consult`, `encode`, `drop_encoding`,
    # `kinds`, `take_targets`, `refuse`, `want_retyping` and `start_again`
    cdef Caching caching
    cdef Usage usage
    cdef bint is_judged_by_core  # so it is not the text that its profile would have prepared
    cdef Profile profile
    cdef Typing typing
    cdef Retyping retyping
    cdef Params params
    cdef bint is_encoded
    cdef bytes known_kinds
    # What has come of it
    cdef Execution execution  # the latest
    cdef int losses
    cdef list in_doubt  # earlier executions that may have met a late migration; None if there are none
    cdef list pieces  # the requests that a script was split into, if it was
    cdef Columns columns  # of a stream, which must be known beforehand
    cdef str problem  # why its rows cannot be read
    cdef object inherited_error  # raised in place of the server's error, which would be about one of our names

    cdef void read_as(self, bint keeps_each, Types decoders) noexcept
    cdef void place(self, bint last, Laziness laziness=*) noexcept
    cdef void become(self, Shape shape, bytes cursor=*, Py_ssize_t batch=*) noexcept
    cdef void ask(self, Question question) noexcept
    cdef int consult(self, Knowledge knowledge, str search_path) except -1
    cdef bint can_be_judged(self) noexcept
    cdef bint leaves_nothing(self, Knowledge knowledge) noexcept
    cdef bint lacks_targets(self) noexcept
    cdef int encode(self, tuple targets) except -1
    cdef bytes kinds(self)
    cdef list drop_encoding(self)
    cdef int keep_values(self) except -1
    cdef int take_targets(self, tuple targets, Profile profile) except -1
    cdef bint is_typed_by_profile(self) noexcept
    cdef void start(self, Execution execution) noexcept
    cdef int start_again(self) except -1
    cdef void refuse(self) noexcept
    cdef void want_retyping(self) noexcept
    cdef int note_lost(self) except -1
    cdef int note_doubt(self) except -1
    cdef void drop_doubts(self) noexcept
    cdef bint is_pinned(self) noexcept
    cdef bint may_be_sent_after_loss(self) noexcept
    cdef bint can_be_retyped(self) noexcept
    cdef bint wants_rows(self) noexcept
    cdef bint is_failed_inquiry(self) except -1
    cdef void read_like(self, Request earlier) noexcept
    cdef void note_unreadable(self, str problem) noexcept
    cdef void fail_with(self, error) noexcept
    cdef Request new_piece(self, str sql, bint takes_over_hold)
    cdef void end_like(self, Request piece) noexcept
    cdef bint is_done(self) noexcept
    cdef bint failed(self) noexcept
    cdef bint may_be_stored(self) noexcept
    cdef bint is_plain(self) noexcept
    cdef bint is_plain_read(self) noexcept
    cdef bint may_move_transaction(self) noexcept
    cdef object exception(self)
    cdef int raise_error(self) except -1
    cdef int check_readable(self) except -1
    cdef object answer(self, Want want, into)


cdef Request new_request(sql, rows, Shape shape, Conversions conversions, bint cache=*)
cdef Request request_for(sql, params, bint may_be_script, bint cache, Conversions conversions)
cdef Request own_request(str sql, Question question=*, PlanQuestion plan_question=*)
cdef Request own_read(str sql, tuple params)
cdef Request commit_request(bint takes_over_hold)
cdef Request description_of(Statement statement, list types, bytes trial=*, Usage usage=*, Profile profile=*)
cdef object aborted_transaction()
cdef int note_committed(error) except -1
