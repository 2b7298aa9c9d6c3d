# How a background thread and its callers reach each other.

@cython.final
cdef class Mailbox:
    """A queue that any thread can fill, and any number of threads and tasks can read."""

    cdef object items, sleepers
    cdef readonly bint closed

    def __cinit__(self):
        self.items, self.sleepers = deque(), deque()

    def __len__(self):
        return len(self.items)

    def put(self, item):
        self.items.append(item)
        self.wake_all()

    def clear(self):
        self.items.clear()

    def close(self):
        self.closed = True
        self.wake_all()

    cdef int wake_all(self) except -1:
        for signal in self.sleepers.copy():
            (<Signal>signal).set()
        return 0

    async def get(self, double deadline, bint blocking):
        """The oldest item; None once it is closed or the deadline has passed."""
        cdef Signal signal
        while not self.closed:
            try:
                return self.items.popleft()
            except IndexError:
                if now() >= deadline:
                    break
            signal = Signal(loop_for(blocking))
            self.sleepers.append(signal)
            try:
                if not self.items and not self.closed:
                    await signal.wait(deadline)
            finally:
                self.sleepers.remove(signal)


@cython.final
cdef class Bell:
    """A pipe by which one thread ends another's wait for a socket."""

    def __cinit__(self):
        self.heard = self.rung = -1
        self.heard, self.rung = os.pipe()
        os.set_blocking(self.heard, False)
        os.set_blocking(self.rung, False)

    def __dealloc__(self):
        close(self.heard)
        close(self.rung)

    def ring(self):
        write(self.rung, b"!", 1)  # a pipe that is full has been rung already

    def sleep(self, double deadline):
        self.wait(-1, deadline)

    cdef int wait(self, int fd, double deadline) except -1:
        cdef char[256] rings
        poller = select.poll()  # gevent's, if the process is patched
        for each in {self.heard, fd} - {-1}:
            poller.register(each, POLLIN)
        poller.poll(ceil(1000 * max(0.0, deadline - now())))
        read(self.heard, rings, sizeof(rings))
        return 0
