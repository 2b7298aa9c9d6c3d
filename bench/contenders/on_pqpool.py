"""pqpool, from threads and from asyncio."""

import asyncio

import uvloop

import pqpool
from bench.contenders.base import SIZE, Contender
from bench.contenders.statements import (
    COUNT,
    DOCUMENTS,
    EVENT,
    FILE,
    INSERT,
    JOIN,
    LOOKUP,
    NAMED_LOOKUP,
    NOTES,
    ONE,
    PAGE,
    SINK_COLUMNS,
    TPCB,
    Customer,
    CustomerData,
)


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
