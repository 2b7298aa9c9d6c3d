"""Pools whose reads can be lazy from the first."""

import pytest

from tests.lending.lazy.support import DIVIDE, READ, SCHEMA, WRITE
from tests.support.helpers import warm


@pytest.fixture
def lazy(admin, make_pool):
    """Makes a pool that knows the statements above."""
    admin.execute(SCHEMA)

    def make(*args, **options):
        pool = make_pool(*args, **options)
        for sql, params in [(READ, [1]), (DIVIDE, [1]), (WRITE, ["a"]), ("table who", [])]:
            warm(pool, sql, params)
        return pool

    return make
