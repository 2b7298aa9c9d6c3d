"""An application's many statements and its transactions: what the statement cache costs or saves the server."""

import contextlib
import math
import random
from collections.abc import Callable
from dataclasses import dataclass, replace

import asyncpg

import pqpool
from bench import report
from bench.contenders import on_asyncpg, on_pqpool, on_psycopg
from bench.contenders.statements import AS_TENANT, TPCB
from bench.workloads import WORKLOADS, Workload
from pqpool._options import ConnectOptions

KEYS, TABLES, TENANTS, WIDE_TABLES = 1000, 20, 200, 12
WALLETS = f"""create table wallets (id int primary key, balance int); create table payments (wallet int, amount int);
    insert into wallets select generate_series(0, {KEYS - 1}), 0"""
FEED_ROWS, LARGE_ACCOUNTS = 300_000, 20
FEED = f"""create table feed as select n as id,
        case when n < 300 then 100 + n / 3 else n % {LARGE_ACCOUNTS} end account,
        case when n > {FEED_ROWS - 5} then 'pending' else 'done' end status, md5(n::text) body
        from generate_series(0, {FEED_ROWS - 1}) n;
    alter table feed add primary key (id); create index on feed (account);
    create index on feed (id) where status = 'pending'"""
ORDER = (
    "select balance from wallets where id = $1",
    "update wallets set balance = balance + 1 where id = $1",
    "insert into payments (wallet, amount) values ($1, 1)",
)


def table(name, width, rows=KEYS):
    columns = ", ".join(f"n{'::text' if column % 2 else ''} as c{column}" for column in range(1, width))
    return f"""create table {name} as select n as id, {columns} from generate_series(0, {rows - 1}) n;
        alter table {name} add primary key (id);"""


def data():
    yield from (table(f"t{n}", 30) for n in range(TABLES))
    yield from (table(f"wide{n}", 1000, 100) for n in range(WIDE_TABLES))
    yield from (f"create schema tenant{n}; {table(f'tenant{n}.orders', 12, 100)}" for n in range(TENANTS))
    yield f"""{table("secured", 80)} alter table secured enable row level security;
        create role role0; create role role1; grant select on secured to role0, role1;
        create policy even on secured to role0 using (id % 2 = 0);
        create policy odd on secured to role1 using (id % 2 = 1); {WALLETS}"""
    yield FEED


class Threads(on_pqpool.Ours):
    def read(self, given):
        sql, values, settings = given
        return self.pool.query(sql, values, settings=settings)

    def read_as(self, given):
        return self.pool.query(given[0], settings={"app.tenant": given[1], "role": "member"})

    def pay(self, key):
        with self.pool.transaction() as conn:
            conn.query_value(ORDER[0], [key])
            conn.execute(ORDER[1], [key])
            conn.execute(ORDER[2], [key])

    def repeatable_tpcb(self, values):
        while True:
            with (
                contextlib.suppress(pqpool.errors.SerializationFailure),
                self.pool.transaction(isolation="repeatable read") as conn,
            ):
                for sql, names in TPCB:
                    conn.query(sql, [values[name] for name in names])
                return


class Tasks(on_pqpool.OursAsync):
    async def read(self, given):
        sql, values, settings = given
        return await self.pool.query(sql, values, settings=settings)

    async def read_as(self, given):
        return await self.pool.query(given[0], settings={"app.tenant": given[1], "role": "member"})

    async def pay(self, key):
        async with self.pool.transaction() as conn:
            await conn.query_value(ORDER[0], [key])
            await conn.execute(ORDER[1], [key])
            await conn.execute(ORDER[2], [key])

    async def repeatable_reads(self, reads):
        async with self.pool.transaction(isolation="repeatable read") as conn:
            return [await conn.query(sql, values) for sql, values, _ in reads]

    async def repeatable_tpcb(self, values):
        while True:
            with contextlib.suppress(pqpool.errors.SerializationFailure):
                async with self.pool.transaction(isolation="repeatable read") as conn:
                    for sql, names in TPCB:
                        await conn.query(sql, [values[name] for name in names])
                    return


class CacheOff(Tasks):
    name = "pqpool, cache off"

    async def open(self, url):
        await super().open(url, statement_cache=0)


class Asyncpg(on_asyncpg.Asyncpg):
    async def read(self, given):
        sql, values, settings = given
        async with self.pool.acquire() as conn:
            for setting in (settings or {}).items():
                await conn.execute("select set_config($1, $2, false)", *setting)
            return await conn.fetch(sql, *values)

    async def read_as(self, given):
        async with self.pool.acquire() as conn:
            await conn.execute(AS_TENANT.format(False), given[1])
            return await conn.fetch(given[0])

    async def pay(self, key):
        async with self.pool.acquire() as conn, conn.transaction():
            await conn.fetchval(ORDER[0], key)
            await conn.execute(ORDER[1], key)
            await conn.execute(ORDER[2], key)

    async def repeatable_tpcb(self, values):
        while True:
            with contextlib.suppress(asyncpg.SerializationError):
                async with self.pool.acquire() as conn, conn.transaction(isolation="repeatable_read"):
                    for sql, names in TPCB:
                        await conn.fetch(sql, *[values[name] for name in names])
                    return


