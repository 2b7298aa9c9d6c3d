import logging

import pytest

import pqpool
from pqpool import errors
from tests.support.helpers import backends, eventually, in_background

SCHEMA = """
    create role visitor; create sequence counter; grant all on counter to visitor;
    create function prepares() returns void language plpgsql as $$ begin prepare hidden as select 1; end $$;
    create function has_currval() returns bool language plpgsql as $$
        begin perform currval('counter'); return true; exception when others then return false; end $$
"""
PREPARED = "select exists(select from pg_prepared_statements where from_sql)"
# What a borrower leaves, and a query that is true while it is there.
STATE = {
    "setting": ("set work_mem = '77MB'", "select current_setting('work_mem') = '77MB'"),
    "custom setting": (
        "select set_config('app.tenant', '7', false)",
        "select coalesce(current_setting('app.tenant', true), '') = '7'",
    ),
    "role": ("set role visitor", "select current_user = 'visitor'"),
    "session authorization": ("set session authorization visitor", "select session_user = 'visitor'"),
    "temporary table": ("create temp table scratch (x int)", "select to_regclass('scratch') is not null"),
    "advisory lock": ("select pg_advisory_lock(1)", "select exists(select from pg_locks where locktype = 'advisory')"),
    "held cursor": (
        "declare c cursor with hold for select 1",
        "select exists(select from pg_cursors where name = 'c')",
    ),
    "sequence": ("select nextval('counter')", "select has_currval()"),
    "prepare": ("prepare mine as select 1", PREPARED),
    "prepare in a block": ("do $$ begin prepare mine as select 1; end $$", PREPARED),
    "prepare in a function": ("select prepares()", PREPARED),
    "listen": ("listen news", "select exists(select from pg_listening_channels())"),
}


def by_shortcut(pool, sql):
    pool.execute(sql)


def by_block(pool, sql):
    with pool.connection() as conn:
        conn.execute(sql)


def by_transaction(pool, sql):
    with pool.transaction() as conn:
        conn.execute(sql)


@pytest.mark.parametrize("kind", STATE)
def test_the_next_borrower_meets_no_state(admin, make_pool, kind):
    admin.execute(SCHEMA)
    leave, is_there = STATE[kind]
    pool = make_pool()
    for borrow in (by_shortcut, by_block, by_transaction, by_shortcut):
        borrow(pool, leave)
        assert pool.query_value(is_there) is False
    assert pool.stats().replaced == 0


@pytest.mark.parametrize("kind", STATE)
def test_without_the_reset_the_same_check_sees_the_state(admin, make_pool, kind):
    admin.execute(SCHEMA)
    leave, is_there = STATE[kind]
    leaky = make_pool(reset=False)
    with leaky.connection() as conn:
        conn.execute(leave)
        assert conn.query_value(is_there) is True
    assert leaky.query_value(is_there) is (kind != "listen")


@pytest.mark.parametrize("borrow", [by_shortcut, by_transaction])
def test_a_borrower_who_was_waiting_meets_no_state(admin, pool, borrow):
    admin.execute("select pg_advisory_lock(9)")
    first = in_background(borrow, pool, "select set_config('app.tenant', '7', false), pg_advisory_lock(9)")
    eventually(lambda: backends(admin, "wait_event = 'advisory'"))
    check = "select coalesce(current_setting('app.tenant', true), ''), set_config('app.tenant', '8', false)"
    others = [in_background(pool.query_value, check) for _ in range(4)]
    eventually(lambda: pool.stats().waiting == 4)
    admin.execute("select pg_advisory_unlock(9)")
    first.result()
    assert [other.result() for other in others] == [""] * 4
    assert pool.stats().replaced == 0


@pytest.mark.parametrize("reset", [True, False])
@pytest.mark.parametrize("failed", [True, False])
def test_an_open_transaction_is_rolled_back_with_a_warning(make_pool, table, caplog, reset, failed):
    pool = make_pool(reset=reset)
    with pool.connection() as conn:
        pid = conn.backend_pid
        conn.execute("begin; insert into t values (1)")
        if failed:
            with pytest.raises(errors.DivisionByZero):
                conn.execute("select 1 / 0")
    with pool.connection() as conn:
        assert (conn.backend_pid, conn.in_transaction) == (pid, False)
        conn.execute("insert into t values (2)")
    assert table() == [2]
    assert "transaction still open" in caplog.text


def test_a_failed_statement_does_not_undo_the_reset(admin, pool):
    with pytest.raises(errors.DivisionByZero):
        pool.execute("select 1 / (x - 1) from (select count(pg_advisory_lock(1)::text) x) locked")
    eventually(lambda: admin.query_value("select pg_try_advisory_lock(1)"))
    pool.execute("set work_mem = '77MB'")
    with pytest.raises(errors.DivisionByZero):
        pool.execute("select 1 / 0")
    assert pool.query_value("show work_mem") == "4MB"


@pytest.mark.parametrize("borrow", [by_shortcut, by_block, by_transaction])
def test_locks_are_freed_and_the_backend_idles_without_another_borrow(admin, pool, borrow):
    borrow(pool, "select pg_advisory_lock(1)")
    eventually(lambda: admin.query_value("select pg_try_advisory_lock(1)"))
    eventually(lambda: backends(admin, "state = 'idle'"))


