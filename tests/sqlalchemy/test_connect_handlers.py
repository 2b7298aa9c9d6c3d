"""What a `connect` handler sets holds for every checkout, and what it does happens once."""

import pytest
import sqlalchemy as sa

import pqpool
from pqpool import driver
from pqpool.sqlalchemy._set_up import SetUp
from tests.sqlalchemy.support import PID, WHO, on_both_engines, on_driver, run_at
from tests.support.servers import pgbouncer


@on_both_engines
def test_every_checkout_is_clean_and_keeps_what_the_connect_event_set(engines, admin):
    admin.execute("create table connects (at timestamptz)")
    engine, connects = engines(), []

    @sa.event.listens_for(engine, "connect")
    def set_up(connection, record):
        connects.append(cursor := connection.cursor())
        cursor.execute("set work_mem = '9MB'")
        connection.rollback()
        cursor.execute("set search_path = shop")
        cursor.execute("insert into public.connects values (now())")
        on_driver(engines, connection, lambda conn: conn.execute("select set_config('app.role', $1, false)", ["clerk"]))
        cursor.executemany("select set_config($1, $2, false)", [["app.a", "1"], ["app.b", "2"]])

    shown = """select current_setting('search_path'), current_setting('app.role'), current_setting('work_mem'),
        current_setting('app.a')::int + current_setting('app.b')::int"""
    for sabotage in ("select", "do $$ begin execute 'deallocate all'; end $$", "select"):
        with engine.connect() as conn:
            assert conn.exec_driver_sql(shown).one() == ("shop", "clerk", "4MB", 3)
            conn.rollback()
            assert conn.exec_driver_sql(shown).one() == ("shop", "clerk", "4MB", 3)
            conn.exec_driver_sql(f"set search_path = other; set work_mem = '77MB'; {sabotage}")
            conn.commit()
    assert admin.query_value("select count(*) from connects") == len(connects) < 3
    assert engine.pool.pqpool.query_value("show search_path") != "shop"


@pytest.mark.parametrize("setup", [None, "create temp table mine as select 7 n"])
@pytest.mark.parametrize("sql", ["set search_path = shop", "select set_config('search_path', 'shop', false)"])
@on_both_engines
def test_the_connect_event_holds_behind_a_transaction_pooler(engines, server, sql, setup):
    with pgbouncer(server, "transaction", 2) as conninfo, pqpool.Pool.create(conninfo, size=2, setup=setup) as pool:
        engine = engines("postgresql+pqpool://", pqpool=pool)
        sa.event.listen(engine, "connect", lambda connection, _: connection.cursor().execute(sql))
        for _ in range(2):
            with engine.connect() as conn:
                for _ in range(2):
                    assert pool.query_value("show search_path") != "shop"
                    assert conn.exec_driver_sql("show search_path").scalar() == "shop"
                    conn.commit()


