"""What the garbage collector frees of a pool or a connection that nobody holds."""

import contextlib
import gc
import json
import threading

import pytest

import pqpool
from tests.support.helpers import backends, eventually


class Service:
    """It holds what refers back to it."""

    is_failing = False

    def __init__(self, server):
        self.server = server

    def loads(self, text):
        return json.loads(text)

    def conninfo(self):
        if self.is_failing:
            raise LookupError
        return self.server


def is_all_freed(admin):
    gc.collect()
    # A weak reference would not do: the collector cuts those before it knows what stays.
    has_service = any(type(thing) is Service for thing in gc.get_objects())
    return not (has_service or backends(admin) or any(t.name == "pqpool-dropped" for t in threading.enumerate()))


def pool_with_a_decoder(service):
    service.pool = pqpool.Pool.create(service.server, size=2, name="dropped", json_loads=service.loads)
    assert service.pool.query_value("select '[1]'::jsonb") == [1]


def closed_pool(service):
    pool_with_a_decoder(service)
    service.pool.close()


def pool_with_a_borrow(service):
    pool_with_a_decoder(service)
    service.conn = service.pool.acquire()


def pool_whose_last_connect_failed(service):
    service.pool = pqpool.Pool.create(service.conninfo, size=2, min_size=1, name="dropped")
    service.is_failing = True
    with service.pool.connection():
        eventually(lambda: borrows_in_vain(service.pool) and service.pool.stats().connect_failures)


def borrows_in_vain(pool):
    with pytest.raises(pqpool.PoolTimeout):
        pool.acquire(0.05)
    return True


def pool_that_never_opened(service):
    with pytest.raises(pqpool.ConnectError):
        pqpool.Pool.create(service.server.replace("postgres@", "nobody@"), size=1, name="dropped")


def connection_with_a_decoder(service):
    service.conn = pqpool.connect(service.server, json_loads=service.loads)
    assert service.conn.query_value("select '[1]'::jsonb") == [1]


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize(
    "make",
    [
        pool_with_a_decoder,
        closed_pool,
        pool_with_a_borrow,
        pool_whose_last_connect_failed,
        pool_that_never_opened,
        connection_with_a_decoder,
    ],
)
def test_what_leads_back_to_its_holder_is_freed(admin, server, make, caplog):
    caplog.set_level("ERROR", "pqpool.pool")  # pytest keeps each record, and with it an error's frames
    make(Service(server))
    eventually(lambda: is_all_freed(admin))


class Reviver:
    def __init__(self, conn, revived):
        self.conn, self.revived, self.cycle = conn, revived, self

    def __del__(self):
        self.revived.append(self.conn)


def revive(revived):
    Reviver(revived.pop(), revived)
    gc.collect()


def test_a_borrow_in_use_outlives_any_number_of_collections(server, table):
    with pqpool.Pool.create(server, size=1) as pool:
        revived = [pool.acquire()]
        revived[0].execute("begin")
        for number in range(3):
            revive(revived)
            revived[0].execute("insert into t values ($1)", [number])
        with contextlib.closing(revived.pop()) as conn:
            conn.execute("commit")
    assert table() == [0, 1, 2]


def test_a_borrow_that_was_recovered_cannot_reach_the_next_borrowers_session(server, table):
    with pqpool.Pool.create(server, size=1) as pool:
        revived = [pool.acquire()]
        revive(revived)
        with pytest.warns(ResourceWarning, match="never given back"):
            revive(revived)
        with pool.transaction() as conn:
            conn.execute("insert into t values (1)")
            with pytest.raises(pqpool.InterfaceError, match="given back"):
                revived[0].execute("rollback")
            revived[0].release()
            assert revived[0].closed
            assert pool.stats().in_use == 1
    assert table() == [1]
