# A socket, and the ways to wait for it. The subclass moves the bytes, and knows what they mean.

cdef enum:
    SMALLEST_WINDOW = 16384  # a peer that is not reading still takes this much


cdef class Awaited:
    """Something that a channel's traffic will bring about. Each has its own waiter, so several can be awaited."""


cdef class Attendant:
    """Reads a channel for all who share it."""

    cdef int attend(self) except -1:
        """Its `loop` calls this when the socket is ready."""
        raise NotImplementedError

    cdef int forsake(self) except -1:
        """Its loop has closed."""
        raise NotImplementedError


cdef class Channel:
    def __cinit__(self):
        self.forks = forks
        self.watchers = {}
        self.output = Awaited()
        mind_at_fork(self)

    cdef int descriptor(self) noexcept nogil:
        """The socket, or -1."""
        return -1

    cdef bint write(self) noexcept nogil:
        """Writes what the socket takes, and calls `note_written`. False if that failed."""
        return False

    cdef bint pump(self, Awaited target) except -1:
        """Moves bytes once the socket is ready. True if `target` is then reached."""
        raise NotImplementedError

    cdef bint reached(self, Awaited target) except -1:
        """Whether the wait for `target` is over, if only because it can never come."""
        raise NotImplementedError

    cdef bint tend(self) except -1:
        """Reads what has arrived, for one who does not hold the channel. False if it is held or lost."""
        raise NotImplementedError

    cdef int lose(self, str why=None, str sqlstate=None) except -1:
        raise NotImplementedError

    cdef void forget_socket(self) noexcept:
        """The socket has been closed, and is never to be touched again."""

    cdef bint is_inherited(self) noexcept:
        """Whether it belongs to a parent of this process."""
        return self.forks != forks

    def _after_fork(self):
        """Lets go of the parent's socket without a word to the peer."""
        close(self.descriptor())
        self.forget_socket()
        for watcher in self.watchers.values():
            (<Watcher>watcher).close_descriptor()

    cdef void hold(self, bint held) noexcept:
        guard_enter(&self.guard)
        self.held = held
        guard_leave(&self.guard)

    cdef int interrupt(self, str why) except -1:
        """From any thread, ends the waits of whoever holds the channel."""
        cdef Watcher watcher
        guard_enter(&self.guard)
        try:
            self.interruption = why
            watchers = list(self.watchers.values())
        finally:
            guard_leave(&self.guard)
        for watcher in watchers:
            if watcher.parked and not watcher.loop.is_closed():
                watcher.loop.call_soon_threadsafe(watcher._recheck)
        return 0

    cdef void end_output(self) noexcept:
        """The peer sees the end of the connection, while we can still see its own."""
        shutdown(self.descriptor(), SHUT_WR)

    cdef int discard_input(self, double deadline) except -1:
        """Reads past the subclass, which can make no sense of the stream after that, until its end or the deadline."""
        try:
            while now() < deadline:
                if poll_slice(self.descriptor(), POLLIN, deadline) and not os.read(self.descriptor(), 65536):
                    return self.lose()
        except BlockingIOError:
            pass
        except OSError:
            self.lose()
        return 0

    def local_port(self):
        return port_of(self.descriptor())

    cdef void cork(self) noexcept:
        self.is_corked = True
        set_cork(self.descriptor(), True)

    # The kernel's timeout for unacknowledged data would also end a peer that is alive, but reads nothing while it waits
    # for a lock. So behind a large write it is lifted, and the waits look for a silent peer themselves.

    cdef void note_written(self, Py_ssize_t size, bint blocked) noexcept nogil:
        self.writing, self.holds_back = blocked, False
        if self.is_corked:
            self.is_corked = False
            set_cork(self.descriptor(), False)
        if self.unanswered < SMALLEST_WINDOW <= self.unanswered + size:
            self.lifted_timeout = swap_user_timeout(self.descriptor(), 0)
        self.unanswered += size

    cdef void note_answered(self) noexcept:
        self.unanswered = 0
        if self.lifted_timeout:
            swap_user_timeout(self.descriptor(), self.lifted_timeout)
            self.lifted_timeout = 0

    cdef bint peer_vanished(self) except -1:
        if not self.lifted_timeout or not peer_is_silent(self.descriptor(), self.lifted_timeout):
            return False
        self.lose("the server has stopped answering the network")
        return True

    # Waiting

    cdef bint poll_once(self, bint to_write, double deadline) except -1:
        """Blocks for at most one slice. True if the socket is ready."""
        return poll_slice(self.descriptor(), POLLIN | (POLLOUT if self.writing or to_write else 0), deadline)

    cdef bint write_and_poll(self, int milliseconds) noexcept nogil:
        """True if all was written, and there is something to read."""
        cdef pollfd entry = pollfd(self.descriptor(), POLLIN, 0)
        return self.write() and not self.writing and poll(&entry, 1, milliseconds) > 0

    cdef bint try_quick_exchange(self, Awaited target, double deadline) except -1:
        """Most exchanges are one write and one wait. Letting go of the GIL once for both saves a thread switch."""
        cdef int milliseconds = slice_of(deadline)
        cdef bint ready
        if patched_gevent() is not None:
            return False
        with nogil:
            ready = self.write_and_poll(milliseconds)
        PyErr_CheckSignals()
        return ready and self.pump(target)

    cdef object wait_until_reached(self, Awaited target, double deadline, loop):
        """An awaitable that ends when `target` is reached or the deadline has passed."""
        if loop is not None and not self.socket_failed:  # a failed socket is always ready, so nothing below blocks
            try:
                return self.watcher_for(loop).park(target, deadline)
            except (OSError, OperationalError) as error:
                self.interrupt(f"the event loop could not wait for it: {error}")
                return NO_WAIT
        while True:
            if self.poll_once(target is self.output, deadline) and self.pump(target):
                return NO_WAIT
            if self.interruption is not None or now() >= deadline or self.peer_vanished():
                return NO_WAIT
            if self.descriptor() < 0:
                self.lose()
                return NO_WAIT

    cdef void write_if_free(self) noexcept:
        guard_enter(&self.guard)
        if not self.held and not self.is_inherited():  # whoever holds it writes before it waits
            self.write()
        guard_leave(&self.guard)

    cdef bint write_soon(self) except -1:
        """Has the running loop write at its next turn, so that more can go in the same write. False if none will."""
        cdef Watcher watcher = self.watchers.get(running_loop_or_none())
        if watcher is None or not in_task():
            return False
        watcher.loop.call_soon(watcher._write)
        return True

    cdef Watcher watcher_for(self, loop):
        cdef Watcher watcher = self.watchers.get(loop)
        if watcher is not None:
            return watcher
        self.forget_closed_loops()
        watcher = Watcher.__new__(Watcher)
        try:
            watcher.start(self, loop)
        except OSError as error:
            watcher.close_descriptor()
            raise OperationalError(f"the event loop cannot watch the connection: {error}") from error
        guard_enter(&self.guard)
        try:
            self.watchers[loop] = watcher
        finally:
            guard_leave(&self.guard)
        return watcher

    cdef int forget_closed_loops(self) except -1:
        for watcher in list(self.watchers.values()):
            if (<Watcher>watcher).loop.is_closed():
                (<Watcher>watcher).stop()
        return 0

    cdef int end_watchers(self) except -1:
        """Once the socket is closed, its duplicates must go too."""
        cdef Watcher watcher
        guard_enter(&self.guard)
        try:
            watchers = list(self.watchers.values())
            for watcher in watchers:
                shutdown(watcher.fd, SHUT_RDWR)  # ends the connection, and has the watcher's loop call it
        finally:
            guard_leave(&self.guard)
        for watcher in watchers:
            if watcher.loop is running_loop_or_none() or watcher.loop.is_closed():
                watcher.stop()
        return 0
