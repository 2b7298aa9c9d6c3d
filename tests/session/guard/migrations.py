"""Migrations that change what a statement means, and the answer that it must give after each."""

import datetime as dt
import re

AT = dt.datetime(2020, 6, 1, 12, tzinfo=dt.timezone.utc)
PATH = {"search_path": "front,public"}
# A statement that reaches a function in SQL is parsed afresh, and would test no guard.
RETURNS = "returns {} language plpgsql stable as $$ begin return {}; end $$".format
ONE, TWO, FALSE, CAST = RETURNS("int", 1), RETURNS("int", 2), RETURNS("bool", "false"), RETURNS("text", "'cast'")
PASS_ON = "returns trigger language plpgsql as 'begin return new; end'"
INSTEAD = "create trigger instead instead of insert on v for each row execute function f()"
EQUALS = "create operator === (function = f, leftarg = int, rightarg = {})"
MOOD = "create type mood as enum ('a')"
MOOD_CAST = f"create function f(mood) {CAST}; create cast (mood as text) with function f"
JSON_ORDER = (
    "create function {0}(json, json) returns int return {1} * ($1::text::int - $2::text::int);"
    " create operator class {0} default for type json using btree as operator 1 <<<, operator 3 ===, function 1 {0}"
)
# The schema; a statement and its parameters; a migration; the statement's first value after it.
MIGRATIONS = {
    "a table hides another": (
        "create table t as select 1 x",
        "select x from t",
        [],
        "create table front.t as select 2 x",
        2,
    ),
    "it does so from DO": (
        "create table t as select 1 x",
        "update t set x = x returning x",
        [],
        "do $$ begin create table front.t as select 2 x; end $$",
        2,
    ),
    "a function hides another": (f"create function f() {ONE}", "select f()", [], f"create function front.f() {TWO}", 2),
    "a function fits better": (
        f"create function f(numeric) {ONE}",
        "select f($1)",
        [1],
        f"create function f(int) {TWO}",
        2,
    ),
    "a function fits better than a built-in": (
        "select",
        "select length($1::varchar)",
        ["a"],
        f"create function length(varchar) {TWO}",
        2,
    ),
    "a function is called as an attribute": (
        f"create table t as select 1 x; create function f(t) {ONE}",
        "select t.f from t",
        [],
        f"create function front.f(t) {TWO}",
        2,
    ),
    "an operator fits better": (
        f"create function f(int, real) {ONE}; {EQUALS.format('real')}",
        "select 1 === $1",
        ["1"],
        f"create function f(int, text) {TWO}; {EQUALS.format('text')}",
        2,
    ),
    "an operator of an inert statement fits better": (
        "create operator === (function = pg_catalog.int48ne, leftarg = int, rightarg = int8)",
        "select 1 === $1",
        ["01"],
        "create operator === (function = pg_catalog.int4eq, leftarg = int, rightarg = int)",
        True,
    ),
    "an operator fits better than a built-in": (
        "create table t as select 'a'::varchar x",
        "select count(*) from t where x = $1",
        ["a"],
        f"create function f(varchar, varchar) {FALSE};"
        " create operator = (function = f, leftarg = varchar, rightarg = varchar)",
        0,
    ),
    "an operator behind IN fits better, for a write": (
        "create table t as select 'a'::varchar x",
        "with gone as (delete from t where x in ($1) and false is null) select x in ($1) from t",
        ["a"],
        f"create function f(varchar, varchar) {FALSE};"
        " create operator = (function = f, leftarg = varchar, rightarg = varchar)",
        False,
    ),
    "tables swap their names": (
        "create table t as select 7 x; create table u as select '7'::text x",
        "select count(*) from t where x = $1",
        ["007"],
        "alter table t rename to old; alter table u rename to t",
        0,
    ),
    "an operator class is made again": (
        "create function less(json, json) returns bool return true;"
        + "".join(f"create operator {op} (function = less, leftarg = json, rightarg = json);" for op in ("<<<", "==="))
        + JSON_ORDER.format("up", 1),
        "select to_json(n) j from generate_series(1, 2) n order by j",
        [],
        "drop operator family up using btree;" + JSON_ORDER.format("down", -1),
        2,
    ),
    "a cast is made": (MOOD, "select $1::mood::text", ["a"], MOOD_CAST, "cast"),
    "a cast is made beside an extension's": (
        f"create extension citext; {MOOD}",
        "select $1::mood::text",
        ["a"],
        MOOD_CAST,
        "cast",
    ),
    "a cast is dropped": (f"{MOOD}; {MOOD_CAST}", "select $1::mood::text", ["a"], "drop cast (mood as text)", "a"),
    "a cast takes over an assignment": (
        "create table t (x text)",
        "insert into t values ($1) returning x",
        [1.5],
        f"create function f(float8) {CAST}; create cast (float8 as text) with function f as assignment",
        "cast",
    ),
    "a cast between built-in types is made": (
        "select",
        "select $1::int::text",
        [1],
        f"create function f(int) {CAST}; create cast (int as text) with function f",
        "cast",
    ),
    "a cast between arrays is made": (
        "select",
        "select $1::int[]::int8[]",
        [[1]],
        f"create function f(int[]) {RETURNS('int8[]', 'array[9]')}; create cast (int[] as int8[]) with function f",
        [9],
    ),
    "a collation hides another": (
        'create collation own from "C"',
        "select collation for ($1::text collate own)",
        ["a"],
        'create collation front.own from "C"',
        "own",  # the hidden one would be shown with its schema
    ),
    "a collation is made again": (
        'create collation own from "C"',
        "select upper($1::text collate public.own)",
        ["a"],
        'drop collation own; create collation own from "POSIX"',
        "A",
    ),
    "a text search configuration hides another": (
        "create text search configuration own (copy = english)",
        "select to_tsvector('own', $1)::text",
        ["cats"],
        "create text search configuration front.own (copy = simple)",
        "'cats':1",
    ),
    "a text search configuration is mapped otherwise": (
        "create text search configuration own (copy = english)",
        "select to_tsvector('own', 'cats')::text",
        [],
        "alter text search configuration own alter mapping for asciiword with simple",
        "'cats':1",
    ),
    "the configuration is behind views": (
        "create text search configuration own (copy = english);"
        " create view v as select to_tsvector('own', 'cats')::text; create view w as table v",
        "select * from w",
        [],
        "alter text search configuration own alter mapping for asciiword with simple",
        "'cats':1",
    ),
    "its dictionary is altered": (
        "create text search dictionary words (template = simple); create text search configuration own (copy = simple);"
        " alter text search configuration own alter mapping for asciiword with words",
        "select length(to_tsvector('own', 'the cats'))",
        [],
        "alter text search dictionary words (stopwords = english)",
        1,
    ),
    "a function is called in a slice": (
        f"create function f() {ONE}",
        "select cardinality((array[1, 2])[1:f()])",
        [],
        f"create function front.f() {TWO}",
        2,
    ),
    "a function is named like a keyword": (
        f"create function filter() {ONE}",
        "select filter()",
        [],
        f"create function front.filter() {TWO}",
        2,
    ),
    "a function takes another type": (
        f"create function f(int) {RETURNS('text', '$1::text')}",
        "select f($1)",
        ["007"],
        f"drop function f; create function f(text) {RETURNS('text', '$1')}",
        "007",
    ),
    "a sequence hides another": (
        "create sequence s",
        "select nextval('s')",
        [],
        "create sequence front.s start 100",
        100,
    ),
    "a type hides another": (
        "create domain d as int",
        "select $1::d::text",
        ["007"],
        "create domain front.d as text",
        "007",
    ),
    "a column changes its type": (
        "create table t (x int)",
        "insert into t values ($1) returning x::text",
        ["007"],
        "alter table t alter x type text",
        "007",
    ),
    "a column gains a time zone": (
        "create table t (x timestamp)",
        "insert into t values ($1) returning extract(epoch from x)::int",
        ["2020-06-01 14:00+02"],
        "alter table t alter x type timestamptz",
        int(AT.timestamp()),
    ),
    "a column compares otherwise": (
        "create extension citext; create table t as select 'Ada' x",
        "select count(*) from t where x = $1",
        ["ada"],
        "alter table t alter x type citext",
        1,
    ),
    "a column of a view changes": (
        "create view v as select 7 x",
        "select count(*) from v where x = $1",
        ["007"],
        "drop view v; create view v as select '7'::text x",
        0,
    ),
    "a column named like a keyword comes before FROM": (
        "create table t as select 1 as key, date '2020-01-01' v",
        "select count(*) from (select key from t where v < $1) s",
        ["2020-01-01 12:00"],
        "alter table t alter v type timestamp",
        1,
    ),
    "columns change places": (
        "create table t (a date, b timestamp)",
        "insert into t values ($1, $2) returning b::text",
        ["2020-01-01 12:00"] * 2,
        "alter table t drop a; alter table t add a date",
        "2020-01-01 12:00:00",
    ),
    "a type is made again under a cast to its array": (
        "create type mood as enum ('a')",
        "select cardinality(cast($1 as mood array))",
        ["{a}"],
        "drop type mood; create type mood as enum ('b', 'a')",
        1,
    ),
    "a table that may not be deleted from changes": (
        "create table t (x int); create rule keep as on delete to t do instead nothing",
        "insert into t values ($1) returning x::text",
        ["007"],
        "alter table t alter x type text",
        "007",
    ),
    "a view that is written through a trigger changes": (
        f"create view v as select 7 x; create function f() {PASS_ON}; {INSTEAD}",
        "insert into v values ($1) returning x::text",
        ["007"],
        f"drop view v; create view v as select '7'::text x; {INSTEAD}",
        "007",
    ),
    "a column is added": (
        "create table t as select 1 x",
        "select *, 0 from t",
        [],
        "alter table t add y int",
        1,
    ),
    "a list's target changes": (
        "create table t (x int[])",
        "insert into t values ($1) returning x::text",
        [[]],
        "alter table t alter x type jsonb using null",
        "[]",
    ),
    "a composite gains a field": (
        "create type kv as (k int); create table t as select row(1)::kv x",
        "select to_json(s)::text from (select (x).* from t) s",
        [],
        "alter type kv add attribute v int",
        '{"k":1,"v":null}',
    ),
    "a composite's field is renamed": (
        "create type kv as (k int); create table t as select row(1)::kv x",
        "select x from t",
        [],
        "alter type kv rename attribute k to key",
        "Row(key=1)",
    ),
    "a label is renamed and reused": (
        "create type mood as enum ('a', 'b'); create table t as values (1, 'a'::mood), (2, 'b')",
        "select column1 from t where column2 = 'a'",
        [],
        "alter type mood rename value 'a' to 'old'; alter type mood rename value 'b' to 'a'",
        2,
    ),
}


# No check covers these, so they are parsed afresh.
AFRESH = {
    "a collation hides another",
    "a collation is made again",
    "a text search configuration hides another",
    "a text search configuration is mapped otherwise",
    "the configuration is behind views",
    "its dictionary is altered",
    "a table that may not be deleted from changes",
    "a view that is written through a trigger changes",
}
# These change which table a name means, or its columns, and so must be seen even in the middle of a transaction.
OF_TABLES = {change for change, case in MIGRATIONS.items() if re.search(r"(table|view) (front.)?[tv]\b", case[3])}
