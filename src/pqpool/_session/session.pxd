cimport cython
from libc.stdint cimport uint64_t

from pqpool._io.io cimport Signal
from pqpool._python cimport Guard
from pqpool._sql cimport Statement
from pqpool._types.types cimport Conversions, Params, Types
from pqpool._wire.wire cimport Columns, Exchange, Role, Status, Want, Wire

cpdef enum SessionState:
    SESSION_CLEAN, SESSION_DIRTY, SESSION_RESETTING, SESSION_TAINTED

cpdef enum DrainState:
    DRAIN_NEW, DRAIN_RUNNING, DRAIN_OVER

cdef enum Shape:  # of a request
    ONCE, MANY, DESCRIBE, STREAM
    SIMPLE  # several statements in one string, or a COPY

cdef enum Naming:  # of the statement that an execution runs
    UNNAMED, NEWLY_NAMED, CACHED

cdef enum Suspicion:  # that SQL's PREPARE has left something
    UNSUSPECTED, SUSPECTED, EXPECTED

cdef enum Undo:  # how an execution's refusal can be made unseen
    CANNOT_UNDO
    UNDO_ALL  # nothing came before it in its transaction
    UNDO_TO_SAVEPOINT
    UNDO_OWN_TRANSACTION  # which a failure leaves aborted, so that the requests behind it do not run

cdef struct Place:  # of a request among those that are sent together
    bint behind_reset  # nothing of this borrow's has been answered yet
    bint is_followed
    bint may_share_sync  # each of them can have a transaction block of its own
    bint is_covered  # by the guards of the one before, whose Sync it shares
    bint is_chained  # they share one Sync, so it runs only if all before it have succeeded
    bint in_transaction  # as that would leave it


cdef class Knowledge
cdef class Session


@cython.final
cdef class Question:
    cdef object catalog, mentions
    cdef bytes sql
    cdef Types types  # that the answer adds to
    cdef Params params
    cdef Exchange exchange  # that it was sent in
    cdef double deadline

    cdef int queue(self, Wire wire, Role role) except -1
    cdef tuple answer(self, Knowledge knowledge)


@cython.final
cdef class Profile:
    cdef bytes sql  # to prepare
    cdef tuple stamps  # behind a pooler, of the proving and the inert guard; see `Entry`
    cdef Types types  # None if it mentions none
    cdef bytes column_guard, column_types, name_guard, proving_guard, snapshot_guard
    cdef bint can_be_kept, is_inert
    cdef bytes proof, inert_guard
    cdef dict typings  # the targets, by the kinds of the parameters
    cdef double learnt_at


@cython.final
cdef class Usage:
    cdef Profile profile
    cdef Question question  # while its answer is awaited
    cdef frozenset oids  # of types that its names do not lead to
    cdef unsigned long uses, learn_at_use
    cdef int misses
    cdef Py_ssize_t weight, profile_weight
    cdef bytes sql
    cdef unsigned long long digest  # behind a pooler, of its latest guards
    cdef int spoilt  # how many statements that were prepared under those have been found stale
    cdef bint meets_snapshots  # it has been run in a transaction that keeps its snapshot
    cdef double cost  # about how long a shared run keeps its backend from the next


@cython.final
cdef class Knowledge:
    cdef Guard guard  # guards the objects that each usage holds
    cdef dict young, old  # usages, by their statement's text
    cdef Py_ssize_t weight  # of the young
    cdef double early_after
    cdef bint has_false_immutable  # so that no plan may be kept
    cdef double watch_due_at  # for one
    cdef long long searched_digest  # of the functions, when they were last searched for one
    cdef bint is_salted

    cdef Usage usage_of(self, Statement statement, str search_path)
    cdef int grow(self, Py_ssize_t weight) except -1
    cdef Profile profile_of(self, Usage usage)
    cdef Profile new_profile(self, Usage usage, Types types, guards)
    cdef int start_salting(self) except -1
    cpdef note_functions(self, str digest, str false_immutable)
    cdef bint is_due(self, Usage usage) noexcept
    cdef bint may_learn_early(self, Usage usage) noexcept
    cdef void expect(self, Usage usage, Question question) noexcept
    cdef Profile adopt(self, Usage usage, Question question)
    cdef int add_typing(self, Usage usage, Profile profile, bytes kinds, tuple targets) except -1
    cdef int forget(self, Usage usage, Profile profile, tuple oids) except -1
    cdef frozenset oids_of(self, Usage usage)
    cdef void back_off(self, Usage usage) noexcept


