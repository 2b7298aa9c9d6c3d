# A request is a statement with its parameters, checked and encoded.

cdef int MOST_LOSSES = 3  # how often a plain read is sent again after its connection was lost


@cython.final
@cython.freelist(64)
cdef class Request:
    def __init__(self, *args, **kwargs):
        raise TypeError("a Request comes only from a tracer")

    @property
    def sql(self):
        """The statement's text."""
        return self.statement.text

    @property
    def has_params(self):
        """Whether parameters go with it."""
        return self.params.width > 0

    @property
    def runs(self):
        """A sequence of values for each of its runs."""
        return self.rows

    # How it is sent

    cdef void read_as(self, bint keeps_each, Types decoders) noexcept:
        self.keeps_each, self.decoders = keeps_each, decoders

    cdef void place(self, bint last, Laziness laziness=NOT_LAZY) noexcept:
        self.last, self.laziness = last, laziness

    cdef void become(self, Shape shape, bytes cursor=None, Py_ssize_t batch=0) noexcept:
        self.shape, self.cursor, self.batch = shape, cursor, batch

    cdef void ask(self, Question question) noexcept:
        self.question = question

    # Its parameters

    cdef int consult(self, Knowledge knowledge, str search_path) except -1:
        """Takes what the pool knows of its statement, and encodes the parameters by that if they need it."""
        cdef tuple targets
        if self.shape == SIMPLE or not self.wants_rows():
            return 0
        if self.usage is None:
            self.usage = knowledge.note_use(self.statement, search_path)
            if self.usage.uses == 1 and self.statement.core is not None:
                self.usage, self.is_judged_by_core = knowledge.note_use(self.statement.core, search_path), True
                self.caching = self.caching if self.statement.kind == QUERY else max(self.caching, TYPES_ONLY)
        if self.typing >= BY_SERVER or (self.profile is not None and self.is_encoded):
            return 0
        self.profile = knowledge.refresh_profile(self.usage) if self.caching <= TYPES_ONLY else None
        if self.is_encoded and (self.profile is None or not self.profile.typings):
            return 0
        targets = None if self.profile is None else self.profile.typings.get(self.kinds())
        if targets is not None:
            try:
                self.encode(targets)
                self.typing = BY_PROFILE
            except DatabaseError:  # no guard has checked these targets yet, so they may be stale
                self.encode(None)
        if not self.is_encoded and not open_positions(self):
            self.encode(tuple(targets_by_cast(self)))
        return 0

    cdef bint can_be_judged(self) noexcept:
        """After `consult`: whether it is, or holds, one query whose names are known."""
        return self.usage is not None and self.usage.statement.can_be_guarded

    cdef bint leaves_nothing(self, Knowledge knowledge) noexcept:
        """Whether it is known to leave nothing on its session that its caller could miss on another."""
        cdef Statement statement = self.statement
        cdef Trace trace = LEAVES_STATE
        if not self.is_callers or statement.is_unseen:
            return True
        if self.profile is not None:
            trace = self.profile.trace
        elif self.can_be_judged() and knowledge.has_foreseen(self.usage):
            trace = self.usage.trace
        cdef bint has_returning = INSERT_VERB <= statement.verb <= MERGE_VERB and not statement.is_rowless
        return trace == LEAVES_NOTHING or (trace == LEAVES_LAST_VALUE and has_returning)

    cdef bint lacks_targets(self) noexcept:
        """After `consult`: whether the server must be asked for the types that its parameters should have."""
        return self.retyping == WANTS_RETYPING or not (self.is_encoded or self.shape == SIMPLE)

    cdef int encode(self, tuple targets) except -1:
        """Encodes the parameters. Without `targets` it stops at the first value that needs one; see `is_encoded`."""
        cdef Params params = self.params
        cdef Type target
        cdef int position
        params.start(params.conversions, self.statement.ascii)
        self.is_encoded = False
        cdef list spelt = []  # (position, is it cast) for each parameter whose value the server would turn into text
        for position in range(0 if targets is None else len(targets)):
            target = targets[position]
            if target is not None and target.family == STRING:
                is_cast = self.statement.casts.get(position, 0) != 0
                if is_cast or self.statement.assigns or self.statement.concatenates:
                    spelt.append((position, is_cast))
        for row in self.rows:
            try:
                for position, is_cast in spelt:
                    params.refuse_as_text(row[position], position, is_cast, is_cast or self.statement.assigns)
                if not params.add_row(row, targets):
                    return 0
            except DatabaseError as error:
                if self.shape != MANY:
                    raise
                raise type(error)(f"rows[{params.rows}]: {error}") from None
        self.is_encoded = True
        return 0

    cdef bytes kinds(self):
        if self.known_kinds is None:
            self.known_kinds = self.params.kinds_of(self.rows)
        return self.known_kinds

    cdef list drop_encoding(self):
        """Returns the types that the values have by themselves."""
        self.is_encoded = False
        return self.params.encode_for_types(self.rows)

    cdef int keep_values(self) except -1:
        """Copies the parameters, as the caller goes on before the request is sent, and may change them."""
        try:
            self.rows = [snapshot(tuple(row)) for row in self.rows]
        except RecursionError:
            raise DataException("a parameter holds itself, or is nested too deep") from None
        return 0

    cdef int take_targets(self, tuple targets, Profile profile) except -1:
        """Encodes the parameters for the targets that the server has just inferred, under `profile` if there is one."""
        self.retyping = NOT_RETYPED if self.retyping == NOT_RETYPED else RETYPED
        self.profile, self.typing = profile, BY_SERVER if profile is None else BY_SERVER_UNDER_PROFILE
        return self.encode(targets)

    cdef bint is_typed_by_profile(self) noexcept:
        return self.typing == BY_PROFILE or self.typing == BY_SERVER_UNDER_PROFILE

    cdef void start(self, Execution execution) noexcept:
        self.execution = execution

    cdef void refuse(self) noexcept:
        self.caching = REFUSED

    cdef void want_retyping(self) noexcept:
        self.retyping = WANTS_RETYPING

    cdef int start_again(self) except -1:
        """Readies it to be sent again. It drops the profile, which may have been refused, unless it is pinned."""
        self.note_doubt()
        self.execution = None
        if self.is_pinned():
            return 0
        self.profile = None
        if self.is_callers or self.statement.can_be_guarded:  # otherwise the question is all that it is sent for
            self.question = None
        if self.typing != BY_VALUES:
            self.typing, self.retyping = BY_VALUES, NOT_RETYPED if self.retyping == RETYPED else self.retyping
            self.encode(None)
        return 0

    cdef int note_lost(self) except -1:
        self.losses += 1
        return self.note_doubt()

    cdef int note_doubt(self) except -1:
        if self.execution is not None and self.execution.past() != NOTHING_IN_DOUBT:
            self.in_doubt = [*(self.in_doubt or ()), self.execution]
        return 0

    cdef void drop_doubts(self) noexcept:
        self.in_doubt = None

    cdef bint is_pinned(self) noexcept:
        """Whether it keeps its guard, which passes only if its earlier run has met no new code."""
        return self.in_doubt is not None and self.caching != REFUSED

    cdef bint may_be_sent_after_loss(self) noexcept:
        """Only if it counts as a read (see `is_pinned`); and not too often, as it may itself end the backends."""
        return (self.execution is None or self.execution.effect == NO_EFFECT) and self.losses <= MOST_LOSSES

    cdef bint can_be_retyped(self) noexcept:
        return self.params.may_retype and self.retyping != RETYPED and self.usage is not None

    # Its outcome

    cdef bint wants_rows(self) noexcept:
        """False for a Describe that only asks for types. A stream's Describe has its values, so it counts as a run."""
        return self.rows is not None

    cdef bint is_failed_inquiry(self) except -1:
        """Whether it only asked for types or facts, and has failed. That must be undone, to spare the transaction."""
        cdef Execution execution = self.execution
        cdef bint only_asks = self.rows is None or (self.question is not None and not self.is_callers)
        return only_asks and GUARD <= execution.failed_role <= MAIN and not execution.was_interrupted()

    cdef void read_like(self, Request earlier) noexcept:
        self.columns = earlier.execution.columns
        self.problem = earlier.problem

    cdef void note_unreadable(self, str problem) noexcept:
        self.problem = problem

    cdef void fail_with(self, error) noexcept:
        self.inherited_error = error

    cdef Request new_piece(self, str sql, bint takes_over_hold):
        """A request for a part of this script."""
        cdef Request piece = request_for(sql, (), True, False, NO_CONVERSIONS)
        piece.keeps_each, piece.decoders, piece.takes_over_hold = self.keeps_each, self.decoders, takes_over_hold
        if not piece.statement.controls_transaction:
            piece.shape = SIMPLE
        if self.pieces is None:
            self.pieces = []
        self.pieces.append(piece)
        return piece

    cdef void end_like(self, Request piece) noexcept:
        self.execution, self.problem = piece.execution, piece.problem

    cdef bint is_done(self) noexcept:
        return self.execution is not None and self.execution.is_done()

    cdef bint failed(self) noexcept:
        return self.execution is not None and self.execution.failed()

    cdef bint may_be_stored(self) noexcept:
        """Whether the request's work may be committed, if the connection were to end now."""
        cdef Execution execution = self.execution
        if execution is None or execution.effect != COMMITS or execution.state == EXCHANGE_COPYING_IN:
            return False
        if execution.is_done():
            return execution.outcome == SUCCEEDED
        # A query is committed only by its Sync, but a procedure can commit by itself.
        if execution.outcome == FAILED or (execution.outcome == UNKNOWN and execution.state == EXCHANGE_BUILDING):
            return self.statement.kind != QUERY
        return execution.outcome == UNKNOWN

    cdef bint is_plain(self) noexcept:
        """Whether it is one run of a plain statement, as far as is known before it is sent."""
        return self.profile is not None and self.profile.is_plain and self.shape == ONCE and self.caching == KEEPS

    cdef bint is_plain_read(self) noexcept:
        return self.is_plain() and self.profile.is_plain_read

    cdef bint may_move_transaction(self) noexcept:
        """Whether it may begin or end a transaction or savepoint of the caller's own."""
        cdef Statement statement = self.statement
        if self.ends_block:
            return False
        return statement.controls_transaction or (statement.is_script and statement.params < 0)

    cdef object exception(self):
        if self.inherited_error is not None:
            return self.inherited_error
        if self.failed():
            error = self.execution.exception(PARSE <= self.execution.failed_role <= MAIN)
            if self.params.misfit is not None and error.sqlstate in ("42883", "42804", "42846"):
                error.args = (f"{self.params.misfit}. The server says: {error}",)
            return error
        if self.statement.kind == COMMIT and self.execution is not None and self.execution.rolled_back():
            return aborted_transaction()
        return None

    cdef int raise_error(self) except -1:
        error = self.exception()
        if error is not None:
            raise error
        return 0

    cdef int check_readable(self) except -1:
        if self.problem is not None:
            raise DataError(self.problem)
        return 0

    cdef object answer(self, Want want, into):
        self.raise_error()
        try:
            if want == EACH_RESULT and self.pieces:
                return [result for piece in self.pieces for result in (<Request>piece).answer(want, into)]
            if self.execution.row_count():
                self.check_readable()
            if self.decoders is not None:
                self.execution.describe(self.decoders, None)
            return self.execution.read(want, into)
        except MemoryError as error:
            if self.execution.effect == COMMITS:
                raise CommitUnknown("the statement ran, but memory ran out before its result was read") from error
            raise
        except Exception as error:
            if self.execution.effect == COMMITS:
                note_committed(error)
            raise


