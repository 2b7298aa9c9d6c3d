cimport cython
from libc.stdint cimport uint64_t

from pqpool._io.io cimport Signal
from pqpool._python cimport Guard
from pqpool._sql.sql cimport Statement
from pqpool._types.types cimport Conversions, Params, Types
from pqpool._wire.wire cimport Columns, Exchange, Role, Status, Want, Wire

cpdef enum SessionState:
    SESSION_CLEAN, SESSION_DIRTY, SESSION_RESETTING, SESSION_TAINTED

cpdef enum DrainState:
    DRAIN_NEW, DRAIN_RUNNING, DRAIN_OVER

cpdef enum Shape:  # of a request
    ONCE, MANY, DESCRIBE, STREAM
    SIMPLE  # a script (several statements in one string, or a COPY); it is one simple query, and has no recipe

cpdef enum Naming:  # of the statement that an execution runs
    UNNAMED  # it is parsed afresh
    NEWLY_NAMED, CACHED

cpdef enum Check:  # how much has to be checked in front of an execution
    NO_CHECK  # nothing is relied on; or all of it has been checked in this transaction
    CHECK_RESULT  # its guard has passed in this transaction, for another statement
    CHECK_TABLES  # the casts have been checked, in this transaction or under this Sync
    CHECK_ALL

cpdef enum Scope:  # where an execution stands in the caller's transaction
    AUTOCOMMIT
    CONTROL  # no transaction is open, and the statement may begin one
    OPENING  # the caller's BEGIN is sent in front of it
    BEHIND_OPENING  # it is pipelined behind the execution that carries the BEGIN
    LATER

cpdef enum Link:  # how an execution is joined to the request that is sent right behind it
    LAST  # no request follows, or the next is another caller's
    OWN_SYNC
    SHARED_SYNC  # in autocommit it gets a transaction block, so that a refusal skips those behind it
    CHAINED  # they share a Sync in a transaction too, because the pipeline has its own BEGIN or COMMIT
    TWINNED  # another caller's run of the same plain read shares its checks and its Sync

cpdef enum Undo:  # how a refused execution is undone, so that the caller never sees the refusal
    CANNOT_UNDO
    UNDO_ALL  # by a rollback, as nothing came before it in its transaction
    UNDO_TO_SAVEPOINT
    UNDO_OWN_TRANSACTION  # by a rollback of the block that we have given it

cpdef enum Step:  # in the order in which they are sent
    STEP_ENTER  # the fence; or behind a pooler the claim, or the end of the hold. Then the borrow's own set-up
    STEP_FORGET_SEQUENCES  # discards what an earlier borrower's plain write has left for currval and lastval
    STEP_COMMIT_THAT  # commits that, so that the statement or its BEGIN is still the first in its transaction
    STEP_SETTINGS  # the borrow's settings, until the server has accepted them
    STEP_LEADING  # the caller's BEGIN, SAVEPOINT or RELEASE, which have waited for a statement
    STEP_FLOATS_FIRST  # STEP_FLOATS_LAST for a stream, whose rows are read before its exchange ends
    STEP_WRAP  # behind a pooler, a BEGIN that keeps the backend even if the statement fails
    STEP_LOCAL_SETTINGS  # the borrow's settings, local to this statement's transaction, so that no reset is needed
    STEP_BEGIN, STEP_SAVEPOINT  # see `Undo`
    STEP_ASK  # the catalog question, about the statement's names that have no facts yet
    STEP_LABEL  # a Parse of the statement's text as a comment, so that pg_stat_activity shows it during a lock wait
    STEP_LOCK  # for each table, in the statement's order, a Describe that takes the same lock
    STEP_LOCK_AFRESH  # Parses in place of those: they make the backend notice new tables, even with the locks held
    STEP_GUARD
    STEP_ASK_PLANNER  # about the statement's generic plan
    STEP_PARSE
    STEP_CHECK_RESULT  # a Describe of the statement itself, which fails if its columns have changed
    STEP_RELEASE
    STEP_RUN  # a run for each row of parameters; or the statement's Describe; or a cursor's first FETCH
    STEP_RELEASE_LAST  # the RELEASE comes after a Describe, whose errors are expected and must be undone
    STEP_COMMIT
    STEP_ASK_IF_WRITTEN  # asks, behind a cursor's FETCH, whether the transaction has written
    STEP_FLOATS_LAST  # shows extra_float_digits, which the server does not report, and which can round floats in text
    STEP_ASK_ISOLATION  # a lazy transaction's read counts only if the server's default is READ COMMITTED
    STEP_LABEL_AGAIN  # so that pg_stat_activity shows the caller's statement in an open transaction, and not ours
    STEP_SHARE_SYNC
    STEP_SEAL  # the Sync. The reset may go with it; or, behind a pooler, the commands that begin the hold

