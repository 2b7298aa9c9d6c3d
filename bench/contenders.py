"""Each pool, used as its own documentation advises. A method is one kind of work, and returns its answer."""

import asyncio
import contextlib
import json
import sys
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

import asyncpg
import msgspec
import psqlpy
import psycopg_pool
import sqlalchemy as sa
import uvloop
from psqlpy.extra_types import Integer
from psycopg.rows import args_row, tuple_row
from psycopg.types.json import Jsonb
from sqlalchemy import orm
from sqlalchemy.dialects.postgresql import JSONB
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

import pqpool

if HAS_FASTPG := sys.version_info >= (3, 13):
    import fastpg

SIZE = 8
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


def percent_style(sql):
    return sql.replace("$1", "%s").replace("$2", "%s").replace("$3", "%s").replace("$4", "%s")


class Contender:
    name = ""
    cleans = "no"  # whether the next borrower gets a clean session
    new_loop = None  # for those that are used from asyncio

    def __init__(self, url):
        self.url = url


class Ours(Contender):
    name, cleans = "pqpool, threads", "yes"

    def open(self, url):
        self.pool = pqpool.Pool.create(url, size=SIZE)

    def start(self, n):
        with pqpool.Pool.create(self.url, size=SIZE) as pool:
            return pool.query_value(ONE, [n])

    def close(self):
        self.pool.close()

    def one(self, n):
        return self.pool.query_value(ONE, [n])

    def block(self, n):
        with self.pool.connection() as conn:
            return conn.query_value(ONE, [n])

    def nothing(self, n):
        with self.pool.connection():
            return n

    def tpcb(self, values):
        with self.pool.transaction() as conn:
            for sql, names in TPCB:
                conn.query(sql, [values[name] for name in names])

    def fetch(self, sql):
        return self.pool.query(sql)

    def lookup(self, email):
        return self.pool.query_one(LOOKUP, [email])

    def tenant(self, name):
        return self.pool.query(NOTES, settings={"app.tenant": name, "role": "member"})

    def three(self, emails):
        with self.pool.connection() as conn:
            return [conn.query_one(LOOKUP, [email]) for email in emails]

    def structs(self, count):
        return self.pool.query(PAGE, [count], into=Customer)

    def dataclasses(self, count):
        return self.pool.query(PAGE, [count], into=CustomerData)

    def documents(self, count):
        return self.pool.query(DOCUMENTS, [count])

    def file(self, key):
        return self.pool.query_value(FILE, [key])

    def join(self, email):
        return self.pool.query(JOIN, [email])

    def joins(self, emails):
        with self.pool.connection() as conn, conn.pipeline() as pipeline:
            answers = [pipeline.query(JOIN, [email]) for email in emails]
        return [answer.result() for answer in answers]

    def insert(self, values):
        self.pool.execute(EVENT, values)

    def call(self, given):
        return self.pool.query_value(given[0], [given[1]])

    def many(self, rows):
        self.pool.execute_many(INSERT, rows)

    def copy(self, rows):
        with self.pool.connection() as conn:
            conn.copy_rows("sink", SINK_COLUMNS, rows)


