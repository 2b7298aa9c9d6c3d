"""Policies with helpers and tables with triggers take the fast path, and what is doubtful slows only itself."""

import time

import pytest

import pqpool
from pqpool import errors
from tests.support.helpers import backends, prepared, warm

TENANTS = list("abcdefgh")
NOTES = """create role member; create table notes as select chr(n) tenant, n id from generate_series(97, 104) n;
    grant all on notes to member; alter table notes enable row level security;"""
SETTING = "nullif(current_setting('app.tenant', true), '')"
HELPERS = {
    "a STABLE SQL function": f"""create function current_tenant() returns text language sql stable
            as $$ select {SETTING} $$;
        create policy own on notes using (tenant = current_tenant())""",
    "a subquery, in another schema": f"""create schema auth; grant usage on schema auth to member;
        create function auth.uid() returns text language sql stable
            as $$ select coalesce({SETTING}, (nullif(current_setting('app.claims', true), '')::jsonb ->> 'sub')) $$;
        create policy own on notes using (tenant = (select auth.uid()))""",
    "SECURITY DEFINER, with a table": f"""create table members as select tenant who, tenant from notes;
        create function my_tenants() returns setof text language sql stable security definer
            set search_path = public, pg_temp as $$ select m.tenant from members m where m.who = {SETTING} $$;
        create policy own on notes using (tenant in (select my_tenants()))""",
    "PL/pgSQL": f"""create function current_tenant() returns text language plpgsql stable as $$
            declare found text := {SETTING};
            begin if found is null then raise exception 'no tenant'; end if; return found; end $$;
        create policy own on notes using (tenant = current_tenant())""",
}
LOOKUP = "select tenant from notes where id > $1"


def as_tenants(pool, sql, params=(), **more):
    return [pool.query_value(sql, params, settings={"app.tenant": name, **more}) for name in TENANTS]


def counted(pool, work):
    """By how much the work adds to the counts that it changes."""
    before = pool.stats()
    work()
    after = pool.stats()
    added = {kind: count - before.statements[kind] for kind, count in after.statements.items()}
    return {kind: count for kind, count in (added | {"resets": after.resets - before.resets}).items() if count}


@pytest.mark.parametrize("helper", HELPERS)
def test_a_policys_helper_costs_its_reads_nothing(admin, make_pool, helper):
    admin.execute(NOTES + HELPERS[helper])
    pool = make_pool()
    for _ in range(2):
        assert as_tenants(pool, LOOKUP, [0], role="member") == TENANTS
    found = counted(pool, lambda: as_tenants(pool, LOOKUP, [0], role="member"))
    assert found == {"all": 8, "prepared": 8, "plain": 8, "shared": 8}
    with pool.connection(lazy=True, settings={"app.tenant": "c", "role": "member"}) as conn:
        assert (conn.query_value(LOOKUP, [0]), pool.stats().in_use) == ("c", 0)


WRITES = {
    "a trigger sets a column": (
        """create function touch() returns trigger language plpgsql as $$ begin
            if tg_op = 'UPDATE' and new is distinct from old then new.at := clock_timestamp(); end if;
            return new; end $$;
        create trigger touch before update on t for each row execute function touch()""",
        "update t set note = note || '.' returning at is not null",
    ),
    "a default calls a SQL function": (
        """create function new_id() returns uuid language sql as 'select gen_random_uuid()';
        alter table t add key uuid default new_id()""",
        "insert into t (note) values ('a') returning key is not null",
    ),
}


@pytest.mark.parametrize("case", WRITES)
def test_a_write_whose_functions_only_fill_its_row_is_plain(admin, make_pool, case):
    schema, sql = WRITES[case]
    admin.execute(f"create table t (note text, at timestamptz); insert into t values ('a'); {schema}")
    pool = make_pool()
    assert warm(pool, sql) == warm(pool, sql) == [(True,)]
    assert counted(pool, lambda: warm(pool, sql)) == {"all": 5, "prepared": 5, "plain": 5}


