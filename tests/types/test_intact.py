"""No value is altered or dropped on its way in."""

import io
import math

import pandas as pd
import pytest

import pqpool

COPY = "copy t from stdin (format csv)"
INSERT = "insert into t values ($1, $2, $3)"


@pytest.mark.parametrize(
    "name",
    [
        "data/in.csv",
        "IN.CSV",
        " in.tsv ",
        '"my export.csv.gz"',
        "/tmp/export",
        "./x",
        "~/x",
        r"C:\data\x",
        "s3://b/x.txt",
    ],
)
def test_a_files_name_is_not_taken_for_its_content(admin, conn, name):
    admin.execute("create table t (x text)")
    with pytest.raises(pqpool.ProgrammingError, match=r"looks like a file's name; give a pathlib\.Path"):
        conn.copy_in("copy t from stdin (format csv, header)", name)
    assert conn.copy_in(COPY, name + "\n").rowcount == 1


def test_with_a_header_a_comma_does_not_make_it_a_row(admin, conn):
    admin.execute("create table t (x text, y text)")
    with pytest.raises(pqpool.ProgrammingError, match="looks like a file's name"):
        conn.copy_in("copy t from stdin (format csv, header)", "data/sales, 2024.csv")


def test_nor_is_that_of_any_file_that_exists(admin, conn, tmp_path, monkeypatch):
    admin.execute("create table t (x text)")
    monkeypatch.chdir(tmp_path)
    assert conn.copy_in(COPY, "export").rowcount == 1
    (tmp_path / "export").touch()
    with pytest.raises(pqpool.ProgrammingError, match="looks like a file's name"):
        conn.copy_in(COPY, "export")


@pytest.mark.parametrize("line", ["1,in.csv", "/tmp/a,/tmp/b", "1/2/2020,1.5", "example.com,x"])
def test_a_row_that_holds_one_is_data(admin, conn, line):
    admin.execute("create table t (x text, y text)")
    conn.copy_in(COPY, line)
    assert conn.query("table t") == [tuple(line.split(","))]


WAYS = {
    "copy_rows": lambda conn, rows: conn.copy_rows("t", ["id", "name", "score"], rows),
    "execute_many": lambda conn, rows: conn.execute_many(INSERT, rows),
}


@pytest.fixture
def frame(admin):
    admin.execute("create table t (id int, name varchar(9), score float8)")
    return pd.read_csv(io.StringIO("id,name,score\n1,Ada,\n2,,0.5\n"))


@pytest.mark.parametrize("way", WAYS)
def test_an_empty_cell_is_not_stored_as_the_text_nan(conn, frame, way):
    with pytest.raises(pqpool.DataError, match=r"rows\[1\].*NaN.*text is wanted; send None"):
        WAYS[way](conn, frame.itertuples(index=False))
    assert conn.query("table t") == []
    WAYS[way](conn, frame.head(1).itertuples(index=False))
    assert math.isnan(conn.query_value("select score from t"))


@pytest.mark.parametrize("way", WAYS)
def test_na_is_null(conn, frame, way):
    WAYS[way](conn, frame.convert_dtypes().itertuples(index=False))
    assert conn.query("table t") == [(1, "Ada", None), (2, None, 0.5)]


@pytest.mark.parametrize(
    ("sql", "value"),
    [
        ("insert into t (name) values ($1)", math.nan),
        ("update t set name = $1", math.nan),
        ("select $1::text", math.nan),
        ("insert into t (name) select unnest($1::text[])", ["a", math.nan]),
        ("insert into t (name) select * from unnest($1)", ["a", math.nan]),
        ("select $1::t", (1, math.nan, 1.0)),
    ],
)
def test_nan_becomes_text_in_no_other_way(conn, frame, sql, value):
    with pytest.raises(pqpool.DataError, match="NaN"):
        conn.execute(sql, [value])


def test_nan_and_na_keep_their_meaning_elsewhere(conn, frame):
    assert math.isnan(conn.query_value("select $1", [math.nan]))
    assert math.isnan(conn.query_value("insert into t (score) select * from (select $1) s returning score", [math.nan]))
    assert conn.query_one("select $1::int[], $2::jsonb", [[1, pd.NA], {"a": pd.NA}]) == ([1, None], {"a": None})


def test_a_codec_on_a_domain_is_refused(admin, make_pool):
    admin.execute("create domain cents as int")
    with pytest.raises(pqpool.ConnectError, match="the domain 'cents', but the server reports its columns as integer"):
        make_pool(codecs={"cents": pqpool.Codec(lambda text: int(text) / 100)})
