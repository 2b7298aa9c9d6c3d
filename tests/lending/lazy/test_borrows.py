"""A lazy borrow holds no connection until it needs one, and nobody can tell but by that."""

import asyncio
import contextlib
import gc

import pytest

import pqpool
from pqpool import errors
from pqpool.testing import temporary_server
from tests.lending.lazy.support import DIVIDE, READ, SCHEMA, WRITE, holds
from tests.support.helpers import backends, eventually, in_background, run_program, terminate_all, warm


@pytest.mark.parametrize("share", [True, False])
@pytest.mark.parametrize("way", ["connection", "transaction", "acquire", "use", "transact"])
def test_it_takes_a_connection_for_a_write_and_keeps_it_only_in_a_transaction(admin, lazy, way, share):
    pool = lazy(share=share)

    def work(conn):
        for _ in range(2):
            assert (conn.query_value(READ, [1]), holds(pool), conn.closed) == ("a", False, False)
        assert (conn.in_transaction, "lazy" in repr(conn)) == (way.startswith("transact"), True)
        conn.execute(WRITE, ["b"])
        assert (conn.query_value(READ, [1]), holds(pool)) == ("b", conn.in_transaction)
        assert admin.query_value(READ, [1]) == ("a" if conn.in_transaction else "b")

    if way in ("use", "transact"):
        getattr(pool, way)(work, lazy=True)
    else:
        with getattr(pool, way)(lazy=True) as conn:
            work(conn)
    assert (admin.query_value(READ, [1]), holds(pool)) == ("b", False)


def in_a_savepoint(conn):
    with conn.transaction():
        conn.query(READ, [1])


def streamed(conn):
    with conn.stream(READ, [1]) as rows:
        assert list(rows) == [("a",)]


def piped(conn):
    with conn.pipeline() as pipeline:
        assert pipeline.query(READ, [1]).result() == [("a",)]


@pytest.mark.parametrize(
    "need",
    [
        in_a_savepoint,
        streamed,
        piped,
        lambda conn: conn.copy_rows("t", ["id"], [(2,)]),
        lambda conn: conn.backend_pid,
        lambda conn: conn.query(READ, [1], cache=False),
    ],
)
def test_what_else_needs_the_connection(lazy, need):
    pool = lazy()
    with pool.transaction(lazy=True) as conn:
        conn.query(READ, [1])
        need(conn)
        assert holds(pool)


@pytest.mark.parametrize(
    ("sql", "params"),
    [
        ("select now()", []),
        ("select current_timestamp", []),
        ("select localtime(6)", []),
        ("select at from clock", []),
        ("select 'now'::timestamptz", []),
        ("select $1::timestamptz", ["now"]),
        ("select $1::timestamptz[]", [["now"]]),
        ("select pg_backend_pid()", []),
        ("select current_setting('transaction_read_only')", []),
    ],
)
def test_a_read_that_depends_on_its_transaction_or_backend_takes_it(lazy, sql, params):
    pool = lazy()
    warm(pool, sql, params)
    with pool.transaction(lazy=True, read_only=True) as conn:
        first = conn.query(sql, params)
        assert (holds(pool), conn.query(sql, params)) == (True, first)


@pytest.mark.parametrize("source", ["argument", "pool", "setup", "borrow", "role", "reload"])
def test_another_isolation_level_keeps_its_snapshot(admin, lazy, cleanup, source):
    name, level = "default_transaction_isolation", "repeatable read"
    if source == "role":
        admin.execute(f"alter role postgres set {name} = '{level}'")
    pool = lazy(**{"pool": {"settings": {name: level}}, "setup": {"setup": f"set {name} = '{level}'"}}.get(source, {}))
    options = {"argument": {"isolation": level}, "borrow": {"settings": {name: level}}}.get(source, {})

    def keeps_snapshot():
        with pool.transaction(lazy=True, **options) as conn:
            first = conn.query(READ, [1])
            admin.execute("update t set note = note || '+'")
            return conn.query(READ, [1]) == first

    if source == "reload":
        assert not keeps_snapshot()
        for sql in ("select pg_reload_conf()", f"alter system reset {name}"):
            cleanup.callback(admin.execute, sql)
        admin.execute(f"alter system set {name} = '{level}'")
        admin.execute("select pg_reload_conf()")
        eventually(keeps_snapshot)
    assert [keeps_snapshot() for _ in range(3)] == [True] * 3


