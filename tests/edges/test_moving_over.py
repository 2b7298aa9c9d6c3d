"""What applications that were written for asyncpg or psycopg expect."""

import asyncio
import logging
import pickle
import ssl
import time
import uuid
from datetime import datetime, timedelta, timezone
from decimal import Decimal

import pandas
import psycopg
import pytest
import sqlalchemy as sa
import sqlalchemy_utils
from alembic.migration import MigrationContext
from alembic.operations import Operations
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy.ext.asyncio import create_async_engine

import pqpool
from tests.support.helpers import backends, eventually, prepared, terminate_all, warm
from tests.support.servers import pgbouncer


@pytest.fixture
def url(server):
    return sa.make_url(server).set(drivername="postgresql+pqpool")


@pytest.fixture
def make_engine(url, cleanup):
    def make(url=url, **arguments):
        engine = sa.create_engine(url, **arguments)
        cleanup.callback(engine.dispose)
        return engine

    return make


def test_asyncpgs_arguments(url):
    async def main():
        arguments = {"command_timeout": 0.3, "timeout": 5, "server_settings": {"application_name": "flows"}}
        engine = create_async_engine(url, connect_args=arguments | {"prepared_statement_name_func": str})
        try:
            async with engine.connect() as conn:
                assert await conn.scalar(sa.text("show application_name")) == "flows"
                with pytest.raises(sa.exc.OperationalError, match="no answer within the timeout"):
                    await conn.execute(sa.text("select pg_sleep(4)"))
        finally:
            await engine.dispose()

    asyncio.run(main())


def test_beside_command_timeout_the_timeout_is_for_connecting(make_engine, url, proxy):
    arguments = {"command_timeout": None, "timeout": 0.3, "sslmode": "disable"}
    with make_engine(connect_args=arguments | {"timeout": 2}).connect() as conn:
        assert conn.connection.driver_connection.timeout is None
    proxy.mode = "silent"
    with pytest.raises(sa.exc.OperationalError, match="connect_timeout"):
        make_engine(url.set(port=proxy.port), connect_args=arguments).connect()


@pytest.mark.parametrize(
    ("arguments", "keeps"),
    [
        ({"connect_args": {"prepare_threshold": None}}, False),
        ({"connect_args": {"prepare_threshold": 0}}, True),
        ({"connect_args": {"statement_cache_size": 0, "prepared_statement_cache_size": 100}}, False),
        ({"connect_args": {"statement_cache_size": 50, "client_encoding": "utf8", "database": "postgres"}}, True),
        ({"client_encoding": "latin1"}, True),
    ],
)
def test_other_drivers_options(make_engine, arguments, keeps):
    with make_engine(**arguments).connect() as conn:
        beneath = conn.connection.driver_connection
        assert warm(beneath, "select '\N{SNOWMAN}'") == [("\N{SNOWMAN}",)]
        assert ("select '\N{SNOWMAN}'" in prepared(beneath)) == keeps


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"ssl": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)}, "sslrootcert"),
        ({"server_settings": {}, "settings": {}}, "both"),
    ],
)
def test_arguments_that_cannot_be_honoured(make_engine, arguments, cause):
    with pytest.raises(sa.exc.ArgumentError, match=cause):
        make_engine(connect_args=arguments).connect()


def test_an_engine_opens_only_the_connections_that_it_needs(make_engine, url, admin):
    sqlalchemy_utils.create_database(url.set(database="scratch"))
    try:
        engine = make_engine(url.set(database="scratch"))
        with engine.connect() as conn:
            conn.execute(sa.text("select 1"))
        assert (engine.pool.pqpool.stats().connects, engine.pool.size()) == (1, 5)
        terminate_all(admin)
        eventually(lambda: not engine.pool.pqpool.stats().open)
        time.sleep(0.2)
        assert not backends(admin)
    finally:
        sqlalchemy_utils.drop_database(url.set(database="scratch"))
    assert not sqlalchemy_utils.database_exists(url.set(database="scratch"))


