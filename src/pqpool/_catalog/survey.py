"""What the database's functions could do if unknown code reached them, and the look for a change to that.

Unknown code is dynamic SQL, another language, or a statement that has no guard. It may reach any function. That matters
if some function is doubtful, or can run SQL's PREPARE.
"""

from __future__ import annotations

import secrets
from typing import NamedTuple

from pqpool._catalog.question import IS_PUBLIC, IS_TRUSTED, TIME_LITERAL
from pqpool._quoting import qualified, quote_literal

CHANGED = "pqpool: the functions have changed, so this connection is replaced"
MOST_IMMUTABLES = 50  # that are read; with more, one is assumed to be doubtful

_FUNCTIONS = """from @pg_proc p where oid >= @own and not @pg_is_other_temp_schema(pronamespace)
    and pronamespace not in (@pg_my_temp_schema(), 'information_schema'::@regnamespace)"""
_IS_IMMUTABLE = f"provolatile = 'i' and prokind = 'f' and not {IS_TRUSTED}"
_HAS_OTHER_ROLES = """(@pg_has_role(session_user, 'pg_monitor', 'member') or exists(select from @pg_auth_members
    where member = @quote_ident(session_user)::@regrole))"""
_IS_NARROW = f"""(prolang = 14 and not prosecdef and proconfig is null or provolatile = 'i') and not {IS_PUBLIC}
    or prolang > 13 and not prosecdef and not {IS_TRUSTED} and exists(
        select from @regexp_matches(prosrc, '("[^"]+"|[[:alnum:]_]+)[[:space:]]*[.]', 'g') m, @pg_namespace s
        where nspname = any(array[@lower(m[1]), @btrim(m[1], '"')]::@name[])
            and not @has_schema_privilege('public', s.oid, 'usage'))"""
_HAS_A_TIME = f"prolang > 13 and not {IS_TRUSTED} and prosrc ~* {quote_literal(TIME_LITERAL)}"
_KEEPS_PLANS = "@bool_or(prolang > 14 or prolang = 14 and @current_setting('server_version_num')::@int4 >= 180000)"
# The digest has three words. The first two count only if some function keeps plans.
# - A sum that changes with each IMMUTABLE function, and each function that could take a built-in one's place in those.
# - Whether any is doubtful for another cause: its grants, those of a schema that it names, or a literal.
# - Whether any can PREPARE. One that takes the type `internal` cannot be called from SQL.
DIGEST = qualified(f"""select @concat_ws(' ',
    coalesce(@sum(@hashtext(@concat(oid, xmin))) filter (where {_IS_IMMUTABLE} or prolang not in (12, 13)
        and exists(select from @pg_proc where proname = p.proname and oid < @own offset 0))
        * {_KEEPS_PLANS}::@int4, 0),
    coalesce((@bool_or({_IS_NARROW}) and {_HAS_OTHER_ROLES} or @bool_or({_HAS_A_TIME})) and {_KEEPS_PLANS}, false),
    coalesce(@bool_or(case when prolang = 12 or 2281 = any(proargtypes) then false
        when prolang = 13 then not {IS_TRUSTED}
        when prolang in (14, (select oid from @pg_language where lanname = 'plpgsql'))
        then prosrc ~* '[[:<:]](execute|prepare)[[:>:]]' else true end), false)) {_FUNCTIONS}""")
IMMUTABLES = qualified(f"select oid::@text {_FUNCTIONS} and {_IS_IMMUTABLE} limit {MOST_IMMUTABLES + 1}")
HAS_OTHER_ROLES = qualified(_HAS_OTHER_ROLES)
HAS_NARROW_GRANTS = qualified(f"exists(select {_FUNCTIONS} and ({_IS_NARROW}))")

# The digest reads every function, which is too slow for each borrow. So the look first asks whether any function can
# have changed. A backend caches the list of functions for each name that it has looked up, and flushes all those lists
# whenever it learns of a change to pg_proc. This looks up a *decoy*, a name that no function has, and sees from the
# count of scans of pg_proc's index on names (OID 2691) whether that list was still cached.
_SCANS = "@pg_stat_get_xact_numscans(2691)"
WAS_FLUSHED = qualified(f"""(not @current_setting('track_counts')::@bool
    or @int8ne({_SCANS}, case when @to_regproc($2) is null then {_SCANS} end))""")
# pgpool-II takes a bare DISCARD PLANS to drop the prepared statements too, and refuses their names from then on.
DISCARD_PLANS = {True: "do $$ begin discard plans; end $$", False: "discard plans"}  # by whether there is PL/pgSQL


class Survey(NamedTuple):
    has_doubtful: bool  # a function's plan could carry one borrower's values or rights to the next
    may_prepare: bool
    look: str | None  # an expression that fails once the survey is out of date; None if it assumes the worst anyway


WORST = Survey(True, True, None)


def new_decoy() -> str:
    return f"pg_catalog.pqpool_{secrets.token_hex(8)}"


def survey_from(digest: str, has_doubtful_immutable: bool, may_gain_roles: bool) -> Survey:
    """`may_gain_roles` says that narrow grants would matter if the pool's user were granted another role."""
    total, is_doubtful, may_prepare = digest.split()
    differs = qualified(f"""select q, q from cast(null as @tsquery) q
        where (case when (%s) = %s then 'f' else '{CHANGED}' end)::@bool""") % (DIGEST, quote_literal(digest))
    is_due = f"{WAS_FLUSHED} or {HAS_OTHER_ROLES}" if may_gain_roles else WAS_FLUSHED
    # ts_rewrite is used only because it runs SQL from a string. A subquery would cost its start-up at every reset.
    look = f"case when {is_due} then pg_catalog.ts_rewrite('a', $pqpool${differs}$pqpool$) end"
    return Survey(is_doubtful == "t" or (total != "0" and has_doubtful_immutable), may_prepare == "t", look)
