# Many texts are used only once, and yet hold a query that the pool knows: one with a trace's id in a comment, or the
# DECLARE of a cursor with a new name. That query is the statement's core.

cdef object DECLARES = re.compile(
    rb"""declare \s+ (\w+ | "[^"]+") \s+ (?:(?:binary|a?sensitive|insensitive|no|scroll) \s+)*
         cursor \s+ (?:(with|without) \s+ hold \s+)? for\b \s*""",
    re.IGNORECASE | re.VERBOSE,
).match


cdef int find_core(Statement statement) except -1:
    cdef bytes sql = statement.sql
    if statement.is_script or statement.params < 0 or len(sql) > LONGEST_CACHED_SQL:
        return 0
    if statement.why_not_kept is None and (b"/*" in sql or b"--" in sql):
        sql = without_comments(sql)
    if statement.kind == UTILITY and (declared := DECLARES(sql)):
        if declared[2] and declared[2].lower() == b"with":
            statement.held_cursor = name_of(declared[1])
        sql = sql[declared.end():]
    cdef Statement core = None if sql == statement.sql else statement_for(sql.decode())
    statement.core = core if core is not None and core.can_be_guarded else None
    return 0


cdef bytes without_comments(bytes sql):
    cdef const char* at = past_blanks(sql)
    cdef const char* copied = at
    cdef const char* end
    cdef list parts = []
    while at[0]:
        if (end := past_literal(at)) == at:
            end = max(past_name(at), at + 1)
        at = past_blanks(end)
        if strspn(end, " \t\r\n\f\v") < <size_t>(at - end):
            parts.append(copied[:end - copied])
            copied = at
    return b" ".join([*parts, <bytes>copied]).rstrip()
