# What happens at a fork, at the exit of the process, and at garbage collection.

cdef double EXIT_GRACE = 1.0
cdef set living = set()  # weak references to every object that has an `_after_fork` method
cdef set unfinished = set()  # connections in the middle of a connect or a cancel


cdef int mind_at_fork(thing) except -1:
    # Not a WeakSet: its callback is Python code, where a signal handler's exception would be swallowed.
    living.add(weakref.ref(thing, living.discard))
    return 0


cdef void count_fork() noexcept:
    global forks
    forks += 1


def _after_fork():
    global main_thread
    main_thread = PyThread_get_thread_ident()
    unfinished.clear()
    for thing in [reference() for reference in list(living)]:
        if thing is not None:
            thing._after_fork()


pthread_atfork(NULL, NULL, count_fork)  # also sees forks that Python's hooks are not told of
os.register_at_fork(after_in_child=_after_fork)


cdef int delay_exit(thing) except -1:
    """Makes the exit of the process wait up to EXIT_GRACE for `thing`, until `allow_exit` is called.

    OpenSSL must not be torn down during a connect, and the cancel that Ctrl-C has just caused should go out.
    """
    unfinished.add(thing)
    return 0


cdef int allow_exit(thing) except -1:
    unfinished.discard(thing)
    return 0


@atexit.register
def _before_exit():
    global exiting
    cdef double deadline = now() + EXIT_GRACE
    exiting = True
    while unfinished and now() < deadline:
        time.sleep(0.005)
    exiting = False  # a later exit handler may still want a connection


@cython.final
cdef class Will:
    """Calls a function when its owner is freed, unless it has been revoked.

    The collector runs the finalizers of a cycle in any order, and another finalizer may still use the owner, or keep it
    alive. So the owner's finalizer only makes a will, which keeps the arguments intact until the owner is really gone.

    If the arguments refer back to the owner, as a user's decoder or an error's traceback can, the owner is never freed.
    So the will also runs when the collector finds the owner a second time.
    """

    def __cinit__(self, function, *args):
        self.function = function
        self.args = args

    def __del__(self):
        if self.function is not None:
            self.has_run = True
            self.function(*self.args)

    cdef void hide_from_collector(self) noexcept:
        """Keeps the collector from running the will. Its owner is in use again, and may next be found mid-call."""
        PyObject_GC_UnTrack(<void*>self)

    cdef void revoke(self) noexcept:
        self.function = self.args = None
