"""A statement that the catalog shows can change nothing needs no reset, and outlives its connection."""

import asyncio
import time

import pytest

import pqpool
from pqpool import driver, errors
from pqpool._session.catalog import guards
from tests.support.helpers import backends, eventually, in_background, warm

PATH = {"search_path": "front,public"}
MARK = "language plpgsql immutable as $$ begin perform set_config('app.mark', 'left', false); return {}; end $$"
TRUE, ONE = f"returns bool {MARK.format('true')}", f"returns int {MARK.format(1)}"
SCHEMA = f"""create schema front; create role member login; grant usage on schema front to member;
    create table t (id int, name text); insert into t values (1, 'a'), (2, 'b'); grant select on t to member;
    create function mark() {TRUE}"""
SETS = "set_config('app.mark', 'left', false)"
PARTITIONS = """create table p (id int) partition by list (id); create table middle partition of p default
    partition by list (id); create table leaf partition of middle for values in (1); insert into p values (1)"""
CHECKED = "create domain d as int"
ADD_CHECK = "alter domain d add check (mark())"
JSON_ORDER = (
    f"create function cmp(json, json) {ONE}; create function less(json, json) {TRUE};"
    + "".join(f"create operator {op} (function = less, leftarg = json, rightarg = json);" for op in ("<<<", "==="))
    + "create operator class o default for type json using btree as operator 1 <<<, operator 3 ===, function 1 cmp"
)


def operator(name, right):
    return (
        f"create function op(text, {right}) {TRUE};"
        f" create operator {name} (function = op, leftarg = text, rightarg = {right})"
    )


