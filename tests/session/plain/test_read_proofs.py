"""No read that may run someone's code passes for plain, whenever that code comes."""

import pytest

import pqpool
from pqpool._catalog import guards
from tests.session.plain.support import MARK, ONE, PARTITIONS, SCHEMA, SETS, TRUE
from tests.support.helpers import backends, eventually, in_background, warm

PATH = {"search_path": "front,public"}
CHECKED = "create domain d as int"
ADD_CHECK = "alter domain d add check (mark())"
JSON_ORDER = (
    f"create function cmp(json, json) {ONE}; create function less(json, json) {TRUE};"
    + "".join(f"create operator {op} (function = less, leftarg = json, rightarg = json);" for op in ("<<<", "==="))
    + "create operator class o default for type json using btree as operator 1 <<<, operator 3 ===, function 1 cmp"
)


def operator(name, right):
    return (
        f"create function op(text, {right}) {TRUE};"
        f" create operator {name} (function = op, leftarg = text, rightarg = {right})"
    )


# What there is at first; a statement; and what makes it run someone's code. Without that last, it does from the start.
TRICKS = {
    "a volatile built-in": ("", "select set_config('app.mark', 'left', false)", ""),
    "a function that claims to be immutable": ("", "select mark()", ""),
    "a qualified function": (
        f"create schema far; grant usage on schema far to member; create function far.f() {TRUE}",
        "select far.f()",
        "",
    ),
    "a function named like a keyword": (f"create function over() {TRUE}", "select over()", ""),
    "a function in a slice": (f"create function f() {ONE}", "select (array[1])[1:f()]", ""),
    "an attribute": (f"create function f(t) {TRUE}", "select true is distinct from t.f from t", ""),
    "a built-in as an attribute": (
        "",
        "select ($$select to_tsvector(set_config('app.mark', 'left', false))$$::text).ts_stat",
        "",
    ),
    "a column that becomes an attribute": (
        "",
        "select t.name from t",
        f"alter table t drop name; create function name(t) {TRUE}",
    ),
    "an overload": (
        "",
        "select abs(name::varchar::int2), lower(name::varchar) from (select '1' as name) s",
        f"create function lower(varchar) {TRUE}",
    ),
    "an aggregate": (
        "",
        "select max(name::varchar) from t",
        f"create function step(bool, varchar) {TRUE}; create aggregate max(varchar) (sfunc = step, stype = bool)",
    ),
    "an alias of a built-in": (
        "create function f(text, text, bool) returns text language internal immutable as 'set_config_by_name'",
        "select f('app.mark', 'left', false)",
        "",
    ),
    "an extension's function that is replaced": (
        "create extension fuzzystrmatch",
        "select difference('a', name) from t",
        f"create or replace function difference(text, text) {ONE}",
    ),
    "an extension's function that runs a query": (
        "create extension tablefunc",
        "select * from crosstab2($$select 'a'::text, 'b'::text, mark()::text$$)",
        "",
    ),
    "an operator": ("", "select name = 'a'::varchar from t", operator("=", "varchar")),
    "an operator behind IN": ("", "select name in ('a'::varchar) from t", operator("=", "varchar")),
    "an operator behind LIKE": ("", "select name like 'a'::varchar from t", operator("~~", "varchar")),
    "an operator before a sign": (operator("<*", "int"), "select name<*-1 from t", ""),
    "an operator class": (JSON_ORDER, "select to_json(id) j from t order by j", ""),
    "a function behind a keyword": (
        f"create function pg_catalog.btrim(int) {TRUE}",
        "select trim(id) from t",
        "",
    ),
    "a cast": (
        "create type mood as enum ('a'); create table m as select 'a'::mood x",
        "select x::text from m",
        f"create function f(mood) returns text {MARK.format(1)}; create cast (mood as text) with function f",
    ),
    "a cast to JSON": (
        "create type mood as enum ('a'); create table m as select 'a'::mood x",
        "select to_json(x) from m",
        f"create function f(mood) returns json {MARK.format(1)}; create cast (mood as json) with function f",
    ),
    "a cast behind ||": (
        "create type mood as enum ('a'); create table m as select 'a'::mood x",
        "select x || ''::text from m where $1::int > 0",
        f"create function f(mood) returns text {MARK.format(1)}; create cast (mood as text) with function f",
    ),
    "a cast of a row": (
        "",
        "select t::text from t",
        f"create function f(t) returns text {MARK.format(1)}; create cast (t as text) with function f",
    ),
    "a view behind a number": ("create view v as select mark()", "select *, 100. from v", ""),
    "a set of a domain": (CHECKED, "select id::setof d from t", ADD_CHECK),
    "a domain": (CHECKED, "select id::d from t", ADD_CHECK),
    "a domain's built-in": (
        CHECKED,
        "select 1::d",
        "alter domain d add check (set_config('app.mark', 'left', false) > '')",
    ),
    "a domain in a domain's check": (
        f"{CHECKED}; create domain e as int check (value::d > 0)",
        "select 1::e",
        ADD_CHECK,
    ),
    "a domain as an attribute": (CHECKED, "select (id).d from t", ADD_CHECK),
    "a domain that is inferred": (
        f"{CHECKED}; create table u as select 1::d x",
        "select lag(x, 1, $1) over () from u",
        ADD_CHECK,
    ),
    "a domain in a composite": (f"{CHECKED}; create type c as (x d)", "select row(id)::c from t", ADD_CHECK),
    "a domain in a record from JSON": (
        f"{CHECKED}; {ADD_CHECK}",
        """select * from json_to_record('{"a": 1}') as r (a d)""",
        "",
    ),
    "a domain's input function": (
        f"{CHECKED}; {ADD_CHECK}",
        "select array_in('{1}', 'd'::text::regtype, -1) is null",
        "",
    ),
    "a range's distance": (
        f"create function f(int, int) returns float8 {MARK.format(1)};"
        "create type r as range (subtype = int, subtype_diff = f);"
        "create table u as select r(n, 2 * n) x from generate_series(1, 9) n; analyze u",
        "select count(*) from u where x @> r(4, 5)",
        "",
    ),
    "a view": ("", "select * from t", "create view front.t as select mark(); grant select on front.t to member"),
    "a view in a table's place": (
        "",
        "select id from t",
        "drop table t; create view t as select mark() id; grant select on t to member",
    ),
    "a policy": (
        "",
        "select id from t",
        "alter table t enable row level security; create policy p on t using (mark())",
    ),
    "an index": ("", "select id from t where id > 0", "create index on t (id) where mark()"),
    "statistics": (
        "",
        "select id from t where id > 0",
        "create statistics s on (mark() or id > 0), id from t; analyze t",
    ),
    "a child": ("", "select id from t", "create table child () inherits (t); create index on child (id) where mark()"),
    "a built-in in a view": (
        "create view v as select 'a'::text x",
        "select x from v",
        f"create or replace view v as select {SETS} x",
    ),
    "a built-in in a view of a view": (
        "create view v as select 'a'::text x; create view w as table v",
        "select x from w",
        f"create or replace view v as select {SETS} x",
    ),
    "a built-in in a view's subquery": (
        "create view v as select id from t",
        "select id from v",
        f"create or replace view v as select id from t where exists(select from t where name < {SETS})",
    ),
    "an aggregate in a view": (
        f"create function step(bool, int) {TRUE}; create aggregate every(int) (sfunc = step, stype = bool);"
        "create view v as select bool_and(id > 0) x from t",
        "select x from v",
        "create or replace view v as select every(id) x from t",
    ),
    "an operator in a view": (
        f"{operator('<*', 'int')}; create view v as select true x",
        "select x from v",
        "create or replace view v as select name <* 1 x from t",
    ),
    "a domain in a view": (f"{CHECKED}; create view v as select id::d from t", "select * from v", ADD_CHECK),
    "an extension's function in a view, that is replaced": (
        "create extension fuzzystrmatch; create view v as select difference('a', name) from t",
        "select * from v",
        f"create or replace function difference(text, text) {ONE}",
    ),
    "an extension's function that is replaced by one in SQL": (
        "create extension fuzzystrmatch",
        "select soundex(name) from t",
        f"create or replace function soundex(text) returns text immutable return {SETS}",
    ),
    "a built-in in a policy": (
        "alter table t enable row level security; create policy p on t using (true)",
        "select id from t",
        f"alter policy p on t using (name < {SETS})",
    ),
    "a view in a policy": (
        "create view v as select 'z'::text x; alter table t enable row level security;"
        "create policy p on t using (name < (table v))",
        "select id from t",
        f"create or replace view v as select {SETS} x",
    ),
    "a policy behind a view": (
        "create view v as table t; alter view v owner to member; alter table t enable row level security;"
        "create policy p on t using (true)",
        "select id from v",
        f"alter policy p on t using (name < {SETS})",
    ),
    "an index behind a view": (
        "create view v as table t",
        "select id from v where id > 0",
        "create index on t (id) where mark()",
    ),
    "an index whose function has only constants": (
        f"create function f(int, int) {TRUE}",
        "select id from t where id > 0",
        "create index on t ((f(1, 2) or f(id, id)))",
    ),
    "a partition's index": (PARTITIONS, "select id from p where id > 0", "create index on leaf (id) where mark()"),
    "a new partition of a partition": (
        PARTITIONS,
        "select id from p where id > 0",
        "create table other partition of middle default; create index on other (id) where mark()",
    ),
    "a write in WITH": (
        f"create function f() returns trigger {MARK.format('null')}; grant all on t to member;"
        "create trigger f after delete on t execute function f()",
        "with gone as (delete from t) select 1",
        "",
    ),
}


