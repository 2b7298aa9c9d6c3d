# After a fork the child must leave the parent's connections alone, and make its own.

cdef unsigned int forks = 0  # how many lie between the process that loaded this module and this one
cdef set living = set()  # weak references to every wire and lender


cdef int mind_at_fork(thing) except -1:
    # Not a WeakSet: its callback is Python code, where a signal handler's exception would be swallowed.
    living.add(weakref.ref(thing, living.discard))
    return 0


cdef void count_fork() noexcept:
    global forks
    forks += 1


def _after_fork():
    """Lets go of the parent's sockets without a word to the server. PQfinish would end the sessions."""
    global main_thread
    cdef Wire wire
    main_thread = PyThread_get_thread_ident()
    unstopped.clear()
    dialling.clear()
    for thing in [reference() for reference in list(living)]:
        if isinstance(thing, Lender):
            memset(&(<Lender>thing).guard, 0, sizeof(Guard))  # a thread that no longer exists may have held it
        elif thing is not None:
            wire = thing
            close(pq.PQsocket(wire.conn))
            wire.conn = NULL
            for watcher in wire.watchers.values():
                (<Watcher>watcher).close_descriptor()


pthread_atfork(NULL, NULL, count_fork)  # also sees forks that Python's hooks are not told of
os.register_at_fork(after_in_child=_after_fork)
