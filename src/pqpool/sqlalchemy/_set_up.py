"""Tells what a `connect` handler did to the session, which a reset wipes, from what it stored for good.

The server is the judge. Each statement is tried again, read-only, in a transaction that is rolled back.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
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


def _steps(journal: Iterable[driver.Request]) -> Iterator[Step]:
    for request in journal:
        for step in [request] if request.has_params else driver.split_statements(request.sql):
            if not driver.statement_for(_sql_of(step)).controls_transaction and _first_word(step) != "show":
                yield step


def _sql_of(step: Step) -> str:
    return step if isinstance(step, str) else step.sql


def _first_word(step: Step) -> str:
    return driver.statement_for(_sql_of(step)).without_literals.lower().replace("\n", " ").partition(" ")[0]


async def session_part(conn: driver.AnyConnection, journal: Iterable[driver.Request]) -> list[Step]:
    """What must run in front of a borrow, for it to find the session as these statements left it."""
    steps = list(_steps(journal))
    if all(_first_word(step) == "set" for step in steps):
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
        texts = [step if isinstance(step, str) else f"{step.sql} {step.runs}" for step in steps]
        settings = await driver.execute(self._conn, SETTINGS, [CUSTOM_NAMES(" ".join(texts))])
        has_temp = (await self._traces())[0] is not None
        await driver.execute(self._conn, "reset role; discard temp" if has_temp else "reset role")
        kept, has_dropped = [], False
        for step in steps:
            if await driver.is_inert(self._conn, _sql_of(step)):
                continue
            # A read-only transaction does not refuse a notification.
            notifies = "notify" in driver.statement_for(_sql_of(step)).without_literals.lower()
            if not notifies and (await self._only_reads(step) or (has_temp and await self._makes_temp(step))):
                kept.append(step)
            else:
                has_dropped = True
        if has_dropped:  # what wrote may have set something as well
            literal = driver.quote_literal
            kept += [f"select set_config({literal(name)}, {literal(value)}, false)" for name, value in settings]
        return kept

    async def _only_reads(self, step: Step) -> bool:
        return await self._refusal(step, "; set transaction read only") in (None, *OUTLIVE_A_ROLLBACK)

    async def _makes_temp(self, step: Step) -> bool:
        before = await self._traces()
        await self._refusal(step)
        after = await self._traces()
        if after[0] != before[0] and (after[1] or 0) != (before[1] or 0):
            raise exc.InvalidRequestError(
                "one statement of a `connect` handler both makes a temporary object, which is needed at each checkout,"
                " and writes to a table, which must not be repeated; make it two statements"
            )
        return bool(after[0] != before[0])

    async def _refusal(self, step: Step, mode: str = "") -> str | None:
        await driver.execute(self._conn, f"savepoint pqpool_trial{mode}")
        try:
            await (driver.execute(self._conn, step) if isinstance(step, str) else driver.repeat(self._conn, step))
        except DatabaseError as error:
            if self._conn.closed or (isinstance(error, OperationalError) and error.sqlstate is None):
                raise
            await driver.execute(self._conn, "rollback to pqpool_trial")
            return error.sqlstate or ""
        await driver.execute(self._conn, "release pqpool_trial")
        return None

    async def _traces(self) -> tuple[Any, ...]:
        return (await driver.execute(self._conn, TRACES))[0]