cdef int note_committed(error) except -1:
    """Adds to an error in reading rows that the statement itself was committed, so that nobody takes it for failed."""
    note = "the statement itself ran, and whatever it wrote is committed"
    if type(error) in (DataError, ProgrammingError) and len(error.args) == 1:
        error.args = (f"{error.args[0]}; {note}",)
    else:
        vars(error).setdefault("__notes__", []).append(note)
    return 0


cdef object aborted_transaction():
    return TransactionAborted("the transaction was rolled back, because a statement in it had failed")


cdef Request new_request(sql, rows, Shape shape, Conversions conversions, bint cache=False):
    """Checks the parameters, and encodes them if it can. `rows` is one row of them unless the shape is MANY."""
    cdef Request request = Request.__new__(Request)
    cdef Statement statement = statement_for(sql)
    if shape == MANY:
        statement, request.rows = checked_rows(statement, rows)
    elif is_mapping(rows):
        statement = statement.for_mapping()
        request.rows = (statement.values_in(rows),)
    else:
        request.rows = (() if rows is None else rows,)
        statement.check_row(request.rows[0])
    request.statement = statement
    request.shape, request.is_callers = shape, True
    request.caching = UNCACHED if not cache else TYPES_ONLY if shape == STREAM else KEEPS
    request.params = Params.__new__(Params)
    request.params.conversions, request.params.names = conversions, statement.names
    if statement.copies and shape != SIMPLE:
        raise ProgrammingError("COPY from STDIN or to STDOUT needs copy_in(), copy_rows() or copy_out()")
    request.encode(None)
    return request