class OursAsync(Contender):
    name, cleans, new_loop = "pqpool, uvloop", "yes", staticmethod(uvloop.new_event_loop)

    async def open(self, url, **options):
        self.pool = await pqpool.AsyncPool.create(url, size=SIZE, **options)

    async def close(self):
        await self.pool.close()

    async def one(self, n):
        return await self.pool.query_value(ONE, [n])

    async def block(self, n):
        async with self.pool.connection() as conn:
            return await conn.query_value(ONE, [n])

    async def nothing(self, n):
        async with self.pool.connection():
            return n

    async def tpcb(self, values):
        async with self.pool.transaction() as conn:
            for sql, names in TPCB:
                await conn.query(sql, [values[name] for name in names])

    async def fetch(self, sql):
        return await self.pool.query(sql)

    async def lookup(self, email):
        return await self.pool.query_one(LOOKUP, [email])

    look_up_by = lookup

    async def read_columns(self, count):
        return sum(1 for row in await self.pool.query(PAGE, [count]) if row[0] >= 0 and row[1] and row[2] and row[3])

    async def tenant(self, name):
        return await self.pool.query(NOTES, settings={"app.tenant": name, "role": "member"})

    async def start(self, n):
        async with pqpool.AsyncPool.create(self.url, size=SIZE) as pool:
            return await pool.query_value(ONE, [n])

    async def count(self, rows):
        return await self.pool.query_value(COUNT, [rows])

    async def three(self, emails):
        async with self.pool.connection() as conn:
            return [await conn.query_one(LOOKUP, [email]) for email in emails]

    async def structs(self, count):
        return await self.pool.query(PAGE, [count], into=Customer)

    async def dataclasses(self, count):
        return await self.pool.query(PAGE, [count], into=CustomerData)

    async def documents(self, count):
        return await self.pool.query(DOCUMENTS, [count])

    async def file(self, key):
        return await self.pool.query_value(FILE, [key])

    async def join(self, email):
        return await self.pool.query(JOIN, [email])

    async def joins(self, emails):
        async with self.pool.connection() as conn, conn.pipeline() as pipeline:
            answers = [pipeline.query(JOIN, [email]) for email in emails]
        return [await answer.result() for answer in answers]

    async def insert(self, values):
        await self.pool.execute(EVENT, values)

    async def call(self, given):
        return await self.pool.query_value(given[0], [given[1]])

    async def many(self, rows):
        await self.pool.execute_many(INSERT, rows)

    async def copy(self, rows):
        async with self.pool.connection() as conn:
            await conn.copy_rows("sink", SINK_COLUMNS, rows)


class OursStockLoop(OursAsync):
    name, new_loop = "pqpool, stock loop", staticmethod(asyncio.new_event_loop)
    look_up_by = read_columns = None


class OursByName(Contender):
    name, cleans, new_loop = "by name", "yes", staticmethod(uvloop.new_event_loop)
    open, close = OursAsync.open, OursAsync.close

    async def look_up_by(self, email):
        return await self.pool.query_one(NAMED_LOOKUP, {"email": email})

    async def read_columns(self, count):
        rows = await self.pool.query(PAGE, [count])
        return sum(1 for row in rows if row.id >= 0 and row.email and row.name and row.joined)


class Asyncpg(Contender):
    name, cleans, new_loop = "asyncpg", "partly", staticmethod(uvloop.new_event_loop)
    reset = None

    async def open(self, url, **options):
        self.pool = await asyncpg.create_pool(
            url, min_size=SIZE, max_size=SIZE, reset=self.reset, init=self.decode_json, **options
        )
        async with self.pool.acquire() as conn:
            self.is_pooled = conn.get_server_pid() != await conn.fetchval("select pg_backend_pid()")

    async def decode_json(self, conn):
        await conn.set_type_codec("jsonb", schema="pg_catalog", encoder=json.dumps, decoder=json.loads)

    async def start(self, n):
        async with asyncpg.create_pool(self.url, min_size=SIZE, max_size=SIZE, reset=self.reset) as pool:
            return await pool.fetchval(ONE, n)

    async def close(self):
        await self.pool.close()

    async def one(self, n):
        return await self.pool.fetchval(ONE, n)

    async def block(self, n):
        async with self.pool.acquire() as conn:
            return await conn.fetchval(ONE, n)

    async def tpcb(self, values):
        async with self.pool.acquire() as conn, conn.transaction():
            for sql, names in TPCB:
                await conn.fetch(sql, *[values[name] for name in names])

    async def fetch(self, sql):
        return await self.pool.fetch(sql)

    async def lookup(self, email):
        return await self.pool.fetchrow(LOOKUP, email)

    async def tenant(self, name):
        # Behind a pooler, only a transaction keeps the two statements together.
        async with self.pool.acquire() as conn, conn.transaction() if self.is_pooled else contextlib.nullcontext():
            await conn.execute(AS_TENANT.format(self.is_pooled), name)
            return await conn.fetch(NOTES)

    async def count(self, rows):
        return await self.pool.fetchval(COUNT, rows)

    async def three(self, emails):
        async with self.pool.acquire() as conn:
            return [await conn.fetchrow(LOOKUP, email) for email in emails]

    async def structs(self, count):
        return [Customer(*row) for row in await self.pool.fetch(PAGE, count)]

    async def dataclasses(self, count):
        return [CustomerData(*row) for row in await self.pool.fetch(PAGE, count)]

    async def documents(self, count):
        return await self.pool.fetch(DOCUMENTS, count)

    async def file(self, key):
        return await self.pool.fetchval(FILE, key)

    async def join(self, email):
        return await self.pool.fetch(JOIN, email)

    async def joins(self, emails):
        async with self.pool.acquire() as conn:
            return [await conn.fetch(JOIN, email) for email in emails]

    async def insert(self, values):
        await self.pool.execute(EVENT, *values)

    async def call(self, given):
        return await self.pool.fetchval(*given)

    async def many(self, rows):
        await self.pool.executemany(INSERT, rows)

    async def copy(self, rows):
        await self.pool.copy_records_to_table("sink", records=rows, columns=SINK_COLUMNS)


