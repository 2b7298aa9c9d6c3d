"""Tells what a `connect` handler did to the session, which a reset wipes, from what it stored for good.

Settings and channels are read back from the server, so most statements are never sent again. Only for state that cannot
be, such as a temporary table, are those tried again that can do nothing outside the session; and that is rolled back.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from sqlalchemy import exc

from pqpool import DatabaseError, OperationalError, driver
from pqpool.sqlalchemy._reach import Reach

Step: TypeAlias = "str | driver.Request"

ONLY_OF_THE_SESSION = ("set", "reset", "prepare", "deallocate", "declare", "close", "load")
OUTLIVE_A_ROLLBACK = ("42P05", "42P03")  # a prepared statement or a cursor is there from the first run
STATE = """select array(select lower(relname) from pg_class where relnamespace = pg_my_temp_schema()),
    exists(select from pg_depend where refclassid = 'pg_namespace'::regclass and refobjid = pg_my_temp_schema()),
    exists(select from pg_locks where locktype = 'advisory' and pid = pg_backend_pid()),
    exists(select from pg_prepared_statements where from_sql) or exists(select from pg_cursors where is_holdable),
    array(select format('listen %I', channel) from pg_listening_channels() channel)"""
# The versions of the rows that define temporary objects; and the rows written to temporary and to lasting tables.
TRACES = """select (select string_agg(version::text, '' order by version) from (
        select ctid from pg_class where relnamespace = pg_my_temp_schema()
        union all select a.ctid from pg_attribute a join pg_class c on c.oid = attrelid
            where relnamespace = pg_my_temp_schema()
        union all select ctid from pg_depend where refobjid = pg_my_temp_schema()
            or refobjid in (select oid from pg_class where relnamespace = pg_my_temp_schema())) temporary (version)),
    coalesce(sum(written) filter (where is_temporary), 0), coalesce(sum(written) filter (where not is_temporary), 0)
    from (select n_tup_ins + n_tup_upd + n_tup_del, schemaname ~ '^pg_temp' from pg_stat_xact_user_tables)
        counts (written, is_temporary)"""
# No view lists custom settings, so their names are sought in what the statements reach, and in triggers' source.
SETTINGS = """select name, current_setting(name, true) from (
        select name from pg_settings where source = 'session' and name !~ '^transaction_'
        union select name from (
            select (regexp_matches(prosrc, '\\w+(?:\\.\\w+)+', 'g'))[1] from pg_proc
                where oid >= 16384 and prosrc ~* '\\mset(_config)?\\M'
            union select unnest($1::text[])) custom (name) where current_setting(name, true) <> ''
        union select 'role') named order by name = 'role'"""
CUSTOM_NAMES = re.compile(r"\w+(?:\.\w+)+").findall
CANNOT_BE_REPEATED = (
    "one statement of a `connect` handler both sets up the session in a way that has to be repeated at each checkout"
    " (a temporary object, an advisory lock, a prepared statement, or a setting whose name it computes), and does what"
    " cannot be repeated, such as to write to a table or to notify; make it two statements"
)


def _steps(journal: Iterable[driver.Request]) -> list[Step]:
    """Those that no ROLLBACK of the handler's own has undone."""
    steps: list[Step] = []
    marks = {"": 0}  # where the transaction and each savepoint began
    for request in journal:
        for step in [request] if request.has_params else driver.split_statements(request.sql):
            words = _words(step)
            if not driver.statement_for(_sql_of(step)).controls_transaction:
                steps += [step] * (words[:1] not in ([], ["show"]))
            elif words[0] in ("rollback", "abort"):
                del steps[marks.get(words[-1] if "to" in words else "", 0) :]
            elif words[0] != "release":
                marks[words[-1] if words[0] == "savepoint" else ""] = len(steps)
    return steps


def _sql_of(step: Step) -> str:
    return step if isinstance(step, str) else step.sql


def _words(step: Step) -> list[str]:
    return re.findall(r"\w+", driver.statement_for(_sql_of(step)).without_literals.lower())