def test_a_concurrent_index_after_a_commit_of_the_migrations_own(make_engine, admin, table):
    with make_engine().connect() as conn:
        op = Operations(MigrationContext.configure(conn))
        op.execute("insert into t values (1)")
        op.execute("commit")
        op.create_index("by_note", "t", ["note"], postgresql_concurrently=True)
        op.execute("insert into t values (2)")
        with pytest.raises(sa.exc.InternalError, match="cannot run inside a transaction"):
            op.execute("vacuum t")
    assert (table(), admin.query_value("select to_regclass('by_note')::text")) == ([1], "by_note")


def test_psycopgs_placeholders_through_pandas(make_engine):
    engine = make_engine()
    for sql, params in [
        ("select %(a)s + %(a)s as n, '5%%' as s", {"a": 1}),
        ("select %s + %s as n, '5%%' as s", (1, 1)),
    ]:
        assert pandas.read_sql(sql, engine, params=params).to_dict("records") == [{"n": 2, "s": "5%"}]
    with engine.connect() as conn:
        assert conn.exec_driver_sql("select $1 % 2, '%s%%'", (3,)).all() == [(1, "%s%%")]
        with pytest.raises(sa.exc.ProgrammingError, match=r"written \$1"):
            conn.exec_driver_sql("select %s, 'a%sb'", (3,))


MISTAKES = [
    "insert into t values (1), (1)",
    "select 1,\n  nte from t",
    "select 1;\nselect 2 + from t",
    "do $$ begin perform 1 from nowhere; end $$",
    "do $$ begin raise 'no' using detail = 'more', hint = 'try', column = 'c'; end $$",
]


@pytest.mark.parametrize("is_pooled", [False, True])
def test_an_error_reads_as_psycopgs(server, table, cleanup, is_pooled):
    conninfo = cleanup.enter_context(pgbouncer(server, "transaction")) if is_pooled else server
    with psycopg.connect(server, autocommit=True) as theirs, pqpool.Pool.create(conninfo, size=1) as pool:
        for sql in MISTAKES:
            with pytest.raises(psycopg.Error) as expected:
                theirs.execute(sql)
            with pytest.raises(pqpool.Error) as found:
                pool.execute(sql)
            error = pickle.loads(pickle.dumps(found.value))
            assert error.diag._asdict() == {name: getattr(expected.value.diag, name) for name in error.diag._fields}
            assert str(error) == str(expected.value), sql


def test_the_error_of_a_copy_names_its_line_and_column(conn, table):
    with pytest.raises(pqpool.DataError, match='CONTEXT:  COPY t, line 2, column id: "x"'):
        conn.copy_in("copy t (id) from stdin", b"1\nx\n")


def test_every_error_has_a_diag(make_engine, table):
    with make_engine().connect() as conn, pytest.raises(sa.exc.IntegrityError, match="DETAIL:  Key") as caught:
        conn.execute(sa.text(MISTAKES[0]))
    assert caught.value.orig.diag.constraint_name == "t_pkey"
    assert pqpool.InterfaceError().diag.constraint_name is None


def test_an_error_does_not_show_our_own_sql(server):
    with pytest.raises(pqpool.ConnectError) as caught:
        pqpool.Pool.create(server, setup="select set_config('app.key', 'hush', false), nonsense")
    assert "nonsense" in str(caught.value) and "hush" not in str(caught.value)


def test_notices_keep_their_fields(make_pool, caplog):
    caplog.set_level(logging.INFO, "pqpool.server")
    notices = []
    pool = make_pool(on_notice=notices.append)
    pool.execute("do $$ begin raise warning 'low' using detail = 'only 3', hint = 'order', errcode = 'U0001'; end $$")
    pool.execute("create table a (); create view b as table a; create view c as table a; drop table a cascade")
    warning, cascade = notices
    assert (warning.severity, warning.sqlstate, warning.diag.message_detail) == ("WARNING", "U0001", "only 3")
    assert "drop cascades to view b" in cascade.detail
    assert (caplog.messages[0], caplog.records[0].sqlstate) == ("WARNING: low\nDETAIL:  only 3\nHINT:  order", "U0001")


def test_an_on_notice_that_raises_harms_nothing(make_pool, caplog):
    assert make_pool(on_notice=lambda _: 1 / 0).execute("drop table if exists nothing").tag == "DROP TABLE"
    assert "on_notice raised" in caplog.text


def exported(conn, sql, params):
    with conn.copy_out(sql, params) as chunks:
        return b"".join(chunks).decode()


