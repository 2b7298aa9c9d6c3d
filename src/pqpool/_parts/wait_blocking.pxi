# How a thread, or a greenlet, waits.

# Waits are cut into slices, because a signal that reaches another thread interrupts no system call here.
cdef double SLICE = 0.1
cdef dict MODULES = sys.modules
cdef unsigned long main_thread = threading.main_thread().ident


cpdef double now() noexcept:
    """The clock of every deadline."""
    cdef timespec time
    clock_gettime(CLOCK_MONOTONIC, &time)
    return time.tv_sec + time.tv_nsec * 1e-9


cdef object patched_gevent():
    """The gevent package if the process is monkey-patched, else None."""
    monkey = MODULES.get("gevent.monkey")
    if monkey is None or not monkey.is_module_patched("socket"):
        return None
    return MODULES["gevent"]


cdef inline int slice_of(double deadline) noexcept:
    return <int>ceil(1000 * max(0.0, min(SLICE, deadline - now())))


cdef bint poll_slice(int fd, short events, double deadline) except -1:
    """Waits at most one slice for the socket. True if it is ready."""
    cdef pollfd entry = pollfd(fd, events, 0)
    cdef int ready, milliseconds = slice_of(deadline)
    gevent = patched_gevent()
    if gevent is not None:
        from gevent.select import poll as cooperative_poll
        poller = cooperative_poll()
        poller.register(fd, events)
        return bool(poller.poll(milliseconds))
    with nogil:
        ready = poll(&entry, 1, milliseconds)
    PyErr_CheckSignals()
    return ready > 0


@cython.final
cdef class Latch:
    """Opened once, from any thread. One thread or greenlet waits for that."""

    cdef PyThread_type_lock lock
    cdef object green_lock
    cdef Request request  # that may be given a head start
    cdef Wire wire  # on which it has been

    def __cinit__(self):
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

    cdef int open(self) except -1:
        if self.lock == NULL:
            self.green_lock.release()
        else:
            PyThread_release_lock(self.lock)
        return 0

    cdef int wait(self, double deadline) except -1:
        cdef double longest = SLICE if <unsigned long>PyThread_get_thread_ident() == main_thread else 3600
        cdef double duration
        cdef int status
        cdef bint opened = False
        while not opened and (duration := min(longest, deadline - now())) > 0:
            if self.lock == NULL:
                opened = self.green_lock.acquire(True, duration)
            else:
                with nogil:
                    status = PyThread_acquire_lock_timed(self.lock, <long long>(duration * 1e6), True)
                    opened = status == PY_LOCK_ACQUIRED
                    if opened and self.wire is not None:
                        use_head_start(self.wire)
                PyErr_CheckSignals()
        return 0


@cython.final
cdef class NoWait:
    """What a blocking wait gives its caller to await: the waiting is already over."""

    def __await__(self):
        return self

    def __iter__(self):
        return self

    def __next__(self):
        raise StopIteration


cdef NoWait NO_WAIT = NoWait()
