"""Signals, gevent, fork and exit, each in a process of its own."""

import pytest

from tests.support.helpers import SANITIZER, backends, eventually, run_program, sleeping

measures_memory = pytest.mark.skipif(bool(SANITIZER), reason="the sanitizer holds on to freed memory")
PRELUDE = """
import os, signal, sys, threading, time, pqpool
pool = pqpool.Pool.create(sys.argv[1], size=2, wait=None, warn_wait=None, warn_hold=None)
"""


@pytest.mark.parametrize("raised", ["KeyboardInterrupt", "TimeoutError"])
def test_a_signal_handler_that_raises_stops_the_statement_and_the_wait(admin, server, table, raised):
    program = f"""
def handler(*_):
    raise {raised}
signal.signal(signal.SIGALRM, handler)

def interrupted(work):
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    try:
        work()
    except {raised}:
        print("stopped")

def sleep():
    with pool.transaction() as conn:
        conn.execute("insert into t values (1)")
        conn.execute("select pg_sleep(600)")

interrupted(sleep)
with pool.connection(), pool.connection():
    interrupted(pool.acquire)
interrupted(sleep)  # the process exits at once: the cancel must still go out
"""
    assert run_program(PRELUDE + program, server).split() == ["stopped"] * 3
    eventually(lambda: not sleeping(admin))
    assert table() == []


def test_signals_at_random_moments_lose_no_slot(server):
    program = """
import logging, random
logging.disable()  # from 3.14 a signal can fall just after __enter__, and that borrow is recovered with a warning
armed = False
def handler(_, frame):
    # Without a GIL the collector may free any Thread here, whose callback in `threading` would swallow this.
    if armed and not (frame.f_code.co_name == "_remove" and not getattr(sys, "_is_gil_enabled", lambda: True)()):
        raise KeyboardInterrupt
signal.signal(signal.SIGALRM, handler)
rng, kept = random.Random(3), []
for n in range(1500):
    try:
        armed = True
        signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-6, 2e-4))
        for _ in range(n % 50):
            with pool.connection():
                pass
        with pool.transaction() as conn:
            assert conn.query_value("select $1::int", [n]) == n
        armed = False
    except KeyboardInterrupt as error:
        armed = False
        kept.append(error)  # with its frames, so that the collector cannot make up for a leak
with pool.connection(10) as a, pool.connection(10) as b:
    print(len(kept) > 100, a.in_transaction, b.in_transaction)
"""
    assert run_program(PRELUDE + program, server).split() == ["True", "False", "False"]


def test_under_gevent_waits_yield_and_timeouts_cancel(admin, server):
    program = """
import gevent
def meet():
    # Each waits, for the lock or for a connection, on one who must run to give it up.
    with pool.connection() as conn:
        conn.execute("select pg_advisory_lock(1)")
        gevent.sleep(0.05)
print(len(gevent.joinall([gevent.spawn(meet) for _ in range(4)], raise_error=True)))
with gevent.Timeout(0.2, False):
    pool.execute("select pg_sleep(600)")
with pool.connection(), pool.connection(), gevent.Timeout(0.05, False):
    pool.acquire()
print(pool.stats().discards, pool.stats().waiting)
if os.fork() == 0:
    os._exit(pool.query_value("select 7"))
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    quiet = "import warnings; warnings.filterwarnings('ignore', '.*GIL.*gevent')\n"
    patched = quiet + "from gevent import monkey; monkey.patch_all()\n" + PRELUDE + program
    assert run_program(patched, server).splitlines() == ["4", "{} 0", "7"]
    eventually(lambda: not sleeping(admin))


def test_children_of_a_fork_get_new_connections_and_leave_the_parents_alone(server):
    program = """
import asyncio
pid = "select pg_backend_pid()"
with pool.connection() as a, pool.connection() as b:
    parents = {a.query_value(pid), b.query_value(pid)}
asyncio.run(pool.aio.execute("select 1"))
stop = threading.Event()
def busy():
    while not stop.is_set():
        assert pool.query_value("select $1::text", ["parent"]) == "parent"
thread = threading.Thread(target=busy)
thread.start()