cpdef enum Setting:  # how the borrow's settings are made for an execution
    NO_SETTINGS  # the borrow has none, or they are in force already
    FOR_SESSION, FOR_TRANSACTION

cdef struct Situation:
    Shape shape
    Naming naming
    Check check
    Scope scope
    Link link
    Setting setting
    bint is_query, has_tables, can_be_hidden, gives_rows, may_have_floats, is_fetch
    bint may_be_retyped  # the Parse may refuse a number's own type, where another would do
    bint may_meet_sequences  # an earlier borrower's currval and lastval must be discarded first
    bint begins_with_options  # the BEGIN has options, such as an isolation level
    bint asks, asks_planner, asks_isolation, is_pooled

cdef struct Recipe:
    unsigned int steps  # a bit for each `Step`
    Undo undo

cdef enum Standing:  # of an execution in its borrow
    FIRST
    BEHIND_FIRST  # it is sent before the first has been answered
    WITHIN

cdef enum Effect:  # of an execution, if all of it runs
    NO_EFFECT  # it is a plain read, or else its guard refuses it
    DESCRIBES
    MAY_WRITE  # it may write, but commits nothing
    COMMITS

cdef enum Sequel:  # what becomes of a pooler's backend after an execution that succeeds
    STAYS  # in the caller's transaction, if there is one
    HOLDS, LETS_GO

cdef enum Caching:  # what a request may use of the pool's knowledge
    KEEPS, TYPES_ONLY, UNCACHED
    REFUSED  # nothing, because its guard has failed

cdef enum Typing:  # where the targets of a request's parameters came from
    BY_VALUES  # the values need none, or the SQL casts them
    BY_PROFILE, BY_SERVER, BY_SERVER_UNDER_PROFILE

cdef enum Retyping:  # whether numbers or booleans get other types, after the server refused their own
    NOT_RETYPED, WANTS_RETYPING, RETYPED

cdef enum Drawn:  # whose nextval the backend remembers for currval and lastval
    BY_NOBODY, BY_THIS_BORROWER, BY_AN_EARLIER_BORROWER

cdef enum Laziness:  # whether a read is that of a lazy borrow
    NOT_LAZY, LAZY, LAZY_IN_TRANSACTION

cdef enum Suspicion:  # how likely it is that SQL's PREPARE has left a statement behind
    UNSUSPECTED, SUSPECTED, EXPECTED


cdef class Entry
cdef class Execution
cdef class BorrowSettings
cdef class Knowledge
cdef class Planning
cdef class Request
cdef class Usage
cdef class Session


@cython.final
cdef class Question:
    cdef object catalog
    cdef list names
    cdef Params params
    cdef Exchange exchange  # the one that the question was sent in

    cdef int queue(self, Session session) except -1
    cdef dict facts(self)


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

    cdef void renew(self, frozenset readers, Py_ssize_t tables, bint is_pooled) noexcept
    cdef bint allows(self, Request request, Session session) noexcept
    cdef void note_named(self, Request request) noexcept
    cdef bint is_due(self, Usage usage) noexcept
    cdef PlanQuestion question_for(self, Request request)
    cdef PlanQuestion take_suspect(self, Entry entry)
    cdef PlanQuestion swap_suspect(self, PlanQuestion suspect)
    cdef str swap_answer(self, str answer)
    cdef int note_run(self, Execution run, double took, Knowledge knowledge) except -1
    cdef bint learn(self) except -1


