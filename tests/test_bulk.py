import io

import pytest

import pqpool
from pqpool import errors
from tests.support.helpers import backends, eventually, in_background, terminate_all

INSERT = "insert into t values ($1)"
ENDLESS = "select generate_series(1, 1e12::int8)"


class Mine(Exception):
    pass


def failing(*items):
    yield from items
    raise Mine


def test_execute_many_counts_and_takes_rows_of_mixed_types(admin, conn):
    conn.execute("create table t (n numeric, s text)")
    rows = [(None, "a"), (1, None), (2**40, "b"), (None, None), (0.5, "c"), ("7", 8)]
    result = conn.execute_many("insert into t values ($1, $2)", iter(rows))
    assert (result.rowcount, result.tag, conn.execute_many("select", []).rowcount) == (6, "INSERT 0 6", 0)
    assert admin.query("table t") == [*rows[:5], (7, "8")]


@pytest.mark.parametrize(
    ("rows", "error", "message"),
    [
        (lambda: [[n] for n in (1, 2, 1, *range(3, 20_000))], errors.UniqueViolation, "t_pkey"),
        (lambda: [[1], [object()]], pqpool.ProgrammingError, r"rows\[1\]: parameter \$1"),
        (lambda: [[1], [2, 3]], pqpool.ProgrammingError, r"rows\[1\].*takes 1"),
        (lambda: [1, 2], pqpool.ProgrammingError, "list or tuple"),
        (lambda: failing([1]), Mine, None),
    ],
)
def test_execute_many_is_all_or_nothing(pool, table, rows, error, message):
    with pytest.raises(error, match=message):
        pool.execute_many(INSERT, rows())
    assert (pool.query("table t"), pool.stats().replaced) == ([], 0)


@pytest.mark.parametrize("sslmode", ["disable", "require"])
def test_large_batches_do_not_deadlock(face, secure, sslmode):
    big = "x" * 20_000
    with face.create(f"{secure}?sslmode={sslmode}", size=1, timeout=60) as pool, pool.connection() as conn:
        assert conn.execute_many("select $1::text", [[big]] * 1500).rowcount == 1500
        with conn.pipeline() as pipeline:
            answers = [pipeline.query("select $1::text, $2::int", [big, n]) for n in range(1500)]
        assert [answer.result() for answer in answers] == [[(big, n)] for n in range(1500)]


def test_a_pipeline_keeps_its_order_with_other_calls(conn, table):
    with conn.pipeline() as pipeline:
        first = pipeline.execute(INSERT, [1])
        count = pipeline.query("select count(*) as n from t", into=dict)
        assert (count.result(), first.result().rowcount) == ([{"n": 1}], 1)
        pipeline.execute("insert into t values (2); insert into t values (3)")
        assert conn.query_value("select count(*) from t") == 3
        with pytest.raises(Mine), conn.transaction():
            pipeline.execute(INSERT, [4]).result()
            never = pipeline.execute(INSERT, [5])
            raise Mine
        with conn.transaction():
            pipeline.execute(INSERT, [6])
            pipeline.execute(INSERT, [7])
    assert table() == [1, 2, 3, 6, 7]
    with pytest.raises(pqpool.InterfaceError, match="before this statement was sent"):
        never.result()
    with pytest.raises(pqpool.InterfaceError, match="inside its `with` block"):
        pipeline.execute("select 1")


def test_an_error_in_a_pipeline_is_raised_once_and_fails_only_its_statement(conn, table):
    with conn.pipeline() as pipeline:
        answers = [pipeline.execute(INSERT, [n]) for n in (1, 1, 2)]
        with pytest.raises(errors.UniqueViolation):
            answers[1].result()
    with pytest.raises(errors.UniqueViolation), conn.pipeline() as pipeline:
        for n in (1, 3):
            pipeline.execute(INSERT, [n])
    assert table() == [1, 2, 3]


