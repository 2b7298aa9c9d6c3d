"""Tells what a `connect` handler did to the session, which a reset wipes, from what it stored for good.

The server is the judge. Each statement is tried again, in a transaction that is rolled back.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any, TypeAlias

from sqlalchemy import exc

from pqpool import DatabaseError, OperationalError, driver

Step: TypeAlias = "str | driver.Request"

OUTLIVE_A_ROLLBACK = ("42P05", "42P03")  # a prepared statement or a cursor is there from the first run
# The versions of the rows that define temporary objects, and how many rows have been written to lasting tables.
TRACES = """select (select string_agg(version::text, '' order by version) from (
        select ctid from pg_class where relnamespace = pg_my_temp_schema()
        union all select ctid from pg_depend where refobjid = pg_my_temp_schema()
            or refobjid in (select oid from pg_class where relnamespace = pg_my_temp_schema())) temporary (version)),
    (select sum(n_tup_ins + n_tup_upd + n_tup_del) from pg_stat_xact_user_tables where schemaname !~ '^pg_temp')"""
# No view lists custom settings, so their names are sought in the statements and in the source of functions.
SETTINGS = """select name, current_setting(name, true) from (
        select name from pg_settings where source = 'session' and name !~ '^transaction_'
        union select (regexp_matches(prosrc, '\\w+(?:\\.\\w+)+', 'g'))[1] from pg_proc
            where oid >= 16384 and prosrc ~* '\\mset(_config)?\\M'
        union select unnest($1::text[]) union select 'role') named
    where current_setting(name, true) not in ('', 'none') order by name = 'role'"""
CUSTOM_NAMES = re.compile(r"\w+(?:\.\w+)+").findall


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
        return await _Trial(conn).sift(steps)
    finally:
        await transaction.rollback()


class _Trial:
    def __init__(self, conn: driver.AnyConnection) -> None:
        self._conn = conn

    async def sift(self, steps: list[Step]) -> list[Step]:
        names = CUSTOM_NAMES(" ".join(step if isinstance(step, str) else f"{step.sql} {step.runs}" for step in steps))
        settings = await driver.execute(self._conn, SETTINGS, [names])
        has_temp = (await self._traces())[0] is not None
        await driver.execute(self._conn, "reset role; discard temp" if has_temp else "reset role")
        steps = [step for step in steps if not await driver.is_inert(self._conn, _sql_of(step))]
        kept = [step for step in steps if await self._is_set_up(step, has_temp)]
        # What is left out may have set something, and what is kept may set another value each time.
        repeated = await driver.execute(self._conn, SETTINGS, [names]) if len(kept) == len(steps) else []
        lacking = [map(driver.quote_literal, pair) for pair in settings if pair not in repeated]
        calls = [f"set_config({name}, {value}, false)" for name, value in lacking]
        return [*kept, f"select {', '.join(calls)}"] if calls else kept

    async def _is_set_up(self, step: Step, has_temp: bool) -> bool:
        if (words := _words(step))[0] == "notify" or "pg_notify" in words:  # which leave no trace before the commit
            return False
        refusal = await self._refusal(step, read_only=True)
        if refusal in OUTLIVE_A_ROLLBACK or (refusal is not None and not has_temp):
            return refusal in OUTLIVE_A_ROLLBACK
        before = await self._traces()
        await self._refusal(step, read_only=False)  # a function may have caught the refusal
        after = await self._traces()
        makes_temp, writes = after[0] != before[0], (after[1] or 0) != (before[1] or 0)
        if makes_temp and writes:
            raise exc.InvalidRequestError(
                "one statement of a `connect` handler both makes a temporary object, which is needed at each checkout,"
                " and writes to a table, which must not be repeated; make it two statements"
            )
        return bool(makes_temp or (refusal is None and not writes))

    async def _refusal(self, step: Step, read_only: bool) -> str | None:
        """The SQLSTATE. Only what has run with writing allowed is kept, for the later steps to build on."""
        await driver.execute(self._conn, "savepoint pqpool_trial" + "; set transaction read only" * read_only)
        refusal = None
        try:
            await (driver.execute(self._conn, step) if isinstance(step, str) else driver.repeat(self._conn, step))
        except DatabaseError as error:
            if self._conn.closed or (isinstance(error, OperationalError) and error.sqlstate is None):
                raise
            refusal = error.sqlstate or ""
        if read_only or refusal is not None:
            await driver.execute(self._conn, "rollback to pqpool_trial")
        return refusal

    async def _traces(self) -> tuple[Any, ...]:
        return (await driver.execute(self._conn, TRACES))[0]
