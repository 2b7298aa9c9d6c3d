# The pool, as the layer below it sees it.

reporting = threading.local()  # details of the statement that observers are being told of


cdef class Owner:
    """What a lease needs of its pool."""

    cdef int take_back(self, Slot slot, str reason, double since) except -1:
        """Ends a borrow without waiting. With a `reason`, the connection is not kept."""
        raise NotImplementedError

    cdef int recover(self, Slot slot) except -1:
        """Takes back the slot of a lease that was never ended. The garbage collector may call this anywhere."""
        raise NotImplementedError

    cdef object replace(self, Lease lease, Slot slot, double deadline, loop):
        """An awaitable that gives up the slot, and attaches another to the lease."""
        raise NotImplementedError

    cdef object lend_late(self, Lease lease, loop):
        """An awaitable that attaches a slot to a lazy lease."""
        raise NotImplementedError

    cdef object read_lazily(self, Lease lease, Request request, double duration, loop):
        """An awaitable that runs a plain read on any free connection; None if the request is not fit for that.

        Its value is True if the request has been answered. Otherwise it has attached a slot to the lease, to run the
        request on.
        """
        raise NotImplementedError

    cdef bint has_standbys(self) noexcept:
        return False

    cdef bint has_equal_connections(self) noexcept:
        """Whether a borrow that has left nothing on one connection can go on with any other."""
        return False

    cdef bint note_lazy_again(self, Lease lease) except -1:
        """Called before a lease gives its connection back and goes on. False if it might not get another."""
        raise NotImplementedError

    cdef int stop_keeping_open_for(self, caller) except -1:
        """Called when a lazy lease has taken its connection, or has ended."""
        raise NotImplementedError

    cdef Py_ssize_t size(self) noexcept:
        return 0

    cdef bint is_busy(self) except -1:
        raise NotImplementedError

    cdef int report(self, str event, tuple args) except -1:
        raise NotImplementedError

    cdef int report_query(self, Session session, Request request, double took, error) except -1:
        reporting.details = session and session.address, request.params.rows
        return self.report("queried", (request.statement.text, took, error))

    cdef int note_read_only(self) except -1:
        """Called when the server has refused a write as read-only, though the borrower had not asked for that."""
        raise NotImplementedError

    cdef int note_lost(self) except -1:
        """Called when a connection has ended with no warning. The pool's others may have ended too."""
        raise NotImplementedError

    cdef int note_left_open(self) except -1:
        raise NotImplementedError


cdef BorrowSettings settings_for(Owner owner, settings):
    if settings is None or settings == {}:
        return None
    if owner is None or not owner.wipes:
        raise InterfaceError("settings for one borrow need a pool with its reset on, or they would outlive the borrow")
    return BorrowSettings(settings)
