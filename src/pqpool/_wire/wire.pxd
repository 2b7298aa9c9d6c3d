cimport cython

from pqpool._buffer cimport Buffer
from pqpool._io.io cimport Awaited, Channel
from pqpool._sql.sql cimport Statement, Verb
from pqpool._types.types cimport Decode, Params, RowNames, Types
from pqpool._wire.handles cimport Oid, PGconn, PGresult

cpdef enum WireState:
    WIRE_CONNECTING, WIRE_READY, WIRE_DRAINING, WIRE_BROKEN, WIRE_CLOSED

cpdef enum ExchangeState:
    EXCHANGE_BUILDING, EXCHANGE_SENT, EXCHANGE_ANSWERING, EXCHANGE_COPYING_IN, EXCHANGE_COPYING_OUT, EXCHANGE_DONE

cdef enum Outcome:  # of the caller's part of an exchange, as far as the server has shown it
    UNKNOWN, NOT_RUN, FAILED, SUCCEEDED

cdef enum Status:  # of the transaction
    NO_TRANSACTION, IN_TRANSACTION, IN_FAILED_TRANSACTION

cdef enum Role:  # what a command is for in its exchange, which says whose fault an error in it is
    CLEANING  # ours; an error in it means that the session is not clean
    OPTIONAL  # ours; an error in it is ignored
    SETTING  # makes the borrow's settings; an error in it is the caller's, but no SQL of the caller's has run
    LEADING, GUARD, PARSE, MAIN, TRAILING  # an error in one of these is the caller's, unless it is undone

cdef enum Probe:  # a command of ours that asks for one value; this says where the value is kept
    NO_PROBE, FLOAT_DIGITS, TEMP_SCHEMA, TRANSACTION_ID, STAMP, BACKEND, IS_READ_COMMITTED, RECHECKED
    CATALOG  # the only one whose value is text, and not a number

cdef enum Mode:  # how the answers to MAIN commands are kept
    LAST_RESULT
    TOTAL_COUNT  # the rows of all of them are merged, and their row counts are added up
    ROW_BY_ROW  # the caller takes the rows as they come
    SCRIPT  # outside pipeline mode, as several statements in one string and COPY need

cpdef enum Want:  # what a caller wants of an answer
    ALL_ROWS, FIRST_ROW, FIRST_VALUE
    EACH_RESULT  # a list, with one result for each statement of a script

cdef enum:
    CHUNK = 65536  # how much is sent, or read ahead, between waits
    NOT_PROBED = -1000


cdef enum Action:  # what a command has the server do
    RUN
    RUN_FOR_ROWS  # a statement that is sure to have a result, if it is a SELECT
    RUN_COPY  # from or to the client
    RUN_UNCOUNTED  # any number of statements: a script that the lexer cannot divide
    PREPARE  # a Parse or a Close
    DESCRIPTION


cdef struct Command:
    unsigned char role, probe, action, verb


cdef struct Field:  # a column, with its decoder
    int column
    Decode decode
    void* type


@cython.final
cdef class Builder:
    cdef object into
    cdef tuple columns, keywords
    cdef bint is_plain_tuple, is_bare_tuple
    cdef dict blank  # the dict that each row copies, if `into` is dict

    cdef object build(self, list values)


@cython.final
cdef class Columns(RowNames):
    cdef tuple oids, sizes
    cdef list raw_names, decoders
    cdef dict builders
    cdef Types types
    cdef bint has_floats, all_binary, has_unknown

    cdef bint may_have_floats(self) noexcept
    cdef bint describes(self, PGresult* result, Types types) except -1
    cdef Field field(self, PGresult* result, int column) noexcept
    cdef object first_value(self, PGresult* result)
    cdef int read_rows(self, PGresult* result, int count, list rows, into) except -1
    cdef Builder builder_for(self, into)
    cdef object unreadable(self, int column, cause)
    cdef list convert(self, list rows, into)


cdef class Result(list):
    cdef readonly tuple columns, type_oids
    cdef readonly tuple _sizes  # for each column, its type modifier and the size of its type
    cdef readonly str tag
    cdef readonly long long rowcount


