"""How a thread, a greenlet or a task waits: for a socket, or for another of them.

Each operation above is written once, as a coroutine that takes `loop`. With a loop it suspends at each wait.
With None it blocks in place and never suspends, and `run` takes it to its end.
Being compiled, that code meets signal handlers only at its waits, where `finally` covers them.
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
    """Takes an operation that was started without a loop to its end."""
    return run_to_end(coroutine)


def start(coroutine):
    """Runs it until it has to wait. Gives its value and None, or None and an awaitable for the rest."""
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
