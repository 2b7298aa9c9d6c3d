"""Finds a function through which PL/pgSQL's cached plans could carry one borrower's values or rights to the next.

There are two kinds. One is declared IMMUTABLE and yet reads a setting or the role, so a plan keeps a stale value. The
other calls a function that the planner folds, and that some role may not execute: the server checks that right only
when it makes the plan.

The search reads each source once. A false alarm only makes the pool slower.
"""

from __future__ import annotations

import re
import secrets
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from pqpool._quoting import qualified, quote_literal
from pqpool._stats import log

Ask = Callable[[str], Sequence[Sequence[Any]]]

_IS_OWN = "p.oid >= @own and prolang not in (12, 13) and pronamespace::@regnamespace::@text <> 'information_schema'"
# The number of user-defined functions, and a sum that changes when any of them does.
DIGEST = qualified(f"select @concat_ws(' ', @count(*), @sum(@hashtext(xmin::@text))) from @pg_proc p where {_IS_OWN}")

# The next three statements are a *look* for a change since the search. They pass their finding on in a local setting,
# because the server has to act on it: the connection's next borrower does not wait for the answer.
#
# The digest reads every function, which is too slow for each borrow. So the look first asks whether any function can
# have changed. A backend caches the list of functions for each name that it has looked up, and flushes all those lists
# whenever it learns of a change to pg_proc. WAS_FLUSHED looks up a *decoy*, a name that no function has, and sees from
# the count of scans of pg_proc's index on names (OID 2691) whether that list was still cached.
_SCANS = "@pg_stat_get_xact_numscans(2691)"
_FINDING = "@current_setting('pqpool.look')::@bool"
WAS_FLUSHED = qualified(f"""select @set_config('pqpool.look', (not @current_setting('track_counts')::@bool
    or @int8ne({_SCANS}, case when @to_regproc($1) is null then {_SCANS} end))::@text, true)::@bool""")
# This is a statement of its own so that its snapshot is taken after the flush was seen.
HAS_CHANGED = qualified(
    f"select @set_config('pqpool.look', ({_FINDING} and @textne(({DIGEST}), $1))::@text, true)::@bool::@int4"
)
DISCARD_IF_CHANGED = qualified(f"do $$ begin if {_FINDING} then discard plans; end if; end $$")
# pgpool-II takes a bare DISCARD PLANS to drop the prepared statements too, and refuses their names from then on.
DISCARD = "do $$ begin discard plans; end $$"
# A role that may not use PL/pgSQL has no IF. Its reset fails instead, and the connection is replaced.
FAIL_IF_CHANGED = qualified(f"select (case when {_FINDING} then 'a function has changed' else 't' end)::@bool")


# Turning a stored tree into SQL would wait for locks, so this only spells out the names in it.
_NAMES_IN_TREE = r"""(select @string_agg(case kind
        when 'funcid' then (select proname || '(' from @pg_proc where oid = id)
        when 'relid' then (select relname::@text from @pg_class where oid = id) else 'current_user' end, ' ')
    from (select m[1], m[2]::@oid from @regexp_matches({}::@text,
        E':(funcid|relid|op(?= (?:9|1[0-4]) :type)) (\\d+)', 'g') m) found (kind, id))"""
# Whether the planner may fold a function that not everyone may call. That matters only if borrowers can differ in their
# role. It is not asked which roles may call it today, since no look would notice a change to their memberships.
_IS_RESTRICTED = """(prolang = 14 or provolatile = 'i') and not @has_function_privilege('public', p.oid, 'execute')
    and exists(select from @pg_roles r where rolname <> session_user and @pg_has_role(session_user, r.oid, 'member')
        and rolname <> 'pg_database_owner')"""
# The roles that are granted the right to call a function; 0 is PUBLIC. A trigger runs its function for any role.
_GRANTEES = """case when proacl is null or prorettype = '@trigger'::@regtype then '{0}' else array(select grantee
    from @aclexplode(proacl) where not exists(select from @pg_roles where oid = grantee and rolsuper)) end"""
