"""The SQL that keeps a session clean."""

from __future__ import annotations

import json
import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from pqpool._catalog.survey import DISCARD_PLANS, Survey
from pqpool._quoting import qualified, quote_literal
from pqpool._sql.sql import statement_for
from pqpool._wire.wire import WATCH_INTERVAL

# If the default is serializable and deferrable, a bare BEGIN would make the reset wait for other sessions' writers.
BEGIN = "begin isolation level read committed"
# The functions are schema-qualified, as the search path may hold others of the same names. No command resets the seed
# of random(), so this sets one that nobody knows.
UNLOCK = "select pg_catalog.pg_my_temp_schema(), pg_catalog.pg_advisory_unlock_all(), pg_catalog.setseed($1)"
# This setting makes the server end a statement whose client has hung up. Nothing else stops a statement that no cancel
# reaches.
WATCH_SETTING = "client_connection_check_interval"
WATCH = f"pg_catalog.set_config('{WATCH_SETTING}', '{WATCH_INTERVAL:g}s', false)"
# RESET ALL comes first, as it ends the borrower's statement_timeout. It leaves the role alone. In servers from before
# November 2024 the second step also drops a role that was given at start-up, which the third brings back.
WIPE_SETTINGS = ("reset all", "set session authorization default", "reset role")
UNLISTEN = "unlisten *"
WIPE_THE_REST = (UNLOCK, "close all", UNLISTEN, "discard temp", "discard sequences")
WIPE = (*WIPE_SETTINGS, *WIPE_THE_REST)

LEFTOVERS = "from pg_catalog.pg_prepared_statements where from_sql"
# DEALLOCATE ALL would drop the driver's statements as well.
DEALLOCATE = """do $$ declare statement pg_catalog.text; begin
    for statement in select name {} loop
        execute pg_catalog.format('deallocate %I', statement);
    end loop;
end $$"""
# Without PL/pgSQL there is no loop, so a leftover makes the reset fail and the connection is replaced.
FAIL_ON_LEFTOVERS = "select pg_catalog.format('the statement %s was left prepared', name)::pg_catalog.int4 {}"

IS_READ_ONLY = (
    "select pg_catalog.pg_is_in_recovery() or reset_val::pg_catalog.bool from pg_catalog.pg_settings"
    " where name = 'default_transaction_read_only'"
)


MARK = "pg_catalog.current_setting('pqpool.lease', true)"
NOT_MARKED = "pqpool: this is not the backend that the borrow began on"
# While a borrow has a pooler's backend, this setting holds what other clients' settings were, as a JSON object.
STASH_NAME = "pqpool.found"
STASH = f"coalesce(pg_catalog.current_setting('{STASH_NAME}', true), '')"
WIPE_BUT_STASH = (
    "set local statement_timeout = 0",
    qualified(f"""do $$ declare stash @text := {STASH}; begin
        {"; ".join(WIPE_SETTINGS)}; perform @set_config('{STASH_NAME}', stash, false); end $$"""),
    *WIPE_THE_REST,
)


@dataclass(frozen=True)
class Plan:
    """`steps` undo what a borrower did, and `restore` then brings back what should hold. Either may be empty."""

    steps: Sequence[str]
    has_plpgsql: bool
    settings: Mapping[str, str] = field(default_factory=dict)
    setup: Sequence[str] = ()
    styles: Mapping[str, str] = field(default_factory=dict)  # needed to read text results; set after `setup`
    sets_watch: bool = False
    plpgsql_is_public: bool = False
    survey: Survey | None = None  # of the functions; None for a connection that is not wiped after each borrow
    # Behind a pooler
    is_behind_pooler: bool = False
    keeps_names: bool = False  # the pooler keeps each client's prepared statements
    lifts: Sequence[str] = ()  # turn off, for a transaction of ours, the timeouts that are meant for the borrower's
    all_lifts: Sequence[str] = ()  # the same, including the timeouts that were not set at connecting
    # The settings that a borrow must leave as it found them on the backend. Each value is the one found at connecting,
    # or None for the backend's default. It is used only if the borrower's own RESET ALL has wiped the stash.
    put_back_names: Mapping[str, str | None] = field(default_factory=dict)

    @property
    def restore(self) -> list[str]:
        is_in_doubt = self.survey and self.survey.has_doubtful and any(statement_for(it).runs_code for it in self.setup)
        discards = [DISCARD_PLANS[self.has_plpgsql]] if is_in_doubt else []  # or `setup` could get a borrower's values
        return [*discards, *set_all(self.settings), *self.setup, *set_all(self.styles)]

    @property
    def can_restore_locally(self) -> bool:
        """Whether `restore_locally` can stand in for `restore`.

        It cannot set the default isolation level, because the transaction has taken its level by then.
        """
        has_isolation = "default_transaction_isolation" in map(str.lower, self.settings)
        return not (self.setup or has_isolation or self.put_back_names)

    @property
    def restore_locally(self) -> list[str]:
        """SQL that makes the pool's settings for one transaction only."""
        return set_all({**self.settings, **self.styles}, locally=True)

    @property
    def stash(self) -> str:
        """SQL that saves other clients' settings in STASH_NAME.

        It keeps a stash that is there already. That is from a borrow that lost the backend, and has the true values.
        """
        found = as_json([STASH_NAME, *role_last(self.put_back_names)])
        return f"select pg_catalog.set_config('{STASH_NAME}', {found}, false) where pg_catalog.texteq({STASH}, '')"

    @property
    def put_back(self) -> str:
        """SQL that restores the stashed settings, and empties the stash. The reset must have run first."""
        at_connecting = json.dumps({name: self.put_back_names[name] for name in role_last(self.put_back_names)})
        return qualified(f"""select @set_config(key, value, false) from @json_each_text(
            (case when @texteq({STASH}, '') then {{}} else {STASH} end)::@json)
            where @textne(value, coalesce(@current_setting(key, true), ''))""").format(quote_literal(at_connecting))

    @property
    def unlock(self) -> str:
        """UNLOCK, with WATCH in the same statement if that is needed. A step of its own would cost more."""
        return f"{UNLOCK}, {WATCH}" if self.sets_watch else UNLOCK

    @property
    def wipes(self) -> bool:
        """Whether all session state goes."""
        return UNLOCK in self.steps

    def deallocate(self) -> str:
        """Drops what SQL's PREPARE has made."""
        return (DEALLOCATE if self.has_plpgsql else FAIL_ON_LEFTOVERS).format(LEFTOVERS)