cdef class Answers(Awaited):
    cdef Mode mode
    cdef bint keeps_each  # keep the result of each statement of a script, and not only the last
    cdef PGresult* result  # of the last command whose role is MAIN
    cdef Buffer earlier  # PGresult pointers: the rows of a batch that came before those of `result`, in other types
    cdef Buffer arrived  # streamed PGresult pointers, or COPY data, that the caller has yet to take
    cdef long long total_count
    cdef long long streamed  # rows so far; counted here, as from libpq 17 on a stream's last result may have no tag
    cdef long long[8] probed
    cdef str catalog_answer
    cdef tuple param_types  # of a statement that was described
    cdef bint utf8  # whether the session's encoding was UTF8
    cdef Columns columns  # set by answers.pxi, unless the exchange's maker knows them

    cdef long long probe(self, Probe asked) noexcept
    cdef void set_probe(self, Probe asked, long long answer) noexcept
    cdef int describe(self, Types types, Columns likely) except -1
    cdef long long row_count(self) noexcept
    cdef Py_ssize_t result_size(self) noexcept
    cdef bint looks_like_container(self, int column) noexcept
    cdef int check_readable(self, PGresult* result) except -1
    cdef int gather(self, PGresult* result) except -1
    cdef int add_rows(self, PGresult* result, list rows, into) except -1
    cdef object read(self, Want want, into)
    cdef Result result_of(self, PGresult* answer, into)
    cdef Py_ssize_t take_rows(self, bint utf8, list rows) except -1
    cdef bytes take_bytes(self)
    cdef void drop_arrived(self) noexcept


cdef class Exchange(Answers):
    cdef ExchangeState state
    cdef Outcome outcome
    cdef Exchange next  # the next exchange on its wire
    cdef bint shares_sync  # it shares the next exchange's Sync, so an error in it skips that one too
    cdef bint is_call  # it runs a caller's request, and not only commands of ours
    cdef Buffer commands
    cdef Py_ssize_t count  # the number of commands
    cdef Columns promised  # the only columns that the server can answer MAIN with, if they are known
    cdef long long copied_lines  # the lines received so far, if the current command is a COPY to the client
    cdef bint is_copy_exact  # the COPY has no header or the like, so it sends exactly one line for each row
    cdef bint has_tag  # the current command's tag has come with its last rows
    cdef Py_ssize_t position  # of the command that is being answered
    cdef int answered_roles  # a bit for each role that has had an answer
    cdef int tags  # the SAID_* bits of the command tags that have come
    cdef int own_tail  # how many statements of ours a script ends with
    cdef PGresult* held_back[4]  # the script's latest results, newest first; they may answer those statements
    cdef PGresult* error  # the first error
    cdef Role failed_role
    cdef Py_ssize_t failed_position
    cdef bytes own_text  # what was sent in front of the caller's own SQL, in the same string; its sender sets it

    cdef int move(self, ExchangeState to) except -1
    cdef int add(self, Role role, Probe probe, Action action, Verb verb) except -1
    cdef Command* command(self) noexcept
    cdef Role role(self) noexcept
    cdef bint is_done(self) noexcept
    cdef bint is_ready(self) noexcept
    cdef bint has_started(self) noexcept
    cdef bint was_interrupted(self) except -1
    cdef bint rolled_back(self) noexcept
    cdef bint deallocated_all(self) noexcept
    cdef bint failed(self) noexcept
    cdef bint cleaning_failed(self) noexcept
    cdef int accept(self, PGresult* result) except -1
    cdef int accept_rows(self, PGresult* rows) except -1
    cdef int begin_copy(self, bint outwards) except -1
    cdef void refuse(self, PGresult* error) noexcept
    cdef void note_farewell(self, bint reached) noexcept
    cdef int finish(self, bint utf8) except -1
    cdef int finished(self) except -1
    cdef void distrust(self, Status status) noexcept
    cdef void disown(self) noexcept
    cdef void forgive(self) noexcept
    cdef str sqlstate(self)
    cdef str error_message(self)
    cdef str error_source(self)
    cdef bint failed_inside_function(self) except -1
    cdef bint was_refused_types(self) except -1
    cdef object exception(self, bint is_callers=*)


@cython.final
cdef class Notifications(Awaited):
    cdef object received


