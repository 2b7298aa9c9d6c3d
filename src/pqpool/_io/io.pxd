cimport cython
from cpython.pythread cimport PyThread_type_lock
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec

from pqpool._python cimport Guard

cdef object NO_WAIT  # an awaitable that is already done, which a blocking wait returns
cdef double SLICE
cdef unsigned int forks  # how many forks lie between the process that loaded this module and this one
cdef bint exiting


cdef inline double now() noexcept nogil:
    """The clock of every deadline."""
    cdef timespec time
    clock_gettime(CLOCK_MONOTONIC, &time)
    return time.tv_sec + time.tv_nsec * 1e-9


cpdef object loop_for(bint blocking)
cdef bint in_loop() except -1
cdef bint in_task() except -1
cdef bint wait_for_socket(int fd, bint to_write, double deadline) except -1
cdef object call_blocking(function)
cdef int mind_at_fork(thing) except -1
cdef int delay_exit(thing) except -1
cdef int allow_exit(thing) except -1


cdef class Alarm


@cython.final
cdef class Wait:
    cdef public bint _asyncio_future_blocking
    cdef readonly object _loop
    cdef object callback, context
    cdef tuple cancellation  # the arguments of its CancelledError, if it was cancelled
    cdef bint finished
    cdef Alarm alarm

    cdef int finish(self, bint at_once) except -1


@cython.final
cdef class Alarm:
    cdef object loop, timer
    cdef double earliest, when
    cdef set waits
    cdef bint open  # whether further waits may join

    cdef int set_timer(self) except -1
    cdef int forget(self, Wait wait) except -1


@cython.final
cdef class Signal:
    cdef object loop
    cdef PyThread_type_lock lock
    cdef object green_lock
    cdef Wait pending
    cdef Guard guard
    cdef bint is_set

    cdef bint set(self) except -1
    cdef int set_at_once(self) except -1
    cdef void forsake(self) noexcept
    cdef bint is_cancelled(self) noexcept
    cdef object wait(self, double deadline)
    cdef int block(self, double deadline) except -1


@cython.final
cdef class Bell:
    cdef int heard, rung  # the ends of a pipe

    cdef int wait(self, int fd, double deadline) except -1


cdef class Awaited:
    cdef Wait waiter  # of the task that waits for this, if one does


cdef class Watcher


cdef class Attendant:
    cdef object loop

    cdef int attend(self) except -1
    cdef int forsake(self) except -1


cdef class Channel:
    cdef unsigned int forks
    cdef Guard guard  # protects `held`, `watchers` and `interruption`, and all else while the channel is not held
    cdef bint held  # a caller holds the channel, and nobody else may use it
    cdef dict watchers
    cdef Attendant attendant
    cdef str interruption  # if set, why every wait must end at once
    cdef Awaited output  # reached when all has been written
    cdef bint writing  # the socket has not taken all that is to be written
    cdef bint holds_back  # what is queued stays unwritten, to share a later write
    cdef bint is_corked  # what is written stays in the kernel until the next `write`
    cdef bint socket_failed
    cdef Py_ssize_t unanswered  # bytes written since the last time that no answer was due
    cdef int lifted_timeout  # the socket's tcp_user_timeout while we enforce it in place of the kernel; else 0
    cdef object __weakref__

    # What the subclass supplies
    cdef int descriptor(self) noexcept nogil
    cdef bint write(self) noexcept nogil
    cdef bint pump(self, Awaited target) except -1
    cdef bint reached(self, Awaited target) except -1
    cdef bint tend(self) except -1
    cdef int lose(self, str why=*, str sqlstate=*) except -1
    cdef void forget_socket(self) noexcept

    cdef bint is_inherited(self) noexcept
    cdef void hold(self, bint held) noexcept
    cdef int interrupt(self, str why) except -1
    cdef void end_output(self) noexcept
    cdef int discard_input(self, double deadline) except -1
    cdef void note_written(self, Py_ssize_t size, bint blocked) noexcept nogil
    cdef void cork(self) noexcept
    cdef void note_answered(self) noexcept
    cdef bint peer_vanished(self) except -1
    cdef bint poll_once(self, bint to_write, double deadline) except -1
    cdef bint write_and_poll(self, int milliseconds) noexcept nogil
    cdef bint try_quick_exchange(self, Awaited target, double deadline) except -1
    cdef object wait_until_reached(self, Awaited target, double deadline, loop)
    cdef void write_if_free(self) noexcept
    cdef bint write_soon(self) except -1
    cdef Watcher watcher_for(self, loop)
    cdef int forget_closed_loops(self) except -1
    cdef int end_watchers(self) except -1


@cython.final
cdef class Watcher:
    cdef Channel channel
    cdef object loop
    cdef int fd
    cdef bint watches_writes
    cdef object peer_check  # the timer, while one is set
    cdef list parked  # what this loop's tasks wait for, in the order of its arrival

    cdef void close_descriptor(self) noexcept
    cdef int start(self, Channel channel, loop) except -1
    cdef int stop(self) except -1
    cdef int watch_writes(self, bint on) except -1
    cdef Wait park(self, Awaited target, double deadline)
    cdef int drop_ended_waits(self) except -1
    cdef int check_peer_later(self) except -1
    cdef int pump(self) except -1
    cdef int resume_reached(self) except -1


@cython.final
cdef class Will:
    cdef object function
    cdef tuple args
    cdef bint has_run

    cdef void hide_from_collector(self) noexcept
    cdef void revoke(self) noexcept