@cython.final
cdef class PoolFacts:
    cdef readonly Knowledge knowledge
    cdef public bint hidden_prepares  # some function runs PREPARE where we cannot see it
    cdef public bint has_searched_functions  # for such a one
    cdef public bint is_vetted  # what stands between us and the server has been
    cdef readonly dict others_settings  # found on a pooler's backends
    cdef bint cannot_share  # some connection cannot be
    cdef public bint reset_works  # it has been tried
    cdef public bint wants_primary  # some connection has reached a server that takes writes


@cython.final
cdef class Entry:
    cdef bytes name  # None unless prepared
    cdef Profile profile  # that it was prepared under
    cdef bint has_inferred_types
    cdef object stamps  # of a guard with a proof: a list of one, the analyses under which its proof has held
    cdef Columns columns  # None until it has run
    cdef Py_ssize_t weight
    cdef unsigned long long used_at


@cython.final
cdef class Shelf:
    cdef bytes prefix
    cdef dict entries
    cdef set named
    cdef list evicted
    cdef Py_ssize_t capacity, most_bytes, named_bytes, all_bytes
    cdef unsigned long long clock

    cdef Entry find(self, bytes sql, bytes types)
    cdef bint name(self, Entry entry, bint must_keep) except -1
    cdef Entry least_recently_used(self)
    cdef int unname(self, Entry entry) except -1
    cdef int evict(self, Entry entry) except -1


@cython.final
cdef class StatementCache:
    cdef bint is_pooled  # a pooler keeps the names, even of statements that failed to parse
    cdef bint can_evict
    cdef Shelf statements
    cdef Shelf helpers  # guards, and the commands around them
    cdef list evicted  # names that the server has yet to be told to drop

    cdef int note_unparsed(self, Entry entry, bytes name) except -1
    cdef int queue_evictions(self, Wire wire) except -1
    cdef int forget_all(self) except -1


@cython.final
cdef class Leftovers:
    cdef PoolFacts facts
    cdef Suspicion suspicion  # since the last reset
    cdef bint unchecked  # a reset has passed without looking
    cdef double checked_at
    cdef frozenset freed_names  # for this borrower's PREPARE

    cdef void note(self, Statement statement, bint first_run) noexcept
    cdef bint is_overdue(self) noexcept
    cdef bint need_check(self) noexcept
    cdef void mark_checked(self, bint checked) noexcept
    cdef Suspicion end_borrow(self, bint checked) noexcept
    cdef int learn(self, Exchange finished, Suspicion suspicion) except -1
    cdef frozenset names_to_free(self, Statement statement)


@cython.final
cdef class Reset:
    cdef Knowledge knowledge
    cdef tuple steps, names, restore
    cdef bytes begin, commit
    cdef bint has_fence
    cdef bint unlistens
    cdef bytes stash, put_back  # see `Plan`
    cdef bytes deallocate  # None unless it wipes the session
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
    cdef bytes sql
    cdef Params params
    cdef dict by_name
    cdef str search_path  # if it is among them


cdef class SessionExchange(Exchange):
    cdef Session session  # until it has finished
    cdef bint resets  # a reset is part of it
    cdef Py_ssize_t repeatable_before  # the position up to which that reset can be cut short, and begun again
    cdef bint turns_fence
    cdef Suspicion suspicion  # that this reset was sent under


