"""A borrow keeps its backend behind a transaction pooler, or is told that it has lost it."""

import contextlib
import threading
import time

import psycopg
import pytest

import pqpool
from pqpool import errors
from tests.session.poolers.support import TENANT, let_go
from tests.support.helpers import backends, eventually, in_background, warm

PID = "select pg_backend_pid()"


def test_a_blocks_rows_go_to_the_schema_that_it_set(admin, bouncer, make_pool):
    admin.execute("create table t (n int); create schema shop; create table shop.t (n int)")
    pool = make_pool(bouncer("transaction", 3), size=8, wait=60)

    def insert():
        for n in range(50):
            with pool.connection() as conn:
                conn.execute("set search_path = shop")
                conn.execute("insert into t values ($1)", [n])

    for work in [in_background(insert) for _ in range(8)]:
        work.result()
    assert admin.query_one("select (select count(*) from shop.t), (select count(*) from t)") == (400, 0)


def test_only_one_of_two_blocks_wins_a_lock(bouncer, make_pool):
    pool = make_pool(bouncer("transaction", 2, ""), size=2)
    with pool.connection() as first, pool.connection() as second:
        assert [conn.query_value("select pg_try_advisory_lock(1)") for conn in (first, second)] == [True, False]


def test_a_borrow_keeps_its_backend_whatever_it_does(admin, crowded, make_pool, table):
    admin.execute(
        "create table d (x int unique deferrable initially deferred);"
        "create table subscription (n int); create procedure p() as $$ begin commit; end $$ language plpgsql"
    )

    def in_transaction(sql):
        with conn.transaction():
            conn.execute(sql)

    def in_pipeline(*statements):
        with conn.pipeline() as pipeline:
            for sql in statements:
                pipeline.execute(sql)

    def by_hand(*statements):
        for sql in statements:
            with contextlib.suppress(errors.DivisionByZero):
                conn.execute(sql)

    def stream(sql):
        with conn.stream(sql) as rows:
            next(rows)

    def copy_out():
        with conn.copy_out("copy t to stdout") as chunks:
            list(chunks)

    twice, fail = "insert into d values (1), (1)", "select 1 / 0"
    with make_pool(crowded).connection() as conn:
        pid = conn.query_value(PID)
        for fails, work, *args in [
            *[(False, conn.execute, sql) for sql in ("vacuum t", "create index concurrently on t (note)", "call p()")],
            *[(False, conn.execute, sql) for sql in ("select 1; select 2", "begin; select 1; commit", "discard all")],
            *[(True, conn.execute, sql) for sql in (fail, "selec", "select 1; selec", twice, "create table t ()")],
            *[
                (False, conn.execute, sql)
                for sql in ("begin; select 1; commit; analyze t", "commit; reset all; select")
            ],
            *[(True, conn.execute, sql) for sql in (f"{twice}; select", f"do $$ begin {twice}; end $$")],
            (True, conn.execute, "alter table subscription add n int"),
            *[(True, conn.execute, sql) for sql in ("vacuum missing", "begin misspelt", "commit; table missing")],
            (True, conn.copy_rows, "d", ["x"], [(1,), (1,)]),
            (True, in_pipeline, twice, "select 1"),
            (True, by_hand, "begin", twice, "commit"),
            (True, conn.execute, "do $$ begin raise exception 'no'; end $$"),
            (True, lambda: conn.execute("select pg_sleep(60)", timeout=0.05)),
            (False, in_transaction, "select 1"),
            (True, in_transaction, fail),
            (True, in_transaction, twice),
            (False, by_hand, "begin", "savepoint s", fail, "rollback to s", "commit"),
            (False, by_hand, "begin", fail, "rollback"),
            (True, in_pipeline, "set work_mem = '9MB'", fail, "select 1"),
            (False, in_pipeline, "begin", "select 1", "commit", "vacuum t"),
            (False, stream, "select generate_series(1, 100000)"),
            (False, stream, "insert into t values (1) returning id"),
            (False, conn.copy_rows, "t", ["id"], [(2,)]),
            (True, conn.copy_rows, "t", ["id"], [(2,)]),
            (False, copy_out),
        ]:
            with pytest.raises(pqpool.DatabaseError) if fails else contextlib.nullcontext():
                work(*args)
            time.sleep(0.01)
            assert (conn.in_transaction, conn.query_value(PID)) == (False, pid), args
        conn.execute("insert into t values (3)")
        assert table() == [1, 2, 3]


def test_each_statement_of_a_block_begins_under_the_sessions_defaults(bouncer, make_pool, table):
    shown = "select current_setting('transaction_isolation'), current_setting('transaction_read_only')"
    with make_pool(bouncer("transaction")).connection() as conn:
        warm(conn, shown)
        with contextlib.suppress(KeyError), conn.transaction("serializable", read_only=True):
            conn.query(shown)
            raise KeyError
        assert conn.query_one(shown) == ("read committed", "off")
        conn.execute("set default_transaction_read_only = on")
        assert conn.query_one(shown) == ("read committed", "on")


def test_a_borrower_whose_backend_is_lost_is_told_before_anything_runs(bouncer, refusing, make_pool, table, mode):
    pool = make_pool(refusing(bouncer(mode, 1 if mode == "transaction" else 2)), size=2)
    with pool.connection() as conn:
        conn.execute("set search_path = elsewhere")
        let_go(conn)
        pool.execute("select random()")
        if mode == "session":
            assert conn.query_value("show search_path") == "elsewhere"
            return
        with pytest.raises(pqpool.ConnectionLost, match="another client") as raised:
            conn.execute("insert into public.t values (1)")
    assert (type(raised.value), table()) == (pqpool.ConnectionLost, [])


