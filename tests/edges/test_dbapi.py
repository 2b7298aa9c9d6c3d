import pytest

import pqpool
from pqpool import dbapi


def test_cursors_follow_pep_249(server):
    with dbapi.connect(server) as conn, conn.cursor() as cursor:
        cursor.execute("select n, 'a' s from generate_series(1, $1) n", [5])
        assert [column[:2] for column in cursor.description] == [("n", dbapi.NUMBER), ("s", dbapi.STRING)]
        assert cursor.description[0][1] != dbapi.STRING
        assert (cursor.rowcount, cursor.fetchone(), cursor.fetchmany(2), cursor.fetchmany()) == (
            5,
            (1, "a"),
            [(2, "a"), (3, "a")],
            [(4, "a")],
        )
        assert (list(cursor), cursor.fetchall(), cursor.fetchone()) == ([(5, "a")], [], None)
        cursor.execute("create table t (id int)")
        with pytest.raises(dbapi.ProgrammingError, match="no rows"):
            cursor.fetchall()
    with pytest.raises(dbapi.InterfaceError):
        cursor.execute("select 1")
    assert conn.closed


def test_work_is_stored_only_by_commit_and_a_borrowed_connection_goes_back(server, table, caplog):
    with pqpool.Pool.create(server, size=1) as pool:
        conn = dbapi.Connection(pool.acquire())
        for number, end in enumerate([conn.commit, conn.rollback, conn.close]):
            conn.cursor().executemany("insert into t values ($1)", [[number]])
            end()
        assert (pool.query("select id from t", wait=0), pool.stats().replaced, caplog.text) == ([(0,)], 0, "")


def test_a_server_side_cursor_ends_with_its_transaction(server):
    with dbapi.connect(server) as conn:
        cursor = conn.cursor(server_side=True).execute("select generate_series(1, 1e12::int8)")
        assert (cursor.fetchmany(2), conn.cursor().execute("select 0").fetchall(), cursor.fetchone()) == (
            [(1,), (2,)],
            [(0,)],
            (3,),
        )
        conn.commit()
        with pytest.raises(dbapi.InterfaceError, match="ended with its transaction"):
            cursor.fetchone()


def test_no_write_is_dropped_by_a_late_autocommit_or_a_late_commit(server):
    conn = dbapi.connect(server)
    conn.cursor().execute("select 1")
    with pytest.raises(dbapi.InterfaceError, match="inside a transaction"):
        conn.autocommit = True
    conn.close()
    with pytest.raises(dbapi.InterfaceError, match="closed"):
        conn.commit()
    for call in (conn.cursor, conn.rollback):
        with pytest.raises(conn.InterfaceError, match="closed"):
            call()


def test_parameters_may_be_named_and_executemany_gives_what_it_returns(server, table):
    with dbapi.connect(server) as conn, conn.cursor() as cursor:
        cursor.executemany("insert into t values ($id) returning id", [{"id": 2}, {"id": 1}])
        assert (cursor.rowcount, cursor.fetchall()) == (2, [(2,), (1,)])
        assert cursor.execute("select $n + $n", {"n": 2}).fetchone() == (4,)
        with pytest.raises(conn.ProgrammingError, match=r"\$n has no value"):
            cursor.execute("select $n", {})