@pytest.mark.parametrize(("borrow", "stored"), [("connection", [1]), ("transaction", [])])
def test_a_pipeline_left_open_is_read_when_the_borrow_ends(pool, table, borrow, stored):
    with pytest.raises(errors.UniqueViolation), getattr(pool, borrow)() as conn:
        pipeline = conn.pipeline().__enter__()
        pipeline.execute(INSERT, [1])
        pipeline.execute(INSERT, [1])
    assert (table(), pool.stats().in_use) == (stored, 0)
    with pytest.raises(pqpool.InterfaceError, match="given back"):
        pipeline.execute("select 1")


def test_release_does_not_drop_queued_statements_silently(pool, table):
    conn = pool.acquire()
    conn.pipeline().__enter__().execute(INSERT, [1])
    with pytest.raises(pqpool.InterfaceError, match="did not run"):
        conn.release()
    assert (pool.query("table t", wait=0), table()) == ([], [])


def test_a_change_of_encoding_in_a_pipeline_miswrites_nothing(admin, conn, table):
    with pytest.raises(pqpool.DataError, match="client_encoding"), conn.pipeline() as pipeline:
        pipeline.execute("set names 'LATIN1'")
        pipeline.execute("insert into t values (1, $1)", ["é"])
    assert table() == []


def test_a_stream_gives_every_row_and_then_the_error(conn):
    with conn.stream("select n, n::text s from generate_series(1, $1) n", [2000], into=dict) as rows:
        assert (list(rows), rows.columns) == ([{"n": n, "s": str(n)} for n in range(1, 2001)], ("n", "s"))
    seen = []
    with (
        pytest.raises(errors.DivisionByZero),
        conn.stream("select 1 / (100 - n) from generate_series(1, 200) n") as rows,
    ):
        seen.extend(rows)
    assert 90 < len(seen) < 100
    with pytest.raises(errors.UndefinedTable), conn.stream("table missing"):
        pass
    with conn.stream("select where false") as rows:
        assert list(rows) == []


@pytest.mark.parametrize(
    "opened", [lambda conn: conn.stream(ENDLESS), lambda conn: conn.copy_out(f"copy ({ENDLESS}) to stdout")]
)
def test_leaving_early_stops_the_server_and_keeps_the_transaction(admin, pool, table, opened):
    with pool.connection() as conn:
        with pytest.raises(Mine), opened(conn) as items:
            next(items)
            with pytest.raises(pqpool.InterfaceError, match="stream is open"):
                conn.execute("select 1")
            raise Mine
        assert not backends(admin, "state = 'active'")
        with conn.transaction():
            conn.execute(INSERT, [1])
            with opened(conn) as items:
                next(items)
            for _ in opened(conn):
                break
            conn.execute(INSERT, [2])
        with pytest.raises(pqpool.InterfaceError, match="closed"):
            next(items)
    assert table() == [1, 2]


def test_leaving_a_writing_stream_early_keeps_the_write(conn, table):
    with conn.stream("insert into t select n, repeat('x', 200) from generate_series(1, 50000) n returning *") as rows:
        next(rows)
    assert len(table()) == 50000


def test_a_stream_dies_with_its_borrow(admin, pool):
    conn = pool.acquire()
    rows = conn.stream(ENDLESS).__enter__()
    conn.release()
    with pytest.raises(pqpool.InterfaceError, match="given back"):
        next(rows)
    assert pool.query_value("select 1") == 1
    eventually(lambda: not backends(admin, "state = 'active'"))


def test_a_stream_that_is_cut_off_or_too_slow_raises(admin, pool):
    with (
        pytest.raises(pqpool.ConnectionLost),
        pool.connection() as conn,
        conn.stream("select repeat('x', 9999) from generate_series(1, 1e5)") as rows,
    ):
        terminate_all(admin)
        list(rows)
    with pytest.raises(pqpool.QueryTimeout), pool.connection() as conn:
        with conn.stream("select repeat('x', 9999), pg_sleep(0.01) from generate_series(1, 1e5)", timeout=0.2) as rows:
            list(rows)


@pytest.mark.parametrize(
    "source",
    [
        lambda: b"1,\xc3\xa9\n2,\n",
        lambda: "1,é\n2,\n",
        lambda: io.BytesIO(b"1,\xc3\xa9\r\n2,"),
        lambda: [b"1,\xc3", b"", b"\xa9\n", "2,\n"],
    ],
)
def test_copy_in_and_out(conn, table, source):
    assert conn.copy_in("copy t from stdin (format csv)", source()).rowcount == 2
    with conn.copy_out("copy t to stdout (format csv)") as chunks:
        assert b"".join(chunks) == "1,é\n2,\n".encode()


