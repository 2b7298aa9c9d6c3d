# What a lease hands out for a `with` block.

cdef class Block:
    """A context manager for `with` or `async with`, whichever suits its connection."""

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
        """Frees the connection for another call on the lease, or raises an error to refuse that call."""

    async def _discard_work(self, int depth, bint patient, loop):
        """Frees the connection for the rollback of the transaction block at that depth."""

    cdef bint holds_wire(self) noexcept:
        """Whether it has a statement in flight that it will come back to."""
        return False

    cdef bint hides_transaction(self) noexcept:
        """Whether the open transaction is the activity's own, which the caller does not know of."""
        return False

    cdef void leave_with_transaction(self) noexcept:
        """Called when the transaction block ends, after which the caller will not return to this activity's block."""

    cdef object abandon(self):
        """Ends the activity without waiting. Returns an error if work or an unread error is lost by that."""


async def take_over(Lease lease, Activity activity, double duration, loop):
    """Gets the connection ready for a call that needs it to itself. Returns the call's deadline."""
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
        lease.is_passing = False
    return deadline


cdef inline bint is_patient(error_type) except -1:
    """Whether a block that ends with `error_type` may wait for the server: not after a cancellation or Ctrl-C."""
    return error_type is None or issubclass(error_type, Exception)


cdef int check_face(bint blocking, bint used_blocking) except -1:
    if blocking != used_blocking:
        raise TypeError(
            "this comes from a blocking pool or connection: use `with` and `for`, or pool.aio" if blocking else
            "this comes from an asyncio pool or connection: use `async with` and `async for`"
        )
    return 0
