"""Server settings for the queries of one block of code, such as a tenant's request.

The open blocks are in a context variable, because an async view's queries run on another thread. But a generator has no
context of its own: while it is suspended, its block would stay in force for its caller, and it may be resumed in
another context. So a generator's block is found by its frame, and counts only while that is on the stack.
"""

from __future__ import annotations

import asyncio
import functools
import inspect
import sys
import threading
from collections.abc import Iterator, Mapping
from contextvars import ContextVar, copy_context
from datetime import timedelta
from types import EllipsisType, FrameType, MappingProxyType
from typing import Any, NamedTuple

from asgiref.sync import SyncToAsync
from django.core import signals
from django.core.exceptions import ImproperlyConfigured
from django.db import DEFAULT_DB_ALIAS, connections

import pqpool
from pqpool import _adapting, driver

NO_SETTINGS: Mapping[str, str] = MappingProxyType({})
UNCERTAIN = "\0"  # a value that no setting can have
STALENESS = "\0"  # stands for an alias, under which the blocks of `allow_stale` keep their seconds by alias
GENERATOR = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
ENTER_FOR_THEIR_CALLER = ("__enter__", "__aenter__", "enter_context", "enter_async_context")
THREADS_INHERIT = getattr(sys.flags, "thread_inherit_context", False)  # the default without a GIL, from Python 3.14
CANNOT_TELL = (
    "this task or thread was started after a generator had entered using_settings(), so it is not certain whether that"
    " block's settings are meant for it. Enter using_settings() there too, or keep the block out of the generator"
)

ByAlias = Mapping[str, Mapping[str, str]]


class Block:
    """An entered block. Its `settings` include those that it found in force, and it keeps them to its end."""

    def __init__(self, settings: ByAlias, frame: FrameType | None) -> None:
        self.settings = settings
        self.frame = frame  # of its `with`; None once it has been left, or if it stands for what a task inherited
        self.is_a_generators = bool(frame and frame.f_code.co_flags & GENERATOR)
        self.inside = _generators_block() if frame and _in_generators else None
        self.entered_by = _task_or_thread() if self.is_a_generators else None
        _entered.set((*_entered.get(), self))
        if THREADS_INHERIT:
            _keep_from_new_threads()
        if self.is_a_generators:
            _in_generators[frame] = (*_in_generators.get(frame, ()), self)
            if isinstance(self.entered_by, asyncio.Task):
                _follow_sync_to_async()
                if not isinstance((loop := self.entered_by.get_loop()).get_task_factory(), _TaskFactory):
                    loop.set_task_factory(_TaskFactory(loop.get_task_factory()))

    def leave(self) -> None:
        """Works in any order, and from any context."""
        frame, self.frame = self.frame, None
        if frame in _in_generators:
            _in_generators[frame] = tuple(block for block in _in_generators[frame] if block is not self)
            if not _in_generators[frame]:
                del _in_generators[frame]
        _entered.set(tuple(block for block in _entered.get() if block is not self))


class _Caller(NamedTuple):
    """The task that awaits the `sync_to_async` call that is running, and the generator's block that it is in."""

    task: object = None
    block: Block | None = None


_entered: ContextVar[tuple[Block, ...]] = ContextVar("pqpool_blocks", default=())
_before_request: ContextVar[tuple[Block, ...] | None] = ContextVar("pqpool_blocks_before_request", default=None)
_caller: ContextVar[_Caller] = ContextVar("pqpool_caller", default=_Caller())  # noqa: B039
_in_generators: dict[FrameType | None, tuple[Block, ...]] = {}


def wanted(alias: str) -> Mapping[str, str]:
    """The settings for a query that the caller runs now."""
    if not _in_generators and not _entered.get():
        return NO_SETTINGS
    settings = _in_force().get(alias, NO_SETTINGS)
    if UNCERTAIN in settings.values():
        raise pqpool.InterfaceError(CANNOT_TELL)
    return settings


def allowed_staleness(alias: str) -> float | EllipsisType:
    """For a query that the caller runs now. With `...` the pool's option applies."""
    if not _in_generators and not _entered.get():
        return ...
    seconds = _in_force().get(STALENESS, NO_SETTINGS).get(alias)
    return ... if seconds is None else 0 if seconds == UNCERTAIN else float(seconds)


def _in_force() -> ByAlias:
    entered = _entered.get()
    if _in_generators and (running := _generators_block()):
        inner = [block for block in entered if block.inside is running and not block.is_a_generators]
        return (inner[-1] if inner else running).settings
    if entered and not entered[-1].is_a_generators:
        return entered[-1].settings
    last = max((at for at, block in enumerate(entered) if not block.is_a_generators), default=-1)
    settings = entered[last].settings if last >= 0 else {}
    for block in entered[last + 1 :]:
        # Whoever entered it is now outside its generator. But a task may have been started on either side.
        if block.entered_by not in (_task_or_thread(), None if _current_task() else _caller.get().task):
            settings = _agreed(settings, block.settings)
    return settings


def _agreed(first: ByAlias, second: ByAlias) -> ByAlias:
    pairs = {alias: (first.get(alias, {}), second.get(alias, {})) for alias in {*first, *second}}
    return {
        alias: {name: one[name] if one.get(name) == other.get(name) else UNCERTAIN for name in {*one, *other}}
        for alias, (one, other) in pairs.items()
    }


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def _generators_block() -> Block | None:
    """The innermost block of a generator that is running the caller, on this thread or by `sync_to_async`."""
    for frame in _stack(sys._getframe()):
        if blocks := _in_generators.get(frame):
            return blocks[-1]
        if frame.f_code is SyncToAsync.thread_handler.__code__:  # what lies beyond is only lending its thread
            break
    return _caller.get().block


