"""Blocks of `using_settings` that end out of order, in generators, tasks and requests."""

import asyncio
import contextlib
import contextvars
import gc
import itertools
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django.db import InterfaceError, close_old_connections, transaction
from django.http import StreamingHttpResponse

from pqpool.django import using_settings
from tests.django.support import request, rows, value

NAMES = ("app.a", "app.b")
SHOWN = "select " + ", ".join(f"coalesce(current_setting('{name}', true), '')" for name in NAMES)


def tenant():
    return value(SHOWN)


def test_a_streaming_body_has_its_own_block_and_leaves_none_on_the_thread(configure):
    def body():
        with using_settings({"app.a": "body"}):
            for _ in range(3):
                yield tenant()

    with request():
        with using_settings({"app.a": "middleware"}):
            chunks = iter(StreamingHttpResponse(body()))
            assert (next(chunks), tenant()) == (b"body", "middleware")
        assert (tenant(), list(chunks), tenant()) == ("", [b"body"] * 2, "")
    with request():
        assert tenant() == ""


def test_an_async_body_can_be_closed_by_another_task(configure):
    async def body():
        async with using_settings({"app.a": "body"}):
            while True:
                yield await sync_to_async(tenant)()

    async def main():
        chunks = body()
        async with ThreadSensitiveContext():
            seen = [await anext(chunks), await sync_to_async(tenant)(), await anext(chunks)]
            await asyncio.create_task(chunks.aclose())
            seen.append(await sync_to_async(tenant)())
            await sync_to_async(close_old_connections)()
        return seen

    assert asyncio.run(main()) == ["body", "", "body", ""]


def test_a_thread_whose_settings_are_in_doubt_is_refused(configure):
    def body():
        with using_settings({"app.a": "body"}):
            yield

    next(chunks := body())
    with ThreadPoolExecutor() as threads, pytest.raises(InterfaceError, match="not certain"):
        threads.submit(contextvars.copy_context().run, using_a_connection_once).result()
    chunks.close()


def using_a_connection_once():
    with request():
        return tenant()


def test_a_block_that_is_never_left_ends_with_its_request(configure):
    def middleware():
        using_settings({"app.a": "forgotten"}).__enter__()

    with using_settings({"app.a": "outer"}):
        with request():
            middleware()
            assert tenant() == "forgotten"
        with request():
            assert tenant() == "outer"


def test_a_context_manager_that_is_written_as_a_generator_is_an_ordinary_block(configure):
    @contextlib.contextmanager
    def as_tenant(name):
        with using_settings({"app.a": name}):
            yield

    with as_tenant("a"), contextlib.ExitStack() as stack:
        assert tenant() == "a"
        stack.enter_context(as_tenant("b"))
        assert tenant() == "b"
    assert tenant() == ""


class Program:
    """Takes random steps. Each step is told the settings that are its own, by the text of the program."""

    def __init__(self, seed):
        self.rng, self.numbers = random.Random(seed), itertools.count()
        self.suspended, self.answered = [], 0

    def block(self, own):
        more = {self.rng.choice(NAMES): str(next(self.numbers))}
        return using_settings(more), own | more

    def query(self, own):
        with transaction.atomic() if self.rng.random() < 0.2 else contextlib.nullcontext():
            assert rows(SHOWN) == [tuple(own.get(name, "") for name in NAMES)]
        self.answered += 1

    def pick(self):
        return self.suspended.pop(self.rng.randrange(len(self.suspended)))

    def generator(self, outer, depth):
        block, own = self.block(outer)
        with block:
            for _ in range(self.rng.randint(1, 3)):
                self.run(own, depth + 1)
                yield

    def run(self, own, depth=0):
        for step in self.rng.choices(["query", "block", "start", "resume", "close"], [3, 2, 2, 3, 1], k=4 - depth):
            if step == "block":
                block, inner = self.block(own)
                with block:
                    self.run(inner, depth + 1)
            elif step == "start" or (step == "resume" and self.suspended):
                generator = self.generator(own, depth) if step == "start" else self.pick()
                if next(generator, "ended") is None:
                    self.suspended.append(generator)
            elif step == "close" and self.suspended:
                self.pick().close()
            self.query(own)

    async def async_generator(self, outer, depth):
        block, own = self.block(outer)
        async with block:
            for _ in range(self.rng.randint(1, 3)):
                await self.run_async(own, depth + 1)
                yield

    async def run_async(self, own, depth=0):
        for step in self.rng.choices(["block", "start", "resume", "close", "tasks"], [2, 2, 3, 1, 1], k=3 - depth):
            if step == "block":
                block, inner = self.block(own)
                async with block:
                    await self.run_async(inner, depth + 1)
            elif step == "start" or (step == "resume" and self.suspended):
                generator = self.async_generator(own, depth) if step == "start" else self.pick()
                if await anext(generator, "ended") is None:
                    self.suspended.append(generator)
            elif step == "close" and self.suspended:
                await asyncio.create_task(self.pick().aclose())
            elif step == "tasks":
                await asyncio.gather(self.task(own), self.task(own))
            await sync_to_async(self.query)(own)

    async def task(self, own):
        await sync_to_async(self.query)(own)
        mine = {name: str(next(self.numbers)) for name in NAMES}
        async with using_settings(mine):
            await sync_to_async(self.query)(mine)


@pytest.mark.parametrize("seed", range(4))
def test_random_blocks_in_generators_and_requests(configure, seed):
    program = Program(seed)
    for _ in range(12):
        with request():
            program.run({})
        if program.rng.random() < 0.3:
            program.suspended.clear()
            gc.collect(0)
    program.suspended.clear()
    assert program.answered > 100


@pytest.mark.parametrize("seed", range(4))
def test_random_blocks_in_async_generators_and_tasks(configure, seed):
    async def serve():
        async with ThreadSensitiveContext():
            await program.run_async({})
            await sync_to_async(close_old_connections)()

    async def main():
        for _ in range(20):
            await asyncio.create_task(serve())
        for generator in program.suspended:
            await generator.aclose()

    program = Program(seed)
    asyncio.run(main())
    assert program.answered > 100