@pytest.mark.parametrize("when", ["at first", "once warm"])
@pytest.mark.parametrize("trick", TRICKS)
def test_no_select_that_runs_someones_code_passes_for_plain(admin, server, cleanup, trick, when):
    schema, sql, change = TRICKS[trick]
    params = ["1"] * sql.count("$1")
    admin.execute(f"{SCHEMA}; alter default privileges grant select on tables to member; {schema}")
    cleanup.callback(admin.execute, "drop function if exists pg_catalog.btrim(int)")
    member = pqpool.Conninfo.parse(server).replace(user="member")
    pool = cleanup.enter_context(pqpool.Pool.create(member, size=1, settings=PATH))
    left = "select current_setting('app.mark', true) = 'left'"

    def in_a_transaction():
        with pool.transaction(isolation="repeatable read") as conn:
            conn.query("select 1")
            conn.query(sql, params)

    def never_shows():
        for run in [lambda: pool.query(sql, params), in_a_transaction] * 4:
            run()
            assert not pool.query_value(left, cache=False)

    if when == "once warm":
        never_shows()
    admin.execute(change)
    never_shows()
    admin.execute("analyze")
    never_shows()
    with pqpool.connect(member, settings=PATH) as plain:
        plain.query(sql, params)
        assert plain.query_value(left), "the trick must work"