class AsyncpgAsLarge(Asyncpg):
    size = ConnectOptions({}).statement_cache
    name = f"asyncpg, cache of {size}"

    async def open(self, url):
        await super().open(url, statement_cache_size=self.size)


class Psycopg(on_psycopg.Psycopg):
    """By default it prepares a statement at its sixth use, and so comes to use generic plans."""

    name, autocommit, prepare = "psycopg_pool", True, None

    def read(self, given):
        with self.pool.connection() as conn:
            return conn.execute(on_psycopg.percent_style(given[0]), given[1], prepare=self.prepare).fetchall()


class PsycopgUnprepared(Psycopg):
    name, prepare = "psycopg_pool, not preparing", False


# Each of these gives the nth statement of its kind, the keys to read, and the call's settings.


def lookup(n, key, label="value"):
    first, second = 1 + n // TABLES % 29, 1 + n // TABLES // 29 % 29
    return f"select id, c{first}, c{second} as {label} from t{n % TABLES} where id = $1", [key], None


def join(n, key, label="value"):
    a, b, c = n % TABLES, (n + 1 + n // TABLES % 10) % TABLES, (n + 13) % TABLES
    tables = f"t{a} a join t{b} b on b.id = a.c2 join t{c} c on c.id = b.c4"
    return f"select a.id, a.c1, b.c3, c.c5 as {label} from {tables} where a.id = $1", [key], None


def in_list(n, key):
    keys = [(key + i) % KEYS for i in range(1 + n // TABLES)]
    places = ", ".join(f"${i + 1}" for i in range(len(keys)))
    return f"select id, c1 from t{n % TABLES} where id in ({places})", keys, None


def of_a_tenant(n, key):
    sql = f"select id, c{1 + n // TENANTS} from orders where id = $1"
    return sql, [key % 100], {"search_path": f"tenant{n % TENANTS}"}


def wide(n, key):
    return f"select id, c1, c999 from wide{n} where id = $1", [key % 100], None


def as_a_role(n):
    return "select * from secured where id = $1", [n % KEYS], {"role": f"role{n % 2}"}


def skewed(n):
    """One call in twenty has a rare value."""
    is_rare, key = n % 20 == 19, n * 7 % FEED_ROWS
    account = 100 + n % 100 if is_rare else n % LARGE_ACCOUNTS
    return [
        ("select id, body from feed where id = $1", [key], None),
        ("select account, body from feed where account = $1 order by id desc limit 20", [account], None),
        ("select status, body from feed where status = $1 limit 1", ["pending" if is_rare else "done"], None),
    ][n % 3]


def drawn(statement, count, weights=None):
    draws = random.Random(0).choices(range(count), weights, k=100_000)
    return lambda n: statement(draws[n % len(draws)], n % KEYS)


def thrice(statement):
    return lambda n: statement(n // 3, n % KEYS, f"value{n // 3}")


def has_its_keys(given, rows):
    return sorted(row[0] for row in rows) == sorted(given[1])


def all_paid(conn, count):
    found = conn.query_one("select (select count(*) from payments), (select sum(balance) from wallets)")
    conn.execute("truncate payments; update wallets set balance = 0")
    conn.execute("vacuum wallets")
    return found == (count, count)


def reading(title, argument, warm_up=3000):
    return Workload(title, "read", 1, argument, has_its_keys, warm_up=warm_up)


@dataclass(frozen=True)
class Case:
    workload: Workload
    # measure, ours, theirs, and the ratio to stay under (for a rate: to get over), if there is one
    targets: tuple
    extension: str = ""
    relative_to: str = ""  # the case of whose ratios the targets are shares
    network: str = "loopback"  # or "distant", where a round trip takes 1 ms; or "pooled", behind PgBouncer
    is_durable: bool = False  # with fsync on
    beside: Callable = lambda server, backends: contextlib.nullcontext()  # what runs meanwhile

    @property
    def title(self):
        return self.workload.title[0].upper() + self.workload.title[1:] + NETWORKS[self.network]

    def at_a_distance(self):
        times = tuple((*target[:3], None) for target in self.targets if target[0] == "time")
        return replace(self, targets=times, network="distant")

    @property
    def entrants(self):
        return list(dict.fromkeys(cls for _, ours, theirs, _ in self.targets for cls in (ours, theirs)))


NETWORKS = {"loopback": "", "distant": ", at 1 ms", "pooled": ", behind PgBouncer"}
NO_DEARER = (("server", Tasks, CacheOff, 1.15),)
AND_ASYNCPG = (*NO_DEARER, ("server", Tasks, Asyncpg, None))
NEAR_ASYNCPG = (("server", Tasks, Asyncpg, 1.2),)
NEAR_TPCB = (("rate", Tasks, Asyncpg, 0.9), ("rate", Threads, Asyncpg, 0.9))
BANK = replace(WORKLOADS["tpcb"], warm_up=1000)
CASES = {
    "joins": Case(
        # The server plans a prepared statement afresh for its first five uses.
        reading("200 joins of three 30-column tables", drawn(join, 200), 5000),
        (("server", Tasks, AsyncpgAsLarge, 1.2), ("memory", Tasks, AsyncpgAsLarge, 1.5)),
    ),
    "in_lists": Case(reading("1,000 different IN-lists, of 1 to 50 keys", drawn(in_list, 1000)), NO_DEARER),
    "tenants": Case(reading("200 tenant schemas, 10 statements", drawn(of_a_tenant, 10 * TENANTS)), NO_DEARER),
    "overflow": Case(
        reading(
            "2,000 lookups, the nth with 1/n of the first's calls", drawn(lookup, 2000, [1 / n for n in range(1, 2001)])
        ),
        NO_DEARER,
    ),
    "cycle": Case(reading("1,000 lookups in turn", lambda n: lookup(n % 1000, n * 7 % 997)), NO_DEARER),
    "new_lookup": Case(reading("a new lookup in a known table, used three times", thrice(lookup), 1500), NEAR_ASYNCPG),
    "new_join": Case(reading("a new join of known tables, used three times", thrice(join), 1500), NEAR_ASYNCPG),
    "wide": Case(reading("twelve tables of 1,000 columns", drawn(wide, WIDE_TABLES), 300), AND_ASYNCPG),
    "roles": Case(reading("two roles in turn, on 80 columns with row security", as_a_role, 300), AND_ASYNCPG),
    "skewed": Case(
        Workload(
            "lookups, latest rows and first pending rows of a skewed table",
            "read",
            argument=skewed,
            check=lambda given, rows: {row[0] for row in rows} == {*given[1]},
            warm_up=200,
        ),
        (("server", Threads, PsycopgUnprepared, 1), ("server", Threads, Psycopg, None)),
    ),
    "snapshot": Case(
        Workload(
            "20 lookups in one REPEATABLE READ transaction",
            "repeatable_reads",
            argument=lambda n: [lookup(0, (20 * n + i) % KEYS) for i in range(20)],
            check=lambda reads, answers: all(map(has_its_keys, reads, answers)),
            warm_up=200,
        ),
        NO_DEARER,
    ),
    "transaction": Case(
        Workload(
            "a transaction of a select, an update and an insert, 8 callers",
            "pay",
            8,
            lambda n: n % KEYS,
            lambda *_: True,
            all_paid,
            warm_up=1000,
        ),
        (("server", Tasks, Asyncpg, 1.15),),
    ),
    "tpcb": Case(BANK, (("rate", Tasks, Asyncpg, 1.05), ("rate", Threads, Asyncpg, 0.9))),
    "repeatable": Case(
        replace(BANK, title="TPC-B-like under REPEATABLE READ, retrying conflicts at once", method="repeatable_tpcb"),
        NEAR_TPCB,
        relative_to="tpcb",
    ),
    # Last, as the extension stays installed.
    "postgis": Case(replace(BANK, title="TPC-B-like with PostGIS installed"), NEAR_TPCB, "postgis", "tpcb"),
}


def rows(cases, results):
    """`results[case][contender]` holds each round's sample. A case that could not be run is empty."""

    def figures(key, measure, *entrants):
        return [report.middle(results[key][cls.name], measure) for cls in entrants]

    for key, samples in results.items():
        case = cases[key]
        if not samples:
            yield [case.title, f"not run: it needs {case.extension or 'PgBouncer 1.24'}", "", "", "", ""]
            continue
        for measure, ours, theirs, limit in case.targets:
            our, their = figures(key, measure, ours, theirs)
            ratio, target = our / their, ""
            if case.relative_to:
                our_base, their_base = figures(case.relative_to, measure, ours, theirs)
                limit *= our_base / their_base
            if limit and not math.isnan(ratio):
                target, _ = report.verdict(measure, ratio, limit)
            shown = [f"{cls.name}: {report.with_spread(samples[cls.name], measure)}" for cls in (ours, theirs)]
            yield [case.title, report.MEASURES[measure], *shown, f"{ratio:.2f}", target]
