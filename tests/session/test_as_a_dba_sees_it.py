"""The cache hides no wait, adds no deadlock and no noise, and costs a large catalog nothing."""

import contextlib
import re
import sys
from pathlib import Path

import pytest

import pqpool
from pqpool import errors
from pqpool._catalog import facts
from pqpool.testing import temporary_server
from tests.support.helpers import backends, eventually, in_background, prepared, warm

LOOKUP = "select * from t\nwhere note = $1"
SHOWN = "select state, query from pg_stat_activity where backend_type = 'client backend' and pid <> pg_backend_pid()"


def shows(admin, state, sql):
    return [(now, query.removeprefix("-- ").split()) for now, query in admin.query(SHOWN)] == [(state, sql.split())]


def later_in_a_transaction(pool, sql, params):
    with pool.transaction() as conn:
        conn.execute("select 1")
        return conn.query(sql, params)


def by_shortcut(pool, sql, params):
    return pool.query(sql, params)


@pytest.mark.parametrize("way", [by_shortcut, later_in_a_transaction])
def test_a_statement_that_waits_for_a_lock_is_active_with_its_text(admin, pool, table, way):
    warm(pool, LOOKUP, ["a"])
    with admin.transaction():
        admin.execute("lock table t")
        rows = in_background(way, pool, LOOKUP, ["a"])
        eventually(lambda: admin.query_value("select count(*) from pg_locks where not granted"))
        assert shows(admin, "active", LOOKUP)
    assert (rows.result(), prepared(pool)) == ([], [LOOKUP])


@pytest.mark.parametrize("sql", ["select id from t", "select id::float8 from t", "update t set id = 1"])
def test_an_idle_transaction_shows_its_last_statement(admin, pool, table, sql):
    for _ in range(6):
        with pool.transaction() as conn:
            conn.execute("select 1")
            conn.execute(sql)
            assert shows(admin, "idle in transaction", sql)


@pytest.mark.parametrize(
    "sql",
    [
        "select (select count(*) from orders where id = users.id) from users",
        "update users set id = (select count(*) from orders)",
        "select * from users where id in (select id from orders)",
    ],
)
def test_locks_are_taken_in_the_statements_own_order(admin, server, pool, sql):
    admin.execute("create table users (id int); create table orders (id int)")
    warm(pool, sql)
    assert prepared(pool) == [sql]
    with pqpool.connect(server) as migration, migration.transaction():
        migration.execute("alter table users alter id set statistics 9; lock table users")
        rows = in_background(pool.query, sql)
        eventually(lambda: backends(admin, "wait_event_type = 'Lock'"))
        migration.execute("lock table orders nowait")
    assert rows.result() == []


@pytest.mark.parametrize(
    ("sql", "mode"),
    [
        ("with t as (select 1 n) select n from t", "access exclusive"),
        ("select 1 from u join u other using (t)", "access exclusive"),
        ("insert into u select * from u on conflict (id) do update set id = 1, t = 2", "access exclusive"),
        ("insert into guarded values (1)", "access exclusive"),
        ("select 1 from u left join t using (id) for update of u", "exclusive"),
    ],
)
def test_no_lock_is_taken_that_a_fresh_parse_would_not_take(admin, make_pool, table, sql, mode):
    admin.execute("""create table u (id int primary key, t int); create table guarded (id int); create role member;
        alter table guarded enable row level security; create policy p on guarded for insert with check (true);
        create policy d on guarded for delete using (id in (select id from t));
        grant all on t, u, guarded to member""")
    pool = make_pool(settings={"lock_timeout": "50ms", "role": "member"})
    expected = warm(pool, sql)
    with admin.transaction():
        admin.execute(f"lock table t in {mode} mode")
        assert warm(pool, sql) == expected


def test_what_a_transaction_has_checked_is_not_checked_again(proxy, make_pool, table):
    pool = make_pool(proxy.conninfo)
    warm(pool, LOOKUP, ["a"])
    with pool.transaction() as conn:
        conn.query(LOOKUP, ["a"])
        before = len(proxy.sent)
        conn.query(LOOKUP, ["a"])
        assert len(re.findall(rb"pqpool_\w+", proxy.sent[before:])) == 2  # the statement and its recheck


def test_a_new_statement_over_known_tables_asks_the_catalog_nothing(pool, table):
    asked = "select generic_plans + custom_plans from pg_prepared_statements where statement ^@ 'with recursive'"
    warm(pool, LOOKUP, ["a"])
    before = pool.query_value(asked, cache=False)
    for number in range(10):
        warm(pool, f"select t.id + {number} from t")
    assert (before, pool.query_value(asked, cache=False), len(prepared(pool))) == (1, 1, 11)


def test_a_mix_that_overflows_the_cache_leaves_it_alone(make_pool, table):
    pool = make_pool(statement_cache=4)

    def names_after_a_round():
        for number in range(20):
            pool.query(f"select id + {number} from t")
        return pool.query(
            "select name from pg_prepared_statements where name ~ '^pqpool_[0-9]' order by 1", cache=False
        )

    rounds = [names_after_a_round() for _ in range(6)]
    assert (rounds[3], len(rounds[3])) == (rounds[5], 4)