@cython.final
cdef class Execution(SessionExchange):
    cdef bint is_shared  # other callers' go out beside it, so it must go as inert
    cdef bint is_first  # of its borrow
    cdef bint in_transaction  # before it
    cdef bint may_write
    cdef bint commits  # the work is stored if all of it runs
    cdef bint binary
    cdef Naming naming
    cdef Undo undo
    cdef bint may_share_sync
    cdef bint is_chained  # to the one behind it
    cdef unsigned long transaction_number  # the session's
    cdef Entry entry
    cdef Profile profile  # whose guard is in front of it
    cdef int checks  # a bit for each of those guards
    cdef bint is_inert  # it changes nothing, or else its guard refuses it
    cdef object stamps  # of its guard, if that has a proof
    cdef bint in_autocommit  # as far as is known before those in front of it are answered
    cdef bint carries_settings
    cdef bint stays_in_autocommit, ends_borrow
    cdef bint began_in_hold, ends_in_hold, is_backed_up  # behind a pooler
    cdef bytes sql  # that is parsed
    cdef bytes name, types  # to bind; of the first row
    cdef list parses  # an (entry, name, position) for each named Parse in it
    cdef list guards  # their entries
    cdef Py_ssize_t next_row

    cdef int note_parse(self, Entry entry) except -1
    cdef int note_guard(self, Entry entry) except -1
    cdef bint note_proof(self, Py_ssize_t most_stamps) except -1
    cdef int take_back_assumptions(self, Session session) except -1
    cdef bint is_stale(self) except -1
    cdef bint lacked_name(self) except -1
    cdef bint was_refused_settings(self) noexcept
    cdef bint stopped_followers(self) noexcept


@cython.final
cdef class Request:
    cdef Statement statement
    cdef Shape shape
    cdef object rows  # of Python values
    cdef bytes known_kinds
    cdef Params params
    cdef bint is_encoded
    cdef bint may_learn  # may use, and add to, what the pool knows of its statement
    cdef bint reuse  # may run from the statement cache
    cdef bint last  # of its borrow, so that the reset can ride with it
    cdef bint ends_block  # it is the COMMIT of a transaction block
    cdef Usage usage
    cdef Profile profile
    cdef bint is_typed_by_profile
    cdef bint has_asked  # the server has been asked for its targets
    cdef bint was_refused  # by a guard
    cdef int losses
    cdef bint wants_retyping, was_retyped
    cdef Question question  # to ask in front of it
    cdef bytes cursor  # to declare for the statement, and fetch from
    cdef Py_ssize_t batch  # the rows to fetch
    cdef bint asks_if_written  # whether the transaction has a transaction id afterwards
    cdef Columns columns  # of a stream, which must be known beforehand
    cdef str problem  # why its rows cannot be read
    cdef object inherited_error  # in place of the server's, which would be about a name of ours
    cdef Execution execution  # the latest

    cdef int encode(self, tuple targets) except -1
    cdef bytes kinds(self)
    cdef list own_types(self)
    cdef int keep_values(self) except -1
    cdef int take_targets(self, tuple targets, Profile profile) except -1
    cdef void rely_on(self, Profile profile, Usage usage) noexcept
    cdef Question ask_also(self, Question question)
    cdef int start_again(self) except -1
    cdef void note_refused(self) noexcept
    cdef bint note_lost(self) noexcept
    cdef bint asks_for_retyping(self) except -1
    cdef void inherit(self, error) noexcept
    cdef bint can_be_retyped(self) noexcept
    cdef bint wants_rows(self) noexcept
    cdef bint is_failed_description(self) except -1
    cdef void read_like(self, Request earlier) noexcept
    cdef bint is_done(self) noexcept
    cdef bint failed(self) noexcept
    cdef bint may_be_stored(self) noexcept
    cdef bint is_inert(self) noexcept
    cdef bint may_move_transaction(self) noexcept
    cdef object exception(self)
    cdef int raise_error(self) except -1
    cdef int check_readable(self) except -1
    cdef object answer(self, Want want, into)


