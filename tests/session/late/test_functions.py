"""A function that is replaced between a plain statement's guard and its end leaks nothing, and doubles no write."""

import asyncio
import contextlib
import time

import psycopg
import pytest

import pqpool
from pqpool import errors
from pqpool._catalog import guards
from tests.session.late.support import (
    CALLERS,
    LOCKS,
    OLD_SNAPSHOTS,
    REMEMBERS,
    REPLACE,
    SPINS,
    WHO,
    WHO_IS_LEFT,
    behind_a_pooler,
    has_locks,
    in_one_write,
    logged,
    turns,
)
from tests.support.helpers import backends, eventually, in_background, warm


def test_the_reads_behind_it_meet_nothing_and_it_runs_once(admin, server, warm_pool, migration):
    pool = warm_pool(server)
    calls = [pool.aio.query_value(WHO, ["a"]), *[pool.aio.query_value(WHO_IS_LEFT) for _ in range(3)]]
    assert in_one_write(pool, migration(), calls) == ["a", "", "", ""]
    assert (logged(admin), admin.query_value("select last_value from runs")) == (["a"], 1)


def test_nor_do_they_if_it_is_itself_behind_another(admin, conninfo, warm_pool, migration):
    pool = warm_pool(conninfo)
    calls = [pool.aio.query_value("select 1"), pool.aio.query_value(WHO, ["a"]), pool.aio.query_value(WHO_IS_LEFT)]
    warm(pool, "select 1")
    assert in_one_write(pool, migration(), calls) == [1, "a", ""]
    assert logged(admin) == ["a"]


def test_twins_get_their_own_answers_and_write_once(admin, conninfo, warm_pool, migration):
    pool = warm_pool(conninfo)
    assert in_one_write(pool, migration(), [pool.aio.query_value(WHO, [who]) for who in CALLERS]) == CALLERS
    assert logged(admin) == CALLERS


@pytest.mark.parametrize("place", [0, 2, 3])
def test_so_they_do_if_one_of_them_fails(admin, server, warm_pool, migration, place):
    sql, pool = "select who($1)::int where pass()", warm_pool(server)
    for _ in range(4):
        warm(pool, sql, ["0"])
    values = ["x" if at == place else str(at) for at in range(4)]
    fails = REPLACE.replace("    return", "    perform $1::int; return")
    answers = in_one_write(pool, migration(fails), [pool.aio.query_value(sql, [value]) for value in values])
    assert isinstance(answers.pop(place), errors.InvalidTextRepresentation)
    values.remove("x")
    assert (list(map(str, answers)), logged(admin)) == (values, values)
    eventually(lambda: not has_locks(admin))


def test_a_twin_that_fails_at_once_leaves_no_lock(admin, server, warm_pool, migration):
    pool = warm_pool(server)
    fails = REPLACE.replace("    return", "    perform 1 / (length($1) - 1); return")
    calls = [pool.aio.query_value(WHO, ["a"]), pool.aio.query_value(WHO, ["b"], wait=30)]
    assert list(map(type, in_one_write(pool, migration(fails), calls))) == [errors.DivisionByZero] * 2
    eventually(lambda: not has_locks(admin))


def test_twins_that_try_elsewhere_write_once(admin, proxy, warm_pool, migration):
    async def run():
        with migration():
            with pool.connection():
                tasks = [asyncio.ensure_future(pool.aio.query_value(WHO, [who])) for who in CALLERS]
                await turns()
            await turns()
            while pool.stats().waiting < len(CALLERS) - 1:
                await asyncio.sleep(0.005)
        return await asyncio.gather(*tasks)

    pool = warm_pool(proxy.conninfo)
    proxy.cancel_fate = lambda: "lost"  # so that what they have left runs to its end
    assert asyncio.run(run()) == CALLERS
    assert logged(admin) == CALLERS


