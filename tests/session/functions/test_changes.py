"""A function that changes while the pool is in use never lets PL/pgSQL's plans carry a value to the next borrower."""

import pytest

import pqpool
from pqpool import errors
from pqpool._catalog import survey
from tests.support.helpers import prepared, warm
from tests.support.servers import pgbouncer

READS = "returns text {} language plpgsql as $$ begin return current_setting('app.who'); end $$"
SCHEMA = f"""create function who(numeric) {READS.format("stable")};
    create function f() returns text language plpgsql as 'begin return who(1); end';
    create view v as select f();
    create function stamp() returns trigger language plpgsql as 'begin new.who = who(1); return new; end';
    create table t (who text);
    create trigger stamp before insert on t for each row execute function stamp()"""
STATEMENTS = ["select f()", "table v", "insert into t default values returning who"]
LIES = {
    "replaced": f"create or replace function who(numeric) {READS.format('immutable')}",
    "altered": "alter function who immutable",
    "overloaded": f"create function who(int) {READS.format('immutable')}; alter function f cost 1;"
    " alter function stamp cost 1",
}
TENANTS = list("abcdef")


def answers(pool, sql="select f()"):
    return [pool.query_value(sql, settings={"app.who": who}) for who in TENANTS]


def is_safe_from_a_lie(admin, pool, sql="select f()", lie=LIES["altered"]):
    assert answers(pool, sql) == answers(pool, sql) == TENANTS
    admin.execute(lie)
    return answers(pool, sql) == TENANTS


@pytest.fixture(autouse=True)
def schema(admin):
    admin.execute(SCHEMA)


@pytest.mark.parametrize("sql", STATEMENTS)
@pytest.mark.parametrize("lie", LIES)
def test_the_very_next_borrowers_get_their_own_values(admin, pool, lie, sql):
    assert is_safe_from_a_lie(admin, pool, sql, LIES[lie])


def test_so_they_do_after_a_borrow_whose_statement_failed(admin, pool):
    assert answers(pool) == TENANTS
    admin.execute(LIES["altered"])
    with pool.connection(settings={"app.who": "first"}) as conn, pytest.raises(errors.InvalidTextRepresentation):
        conn.query("select f()::int")
    assert answers(pool) == TENANTS


def test_and_with_a_new_function_of_a_known_name_in_another_schema(admin, pool):
    assert answers(pool) == TENANTS
    admin.execute(f"""create schema other; create function other.who() {READS.format("immutable")};
        create function other.f() returns text language plpgsql as 'begin return other.who(); end'""")
    assert answers(pool, "select other.f()") == TENANTS


def test_and_among_thousands_of_functions(admin, server):
    admin.execute("""do $$ begin for n in 1..3000 loop
        execute format('create function f%s() returns int return 1', n); end loop; end $$""")
    with pqpool.Pool.create(server, size=1) as pool:
        assert is_safe_from_a_lie(admin, pool)


@pytest.mark.parametrize("option", ["track_counts=off", "ignore_system_indexes=on"])
def test_and_on_a_server_that_counts_no_index_scans(admin, server, option):
    with pqpool.Pool.create(f"{server}?options=-c%20{option.replace('=', '%3D')}", size=1) as pool:
        assert is_safe_from_a_lie(admin, pool)


def test_and_for_a_role_that_may_not_use_plpgsql(admin, server, cleanup):
    admin.execute("create role app login; revoke usage on language plpgsql from public")
    cleanup.callback(admin.execute, "grant usage on language plpgsql to public")
    with pqpool.Pool.create(server.replace("postgres@", "app@"), size=1) as pool:
        assert is_safe_from_a_lie(admin, pool)


def test_and_in_each_of_two_pools_that_share_a_poolers_backend(admin, server):
    with (
        pgbouncer(server, "transaction", 1) as pooler,
        pqpool.Pool.create(pooler, size=1) as first,
        pqpool.Pool.create(pooler, size=1) as second,
    ):
        assert answers(second) == TENANTS
        assert is_safe_from_a_lie(admin, first)
        assert answers(second) == TENANTS


SECRET = """create role a; create role b; create role staff; grant staff to a, b; grant all on t to public;
    create or replace function who(numeric) returns text language sql stable as $$ select 'secret' $$"""
FOR_STAFF = "revoke execute on function {0} from public; grant execute on function {0} to staff"


