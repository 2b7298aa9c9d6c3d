# How a task waits, and `Signal`, on which a task or a thread waits for another.

cdef object get_running_loop = asyncio.get_running_loop
cdef object running_loop_or_none = asyncio._get_running_loop


cdef object call_in_no_context(function, tuple args):
    """A loop keeps a callback's context alive, and ours outlive the request that happens to set them up."""
    return contextvars.Context().run(function, *args)


@cython.final
cdef class Wait:
    """A future for one task. Unlike asyncio's, it can resume the task without another turn of the loop."""

    cdef public bint _asyncio_future_blocking
    cdef readonly object _loop
    cdef object callback, context, cancel_message
    cdef bint finished, was_cancelled
    cdef Alarm alarm

    cdef int finish(self, bint at_once) except -1:
        """`at_once` is for callers that the loop itself called, with no task running."""
        if self.finished:
            return 0
        self.finished = True
        if self.alarm is not None:
            self.alarm.forget(self)
        callback, self.callback = self.callback, None
        if callback is None:
            return 0
        if at_once:
            self.context.run(callback, self)
        else:
            self._loop.call_soon(callback, self, context=self.context)
        return 0

    def _resume(self):
        self.finish(True)

    def __await__(self):
        return self

    def __iter__(self):
        return self

    def __next__(self):
        if self.callback is not None:  # two tasks drive one coroutine: this ends it, and the first must not hang
            self.finish(False)
            raise RuntimeError("another task awaits this call already")
        if not self.finished:
            self._asyncio_future_blocking = True
            return self
        raise StopIteration

    def get_loop(self):
        return self._loop

    def add_done_callback(self, callback, *, context=None):
        self.context = contextvars.copy_context() if context is None else context
        if self.finished:
            self._loop.call_soon(callback, self, context=self.context)
        else:
            self.callback = callback

    def cancel(self, msg=None):
        if self.finished:
            return False
        self.was_cancelled = True
        self.cancel_message = msg
        self.finish(False)
        return True

    def done(self):
        return self.finished

    def cancelled(self):
        return self.was_cancelled

    def result(self):
        if self.was_cancelled:
            raise asyncio.CancelledError(*(() if self.cancel_message is None else (self.cancel_message,)))


@cython.final
cdef class Alarm:
    """One timer for all the waits on a loop whose deadlines lie within 1% of each other."""

    cdef object loop, timer
    cdef double earliest, when
    cdef set waits
    cdef bint open  # whether further waits may join

    cdef int set_timer(self) except -1:
        self.timer = call_in_no_context(self.loop.call_later, (max(self.when - now(), 0.001), self._ring))
        return 0

    cdef int forget(self, Wait wait) except -1:
        wait.alarm = None
        self.waits.discard(wait)
        if not self.open and not self.waits:
            self.timer.cancel()
        return 0

    def _ring(self):
        if now() < self.when:  # uvloop's clock is coarser than ours
            self.set_timer()
            return
        self.open = False
        for wait in list(self.waits):
            (<Wait>wait).finish(False)


cdef enum Awaited:
    THE_SERVER, A_SIGNAL

cdef list open_alarms = [None, None]


cdef Wait new_wait(loop, double deadline, Awaited awaited):
    cdef Wait wait = Wait.__new__(Wait)
    wait._loop = loop
    if deadline == INFINITY:
        return wait
    cdef Alarm alarm = open_alarms[awaited]
    if alarm is None or alarm.loop is not loop or not alarm.open or not alarm.earliest <= deadline <= alarm.when:
        if alarm is not None and alarm.loop is loop:
            alarm.open = False
            alarm.forget(wait)
        alarm = Alarm.__new__(Alarm)
        alarm.loop = loop
        alarm.waits = set()
        alarm.open = True
        alarm.earliest = deadline
        alarm.when = deadline + min(0.05, max(0.0, deadline - now()) / 100)
        alarm.set_timer()
        open_alarms[awaited] = alarm
    alarm.waits.add(wait)
    wait.alarm = alarm
    return wait


