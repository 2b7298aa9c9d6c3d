"""Each kind of loop, and pools that are used through their asyncio face."""

import asyncio

import pytest
import uvloop

import pqpool


@pytest.fixture(params=[asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def run(request):
    return request.param


@pytest.fixture
def make_pool(server, cleanup):
    return lambda conninfo=server, **options: cleanup.enter_context(pqpool.Pool.create(conninfo, **options)).aio
