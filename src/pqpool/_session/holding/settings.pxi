# The settings of one borrow. They are sent in front of each statement until the server has accepted them. For a plain
# statement in autocommit they are instead made local to its transaction, so that no reset has to undo them.

cdef dict SETTERS = {}  # by the number of settings: the statement that sets them for the session, and the local one
# The built-in settings that are known to work the same when they are local to one statement's transaction. Custom
# settings do too.
cdef frozenset CAN_BE_LOCAL = frozenset("""
    application_name client_min_messages default_text_search_config idle_in_transaction_session_timeout jit lock_timeout
    max_parallel_workers_per_gather plan_cache_mode role row_security search_path statement_timeout synchronous_commit
    timezone work_mem
""".split())


cpdef bint can_be_local(str name) except -1:
    """Whether a borrow may have that setting, and its plain statements still need no reset."""
    return "." in name or name.lower() in CAN_BE_LOCAL


@cython.final
cdef class BorrowSettings:
    def __cinit__(self, settings):
        cdef dict checked = checked_settings(settings)
        cdef list texts = [], outline = []
        cdef bint are_local = True
        self.by_name = {name: checked[name] for name in plans.role_last(checked)}
        for name, value in self.by_name.items():
            texts += (name, value)
            outline.append(name if "." in name else (name, value))
            if "." in name:
                continue
            name = name.lower()
            if name == "search_path":
                self.search_path = value
            elif name in ("transaction_isolation", "transaction_read_only", "transaction_deferrable"):
                raise ValueError(f"settings[{name!r}] would end with its own transaction; set 'default_{name}'")
            elif not can_be_local(name):
                are_local = False
                self.shape_plans |= SHAPES_PLANS(name.encode()) is not None
        self.sql, local_sql = SETTERS.get(len(checked)) or SETTERS.setdefault(len(checked), setters(len(checked)))
        self.local_sql, self.outline = local_sql if are_local else None, tuple(outline)
        self.params = Params.__new__(Params)
        self.params.start(NO_CONVERSIONS, True)
        self.params.add_row(texts, None)

    def why_not_local(self):
        """A sentence for each setting that makes the borrow need a reset."""
        lasting = [name for name in self.by_name if not can_be_local(name)]
        return [f"the setting {name} is made for the whole session, which then needs its reset" for name in lasting]


cdef tuple setters(Py_ssize_t count):
    calls = ", ".join([f"pg_catalog.set_config(${2 * i + 1}, ${2 * i + 2}, {{0}})" for i in range(count)])
    return f"select {calls.format('false')}".encode(), f"select {calls.format('true')}".encode()


cdef int queue_setter(Session session, bytes sql) except -1:
    name = session.cache.use_command(session.wire, sql, SETTING)
    session.wire.load(session.settings.params, 0)
    return session.wire.queue_loaded_own(name, sql, SETTING)


cdef int queue_settings(Session session) except -1:
    """Queues the borrow's settings in a transaction of their own, so that no later rollback undoes them.

    Behind a pooler the BEGIN comes first, because a failure must leave a block open to keep the backend.
    """
    if not session.can_fail_outside_a_block():
        queue_command(session, b"begin", SETTING)
    queue_setter(session, session.settings.sql)
    if session.can_fail_outside_a_block():
        queue_command(session, b"begin", SETTING)  # BEGIN makes what has just run a part of its block
    return queue_command(session, b"commit", SETTING)