def test_a_read_that_fails_fails_its_transaction(admin, lazy):
    pool = lazy()
    with pytest.raises(pqpool.TransactionAborted), pool.transaction(lazy=True) as conn:
        with pytest.raises(errors.DivisionByZero):
            conn.query(DIVIDE, [0])
        assert not holds(pool)
    with pytest.raises(pqpool.TransactionAborted), pool.transaction(lazy=True) as conn:
        with admin.transaction(), pytest.raises(pqpool.QueryTimeout):
            admin.execute("lock table t")
            conn.query(READ, [1], timeout=0.05)
        with pytest.raises(errors.InFailedSqlTransaction):
            conn.execute(WRITE, ["b"])
    assert admin.query_value(READ, [1]) == "a"


def test_that_failure_outlasts_a_call_that_is_given_up(admin, proxy, lazy):
    pool = lazy(proxy.conninfo)
    with pytest.raises((pqpool.TransactionAborted, pqpool.ConnectionLost)), pool.transaction(lazy=True) as conn:
        with pytest.raises(errors.DivisionByZero):
            conn.query(DIVIDE, [0])
        proxy.freeze()
        with pytest.raises(pqpool.QueryTimeout):
            conn.execute(WRITE, ["b"], timeout=0.05)
        proxy.thaw()
        with pytest.raises((errors.InFailedSqlTransaction, pqpool.ConnectionLost)):
            conn.execute(WRITE, ["b"])
    assert admin.query_value(READ, [1]) == "a"


def test_a_child_process_cannot_use_it(server):
    program = """
        import os, sys, pqpool
        conn = pqpool.Pool.create(sys.argv[1], size=1).acquire(lazy=True)
        if not os.fork():
            try:
                conn.query("select 1")
            except pqpool.InterfaceError as error:
                print(conn.closed, error, flush=True)
            os._exit(0)
        os.wait()
        conn.release()"""
    assert run_program(program, server).startswith("True the connection belongs to the parent")


def test_a_read_that_turns_out_to_write_does_so_inside_the_transaction(admin, lazy):
    pool = lazy()
    admin.execute("""create function note() returns text language sql as $$update t set note = 'b' returning note$$;
        create or replace view who as select note() collate "C" as name, ''::text as who""")
    with pytest.raises(KeyError), pool.transaction(lazy=True) as conn:
        assert (conn.query("table who"), holds(pool)) == ([("b", "")], True)
        raise KeyError
    assert admin.query_value(READ, [1]) == "a"


def test_its_settings_hold_for_its_reads_and_for_nobody_else(lazy):
    pool = lazy()
    with pool.transaction(lazy=True, settings={"role": "member", "app.who": "acme"}) as conn:
        assert (conn.query("table who"), holds(pool)) == ([("member", "acme")], False)
        assert pool.query("table who") == [("postgres", "")]
        conn.execute(WRITE, ["b"])
        assert conn.query("table who") == [("member", "acme")]
    assert pool.query("table who") == [("postgres", "")]


def test_it_outlives_its_connections(admin, lazy):
    pool = lazy()
    with pool.transaction(lazy=True) as conn:
        for sql, value in [(READ, 1), (READ, 1), (WRITE, "b")]:
            terminate_all(admin)
            conn.execute(sql, [value])
    assert admin.query_value(READ, [1]) == "b"