class AsyncpgNoReset(Asyncpg):
    name, cleans = "asyncpg, reset off", "no"
    tenant = None  # the next borrower would be that tenant

    async def reset(self, conn):
        pass


class AsyncpgStockLoop(Asyncpg):
    name, new_loop = "asyncpg, stock loop", staticmethod(asyncio.new_event_loop)


class Fastpg(Contender):
    """It reads rows into Structs, and has no row type of its own."""

    name, new_loop = "fastpg", staticmethod(uvloop.new_event_loop)

    async def open(self, url):
        self.pool = await fastpg.create_pool(url, min_size=SIZE, max_size=SIZE)

    async def close(self):
        await self.pool.close()

    async def lookup(self, email):
        row = await self.pool.select_one(LOOKUP, email, into=Customer)
        return row.id, row.email

    async def join(self, email):
        return [(line.name,) for line in await self.pool.select_many(JOIN, email, into=Line)]

    async def structs(self, count):
        return await self.pool.select_many(PAGE, count, into=Customer)

    async def count(self, rows):
        return (await self.pool.select_one(COUNT, rows, into=dict))["count"]

    async def documents(self, count):
        return [(row.id, row.doc) for row in await self.pool.select_many(DOCUMENTS, count, into=Document)]

    async def file(self, key):
        return (await self.pool.select_one(FILE, key, into=dict))["data"]

    async def insert(self, values):
        await self.pool.execute(EVENT, *values)

    async def three(self, emails):
        async with self.pool.acquire() as conn:
            rows = [await conn.select_one(LOOKUP, email, into=Customer) for email in emails]
        return [(row.id, row.email) for row in rows]

    async def tpcb(self, values):
        async with self.pool.transaction() as conn:
            for sql, names in TPCB:
                await conn.execute(sql, *[values[name] for name in names])

    async def start(self, n):
        async with await fastpg.create_pool(self.url, min_size=SIZE, max_size=SIZE) as pool:
            return (await pool.select_one(ONE, n, into=dict))["int4"]


class Psqlpy(Contender):
    name, new_loop = "psqlpy", staticmethod(uvloop.new_event_loop)

    async def open(self, url):
        mode = psqlpy.SslMode.Require if "require" in url else psqlpy.SslMode.Disable
        self.pool = psqlpy.ConnectionPool(dsn=url, max_db_pool_size=SIZE, ssl_mode=mode)

    async def close(self):
        self.pool.close()

    async def one(self, n):
        async with self.pool.acquire() as conn:
            return await conn.fetch_val(ONE, [Integer(n)])

    block = one

    async def tpcb(self, values):
        async with self.pool.acquire() as conn, conn.transaction() as transaction:
            for sql, names in TPCB:
                await transaction.execute(sql, [Integer(values[name]) for name in names])

    async def fetch(self, sql):
        async with self.pool.acquire() as conn:
            return (await conn.fetch(sql)).result(as_tuple=True)


