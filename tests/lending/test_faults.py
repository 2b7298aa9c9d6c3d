import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import pqpool
from pqpool import errors
from pqpool.testing import temporary_server
from tests.support.helpers import backends, borrow_all, eventually, in_background, sleeping, terminate_all

INSERT = "insert into t values ($1)"


def test_no_caller_sees_connections_that_were_killed_while_idle(admin, make_pool, table):
    pool = make_pool(size=3)
    for number in range(0, 30, 3):
        borrow_all(pool)
        terminate_all(admin)
        pool.execute(INSERT, [number])
        with pool.transaction() as conn:
            conn.execute(INSERT, [number + 1])
        with pool.connection() as conn:
            eventually(lambda: pool.stats().open == 3)
            terminate_all(admin)
            conn.execute(INSERT, [number + 2])
    assert table() == list(range(30))


def test_no_caller_sees_connections_that_the_network_closed(admin, proxy, make_pool):
    pool = make_pool(proxy.conninfo, size=2)
    borrow_all(pool)
    proxy.cut()
    assert pool.query_value("select 1") == 1


@pytest.mark.parametrize("mode", ["fast", "immediate"])
def test_no_caller_sees_a_restart(face, mode):
    with temporary_server() as server, face.create(server, size=2) as pool:
        borrow_all(pool)
        server.restart(mode)
        assert len(borrow_all(pool)) == 2


def test_a_connection_killed_in_use_is_lost_and_its_statement_not_repeated(admin, pool, table):
    admin.execute("create sequence runs")
    call = in_background(
        pool.execute, "insert into t select nextval('runs') from pg_sleep(0) union select 0 from pg_sleep(60)"
    )
    eventually(lambda: sleeping(admin))
    terminate_all(admin)
    assert (type(call.exception()), call.exception().sqlstate) == (pqpool.ConnectionLost, "57P01")
    assert (table(), pool.query_value("select nextval('runs')")) == ([], 2)


def test_a_transaction_killed_before_its_commit_is_lost_and_not_in_doubt(admin, pool, table):
    with pytest.raises(pqpool.ConnectionLost) as caught, pool.transaction() as conn:
        conn.execute(INSERT, [1])
        terminate_all(admin)
        eventually(lambda: not backends(admin))
    assert (type(caught.value), table()) == (pqpool.ConnectionLost, [])


def test_a_commit_whose_answer_is_lost_is_unknown(proxy, make_pool, table):
    pool = make_pool(proxy.conninfo)
    with pytest.raises(pqpool.CommitUnknown), pool.transaction() as conn:
        conn.execute(INSERT, [1])
        proxy.cut_after = b"commit"
    eventually(lambda: pool.stats().idle)
    proxy.cut_after = b"insert"
    with pytest.raises(pqpool.CommitUnknown):
        pool.execute(INSERT, [2])
    assert proxy.sent.count(b"insert") == 2


def test_a_timeout_cancels_the_statement_and_rolls_back(admin, pool, table):
    with pytest.raises(pqpool.TransactionAborted), pool.transaction() as conn:
        conn.execute(INSERT, [1])
        conn.timeout = 0.05
        assert conn.query_value("select 1 from pg_sleep(0.1)", timeout=None) == 1
        with pytest.raises(pqpool.QueryTimeout) as caught:
            conn.execute("select pg_sleep(60)")
        conn.timeout = None  # the block's end waits for the cancel
    assert type(caught.value) is pqpool.QueryTimeout
    eventually(lambda: not sleeping(admin))
    assert (pool.query("table t"), pool.stats().discards) == ([], {})


def test_a_timeout_holds_on_a_frozen_network_and_says_when_a_commit_is_in_doubt(proxy, make_pool, table):
    pool = make_pool(proxy.conninfo, timeout=0.2)
    with pytest.raises(pqpool.QueryTimeout) as caught, pool.transaction() as conn:
        conn.execute(INSERT, [1], timeout=None)
        proxy.swallow()
    assert isinstance(caught.value, pqpool.CommitUnknown)
    assert pool.query_value("select 1", timeout=None) == 1


def test_a_timeout_on_a_connection_of_ones_own_cancels_too(admin, face, server):
    with face.connect(server, timeout=0.05) as conn:
        with pytest.raises(pqpool.QueryTimeout):
            conn.execute("select pg_sleep(60)")
        assert not conn.closed
    eventually(lambda: not backends(admin))


