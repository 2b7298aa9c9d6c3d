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

    cdef Entry find(self, bytes sql, bytes types):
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

    cdef bint name(self, Entry entry, bint must_keep) except -1:
        """Gives the entry a name to be prepared under, and evicts others to make room. False if there is none.

        `must_keep` says that the server cannot be told to drop evicted statements now, so only so many may pile up.
        """
        if not self.capacity or entry.weight > self.most_bytes:
            return False
        while not self.has_room(entry):
            if must_keep and len(self.evicted) >= min(self.capacity, self.most_bytes // entry.weight):
                return False
            self.evict(self.least_recently_used())
        entry.name, entry.stamps = b"%s%d" % (self.prefix, self.clock), [b""]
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
    def __cinit__(self, Knowledge knowledge, Py_ssize_t capacity, bint is_pooled=False):
        self.knowledge, self.is_pooled = knowledge, is_pooled
        self.can_evict = not is_pooled or can_close_statements()
        self.evicted, self.covered = [], set()
        self.statements = Shelf(b"pqpool_", capacity, self.evicted)
        self.helpers = Shelf(b"pqpool_helper_", capacity and 3 * capacity + 8, self.evicted)

    cdef int choose_name(self, Request request, Profile profile, Session session) except -1:
        cdef Execution execution = request.execution
        execution.types, execution.name = session.wire.loaded_types(), b""
        cdef Entry entry = self.statements.find(
            request.statement.sql if request.usage is None else request.usage.sql, execution.types
        )
        execution.entry = entry
        if profile is None or not profile.can_be_kept or request.caching != KEEPS:
            return 0
        cdef Planning planning = profile.planning
        if entry.name is not None and (entry.profile is not profile or (planning is not None and planning.is_unsafe)):
            self.statements.evict(entry)
        if entry.name is None and (self.knowledge.credit <= 0 or not self.statements.is_earned(entry)):
            return 0
        if planning is not None:
            execution.plan_question = plan_question_for(session, request, planning, entry)
            if not planning.allows(request, session):
                return 0
            planning.note_named(request)
        if entry.name is not None:
            execution.naming = CACHED
            # Binary is safe only now: were the columns to change, the server would refuse to run it.
            execution.binary = entry.columns is not None and entry.columns.all_binary and request.decoders is None
            execution.promised = None if self.is_pooled else entry.columns  # a pooler may parse it anew
            self.knowledge.earn(profile.saving)
            if planning is not None and not planning.is_fixed and request.shape == ONCE:
                execution.sent_at, execution.params, execution.settings = now(), request.params, session.borrow_settings
        elif self.statements.name(entry, execution.scope == LATER or not self.can_evict):
            execution.naming, entry.profile, entry.columns = NEWLY_NAMED, profile, None
            self.knowledge.credit -= PREPARE_COST
        execution.name = entry.name or b""
        return 0

    cdef Check choose_check(self, Execution execution) except? NO_CHECK:
        """Decides how much has to be checked in front of an execution.

        It leaves out what an earlier check covers. A check lasts while its locks are held and only plain statements
        run. But the locks do not keep out every change that could make a statement run a user's code, such as a new
        child table. So a statement that skips the reset as plain is checked again, unless it is a read that has only
        just run.
        """
        cdef Profile profile = execution.profile
        cdef Guards guards = None if profile is None else profile.guards
        cdef set covered = self.covered
        cdef bint has_casts = guards is not None and guards.casts in covered
        if execution.scope < BEHIND_OPENING and execution.follows != TWINNED:
            has_casts &= execution.follows >= SHARED_SYNC  # calls that share a Sync were all made before the first ran
            covered.clear()
        cdef Check check = NO_CHECK
        cdef bint is_repeat = execution.entry is self.latest and execution.naming == CACHED
        is_repeat &= execution.effect == NO_EFFECT
        cdef bint is_due = guards is not None and (guards.can_be_hidden or execution.skips_reset and not is_repeat)
        self.latest = execution.entry
        if guards is not None and (guards not in covered or (is_due and execution.follows != TWINNED)):
            check = CHECK_TABLES if has_casts else CHECK_ALL
        elif guards is not None and execution.entry not in covered:
            check = CHECK_RESULT
        if profile is None or not profile.is_plain or execution.effect == DESCRIBES:
            covered.clear()
        elif guards is not None and (execution.scope != AUTOCOMMIT or execution.link != LAST):
            covered.add(guards)
            covered.add(guards.casts)
            if execution.naming != UNNAMED:
                covered.add(execution.entry)
        execution.check = check
        return check

    cdef int queue_guard(self, Wire wire, Execution execution) except -1:
        cdef Guards guards = execution.profile.guards
        cdef bint has_casts = execution.check == CHECK_ALL
        cdef Entry entry = self.helper(wire, guards.sql[has_casts], GUARD)
        execution.stamps = guards.stamps[has_casts] if self.is_pooled or entry.name is None else entry.stamps
        return wire.queue_with_value(entry.name, guards.sql[has_casts], execution.stamps[0], GUARD, STAMP)

    cdef Entry helper(self, Wire wire, bytes sql, Role role):
        """The entry for one of our own statements, which stays prepared if there is room. Queues its Parse if due."""
        cdef Execution execution = <Execution>wire.tail
        cdef Entry entry = self.helpers.find(sql, b"")
        if entry.name is None and self.helpers.name(entry, execution.scope == LATER or not self.can_evict):
            wire.queue_parse(entry.name, sql, role)
            execution.note_parse(entry)
        return entry

    cdef bytes command(self, Wire wire, bytes sql, Role role):
        """The prepared name of one of our fixed commands, such as BEGIN; None behind a pooler.

        Such a text has no salt (see `Knowledge.new_profile`), so a pooler that lost the statement could not be made to
        parse it again.
        """
        return None if self.is_pooled else self.helper(wire, sql, role).name

    cdef int note_unparsed(self, Entry entry, bytes name) except -1:
        """Takes `name` back from the entry, because the Parse that was to prepare it failed or was skipped."""
        if entry.name is name and self.is_pooled:  # a pooler remembers the name even so, and has to be told to drop it
            return self.statements.evict(entry) + self.helpers.evict(entry)
        if entry.name is name:
            return self.statements.unname(entry) + self.helpers.unname(entry)
        if name in self.evicted and not self.is_pooled:  # it has been evicted meanwhile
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
