import contextlib
import random
import re
import threading
import time

import psycopg
import pytest

import pqpool
from pqpool import errors
from tests.support.helpers import backends, eventually, in_background, prepared, sleeping, warm
from tests.support.servers import pgbouncer

TENANT = "select coalesce(current_setting('app.tenant', true), '')"
SET_TENANT = "select set_config('app.tenant', $1, false)"


@pytest.fixture(params=["session", "transaction"])
def mode(request):
    return request.param


@pytest.fixture
def bouncer(server, cleanup):
    return lambda *args, **keywords: cleanup.enter_context(pgbouncer(server, *args, **keywords))


def test_twenty_clients_get_their_own_answers_and_nobodys_settings(bouncer, make_pool, mode):
    conninfo = bouncer(mode, 2 if mode == "transaction" else 20)
    pools = [make_pool(conninfo, size=5, wait=60) for _ in range(4)]

    def client(number):
        pool, mine = pools[number % 4], str(number)
        for turn in range(8):
            assert pool.query_one(f"select {number}, $1::int, 'é'", [turn]) == (number, turn, "é")
            assert pool.query_value(TENANT) == ""
            pool.execute(SET_TENANT, [mine])
            with pool.transaction() as conn:
                assert conn.query_value(TENANT) == ""
                conn.execute(SET_TENANT, [mine])
                assert conn.query_value(TENANT) == mine
            with pool.connection() as conn:
                conn.execute(SET_TENANT, [mine])
                assert conn.query_value(TENANT) == mine

    for work in [in_background(client, number) for number in range(20)]:
        work.result()
    assert [pool.stats().replaced for pool in pools] == [0] * 4


def test_the_reset_reaches_the_backend_that_did_the_work(admin, bouncer, make_pool):
    pool = make_pool(bouncer("transaction"), size=2)
    for work in [in_background(pool.execute, "select pg_sleep(0.1)") for _ in range(2)]:
        work.result()
    assert len(backends(admin)) == 2

    def in_transaction(*statements):
        with pool.transaction() as conn:
            for sql in statements:
                conn.execute(sql)

    lock = "select pg_advisory_lock(1)"
    fail = f"select 1 / (count(x::text) - 1) from ({lock} x) locked"
    for work, *args in [
        (pool.execute, lock),
        (pool.execute, fail),
        (pool.execute, f"{lock}; select 1"),
        (pool.execute, "do $$ begin perform pg_advisory_lock(1); end $$"),
        (pool.execute_many, lock, [[], []]),
        (in_transaction, lock),
        (in_transaction, lock, fail),
    ]:
        with contextlib.suppress(errors.DivisionByZero):
            work(*args)
        eventually(lambda: not admin.query_value("select count(*) from pg_locks where locktype = 'advisory'"))


@pytest.mark.parametrize("extra", ["", "ignore_startup_parameters = options"])
def test_settings_and_setup_hold_on_every_statement(admin, bouncer, make_pool, face, mode, extra):
    conninfo = bouncer(mode, 4, extra) + " application_name=shop"
    admin.execute("alter role postgres set IntervalStyle = sql_standard")
    shown = """select current_setting('work_mem'), current_setting('search_path'), current_setting('application_name'),
        interval '1 day' """
    pools = [make_pool(conninfo, settings={"work_mem": f"{n}MB"}, setup=f"set search_path = s{n}") for n in (7, 8)]
    with face.connect(conninfo, settings={"work_mem": "9MB", "search_path": "s9"}) as own:
        for _ in range(3):
            with pools[0].connection() as seven, pools[1].connection() as eight:
                for n, conn in [(7, seven), (8, eight), (9, own)] * 3:
                    row = conn.query_one(shown)
                    assert (*row[:3], row[3].days) == (f"{n}MB", f"s{n}", "shop", 1)
    with pytest.raises(pqpool.ConnectError, match="reset=False"):
        make_pool(conninfo, settings={"work_mem": "7MB"}, reset=False)


