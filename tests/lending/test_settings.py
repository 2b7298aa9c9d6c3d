"""Settings for one borrow."""

import datetime as dt
import uuid

import pytest

import pqpool
from pqpool import errors
from tests.support.helpers import backends, eventually, in_background, terminate_all, warm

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
    assert sql.encode() not in proxy.sent[before:]
