"""Nor does any other code that a migration puts in a plain statement's way, once its guard has passed."""

import asyncio
import contextlib
from typing import NamedTuple

import psycopg
import pytest

import pqpool
from pqpool import errors
from tests.session.late.support import (
    CALLERS,
    LOCKS,
    OLD_SNAPSHOTS,
    REMEMBERS,
    SPINS,
    WHO,
    WHO_IS_LEFT,
    behind_a_pooler,
    in_one_write,
    logged,
)
from tests.support.helpers import backends, eventually, in_background

# A guard locks no partition, so a statement can be made to wait for one behind its guard.
SCHEMA = f"""{REMEMBERS.format("remembers")}; create domain checked as text; create extension fuzzystrmatch;
    create table t (who text); create table p (k int, v varchar) partition by list (k);
    create table one partition of p for values in (1); insert into p values (1, '')"""
GIVEN = "($1::text || v)::varchar"
TOUCH = "grant select on public.p to public"  # has the server analyse a prepared statement again, and takes no lock
LOOKUP = f"select {GIVEN} from p"


class Case(NamedTuple):
    sql: str
    change: str


def function(signature, result="text", volatility="volatile"):
    return f"""create or replace function {signature} returns {result} {volatility} language plpgsql as
        'begin return remembers($1); end'"""


CASES = {
    "a domain's constraint": Case(
        f"select {GIVEN}::checked::text from p", "alter domain checked add check (remembers(value) is not null)"
    ),
    "an overload": Case(f"select lower({GIVEN}) from p", f"{function('lower(varchar)')}; {TOUCH}"),
    "an operator": Case(
        "select $1::text::varchar || v from p",
        f"""{function("joins(varchar, varchar)")};
            create operator || (function = joins, leftarg = varchar, rightarg = varchar)""",
    ),
    "a cast": Case(
        f"select {GIVEN}::bytea::text from p",
        f"{function('bytes(varchar)', 'bytea')}; create cast (varchar as bytea) with function bytes; {TOUCH}",
    ),
    "an extension's function": Case(f"select soundex({GIVEN}) from p", function("soundex(text)")),
}
# Only a later twin is parsed behind the wait.
UNKEPT = {"not kept": Case(f'select lower({GIVEN} collate "POSIX") from p', function("lower(varchar)"))}


@pytest.fixture(autouse=True)
def tables(admin, schema):
    admin.execute(SCHEMA)


@pytest.fixture
def plain_pool(warm_pool):
    def make(conninfo, sql, **options):
        pool = warm_pool(conninfo, **options)
        for _ in range(20):  # until its plan is generic, and it is known to be quick
            pool.query(sql, ["warm"])
        assert pool.diagnose(sql).is_plain
        return pool

    return make


def run_during(migration, change, pool, sql):
    with migration(f"lock table one; {change}"):
        running = in_background(pool.query_value, sql, ["a"])
    return running.result()


def what_is_left(pool):
    return pool.query_value(WHO_IS_LEFT), len(pool.query(LOCKS))


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
@pytest.mark.parametrize("settings", [None, OLD_SNAPSHOTS], ids=["read committed", "repeatable read"])
def test_a_read_leaves_nothing_and_runs_once(admin, server, plain_pool, migration, case, settings):
    pool = plain_pool(server, case.sql, settings=settings)
    run_during(migration, case.change, pool, case.sql)
    assert pool.stats().statements["refused"] == 0, "the change must come behind the guard"
    assert (logged(admin), what_is_left(pool)) == (["a"], ("", 0))


@pytest.mark.parametrize("case", (CASES | UNKEPT).values(), ids=CASES | UNKEPT)
def test_twins_get_what_each_would_alone(admin, conninfo, plain_pool, migration, case):
    sql = case.sql.replace(" from p", f", ({WHO_IS_LEFT}) from p")
    pool = plain_pool(conninfo, sql)
    calls = [pool.aio.query_one(sql, [who]) for who in CALLERS]
    answers = in_one_write(pool, migration(f"lock table one; {case.change}"), calls)
    assert ([row[1] for row in answers], logged(admin), what_is_left(pool)) == (CALLERS, CALLERS, ("", 0))