@cython.final
cdef class Watcher:
    """Keeps a loop watching a wire between waits, as registering anew would cost two system calls each time.

    It watches its own duplicate of the socket: another thread may close the wire at any time, and a loop
    must never hold a descriptor that has been closed under it.
    """

    cdef Wire wire
    cdef object loop
    cdef int fd
    cdef bint writing, checks_peer
    cdef Wait wait
    cdef Exchange target

    def __cinit__(self):
        self.fd = -1

    def __dealloc__(self):
        self.close_descriptor()

    cdef void close_descriptor(self) noexcept:
        if self.fd >= 0:
            close(self.fd)
            self.fd = -1

    cdef int start(self, Wire wire, loop) except -1:
        self.wire = wire
        self.loop = loop
        self.fd = fcntl(pq.PQsocket(wire.conn), F_DUPFD_CLOEXEC, 0)
        if self.fd < 0:
            raise OSError(errno, os.strerror(errno))
        call_in_no_context(loop.add_reader, (self.fd, self._ready))
        return 0

    cdef int stop(self) except -1:
        """Only on the loop's thread, or once the loop has closed."""
        if self.fd >= 0 and not self.loop.is_closed():
            self.watch_writes(False)
            self.loop.remove_reader(self.fd)
        guard_enter(&self.wire.guard)
        try:
            self.wire.watchers.pop(self.loop, None)
            self.close_descriptor()
        finally:
            guard_leave(&self.wire.guard)
        # A task that was waiting when its loop closed gives its connection back once nothing holds it.
        cdef Wait wait = self.wait
        if wait is not None and self.loop.is_closed():
            wait.callback = None
            self.wait = self.target = None
        return 0

    cdef int watch_writes(self, bint on) except -1:
        if on != self.writing:
            self.writing = on
            if on:
                call_in_no_context(self.loop.add_writer, (self.fd, self._ready))
            else:
                self.loop.remove_writer(self.fd)
        return 0

    cdef int check_peer_later(self) except -1:
        call_in_no_context(self.loop.call_later, (min(1.0, self.wire.lifted_timeout / 2000.0), self._check_peer))
        self.checks_peer = True
        return 0

    def _check_peer(self):
        self.checks_peer = False
        if self.wait is not None and not self.wait.finished and self.wire.lifted_timeout:
            if self.wire.peer_vanished():
                self.wait.finish(False)
            else:
                self.check_peer_later()

    cdef bint pump(self) except -1:
        """True if the wait is over. An error here would reach only the loop's log, so it goes to the task instead."""
        try:
            if not self.wire.socket_failed:
                return self.wire.pump(self.target)
            self.wire.wait(self.target, INFINITY, None)
        except Exception as error:
            self.wire.interruption = NO_MEMORY if isinstance(error, MemoryError) else f"reading it raised {error!r}"
        return True

    def _ready(self):
        cdef Wait wait = self.wait
        # uvloop calls us only once for a socket in error, however much is left to read.
        cdef pollfd entry = pollfd(self.fd, 0, 0)
        if poll(&entry, 1, 0) > 0 and entry.revents & (POLLERR | POLLHUP):
            self.wire.socket_failed = True
        if wait is None or wait.finished:
            self.wait = self.target = None
            self.watch_writes(False)
            # Usually the answer to a reset. If the wire is someone else's to read, this would be called for ever.
            if not self.wire.tend():
                self.stop()
        elif self.pump():
            self.wait = self.target = None
            self.watch_writes(False)
            wait.finish(True)
        else:
            self.watch_writes(self.wire.writing)


@cython.final
cdef class Signal:
    """Set once, from any thread; awaited by one task of `loop`, or by one thread if that is None."""

    cdef object loop
    cdef Latch latch
    cdef Wait pending
    cdef Guard guard
    cdef bint is_set

    def __cinit__(self, loop):
        self.loop = loop
        if loop is None:
            self.latch = Latch.__new__(Latch)

    cpdef bint set(self) except -1:
        """False if nobody can ever wake, because the loop has closed."""
        guard_enter(&self.guard)
        cdef bint was_set = self.is_set
        self.is_set = True
        guard_leave(&self.guard)
        if was_set:
            return True
        if self.loop is None:
            self.latch.open()
        elif running_loop_or_none() is self.loop:
            if self.pending is not None:
                self.pending.finish(False)
        else:
            try:
                self.loop.call_soon_threadsafe(self._resume)
            except RuntimeError:
                return False
            except BaseException:  # from a signal handler, in the loop's Python code: the task must still wake
                self.loop.call_soon_threadsafe(self._resume)
                raise
        return True

    def _resume(self):
        if self.pending is not None:
            self.pending.finish(True)

    cpdef object wait(self, double deadline):
        """An awaitable that ends when the signal is set or the deadline has passed."""
        if self.is_set:
            return NO_WAIT
        if self.loop is not None:
            self.pending = new_wait(self.loop, deadline, A_SIGNAL)
            return self.pending
        self.latch.wait(deadline)
        return NO_WAIT
