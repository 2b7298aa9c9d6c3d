"""A primary with standbys, and reads that are worth moving."""

import contextlib
from typing import NamedTuple

import pqpool
from pqpool.testing import Server, temporary_server
from tests.support.helpers import eventually

SCHEMA = "create table counter (id int primary key, n int); insert into counter select generate_series(0, 3), 0"
COSTLY = "(select count(*) from generate_series(1, 15000)) > 0"
READ = f"select n from counter where id = $1 and {COSTLY}"
LOOKUP = "select n from counter where id = $1"
ADD = "update counter set n = n + 1 where id = $1 returning n"
RELOAD = "select pg_reload_conf()"


class Cluster(NamedTuple):
    primary: Server
    standbys: list[Server]


@contextlib.contextmanager
def cluster_of(count):
    with contextlib.ExitStack() as stack:
        primary = stack.enter_context(temporary_server({"wal_retrieve_retry_interval": "100ms"}))
        run(primary, SCHEMA)
        names = [{"cluster_name": f"standby{number}"} for number in range(count)]
        yield Cluster(primary, [stack.enter_context(temporary_server(it, standby_of=primary)) for it in names])


def run(server, *statements):
    with pqpool.connect(server) as conn:
        return [conn.execute(sql) for sql in statements][-1]


def configure(server, name, value):
    run(server, f"alter system set {name} = '{value}'", RELOAD)


def is_moved(pool, read):
    before = pool.stats().statements["standby"]
    read()
    return pool.stats().statements["standby"] > before


def until_moved(pool, read=None):
    eventually(lambda: is_moved(pool, read or (lambda: pool.query(READ, [0]))))