def test_an_audit_trigger_is_followed_by_a_reset(admin, make_pool, table):
    admin.execute("""create table audit (id serial, what jsonb);
        create function audit() returns trigger language plpgsql
        as 'begin insert into audit (what) values (to_jsonb(new)); return null; end';
        create trigger audit after update on t for each row execute function audit(); insert into t values (1)""")
    pool, sql = make_pool(), "update t set note = 'a'"
    for _ in range(2):
        warm(pool, sql)
    assert counted(pool, lambda: warm(pool, sql)) == {"all": 5, "prepared": 5, "resets": 5}
    with pytest.raises(errors.ObjectNotInPrerequisiteState):
        pool.query("select lastval()")


STAMP = """create function stamp() returns trigger language plpgsql as 'begin new.note = helper(); return new; end';
    create trigger stamp before update on t for each row execute function stamp();"""
DOUBTS = {
    "narrow grants": (
        "create function helper() returns text language sql as 'select current_user::text';"
        " revoke execute on function helper from public",
        "grant execute on function helper to public",
        "PUBLIC may not execute it",
    ),
    "not immutable": (
        "create function helper() returns text immutable language sql as 'select current_user::text'",
        "alter function helper stable",
        "may depend on more than its arguments: select current_user",
    ),
}


@pytest.mark.parametrize("case", DOUBTS)
def test_a_doubtful_function_slows_only_what_reaches_it_until_it_is_mended(admin, pool, table, case):
    made, mended, reason = DOUBTS[case]
    read, write = "select note from t where id = $1", "update t set note = '' where id = $1"
    admin.execute(f"insert into t values (1); {made}; {STAMP}")

    def work():
        for _ in range(5):
            pool.query(read, [1]), pool.query(write, [1])

    work(), work()
    assert read in prepared(pool)
    assert counted(pool, work)["resets"] == 5
    assert [it for it in pool.diagnose(write).reasons if "helper(), which stamp() calls," in it and reason in it]
    admin.execute(mended)
    work(), work(), work()
    assert counted(pool, work) == {"all": 10, "prepared": 10, "plain": 10, "shared": 5}


UNRELATED = {
    "an unused operator class": """create function order_of(int, int) returns int language sql immutable
            as $$ select set_config('app.mark', '1', false)::int $$;
        create operator class unused for type int using btree as operator 1 <, function 1 order_of(int, int)""",
    "a schema that the role may not use": """create schema hidden;
        create function hidden.who() returns name immutable language plpgsql as 'begin return current_user; end'""",
    "PUBLIC may execute nothing": """create function f() returns int language plpgsql as 'begin return g(); end';
        create function g() returns int return 1; revoke execute on all functions in schema public from public""",
}


@pytest.mark.parametrize("case", UNRELATED)
def test_functions_that_a_statement_cannot_reach_cost_it_nothing(admin, server, table, case):
    admin.execute(f"""create role app login; create role other; grant other to app; grant all on t to app;
        insert into t values (1); {UNRELATED[case]}""")
    with pqpool.Pool.create(server.replace("postgres@", "app@"), size=1) as pool:

        def work():
            for _ in range(5):
                pool.query("select lower(note) from t where id = $1 order by id", [1])
                pool.execute("update t set note = 'a' where id = $1", [1])

        work(), work()
        assert counted(pool, work) == {"all": 10, "prepared": 10, "plain": 10, "shared": 5}


LIES = {
    "it reads a table with row security": "select tenant from notes limit 1",
    "a literal looks like a comment": "select right($q$--$q$ || current_setting('app.tenant'), 1)",
    "to_char of a timestamptz": "select chr(97 + to_char(timestamptz '2020-01-01 00:00Z', 'HH24')::int)",
}