@cython.final
cdef class Guards:
    cdef list locks
    cdef tuple sql, stamps  # without the check of casts, and with it. Behind a pooler `stamps` replaces `Entry.stamps`
    cdef str casts
    cdef bint can_be_hidden
    cdef unsigned long used_at, heat, calm


@cython.final
cdef class Profile:
    cdef object verdict
    cdef bint can_be_kept, is_plain, is_plain_read, is_portable, draws, runs_users_code  # see `Verdict`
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
    cdef Py_ssize_t weight
    cdef double cost  # about how many seconds one run occupies a shared connection


@cython.final
cdef class Knowledge:
    cdef Guard guard  # protects each usage's profile
    cdef public object catalog
    cdef public Types first_types  # the built-in ones, and those with a codec
    cdef public Py_ssize_t capacity  # of each connection's cache; 0 if nothing may stay prepared
    cdef public bint is_pooled
    cdef dict young, old  # usages, by their statement's text
    cdef Py_ssize_t weight  # the bytes charged for `young`
    cdef dict all_guards
    cdef list refuted  # profiles whose facts have yet to be dropped
    cdef unsigned long uses, refusals
    cdef long long credit
    cdef double allowance, allowed_at  # for asking about slow runs; see planning.pxi

    cdef Usage note_use(self, Statement statement, str path)
    cdef object finding_on(self, Statement statement, str path)
    cdef Usage new_usage(self, Statement statement, str path)
    cdef int grow(self, Py_ssize_t weight) except -1
    cdef void earn(self, long long amount) noexcept
    cdef void add_allowance(self, double took) noexcept
    cdef bint pay_for_asking(self, double price, double reserve) noexcept
    cdef Profile profile_of(self, Usage usage, bint is_new_use)
    cdef Profile profile_for_typing(self, Usage usage)
    cdef Profile swap_profile(self, Usage usage, Profile profile, bint replaces)
    cdef dict gather(self, Usage usage, mentions)
    cdef Profile judge(self, Usage usage, Profile earlier)
    cdef Profile new_profile(self, Usage usage, verdict, dict facts)
    cdef Question question_if_due(self, Usage usage)
    cdef Question question_for(self, Usage usage, bint asks_all)
    cdef int adopt(self, Usage usage, Question question) except -1
    cdef int add_typing(self, Usage usage, Profile profile, bytes kinds, tuple targets) except -1
    cdef int refute(self, Usage usage, Profile profile) except -1
    cdef int want_types(self, Usage usage, list oids) except -1


@cython.final
cdef class PoolFacts:
    cdef readonly Knowledge knowledge
    cdef public bint hidden_prepares  # some function runs PREPARE where we cannot see it
    cdef public bint has_searched_functions  # for PREPARE, and for leaks through PL/pgSQL's plans
    cdef public bint discards_plans  # the search found such a leak, so no statement stays prepared
    cdef public str functions_digest  # the functions' digest when a search found no leak; else resets discard plans
    cdef public bint functions_changed  # since that search; resets discard plans until the next one
    cdef readonly dict others_settings  # the settings that other clients have left on a pooler's backends
    cdef bint cannot_share  # some connection of the pool cannot be shared among reads
    cdef public bint plpgsql_is_public
    cdef public bint reset_works  # the reset has been tried, and has run
    cdef public bint has_standby  # some connection of the pool is to a standby
    cdef public bint may_reach_standby  # the conninfo gives a choice of hosts, and does not ask for the primary
    cdef double isolation_differed_at  # when the default isolation level was last seen not to be READ COMMITTED
    cdef public bint wants_primary  # some connection has reached a server that takes writes


