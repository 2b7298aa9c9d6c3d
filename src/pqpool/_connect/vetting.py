"""Refuses a server or a proxy under which pqpool could not keep its promises. Each error says what to do instead."""

from __future__ import annotations

import contextlib
import re
import secrets
from collections.abc import Iterator

from pqpool._exceptions import NotSupportedError
from pqpool._quoting import qualified
from pqpool._session.holding.plan import BEGIN, UNLISTEN
from pqpool._wire.wire import Wire
from pqpool.errors import FeatureNotSupported, InsufficientPrivilege, InvalidSqlStatementName

OLDEST_SERVER = 14
ANSWERS_BY_ITSELF = (
    "a proxy answers some statements by itself, as PgDog does UNLISTEN and DISCARD, so sessions cannot be cleaned."
    " Connect straight to the server or through PgBouncer; or do without clean lends, by pooler=True and reset=False"
)
ROUTES_READS = (
    "a proxy decides for each read where its answer comes from, as pgpool-II does, so a read could miss the role and"
    " settings of its session. Turn off its load_balance_mode and memory_cache_enabled, or connect straight to the"
    " server, with a second pool for a standby"
)
_CONFIGURED_ENCODING = qualified("""select @split_part(setting, '=', 2)
    from @pg_db_role_setting, @unnest(setconfig) setting where setting like 'client_encoding=%'
        and setdatabase in (0, (select oid from @pg_database where datname = @current_database()))
        and setrole in (0, (select oid from @pg_roles where rolname = session_user))
    order by setrole desc, setdatabase desc""")
_RUNS = qualified("""select name, statement, generic_plans + custom_plans from @pg_prepared_statements
    where statement = @current_query() or statement ~ '^(unlisten|discard) '""")


def check_version(wire: Wire) -> None:
    if wire.server_version() < OLDEST_SERVER * 10000:
        version = wire.parameter("server_version") or "unknown"
        raise NotSupportedError(
            f"pqpool needs PostgreSQL {OLDEST_SERVER} or later, and this server's version is {version}"
        )


def check_encoding(wire: Wire, asked: str | None, deadline: float) -> None:
    """`asked` is the client encoding that the conninfo or the environment names."""
    if wire.parameter("server_encoding") != "SQL_ASCII":
        return
    encoding = asked or next((row[0] for row in wire.ask(_CONFIGURED_ENCODING, deadline)), "UTF8")
    if re.sub("[^a-z0-9]", "", encoding.lower()) not in ("utf8", "unicode", "sqlascii", "auto"):
        raise NotSupportedError(
            f"client_encoding is {encoding}, but a SQL_ASCII database converts nothing and pqpool speaks only UTF-8,"
            f" which would be stored beside the {encoding} text. Convert the database; or, if its text is ASCII or"
            " UTF-8, give client_encoding=UTF8"
        )


def check_routing(wire: Wire, deadline: float) -> None:
    """Refuses a proxy that routes or caches reads, as pgpool-II does.

    pgpool-II looks like a server, and asking for its version would log an error on a real one. But before it routes or
    caches a read, it looks up each name that is new to it, by a query of pg_class in our own session. So either the
    read goes to another backend than a query of the catalog does, or our backend now has pg_class locked.
    """
    name = f"probe_{secrets.token_hex(8)}"
    read = f"with {name} as (select) select pg_catalog.pg_backend_pid(), false from {name}"
    cacheable = f"with {name} as (select) select from {name} where false"
    locks = qualified("""select @pg_backend_pid(), @count(*) > 0 from @pg_locks
        where pid = @pg_backend_pid() and relation = 1259""")
    with _trial(wire, deadline):
        steps = [("", sql) for sql in (BEGIN, cacheable, read, locks, "commit")]
        routed, unrouted = wire.ask_together(steps, deadline)
        if routed != unrouted:
            raise NotSupportedError(ROUTES_READS)


def check_cleaning(wire: Wire, deadline: float) -> None:
    """Refuses a proxy that answers steps of the reset by itself.

    It runs two steps as prepared statements, whose runs the server counts, and then rolls both back.
    """
    prefix = f"pqpool_probe_{secrets.token_hex(8)}"
    steps = (UNLISTEN, "discard temp")
    named = [(f"{prefix}_{number}", sql) for number, sql in enumerate((*steps, _RUNS))]
    with _trial(wire, deadline):
        found = wire.ask_together([("", BEGIN), *named], deadline)
        ours = [f"deallocate {name};" for name, _, _ in found if name.startswith(prefix)]
        wire.ask(" ".join([*ours, "rollback"]), deadline)
        have_run = {sql for _, sql, runs in found if runs}
        if _RUNS in have_run and not have_run.issuperset(steps):  # if a proxy keeps no names at all, that shows nothing
            raise NotSupportedError(ANSWERS_BY_ITSELF)


@contextlib.contextmanager
def _trial(wire: Wire, deadline: float) -> Iterator[None]:
    """A role may be denied a system view, and a proxy may take no named statements. Neither is a reason to refuse."""
    try:
        yield
    except (InsufficientPrivilege, FeatureNotSupported, InvalidSqlStatementName):
        wire.ask("rollback", deadline)
