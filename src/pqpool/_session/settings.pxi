# The settings of one borrow. They ride in front of its first statement, until the server has taken them.

cdef dict SETTERS = {}  # the statement for so many settings


@cython.final
cdef class BorrowSettings:
    def __cinit__(self, settings):
        # The role comes last, as it may have no right to set the others.
        cdef list pairs = sorted(checked_settings(settings).items(), key=_turn_of)
        cdef Py_ssize_t count = len(pairs)
        self.sql = SETTERS.get(count)
        if self.sql is None:
            calls = [f"pg_catalog.set_config(${2 * i + 1}, ${2 * i + 2}, false)" for i in range(count)]
            self.sql = SETTERS.setdefault(count, f"select {', '.join(calls)}".encode())
        self.by_name = dict(pairs)
        self.params = Params.__new__(Params)
        self.params.start(NO_CONVERSIONS, True)
        self.params.add_row([text for pair in pairs for text in pair], None)
        for name, value in pairs:
            if name.lower() == "search_path":
                self.search_path = value
            elif name.lower() in ("transaction_isolation", "transaction_read_only", "transaction_deferrable"):
                raise ValueError(f"settings[{name!r}] would end with its own transaction; set 'default_{name}'")


def _turn_of(pair):
    return {"session_authorization": 1, "role": 2}.get(pair[0].lower(), 0)


cdef int queue_settings(Session session, bint in_a_block) except -1:
    """They are committed, so that no rollback undoes them. A failure `in_a_block` leaves that open."""
    cdef Wire wire = session.wire
    cdef Execution execution = wire.tail
    session.move(SESSION_DIRTY)
    if in_a_block:
        queue_command(session, b"begin", SETTING)
    name = None if session.cache.is_pooled else prepared_helper(session, session.settings.sql, b"", SETTING).name
    wire.load(session.settings.params, 0)
    if name is None:
        wire.queue_loaded_sql(session.settings.sql, SETTING)
    else:
        wire.queue_loaded_prepared(name, SETTING, False)
    if not in_a_block:
        queue_command(session, b"begin", SETTING)  # which takes in what has just run
    queue_command(session, b"commit", SETTING)
    execution.carries_settings = True
    return 0
