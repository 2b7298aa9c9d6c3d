"""Each case is borrowed back to back on a pool of one, so that a reset which cost a trip would show."""

import itertools

import pytest

numbers = itertools.count()


def shortcut(pool):
    assert pool.query_value("select $1::int", [1]) == 1


def first_use(pool):
    assert pool.query_value(f"select abs($1::float8), {next(numbers)}", [-1.5]) == 1.5


def block(pool):
    with pool.connection() as conn:
        conn.query("select 1")


def transaction(pool):
    with pool.transaction() as conn:
        conn.execute("insert into t values ($1)", [next(numbers)])
        conn.execute("update t set note = $1", ["a"])


def savepoint(pool):
    with pool.transaction() as conn, conn.transaction():
        conn.execute("insert into t values ($1)", [next(numbers)])


def execute_many(pool):
    pool.execute_many("insert into t values ($1)", [[next(numbers)] for _ in range(20)])


def pipeline(pool):
    with pool.connection() as conn, conn.pipeline() as queue:
        for _ in range(5):
            queue.execute("insert into t values ($1)", [next(numbers)])


def unknown_types(pool):
    assert pool.query_one("select point(1, 2), row(1, 'a'), 'a'::refcursor") == ("(1,2)", ("1", "a"), "a")


@pytest.mark.parametrize(
    ("borrow", "trips"),
    [
        (shortcut, 1),
        (first_use, 1),
        (block, 1),
        (transaction, 3),
        (savepoint, 2),
        (execute_many, 1),
        (pipeline, 1),
        (unknown_types, 1),
    ],
)
def test_round_trips(proxy, make_pool, table, borrow, trips):
    def count(delay):
        with make_pool(proxy.conninfo, statement_cache=2) as pool:
            return proxy.round_trips(lambda: [borrow(pool) for _ in range(4)], delay)

    # On a busy machine a pause of the client's can outlast the delay, and pass for a wait. A real wait shows at any.
    assert count(0.04) == 4 * trips or count(1.5) == 4 * trips
