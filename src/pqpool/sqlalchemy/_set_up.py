"""Carries what a `connect` handler did to the session over to later checkouts, since the reset wipes it.

The handler's statements may have had side effects, so they are never sent again. Instead we list the session's state
before and after the handler. Each later borrow restores the settings and LISTEN channels that differ. Any other
difference is an error.

If the handler may have left something that no listing shows, its connection serves one checkout and is then closed.
"""

from __future__ import annotations

import json
import logging
import re
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import exc

from pqpool import Result, Row, driver
from pqpool.errors import InsufficientPrivilege

# These two list a session as rows of kind, name and value.
RESTORABLE = """select 'setting', name, setting from pg_settings where source = 'session' and name !~ '^transaction_'
    union select 'setting', name, current_setting(name) from unnest(array['session_authorization', 'role']) name
    union select 'channel', format('%I', channel), '' from pg_listening_channels() channel"""
# A temporary object's value changes when it is replaced, indexed or written to. Before server 15 the count of writes
# lags, which would look like a change.
UNRESTORABLE = """select 'object', format('the temporary %s %s', type, coalesce(name, identity)), concat_ws(' ', objid,
            (select count(*) from pg_depend part where part.refobjid = d.objid),
            (select n_tup_ins + n_tup_upd + n_tup_del + pg_stat_get_tuples_inserted(relid)
                + pg_stat_get_tuples_updated(relid) + pg_stat_get_tuples_deleted(relid) from pg_stat_xact_all_tables
                where relid = objid and current_setting('server_version_num')::int >= 150000))
        from pg_depend d, pg_identify_object(classid, objid, 0)
        where refclassid = 'pg_namespace'::regclass and refobjid = pg_my_temp_schema()
    union select 'object', 'an advisory lock', concat_ws(' ', classid, objid, objsubid, mode) from pg_locks
        where locktype = 'advisory' and pid = pg_backend_pid()
    union select 'object', format('the prepared statement %I', name), statement from pg_prepared_statements
        where from_sql
    union select 'object', format('the held cursor %I', name), statement from pg_cursors where is_holdable"""
# No view lists custom settings, so this query guesses their names. $1 is what the handler sent. It takes each dotted
# word in $1; if $2 is true, each dotted word in a function, or in a view that calls set_config; and each literal such
# as 'app.' joined to each word of $1. A wrong guess does no harm, because only the server says whether there is such a
# setting, and what its value is.
CUSTOM_NAMES = r"""with texts as (
        select replace(text, '"', '') as text from (
            select $1::text
            union all select coalesce(pg_get_function_sqlbody(oid), prosrc) from pg_proc where oid >= 16384 and $2
            union all select pg_get_ruledef(oid) from pg_rewrite
                where oid >= 16384 and $2 and ev_action::text like '%:funcid ' || 'set_config'::regproc::oid || ' %'
        ) found (text)
    ) select lower(name[1]) from texts, regexp_matches(text, '\w+(?:\.\w+)+', 'g') name
    union select lower(prefix[1] || word[1])
        from (select distinct regexp_matches(text, '''((?:\w+\.)+)[''%]', 'g') from texts) prefixes (prefix),
            (select distinct regexp_matches($1, '\w+', 'g')) words (word)
    except select lower(name) from pg_settings"""
VALUES = """select name, value from unnest($1::text[]) name, current_setting(name, true) value
    where value is not null and name !~ '^pqpool[.]'"""
# The statement $1, and the source of each function that it calls, directly or not.
SOURCES = r"""with recursive sources (text) as (
        select $1::text collate "C"
        union select coalesce(pg_get_function_sqlbody(oid), prosrc)
            from sources, regexp_matches(text, '(\w+)"?\s*\(', 'g') called, pg_proc
            where proname in (called[1], lower(called[1])) and oid >= 16384
    ) select string_agg(text, E'\n') from sources"""
BEFORE = "pqpool.before_connect"  # the setting that holds the first listing

ONLY_SETS = re.compile(
    r"\s*(set\s.*|reset\s.*|select(\s*(pg_catalog\.)?set_config\s*\([^()]*\)\s*,?)+)", re.IGNORECASE | re.DOTALL
).fullmatch
IS_NEUTRAL = re.compile(r"\s*(show\s|(begin|commit)?\s*$)", re.IGNORECASE).match
SETS_SEED = re.compile(r"\bsetseed\s*\(|^\s*set\s+(session\s+)?seed\b", re.IGNORECASE).search
COMPUTES_A_NAME = re.compile(
    r"set_config\s*\((?!\s*e?'[^']*'\s*(::\s*\w+\s*)?,)|'\s*set\s+(session\s+)?[\w.]*[%']", re.IGNORECASE
).search
READS_ROWS = re.compile(r"\bfrom\b", re.IGNORECASE).search
STRING_OR_COMMENT = re.compile(r"('[^']*')|--[^\n]*|/\*.*?\*/", re.DOTALL)
WAY_OUT = (
    "Move those statements to the pool's `setup` option (connect_args={'setup': [...]}), or to a handler of"
    " SQLAlchemy's `checkout` event"
)