FAILURES = {
    "script": lambda conn: conn.execute("insert into t values (1); commit; insert into t values (2); table missing"),
    "its commit": lambda conn: conn.execute("insert into t values (1); commit; insert into d values (1), (1)"),
    "its own commit": lambda conn: conn.execute("insert into t values (1); end; insert into d values (1), (1); end"),
    "copy in": lambda conn: (conn.execute("insert into t values (1)"), conn.copy_rows("d", ["x"], [(1,), (1,)])),
    "copy out": lambda conn: (conn.execute("insert into t values (1)"), copy_out_a_duplicate(conn)),
}  # fmt: skip


def copy_out_a_duplicate(conn):
    with conn.copy_out("copy (insert into d values (1), (1) returning x) to stdout") as chunks:
        list(chunks)


@pytest.mark.parametrize("failure", FAILURES)
def test_a_script_or_copy_that_fails_leaves_no_state_for_other_clients(admin, bouncer, make_pool, table, failure):
    admin.execute("""create table d (x int unique deferrable initially deferred);
        create function nothing() returns trigger language plpgsql as 'begin return null; end';
        create constraint trigger later after insert on d initially deferred for each row execute function nothing()""")
    conninfo = bouncer("transaction", 1)
    with make_pool(conninfo).connection() as conn:
        conn.execute("set app.tenant = 'acme'")
        with pytest.raises(pqpool.DatabaseError):
            FAILURES[failure](conn)
        other = in_background(lambda: seen_by_another_client(conninfo))
        time.sleep(0.05)
        assert (conn.in_transaction, conn.query_value(TENANT), table()) == (False, "acme", [1])
    assert other.result(15) == ""


def seen_by_another_client(conninfo):
    with psycopg.connect(conninfo, autocommit=True) as other:
        return other.execute(TENANT).fetchone()[0]


@pytest.mark.parametrize(
    "script",
    [
        "insert into t values (1); commit; selec",
        "insert into t values (1); rollback; insert into t values (2)",
        "insert into t values (1); begin; insert into t values (2); rollback; select 7",
        "begin; insert into t values (1); savepoint s; insert into t values (2); rollback to s; commit; select 'é', 1",
        "begin isolation level serializable; insert into t values (1); show transaction_isolation",
        "insert into t values (1); commit; select 'é', missing",
        "begin; insert into t values (1); commit and chain; select 1 / 0",
    ],
)
def test_a_script_that_is_split_does_what_the_server_does_with_it(admin, server, bouncer, make_pool, table, script):
    def outcome(conninfo):
        admin.execute("truncate t")
        with make_pool(conninfo).connection() as conn:
            try:
                answer = list(conn.execute(script))
            except pqpool.DatabaseError as error:
                answer = error.sqlstate, error.position
            return answer, conn.in_transaction, table()

    assert outcome(bouncer("transaction")) == outcome(server)


@pytest.mark.parametrize("is_configured", [True, False])
def test_the_hold_is_no_idle_transaction_of_the_borrowers(bouncer, make_pool, is_configured):
    pool = make_pool(bouncer("transaction"), settings={"idle_in_transaction_session_timeout": 400 * is_configured})
    with pool.connection() as conn:
        if not is_configured:
            conn.execute("set idle_in_transaction_session_timeout = 400")
        with pytest.raises(errors.DivisionByZero), conn.stream("select 1 / (random() * 0)") as rows:
            list(rows)
        time.sleep(0.6)
        for sql in ("select 1", "select 1 / 0", "select 1; select 2"):
            with contextlib.suppress(errors.DivisionByZero):
                conn.execute(sql)
            time.sleep(0.6)
        started = conn.query_value("select clock_timestamp()")
        assert conn.query_one(
            "select now() > $1, current_setting('idle_in_transaction_session_timeout')", [started]
        ) == (True, "400ms")


def test_busy_borrowers_leave_other_clients_their_turn(bouncer, make_pool, table):
    conninfo = bouncer("transaction", 1)
    pool, stop = make_pool(conninfo), threading.Event()

    def read():
        while not stop.is_set():
            pool.query("select id from t")

    readers = [in_background(read) for _ in range(8)]
    try:
        time.sleep(0.2)
        with pqpool.connect(conninfo, timeout=10) as other:
            assert warm(other, "select 1") == [(1,)]
    finally:
        stop.set()
        for reader in readers:
            reader.result()


def test_a_call_whose_parameter_is_retyped_costs_no_connection(admin, crowded, make_pool):
    admin.execute("create procedure p(n smallint) as $$ begin commit; end $$ language plpgsql")
    pool = make_pool(crowded)
    for _ in range(3):
        pool.execute("call p($1)", [1])
        with pool.connection() as conn:
            conn.execute("call p($1)", [1])
    assert pool.stats().replaced == 0


def test_the_hold_keeps_no_snapshot(admin, bouncer, make_pool, table):
    with make_pool(bouncer("transaction")).connection() as conn:
        for _ in range(4):
            conn.query("select * from t where id = $1", [1])
            eventually(lambda: not backends(admin, "state = 'active' or backend_xmin is not null"))