def test_a_write_that_meets_a_new_child_table_leaves_nothing(admin, server, plain_pool, migration):
    change = """create table child () inherits (t); insert into child default values;
        create function notes() returns trigger language plpgsql as 'begin perform remembers(new.who); return new; end';
        create trigger notes before update on child for each row execute function notes()"""
    sql = "update t set who = $1 from p"
    pool = plain_pool(server, sql)
    run_during(migration, change, pool, sql)
    assert (logged(admin), admin.query_value("table t"), what_is_left(pool)) == (["a"], "a", ("", 0))


def test_a_read_that_meets_a_view_in_its_tables_place_leaves_nothing(admin, server, plain_pool, migration):
    admin.execute("create schema postgres")
    pool = plain_pool(server, LOOKUP)
    change = f"create view postgres.p as select remembers('hidden')::varchar v; {TOUCH}"
    assert run_during(migration, change, pool, LOOKUP) == "ahidden"
    assert (pool.stats().statements["refused"], what_is_left(pool)) == (0, ("", 0))


@pytest.mark.parametrize("is_refused", [False, True], ids=["it passes", "it fails"])
@pytest.mark.parametrize("settings", [None, OLD_SNAPSHOTS], ids=["read committed", "repeatable read"])
def test_a_poolers_next_client_meets_nothing(admin, server, cleanup, plain_pool, migration, is_refused, settings):
    sql = CASES["a domain's constraint"].sql
    for name, value in (settings or {}).items():
        admin.execute(f"alter database postgres set {name} = '{value}'")
        cleanup.callback(admin.execute, f"alter database postgres reset {name}")
    conninfo = cleanup.enter_context(behind_a_pooler(server))
    pool, other = plain_pool(conninfo, sql), cleanup.enter_context(psycopg.connect(conninfo, autocommit=True))
    with migration(f"lock table one; alter domain checked add check ((remembers(value) is null) = {is_refused})"):
        running = in_background(pool.query_value, sql, ["a"])
        eventually(lambda: backends(admin, "wait_event_type = 'Lock'"))
        theirs = in_background(other.execute, f"{WHO_IS_LEFT}, exists({LOCKS})")  # next in line for the backend
    with pytest.raises(errors.CheckViolation) if is_refused else contextlib.nullcontext():
        running.result()
    assert (theirs.result().fetchone(), logged(admin)) == (("", False), [] if is_refused else ["a"])


@pytest.mark.parametrize("sql", [LOOKUP, f"insert into t {LOOKUP} returning who"])
def test_a_pooler_has_its_backend_back_though_the_loop_stands_still(server, cleanup, plain_pool, sql):
    async def run():
        call = asyncio.ensure_future(pool.aio.query_value(sql, ["a"]))
        await asyncio.sleep(0)
        return in_background(other.execute, "select 1").result(10).fetchone(), await call

    conninfo = cleanup.enter_context(behind_a_pooler(server))
    pool, other = plain_pool(conninfo, sql), cleanup.enter_context(psycopg.connect(conninfo, autocommit=True))
    assert asyncio.run(run()) == ((1,), "a")


@pytest.mark.parametrize("options", [{}, {"share": False}])
@pytest.mark.parametrize("change", ["harmless", "a domain's constraint"])
def test_a_lost_read_is_sent_again_only_if_it_is_still_a_read(admin, proxy, plain_pool, migration, options, change):
    sql = CASES["a domain's constraint"].sql
    pool = plain_pool(proxy.conninfo, sql, **options)
    harmless = "alter domain checked add check (value <> '')"
    with migration(f"lock table one; {CASES[change].change if change in CASES else harmless}"):
        reading = in_background(pool.query_value, sql, ["a"])
        eventually(lambda: backends(admin, "wait_event_type = 'Lock'"))
        proxy.swallow()
    proxy.cut()
    with pytest.raises(pqpool.CommitUnknown) if change in CASES else contextlib.nullcontext():
        assert reading.result() == "a"
    assert logged(admin) == ["a"] * (change in CASES)


