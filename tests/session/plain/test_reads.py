"""A read that the catalog shows can change nothing needs no reset."""

import asyncio
import time

import pytest

import pqpool
from pqpool import driver, errors
from tests.session.plain.support import SCHEMA, resets_during
from tests.support.helpers import warm

EVERYDAY = """
    create extension citext; create extension hstore; create extension pg_trgm; create extension btree_gist;
    create type mood as enum ('ok'); create type span as range (subtype = float8);
    create domain address as citext check (value ~ '@');
    create table users (id int primary key, email address unique, mood mood, doc jsonb,
        at timestamptz check (at > '2000-01-01'));
    create table orders (id int, user_id int references users, total numeric); create index on users (lower(email));
    create schema auth; create function auth.email() returns text language sql return 'a';
    create type other as enum (); create function other(varchar) returns other return null::other;
    create cast (varchar as other) with function other as implicit;
    create materialized view totals as select 1 n;
    create function same(other, text) returns bool return true;
    create operator = (function = same, leftarg = other, rightarg = text);
    create extension unaccent; create function bare(text) returns text immutable return unaccent('unaccent', $1);
    create table people (id int, name text check (bare(name) <> ''), at date check (at < now()));
    create index on people (bare(lower(name))); create view names as select id, upper(name), current_date from people;
    create table logs (id int, at date) partition by range (at); create table old partition of logs default;
    create table notes (tenant text); alter table notes enable row level security;
    create policy own on notes using (tenant = current_setting('app.tenant', true)
        or tenant in (select name from people));
    insert into users values (1, 'a@b', 'ok', '{}', now())"""
READS = [
    ("select 1", []),
    ("select * from people where name = $1", ["a"]),
    ("select * from names where id = $1", [1]),
    ("select count(*) from logs join notes on true where id = $1", [1]),
    ("select replace(name, 'a', 'b'), gen_random_uuid() from people", []),
    ("select $1::int", [1]),
    ("select * from users where email = $1", ["A@b"]),
    ("select u.email, count(*), max(o.total) from users u left join orders o on o.user_id = u.id group by 1", []),
    ("select doc ->> 'a', lower(email), now() - at from users where id = any($1) order by email limit $2", [[1], 5]),
    ("with ids as (table totals) select json_agg(users), row_number() over () from users, ids where mood = 'ok'", []),
    ("select extract(year from at at time zone 'UTC') from users where email ilike $1 or email % $1", ["a%"]),
]


def test_everyday_reads_need_no_reset(admin, proxy, make_pool):
    admin.execute(EVERYDAY)
    pool = make_pool(proxy.conninfo)

    def by_shortcut():
        for read in READS:
            pool.query(*read)

    def by_block(borrow=pool.connection):
        with borrow() as conn:
            for read in READS:
                conn.query(*read)
            with conn.transaction(), conn.pipeline() as pipeline:
                for read in READS[:6]:
                    pipeline.query(*read)

    def by_failure():
        with pytest.raises(errors.InvalidTextRepresentation), pool.transaction() as conn:
            conn.query("select * from users where email = $1", ["a@b"])
            conn.query("select $1::int from users", ["x"])

    ways = [by_shortcut, by_block, lambda: by_block(lambda: pool.transaction("read committed")), by_failure]
    for way in [by_shortcut] * 3 + ways * 2:
        resets_during(proxy, way)
    assert [resets_during(proxy, way) for way in ways] == [0, 0, 0, 1]  # a failure skips the recheck
    admin.execute("analyze; create index on orders (total)")
    assert resets_during(proxy, by_shortcut) == 0
    assert (
        admin.query_value("select query from pg_stat_activity where client_port is not null and state = 'idle'")
        == f"-- {READS[-1][0]}"
    )


@pytest.mark.parametrize("sql", ["select pg_advisory_xact_lock(1)", "select random()"])
def test_other_selects_do(proxy, make_pool, table, sql):
    pool = make_pool(proxy.conninfo)
    warm(pool, sql)
    time.sleep(0.02)
    assert resets_during(proxy, lambda: pool.query(sql)) == 1


def test_one_other_statement_among_them_brings_the_reset_back(pool, table):
    warm(pool, "select id from t")
    with pool.transaction() as conn:
        conn.query("select id from t")
        conn.execute("set work_mem = '9MB'")
        conn.query("select id from t")
    assert pool.query_value("show work_mem") == "4MB"


def test_a_tenants_read_needs_no_reset_and_leaves_no_setting(admin, proxy, make_pool):
    admin.execute(f"{SCHEMA}; create table front.t as select 7 id; grant select on front.t to member")
    pool = make_pool(proxy.conninfo)
    tenant = {"role": "member", "search_path": "front", "app.tenant": "acme", "statement_timeout": "5s"}
    sql = "select max(id), current_user::text, current_setting('app.tenant') from t"

    def read():
        assert pool.query(sql, settings=tenant) == [(7, "member", "acme")]
        with pool.connection(settings=tenant) as conn:
            assert conn.query(sql) == conn.query(sql) == [(7, "member", "acme")]
        assert pool.query(sql) == [(2, "postgres", "")]

    assert [resets_during(proxy, read) for _ in range(7)][-1] == 0
    with pool.connection(settings=tenant) as conn:
        conn.query(sql)
        conn.execute("set app.tenant = 'own'")
        with conn.transaction():
            assert conn.query(sql) == [(7, "member", "own")]
        assert conn.query(sql) == [(7, "member", "own")]
    with pytest.raises(errors.InvalidParameterValue):
        pool.query(sql, settings=tenant | {"role": "nobody"})
    read()


@pytest.mark.parametrize(
    ("settings", "sql", "expected"),
    [
        (
            {"default_transaction_isolation": "serializable"},
            "select current_setting('transaction_isolation')",
            "serializable",
        ),
        ({"DateStyle": "ISO, DMY"}, "select '01/02/2020'::text::date::text", "2020-02-01"),
    ],
)
def test_a_setting_that_cannot_be_local_holds_for_a_plain_read_too(pool, settings, sql, expected):
    usual = warm(pool, sql)
    assert {pool.query_value(sql, settings=settings) for _ in range(6)} == {expected}
    assert pool.query(sql) == usual


def test_a_rollback_that_waits_for_the_next_borrower_is_written_though_the_loop_has_stopped(admin, server, table):
    async def read(pool):
        for _ in range(50):
            conn = await driver.acquire(pool, False)
            transaction = await driver.begin(conn)
            assert await driver.execute(conn, "select now() = statement_timestamp() or true from t") == []
            await transaction.rollback(wait=False)
            driver.let_go(conn)

    with pqpool.Pool.create(server, size=1) as pool:
        asyncio.run(read(pool))
        admin.execute("set lock_timeout = '10s'; drop table t")
        assert (pool.query_value("select 1"), pool.stats().replaced) == (1, 0)
