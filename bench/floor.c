/* The floor: pqpool's exchange for one query, on a bare libpq connection with no pool and no Python.
 * Usage: floor CONNINFO SECONDS RESET_STEP...   Prints the CPU seconds used, then each latency in seconds. */
#include <libpq-fe.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#ifndef LIBPQ_HAS_SEND_PIPELINE_SYNC
#define PQsendPipelineSync PQpipelineSync
#endif
#define MOST 2000000

static PGconn *conn;
static int syncs, answer;
static const char *fences[] = {"f0", "f1"}, *unfences[] = {"u0", "u1"};

static double seconds(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static void require(int condition) {
    if (!condition) {
        fprintf(stderr, "floor failed: %s\n", PQerrorMessage(conn));
        exit(1);
    }
}

/* Reads what has come, until only `keep` Syncs are unanswered. */
static void receive(int keep) {
    require(PQconsumeInput(conn));
    while (syncs > keep && !PQisBusy(conn)) {
        PGresult *result = PQgetResult(conn);
        if (result == NULL) continue;
        require(PQresultStatus(result) != PGRES_FATAL_ERROR);
        syncs -= PQresultStatus(result) == PGRES_PIPELINE_SYNC;
        if (PQnfields(result) == 1) memcpy(&answer, PQgetvalue(result, 0, 0), 4);
        PQclear(result);
    }
}

static void run(const char *name) { PQsendQueryPrepared(conn, name, 0, NULL, NULL, NULL, 0); }

int main(int argc, char **argv) {
    static double latencies[MOST];
    int count = 0, fence = 0, length = 4, binary = 1;
    conn = PQconnectdb(argv[1]);
    require(PQstatus(conn) == CONNECTION_OK);
    for (int i = 3; i < argc; i++) PQclear(PQprepare(conn, argv[i], argv[i], 0, NULL));
    PQclear(PQprepare(conn, "query", "select $1::int", 0, NULL));
    PQclear(PQprepare(conn, "commit", "commit", 0, NULL));
    PQclear(PQprepare(conn, "u0", "deallocate f0", 0, NULL));
    PQclear(PQprepare(conn, "u1", "deallocate f1", 0, NULL));
    PQclear(PQprepare(conn, "f0", "", 0, NULL));
    PQsetnonblocking(conn, 1);
    PQenterPipelineMode(conn);

    double cpu = seconds(CLOCK_PROCESS_CPUTIME_ID), until = seconds(CLOCK_MONOTONIC) + atof(argv[2]), started;
    for (; (started = seconds(CLOCK_MONOTONIC)) < until && count < MOST; count++) {
        const char *value = (const char *)&count;
        receive(0);
        PQsendDescribePrepared(conn, fences[fence]);
        PQsendQueryPrepared(conn, "query", 1, &value, &length, &binary, 1);
        PQsendPipelineSync(conn);
        for (int i = 3; i < argc; i++) run(argv[i]);
        run(unfences[fence]);
        run("commit");
        PQsendPrepare(conn, fences[fence ^= 1], "", 0, NULL);
        PQsendPipelineSync(conn);
        PQflush(conn);
        for (syncs += 2; syncs > 1; receive(1)) poll(&(struct pollfd){PQsocket(conn), POLLIN, 0}, 1, -1);
        require(answer == count);
        latencies[count] = seconds(CLOCK_MONOTONIC) - started;
    }
    printf("%.9f\n", seconds(CLOCK_PROCESS_CPUTIME_ID) - cpu);
    for (int i = 0; i < count; i++) printf("%.9f\n", latencies[i]);
    PQfinish(conn);
}
