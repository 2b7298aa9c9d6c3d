"""Login triggers, which servers have from version 17. The reset would wipe what they have set up in a session."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from pqpool._catalog.facts import Catalog
from pqpool._catalog.verdict import judge
from pqpool._connect.functions import reach_of
from pqpool._quoting import qualified, quote_literal
from pqpool._session.holding.plan import role_last
from pqpool._sql.bodies import statements_in
from pqpool._sql.setters import settings_set_by
from pqpool._sql.sql import statement_for
from pqpool._wire.wire import Wire
from pqpool.errors import InsufficientPrivilege

_ENABLED = "where evtevent = 'login' and evtenabled <> 'D' and @current_setting('event_triggers')::@bool"
HAS_TRIGGERS = qualified(f"select from @pg_event_trigger {_ENABLED}")  # which needs no right to read functions
TRIGGERS = qualified(f"""select evtname, case lanname when 'plpgsql' then prosrc end,
        (select @substr(setting, 13) from @unnest(proconfig) setting where @starts_with(setting, 'search_path='))
    from @pg_event_trigger join @pg_proc p on p.oid = evtfoid join @pg_language l on l.oid = prolang {_ENABLED}""")
WAY_OUT = (
    "Make its settings by ALTER ROLE ... SET, or by the pool's `settings` or `setup`; or let it consist of direct SETs"
    " and plain statements. To do without clean lends, pass reset=False"
)


class Login(NamedTuple):
    settings: Mapping[str, str] = {}  # that the triggers have made
    doubt: str | None = None  # says which trigger may have left more than those


def after_triggers(wire: Wire, catalog: Catalog, deadline: float) -> Login:
    """What the login triggers have left in a session that has run nothing else."""
    if wire.server_version() < 170000 or not wire.ask(HAS_TRIGGERS, deadline):
        return Login()
    names: dict[str, None] = {}
    for trigger, body, path in wire.ask(TRIGGERS, deadline):
        doubt = Login(doubt=f"the login trigger {trigger!r} may set up state that pqpool cannot restore after a reset")
        if body is None:
            return doubt
        for sql in statements_in(body):
            made = settings_set_by(sql)
            if made is None and not _is_plain(sql, path, wire, catalog, deadline):
                return doubt
            names |= dict.fromkeys(made or ())
    ordered = role_last(names)
    lookups = ", ".join(f"pg_catalog.current_setting({quote_literal(name)}, true)" for name in ordered)
    try:
        values = wire.ask(f"select {lookups}", deadline)[0] if names else ()
    except InsufficientPrivilege:
        return doubt
    return Login({name: value for name, value in zip(ordered, values, strict=True) if value is not None})


def _is_plain(sql: str, path: str | None, wire: Wire, catalog: Catalog, deadline: float) -> bool:
    if not statement_for(sql).can_be_guarded:
        return False
    reach = reach_of(sql, path, wire, catalog, deadline)
    # The trigger's owner may reach a name that our role cannot see.
    is_unseen = any(
        name.kind in ("relation", "function") and not (it.relation or it.functions or it.type)
        for name, it in reach.found.items()
    )
    verdict = None if reach.missing or is_unseen else judge(reach)
    return verdict is not None and verdict.is_plain
