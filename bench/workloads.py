"""What is measured: the data, the argument of each call, and the check of each answer."""

import random
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone

from bench.contenders import BYTEAS, FLOATS, ROWS, UUIDS

SCALE = 10
DATA = """
    create table mixed as select n, md5(n::text) as text, n / 7.0::float8 as float, n % 2 = 0 as bool,
        timestamptz '2020-01-01' + n * interval '1.5 s' as at, gen_random_uuid() as uuid,
        (n / 4.0)::numeric(12, 2) as amount
        from generate_series(1, 1000) n;
    create table blobs as select decode(repeat(md5(n::text), 100), 'hex') as blob from generate_series(1, 1000) n;
    create unlogged table sink (id int, name text, score float8, at timestamptz);

    create table customers (id int primary key, email text unique not null, name text not null, joined timestamptz);
    create table products (id int primary key, sku text unique not null, title text not null, price numeric(10, 2));
    create table orders (id int primary key, customer_id int references customers, status text, placed timestamptz);
    create table items (order_id int references orders, product_id int references products, quantity int);
    create table events (id bigint generated always as identity primary key, kind text, note text, payload jsonb);
    insert into customers select n, 'c' || n || '@example.com', 'Customer ' || n, now() from generate_series(0, 9999) n;
    insert into products select n, 'sku-' || n, 'Product ' || n, n / 4.0 from generate_series(0, 999) n;
    insert into orders select n, n, 'paid', now() from generate_series(0, 9999) n;
    insert into items select n / 3, n * 7 % 1000, 1 + n % 3 from generate_series(0, 29999) n;
    create index on orders (customer_id); create index on items (order_id);
"""
START = datetime(2020, 1, 1, tzinfo=timezone.utc)


@dataclass(frozen=True)
class Workload:
    title: str
    method: str
    callers: int = 1
    argument: Callable = lambda n: n
    check: Callable = lambda argument, answer: answer == argument
    # Of the stored state after `count` calls, for work whose result is a write.
    check_stored: Callable = lambda conn, count: True
    everywhere: bool = False  # on every network, and not on plain loopback alone
    fixed_rate: bool = False


def read_every_value(_, rows):
    total = 0
    for n, text, real, flag, at, key, amount in rows:
        total += n
        if text is None or real is None or flag is None or at is None or key is None or amount is None:
            return False
    return total == 500500 and rows[3][6] == 1 and rows[1][4] == START + timedelta(seconds=3)


def tpcb_values(_):
    return {
        "aid": random.randint(1, 100_000 * SCALE),
        "tid": random.randint(1, 10 * SCALE),
        "bid": random.randint(1, SCALE),
        "delta": 1,
    }


def books_balance(conn, count):
    found = conn.query_one(
        "select (select count(*) from pgbench_history), (select sum(bbalance) from pgbench_branches)"
    )
    conn.execute("truncate pgbench_history; update pgbench_branches set bbalance = 0")
    conn.execute("vacuum pgbench_branches, pgbench_tellers")
    return found == (count, count)


def loading(title, method, size):
    rows = [(n, f"name {n}", n / 7, START + timedelta(seconds=n)) for n in range(size)]

    def all_stored(conn, count):
        found = conn.query_one("select count(*), max(score), max(at) from sink")
        conn.execute("truncate sink")
        return found == (count * size, *rows[-1][2:])

    return Workload(title, method, argument=lambda _: rows, check=lambda *_: True, check_stored=all_stored)


def email(n):
    return f"c{n * 7 % 10_000}@example.com"


def is_one_order(address, rows):
    return len(rows) == 3 and rows[0][0] == f"Customer {address[1:].partition('@')[0]}"


def events_stored(conn, count):
    found = conn.query_value("select count(*) from events where note is null and payload ->> 'page' = '/cart'")
    conn.execute("truncate events")
    return found == count


def array_of(title, sql, values):
    return Workload(title, "call", argument=lambda _: (sql, values), check=lambda _, answer: answer == len(values))


WORKLOADS = {
    "lookup": Workload(
        "a customer by e-mail address", "lookup", 1, email, lambda address, row: row[1] == address, everywhere=True
    ),
    "join": Workload("a join of four tables, by e-mail address", "join", 1, email, is_one_order, everywhere=True),
    "joins": Workload(
        "five such joins, in a pipeline where there is one",
        "joins",
        1,
        lambda n: [email(5 * n + i) for i in range(5)],
        lambda addresses, answers: all(map(is_one_order, addresses, answers)),
    ),
    "insert": Workload(
        "an insert of a str, a None and a dict",
        "insert",
        1,
        lambda n: ("view", None, {"page": "/cart", "user": n, "tags": ["a", "b"]}),
        lambda *_: True,
        events_stored,
    ),
    "uuids": array_of("an array of 1,000 UUIDs as a parameter", UUIDS, [uuid.uuid4() for _ in range(1000)]),
    "floats": array_of("an array of 1,000 floats as a parameter", FLOATS, [n / 7 for n in range(1000)]),
    "alchemy_join": Workload("the join, through SQLAlchemy", "joined", 1, email, is_one_order),
    "one": Workload("borrow, `select $1::int`, give back; one caller", "one", everywhere=True),
    "many": Workload("the same, 32 callers on 8 connections", "one", 32, everywhere=True),
    "blocks": Workload("the same, by `connection()` block", "block", 32, everywhere=True),
    "rate": Workload("the same, arriving at half of asyncpg's peak rate", "one", fixed_rate=True),
    "tpcb": Workload("TPC-B-like transaction, 8 callers", "tpcb", 8, tpcb_values, lambda *_: True, books_balance),
    "rows": Workload("1,000 rows of seven types, every value read", "fetch", 1, lambda _: ROWS, read_every_value),
    "byteas": Workload(
        "1,000 byteas of 1.6 kB",
        "fetch",
        1,
        lambda _: BYTEAS,
        lambda _, rows: sum(len(row[0]) for row in rows) == 1_600_000,
    ),
    "execute_many": loading("`execute_many` of 1,000 inserts", "many", 1000),
    "copy": loading("COPY of 100,000 Python rows", "copy", 100_000),
    "nothing": Workload("a borrow that sends nothing", "nothing"),
    "session": Workload("a SQLAlchemy `Session` gets one object by key", "get", argument=lambda n: n % 100_000 + 1),
}
