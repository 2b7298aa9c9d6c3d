"""SQLAlchemy's engines and sessions, on pqpool and on the other drivers."""

import sqlalchemy as sa
import uvloop
from sqlalchemy import orm
from sqlalchemy.dialects.postgresql import JSONB
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

from bench.contenders.base import SIZE, Contender
from bench.contenders.on_psycopg import Psycopg
from bench.contenders.statements import AS_TENANT, NOTES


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
    options = None

    def open(self, url):
        url = sa.make_url(url).set(drivername=f"postgresql+{self.driver}")
        self.engine = sa.create_engine(url, pool_size=SIZE, max_overflow=0, execution_options=self.options or {})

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
    options = None

    async def open(self, url):
        url = url.replace("sslmode", "ssl").replace("postgresql", f"postgresql+{self.driver}")
        self.engine = create_async_engine(url, pool_size=SIZE, max_overflow=0, execution_options=self.options or {})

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
