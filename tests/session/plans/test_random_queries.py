"""Random queries of skewed tables read about as much as they do with literals."""

import random
from functools import partial

import psycopg
import pytest

import pqpool
from tests.session.plans.support import HUGE, RARE, ROWS

# For each table, its conditions. Each has common values, and then rare ones.
FILTERS = {
    "events": {
        "t.account = %s": ([1, 2, 3], [RARE, 77]),
        "t.status = %s": (["done"], ["pending", "failed"]),
        "t.at > %s": (["2020-01-01", "2020-01-05"], ["2020-03-24", "2021-01-01"]),
        "t.id < %s": ([40, 90], [ROWS]),
        "t.account in (%s, 4000)": ([1, 2], [RARE]),
    },
    "posts": {
        "t.account = %s": ([1, 2, 3, 4], [HUGE]),
        "t.account between %s and 5": ([2, 3], [HUGE]),
        "t.score > %s": ([10, 100], [999]),
        "t.id > %s": ([ROWS - 30, ROWS - 90], [0]),
    },
}
JOINS = {
    "events": ["", "", "join accounts a on a.id = t.account"],
    "posts": ["", "", "join accounts a on a.id = t.account", "left join comments c on c.post = t.id"],
}


def random_query(rng):
    table = rng.choice(list(FILTERS))
    filters = rng.sample(list(FILTERS[table]), rng.randint(1, 2))
    source = f"from {table} t {rng.choice(JOINS[table])} where {' and '.join(filters)}"
    order = rng.choice(["", "order by t.id", "order by t.id desc", "order by t.account, t.id"])
    listing = f"select t.id, t.note {source} {order} limit {rng.choice([1, 20, 500])}"
    sql = rng.choice([listing] * 3 + [f"select count(t.note) {source}", f"select max(t.id) {source}"])
    return sql, [FILTERS[table][each] for each in filters]


@pytest.mark.parametrize("seed", range(3))
def test_once_settled_none_reads_much_more_than_with_literals(meter, server, seed):
    rng = random.Random(seed)
    with psycopg.connect(server, autocommit=True, cursor_factory=psycopg.ClientCursor) as literal:
        for _ in range(12):
            sql, choices = random_query(rng)
            numbered = sql % tuple(f"${n + 1}" for n in range(len(choices)))
            mixed = [[rng.choice(rng.choice(values)) for values in choices] for _ in range(4)]
            with pqpool.Pool.create(server, size=1) as pool:
                for _ in range(11):
                    pool.query(numbered, [rng.choice(common) for common, _ in choices])
                for values in mixed:
                    most = 3 * meter.buffers(partial(literal.execute, sql, values)) + 500
                    run = partial(pool.query, numbered, values)
                    # It takes two slow runs, unless a busy machine makes them hard to tell.
                    assert any(max(meter.buffers(run) for _ in range(5)) <= most for _ in range(200)), (sql, values)