def test_an_outage_is_named_and_service_returns_without_waiting_out_silent_connects(proxy, make_pool):
    pool = make_pool(proxy.conninfo, size=3, connect_timeout=600)
    proxy.mode = "refuse"
    proxy.cut()
    with pytest.raises(pqpool.PoolTimeout, match=f"last connect failed.*port {proxy.port}") as caught:
        pool.execute("select 1", wait=0.3)
    assert isinstance(caught.value.__cause__, pqpool.ConnectError)
    assert pool.stats().connect_failures < 15
    proxy.mode, accepted = "silent", proxy.accepted
    eventually(lambda: proxy.accepted > accepted)
    proxy.mode = "open"
    assert len(borrow_all(pool)) == 3


@pytest.mark.skipif(sys.platform != "linux", reason="these socket options have other names elsewhere")
def test_keepalives_are_on_and_the_conninfo_can_change_them(server):
    def keepalives(conninfo):
        with pqpool.connect(conninfo) as conn:
            port = conn.query_value("select inet_client_port()")
            for descriptor in range(3, 1024):
                try:
                    with socket.fromfd(descriptor, socket.AF_INET, socket.SOCK_STREAM) as copy:
                        if copy.getsockname()[1] == port:
                            options = (
                                socket.TCP_KEEPIDLE,
                                socket.TCP_KEEPINTVL,
                                socket.TCP_KEEPCNT,
                                socket.TCP_USER_TIMEOUT,
                            )
                            return [copy.getsockopt(socket.IPPROTO_TCP, option) for option in options]
                except (OSError, IndexError):
                    continue

    assert keepalives(server) == [30, 10, 3, 60000]
    assert keepalives(server + "?keepalives_idle=5") == [5, 10, 3, 60000]


@pytest.fixture(scope="module")
def pair():
    with temporary_server() as primary, temporary_server(standby_of=primary) as standby:
        yield primary, standby


def hosts(*servers, **keys):
    ports = ",".join(str(server.port) for server in servers)
    return pqpool.Conninfo.parse(servers[0]).replace(host=",".join(s.host for s in servers), port=ports, **keys)


@pytest.mark.parametrize(
    ("wanted", "reaches_standby"),
    [("read-write", False), ("primary", False), ("read-only", True), ("standby", True), ("prefer-standby", True)],
)
def test_target_session_attrs(pair, wanted, reaches_standby):
    for order in (pair, pair[::-1]):
        with pqpool.connect(hosts(*order, target_session_attrs=wanted)) as conn:
            assert conn.query_value("select pg_is_in_recovery()") is reaches_standby


def test_prefer_standby_falls_back_and_standby_does_not(pair):
    pqpool.connect(hosts(pair[0], target_session_attrs="prefer-standby")).close()
    with pytest.raises(pqpool.ConnectError, match="not in hot standby"):
        pqpool.connect(hosts(pair[0], target_session_attrs="standby"))


def test_load_balance_hosts_spreads_connections(pair):
    def reached(**keys):
        with pqpool.connect(hosts(*pair, **keys)) as conn:
            return conn.query_value("select inet_server_port()")

    assert {reached() for _ in range(5)} == {pair[0].port}
    assert {reached(load_balance_hosts="random") for _ in range(30)} == {server.port for server in pair}


def test_a_replica_pool_is_cleaned_and_does_not_churn(face, pair):
    with face.create(pair[1], size=2) as pool:
        for _ in range(3):
            pool.execute("set default_transaction_isolation = serializable")
            with pytest.raises(errors.ReadOnlySqlTransaction):
                pool.execute("create table t ()")
        borrow_all(pool)
        assert pool.stats().replaced == 0


def test_a_block_whose_begin_failed_runs_nothing_outside_it(face, pair):
    with face.create(pair[1], size=1) as pool:
        with pytest.raises(pqpool.TransactionAborted), pool.transaction(isolation="serializable") as conn:
            for _ in range(2):
                with pytest.raises(errors.FeatureNotSupported):
                    conn.execute("select 1")
            with conn.pipeline() as pipeline:
                for answer in [pipeline.execute("select 1") for _ in range(2)]:
                    with pytest.raises(pqpool.DatabaseError):
                        answer.result()


