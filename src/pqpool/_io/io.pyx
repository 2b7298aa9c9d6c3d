"""How a thread, a greenlet or a task waits for a socket, or for another thread or task.

The layers above write each operation once, as a coroutine that takes `loop`. Given a loop, it suspends at each wait.
Given None, it blocks in place and never suspends, and `run` takes it to its end.

Those layers are compiled, so a signal handler can run only at a wait, where a `finally` cleans up after it.
"""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.pythread cimport (
    PyThread_acquire_lock, PyThread_allocate_lock, PyThread_free_lock, PyThread_get_thread_ident,
    PyThread_release_lock, PyThread_type_lock,
)
from cpython.ref cimport Py_DECREF, PyObject
from libc.errno cimport errno
from libc.math cimport INFINITY, ceil
from posix.fcntl cimport fcntl
from posix.unistd cimport close, read, write

from pqpool._python cimport PyObject_GC_UnTrack, guard_enter, guard_leave, run_to_end

import _thread
import asyncio
import atexit
import contextvars
import os
import select
import sys
import threading
import time
import weakref
from collections import deque

from pqpool._exceptions import NO_MEMORY, OperationalError

cdef extern from "Python.h":
    enum:
        PY_LOCK_ACQUIRED
    ctypedef enum PySendResult:
        PYGEN_RETURN, PYGEN_ERROR
    PySendResult PyIter_Send(object coroutine, object value, PyObject** answer) except PYGEN_ERROR
    int PyThread_acquire_lock_timed(PyThread_type_lock lock, long long microseconds, int interruptible) nogil

cdef extern from "<poll.h>" nogil:
    enum:
        POLLIN, POLLOUT, POLLERR, POLLHUP
    cdef struct pollfd:
        int fd
        short events
        short revents
    int poll(pollfd* descriptors, unsigned long count, int milliseconds)

cdef extern from "_io/socket.h" nogil:
    enum:
        SHUT_RDWR, SHUT_WR
    int shutdown(int fd, int how)
    int swap_user_timeout(int fd, int milliseconds)
    void set_cork(int fd, int on)
    int port_of(int fd)
    bint peer_is_silent(int fd, int milliseconds)

cdef extern from "<fcntl.h>":
    enum:
        F_DUPFD_CLOEXEC

cdef extern from "<pthread.h>":
    int pthread_atfork(void (*prepare)() noexcept, void (*parent)() noexcept, void (*child)() noexcept)


def run(coroutine):
    """Runs an operation that was started with `loop=None` to its end, and returns its value."""
    return run_to_end(coroutine)


def start(coroutine):
    """Runs a coroutine up to its first wait. Returns (value, None) if it finished, else (None, an awaitable)."""
    cdef PyObject* answer
    cdef PySendResult outcome = PyIter_Send(coroutine, None, &answer)
    value = <object>answer
    Py_DECREF(value)
    return (value, None) if outcome == PYGEN_RETURN else (None, Started(coroutine, value))


def clock():
    """The time on the clock of every deadline."""
    return now()


include "threads.pxi"
include "tasks.pxi"
include "signal.pxi"
include "mailbox.pxi"
include "channel.pxi"
include "watcher.pxi"
include "background.pxi"
include "lifetime.pxi"
