"""Each answer from the cache is compared with that of a fresh parse, while another session migrates at random."""

import random

import pytest

import pqpool
from pqpool._catalog import guards, survey, verdict
from tests.session.guard.migrations import PATH, RETURNS
from tests.session.guard.ways import outcome, streamed

VIEW = "create view v as select a from public.t"
SCHEMA = f"""create schema front; create schema side; create role member; create role guest;
    grant usage on schema front, side to member, guest; alter default privileges grant all on tables to member, guest;
    create table t (a int, b real, c jsonb); insert into t values (7, 0.1, '[]'); {VIEW};
    create type mood as enum ('a', 'b'); create type pair as (k int);
    create table e as select * from (values (1, 'a'::mood, row(1)::pair), (2, 'b', null)) e (id, m, p);
    create table rows as select generate_series(1, 3) n; alter table rows enable row level security;
    create policy p on rows using (true); create view w as select 0 x; create table plain as select 1 n;
    create domain d as int default 1; create table filled (x d, y int); create domain checked as int;
    create function f(numeric) {RETURNS("text", "$1::text")}; create function side.g() {RETURNS("int", 1)};
    create function inner_one(numeric) {RETURNS("int", 1)};
    create function in_sql() returns int language sql as 'select inner_one(0)';
    create function folded() returns int language plpgsql immutable
        as $$ declare n int; begin execute 'select inner_one(0)' into n; return n; end $$;
    create function secret() returns int return 2; revoke execute on function secret from public;
    grant execute on function secret to member; create function as_text(mood) {RETURNS("text", "'cast'")};
    create function never(varchar, varchar) {RETURNS("bool", "set_config('app.mark', 'left', false) = ''")};
    create function mark() returns bool language plpgsql
        as $$ begin perform set_config('app.mark', 'left', false); return true; end $$"""


def retype(column, *kinds):
    return [f"drop view v; alter table t alter {column} type {kind} using '{value}'; {VIEW}" for kind, value in kinds]


def overload(name, argument, result):
    made = f"front.{name}({argument})"
    return [f"create or replace function {made} {result}", f"drop function if exists {made}"]


# For each theme, the statements; and the migrations that bear on them, of which some may fail.
THEMES = {
    "columns": (
        [
            ("select * from t", []),
            ("select count(*) from t where a = $1", ["07"]),
            ("select count(*) from t where b = $1", [0.1]),
            ("select * from v where a = $1", ["07"]),
            ("update t set a = $1 returning *", ["07"]),
            ("update t set b = $1", [0.1]),
            ("update t set c = $1 returning c::text", [[]]),
            ("select p, (p).* from e order by id", []),
        ],
        [
            *retype("a", ("int", 7), ("text", 7), ("numeric", 7), ("char(3)", "07")),
            *retype("b", ("real", 0.1), ("float8", 0.1), ("numeric", 0.1)),
            *retype("c", ("jsonb", "[]"), ("int[]", "{}"), ("text[]", "{}")),
            *["alter table t add extra int", "alter table t drop extra", "analyze t"],
            *["alter type pair add attribute extra int", "alter type pair drop attribute extra"],
        ],
    ),
    "tables": ([("select n from plain", [])], ["create table front.plain as select 2 n", "drop table front.plain"]),
    "types": ([("select '07'::checked::text", [])], ["create domain front.checked as text", "drop type front.checked"]),
    "functions": (
        [("select f($1), f(1)", ["07"])],
        [sql for kind in ("int", "text") for sql in overload("f", kind, RETURNS("text", f"'{kind}' || $1"))],
    ),
    "functions that call functions": (
        [("select in_sql()", []), ("select folded()", [])],
        overload("inner_one", "int", RETURNS("int", 2)),
    ),
    "labels": (
        [("select id from e where m = 'a'", [])],
        ["; ".join(f"alter type mood rename value '{old}' to '{new}'" for old, new in ("ax", "ba", "xb"))],
    ),
    "casts": (
        [("select m::text from e order by id", [])],
        ["create cast (mood as text) with function as_text", "drop cast (mood as text)"],
    ),
    "operators": (
        [("select 'a'::varchar = $1::varchar", ["a"])],
        [
            "create operator = (function = never, leftarg = varchar, rightarg = varchar)",
            "drop operator = (varchar, varchar)",
        ],
    ),
    "defaults of domains": (
        [("insert into filled (y) values (0) returning x", [])],
        [f"alter domain d set default {n}" for n in (1, 2)],
    ),
    "checks of domains": (
        [("select 1::checked", [])],
        ["alter domain checked add constraint c check (mark())", "alter domain checked drop constraint c"],
    ),
    "privileges": (
        [("select side.g()", []), ("select secret()", []), ("select count(*) from e", [])],
        [
            f"{verb} {right} {word} guest"
            for right in ("usage on schema side", "execute on function secret", "select on e")
            for verb, word in (("grant", "to"), ("revoke", "from"))
        ],
    ),
    "policies and views": (
        [("select n from rows order by n", []), ("select x from w", [])],
        [
            *[f"alter policy p on rows using ({test})" for test in ("true", "n = secret()", "current_user = 'guest'")],
            *[f"create or replace view w as select {x} x" for x in (0, "secret()", "in_sql()")],
        ],
    ),
    "settings": ([("select date '01/02/2020'", [])], ["analyze t"]),
}
BORROWERS = [{"role": "member"}, {"role": "guest", "DateStyle": "ISO, DMY"}]