def test_grouped_inserts_store_their_own_values(admin, conninfo, warm_pool):
    async def run():
        inserts = asyncio.gather(*[pool.aio.execute(insert, [who], group=True) for who in ["first", *CALLERS]])
        while not admin.query("select from pg_locks where relation = 'go'::regclass"):
            await asyncio.sleep(0.005)
        admin.execute(f"{REMEMBERS.format('who')}; insert into go default values")
        await inserts

    admin.execute(SPINS)
    insert, pool = "insert into t values ($1)", warm_pool(conninfo)
    for _ in range(8):
        pool.execute(insert, ["warm"], group=True)
    admin.execute("delete from t; delete from go")
    asyncio.run(run())
    assert sorted(row[0] for row in admin.query("table t")) == [*CALLERS, "first"]
    assert logged(admin) == CALLERS


@pytest.mark.parametrize("sql", [WHO, f"insert into t {WHO} returning who"])
@pytest.mark.parametrize(("share", "callers"), [(True, ["a"]), (False, ["a"]), (True, CALLERS)])
def test_a_poolers_other_clients_meet_nothing(admin, server, cleanup, warm_pool, migration, sql, share, callers):
    async def run():
        with migration():
            with pool.connection():
                calls = asyncio.gather(*[pool.aio.query_value(sql, [who]) for who in callers])
                await turns()
            await turns()
            theirs = in_background(other.execute, f"{WHO_IS_LEFT}, exists({LOCKS})")  # next in line for the backend
        answers = await calls
        return theirs.result().fetchone(), answers

    admin.execute("create table t (who text)")
    conninfo = cleanup.enter_context(behind_a_pooler(server))
    pool, other = warm_pool(conninfo, share=share), cleanup.enter_context(psycopg.connect(conninfo, autocommit=True))
    warm(pool, sql, ["warm"]), warm(pool, sql, ["warm"])
    assert (asyncio.run(run()), logged(admin)) == ((("", False), callers), callers)


def test_a_lazy_transactions_read_writes_within_it(admin, server, warm_pool, migration):
    def read_and_roll_back():
        with contextlib.suppress(KeyError), pool.transaction(lazy=True) as conn:
            found.extend([conn.query_value(WHO, ["a"]), conn.query_value("table log")])
            raise KeyError

    pool, found = warm_pool(server), []
    with migration():
        reading = in_background(read_and_roll_back)
    reading.result()
    assert (found, logged(admin)) == (["a", "a"], [])


@pytest.mark.parametrize("options", [{}, {"share": False}])
@pytest.mark.parametrize("settings", [None, {"enable_seqscan": "on"}, {"lc_messages": "C"}])
@pytest.mark.parametrize("is_replaced", [True, False])
def test_a_lost_read_is_sent_again_only_if_its_functions_are_the_same(
    admin, proxy, warm_pool, migration, options, settings, is_replaced
):
    pool = warm_pool(proxy.conninfo, **options)
    with migration(REPLACE if is_replaced else "lock table gate"):
        reading = in_background(pool.query_value, WHO, ["a"], settings=settings)
        eventually(lambda: backends(admin, "wait_event_type = 'Lock'"))
        proxy.swallow()
    proxy.cut()
    if is_replaced or "enable_seqscan" in (settings or ()):
        with pytest.raises(pqpool.CommitUnknown):
            reading.result()
    else:
        assert reading.result() == "a"
    assert logged(admin) == ["a"] * is_replaced


def test_a_view_that_changes_behind_an_old_snapshot_mixes_up_no_twins(admin, server, warm_pool, migration):
    sql = "select who from v where $1::int >= 0"
    admin.execute(f"{REMEMBERS.format('remembers')}; create view v as select current_setting('app.caller') as who")
    pool = warm_pool(server, settings=OLD_SNAPSHOTS)
    for _ in range(20):
        pool.query(sql, [0], settings={"app.caller": "warm"})
    calls = [pool.aio.query_value(sql, [0], settings={"app.caller": who}) for who in CALLERS]
    change = "create or replace view v as select remembers(current_setting('app.caller')) as who"
    assert in_one_write(pool, migration(change), [*calls, pool.aio.query_value(WHO_IS_LEFT)]) == [*CALLERS, ""]
    assert logged(admin) == CALLERS


