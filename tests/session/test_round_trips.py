"""Each case is borrowed back to back on a pool of one, so that a reset which cost a trip would show."""

import itertools

import pytest

from tests.support.relay import Link, relay, sql_of

numbers = itertools.count()


class Counting(Link):
    """Counts the exchanges that run a statement of the borrower's: one that is marked as asked, or its commit.

    Any other exchange is kept from the server until such a one follows it. So a client that waits for its answer waits
    in vain, and one that does not is counted the same however long it pauses.
    """

    def __init__(self, relay, client):
        super().__init__(relay, client)
        relay.link = self
        self.trips = None  # a test sets it to 0 once the connection is made
        self.statements, self.withheld, self.is_asked = {}, [], False

    def request(self, request):
        kind, names = request[:1], request[5:].split(b"\0")
        if kind == b"P":
            self.statements[names[0]] = sql_of(request)
        if self.trips is None:
            return [request]
        if kind == b"B" and names[1] != b"pqpool_commit":  # which is the reset's
            sql = self.statements[names[1]]
            self.is_asked |= sql == b"commit" or b"/* asked */" in sql
        self.withheld.append(request)
        if kind != b"S" or not self.is_asked:
            self.client.settimeout(15)  # which ends a wait in vain
            return []
        passed, self.withheld, self.is_asked = self.withheld, [], False
        self.trips += 1
        return passed


def shortcut(pool):
    assert pool.query_value("select $1::int /* asked */", [1]) == 1


def first_use(pool):
    assert pool.query_value(f"select abs($1::float8), {next(numbers)} /* asked */", [-1.5]) == 1.5


def block(pool):
    with pool.connection() as conn:
        conn.query("select 1 /* asked */")


def transaction(pool):
    with pool.transaction() as conn:
        conn.execute("insert into t values ($1) /* asked */", [next(numbers)])
        conn.execute("update t set note = $1 /* asked */", ["a"])


def savepoint(pool):
    with pool.transaction() as conn, conn.transaction():
        conn.execute("insert into t values ($1) /* asked */", [next(numbers)])


def execute_many(pool):
    pool.execute_many("insert into t values ($1) /* asked */", [[next(numbers)] for _ in range(20)])


def pipeline(pool):
    with pool.connection() as conn, conn.pipeline() as queue:
        for _ in range(5):
            queue.execute("insert into t values ($1) /* asked */", [next(numbers)])


def unknown_types(pool):
    assert pool.query_one("select point(1, 2), row(1, 'a'), 'a'::refcursor /* asked */") == ("(1,2)", ("1", "a"), "a")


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
def test_round_trips(server, make_pool, table, borrow, trips):
    with relay(server.port, Counting) as counted:
        pool = make_pool(counted, statement_cache=2)
        link = counted.link
        link.trips = 0
        for _ in range(4):
            borrow(pool)
        assert (link.trips, pool.stats().replaced) == (4 * trips, 0)