def test_notifications_already_received_are_dropped(pool):
    with pool.connection() as conn:
        conn.execute("listen news")
        conn.execute("notify news, 'for the first borrower'")
    with pool.connection() as conn, conn.detach():
        assert list(conn.notifications(timeout=0.05)) == []


def test_a_changed_timeout_is_not_passed_on(make_pool):
    pool = make_pool(timeout=30)
    with pool.connection() as conn:
        conn.timeout = 0.001
    with pool.connection() as conn:
        assert conn.timeout == 30


@pytest.mark.parametrize(
    "mess",
    [
        "set statement_timeout = 1",
        "set search_path = public, pg_catalog",
        "set client_encoding = 'SJIS'",
        "set default_transaction_read_only = on",
        "set session characteristics as transaction isolation level serializable, read only, deferrable",
        "deallocate all",
        "discard all",
    ],
)
def test_the_reset_holds_whatever_was_left(admin, make_pool, mess):
    admin.execute("create function public.pg_advisory_unlock_all() returns void language sql as ''")
    pool = make_pool(setup="create temp table from_setup (x int)")
    admin.execute("begin isolation level serializable; create table written (x int)")
    with pool.connection() as conn:
        conn.execute("select pg_advisory_lock(1)")
        conn.execute(mess)
    row = pool.query_one(
        "select 'é' || $1, (select count(*) from pg_locks where locktype = 'advisory'),"
        " current_setting('statement_timeout'), current_setting('transaction_read_only') from pg_sleep(0.01)",
        ["ü"],
    )
    assert row == ("éü", 0, "0", "off")
    # On a busy machine 1 ms can be too short for the reset itself, and then a new backend is the right outcome.
    assert pool.stats().replaced == 0 or "timeout" in mess


@pytest.mark.parametrize("unanswered", [True, False])
@pytest.mark.parametrize("borrow", [by_shortcut, by_block, by_transaction])
def test_after_a_failed_reset_nothing_runs_on_the_dirty_connection(admin, proxy, make_pool, caplog, borrow, unanswered):
    admin.execute("create table ran (pid int, work_mem text)")
    pool = make_pool(proxy.conninfo)
    proxy.delay = 0.02 * unanswered
    with pool.connection() as conn:
        dirty = conn.query_value("select pg_backend_pid()")
        conn.execute("set work_mem = '77MB'")
        conn.execute("do $$ begin execute 'deallocate all'; end $$")
    if not unanswered:
        eventually(lambda: not backends(admin, f"pid = {dirty} and query like 'do %'"))
    borrow(pool, "insert into ran values (pg_backend_pid(), current_setting('work_mem'))")
    ((pid, work_mem),) = admin.query("table ran")
    assert (pid != dirty, work_mem) == (True, "4MB")
    assert pool.stats().discards == {"reset_failed": 1}
    assert pool.stats().borrows == 2
    eventually(lambda: "its reset failed" in caplog.text)


def test_a_failed_reset_frees_its_locks_without_another_borrow(admin, pool):
    with pool.connection() as conn:
        conn.execute("do $$ begin perform pg_advisory_lock(1); execute 'deallocate all'; end $$")
    eventually(lambda: admin.query_value("select pg_try_advisory_lock(1)"))


def test_a_reset_that_always_fails_is_refused_by_create_or_else_gives_clean_lends(admin, server, make_pool, cleanup):
    admin.execute("create role weak login")
    weak = pqpool.Conninfo.parse(server).replace(user="weak")
    pool = make_pool(weak)
    admin.execute("revoke execute on function pg_advisory_unlock_all from public")
    cleanup.callback(admin.execute, "grant execute on function pg_advisory_unlock_all to public")
    with pytest.raises(pqpool.ConnectError, match=r"reset.*permission denied for function pg_advisory_unlock_all"):
        make_pool(weak)
    for _ in range(3):
        assert pool.query_value("select current_setting('work_mem'), set_config('work_mem', '9MB', false)") == "4MB"


def test_the_drivers_statements_survive_and_are_shared(pool):
    for _ in range(5):  # of which the first is not kept
        pool.query("select $1::int", [1])
        pool.execute("prepare mine as select 1")
    runs = "select generic_plans + custom_plans from pg_prepared_statements where statement = 'select $1::int'"
    assert pool.query(runs) == [(4,)]


def test_a_borrow_that_sends_nothing_needs_no_reset(proxy, make_pool):
    pool = make_pool(proxy.conninfo)
    before = len(proxy.sent)
    with pool.connection():
        pass
    with pool.transaction():
        pass
    pool.execute("select 'marker'")
    assert b"reset" not in proxy.sent[before:].partition(b"marker")[0]


@pytest.mark.parametrize("statement", ["vacuum t", "create index concurrently on t (note)", "call commits()"])
def test_statements_that_need_no_transaction_run_behind_a_reset(admin, proxy, make_pool, table, statement):
    admin.execute("create procedure commits() language plpgsql as $$ begin commit; end $$")
    pool = make_pool(proxy.conninfo)
    proxy.delay = 0.01
    by_block(pool, "select 1")
    assert statement.upper().startswith(pool.execute(statement).tag)


