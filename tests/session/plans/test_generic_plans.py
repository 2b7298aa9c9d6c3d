"""A statement keeps a generic plan only where that is safe."""

import asyncio
import time
from datetime import datetime, timedelta, timezone
from functools import partial

import pytest
import sqlalchemy as sa

import pqpool
from tests.session.plans.support import HUGE, RARE, ROWS, as_tenant
from tests.sqlalchemy.support import url_of
from tests.support.helpers import in_background, prepared, run_program
from tests.support.servers import pgbouncer

START = datetime(2020, 1, 1, tzinfo=timezone.utc)
LATE = START + timedelta(minutes=ROWS - 50)
# A statement, a common value, and a rare one.
TRAPS = {
    "an account's latest": ("select * from events where account = $1 order by id desc limit 20", 1, RARE),
    "the first pending": ("select id from events where status = $1 limit 1", "done", "pending"),
    "any pending": ("select exists(select from events where status = $1)", "done", "pending"),
    "how many pending": ("select count(*) from events where status = $1", "failed", "pending"),
    "a page since": ("select * from events where at > $1 order by id limit 100", START, LATE),
    "the first since": ("select min(id) from events where at > $1", START, LATE),
}
LATEST_POSTS = "select * from posts where account = $1 order by id desc limit 20"
LOOKUPS = [
    "select * from posts where id = $1",
    "select * from posts where id = $1 and score >= $1 - 1000",
    "select * from posts where account = $1",
    "select * from posts p join accounts a on a.id = p.account join comments c on c.post = p.id where p.id = $1",
    "select * from accounts a join posts p on p.account = a.id join regions r on r.id = a.region where a.id = $1",
    "select * from regions where id = $1",
    "update posts set score = score where id = $1 returning id",
]
FEW = 200  # buffers; a table has over 1,500


@pytest.fixture(params=["direct", "pooled"])
def conninfo(request, server, cleanup):
    return server if request.param == "direct" else cleanup.enter_context(pgbouncer(server, "transaction", 1))


def as_a_shortcut(pool, sql, params):
    pool.query(sql, params)


def in_a_transaction(pool, sql, params):
    with pool.transaction() as conn:
        conn.execute("select")
        conn.query(sql, params)


def in_a_pipeline(pool, sql, params):
    with pool.connection() as conn, conn.pipeline() as pipeline:
        pipeline.execute(sql, params)
        pipeline.execute("select")


@pytest.mark.parametrize("trap", TRAPS)
def test_a_rare_value_never_has_a_slow_run(meter, conninfo, trap):
    sql, common, rare = TRAPS[trap]
    for run in (as_a_shortcut, in_a_transaction, in_a_pipeline):
        with pqpool.Pool.create(conninfo, size=1) as pool:
            for _ in range(8):
                run(pool, sql, [common])
            for _ in range(4):
                assert meter.buffers(partial(run, pool, sql, [rare])) < FEW


def test_such_a_statement_stays_plain_and_diagnose_says_why(proxy, make_pool):
    sql, common, _ = TRAPS["an account's latest"]
    pool = make_pool(proxy.conninfo)
    for _ in range(2):
        found = pool.diagnose(sql)
        assert (found.is_cached, found.is_plain) == (False, True)
        assert "planned each time: its generic plan filters events by the value for account" in found.reasons[0]
        for _ in range(12):
            proxy.sent.clear()
            pool.query(sql, [common])
        assert sql.encode() in proxy.sent and b"pqpool_reset" not in proxy.sent
    assert "partial index on events.status" in pool.diagnose(TRAPS["how many pending"][0]).reasons[0]
    assert [pool.diagnose(sql).is_cached for sql in LOOKUPS] == [True] * len(LOOKUPS)


def test_under_sqlalchemy(meter, server):
    sql, common, rare = TRAPS["an account's latest"]
    engine = sa.create_engine(url_of(server))

    def run(account):
        with engine.begin() as conn:  # the plan is logged at the transaction's end, and a rollback is not waited for
            conn.execute(sa.text(sql.replace("$1", ":account")), {"account": account})

    for _ in range(14):
        run(common)
    assert meter.buffers(partial(run, rare)) < FEW
    engine.dispose()


def test_under_django(meter, server):
    program = """
        import sys, django, pqpool
        from django.conf import settings
        given = dict(pqpool.Conninfo.parse(sys.argv[1]))
        database = {"ENGINE": "pqpool.django", "NAME": given.pop("dbname"), "OPTIONS": given}
        settings.configure(DATABASES={"default": database})
        django.setup()
        from django.db import connection, models

        class Event(models.Model):
            id, account = models.IntegerField(primary_key=True), models.IntegerField()
            class Meta: app_label, db_table = "log", "events"

        for account in [1] * 14 + [int(sys.argv[2])]:
            list(Event.objects.filter(account=account).order_by("-id")[:20])
            connection.close()
    """
    assert meter.buffers(partial(run_program, program, server, RARE)) < FEW


@pytest.mark.parametrize("rows", [20, 150])
def test_in_a_batch(meter, pool, rows):
    sql, common, rare = TRAPS["an account's latest"]
    for _ in range(5):
        assert meter.buffers(lambda: pool.execute_many(sql, [[common]] * rows + [[rare]])) < FEW
    assert meter.is_generic(lambda: pool.execute_many(LOOKUPS[0], [[1]] * 150))


