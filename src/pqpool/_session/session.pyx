"""A session is a wire with its cache, its reset, and what is known of the state at the server's end.

A request is what a caller wants run. The session decides which commands go out for it, and learns from the answers.
`cache/` has what is known of statements and what is kept prepared, and `holding/` how a session is held and reset.
"""

cimport cython
from cpython.pyport cimport PY_SSIZE_T_MAX
from libc.limits cimport ULONG_MAX
from libc.math cimport INFINITY
from libc.stdint cimport int64_t

from pqpool._io cimport io
from pqpool._io.io cimport now
from pqpool._python cimport guard_enter, guard_leave
from pqpool._sql.sql cimport COMMIT, INSERT_VERB, MERGE_VERB, QUERY, RETURNS_ROWS, statement_for
from pqpool._states cimport check_move, moves_of
from pqpool._types.types cimport BUILT_IN, NO_CONVERSIONS, STRING, Type, is_bytes, needs_target, snapshot
from pqpool._wire.wire cimport (
    BACKEND, CATALOG, CHUNK, CLEANING, EACH_RESULT, EXCHANGE_BUILDING, EXCHANGE_COPYING_IN, FAILED, FIRST_VALUE,
    FLOAT_DIGITS, GUARD, IN_FAILED_TRANSACTION, IN_TRANSACTION, IS_READ_COMMITTED, LAST_RESULT, LEADING, MAIN, NO_PROBE,
    NO_TRANSACTION, NOT_PROBED, NOT_RUN, OPTIONAL, PARSE, ROW_BY_ROW, SCRIPT, SETTING, STAMP, RECHECKED, SUCCEEDED,
    TEMP_SCHEMA, TOTAL_COUNT, TRAILING, TRANSACTION_ID, UNKNOWN, WIRE_DRAINING, can_close_statements,
)

import hashlib
import json
import os
import re
import secrets
import time
from collections.abc import Mapping

from pqpool._exceptions import NO_MEMORY, CommitUnknown, DatabaseError, DataError, ProgrammingError, TransactionAborted
from pqpool._io.io import spawn
from pqpool._options import checked_settings
from pqpool._catalog import facts as name_facts
from pqpool._catalog import planner, survey
from pqpool._catalog import verdict as verdicts
from pqpool._catalog.guards import CHANGED, OLD_SNAPSHOT, PROVEN_IN_THE_PAST
from pqpool._catalog.planner import AFTER_PLANNER, ASK_PLANNER, BEFORE_PLANNER, PASS_ON, QUOTED
from pqpool._catalog.question import ABOUT_NAMES, ABOUT_THE_DATABASE, ABOUT_THE_REST, AFTER_QUESTION, BEFORE_QUESTION
from pqpool._catalog.effects import Doubt, Harm
from pqpool._catalog.reach import gather_reach
from pqpool._catalog.trial import OUTCOME
from pqpool._session.holding import plan as plans
from pqpool._sql.sql import SHAPES_PLANS
from pqpool._wire.wire import stop, stop_and_close, unanswered
from pqpool.errors import DataException

cdef int SETS = Harm.SETS, UNKNOWN_HARM = Harm.UNKNOWN, RIGHTS = Doubt.RIGHTS

include "request.pxi"
include "execution.pxi"
include "recipe.pxi"
include "pool_facts.pxi"
include "cache/knowledge.pxi"
include "cache/typing.pxi"
include "cache/shelves.pxi"
include "cache/planning.pxi"
include "holding/settings.pxi"
include "holding/residue.pxi"
include "holding/reset.pxi"
include "holding/state.pxi"
include "holding/cleaning.pxi"
include "holding/drain.pxi"
include "deciding.pxi"
include "sending.pxi"
include "outcomes.pxi"
include "holding/held.pxi"
include "holding/unheld.pxi"
include "holding/single_use.pxi"
