"""A small job queue, whose jobs are done exactly once, through lost connections and restarts of the server.

    psql DATABASE_URL -f examples/jobs.sql
    DATABASE_URL=... python -m examples.jobs

Each job books a transfer. It is marked as done in the same transaction, so both are stored or neither is.
"""

import logging
import os
from dataclasses import dataclass
from decimal import Decimal

import pqpool

ENQUEUE = """with added as (insert into jobs (key, transfer) values ($key, $transfer) on conflict do nothing)
    select pg_notify('jobs', '')"""
TAKE = """update jobs set done = true
    where key = (select key from jobs where not done order by key for update skip locked limit 1) returning *"""
LOOK_AGAIN = 5.0  # seconds. No notification tells of a job that a dying worker has let go.


@dataclass
class Transfer:
    account: str
    amount: Decimal


def enqueue(pool: pqpool.Pool, key: str, transfer: Transfer) -> None:
    """After an error, call it again: the key keeps the job from being added twice."""
    pool.execute(ENQUEUE, {"key": key, "transfer": transfer})


def do_one(conn: pqpool.Connection) -> bool:
    if job := conn.query_one(TAKE):
        conn.execute("insert into ledger values ($key, $account, $amount)", {"key": job.key, **job.transfer})
    return job is not None


def work(pool: pqpool.Pool) -> None:
    """Until the pool is closed. Run as many as you like."""
    with pool.listen("jobs") as listener:
        while not listener.closed:
            try:
                while pool.transact(do_one):
                    pass
            except pqpool.OperationalError as error:  # the table tells whether it was done
                logging.warning("the queue is out of reach: %s", error)
            listener.get(LOOK_AGAIN)  # a notification and a gap both mean: look


if __name__ == "__main__":
    with pqpool.Pool.create(os.environ["DATABASE_URL"], size=1) as pool:
        enqueue(pool, "welcome-ada", Transfer("ada", Decimal(10)))
        work(pool)
