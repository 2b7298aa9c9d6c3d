"""Each shared read gets its own answer, through migrations, timeouts, cancellations and lost connections."""

import asyncio
import collections
import contextlib
import random
import threading
import time

import uvloop

import pqpool
from pqpool import errors
from tests.support.helpers import borrow_all, in_background, terminate_all

# Each statement gives its parameter back, and how far the counter has got.
STRESSED = [
    "select $1::int, (select n from counter)",
    "select id, n from t, counter where note = 'note-' || $1::int",
    "select 100 * id / (id - 13) * 0 + id, n from t, counter where id = $1",
    "select id + (select count(*) from locked), n from t, counter where id = $1",
    "select $1::int + 0 * count(*), max(n) from counter, generate_series(1, case $1::int when 7 then 40000 else 1 end)",
]
CHANGES = [
    "analyze t",
    "alter table t alter id type bigint",
    "alter table t alter id type int",
    "alter table t enable row level security",
    "alter table t disable row level security",
    "create index i on t (id) where mark()",
    "drop index if exists i",
    "begin; lock table locked; select pg_sleep(0.03); commit",
]


class Stress:
    def __init__(self, pool):
        self.pool = pool
        self.committed = 0
        self.outcomes = collections.deque()
        self.stop = threading.Event()

    @contextlib.contextmanager
    def read(self, rng):
        sql, number, committed = rng.choice(STRESSED), rng.randrange(100), self.committed
        timeout, rows = rng.choice([None] * 30 + [0.0005, 0.02]), []
        try:
            yield sql, [number], timeout, rows
            assert rows[0][0] == number and rows[0][1] >= committed
            self.outcomes.append("answered")
        except errors.DivisionByZero:
            assert (sql, number) == (STRESSED[2], 13)
            self.outcomes.append("failed")
        except pqpool.QueryTimeout:
            assert timeout is not None
            self.outcomes.append("timed out")
        except pqpool.PoolTimeout:  # what is left of its timeout bounds the wait for a second connection
            assert timeout is not None
        except asyncio.TimeoutError:
            self.outcomes.append("cancelled")
        except pqpool.ConnectionLost:  # for the moment, it was not known to be inert
            self.outcomes.append("lost")

    def thread(self, rng):
        while not self.stop.is_set():
            with self.read(rng) as (sql, params, timeout, rows):
                rows += self.pool.query(sql, params, timeout=timeout)

    async def task(self, rng):
        while not self.stop.is_set():
            with self.read(rng) as (sql, params, timeout, rows):
                call = self.pool.aio.query(sql, params, timeout=timeout)
                rows += await (asyncio.wait_for(call, rng.random() / 500) if rng.random() < 0.03 else call)

    def loop(self, new_loop, seed):
        async def tasks():
            await asyncio.gather(*[self.task(random.Random(seed + n)) for n in range(10)])

        with contextlib.closing(new_loop()) as loop:
            loop.run_until_complete(tasks())

    def borrower(self):
        while not self.stop.wait(0.005):
            with contextlib.suppress(pqpool.ConnectionLost), self.pool.connection() as conn:
                assert not conn.query_value("select current_setting('app.mark', true)", cache=False)
                conn.execute("set app.mark = 'left'; set search_path = nowhere")


def test_each_answer_is_its_callers_own_whatever_happens(admin, server):
    admin.execute("""create table counter as select 0 n; create function mark() returns bool language plpgsql
        immutable as $$ begin perform set_config('app.mark', 'left', false); return true; end $$""")
    rng = random.Random(0)
    with pqpool.Pool.create(server, size=4, wait=30, warn_wait=None, warn_hold=None) as pool:
        stress = Stress(pool)
        workers = [in_background(stress.thread, random.Random(n)) for n in range(8)]
        workers += [in_background(stress.borrower)]
        for n, new_loop in enumerate([asyncio.new_event_loop, uvloop.new_event_loop], 1):
            workers.append(in_background(stress.loop, new_loop, 100 * n))
        try:
            for step in range(120):
                time.sleep(0.03)
                stress.committed = admin.query_value("update counter set n = n + 1 returning n")
                if step % 20 == 10:
                    terminate_all(admin)
                elif step % 3 == 0:
                    with contextlib.suppress(errors.DuplicateTable):
                        admin.execute(rng.choice(CHANGES))
        finally:
            stress.stop.set()
            for worker in workers:
                worker.result()
        assert {"answered", "failed", "timed out", "cancelled"} <= set(stress.outcomes)
        assert len(borrow_all(pool)) == 4
