import pytest

import pqpool
from pqpool import errors
from tests.support.helpers import backends, eventually, in_background, terminate_all

RAISE = "do $$ begin raise exception using errcode = '{}'; end $$"


def test_conflicting_transactions_all_get_through(admin, make_pool):
    admin.execute("create table counter as select 0 n")
    pool = make_pool(size=4)

    def add(conn):
        n = conn.query_value("select n from counter") + 1
        conn.execute("update counter set n = $n", {"n": n})
        return n

    def many():
        return [pool.transact(add, isolation="serializable", attempts=100) for _ in range(10)]

    assert sorted(n for work in [in_background(many) for _ in range(4)] for n in work.result()) == [*range(1, 41)]


@pytest.mark.parametrize(("sqlstate", "runs"), [("40001", 3), ("40P01", 3), ("23505", 1), ("57014", 1)])
def test_only_what_may_pass_is_tried_again_and_only_so_often(pool, table, sqlstate, runs):
    calls = []

    def fail(conn):
        calls.append(conn.execute("insert into t values (1)"))
        conn.execute(RAISE.format(sqlstate))

    with pytest.raises(pqpool.DatabaseError) as raised:
        pool.transact(fail, attempts=3)
    assert (raised.value.sqlstate, len(calls), table()) == (sqlstate, runs, [])


@pytest.mark.parametrize("commits_itself", [False, True])
def test_a_lost_connection_is_tried_again_unless_something_is_stored(admin, pool, table, commits_itself):
    calls = []

    def insert(conn):
        calls.append(conn.execute("insert into t values ($1)", [len(calls)]))
        if commits_itself:
            conn.execute("commit and chain")
        if len(calls) == 1:
            pid = conn.query_value("select pg_backend_pid()")
            terminate_all(admin)
            eventually(lambda: pid not in backends(admin))

    if commits_itself:
        with pytest.raises(pqpool.ConnectionLost):
            pool.transact(insert)
    else:
        pool.transact(insert)
    assert table() == [0 if commits_itself else 1]


def test_a_commit_in_doubt_is_never_tried_again(admin, pool, table):
    admin.execute("""create function die() returns trigger language plpgsql
            as 'begin perform pg_terminate_backend(pg_backend_pid()), pg_sleep(1); return null; end';
        create constraint trigger die after insert on t deferrable initially deferred
            for each row execute function die()""")
    calls = []
    with pytest.raises(pqpool.CommitUnknown):
        pool.transact(lambda conn: calls.append(conn.execute("insert into t values (1)")))
    assert len(calls) == 1


def test_it_takes_a_transactions_options_and_names_misuse(pool, server, table):
    with pytest.raises(errors.ReadOnlySqlTransaction):
        pool.transact(lambda conn: conn.execute("insert into t values (1)"), read_only=True)
    with pytest.raises(ValueError, match="attempts"):
        pool.transact(print, attempts=0)

    async def for_asyncio(conn):
        raise AssertionError

    with pqpool.Pool.create(server, size=1) as blocking, pytest.raises(TypeError, match=r"pool\.aio"):
        blocking.transact(for_asyncio)


def test_work_behind_its_own_rollback_is_not_repeated(pool, table):
    def work(conn):
        with conn.pipeline() as pipeline:
            pipeline.execute("rollback")
            pipeline.execute("insert into t select count(*) from t")
        conn.execute(RAISE.format("40001"))

    with pytest.raises(errors.SerializationFailure):
        pool.transact(work)
    assert table() == [0]