def seeded(steps: Iterable[str]) -> list[str]:
    """The steps with a random seed written into UNLOCK, for where they cannot take a parameter."""
    return [sql.replace("$1", str(secrets.SystemRandom().random())) if sql == UNLOCK else sql for sql in steps]


def set_all(settings: Mapping[str, str], locally: bool = False) -> list[str]:
    calls = [f"pg_catalog.set_config({name}, {value}, {str(locally).lower()})" for name, value in _literals(settings)]
    return [f"select {', '.join(calls)}"] if calls else []


def as_json(names: Iterable[str]) -> str:
    """SQL for the text of a JSON object with those settings' values, in that order."""
    pairs = [f"{name}, coalesce(pg_catalog.current_setting({name}, true), '')" for name in map(quote_literal, names)]
    return f"pg_catalog.json_build_object({', '.join(pairs)})::pg_catalog.text"


def role_last(names: Iterable[str]) -> list[str]:
    """The names in the order to set them in. The role comes last, as it may have no right to set the others."""
    return sorted(names, key=lambda name: {"session_authorization": 1, "role": 2}.get(name.lower(), 0))


def switch_to(settings: Mapping[str, str]) -> list[tuple[str, str]]:
    """The names and values to set, in order, on a session that may have another role now."""
    return [("role", "none")] * ("role" in settings) + [(name, settings[name]) for name in role_last(settings)]


def unset_all(names: Iterable[str]) -> str:
    """SQL that gives these settings their defaults."""
    first = sorted(names, key=lambda name: {"session_authorization": 0, "role": 1}.get(name.lower(), 2))
    return "select " + ", ".join(f"pg_catalog.set_config({quote_literal(name)}, null, false)" for name in first)


def marking(mark: str) -> str:
    return f"set pqpool.lease = '{mark}'"


def mark_check(mark: str | None, is_a_setting: bool, settings: Mapping[str, str]) -> str:
    """SQL that fails unless the backend has our mark, and still has these settings.

    A client that knows nothing of marks may have changed the settings. If the pool does not wipe sessions, the mark is
    the backend's process id and not a setting.
    """
    found = MARK if is_a_setting else "pg_catalog.pg_backend_pid()::pg_catalog.text"
    tests = [f"pg_catalog.texteq({found}, '{mark or '-'}')"] + [
        f"pg_catalog.texteq(pg_catalog.current_setting({name}, true), pg_catalog.set_config({name}, {value}, true))"
        for name, value in _literals(settings)
    ]
    return f"select (case when {' and '.join(tests)} then 't' else '{NOT_MARKED}' end)::pg_catalog.bool"


def refill(settings: Mapping[str, str]) -> str:
    """SQL that sets again those of the settings that a RESET has undone.

    `pg_settings` lists neither the role nor a custom setting, so those are judged by their values.
    """
    rows = ", ".join(f"({name}, {value})" for name, value in _literals(settings))
    return qualified("""select @set_config(name, value, false) from (values {}) wanted (name, value) where coalesce(
        (select @textne(source, 'session') from @pg_settings s where @texteq(@lower(s.name), @lower(wanted.name))),
        @array_position(array['', 'none'], @current_setting(name, true)) is not null)""").format(rows)


def _literals(settings: Mapping[str, str]) -> list[tuple[str, str]]:
    return [(quote_literal(name), quote_literal(value)) for name, value in settings.items()]