# An extension's functions are trusted, and left out.
_FUNCTIONS = qualified(f"""set local jit = off;
    select proname::@text, coalesce({_NAMES_IN_TREE.format("prosqlbody")}, prosrc), provolatile = 'i', prosecdef,
        {_IS_RESTRICTED}, {_GRANTEES}
    from @pg_proc p where {_IS_OWN}
        and not exists(select from @pg_depend where classid = 1255 and objid = p.oid and deptype = 'e')
        and exists(select from @pg_proc p where {_IS_OWN} and (provolatile = 'i' or {_IS_RESTRICTED}))""")
_VIEWS = qualified(f"""select relname::@text, {_NAMES_IN_TREE.format("ev_action")}
    from @pg_class c join @pg_rewrite on ev_class = c.oid where relkind = 'v' and relname = any""")
_READS_SESSION = re.compile(
    r"\b(current_setting\s*\((?!\s*'server_version)|getpgusername|pg_(show_all_)?settings|show\s+\S+\s+into\b)"
    r"|\b(pg_has_role|has_\w+_privilege|row_security_active)\s*\("
    r"""|(?<!['"])\b(current_(user|role|schemas?)|session_user|(select|return)\s+user)\b""",
    re.IGNORECASE,
).search
_STRING_OR_COMMENT = re.compile(r"('[^']*')|--[^\n]*|/\*.*?\*/", re.DOTALL)
_NAMES = re.compile(r'(?:"([^"]+)"|([\w$]+))(\s*\()?').findall


def new_decoy() -> str:
    return f"pg_catalog.pqpool_{secrets.token_hex(8)}"


class _Function(NamedTuple):
    name: str
    source: str
    is_immutable: bool
    is_definer: bool
    is_restricted: bool  # the planner may fold it, and not everyone may call it
    grantees: list[int]


def search(ask: Ask) -> str | None:
    """Returns the name of one such function, or None. `ask` runs a script, and returns its rows."""
    found = [_Function(name, _STRING_OR_COMMENT.sub(r"\1 ", source), *rest) for name, source, *rest in ask(_FUNCTIONS)]
    return _caller_with_wider_grants(found) or _reader_of_the_session(found, ask)


def _caller_with_wider_grants(found: list[_Function]) -> str | None:
    allowed: dict[str, set[int]] = {}  # for each name, the roles that may call all its restricted functions
    for function in found:
        if function.is_restricted:
            allowed.setdefault(function.name, set(function.grantees)).intersection_update(function.grantees)
    for caller in found if allowed else ():
        calls = set() if caller.is_definer else _names_in(caller.source)[0] - {caller.name}
        if any(name in allowed and not allowed[name].issuperset(caller.grantees) for name in calls):
            return caller.name
    return None


def _reader_of_the_session(found: list[_Function], ask: Ask) -> str | None:
    """The name of a function or view that reads a setting or the role, and that an IMMUTABLE function is or reaches."""
    sources: dict[str, set[str]] = defaultdict(set)
    for function in found:
        sources[function.name].add(function.source)
    reached = {(function.name, function.source) for function in found if function.is_immutable}
    seen_calls: set[str] = set()
    seen_words: set[str] = set()
    while reached:
        if readers := [name for name, source in reached if _READS_SESSION(source)]:
            return str(min(readers))
        calls, words = _names_in(" ".join({source for _, source in reached}))
        reached = {(name, source) for name in calls - seen_calls for source in sources.get(name, ())}
        if listed := ",".join(map(quote_literal, words - seen_words)):
            reached |= {(name, tree or "") for name, tree in ask(f"{_VIEWS}(array[{listed}]::pg_catalog.name[])")}
        seen_calls |= calls
        seen_words |= words
    return None


def _names_in(source: str) -> tuple[set[str], set[str]]:
    """The names in a source that are called, and the other names.

    Names from a stored tree have no quotes, so a bare name counts both in lower case and as it is spelt.
    """
    found = [(name, bracket) for quoted, bare, bracket in _NAMES(source) for name in (quoted or bare.lower(), bare)]
    return {name for name, bracket in found if bracket}, {name for name, bracket in found if name and not bracket}


def warn_of(culprit: str) -> None:
    log.warning(
        "no plan is kept, which is slow, because of %r. Either an IMMUTABLE function reads a setting or the role, in or"
        " by way of it: declare that STABLE. Or it calls a SQL or IMMUTABLE function that has narrower grants, and a"
        " trigger's function counts as granted to all: widen those, or make the caller SECURITY DEFINER. Then make the"
        " pool again",
        culprit,
    )
