/* libpq, with one spelling for the calls that arrived in version 17. */
#include <libpq-fe.h>
#include <stdio.h>

#ifndef LIBPQ_HAS_PIPELINING
#error "pqpool needs libpq 14 or later"
#endif

#ifdef LIBPQ_HAS_SEND_PIPELINE_SYNC
#define PQ_SYNC_WRITES 0
#define pq_queue_sync PQsendPipelineSync
#else
#define PQ_SYNC_WRITES 1
#define pq_queue_sync PQpipelineSync
#endif

#ifdef LIBPQ_HAS_CHUNK_MODE
#define pq_stream_rows(conn) PQsetChunkedRowsMode(conn, 32)
#else
#define pq_stream_rows PQsetSingleRowMode
#define PGRES_TUPLES_CHUNK (-1)
#endif

#ifdef LIBPQ_HAS_CLOSE_PREPARED
#define PQ_CLOSES_STATEMENTS 1
#define pq_queue_close PQsendClosePrepared
#else
#define PQ_CLOSES_STATEMENTS 0
static int
pq_queue_close(PGconn *conn, const char *name)
{
    char sql[80];
    snprintf(sql, sizeof sql, "deallocate %s", name);
    return PQsendQueryParams(conn, sql, 0, NULL, NULL, NULL, NULL, 0);
}
#endif

#ifdef LIBPQ_HAS_ASYNC_CANCEL
#define PQ_CANCEL_POLLS 1
#else
#define PQ_CANCEL_POLLS 0
typedef void PGcancelConn;
#define PQcancelCreate(conn) NULL
#define PQcancelStart(cancel) 0
#define PQcancelPoll(cancel) PGRES_POLLING_FAILED
#define PQcancelSocket(cancel) (-1)
#define PQcancelFinish(cancel) ((void)0)
#endif
