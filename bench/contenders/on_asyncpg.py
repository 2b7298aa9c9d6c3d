"""asyncpg's pool, with its reset and without."""

import asyncio
import contextlib
import json

import asyncpg
import uvloop

from bench.contenders.base import SIZE, Contender
from bench.contenders.statements import (
    AS_TENANT,
    COUNT,
    DOCUMENTS,
    EVENT,
    FILE,
    INSERT,
    JOIN,
    LOOKUP,
    NOTES,
    ONE,
    PAGE,
    SINK_COLUMNS,
    TPCB,
    Customer,
    CustomerData,
)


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
