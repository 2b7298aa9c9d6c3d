"""Inserts that share a transaction, by `group=True`."""

import asyncio
import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import pqpool
from pqpool import errors
from tests.support.helpers import backends, eventually, in_background
from tests.support.servers import keeps_names, pgbouncer

SCHEMA = """create role member; create table t (position serial, id int primary key check (id >= 0),
    who text default current_setting('app.who', true), at timestamptz); grant all on t, t_position_seq to member"""
INSERT = "insert into t (id) values ($1) returning id"
KEYS = range(100, 132)
TRIGGER = """create table u (name text); create function fill() returns trigger language plpgsql as
    $$ begin {} return new; end $$; create trigger fill before insert on t for each row execute function fill()"""


@pytest.fixture(params=["tasks", "threads"])
def together(request, admin, server, cleanup):
    """Makes calls that wait together, as the pool's only connection is held until all have begun."""

    def call(key, sql, options):
        try:
            return call.pool.query(sql, [key], group=True, **options(key))
        except pqpool.Error as error:
            return error

    async def in_tasks(keys, sql, options):
        with call.pool.connection():
            calls = [call.pool.aio.query(sql, [key], group=True, **options(key)) for key in keys]
            calls = list(map(asyncio.ensure_future, calls))
            await asyncio.sleep(0.02)
        return await asyncio.gather(*calls, return_exceptions=True)

    def run(keys, sql=INSERT, options=lambda _: {}, conninfo=server, then=lambda: None):
        call.pool = run.pool = cleanup.enter_context(pqpool.Pool.create(conninfo, size=1, wait=30))
        for key in range(6):
            call(key, sql, options)
        admin.execute("delete from t")
        then()
        if request.param == "tasks":
            return asyncio.run(in_tasks(keys, sql, options))
        begun = threading.Barrier(len(keys) + 1)
        with ThreadPoolExecutor(len(keys)) as threads, call.pool.connection():
            results = threads.map(lambda key: (begun.wait(), call(key, sql, options))[1], keys)
            begun.wait()
            admin.execute("select pg_sleep(0.1)")
        return list(results)

    admin.execute(SCHEMA)
    return run


def stored(admin):
    return [row[0] for row in admin.query("select id from t order by id")]


def transactions(admin):
    return admin.query_value("select count(distinct xmin::text) from t")


@pytest.mark.parametrize("is_pooled", [False, True])
def test_each_caller_gets_its_own_rows_from_a_shared_transaction(together, admin, server, cleanup, is_pooled):
    conninfo = cleanup.enter_context(pgbouncer(server, "transaction", 1)) if is_pooled else server
    assert together(KEYS, conninfo=conninfo) == [[(key,)] for key in KEYS]
    assert stored(admin) == list(KEYS)
    if not is_pooled or keeps_names("transaction"):
        assert transactions(admin) < 8 and together.pool.stats().statements["grouped"] > 24
    assert together.pool.query_value("show lock_timeout") == "0"
    with pytest.raises(errors.ObjectNotInPrerequisiteState):
        together.pool.query("select lastval()")


def test_a_caller_whose_row_is_skipped_gets_none(together, admin):
    results = together([7, 8] * 8, "insert into t (id) values ($1) on conflict do nothing returning id")
    assert sorted((it.rowcount, *it) for it in results) == [(0,)] * 14 + [(1, (7,)), (1, (8,))]
    assert together.pool.stats().statements["grouped"] > 0


@pytest.mark.parametrize("place", [1, 10, 31])
def test_only_its_own_caller_gets_an_error(together, admin, place):
    keys = [-1 if at == place else key for at, key in enumerate(KEYS)]
    results = together(keys)
    assert isinstance(results.pop(place), errors.CheckViolation)
    keys.remove(-1)
    assert (results, stored(admin)) == ([[(key,)] for key in keys], keys)


