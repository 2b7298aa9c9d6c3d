cpdef enum Shape:  # of a request
    ONCE, MANY, DESCRIBE, STREAM
    SIMPLE  # a script (several statements in one string, or a COPY); it is one simple query, and has no recipe

cpdef enum Naming:  # of the statement that an execution runs
    UNNAMED  # it is parsed afresh
    NEWLY_NAMED, CACHED

cpdef enum Check:  # how much has to be checked in front of an execution
    NO_CHECK  # nothing is relied on; or all of it has been checked in this transaction
    CHECK_RESULT  # its guard has passed in this transaction, for another statement
    CHECK_TABLES  # the casts have been checked, in this transaction or under this Sync
    CHECK_ALL

cpdef enum Scope:  # where an execution stands in the caller's transaction
    AUTOCOMMIT
    CONTROL  # no transaction is open, and the statement may begin one
    OPENING  # the caller's BEGIN is sent in front of it
    BEHIND_OPENING  # it is pipelined behind the execution that carries the BEGIN
    LATER

cpdef enum Link:  # how an execution is joined to the request that is sent right behind it
    LAST  # no request follows, or the next is another caller's
    OWN_SYNC
    SHARED_SYNC  # in autocommit it gets a transaction block, so that a refusal skips those behind it
    CHAINED  # they share a Sync in a transaction too, because the pipeline has its own BEGIN or COMMIT
    TWINNED  # another caller's run of the same plain statement shares its checks and its Sync
    WITNESSED  # as TWINNED, but what follows is a query of ours. An execution's own `link` is TWINNED for both

cpdef enum Undo:  # how a refused execution is undone, so that the caller never sees the refusal
    CANNOT_UNDO
    UNDO_ALL  # by a rollback, as nothing came before it in its transaction
    UNDO_TO_SAVEPOINT
    UNDO_OWN_TRANSACTION  # by a rollback of the block that we have given it

cpdef enum Step:  # in the order in which they are sent
    STEP_ENTER  # the fence; or behind a pooler the claim, or the end of the hold. Then the borrow's own set-up
    STEP_DISCARD_PLANS  # those of functions, which may hold another borrower's values or rights
    STEP_COMMIT_THAT  # commits that, so that the statement or its BEGIN is still the first in its transaction
    STEP_SETTINGS  # the borrow's settings, until the server has accepted them
    STEP_LEADING  # the caller's BEGIN, SAVEPOINT or RELEASE, which have waited for a statement
    STEP_FLOATS_FIRST  # STEP_FLOATS_LAST for a stream, whose rows are read before its exchange ends
    STEP_WRAP  # behind a pooler, a BEGIN that keeps the backend even if the statement fails
    STEP_LOCAL_SETTINGS  # the borrow's settings, local to this statement's transaction, so that no reset is needed
    STEP_ASK_ISOLATION  # for a run that counts on the server's default being READ COMMITTED
    STEP_BEGIN, STEP_SAVEPOINT  # see `Undo`
    STEP_ASK  # the catalog question, about the statement's names that have no facts yet
    STEP_LABEL  # a Parse of the statement's text as a comment, so that pg_stat_activity shows it during a lock wait
    STEP_LOCK  # for each table, in the statement's order, a Describe that takes the same lock
    STEP_LOCK_AFRESH  # Parses in place of those: they make the backend notice new tables, even with the locks held
    STEP_GUARD
    STEP_ASK_PLANNER  # about the statement's generic plan
    STEP_PARSE_RECHECK
    STEP_PARSE
    STEP_CHECK_RESULT  # a Describe of the statement itself, which fails if its columns have changed
    STEP_RELEASE
    STEP_RUN  # a run for each row of parameters; or the statement's Describe; or a cursor's first FETCH
    STEP_RELEASE_LAST  # the RELEASE comes after a Describe, whose errors are expected and must be undone
    STEP_RECHECK  # asks whether a migration has come too late for the guard. If so, a tentative run is rolled back
    STEP_COMMIT
    STEP_ASK_IF_WRITTEN  # asks, behind a cursor's FETCH, whether the transaction has written
    STEP_FLOATS_LAST  # shows extra_float_digits, which the server does not report, and which can round floats in text
    STEP_LABEL_AGAIN  # so that pg_stat_activity shows the caller's statement, and not ours
    STEP_SHARE_SYNC
    STEP_SEAL  # the Sync. The reset may go with it; or, behind a pooler, the commands that begin the hold

cpdef enum Setting:  # how the borrow's settings are made for an execution
    NO_SETTINGS  # the borrow has none, or they are in force already
    FOR_SESSION, FOR_TRANSACTION

cdef struct Situation:
    Shape shape
    Naming naming
    Check check
    Scope scope
    Link link
    Setting setting
    bint is_query, has_tables, can_be_hidden, gives_rows, may_have_floats, is_fetch
    bint may_be_retyped  # the Parse may refuse a number's own type, where another would do
    bint begins_with_options  # the BEGIN has options, such as an isolation level
    bint asks, asks_planner, asks_isolation, discards_plans, parses_recheck, rechecks
    bint shares_names  # a pooler shares each prepared statement among its clients

cdef struct Recipe:
    unsigned int steps  # a bit for each `Step`
    Undo undo

cpdef Recipe recipe_for(Situation at) noexcept
