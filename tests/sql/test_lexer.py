"""The server is the judge of what the lexer finds."""

import random

import pytest

import pqpool
from pqpool import errors
from pqpool.driver import split_statements, statement_for

# Expressions that hold what looks like a placeholder or a statement's end, and is none.
DECOYS = [
    "'$9;'",
    "'it''s $9;'",
    r"E'\'; $9'",
    r"e'\\'",
    "'a'\n';$9'",
    "E'a'\n'\\'; $9'",
    "E'a' -- ; $9\n  '\\'; $9'",
    "$$; $9 '$$",
    "$a$ $b$; $9 $b$ $$ $a$",
    "$é1$;$9$é1$",
    "U&'\\0024;'",
    "B'1'",
    "x'1f'",
    "N';$9'",
    '(select 1 as "; $9 "" \'")',
    "(select 1 as a$9)",
    "(select 1 as a$b$)",
    "(select 1 as é$9)",
    "(select 1 as end)",
    "(select begin atomic from (values (1)) t (begin))",
    "case when true then 1 end",
    "1e1",
    "2/ /* ' */ 1",
    "3 - -1",
    "(array[1, 2])[1:1]",
    "date'2020-01-01'",
]
BLANKS = [" ", "\n", "\t", "\r\n", "\f", " -- ; $9 '\n", " --'\r", " /* ; $9 /* ' */ ; */ ", "/**/"]
OTHER_STATEMENTS = [
    "create or replace function pg_temp.f(int) returns bool begin atomic select $1 as end; select {} is null; end",
    "create or replace procedure pg_temp.p() begin atomic end",
    "create or replace rule r as on insert to t do (select {}; select 1)",
    "do $x$ begin null; end $x$",
]


def query(rng, placeholders):
    items = rng.choices(DECOYS, k=rng.randint(1, 4)) + [f"${n}::int" for n in range(1, placeholders + 1)]
    rng.shuffle(items)
    return "select" + ",".join(rng.choice(BLANKS) + item + rng.choice(["", *BLANKS]) for item in items)


def test_placeholders_are_those_that_the_server_finds(admin):
    rng = random.Random(1)
    for _ in range(600):
        sql = query(rng, rng.choice([0, 1, 2, 11]))
        admin.execute(f"prepare judged as {sql}\n; select")
        found = admin.query_value("select cardinality(parameter_types) from pg_prepared_statements where from_sql")
        admin.execute("deallocate judged")
        assert statement_for(sql).params == found, sql


def test_statements_end_where_the_server_ends_them(admin, table):
    rng = random.Random(2)
    admin.execute("set check_function_bodies = off")
    for _ in range(400):
        written = [
            query(rng, 0) if rng.random() < 0.7 else rng.choice(OTHER_STATEMENTS).format(f"({rng.choice(DECOYS)})")
            for _ in range(rng.randint(1, 4))
        ]
        script = "".join(sql + rng.choice([";", ";;", "; /* ; */ ;"]) + rng.choice(BLANKS) for sql in written)
        parts = split_statements(script)
        assert len(parts) == len(written), script
        for part, sql in zip(parts, written, strict=True):
            assert admin.query(part) == admin.query(sql)  # which take just one whole statement
        if len(parts) > 1:
            with pytest.raises(errors.SyntaxError, match="multiple commands"):
                admin.query(script)


@pytest.mark.parametrize(("conforming", "answer"), [("on", ("\\", 7)), ("off", ("', $1::int --",))])
def test_where_a_setting_decides_the_server_is_left_to_count(admin, conforming, answer):
    admin.execute(f"set standard_conforming_strings = {conforming}; set escape_string_warning = off")
    assert admin.query_one(r"select '\', $1::int --'", [7] if conforming == "on" else []) == answer


@pytest.mark.parametrize(
    ("sql", "shown"),
    [
        ("select 'secret', 12, $1, a1 /* secret */ from \"t 1\" -- secret", 'select ?, ?, $1, a1 from "t 1"'),
        ("select $a$secret$a$, E'secret\\'secret'", "select ?, ?"),
        ("select E'secret'\n'\\'secret', 1", "select ?, ?"),
        ("select 'secret\\', secret'", "select ?"),
        ("select 'secret", "select ?"),
    ],
)
def test_no_literal_is_shown(sql, shown):
    assert statement_for(sql).without_literals == shown


@pytest.mark.parametrize(("sql", "cause"), [(b"select 1", "must be a str"), ("select '\ud800'", "surrogate")])
def test_what_is_no_sql_text_is_refused(sql, cause):
    with pytest.raises(pqpool.ProgrammingError, match=cause):
        statement_for(sql)
