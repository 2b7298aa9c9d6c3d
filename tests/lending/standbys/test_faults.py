"""A standby that goes wrong gives no wrong answer and no error. The pool warns once, and takes it back."""

import contextlib

import pytest

import pqpool
from pqpool.testing import temporary_server
from tests.lending.standbys.support import ADD, READ, SCHEMA, cluster_of, configure, is_moved, run, until_moved
from tests.support.helpers import backends, eventually, in_background
from tests.support.servers import PASSWORD

LONG_READ = f"{READ} and (select count(*) from (select generate_series(1, $2)) it) > 0"


def warnings_in(caplog):
    return [record.getMessage() for record in caplog.records if "standby" in record.getMessage().partition(":")[2]]


def is_right(pool):
    written = pool.query_value(ADD, [0])
    return pool.query_value(READ, [0]) == written


def is_left_out(pool, caplog, cause):
    eventually(lambda: not is_right(pool) or warnings_in(caplog))
    before = pool.stats().statements
    assert all(is_right(pool) for _ in range(30))
    assert [cause in warning for warning in warnings_in(caplog)] == [True], warnings_in(caplog)
    return [pool.stats().statements[kind] - before[kind] for kind in ("standby", "fallback")] == [0, 0]


@contextlib.contextmanager
def undone_by(undo, *args):
    try:
        yield
    finally:
        undo(*args)


def paused(standby, proxy):
    run(standby, "select pg_wal_replay_pause()")
    return undone_by(run, standby, "select pg_wal_replay_resume()")


def delayed(standby, proxy):
    configure(standby, "recovery_min_apply_delay", "1min")
    return undone_by(configure, standby, "recovery_min_apply_delay", 0)


def crashed(standby, proxy):
    standby.stop("immediate")
    return undone_by(standby.start)


def frozen(standby, proxy):
    proxy.freeze()
    return undone_by(proxy.thaw)


def in_another_zone(standby, proxy):
    configure(standby, "timezone", "Asia/Tokyo")
    return undone_by(run, standby, "alter system reset timezone", "select pg_reload_conf()")


CAUSES = {
    paused: "lags",
    delayed: "lags",
    crashed: "could not connect",
    frozen: "does not answer",
    in_another_zone: "TimeZone",
}


@pytest.mark.parametrize("face", ["threads", "uvloop"], indirect=True)
@pytest.mark.parametrize("fault", CAUSES)
def test_it_is_left_out_and_taken_back(routed, cluster, make_proxy, caplog, fault):
    proxy = make_proxy(cluster.standbys[0].port)
    pool = routed(standbys=[proxy.conninfo])
    until_moved(pool)
    with fault(cluster.standbys[0], proxy):
        assert is_left_out(pool, caplog, CAUSES[fault])
    until_moved(pool)


def test_a_read_does_not_wait_for_a_lock_that_a_paused_standby_still_holds(cluster):
    standby = cluster.standbys[0]
    with pqpool.Pool.create(cluster.primary, standbys=[standby]) as pool, contextlib.ExitStack() as stack:
        until_moved(pool)
        with pool.transaction() as conn:
            conn.execute("lock counter")
            run(cluster.primary, "select pg_logical_emit_message(true, '', '')")  # so that the lock is sent
            eventually(lambda: run(standby, "select from pg_locks where mode = 'AccessExclusiveLock'"))
            stack.enter_context(paused(standby, None))
        assert is_right(pool)


def test_nor_does_a_long_read_for_good(cluster):
    def read():
        return pool.query_value(LONG_READ, [0, 200_000])

    standby = cluster.standbys[0]
    with pqpool.Pool.create(cluster.primary, standbys=[standby]) as pool, contextlib.ExitStack() as stack:
        for _ in range(5):
            until_moved(pool, read)
        with pool.transaction() as conn:
            conn.execute("lock counter")
            run(cluster.primary, "select pg_switch_wal()")  # so that the lock is sent
            eventually(lambda: run(standby, "select from pg_locks where mode = 'AccessExclusiveLock'"))
            blocked = in_background(read)
            eventually(
                lambda: any(run(it, "select from pg_locks where not granted") for it in (standby, cluster.primary))
            )
            stack.enter_context(paused(standby, None))
            written = conn.query_value(ADD, [0])
        assert blocked.result(20) == written


def test_closing_lets_a_read_on_a_standby_finish(cluster):
    def start_there():
        """On a busy machine, any one read may stay on the primary."""
        read = in_background(lambda: pool.query(LONG_READ, [0, 5_000_000]))
        eventually(lambda: read.done() or run(standby, "select from pg_locks where relation = 'counter'::regclass"), 60)
        return None if read.done() else read

    standby = cluster.standbys[0]
    with pqpool.Pool.create(cluster.primary, standbys=[standby]) as pool:
        for _ in range(5):
            until_moved(pool, lambda: pool.query(LONG_READ, [0, 200_000]))
        read = eventually(start_there, 60)
        run(cluster.primary, ADD.replace("$1", "1"))  # so that its answer needs another fetch
        pool.close(wait=30)
        assert len(read.result(1)) == 1