@cython.final
cdef class Entry:
    cdef bytes name  # None unless prepared
    cdef Profile profile  # the one that it was prepared under
    cdef list stamps  # for a guard, a one-item list: the stamps under which its proof has held; see `guards.guard`
    cdef Columns columns  # None until it has run
    cdef Py_ssize_t weight
    cdef unsigned long long used_at, used_before


@cython.final
cdef class Shelf:
    cdef bytes prefix
    cdef dict entries
    cdef set named
    cdef list evicted
    cdef Py_ssize_t capacity, most_bytes, named_bytes, all_bytes
    cdef unsigned long long clock

    cdef Entry find(self, bytes sql, bytes types)
    cdef bint has_room(self, Entry entry) noexcept
    cdef bint is_earned(self, Entry entry) except -1
    cdef bint name(self, Entry entry, bint must_keep) except -1
    cdef Entry least_recently_used(self)
    cdef int unname(self, Entry entry) except -1
    cdef int evict(self, Entry entry) except -1


@cython.final
cdef class StatementCache:
    cdef Knowledge knowledge
    cdef bint is_pooled, can_evict
    cdef Shelf statements
    cdef Shelf helpers  # guards, and the commands around them
    cdef list evicted  # names that the server has yet to be told to drop
    cdef set covered  # the guards, checks of casts and entries that need no further check
    cdef Entry latest  # the statement that was run last

    cdef int choose_name(self, Request request, Profile profile, Session session) except -1
    cdef Check choose_check(self, Execution execution) except? NO_CHECK
    cdef int queue_guard(self, Wire wire, Execution execution) except -1
    cdef Entry helper(self, Wire wire, bytes sql, Role role)
    cdef bytes command(self, Wire wire, bytes sql, Role role)
    cdef int note_unparsed(self, Entry entry, bytes name) except -1
    cdef int queue_evictions(self, Wire wire) except -1
    cdef int forget_all(self) except -1


@cython.final
cdef class Leftovers:
    cdef PoolFacts facts
    cdef Suspicion suspicion  # since the last reset
    cdef bint unchecked  # a reset has passed without looking
    cdef double checked_at
    cdef frozenset freed_names  # names that have been freed for this borrower's own PREPARE

    cdef void note(self, Statement statement, bint first_run) noexcept
    cdef bint is_overdue(self) noexcept
    cdef bint need_check(self) noexcept
    cdef void mark_checked(self, bint checked) noexcept
    cdef Suspicion end_borrow(self, bint checked) noexcept
    cdef int learn(self, Exchange finished, Suspicion suspicion) except -1
    cdef frozenset names_to_free(self, Statement statement)


@cython.final
cdef class FunctionWatch:
    cdef PoolFacts facts
    cdef tuple queries, names
    cdef bytes answer  # the command that acts on what the queries have found
    cdef bytes discard  # the command that discards plans in any case
    cdef tuple decoys  # names that no function has, which the first query looks up
    cdef int turn
    cdef str digest  # the pool's, at this session's last reset
    cdef bint has_discarded  # that reset was to discard plans in any case
    cdef bint is_due  # since the last look, a statement may have run a function

    cdef int start_afresh(self) except -1
    cdef int queue_prepare(self, Wire wire) except -1
    cdef int queue(self, Wire wire, bint ends_borrow) except -1
    cdef int learn(self, Exchange reset) except -1


