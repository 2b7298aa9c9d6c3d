# How a thread, or a greenlet, waits.

# Waits are cut into slices, because a signal that reaches another thread interrupts no system call here.
cdef double SLICE = 0.1
cdef dict MODULES = sys.modules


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


cdef object held_lock():
    gevent = patched_gevent()
    if gevent is None:
        lock = threading.Lock()
    else:
        from gevent.thread import allocate_lock
        lock = allocate_lock()
    lock.acquire()
    return lock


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
