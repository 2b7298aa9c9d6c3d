# What a lease hands out for a `with` block.

cdef class Block:
    """A context manager for either face."""

    cdef void bind(self, Lease face) noexcept:
        self.face, self.lease = face, face.actual()

    def __enter__(self):
        check_face(self.face.blocking, True)
        return run_to_end(self._open())

    def __exit__(self, error_type, error, traceback):
        run_to_end(self._close(error_type))

    def __aenter__(self):
        check_face(self.face.blocking, False)
        return self._open()

    def __aexit__(self, error_type, error, traceback):
        return self._close(error_type)

    async def _open(self):
        raise NotImplementedError

    async def _close(self, error_type):
        raise NotImplementedError


cdef class Activity(Block):
    """A pipeline or a stream: something open on a lease between calls."""

    async def _make_way(self, double deadline, loop):
        """Gets out of the way of another call on the lease, or refuses it."""

    async def _discard_work(self, int depth, bint patient, loop):
        """Makes way for the rollback of the block at that depth."""

    cdef bint holds_wire(self) noexcept:
        """Whether it has a statement in flight that it will come back to."""
        return False

    cdef bint hides_transaction(self) noexcept:
        """Whether the open transaction is its own, which the caller does not know of."""
        return False

    cdef void leave_with_transaction(self) noexcept:
        """The transaction's block is ending, so a block of this that is still open will not be returned to."""

    cdef object abandon(self):
        """Ends it without waiting. Returns an error if that loses something."""


async def take_over(Lease lease, Activity activity, double duration, loop):
    """Inside a call that needs the connection to itself. Returns the call's deadline."""
    if lease.is_lazy:
        await take_connection(lease, loop)
    cdef double deadline = now() + duration
    if activity is not None and isinstance(lease.activity, Pipeline):
        raise InterfaceError("a pipeline is open on this connection; leave its block first")
    if lease.session.drain is not None:
        await outwait_drain(lease, deadline, loop)
    if lease.activity is not None:
        await lease.activity._make_way(deadline, loop)
    if activity is not None:
        lease.set_activity(activity)
    return deadline


cdef inline bint is_patient(error_type) except -1:
    """Whether a block that ends so may wait for the server. After an interruption, unlike an error, it may not."""
    return error_type is None or issubclass(error_type, Exception)


cdef int check_face(bint blocking, bint used_blocking) except -1:
    if blocking != used_blocking:
        raise TypeError(
            "this comes from a blocking pool or connection: use `with` and `for`, or pool.aio" if blocking else
            "this comes from an asyncio pool or connection: use `async with` and `async for`"
        )
    return 0