def test_a_fetch_keeps_to_the_calls_wait(cluster):
    def call_often():
        for _ in range(200):
            with pytest.raises(pqpool.PoolTimeout):
                pool.query(READ, [0], wait=0)

    with pqpool.Pool.create(cluster.primary, size=1, standbys=cluster.standbys) as pool:
        until_moved(pool)
        with pool.connection():
            in_background(call_often).result(20)  # a wait of the fetch's own would add up to 50 s
        assert pool.stats().timeouts == 200


def test_a_read_that_replay_cancels_runs_on_the_primary(own_cluster):
    (standby,) = own_cluster.standbys
    configure(standby, "max_standby_streaming_delay", 0)
    with pqpool.Pool.create(own_cluster.primary, standbys=[standby]) as pool:
        until_moved(pool, lambda: pool.query(LONG_READ, [0, 1]))
        before = pool.stats().statements["fallback"]
        read = in_background(lambda: pool.query_value(LONG_READ, [0, 10_000_000], max_staleness=60))
        eventually(lambda: run(standby, "select from pg_locks where relation = 'counter'::regclass"))
        run(own_cluster.primary, "begin", "lock counter", ADD.replace("$1", "0"), "commit")
        assert (read.result(), pool.stats().statements["fallback"] - before) == (1, 1)


def test_one_that_is_promoted(own_cluster, caplog):
    with pqpool.Pool.create(own_cluster.primary, standbys=own_cluster.standbys) as pool:
        until_moved(pool)
        run(own_cluster.standbys[0], "select pg_promote()", *["update counter set n = -1"] * 200)
        assert is_left_out(pool, caplog, "promoted")


def test_one_that_still_follows_the_old_primary(caplog):
    with cluster_of(2) as (old, (new, left_behind)):
        run(new, "select pg_promote()")
        run(old, *["update counter set n = -1"] * 200)
        with pqpool.Pool.create(new, standbys=[left_behind]) as pool:
            assert is_left_out(pool, caplog, "timeline 1, and the primary is on 2")


def test_one_of_another_cluster(cluster, own_cluster, caplog):
    with pqpool.Pool.create(cluster.primary, standbys=own_cluster.standbys) as pool:
        assert is_left_out(pool, caplog, "another cluster")


def test_one_that_is_down_does_not_fail_create(own_cluster, caplog):
    own_cluster.standbys[0].stop()
    with pqpool.Pool.create(own_cluster.primary, standbys=own_cluster.standbys) as pool:
        assert is_left_out(pool, caplog, "could not connect")
        own_cluster.standbys[0].start()
        until_moved(pool)
    with pqpool.connect(own_cluster.standbys[0]) as admin:
        eventually(lambda: not backends(admin))


@pytest.mark.parametrize("wrong", [{"password": "wr0ng"}, {"password": None}, {"dbname": "nosuch"}])
def test_a_wrong_password_or_database_does(cluster, secure, wrong):
    standby = pqpool.Conninfo.parse(secure).replace(**{"user": "app", "password": PASSWORD} | wrong)
    with pytest.raises(pqpool.ConnectError, match=r"(?s)a standby refuses.*(password|nosuch)") as refused:
        pqpool.Pool.create(cluster.primary, standbys=[standby])
    assert "wr0ng" not in str(refused.value)


def test_a_primary_without_the_wal_functions_serves_alone(cluster, caplog):
    with temporary_server() as primary:
        run(primary, SCHEMA, "alter function pg_current_wal_insert_lsn rename to hidden")
        with pqpool.Pool.create(primary, standbys=cluster.standbys) as pool:
            assert is_left_out(pool, caplog, "cannot tell its position")


def until_most_move(pool):
    """Sooner than the server would write to a quiet WAL by itself, which it does every 15 seconds."""
    eventually(lambda: sum(is_moved(pool, lambda: pool.query(READ, [3])) for _ in range(20)) >= 18, within=5)


def test_an_open_transaction_on_a_quiet_primary_keeps_no_read_away(cluster):
    with pqpool.Pool.create(cluster.primary, standbys=cluster.standbys) as pool, pool.transaction() as conn:
        until_moved(pool)
        conn.execute(ADD, [3])
        until_most_move(pool)


def test_nor_does_a_new_file_of_the_wal(cluster):
    with pqpool.Pool.create(cluster.primary, standbys=cluster.standbys) as pool, pool.transaction() as conn:
        conn.execute(ADD, [3])  # and a later transaction ends, so only the position can show that a standby is ready
        pool.execute(ADD, [2])
        pool.execute("select pg_switch_wal()")
        until_most_move(pool)