def test_everything_works_behind_a_pooler(admin, bouncer, make_pool, table, mode):
    pool = make_pool(bouncer(mode))
    pool.execute("vacuum t")
    for _ in range(2):
        pool.execute("prepare mine as select 1")
    pool.execute_many("insert into t values ($1, $2)", [(n, "x" * 100) for n in range(2000)])
    with pool.connection() as conn:
        conn.copy_rows("t", ["id"], [(-1,)])
        with conn.pipeline() as pipeline:
            answers = [pipeline.query("select $1::int", [n]) for n in range(3)]
        with conn.stream("select id from t") as rows:
            assert sum(1 for _ in rows) == 2001
        with pytest.raises(errors.SyntaxError) as caught:
            conn.execute("select 1; selec 2")
    assert ([answer.result()[0][0] for answer in answers], caught.value.position) == ([0, 1, 2], 11)
    with pytest.raises(pqpool.QueryTimeout):
        pool.execute("select pg_sleep(60)", timeout=0.2)
    eventually(lambda: not sleeping(admin))


def test_a_declared_pooler_without_reset_is_sent_no_session_statement(proxy, make_pool, table):
    pool = make_pool(proxy.conninfo, pooler=True, reset=False)
    pool.query("select $1::int", [1])
    with pool.connection() as conn:
        conn.execute("begin")
        conn.execute("insert into t values (1)")
    assert pool.query("table t") == []
    for word in (b"set ", b"set_config", b"reset all", b"discard", b"unlisten", b"deallocate", b"pqpool_", b"options"):
        assert word not in proxy.sent
    with pytest.raises(ValueError, match="settings"):
        make_pool(pooler=True, reset=False, settings={"work_mem": "7MB"})


@pytest.mark.parametrize(
    "mess", [["set role other", "reset all"], ["reset all; set role other"], ["set statement_timeout = 30"]]
)
def test_what_one_block_leaves_on_a_backend_does_not_reach_another(admin, bouncer, make_pool, mess):
    admin.execute("create role other")
    pool = make_pool(bouncer("transaction", 1), size=2)
    with pool.connection() as conn:
        with pool.connection() as careless:
            for sql in mess:
                careless.execute(sql)
        assert conn.query_value("select current_user::text from pg_sleep(0.05)") == "postgres"


def test_in_session_mode_a_borrowers_own_reset_all_clears_only_settings(bouncer, make_pool):
    with make_pool(bouncer("session")).connection() as conn:
        conn.execute("create temp table mine as select 1")
        conn.execute("reset all")
        assert conn.execute("reset all; set work_mem = '7MB'; table mine") == [(1,)]
        assert conn.query_one("select current_setting('work_mem'), * from mine") == ("7MB", 1)


def test_the_reset_follows_a_commit_that_a_deferred_constraint_stops(admin, bouncer, make_pool):
    admin.execute("create table d (x int unique deferrable initially deferred)")
    pool = make_pool(bouncer("transaction"), size=2)
    for work in [in_background(pool.execute, "select pg_sleep(0.1)") for _ in range(2)]:
        work.result()
    sql = "insert into d select 1 from pg_advisory_lock(1), generate_series(1, 2)"
    with pytest.raises(errors.UniqueViolation), pool.transaction() as conn:
        conn.execute(sql)
    with pytest.raises(errors.UniqueViolation):
        pool.execute(sql, timeout=15)
    eventually(lambda: admin.query_value("select pg_try_advisory_lock(1)"))


@pytest.mark.parametrize(
    ("setup", "cause"), [(["begin", "set work_mem = '7MB'"], "take BEGIN"), ("create table once ()", "already exists")]
)
def test_a_setup_that_cannot_hold_is_refused_behind_a_pooler(bouncer, make_pool, setup, cause):
    with pytest.raises(pqpool.ConnectError, match=cause):
        make_pool(bouncer("transaction"), setup=setup)


def test_an_error_in_reading_a_scripts_rows_says_that_it_is_committed(make_pool, table):
    with pytest.raises(pqpool.DataError, match="is committed"):
        make_pool(pooler=True).execute("insert into t values (1); select time '24:00'")
    assert table() == [1]


