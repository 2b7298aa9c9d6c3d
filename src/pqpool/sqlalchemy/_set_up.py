"""Carries what a `connect` handler did to the session over to later checkouts, since the reset wipes it.

The handler's statements may have had side effects, so they are never sent again. Instead each later borrow restores the
settings and LISTEN channels that they left. That is certain to be all only if each statement just sets or listens, or
is plain. After any other, the connection serves one checkout and is then closed.
"""

from __future__ import annotations

import contextlib
import json
import logging
import re
from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple

from pqpool import _adapting, driver
from pqpool.errors import InsufficientPrivilege

# The session as JSON rows of kind, name and value. It lacks custom settings, which no view lists.
LISTING = """(select json_agg(array[kind, name, value])::text from (
    select 'setting', name, setting from pg_settings where source = 'session' and name !~ '^transaction_'
    union select 'setting', name, current_setting(name) from unnest(array['session_authorization', 'role']) name
    union select 'channel', format('%I', channel), '' from pg_listening_channels() channel
    ) listed (kind, name, value))"""
BEFORE = "pqpool.before_connect"
# This runs in front of the handlers. The server keeps the listing, so that it costs no round trip.
NOTE_SESSION = f"select set_config('{BEFORE}', {LISTING}, false)"
VALUES = """select name, value from unnest($1::text[]) name, current_setting(name, true) value
    where value is not null and name !~ '^transaction_'"""

IS_NEUTRAL = re.compile(r"(show|begin|start|commit|end|rollback|abort|savepoint|release)\b|$", re.IGNORECASE).match
# These leave nothing that the listing misses and the reset wipes.
IS_LISTED = re.compile(r"(listen|unlisten|notify|load|reset\s+all)\b", re.IGNORECASE).match


class SetUp(NamedTuple):
    """What makes a borrow find the session as the `connect` event left it: either `settings` or `steps`."""

    settings: dict[str, str] = {}  # noqa: RUF012
    steps: tuple[str, ...] = ()
    is_portable: bool = True  # the handlers only set and read, so one connection's set-up serves on another
    is_complete: bool = True  # the handlers cannot have left any other state


async def session_part(conn: driver.AnyConnection, journal: Sequence[_adapting.Request], is_wiped: bool) -> SetUp:
    """What the journal's statements have done to the session."""
    names: set[str] = set()
    is_portable, has_set = True, False
    for request in journal:
        for sql in driver.split_statements(request.sql):
            statement = driver.statement_for(sql)
            if (made := _adapting.settings_set_by(sql, request.runs)) is not None:
                names.update(made)
                has_set = True
            elif IS_LISTED(statement.without_literals):
                is_portable, has_set = False, True
            elif not IS_NEUTRAL(statement.without_literals):
                is_portable &= statement.only_reads
                if is_wiped and not await _is_plain(conn, sql):
                    return _for_one_checkout(statement.without_literals)
    try:
        return await _restoring(conn, names, is_wiped, is_portable) if has_set else SetUp(is_portable=is_portable)
    except InsufficientPrivilege:
        return _for_one_checkout("a SET that its role may not read back") if is_wiped else SetUp(is_portable=False)


def _for_one_checkout(cause: str) -> SetUp:
    logging.getLogger("pqpool.pool").warning(
        "a `connect` handler has run what may leave state that cannot be restored after the reset: %.200s. So each"
        " checkout gets a new connection, which is slow. Move that to the pool's `setup` option"
        " (connect_args={'setup': [...]}), or to a handler of SQLAlchemy's `checkout` event",
        cause,
    )
    return SetUp(is_portable=False, is_complete=False)


async def _restoring(conn: driver.AnyConnection, names: set[str], is_wiped: bool, is_portable: bool) -> SetUp:
    """`names` has the settings that the statements have named."""
    async with _reading(conn):
        listed = await driver.execute(conn, f"select current_setting('{BEFORE}', true), {LISTING}")
        before, after = ({tuple(row) for row in json.loads(rows or "[]")} for rows in listed[0])
        names = names | {name.lower() for kind, name, _ in before ^ after if kind == "setting"}
        settings = {row[0]: row[1] for row in await driver.execute(conn, VALUES, [sorted(names)])}
    steps = ["reset all"] if is_wiped and not before else []  # the handler's own RESET ALL has wiped the first listing
    steps += [f"listen {name}" for kind, name, _ in after - before if kind == "channel"]
    steps += [f"unlisten {name}" for kind, name, _ in before - after if kind == "channel"]
    had_role = ("setting", "role", "none") not in before
    if not settings or (is_wiped and not steps and not had_role and all(map(_adapting.can_be_local, settings))):
        return SetUp(settings, tuple(steps), is_portable)
    settings["role"] = next(value for kind, name, value in after if (kind, name) == ("setting", "role"))
    pairs = [", ".join(map(driver.quote_literal, pair)) for pair in _adapting.switch_to(settings)]
    steps.append("select " + ", ".join(f"pg_catalog.set_config({pair}, false)" for pair in pairs))
    return SetUp({}, tuple(steps), is_portable)


async def _is_plain(conn: driver.AnyConnection, sql: str) -> bool:
    async with _reading(conn):
        return await _adapting.ask_if_plain(conn, sql)


@contextlib.asynccontextmanager
async def _reading(conn: driver.AnyConnection) -> AsyncIterator[None]:
    # Under a default of serializable and deferrable, a query would wait for other sessions' writers.
    transaction = await driver.begin(conn, "read committed")
    try:
        yield
    finally:
        await transaction.rollback()
