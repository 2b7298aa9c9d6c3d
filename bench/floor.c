/* The floor: one prepared query, on a bare libpq connection with no pool and no Python.
 * Usage: floor CONNINFO SECONDS   Prints the CPU seconds used, then each latency in seconds. */
#include <libpq-fe.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define MOST 2000000

static PGconn *conn;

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

int main(int argc, char **argv) {
    static double latencies[MOST];
    int count = 0, length = 4, binary = 1;
    conn = PQconnectdb(argv[1]);
    require(PQstatus(conn) == CONNECTION_OK);
    PQclear(PQprepare(conn, "query", "select $1::int", 0, NULL));

    double cpu = seconds(CLOCK_PROCESS_CPUTIME_ID), until = seconds(CLOCK_MONOTONIC) + atof(argv[2]), started;
    for (; (started = seconds(CLOCK_MONOTONIC)) < until && count < MOST; count++) {
        const char *value = (const char *)&count;
        PGresult *result = PQexecPrepared(conn, "query", 1, &value, &length, &binary, 1);
        require(PQntuples(result) == 1 && memcmp(PQgetvalue(result, 0, 0), value, 4) == 0);
        PQclear(result);
        latencies[count] = seconds(CLOCK_MONOTONIC) - started;
    }
    printf("%.9f\n", seconds(CLOCK_PROCESS_CPUTIME_ID) - cpu);
    for (int i = 0; i < count; i++) printf("%.9f\n", latencies[i]);
    PQfinish(conn);
}