def test_deliberate_read_only_transactions_cause_no_churn(make_pool, table):
    pool = make_pool(size=2)
    with pytest.raises(errors.ReadOnlySqlTransaction), pool.transaction(read_only=True) as conn:
        conn.execute(INSERT, [1])
    with pytest.raises(errors.ReadOnlySqlTransaction), pool.connection() as conn:
        conn.execute("set default_transaction_read_only = on")
        conn.execute(INSERT, [1])
    borrow_all(pool)
    assert pool.stats().replaced == 0


def test_after_a_failover_one_refused_write_moves_the_whole_pool(face):
    with temporary_server() as old, temporary_server(standby_of=old) as new:
        with face.create(hosts(old, new, target_session_attrs="read-write"), size=4) as pool:
            with pqpool.connect(new) as conn:
                assert conn.query_value("select pg_promote()")
            with pqpool.connect(old) as conn:
                conn.execute("alter system set default_transaction_read_only = on")
                conn.execute("select pg_reload_conf()")
                eventually(lambda: conn.query_value("show transaction_read_only") == "on")
            pqpool.connect(old).close()  # the server takes no connection until it has signalled every backend
            with pytest.raises(errors.ReadOnlySqlTransaction):
                pool.execute("create table t (id int)")
            pool.execute("create table t (id int)")
            held = [pool.acquire() for _ in range(4)]
            for conn in held:
                assert conn.query_value("insert into t values (1) returning inet_server_port()") == new.port
                conn.release()
            assert pool.stats().discards == {"read_only": 4}


def test_each_answer_of_a_pipeline_that_is_cut_short_tells_its_own_outcome(admin, pool, table):
    with pytest.raises(pqpool.CommitUnknown), pool.connection() as conn, conn.pipeline() as pipeline:
        stored = pipeline.execute(INSERT, [1])
        pipeline.execute("select pg_terminate_backend(pg_backend_pid())")
        assert stored.result().rowcount == 1
    assert table() == [1]


def test_a_pipelined_statement_that_the_server_skips_does_not_pass_for_done(admin, pool, table):
    admin.execute("create function forget() returns void language plpgsql as $$ begin execute 'deallocate all'; end $$")
    with pytest.raises(pqpool.ConnectionLost), pool.connection() as conn, conn.pipeline() as pipeline:
        pipeline.execute("select forget()")
        pipeline.execute(INSERT, [1])
    assert table() == []


@pytest.mark.parametrize(
    "write",
    [
        lambda conn: conn.copy_rows("t", ["id"], [(1,)], timeout=0.2),
        lambda conn: conn.execute("execute prepared", timeout=0.2),
        lambda conn: conn.execute("select writes()", timeout=0.2),
    ],
)
def test_any_write_that_times_out_in_its_commit_is_in_doubt(admin, conn, table, write):
    admin.execute("""create function slow() returns trigger language plpgsql as 'begin perform pg_sleep(60); end';
        create constraint trigger slow after insert on t initially deferred for each row execute function slow();
        create function writes() returns void language sql as 'insert into t values (1)'""")
    conn.execute("prepare prepared as insert into t values (1)")
    with pytest.raises(pqpool.CommitUnknown) as caught:
        write(conn)
    assert isinstance(caught.value, pqpool.QueryTimeout)


def test_waiting_threads_get_their_own_answers_and_errors_while_backends_die(admin, server, table):
    """A waiting thread's request is queued by whoever gives the connection back, so this runs on threads alone."""

    def write(pool, number):
        try:
            assert pool.query_value("insert into t values ($1) returning id / (id % 7)", [number]) == number // (
                number % 7
            )
        except errors.DivisionByZero:
            assert number % 7 == 0
            return False
        except pqpool.ConnectionLost as error:
            return None if isinstance(error, pqpool.CommitUnknown) else False
        return True

    with pqpool.Pool.create(server, size=2, wait=60) as pool, ThreadPoolExecutor(12) as threads:
        outcomes = [threads.submit(write, pool, number) for number in range(4000)]
        for outcome in outcomes[::500]:
            outcome.result()
            terminate_all(admin)
    stored = set(table())
    assert [n for n, outcome in enumerate(outcomes) if outcome.result() not in (None, n in stored)] == []
    assert len(stored) > 3000
