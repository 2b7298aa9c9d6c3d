"""No kept plan carries one borrower's rights or values to the next, or outlasts what it was made of."""

import subprocess

import pytest

import pqpool
from pqpool import errors
from pqpool.testing import _programs, _unprivileged, temporary_server
from tests.support.helpers import prepared, warm

ROLES = """create role a; create role b; create role staff; grant staff to a;
    alter default privileges grant all on tables to public; create table t as select 1 x"""
PROCEDURAL = "language plpgsql as 'begin return {}; end'"
SECRETS = {
    "in SQL": "language sql stable as 'select 42'",
    "immutable": "immutable security definer " + PROCEDURAL.format(42),
}
# What there is at first; a statement; and what makes it reach `secret()`.
PATHS = {
    "a call": ("", "select secret()", ""),
    "a view": ("create view v as select 42 x", "select x from v", "create or replace view v as select secret() x"),
    "a view of a view": (
        "create view v as select 42 x; create view w as table v",
        "select x from w",
        "create or replace view v as select secret() x",
    ),
    "a policy": (
        "alter table t enable row level security; create policy p on t using (true)",
        "select 42 from t",
        "alter policy p on t using (secret() > 0)",
    ),
    "a policy behind a view": (
        "create view v as table t; alter view v owner to staff",
        "select 42 from v",
        "alter table t enable row level security; create policy p on t using (secret() > 0)",
    ),
    "a default": (
        "create table u (x int default 42)",
        "insert into u default values returning x",
        "alter table u alter x set default secret()",
    ),
    "a default that an update asks for": (
        "alter table t alter x set default 42",
        "update t set x = default returning x",
        "alter table t alter x set default secret()",
    ),
    "a default behind a rule": (
        "create table u (x int); create rule r as on update to t do also insert into u default values",
        "update t set x = 42 returning x",
        "alter table u alter x set default secret()",
    ),
    "an argument's default": (
        f"create function f(n int default 42) returns int {PROCEDURAL.format('n')}",
        "select f()",
        f"create or replace function f(n int default secret()) returns int {PROCEDURAL.format('n')}",
    ),
    "a function that comes to be in SQL": (
        f"create function f() returns int {PROCEDURAL.format(42)}",
        "select f()",
        "create or replace function f() returns int language sql as 'select secret()'",
    ),
    "an operator": (
        f"create function f(int) returns int {PROCEDURAL.format(42)};"
        " create operator ### (function = f, rightarg = int)",
        "select ### 1",
        "create or replace function f(int) returns int language sql as 'select secret()'",
    ),
    "a cast": (
        f"create type mood as enum ('ok'); create function f(mood) returns int {PROCEDURAL.format(42)};"
        " create cast (mood as int) with function f",
        "select 'ok'::mood::int",
        "create or replace function f(mood) returns int language sql as 'select secret()'",
    ),
}


def only_for_a(definition):
    return f"""create function secret() returns int {definition};
        revoke execute on function secret from public; grant execute on function secret to a"""


def warm_as(pool, role, sql):
    return {pool.query_value(sql, settings={"role": role}) for _ in range(8)}


def is_refused_to_b_alone(pool, sql):
    for _ in range(2):
        assert warm_as(pool, "a", sql) == {42}
        with pytest.raises(errors.InsufficientPrivilege):
            pool.query(sql, settings={"role": "b"})
    return True


@pytest.mark.parametrize("when", ["at first", "once warm"])
@pytest.mark.parametrize("secret", SECRETS)
@pytest.mark.parametrize("path", PATHS)
def test_a_role_gets_no_value_from_a_function_that_it_may_not_call(admin, server, path, secret, when):
    schema, sql, change = PATHS[path]
    admin.execute(f"{ROLES}; {only_for_a(SECRETS[secret])}; {schema}")
    with pqpool.Pool.create(server, size=1) as pool:
        if when == "once warm" and change:
            assert warm_as(pool, "a", sql) == {42}
            assert (sql in prepared(pool)) == ("rule" not in path)
        admin.execute(change)
        assert is_refused_to_b_alone(pool, sql)


@pytest.mark.parametrize("secret", SECRETS)
def test_nor_from_a_plan_that_plpgsql_keeps(admin, make_pool, secret):
    admin.execute(
        f"{ROLES}; {only_for_a(SECRETS[secret])}; create function f() returns int {PROCEDURAL.format('secret()')}"
    )
    assert is_refused_to_b_alone(make_pool(), "select f()")


@pytest.mark.parametrize("sql", ["select is_staff()", "select f()"])
@pytest.mark.parametrize(
    "body", [PROCEDURAL.format("pg_has_role(''staff'', ''member'')"), "return pg_has_role('staff', 'member')"]
)
def test_an_immutable_function_that_asks_for_a_role_answers_each_its_own(admin, make_pool, body, sql):
    admin.execute(f"""{ROLES}; create function is_staff() returns bool immutable {body};
        create function f() returns bool {PROCEDURAL.format("is_staff()")}""")
    pool = make_pool()
    assert [warm_as(pool, role, sql) for role in "aba"] == [{True}, {False}, {True}]