def test_twins_see_a_view_change_under_their_function(admin, server, warm_pool, migration):
    sql = "select by_a_view($1) where pass()"
    admin.execute(f"""{REMEMBERS.format("remembers")}; create view v as select current_setting('app.caller') as who;
        create function by_a_view(int) returns text language plpgsql as 'begin return (table v); end'""")
    pool = warm_pool(server)
    for _ in range(20):
        pool.query(sql, [0], settings={"app.caller": "warm"})
    admin.execute("analyze gate")  # so that both runs of the guard come from analyses with one stamp
    calls = [pool.aio.query_value(sql, [0], settings={"app.caller": who}) for who in CALLERS]
    change = "lock table gate; create or replace view v as select remembers(current_setting('app.caller')) as who"
    assert (in_one_write(pool, migration(change), calls), logged(admin)) == (CALLERS, CALLERS)


def test_a_harmless_change_has_no_twin_run_again(admin, proxy, warm_pool, migration):
    pool = warm_pool(proxy.conninfo)
    proxy.delay = 0.3  # so that they are twins, and keep their patience, on a busy machine too
    pool.expire()  # a connection goes by the shortest round trip that it has seen
    pool.query(WHO_IS_LEFT)
    before = len(proxy.sent)
    calls = [pool.aio.query_value(WHO, [f"caller {who}"]) for who in CALLERS]
    answers = in_one_write(pool, migration("alter table gate add column more int"), calls)
    assert [proxy.sent[before:].count(answer.encode()) for answer in answers] == [1] * len(CALLERS)


def test_under_old_snapshots_reads_of_bodies_run_alone_and_once(proxy, warm_pool):
    pool = warm_pool(proxy.conninfo, settings=OLD_SNAPSHOTS)
    before = len(proxy.sent)
    calls = [pool.aio.query_value(WHO, [f"caller {who}"]) for who in CALLERS]
    answers = in_one_write(pool, contextlib.nullcontext(), calls)
    assert [proxy.sent[before:].count(answer.encode()) for answer in answers] == [1] * len(CALLERS)


def test_a_read_that_is_sent_on_a_session_known_to_be_spoilt_gets_no_error(admin, server, warm_pool, migration):
    async def run():
        with migration("lock table gate; alter function who cost 1"):
            first = asyncio.ensure_future(pool.aio.query_value("select other()"))
            await asyncio.sleep(0)
            time.sleep(0.002)  # so that its answer is read after the second has its seat, and before that is sent
            second = asyncio.ensure_future(pool.aio.query_value(WHO, ["b"]))
            while not backends(admin, "wait_event_type = 'Lock'"):
                await asyncio.sleep(0.001)
        return await first, await second

    admin.execute("""create table read (); create function other() returns bool language plpgsql as
        'begin return exists(table read); end'""")
    pool = warm_pool(server)
    warm(pool, "select other()"), warm(pool, "select other()")
    admin.execute("alter table read add column more int")  # so that its recheck calls for a reset
    assert asyncio.run(run()) == (False, "b")


def test_a_callers_error_that_quotes_the_guards_is_its_own(server, warm_pool):
    pool = warm_pool(server)
    for _ in range(4):
        warm(pool, "select $1::int", ["0"])
    calls = [pool.aio.query_value("select $1::int", [value]) for value in (guards.OLD_SNAPSHOT, "1")]
    error, answer = in_one_write(pool, contextlib.nullcontext(), calls)
    assert (type(error), answer) == (errors.InvalidTextRepresentation, 1)
    with pool.transaction(lazy=True) as conn:  # which would take a connection, had the pool met an old snapshot
        assert (conn.query_value("select $1::int", ["2"]), pool.stats().in_use) == (2, 0)


