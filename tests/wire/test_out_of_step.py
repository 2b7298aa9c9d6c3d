"""A proxy drops, doubles or reorders one message. The call gives the right value, or an error that tells the truth."""

import asyncio
import collections
import contextlib
import itertools
import random
import threading

import pytest

import pqpool
from tests.support.helpers import backends, eventually
from tests.support.relay import Link, relay

pytestmark = pytest.mark.libpq_leaks

READ = "select id, note from known where id between $1 and $1 + 1 order by id"
WRITE = "insert into t values ($1) returning id"


class Fault:
    """What happens to the message with that number, counted from when this is set."""

    def __init__(self, direction, kind, number):
        self.direction, self.kind, self.number = direction, kind, number
        self.seen, self.held, self.link, self.timer = [], None, None, None

    def apply(self, message):
        self.seen.append(message[:1].decode())
        if self.held is not None:
            held, self.held = self.held, None
            return [message, held]
        if len(self.seen) - 1 != self.number:
            return [message]
        # Each side may now wait for the other for ever. An early cut does no harm: its error must be true as well.
        timer = threading.Timer(0.03, self.link.end)
        timer.start()
        self.timer = timer
        self.held = message if self.kind == "reorder" else None
        return [message] * 2 if self.kind == "double" else []

    def end(self):
        if self.timer is not None:
            self.timer.cancel()
            self.timer.join()
        if self.held is not None or cannot_be_seen(self):
            self.link.end()

    @property
    def victims(self):
        return "".join(self.seen[self.number : self.number + 1 + (self.kind == "reorder")])


class Faulty(Link):
    def request(self, request):
        return self.pass_on("requests", request)

    def answer(self, answer):
        return self.pass_on("answers", answer)

    def pass_on(self, direction, message):
        fault = self.relay.fault
        if fault is None or fault.direction != direction or fault.link not in (None, self):
            return [message]
        fault.link = self
        return fault.apply(message)


def known(number):
    return [(number % 50, f"note {number % 50}"), (number % 50 + 1, f"note {number % 50 + 1}")]


# Each runs with a new number, and gives what it found and what it should have. One that writes stores that number.


def a_read(pool, number):
    return pool.query(READ, [number % 50]), known(number)


def a_read_that_is_parsed(pool, number):
    with pool.connection() as conn:
        return conn.query(READ, [number % 50], cache=False), known(number)


def a_write(pool, number):
    return pool.query(WRITE, [number]), [(number,)]


def a_failure(pool, number):
    try:
        return pool.execute("insert into missing values ($1)", [number]), "an error"
    except pqpool.errors.UndefinedTable:
        return None, None


def a_transaction(pool, number):
    with pool.transaction() as conn:
        return conn.query(WRITE, [number]), [(number,)]


def a_batch(pool, number):
    return pool.execute_many(WRITE, [[number], [-number]]), [(number,), (-number,)]


def a_pipeline(pool, number):
    """Each statement fails alone, so only the write's own error says what is stored."""
    found, expected = [], []
    with pool.connection() as conn, conn.pipeline() as pipeline:
        reads = {number + offset: pipeline.query(READ, [(number + offset) % 50]) for offset in (0, 7)}
        found.append(pipeline.query(WRITE, [number]).result())
        for key, answer in reads.items():
            with contextlib.suppress(pqpool.DatabaseError):
                found.append(answer.result())
                expected.append(known(key))
    return found, [[(number,)], *expected]


def a_script(pool, number):
    return pool.execute(f"select 0; insert into t values ({number}); select {number}"), [(number,)]


def a_stream(pool, number):
    with pool.connection() as conn, conn.stream(WRITE, [number]) as rows:
        return list(rows), [(number,)]


def a_copy_out(pool, number):
    with pool.connection() as conn, conn.copy_out(f"copy (values ({number}), (0)) to stdout") as chunks:
        return b"".join(chunks), b"%d\n0\n" % number


