"""SQLAlchemy's own suite for dialects. It has its own pytest plugin, so `run.py` starts it apart from our tests."""

import pytest
from sqlalchemy.dialects import registry

# The suite picks its engine by the URL alone.
registry.register("postgresql.pqpool_async", "pqpool.sqlalchemy._dialect", "AsyncDialect")
pytest.register_assert_rewrite("sqlalchemy.testing.assertions")

from sqlalchemy.testing.plugin.pytestplugin import *  # noqa: E402, F403
