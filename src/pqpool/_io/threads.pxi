# How a thread, or a greenlet, waits for a socket.

# Each wait is cut into slices of this many seconds. A signal that is delivered to another thread interrupts no system
# call in this one, so we have to wake up to run its handler.
SLICE = 0.1
cdef dict MODULES = sys.modules
cdef unsigned long main_thread = threading.main_thread().ident


cdef object patched_gevent():
    """The gevent package if the process is monkey-patched, else None."""
    monkey = MODULES.get("gevent.monkey")
    if monkey is None or not monkey.is_module_patched("socket"):
        return None
    return MODULES["gevent"]


cdef inline bint in_main_thread() noexcept:
    return <unsigned long>PyThread_get_thread_ident() == main_thread


cdef inline int slice_of(double deadline) noexcept:
    return <int>ceil(1000 * max(0.0, min(SLICE, deadline - now())))


cdef bint poll_slice(int fd, short events, double deadline) except -1:
    """Waits at most one slice for the socket. True if it is ready."""
    cdef pollfd entry = pollfd(fd, events, 0)
    cdef int ready, milliseconds = slice_of(deadline)
    if patched_gevent() is not None:
        from gevent.select import poll as cooperative_poll
        poller = cooperative_poll()
        poller.register(fd, events)
        return bool(poller.poll(milliseconds))
    with nogil:
        ready = poll(&entry, 1, milliseconds)
    PyErr_CheckSignals()
    return ready > 0


cdef bint wait_for_socket(int fd, bint to_write, double deadline) except -1:
    """Waits at most one slice. True if the socket is ready."""
    return poll_slice(fd, POLLOUT if to_write else POLLIN, deadline)


cdef object call_blocking(function):
    """Calls a function that blocks inside C. gevent cannot switch there, so under gevent it runs on a real thread."""
    gevent = patched_gevent()
    return function() if gevent is None else gevent.get_hub().threadpool.apply(function)


@cython.final
cdef class NoWait:
    def __await__(self):
        return self

    def __iter__(self):
        return self

    def __next__(self):
        raise StopIteration


NO_WAIT = NoWait()