class SetUp(NamedTuple):
    """What makes a borrow find the session as the `connect` event left it: either `settings` or `steps`."""

    settings: dict[str, str] = {}  # noqa: RUF012
    steps: tuple[str, ...] = ()
    is_portable: bool = True  # the handlers only set and read, so one connection's set-up serves on another
    is_complete: bool = True  # the handlers cannot have left any state that the listings miss


def _as_json(listings: Sequence[str]) -> str:
    rows = " union ".join(listings)
    return f"(select json_agg(array[kind, name, value])::text from ({rows}) listed (kind, name, value))"


def note_session(has_setup: bool) -> str:
    """SQL to run in front of the handlers. The server keeps the listing, so that it costs no round trip."""
    listings = [RESTORABLE, UNRESTORABLE] if has_setup else [RESTORABLE]
    return f"select set_config('{BEFORE}', {_as_json(listings)}, false)"


async def session_part(conn: driver.AnyConnection, journal: Sequence[driver.Request], is_wiped: bool) -> SetUp:
    """What the journal's statements have done to the session."""
    statements = [sql for request in journal for sql in driver.split_statements(request.sql)]
    bare = {sql: driver.statement_for(sql).without_literals for sql in statements}
    statements = [sql for sql in statements if not IS_NEUTRAL(bare[sql])]
    if not statements:
        return SetUp()
    only_sets = all(ONLY_SETS(bare[sql]) for sql in statements)
    is_portable = all(ONLY_SETS(bare[sql]) or driver.statement_for(sql).only_reads for sql in statements)

    listing = _as_json([RESTORABLE, UNRESTORABLE] if is_wiped else [RESTORABLE])
    listed = await _ask(conn, f"select current_setting('{BEFORE}', true), {listing}")
    before, after = ({tuple(row) for row in json.loads(rows or "[]")} for rows in listed[0])
    left = {name for kind, name, _ in after - before if kind == "object"}
    if is_wiped and any(map(SETS_SEED, bare.values())):  # the server cannot show a seed
        left.add("a seed for random()")
    if left:
        raise exc.InvalidRequestError(
            f"a `connect` handler left {', '.join(sorted(left))}, which pqpool's reset would wipe at the first"
            f" check-in. {WAY_OUT}"
        )
    if is_wiped and not only_sets and any([await _may_hide_state(conn, sql) for sql in statements]):
        logging.getLogger("pqpool.pool").warning(
            "a `connect` handler may set a seed, or settings whose names come from a table. The server cannot show"
            " those, so each checkout gets a new connection, which is slow. %s",
            WAY_OUT,
        )
        return SetUp(is_portable=False, is_complete=False)

    sent = " ".join([*statements, *(str(request.runs) for request in journal if request.has_params)])
    names = {name for kind, name, _ in before ^ after if kind == "setting"}
    guesses = {row[0] for row in await _ask(conn, CUSTOM_NAMES, sent, not only_sets)}
    settings = await _values_of(conn, sorted(names | guesses))
    steps = ["reset all"] if is_wiped and not before else []  # the handler's own RESET ALL has wiped the first listing
    steps += [f"listen {name}" for kind, name, _ in after - before if kind == "channel"]
    steps += [f"unlisten {name}" for kind, name, _ in before - after if kind == "channel"]
    had_role = ("setting", "role", "none") not in before
    if not settings or (is_wiped and not steps and not had_role and all(map(driver.can_be_local, settings))):
        return SetUp(settings, tuple(steps), is_portable)
    # A role may lack the right to make a setting, so we drop the role first and set it last.
    role = next(value for kind, name, value in after if (kind, name) == ("setting", "role"))
    settings.pop("role", None)
    ordered = sorted(settings.items(), key=lambda setting: setting[0] == "session_authorization")
    pairs = [", ".join(map(driver.quote_literal, pair)) for pair in [("role", "none"), *ordered, ("role", role)]]
    steps.append("select " + ", ".join(f"pg_catalog.set_config({pair}, false)" for pair in pairs))
    return SetUp({}, tuple(steps), is_portable)


async def _may_hide_state(conn: driver.AnyConnection, sql: str) -> bool:
    """Whether it may set a seed, or a setting whose name is in none of the texts that CUSTOM_NAMES reads."""
    sources = (await _ask(conn, SOURCES, re.sub(r"\$\d+", "''", sql)))[0][0]
    code = STRING_OR_COMMENT.sub(r"\1 ", sources)
    return bool(SETS_SEED(code) or (COMPUTES_A_NAME(code) and READS_ROWS(code)))


async def _values_of(conn: driver.AnyConnection, names: list[str]) -> dict[str, str]:
    """The values of those names that are settings, and that the role may read."""
    try:
        return {row[0]: row[1] for row in await _ask(conn, VALUES, names)}
    except InsufficientPrivilege:  # a guess has hit an extension's secret
        half = len(names) // 2
        return await _values_of(conn, names[:half]) | await _values_of(conn, names[half:]) if half else {}


async def _ask(conn: driver.AnyConnection, sql: str, *params: object) -> Result[Row]:
    # Under a default of serializable and deferrable, a query would wait for other sessions' writers.
    transaction = await driver.begin(conn, "read committed")
    try:
        return await driver.execute(conn, sql, params)
    finally:
        await transaction.rollback()
