@cython.final
cdef class Entry:
    cdef bytes name  # None unless prepared
    cdef Profile profile  # the one that it was prepared under
    cdef list stamps  # for a guard, a one-item list: the stamps under which its proof has held; see `guards.guard`
    cdef Columns columns  # None until it has run
    cdef Py_ssize_t weight
    cdef unsigned long long used_at, used_before


@cython.final
cdef class Shelf:
    cdef bytes prefix
    cdef dict entries
    cdef set named
    cdef list evicted
    cdef Py_ssize_t capacity, most_bytes, named_bytes, all_bytes
    cdef unsigned long long clock

    cdef Entry note_use(self, bytes sql, bytes types)
    cdef bint has_room(self, Entry entry) noexcept
    cdef bint is_earned(self, Entry entry) except -1
    cdef bint can_name(self, Entry entry, bint must_keep) noexcept
    cdef int name(self, Entry entry) except -1
    cdef Entry least_recently_used(self)
    cdef int unname(self, Entry entry) except -1
    cdef int evict(self, Entry entry) except -1


@cython.final
cdef class StatementCache:
    cdef Knowledge knowledge
    cdef bint shares_names  # a pooler keeps our prepared statements, and shares each among its clients
    cdef bint can_evict
    cdef Shelf statements
    cdef Shelf helpers  # guards, and the commands around them
    cdef list evicted  # names that the server has yet to be told to drop
    cdef set covered  # the guards, checks of casts and entries that need no further check

    cdef Entry note_use(self, Request request, bytes types)
    cdef bint must_keep(self, Execution execution) noexcept
    cdef bint is_worth_a_name(self, Entry entry) except -1
    cdef int note_naming(self, Request request, Naming naming) except -1
    cdef bint is_covered(self, Execution execution, checked) except -1
    cdef int note_checks(self, Execution execution) except -1
    cdef int queue_guard(self, Wire wire, Execution execution) except -1
    cdef Entry use_helper(self, Wire wire, bytes sql, Role role)
    cdef bytes use_command(self, Wire wire, bytes sql, Role role)
    cdef int note_unparsed(self, Entry entry, bytes name) except -1
    cdef int queue_evictions(self, Wire wire) except -1
    cdef int forget_all(self) except -1
