"""What is measured: the data, the argument of each call, and the check of each answer."""

import random
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone

from bench.contenders.statements import BYTEAS, FLOATS, ROWS, UUIDS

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
    create table documents as select n as id, jsonb_build_object(
        'user', n, 'name', 'Customer ' || n, 'tags', array['new', 'eu'], 'cart', jsonb_build_object('total', n / 4.0)
    ) as doc from generate_series(0, 999) n;
    create table files (id int primary key, data bytea); alter table files alter data set storage external;
    insert into files values (1, decode(repeat(md5('a'), 65536), 'hex'));
    create table notes as select n as id, 'tenant-' || n % 1000 as tenant, md5(n::text) as body
        from generate_series(0, 9999) n;
    create index on notes (tenant); create role member; grant select on notes to member;
    alter table notes enable row level security;
    create policy own on notes using (tenant = current_setting('app.tenant'));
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
    pooled: bool = False  # behind PgBouncer as well
    fixed_rate: bool = False
    has_slow_neighbour: bool = False
    warm_up: int = 1  # the fewest calls before the rounds that count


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


def is_customer(address, row):
    return row[1] == address


def tenant(n):
    return f"tenant-{n * 7 % 1000}"


def are_its_notes(name, rows):
    return len(rows) == 10 and rows[0][1] == rows[-1][1] == name


def is_page(count, customers):
    return len(customers) == count and all(customer.joined is not None for customer in customers)


def events_stored(conn, count):
    found = conn.query_value("select count(*) from events where note is null and payload ->> 'page' = '/cart'")
    conn.execute("truncate events")
    return found == count


def event(n):
    return "view", None, {"page": "/cart", "user": n, "tags": ["a", "b"]}


def array_of(title, sql, values):
    return Workload(title, "call", argument=lambda _: (sql, values), check=lambda _, answer: answer == len(values))


WORKLOADS = {
    "lookup": Workload("a customer by e-mail address", "lookup", 1, email, is_customer, everywhere=True),
    "lookups": Workload("the lookup, 32 callers", "lookup", 32, email, is_customer, everywhere=True, pooled=True),
    "crowd": Workload("the lookup, 128 callers", "lookup", 128, email, is_customer),
    "neighbour": Workload(
        "the lookup, 32 callers beside an unexpected 300 ms query",
        "count",
        32,
        email,
        is_customer,
        has_slow_neighbour=True,
    ),
    "lookup_block": Workload(
        "a block of three lookups, 32 callers",
        "three",
        32,
        lambda n: [email(3 * n + i) for i in range(3)],
        lambda addresses, rows: all(map(is_customer, addresses, rows)),
        pooled=True,
    ),
    "tenant": Workload(
        "a tenant's request under row-level security", "tenant", 1, tenant, are_its_notes, everywhere=True, pooled=True
    ),
    "alchemy_tenant": Workload("the tenant's request, through SQLAlchemy", "as_tenant", 1, tenant, are_its_notes),
    "named": Workload("the lookup with `$1`, against `$email`", "look_up_by", 1, email, is_customer),
    "attributes": Workload("1,000 rows read as `row[1]`, against `row.email`", "read_columns", 1, lambda _: 1000),
    "join": Workload("a join of four tables, by e-mail address", "join", 1, email, is_one_order, everywhere=True),
    "many_joins": Workload("the join, 32 callers", "join", 32, email, is_one_order, pooled=True),
    "joins": Workload(
        "five joins, in a pipeline where there is one",
        "joins",
        1,
        lambda n: [email(5 * n + i) for i in range(5)],
        lambda addresses, answers: all(map(is_one_order, addresses, answers)),
    ),
    "insert": Workload("an insert of a str, a None and a dict", "insert", 1, event, lambda *_: True, events_stored),
    "inserts": Workload("the insert, 32 callers", "insert", 32, event, lambda *_: True, events_stored),
    "structs": Workload("1,000 rows into msgspec Structs", "structs", 1, lambda _: 1000, is_page),
    "dataclasses": Workload("1,000 rows into dataclasses", "dataclasses", 1, lambda _: 1000, is_page),
    "documents": Workload(
        "1,000 rows of jsonb",
        "documents",
        1,
        lambda _: 1000,
        lambda _, rows: sum(row[1]["user"] for row in rows) == 499500,
    ),
    "file": Workload("a bytea of 1 MB", "file", 1, lambda _: 1, lambda _, data: len(data) == 2**20),
    "connect": Workload("making a pool of 8, one query, and closing it", "start"),
    "uuids": array_of("an array of 1,000 UUIDs as a parameter", UUIDS, [uuid.uuid4() for _ in range(1000)]),
    "floats": array_of("an array of 1,000 floats as a parameter", FLOATS, [n / 7 for n in range(1000)]),
    "alchemy_join": Workload("the join, through SQLAlchemy", "joined", 1, email, is_one_order),
    "alchemy_insert": Workload(
        "a SQLAlchemy `Session` adds an object and commits", "add", 1, event, lambda *_: True, events_stored
    ),
    "one": Workload("`select $1::int`", "one", everywhere=True),
    "many": Workload("`select $1::int`, 32 callers", "one", 32, everywhere=True),
    "blocks": Workload("`select $1::int` in a block, 32 callers", "block", 32, everywhere=True),
    "rate": Workload("`select $1::int`, arriving at half of asyncpg's peak rate", "one", fixed_rate=True),
    "tpcb": Workload(
        "TPC-B-like transaction, 8 callers", "tpcb", 8, tpcb_values, lambda *_: True, books_balance, everywhere=True
    ),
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