# What there is at first; a statement; and what makes it run someone's code. Without that last, it does from the start.
TRICKS = {
    "a volatile built-in": ("", "select set_config('app.mark', 'left', false)", ""),
    "a function that claims to be immutable": ("", "select mark()", ""),
    "a qualified function": (
        f"create schema far; grant usage on schema far to member; create function far.f() {TRUE}",
        "select far.f()",
        "",
    ),
    "a function named like a keyword": (f"create function over() {TRUE}", "select over()", ""),
    "a function in a slice": (f"create function f() {ONE}", "select (array[1])[1:f()]", ""),
    "an attribute": (f"create function f(t) {TRUE}", "select true is distinct from t.f from t", ""),
    "a built-in as an attribute": (
        "",
        "select ($$select to_tsvector(set_config('app.mark', 'left', false))$$::text).ts_stat",
        "",
    ),
    "a column that becomes an attribute": (
        "",
        "select t.name from t",
        f"alter table t drop name; create function name(t) {TRUE}",
    ),
    "an overload": (
        "",
        "select abs(name::varchar::int2), lower(name::varchar) from (select '1' as name) s",
        f"create function lower(varchar) {TRUE}",
    ),
    "an aggregate": (
        "",
        "select max(name::varchar) from t",
        f"create function step(bool, varchar) {TRUE}; create aggregate max(varchar) (sfunc = step, stype = bool)",
    ),
    "an alias of a built-in": (
        "create function f(text, text, bool) returns text language internal immutable as 'set_config_by_name'",
        "select f('app.mark', 'left', false)",
        "",
    ),
    "an extension's function that is replaced": (
        "create extension fuzzystrmatch",
        "select difference('a', name) from t",
        f"create or replace function difference(text, text) {ONE}",
    ),
    "an extension's function that runs a query": (
        "create extension tablefunc",
        "select * from crosstab2($$select 'a'::text, 'b'::text, mark()::text$$)",
        "",
    ),
    "an operator": ("", "select name = 'a'::varchar from t", operator("=", "varchar")),
    "an operator behind IN": ("", "select name in ('a'::varchar) from t", operator("=", "varchar")),
    "an operator behind LIKE": ("", "select name like 'a'::varchar from t", operator("~~", "varchar")),
    "an operator before a sign": (operator("<*", "int"), "select name<*-1 from t", ""),
    "an operator class": (JSON_ORDER, "select to_json(id) j from t order by j", ""),
    "a function behind a keyword": (
        f"create function pg_catalog.btrim(int) {TRUE}",
        "select trim(id) from t",
        "",
    ),
    "a cast": (
        "create type mood as enum ('a'); create table m as select 'a'::mood x",
        "select x::text from m",
        f"create function f(mood) returns text {MARK.format(1)}; create cast (mood as text) with function f",
    ),
    "a cast to JSON": (
        "create type mood as enum ('a'); create table m as select 'a'::mood x",
        "select to_json(x) from m",
        f"create function f(mood) returns json {MARK.format(1)}; create cast (mood as json) with function f",
    ),
    "a cast behind ||": (
        "create type mood as enum ('a'); create table m as select 'a'::mood x",
        "select x || ''::text from m where $1::int > 0",
        f"create function f(mood) returns text {MARK.format(1)}; create cast (mood as text) with function f",
    ),
    "a cast of a row": (
        "",
        "select t::text from t",
        f"create function f(t) returns text {MARK.format(1)}; create cast (t as text) with function f",
    ),
    "a view behind a number": ("create view v as select mark()", "select *, 100. from v", ""),
    "a set of a domain": (CHECKED, "select id::setof d from t", ADD_CHECK),
    "a domain": (CHECKED, "select id::d from t", ADD_CHECK),
    "a domain's built-in": (
        CHECKED,
        "select 1::d",
        "alter domain d add check (set_config('app.mark', 'left', false) > '')",
    ),
    "a domain in a domain's check": (
        f"{CHECKED}; create domain e as int check (value::d > 0)",
        "select 1::e",
        ADD_CHECK,
    ),
    "a domain as an attribute": (CHECKED, "select (id).d from t", ADD_CHECK),
    "a domain that is inferred": (
        f"{CHECKED}; create table u as select 1::d x",
        "select lag(x, 1, $1) over () from u",
        ADD_CHECK,
    ),
    "a domain in a composite": (f"{CHECKED}; create type c as (x d)", "select row(id)::c from t", ADD_CHECK),
    "a domain in a record from JSON": (
        f"{CHECKED}; {ADD_CHECK}",
        """select * from json_to_record('{"a": 1}') as r (a d)""",
        "",
    ),
    "a domain's input function": (
        f"{CHECKED}; {ADD_CHECK}",
        "select array_in('{1}', 'd'::text::regtype, -1) is null",
        "",
    ),
    "a range's distance": (
        f"create function f(int, int) returns float8 {MARK.format(1)};"
        "create type r as range (subtype = int, subtype_diff = f);"
        "create table u as select r(n, 2 * n) x from generate_series(1, 9) n; analyze u",
        "select count(*) from u where x @> r(4, 5)",
        "",
    ),
    "a view": ("", "select * from t", "create view front.t as select mark(); grant select on front.t to member"),
    "a view in a table's place": (
        "",
        "select id from t",
        "drop table t; create view t as select mark() id; grant select on t to member",
    ),
    "a policy": (
        "",
        "select id from t",
        "alter table t enable row level security; create policy p on t using (mark())",
    ),
    "an index": ("", "select id from t where id > 0", "create index on t (id) where mark()"),
    "statistics": (
        "",
        "select id from t where id > 0",
        "create statistics s on (mark() or id > 0), id from t; analyze t",
    ),
    "a child": ("", "select id from t", "create table child () inherits (t); create index on child (id) where mark()"),
    "a built-in in a view": (
        "create view v as select 'a'::text x",
        "select x from v",
        f"create or replace view v as select {SETS} x",
    ),
    "a built-in in a view of a view": (
        "create view v as select 'a'::text x; create view w as table v",
        "select x from w",
        f"create or replace view v as select {SETS} x",
    ),
    "a built-in in a view's subquery": (
        "create view v as select id from t",
        "select id from v",
        f"create or replace view v as select id from t where exists(select from t where name < {SETS})",
    ),
    "an aggregate in a view": (
        f"create function step(bool, int) {TRUE}; create aggregate every(int) (sfunc = step, stype = bool);"
        "create view v as select bool_and(id > 0) x from t",
        "select x from v",
        "create or replace view v as select every(id) x from t",
    ),
    "an operator in a view": (
        f"{operator('<*', 'int')}; create view v as select true x",
        "select x from v",
        "create or replace view v as select name <* 1 x from t",
    ),
    "a domain in a view": (f"{CHECKED}; create view v as select id::d from t", "select * from v", ADD_CHECK),
    "an extension's function in a view, that is replaced": (
        "create extension fuzzystrmatch; create view v as select difference('a', name) from t",
        "select * from v",
        f"create or replace function difference(text, text) {ONE}",
    ),
    "an extension's function that is replaced by one in SQL": (
        "create extension fuzzystrmatch",
        "select soundex(name) from t",
        f"create or replace function soundex(text) returns text immutable return {SETS}",
    ),
    "a built-in in a policy": (
        "alter table t enable row level security; create policy p on t using (true)",
        "select id from t",
        f"alter policy p on t using (name < {SETS})",
    ),
    "a view in a policy": (
        "create view v as select 'z'::text x; alter table t enable row level security;"
        "create policy p on t using (name < (table v))",
        "select id from t",
        f"create or replace view v as select {SETS} x",
    ),
    "a policy behind a view": (
        "create view v as table t; alter view v owner to member; alter table t enable row level security;"
        "create policy p on t using (true)",
        "select id from v",
        f"alter policy p on t using (name < {SETS})",
    ),
    "an index behind a view": (
        "create view v as table t",
        "select id from v where id > 0",
        "create index on t (id) where mark()",
    ),
    "an index whose function has only constants": (
        f"create function f(int, int) {TRUE}",
        "select id from t where id > 0",
        "create index on t ((f(1, 2) or f(id, id)))",
    ),
    "a partition's index": (PARTITIONS, "select id from p where id > 0", "create index on leaf (id) where mark()"),
    "a new partition of a partition": (
        PARTITIONS,
        "select id from p where id > 0",
        "create table other partition of middle default; create index on other (id) where mark()",
    ),
    "a write in WITH": (
        f"create function f() returns trigger {MARK.format('null')}; grant all on t to member;"
        "create trigger f after delete on t execute function f()",
        "with gone as (delete from t) select 1",
        "",
    ),
}