cdef inline bint is_mapping(params) except -1:
    if type(params) is list or type(params) is tuple:
        return False
    return type(params) is dict or isinstance(params, Mapping)


cdef tuple checked_rows(Statement written, rows):
    """Checks the rows of a batch. Returns the statement as it is sent, and the rows as sequences."""
    cdef Statement statement = written
    cdef list checked = []
    cdef bint may_reuse_objects = type(rows) is not list and type(rows) is not tuple  # as a generator may
    for row in rows:
        try:
            if is_mapping(row):
                statement = written.for_mapping()
                row = statement.values_in(row)
            else:
                written.check_row(row)
            if checked and len(row) != len(checked[0]):
                raise ProgrammingError(f"it has {len(row)} parameter(s), but the first row has {len(checked[0])}")
        except DatabaseError as error:
            raise type(error)(f"rows[{len(checked)}]: {error}") from None
        checked.append(snapshot(tuple(row)) if may_reuse_objects else row)
    return statement, checked


cdef Request request_for(sql, params, bint may_be_script, bint cache, Conversions conversions):
    cdef Request request = new_request(sql, params, ONCE, conversions, cache)
    if may_be_script and request.statement.is_script and not request.params.width:
        request.shape = SIMPLE
    return request


cdef Request own_request(str sql, Question question=None, PlanQuestion plan_question=None):
    """A statement of ours. An empty one carries a question, or whatever is due in front of the next statement."""
    cdef Request request = new_request(sql, (), ONCE, NO_CONVERSIONS)
    request.is_callers, request.question, request.plan_question = False, question, plan_question
    return request


