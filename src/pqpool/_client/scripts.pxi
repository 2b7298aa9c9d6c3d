# Scripts and COPY behind a pooler.
#
# A pooler gives a backend away when a query fails outside a transaction block, unless another is on its way. But libpq
# can send nothing behind a script. So a script runs inside a block, and each statement that begins or ends a
# transaction is a request of its own, as is the commit at the script's end.

cdef object BEGINS_OR_ENDS = re.compile(
    r"(begin|start|commit|end|abort|rollback(?!.* to\b)|prepare +transaction)\b", re.IGNORECASE
).match
cdef object SETS_THE_MODE = re.compile(r"\b(isolation|read\s+write|deferrable|snapshot)\b", re.IGNORECASE).search
# The server parses the whole string before it runs the first statement, which then stops it.
cdef str CHECK_SYNTAX = "begin execute {}; exception when division_by_zero then end"
cdef str STOPPER = "select 1 / 0;"


async def perform_held_script(Lease lease, Request script, double deadline, loop):
    """Runs a script as the server would, in several requests. Gives it the outcome of the last that was sent."""
    cdef Request piece
    cdef bint has_work = False  # the hold has uncommitted statements of the script
    if not script.statement.controls_transaction:
        await send(lease, [script], deadline, loop, False)
        if script.is_done():  # a COPY is not, and its caller commits it
            await commit_held_script(lease, script, deadline, loop)
            await follow_up_held(lease, [script], deadline, loop)
        return 1
    if script.statement.params < 0 and lease.session.wire.parameter("standard_conforming_strings") != "on":
        raise NotSupportedError("behind a pooler, a script with its own COMMIT must write a string with \\' as E'...'")
    try:
        if not await check_syntax(lease, script, deadline, loop):
            return 1
        for offset, sql in pieces_of(script.statement):
            is_control = BEGINS_OR_ENDS(statement_for(sql).without_literals) is not None
            piece = script.new_piece(sql, has_work and is_control)
            await send(lease, [piece], deadline, loop, False)
            script.end_like(piece)
            if (error := piece.exception()) is not None:
                error.position = error.position and error.position + offset
                script.fail_with(error)
                return 1
            has_work = piece.shape == SIMPLE and not lease.session.in_transaction()
        await commit_held_script(lease, script, deadline, loop)
        await follow_up_held(lease, script.pieces, deadline, loop)
        script.end_like(piece)
    except BaseException as error:
        if lease.session is None:
            raise
        give_up(lease.session, [script])
        if isinstance(error, (ConnectionLost, QueryTimeout)) and len(script.pieces or ()) > 1:
            cause = None if isinstance(error, QueryTimeout) else lease.session.cause()
            raise no_answer(cause, error.sqlstate, True) from None
        raise
    return 1


cdef list pieces_of(Statement script):
    """Each statement of transaction control, and each run of other statements, with its offset in characters."""
    cdef list pieces = []
    cdef bint is_run = False
    cdef Py_ssize_t start = 0, offset = 0
    for end in script.ends:
        sql = script.sql[start:end + 1].decode()
        follows_run, is_run = is_run, not new_statement(sql, sql.encode()).controls_transaction
        if is_run and follows_run:
            pieces[-1][1].append(sql)
        else:
            pieces.append((offset, [sql]))
        start, offset = end + 1, offset + len(sql)
    return [(offset, "".join(parts)) for offset, parts in pieces]


async def check_syntax(Lease lease, Request script, double deadline, loop):
    """False if the script has a syntax error, which it is then given. The server would run no part of it."""
    cdef Session session = lease.session
    sql = script.statement.sql.decode()
    # The check takes a snapshot, after which a transaction's mode could not be set.
    if not session.plan.has_plpgsql or has_failed(lease) or (lease.has_transaction() and SETS_THE_MODE(sql)):
        return True
    block = f"do {quote_literal(CHECK_SYNTAX.format(quote_literal(STOPPER + sql)))}"
    cdef Request check = own_request(block)
    await send(lease, [check], deadline, loop, False)
    if (error := check.exception()) is not None and (position := error.diag.internal_position):
        error.position = int(position) - len(STOPPER)
    script.end_like(check)
    script.fail_with(error)
    return not check.failed()


async def commit_held_script(Lease lease, Request script, double deadline, loop):
    """Commits a script or a COPY that has run inside the hold. If that fails, the error becomes the script's."""
    cdef Execution execution = script.execution
    if execution.mode != SCRIPT or execution.sequel != HOLDS or execution.failed():
        return
    cdef Request commit = commit_request(True)
    await send(lease, [commit], deadline, loop, False)
    script.fail_with(commit.exception() or script.inherited_error)


async def follow_up_held(Lease lease, list scripts, double deadline, loop):
    cdef Request script
    for script in scripts:
        if script.shape == SIMPLE and script.execution.sequel == HOLDS and script.exception() is None:
            await follow_up(lease, script, deadline, loop)
