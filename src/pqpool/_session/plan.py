"""The SQL that keeps a session clean."""

from __future__ import annotations

import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from pqpool._quoting import qualified, quote_literal
from pqpool._wire.wire import WATCH_INTERVAL

# Under a default of serializable and deferrable, a plain BEGIN would wait for other sessions' writers.
BEGIN = "begin isolation level read committed"
# The functions are qualified against a search_path that has look-alikes.
# No reset forgets the seed of random(), so this sets one that nobody knows.
UNLOCK = "select pg_catalog.pg_my_temp_schema(), pg_catalog.pg_advisory_unlock_all(), pg_catalog.setseed($1)"
# Has the server end a statement whose client has hung up, which is the only way to stop one that no cancel reaches.
WATCH_SETTING = "client_connection_check_interval"
WATCH = f"pg_catalog.set_config('{WATCH_SETTING}', '{WATCH_INTERVAL:g}s', false)"
# RESET ALL comes first, as it ends the borrower's statement_timeout. It leaves the role alone.
WIPE = (
    "reset all",
    "set session authorization default",
    UNLOCK,
    "close all",
    "unlisten *",
    "discard temp",
    "discard sequences",
)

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


@dataclass(frozen=True)
class Plan:
    """`steps` undo what a borrower did, and `restore` then brings back what should hold. Either may be empty."""

    steps: Sequence[str]
    has_plpgsql: bool
    settings: Mapping[str, str] = field(default_factory=dict)
    setup: Sequence[str] = ()
    styles: Mapping[str, str] = field(default_factory=dict)  # that must hold whatever those two have set
    sets_watch: bool = False
    # Behind a pooler
    keeps_names: bool = False  # it keeps each client's prepared statements
    lifts: Sequence[str] = ()  # spare a transaction of ours the timeouts that are meant for the borrower's
    all_lifts: Sequence[str] = ()  # for those that are not set as well

    @property
    def restore(self) -> list[str]:
        return [*set_all(self.settings), *self.setup, *set_all(self.styles)]

    @property
    def can_restore_locally(self) -> bool:
        """A transaction has taken its isolation by the time that the default for it could be set."""
        return not self.setup and "default_transaction_isolation" not in map(str.lower, self.settings)

    @property
    def restore_locally(self) -> list[str]:
        """For one transaction."""
        return set_all({**self.settings, **self.styles}, locally=True)

    @property
    def unlock(self) -> str:
        """UNLOCK as it is run. A step of its own for WATCH would cost more."""
        return f"{UNLOCK}, {WATCH}" if self.sets_watch else UNLOCK

    @property
    def wipes(self) -> bool:
        """Whether all session state goes."""
        return UNLOCK in self.steps

    def deallocate(self, names: Iterable[str] = ()) -> str:
        """Drops what SQL's PREPARE has made: all of it, or those names."""
        listed = ", ".join(map(quote_literal, names))
        source = f"{LEFTOVERS} and name in ({listed})" if listed else LEFTOVERS
        return (DEALLOCATE if self.has_plpgsql else FAIL_ON_LEFTOVERS).format(source)


def seeded(steps: Iterable[str]) -> list[str]:
    """The steps, for where they cannot take a parameter."""
    return [sql.replace("$1", str(secrets.SystemRandom().random())) if sql == UNLOCK else sql for sql in steps]


def set_all(settings: Mapping[str, str], locally: bool = False) -> list[str]:
    calls = [f"pg_catalog.set_config({name}, {value}, {str(locally).lower()})" for name, value in _literals(settings)]
    return [f"select {', '.join(calls)}"] if calls else []


def marking(mark: str) -> str:
    return f"set pqpool.lease = '{mark}'"


def mark_check(mark: str | None, is_a_setting: bool, settings: Mapping[str, str]) -> str:
    """Fails on another backend, and where a client that knows of no marks has changed the settings.

    Where nothing wipes a session, its process id serves as the mark.
    """
    found = MARK if is_a_setting else "pg_catalog.pg_backend_pid()::pg_catalog.text"
    tests = [f"pg_catalog.texteq({found}, '{mark or '-'}')"] + [
        f"pg_catalog.texteq(pg_catalog.current_setting({name}, true), pg_catalog.set_config({name}, {value}, true))"
        for name, value in _literals(settings)
    ]
    return f"select (case when {' and '.join(tests)} then 't' else '{NOT_MARKED}' end)::pg_catalog.bool"


def refill(settings: Mapping[str, str]) -> str:
    """Sets those that have been reset. `pg_settings` has neither the role nor a custom setting."""
    rows = ", ".join(f"({name}, {value})" for name, value in _literals(settings))
    return qualified("""select @set_config(name, value, false) from (values {}) wanted (name, value) where coalesce(
        (select @textne(source, 'session') from @pg_settings s where @texteq(@lower(s.name), @lower(wanted.name))),
        @array_position(array['', 'none'], @current_setting(name, true)) is not null)""").format(rows)


def _literals(settings: Mapping[str, str]) -> list[tuple[str, str]]:
    return [(quote_literal(name), quote_literal(value)) for name, value in settings.items()]


def as_plpgsql(statements: Iterable[str], condition: str) -> str:
    steps = " ".join(f"execute {quote_literal(sql)};" for sql in statements)
    return "do " + quote_literal(f"begin if {condition} then {steps} end if; end")
