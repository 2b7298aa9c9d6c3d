# The settings of one borrow. They ride in front of its first statement, until the server has taken them.

cdef dict SETTERS = {}  # the statement for so many settings


@cython.final
cdef class BorrowSettings:
    def __cinit__(self, settings):
        cdef dict checked = checked_settings(settings)
        cdef list pairs = [(name, checked[name]) for name in plans.role_last(checked)]
        cdef Py_ssize_t count = len(pairs)
        self.sql = SETTERS.get(count)
        if self.sql is None:
            calls = [f"pg_catalog.set_config(${2 * i + 1}, ${2 * i + 2}, false)" for i in range(count)]
            self.sql = SETTERS.setdefault(count, f"select {', '.join(calls)}".encode())
        self.by_name = dict(pairs)
        self.params = Params.__new__(Params)
        self.params.start(NO_CONVERSIONS, True)
        self.params.add_row([text for pair in pairs for text in pair], None)
        self.shape_plans = any([SHAPES_PLANS(name.encode()) for name in checked if "." not in name])
        for name, value in pairs:
            if name.lower() == "search_path":
                self.search_path = value
            elif name.lower() in ("transaction_isolation", "transaction_read_only", "transaction_deferrable"):
                raise ValueError(f"settings[{name!r}] would end with its own transaction; set 'default_{name}'")


cdef int queue_settings(Session session) except -1:
    """They are committed, so that no rollback undoes them. Behind a pooler, a failure must leave a block open."""
    cdef Wire wire = session.wire
    if not session.can_fail_outside_a_block():
        queue_command(session, b"begin", SETTING)
    name = session.cache.command(wire, session.settings.sql, SETTING)
    wire.load(session.settings.params, 0)
    wire.queue_loaded_own(name, session.settings.sql, SETTING)
    if session.can_fail_outside_a_block():
        queue_command(session, b"begin", SETTING)  # which takes in what has just run
    return queue_command(session, b"commit", SETTING)