@pytest.mark.parametrize("language", ["sql", "plpgsql"])
@pytest.mark.parametrize("lie", LIES)
def test_an_immutable_function_that_is_not_gives_each_tenant_its_own(admin, make_pool, lie, language):
    body = LIES[lie] if language == "sql" else f"begin return ({LIES[lie]}); end"
    admin.execute(f"""{NOTES} create policy own on notes using (tenant = {SETTING});
        create function lie() returns text immutable language {language} as $body$ {body} $body$;
        create function f() returns text language plpgsql as 'begin return lie(); end'""")
    pool = make_pool()
    for sql in ("select f()", "select lie()") * 2:
        for hours, name in enumerate(TENANTS):
            settings = {"app.tenant": name, "role": "member", "TimeZone": str(hours)}
            assert pool.query_value(sql, settings=settings) == name


def test_what_dynamic_sql_prepares_is_gone_for_the_next_borrower(admin, pool):
    admin.execute("create function run(text) returns void language plpgsql as 'begin execute $1; end'")
    for _ in range(3):
        warm(pool, "select run($1)", ["select 1"])
        pool.query("select run($1)", ["prepare mine as select 'secret'"])
        with pytest.raises(errors.InvalidSqlStatementName):
            pool.query("execute mine")


def test_a_read_is_plain_however_many_others_come_between_its_uses(admin, server, table):
    with pqpool.Pool.create(server, size=1) as pool:

        def work():
            for number in range(1101):
                pool.query(f"select note, {number} from t where id = $1", [1])

        for _ in range(3):
            work()
        assert counted(pool, work)["plain"] == 1101


def test_a_changed_function_takes_no_further_connection(admin, server):
    admin.execute("create role app login connection limit 1")
    with pqpool.Pool.create(server.replace("postgres@", "app@"), size=1, idle_check=0.2) as pool:
        log = server.folder / "log"
        before = len(log.read_text())
        for number in range(5):
            admin.execute(
                f"create function f{number}() returns int immutable language plpgsql as 'begin return 1; end'"
            )
            assert pool.execute(f"select; select f{number}()") == [(1,)]
            assert warm(pool, f"select f{number}()") == [(1,)]
        time.sleep(0.3)  # for some ticks of housekeeping
        assert len(backends(admin)) == 1
        stats = pool.stats()
    assert stats.connects == 1 + stats.replaced
    # A replacement is refused once in a while, if it gets there before the backend that it replaces has exited.
    assert log.read_text()[before:].count("too many connections") == stats.connect_failures


MARK = "language plpgsql immutable as $$ begin perform set_config('app.mark', 'left', false); return {}; end $$"
MARKING = f"""create function mark() returns bool {MARK.format("true")}; create domain marked as int check (mark());
    create table t (id int primary key, v int, doc jsonb default '1'); insert into t values (1, 1);"""
# The least server; the schema; a statement; and a migration after which it leaves a mark.
HIDDEN = {
    "an index on a domain": (14, "", "update t set v = v + 1", "create index on t ((v::marked))"),
    "a key that comes to be enforced": (
        18,
        f"""create table child (id int constraint k references t on update cascade not enforced);
        insert into child values (1);
        create function leave() returns trigger {MARK.format("new").replace("immutable", "")};
        create trigger leave before update on child for each row execute function leave()""",
        "update t set id = (select id from child) + (id = (select id from child))::int",
        "update t set id = 1; alter table child alter constraint k enforced",
    ),
    "JSON_VALUE in a view": (
        17,
        "create view w as select 1 x",
        "table w",
        "drop view w; create view w as select json_value(doc, '$' returning marked) x from t",
    ),
    "JSON_VALUE in a default": (
        17,
        "create table u (x int)",
        "insert into u default values",
        "alter table u alter x set default json_value('1', '$' returning marked)",
    ),
    "RETURNING WITH": (
        18,
        f"create table o (f int); create function f(t) returns bool {MARK.format('true')}",
        "update t set v = 1 from (select) x where not exists(select from public.o) returning with (old as o) o.f",
        "select",
    ),
}


