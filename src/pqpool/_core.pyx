"""The extension that links libpq: connections, their conversation with the server, and lending them.

Each operation is written once, as a coroutine that takes `loop`. With a loop it suspends at each wait.
With None it blocks in place and never suspends, and `run` takes it to its end.
Being compiled, this code meets signal handlers only at its waits, where `finally` covers them.
"""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_RawFree
from cpython.pyport cimport PY_SSIZE_T_MAX
from cpython.pythread cimport (
    PyThread_acquire_lock, PyThread_allocate_lock, PyThread_free_lock, PyThread_get_thread_ident,
    PyThread_release_lock, PyThread_type_lock,
)
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.errno cimport errno
from libc.math cimport INFINITY, ceil
from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport atoi, atoll
from libc.string cimport memcpy, memset, strcmp, strlen, strncmp, strstr
from posix.fcntl cimport fcntl
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec
from posix.unistd cimport close

from pqpool cimport _libpq as pq
from pqpool._buffer cimport Buffer, extend, put, put_byte, store_big_endian
from pqpool._types.types cimport Decode, Decoder, Param, Params, Types
from pqpool._libpq cimport Oid, PGconn, PGresult
from pqpool._policy cimport Attempt, Policy, Slot, Waiter
from pqpool._sql cimport COMMIT, CONTROL, LONGEST_CACHED_SQL, QUERY, RUNS_CODE, Statement, statement_for

import asyncio
import atexit
import contextvars
import inspect
import logging
import os
import queue
import random
import sys
import threading
import time as _time
import warnings
import weakref
from codecs import BOM_UTF8
from collections import OrderedDict, deque
from functools import partial

from pqpool import errors
from pqpool._exceptions import (
    CommitTimeout, CommitUnknown, ConnectionLost, DatabaseError, DataError, InterfaceError, OperationalError,
    PoolClosed, PoolTimeout, ProgrammingError, QueryTimeout, TransactionAborted,
)
from pqpool._options import seconds
from pqpool._policy import State
from pqpool._quoting import quote_literal
from pqpool._stats import Stats, Warnings
from pqpool._values import Notification

cdef extern from "_python.h":
    ctypedef struct Guard:
        pass
    void guard_enter(Guard* guard)
    void guard_leave(Guard* guard)
    object run_to_end(object coroutine)
    enum:
        PY_LOCK_ACQUIRED
    int PyThread_acquire_lock_timed(PyThread_type_lock lock, long long microseconds, int interruptible) nogil

cdef extern from "<poll.h>" nogil:
    enum:
        POLLIN, POLLOUT, POLLERR, POLLHUP
    cdef struct pollfd:
        int fd
        short events
        short revents
    int poll(pollfd* descriptors, unsigned long count, int milliseconds)

cdef extern from "<sys/socket.h>" nogil:
    enum:
        SHUT_RDWR
    int shutdown(int fd, int how)

cdef extern from "_socket.h" nogil:
    int swap_user_timeout(int fd, int milliseconds)
    bint peer_is_silent(int fd, int milliseconds)

cdef extern from "<fcntl.h>":
    enum:
        F_DUPFD_CLOEXEC

cdef extern from "<pthread.h>":
    int pthread_atfork(void (*prepare)() noexcept, void (*parent)() noexcept, void (*child)() noexcept)


def run(coroutine):
    """Takes an operation that was started without a loop to its end."""
    return run_to_end(coroutine)


def libpq_version():
    """The version of the libpq in use, as libpq numbers it: 180006 is 18.6."""
    return pq.PQlibVersion()


include "_parts/wait_blocking.pxi"
include "_parts/wait_async.pxi"
include "_parts/background.pxi"
include "_parts/fork.pxi"
include "_parts/diagnostics.pxi"
include "_parts/rows.pxi"
include "_parts/exchange.pxi"
include "_parts/wire.pxi"
include "_parts/dial.pxi"
include "_parts/cancel.pxi"
include "_parts/cache.pxi"
include "_parts/reset.pxi"
include "_parts/session.pxi"
include "_parts/sending.pxi"
include "_parts/lease.pxi"
include "_parts/conversation.pxi"
include "_parts/transaction.pxi"
include "_parts/pipeline.pxi"
include "_parts/stream.pxi"
include "_parts/cursor.pxi"
include "_parts/copy_out.pxi"
include "_parts/copy_in.pxi"
include "_parts/lender.pxi"
include "_parts/head_start.pxi"
include "_parts/upkeep.pxi"
include "_parts/borrow.pxi"
