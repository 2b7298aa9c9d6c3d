"""Reads with two standbys, while another process writes 1,000 times a second."""

import contextlib
import subprocess
from dataclasses import replace

from bench.cache import Case, Tasks, has_its_keys
from bench.workloads import Workload
from pqpool.testing import _programs, temporary_server
from tests.support.helpers import eventually

KEYS, WRITES = 10_000, 1000
REPORT = "select $1::int, sum(amount) from sales where id between $1 and $1 + 6000"  # it takes about 1 ms
LOOKUP = "select id, amount from sales where id = $1"


def data():
    yield f"""create table sales (id int primary key, amount numeric); create table clicks (at timestamptz);
        insert into sales select n, n / 4.0 from generate_series(0, {2 * KEYS}) n"""


class Alone(Tasks):
    name = "pqpool, primary alone"

    def counts(self):
        return {"on_primary": 100}


class Routed(Tasks):
    name = "pqpool, two standbys"
    standbys, counted = (), (0, 0)

    async def open(self, url):
        await super().open(url, standbys=self.standbys)

    def counts(self):
        """Since the last round."""
        statements, (calls, moved) = self.pool.stats().statements, self.counted
        self.counted = statements["all"], statements["standby"]
        return {"on_primary": 100 - 100 * (statements["standby"] - moved) / (statements["all"] - calls)}


@contextlib.contextmanager
def replicated(server, backends):
    with contextlib.ExitStack() as stack:
        standbys = [stack.enter_context(temporary_server(standby_of=server)) for _ in range(2)]
        Routed.standbys = [f"{standby}?sslmode=disable" for standby in standbys]
        script = server.folder / "write.sql"
        script.write_text("insert into clicks values (now())")
        command = [_programs() / "pgbench", "-n", "-T3600", f"-R{WRITES}", "-Mprepared", "-f", script, server]
        stack.callback(stack.enter_context(subprocess.Popen(command, stdout=subprocess.DEVNULL)).kill)
        # The writes and their replication cost the primary the same whoever reads.
        others = "select pid from pg_stat_activity where application_name in ('pgbench', 'walreceiver')"
        eventually(lambda: len(backends.admin.query(others)) == 3)
        backends.helpers |= {pid for (pid,) in backends.admin.query(others)}
        yield


def reading(title, sql):
    return Workload(title, "read", 1, lambda n: (sql, [n * 7 % KEYS], None), has_its_keys, warm_up=500)


def compared(workload, **limits):
    return Case(workload, tuple((measure, Routed, Alone, limits[measure]) for measure in limits), beside=replicated)


REPORTS = reading("a read of 1 ms, beside 1,000 writes a second", REPORT)
LOOKUPS = reading("a lookup by key, beside those writes", LOOKUP)
RANGES = reading("a read of 0.1 ms, 32 callers", REPORT.replace("6000", "600"))
CASES = {
    "report": compared(REPORTS, on_primary=0.05, server=0.2, time=None),
    "reports": compared(replace(REPORTS, title="the same, 8 callers", callers=8), on_primary=0.05, server=0.2),
    "lookup": compared(LOOKUPS, median=1.05),
    "lookups": compared(replace(LOOKUPS, title="the same, 32 callers", callers=32), server=None, time=1.05),
    "ranges": compared(replace(RANGES, callers=32), on_primary=None, server=None, time=None),
}
