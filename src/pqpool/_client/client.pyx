"""A lease is one caller's hold on a session, and is the connection object that the caller sees.

Each operation is a coroutine that takes `loop`, as `_io` describes.
"""

cimport cython
from cpython.pyport cimport PY_SSIZE_T_MAX
from libc.math cimport INFINITY

from pqpool._io cimport io
from pqpool._io.io cimport Bell, loop_for, now
from pqpool._policy cimport Attempt
from pqpool._python cimport guard_enter, guard_leave, run_to_end
from pqpool._session.session cimport (
    CHAINED, COMMITS, CONTROL, DESCRIBE, HOLDS, LAST, LAZY, LAZY_IN_TRANSACTION, MANY, MAY_HAVE_COMMITTED,
    NOTHING_IN_DOUBT, ONCE, OWN_SYNC,
    REFUSED, SEND_AGAIN, SESSION_DIRTY, SHARED_SYNC, SIMPLE, STREAM, TWINNED, TYPES_ONLY, UNDO_ALL,
    UNDO_OWN_TRANSACTION, WANTS_RETYPING, BorrowSettings, Knowledge, Link, PlanQuestion, PoolFacts, Profile, Question,
    aborted_transaction, begin_request, commit_request, description_of, digest, lacks_types, learn_types,
    new_request, note_committed, note_success, open_positions, own_request, queue_steps, request_for, reset_if_used,
    take_answer, take_question_for_batch, targets_by_cast, undo, want_types,
)
from pqpool._sql.sql cimport COMMIT, QUERY, Statement, new_statement, statement_for
from pqpool._states cimport check_move, moves_of
from pqpool._types.types cimport (
    BUILT_IN, NO_CONVERSIONS, STRING, Type, Types, is_bytes, is_float, is_list, may_be_retyped, suits,
)
from pqpool._wire.wire cimport (
    ALL_ROWS, CHUNK, EACH_RESULT, EXCHANGE_COPYING_IN, EXCHANGE_COPYING_OUT, FIRST_VALUE, FLOAT_DIGITS,
    IN_FAILED_TRANSACTION, IN_TRANSACTION, LEADING, MAIN, NO_TRANSACTION, NOT_RUN, SCRIPT, SUCCEEDED, TRANSACTION_ID,
    Exchange, Want, Wire, check_ascii, log_notices, no_rows,
)

import inspect
import logging
import re
import threading
import warnings
from codecs import BOM_UTF8
from collections import deque

from pqpool import errors
from pqpool._exceptions import (
    NO_MEMORY, CommitTimeout, CommitUnknown, ConnectionLost, DatabaseError, DataError, InterfaceError,
    NotSupportedError, OperationalError, PoolClosed, PoolTimeout, ProgrammingError, QueryTimeout, TransactionAborted,
)
from pqpool._io.io import offload, spawn
from pqpool._options import seconds
from pqpool._quoting import quote_identifier, quote_literal
from pqpool._catalog import planner
from pqpool._catalog.facts import Name
from pqpool._catalog.placement import why_on_the_primary
from pqpool._catalog.reach import Reach
from pqpool._catalog.trial import trial
from pqpool._catalog.verdict import explain, judge, may_run_again
from pqpool._stats import Diagnosis
from pqpool._types.types import CopyEncoder
from pqpool._wire.wire import cancel

include "block.pxi"
include "owner.pxi"
include "lease.pxi"
include "face.pxi"
include "call.pxi"
include "scripts.pxi"
include "typing.pxi"
include "transaction.pxi"
include "lazy.pxi"
include "diagnosis.pxi"
include "pipeline.pxi"
include "stream.pxi"
include "cursor.pxi"
include "copy_out.pxi"
include "copy_in.pxi"
