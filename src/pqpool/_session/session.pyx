"""A session is a wire with its cache, its reset, and what is known of the state at the server's end.

A request is what a caller wants run. The session decides which commands go out for it, and learns from the answers.
"""

cimport cython
from cpython.pyport cimport PY_SSIZE_T_MAX
from libc.limits cimport ULONG_MAX
from libc.math cimport INFINITY
from libc.stdint cimport int64_t

from pqpool._io cimport io
from pqpool._io.io cimport now
from pqpool._python cimport guard_enter, guard_leave
from pqpool._sql cimport COMMIT, QUERY, RETURNS_ROWS, statement_for
from pqpool._states cimport check_move, moves_of
from pqpool._types.types cimport (
    BUILT_IN, NO_CONVERSIONS, STRING, Type, is_bytes, needs_target, snapshot,
)
from pqpool._wire.wire cimport (
    BACKEND, CATALOG, CHUNK, CLEANING, EXCHANGE_BUILDING, EXCHANGE_COPYING_IN, FAILED, FIRST_VALUE, FLOAT_DIGITS, GUARD,
    IN_FAILED_TRANSACTION, IN_TRANSACTION, LAST_RESULT, LEADING, LEFTOVERS, MAIN, NO_PROBE, NO_TRANSACTION, NOT_PROBED,
    NOT_RUN, OPTIONAL, PARSE, READS_COMMITTED, ROW_BY_ROW, SCRIPT, SETTING, STAMP, SUCCEEDED, TEMP_SCHEMA, TOTAL_COUNT,
    TRAILING, TRANSACTION_ID, UNKNOWN, WIRE_DRAINING, Mode, Probe, can_close_statements,
)

import hashlib
import json
import os
import re
import secrets
from collections.abc import Mapping

from pqpool._exceptions import NO_MEMORY, CommitUnknown, DatabaseError, DataError, ProgrammingError, TransactionAborted
from pqpool._io.io import spawn
from pqpool._options import checked_settings
from pqpool._session import catalog as catalogs
from pqpool._session import immutables
from pqpool._session import plan as plans
from pqpool._session.guards import CATCH_UP, ISOLATION_GUARD, KEEPS_SNAPSHOT, WATCH, Guards
from pqpool._wire.wire import stop, stop_and_close, unanswered

include "request.pxi"
include "knowledge.pxi"
include "typing.pxi"
include "cache.pxi"
include "leftovers.pxi"
include "reset.pxi"
include "state.pxi"
include "outcomes.pxi"
include "learning.pxi"
include "drain.pxi"
include "guarding.pxi"
include "settings.pxi"
include "sending.pxi"
include "direct.pxi"
include "held.pxi"
include "unheld.pxi"
