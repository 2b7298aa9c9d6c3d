import pytest

import pqpool
from pqpool import _adapting, driver, errors
from tests.support.helpers import prepared, warm

SCHEMA = """create table t (id serial primary key, note text); create view v as table t; create sequence runs;
    create function report() returns setof int language plpgsql as $$
        begin perform nextval('runs'); execute 'select ' || 1; end $$;
    create function one() returns int return 1; create view w as select one(), random();
    create function count_run() returns int language plpgsql as $$ begin return nextval('runs'); end $$;
    create function today() returns date immutable return current_date;
    create function audit() returns trigger language plpgsql as 'begin insert into lines values (1); return new; end';
    create trigger audited before update on t for each row execute function audit();
    create table lines (t_id int references t on delete cascade);
    create schema tenant; create view tenant.t as select report() id"""


@pytest.mark.parametrize(
    ("sql", "is_cached", "is_plain", "reasons"),
    [
        ("select * from v where id = $1", True, True, []),
        ("insert into t (note) values ($note)", True, True, []),
        ("select 1", True, True, []),
        ("select one(), count_run()", True, True, []),
        ("select * from report()", True, False, ["report() has a statement that is not understood: execute ? || ?"]),
        ("table w", True, False, ["random(), which w uses, is a volatile function, which could change the session"]),
        (
            "update t set id = id",
            True,
            False,
            [
                "audit(), which the trigger audited runs, has a statement that writes or locks:"
                " insert into lines values(?)"
            ],
        ),
        (
            "select today()",
            False,
            True,
            [
                "today() is IMMUTABLE, but has a type whose casts or operators may depend on a setting, and a kept plan"
                " would hold on to it"
            ],
        ),
        ("delete from t", True, False, ["the foreign key lines_t_id_fkey carries a change to t into another table"]),
        (
            "delete from v",
            False,
            False,
            ["a write to v goes through a view, a rule, or a DELETE policy with a subquery"],
        ),
        ("select 'now'::date", False, True, ["a literal in it may be a time such as 'now', which the parse evaluates"]),
        ("vacuum", False, False, ["it is not a single SELECT, INSERT, UPDATE, DELETE or MERGE"]),
    ],
)
def test_it_names_what_stands_in_the_way_and_runs_nothing(admin, pool, sql, is_cached, is_plain, reasons):
    admin.execute(SCHEMA)
    found = pool.diagnose(sql)
    assert (found.is_cached, found.is_plain, sorted(found.reasons)) == (is_cached, is_plain, reasons)
    assert admin.query_one("select nextval('runs'), nextval('t_id_seq')") == (1, 1)
    warm(pool, sql, {"note": "a"} if "$note" in sql else [1] * sql.count("$1"))
    assert len(prepared(pool)) == is_cached


def test_it_judges_under_the_settings_and_the_schema_of_the_moment(admin, pool):
    admin.execute(SCHEMA)
    sql = "select id from t"
    warm(pool, sql)
    assert "report(), which t uses," in pool.diagnose(sql, {"search_path": "tenant"}).reasons[0]
    assert pool.diagnose(sql, {"app.tenant": "a", "role": "postgres"}) == pqpool.Diagnosis(True, True, [])
    found = pool.diagnose(sql, settings={"enable_seqscan": False})
    assert (found.is_cached, found.is_plain, len(found.reasons)) == (False, False, 2)
    admin.execute("create policy p on t using (random() < 1)")
    assert not pool.diagnose(sql).is_plain


def test_it_names_a_cache_that_is_off(make_pool):
    found = make_pool(statement_cache=0).diagnose("select 1")
    assert (found.is_cached, found.is_plain, "statement_cache=0" in found.reasons[0]) == (False, False, True)


@pytest.mark.parametrize(
    ("sql", "error"),
    [
        ("select * from nosuch where id = $1", errors.UndefinedTable),
        ("select nosuch($1)", errors.UndefinedFunction),
        ("select from from", errors.SyntaxError),
    ],
)
def test_a_statement_that_cannot_be_parsed_raises(pool, sql, error):
    with pytest.raises(error):
        pool.diagnose(sql)
    assert pool.diagnose("select $1 + $2, $3 is null").is_plain


def test_adapters_can_ask_whether_it_is_plain(admin, server):
    admin.execute(SCHEMA)
    with pqpool.connect(server) as conn:
        found = [
            driver.run(_adapting.ask_if_plain(conn, it)) for it in ("table v", "table w", "delete from lines", "vacuum")
        ]
    assert found == [True, False, True, False]
