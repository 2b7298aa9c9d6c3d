# One connection's memory of the statements that it has run, and the names of those it keeps prepared.

cdef enum:
    FEWEST_ENTRIES = 256  # even with nothing kept prepared, knowing a statement's columns saves a probe
    # Of text, on each shelf. The server keeps many times as much, and copies it all when asked for leftovers.
    SHELF_BYTES = 512 * 1024
    BYTES_FOR_EACH = 2048  # so that a larger `statement_cache` has room for more


@cython.final
cdef class Entry:
    pass


@cython.final
cdef class Shelf:
    """Entries by SQL and parameter types. Those with a name are bounded in number and in bytes, as are the rest."""

    def __cinit__(self, bytes prefix, Py_ssize_t capacity, list evicted):
        self.prefix = prefix
        self.capacity = capacity
        self.most_bytes = max(SHELF_BYTES, capacity * BYTES_FOR_EACH)
        self.evicted = evicted
        self.entries = {}
        self.named = set()

    cdef Entry find(self, bytes sql, bytes types):
        key = (sql, types)
        cdef Entry entry = self.entries.get(key)
        if entry is None:
            entry = Entry.__new__(Entry)
            entry.weight = len(sql) + len(types)
            if len(self.entries) >= 2 * max(self.capacity, FEWEST_ENTRIES) or self.all_bytes > 2 * self.most_bytes:
                self.entries = {k: kept for k, kept in self.entries.items() if (<Entry>kept).name is not None}
                self.all_bytes = self.named_bytes
            if entry.weight <= self.most_bytes:
                self.entries[key] = entry
                self.all_bytes += entry.weight
        self.clock += 1
        entry.used_at = self.clock
        return entry

    cdef bint name(self, Entry entry, bint must_keep) except -1:
        """Gives the entry a name to be prepared under, if there is room. `must_keep` while none can be dropped."""
        if not self.capacity or entry.weight > self.most_bytes:
            return False
        while len(self.named) >= self.capacity or self.named_bytes + entry.weight > self.most_bytes:
            if must_keep and len(self.evicted) >= min(self.capacity, self.most_bytes // entry.weight):
                return False
            self.evict(self.least_recently_used())
        entry.name = b"%s%d" % (self.prefix, self.clock)
        entry.columns = None
        self.named.add(entry)
        self.named_bytes += entry.weight
        return True

    cdef Entry least_recently_used(self):
        cdef Entry entry, oldest = None
        for entry in self.named:
            if oldest is None or entry.used_at < oldest.used_at:
                oldest = entry
        return oldest

    cdef int unname(self, Entry entry) except -1:
        """For one that the server does not have."""
        if entry in self.named:
            self.named.remove(entry)
            self.named_bytes -= entry.weight
            entry.name = entry.profile = entry.columns = None
        return 0

    cdef int evict(self, Entry entry) except -1:
        if entry in self.named:
            self.evicted.append(entry.name)
        return self.unname(entry)


@cython.final
cdef class StatementCache:
    def __cinit__(self, Py_ssize_t capacity, bint is_pooled=False):
        self.is_pooled = is_pooled
        self.can_evict = not is_pooled or can_close_statements()
        self.evicted = []
        self.statements = Shelf(b"pqpool_", capacity, self.evicted)
        self.helpers = Shelf(b"pqpool_helper_", capacity and 3 * capacity + 8, self.evicted)

    cdef int note_unparsed(self, Entry entry, bytes name) except -1:
        """The Parse that was to give it that name failed, or was skipped."""
        if self.is_pooled:
            return 0 if entry.name is not name else self.statements.evict(entry) + self.helpers.evict(entry)
        if entry.name is not name:  # and it has been evicted meanwhile
            if name in self.evicted:
                self.evicted.remove(name)
            return 0
        self.statements.unname(entry)
        return self.helpers.unname(entry)

    cdef int queue_evictions(self, Wire wire) except -1:
        """Only outside transactions, where a failure harms nobody."""
        while self.evicted:
            wire.queue_close(self.evicted.pop())
        return 0

    cdef int forget_all(self) except -1:
        """For when the server has dropped them already."""
        cdef Shelf shelf
        for shelf in (self.statements, self.helpers):
            for entry in list(shelf.named):
                shelf.unname(entry)
        self.evicted.clear()
        return 0
