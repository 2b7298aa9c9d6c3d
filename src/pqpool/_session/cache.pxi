# One connection's memory of the statements that it has run, and the names of those it keeps prepared.

cdef enum:
    FEWEST_ENTRIES = 256  # even with nothing kept prepared, knowing a statement's columns saves a probe


@cython.final
cdef class Entry:
    pass


@cython.final
cdef class StatementCache:
    def __cinit__(self, Py_ssize_t capacity, unsigned long schema_version):
        self.capacity = capacity
        self.schema_version = schema_version
        self.entries = {}
        self.named = OrderedDict()
        self.evicted = []

    cdef int follow_schema(self, unsigned long version) except -1:
        if version != self.schema_version:
            self.schema_version = version
            self.evict_all()
        return 0

    cdef int queue_evictions(self, Wire wire) except -1:
        while self.evicted:
            wire.queue_close(self.evicted.pop())
        return 0

    cdef int touch(self, Entry entry) except -1:
        self.named.move_to_end(entry)
        return 0

    cdef Entry find(self, Statement statement, bytes types):
        key = (statement.text, types)
        cdef Entry entry = self.entries.get(key)
        if entry is not None:
            return entry
        entry = Entry.__new__(Entry)
        # The server fixes an inferred type at the parse and keeps it, whatever becomes of the column.
        entry.types_fixed = all([oid or i not in statement.uncast for i, oid in enumerate(memoryview(types).cast("I"))])
        if len(statement.sql) <= LONGEST_CACHED_SQL:
            if len(self.entries) >= 2 * max(self.capacity, FEWEST_ENTRIES):
                self.entries = {k: kept for k, kept in self.entries.items() if (<Entry>kept).name is not None}
            self.entries[key] = entry
        return entry

    cdef bint name(self, Entry entry, bint in_transaction) except -1:
        """Gives the entry a name to be prepared under, if there is room."""
        # Names are dropped only outside transactions, where a failure harms nobody.
        if not self.capacity or (in_transaction and len(self.evicted) >= self.capacity):
            return False
        if len(self.named) >= self.capacity:
            self.evict(next(iter(self.named)))
        self.serial += 1
        entry.name = b"pqpool_%d" % self.serial
        entry.columns = None
        self.named[entry] = None
        return True

    cdef int unname(self, Entry entry) except -1:
        self.named.pop(entry, None)
        entry.name = None
        return 0

    cdef int evict(self, Entry entry) except -1:
        self.evicted.append(entry.name)
        return self.unname(entry)

    cdef int evict_all(self) except -1:
        for entry in list(self.named):
            self.evict(entry)
        return 0

    cdef int forget_all(self) except -1:
        """For when the server has dropped them already."""
        self.evict_all()
        self.evicted.clear()
        return 0