@pytest.mark.parametrize(
    ("load", "error", "message"),
    [
        (
            lambda conn: conn.copy_in("copy t (id) from stdin", failing(*[b"%d\n" % n for n in range(30_000)])),
            Mine,
            None,
        ),
        (lambda conn: conn.copy_rows("t", ["id"], failing(*[[n] for n in range(30_000)])), Mine, None),
        (lambda conn: conn.copy_in("copy t (id) from stdin", b"1\nx\n"), errors.InvalidTextRepresentation, "x"),
        (lambda conn: conn.copy_in("copy t (id) from stdin", [(1,)]), pqpool.ProgrammingError, "copy_rows"),
        (lambda conn: conn.copy_in("copy missing from stdin", b""), errors.UndefinedTable, "missing"),
        (lambda conn: conn.copy_in("insert into t values (1)", b""), pqpool.ProgrammingError, "FROM STDIN"),
        (lambda conn: conn.copy_out("copy to_stdout from stdin"), pqpool.ProgrammingError, "TO STDOUT"),
        (
            lambda conn: conn.copy_rows("t", ["id", "note"], [(1, "a"), (2, "\0")]),
            pqpool.DataError,
            r"rows\[1\], column 'note'",
        ),
        (lambda conn: conn.copy_rows("t", ["id"], [(1,), (2, 3)]), pqpool.ProgrammingError, r"rows\[1\]"),
        (lambda conn: conn.copy_rows("t", "id", [(1,)]), pqpool.ProgrammingError, "columns"),
    ],
)
def test_a_copy_that_fails_writes_nothing(conn, table, load, error, message):
    with pytest.raises(error, match=message):
        load(conn)
    assert conn.query("table t") == []


def test_copy_belongs_to_its_transaction(pool, table):
    with pytest.raises(Mine), pool.transaction() as conn:
        conn.copy_rows("t", ["id"], [(1,)])
        raise Mine
    assert table() == []


def test_names_are_quoted(conn):
    name = 'odd"; drop table x; --.'
    quoted = pqpool.quote_identifier(name)
    conn.execute(f"create schema {quoted}; create table {quoted}.{quoted} ({quoted} text)")
    conn.copy_rows((name, name), [name], [("\\.",), ("\\N",), ("",)])
    assert conn.query(f"table {pqpool.quote_identifier(name, name)}") == [("\\.",), ("\\N",), ("",)]
    for bad in ("", "a\0", "é" * 32):
        with pytest.raises(pqpool.ProgrammingError):
            pqpool.quote_identifier(bad)


def test_notifications_arrive_in_order_and_a_lost_connection_raises(admin, face, server):
    with face.connect(server) as conn:
        conn.listen('Odd "name"')
        assert list(conn.notifications(timeout=0)) == []
        admin.execute("""select pg_notify('Odd "name"', n::text) from generate_series(1, 3) n""")
        conn.execute("select 1")
        notifications = conn.notifications()
        assert [next(notifications) for _ in range(3)] == [('Odd "name"', str(n), admin.backend_pid) for n in (1, 2, 3)]
        waiting = in_background(next, notifications)
        admin.execute("""select pg_notify('Odd "name"', 'é')""")
        assert waiting.result().payload == "é"
        terminate_all(admin)
        with pytest.raises(pqpool.ConnectionLost):
            next(notifications)


def test_listen_on_a_pooled_connection_points_to_connect(conn):
    with pytest.raises(pqpool.InterfaceError, match=r"pqpool\.connect\(\)"):
        conn.listen("news")


def test_leaving_a_locking_stream_early_keeps_its_locks(admin, pool, table):
    admin.execute("insert into t select n, repeat('x', 500) from generate_series(1, 50000) n")
    with pool.transaction() as conn:
        with conn.stream("select * from t order by id for share") as rows:
            next(rows)
        with pytest.raises(errors.LockNotAvailable):
            admin.execute("select from t where id = 1 for update nowait")