async def session_part(conn: driver.AnyConnection, journal: Iterable[driver.Request]) -> list[Step]:
    """What must run in front of a borrow, for it to find the session as these statements left it."""
    steps = _steps(journal)
    if all(_words(step)[0] == "set" for step in steps):
        return steps
    transaction = await driver.begin(conn, "read committed")
    try:
        return await _sift(conn, steps)
    finally:
        await transaction.rollback()


async def _sift(conn: driver.AnyConnection, steps: list[Step]) -> list[Step]:
    reaches = [await Reach.of(conn, _sql_of(step)) for step in steps]
    sets_path = any(reach.mentions("search_path") for reach in reaches)  # so that a name now means something else
    if not sets_path and all([await driver.is_inert(conn, _sql_of(step)) for step in steps]):
        return []
    texts = [reach.source for reach in reaches] + [str(step.runs) for step in steps if not isinstance(step, str)]
    settings = await driver.execute(conn, SETTINGS, [CUSTOM_NAMES(" ".join(texts))])
    temporary, has_temp, has_lock, has_prepared, listens = (await driver.execute(conn, STATE))[0]
    temporary += [name for reach in reaches for name in reach.made_temporary()]  # some may have been dropped since
    has_temp |= bool(temporary)
    await driver.execute(conn, "reset role" + "; discard temp" * has_temp + "; reset search_path" * sets_path)
    kept: list[Step] = []

    async def stand_in_for(step: Step, reach: Reach) -> None:
        """What a step that is left out has set, the later ones may read."""
        if has_temp or has_lock or has_prepared:
            text = reach.source + (str(step.runs).lower() if not isinstance(step, str) else "")
            for sql in _set_all([pair for pair in settings if re.search(rf"\b{re.escape(pair[0].lower())}\b", text)]):
                kept.append(sql)
                await _try(conn, sql)

    for step, reach in zip(steps, reaches, strict=True):
        if (word := _words(step)[0]) in ONLY_OF_THE_SESSION:
            kept.append(step)
            if word in ("set", "reset"):
                await _try(conn, step)  # for the later ones to build on
            continue
        is_needed = reach.may_compute_a_name() or reach.mentions("setseed")
        is_needed |= has_lock and reach.mentions(r"pg_\w*advisory_(un)?lock\w*")
        is_needed |= reach.writes_to(temporary)
        may_be_needed = is_needed or (has_temp and reach.mentions("temp|temporary|pg_temp"))
        may_be_needed |= has_prepared and reach.mentions("prepare|hold")
        if reach.may_act_outside(temporary):
            builds, acts = may_be_needed, True
        elif may_be_needed or has_temp:
            builds, acts = await _observe(conn, step, may_be_needed)
        else:
            builds = acts = False
        if (builds or is_needed) and acts:
            raise exc.InvalidRequestError(CANNOT_BE_REPEATED)
        if builds or is_needed:
            kept.append(step)
        else:
            await stand_in_for(step, reach)
    # What is kept may set another value each time.
    return [*kept, *listens, *_set_all([("role", "none"), *settings])]


def _set_all(settings: Sequence[Sequence[str]]) -> list[str]:
    calls = [f"pg_catalog.set_config({', '.join(map(driver.quote_literal, pair))}, false)" for pair in settings]
    return [f"select {', '.join(calls)}"] if calls else []


async def _observe(conn: driver.AnyConnection, step: Step, may_be_needed: bool) -> tuple[bool, bool]:
    """Whether it builds something in the session, and whether it does more."""
    before = (await driver.execute(conn, TRACES))[0]
    refusal = await _try(conn, step)
    after = (await driver.execute(conn, TRACES))[0]
    if refusal is None or refusal in OUTLIVE_A_ROLLBACK:
        return refusal is not None or after[:2] != before[:2], after[2] != before[2]
    return may_be_needed, True


async def _try(conn: driver.AnyConnection, step: Step) -> str | None:
    """The SQLSTATE, if it fails."""
    await driver.execute(conn, "savepoint pqpool_trial")
    try:
        await (driver.execute(conn, step) if isinstance(step, str) else driver.repeat(conn, step))
    except DatabaseError as error:
        if conn.closed or (isinstance(error, OperationalError) and error.sqlstate is None):
            raise
        await driver.execute(conn, "rollback to pqpool_trial")
        return error.sqlstate or ""
    return None