class Psycopg(Contender):
    name, autocommit = "psycopg_pool", False
    statements = tuple((percent_style(sql), names) for sql, names in TPCB)
    lookup_sql, join_sql, event_sql = map(percent_style, (LOOKUP, JOIN, EVENT))

    def open(self, url):
        self.pool = psycopg_pool.ConnectionPool(url, min_size=SIZE, kwargs={"autocommit": self.autocommit}, open=True)
        self.pool.wait()

    def close(self):
        self.pool.close()

    def one(self, n):
        with self.pool.connection() as conn:
            return conn.execute("select %s::int", [n]).fetchone()[0]

    block = one

    def nothing(self, n):
        with self.pool.connection():
            return n

    def tpcb(self, values):
        with self.pool.connection() as conn, conn.transaction():
            for sql, names in self.statements:
                conn.execute(sql, [values[name] for name in names])

    def fetch(self, sql):
        with self.pool.connection() as conn:
            return conn.execute(sql, binary=True).fetchall()

    def lookup(self, email):
        with self.pool.connection() as conn:
            return conn.execute(self.lookup_sql, [email]).fetchone()

    def three(self, emails):
        with self.pool.connection() as conn:
            return [conn.execute(self.lookup_sql, [email]).fetchone() for email in emails]

    def tenant(self, name):
        with self.pool.connection() as conn, conn.transaction():
            conn.execute(percent_style(AS_TENANT.format(True)), [name])
            return conn.execute(NOTES).fetchall()

    def rows(self, sql, value, make=tuple_row):
        with self.pool.connection() as conn:
            return conn.cursor(row_factory=make, binary=True).execute(percent_style(sql), [value]).fetchall()

    def structs(self, count):
        return self.rows(PAGE, count, args_row(Customer))

    def dataclasses(self, count):
        return self.rows(PAGE, count, args_row(CustomerData))

    def documents(self, count):
        return self.rows(DOCUMENTS, count)

    def file(self, key):
        return self.rows(FILE, key)[0][0]

    def insert(self, values):
        with self.pool.connection() as conn:
            conn.execute(self.event_sql, [*values[:2], Jsonb(values[2])])

    def start(self, n):
        with psycopg_pool.ConnectionPool(self.url, min_size=SIZE, open=True) as pool:
            pool.wait()
            with pool.connection() as conn:
                return conn.execute("select %s::int", [n]).fetchone()[0]

    def join(self, email):
        with self.pool.connection() as conn:
            return conn.execute(self.join_sql, [email]).fetchall()

    def many(self, rows):
        with self.pool.connection() as conn:
            conn.cursor().executemany(percent_style(INSERT), rows)

    def copy(self, rows):
        with self.pool.connection() as conn, conn.cursor().copy("copy sink from stdin") as copy:
            for row in rows:
                copy.write_row(row)


class PsycopgAutocommit(Psycopg):
    name, autocommit = "psycopg_pool, autocommit", True


class Base(orm.DeclarativeBase):
    pass


class Account(Base):
    __tablename__ = "pgbench_accounts"
    aid: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    bid: orm.Mapped[int]
    abalance: orm.Mapped[int]


class Event(Base):
    __tablename__ = "events"
    id: orm.Mapped[int] = orm.mapped_column(sa.BigInteger, sa.Identity(always=True), primary_key=True)
    kind: orm.Mapped[str]
    note: orm.Mapped[str | None]
    payload: orm.Mapped[dict] = orm.mapped_column(JSONB)


def table(name, *columns):
    return sa.table(name, *[sa.column(column, sa.Text if column == "email" else None) for column in columns])


