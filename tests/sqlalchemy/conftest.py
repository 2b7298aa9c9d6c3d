"""Engines of the kind that `on_both_engines` asks for."""

import pytest
import sqlalchemy as sa
from sqlalchemy.ext.asyncio import create_async_engine

from tests.sqlalchemy.support import url_of


@pytest.fixture
def engines(request, server):
    made = []

    def make(url=None, **options):
        url, options = url or url_of(server), {"pool_size": 1, "max_overflow": 0} | options
        made.append(
            create_async_engine(url, **options).sync_engine if make.is_async else sa.create_engine(url, **options)
        )
        return made[-1]

    make.is_async = request.param == "asyncio"
    yield make
    for engine in made:
        engine.dispose()