@pytest.mark.parametrize("when", ["at first", "once warm"])
@pytest.mark.parametrize("trick", TRICKS)
def test_no_select_that_runs_someones_code_passes_for_plain(admin, server, cleanup, trick, when):
    schema, sql, change = TRICKS[trick]
    params = ["1"] * sql.count("$1")
    admin.execute(f"{SCHEMA}; alter default privileges grant select on tables to member; {schema}")
    cleanup.callback(admin.execute, "drop function if exists pg_catalog.btrim(int)")
    member = pqpool.Conninfo.parse(server).replace(user="member")
    pool = cleanup.enter_context(pqpool.Pool.create(member, size=1, settings=PATH))
    left = "select current_setting('app.mark', true) = 'left'"

    def in_a_transaction():
        with pool.transaction(isolation="repeatable read") as conn:
            conn.query("select 1")
            conn.query(sql, params)

    def never_shows():
        for run in [lambda: pool.query(sql, params), in_a_transaction] * 4:
            run()
            assert not pool.query_value(left, cache=False)

    if when == "once warm":
        never_shows()
    admin.execute(change)
    never_shows()
    admin.execute("analyze")
    never_shows()
    with pqpool.connect(member, settings=PATH) as plain:
        plain.query(sql, params)
        assert plain.query_value(left), "the trick must work"


def test_the_proof_is_what_stops_them(admin, server, monkeypatch):
    monkeypatch.setattr(guards, "guard", lambda checks, proof, whole=guards.guard: whole(checks, []))
    admin.execute(SCHEMA)
    with pqpool.Pool.create(server, size=1) as pool:
        warm(pool, "select id from t")
        admin.execute("create index on t (id) where mark()")
        pool.query("select id from t")
        assert pool.query_value("select current_setting('app.mark')") == "left"


@pytest.mark.parametrize("other", ["is older", "was asked by another role"])
def test_facts_that_disagree_prove_nothing(admin, pool, other):
    def overload():
        admin.execute(f"create schema postgres; create function postgres.lower(varchar) {TRUE}")

    admin.execute(f"{SCHEMA}; create table u as select 'a'::varchar x; grant select on u to member")
    if other == "is older":
        warm(pool, "select lower(x) from u")
        overload()
        admin.execute("alter table u rename to old; create table n (x varchar, y bool default lower(''::varchar))")
        admin.execute("insert into n values ('a')")
    else:
        overload()
        admin.execute("create table n as table u")
        warm(pool, "table u")
        for _ in range(3):
            pool.query("select lower(x) from u", settings={"role": "member"})
    for _ in range(10):
        assert pool.query_value("select lower(x) from n") is True
        assert pool.query_value("select current_setting('app.mark')", cache=False) == ""


def test_a_change_after_a_transactions_snapshot_is_not_missed(admin, server):
    admin.execute(SCHEMA)
    sql = "select name = 'a'::varchar from t"
    with pqpool.Pool.create(server, size=1) as pool:
        warm(pool, sql)
        with pool.transaction(isolation="repeatable read") as conn:
            conn.query("select 1")
            admin.execute(operator("=", "varchar"))
            assert conn.query(sql) == [(True,), (True,)]
        for _ in range(2):
            assert pool.query_value("select current_setting('app.mark')", cache=False) == ""
            pool.query(sql)


