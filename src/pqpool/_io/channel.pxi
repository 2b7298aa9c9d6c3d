# A socket, and the ways to wait for it. The subclass moves the bytes, and knows what they mean.

cdef enum:
    SMALLEST_WINDOW = 16384  # bytes that a peer's TCP accepts even while the peer reads nothing


cdef class Awaited:
    """Something to wait for on a channel, such as an answer. Each has its own waiter, so several can be awaited."""


cdef class Attendant:
    """Reads a channel on behalf of all the callers that share it."""

    cdef int attend(self) except -1:
        """Its `loop` calls this when the socket is ready."""
        raise NotImplementedError

    cdef int forsake(self) except -1:
        """Called when its loop has closed, to let go of the tasks that were waiting."""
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
        """Whether the wait for `target` is over: it has come, or it never can."""
        raise NotImplementedError

    cdef bint tend(self) except -1:
        """Reads what has arrived, for a caller that does not hold the channel. False if it is held or lost."""
        raise NotImplementedError

    cdef int lose(self, str why=None, str sqlstate=None) except -1:
        raise NotImplementedError

    cdef void forget_socket(self) noexcept:
        """Called once the socket has been closed, so that the subclass never touches it again."""

    cdef bint is_inherited(self) noexcept:
        """Whether it belongs to a parent of this process."""
        return self.forks != forks

    def _after_fork(self):
        """Closes the child's copy of the parent's socket, and sends nothing to the peer."""
        close(self.descriptor())
        self.forget_socket()
        for watcher in self.watchers.values():
            (<Watcher>watcher).close_descriptor()

    cdef void hold(self, bint held) noexcept:
        guard_enter(&self.guard)
        self.held = held
        guard_leave(&self.guard)

    cdef int interrupt(self, str why) except -1:
        """Ends the waits of whoever holds the channel. Any thread may call this."""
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
        """Shuts down our sending side. The peer sees the end of the connection, and we can still see it close."""
        shutdown(self.descriptor(), SHUT_WR)

    cdef int discard_input(self, double deadline) except -1:
        """Reads and drops bytes until the peer closes or the deadline passes.

        This bypasses the subclass, which can make no sense of the stream afterwards.
        """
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

    # TCP_USER_TIMEOUT would also drop a server that is alive, but reads nothing while it waits for a lock. So after a
    # large write we turn that timeout off, and each wait checks for a silent peer itself.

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
        """Blocks for at most SLICE seconds. True if the socket is ready."""
        return poll_slice(self.descriptor(), POLLIN | (POLLOUT if self.writing or to_write else 0), deadline)

    cdef bint write_and_poll(self, int milliseconds) noexcept nogil:
        """True if all was written, and there is something to read."""
        cdef pollfd entry = pollfd(self.descriptor(), POLLIN, 0)
        return self.write() and not self.writing and poll(&entry, 1, milliseconds) > 0

    cdef bint try_quick_exchange(self, Awaited target, double deadline) except -1:
        """Writes and then waits under one release of the GIL, which saves a thread switch.

        That is all that most exchanges need. True if `target` has been reached.
        """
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
        """Asks the running loop to write on its next turn, so that more can share the write. False if no loop will."""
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
        """Closes the watchers' duplicates of the socket, once the socket itself is closed."""
        cdef Watcher watcher
        guard_enter(&self.guard)
        try:
            watchers = list(self.watchers.values())
            for watcher in watchers:
                shutdown(watcher.fd, SHUT_RDWR)  # ends the connection, and makes the watcher's loop call it
        finally:
            guard_leave(&self.guard)
        for watcher in watchers:
            if watcher.loop is running_loop_or_none() or watcher.loop.is_closed():
                watcher.stop()
        return 0
