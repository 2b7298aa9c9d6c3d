"""Makes a session of a new wire: finds out what it is connected to, and plans how it is kept clean."""

from __future__ import annotations

import functools
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import replace
from enum import Enum, auto

from pqpool._catalog.facts import Catalog
from pqpool._connect import functions, login, others, vetting
from pqpool._exceptions import ConnectionLost, DatabaseError, NotSupportedError, ProgrammingError
from pqpool._options import ConnectOptions
from pqpool._quoting import qualified, quote_literal
from pqpool._session.holding import plan as plans
from pqpool._session.holding.plan import WATCH, WATCH_SETTING, Plan, seeded, set_all
from pqpool._session.session import HeldSession, PassingSession, PoolFacts, Session, SingleUseSession, UnheldSession
from pqpool._sql.setters import settings_set_by
from pqpool._sql.sql import split_statements, statement_for
from pqpool._stats import log
from pqpool._wire.wire import Result, Row, Wire


class Cleaning(Enum):
    NONE = auto()  # a connection outside a pool
    LISTENER = auto()  # a connection outside a pool that only listens
    LIGHT = auto()  # reset=False
    FULL = auto()


OWN_TRANSACTION = "setup runs in a transaction of its own, so take BEGIN, COMMIT and the like out of it"
# A new backend has to load whatever a query touches, so these keep to the fewest tables and operators.
FIRST_QUESTIONS = qualified(f"""select @pg_backend_pid(), @inet_client_port(), @pg_is_in_recovery(),
    @pg_is_in_recovery() or @current_setting('default_transaction_read_only')::@bool,
    (select array[@has_language_privilege(oid, 'usage'), @has_language_privilege('public', oid, 'usage')]
        from @pg_language where @nameeq(lanname, 'plpgsql')),
    @current_setting('default_transaction_isolation'), @current_setting('extra_float_digits'),
    @current_setting('{WATCH_SETTING}', true)""")
# Turns on WATCH_SETTING, but only on a backend that is our own, and only on Linux, where every server version that has
# the setting can honour it.
START_WATCH = qualified(f""", case when @int4eq(@pg_backend_pid(), {{}}) and @textlike(@version(), '%linux%')
    and @texteq(@current_setting('{WATCH_SETTING}', true), '0') then {WATCH} end is not null""")
OWN_NAME = qualified("select name from @pg_prepared_statements where @texteq(statement, @current_query())")
TRANSACTION_TIMEOUTS = qualified("""select name, (setting, reset_val) <> ('0', '0') from @pg_settings
    where name in ('idle_in_transaction_session_timeout', 'transaction_timeout')""")