def test_an_export_takes_parameters(conn):
    moment = datetime(2020, 1, 2, tzinfo=timezone.utc)
    values = [None, True, -1, 2**40, 1.5, Decimal("1.10"), b"\\\0", moment, timedelta(seconds=-59), uuid.UUID(int=1)]
    query = "select v::text, pg_typeof(v)::text from (values ($1{})) t (v)"
    cases = [*[(value, "") for value in [*values, ""]], ({"a": "'"}, "::jsonb"), ([1, None], "::int[]")]
    for value, cast in cases:
        text, kind = conn.query_one(query.format(cast), [value])
        expected = "\\N" if text is None else text.replace("\\", "\\\\")
        assert exported(conn, f"copy ({query.format('')}) to stdout", [value]) == f"{expected}\t{kind}\n"
    named = "copy (select 1 -$n, '$n' where date '2020-01-01' = any($days) /* $x */) to stdout (delimiter $d)"
    assert exported(conn, named, {"n": -1, "days": ["2020-01-01"], "d": ";"}) == "2;$n\n"


@pytest.mark.parametrize(
    ("sql", "params", "cause"),
    [
        ("select $1", [], "takes 1 parameter"),
        ("select $1", [1, 2], "takes 1 parameter"),
        ("select $0, $1", [1], r"from \$1"),
        ("select $1", [object()], "cannot be sent"),
        ("select $1", ["\0"], "NUL"),
        ("select '\\', $1 --'\n", [1], "in doubt"),
    ],
)
def test_an_export_refuses_what_it_cannot_write(conn, sql, params, cause):
    with pytest.raises(pqpool.DatabaseError, match=cause):
        exported(conn, f"copy ({sql}) to stdout", params)


@pytest.mark.parametrize("conforming", ["on", "off"])
def test_an_exports_values_stay_values(server, conforming):
    with pqpool.connect(server, settings={"standard_conforming_strings": conforming}) as conn:

        @settings(max_examples=100)
        @given(st.text("a'\\\"$1);-/*\nEé", max_size=8))
        def check(text):
            sql = "copy (select encode(convert_to($1 || ($2::text[])[1], 'utf8'), 'hex')) to stdout"
            assert exported(conn, sql, [text, [text]]) == (text * 2).encode().hex() + "\n"

        check()


def test_a_long_hold_names_the_borrows_first_statement_without_its_literals(make_pool, caplog):
    with make_pool(warn_hold=0).transaction() as conn:
        conn.execute("create role app password 'hush'; select 1")
        conn.execute("select 2")
    (warning,) = [message for message in caplog.messages if "was held" in message]
    assert warning.endswith("began with: create role app password ?; select ?")


@pytest.mark.parametrize("driver", ["psycopg", "pqpool"])
def test_pandas_loads_a_table_by_copy(server, table, driver):
    def by_copy(target, conn, keys, rows):
        with (
            conn.connection.cursor() as cursor,
            cursor.copy(f"copy {target.name} ({', '.join(keys)}) from stdin") as copy,
        ):
            for row in rows:
                copy.write_row(row)

    engine = sa.create_engine(server.replace("postgresql", f"postgresql+{driver}"))
    frame = pandas.DataFrame({"id": [1, 2], "note": ["a\tb\\", None]}, dtype=object)
    frame.to_sql("t", engine, if_exists="append", index=False, method=by_copy)
    with engine.connect() as conn:
        assert conn.exec_driver_sql("table t").all() == [(1, "a\tb\\"), (2, None)]
    engine.dispose()


@pytest.mark.parametrize("driver", ["psycopg", "pqpool"])
def test_a_trace_comment_reaches_the_server_with_single_percent_signs(server, driver):
    engine = sa.create_engine(server.replace("postgresql", f"postgresql+{driver}"))
    sa.event.listen(
        engine, "before_cursor_execute", lambda *given: (given[2] + " /*route='%%2Fa'*/", given[3]), retval=True
    )
    with engine.connect() as conn:
        asked = sa.text("select query from pg_stat_activity where pid = pg_backend_pid() and 1 = :one")
        assert conn.scalar(asked, {"one": 1}).endswith(" /*route='%2Fa'*/")
    engine.dispose()
