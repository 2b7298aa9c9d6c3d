"""Lets one test, written as blocking code, drive either face."""

import asyncio
import inspect
import threading

import uvloop

import pqpool


class Threads:
    is_async = False

    def create(self, conninfo, **options):
        return pqpool.Pool.create(conninfo, **options)

    def connect(self, conninfo, **options):
        return pqpool.connect(conninfo, **options)

    def stop(self):
        pass


class Tasks:
    """Runs each call of the asyncio face on a loop in another thread, and waits for it."""

    is_async = True

    def __init__(self, new_loop):
        self.loop = new_loop()
        self.thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self.thread.start()

    def call(self, function, *args, **keywords):
        async def called():
            try:
                value = function(*args, **keywords)
                return (await value if inspect.isawaitable(value) else value), None
            except BaseException as error:
                return None, error

        value, error = asyncio.run_coroutine_threadsafe(called(), self.loop).result()
        if error is not None:
            raise error
        return Driven(self, value) if is_driven(value) else value

    def create(self, conninfo, **options):
        return self.call(pqpool.AsyncPool.create, conninfo, **options)

    def connect(self, conninfo, **options):
        return self.call(pqpool.connect_async, conninfo, **options)

    def stop(self):
        self.loop.call_soon_threadsafe(self.loop.stop)
        self.thread.join()
        self.loop.close()


def is_driven(value):
    return hasattr(value, "__aenter__") or hasattr(value, "__anext__") or type(value).__name__ == "Answer"


class Driven:
    def __init__(self, face, target):
        vars(self).update(face=face, target=target)

    def __getattr__(self, name):
        value = getattr(self.target, name)
        return (lambda *args, **keywords: self.face.call(value, *args, **keywords)) if callable(value) else value

    def __setattr__(self, name, value):
        setattr(self.target, name, value)

    def __repr__(self):
        return repr(self.target)

    def __enter__(self):
        return self.face.call(self.target.__aenter__)

    def __exit__(self, *exception):
        return self.face.call(self.target.__aexit__, *exception)

    def __iter__(self):
        return self

    def __next__(self):
        try:
            return self.face.call(self.target.__anext__)
        except StopAsyncIteration:
            raise StopIteration from None

    def use(self, fn, **keywords):
        return self.face.call(self.target.use, self._on_a_thread(fn), **keywords)

    def transact(self, fn, **keywords):
        return self.face.call(self.target.transact, self._on_a_thread(fn), **keywords)

    def _on_a_thread(self, fn):
        return lambda conn: asyncio.to_thread(fn, Driven(self.face, conn))


FACES = {
    "threads": Threads,
    "asyncio": lambda: Tasks(asyncio.new_event_loop),
    "uvloop": lambda: Tasks(uvloop.new_event_loop),
}
