"""Random programs do the same on a lazy borrow as on an ordinary one."""

import random

import pytest

import pqpool
from tests.lending.lazy.support import DIVIDE, READ, WRITE, holds
from tests.support.servers import pgbouncer

# A program is a list of steps. Each is a statement with its parameters, another session's statement, or a block.
READS = [(READ, [1]), (READ, [1]), (READ, [2]), (DIVIDE, [1]), ("table who", []), ("select count(*) from t", [])]
OTHERS = [
    (DIVIDE, [0]),
    (READ, ["x"]),
    (READ, [object()]),
    ("select nosuch from t", []),
    (WRITE, ["own"]),
    ("insert into t values ($1)", [2]),
    ("select now()", []),
    ("select at from clock", []),
    ("select $1::timestamptz", ["now"]),
    ("select nextval('s')", []),
    ("select lastval()", []),
    ("set app.who = 'set'", []),
    ("set local app.who = 'local'", []),
    ("set transaction isolation level serializable", []),
    ("select current_setting('transaction_isolation')", []),
    ("savepoint own", []),
    ("rollback to own", []),
    ("commit", []),
    ("rollback", []),
    ("select 1; table who", []),
]
OUTSIDER = "update t set note = note || '+' where id in (select id from t for update skip locked)"
TRANSACTIONS = [{}, {}, {}, {"read_only": True}, {"isolation": "read committed"}, {"isolation": "repeatable read"}]
SETTINGS = [None, None, {"app.who": "acme"}, {"role": "member", "app.who": "b"}, {"role": "nobody"}, {"geqo": False}]


def program(rng, depth=0):
    kinds = rng.choices(["read", "other", "outsider", "block"], [8, 3, 2, 2 * (depth < 2)], k=rng.randrange(7))
    return [
        (
            kind,
            rng.choice(READS if kind == "read" else OTHERS) if kind != "block" else program(rng, depth + 1),
            rng.random(),
        )
        for kind in kinds
    ]


def run(steps, conn, admin, pool, seen, clocks, held):
    for kind, step, chance in steps:
        try:
            if kind == "outsider":
                admin.execute(OUTSIDER)
            elif kind == "block":
                with conn.transaction():
                    run(step, conn, admin, pool, seen, clocks, held)
                    if chance < 0.3:
                        raise KeyError
            else:
                rows = conn.execute(*step)
                # Two runs have other times, but the same ones of them are equal.
                is_time = rows and hasattr(rows[0][0], "tzinfo")
                seen.append(clocks.setdefault(rows[0][0], len(clocks)) if is_time else list(rows))
                held.append(holds(pool))
        except (pqpool.Error, KeyError) as error:
            seen.append(type(error))
        seen.append(conn.in_transaction)


@pytest.mark.parametrize(("seed", "is_pooled"), [(0, False), (1, False), (2, True)])
def test_random_programs_do_the_same_on_a_lazy_and_an_ordinary_borrow(admin, server, cleanup, lazy, seed, is_pooled):
    bouncer = cleanup.enter_context(pgbouncer(server, "transaction", 1)) if is_pooled else None
    pool, rng, held = lazy(bouncer or server), random.Random(seed), []

    def outcome(is_lazy):
        admin.execute("delete from t; insert into t values (1, 'a'); select setval('s', 1)")
        seen = []
        try:
            with borrow(lazy=is_lazy, **options) as conn:
                run(steps, conn, admin, pool, seen, {}, held if is_lazy else [])
        except pqpool.Error as error:
            seen.append(type(error))
        return seen, pool.query("table who"), admin.query("select * from t order by id")

    for _ in range(120):
        steps, options = program(rng), {"settings": rng.choice(SETTINGS)}
        borrow = pool.connection
        if rng.random() < 0.7:
            borrow, options = pool.transaction, options | rng.choice(TRANSACTIONS)
        assert outcome(True) == outcome(False), (options, steps)
    assert (held.count(False) > 20, pool.stats().replaced) == (True, 0)