@pytest.mark.parametrize("by_hand", [False, True])
def test_a_tenants_setting_counts_as_a_parameter(meter, conninfo, by_hand):
    def run(account):
        with pool.connection(settings=None if by_hand else as_tenant(account)) as conn:
            if by_hand:
                conn.execute(f"set role tenant; set app.account = {account}")
            conn.query(sql)

    with pqpool.Pool.create(conninfo, size=1) as pool:
        sql = "select * from events order by id desc limit 20"
        for _ in range(12):
            run(1)
        assert meter.buffers(partial(run, RARE)) < FEW
        sql = "select * from posts order by id desc limit 20"
        for account in range(1, 13):
            run(account)
        assert sum(meter.buffers(partial(run, HUGE)) > FEW for _ in range(8)) <= (0 if by_hand else 3)
        assert meter.buffers(partial(run, 5)) < FEW


def test_a_connection_whose_plan_was_made_for_the_huge_tenant_is_noticed(meter, server):
    def run(account):
        pool.query("select * from posts order by id desc limit 20", settings=as_tenant(account))

    with pqpool.Pool.create(server, size=2) as pool:
        for account in range(1, 13):
            run(account)
        with pool.connection():
            for _ in range(4):
                run(HUGE)
            assert sum(meter.buffers(partial(run, 5)) > FEW for _ in range(8)) <= 3


def test_a_huge_account_after_small_ones_has_at_most_three_slow_runs(meter, conninfo, make_pool):
    pool = make_pool(conninfo)
    for account in range(1, 20):
        pool.query(LATEST_POSTS, [account])
    slow_runs = 0
    for account in range(1, 9):
        slow_runs += meter.buffers(lambda: pool.query(LATEST_POSTS, [HUGE])) > FEW
        pool.query(LATEST_POSTS, [account])
    assert slow_runs <= 3
    assert not slow_runs or "a slow run has shown" in pool.diagnose(LATEST_POSTS).reasons[0]


def test_lookups_keep_their_generic_plans_through_stalls_and_waits_for_locks(meter, server):
    def unlock_soon():
        time.sleep(0.01)
        admin.execute("commit")

    async def main():
        async with await pqpool.AsyncPool.create(server, size=1) as pool:
            for number in range(1, 25):
                for sql in LOOKUPS:
                    if number % 6 == 2:
                        asyncio.get_running_loop().call_soon(time.sleep, 0.01)
                    elif number % 6 == 5:
                        admin.execute("begin; lock posts, regions")
                        unlocking = in_background(unlock_soon)
                    await pool.query(sql, [number])
                    if number % 6 == 5:
                        unlocking.result()
            return prepared(pool.sync), meter.is_generic(partial(pool.sync.query, LOOKUPS[3], [7]))

    with pqpool.connect(server) as admin:
        assert asyncio.run(main()) == (sorted(LOOKUPS), True)


def test_a_plan_that_its_table_has_outgrown_is_made_anew(meter, server, cleanup):
    pool = cleanup.enter_context(pqpool.Pool.create(server, size=1))
    pool.execute("create schema growing; create table growing.accounts (id int primary key); analyze growing.accounts")
    cleanup.callback(pool.execute, "drop schema growing cascade")
    run = partial(pool.query, "select * from growing.accounts where id = $1", [1])
    for _ in range(12):
        run()
    pool.execute("insert into growing.accounts select generate_series(1, 100000)")
    assert sum(meter.buffers(run) > FEW for _ in range(12)) <= 3
    assert meter.is_generic(run)


def test_asking_runs_nothing_waits_for_no_lock_and_fails_nobody(meter, server, proxy, make_pool, cleanup):
    admin = cleanup.enter_context(pqpool.connect(server))
    admin.execute("""create schema parted; create sequence parted.runs;
        create table parted.accounts (id int, n int8) partition by list (id);
        create table parted.one partition of parted.accounts for values in (1);
        create table parted.two partition of parted.accounts for values in (2);
        insert into parted.accounts values (1, 0)""")
    cleanup.callback(admin.execute, "drop schema parted cascade")
    sql = "update parted.accounts set n = nextval('parted.runs') where id = $1 and $2 <> '%s; --' returning n"
    with admin.transaction(), make_pool(proxy.conninfo).transaction(settings={"statement_timeout": "10s"}) as conn:
        admin.execute("lock parted.two")
        assert [conn.query_value(sql, [1, "'); drop table x; --\\"]) for _ in range(20)] == list(range(1, 21))
        shown = "select current_setting('statement_timeout'), current_setting('lock_timeout'), count(*)"
        assert conn.query_one(f"{shown} from pg_prepared_statements where from_sql") == ("10s", "0", 0)
    assert b"pqpool_plan" in proxy.sent


def test_without_plpgsql_a_statement_with_parameters_is_planned_each_time(meter, server, make_pool, cleanup):
    admin = cleanup.enter_context(pqpool.connect(server))
    admin.execute("revoke usage on language plpgsql from public")
    cleanup.callback(admin.execute, "grant usage on language plpgsql to public")
    pool = make_pool()
    for _ in range(14):
        assert not meter.is_generic(lambda: pool.query(LOOKUPS[0], [1], settings=as_tenant(2)))
    assert "PL/pgSQL" in pool.diagnose(LOOKUPS[0], settings=as_tenant(2)).reasons[0]
