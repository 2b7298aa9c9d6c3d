"""What is configured holds for every statement, whichever backend a pooler gives it."""

import contextlib

import psycopg
import pytest

import pqpool
from pqpool import errors
from tests.session.poolers.support import let_go
from tests.support.helpers import backends, eventually, warm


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


@pytest.mark.parametrize(
    ("setup", "cause"), [(["begin", "set work_mem = '7MB'"], "take BEGIN"), ("create table once ()", "already exists")]
)
def test_a_setup_that_cannot_hold_is_refused_behind_a_pooler(bouncer, make_pool, setup, cause):
    with pytest.raises(pqpool.ConnectError, match=cause):
        make_pool(bouncer("transaction"), setup=setup)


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


def test_a_client_that_changes_our_settings_on_a_backend_that_was_let_go_is_noticed(bouncer, refusing, make_pool, face):
    conninfo = bouncer("transaction", 1)
    with psycopg.connect(conninfo, autocommit=True) as other:
        for pool, settings in [
            (make_pool(refusing(conninfo), settings={"search_path": "app"}), None),
            (make_pool(refusing(conninfo)), {"search_path": "app"}),
        ]:
            with pool.connection(settings=settings) as conn:
                for _ in range(2):
                    assert conn.query_value("show search_path") == "app"
                    let_go(conn)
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
