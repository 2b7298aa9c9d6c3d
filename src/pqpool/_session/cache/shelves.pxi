# One connection's statement cache: the statements that it has run, the names of those that it keeps prepared, and what
# has been checked in its current transaction.

cdef enum:
    FEWEST_ENTRIES = 256  # even with nothing prepared, knowing a statement's columns saves a SHOW for floats
    # The SQL text that each shelf may keep prepared. The server needs many times as much memory, and copies all the
    # text when we look for statements left by SQL's PREPARE.
    SHELF_BYTES = 512 * 1024
    BYTES_FOR_EACH = 2048  # so that a larger `statement_cache` has room for more


@cython.final
cdef class Entry:
    pass


@cython.final
cdef class Shelf:
    """Cache entries, by SQL and parameter types. An entry has a name while it is prepared.

    Both the named entries and the rest are bounded in number and in bytes.
    """

    def __cinit__(self, bytes prefix, Py_ssize_t capacity, list evicted):
        self.prefix, self.capacity, self.evicted = prefix, capacity, evicted
        self.most_bytes = max(SHELF_BYTES, capacity * BYTES_FOR_EACH)
        self.entries, self.named = {}, set()

    cdef Entry note_use(self, bytes sql, bytes types):
        key = (sql, types) if types else sql
        cdef Entry entry = self.entries.get(key)
        if entry is None:
            entry = Entry.__new__(Entry)
            entry.weight = len(sql) + len(types)
            if len(self.entries) >= 4 * max(self.capacity, FEWEST_ENTRIES) or self.all_bytes > 4 * self.most_bytes:
                self.entries = {k: kept for k, kept in self.entries.items() if (<Entry>kept).name is not None}
                self.all_bytes = self.named_bytes
            if entry.weight <= self.most_bytes:
                self.entries[key] = entry
                self.all_bytes += entry.weight
        self.clock += 1
        entry.used_before, entry.used_at = entry.used_at, self.clock
        return entry

    cdef inline bint has_room(self, Entry entry) noexcept:
        return len(self.named) < self.capacity and self.named_bytes + entry.weight <= self.most_bytes

    cdef bint is_earned(self, Entry entry) except -1:
        """Whether the entry is worth preparing. It must have been used on this connection before.

        If another entry has to make way, it must have been used twice since that one was last used.
        """
        if not entry.used_before or self.has_room(entry):
            return entry.used_before != 0
        return bool(self.named) and entry.used_before > self.least_recently_used().used_at

    cdef bint can_name(self, Entry entry, bint must_keep) noexcept:
        """`must_keep` says that the server cannot drop evicted statements now, so only so many may pile up."""
        if not self.capacity or entry.weight > self.most_bytes:
            return False
        may_evict = not must_keep or len(self.evicted) < min(self.capacity, self.most_bytes // max(1, entry.weight))
        return may_evict or self.has_room(entry)

    cdef int name(self, Entry entry) except -1:
        """Gives the entry a name to be prepared under, and evicts others to make room."""
        while not self.has_room(entry):
            self.evict(self.least_recently_used())
        entry.name, entry.stamps = b"%s%d" % (self.prefix, self.clock), [b""]
        self.named.add(entry)
        self.named_bytes += entry.weight
        return 0

    cdef Entry least_recently_used(self):
        cdef Entry entry, oldest = None
        for entry in self.named:
            if oldest is None or entry.used_at < oldest.used_at:
                oldest = entry
        return oldest

    cdef int unname(self, Entry entry) except -1:
        """Takes the name from an entry, without telling the server to drop it."""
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
    def __cinit__(self, Knowledge knowledge, Py_ssize_t capacity, bint shares_names):
        self.knowledge, self.shares_names = knowledge, shares_names
        self.can_evict = not shares_names or can_close_statements()
        self.evicted, self.covered = [], set()
        self.statements = Shelf(b"pqpool_", capacity, self.evicted)
        self.helpers = Shelf(b"pqpool_helper_", capacity and 4 * capacity + 16, self.evicted)

    cdef Entry note_use(self, Request request, bytes types):
        """Returns the statement's entry. It loses a name that the request's profile no longer stands behind."""
        cdef Profile profile = request.profile
        cdef Entry entry = self.statements.note_use(
            request.statement.sql if request.usage is None else request.usage.sql, types
        )
        if entry.name is not None and profile is not None and request.caching == KEEPS:
            if entry.profile is not profile or (profile.planning is not None and profile.planning.is_unsafe):
                self.statements.evict(entry)
        return entry

    cdef bint must_keep(self, Execution execution) noexcept:
        return execution.scope == LATER or not self.can_evict

    cdef bint is_worth_a_name(self, Entry entry) except -1:
        return self.knowledge.can_afford_preparing() and self.statements.is_earned(entry)

    cdef int note_naming(self, Request request, Naming naming) except -1:
        cdef Entry entry = request.execution.entry
        if naming == UNNAMED:
            return 0
        if request.profile.planning is not None:
            request.profile.planning.note_named(request)
        self.knowledge.earn(request.profile.saving if naming == CACHED else -PREPARE_COST)
        if naming == NEWLY_NAMED:
            self.statements.name(entry)
            entry.profile, entry.columns = request.profile, None
        return 0

    cdef bint is_covered(self, Execution execution, checked) except -1:
        """Whether an earlier check in the execution's transaction still holds."""
        return (execution.scope >= BEHIND_OPENING or execution.follows == TWINNED) and checked in self.covered

    cdef int note_checks(self, Execution execution) except -1:
        cdef Profile profile = execution.profile
        cdef bint begins_afresh = execution.scope < BEHIND_OPENING and execution.follows != TWINNED
        cdef bint is_plain = profile is not None and profile.is_plain and execution.effect != DESCRIBES
        if begins_afresh or not is_plain:
            self.covered.clear()
        if is_plain and profile.guards is not None and (execution.scope != AUTOCOMMIT or execution.link != LAST):
            self.covered.add(profile.guards)
            self.covered.add(profile.guards.casts)
            if execution.naming != UNNAMED:
                self.covered.add(execution.entry)
        return 0

    cdef int queue_guard(self, Wire wire, Execution execution) except -1:
        cdef Guards guards = execution.profile.guards
        cdef bint has_casts = execution.check != CHECK_TABLES
        cdef Entry entry = self.use_helper(wire, guards.sql[has_casts], GUARD)
        execution.note_stamps(guards.stamps[has_casts] if self.shares_names or entry.name is None else entry.stamps)
        return wire.queue_with_value(entry.name, guards.sql[has_casts], execution.stamps[0], GUARD, STAMP)

    cdef Entry use_helper(self, Wire wire, bytes sql, Role role):
        """The entry for one of our own statements, which stays prepared if there is room. Queues its Parse if due."""
        cdef Execution execution = <Execution>wire.tail
        cdef Entry entry = self.helpers.note_use(sql, b"")
        if entry.name is None and self.helpers.can_name(entry, self.must_keep(execution)):
            self.helpers.name(entry)
            wire.queue_parse(entry.name, sql, role)
            execution.note_parse(entry)
        return entry

    cdef bytes use_command(self, Wire wire, bytes sql, Role role):
        """The prepared name of one of our fixed commands, such as BEGIN; None behind a pooler.

        Such a text has no salt (see `Knowledge.new_profile`), so a pooler that lost the statement could not be made to
        parse it again.
        """
        return None if self.shares_names else self.use_helper(wire, sql, role).name

    cdef int note_unparsed(self, Entry entry, bytes name) except -1:
        """Takes `name` back from the entry, because the Parse that was to prepare it failed or was skipped."""
        if entry.name is name and self.shares_names:  # a pooler remembers the name even so, until told to drop it
            return self.statements.evict(entry) + self.helpers.evict(entry)
        if entry.name is name:
            return self.statements.unname(entry) + self.helpers.unname(entry)
        if name in self.evicted and not self.shares_names:  # it has been evicted meanwhile
            self.evicted.remove(name)
        return 0

    cdef int queue_evictions(self, Wire wire) except -1:
        """Queues a Close for each evicted statement. Call it only outside a transaction, where an error is harmless."""
        while self.evicted:
            wire.queue_close(self.evicted.pop())
        return 0

    cdef int forget_all(self) except -1:
        """Forgets every prepared statement, after the server has dropped them all."""
        cdef Shelf shelf
        for shelf in (self.statements, self.helpers):
            for entry in list(shelf.named):
                shelf.unname(entry)
        self.evicted.clear()
        return 0
