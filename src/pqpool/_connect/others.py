"""The settings that a pooler or its other clients have made on a backend. A borrow leaves them as they were."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from pqpool._exceptions import ProgrammingError
from pqpool._quoting import qualified
from pqpool._session.holding import plan as plans
from pqpool._session.session import PoolFacts
from pqpool._stats import log
from pqpool._wire.wire import Wire

# The settings that are not at their defaults. It lists none if a borrow of ours lost this backend, and left its own
# there. No view lists the two role settings, so they are added by name.
SESSION_SETTINGS = qualified(f"""select name, value from (
        select name, @current_setting(name), setting <> reset_val from @pg_settings
        where source = 'session' and name !~ '^transaction_'
        union all select name, @current_setting(name), null from @unnest(array['session_authorization', 'role']) name
        order by 1 desc offset 0
    ) found (name, value, differs)
    where coalesce({plans.MARK}, '') || {plans.STASH} = ''
        and coalesce(differs, value <> @set_config(name, null, true))""")
# The settings that a pooler makes for each client. It takes a RESET ALL to mean that the client wants them dropped.
TRACKED = ("client_encoding", "DateStyle", "TimeZone", "standard_conforming_strings", "application_name")
ROLES = {"role", "session_authorization"}


def settings_on(wire: Wire, asked_for: Iterable[str], deadline: float) -> dict[str, str]:
    """The settings that the backend has now, except those that the pooler made because we `asked_for` them."""
    ours = {name.lower() for name in (*TRACKED, *asked_for)}
    found = wire.ask(SESSION_SETTINGS, deadline)
    return {name.lower(): value for name, value in found if name.lower() not in ours or wire.parameter(name) != value}


def note_settings(facts: PoolFacts, found: Mapping[str, str], own: Iterable[str]) -> dict[str, str]:
    """Records other clients' settings, and returns all that the pool has found. `own` names those that we make."""
    if found.keys() & ROLES and ROLES.isdisjoint(own) and not facts.reset_works:
        raise ProgrammingError(
            f"the pooler's backends come with the role {found.get('role') or found['session_authorization']!r},"
            " as by PgBouncer's connect_query, and a clean lend would drop it. Say which role borrowers should"
            " have, as in settings={'role': ...}; or give the role by ALTER ROLE ... SET role"
        )
    if found.keys() - facts.others_settings.keys():
        log.warning(
            "the pooler's backends come with %s set, by its connect_query or another client. Borrowers do not get"
            " that, and each borrow takes time to put it back; prefer ALTER ROLE ... SET",
            ", ".join(sorted(found)),
        )
    facts.note_others_settings(found)
    return dict(facts.others_settings)