def test_the_proof_is_what_stops_them(admin, server, monkeypatch):
    monkeypatch.setattr(guards, "guard", lambda checks, proof, whole=guards.guard: whole(checks, []))
    monkeypatch.setattr(guards, "rechecks", lambda checks, proof, whole=guards.rechecks: whole(checks, ["true"]))
    admin.execute(SCHEMA)
    with pqpool.Pool.create(server, size=1) as pool:
        warm(pool, "select id from t")
        admin.execute("create index on t (id) where mark()")
        pool.query("select id from t")
        assert pool.query_value("select current_setting('app.mark')") == "left"


@pytest.mark.parametrize("other", ["is older", "was asked by another role"])
def test_facts_that_disagree_prove_nothing(admin, pool, other):
    def overload():
        admin.execute(f"create schema postgres; create function postgres.lower(varchar) {TRUE}")

    admin.execute(f"{SCHEMA}; create table u as select 'a'::varchar x; grant select on u to member")
    if other == "is older":
        warm(pool, "select lower(x) from u")
        overload()
        admin.execute("alter table u rename to old; create table n (x varchar, y bool default lower(''::varchar))")
        admin.execute("insert into n values ('a')")
    else:
        overload()
        admin.execute("create table n as table u")
        warm(pool, "table u")
        for _ in range(3):
            pool.query("select lower(x) from u", settings={"role": "member"})
    for _ in range(10):
        assert pool.query_value("select lower(x) from n") is True
        assert not pool.query_value("select current_setting('app.mark', true)", cache=False)


def test_a_change_after_a_transactions_snapshot_is_not_missed(admin, server):
    admin.execute(SCHEMA)
    sql = "select name = 'a'::varchar from t"
    with pqpool.Pool.create(server, size=1) as pool:
        warm(pool, sql)
        with pool.transaction(isolation="repeatable read") as conn:
            conn.query("select 1")
            admin.execute(operator("=", "varchar"))
            assert conn.query(sql) == [(True,), (True,)]
        for _ in range(2):
            assert not pool.query_value("select current_setting('app.mark', true)", cache=False)
            pool.query(sql)


def test_a_policy_that_comes_while_the_statement_waits_for_its_lock(admin, server):
    admin.execute(SCHEMA)
    with pqpool.Pool.create(pqpool.Conninfo.parse(server).replace(user="member"), size=1) as pool:
        warm(pool, "select id from t")
        with pqpool.connect(server) as migration, migration.transaction():
            migration.execute(TRICKS["a policy"][2])
            read = in_background(pool.query, "select id from t")
            eventually(lambda: backends(admin, "wait_event_type = 'Lock'"))
        assert len(read.result()) == 2
        assert pool.query_value("select current_setting('app.mark')") == ""


@pytest.mark.parametrize(
    ("schema", "reason"),
    [
        (
            "create foreign data wrapper nowhere; create server far foreign data wrapper nowhere;"
            " create foreign table f partition of middle default server far",
            "f is a foreign table",
        ),
        (
            "do $$ begin for n in 2..502 loop"
            " execute format('create table p%s partition of middle for values in (%1$s)', n); end loop; end $$",
            "p reaches a table with over 500 partitions, too many to check",
        ),
    ],
)
def test_partitions_that_cannot_be_checked_are_not_plain(admin, pool, cleanup, schema, reason):
    admin.execute(f"{PARTITIONS}; {schema}")
    cleanup.callback(admin.execute, "drop foreign data wrapper if exists nowhere cascade")
    assert pool.diagnose("select id from p where id = $1") == pqpool.Diagnosis(True, False, [reason])