@cython.final
cdef class Reset:
    cdef tuple steps, names, restore
    cdef bytes begin, commit
    cdef bint has_fence
    cdef bint unlistens
    cdef bytes stash, put_back  # see `Plan`
    cdef bytes deallocate  # None unless it wipes the session
    cdef FunctionWatch watch  # None unless it wipes the session
    cdef int unlock_step  # -1 if there is none
    cdef int fence
    cdef bint is_prepared
    cdef Params seed
    cdef uint64_t random

    cdef void forget_prepared(self) noexcept
    cdef int queue_prepare(self, Wire wire) except -1
    cdef int queue_begin(self, Wire wire, Role role) except -1
    cdef int queue_commit(self, Wire wire, Role role) except -1
    cdef Py_ssize_t queue(self, Wire wire, bint deallocate, bint fenced, bint is_claim=*, bytes last=*) except -1
    cdef void turn_fence(self) noexcept
    cdef int queue_unlock(self, Wire wire) except -1
    cdef int queue_deallocate(self, Wire wire, Role role) except -1
    cdef int queue_fence(self, Wire wire) except -1


@cython.final
cdef class BorrowSettings:
    cdef bytes sql, local_sql  # `local_sql` is None unless every setting can be local to a transaction
    cdef Params params
    cdef dict by_name
    cdef tuple outline  # the names, with the values of all but custom settings, on which no guard depends
    cdef str search_path  # its value, if it is among the settings
    cdef bint shape_plans


cdef class SessionExchange(Exchange):
    cdef Session session  # until it has finished
    cdef bint resets  # a reset is part of it
    cdef Py_ssize_t repeatable_before  # a reset that is cancelled before this command can be run again
    cdef bint turns_fence
    cdef Suspicion suspicion  # of a leftover, when this reset was sent


@cython.final
cdef class Execution(SessionExchange):
    cdef Statement statement
    cdef Standing standing
    cdef Scope scope
    cdef Link link, follows  # how it is joined to the next execution, and how the previous one is joined to it
    cdef Naming naming
    cdef Check check
    cdef Effect effect
    cdef Sequel sequel
    cdef bint is_backed_up  # behind a pooler: another exchange follows, to keep the backend if this one fails
    cdef bint skips_reset  # it counts as plain, so it leaves the session clean
    cdef bint binary
    cdef Recipe recipe
    cdef unsigned int steps_due
    cdef list setup, leading
    cdef Entry entry
    cdef Profile profile  # the one that it relies on, if any
    cdef list stamps  # of its guard, if that is sent
    cdef bytes name, types  # the prepared name to bind, and the parameter types of the first row
    cdef list parses  # an (entry, name, position) for each named Parse in it
    cdef Py_ssize_t next_row
    cdef PlanQuestion plan_question  # that rides with it
    # If its time is watched: when it was sent, and its values
    cdef double sent_at
    cdef Params params
    cdef BorrowSettings settings

    cdef int note_parse(self, Entry entry) except -1
    cdef bint is_stale(self) except -1
    cdef bint lacked_name(self) except -1
    cdef bint was_refused_settings(self) noexcept
    cdef bint stopped_followers(self) noexcept


@cython.final
cdef class Request:
    cdef Statement statement
    cdef Shape shape
    cdef Caching caching
    cdef Typing typing
    cdef Retyping retyping
    cdef object rows  # of Python values
    cdef bytes known_kinds
    cdef Params params
    cdef bint is_encoded
    cdef bint last  # it is the last of its borrow, so the reset can be sent with it
    cdef bint is_callers  # the caller asked for it; it is not a statement of ours
    cdef bint keeps_each  # keep the result of each statement, if it is a script
    cdef Types decoders  # the caller's own, for which the result must come as text; usually None
    cdef list pieces  # the requests that a script was split into, if it was
    cdef Laziness laziness
    cdef bint ends_block  # it is the COMMIT of a transaction block
    cdef bint takes_over_hold  # behind a pooler, it ends or continues the transaction in which a script has just run
    cdef Usage usage
    cdef Profile profile
    cdef int losses
    cdef Question question  # to ask in front of it
    cdef PlanQuestion plan_question  # that it is sent only to carry
    cdef bytes trial  # for a description: what stands in for its Parse; see _catalog/trial.py
    cdef bytes cursor  # the name of a cursor to declare for the statement, and to fetch from
    cdef Py_ssize_t batch  # the rows to fetch, from that cursor or an earlier one
    cdef Columns columns  # of a stream, which must be known beforehand
    cdef str problem  # why its rows cannot be read
    cdef object inherited_error  # raised in place of the server's error, which would be about one of our names
    cdef Execution execution  # the latest

    cdef int encode(self, tuple targets) except -1
    cdef bytes kinds(self)
    cdef list own_types(self)
    cdef int keep_values(self) except -1
    cdef int take_targets(self, tuple targets, Profile profile) except -1
    cdef bint is_typed_by_profile(self) noexcept
    cdef int start_again(self) except -1
    cdef bint note_lost(self) noexcept
    cdef bint asks_for_retyping(self) except -1
    cdef bint can_be_retyped(self) noexcept
    cdef bint wants_rows(self) noexcept
    cdef bint is_failed_description(self) except -1
    cdef void read_like(self, Request earlier) noexcept
    cdef bint is_done(self) noexcept
    cdef bint failed(self) noexcept
    cdef bint may_be_stored(self) noexcept
    cdef bint is_plain_read(self) noexcept
    cdef bint may_move_transaction(self) noexcept
    cdef object exception(self)
    cdef int raise_error(self) except -1
    cdef int check_readable(self) except -1
    cdef object answer(self, Want want, into)