@pytest.mark.parametrize("sql", STATEMENTS[::2])
@pytest.mark.parametrize("order", [1, -1])
def test_a_right_that_is_taken_away_is_gone_at_once(admin, server, sql, order):
    at_first, later = [FOR_STAFF.format("who"), "revoke staff from b"][::order]
    admin.execute(f"{SECRET}; {at_first}")
    with pqpool.Pool.create(server, size=1) as pool:
        assert {pool.query_value(sql, settings={"role": role}) for role in "babababa"} == {"secret"}
        admin.execute(later)
        for _ in range(2):
            with pytest.raises(errors.InsufficientPrivilege):
                pool.query(sql, settings={"role": "b"})
            assert pool.query_value(sql, settings={"role": "a"}) == "secret"


def test_a_trigger_runs_its_function_for_a_role_that_may_not_call_it(admin, server):
    admin.execute(f"{SECRET}; {FOR_STAFF.format('who, f, stamp')}; revoke staff from b")
    with pqpool.Pool.create(server, size=1) as pool:
        assert pool.query_value(STATEMENTS[2], settings={"role": "a"}) == "secret"
        with pytest.raises(errors.InsufficientPrivilege):
            pool.query(STATEMENTS[2], settings={"role": "b"})


@pytest.mark.parametrize(
    ("user", "grants"),
    [
        ("postgres", f"alter function stamp security definer; {FOR_STAFF.format('who, f')}"),
        ("app", f"create role app login; {FOR_STAFF.format('who')}, app"),
    ],
)
def test_plans_are_kept_if_the_grants_are_alike_or_there_is_one_role(admin, server, caplog, user, grants):
    admin.execute(f"{SECRET}; {grants}")
    with pqpool.Pool.create(server.replace("postgres@", f"{user}@"), size=1) as pool:
        assert warm(pool, "select f()") == [("secret",)]
        assert (prepared(pool), caplog.text) == (["select f()"], "")


def test_a_change_that_came_and_went_during_a_long_borrow_leaves_no_plan(admin, server):
    inner = "create or replace function inner_one() returns text stable language plpgsql as $$ begin return {}; end $$"
    admin.execute(f"""{inner.format("''")}; create or replace function who(numeric) returns text immutable
        language plpgsql as 'begin return inner_one(); end'""")
    with pqpool.Pool.create(server, size=2) as pool:
        with pool.connection(settings={"app.who": "first"}) as conn:
            admin.execute(inner.format("current_setting('app.who')"))
            assert conn.query_value("select f()") == "first"
            admin.execute(inner.format("''"))
            pool.query("select f()")
        assert answers(pool) == [""] * len(TENANTS)


def test_a_role_that_loses_the_right_to_look_does_not_lose_each_connection(admin, server, cleanup):
    admin.execute("create role app login")
    with pqpool.Pool.create(server.replace("postgres@", "app@"), size=1) as pool:
        admin.execute("revoke select on pg_proc from public")
        cleanup.callback(admin.execute, "grant select on pg_proc to public")
        assert is_safe_from_a_lie(admin, pool)
        assert pool.stats().replaced <= 2


def test_a_decoy_shows_as_flushed_once_after_each_change(admin, server):
    """Nothing documents this, so each server version has to show it."""
    decoy = survey.new_decoy()
    with pqpool.connect(server) as conn:
        for change in ("select", *LIES.values(), "revoke execute on function f from public", "drop function who(int)"):
            admin.execute(change.replace("function who imm", "function who(numeric) imm"))
            flushes = [
                conn.query_value(f"select {survey.WAS_FLUSHED}".replace("$2", "$1"), [decoy], cache=False)
                for _ in range(3)
            ]
            assert flushes == [True, False, False]


@pytest.mark.parametrize(
    ("sql", "is_looked_after"),
    [
        ("select dynamic()", True),
        ("set local work_mem = '9MB'; select f()", True),
        ("select ts_rewrite('a', 'select f()::tsquery, f()::tsquery')", True),
        ("select set_config('app.who', f(), true)", True),  # it can have no recheck
        ("select f()", False),
        ("select f(), pg_advisory_xact_lock(1)", False),
        ("set local work_mem = '9MB'", False),
        ("table t", False),
    ],
)
def test_only_a_borrow_that_may_have_run_unknown_code_is_followed_by_a_look(admin, proxy, sql, is_looked_after):
    admin.execute("create function dynamic() returns void language plpgsql as $$ begin execute 'select'; end $$")
    with pqpool.Pool.create(proxy.conninfo, size=1) as pool:
        for _ in range(2):  # the first round is for the pool to learn what the statement reaches
            before = proxy.sent.count(b"pqpool_look")
            for who in TENANTS:
                with pool.transaction(settings={"app.who": who}) as conn:
                    conn.execute(sql)
        assert proxy.sent.count(b"pqpool_look") - before == len(TENANTS) * is_looked_after
