"""Makes a new connection ready: finds out what it is connected to, and writes the SQL that keeps it clean."""

from __future__ import annotations

import contextlib
import secrets
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import Any

from pqpool import _core, _sql
from pqpool._exceptions import ProgrammingError
from pqpool._options import ConnectOptions
from pqpool._quoting import quote_literal
from pqpool._types.types import Types
from pqpool._values import Codec
from pqpool.errors import InsufficientPrivilege


class Cleaning(Enum):
    NONE = auto()  # a connection outside a pool
    LIGHT = auto()  # reset=False
    FULL = auto()


# Under a default of serializable and deferrable, a plain BEGIN would wait for other sessions' writers.
BEGIN = "begin isolation level read committed"
# RESET ALL comes first, as it ends the borrower's statement_timeout. It leaves the role alone.
# The function is qualified against a search_path that has a look-alike.
UNLOCK = "select pg_catalog.pg_my_temp_schema(), pg_catalog.pg_advisory_unlock_all(), pg_catalog.setseed($1)"
CLEAN = (
    "reset all",
    "set session authorization default",
    UNLOCK,
    "close all",
    "unlisten *",
    "discard temp",
    "discard sequences",
)
# DEALLOCATE ALL would drop the driver's statements as well.
SWEEP = """do $$ declare statement pg_catalog.text; begin
    for statement in select name from pg_catalog.pg_prepared_statements where from_sql loop
        execute pg_catalog.format('deallocate %I', statement);
    end loop;
end $$"""
# Without PL/pgSQL there is no loop, so a leftover makes the reset fail and the connection is replaced.
SWEEP_BY_FAILING = (
    "select pg_catalog.format('the statement %s was left prepared', name)::pg_catalog.int4"
    " from pg_catalog.pg_prepared_statements where from_sql"
)

OWN_TRANSACTION = "setup runs in a transaction of its own, so take BEGIN, COMMIT and the like out of it"

FACTS = f"""select pg_catalog.pg_backend_pid(), ({_core.READ_ONLY_SQL}), exists(
    select from pg_catalog.pg_language where lanname = 'plpgsql' and pg_catalog.has_language_privilege(oid, 'usage')
), pg_catalog.current_setting('extra_float_digits')"""
SOME_FUNCTION_PREPARES = (
    "select from pg_catalog.pg_proc where oid >= 16384 and prosrc ~* '[[:<:]]prepare[[:space:]]' limit 1"
)
# What a pooler sets for each client. It takes a RESET ALL for the client's wish to drop them.
POOLER_TRACKED = ("client_encoding", "DateStyle", "TimeZone", "standard_conforming_strings", "application_name")


class Catalog:
    """Finds the types that are the database's own: enums, domains, string types, and those with a codec."""

    def __init__(self, codecs: Mapping[str, Codec]) -> None:
        self.codecs = codecs
        names = ", ".join(quote_literal(name) for name in codecs)
        self.sql = f"""
            select t.oid, case t.typdelim when ',' then t.typarray end, 0::pg_catalog.oid, false, name
            from pg_catalog.unnest(array[{names}]::pg_catalog.text[]) name
                join pg_catalog.pg_type t on t.oid = pg_catalog.to_regtype(name)
            union all
            select oid, typarray, typbasetype, typtype = 'e', null from pg_catalog.pg_type
            where oid >= 10000 and (typtype in ('e', 'd') or typcategory = 'S')"""

    def types(self, rows: Sequence[Sequence[Any]], strict: bool = False) -> Types:
        missing = self.codecs.keys() - {row[4] for row in rows}
        if strict and missing:
            raise ProgrammingError(f"codecs names the type {min(missing)!r}, which this database does not have")
        return Types(rows, self.codecs)


def seeded(steps: Sequence[str]) -> list[str]:
    """The steps of a reset, for where they cannot take a parameter."""
    return [sql.replace("$1", str(secrets.SystemRandom().random())) if sql == UNLOCK else sql for sql in steps]


def set_all(settings: Mapping[str, str]) -> list[str]:
    calls = [
        f"pg_catalog.set_config({quote_literal(name)}, {quote_literal(value)}, false)"
        for name, value in settings.items()
    ]
    return [f"select {', '.join(calls)}"] if calls else []


class Claims:
    """Behind a pooler, what goes in front of each transaction, since it may land on any backend.

    A borrow's first cleans the backend and marks it. Each later one does so again only if it does not find
    that mark, so that in session mode a borrower keeps its own session state.
    """

    def __init__(self, clean: Sequence[str], restore: Sequence[str], lessons: _core.Lessons, sweep: str) -> None:
        self._clean = clean
        self._restore = restore
        self._lessons = lessons
        self._sweep = sweep
        self._token = secrets.token_hex(8)

    @property
    def mark(self) -> str:
        """The statement that marks the backend. It also follows a borrower's own RESET ALL."""
        return f"set pqpool.lease = '{self._token}'"

    def __call__(self, first: bool) -> list[str]:
        clean = seeded([*self._clean, self._sweep] if self._clean and self._lessons.always_sweep else self._clean)
        if first:
            self._token = secrets.token_hex(8)
            middle = ["commit", "begin"] if self._restore else []
            return [BEGIN, *clean, *middle, *self._restore, self.mark, "commit"]
        steps = " ".join(f"execute {quote_literal(sql)};" for sql in (*clean, *self._restore, self.mark))
        body = f"""begin
            if pg_catalog.current_setting('pqpool.lease', true) is distinct from '{self._token}' then {steps} end if;
        end"""
        return [BEGIN, "set local statement_timeout = 0", f"do {quote_literal(body)}", "commit"]


