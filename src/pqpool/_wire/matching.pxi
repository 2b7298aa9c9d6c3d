# Checks that each answer fits the command that it is paired with.
#
# libpq pairs answers with commands by their order alone. If a proxy drops, adds or moves an answer, a caller could get
# another command's rows, or its success. So this file checks each answer's kind, command tag and number of rows. The
# wire also checks that the Sync is answered just after the last command, and no exchange is done before that.

cdef bint fits(Exchange exchange, PGresult* result, int status) noexcept:
    """Whether a result, which is not an error, can be the answer to the exchange's current command."""
    cdef Command* command = exchange.command()
    if command.action == RUN_UNCOUNTED:
        return True
    if exchange.position >= exchange.count:
        return False
    if status == pq.PGRES_COPY_IN or status == pq.PGRES_COPY_OUT or status == pq.PGRES_COPY_BOTH:
        return command.verb == COPY_VERB and exchange.copied_lines < 0
    cdef const char* tag = pq.PQcmdStatus(result)
    if command.action >= PREPARE:
        is_blank = not pq.PQnfields(result) and not pq.PQnparams(result)
        return status == pq.PGRES_COMMAND_OK and not tag[0] and (is_blank or command.action == DESCRIPTION)
    if command.verb == NO_VERB:
        return status == pq.PGRES_EMPTY_QUERY
    if command.role == MAIN and exchange.promised is not None and not has_types(result, exchange.promised):
        return False
    if status == pq.PGRES_SINGLE_TUPLE or status == pq.PGRES_TUPLES_CHUNK:
        exchange.has_tag = tag[0] != 0  # from libpq 17 on, the tag can come with the last rows
        return not tag[0] or fits_tag(exchange, result, True)
    if exchange.has_tag and not tag[0]:
        return True
    return fits_tag(exchange, result, status == pq.PGRES_TUPLES_OK)


cdef bint fits_tag(Exchange exchange, PGresult* result, bint has_columns) noexcept:
    cdef Command* command = exchange.command()
    cdef Verb said = verb_of(pq.PQcmdStatus(result))
    if not answers(said, <Verb>command.verb):
        return False
    cdef long long rows = pq.PQntuples(result) + (exchange.streamed if command.role == MAIN else 0)
    if said == SHOW_VERB:
        return rows > 0
    if command.action == RUN_COPY:
        rows = atoll(pq.PQcmdTuples(result))
        if exchange.copied_lines == COPIED_IN or exchange.copied_lines < 0:
            return exchange.copied_lines == COPIED_IN
        return exchange.copied_lines == rows or (exchange.copied_lines > rows and not exchange.is_copy_exact)
    if not SELECT_VERB <= said <= MERGE_VERB:
        return True
    if said <= FETCH_VERB and not has_columns:  # as after SELECT INTO
        return command.action != RUN_FOR_ROWS and said != FETCH_VERB
    # Rules can take a write's RETURNING rows away, and in a script can add rows of their own.
    if said > FETCH_VERB and (exchange.mode == SCRIPT or not has_columns):
        return True
    return rows == atoll(pq.PQcmdTuples(result))


cdef bint has_types(PGresult* result, Columns columns) noexcept:
    cdef int i
    if pq.PQnfields(result) != len(columns.oids):
        return False
    for i in range(len(columns.oids)):
        if pq.PQftype(result, i) != <Oid>columns.oids[i]:
            return False
    return True
