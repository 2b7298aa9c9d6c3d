"""A parameter follows its target's type through a migration."""

import pytest

from pqpool import errors
from tests.session.guard.migrations import EQUALS, RETURNS
from tests.session.guard.ways import WAYS, streamed
from tests.support.helpers import warm


@pytest.mark.parametrize("run", [lambda conn, *statement: conn.query(*statement), streamed])
@pytest.mark.parametrize("warmed_with", [None, []])
def test_a_value_finds_its_target_under_an_old_snapshot(admin, pool, run, warmed_with):
    admin.execute("create table t (x jsonb)")
    sql = "insert into t values ($1) returning x"
    warm(pool, sql, [warmed_with])
    with pool.transaction(isolation="repeatable read") as conn:
        conn.execute("select 1")
        assert run(conn, sql, [[1, 2]]) == [([1, 2],)]


@pytest.mark.parametrize(
    ("kind", "before", "migration", "after"),
    [
        ("kv", (1,), "alter type kv add attribute v int", (1, 2)),
        ("int[]", [1], "alter table t alter x type jsonb using null", [1, [2]]),
        ("jsonb", 5, "alter table t alter x type int using null", 5),
    ],
)
@pytest.mark.parametrize("way", WAYS)
def test_a_value_that_fits_only_the_migrated_type(admin, pool, kind, before, migration, after, way):
    admin.execute(f"create type kv as (k int); create table t (x {kind}); create table log (n int)")
    sql = "insert into t values ($1) returning x"
    warm(pool, sql, [before])
    assert way(pool, lambda: admin.execute(migration), sql, [after]) == [(after,)]


TAKES_A_NUMBER = "create function f(int, {0}) " + RETURNS("bool", "true") + ";" + EQUALS.format("{0}")
TAKES_A_SMALLER = f"drop function f cascade; {TAKES_A_NUMBER.format('smallint')}"


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("sql", "migration"),
    [
        ("insert into t values ($1)", "alter table t alter x type jsonb using null"),
        ("; insert into t values ($1)", "alter table t alter x type jsonb using null"),
        ("insert into t values ($1) returning 1", "alter table t alter x type jsonb using null"),
        ("insert into t select 5 where 1 === $1", TAKES_A_SMALLER),
        ("insert into t select 5 where 1 === $1 returning 1", TAKES_A_SMALLER),
    ],
)
def test_a_number_whose_own_type_fits_no_longer(admin, pool, sql, migration, way):
    admin.execute(f"create table t (x int); create table log (n int); {TAKES_A_NUMBER.format('int')}")
    warm(pool, sql, [5])
    way(pool, lambda: admin.execute(f"truncate t; {migration}"), sql, [5])
    assert admin.query("table t") == [(5,)]


@pytest.mark.parametrize("returning", ["", "returning 1"])
def test_such_a_number_is_retyped_within_a_transaction_that_holds_the_locks(admin, pool, returning):
    admin.execute(f"create table t (x int); {TAKES_A_NUMBER.format('int')}")
    sql = f"insert into t select 5 where 1 === $1 {returning}"
    warm(pool, sql, [5])
    with pool.transaction() as conn:
        warm(conn, sql, [5])
        admin.execute(TAKES_A_SMALLER)
        conn.execute(sql, [5])
    assert len(admin.query("table t")) == 11


def test_such_a_number_is_retyped_without_a_guard_too(admin, pool):
    def insert(conn):
        conn.execute("select 1")
        return conn.query("insert into t values ($1) returning x", [5], cache=False)

    admin.execute("create table t (x int)")
    assert pool.transact(insert) == [(5,)]
    admin.execute("alter table t alter x type jsonb using null")
    assert pool.transact(insert) == [(5,)]


def test_a_type_error_in_a_run_is_not_taken_for_staleness(admin, pool):
    admin.execute("create sequence s")
    sql = "select case when nextval('s') > $1 then array[to_json(random())] = array['1'::json] end"
    warm(pool, sql, [1000])
    before = admin.query_value("select last_value from s")
    with pytest.raises(errors.UndefinedFunction):
        pool.query(sql, [0])
    assert admin.query_value("select last_value from s") == before + 1
