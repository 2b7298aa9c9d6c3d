"""Settings for one borrow."""

import contextlib
import datetime as dt
import random
import threading
import time
import uuid

import pytest

import pqpool
from pqpool import errors
from tests.support.helpers import backends, eventually, in_background, prepared, terminate_all, warm

WHO = "select coalesce(current_setting('app.tenant', true), '')"
ACME = {"app.tenant": "acme"}


def in_a_block(pool, settings, sql):
    with pool.connection(settings=settings) as conn:
        return conn.execute(sql)


def in_a_transaction(pool, settings, sql):
    with pool.transaction("serializable", settings=settings) as conn:
        return conn.execute(sql)


def acquired(pool, settings, sql):
    with pool.acquire(settings=settings) as conn:
        return conn.execute(sql)


def in_a_pipeline(pool, settings, sql):
    with pool.connection(settings=settings) as conn, conn.pipeline() as pipeline:
        answers = [pipeline.execute(sql), pipeline.execute(sql), pipeline.execute("vacuum t"), pipeline.execute(sql)]
    return answers[1].result()


def streamed(pool, settings, sql):
    with pool.connection(settings=settings) as conn, conn.stream(sql) as rows:
        return list(rows)


WAYS = [
    in_a_block,
    in_a_transaction,
    acquired,
    in_a_pipeline,
    streamed,
    lambda pool, settings, sql: pool.query(sql, settings=settings),
    lambda pool, settings, sql: [pool.query_one(sql, settings=settings)],
    lambda pool, settings, sql: [(pool.query_value(sql, settings=settings),)],
    lambda pool, settings, sql: pool.execute(f"select; {sql}", settings=settings),
    lambda pool, settings, sql: pool.execute_many(sql, [[]], settings=settings),
    lambda pool, settings, sql: pool.use(lambda conn: conn.query(sql), settings=settings),
    lambda pool, settings, sql: pool.transact(lambda conn: conn.query(sql), settings=settings),
]


def test_settings_hold_for_their_borrow_alone(pool, table):
    for way in WAYS:
        for _ in range(4):
            assert (way(pool, ACME, WHO), way(pool, None, WHO)) == ([("acme",)], [("",)]), way
    assert pool.stats().replaced == 0


@pytest.mark.parametrize("refused", [{"no_such": 1}, {"role": "nobody"}, {"work_mem": "much"}], ids=str)
def test_if_one_is_refused_nothing_runs(admin, pool, table, refused):
    admin.execute("create sequence runs")
    for way in WAYS:
        with pytest.raises(pqpool.DatabaseError, match=r"no_such|nobody|work_mem"):
            way(pool, ACME | refused, "select nextval('runs')")
    with pool.connection(settings=refused) as conn:
        for work in [lambda: conn.execute("select nextval('runs')"), lambda: conn.copy_rows("t", ["id"], [(1,)])] * 2:
            with pytest.raises(pqpool.DatabaseError, match=r"no_such|nobody|work_mem"):
                work()
    assert (pool.query_one(f"select nextval('runs'), ({WHO})"), table(), pool.stats().replaced) == ((1, ""), [], 0)


def test_they_outlive_a_failed_first_statement_and_a_rollback(pool):
    with pool.connection(settings=ACME) as conn:
        with pytest.raises(errors.DivisionByZero):
            conn.execute("select 1 / 0")
        assert conn.query_value(WHO) == "acme"
    with pool.connection(settings=ACME) as conn:
        with pytest.raises(errors.SyntaxError), conn.transaction():
            conn.execute("selec")
        assert conn.query_value(WHO) == "acme"
    with pool.connection(settings=ACME) as conn:
        for sql in ("begin", "rollback"):
            conn.execute(sql)
        assert conn.query_value(WHO) == "acme"


def test_they_outlive_a_first_statement_that_times_out(pool):
    with pool.connection(settings=ACME) as conn:
        with pytest.raises(pqpool.QueryTimeout):
            conn.execute("select pg_sleep(60)", timeout=0.1)
        assert conn.query_value(WHO) == "acme"


def test_they_follow_a_borrow_to_another_connection(admin, pool):
    with pool.connection(settings=ACME) as conn:
        terminate_all(admin)
        eventually(lambda: not backends(admin))
        assert conn.query_value(WHO) == "acme"


