"""fastpg's pool, which needs Python 3.13."""

import fastpg
import uvloop

from bench.contenders.base import SIZE, Contender
from bench.contenders.statements import (
    COUNT,
    DOCUMENTS,
    EVENT,
    FILE,
    JOIN,
    LOOKUP,
    ONE,
    PAGE,
    TPCB,
    Customer,
    Document,
    Line,
)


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