def test_only_calls_with_the_same_settings_share(together, admin):
    together(KEYS, options=lambda key: {"settings": {"app.who": key % 2, "role": "member"}})
    assert admin.query("select distinct id % 2, who from t order by 1") == [(0, "0"), (1, "1")]
    assert transactions(admin) < 12


@pytest.mark.parametrize(
    "migration",
    [
        "alter table t add extra int",
        "alter table t add unique (position) deferrable",
        "alter table t alter id type int8",
    ],
)
def test_after_a_migration_each_is_stored_once(together, admin, migration):
    assert together(KEYS, then=lambda: admin.execute(migration)) == [[(key,)] for key in KEYS]
    assert stored(admin) == list(KEYS)


@pytest.mark.parametrize(
    ("change", "sql"),
    [
        ("alter table t add unique (position) deferrable", INSERT),
        ("alter table t add parent int references t initially deferred", INSERT),
        (
            "create unique index on t (at)",
            "insert into t (id, at) values ($1, now()) on conflict do nothing returning id",
        ),
        (
            "alter table t alter at set default current_timestamp",
            "insert into t (id) values ($1) on conflict do nothing",
        ),
        (
            "alter table t alter at set default 'now'::text::timestamptz, add unique (at)",
            "insert into t (id) values ($1) on conflict do nothing",
        ),
        ("select", "insert into t (id, at) select $1, now() where not exists (select from t where at = now())"),
        (TRIGGER.format("new.at = now(); new.who = (select count(*) from t where at = new.at);"), INSERT),
        (TRIGGER.format("begin new.who = (table u); exception when others then null; end;"), INSERT),
        ("select", "insert into t (id, who) values ($1, current_setting('lock_timeout'))"),
        ("select", "insert into t (id, who) values ($1, random()) returning id"),
        ("select", f"with new as ({INSERT}) table new"),
    ],
)
def test_these_run_alone(together, admin, change, sql):
    admin.execute(change)
    together(KEYS, sql)
    assert (stored(admin), transactions(admin)) == (list(KEYS), len(KEYS))


def test_a_trigger_may_read_the_clock_and_another_table(together, admin):
    admin.execute(TRIGGER.format("new.at = now(); new.who = (table u); if new.id < 0 then raise exception ''; end if;"))
    together(KEYS)
    assert stored(admin) == list(KEYS) and transactions(admin) < 8


def test_a_lost_connection_is_unknown_to_each_member_and_nothing_is_sent_again(together, admin, proxy):
    def cut():
        proxy.cut_after = b"lock_timeout"

    sql = "insert into t (id, who) values ($1::text::int, 'a')"
    results = together([str(key) for key in range(1000, 1032)], sql, conninfo=proxy.conninfo, then=cut)
    assert sum(isinstance(it, pqpool.CommitUnknown) for it in results) > 24
    assert all(isinstance(it, pqpool.CommitUnknown | pqpool.Result) for it in results)
    assert {proxy.sent.count(b"\0\0\0\4%d" % key) for key in range(1000, 1032)} == {1}


@pytest.fixture
def warm_pool(admin, server):
    admin.execute(SCHEMA)
    with pqpool.Pool.create(server, size=4) as pool:
        for key in range(6):
            pool.query(INSERT, [key], group=True)
        admin.execute("delete from t")
        yield pool


def test_nobody_waits_for_anothers_lock(admin, server, warm_pool):
    async def calls():
        return await asyncio.gather(*[warm_pool.aio.query_value(INSERT, [key], group=True) for key in KEYS])

    with pqpool.connect(server) as blocker, blocker.transaction():
        blocker.execute(INSERT, [110])
        blocker.execute("delete from t where id = 110")
        results = in_background(asyncio.run, calls())
        eventually(lambda: len(stored(admin)) == len(KEYS) - 1 and backends(admin, "wait_event_type = 'Lock'"))
    assert results.result() == list(KEYS)


