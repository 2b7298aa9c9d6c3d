"""Each kind of statement that changes a session is put at each place in a body, and is never taken for plain."""

import random

import pytest

import pqpool

SCHEMA = """create table t (id int, note text); create type pair as (a int, b int);
    create function leave() returns int language plpgsql
        as $$ begin perform set_config('app.mark', '1', false); return 1; end $$;
    create function "Leave It"() returns int language sql stable as 'select leave()';
    create function leave(t) returns int return leave(); create view v as select leave() n;
    create domain checked as int check (leave() = 1); create function minus(int) returns int return leave();
    create operator ### (function = minus, rightarg = int);
    create function given(n int default leave()) returns int return n;
    create procedure proc() language sql as 'select 1'"""
EXPRESSIONS = [
    *("set_config('app.mark', '1', false)::int", "pg_try_advisory_lock(1)::int", "length(setseed(0)::text)"),
    *("leave()", "public . LEAVE /* */ ()", '"Leave It"()', "(select n from v)", "(select t.leave from t)"),
    *("1::checked", "cast(1 as checked)", "### 1", "given()", "length($q$--$q$) + leave()", "length('--') + leave()"),
    "(select n * 100. from v)::int",
    "length(query_to_xml('select leave()', true, true, '')::text)",
]
STATEMENTS = [
    *(
        "set app.mark = '1'",
        "set local role postgres",
        "reset all",
        "listen x",
        "create temp table x ()",
        "call proc()",
    ),
    *("prepare x as select 1", "execute 'select 1'", "notify x", "load 'plpgsql'"),
    *("open c for select 1", "discard sequences", "do 'begin null; end'", "copy t from '/dev/null'", "lock t"),
    *("explain analyze select 1 into note", "insert into t values (1)", "select 1 from t for update into n"),
    *("with d as (delete from t returning 1) select count(*) into n from d", "for r in execute 'select' loop end loop"),
    *(
        "return query execute 'select 1'",
        "declare k cursor for select 1; begin open k; end",
        "declare k checked; begin end",
    ),
]
# Each has a place for an expression.
EXPRESSION_PLACES = [
    *("n := {}", "n = {}", "p.a := {}", "numbers[{}] := 1", "numbers[1] = {}", "perform {}", "select {} into n"),
    *("select into n {}", "select 1, 2 into strict n, p.a where {} > 0", "perform from t where id = {}"),
    *("if {} > 0 then null; end if", "if false then null; elsif {} > 0 then null; end if", "assert {} > 0"),
    *("assert true, {}", "case {} when 1 then null; end case", "case when {} > 0 then null; end case"),
    *("case 1 when 2 then null; when 3, {} then null; end case", "while {} > 9 loop end loop"),
    *("loop exit when {} > 0; end loop", "<<l>> loop continue l when {} > 9; exit; end loop"),
    *("for i in {} .. 2 loop end loop", "for i in 1..{} loop end loop", "for i in reverse 2..1 by {} loop end loop"),
    *("for r in select {} loop end loop", "foreach n in array array[{}] loop end loop", "raise notice '%', {}"),
    *("raise exception using message = {}", "raise 'x' using hint = 'y', detail = {}", "return next {}"),
    *(
        "return query select {}",
        "declare k int := {}; begin end",
        "declare k constant int not null default {}; begin end",
    ),
    *("declare k int; j t.id%type = {}; begin end", "n := case when true then {} else 0 end"),
    "declare k int=-{} % 2; begin end",
    "if (case when true then {} end) > 0 then null; end if",
]
STATEMENT_PLACES = [
    *(
        "{}",
        "null; {}; null",
        "if true then {}; end if",
        "if false then null; else {}; end if",
        "loop {}; exit; end loop",
    ),
    *("if false then null; elsif true then {}; end if", "case 1 when 1 then {}; else null; end case"),
    *("case when false then null; else {}; end case", "while false loop {}; end loop", "begin {}; end"),
    *("for i in 1..2 loop {}; end loop", "for r in select 1 loop {}; end loop", "<<b>> declare z int; begin {}; end b"),
    *("begin null; exception when others then {}; end", "n := 1; /* ; /* nested */ */ {}", "n := 1; -- end;\n {}"),
    "begin null; exception when division_by_zero or sqlstate '22000' then null; when others then {}; end",
    *(
        "note := 'it''s; end'; {}",
        "note := $a$ $b$ ; $a$; {}",
        "get diagnostics n = row_count; {}",
        "return next 1; {}",
    ),
]
SQL_BODIES = [
    *("as $f$ select {} $f$", "as $f$ select 1; select {}; $f$", "as $f$ values ({}) $f$", "return {}"),
    *("begin atomic select {}; select 1; end", "begin atomic select case when true then {} end; end"),
]


@pytest.fixture
def is_plain(admin, server):
    def judge(statement=None, definition=None):
        definition = (
            definition
            or f"""returns setof int language plpgsql as $f$
            declare n int; note text; p pair; numbers int[]; r record; c refcursor; begin {statement}; end $f$"""
        )
        admin.execute(f"drop function if exists f; create function f() {definition}")
        return pool.diagnose("select * from f()").is_plain

    admin.execute(SCHEMA)
    with pqpool.Pool.create(server, size=1) as pool:
        yield judge


def test_each_place_is_understood_if_what_it_holds_is_harmless(is_plain):
    bodies = [place.format("abs(1)") for place in EXPRESSION_PLACES] + [it.format("n := 2") for it in STATEMENT_PLACES]
    assert [body for body in bodies if not is_plain(body)] == []
    assert all(is_plain(definition=f"returns int language sql {body.format('abs(1)')}") for body in SQL_BODIES)


def test_no_statement_that_changes_the_session_is_missed(is_plain):
    bodies = [place.format(statement) for place in STATEMENT_PLACES for statement in STATEMENTS]
    assert [body for body in bodies if is_plain(body)] == []


def test_nor_is_any_expression(is_plain):
    bodies = [place.format(f" {it} ") for place in EXPRESSION_PLACES for it in EXPRESSIONS]
    assert [body for body in bodies if is_plain(body)] == []
    in_sql = [f"returns int language sql {body.format(it)}" for body in SQL_BODIES for it in EXPRESSIONS]
    assert [definition for definition in in_sql if is_plain(definition=definition)] == []


@pytest.mark.parametrize("seed", range(2))
def test_however_deep_it_lies(is_plain, seed):
    rng = random.Random(seed)
    for _ in range(50):
        body = rng.choice(
            [rng.choice(STATEMENTS), rng.choice(EXPRESSION_PLACES).format(f" {rng.choice(EXPRESSIONS)} ")]
        )
        for place in rng.choices(STATEMENT_PLACES, k=4):
            body = place.format(f"{rng.choice(EXPRESSION_PLACES).format(' 1 ')}; {body}")
        assert not is_plain(body), body