def first_difference(admin, server, seed, themes, steps):
    admin.execute(SCHEMA)
    rng = random.Random(seed)

    def query(conn):
        return conn.query(*statement)

    def piped(conn):
        with conn.pipeline() as pipeline:
            answers = [pipeline.query(*statement) for _ in range(2)]
        return answers[0].result()

    def borrow():
        with rng.choice([pool.connection, pool.transaction])(settings=settings) as conn:
            conn.execute("select 1")
            return rng.choice([query, piped, lambda conn: streamed(conn, *statement)])(conn)

    def afresh():
        with plain.transaction(settings=settings) as conn:
            return conn.query(*statement)

    with (
        pqpool.Pool.create(server, size=1, settings=PATH) as pool,
        pqpool.Pool.create(server, size=1, settings=PATH, statement_cache=0) as plain,
    ):
        for step in range(steps):
            statements, migrations = THEMES[rng.choice(themes)]
            for is_migrated in (False, True):
                for statement in rng.sample(statements, min(3, len(statements))):
                    settings = rng.choice([None, None, *BORROWERS])
                    expected = outcome(afresh)
                    for _ in range(rng.choice([1, 6, 6])):
                        found = outcome(borrow)
                        is_marked = pool.query_value("select current_setting('app.mark', true)", cache=False)
                        if found != expected or is_marked:
                            return step, statement, found, expected, is_marked
                if not is_migrated:
                    outcome(lambda migrations=migrations: admin.execute(rng.choice(migrations)))
    return None


@pytest.mark.parametrize("seed", range(4))
def test_random_migrations_never_show(admin, server, seed):
    assert first_difference(admin, server, seed, [*THEMES, "columns", "columns"], 60) is None


@pytest.mark.parametrize("theme", THEMES)
def test_nor_do_those_of_one_kind_in_quick_succession(admin, server, theme):
    assert first_difference(admin, server, 0, [theme], 25) is None


@pytest.mark.parametrize(
    ("theme", "sign"),
    [
        ("columns", "record_send"),
        ("tables", "pg_table_is_visible"),
        ("types", "to_regtype"),
        ("functions", "pg_proc"),
        ("labels", "pg_enum"),
        ("casts", "pg_cast"),
        ("operators", "pg_operator"),
        ("checks of domains", "pg_constraint"),
        ("privileges", "has_schema_privilege"),
        ("policies and views", "pg_depend"),
        ("settings", "current_setting"),
        ("functions that call functions", None),
        ("defaults of domains", None),
    ],
)
def test_they_do_show_without_any_one_check(admin, server, monkeypatch, theme, sign):
    """The check is the one whose SQL has that sign. With None, what is parsed afresh is kept instead."""

    def without_it(whole):
        return lambda *parts: whole(*[[check for check in part if sign not in check] or ["true"] for part in parts])

    # A connection that is replaced for a changed function would hide the gap.
    monkeypatch.setattr(survey, "survey_from", lambda *_: survey.Survey(False, False, None))
    if sign is None:
        monkeypatch.setattr(verdict, "_why_not_kept", lambda _: ())
    else:
        monkeypatch.setattr(guards, "guard", without_it(guards.guard))
        monkeypatch.setattr(guards, "rechecks", without_it(guards.rechecks))
    assert first_difference(admin, server, 0, [theme], 25) is not None