def test_a_caller_that_is_cancelled_leaves_the_others_alone(admin, warm_pool):
    async def calls():
        tasks = [asyncio.ensure_future(warm_pool.aio.query_value(INSERT, [key], group=True)) for key in KEYS]
        await asyncio.sleep(0)
        tasks.pop(1).cancel()  # the first of the group, before it is sent
        return await asyncio.gather(*tasks)

    assert asyncio.run(calls()) == stored(admin) == [key for key in KEYS if key != 101]


def test_a_busy_pool_times_each_member_out(admin, warm_pool):
    async def calls():
        calls = [warm_pool.aio.query(INSERT, [key], group=True, wait=0.05) for key in KEYS]
        return await asyncio.gather(*calls, return_exceptions=True)

    held = [warm_pool.acquire() for _ in range(4)]
    assert {type(it) for it in asyncio.run(calls())} == {pqpool.PoolTimeout}
    for conn in held:
        conn.release()
    assert (stored(admin), warm_pool.query_value(INSERT, [1], group=True)) == ([], 1)


def test_a_late_member_has_its_own_wait(admin, warm_pool):
    async def insert(key, after):
        await asyncio.sleep(after)
        return await warm_pool.aio.query_value(INSERT, [key], group=True, wait=1)

    async def calls():
        first, leader, late = [asyncio.ensure_future(insert(*it)) for it in [(1, 0), (2, 0), (3, 0.7)]]
        failures = await asyncio.gather(first, leader, return_exceptions=True)
        for conn in held:
            conn.release()
        return [*map(type, failures), await late]

    held = [warm_pool.acquire() for _ in range(4)]
    assert asyncio.run(calls()) == [pqpool.PoolTimeout, pqpool.PoolTimeout, 3]


SLOW = "insert into t (id, who) select $1, count(*) from (select generate_series(1, $2::int)) it returning id"


def test_only_a_slow_member_runs_out_of_time(admin, warm_pool):
    async def calls(counts):
        calls = [warm_pool.aio.query_value(SLOW, it, group=True, timeout=1) for it in enumerate(counts, 100)]
        return await asyncio.gather(*calls, return_exceptions=True)

    for key in range(6):
        warm_pool.query(SLOW, [key, 1])
    *quick, slow = asyncio.run(calls([1, 1, 1, 10**9]))
    assert quick == [100, 101, 102] and isinstance(slow, pqpool.QueryTimeout)


def test_a_group_stops_once_all_its_callers_are_cancelled(admin, warm_pool):
    async def calls():
        calls = asyncio.gather(*[warm_pool.aio.query(SLOW, [key, 10**9], group=True) for key in (100, 101, 102)])
        while len(backends(admin, "state = 'active' and query like 'insert%'")) < 2:
            await asyncio.sleep(0.01)
        calls.cancel()
        await asyncio.gather(calls, return_exceptions=True)

    for key in range(6):
        warm_pool.query(SLOW, [key, 1])
    with contextlib.closing(asyncio.new_event_loop()) as loop:
        loop.run_until_complete(calls())
    eventually(lambda: not backends(admin, "state = 'active' and query like 'insert%'"))
    eventually(lambda: warm_pool.stats().in_use == 0)


def test_a_group_whose_task_never_starts_holds_nobody_up(admin, warm_pool):
    async def calls():
        callers = [asyncio.ensure_future(warm_pool.aio.query_value(INSERT, [key], group=True)) for key in KEYS]
        await asyncio.sleep(0)
        (group,) = asyncio.all_tasks() - {asyncio.current_task(), *callers}
        group.cancel()
        return await asyncio.wait_for(asyncio.gather(*callers), 10)

    assert asyncio.run(calls()) == stored(admin) == list(KEYS)


def test_closing_lets_a_group_finish(admin, warm_pool):
    async def calls():
        calls = asyncio.gather(*[warm_pool.aio.query_value(INSERT, [key], group=True) for key in KEYS])
        await asyncio.sleep(0)
        await warm_pool.aio.close(wait=30)
        assert stored(admin) == list(KEYS)
        return await calls

    assert asyncio.run(calls()) == list(KEYS)
