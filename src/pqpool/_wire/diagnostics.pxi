# The server's errors as exceptions, and its notices as log records.

cdef object server_log = logging.getLogger("pqpool.server")
server_log.addHandler(logging.NullHandler())  # or logging's last resort would print warnings to stderr

cdef dict NOTICE_LEVELS = {"DEBUG": logging.DEBUG, "LOG": logging.INFO, "INFO": logging.INFO, "NOTICE": logging.INFO}
cdef dict ERROR_FIELDS = {
    "sqlstate": pq.PG_DIAG_SQLSTATE,
    "message": pq.PG_DIAG_MESSAGE_PRIMARY,
    "detail": pq.PG_DIAG_MESSAGE_DETAIL,
    "hint": pq.PG_DIAG_MESSAGE_HINT,
    "context": pq.PG_DIAG_CONTEXT,
    "schema_name": pq.PG_DIAG_SCHEMA_NAME,
    "table_name": pq.PG_DIAG_TABLE_NAME,
    "column_name": pq.PG_DIAG_COLUMN_NAME,
    "datatype_name": pq.PG_DIAG_DATATYPE_NAME,
    "constraint_name": pq.PG_DIAG_CONSTRAINT_NAME,
}


cdef str readable(const char* text):
    return None if text == NULL else PyUnicode_DecodeUTF8(text, strlen(text), "replace")


cdef str first_line(const char* text):
    return readable(text).strip().partition("\n")[0]


cdef str field_of(const PGresult* result, int field):
    return readable(pq.PQresultErrorField(result, field))


cdef str severity_of(const PGresult* result):
    return field_of(result, pq.PG_DIAG_SEVERITY_NONLOCALIZED) or field_of(result, pq.PG_DIAG_SEVERITY)


cdef bint ends_session(const PGresult* result) except -1:
    return severity_of(result) in ("FATAL", "PANIC")


cdef bint is_farewell(str sqlstate) except -1:
    """Whether the server itself ended the session. It flushes its earlier answers first, so its farewell shows
    exactly how far it got. A pooler's has another code, and proves nothing."""
    return sqlstate is not None and sqlstate.startswith("57P0")


cdef object server_error(const PGresult* result, int prefix):
    """`prefix` is the count of characters that we sent before the caller's own SQL."""
    fields = {name: field_of(result, field) for name, field in ERROR_FIELDS.items()}
    lines = [fields["message"] or readable(pq.PQresultErrorMessage(result)).strip()]
    lines += [f"{name.upper()}: {fields[name]}" for name in ("detail", "hint") if fields[name]]
    error = errors.lookup(fields["sqlstate"] or "")("\n".join(lines))
    position = field_of(result, pq.PG_DIAG_STATEMENT_POSITION)
    vars(error).update(fields, severity=severity_of(result), position=position and int(position) - prefix)
    return error


cdef int log_notices(list notices) except -1:
    for severity, message in notices or ():
        server_log.log(NOTICE_LEVELS.get(severity, logging.WARNING), "%s: %s", severity, message)
    return 0