def child(number, inherited):
    try:
        inherited.execute("select 1")
    except pqpool.InterfaceError as error:
        assert "fork" in str(error)
    else:
        raise AssertionError("used the parent's connection")
    for _ in range(200):
        assert pool.query_value("select $1::int", [number]) == number
    assert asyncio.run(pool.aio.query_value(pid)) not in parents
    if number % 2:
        pool.close()

for number in range(4):
    with pool.transaction() as conn:
        conn.execute("set local work_mem = '77MB'")
        if os.fork() == 0:
            child(number, conn)
            sys.exit()  # leaves the block, and runs every finalizer
        assert os.wait()[1] == 0
        assert conn.query_value("show work_mem") == "77MB"
stop.set()
thread.join()
with pool.connection() as a, pool.connection() as b:
    print({a.query_value(pid), b.query_value(pid)} == parents)
"""
    assert run_program(PRELUDE + program, server).split() == ["True"]


def test_exit_without_close_is_quiet(admin, server):
    program = """
held = pool.acquire()
held.execute("begin")
own = pqpool.connect(sys.argv[1])
threading.Thread(target=pool.execute, args=["select pg_sleep(0.5)"], daemon=True).start()
pqpool.Pool.create(sys.argv[1]).expire()
"""
    assert run_program(PRELUDE + program, server, timeout=20) == ""
    eventually(lambda: not backends(admin))


def test_close_and_exit_do_not_wait_for_a_frozen_network(server):
    program = """
import sys, pqpool
from tests.support.proxy import Proxy
proxy = Proxy(int(sys.argv[1]))
pool = pqpool.Pool.create(proxy.conninfo, size=2, warn_hold=None)
proxy.freeze()
try:
    pool.execute("select 1", timeout=0.05)
except pqpool.QueryTimeout:
    pool.close()
    print("closed")
"""
    assert run_program(program, server.port, timeout=20).split() == ["closed"]


@measures_memory
def test_memory_comes_back_after_huge_values_and_stays_flat(server):
    program = """
from tests.support.helpers import resident_megabytes
# No huge Python object is freed here, since whether that memory comes back is up to Python.
huge = b"x" * 100_000_000
start = resident_megabytes()
with pool.connection() as a, pool.connection() as b:
    assert a.query_value("select 1, repeat('x', 100000000)") == 1
    assert b.query_value("select length($1)", [huge]) == 100_000_000
def after(count):
    for n in range(count):
        pool.query_one("select $1::int, 'text', now()", [n])
    return resident_megabytes()
warm = after(10_000)
print(warm - start < 30, after(90_000) - warm < 1, pool.stats().discards)
"""
    assert run_program(PRELUDE + program, server).strip() == "True True {'huge_value': 2}"


@measures_memory
def test_streaming_ten_million_rows_adds_under_20_megabytes(server):
    program = """
from tests.support.helpers import resident_megabytes
start = peak = resident_megabytes()
with pool.connection() as conn:
    with conn.stream("select generate_series(1, 10000000), 'some text'") as rows:
        for number, _ in rows:
            if number % 100_000 == 0:
                peak = max(peak, resident_megabytes())
    def source():
        global peak
        for n in range(500_000):
            yield n, "x" * 100
        peak = max(peak, resident_megabytes())
    conn.execute("create table t (n int, s text)")
    conn.copy_rows("t", ["n", "s"], source())
    with conn.copy_out("copy t to stdout") as chunks:
        peak = max(peak, *[resident_megabytes() for _ in chunks])
print(number, peak - start < 20)
"""
    assert run_program(PRELUDE + program, server).split() == ["10000000", "True"]


def test_the_core_imports_no_optional_package():
    program = "import sys, pqpool; print([m for m in sys.modules if m.split('.')[0] in sys.argv[1:]])"
    optional = ["sqlalchemy", "opentelemetry", "prometheus_client", "gevent", "typing_extensions"]
    assert run_program(program, *optional).strip() == "[]"


@measures_memory
@pytest.mark.parametrize("is_pooled", [False, True])
def test_a_short_soak(is_pooled):
    assert run_program(f"from tests.soak import main; main(10, {is_pooled})").endswith("every promise held\n")


def test_a_free_threaded_python_keeps_its_gil_off():
    program = """
import sys, sysconfig, pqpool
print(getattr(sys, "_is_gil_enabled", lambda: True)() != bool(sysconfig.get_config_var("Py_GIL_DISABLED")))
"""
    assert run_program(program).strip() == "True"
