"""Each pool, used as its own documentation advises. A method is one kind of work, and returns its answer."""

import sys

from bench.contenders.on_asyncpg import Asyncpg, AsyncpgNoReset, AsyncpgStockLoop
from bench.contenders.on_pqpool import Ours, OursAsync, OursByName, OursStockLoop
from bench.contenders.on_psqlpy import Psqlpy
from bench.contenders.on_psycopg import Psycopg, PsycopgAutocommit
from bench.contenders.on_sqlalchemy import AsyncpgUnderSession, OursUnderAsyncSession, OursUnderSession, QueuePool

if HAS_FASTPG := sys.version_info >= (3, 13):
    from bench.contenders.on_fastpg import Fastpg

ALL = (
    *(Ours, OursAsync, OursStockLoop, Asyncpg, AsyncpgNoReset, AsyncpgStockLoop, Psqlpy, Psycopg, PsycopgAutocommit),
    *((Fastpg,) if HAS_FASTPG else ()),
    *(OursByName, OursUnderSession, OursUnderAsyncSession, QueuePool, AsyncpgUnderSession),
)