HANDLERS = {
    "a function that writes": (["select log_in()"], "''", "", 1),
    "a value set through WITH": (["with v as (select set_config('app.who', 'w', false)) select * from v"], WHO, "w", 0),
    "a function that does both": (["select log_in_as('b')"], WHO, "b", 1),
    "a block that writes": (["do $$ begin insert into log default values; end $$", "set app.who = d"], WHO, "d", 1),
    "a view that sets": (["select * from sets_who"], WHO, "v", 0),
    "a write that hides its errors": (
        ["do $$ begin insert into log default values; exception when others then null; end $$"],
        "1",
        1,
        1,
    ),
    "a savepoint": (["set app.who = a", "savepoint s; set app.who = b", "rollback to s; release s"], WHO, "a", 0),
    "a value that differs each time": (
        ["select set_config('app.who', random()::text, false)", f"insert into seen values ({WHO})"],
        f"{WHO} in (table seen)",
        True,
        0,
    ),
    "a name that is computed": (["select set_config('app.' || 'who', 'c', false)", "select log_in()"], WHO, "c", 1),
    "a name that a function joins": (["select set_config(concat_ws('.', 'app', 'who'), 'eu', false)"], WHO, "eu", 0),
    "a setting that is emptied": (["select set_config('search_path', '', false)"], "current_schema()", None, 0),
    "a channel": (["do $$ begin listen own; end $$"], "pg_listening_channels()", "own", 0),
    "a name that a function passes on": (["select pass_on()"], WHO, "p", 0),
    "a name that a function completes": (["select put_in_app('who', 'q')"], WHO, "q", 0),
    "a quoted name": (['set "app"."who" = r'], WHO, "r", 0),
    "a comment in a function": (["select commented()"], WHO, "s", 0),
    "state that is cleared away": (
        [
            "create temp table mine (); select pg_advisory_lock(1), log_in()",
            "drop table mine; select pg_advisory_unlock(1)",
        ],
        "to_regclass('mine')",
        None,
        1,
    ),
    "a library": (
        ["load 'auto_explain'", "set auto_explain.log_analyze = on"],
        "current_setting('auto_explain.log_analyze')",
        "on",
        0,
    ),
    "a setting that the role may not make": (
        ["set log_statement = ddl", "set role clerk"],
        "current_setting('log_statement') || current_user",
        "ddlclerk",
        0,
    ),
    "a session user": (["set session authorization clerk"], "session_user::text", "clerk", 0),
    "a role": (["select log_in()", "set role clerk"], "current_user::text", "clerk", 1),
}
# Those that consist of direct settings and plain statements. After any other, a connection serves one checkout.
RESTORED = {
    *("a savepoint", "a setting that is emptied", "a quoted name", "a library", "a session user"),
    "a setting that the role may not make",
}


@pytest.mark.parametrize("handler", HANDLERS)
@on_both_engines
def test_a_connect_handlers_writes_happen_once_for_each_connection_and_its_state_holds(engines, admin, handler):
    statements, shown, expected, writes = HANDLERS[handler]
    admin.execute("""create table log (at timestamptz); create table seen (who text); create role clerk;
        create function log_in() returns void language sql as 'insert into log default values';
        create function log_in_as(who text) returns text language sql
            as $$ select log_in(); select set_config('app.who', who, false) $$;
        create function put(name text, value text) returns text return set_config(name, value, false);
        create function pass_on() returns text language sql as $$ select put('app.who', 'p') $$;
        create function put_in_app(name text, value text) returns text return put('app.' || name, value);
        create function commented() returns void language plpgsql as $$ begin
            -- we insert into nothing, and create no temp table; auto_explain.log_format and app.other stay
            perform set_config('app.' || 'who', 's', false);
        end $$;
        create view sets_who as select set_config('app.who', 'v', false); listen hello""")
    engine = engines()

    @sa.event.listens_for(engine, "connect")
    def set_up(connection, record):
        for sql in [*statements, "notify hello"]:
            connection.cursor().execute(sql)

    pids = set()
    for _ in range(3):
        with engine.connect() as conn:
            assert conn.exec_driver_sql(f"select {shown}").scalar() == expected
            pids.add(conn.scalar(PID))
    assert admin.query_value("select count(*) from log") == writes * len(pids)
    assert len(list(admin.notifications(timeout=0))) == len(pids) == (1 if handler in RESTORED else 3)


# What makes the state, and a query that is true where it holds.
WIPED = {
    "table": ("create temp table mine as select 7 n", "select n = 7 from mine"),
    "function": ("create function pg_temp.f() returns bool return true", "select pg_temp.f()"),
    "lock": ("select pg_advisory_lock_shared(1)", "select pg_advisory_unlock_shared(1)"),
    "statement": ("prepare p as select true", "execute p"),
    "cursor": ("declare c cursor with hold for select true", "fetch c"),
    "seed": (
        "select setseed(0.5)",
        """with a as materialized (select random() r), b as materialized (select r, setseed(0.5) from a)
            select r = random() from b""",
    ),
}