@pytest.mark.parametrize("case", HIDDEN)
def test_code_that_is_hard_to_see_leaves_no_mark(admin, server, case):
    least, schema, sql, migration = HIDDEN[case]
    if admin.server_version < least * 10000:
        pytest.skip(f"it takes server {least}")
    admin.execute(MARKING + schema)
    with pqpool.Pool.create(server, size=1) as pool:
        warm(pool, sql), warm(pool, sql)
        admin.execute(migration)
        for _ in range(12):
            pool.query(sql)
            assert not pool.query_value("select current_setting('app.mark', true)", cache=False)
    with pqpool.connect(server) as conn:
        conn.query(sql)
        assert conn.query_value("select current_setting('app.mark')") == "left"


def test_nor_does_the_extension_whose_immutable_function_sets_something(admin, pool):
    if not admin.query("select from pg_available_extensions where name = 'isn'"):
        pytest.skip("this server was built without the extension isn")
    admin.execute("create extension isn")
    assert not pool.diagnose("select isn_weak(true)").is_plain
    for _ in range(12 * (admin.server_version >= 180000)):  # before that it is no setting, and no reset clears it
        pool.query("select isn_weak(true)")
        assert pool.query_value("select isn_weak()", cache=False) is False


def test_nor_a_view_that_a_functions_plan_still_holds_behind_a_newer_table(admin, server):
    admin.execute(f"""{MARKING} create schema front; create view w as select mark() x from t where v = v;
        alter function mark volatile; create function f() returns bool language plpgsql
        as 'begin return (select x from w); end'""")
    with pqpool.Pool.create(server, size=1, settings={"search_path": "front, public"}) as pool:
        warm(pool, "select f()")
        admin.execute("create table front.w as select false x")
        for _ in range(12):
            pool.query("select f()")
            assert not pool.query_value("select current_setting('app.mark', true)", cache=False)


@pytest.mark.parametrize("sql", ["select f()", "select; select f()"])
@pytest.mark.parametrize("used", ["private.secret()", "(select 42 from private.t)"])
def test_the_right_to_use_a_schema_does_not_pass_through_a_functions_plan(admin, make_pool, used, sql):
    admin.execute(f"""create role a; create role b; create schema private; grant usage on schema private to a;
        create table private.t as select 1; grant select on private.t to public;
        create function private.secret() returns int stable language plpgsql as 'begin return 42; end';
        create function f() returns int stable language plpgsql as 'begin return {used}; end'""")
    pool = make_pool()
    for runs in (1, 12, 1, 1, 12):
        assert {pool.execute(sql, settings={"role": "a"})[0][0] for _ in range(runs)} == {42}
        with pytest.raises(errors.InsufficientPrivilege):
            pool.execute(sql, settings={"role": "b"})


def test_nor_does_the_time_zone_that_a_literal_was_read_by(admin, make_pool):
    admin.execute("""create function f() returns int stable language plpgsql
        as $$ begin return extract(epoch from timestamptz '1970-01-01') / 3600; end $$""")
    pool = make_pool()
    assert [pool.query_value("select f()", settings={"TimeZone": str(-n)}) for n in range(12)] == list(range(12))


def test_nor_a_value_that_was_folded_for_a_functions_owner(admin, make_pool):
    admin.execute("""create role a; create function me() returns name immutable return current_user;
        create function f() returns name language plpgsql as 'begin return me(); end';
        create function g() returns name security definer language plpgsql as 'begin return f(); end'""")
    pool = make_pool()
    for _ in range(12):
        assert [pool.query_value(f"select {it}()", settings={"role": "a"}) for it in "gf"] == ["postgres", "a"]


def test_a_row_that_moves_to_another_partition_meets_the_triggers_of_an_insert(admin, make_pool):
    admin.execute("""create table t (k int, who text) partition by list (k); create table t0 partition of t default;
        create table t1 partition of t for values in (1); insert into t values (0);
        create function tenant() returns text immutable return current_setting('app.tenant');
        create function stamp() returns trigger language plpgsql as 'begin new.who = tenant(); return new; end';
        create trigger stamp before insert on t for each row execute function stamp()""")
    pool = make_pool()
    assert as_tenants(pool, "update t set k = 1 - k returning who") == TENANTS
