# How a task waits.

cdef object get_running_loop = asyncio.get_running_loop
cdef object running_loop_or_none = asyncio._get_running_loop


cpdef object loop_for(bint blocking):
    """What the operations of a blocking or an asyncio caller take as their `loop`."""
    return None if blocking else get_running_loop()


cdef bint in_loop() except -1:
    return running_loop_or_none() is not None


cdef bint in_task() except -1:
    return in_loop() and asyncio.current_task() is not None


cdef object call_in_no_context(function, tuple args):
    """Calls `function` in an empty context.

    A loop keeps each callback's context alive, and our callbacks outlive the request that happens to set them up.
    """
    return contextvars.Context().run(function, *args)


@cython.final
cdef class Wait:
    """A future for one task. Unlike asyncio's, it can resume the task without another turn of the loop."""

    cdef int finish(self, bint at_once) except -1:
        """Resumes the task. `at_once` runs it right here, which only a loop's callback may do, outside any task."""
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
        if self.callback is not None:  # two tasks drive one coroutine: fail it, but first wake the earlier task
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
        self.cancellation = () if msg is None else (msg,)
        self.finish(False)
        return True

    def done(self):
        return self.finished

    def cancelled(self):
        return self.cancellation is not None

    def result(self):
        if self.cancellation is not None:
            raise asyncio.CancelledError(*self.cancellation)


@cython.final
cdef class Started:
    """The rest of a coroutine that has been run to its first wait."""

    cdef object coroutine, awaited
    cdef bint has_waited

    def __cinit__(self, coroutine, awaited):
        self.coroutine = coroutine
        self.awaited = awaited

    def __await__(self):
        return self

    def __iter__(self):
        return self

    def __next__(self):
        if self.has_waited:
            return self.coroutine.send(None)
        self.has_waited = True
        return self.awaited

    def throw(self, *error):
        return self.coroutine.throw(*error)

    def close(self):
        self.coroutine.close()


@cython.final
cdef class Alarm:
    """One timer for all the waits on a loop whose deadlines lie within 1% of each other."""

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


cdef enum Purpose:  # waits for the same thing tend to have the same timeout
    FOR_A_SOCKET, FOR_A_SIGNAL

cdef list open_alarms = [None, None]


cdef Wait new_wait(loop, double deadline, Purpose purpose):
    cdef Wait wait = Wait.__new__(Wait)
    wait._loop = loop
    if deadline == INFINITY:
        return wait
    cdef Alarm alarm = open_alarms[purpose]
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
        open_alarms[purpose] = alarm
    alarm.waits.add(wait)
    wait.alarm = alarm
    return wait