customers, orders = table("customers", "id", "email", "name"), table("orders", "id", "customer_id", "placed")
items, products = table("items", "order_id", "product_id", "quantity"), table("products", "id", "title", "price")
JOINED = (
    sa.select(customers.c.name, orders.c.placed, products.c.title, products.c.price, items.c.quantity)
    .join_from(customers, orders, orders.c.customer_id == customers.c.id)
    .join(items, items.c.order_id == orders.c.id)
    .join(products, products.c.id == items.c.product_id)
    .where(customers.c.email == sa.bindparam("email"))
)
SET_TENANT, READ_NOTES = sa.text(AS_TENANT.format(True).replace("$1", ":name")), sa.text(NOTES)


def tenant_option(name):
    return {"pqpool_settings": {"app.tenant": name, "role": "member"}}


class QueuePool(Contender):
    name, driver = "SQLAlchemy on psycopg", "psycopg"

    def open(self, url):
        url = sa.make_url(url).set(drivername=f"postgresql+{self.driver}")
        self.engine = sa.create_engine(url, pool_size=SIZE, max_overflow=0)

    def close(self):
        self.engine.dispose()

    def one(self, n):
        with self.engine.connect() as conn:
            return conn.exec_driver_sql("select %s::int", (n,)).scalar()

    def tpcb(self, values):
        with self.engine.begin() as conn:
            for sql, names in Psycopg.statements:
                conn.exec_driver_sql(sql, tuple(values[name] for name in names))

    def get(self, n):
        with orm.Session(self.engine) as session:
            return session.get(Account, n).aid

    def joined(self, email):
        with orm.Session(self.engine) as session:
            return session.execute(JOINED, {"email": email}).all()

    def as_tenant(self, name):
        with orm.Session(self.engine) as session:
            session.execute(SET_TENANT, {"name": name})
            return session.execute(READ_NOTES).all()

    def add(self, values):
        with orm.Session(self.engine) as session, session.begin():
            session.add(Event(kind=values[0], note=values[1], payload=values[2]))


class OursUnderSession(QueuePool):
    name, driver, cleans, one, tpcb = "SQLAlchemy on pqpool", "pqpool", "yes", None, None

    def as_tenant(self, name):
        with orm.Session(self.engine, execution_options=tenant_option(name)) as session:
            return session.execute(READ_NOTES).all()


class AsyncpgUnderSession(Contender):
    name, driver, new_loop = "SQLAlchemy on asyncpg", "asyncpg", staticmethod(uvloop.new_event_loop)

    async def open(self, url):
        url = url.replace("sslmode", "ssl").replace("postgresql", f"postgresql+{self.driver}")
        self.engine = create_async_engine(url, pool_size=SIZE, max_overflow=0)

    async def close(self):
        await self.engine.dispose()

    async def get(self, n):
        async with AsyncSession(self.engine) as session:
            return (await session.get(Account, n)).aid

    async def joined(self, email):
        async with AsyncSession(self.engine) as session:
            return (await session.execute(JOINED, {"email": email})).all()

    async def as_tenant(self, name):
        async with AsyncSession(self.engine) as session:
            await session.execute(SET_TENANT, {"name": name})
            return (await session.execute(READ_NOTES)).all()

    async def add(self, values):
        async with AsyncSession(self.engine) as session, session.begin():
            session.add(Event(kind=values[0], note=values[1], payload=values[2]))


class OursUnderAsyncSession(AsyncpgUnderSession):
    name, driver, cleans = "SQLAlchemy on pqpool, asyncio", "pqpool", "yes"

    async def as_tenant(self, name):
        async with AsyncSession(self.engine, execution_options=tenant_option(name)) as session:
            return (await session.execute(READ_NOTES)).all()


ALL = (
    *(Ours, OursAsync, OursStockLoop, Asyncpg, AsyncpgNoReset, AsyncpgStockLoop, Psqlpy, Psycopg, PsycopgAutocommit),
    *(Fastpg,) * HAS_FASTPG,
    *(OursByName, OursUnderSession, OursUnderAsyncSession, QueuePool, AsyncpgUnderSession),
)
