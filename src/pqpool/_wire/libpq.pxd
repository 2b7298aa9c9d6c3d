# The part of libpq that pqpool calls.

from pqpool._wire.handles cimport Oid, PGconn, PGresult

cdef extern from "_wire/libpq.h" nogil:
    ctypedef struct PGcancel
    ctypedef struct PGcancelConn

    ctypedef struct PGnotify:
        char* relname
        int be_pid
        char* extra

    ctypedef struct PQconninfoOption:
        char* keyword
        char* val

    ctypedef enum PGVerbosity:
        PQERRORS_DEFAULT, PQERRORS_VERBOSE

    ctypedef enum PGContextVisibility:
        PQSHOW_CONTEXT_ERRORS

    enum:
        CONNECTION_BAD
        PGRES_POLLING_FAILED, PGRES_POLLING_READING, PGRES_POLLING_WRITING, PGRES_POLLING_OK
        PQTRANS_IDLE, PQTRANS_INTRANS, PQTRANS_INERROR
        PGRES_EMPTY_QUERY, PGRES_COMMAND_OK, PGRES_TUPLES_OK
        PGRES_COPY_OUT, PGRES_COPY_IN, PGRES_COPY_BOTH, PGRES_FATAL_ERROR, PGRES_SINGLE_TUPLE
        PGRES_PIPELINE_SYNC, PGRES_PIPELINE_ABORTED, PGRES_TUPLES_CHUNK
        PG_DIAG_SEVERITY, PG_DIAG_SEVERITY_NONLOCALIZED, PG_DIAG_SQLSTATE, PG_DIAG_MESSAGE_PRIMARY
        PG_DIAG_MESSAGE_DETAIL, PG_DIAG_MESSAGE_HINT, PG_DIAG_STATEMENT_POSITION, PG_DIAG_CONTEXT
        PG_DIAG_SCHEMA_NAME, PG_DIAG_TABLE_NAME, PG_DIAG_COLUMN_NAME, PG_DIAG_DATATYPE_NAME
        PG_DIAG_CONSTRAINT_NAME, PG_DIAG_INTERNAL_POSITION, PG_DIAG_INTERNAL_QUERY
        PG_DIAG_SOURCE_FILE, PG_DIAG_SOURCE_LINE, PG_DIAG_SOURCE_FUNCTION
        PQ_CANCEL_POLLS, PQ_CLOSES_STATEMENTS, PQ_SYNC_WRITES

    ctypedef void (*PQnoticeReceiver)(void* arg, const PGresult* notice) noexcept

    int PQlibVersion()
    void PQfreemem(void* memory)
    PQconninfoOption* PQconninfoParse(const char* conninfo, char** message)
    PQconninfoOption* PQconninfo(PGconn* conn)
    void PQconninfoFree(PQconninfoOption* options)

    PGconn* PQconnectStart(const char* conninfo)
    int PQconnectPoll(PGconn* conn)
    void PQfinish(PGconn* conn)
    int PQsetnonblocking(PGconn* conn, int on)
    int PQsetErrorVerbosity(PGconn* conn, PGVerbosity verbosity)
    PQnoticeReceiver PQsetNoticeReceiver(PGconn* conn, PQnoticeReceiver receiver, void* arg)

    int PQstatus(const PGconn* conn)
    int PQtransactionStatus(const PGconn* conn)
    const char* PQparameterStatus(const PGconn* conn, const char* name)
    char* PQerrorMessage(const PGconn* conn)
    int PQsocket(const PGconn* conn)
    int PQbackendPID(const PGconn* conn)
    int PQserverVersion(const PGconn* conn)
    int PQclientEncoding(const PGconn* conn)
    int PQsslInUse(PGconn* conn)
    int PQconnectionNeedsPassword(const PGconn* conn)

    int PQenterPipelineMode(PGconn* conn)
    int PQexitPipelineMode(PGconn* conn)
    int PQsendQuery(PGconn* conn, const char* sql)
    int PQsendQueryParams(PGconn* conn, const char* sql, int count, const Oid* types,
                          const char** values, const int* lengths, const int* formats, int binary)
    int PQsendPrepare(PGconn* conn, const char* name, const char* sql, int count, const Oid* types)
    int PQsendQueryPrepared(PGconn* conn, const char* name, int count,
                            const char** values, const int* lengths, const int* formats, int binary)
    int PQsendDescribePrepared(PGconn* conn, const char* name)
    int pq_queue_close(PGconn* conn, const char* name)
    int pq_queue_sync(PGconn* conn)
    int pq_stream_rows(PGconn* conn)
    int PQsetvalue(PGresult* result, int row, int column, char* value, int length)
    int PQflush(PGconn* conn)
    int PQconsumeInput(PGconn* conn)
    int PQisBusy(PGconn* conn)
    PGresult* PQgetResult(PGconn* conn)
    PGnotify* PQnotifies(PGconn* conn)
    int PQputCopyData(PGconn* conn, const char* data, int size)
    int PQputCopyEnd(PGconn* conn, const char* failure)
    int PQgetCopyData(PGconn* conn, char** data, int nonblocking)

    void PQclear(PGresult* result)
    int PQresultStatus(const PGresult* result)
    char* PQresultVerboseErrorMessage(const PGresult* result, PGVerbosity verbosity, PGContextVisibility context)
    char* PQresultErrorField(const PGresult* result, int field)
    char* PQresultErrorMessage(const PGresult* result)
    size_t PQresultMemorySize(const PGresult* result)
    char* PQcmdStatus(PGresult* result)
    char* PQcmdTuples(PGresult* result)
    int PQntuples(const PGresult* result)
    int PQnparams(const PGresult* result)
    Oid PQparamtype(const PGresult* result, int position)
    int PQnfields(const PGresult* result)
    char* PQfname(const PGresult* result, int column)
    Oid PQftype(const PGresult* result, int column)
    int PQfmod(const PGresult* result, int column)
    int PQfsize(const PGresult* result, int column)
    int PQfformat(const PGresult* result, int column)
    char* PQgetvalue(const PGresult* result, int row, int column)
    int PQgetlength(const PGresult* result, int row, int column)
    int PQgetisnull(const PGresult* result, int row, int column)

    PGcancel* PQgetCancel(PGconn* conn)
    int PQcancel(PGcancel* cancel, char* message, int size)
    void PQfreeCancel(PGcancel* cancel)
    PGcancelConn* PQcancelCreate(PGconn* conn)
    int PQcancelStart(PGcancelConn* cancel)
    int PQcancelPoll(PGcancelConn* cancel)
    int PQcancelSocket(const PGcancelConn* cancel)
    void PQcancelFinish(PGcancelConn* cancel)