def _readable_styles(wire: _core.Session, float_digits: str) -> dict[str, str]:
    """The settings to change so that text results can be read exactly. Usually there are none."""
    styles = {}
    if not (wire.parameter("DateStyle") or "ISO").startswith("ISO"):
        styles["DateStyle"] = "ISO"
    if (wire.parameter("IntervalStyle") or "postgres") != "postgres":
        styles["IntervalStyle"] = "postgres"
    if int(float_digits) < 1:
        styles["extra_float_digits"] = "1"
    return styles


def prepare(
    wire: _core.Session,
    options: ConnectOptions,
    cleaning: Cleaning,
    lessons: _core.Lessons,
    settings_sent: bool,
    deadline: float,
) -> None:
    """`settings_sent` says whether the settings went in the start-up packet."""
    lease = _core.Lease._own(wire, True, 0, ())

    def ask(*statements: str) -> Any:
        timeout = max(deadline - _core.now(), 0.001)
        sql = "\n;".join(statements)
        return _core.run(lease._query(sql, (), timeout, False, _core.SCRIPT_OR_ALL_ROWS, None))

    pid, read_only, has_plpgsql, float_digits = ask(FACTS)[0]
    pooler = pid != wire.backend_pid if options.pooler is None else options.pooler
    tracked = {name: value for name in POOLER_TRACKED if (value := wire.parameter(name))}
    # A pooler can be told to ignore start-up options, so behind one they are never taken on trust.
    restore = set_all(options.settings) if pooler or not settings_sent else []
    setup = [sql for script in options.setup for sql in _sql.split_statements(script)]
    if pooler and any(_sql.statement_for(sql).controls_transaction for sql in setup):
        raise ProgrammingError(OWN_TRANSACTION)
    restore += setup
    if cleaning is Cleaning.FULL and not lessons.reset_holds:
        with contextlib.suppress(InsufficientPrivilege):
            lessons.always_sweep |= bool(ask(SOME_FUNCTION_PREPARES))
    lessons.always_sweep |= any("prepare" in sql.lower() for sql in options.setup)
    lessons.wants_primary |= not read_only

    sweep = SWEEP if has_plpgsql else SWEEP_BY_FAILING
    trial = pooler and bool(restore)  # the backend is not ours to change, so there the work is rolled back
    if trial and cleaning is Cleaning.LIGHT:
        raise ProgrammingError("behind a pooler, settings and setup cannot be made to hold with reset=False")
    if restore:
        float_digits = ask(*["begin"] * trial, *restore, "show extra_float_digits")[0][0]
        if wire.transaction_is_open and not trial:
            raise ProgrammingError(OWN_TRANSACTION)
    styles = set_all(_readable_styles(wire, float_digits))
    restore += styles
    catalog = Catalog(options.codecs)
    types = catalog.types(ask(*([] if pooler else styles), catalog.sql), strict=True)
    if trial:
        ask("rollback")
        if setup and has_plpgsql and cleaning is Cleaning.FULL and not lessons.reset_holds:
            # A backend meets it again and again, and at times inside PL/pgSQL.
            again = [f"do {quote_literal(f'begin execute {quote_literal(sql)}; end')}" for sql in setup]
            ask("begin", sweep, *setup, *seeded(CLEAN), sweep, *again, sweep, "rollback")
    lease._disown()

    reset: _core.Reset | None = None
    claims = None
    hands_off = options.pooler is True and cleaning is Cleaning.LIGHT
    clean = [*CLEAN, *(set_all(tracked) if pooler else [])] if cleaning is Cleaning.FULL else []
    if clean:
        steps = [BEGIN, *clean]
        reset = _core.Reset(steps, steps.index(UNLOCK), sweep, [] if pooler else restore, not pooler)
    elif cleaning is Cleaning.LIGHT and not hands_off:
        reset = _core.Reset([BEGIN, "unlisten *"], -1, None, [], not pooler)
    if pooler and (clean or restore) and not hands_off:
        if not has_plpgsql:
            raise ProgrammingError("behind a pooler, cleaning needs PL/pgSQL; or pass pooler=True and reset=False")
        claims = Claims(clean, restore, lessons, sweep)
    wire.configure(
        lessons=lessons,
        cache_size=0 if pooler else options.statement_cache,
        reset=reset,
        claims=claims,
        catalog=catalog,
        types=types,
        pooler=pooler,
        writable=not read_only,
        deadline=deadline,
    )