@cython.final
cdef class Drain:
    cdef DrainState state
    cdef Guard guard  # protects `state`, `rollbacks` and `signal`
    cdef Session session
    cdef Execution carrier
    cdef Status status  # the transaction status that the drain will leave
    cdef list rollbacks  # of blocks that have been left meanwhile
    cdef bint is_given_back
    cdef Signal signal

    cdef int start(self) except -1
    cdef bint advance(self, DrainState source, DrainState to) except -1
    cdef bint defer(self, tuple rollback, Status status) except -1
    cdef list take_rollbacks(self)
    cdef int rest(self) except -1
    cdef object wait(self, double deadline, loop)
    cdef int hang_up_if_unfit(self) except -1
    cdef int mend_transaction(self) except -1
    cdef int run_in_transaction(self, tuple statements, Role role) except -1


cdef class Session:
    cdef readonly Wire wire
    cdef public object address  # the server's host and port, and the database
    cdef SessionState state
    cdef Statement first_statement  # of the current borrow, for the warning about a long one
    cdef str taint  # why it cannot be trusted to be clean
    cdef PoolFacts facts
    cdef object plan
    cdef Types first_types  # the built-in ones, and those with a codec
    cdef Types types  # `first_types`, and the types that have been looked up and cannot change
    cdef StatementCache cache
    cdef Reset reset  # None if nothing is to be cleaned
    cdef SessionExchange resetting  # the exchange with the reset, while it is unanswered
    cdef SessionExchange unawaited  # the latest exchange of ours that no borrower has to wait for
    cdef Leftovers leftovers
    cdef BorrowSettings settings  # the borrow's settings while they have yet to be sent; else None
    cdef str search_path  # as the borrow's settings, or a later statement, have set it
    cdef BorrowSettings borrow_settings  # the borrow's settings, whether or not they are in force
    cdef bint has_own_planning  # the borrow has changed a planner setting, so it may not use or leave a cached plan
    cdef bint has_unknown_settings  # a statement of the borrow may have made some
    cdef bint has_plpgsql, plpgsql_is_public
    cdef double answered_at  # when the latest call was answered
    cdef bint has_written  # the borrow has run more than plain reads
    cdef Drawn drawn
    cdef double read_committed_at  # when READ COMMITTED was last seen to be the default isolation level
    cdef public bint is_standby
    cdef bint has_temp  # the backend has a temporary schema, which it then keeps for life
    cdef Status expected_status  # the transaction status that our own unanswered commands will leave
    cdef unsigned long expected_until  # that expectation ends when `wire.settlings` reaches this
    cdef double born, given_back_at
    cdef bint was_awaited  # its borrower came just after the one before had left
    cdef bint born_writable
    cdef Drain drain  # set until `is_draining` has seen it end

    # How the backend is held: held.pxi and unheld.pxi in holding/ override these
    cdef int open(self, double deadline) except -1
    cdef int queue_entry(self, Request request) except -1
    cdef bint needs_setup(self, Execution execution) noexcept
    cdef int queue_opening(self, Request request) except -1
    cdef int seal_request(self, Request request, bint busy) except -1
    cdef int send_script(self, Request request) except -1
    cdef bint can_keep_sequences(self) noexcept
    cdef bint can_fail_outside_a_block(self) noexcept
    cdef bint has_backend(self) noexcept
    cdef bint may_follow(self, Request previous, Request following, bint in_transaction) except -1
    cdef bint may_share_sync(self, Request request) noexcept
    cdef bint may_stay(self) noexcept
    cdef tuple ending(self, tuple statements)
    cdef int seal_own(self, tuple statements) except -1
    cdef bint leave_backend(self) noexcept
    cdef int rest(self) except -1
    cdef int rest_after_drain(self) except -1
    cdef bint is_holding(self) noexcept
    cdef int lift_hold(self) except -1
    cdef str free_names(self, frozenset names)

    cdef int move(self, SessionState to) except -1
    cdef int mark_tainted(self, str why) except -1
    cdef Status status(self) noexcept
    cdef void expect(self, Status status) noexcept
    cdef bint in_transaction(self) noexcept
    cdef bint wipes(self) noexcept
    cdef str fault(self)
    cdef str cause(self)
    cdef str retirement(self)
    cdef bint start_drain(self, bint in_transaction, Execution carrier) except -1
    cdef bint is_draining(self) except -1
    cdef bint is_running(self) except -1
    cdef bint drain_after_borrow(self) except -1
    cdef bint defer_rollback(self, tuple rollback, Status status) except -1
    cdef object wait_for_drain(self, double deadline, loop)
    cdef bint can_be_shared(self) except -1
    cdef bint is_unspoilt(self) noexcept
    cdef bint must_settle(self, Request request) except -1
    cdef SessionExchange open_own(self)
    cdef SessionExchange send_own(self, statements, Role role=*)
    cdef int queue_rollback(self, tuple statements) except -1
    cdef int roll_back_soon(self) except -1
    cdef int close_cursor(self, bytes name) except -1
    cdef void note_lent(self, double moment) noexcept
    cdef void expect_settings(self, BorrowSettings settings) noexcept
    cdef int learn(self, SessionExchange finished) except -1
    cdef int lose_prepared(self) except -1