@cython.final
cdef class Drain:
    cdef DrainState state
    cdef Guard guard  # guards `state`, `rollbacks` and `signal`
    cdef Session session
    cdef Execution carrier
    cdef Status status  # that it will leave the transaction in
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
    cdef str taint  # why it cannot be trusted to be clean
    cdef PoolFacts facts
    cdef object plan, catalog
    cdef Types first_types  # the built-in ones, and those with a codec
    cdef Types types  # with those that have been looked up, and cannot change
    cdef StatementCache cache
    cdef Reset reset  # None if nothing is to be cleaned
    cdef SessionExchange resetting  # while unanswered
    cdef SessionExchange unawaited  # the latest exchange of ours that no borrower has to wait for
    cdef Leftovers leftovers
    cdef BorrowSettings settings  # of the borrow, unless they are sure to be in force
    cdef str search_path  # that they have named
    cdef BorrowSettings borrow_settings  # in force or not
    cdef bint has_temp  # a temporary schema, which it then keeps for life
    cdef unsigned long transaction_number  # it grows whenever a request may begin or end one
    cdef unsigned long reads_committed_in  # the number of one that is known to be READ COMMITTED
    cdef Status expected_status  # that our own unanswered commands will leave
    cdef unsigned long expected_until  # the wire's count of settlings that ends that expectation
    cdef double born, given_back_at
    cdef bint was_awaited  # its borrower came just after the one before had left
    cdef bint born_writable
    cdef Drain drain  # until it has been collected

    # How the backend is held: direct.pxi, held.pxi and unheld.pxi
    cdef int open(self, Py_ssize_t cache_size, double deadline) except -1
    cdef int queue_entry(self, Request request, Place place, list setup) except -1
    cdef int queue_opening(self, Request request) except -1
    cdef int seal_request(self, Request request, bint busy) except -1
    cdef int send_script(self, Request request) except -1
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
    cdef int try_reset(self, double deadline) except -1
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
    cdef bint must_deallocate(self) noexcept
    cdef int add_reset(self, SessionExchange exchange, bint fenced) except -1
    cdef int queue_reset(self, bint roll_back) except -1
    cdef void note_lent(self, double moment) noexcept
    cdef void expect_settings(self, BorrowSettings settings) noexcept
    cdef bint hold_back_rollback(self) except -1
    cdef int queue_ending(self) except -1
    cdef int reset_if_used(self) except -1
    cdef int tend(self, double idle_since) except -1
    cdef int learn(self, SessionExchange finished) except -1
    cdef bint is_cancelled_reset(self, SessionExchange failed) except -1
    cdef int lose_prepared(self) except -1
    cdef int note_spoilt(self, Request request) except -1


cdef Request new_request(sql, rows, Shape shape, Conversions conversions, bint cache=*)
cdef Request request_for(sql, params, bint may_be_script, bint cache, Conversions conversions)
cdef int digest(Session session, Request request) except -1
cdef bint take_refusal(Session session, Request request) except -1
cdef int undo(Session session, Execution execution) except -1
cdef object aborted_transaction()
cdef int note_committed(error) except -1
cdef bint consult(Knowledge knowledge, Request request, str search_path) except -1
cdef list targets_by_cast(Request request)
cdef list open_positions(Request request)
cdef Request description_of(Request request, list types)
cdef int begin_request(Session session, Request request, list setup, list leading, Place place) except -1
cdef bint queue_rows(Session session, Request request) except -1
cdef int queue_shared(Session session, Request request, bint follows_twin, bint precedes_twin) except -1
cdef int end_request(Session session, Request request, bint busy) except -1
cdef Question question_for(Session session, Request request)
cdef int note_success(Session session, Request request) except -1
cdef bint lacks_types(Session session, Request request) except -1
cdef Types learn_types(Session session, Question question)
