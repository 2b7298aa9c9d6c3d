"""A server with skewed tables, on which a test can count the buffers that each run has read."""

import pytest

import pqpool
from pqpool.testing import temporary_server
from tests.session.plans.support import DATA, LOGGING, Meter


@pytest.fixture(scope="package")
def skewed():
    with temporary_server({"autovacuum": "off", "max_parallel_workers_per_gather": 0, "jit": "off"}) as server:
        with pqpool.connect(server) as conn:
            conn.execute(DATA)
            conn.execute("vacuum analyze")
            conn.execute(LOGGING)
        yield server


@pytest.fixture
def server(skewed):
    return skewed


@pytest.fixture
def meter(server):
    meter = Meter(server)
    yield meter
    assert "ERROR:" not in meter.whole_log()
