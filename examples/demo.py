"""Bank transfers through a pool. With $DSN it uses that server and leaves nothing there; else a throwaway one."""

import contextlib
import os
import random
import secrets
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pqpool
from pqpool.testing import temporary_server

ACCOUNTS, TELLERS, TRANSFERS = 100, 16, 4000


def transfers(pool: pqpool.Pool, table: str) -> None:
    def transfer(_: int) -> None:
        amount = random.randint(-50, 50)
        # In the order of their ids, so that two transfers cannot deadlock.
        one, other = sorted(random.sample(range(ACCOUNTS), 2))
        with pool.transaction() as conn:
            conn.execute(f"update {table} set balance = balance - $1 where id = $2", [amount, one])
            conn.execute(f"update {table} set balance = balance + $1 where id = $2", [amount, other])

    pool.execute_many(f"insert into {table} values ($1, 1000)", [[number] for number in range(ACCOUNTS)])
    before, started = pool.query_value(f"select sum(balance) from {table}"), time.perf_counter()
    with ThreadPoolExecutor(TELLERS) as tellers:
        list(tellers.map(transfer, range(TRANSFERS)))
    took, after = time.perf_counter() - started, pool.query_value(f"select sum(balance) from {table}")
    print(f"{TRANSFERS} transfers by {TELLERS} threads in {took:.2f} s. Money before: {before}, after: {after}.")
    assert before == after


def clean_lend(pool: pqpool.Pool) -> None:
    session = """select pg_backend_pid() as backend, current_setting('app.tenant', true) as tenant,
        to_regclass('pg_temp.scratch') is not null as temp_table,
        (select count(*) from pg_locks where locktype = 'advisory' and pid = pg_backend_pid()) as locks"""
    with pool.transaction() as conn:
        conn.execute("set app.tenant = 'acme'; create temp table scratch ()")
        conn.execute("select pg_advisory_lock($1)", [secrets.randbits(62)])
        print("\nOne borrower leaves:", conn.query_one(session, into=dict))
    print("The next one finds: ", pool.query_one(session, into=dict))


def latency(pool: pqpool.Pool) -> None:
    times, until = [], time.perf_counter() + 1
    while (started := time.perf_counter()) < until or len(times) < 2:
        pool.query_value("select $1::int", [1])
        times.append((time.perf_counter() - started) * 1e6)
    median, p99 = statistics.median(times), statistics.quantiles(times, n=100)[-1]
    print(f"\nBorrow, query, give back and clean: median {median:.0f} µs, p99 {p99:.0f} µs.")


def main() -> None:
    dsn = os.environ.get("DSN")
    with contextlib.nullcontext(dsn) if dsn else temporary_server() as conninfo:
        with pqpool.Pool.create(conninfo, size=8, wait=60, warn_wait=None, warn_hold=None) as pool:
            table = f"pqpool_demo_{secrets.token_hex(4)}"
            try:
                pool.execute(f"create table {table} (id int primary key, balance int not null)")
                transfers(pool, table)
            finally:
                pool.execute(f"drop table if exists {table}")
            clean_lend(pool)
            latency(pool)
            print(f"\n{pool.stats()}")


if __name__ == "__main__":
    try:
        main()
    except pqpool.Error as error:
        sys.exit(f"{type(error).__name__}: {error}")
