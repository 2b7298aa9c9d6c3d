# How tasks wait for a socket.

@cython.final
cdef class Watcher:
    """Keeps a loop watching a channel between waits, as registering anew would cost two system calls each time.

    It watches its own duplicate of the socket: another thread may close the channel at any time, and a loop
    must never hold a descriptor that has been closed under it.
    """

    def __cinit__(self):
        self.fd = -1
        self.parked = []

    def __dealloc__(self):
        self.close_descriptor()

    cdef void close_descriptor(self) noexcept:
        if self.fd >= 0:
            close(self.fd)
            self.fd = -1

    cdef int start(self, Channel channel, loop) except -1:
        self.channel = channel
        self.loop = loop
        self.fd = fcntl(channel.descriptor(), F_DUPFD_CLOEXEC, 0)
        if self.fd < 0:
            raise OSError(errno, os.strerror(errno))
        call_in_no_context(loop.add_reader, (self.fd, self._ready))
        return 0

    cdef int stop(self) except -1:
        """Stops watching. Call it only on the loop's thread, or once the loop has closed."""
        cdef Awaited target
        cdef Attendant attendant = self.channel.attendant
        if self.fd >= 0 and not self.loop.is_closed():
            self.watch_writes(False)
            self.loop.remove_reader(self.fd)
        guard_enter(&self.channel.guard)
        try:
            self.channel.watchers.pop(self.loop, None)
            self.close_descriptor()
        finally:
            guard_leave(&self.channel.guard)
        if self.loop.is_closed():  # drop its waiting tasks, so that they are collected and give their connections back
            for target in self.parked:
                if target.waiter._loop is self.loop:
                    target.waiter.callback = None
            self.parked = []
            if attendant is not None and attendant.loop is self.loop:
                attendant.forsake()
        return 0

    cdef int watch_writes(self, bint on) except -1:
        if on != self.watches_writes:
            self.watches_writes = on
            if on:
                call_in_no_context(self.loop.add_writer, (self.fd, self._ready))
            else:
                self.loop.remove_writer(self.fd)
        return 0

    cdef Wait park(self, Awaited target, double deadline):
        cdef Channel channel = self.channel
        if channel.lifted_timeout and self.peer_check is None:
            self.check_peer_later()
        self.watch_writes(channel.writing or target is channel.output)
        self.drop_ended_waits()
        target.waiter = new_wait(self.loop, deadline, FOR_A_SOCKET)
        self.parked.append(target)
        if channel.interruption is not None:
            target.waiter.finish(False)
        return target.waiter

    cdef int drop_ended_waits(self) except -1:
        """Forgets the waits that timed out or were cancelled. The exchanges that they waited for go on."""
        cdef Wait waiter
        cdef Py_ssize_t i
        for i in range(len(self.parked) - 1, -1, -1):
            waiter = (<Awaited>self.parked[i]).waiter
            if waiter.finished or waiter._loop is not self.loop:
                del self.parked[i]
        return 0

    cdef int check_peer_later(self) except -1:
        cdef double pause = min(1.0, self.channel.lifted_timeout / 2000.0)
        self.peer_check = call_in_no_context(self.loop.call_later, (pause, self._check_peer))
        return 0

    def _check_peer(self):
        self.peer_check = None
        self.drop_ended_waits()
        if self.parked and self.channel.peer_vanished():
            self.resume_reached()
        elif self.parked and self.channel.lifted_timeout:
            self.check_peer_later()

    def _write(self):
        if not self.channel.holds_back:
            self.channel.write_if_free()

    def _recheck(self):
        self.drop_ended_waits()
        if self.parked:
            self.resume_reached()

    def _ready(self):
        # uvloop calls us only once for a socket in error, however much is left to read.
        cdef pollfd entry = pollfd(self.fd, 0, 0)
        if poll(&entry, 1, 0) > 0 and entry.revents & (POLLERR | POLLHUP):
            self.channel.socket_failed = True
        cdef Attendant attendant = self.channel.attendant
        if attendant is not None and attendant.loop is self.loop:
            attendant.attend()
            return
        self.drop_ended_waits()
        if self.parked:
            self.pump()
            self.resume_reached()
            return
        self.watch_writes(False)
        # Nobody waits, so this is usually the answer to a reset. If someone else holds the channel we must stop
        # watching, or the loop would call us for ever.
        if not self.channel.tend():
            self.stop()

    cdef int pump(self) except -1:
        """An error here would reach only the loop's log, so it goes to the tasks instead."""
        try:
            if self.channel.socket_failed:
                self.channel.wait_until_reached(self.parked[-1], INFINITY, None)
            else:
                self.channel.pump(self.parked[-1])
        except Exception as error:
            self.channel.interrupt(NO_MEMORY if isinstance(error, MemoryError) else f"reading it raised {error!r}")
        return 0

    cdef int resume_reached(self) except -1:
        """Resumes the tasks whose waits are over.

        Each runs at once, and may wait again or pass the channel on. So the watcher updates its own state first.
        """
        cdef list waiters = []
        while self.parked and self.channel.reached(self.parked[0]):
            waiters.append((<Awaited>self.parked.pop(0)).waiter)
        self.watch_writes(len(self.parked) > 0 and self.channel.writing)
        for waiter in waiters:
            (<Wait>waiter).finish(True)
        return 0
