"""A wire is one connection to a server. An exchange is what is sent on it up to one Sync, and the answers to that.

The wire knows the protocol, but not what the commands are for. It knows only each command's role, which says whether an
error in that command is our fault or the caller's.
"""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.mem cimport PyMem_RawFree
from cpython.object cimport PyTypeObject
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.math cimport INFINITY
from libc.stdlib cimport atoll
from libc.string cimport strcmp, strlen

from pqpool._buffer cimport extend, put
from pqpool._io cimport io
from pqpool._io.io cimport NO_WAIT, now
from pqpool._python cimport call_with_items, guard_enter, guard_leave, run_to_end, tuple_of_type
from pqpool._sql.sql cimport (
    COPY_VERB, FETCH_VERB, MERGE_VERB, NO_VERB, SELECT_VERB, SHOW_VERB, UNLISTED, answers, new_statement, verb_of,
)
from pqpool._states cimport check_move, moves_of
from pqpool._types.types cimport ROW, Param, Type, row_new, row_set
from pqpool._wire cimport libpq as pq

import logging
import os
import re
import sys
import time
from collections import deque

from pqpool import errors
from pqpool._exceptions import ConnectionLost, DataError, ProgrammingError
from pqpool._io.io import offload
from pqpool._reports import Diagnostic, Notice
from pqpool._values import Notification
from pqpool._wire.fitting import fit

Row = ROW

cdef enum:
    HUGE = 8 * 1024 * 1024  # libpq's buffers never shrink, so a connection that carried this much is retired


def libpq_version():
    """The version of the libpq in use, as libpq numbers it: 180006 is 18.6."""
    return pq.PQlibVersion()


include "diagnostics.pxi"
include "rows.pxi"
include "answers.pxi"
include "exchange.pxi"
include "matching.pxi"
include "sending.pxi"
include "receiving.pxi"
include "dial.pxi"
include "cancel.pxi"
