"""A pipeline of cached statements does what they would do one by one, in one round trip."""

import random

import pytest

import pqpool
from pqpool import errors
from tests.session.guard.ways import outcome
from tests.support.helpers import prepared, warm


def test_an_error_in_a_pipelined_transaction_is_no_loss_of_prepared_statements(admin, pool):
    admin.execute("create table t as select 1 x")
    queries = ["select x + 1 from t", "select x + 2 from t"]
    with pool.connection() as conn:
        for sql in queries:
            warm(conn, sql)
        with pytest.raises(pqpool.TransactionAborted), conn.transaction():
            conn.execute("select 1")
            with conn.pipeline() as pipeline:
                first, *rest = [pipeline.query(sql) for sql in ["select 1 / 0", *queries]]
                with pytest.raises(errors.DivisionByZero):
                    first.result()
                for answer in rest:
                    with pytest.raises(errors.InFailedSqlTransaction):
                        answer.result()
    assert [pool.query_value(sql) for sql in queries] == [2, 3]
    assert pool.stats().replaced == 0


@pytest.mark.parametrize("ddl", ["alter table t alter v type int using 1", "drop table t"])
def test_a_pipelines_rows_are_read_before_its_own_ddl(admin, pool, ddl):
    admin.execute("create table t as select '1' v")
    with pool.connection() as conn, conn.pipeline() as pipeline:
        answer = pipeline.query("select t from t")
        pipeline.execute(ddl)
    assert answer.result() == [(("1",),)]


def test_a_pipeline_is_one_round_trip_whatever_its_words(admin, proxy, make_pool):
    admin.execute("create table t (discarded_at int, client_encoding text)")
    pool = make_pool(proxy.conninfo)

    def pipeline():
        with pool.connection() as conn, conn.pipeline() as queue:
            for _ in range(10):
                queue.query("select discarded_at, client_encoding from t where client_encoding = $1", ["a"])

    assert [proxy.round_trips(pipeline) for _ in range(3)] == [1, 1, 1]


def test_a_pipeline_with_its_own_transactions_is_prepared_and_one_round_trip(proxy, make_pool, table):
    pool = make_pool(proxy.conninfo)
    insert = "insert into t values ($1, $2) on conflict do nothing"

    def pipeline():
        with pool.connection() as conn, conn.pipeline() as queue:
            for number, sql in enumerate(["begin", "savepoint a", "rollback to a", "commit", "begin", "rollback"]):
                queue.execute(sql)
                queue.execute(insert, [number, "a"])

    assert [proxy.round_trips(pipeline) for _ in range(3)] == [1, 1, 1]
    assert (table(), prepared(pool)) == ([0, 2, 3, 5], [insert])


STEPS = [
    *["insert into t values ($1) returning id"] * 6,
    "insert into docs values ($1)",
    "select count(*) / ($1 % 3) from t",
    "begin",
    "begin isolation level nonsense",
    "start transaction isolation level repeatable read",
    "commit",
    "commit and chain",
    "rollback",
    "commit prepared 'none'",
    "savepoint a",
    "rollback to a",
    "release a",
    "comment on table t is 'a'",
]


@pytest.mark.parametrize("seed", range(4))
def test_a_pipeline_does_what_its_statements_would_do_one_by_one(admin, conn, table, seed):
    admin.execute("create table docs (doc jsonb)")
    rng = random.Random(seed)

    def effects():
        conn.execute("rollback")
        return sorted(admin.query("delete from t returning id")), len(admin.query("delete from docs returning 1"))

    for _ in range(40):
        steps = [(sql, [rng.randrange(20)] * ("$1" in sql)) for sql in rng.choices(STEPS, k=12)]
        expected = [outcome(lambda step=step: conn.query(*step, cache=False)) for step in steps], effects()
        with conn.pipeline() as pipeline:
            answers = [pipeline.query(*step) for step in steps]
            found = [outcome(answer.result) for answer in answers]
        assert (found, effects()) == expected, steps


def test_errors_in_a_cached_pipeline_fail_only_their_statements(pool, table):
    numbers = [number // 2 for number in range(2, 82)]
    with pool.connection() as conn:
        for _ in range(3):
            conn.execute("delete from t")
            with conn.pipeline() as pipeline:
                answers = [pipeline.execute("insert into t values ($1, $2)", [n, "a"]) for n in numbers]
                for answer in answers[1::2]:
                    with pytest.raises(errors.UniqueViolation):
                        answer.result()
            assert table() == numbers[::2]


def test_a_pipeline_may_make_the_table_that_its_later_statements_need(conn):
    with conn.pipeline() as pipeline:
        pipeline.execute("begin")
        pipeline.execute("create table t (doc jsonb)")
        pipeline.execute("insert into t values ($1)", [[]])
        pipeline.execute("commit")
    assert conn.query("table t") == [([],)]