PID = "select pg_backend_pid()"


@pytest.fixture
def crowded(bouncer, cleanup):
    """A transaction pooler whose backends change hands whenever they are let go."""
    conninfo, stop = bouncer("transaction", 3), threading.Event()

    def borrow():
        with pqpool.Pool.create(conninfo, size=1) as pool:
            while not stop.is_set():
                pool.execute("select pg_sleep(0.001)")

    for other in [in_background(borrow) for _ in range(3)]:
        cleanup.callback(other.result)
    cleanup.callback(stop.set)
    return conninfo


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


@pytest.mark.parametrize(
    "extra", ["", "ignore_startup_parameters = options", "track_extra_parameters = default_transaction_read_only"]
)
def test_the_conninfos_options_hold(bouncer, make_pool, table, mode, extra):
    if "track" in extra and not bouncer("transaction").keeps_names:
        pytest.skip("this PgBouncer tracks no further parameters")
    conninfo = bouncer(mode, 3, extra) + r" options='-c default_transaction_read_only=on'"
    pool = make_pool(conninfo)
    for _ in range(5):
        assert pool.query_value("select current_setting('default_transaction_read_only')") == "on"
        with pytest.raises(errors.ReadOnlySqlTransaction):
            pool.execute("insert into t values (1)")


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
            (True, conn.execute, "vacuum missing"),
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


def test_a_borrower_whose_backend_is_lost_is_told_before_anything_runs(bouncer, make_pool, table, mode):
    pool = make_pool(bouncer(mode, 1 if mode == "transaction" else 2), size=2)
    with pool.connection() as conn:
        conn.execute("set search_path = elsewhere")
        with pytest.raises(errors.UndefinedTable):
            conn.execute("commit; table missing")
        pool.execute("select random()")
        if mode == "session":
            assert conn.query_value("show search_path") == "elsewhere"
            return
        with pytest.raises(pqpool.ConnectionLost, match="another client") as raised:
            conn.execute("insert into public.t values (1)")
    assert (type(raised.value), table()) == (pqpool.ConnectionLost, [])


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


def test_a_pipeline_and_a_shortcut_take_one_round_trip(bouncer, make_proxy, make_pool, mode):
    proxy = make_proxy(bouncer(mode).port)
    pool = make_pool(proxy.conninfo)

    def fifty():
        with pool.connection() as conn, conn.pipeline() as pipeline:
            pipeline.execute("set work_mem = '9MB'")
            for n in range(50):
                pipeline.query("select $1::int", [n])

    shortcuts = (lambda: pool.query("select random()"), lambda: pool.query(TENANT, settings={"app.tenant": "a"}))
    assert [proxy.round_trips(work) for work in (fifty, *shortcuts)] == [1, 1, 1]


@pytest.fixture
def modern(bouncer):
    conninfo = bouncer("transaction", 3)
    if not conninfo.keeps_names:
        pytest.skip("this PgBouncer keeps no prepared statements; `make matrix PGBOUNCER=1.24` has one that does")
    return conninfo


def test_statements_stay_prepared_and_plain_ones_are_not_followed_by_a_reset(modern, make_proxy, make_pool, table):
    proxy = make_proxy(modern.port)
    pool = make_pool(proxy.conninfo, settings={"work_mem": "7MB"})
    read, write = "select current_setting('work_mem'), count(*) from t where note = $1", "delete from t where note = $1"
    for sql, resets in ((f"{write} and random() > 0", 2), (write, 1), (read, 1)):
        warm(pool, sql, ["a"])
        before = len(proxy.sent)
        rows = pool.query(sql, ["a"])
        assert b"\0" + sql.encode() not in proxy.sent[before:] and b"discard" not in proxy.sent[before:]
        assert proxy.sent[before:].count(b"reset_1") == resets
    assert rows == [("7MB", 0)]
    with psycopg.connect(modern, autocommit=True) as other:
        assert {other.execute("show work_mem").fetchone() for _ in range(6)} == {("4MB",)}