cdef class Sender(Channel):
    cdef PGconn* conn
    cdef Exchange head, tail  # the oldest and the newest of those that await answers; only the tail is ever being built
    cdef Py_ssize_t calls  # how many of them are a caller's
    cdef Py_ssize_t unsent
    cdef double opened_at  # when `head` was opened, if no answer was due then; else 0
    cdef bint owes_sync
    cdef public bint spaces_names  # see `queue_spacer`
    cdef bint carried_huge
    # The parameters of one run, as libpq takes them
    cdef void* loaded  # the Params that were loaded last; only compared, never followed
    cdef Buffer arrays
    cdef int width
    cdef const char** values
    cdef Oid* types
    cdef int* lengths
    cdef int* formats

    cdef int open(self, Exchange exchange) except -1
    cdef void drop_head(self) noexcept
    cdef int queued(self, int accepted, Py_ssize_t size) except -1
    cdef int note_run(self, Role role, Probe probe, Verb verb, bint gives_rows) except -1
    cdef bint load(self, Params params, Py_ssize_t row) except -1
    cdef bytes loaded_types(self)
    cdef int queue_sql(self, bytes sql, Role role, Probe probe=*) except -1
    cdef int queue_own(self, bytes name, bytes sql, Role role, Probe probe=*) except -1
    cdef int queue_loaded_own(self, bytes name, bytes sql, Role role, Probe probe=*) except -1
    cdef int queue_spacer(self, Role role) except -1
    cdef int queue_parse(self, bytes name, bytes sql, Role role) except -1
    cdef int queue_loaded_parse(self, bytes name, bytes sql, Role role) except -1
    cdef int queue_typed_parse(self, bytes name, bytes sql, bytes types, Role role) except -1
    cdef int queue_with_value(self, bytes name, bytes sql, const char* value, Role role, Probe probe) except -1
    cdef int queue_statement(self, bytes name, Statement statement, bint binary) except -1
    cdef int queue_describe(self, bytes name, Role role) except -1
    cdef int queue_close(self, bytes name) except -1
    cdef int seal(self) except -1
    cdef void take_back_sync(self) noexcept
    cdef int seal_without_sync(self) except -1
    cdef void write_with_next(self) noexcept
    cdef int send_script(self, Exchange exchange, list in_front, Statement script, tuple behind) except -1
    cdef int put_copy_data(self, const char* data, int size) except -1
    cdef int end_copy(self, Exchange exchange, bytes failure) except -1
    cdef bint queue_sync(self) noexcept nogil
    cdef int flush(self) except -1


@cython.final
cdef class Wire(Sender):
    cdef WireState state
    cdef str cause, sqlstate  # why it is no longer ready
    cdef Status status  # as the server reported it, when no answer was last due
    cdef unsigned long settlings  # how many times the last answer that was due has come
    cdef unsigned long transactions_ended  # grows whenever the server reports that no transaction is open
    cdef double answered_at  # when the latest call was answered
    cdef double round_trip  # the shortest that an exchange has taken
    cdef double abandoned_at
    cdef int open_cancels  # cancel requests that may yet arrive
    cdef public bint is_watched  # the server ends a statement whose client has hung up
    cdef bint has_hung_up
    cdef bint mid_command
    cdef list unconfirmed  # exchanges that have all their answers, and await the Sync that they share
    cdef bint is_aborted  # there has been an error since the last Sync
    cdef readonly bint is_out_of_step
    cdef int utf8
    cdef list notices
    cdef public object on_notice
    cdef Notifications notifications

    cdef int move(self, WireState to) except -1
    cdef bint is_lost(self) noexcept
    cdef bint is_ready(self) noexcept
    cdef bint is_settled(self) noexcept
    cdef bint is_running(self) noexcept
    cdef bint speaks_utf8(self) noexcept
    cdef const char* reported(self, const char* name) noexcept
    cpdef int backend_pid(self) noexcept
    cpdef int server_version(self) noexcept
    cdef int abandon(self, str why) except -1
    cdef bint may_be_kept(self) noexcept
    cdef bint is_half_sent(self) noexcept
    cdef int resume(self) except -1
    cdef int advance(self, Awaited target) except -1
    cdef int deal(self, Exchange head, PGresult* result) except -1
    cdef int note_error(self, Exchange head, PGresult* error) except -1
    cdef bint read_copy(self, Exchange head) except -1
    cdef int fall_out_of_step(self, str how) except -1
    cdef int distrust(self) except -1
    cdef int confirm(self) except -1
    cdef int finish(self, Exchange head) except -1
    cdef int conclude(self, Exchange exchange) except -1
    cdef int collect_notifications(self) except -1
    cdef int drop_notifications(self) except -1
    cdef int read(self, Awaited target) except -1
    cdef bint has_arrived(self, Awaited target) except -1
    cdef int take_in(self) except -1
    cdef int look(self) except -1
    cdef list take_notices(self)
    cdef object wait(self, Awaited target, double deadline, loop)
    cdef object settle(self, double deadline, loop)
    cdef object answer_of(self, Exchange exchange, double deadline)


cdef Result no_rows()
cdef int log_notices(list notices) except -1
cdef bint can_close_statements() noexcept
cdef int check_ascii(bint is_ascii) except -1
