# How a thread or a task waits for another.

@cython.final
cdef class Signal:
    """An event that any thread can set, once. One task of `loop` waits for it; or, with None, a thread or greenlet."""

    def __cinit__(self, loop):
        self.loop = loop
        if loop is not None:
            return
        if patched_gevent() is not None:
            from gevent.thread import allocate_lock
            self.green_lock = allocate_lock()
            self.green_lock.acquire()
            return
        self.lock = PyThread_allocate_lock()
        if self.lock == NULL:
            raise MemoryError
        PyThread_acquire_lock(self.lock, False)

    def __dealloc__(self):
        if self.lock != NULL:
            PyThread_free_lock(self.lock)

    cdef bint set(self) except -1:
        """Wakes the waiter. False if it can never wake, because its loop has closed."""
        guard_enter(&self.guard)
        cdef bint was_set = self.is_set
        self.is_set = True
        guard_leave(&self.guard)
        if was_set:
            return True
        if self.lock != NULL:
            PyThread_release_lock(self.lock)
        elif self.loop is None:
            self.green_lock.release()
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

    cdef int set_at_once(self) except -1:
        """Sets the signal, and runs the waiting task before returning. Only for a loop's callback, outside any task."""
        self.is_set = True
        return 0 if self.pending is None else self.pending.finish(True)

    cdef void forsake(self) noexcept:
        """Lets go of a task whose loop has closed, so that it can be collected."""
        if self.pending is not None:
            self.pending.callback = None

    cdef bint is_cancelled(self) noexcept:
        """Whether the task that waits for it has been cancelled, and has yet to hear of that."""
        return self.pending is not None and self.pending.cancellation is not None

    def _resume(self):
        if self.pending is not None:
            self.pending.finish(True)

    cdef object wait(self, double deadline):
        """An awaitable that ends when the signal is set or the deadline has passed."""
        if self.is_set:
            return NO_WAIT
        if self.loop is not None:
            self.pending = new_wait(self.loop, deadline, FOR_A_SIGNAL)
            return self.pending
        self.block(deadline)
        return NO_WAIT

    cdef int block(self, double deadline) except -1:
        cdef double duration, longest = SLICE if in_main_thread() else 3600
        cdef bint opened = False
        while not opened and (duration := min(longest, deadline - now())) > 0:
            if self.lock == NULL:
                opened = self.green_lock.acquire(True, duration)
                continue
            with nogil:
                opened = PyThread_acquire_lock_timed(self.lock, <long long>(duration * 1e6), True) == PY_LOCK_ACQUIRED
            PyErr_CheckSignals()
        return 0