@pytest.mark.parametrize("most", [1, 2, 5, 13, 40, 200])
def test_every_answer_is_right_whatever_the_pooler_has_to_evict(admin, modern, bouncer, most):
    admin.execute("create table t as select generate_series(1, 99) id; create table log (n int unique)")
    conninfo = bouncer("transaction", 1 + most % 2, f"max_prepared_statements = {most}")

    def client(rng):
        for _ in range(250):
            number, key = rng.randrange(8 + most // 2), rng.randrange(1, 99)
            read = f"select id + {number} from t where id = $1"
            way = rng.randrange(30)
            if way == 0:
                pool.expire()
            elif way < 3:
                with pytest.raises(errors.DivisionByZero):
                    pool.query(f"select {number} / (id - $1) from t", [key])
            elif way < 8:
                assert pool.query(f"insert into log values (null) returning $1 + {number}", [key]) == [(key + number,)]
            elif way < 12:
                with pool.transaction() as conn:
                    assert conn.query(read, [key]) == conn.query(read, [key]) == [(key + number,)]
            elif way < 15:
                with pool.connection() as conn, conn.pipeline() as pipeline:
                    answers = [pipeline.query(f"select id + {n} from t where id = $1", [key]) for n in range(6)]
                assert [answer.result() for answer in answers] == [[(key + n,)] for n in range(6)]
            else:
                assert pool.query(read, [key]) == [(key + number,)]

    with pqpool.Pool.create(conninfo, size=2, wait=60, timeout=30) as pool:
        for work in [in_background(client, random.Random(n)) for n in range(5)]:
            work.result()
        assert "lost" not in pool.stats().discards


def test_a_new_connection_finds_the_poolers_cache_full(admin, modern, bouncer, make_pool):
    admin.execute(";".join(f"create table t{number} as select {number} id" for number in range(80)))
    pool = make_pool(bouncer("transaction", 1))
    for number in range(80):
        assert warm(pool, f"select id from t{number} where id = $1", [number]) == [(number,)]
        if number >= 60:
            pool.expire()
            assert pool.query("select $1::int", [7]) == [(7,)]
            assert pool.query("insert into t0 values ($1) returning id", [-1]) == [(-1,)]
    assert "lost" not in pool.stats().discards


def test_an_older_pooler_is_left_no_prepared_statement(bouncer, make_pool, table):
    pool = make_pool(bouncer("session", 1))
    warm(pool, "select * from t where note = $1", ["a"])
    assert pool.query("select name from pg_prepared_statements") == []


def test_eviction_is_bounded(modern, make_proxy, make_pool):
    proxy = make_proxy(modern.port)
    pool = make_pool(proxy.conninfo, statement_cache=3)
    for n in range(30):
        assert warm(pool, f"select {n}") == [(n,)]
    if pqpool.libpq_version() >= 170000:
        assert len(re.findall(rb"C\0\0\0.Spqpool_", proxy.sent, re.DOTALL)) >= 25
    else:
        assert pool.stats().discards["evictions"] >= 4


def test_a_stale_statement_that_is_shared_with_other_clients_heals(admin, modern, make_proxy, make_pool):
    admin.execute("create table t (x varchar(5))")
    sql, proxy = "select x from t where x = $1", make_proxy(modern.port)
    warm(make_pool(modern), sql, ["a"])
    admin.execute("alter table t alter x type varchar(9)")  # which changes the result's type, and not the guards' text
    pool = make_pool(proxy.conninfo)
    for _ in range(4):
        with pool.transaction() as conn:
            assert warm(conn, sql, ["a"]) == []
    before = len(proxy.sent)
    warm(pool, sql, ["a"])
    assert b"\0" + sql.encode() not in proxy.sent[before:]


def test_statements_that_are_dropped_behind_the_poolers_back_cost_only_a_connection(admin, modern, make_pool):
    pool = make_pool(modern)
    for _ in range(2):
        warm(pool, "select $1::int", [1])
        pool.execute("do $$ begin perform pg_advisory_lock(1); execute 'deallocate all'; end $$")
        assert warm(pool, "select $1::int", [2]) == [(2,)]
    eventually(lambda: admin.query_value("select pg_try_advisory_lock(1)"))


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


def test_a_proxy_that_only_hides_the_process_id_loses_nothing(proxy, make_pool, table):
    proxy.hides_pid = True
    pool = make_pool(proxy.conninfo, settings={"work_mem": "7MB"})
    sql = "select current_setting('work_mem') from t right join (select) s on note = $1"
    assert (warm(pool, sql, ["a"]), prepared(pool)) == ([("7MB",)], [sql])
    assert b"pqpool.lease" not in proxy.sent


@pytest.mark.parametrize("hides_pid", [True, False])
def test_settings_hold_behind_a_proxy_that_refuses_options_in_its_own_words(proxy, make_pool, face, hides_pid):
    proxy.hides_pid = hides_pid
    proxy.options_refusal = b"Feature not supported: RDS Proxy currently doesn't support command-line options."
    conninfo = proxy.conninfo + r" options='--search-path=a,\\ b'"
    shown = "select current_setting('work_mem'), current_setting('search_path')"
    pool = make_pool(conninfo, settings={"work_mem": "7MB"})
    pool.execute("set work_mem = '9MB'")
    with face.connect(conninfo, settings={"work_mem": "7MB"}) as own:
        assert pool.query_one(shown) == own.query_one(shown) == ("7MB", "a, b")
    with pytest.raises(pqpool.ConnectError, match="no_such"):
        make_pool(proxy.conninfo, settings={"no_such": 1})


@pytest.mark.parametrize("is_pooled", [False, True])
def test_a_default_isolation_holds_for_every_statement(server, bouncer, make_pool, table, is_pooled):
    conninfo = bouncer("transaction") if is_pooled else server
    pool = make_pool(conninfo, settings={"default_transaction_isolation": "serializable"})
    assert warm(pool, "select current_setting('transaction_isolation'), count(*) from t") == [("serializable", 0)]


def test_a_pool_opens_on_a_database_whose_default_isolation_is_high(admin, server, bouncer, make_pool):
    admin.execute("alter role postgres set default_transaction_isolation = 'repeatable read'")
    for conninfo in (server, bouncer("transaction")):
        assert warm(make_pool(conninfo), "show transaction_isolation") == [("repeatable read",)]


def test_shared_reads_outlive_migrations(admin, modern, make_pool, table):
    pool, stop = make_pool(modern, size=2, wait=60), threading.Event()

    def read():
        while not stop.is_set():
            assert pool.query("select id from t where id < $1", [5]) == []

    readers = [in_background(read) for _ in range(20)]
    for _ in range(15):
        for sql in ("alter table t add extra int", "alter table t drop extra"):
            time.sleep(0.03)
            admin.execute(sql)
    stop.set()
    for reader in readers:
        reader.result()


def test_a_deferred_trigger_keeps_its_own_constraints_deferred(admin, bouncer, make_pool):
    conninfo = bouncer("transaction")
    earlier = make_pool(conninfo)
    admin.execute("""create table parent (id int primary key); create table event (id serial);
        create table child (id int references parent deferrable initially deferred);
        create function f() returns trigger language plpgsql
            as $$ begin insert into child values (new.id); insert into parent values (new.id); return null; end $$;
        create constraint trigger t after insert on event deferrable initially deferred
            for each row execute function f()""")
    insert = "insert into event default values"
    for pool in (earlier, make_pool(conninfo)):
        pool.execute(f"{insert}; select")
        pool.execute(insert)
        with pool.transaction() as conn:
            conn.execute(insert)
    assert admin.query_value("select count(*) from child") == 6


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


def test_reset_goes_back_to_what_is_configured_and_a_lock_needs_a_transaction(bouncer, make_pool, table, mode):
    pool = make_pool(bouncer(mode, 1), settings={"Search_Path": "app", "app.tenant": "none of them"})
    shown = "select current_setting('search_path'), current_setting('app.tenant'), current_setting('work_mem')"
    with pool.connection() as conn:
        for sql in ("reset all", "discard all", "reset search_path; set app.tenant to default; reset work_mem"):
            conn.execute("set search_path = other; set app.tenant = 1; set work_mem = '9MB'")
            conn.execute(sql)
            assert conn.query_one(shown) == ("app", "none of them", "4MB")
        conn.execute("set search_path = mine; reset work_mem")
        assert conn.query_one(shown)[0] == "mine"
        with pytest.raises(errors.NoActiveSqlTransaction):
            conn.execute("lock table public.t")


def test_a_client_that_changes_our_settings_on_a_backend_that_was_let_go_is_noticed(bouncer, make_pool, face):
    conninfo = bouncer("transaction", 1)
    with psycopg.connect(conninfo, autocommit=True) as other:
        for pool, settings in [
            (make_pool(conninfo, settings={"search_path": "app"}), None),
            (make_pool(conninfo), {"search_path": "app"}),
        ]:
            with pool.connection(settings=settings) as conn:
                for _ in range(2):
                    assert conn.query_value("show search_path") == "app"
                    with pytest.raises(errors.UndefinedTable):
                        conn.execute("commit; table missing")
                other.execute("set search_path = other")
                with pytest.raises(pqpool.ConnectionLost, match="another client"):
                    conn.query("show search_path")
        with face.connect(conninfo, settings={"search_path": "app"}) as own:
            own.query("select")
            other.execute("set search_path = other")
            assert not conninfo.keeps_names or own.query_value("show search_path") == "app"


@pytest.mark.parametrize("options", [{"settings": {"work_mem": "7MB"}}, {"setup": "set work_mem = '7MB'"}])
def test_a_connection_of_ones_own_leaves_its_settings_to_no_other_client(admin, modern, face, table, options):
    def in_a_block(conn):
        with conn.transaction("serializable"):
            conn.execute("insert into t values (1)")
            return conn.query_value("show work_mem")

    def after_failures(conn):
        for sql in ("select 1 / 0", "select 1; select 1 / 0"):
            with pytest.raises(errors.DivisionByZero):
                conn.execute(sql)
        with pytest.raises(errors.DivisionByZero), conn.transaction():
            conn.execute("select 1 / 0")
        return conn.query_value("show work_mem")

    def by_hand(conn):
        conn.execute("vacuum t")
        conn.execute("begin")
        shown = conn.query_value("show work_mem")
        conn.execute("commit")
        return shown

    def in_bulk(conn):
        conn.copy_rows("t", ["id"], [(2,)])
        with conn.pipeline() as pipeline:
            answers = [pipeline.query("select current_setting('work_mem')") for _ in range(2)]
        with conn.stream("select current_setting('work_mem')") as rows:
            assert list(rows) == answers[0].result() == answers[1].result()
        return warm(conn, "select current_setting('work_mem')")[0][0]

    with face.connect(modern, **options) as own, psycopg.connect(modern, autocommit=True) as other:
        for around in (contextlib.nullcontext, own.transaction):
            with pytest.raises(pqpool.QueryTimeout), around():
                own.execute("select pg_sleep(10)", timeout=0.1)
            eventually(lambda: not backends(admin, "state <> 'idle'"))
        for work in (in_a_block, after_failures, by_hand, in_bulk):
            assert (work(own), own.in_transaction) == ("7MB", False)
            for _ in range(4):
                assert other.execute("show work_mem").fetchone() == ("4MB",)
        assert other.execute("select count(*) from t").fetchone() == (2,)


def test_in_session_mode_every_backend_can_be_used_and_a_detached_connection_listens(admin, bouncer, make_pool):
    pool = make_pool(bouncer("session", 3, "ignore_startup_parameters = options"), size=3, connect_timeout=5)
    with pool.acquire().detach() as conn:
        conn.listen("jobs")
        admin.execute("notify jobs")
        assert next(conn.notifications(timeout=15)).channel == "jobs"
        assert conn.query_value("select 1") == 1