@pytest.mark.parametrize(
    ("sql", "holds"),
    [
        *WIPED.values(),
        ("select set_config(name, value, false) from config", f"select {WHO} = 'rows'"),
        ("select configure()", f"select {WHO} = 'rows'"),
        ("select seed()", WIPED["seed"][1]),
    ],
)
@on_both_engines
def test_state_that_cannot_be_restored_holds_at_the_price_of_a_connection(engines, admin, caplog, sql, holds):
    admin.execute("""create table config as select 'app.who' as name, 'rows' as value;
        create function put(text, text) returns void language plpgsql
            as $$ begin execute format('set %s = %L', $1, $2); end $$;
        create function configure() returns void language sql as 'select put(name, value) from config';
        create function seed() returns void language sql as 'select setseed(0.5)'""")
    engine = engines()
    run_at("connect", engine, sql)
    for _ in range(3):
        with engine.connect() as conn:
            assert conn.exec_driver_sql(holds).scalar() is True
    assert "each checkout gets a new connection" in caplog.text


@pytest.mark.parametrize("way", ["setup", "checkout"])
@pytest.mark.parametrize("state", WIPED)
@on_both_engines
def test_such_state_holds_by_setup_or_checkout_and_no_connect_handler_is_blamed(engines, state, way):
    sql, holds = WIPED[state]
    engine = engines(pool_size=2, connect_args={"setup": sql} if way == "setup" else {})
    run_at("connect", engine, "select; select set_config('app.who', 'a', false)")
    if way == "checkout":
        run_at("checkout", engine, sql)
    for _ in range(3):
        with engine.connect() as first, engine.connect() as second:
            for conn in (first, second):
                assert conn.exec_driver_sql(holds).scalar() is True
                assert conn.exec_driver_sql(f"select {WHO}").scalar() == "a"


@on_both_engines
def test_a_change_to_a_temporary_table_of_setups_holds(engines):
    engine = engines(connect_args={"setup": "create temp table mine (n int)"})
    run_at("connect", engine, "insert into mine values (1)")
    for _ in range(3):
        with engine.connect() as conn:
            assert conn.exec_driver_sql("table mine").all() == [(1,)]


@pytest.mark.parametrize("undone", ["work_mem", "all"])
@on_both_engines
def test_a_connect_handler_can_undo_the_pools_own_settings(engines, undone):
    engine = engines(
        connect_args={"settings": {"app.who": "pool"}, "setup": "set work_mem = '9MB'; set role pg_monitor"}
    )
    run_at("connect", engine, f"reset {undone}; reset role; set app.who = ''")
    for _ in range(2):
        with engine.connect() as conn:
            shown = conn.exec_driver_sql(f"select current_setting('work_mem'), current_setting('role'), {WHO}")
            assert shown.one() == ("4MB", "none", "")


@pytest.mark.parametrize("by", ["dbapi", "driver"])
@on_both_engines
def test_a_set_that_a_connect_handler_rolls_back_is_not_restored(engines, by):
    engine = engines()

    @sa.event.listens_for(engine, "connect")
    def set_up(connection, record):
        if by == "driver":
            transaction = connection.wait(driver.begin(connection.driver_connection))
        connection.cursor().execute("set work_mem = '9MB'")
        connection.wait(transaction.rollback()) if by == "driver" else connection.rollback()

    for _ in range(2):
        with engine.connect() as conn:
            assert conn.exec_driver_sql("show work_mem").scalar() == "4MB"


@on_both_engines
def test_without_the_reset_a_connect_handler_may_leave_anything(engines):
    engine = engines(connect_args={"reset": False})
    run_at("connect", engine, "create temp table mine as select 7 n")
    for _ in range(2):
        with engine.connect() as conn:
            assert conn.exec_driver_sql("table mine").scalar() == 7


@on_both_engines
def test_a_connect_handler_that_only_reads_adds_nothing_to_a_checkout(engines):
    engine = engines()
    run_at("connect", engine, "select t.oid from pg_catalog.pg_type t")
    with engine.connect() as conn:
        assert conn.connection.dbapi_connection.set_up == SetUp()


@on_both_engines
def test_a_setting_that_the_role_may_not_read_back_holds_too(engines, admin, caplog):
    admin.execute("create role reader")
    engine = engines()
    run_at("connect", engine, "set dynamic_library_path = '$libdir:/opt'", "set role reader")
    for _ in range(2):
        with engine.connect() as conn:
            conn.exec_driver_sql("reset role")
            assert conn.exec_driver_sql("show dynamic_library_path").scalar() == "$libdir:/opt"
