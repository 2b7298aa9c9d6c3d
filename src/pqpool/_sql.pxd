cimport cython

cdef enum StatementKind:
    QUERY  # SELECT and DML: the only kind that is cached, and one that cannot leave a transaction open
    COMMIT
    CONTROL  # the rest of transaction control
    RUNS_CODE  # may return rows, create temporary tables or PREPARE
    UTILITY

cdef enum:
    LONGEST_CACHED_SQL = 65536


@cython.final
cdef class Statement:
    cdef str text, shown
    cdef bytes sql
    cdef StatementKind kind  # of the first statement
    cdef list ends  # the offset of each statement's end
    cdef readonly int params  # the highest placeholder, or -1 if that depends on a server setting
    cdef set uncast  # the placeholders, from 0, whose type is not fixed by a cast
    cdef bint ascii
    cdef bint is_script
    cdef readonly bint controls_transaction
    cdef bint writes
    cdef bint locks
    cdef bint calls  # may run someone's function
    cdef bint prepares
    cdef frozenset prepared_names
    cdef bint changes_schema
    cdef bytes copies  # "stdin" or "stdout", for a COPY from or to the client
    cdef str copy_encoding  # the COPY's own, unless that is UTF-8
    cdef bint changes_session  # may change how later statements must be sent or read
    cdef bint has_dates  # a literal that the session's zone or styles may have shaped
    cdef bint has_cast
    cdef bint reusable  # among other things, it names no type that could be dropped and made again
    cdef int times_stale

    cdef int scan(self) except -1
    cdef int note_copy_encoding(self, const char* at) except -1
    cdef const char* scan_placeholder(self, const char* at) except NULL
    cdef int note_first_word(self, bytes word, bytes following) except -1
    cdef int note_word(self, bytes first, bytes previous, bytes word, char following) except -1
    cdef int note_literal(self, bytes literal) except -1
    cdef bint may_commit(self, bint autocommit) noexcept
    cdef void note_stale(self) noexcept
    cdef int check_row(self, row) except -1


cpdef Statement statement_for(text)