def test_a_policy_that_comes_while_the_statement_waits_for_its_lock(admin, server):
    admin.execute(SCHEMA)
    with pqpool.Pool.create(pqpool.Conninfo.parse(server).replace(user="member"), size=1) as pool:
        warm(pool, "select id from t")
        with pqpool.connect(server) as migration, migration.transaction():
            migration.execute(TRICKS["a policy"][2])
            read = in_background(pool.query, "select id from t")
            eventually(lambda: backends(admin, "wait_event_type = 'Lock'"))
        assert len(read.result()) == 2
        assert pool.query_value("select current_setting('app.mark')") == ""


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


def resets_during(proxy, work):
    before = len(proxy.sent)
    work()
    time.sleep(0.02)
    return proxy.sent[before:].count(b"pqpool_reset_0")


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
                for read in READS:
                    pipeline.query(*read)

    def by_failure():
        with pytest.raises(errors.InvalidTextRepresentation), pool.transaction() as conn:
            conn.query("select * from users where email = $1", ["a@b"])
            conn.query("select $1::int", ["x"])

    ways = [by_shortcut, by_block, lambda: by_block(lambda: pool.transaction("serializable")), by_failure]
    for way in [by_shortcut] * 3 + ways * 2:
        resets_during(proxy, way)
    assert [resets_during(proxy, way) for way in ways] == [0, 0, 0, 0]
    admin.execute("analyze; create index on orders (total)")
    assert resets_during(proxy, by_shortcut) == 0
    assert (
        admin.query_value("select query from pg_stat_activity where client_port is not null and state = 'idle'")
        == READS[-1][0]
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


@pytest.mark.parametrize(
    ("schema", "reason"),
    [
        (
            "create foreign data wrapper nowhere; create server far foreign data wrapper nowhere;"
            " create foreign table f partition of middle default server far",
            "f is a foreign table",
        ),
        (
            "do $$ begin for n in 2..502 loop"
            " execute format('create table p%s partition of middle for values in (%1$s)', n); end loop; end $$",
            "p reaches a table with over 500 partitions, too many to check",
        ),
    ],
)
def test_partitions_that_cannot_be_checked_are_not_plain(admin, pool, cleanup, schema, reason):
    admin.execute(f"{PARTITIONS}; {schema}")
    cleanup.callback(admin.execute, "drop foreign data wrapper if exists nowhere cascade")
    assert pool.diagnose("select id from p where id = $1") == pqpool.Diagnosis(True, False, [reason])


LOOKUP = "select note from t where note = $1"


@pytest.fixture
def reader(admin, proxy, make_pool, table):
    admin.execute("insert into t values (1, 'needle')")
    pool = make_pool(proxy.conninfo, size=2)
    warm(pool, LOOKUP, ["a"])
    return pool


@pytest.mark.parametrize("way", ["shortcut", "connection", "transaction"])
def test_a_borrows_first_read_outlives_its_connection(proxy, reader, way):
    proxy.cut_after = b"needle"
    if way == "shortcut":
        assert reader.query_value(LOOKUP, ["needle"]) == "needle"
    else:
        with getattr(reader, way)() as conn:
            assert conn.query_value(LOOKUP, ["needle"]) == "needle"
            assert conn.in_transaction == (way == "transaction")
    assert reader.stats().discards == {"lost": 1}


def test_a_later_one_does_not_but_leaves_no_doubt(proxy, reader):
    with reader.connection() as conn:
        conn.execute("set work_mem = '9MB'")
        proxy.cut_after = b"needle"
        with pytest.raises(pqpool.ConnectionLost) as raised:
            conn.query(LOOKUP, ["needle"])
    assert type(raised.value) is pqpool.ConnectionLost


def test_a_read_that_ends_every_connection_is_not_sent_for_ever(proxy, reader, monkeypatch):
    monkeypatch.setattr(type(proxy), "cut_after", property(lambda _: b"needle", lambda *_: None), raising=False)
    with pytest.raises(pqpool.ConnectionLost):
        reader.query(LOOKUP, ["needle"])
    assert proxy.sent.count(b"needle") == 4


def test_a_read_that_times_out_leaves_no_doubt(admin, reader):
    with admin.transaction():
        admin.execute("lock table t")
        with pytest.raises(pqpool.QueryTimeout) as raised:
            reader.query(LOOKUP, ["needle"], timeout=0.05)
    assert type(raised.value) is pqpool.QueryTimeout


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
