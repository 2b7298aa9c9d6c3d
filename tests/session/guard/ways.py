"""Each way to run a statement after a migration, and how its answer is judged."""

import pqpool
from tests.session.guard.migrations import AFRESH, MIGRATIONS, OF_TABLES


def by_shortcut(pool, migrate, sql, params):
    migrate()
    return pool.query(sql, params)


def first_in_a_transaction(pool, migrate, sql, params):
    migrate()
    with pool.transaction(isolation="repeatable read") as conn:
        return conn.query(sql, params)


def later_in_a_transaction(pool, migrate, sql, params):
    with pool.transaction() as conn:
        conn.execute("insert into log values (1)")
        migrate()
        with conn.transaction():
            return conn.query(sql, params)


def in_a_pipeline(pool, migrate, sql, params):
    migrate()
    with pool.connection() as conn, conn.pipeline() as pipeline:
        pipeline.execute("insert into log values (1)")
        answer = pipeline.query(sql, params)
        pipeline.execute("update log set n = n + 1")
    assert pool.query("table log") == [(2,)]
    return answer.result()


def in_a_batch(pool, migrate, sql, params):
    migrate()
    return pool.execute_many(sql, [params])


def streamed(conn, sql, params):
    with conn.stream(sql, params) as rows:
        return list(rows)


def in_a_stream(pool, migrate, sql, params):
    migrate()
    return pool.use(lambda conn: streamed(conn, sql, params))


def in_a_pipelines_own_transaction(pool, migrate, sql, params):
    migrate()
    with pool.connection() as conn, conn.pipeline() as pipeline:
        pipeline.execute("begin")
        answer = pipeline.query(sql, params)
        pipeline.execute("commit")
    return answer.result()


WAYS = [
    by_shortcut,
    first_in_a_transaction,
    later_in_a_transaction,
    in_a_pipeline,
    in_a_batch,
    in_a_stream,
    in_a_pipelines_own_transaction,
]


def is_allowed(rows, before, change, way):
    """In the middle of a transaction even a fresh parse notices a change only when it takes a new lock."""
    value = repr(rows[0][0]) if isinstance(rows[0][0], pqpool.Row) else rows[0][0]
    may_come_first = way is later_in_a_transaction and change in AFRESH - OF_TABLES
    return value == MIGRATIONS[change][4] or (may_come_first and rows == before)


def outcome(work):
    try:
        return repr(list(work()))
    except pqpool.DatabaseError as error:
        return type(error)