def test_settings_and_setup_hold_on_every_borrow(admin, make_pool):
    admin.execute("create schema shop; create role clerk")
    tricky = "a b\\c' -c work_mem=1GB é"
    pool = make_pool(
        settings={"app.note": tricky, "lock_timeout": 1500, "enable_seqscan": False},
        setup=["set search_path = shop; -- first\nprepare from_setup as select 42", "set role clerk"],
    )
    check = """select current_setting('app.note'), current_setting('lock_timeout'), current_setting('enable_seqscan'),
        current_setting('search_path'), current_user::text, current_setting('work_mem')"""
    for _ in range(3):
        with pool.connection() as conn:
            assert conn.query_one(check) == (tricky, "1500ms", "off", "shop", "clerk", "4MB")
            assert conn.query_value("execute from_setup") == 42
            conn.execute("reset role; set search_path = public; set app.note = ''; set lock_timeout = 0")
    assert pool.stats().replaced == 0


def test_notices_go_to_logging_and_never_to_stderr(pool, caplog, capfd):
    with caplog.at_level(logging.INFO, "pqpool.server"):
        pool.execute("do $$ begin raise notice 'a notice'; raise warning 'a warning'; end $$")
        for _ in range(2):
            by_transaction(pool, "select 1")
    records = [(record.levelname, record.message) for record in caplog.records if record.name == "pqpool.server"]
    assert records == [("INFO", "NOTICE: a notice"), ("WARNING", "WARNING: a warning")]
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("setup", "cause"),
    [
        (["begin", "set work_mem = '7MB'"], "take BEGIN"),
        ("set work_mem = '7MB'; start transaction", "take BEGIN"),
        ("create table once ()", "repeats `setup`.*already exists"),
        ("deallocate all", "repeats `setup`"),
    ],
)
def test_a_setup_that_cannot_hold_is_refused(make_pool, setup, cause):
    with pytest.raises(pqpool.ConnectError, match=cause):
        make_pool(setup=setup)


def test_a_setup_that_leaves_a_transaction_open_is_refused_without_a_reset_too(face, server, make_pool):
    for make in (face.connect, lambda *args, **options: make_pool(*args, reset=False, **options)):
        with pytest.raises(pqpool.ConnectError, match="take BEGIN"):
            make(server, setup="begin")


def test_a_setup_may_hold_statements_with_semicolons_inside(make_pool):
    setup = """\ufeffcreate function pg_temp.two() returns int begin atomic
            select 1 as end; select case when true then 2 end;
        end;
        create temp table log (n int); create temp table door (n int);
        create rule twice as on insert to door do instead (insert into log values (1); insert into log values (2))"""
    pool = make_pool(setup=setup)
    for _ in range(3):
        assert pool.execute("insert into door values (0); select pg_temp.two(), count(*) from log") == [(2, 2)]
    assert pool.stats().replaced == 0


@pytest.mark.parametrize("borrow", [by_shortcut, by_block, by_transaction])
def test_a_seed_does_not_reach_the_next_borrower(pool, borrow):
    drawn = set()
    for _ in range(5):
        borrow(pool, "select setseed(0.5)")
        drawn.add(pool.query_value("select random()"))
    assert len(drawn) == 5


PREPARING_TRIGGER = """
    create function leaves() returns trigger language plpgsql as $$
        begin if new.id >= {} then execute {} || 'leftover as select 1'; end if; return new; end $$;
    create trigger leaves before insert on t for each row execute function leaves()"""
HIDDEN = "'prep' || 'are '"


@pytest.mark.parametrize(("first_id", "word"), [(0, HIDDEN), (5, "'prepare '")], ids=["at once", "later"])
def test_a_triggers_prepare_does_not_break_its_next_run(admin, make_pool, table, first_id, word):
    admin.execute(PREPARING_TRIGGER.format(first_id, word))
    pool = make_pool()
    for number in range(10):
        pool.execute("insert into t values ($1)", [number])
    assert (len(table()), pool.stats().replaced) == (10, 0)


@pytest.fixture
def left_prepared(admin, pool, table):
    """Nothing shows beforehand that this trigger prepares a statement."""
    admin.execute(PREPARING_TRIGGER.format(2, HIDDEN))
    for number in range(3):
        pool.execute("insert into t values ($1)", [number])


def test_a_triggers_prepare_does_not_break_a_borrowers_own(admin, pool, left_prepared):
    with pool.transaction() as conn:
        conn.execute("select 1")
        conn.execute("prepare leftover as select 2")
        assert conn.query_value("execute leftover") == 2


def test_a_triggers_prepare_is_gone_for_the_next_borrower(pool, left_prepared):
    assert pool.query_value(PREPARED) is False


def test_a_temporary_table_by_select_into_is_gone_however_often_it_is_made(pool):
    assert [pool.execute("select 1 as n into temp scratch").rowcount for _ in range(10)] == [1] * 10
