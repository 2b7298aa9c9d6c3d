cimport cython
from libc.stdint cimport uint64_t

from pqpool._io.io cimport Signal
from pqpool._python cimport Guard
from pqpool._sql.sql cimport Statement
from pqpool._types.types cimport Conversions, Params, Types
from pqpool._wire.wire cimport Columns, Exchange, Role, Status, Want, Wire

cdef class BorrowSettings
cdef class Entry
cdef class Execution
cdef class Knowledge
cdef class Planning
cdef class PlanQuestion
cdef class Profile
cdef class Question
cdef class Request
cdef class Session
cdef class Usage

# Each of these declares what is in the .pxi file of the same name.
include "recipe.pxd"
include "request.pxd"
include "execution.pxd"
include "pool_facts.pxd"
include "cache/knowledge.pxd"
include "cache/planning.pxd"
include "cache/shelves.pxd"
include "holding/drain.pxd"
include "holding/reset.pxd"
include "holding/residue.pxd"
include "holding/settings.pxd"
include "holding/state.pxd"

# From the other files
cdef list targets_by_cast(Request request)
cdef list open_positions(Request request)
cdef int begin_request(Session session, Request request, list setup, list leading, Link link) except -1
cdef bint queue_steps(Session session, Request request, bint busy) except -1
cdef int queue_shared(Session session, Request request, BorrowSettings settings, Link link, bint is_followed) except -1
cdef Fate take_answer(Session session, Request request) except? UNANSWERED
cdef int digest(Session session, Request request) except -1
cdef int undo(Session session, Execution execution) except -1
cdef int note_success(Session session, Request request) except -1
cdef bint lacks_types(Session session, Request request) except -1
cdef int want_types(Session session, Request request) except -1
cdef Types learn_types(Session session, Question question)
cdef bint serves_lazily(Session session, Request request) noexcept
cdef int reset_if_used(Session session) except -1
cdef bint hold_back_rollback(Session session) except -1
cdef int tend(Session session, double idle_since) except -1