cdef dict OWN_READS = {}  # a usage and a profile for each


cdef Request own_read(str sql, tuple params):
    """A query of ours that changes nothing, and that no migration can make stale. It may share a connection."""
    cdef Request request = new_request(sql, params, ONCE, NO_CONVERSIONS, True)
    cdef Usage usage
    cdef Profile profile
    if sql not in OWN_READS:
        usage, profile = Usage.__new__(Usage), Profile.__new__(Profile)
        usage.statement, usage.sql, profile.sql = request.statement, request.statement.sql, request.statement.sql
        usage.oids, profile.can_be_kept, profile.is_plain, profile.is_plain_read = set(), True, True, True
        OWN_READS[sql] = usage, profile
    request.is_callers, request.decoders = False, BUILT_IN  # the pool's own may be fewer, or others
    request.usage, request.profile = OWN_READS[sql]
    return request


cdef Request commit_request(bint takes_over_hold):
    cdef Request request = new_request("commit", (), ONCE, NO_CONVERSIONS)
    request.ends_block, request.takes_over_hold = True, takes_over_hold
    return request


cdef Request description_of(Statement statement, list types, bytes trial=None, Usage usage=None, Profile profile=None):
    """A request to describe the statement with these types for its parameters; 0 has the server infer one.

    With a `profile`, its guard goes in front.
    """
    cdef Request description = Request.__new__(Request)
    description.statement, description.trial = statement, trial
    description.shape, description.caching = DESCRIBE, UNCACHED
    description.usage, description.profile = usage, profile
    description.typing = BY_VALUES if profile is None else BY_PROFILE
    description.params = Params.__new__(Params)
    description.params.declare(types, statement.ascii)
    description.is_encoded = True
    return description
