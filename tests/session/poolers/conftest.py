"""PgBouncers in front of the tests' server."""

import threading

import pytest

import pqpool
from tests.session.poolers.support import RefusesReadWrite
from tests.support.helpers import in_background
from tests.support.relay import relay
from tests.support.servers import pgbouncer


@pytest.fixture(params=["session", "transaction"])
def mode(request):
    return request.param


@pytest.fixture
def bouncer(server, cleanup):
    return lambda *args, **keywords: cleanup.enter_context(pgbouncer(server, *args, **keywords))


@pytest.fixture
def crowded(bouncer, cleanup):
    """A transaction pooler whose backends change hands whenever they are let go."""
    conninfo, stop = bouncer("transaction", 3), threading.Event()

    def borrow():
        with pqpool.Pool.create(conninfo, size=1) as pool:
            while not stop.is_set():
                pool.execute("select pg_sleep(0.001)")

    for other in [in_background(borrow) for _ in range(3)]:
        cleanup.callback(other.result)
    cleanup.callback(stop.set)
    return conninfo


@pytest.fixture
def modern(bouncer):
    conninfo = bouncer("transaction", 3)
    if not conninfo.keeps_names:
        pytest.skip("this PgBouncer keeps no prepared statements; `make matrix PGBOUNCER=1.24` has one that does")
    return conninfo


@pytest.fixture
def refusing(cleanup):
    return lambda bouncer: cleanup.enter_context(relay(bouncer.port, RefusesReadWrite))
