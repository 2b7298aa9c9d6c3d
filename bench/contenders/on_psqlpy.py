"""psqlpy's pool."""

import psqlpy
import uvloop
from psqlpy.extra_types import Integer

from bench.contenders.base import SIZE, Contender
from bench.contenders.statements import ONE, TPCB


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