def _current_task() -> object:
    return asyncio.current_task() if asyncio._get_running_loop() else None


def _task_or_thread() -> object:
    return _current_task() or threading.current_thread()


@functools.cache
def _follow_sync_to_async() -> None:
    """Has `sync_to_async` note its caller, whose stack its thread cannot see. asgiref has no hook for that."""
    call: Any = SyncToAsync.__call__

    @functools.wraps(call)
    async def noting_caller(*args: Any, **keywords: Any) -> Any:
        earlier = _caller.get()
        _caller.set(_Caller(_current_task(), _generators_block() if _in_generators else None))
        try:
            return await call(*args, **keywords)
        finally:
            _caller.set(earlier)

    SyncToAsync.__call__ = noting_caller  # type: ignore[method-assign]


def _forget_blocks() -> None:
    _entered.set(())
    _caller.set(_Caller())


@functools.cache
def _keep_from_new_threads() -> None:
    """Or an executor's worker would run all later jobs with the settings of the block that happened to start it."""
    start: Any = threading.Thread.start

    @functools.wraps(start)
    def starting_outside(thread: threading.Thread) -> None:
        context = copy_context()
        context.run(_forget_blocks)
        context.run(start, thread)

    threading.Thread.start = starting_outside  # type: ignore[method-assign, assignment]


class _TaskFactory(NamedTuple):
    """Gives a new task the settings of the place that starts it. Its context alone may not show them."""

    earlier: Any

    def __call__(self, loop: asyncio.AbstractEventLoop, work: Any, **keywords: Any) -> Any:
        return copy_context().run(self._start, loop, work, keywords)

    def _start(self, loop: asyncio.AbstractEventLoop, work: Any, keywords: dict[str, Any]) -> Any:
        if _in_generators or _entered.get():
            settings = _in_force()
            _forget_blocks()
            Block(settings, None)
        return self.earlier(loop, work, **keywords) if self.earlier else asyncio.Task(work, loop=loop, **keywords)


def _owner_of(frame: FrameType) -> FrameType:
    """The frame whose `with` has led to this one. A generator may be acting as a context manager, or as a fixture."""
    owner = None
    for caller in _stack(frame):
        is_pytest = str(caller.f_globals.get("__name__")).startswith(("_pytest.fixtures", "pytest_asyncio"))
        if caller.f_code.co_name in ENTER_FOR_THEIR_CALLER or is_pytest:
            owner = None
        elif not caller.f_code.co_flags & GENERATOR:
            return owner or caller
        else:
            owner = owner or caller
    return owner or frame


def _note_request(**_: object) -> None:
    _before_request.set(_entered.get())


def _end_request(**_: object) -> None:
    """Drops the blocks that the request has entered and not left, except those whose `with` is still running."""
    before, entered = _before_request.get(), _entered.get()
    if before is not None and entered != before:
        stack = set(_stack(sys._getframe()))
        _entered.set(tuple(block for block in entered if block in before or block.frame in stack))
    _before_request.set(None)


signals.request_started.connect(_note_request)
signals.request_finished.connect(_end_request)


class _Using:
    def __init__(self, using: str, key: str, settings: Mapping[str, str]) -> None:
        if not getattr(connections[using], "uses_pqpool", False):  # or its queries would run without them
            name = type(self).__name__
            raise ImproperlyConfigured(f"{name}() needs the ENGINE of database {using!r} to be pqpool.django")
        self._alias, self._settings = key, settings
        self._block: Block | None = None

    def __enter__(self) -> None:
        if self._block is not None:
            raise RuntimeError(f"this block is in use already; call {type(self).__name__}() for each one")
        outer = _in_force()
        settings = {**outer, self._alias: {**outer.get(self._alias, {}), **self._settings}}
        self._block = Block(settings, _owner_of(sys._getframe()))

    def __exit__(self, *exception: object) -> None:
        block, self._block = self._block, None
        if block is not None:
            block.leave()

    async def __aenter__(self) -> None:
        self.__enter__()

    async def __aexit__(self, *exception: object) -> None:
        self.__exit__()


class using_settings(_Using):
    """A block, for `with` or `async with`, whose queries run with these server settings.

    Blocks nest. A query has the settings of the place where it is run, and not of where its `QuerySet` was built.

    Args:
        settings: Names and values, such as `{"role": "tenant", "app.tenant_id": 7}`.
        using: The alias of the database.

    Raises:
        ImproperlyConfigured: That database does not use pqpool.
        TypeError: A value is of a type that no setting has.
        ValueError: A name is not that of a setting.
    """

    def __init__(self, settings: driver.Settings, using: str = DEFAULT_DB_ALIAS) -> None:
        super().__init__(using, using, {name.lower(): it for name, it in _adapting.checked_settings(settings).items()})


class allow_stale(_Using):
    """A block, for `with` or `async with`, whose reads may be answered by a standby that is a little behind.

    Args:
        seconds: How old an answer may be. With 0 it is never stale, whatever an outer block or the pool allows.
        using: The alias of the database.

    Raises:
        ImproperlyConfigured: That database does not use pqpool.
        TypeError: `seconds` is no number and no `timedelta`.
        ValueError: It is negative.
    """

    def __init__(self, seconds: float | timedelta, using: str = DEFAULT_DB_ALIAS) -> None:
        super().__init__(using, STALENESS, {using: str(_adapting.seconds("seconds", seconds or 0, True))})