class Handshake:
    def __init__(
        self,
        wire: Wire,
        options: ConnectOptions,
        in_conninfo: Mapping[str, str],
        settings_sent: bool,
        cleaning: Cleaning,
        facts: PoolFacts,
        deadline: float,
    ) -> None:
        """Asks a new connection its first questions. Blocks.

        `in_conninfo` has the settings in the conninfo's `options`. `settings_sent` says whether the start-up packet
        carried the pool's `settings`.
        """
        self.wire = wire
        self._options = options
        self._in_conninfo = in_conninfo
        self._settings_sent = settings_sent
        self._options_refused = False
        self._cleaning = cleaning
        self._facts = facts
        self._deadline = deadline
        self._catalog = facts.knowledge.catalog or Catalog(options)
        self._setup = [sql for script in options.setup for sql in split_statements(script)]
        may_watch = not options.pooler and WATCH_SETTING not in map(str.lower, options.settings)
        try:
            first = self._ask(FIRST_QUESTIONS + (START_WATCH.format(wire.backend_pid()) if may_watch else ", false"))[0]
        except (ProgrammingError, NotSupportedError) as error:
            error.args = (
                f"pqpool needs the system catalog of PostgreSQL 14 or later, and cannot read it here: {error}",
            )
            raise
        pid, port, self._is_standby, self._read_only, has_plpgsql, isolation = first[:6]
        self._has_plpgsql, self._plpgsql_is_public = map(bool, has_plpgsql or (False, False))
        self._float_digits, self._watch, self._sets_watch = first[6:]
        if not isolation.startswith("read"):  # so that no tentative run has to be rolled back to show it
            facts.note_default_isolation(False)
        self._may_have_a_proxy = port != wire.local_port()
        self._is_behind_pooler = pid != wire.backend_pid() if options.pooler is None else options.pooler
        # Some proxies pin a client to a backend when they see a session statement.
        self._avoids_pinning = bool(options.pooler) and cleaning is Cleaning.LIGHT

    def note_options_refused(self) -> None:
        self._options_refused = True

    def may_be_a_relay(self) -> bool:
        """Whether the seeming pooler may be a relay, which gives each client its own backend but hides its pid."""
        with_doubt = self._is_behind_pooler and self._options.pooler is None
        return with_doubt and not self._keeps_names

    def was_started_with(self, settings: Mapping[str, str]) -> bool:
        """Whether the backend was started with this one setting, and so is this connection's own.

        Setting a value to NULL brings back the one from start-up.
        """
        ((name, value),) = settings.items()
        self._is_behind_pooler = self._ask(f"select pg_catalog.set_config('{name}', null, true)")[0][0] != value
        return not self._is_behind_pooler

    @functools.cached_property
    def _keeps_names(self) -> bool:
        """Whether the pooler keeps prepared statements for each client, which PgBouncer does under names of its own."""
        if self._avoids_pinning:
            return False
        name = f"pqpool_probe_{secrets.token_hex(8)}"
        self._ask("begin")
        self.wire.spaces_names = True
        try:
            found = [row[0] for row in self.wire.ask_together([(name, OWN_NAME)], self._deadline)]
        except ConnectionLost:
            raise
        except DatabaseError:
            found = []
        self._ask(*[f"deallocate {name}"] * (name in found), "rollback")
        self.wire.spaces_names = name not in found and any(other.startswith("PGBOUNCER_") for other in found)
        return self.wire.spaces_names

    def session(self) -> Session:
        facts = self._facts
        if self._may_have_a_proxy:  # each time, as a proxy can be restarted with other settings
            self._vet_proxy()
        survey = None
        if self._cleaning is Cleaning.FULL:
            facts.note_survey(survey := facts.survey or functions.take_survey(self.wire, self._catalog, self._deadline))
        logged_in = self._after_login_triggers()
        plan, catalog_rows = self._plan_pooled() if self._is_behind_pooler else self._plan_direct(logged_in)
        plan = replace(
            plan, survey=survey, plpgsql_is_public=self._plpgsql_is_public, is_behind_pooler=self._is_behind_pooler
        )
        types = self._catalog.first_types(catalog_rows)
        capacity = self._options.statement_cache * (plan.keeps_names or not self._is_behind_pooler)
        is_eager = survey is not None and (survey.has_doubtful or survey.may_prepare)
        if facts.is_a_standbys:
            facts.knowledge.note_standby(plan.keeps_names)
        else:
            facts.knowledge.note_connection(self._catalog, types, capacity, plan.keeps_names, is_eager)
        is_lent = self._cleaning in (Cleaning.LIGHT, Cleaning.FULL)
        pooled = HeldSession if is_lent else PassingSession if plan.steps else UnheldSession
        kind = pooled if self._is_behind_pooler else SingleUseSession if logged_in.doubt else Session
        return kind(self.wire, facts, plan, types, not self._read_only, self._is_standby, self._deadline)

    def _vet_proxy(self) -> None:
        if not (self._is_behind_pooler and self._keeps_names):  # only PgBouncer keeps names, and it needs no test
            vetting.check_routing(self.wire, self._deadline)
            if self._cleaning is Cleaning.FULL:
                vetting.check_cleaning(self.wire, self._deadline)

    def _after_login_triggers(self) -> login.Login:
        if self._cleaning is not Cleaning.FULL:
            return login.Login()
        found = login.after_triggers(self.wire, self._catalog, self._deadline)
        if self._is_behind_pooler and (found.doubt or found.settings):
            cause = found.doubt or f"a login trigger sets {', '.join(found.settings)}"
            raise ProgrammingError(
                f"{cause}. Behind a pooler, a reset would wipe that for all its clients. Make those settings by"
                " ALTER ROLE ... SET; or connect straight to the server; or pass reset=False"
            )
        if found.doubt and not self._facts.reset_works:
            log.warning("%s. So a connection is replaced instead, which is slow. %s", found.doubt, login.WAY_OUT)
        return found

    def _ask(self, *statements: str) -> Result[Row]:
        return self.wire.ask("\n;".join(statements), self._deadline)

    def _ask_codecs(self, *first: str) -> Sequence[Row]:
        return self._ask(*first, self._catalog.codecs_sql) if first or self._catalog.has_codecs else []

    def _steps(self) -> Sequence[str]:
        return {Cleaning.LIGHT: [plans.UNLISTEN], Cleaning.FULL: plans.WIPE}.get(self._cleaning, [])

    def _styles_after(self, statements: Sequence[str]) -> dict[str, str]:
        """Runs the statements. Returns the settings then needed to read text results exactly; usually none."""
        digits = self._ask(*statements, "show extra_float_digits")[0][0] if statements else self._float_digits
        styles = {}
        if not (self.wire.parameter("DateStyle") or "ISO").startswith("ISO"):
            styles["DateStyle"] = "ISO"
        if (self.wire.parameter("IntervalStyle") or "postgres") != "postgres":
            styles["IntervalStyle"] = "postgres"
        if int(digits) < 1:
            styles["extra_float_digits"] = "1"
        return styles

    def _all_settings(self) -> dict[str, str]:
        """The settings in the conninfo's `options`, and then the `settings` option.

        It leaves out names that the server does not know, which are meant for a proxy.
        """
        lookups = [f"pg_catalog.current_setting({quote_literal(name)}, true)" for name in self._in_conninfo]
        values = self._ask(f"select {', '.join(lookups)}")[0] if lookups else ()
        pairs = zip(self._in_conninfo.items(), values, strict=True)
        return {name: value for (name, value), now in pairs if now is not None or "." in name} | self._options.settings

    def _plan_direct(self, logged_in: login.Login) -> tuple[Plan, Sequence[Row]]:
        settings = (
            self._all_settings() if self._options_refused else {} if self._settings_sent else self._options.settings
        )
        styles = self._styles_after([*set_all(settings), *self._setup])
        settings = {**logged_in.settings, **settings}
        if self.wire.in_transaction():
            raise ProgrammingError(OWN_TRANSACTION)
        self.wire.is_watched = self._sets_watch or self._watch not in (None, "0")
        plan = Plan(self._steps(), self._has_plpgsql, settings, self._setup, styles, self._sets_watch)
        return plan, self._ask_codecs(*set_all(styles))

    def _plan_pooled(self) -> tuple[Plan, Sequence[Row]]:
        """Plans the reset behind a pooler. The backend is not ours to change, so whatever is tried is rolled back."""
        if self._cleaning is Cleaning.LISTENER:  # a listener needs no settings, and so leaves none to undo
            return Plan([], self._has_plpgsql), self._ask_codecs()
        # A pooler can be told to ignore start-up options, and takes our RESET ALL for a wish to drop those it tracks.
        is_wiped = self._cleaning is not Cleaning.LIGHT or self._options_refused
        settings = self._all_settings() if is_wiped else self._options.settings
        restore = [*set_all(settings), *self._setup]
        if restore and self._cleaning is Cleaning.LIGHT:
            raise ProgrammingError("behind a pooler, settings and setup cannot be made to hold with reset=False")
        if any(statement_for(sql).controls_transaction for sql in self._setup):
            raise ProgrammingError(OWN_TRANSACTION)
        tracked = set_all({name: value for name in others.TRACKED if (value := self.wire.parameter(name))})
        styles = self._styles_after(["begin", *restore] if restore else [])
        catalog_rows = self._ask_codecs()
        timeouts = self._ask(TRANSACTION_TIMEOUTS)
        if restore:
            self._ask("rollback")
        all_lifts = {f"set local {name} = 0": is_set for name, is_set in timeouts}
        lifts = [sql for sql, is_set in all_lifts.items() if is_set]
        if self._avoids_pinning:
            return Plan([], self._has_plpgsql, lifts=lifts, all_lifts=lifts), catalog_rows
        steps, put_back = self._pooled_steps([*settings, *styles], tracked)
        plan = Plan(
            steps,
            self._has_plpgsql,
            settings,
            self._setup,
            styles,
            keeps_names=self._options.statement_cache > 0 and self._keeps_names,
            lifts=lifts,
            all_lifts=[*all_lifts],
            put_back_names=put_back,
        )
        if self._setup and plan.wipes and not self._facts.reset_works:  # each claim repeats `setup`, so try it twice
            drop = plan.deallocate()
            self._ask("begin", drop, *self._setup, *seeded(plans.WIPE), drop, *self._setup, drop, "rollback")
        return plan, catalog_rows

    def _pooled_steps(self, own: list[str], tracked: list[str]) -> tuple[Sequence[str], Mapping[str, str | None]]:
        """Returns the steps that undo a borrow, and the settings to put back afterwards.

        `own` names the settings that we make ourselves. `tracked` is SQL that restores those that the pooler tracks.
        """
        set_by_setup = [settings_set_by(sql) or [] for sql in self._setup]
        own = [name.lower() for names in (own, *set_by_setup) for name in names]
        own += ["role"] * ("session_authorization" in own)  # setting session_authorization also resets the role
        if self._cleaning is Cleaning.LIGHT or (self._cleaning is Cleaning.NONE and not own and not self._setup):
            return self._steps(), {}
        found = others.settings_on(self.wire, [*self._in_conninfo, *self._options.settings], self._deadline)
        if self._cleaning is Cleaning.NONE and all(set_by_setup):
            return [plans.unset_all(own)], {name: found.get(name) for name in own}
        # Unless the pooler is known to be in transaction mode, a wipe would take what the caller has a right to keep.
        if self._cleaning is Cleaning.NONE and not self._keeps_names:
            raise ProgrammingError(
                "behind this pooler, a `setup` that does more than SET would be left for its other clients. Use a pool;"
                " or, if the pooler is in session mode, pass pooler=False"
            )
        known = others.note_settings(self._facts, found, own)
        return [*(plans.WIPE_BUT_STASH if known and self._has_plpgsql else plans.WIPE), *tracked], known