@pytest.mark.parametrize("before", [1, 40])
def test_a_transaction_leaves_nothing_however_long_it_is(admin, proxy, plain_pool, before):
    sql, change = CASES["a domain's constraint"]
    pool = plain_pool(proxy.conninfo, sql)
    with pool.transaction() as conn:
        for _ in range(before):
            conn.query(sql, ["warm"])
        admin.execute(change)
        conn.query(WHO, ["takes a new lock, so that the backend notices"])
        conn.query(sql, ["a"])
    assert (logged(admin), what_is_left(pool)) == (["a"], ("", 0))


def test_a_long_transaction_has_one_reset_in_place_of_its_later_rechecks(server, plain_pool):
    pool = plain_pool(server, LOOKUP)
    before = pool.stats()
    with pool.transaction() as conn:
        for _ in range(30):
            conn.query(LOOKUP, ["a"])
    after = pool.stats()
    assert (after.statements["plain"] - before.statements["plain"], after.resets - before.resets) == (16, 1)


DYNAMIC = "language plpgsql as $$ begin execute 'select'; return {}; end $$"


@pytest.mark.parametrize(
    "change",
    [
        "create or replace view v as select dynamic('new') who",
        f"lock table v; create or replace function who(text) returns text {DYNAMIC.format('$1')}",
    ],
    ids=["its view", "its function"],
)
def test_reads_that_only_waited_for_a_migration_get_their_answers(admin, server, plain_pool, migration, change):
    async def run():
        with migration(change):
            calls = asyncio.gather(*[pool.aio.query_value(sql, [who]) for who in CALLERS])
            while pool.stats().waiting < len(CALLERS) - 1:  # they have lost patience
                await asyncio.sleep(0.005)
        return await calls

    admin.execute(f"""create view v as select 'old'::text who;
        create function dynamic(text) returns text {DYNAMIC.format("$1")}""")
    sql = "select who($1) from v"
    pool = plain_pool(server, sql)
    assert asyncio.run(run()) == CALLERS


def test_a_group_that_fails_just_before_a_migration_runs_again(admin, server, warm_pool):
    async def run():
        inserts = [pool.aio.execute(insert, [who], group=True) for who in ["first", *CALLERS, None]]
        calls = asyncio.gather(*inserts, return_exceptions=True)
        while not admin.query("select from pg_locks where relation = 'go'::regclass"):
            await asyncio.sleep(0.005)
        migrating = in_background(other.execute, "create trigger a after insert on t execute function audit()")
        eventually(lambda: backends(admin, "wait_event_type = 'Lock'"))
        admin.execute("insert into go default values")
        migrating.result()
        return await calls

    admin.execute(f"""drop table t; {SPINS}; alter table t alter who set not null;
        create function audit() returns trigger {DYNAMIC.format("null")}""")
    insert, pool = "insert into t values ($1)", warm_pool(server)
    for _ in range(8):
        pool.execute(insert, ["warm"], group=True)
    admin.execute("delete from t; delete from go")
    with pqpool.connect(server) as other:
        assert isinstance(asyncio.run(run()).pop(), errors.NotNullViolation)
    assert sorted(row[0] for row in admin.query("table t")) == [*CALLERS, "first"]


def test_a_failed_write_behind_a_pooler_keeps_its_backend_until_the_reset(server, cleanup, plain_pool):
    sql, log = "insert into t select 1 / length($1) from p", server.folder / "log"
    pool = plain_pool(cleanup.enter_context(behind_a_pooler(server)), sql)
    start, resets = log.stat().st_size, pool.stats().resets
    with pytest.raises(errors.DivisionByZero):
        pool.execute(sql, [""])
    pool.execute(sql, ["a"])
    assert (pool.stats().resets, b"WARNING" in log.read_bytes()[start:]) == (resets + 1, False)
