import contextlib

import pytest

import pqpool
from tests.session.late.support import REPLACE, SCHEMA, WHO, WHO_IS_LEFT, behind_a_pooler
from tests.support.helpers import backends, eventually, warm


@pytest.fixture(autouse=True)
def schema(admin):
    admin.execute(SCHEMA)


@pytest.fixture(params=["direct", "pooled"])
def conninfo(request, server, cleanup):
    return server if request.param == "direct" else cleanup.enter_context(behind_a_pooler(server))


@pytest.fixture
def warm_pool(admin, cleanup):
    def make(conninfo, **options):
        pool = cleanup.enter_context(pqpool.Pool.create(conninfo, size=1, wait=30, **options))
        for _ in range(4):  # until the reads are known to be quick
            warm(pool, WHO, ["warm"]), warm(pool, WHO_IS_LEFT)
        assert pool.diagnose(WHO).is_plain
        return pool

    return make


@pytest.fixture
def migration(admin, server):
    """Runs SQL that takes a lock, and commits it at the block's end, once a statement waits for that."""

    def is_awaited():
        return backends(admin, "wait_event_type = 'Lock'")

    @contextlib.contextmanager
    def migrating(sql=REPLACE):
        with pqpool.connect(server) as conn, conn.transaction():
            conn.execute(sql)
            yield is_awaited
            eventually(is_awaited)
        eventually(lambda: not backends(admin, "state = 'active'"))

    return migrating
