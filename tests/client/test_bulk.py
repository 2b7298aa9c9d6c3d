import io

import pytest

import pqpool
from pqpool import errors
from tests.support.helpers import in_background, terminate_all

INSERT = "insert into t values ($1)"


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
        (lambda: [1, 2], pqpool.ProgrammingError, "a list, a tuple or a mapping"),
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


@pytest.mark.parametrize(
    "source",
    [
        lambda path: path,
        lambda path: path.read_bytes(),
        lambda path: path.read_text(encoding="utf-8"),
        lambda path: [bytes([byte]) for byte in path.read_bytes()],
    ],
    ids=["path", "bytes", "text", "byte by byte"],
)
def test_a_file_with_a_byte_order_mark_loads_as_the_clean_one(conn, tmp_path, source):
    path = tmp_path / "people.csv"
    path.write_bytes("\ufeffZoë\r\n\ufeffkept\r\n".encode())
    conn.execute("\ufeffcreate table people (name text);\r\nselect 1;\r\n")
    assert conn.copy_in("\ufeffcopy people from stdin (format csv)", source(path)).rowcount == 2
    conn.copy_rows("people", ["name"], [["\ufeffdata"]])
    assert conn.query("table people") == [("Zoë",), ("\ufeffkept",), ("\ufeffdata",)]


def test_a_missing_file_is_an_error_before_anything_is_sent(conn, table, tmp_path):
    with conn.transaction():
        with pytest.raises(FileNotFoundError):
            conn.copy_in("copy t from stdin", tmp_path / "missing.csv")
        conn.execute(INSERT, [1])
    assert table() == [1]


@pytest.mark.parametrize(
    "option", ["(encoding 'WIN1252')", "(format csv, ENCODING win1252)", "with encoding 'latin1'", '("encoding" sjis)']
)
def test_text_never_meets_another_encoding(conn, option):
    conn.execute("create table people (encoding text)")
    sql = f"copy people from stdin {option}"
    for source in ("Zoë\n", io.StringIO("Zoë\n"), "\ufeffZoë\n".encode()):
        with pytest.raises(pqpool.DataError, match="remove the encoding option"):
            conn.copy_in(sql, source)
    conn.copy_in(sql, "Zoe\n")
    conn.copy_in("copy people from stdin (encoding 'WIN1252')", "Zoë\n".encode("cp1252"))
    conn.copy_in("copy people (encoding) from stdin (encoding 'utf-8') where encoding is not null", "Zoë\n")
    assert conn.query("table people") == [("Zoe",), ("Zoë",), ("Zoë",)]