cdef Request new_request(sql, rows, Shape shape, Conversions conversions, bint cache=*)
cdef Request request_for(sql, params, bint may_be_script, bint cache, Conversions conversions)
cdef int digest(Session session, Request request) except -1
cdef bint take_refusal(Session session, Request request) except -1
cdef int undo(Session session, Execution execution) except -1
cdef object aborted_transaction()
cdef int note_committed(error) except -1
cdef bint consult(Knowledge knowledge, Request request, str search_path) except -1
cdef list targets_by_cast(Request request)
cdef PlanQuestion question_before_batch(Session session, Request request)
cdef list open_positions(Request request)
cdef Request description_of(Statement statement, list types)
cdef int begin_request(Session session, Request request, list setup, list leading, Link link) except -1
cdef bint queue_steps(Session session, Request request, bint busy) except -1
cdef int queue_shared(Session session, Request request, BorrowSettings settings, bint precedes_twin) except -1
cpdef Recipe recipe_for(Situation at) noexcept
cdef int note_success(Session session, Request request) except -1
cdef bint lacks_types(Session session, Request request) except -1
cdef Types learn_types(Session session, Question question)
cdef bint serves_lazily(Session session, Request request) except -1
cdef int reset_if_used(Session session) except -1
cdef bint hold_back_rollback(Session session) except -1
cdef int tend(Session session, double idle_since) except -1