def shared_reads(pool, number):
    async def read():
        return await asyncio.gather(*[pool.aio.query(READ, [(number + offset) % 50]) for offset in range(0, 20, 5)])

    return asyncio.run(read()), [known(number + offset) for offset in range(0, 20, 5)]


WRITERS = [a_write, a_transaction, a_batch, a_pipeline, a_script, a_stream]
READERS = [a_read, a_read_that_is_parsed, a_failure, a_copy_out, shared_reads]


def cannot_be_seen(fault):
    """Rows have no numbers. libpq does not show whether a Bind was answered. A doubled Query is answered in full."""
    if fault.direction == "answers":
        return fault.victims in ("DD", "dd")
    return fault.victims == "Q" if fault.kind == "double" else fault.victims in ("B", "EB")


@pytest.mark.parametrize("direction", ["answers", "requests"])
@pytest.mark.parametrize("work", WRITERS + READERS)
def test_no_wrong_value_and_no_false_outcome(admin, server, cleanup, work, direction):
    admin.execute("""create table t (id int);
        create table known as select id, 'note ' || id as note from generate_series(0, 50) id""")
    numbers = itertools.count(random.Random(work.__name__).randrange(1, 10**6), 3)
    faulty = cleanup.enter_context(relay(server.port, Faulty))
    faulty.fault = None
    # The reset would only add many answers of one kind.
    pool = cleanup.enter_context(pqpool.Pool.create(faulty, size=1, reset=work is a_write))

    def attempt(fault):
        """Notes whether the work is said to be stored, or None if that is left open."""
        number, faulty.fault = next(numbers), fault
        try:
            found, expected = work(pool, number)
            assert found == expected or cannot_be_seen(fault), (fault.kind, fault.number, fault.victims)
            said = True
        except pqpool.DatabaseError as error:
            said = None if isinstance(error, pqpool.CommitUnknown) else False
        finally:
            faulty.fault = None
            fault.end()
        outcomes.append((number, said, fault))

    outcomes = []
    for number in itertools.count():
        faults = [Fault(direction, kind, number) for kind in ("drop", "double", "reorder")]
        for fault in faults:
            for _ in range(2):  # which warm a new connection, or meet what the last fault has left
                attempt(Fault(direction, "none", -1))
            attempt(fault)
        if all(len(fault.seen) <= number for fault in faults):
            break
    pool.close()
    eventually(lambda: not backends(admin))
    stored = collections.Counter(row[0] for row in admin.query("table t"))
    untrue = [
        (said, fault.kind, fault.number, fault.victims)
        for number, said, fault in outcomes
        if stored[number] not in {True: [work in WRITERS], False: [0], None: [0, 1]}[said] and not cannot_be_seen(fault)
    ]
    assert untrue == []
    assert number > 1 and pool.stats().discards["lost"] >= 3


@pytest.mark.parametrize(
    ("sql", "rows"),
    [
        ("with old as (select id from t order by key) update t set id = old.id from old", []),
        ("(select 1 as merge into temp made)", []),
        ("insert into v values (1) returning id", []),
        ("delete from v", []),
        ("/* a */ ; (values (1))", [(1,)]),
        ("create table made as select 1", []),
        ("explain (costs off) select", [("Result",)]),
        ("-- nothing", []),
    ],
)
@pytest.mark.parametrize("form", ["{}", "select; {}\n;"])
def test_an_unusual_answer_is_no_fault(admin, pool, sql, rows, form):
    admin.execute("""create table t as select 1 id, 1 as key; create view v as select id from t;
        create rule two as on insert to v do instead (insert into t values (1) returning id; insert into t values (2));
        create rule none as on delete to v do instead nothing""")
    found = pool.execute(form.format(sql))
    if form == "{}" or not ("-- nothing" in sql or "returning" in sql):  # a script gives other rows for those
        assert found == rows
    assert pool.stats().replaced == 0
