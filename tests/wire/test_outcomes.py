"""Whatever befalls a call, it ends, and what it says agrees with what the server stored."""

import asyncio
import concurrent.futures
import itertools
import sys
import time

import pytest
import uvloop

import pqpool
from pqpool.testing import temporary_server
from tests.support.helpers import SANITIZER, backends, eventually, in_background, run_program, sleeping

INSERT = "insert into t values ($1) returning id"
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has tcp_user_timeout")


def outcome_of(work):
    """True if it is said to be stored, False if not, and None if that is left open."""
    try:
        in_background(work).result(15)
    except pqpool.ConnectionLost as error:
        return None if isinstance(error, pqpool.CommitUnknown) else False
    return True


@pytest.mark.parametrize("direction", ["requests", "answers"])
@pytest.mark.parametrize(("shape", "resets"), [("statement", False), ("statement", True), ("transaction", True)])
def test_a_connection_that_ends_at_any_byte(admin, proxy, make_pool, table, shape, direction, resets):
    pool, said = make_pool(proxy.conninfo, size=2, reset=False), []
    proxy.resets = resets

    def write(conn, number):
        if shape == "statement":
            return conn.execute(INSERT, [number])
        with conn.transaction():
            conn.execute(INSERT, [number])

    for number in itertools.count():
        with pool.connection() as conn:
            conn.execute("")
            eventually(lambda: pool.stats().open == 2)  # or a new connection's bytes would count
            proxy.allowance[direction] = number
            said.append(outcome_of(lambda conn=conn, number=number: write(conn, number)))
            if proxy.allowance.pop(direction, None) is not None:
                break
    pool.close()
    eventually(lambda: not backends(admin))
    stored = set(table())
    assert [number for number, outcome in enumerate(said) if outcome not in (None, number in stored)] == []
    assert (len(said) > 60, said[-1], None in said, False in said) == (True, True, True, shape == "transaction")


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
@pytest.mark.parametrize("size", [20, 30_000])
def test_half_a_row_and_a_reset_that_arrive_together(proxy, run, size):
    async def main():
        async with pqpool.connect_async(proxy.conninfo) as conn:
            proxy.resets, proxy.allowance["answers"], proxy.delay = True, size, 0.01
            query = asyncio.create_task(conn.query("select repeat('x', 50000)"))
            await asyncio.sleep(0)
            eventually(lambda: proxy.links and proxy.links[0].ended)  # the loop is blocked meanwhile
            time.sleep(0.01)
            assert (await asyncio.wait([query], timeout=15))[0]
            return query.exception()

    assert isinstance(run(main()), pqpool.CommitUnknown)


def test_a_crash_of_the_server_ends_every_batch(face):
    with temporary_server() as server, face.create(server, size=4) as pool, pqpool.connect(server) as admin:
        rows = [[60, "x" * 100]] * 3000
        calls = [in_background(pool.execute_many, "select pg_sleep($1), $2::text", rows) for _ in range(4)]
        eventually(lambda: len(sleeping(admin)) == 4)
        server.stop("immediate")
        assert all(isinstance(call.exception(15), pqpool.ConnectionLost) for call in calls)


@pytest.mark.parametrize("sql", ["select * from harmless", "table harmless", "values (1::int2 ### 1)"])
def test_text_that_looks_like_a_read_is_no_proof_that_nothing_was_stored(admin, proxy, make_pool, table, sql):
    admin.execute("""create function writes(int2, int) returns int language sql
            as 'insert into t values (1) returning 1';
        create view harmless as select writes(1::int2, 1);
        create operator ### (leftarg = int2, rightarg = int, function = writes)""")
    pool = make_pool(proxy.conninfo)
    proxy.allowance["answers"] = 0
    with pytest.raises(pqpool.CommitUnknown):
        pool.query(sql)
    eventually(lambda: table() == [1])


def test_a_procedure_may_have_committed_before_its_batch_was_all_sent(admin, make_pool, table):
    admin.execute("""create procedure stores(n int, padding text) language plpgsql as
        'begin insert into t values (n); commit; perform pg_sleep(60); end'""")
    with pytest.raises(pqpool.CommitUnknown):
        make_pool().execute_many("call stores($1, $2)", [[n, "x" * 100_000] for n in range(300)], timeout=0.5)
    assert table() == [0]


def test_an_error_in_reading_rows_says_that_the_statement_ran(pool, table):
    with pytest.raises(pqpool.DataError, match="is committed"):
        pool.query("insert into t values (1) returning time '24:00'")
    with pytest.raises(TypeError) as caught:
        pool.query("insert into t values (2) returning id", into=lambda: None)
    assert ("is committed" in caught.value.__notes__[0], table()) == (True, [1, 2])


