import asyncio
import contextlib
import itertools

import pytest

import pqpool
from pqpool import errors
from tests.support.helpers import backends, eventually, terminate_all

INSERT = "insert into t values ($1)"
ENDLESS = "select generate_series(1, 1e12::int8)"
CHARGING = "select charge(g), repeat('x', 100) from generate_series(1, 200000) g"
WRITING = "insert into t select n, repeat('x', 200) from generate_series(1, 20000) n returning *"


class Mine(Exception):
    pass


@pytest.fixture
def charges(admin):
    """Makes the function `charge`. Calling the fixture gives the charges that are stored."""
    admin.execute("""create table charges (id int);
        create function charge(int) returns int language sql as 'insert into charges values ($1) returning id'""")
    return lambda: [row[0] for row in admin.query("select id from charges order by id")]


def test_a_stream_gives_its_rows_and_then_the_error(conn):
    with conn.stream("select n, n::text s from generate_series(1, $1) n", [2000], into=dict) as rows:
        assert (list(rows), rows.columns) == ([{"n": n, "s": str(n)} for n in range(1, 2001)], ("n", "s"))
    seen = []
    with (
        pytest.raises(errors.DivisionByZero),
        conn.stream("select 1 / (100 - n) from generate_series(1, 200) n") as rows,
    ):
        seen.extend(rows)
    assert seen == [(1 // (100 - n),) for n in range(1, 100)][: len(seen)] != []
    with pytest.raises(errors.UndefinedTable), conn.stream("table missing"):
        pass
    with conn.stream("select where false") as rows:
        assert list(rows) == []


@pytest.mark.parametrize(
    "opened", [lambda conn: conn.stream(ENDLESS), lambda conn: conn.copy_out(f"copy ({ENDLESS}) to stdout")]
)
def test_leaving_early_stops_the_server_and_keeps_the_transaction(admin, pool, table, opened):
    with pool.connection() as conn:
        pid = conn.query_value("select pg_backend_pid()")
        with pytest.raises(Mine), opened(conn) as items:
            next(items)
            with pytest.raises(pqpool.InterfaceError, match="stream is open"):
                conn.execute("select 1")
            raise Mine
        assert pid in backends(admin, "state <> 'active'")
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


def test_leaving_a_locking_stream_early_keeps_its_locks(admin, pool, table):
    admin.execute("insert into t select n, repeat('x', 500) from generate_series(1, 50000) n")
    with pool.transaction() as conn:
        with conn.stream("select * from t order by id for share") as rows:
            next(rows)
        with pytest.raises(errors.LockNotAvailable):
            admin.execute("select from t where id = 1 for update nowait")


@pytest.mark.parametrize("ending", [None, Mine, GeneratorExit, KeyboardInterrupt])
@pytest.mark.parametrize("borrow", ["connection", "transaction"])
def test_the_work_behind_every_row_handed_out_is_kept(charges, pool, table, borrow, ending):
    with getattr(pool, borrow)() as conn:
        conn.execute(INSERT, [1])
        with contextlib.suppress(ending or Mine), conn.stream(CHARGING) as rows:
            seen = [row[0] for row in itertools.islice(rows, 10)]
            assert conn.in_transaction is (borrow == "transaction")
            if ending:
                raise ending
        conn.execute(INSERT, [2])
    assert (table(), charges()[:10], pool.stats().replaced) == ([1, 2], seen, 0)
    assert len(charges()) < 1000


def test_an_asynchronous_generator_that_owns_the_borrow_keeps_its_streams_write(server, table):
    async def rows_of(pool):
        async with pool.connection() as conn, conn.stream(WRITING) as rows:
            async for row in rows:
                yield row

    async def main():
        async with pqpool.AsyncPool.create(server, size=1) as pool, contextlib.aclosing(rows_of(pool)) as rows:
            await anext(rows)

    asyncio.run(main())
    assert len(table()) == 20000


@pytest.mark.parametrize("ending", [Mine, GeneratorExit, KeyboardInterrupt])
@pytest.mark.parametrize("borrow", ["connection", "transaction"])
def test_a_writing_stream_keeps_its_write_however_it_is_left(pool, table, borrow, ending):
    with getattr(pool, borrow)() as conn, contextlib.suppress(ending), conn.stream(WRITING) as rows:
        next(rows)
        raise ending
    assert len(table()) == 20000


@pytest.mark.parametrize("sql", [CHARGING, WRITING])
def test_a_stream_without_a_block_is_ended_with_its_connections(face, server, table, charges, sql):
    with face.connect(server) as conn:
        next(conn.stream(sql))
    assert charges() or table()


def test_release_says_when_it_cannot_wait_for_a_streams_commit(pool, charges):
    conn = pool.acquire()
    next(conn.stream(CHARGING))
    with pytest.raises(pqpool.CommitUnknown):
        conn.release()
    assert pool.query_value("select min(id) from charges") == 1


def test_a_commit_that_fails_at_the_end_of_a_stream_raises(admin, conn, charges):
    admin.execute("alter table charges add unique (id) deferrable initially deferred")
    for taken in (3, None):
        with (
            pytest.raises(errors.UniqueViolation),
            conn.stream("select charge(1) from generate_series(1, 500)") as rows,
        ):
            list(itertools.islice(rows, taken))
    assert (charges(), conn.in_transaction) == ([], False)


@pytest.mark.parametrize("opened", [f"copy ({ENDLESS}) to stdout", ENDLESS, WRITING])
def test_a_generator_that_is_dropped_leaves_the_transaction_usable(server, table, opened):
    def items(conn):
        with (conn.copy_out if opened.startswith("copy") else conn.stream)(opened) as rows:
            yield from rows

    async def items_async(conn):
        async with (conn.copy_out if opened.startswith("copy") else conn.stream)(opened) as rows:
            async for row in rows:
                yield row

    async def main():
        async with pool.aio.transaction() as conn:
            await conn.execute("delete from t where id > 0")
            async with contextlib.aclosing(items_async(conn)) as closed_at_once:
                await anext(closed_at_once)
            await conn.execute("delete from t where id > 0")
            await conn.execute(INSERT, [-2])
            async for _ in items_async(conn):  # the loop closes this one later
                break

    with pqpool.Pool.create(server, size=1) as pool:
        with pool.transaction() as conn:
            for _ in items(conn):
                break
            conn.execute(INSERT, [-1])
        asyncio.run(main())
    assert table()[:2] == [-2, -1]


@pytest.mark.parametrize("borrow", ["connection", "transaction"])
def test_stopping_a_copy_whose_query_has_written_raises(pool, table, charges, borrow):
    ends = pytest.raises(pqpool.TransactionAborted) if borrow == "transaction" else contextlib.nullcontext()
    with ends, getattr(pool, borrow)() as conn:
        conn.execute(INSERT, [1])
        with pytest.raises(pqpool.TransactionAborted, match="undid"):
            with conn.copy_out("copy (select charge(generate_series(1, 1e9::int))) to stdout") as chunks:
                next(chunks)
    assert (table(), charges()) == ([1] if borrow == "connection" else [], [])


def test_a_copy_that_is_read_to_its_end_keeps_what_its_query_wrote(conn, charges):
    with conn.copy_out("copy (select charge(7)) to stdout") as chunks:
        assert b"".join(chunks) == b"7\n"
    assert charges() == [7]


def test_other_calls_run_while_a_stream_is_open_in_a_transaction(pool, table):
    with pool.transaction() as conn:
        with conn.stream("select generate_series(1, $1)", [300]) as outer:
            for (number,) in outer:
                conn.execute(INSERT, [number])
                if number % 100 == 0:
                    with conn.transaction(), conn.stream("select id from t order by id desc") as inner:
                        assert next(inner) == (number,)
        conn.execute("alter table t add column closed bool")  # an open cursor on it would forbid this
    assert table() == list(range(1, 301))


def test_a_cursor_that_a_rollback_has_closed_harms_nothing(pool, table):
    with pool.connection() as conn:
        with conn.transaction():
            conn.execute("savepoint mine")
            with conn.stream(ENDLESS):
                conn.execute("rollback to mine")
            conn.execute(INSERT, [1])
            outlives = conn.stream(ENDLESS).__enter__()
        with pytest.raises(pqpool.InterfaceError, match="ended with its transaction"):
            list(outlives)
    assert table() == [1]


def test_rows_that_grow_are_read_on_demand_and_none_is_lost_to_another_call(pool):
    sql = "select n, repeat('x', case when n > 100 then 100000 else 1 end) from generate_series(1, 400) n"
    with pool.transaction() as conn, conn.stream(sql) as rows:
        seen = [row[0] for row in itertools.islice(rows, 120)]
        assert conn.query_value("select 1") == 1
        assert seen + [row[0] for row in rows] == list(range(1, 401))


def test_an_errors_position_is_in_the_callers_text(conn):
    with pytest.raises(errors.UndefinedColumn) as caught, conn.stream("select nope"):
        pass
    assert (caught.value.position, conn.in_transaction, conn.query_value("select 1")) == (8, False, 1)


LONG = "select n, repeat('x', 1000), 1 / (n - $1) from generate_series(1, 20000) n"


@pytest.mark.parametrize("other_call_every", [0, 1999])
def test_a_long_stream_that_reads_ahead_gives_each_row_once(pool, other_call_every):
    with pool.transaction() as conn, conn.stream(LONG, [0]) as rows:
        for expected, row in zip(range(1, 20001), rows, strict=True):
            assert row[0] == expected
            if other_call_every and expected % other_call_every == 0:
                assert conn.query_value("select $1::int", [expected]) == expected


@pytest.mark.parametrize("borrow", ["connection", "transaction"])
def test_a_long_stream_can_be_left_or_fail_while_it_reads_ahead(pool, table, borrow):
    with getattr(pool, borrow)() as conn:
        with conn.stream(LONG, [0]) as rows:
            assert sum(1 for _ in itertools.islice(rows, 9000)) == 9000
        conn.execute(INSERT, [1])
    with pytest.raises(errors.DivisionByZero), getattr(pool, borrow)() as conn, conn.stream(LONG, [9000]) as rows:
        list(rows)
    assert (table(), pool.stats().replaced) == ([1], 0)


def refuse(**columns):
    raise Mine


@pytest.mark.parametrize("sql", ["insert into charges values (1) returning id", "select charge(1)"])
def test_an_error_in_making_a_streams_rows_says_that_its_work_is_committed(conn, charges, sql):
    with pytest.raises(Mine) as caught, conn.stream(sql, into=refuse):
        pass
    assert ("is committed" in caught.value.__notes__[0], charges()) == (True, [1])


WIDE = "select n, repeat('x', 100000) from generate_series(1, 300) n"


def test_a_stream_outlives_the_rollback_of_an_inner_block_and_ends_with_its_own(pool, table):
    with pool.connection() as conn:
        with conn.transaction(), conn.stream(WIDE) as rows:
            with pytest.raises(Mine), conn.transaction():
                assert len(list(itertools.islice(rows, 50))) == 50
                raise Mine
            assert len(list(rows)) == 250
        for ending in (Mine, KeyboardInterrupt):
            with pytest.raises(ending), conn.transaction():
                conn.execute(INSERT, [1])
                rows = conn.stream(WRITING.replace("select n,", "select n + 1,")).__enter__()
                raise ending
            with pytest.raises(pqpool.Error, match="closed"):
                next(rows)
    assert table() == []


def test_a_stream_from_an_earlier_transaction_does_not_fail_a_later_one(conn, table):
    with conn.transaction():
        rows = conn.stream(ENDLESS).__enter__()
    with conn.transaction():
        conn.execute(INSERT, [1])
        with pytest.raises(pqpool.InterfaceError, match="ended with its transaction"):
            list(rows)
    assert table() == [1]


def test_a_stream_and_a_pipeline_take_turns(conn, table):
    with conn.transaction(), conn.stream("select generate_series(1, 200)") as rows, conn.pipeline() as pipeline:
        for (number,) in rows:
            pipeline.execute(INSERT, [number])
        with pytest.raises(pqpool.InterfaceError, match="pipeline is open"), conn.stream("select 1"):
            pass
    assert table() == list(range(1, 201))


def test_each_kind_of_call_ends_a_stream_that_has_no_block(face, server, table):
    with face.connect(server) as conn:
        for call in (
            lambda: list(conn.stream("select 1")),
            lambda: conn.copy_rows("t", ["id"], [[1]]),
            lambda: list(conn.notifications(timeout=0)),
        ):
            next(rows := conn.stream(ENDLESS))
            call()
            with pytest.raises(pqpool.InterfaceError, match="closed"):
                next(rows)
    assert table() == [1]


def test_a_copy_out_that_ends_or_writes_is_kept_by_its_transaction(pool, table):
    with pool.transaction() as conn:
        with conn.copy_out("copy (select 1) to stdout") as chunks:
            assert b"".join(chunks) == b"1\n"
        with conn.copy_out(f"copy ({WRITING}) to stdout") as chunks:
            next(chunks)
    assert len(table()) == 20000


def test_a_stream_whose_commit_is_not_answered_is_in_doubt(proxy, make_pool, charges):
    with pytest.raises(pqpool.CommitUnknown), make_pool(proxy.conninfo).connection() as conn:
        with conn.stream(CHARGING):
            proxy.cut_after = b"commit"


def test_a_stream_that_is_cut_off_between_rows_raises(proxy, make_pool, table):
    with pytest.raises(pqpool.CommitUnknown), make_pool(proxy.conninfo).connection() as conn:
        proxy.allowance["answers"] = 500_000
        list(conn.stream(WRITING))
