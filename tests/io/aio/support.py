"""What the tests of the asyncio face share."""

import asyncio

from tests.support.helpers import eventually

INSERT = "insert into t values ($1)"


async def until(condition):
    await asyncio.to_thread(eventually, condition)
