"""What it takes to commit a migration between a statement's guard and its end."""

import asyncio
import time

import pytest

from tests.support.servers import keeps_names, pgbouncer

SCHEMA = """create table gate (); create table log (who text); create sequence runs;
    create function pass() returns bool language plpgsql as 'begin return not exists(table gate); end';
    create function who(text) returns text language plpgsql as 'begin return $1; end'"""
# A group waits for no lock, so this trigger spins until a row says that it may go on.
SPINS = """create table t (who text); create table go (); insert into go default values;
    create function stamp() returns trigger language plpgsql as $$ begin
        if new.who = 'first' then return new; end if;
        while not exists(table go) loop end loop;
        perform pass(); new.who = who(new.who); return new; end $$;
    create trigger stamp before insert on t for each row execute function stamp()"""
# In a clean session it answers as the old body does. In any other it answers for an earlier caller.
REMEMBERS = """create or replace function {}(text) returns text language plpgsql as $$ begin
    insert into log values ($1); perform nextval('runs'), pg_advisory_lock_shared(1);
    return set_config('app.who', coalesce(nullif(current_setting('app.who', true), ''), $1), false); end $$"""
REPLACE = "lock table gate; " + REMEMBERS.format("who")
WHO = "select who($1) where pass()"
WHO_IS_LEFT = "select coalesce(current_setting('app.who', true), '')"
LOCKS = "select from pg_locks where locktype = 'advisory'"
CALLERS = list("abcd")
OLD_SNAPSHOTS = {"default_transaction_isolation": "repeatable read"}


def behind_a_pooler(server):
    if not keeps_names("transaction"):
        pytest.skip("nothing is plain behind this PgBouncer")
    return pgbouncer(server, "transaction", 1)


async def turns():
    for _ in range(8):
        await asyncio.sleep(0)


def in_one_write(pool, migrating, calls):
    """The loop stands still while the migration ends, so that no call loses patience."""

    async def run():
        with migrating as is_awaited:
            with pool.connection():
                tasks = list(map(asyncio.ensure_future, calls))
                await turns()
            await turns()
            while is_awaited and not is_awaited():
                time.sleep(0.03)
                if not is_awaited():  # on a busy machine, a call may have had to queue after all
                    await turns()
        return await asyncio.gather(*tasks, return_exceptions=True)

    return asyncio.run(run())


def logged(admin):
    return sorted(row[0] for row in admin.query("table log"))


def has_locks(admin):
    return admin.query(LOCKS)
