"""A real schema and an ORM: views, partitions, tenants, foreign keys, and requests that wait for something else."""

import asyncio
import time
from dataclasses import replace

import sqlalchemy as sa
from sqlalchemy import orm
from sqlalchemy.ext.asyncio import AsyncSession

from bench import cache
from bench.cache import Asyncpg, Case, Tasks, Threads, has_its_keys
from bench.contenders import on_sqlalchemy
from bench.workloads import DATA, Workload, are_its_notes, tenant

USERS, PARTITIONS, SERVICE = 10_000, 16, 0.05
LAZY = {"pqpool_lazy": True}
VIEW = "select id, email, status from customer_orders where id = $1"
PARTITIONED = "select id, body from messages where id = $1"
COMMENT = "insert into comments (customer_id, body) values ($1, 'Thank you')"
RENAME = "update {} set name = 'New' where id = $1 returning id"
HELPED = "select id, tenant, body from helped_notes"
FUNCTIONS = """create function current_tenant() returns text language sql stable
        as $$ select nullif(current_setting('app.tenant', true), '') $$;
    create table helped_notes as table notes; create index on helped_notes (tenant);
    grant select on helped_notes to member; alter table helped_notes enable row level security;
    create policy own on helped_notes using (tenant = current_tenant());

    create table profiles (id int primary key, name text, updated_at timestamptz);
    insert into profiles select id, name from users;
    create function touch() returns trigger language plpgsql as 'begin new.updated_at = now(); return new; end';
    create trigger touch before update on profiles for each row execute function touch();

    create table accounts (id int primary key, name text); insert into accounts select id, name from users;
    create table audit (id bigserial primary key, who text, action text, old jsonb, new jsonb);
    create function audit() returns trigger language plpgsql as $$ begin
        insert into audit (who, action, old, new) values (current_user, tg_op, to_jsonb(old), to_jsonb(new));
        return null;
    end $$;
    create trigger audit after update on accounts for each row execute function audit()"""


def data():
    yield DATA
    yield f"""create view customer_orders as
            select c.id, c.email, o.status from customers c join orders o on o.customer_id = c.id;
        create table messages (id int primary key, body text) partition by hash (id);
        create table comments (id serial primary key, customer_id int references customers on delete cascade,
            body text check (body <> ''), at timestamptz default now());
        create table users (id int primary key, name text, visits int not null);
        insert into users select n, 'User ' || n, 0 from generate_series(0, {USERS - 1}) n;
        create table visits (id serial primary key, user_id int references users on delete cascade);
        {cache.WALLETS}"""
    yield FUNCTIONS
    for n in range(PARTITIONS):
        yield f"create table messages{n} partition of messages for values with (modulus {PARTITIONS}, remainder {n})"
    yield f"insert into messages select n, md5(n::text) from generate_series(0, {USERS - 1}) n"


class Base(orm.DeclarativeBase):
    pass


class User(Base):
    __tablename__ = "users"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    name: orm.Mapped[str]
    visits: orm.Mapped[int]


class Visit(Base):
    __tablename__ = "visits"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    user_id: orm.Mapped[int] = orm.mapped_column(sa.ForeignKey("users.id"))


def name_of(key):
    return sa.select(User.name).where(User.id == key)


class AsyncpgSessions(on_sqlalchemy.AsyncpgUnderSession):
    async def read_twice(self, key, pause=0):
        async with AsyncSession(self.engine) as session:
            user = await session.get(User, key)
            if pause:
                await asyncio.sleep(pause)
            return user.name, await session.scalar(name_of(key))

    async def read_and_wait(self, key):
        return await self.read_twice(key, SERVICE)

    async def visit(self, key):
        async with AsyncSession(self.engine) as session:
            user = await session.get(User, key)
            user.visits += 1
            session.add(Visit(user_id=key))
            await session.commit()


class OurAsyncSessions(AsyncpgSessions):
    name, driver = on_sqlalchemy.OursUnderAsyncSession.name, "pqpool"


class OurLazyAsyncSessions(OurAsyncSessions):
    name, options = f"{OurAsyncSessions.name}, pqpool_lazy", LAZY


