"""A plain read outlives its connection where it can, and never leaves doubt."""

import pytest

import pqpool
from tests.support.helpers import warm

LOOKUP = "select note from t where note = $1"


@pytest.fixture
def reader(admin, proxy, make_pool, table):
    admin.execute("insert into t values (1, 'needle')")
    pool = make_pool(proxy.conninfo, size=2)
    warm(pool, LOOKUP, ["a"])
    return pool


@pytest.mark.parametrize("way", ["shortcut", "connection", "transaction"])
def test_a_borrows_first_read_outlives_its_connection(proxy, reader, way):
    proxy.cut_after = b"needle"
    if way == "shortcut":
        assert reader.query_value(LOOKUP, ["needle"]) == "needle"
    else:
        with getattr(reader, way)() as conn:
            assert conn.query_value(LOOKUP, ["needle"]) == "needle"
            assert conn.in_transaction == (way == "transaction")
    assert reader.stats().discards == {"lost": 1}


def test_a_later_one_does_not_but_leaves_no_doubt(proxy, reader):
    with reader.connection() as conn:
        conn.execute("set work_mem = '9MB'")
        proxy.cut_after = b"needle"
        with pytest.raises(pqpool.ConnectionLost) as raised:
            conn.query(LOOKUP, ["needle"])
    assert type(raised.value) is pqpool.ConnectionLost


def test_a_read_that_ends_every_connection_is_not_sent_for_ever(proxy, reader, monkeypatch):
    monkeypatch.setattr(type(proxy), "cut_after", property(lambda _: b"needle", lambda *_: None), raising=False)
    with pytest.raises(pqpool.ConnectionLost):
        reader.query(LOOKUP, ["needle"])
    assert proxy.sent.count(b"needle") == 4


def test_a_read_that_times_out_leaves_no_doubt(admin, reader):
    with admin.transaction():
        admin.execute("lock table t")
        with pytest.raises(pqpool.QueryTimeout) as raised:
            reader.query(LOOKUP, ["needle"], timeout=0.05)
    assert type(raised.value) is pqpool.QueryTimeout
