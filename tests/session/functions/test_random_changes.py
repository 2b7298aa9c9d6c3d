"""Each answer is compared with that of a session that has no plans, while another changes functions at random."""

import contextlib
import random

import pytest

import pqpool
from pqpool._catalog import guards
from tests.session.guard.ways import outcome
from tests.support.servers import pgbouncer

PATH = {"search_path": "front, public"}
SCHEMA = """create schema front; create role a; create role b; grant usage on schema front to public;
    alter default privileges grant all on tables to public; create table t (note text); insert into t values ('');
    create table secrets as select n::text who from generate_series(0, 9) n;
    alter table secrets enable row level security;
    create policy own on secrets using (who = current_setting('app.who')); create view source as select 'v' who"""
USES = """create view v as select outer_one(); create table filled (note text default outer_one());
    create table guarded as select generate_series(0, 9)::text who; alter table guarded enable row level security;
    create policy own on guarded using (who = outer_one());
    create function stamp() returns trigger language plpgsql as 'begin new.note = outer_one(); return new; end';
    create trigger stamp before update on t for each row execute function stamp();
    create function run(text) returns text language plpgsql
        as 'declare found text; begin execute $1 into found; return found; end'"""
STATEMENTS = [
    *("select outer_one()", "table v", "select inner_one(0)", "update t set note = '' returning note", "table guarded"),
    *("insert into filled default values returning note", "select run('select outer_one()')", "select; table v"),
]
MARKS = "set_config('app.mark', 'left', false)"
VALUES = [
    *("'1'", "'2'", "current_setting('app.who')", "current_user::text", "(select min(who) from secrets)"),
    *("(select who from source)", f"left({MARKS}, 1)"),
]
IS_CLEAN = """select coalesce(current_setting('app.mark', true), '') = ''
    and not exists(select from pg_prepared_statements where from_sql)"""


def defined(rng, signature, value):
    body = rng.choice([f"sql as $$ select {value} $$", f"plpgsql as $$ begin return {value}; end $$"])
    options = rng.choice(["", "", "", "security definer", "set search_path = public"])
    volatility = rng.choice(["volatile", "stable", "stable", "immutable"])
    return f"create or replace function {signature} returns text {volatility} {options} language {body}"


def inner(rng):
    return defined(rng, "public.inner_one(numeric)", rng.choice(VALUES))


def outer(rng):
    return defined(rng, "public.outer_one()", rng.choice(["inner_one(0)"] * 4 + VALUES[1:3]))


def change(rng):
    name = rng.choice(["public.inner_one(numeric)", "public.outer_one()"])
    overload = rng.choice(["front.inner_one(numeric)", "public.inner_one(int)"])
    # PL/pgSQL resolves its names again only when it is changed itself, whatever the driver.
    renewed = "; alter function outer_one cost 99"
    return rng.choice(
        [
            inner(rng),
            inner(rng),
            outer(rng),
            f"alter function {name} {rng.choice(['stable', 'immutable', 'volatile'])}",
            f"revoke execute on function {name} from public; grant execute on function {name} to {rng.choice('ab')}",
            f"revoke execute on function {name} from {rng.choice('ab')}",
            f"grant execute on function {name} to public",
            defined(rng, overload, rng.choice(VALUES)) + renewed,
            f"drop function if exists {overload}",
            f'create or replace view source as select {rng.choice([*VALUES[:4], MARKS])}::text collate "default" who',
        ]
    )


def first_difference(admin, server, seed, steps=25, through=None):
    rng = random.Random(seed)
    history = [inner(rng), outer(rng)]
    admin.execute("; ".join([SCHEMA, *history, USES]))

    def expected():
        oracle.execute("discard plans")
        with contextlib.suppress(InterruptedError), oracle.transaction():
            oracle.execute("select set_config('app.who', $1, true), set_config('role', $2, true)", [*settings.values()])
            rows = oracle.execute(sql)
            raise InterruptedError  # so that nothing stays
        return rows

    def by_shortcut():
        return pool.execute(sql, settings=settings)

    def in_a_transaction():
        with pool.transaction(settings=settings) as conn:
            return conn.execute(sql)

    with (
        pqpool.connect(server, settings=PATH, statement_cache=0) as oracle,
        pqpool.Pool.create(through or server, size=1, settings=PATH) as pool,
    ):
        for _ in range(steps):
            for sql in rng.sample(STATEMENTS, 3):
                for _ in range(rng.choice([2, 9])):
                    settings = {"app.who": str(rng.randrange(3)), "role": rng.choice("ab")}
                    found = outcome(rng.choice([by_shortcut] * 3 + [in_a_transaction]))
                    if found != outcome(expected) or not pool.query_value(IS_CLEAN):
                        return sql, settings, found, outcome(expected), history
            history.append(change(rng))
            admin.execute(history[-1])
    return None


@pytest.mark.parametrize("seed", range(6))
def test_no_change_to_a_function_shows(admin, server, seed):
    assert first_difference(admin, server, seed) is None


@pytest.mark.parametrize("seed", range(6, 9))
def test_nor_behind_a_pooler(admin, server, seed):
    with pgbouncer(server, "transaction", 2) as pooler:
        assert first_difference(admin, server, seed, through=pooler) is None


def test_they_do_show_if_the_guard_does_not_check_functions(admin, server, monkeypatch):
    monkeypatch.setattr(guards, "has_versions", lambda *_: "true")
    assert first_difference(admin, server, 0, 100) is not None
