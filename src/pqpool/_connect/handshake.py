"""Makes a session of a new wire: finds out what it is connected to, and plans how it is kept clean."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from enum import Enum, auto

from pqpool._exceptions import ProgrammingError
from pqpool._options import ConnectOptions
from pqpool._quoting import qualified
from pqpool._session.catalog import Catalog
from pqpool._session.plan import WATCH, WATCH_SETTING, WIPE, Plan, as_plpgsql, seeded, set_all
from pqpool._session.session import DirectSession, PooledSession, PoolFacts, Session
from pqpool._sql import split_statements, statement_for
from pqpool._wire.wire import Result, Row, Wire
from pqpool.errors import InsufficientPrivilege


class Cleaning(Enum):
    NONE = auto()  # a connection outside a pool
    LIGHT = auto()  # reset=False
    FULL = auto()


OWN_TRANSACTION = "setup runs in a transaction of its own, so take BEGIN, COMMIT and the like out of it"
# A new backend has to load whatever a query touches, so these keep to the fewest tables and operators.
FIRST_QUESTIONS = qualified(f"""select @pg_backend_pid(),
    @pg_is_in_recovery() or @current_setting('default_transaction_read_only')::@bool,
    exists(select from @pg_language where @nameeq(lanname, 'plpgsql') and @has_language_privilege(oid, 'usage')),
    @current_setting('extra_float_digits'), @current_setting('{WATCH_SETTING}', true)""")
# Only on a backend that is our own, and of a system where every version that has the setting can honour it.
START_WATCH = qualified(f""", case when @int4eq(@pg_backend_pid(), {{}}) and @textlike(@version(), '%linux%')
    and @texteq(@current_setting('{WATCH_SETTING}', true), '0') then {WATCH} end is not null""")
SOME_FUNCTION_PREPARES = (
    "select from pg_catalog.pg_proc where oid >= 16384 and prosrc ~* '[[:<:]]prepare[[:space:]]' limit 1"
)
# What a pooler sets for each client. It takes a RESET ALL for the client's wish to drop them.
POOLER_TRACKED = ("client_encoding", "DateStyle", "TimeZone", "standard_conforming_strings", "application_name")


class Handshake:
    def __init__(
        self, wire: Wire, options: ConnectOptions, cleaning: Cleaning, facts: PoolFacts, deadline: float
    ) -> None:
        self._wire = wire
        self._options = options
        self._cleaning = cleaning
        self._facts = facts
        self._deadline = deadline
        self._catalog = Catalog(options)
        self._setup = [sql for script in options.setup for sql in split_statements(script)]
        may_watch = not options.pooler and WATCH_SETTING not in map(str.lower, options.settings)
        first = self._ask(FIRST_QUESTIONS + (START_WATCH.format(wire.backend_pid()) if may_watch else ", false"))[0]
        self._pid, self._read_only, self._has_plpgsql, self._float_digits, self._watch, self._sets_watch = first

    def session(self, settings_sent: bool) -> Session:
        """`settings_sent` says whether the settings went in the start-up packet."""
        facts, pooler = self._facts, self._options.pooler
        facts.wants_primary |= not self._read_only
        if any("prepare" in sql.lower() for sql in self._setup):
            facts.hidden_prepares = True
        if self._cleaning is Cleaning.FULL and not facts.has_searched_functions:
            self._search_functions()
        pooled = self._pid != self._wire.backend_pid() if pooler is None else pooler
        plan, catalog_rows = self._plan_pooled() if pooled else self._plan_direct(settings_sent)
        types = self._catalog.first_types(catalog_rows)
        return (PooledSession if pooled else DirectSession)(
            self._wire,
            facts,
            plan,
            self._catalog,
            types,
            self._options.statement_cache,
            not self._read_only,
            self._deadline,
        )

    def _search_functions(self) -> None:
        """One of the connections that are opened side by side does so for all."""
        self._facts.has_searched_functions = True
        try:
            with contextlib.suppress(InsufficientPrivilege):
                if self._ask(SOME_FUNCTION_PREPARES):
                    self._facts.hidden_prepares = True
        except BaseException:
            self._facts.has_searched_functions = False
            raise

    def _ask(self, *statements: str) -> Result[Row]:
        return self._wire.ask("\n;".join(statements), self._deadline)

    def _ask_codecs(self, *first: str) -> Sequence[Row]:
        return self._ask(*first, self._catalog.codecs_sql) if first or self._catalog.has_codecs else []

    def _steps(self, *more: str) -> Sequence[str]:
        return {Cleaning.NONE: [], Cleaning.LIGHT: ["unlisten *"], Cleaning.FULL: [*WIPE, *more]}[self._cleaning]

    def _styles_after(self, statements: Sequence[str]) -> list[str]:
        """Runs them. Returns what must then be set so that text results can be read exactly: usually nothing."""
        digits = self._ask(*statements, "show extra_float_digits")[0][0] if statements else self._float_digits
        styles = {}
        if not (self._wire.parameter("DateStyle") or "ISO").startswith("ISO"):
            styles["DateStyle"] = "ISO"
        if (self._wire.parameter("IntervalStyle") or "postgres") != "postgres":
            styles["IntervalStyle"] = "postgres"
        if int(digits) < 1:
            styles["extra_float_digits"] = "1"
        return set_all(styles)

    def _plan_direct(self, settings_sent: bool) -> tuple[Plan, Sequence[Row]]:
        restore = [*([] if settings_sent else set_all(self._options.settings)), *self._setup]
        styles = self._styles_after(restore)
        if self._wire.in_transaction():
            raise ProgrammingError(OWN_TRANSACTION)
        self._wire.is_watched = self._sets_watch or self._watch not in (None, "0")
        return Plan(self._steps(), restore + styles, self._has_plpgsql, self._sets_watch), self._ask_codecs(*styles)

    def _plan_pooled(self) -> tuple[Plan, Sequence[Row]]:
        """The backend is not ours to change, so what is tried on it is rolled back."""
        # A pooler can be told to ignore start-up options, so they are never taken on trust.
        restore = [*set_all(self._options.settings), *self._setup]
        if restore and self._cleaning is Cleaning.LIGHT:
            raise ProgrammingError("behind a pooler, settings and setup cannot be made to hold with reset=False")
        if any(statement_for(sql).controls_transaction for sql in self._setup):
            raise ProgrammingError(OWN_TRANSACTION)
        tracked = set_all({name: value for name in POOLER_TRACKED if (value := self._wire.parameter(name))})
        styles = self._styles_after(["begin", *restore] if restore else [])
        catalog_rows = self._ask_codecs()
        if restore:
            self._ask("rollback")
        if self._options.pooler and self._cleaning is Cleaning.LIGHT:  # for proxies that pin on session statements
            return Plan([], [], self._has_plpgsql), catalog_rows
        plan = Plan(self._steps(*tracked), restore + styles, self._has_plpgsql)
        if (plan.wipes or plan.restore) and not plan.has_plpgsql:
            raise ProgrammingError("behind a pooler, cleaning needs PL/pgSQL; or pass pooler=True and reset=False")
        if self._setup and plan.wipes and not self._facts.reset_works:
            # A backend meets the set-up again and again, and at times inside PL/pgSQL.
            drop = plan.deallocate()
            self._ask("begin", drop, *self._setup, *seeded(WIPE), drop, as_plpgsql(self._setup), drop, "rollback")
        return plan, catalog_rows