class PsycopgSessions(on_sqlalchemy.QueuePool):
    def read_twice(self, key, pause=0):
        with orm.Session(self.engine) as session:
            user = session.get(User, key)
            if pause:
                time.sleep(pause)
            return user.name, session.scalar(name_of(key))

    def read_and_wait(self, key):
        return self.read_twice(key, SERVICE)

    def visit(self, key):
        with orm.Session(self.engine) as session:
            user = session.get(User, key)
            user.visits += 1
            session.add(Visit(user_id=key))
            session.commit()


class OurSessions(PsycopgSessions):
    name, driver = on_sqlalchemy.OursUnderSession.name, "pqpool"


class OurLazySessions(OurSessions):
    name, options = f"{OurSessions.name}, pqpool_lazy", LAZY


def key(n):
    return n * 7 % USERS


def stored_in(table):
    def check(conn, count):
        found = conn.query_value(f"select count(*) from {table}")
        conn.execute(f"truncate {table}")
        return found == count

    return check


def reading(title, sql):
    return Workload(title, "read", 32, lambda n: (sql, [key(n)], None), has_its_keys, warm_up=2000)


def in_sessions(title, method, callers):
    return Workload(title, method, callers, key, lambda key, names: names == (f"User {key}",) * 2, warm_up=300)


def against(tasks, their_tasks, threads, their_threads):
    def targets(time, server=None):
        on_the_server = [("server", tasks, their_tasks, server)] * bool(server)
        return ("time", tasks, their_tasks, time), *on_the_server, ("time", threads, their_threads, None)

    return targets


native = against(Tasks, Asyncpg, Threads, Asyncpg)
by_orm = against(OurAsyncSessions, AsyncpgSessions, OurSessions, PsycopgSessions)
lazily = against(OurLazyAsyncSessions, AsyncpgSessions, OurLazySessions, PsycopgSessions)
ON_LOOPBACK = {
    "view": Case(reading("a lookup through a view, 32 callers", VIEW), native(0.35)),
    "partitions": Case(reading(f"a lookup among {PARTITIONS} partitions, 32 callers", PARTITIONED), native(0.5)),
    "tenant": Case(
        Workload("a tenant's lookup, with a role, 32 callers", "tenant", 32, tenant, are_its_notes, warm_up=2000),
        native(0.25),
    ),
    "helper": Case(
        Workload(
            "the same, where the policy calls a SQL function",
            "read_as",
            32,
            lambda n: (HELPED, tenant(n)),
            lambda given, rows: are_its_notes(given[1], rows),
            warm_up=2000,
        ),
        native(0.2, 0.35),
    ),
    "insert": Case(
        Workload(
            "an insert with a foreign key, 32 callers",
            "read",
            32,
            lambda n: (COMMENT, [key(n)], None),
            lambda *_: True,
            stored_in("comments"),
            warm_up=2000,
        ),
        native(0.65),
    ),
    "trigger": Case(
        reading("an update whose trigger sets a column, 32 callers", RENAME.format("profiles")), native(0.85)
    ),
    "audit": Case(
        replace(
            reading("an update with an audit trigger, 32 callers", RENAME.format("accounts")),
            check_stored=stored_in("audit"),
        ),
        native(1),
    ),
    "transaction": Case(cache.CASES["transaction"].workload, native(0.9)),
    "reads": Case(in_sessions("a `Session` reads twice, 8 callers", "read_twice", 8), by_orm(0.95)),
    "lazy_reads": Case(in_sessions("the same with `pqpool_lazy`", "read_twice", 8), lazily(0.8)),
    "writes": Case(
        Workload(
            "it gets, updates, adds and commits, 8 callers",
            "visit",
            8,
            key,
            lambda *_: True,
            stored_in("visits"),
            warm_up=300,
        ),
        by_orm(1),
    ),
    "waits": Case(in_sessions("it reads, waits 50 ms and reads, 100 callers", "read_and_wait", 100), lazily(0.25)),
}


CASES = ON_LOOPBACK | {f"{name}_1ms": case.at_a_distance() for name, case in ON_LOOPBACK.items()}