def test_values_stay_text(pool):
    key = uuid.uuid4()
    for value, shown in [("'; select \\ $1 é", None), ("", None), (7, "7"), (True, "on"), (key, str(key))]:
        assert pool.query_value(WHO, settings={"app.tenant": value}) == (shown or value)
    assert pool.query_value("show lock_timeout", settings={"lock_timeout": dt.timedelta(seconds=2)}) == "2s"
    for bad in ({"app.tenant": None}, {"app.tenant": "a\0"}, {"app.tenant": ["a"]}, ["app.tenant"], {1: "a"}):
        with pytest.raises((TypeError, ValueError), match="settings"):
            pool.query_value(WHO, settings=bad)


def test_they_need_the_reset(make_pool):
    with pytest.raises(pqpool.InterfaceError, match="outlive the borrow"):
        make_pool(reset=False).query(WHO, settings=ACME)


def test_tenants_see_only_their_rows_and_their_schemas(admin, make_pool):
    admin.execute("""create role member;
        create table orders as select (n % 4)::text tenant from generate_series(0, 7) n;
        alter table orders enable row level security; grant select on orders to member;
        create policy own on orders using (tenant = current_setting('app.tenant'))""")
    for n, kind in enumerate(["int", "text", "int", "numeric"]):
        admin.execute(f"create schema s{n}; create table s{n}.items as select {n}::{kind} id, 'a' as name")
    pool = make_pool(size=2, wait=60)

    def tenant(n):
        for _ in range(15):
            rows = pool.query("select tenant from orders", settings={"role": "member", "app.tenant": n})
            item = pool.query_value("select id from items where name = $1", ["a"], settings={"search_path": f"s{n}"})
            assert (rows, str(item), len(pool.query("select tenant from orders"))) == ([(str(n),)] * 2, str(n), 8)

    for work in [in_background(tenant, n) for n in range(4)]:
        work.result()


def test_a_tenants_request_takes_one_round_trip_and_stays_prepared(admin, proxy, make_pool):
    pool, sql = make_pool(proxy.conninfo), "select id from items where name = $1"
    for n in range(2):
        admin.execute(f"create schema s{n}; create table s{n}.items as select {n} id, 'a' as name")

    def both():
        assert [pool.query_value(sql, ["a"], settings=ACME | {"search_path": f"s{n}"}) for n in range(2)] == [0, 1]

    assert proxy.round_trips(both) == 2
    warm(pool, "select")
    for _ in range(5):
        both()
    before = len(proxy.sent)
    assert proxy.round_trips(both) == 2
    assert b"\0" + sql.encode() not in proxy.sent[before:]


@pytest.mark.parametrize("is_busy", [False, True])
def test_a_statement_that_is_sent_again_has_them_too(admin, make_pool, cleanup, is_busy):
    admin.execute("""create table t (x int); insert into t values (1); create type pair as (a int, b int);
        create function f(smallint) returns text language sql as $$ select current_setting('app.tenant', true) $$""")
    pool = make_pool(size=1 + is_busy)
    if is_busy:  # the reset then shares the statement's Sync
        cleanup.enter_context(pool.acquire())
    read = f"select ({WHO}), t.* from t where x::text = $1"
    write = "update t set x = x where x::text = $1 returning current_setting('app.tenant', true), t.*"
    assert pool.query_value("select f($1)", [5], settings=ACME) == "acme"
    assert pool.query_one(f"select ({WHO}), (1, 2)::pair", settings=ACME) == ("acme", (1, 2))
    for number, sql in enumerate([read, write] * 2):
        for _ in range(5):
            pool.query(sql, ["1"], settings=ACME)
        admin.execute(f"alter table t add c{number} int")
        assert pool.query_value(sql, ["1"], settings=ACME) == "acme"
        assert pool.query_value(sql, ["1"], settings=ACME | {"TimeZone": "Asia/Tokyo"}) == "acme"
        assert not pool.query_value(sql, ["1"])


def test_the_role_is_set_last_and_what_could_not_hold_is_refused(admin, pool):
    admin.execute("create role member")
    settings = {"role": "member", "session_authorization": "postgres", "log_statement": "none"}
    assert pool.query_value("select current_user::text", settings=settings) == "member"
    with pytest.raises(ValueError, match="default_transaction_read_only"):
        pool.query("select", settings={"transaction_read_only": True})


def test_those_that_were_never_sent_do_not_reach_a_plain_read(pool):
    warm(pool, WHO)
    pool.acquire(settings=ACME).release()
    assert pool.query_value(WHO) == ""
    with pytest.raises(errors.UndefinedObject):
        pool.query(WHO, settings={"no_such": 1})
    assert pool.query_value(WHO) == ""