@pytest.mark.parametrize(
    ("level", "settings"), [("repeatable read", None), ("serializable", None), (None, OLD_SNAPSHOTS), (None, None)]
)
@pytest.mark.parametrize("value", ["1", "which fails"])
def test_a_constraint_that_a_snapshot_hides_leaves_nothing(admin, server, warm_pool, level, settings, value):
    def cast_after(change, value):
        with contextlib.suppress(errors.InvalidTextRepresentation), pool.transaction(level) as conn:
            conn.query(WHO_IS_LEFT)
            admin.execute(change)
            conn.query("select $1::text::checked::int", [value])

    admin.execute(f"{REMEMBERS.format('remembers')}; create domain checked as text")
    pool = warm_pool(server, settings=settings)
    for _ in range(10):
        cast_after("select", "0")
    cast_after("alter domain checked add check (remembers(value) is not null)", value)
    assert admin.query_value("select is_called from runs"), "the trick must work"
    assert (pool.query_value(WHO_IS_LEFT), pool.query(LOCKS)) == ("", [])


@pytest.mark.parametrize("effect", ["execute 'select nextval(''runs'')'", "perform setval('runs', nextval('runs'))"])
def test_twins_whose_effect_may_outlast_the_rollback_are_not_sent_again(admin, conninfo, warm_pool, migration, effect):
    change = f"""lock table gate;
        create or replace function who(text) returns text language plpgsql as $$ begin {effect}; return $1; end $$"""
    pool = warm_pool(conninfo)
    answers = in_one_write(pool, migration(change), [pool.aio.query_value(WHO, [who]) for who in CALLERS])
    # On a busy machine, some may not have been twins.
    assert all(got == who or type(got) is pqpool.CommitUnknown for who, got in zip(CALLERS, answers, strict=True))
    assert admin.query_value("select last_value from runs") == len(CALLERS)


@pytest.mark.parametrize("is_new", [True, False], ids=["a new function", "one that the pool knew of"])
def test_a_statement_that_is_not_plain_leaves_nothing_prepared(admin, server, warm_pool, migration, is_new):
    prepares = "create function prepares() returns void language plpgsql as 'begin prepare secret as select; end';"
    change = """lock table gate;
        create or replace function who(text) returns text language plpgsql as 'begin perform prepares(); return $1; end'
    """
    admin.execute("select" if is_new else prepares)
    sql, pool = f"{WHO} and random() < 1", warm_pool(server)
    warm(pool, sql, ["warm"]), warm(pool, sql, ["warm"])
    with migration(prepares * is_new + change):
        running = in_background(pool.query_value, sql, ["a"])
    assert (running.result(), pool.stats().statements["refused"]) == ("a", 0)
    assert pool.query("select from pg_prepared_statements where from_sql", cache=False) == []


def test_nor_does_a_deferred_trigger_that_is_replaced_before_the_commit(admin, server, warm_pool):
    replace = "create or replace function late() returns trigger language plpgsql as 'begin {} return null; end'"
    admin.execute(f"""create function prepares() returns void language plpgsql as 'begin prepare secret as select; end';
        {replace.format("")};
        create constraint trigger late after insert on log initially deferred for each row execute function late()""")
    pool = warm_pool(server)
    for change in ["select"] * 6 + [replace.format("perform prepares();")]:
        with pool.transaction() as conn:
            conn.execute("insert into log values ($1)", ["a"])
            admin.execute(change)
            conn.query("table gate")  # a new lock has the backend notice
    assert pool.query("select from pg_prepared_statements where from_sql", cache=False) == []


def test_a_statement_may_set_a_role_that_lacks_its_schema(admin, server, warm_pool):
    admin.execute("""create role member; create schema auth; create type auth.kind as enum ('a');
        create function dynamic() returns void language plpgsql as $$ begin execute 'select'; end $$""")
    pool = warm_pool(server)
    for _ in range(8):
        with pool.transaction() as conn:
            assert conn.query_one("select set_config('role', $1, true), 'a'::auth.kind", ["member"]) == ("member", "a")
