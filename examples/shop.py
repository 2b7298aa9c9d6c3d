"""A small multi-tenant shop: `async def` and plain endpoints on one pool, under row-level security.

    psql ADMIN_URL -f examples/shop.sql
    DATABASE_URL=postgres://shop@localhost/DB gunicorn --preload -w 4 -k uvicorn.workers.UvicornWorker examples.shop:app

The tenant comes from a header only to keep this short. A real service takes it from the caller's credentials.
"""

import os
from collections.abc import AsyncIterator
from dataclasses import asdict
from typing import Annotated

from fastapi import Depends, FastAPI, Header, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, REGISTRY, generate_latest
from pydantic import BaseModel

import pqpool
from pqpool.prometheus import PoolCollector

# Made before the workers are forked; each gets connections of its own.
pool = pqpool.Pool.create(os.environ["DATABASE_URL"], size=4, min_size=0, wait=2, timeout=10, name="shop")
REGISTRY.register(PoolCollector(pool))
app = FastAPI()

# Set for the whole session, and never unset: the pool wipes it before the next borrower.
SET_TENANT = "select set_config('shop.tenant', $1::text, false)"
Tenant = Annotated[str, Header(alias="X-Tenant")]


class NewOrder(BaseModel):
    item: str


class Order(NewOrder):
    id: int
    tenant: str


async def tenant_connection(tenant: Tenant) -> AsyncIterator[pqpool.AsyncConnection]:
    async with pool.aio.connection() as conn:
        await conn.execute(SET_TENANT, [tenant])
        yield conn


@app.get("/orders")
async def list_orders(conn: Annotated[pqpool.AsyncConnection, Depends(tenant_connection)]) -> list[Order]:
    return await conn.query("select * from orders order by id", into=Order)


@app.post("/orders", status_code=201)
def place_order(order: NewOrder, tenant: Tenant) -> Order | None:
    with pool.transaction() as conn:
        conn.execute(SET_TENANT, [tenant])
        return conn.query_one("insert into orders (item) values ($1) returning *", [order.item], into=Order)


@app.get("/orders/count")
async def count_without_a_tenant() -> int:
    """Always 0. With a pool that passed sessions on, it would count the orders of whoever came before."""
    return int(await pool.aio.query_value("select count(*) from orders"))


@app.exception_handler(pqpool.PoolTimeout)
async def overloaded(request: Request, error: pqpool.PoolTimeout) -> Response:
    return JSONResponse({"detail": "busy, try again"}, 503, {"Retry-After": "1"})


@app.get("/health")
async def health() -> Response:
    stats = pool.stats()
    return JSONResponse({"pid": os.getpid(), **asdict(stats)}, 503 if stats.connect_error and not stats.open else 200)


@app.get("/metrics")
async def metrics() -> Response:
    """This worker's numbers."""
    return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)