def test_tenants_and_plain_reads_keep_apart_through_faults_and_migrations(admin, make_pool):
    admin.execute("create table t (x int); insert into t values (1)")
    pool, stop = make_pool(size=2, wait=60), threading.Event()
    statements = [f"select ({WHO}), t.* from t", f"select ({WHO}) from t where random() < 2", f"select ({WHO})"]

    def client(rng):
        answered = 0
        while not stop.is_set():
            tenant, sql = rng.choice(["", "", "a", "b"]), rng.choice(statements)
            settings = {"app.tenant": tenant} if tenant else None
            with contextlib.suppress(pqpool.ConnectionLost, TimeoutError):
                if rng.random() < 0.1:
                    pool.acquire(settings=settings).release()
                elif rng.random() < 0.3:
                    assert rng.choice(WAYS[:3] + WAYS[4:])(pool, settings, sql)[0][0] == tenant
                else:
                    timeout = rng.choice([None] * 20 + [0.0003])
                    assert pool.query_value(sql, settings=settings, timeout=timeout) == tenant
                answered += 1
        return answered

    clients = [in_background(client, random.Random(n)) for n in range(6)]
    for turn in range(30):
        time.sleep(0.04)
        admin.execute("alter table t drop extra" if turn % 2 else "alter table t add extra int")
        if turn == 15:
            terminate_all(admin)
    stop.set()
    assert all(work.result() for work in clients)


TENANT = "create function tenant() returns text language sql {} as $$select current_setting('app.tenant')$$"
FALSELY_IMMUTABLE = {
    "in the statement": (TENANT.format("immutable"), "select tenant()"),
    "in a view": (TENANT.format("immutable") + "; create view v as select tenant()", "select * from v"),
    "in a default": (
        TENANT.format("immutable") + "; create table t (x text default tenant())",
        "insert into t default values returning x",
    ),
    "in a plan of PL/pgSQL": (
        TENANT.format("immutable")
        + "; create function f() returns text language plpgsql as 'begin return tenant(); end'",
        "select f()",
    ),
    "by way of a view": (
        "create view v as select current_setting('app.tenant') tenant;"
        " create function f() returns text language sql immutable as 'select tenant from v'",
        "select f()",
    ),
    "by way of a stable one": (
        TENANT.format("stable") + "; create function f() returns text immutable return TENANT ()",
        "select f()",
    ),
}


def tenants_seen(pool, sql):
    return "".join(pool.query_value(sql, settings={"app.tenant": name}) for name in "abcdefgh")


@pytest.mark.parametrize("where", FALSELY_IMMUTABLE)
def test_an_immutable_function_that_reads_a_setting_passes_no_value_on(admin, make_pool, where):
    schema, sql = FALSELY_IMMUTABLE[where]
    admin.execute(schema)
    assert tenants_seen(make_pool(size=1), sql) == "abcdefgh"


@pytest.mark.parametrize("where", FALSELY_IMMUTABLE)
def test_nor_does_one_that_is_newer_than_the_pool(admin, make_pool, where):
    schema, sql = FALSELY_IMMUTABLE[where]
    pool = make_pool(size=1)
    pool.execute("select random()")
    admin.execute(schema)
    assert tenants_seen(pool, sql) == "abcdefgh"


def test_one_that_is_declared_so_under_a_prepared_statement_is_found(admin, make_pool):
    admin.execute(
        "create function tenant() returns text language plpgsql stable"
        " as $$ begin return current_setting('app.tenant'); end $$"
    )
    pool = make_pool(size=1)
    assert tenants_seen(pool, "select tenant()") == "abcdefgh"
    admin.execute("alter function tenant immutable")
    assert tenants_seen(pool, "select tenant()") == "abcdefgh"


def test_a_function_that_is_truly_immutable_leaves_other_statements_prepared(admin, make_pool):
    admin.execute(f"""{TENANT.format("stable")}; create function f(text) returns text immutable return lower($1);
        create function g(tenant json) returns text language sql immutable as $$select tenant->>'current_role'$$""")
    pool, other = make_pool(size=1), "select current_setting('app.tenant')"
    assert tenants_seen(pool, "select f(tenant())") == tenants_seen(pool, other) == "abcdefgh"
    assert other in prepared(pool)
