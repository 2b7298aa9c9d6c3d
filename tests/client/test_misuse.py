"""Mistakes get an error that names them, and harm nothing."""

import datetime as dt
import zoneinfo

import pytest

import pqpool
from pqpool import _adapting, driver, errors
from tests.support.helpers import eventually, in_background, sleeping


@pytest.mark.parametrize(
    ("mistake", "error", "cause"),
    [
        (pqpool.Connection, TypeError, "comes from a pool"),
        (pqpool.Pool, TypeError, r"Pool\.create"),
        (_adapting.Request, TypeError, "from a tracer"),
        (lambda: driver.run(driver.begin(None)), TypeError, "lease"),
        (pqpool.quote_identifier, TypeError, "needs a name"),
        (lambda: pqpool.quote_identifier(1), TypeError, "must be a str"),
        (lambda: pqpool.Range(1, 2, "empty"), ValueError, "no lower or upper"),
        (lambda: pqpool.Codec(None), TypeError, "must be functions"),
        (lambda: pqpool.Codec(str, str), TypeError, "go together"),
        (lambda: pqpool.Row.keys((1,)), TypeError, "not a Row"),
        (lambda: pqpool.Pool.create(host="db.test"), TypeError, "belongs in the connection string"),
        (lambda: pqpool.Pool.create(name="\0"), ValueError, "NUL"),
        (lambda: pqpool.Conninfo.parse(None), TypeError, "must be a str"),
        (lambda: pqpool.Conninfo.parse("ssl=maybe"), ValueError, "ssl must be"),
        (lambda: pqpool.Conninfo.parse("load_balance_hosts=often"), ValueError, "disable or random"),
        (lambda: pqpool.connect("host=a.test,b.test port=1,2,3"), pqpool.ConnectError, "equally long"),
        (lambda: pqpool.connect("host=a.test connect_timeout=soon"), pqpool.ConnectError, "number of seconds"),
        (lambda: pqpool.connect("host=a.test", password=lambda: 1), pqpool.ConnectError, "must return a str"),
    ],
)
def test_a_mistake_without_a_connection(mistake, error, cause):
    with pytest.raises(error, match=cause):
        mistake()


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ([[]], "empty lists"),
        (pqpool.Range(pqpool.Range(pqpool.Range(1, 2))), "cannot hold ranges"),
        (dt.time(1, tzinfo=zoneinfo.ZoneInfo("Europe/Paris")), "fixed offset"),
    ],
)
def test_a_value_that_has_no_form(conn, value, cause):
    with pytest.raises(pqpool.DataError, match=cause):
        conn.execute("select $1", [value])


def test_mistakes_with_transaction_blocks(pool, table):
    with pool.connection() as conn:
        with pytest.raises(TypeError, match="read_only must be"):
            conn.transaction(read_only="no")
        block = conn.transaction()
        with block:
            with pytest.raises(pqpool.InterfaceError, match="open already"), block:
                pass
            conn.execute("insert into t values (1)")
        with pytest.raises(pqpool.InterfaceError, match="not open"):
            block.__exit__(None, None, None)
        with pytest.raises(errors.InFailedSqlTransaction), conn.transaction():
            with pytest.raises(errors.DivisionByZero):
                conn.execute("select 1 / 0")
            with conn.transaction():
                pass
        assert "backend_pid" in repr(conn)
    assert (table(), "closed" in repr(conn)) == ([1], True)
    with (borrow := pool.connection()), pytest.raises(pqpool.InterfaceError, match="in use already"), borrow:
        pass


def test_a_block_that_is_left_during_anothers_call_commits_nothing(admin, pool, table):
    with pool.connection() as conn:
        with pytest.raises(pqpool.InterfaceError, match="another call"), conn.transaction():
            call = in_background(conn.execute, "insert into t select 1 from pg_sleep(60)")
            eventually(lambda: sleeping(admin))
        assert "block was left" in str(call.exception(15))
        assert conn.in_transaction is False
    assert table() == []


def test_a_source_that_is_not_iterable(conn, table):
    with pytest.raises(pqpool.ProgrammingError, match="must be iterable"):
        conn.copy_in("copy t from stdin", 5)


def test_a_copy_in_the_setup_is_refused(make_pool, table):
    with pytest.raises(pqpool.ConnectError, match="COPY"):
        make_pool(setup="copy t from stdin")


def test_a_tracer_that_raises_fails_no_statement(server, table, caplog):
    with pqpool.connect(server) as conn:
        _adapting.trace(conn, lambda request: 1 / 0)
        with conn.transaction():
            conn.execute("insert into t values (1)")
    assert (table(), "a tracer raised" in caplog.text) == ([1], True)