@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
def test_with_no_descriptor_left_nothing_is_sent(server, table, loop):
    program = f"""
import contextlib, os, resource, sys, {loop}, pqpool
async def main():
    pool = await pqpool.AsyncPool.create(sys.argv[1], size=1)
    resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
    taken = []
    with contextlib.suppress(OSError):
        while True:
            taken.append(os.dup(0))
    try:
        await pool.execute("insert into t values (1)")
    except pqpool.OperationalError as error:
        print(type(error).__name__, error)
    for descriptor in taken:
        os.close(descriptor)
    await pool.execute("insert into t values (2)")
{loop}.run(main())
"""
    assert run_program(program, server).startswith("OperationalError the event loop cannot watch the connection")
    assert table() == [2]


def test_with_no_thread_left_a_write_is_not_reported_as_failed(server, table):
    program = """
import sys, threading, pqpool
pool = pqpool.Pool.create(sys.argv[1], size=1)
def refuse(self):
    raise RuntimeError("can't start new thread")
threading.Thread.start = refuse
for number in range(3):
    with pool.connection() as conn:
        conn.execute("insert into t values ($1)", [number])
        pool.expire()
"""
    run_program(program, server)
    assert table() == [0, 1, 2]


@pytest.mark.skipif(bool(SANITIZER), reason="the sanitizer has its own allocator")
def test_memory_that_runs_out_at_any_allocation(admin, server, table):
    pytest.importorskip("_testcapi", reason="this Python cannot make allocations fail")
    program = """
import _testcapi, gc, sys, time, pqpool
sys.setswitchinterval(10)  # other threads keep out of the way
shared = [found for found in gc.get_objects() if type(found).__name__ == "Type"]
references = list(map(sys.getrefcount, shared))
for number in range(150):
    with pqpool.Pool.create(sys.argv[1], size=1, warn_hold=None) as pool:
        pool.execute("select 1")
        time.sleep(0.01)  # without a GIL, only being done keeps them out
        params, said = [number], "stored"
        try:
            _testcapi.set_nomemory(number, number + 1)
            try:
                pool.query("insert into t values ($1) returning id, 'text'", params)
            finally:
                _testcapi.remove_mem_hooks()
        except pqpool.CommitUnknown:
            said = "unknown"
        except (MemoryError, pqpool.ConnectionLost):
            said = "failed"
        except SystemError:
            assert number == 0  # Python 3.14 sets no exception if it cannot allocate the arguments of a long call
            said = "failed"
        assert gc.isenabled(), "a guard was not released"
        assert pool.query_value("select 1") == 1, number
        print(said)
del pool
gc.collect()
assert shared and all(map(int.__le__, references, map(sys.getrefcount, shared))), "a reference was dropped twice"
"""
    said = run_program(program, server).split()
    eventually(lambda: not backends(admin))
    stored = set(table())
    assert [n for n, word in enumerate(said) if word != "unknown" and (word == "stored") != (n in stored)] == []
    assert (set(said), said[-1]) == ({"failed", "unknown", "stored"}, "stored")


BLOCKED = {
    "copy_rows": lambda conn, rows: conn.copy_rows("t", ["id", "note"], rows),
    "execute_many": lambda conn, rows: conn.execute_many("insert into t values ($1, $2)", rows),
}


@on_linux
@pytest.mark.parametrize("load", BLOCKED)
def test_a_load_that_waits_for_a_lock_outlasts_tcp_user_timeout(admin, server, make_pool, table, load):
    pool = make_pool(server + "?tcp_user_timeout=300")
    admin.execute("begin; insert into t values (0)")
    loading = in_background(pool.use, lambda conn: BLOCKED[load](conn, [(n, "x" * 5000) for n in range(3000)]))
    assert not concurrent.futures.wait([loading], 1.5).done
    admin.execute("rollback")
    assert loading.result().rowcount == 3000


@on_linux
@pytest.mark.parametrize("blocked", [False, True])
def test_a_peer_that_vanishes_during_a_large_write_is_noticed(proxy, make_pool, table, blocked):
    with make_pool(proxy.conninfo + " tcp_user_timeout=300").connection() as conn:
        conn.execute("")
        proxy.freeze() if blocked else proxy.vanish()
        loading = in_background(BLOCKED["execute_many"], conn, [(n, "x" * 5000) for n in range(3000)])
        time.sleep(0.1)
        proxy.vanish()
        assert "stopped answering" in str(loading.exception(30))


@on_linux
def test_the_kernels_timeout_is_back_after_a_large_write(proxy, make_pool):
    with make_pool(proxy.conninfo + " tcp_user_timeout=300").connection() as conn:
        conn.execute("select $1::text", ["x" * 100_000])
        proxy.vanish()
        assert "timed out" in str(in_background(conn.execute, "select 1").exception(30))