INNER = f"create function inner_one(numeric) returns int {PROCEDURAL.format(1)}"
OVERLOAD = f"create function inner_one(int) returns int {PROCEDURAL.format(2)}"
# The schema; a statement that gives 1; a migration after which it gives 2.
STALE = {
    "a domain's default": (
        "create domain d as int default 1; create table t (x d, y int)",
        "insert into t (y) values (0) returning x",
        "alter domain d set default 2",
    ),
    "a domain's first default, behind a view": (
        "create domain d as int; create table t (x d, y int); create view v as table t",
        "insert into v (y) values (0) returning coalesce(x, 1)",
        "alter domain d set default 2",
    ),
    "an overload of what a SQL function calls": (
        f"{INNER}; create function f() returns int language sql as 'select inner_one(0)'",
        "select f()",
        OVERLOAD,
    ),
    "the text search configuration in an immutable function": (
        "create text search configuration own (copy = english); create function f(text) returns int"
        " language sql immutable as $$select length(to_tsvector('own', $1))$$",
        "select f('the cats')",
        "alter text search configuration own alter mapping for asciiword with simple",
    ),
    "the body of what an immutable function calls": (
        f"{INNER}; create function f() returns int immutable {PROCEDURAL.format('inner_one(0)')}",
        "select f()",
        f"create or replace function inner_one(numeric) returns int {PROCEDURAL.format(2)}",
    ),
}


@pytest.mark.parametrize("case", STALE)
def test_what_no_invalidation_covers_is_not_kept(admin, pool, case):
    schema, sql, migration = STALE[case]
    admin.execute(schema)
    assert warm(pool, sql) == warm(pool, sql) == [(1,)]
    admin.execute(migration)
    assert pool.query(sql) == [(2,)]


def test_the_rest_stays_prepared_beside_such_functions(admin, pool):
    admin.execute(f"""create extension citext; create domain d as int; create type other as enum ();
        create function one() returns int return 1; create schema auth;
        create function auth.email() returns int return 1;
        create function same(other, other) returns bool return true;
        create operator = (function = same, leftarg = other, rightarg = other);
        create function f() returns int stable {PROCEDURAL.format("one()")};
        create table t (id int default one(), n d, email citext check (one() = 1)); create view v as table t""")
    admin.execute("alter table t add words tsvector generated always as (to_tsvector('english', id::text)) stored")
    admin.execute("create table u (x int); alter table u add y d")
    statements = [
        "insert into u (x, y) values (1, 1)",
        "select v.email, f() from v where replace(email, 'a', 'b') = 'b'",
        "update u set y = 1 where x = 1",
    ]
    for sql in statements:
        warm(pool, sql)
    assert prepared(pool) == statements


def test_a_function_made_in_single_user_mode_is_not_taken_for_built_in():
    made = "create function mark() returns text stable " + PROCEDURAL.format(
        "set_config(''app.mark'', ''left'', false)"
    )
    with temporary_server() as server:
        server.stop()
        command = [_programs() / "postgres", "--single", "-D", "data", "postgres"]
        subprocess.run(
            command, cwd=server.folder, input=made.encode(), capture_output=True, check=True, **_unprivileged()
        )
        server.start()
        with pqpool.Pool.create(server, size=1) as pool:
            assert pool.query_value("select 'mark'::regproc::oid") < 16384
            assert warm(pool, "select mark()") == [("left",)]
            assert pool.query_value("select current_setting('app.mark')", cache=False) == ""


@pytest.mark.parametrize("way", ["settings", "set local {} = {}", "select set_config('{}', '{}', true)"])
@pytest.mark.parametrize(
    ("name", "value", "sql"),
    [
        ("extra_float_digits", -10, "select (1 / 3::float8)::text"),
        ("bytea_output", "escape", "select 'ab'::bytea::text"),
        ("enable_seqscan", "off", "select id from t"),
    ],
)
def test_no_plan_is_kept_from_a_borrow_that_changes_how_plans_are_made(admin, pool, table, name, value, sql, way):
    admin.execute("insert into t values (2), (1); analyze t")
    with pool.transaction(settings={name: value} if way == "settings" else None) as conn:
        conn.execute("select" if way == "settings" else way.format(name, value))
        assert warm(conn, sql) == warm(conn, sql) != admin.query(sql)
    assert warm(pool, sql) == admin.query(sql)
    assert sql in prepared(pool)


@pytest.mark.parametrize(
    ("name", "value", "constant"),
    [("extra_float_digits", -10, "1 / 3::float8"), ("bytea_output", "escape", "'a'::bytea")],
)
@pytest.mark.parametrize("sql", ["select ({})::text", "table v"])
def test_nor_where_a_function_hides_that_change(admin, pool, name, value, constant, sql):
    admin.execute(f"""create function f() returns text return set_config('{name}', '{value}', false);
        create view v as select ({constant})::text""")
    sql = sql.format(constant)
    for _ in range(2):
        with pool.connection() as conn:
            conn.execute("select f()")
            assert warm(conn, sql) == warm(conn, sql) != admin.query(sql)
        assert warm(pool, sql) == warm(pool, sql) == admin.query(sql)


def test_nor_from_an_extensions_function_that_a_role_may_not_call(admin, pool):
    admin.execute(f"""{ROLES}; create extension fuzzystrmatch;
        revoke execute on function levenshtein(text, text) from public;
        grant execute on function levenshtein(text, text) to a""")
    assert is_refused_to_b_alone(pool, "select 41 + levenshtein('a', 'b')")


def test_an_upsert_goes_on_finding_its_partial_index(admin, pool):
    admin.execute("create table t (k int, state text, n int); create unique index on t (k) where state = 'open'")
    sql = "insert into t values (1, $1, 1) on conflict (k) where state = $1 do update set n = t.n + 1 returning n"
    assert [pool.query_value(sql, ["open"]) for _ in range(15)] == list(range(1, 16))