def test_no_statement_is_run_from_an_old_parse(pool, table, monkeypatch):
    def parsed_at():
        warm(pool, LOOKUP, ["a"])
        return pool.query_value(
            "select prepare_time from pg_prepared_statements where statement = $1", [LOOKUP], cache=False
        )

    monkeypatch.setattr(facts, "LIFETIME", 0.3)
    first = eventually(parsed_at)
    assert eventually(lambda: (parsed_at() or first) > first)


def test_a_comment_in_an_immutable_function_changes_nothing(admin, make_pool, table):
    admin.execute("create function f() returns int immutable language sql as 'select 1 -- not of current_user'")
    pool = make_pool()
    warm(pool, LOOKUP, ["a"])
    assert prepared(pool) == [LOOKUP]


def test_a_pool_reads_no_more_than_a_few_of_very_many_functions(admin, proxy, make_pool):
    admin.execute("""do $$ begin for n in 1..300 loop execute format($sql$ create schema s%s;
        create function s%1$s.g() returns int immutable language sql as 'select 1';
        create function s%1$s.f() returns int immutable language sql as 'select s%1$s.g()' $sql$, n);
        end loop; end $$""")
    make_pool(proxy.conninfo, size=4)
    assert (proxy.sent.count(b"provolatile = 'i' and prokind = 'f' and not") > 0, b"recursive" in proxy.sent) == (
        True,
        False,
    )


@pytest.fixture(scope="module")
def logged():
    settings = {"session_preload_libraries": "auto_explain", "auto_explain.log_min_duration": 0}
    with temporary_server(settings | {"jit_above_cost": 0}) as server:
        yield server


@pytest.fixture
def watched(logged):
    """A pool, and a function that gives what the server has logged since."""
    log = logged.folder / "log"
    with pqpool.connect(logged) as admin:
        admin.execute("""drop schema public cascade; create schema public; create type mood as enum ('a');
            create table t (id int, note text, price numeric, m mood); insert into t values (1, 'a', 1, 'a')""")
    start = log.stat().st_size
    with pqpool.Pool.create(logged, size=1, settings={"jit_above_cost": "1000"}) as pool:
        yield pool, lambda: log.read_bytes()[start:].decode()


def error_lines(log):
    return re.findall(r"ERROR: +(.*)", log)


def test_calls_that_succeed_log_no_error_and_nothing_of_ours_is_compiled(watched):
    pool, log = watched
    for isolation in ["read committed", "repeatable read", "serializable"] * 2:
        with pool.transaction(isolation=isolation) as conn:
            conn.query(LOOKUP, ["a"])
            conn.execute("update t set price = least($1, $2)", [0.5, 1.5])
            assert conn.query_value("select least($1, $2) * price from t", [2.0, 3.0]) == 1
            assert conn.query_value("select jsonb_build_object('a', $1, 'b', $2)", [0.5, 1.5]) == {"a": 0.5, "b": 1.5}
    assert (error_lines(log()), "JIT:" in log(), "with recursive" in log()) == ([], False, True)


@pytest.mark.parametrize("params", [[0.5] * 4, [1, 0.5, [], None], ["a"] * 4])
def test_a_call_that_fails_logs_at_most_two(watched, params):
    pool, log = watched
    with pytest.raises(errors.UndefinedFunction):
        pool.query("select nosuch($1, $2, $3, $4)", params)
    assert 1 <= len(error_lines(log())) <= 2


@pytest.mark.parametrize("migration", ["alter table t add extra int", "drop type mood cascade"])
def test_a_migration_logs_few_and_they_are_recognisably_ours(logged, watched, migration):
    pool, log = watched
    statements = [LOOKUP, "select id from t where note = $1", "update t set note = $1", "select $1::mood"]
    for sql in statements:
        warm(pool, sql, ["a"])
    with pqpool.connect(logged) as admin:
        admin.execute(migration)
    for sql in statements[:3]:
        warm(pool, sql, ["a"])
    with contextlib.suppress(errors.UndefinedObject):
        pool.query(statements[3], ["a"])
    ours = [line for line in error_lines(log()) if line != 'type "mood" does not exist at character 12']
    assert 1 <= len(ours) <= 3
    assert all("pqpool: what this statement relied on has changed" in line for line in ours), ours


def test_borrowers_in_other_time_zones_or_with_fewer_rights_log_none(watched):
    pool, log = watched
    pool.execute("""create schema far; create type far.pair as (a int); create table public.u (id int, pair far.pair);
        create role member; grant usage on schema public to member; grant select on t, u to member""")
    for zone in ["Asia/Tokyo", "Europe/Paris"] * 8:
        settings = {"TimeZone": zone, "role": "member"}
        assert pool.query("select id from t where now() - interval '1 day' < now()", settings=settings) == [(1,)]
        assert pool.query("select id from u", settings=settings) == []
    assert error_lines(log()) == []


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_backend_stays_small(admin, server):
    def megabytes(pid):
        return int(re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024

    admin.execute(";".join(f"create table t{number} (id serial primary key, note text)" for number in range(20)))
    with pqpool.Pool.create(server, size=1) as pool:
        pid = pool.query_value("select pg_backend_pid()")
        at_first = megabytes(pid)
        for number in list(range(20)) * 6:
            pool.query(f"select * from t{number} where id = $1", [1])
        assert len(prepared(pool)) == 20 and megabytes(pid) - at_first < 8
