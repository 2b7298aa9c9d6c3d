"""The top of the compiled layers: the pool that lends sessions, and the ways to borrow from it."""

cimport cython
from cpython.pythread cimport PyThread_get_thread_ident
from libc.math cimport INFINITY
from libc.string cimport memset

from pqpool._client.client cimport (
    RELEASE, RELEASE_AFTER_ERROR, Activity, Ending, Lease, Owner, TransactionBlock, begin_sql, check_face, last_block,
    no_answer, settings_for, staleness_of,
)
from pqpool._io cimport io
from pqpool._io.io cimport NO_WAIT, Attendant, Signal, Watcher, Will, loop_for, now
from pqpool._policy cimport Attempt, Policy, Slot, Waiter
from pqpool._python cimport Guard, guard_enter, guard_leave, run_to_end
from pqpool._session.session cimport (
    FALLBACKS, GROUPED, LAST, LAZY, LAZY_IN_TRANSACTION, MANY, MOVED, ON_A_STANDBY, SEND_AGAIN, SIMPLE, TWINNED,
    UNANSWERED, WITNESSED, BorrowSettings, Execution, Fate, Laziness, Link, PoolFacts, Request, Session, Tally, Usage,
    hold_back_rollback, lacks_types, new_request, own_read, queue_shared, request_for, serves_lazily, take_answer, tend,
    want_types,
)
from pqpool._sql.sql cimport INSERT_VERB, Statement, may_name_a_time
from pqpool._states cimport check_move, moves_of
from pqpool._wire.wire cimport (
    ALL_ROWS, FIRST_ROW, FIRST_VALUE, MAIN, NOT_RUN, SUCCEEDED, Want, Wire, log_notices, no_rows,
)

import bisect
import contextvars
import copy
import inspect
import queue
import random
import re
import weakref
from collections import OrderedDict
from functools import partial

from pqpool._catalog import replication
from pqpool._client.client import call, run_as_twins
from pqpool._connect.hosts import within
from pqpool._exceptions import (
    NO_MEMORY, CommitUnknown, ConnectError, ConnectionLost, InterfaceError, PoolClosed, PoolTimeout,
)
from pqpool._options import count, seconds
from pqpool._policy import LONGEST_STOP, OVERLOAD, State
from pqpool._stats import STATEMENT_KINDS, Stats, Warnings
from pqpool.errors import DeadlockDetected, SerializationFailure

include "lender.pxi"
include "opening.pxi"
include "waiting.pxi"
include "accounts.pxi"
include "shared_lend.pxi"
include "sharing.pxi"
include "grouping.pxi"
include "standbys.pxi"
include "routing.pxi"
include "upkeep.pxi"
include "borrow.pxi"
