"""A small multi-tenant shop: `async def` and plain endpoints on one pool, under row-level security.

    psql ADMIN_URL -f examples/shop.sql
    DATABASE_URL=postgres://shop@localhost/DB gunicorn -c examples/shop_gunicorn.py -w 4 examples.shop:app

The tenant comes from a header only to keep this short. A real service takes it from the caller's credentials.
"""

import contextlib
import os
from collections.abc import AsyncIterator
from dataclasses import asdict
from typing import Annotated

from fastapi import Depends, FastAPI, Header, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector
from pydantic import BaseModel

import pqpool
from pqpool.prometheus import PoolCollector

# Made before the workers are forked; each gets connections of its own.
pool = pqpool.Pool.create(os.environ["DATABASE_URL"], size=4, min_size=0, wait=2, timeout=10, name="shop")
registry = CollectorRegistry()
registry.register(PoolCollector(pool))
MultiProcessCollector(registry)


@contextlib.asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    yield
    await pool.aio.close(wait=10)  # lets whatever is still borrowed finish


app = FastAPI(lifespan=lifespan)


async def tenant_settings(tenant: Annotated[str, Header(alias="X-Tenant")]) -> dict[str, str]:
    """They ride with a borrow's first statement, and the pool wipes them before the next borrower."""
    return {"shop.tenant": tenant}


Tenant = Annotated[dict[str, str], Depends(tenant_settings)]


async def tenant_connection(tenant: Tenant) -> AsyncIterator[pqpool.Connection]:
    """For plain endpoints. Were this a plain `def`, its waiters would take the threads that the borrowers need."""
    async with pool.aio.connection(settings=tenant) as conn:
        yield conn.sync


class NewOrder(BaseModel):
    item: str


class Order(NewOrder):
    id: int
    tenant: str


@app.get("/orders")
async def list_orders(tenant: Tenant) -> list[Order]:
    return await pool.aio.query("select * from orders order by id", into=Order, settings=tenant)  # one round trip


@app.post("/orders", status_code=201)
def place_order(order: NewOrder, conn: Annotated[pqpool.Connection, Depends(tenant_connection)]) -> Order | None:
    return conn.query_one("insert into orders (item) values ($item) returning *", order.model_dump(), into=Order)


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
    """The totals of all workers, whichever of them answers."""
    return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)
