cimport cython

cdef enum StatementKind:
    QUERY  # SELECT and DML: the only kind that is cached, and one that cannot leave a transaction open
    COMMIT
    CONTROL  # the rest of transaction control
    RETURNS_ROWS  # it may return rows, and may run code that its text does not show
    UTILITY

cdef enum Verb:  # the first word of a statement, or of the command tag that the server answers with
    NO_VERB  # of an empty statement
    UNLISTED  # any other word; the statement's command tag may begin with a different one
    SELECT_VERB, FETCH_VERB, INSERT_VERB, UPDATE_VERB, DELETE_VERB, MERGE_VERB
    WITH_VERB, COMMIT_VERB, ROLLBACK_VERB, COPY_VERB, SHOW_VERB
    FIRST_PLAIN_VERB  # from here on, one for each word that needs no rule of its own


@cython.final
cdef class Statement:
    cdef readonly str text
    cdef str shown
    cdef bytes sql
    cdef bytes label  # a SQL comment with as much of the text as pg_stat_activity shows by default
    cdef StatementKind kind  # of the first statement
    cdef Verb verb  # of the first statement
    cdef bint gives_rows  # it has no INTO, so it returns rows if it turns out to be a SELECT
    cdef bint is_rowless  # a write without RETURNING
    cdef tuple names  # of the placeholders, in the order of their numbers; None unless they were written as $name
    cdef Statement numbered  # this statement with $1, $2 in place of $name; made on first use
    cdef list ends  # the offset of each statement's end
    cdef readonly int params  # the highest placeholder, or -1 if that depends on a server setting
    # For each placeholder, counted from 0: the OID of the built-in type that every use of it is cast to. The value is 0
    # if it is never cast, and -1 if it is cast in any other way.
    cdef dict casts
    cdef bint ascii
    cdef readonly bint is_script
    cdef bint sets  # it is a SET or a RESET, or has one
    cdef readonly bint controls_transaction
    cdef bint may_reset  # it may reset a setting to the value that the backend started with
    cdef bint ends_transaction  # its last statement ends a transaction, and begins no other
    cdef bint stands_alone  # it may refuse to run inside a transaction block, or commit by itself
    cdef readonly bint writes
    cdef bint assigns  # it assigns to a column, where the server casts any type to text implicitly
    cdef bint concatenates  # it has ||, which also casts any type to text implicitly
    cdef bint locks
    cdef bint scans  # it may read a table
    cdef bint calls  # it may call a user-defined function
    cdef bint prepares  # it is a PREPARE, or a DO that may hold one
    cdef readonly bint runs_code  # it may run a function: it is more than a SET, a SHOW, a BEGIN or the like
    cdef bint is_unseen  # it is no query, and leaves nothing on a session beyond its transaction, as a SAVEPOINT does
    cdef str held_cursor  # the name of the cursor that it declares, if that outlives its transaction
    cdef Statement core  # the query that decides its verdict, if that has another text; see cores.pxi
    cdef readonly bytes copies  # "stdin" or "stdout", for a COPY from or to the client
    cdef str copy_encoding  # the COPY's ENCODING option, unless that is UTF-8
    cdef bint changes_session  # may change the encoding, or drop prepared statements
    cdef bint sets_planning  # it probably changes a setting that shapes plans; see SHAPES_PLANS
    cdef bint in_conflict_target  # the scan is between ON CONFLICT and DO
    cdef bint sets_path  # it probably sets search_path; this only picks the facts that later statements are judged by
    cdef bint has_literal, has_naming_type
    cdef readonly bint can_be_guarded  # it is one query, and `mentions` lists its names reliably
    cdef str why_not_guarded
    cdef readonly str why_not_kept  # why it may not stay prepared, as when its parse evaluates 'now'; or None

    cdef int scan(self) except -1
    cdef int note_copy_encoding(self, const char* at) except -1
    cdef const char* scan_placeholder(self, const char* at, bint in_cast) except NULL
    cdef int note_first_word(self, bytes word, bytes following) except -1
    cdef int note_word(self, bytes first, bytes previous, bytes word, char following) except -1
    cdef int note_literal(self, bytes literal) except -1
    cdef Py_ssize_t weight(self) noexcept
    cdef bint may_commit(self, bint autocommit) noexcept
    cdef bint leaves_one_open(self, bint found_one) noexcept
    cdef bint uses_once(self, int position) except -1
    cdef int check_row(self, row) except -1
    cdef Statement for_mapping(self)
    cdef Statement with_numbers(self)
    cdef tuple values_in(self, mapping)
    cdef str with_literals(self, list literals)


cdef Statement new_statement(str text, bytes sql)
cpdef Statement statement_for(text)
cdef bint may_name_a_time(row) except -1
cdef Verb verb_of(const char* text) noexcept
cdef bint answers(Verb tag, Verb statement) noexcept