def test_wait_applies_to_the_late_borrow_which_can_be_tried_again(admin, lazy):
    pool = lazy()
    other = pool.acquire()
    with pool.transaction(lazy=True, wait=0.05) as conn:
        conn.timeout = 7
        for sql, value in [(READ, 1), (WRITE, "b")]:
            with pytest.raises(pqpool.PoolTimeout):
                conn.execute(sql, [value])
        other.release()
        conn.execute(WRITE, ["b"])
        assert conn.timeout == 7
    assert (admin.query_value(READ, [1]), pool.stats().timeouts) == ("b", 2)


def test_the_statistics_and_observers_count_what_was_lent(lazy):
    class Events(pqpool.Observer):
        def borrowed(self, waited):
            seen.append("borrowed")

        def queried(self, sql, took, error):
            seen.append(sql)

        def given_back(self, held):
            seen.append("back")

    pool, seen = lazy(), []
    before = pool.stats().borrows
    pool.add_observer(Events())
    with pool.transaction(lazy=True):
        pass
    with pool.transaction(lazy=True) as conn:
        conn.query(READ, [1])
        conn.execute(WRITE, ["b"])
    assert seen == ["borrowed", READ, "back", "borrowed", WRITE, "commit", "back"]
    assert pool.stats().borrows - before == 2


@pytest.mark.parametrize("ending", ["a write", "release", "collection"])
def test_a_pool_that_is_closed_lets_it_finish(admin, server, ending):
    admin.execute(SCHEMA)
    pool = pqpool.Pool.create(server, size=2)
    warm(pool, READ, [1])
    conn = pool.acquire(lazy=True)
    closing = in_background(pool.close, 60)
    eventually(lambda: pool.closed and not backends(admin))
    for borrow in (lambda: pool.query(READ, [1]), pool.acquire, lambda: pool.acquire(lazy=True)):
        with pytest.raises(pqpool.PoolClosed):
            borrow()
    assert (conn.query_value(READ, [1]), closing.done()) == ("a", False)
    if ending == "a write":
        assert conn.execute(WRITE, ["b"]).rowcount == 1
    if ending != "collection":
        conn.release()
    del conn
    gc.collect()
    closing.result(15)
    eventually(lambda: not backends(admin))


def test_it_ends_like_any_other(lazy):
    pool = lazy()
    for end, message in [("release", "given back"), ("close", "is closed")]:
        conn = pool.acquire(lazy=True)
        getattr(conn, end)()
        with pytest.raises(pqpool.InterfaceError, match=message):
            conn.query(READ, [1])
    with pool.connection(lazy=True) as conn:
        conn.detach()
    with conn:
        assert (conn.query_value(READ, [1]), pool.stats().discards) == ("a", {"detached": 1})


def test_a_write_that_waits_for_its_connection_is_not_sent_once_its_block_has_been_left(admin, server):
    async def main(pool):
        other = await pool.acquire()
        with contextlib.suppress(pqpool.InterfaceError):
            async with pool.transaction(lazy=True) as conn:
                write = asyncio.ensure_future(conn.execute(WRITE, ["b"]))
                await asyncio.sleep(0)
                with pytest.raises(pqpool.InterfaceError, match="another call"):
                    _ = conn.backend_pid
        other.release()
        with pytest.raises(pqpool.InterfaceError, match="closed"):
            await write
        return await pool.query_value(READ, [1])

    admin.execute(SCHEMA)
    with pqpool.Pool.create(server, size=1) as pool:
        assert (asyncio.run(main(pool.aio)), pool.stats().in_use) == ("a", 0)


def test_where_a_standby_may_answer_its_first_read_takes_the_connection():
    with temporary_server() as primary, pqpool.connect(primary) as admin:
        admin.execute(SCHEMA)
        with temporary_server(standby_of=primary) as standby:
            both = f"host=127.0.0.1,127.0.0.1 port={primary.port},{standby.port} user=postgres dbname=postgres"
            for conninfo, is_taken in [(standby, True), (both, True), (f"{both} target_session_attrs=primary", False)]:
                with pqpool.Pool.create(conninfo, size=1) as pool:
                    warm(pool, READ, [1])
                    with pool.connection(lazy=True) as conn:
                        assert (conn.query_value(READ, [1]), holds(pool)) == ("a", is_taken)
