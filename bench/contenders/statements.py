"""The statements that every contender runs, and the classes that it reads rows into."""

from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

import msgspec

ONE = "select $1::int"
ROWS = "select * from mixed"
BYTEAS = "select * from blobs"
INSERT = "insert into sink values ($1, $2, $3, $4)"
SINK_COLUMNS = ["id", "name", "score", "at"]
LOOKUP = "select id, email, name, joined from customers where email = $1"
JOIN = """select c.name, o.placed, p.title, p.price, i.quantity from customers c
    join orders o on o.customer_id = c.id join items i on i.order_id = o.id join products p on p.id = i.product_id
    where c.email = $1"""
NAMED_LOOKUP = LOOKUP.replace("$1", "$email")
NOTES = "select id, tenant, body from notes"
AS_TENANT = "select set_config('app.tenant', $1, {0}), set_config('role', 'member', {0})"
PAGE = "select id, email, name, joined from customers where id < $1"
DOCUMENTS = "select id, doc from documents where id < $1"
FILE = "select data from files where id = $1"
COUNT = "select count(*) from (select generate_series(1, $1::int)) numbers"
EVENT = "insert into events (kind, note, payload) values ($1, $2, $3)"
UUIDS = "select cardinality($1::uuid[])"
FLOATS = "select cardinality($1::float8[])"
TPCB = (
    ("update pgbench_accounts set abalance = abalance + $1 where aid = $2", ("delta", "aid")),
    ("select abalance from pgbench_accounts where aid = $1", ("aid",)),
    ("update pgbench_tellers set tbalance = tbalance + $1 where tid = $2", ("delta", "tid")),
    ("update pgbench_branches set bbalance = bbalance + $1 where bid = $2", ("delta", "bid")),
    ("insert into pgbench_history values ($1, $2, $3, $4, current_timestamp)", ("tid", "bid", "aid", "delta")),
)


class Customer(msgspec.Struct):
    id: int
    email: str
    name: str
    joined: datetime


class Line(msgspec.Struct):
    name: str
    placed: datetime
    title: str
    price: Decimal
    quantity: int


class Document(msgspec.Struct):
    id: int
    doc: dict


@dataclass
class CustomerData:
    id: int
    email: str
    name: str
    joined: datetime
