"""Finds a function that would carry one borrower's values or rights to the next, in the plans that PL/pgSQL keeps.

One kind is declared IMMUTABLE, and yet reads a setting or the role: a plan holds its value. The other calls a function
that a plan inlines or folds, and that some role may not call: that right is checked only when the plan is made.
Views and SQL-standard bodies are read as their stored trees, since turning those into text would wait for locks.
"""

from pqpool._quoting import qualified, quote_literal
from pqpool._stats import log

_READS_SESSION = quote_literal(
    r"""\m(current_setting\s*\((?!\s*'server_version)|getpgusername|pg_(show_all_)?settings|show\s+\S+\s+into\M)"""
    r"|\m(pg_has_role|has_\w+_privilege|row_security_active)\s*\("
    r"""|(?<!['"])\m(current_(user|role|schemas?)|session_user|(select|return)\s+user)\M"""
    r"|SQLVALUEFUNCTION :op (9|1[0-4]) "
)
_IS_OWN = (
    "oid >= @own and prolang not in (12, 13) and pronamespace is distinct from @to_regnamespace('information_schema')"
)
_SOURCE = "coalesce(prosqlbody::@text, prosrc)"
_IS_TREE = "'^[({]+[A-Z]+ :'"
_CALL, _REFERENCE = quote_literal(r'([\w$]+)"?\s*\(|"([^"]+)"\s*\('), quote_literal(r":(?:funcid|relid) (\d+)")
_CALLS = f"array(select @unnest(called || @lower(called[1]))::@name from @regexp_matches(source, {_CALL}, 'g') called)"
_IDS = f"array(select id[1]::@oid from @regexp_matches(source, {_REFERENCE}, 'g') id where source ~ {_IS_TREE})"
_IS_RESTRICTED = f"""{_IS_OWN} and (prolang = 14 or provolatile = 'i')
    and not @has_function_privilege('public', oid, 'execute')"""

# It changes when any of them does, and costs far less than the search.
DIGEST = qualified(f"select coalesce(@sum(@hashtext(@concat(oid, xmin))), 0)::@text from @pg_proc where {_IS_OWN}")
# "offset 0" keeps each look-up a probe of an index, whatever the statistics say.
# It gives the name of the function or view that reads, or NULL. An extension's functions are taken at their word.
_READER = qualified(f"""with recursive reached (name, source) as (
    select proname, {_SOURCE} from @pg_proc p where {_IS_OWN} and provolatile = 'i' and oid::@int8 + 0 = oid::@int8
        and not exists(select from @pg_depend where classid = 1255 and objid = p.oid and deptype = 'e' offset 0)
    union
    select found.* from reached, lateral (select
        {_CALLS}, {_IDS},
        @regexp_split_to_array(@lower(source), '[^[:alnum:]_]+')::@name[] offset 0
    ) mentioned (calls, ids, words), lateral (
        select proname, {_SOURCE} from (
            select * from @pg_proc where proname = any(calls) union all
            select * from @pg_proc where oid = any(ids) offset 0
        ) p where {_IS_OWN}
        union all
        select reached.name, proname || '(' from @pg_proc where oid = any(ids) and oid < @own
        union all
        select relname, (select @min(ev_action::@text) from @pg_rewrite where ev_class = c.oid) from (
            select oid, relname, relkind from @pg_class where relname = any(words) and source !~ {_IS_TREE} union all
            select oid, relname, relkind from @pg_class where oid = any(ids) offset 0
        ) c where relkind = 'v' offset 0
    ) found
) select @min(name::@text) from reached where source ~* {_READS_SESSION}""")
# The name of a function that a borrower's role may call, though it may not call what that one does.
_CALLER = qualified(f"""select caller.proname::@text from (
        select oid, proname, {_SOURCE} as source from @pg_proc where {_IS_OWN} and not prosecdef
            and exists(select from @pg_proc where {_IS_RESTRICTED}) and oid::@int8 + 0 = oid::@int8 offset 0
    ) caller, lateral (
        select oid from @pg_proc where proname = any({_CALLS}) and {_IS_RESTRICTED} union all
        select oid from @pg_proc where oid = any({_IDS}) and {_IS_RESTRICTED} offset 0
    ) callee where exists(
        select from @pg_roles r where r.oid >= @own and @pg_has_role(session_user, r.oid, 'member')
            and @has_function_privilege(r.oid, caller.oid, 'execute')
            and not @has_function_privilege(r.oid, callee.oid, 'execute') offset 0) limit 1""")
SEARCH = f"select coalesce(({_READER}), ({_CALLER}))"


def search_unless(digest: str) -> str:
    """SQL for the search, which is left out while the functions are as they were when they had that digest."""
    return f"case when ({DIGEST}) <> {digest}::pg_catalog.text then ({SEARCH}) end"


def warn_of(reader: str) -> None:
    log.warning(
        "no plan is kept, which is slow, because of %r. Either an IMMUTABLE function reads a setting or the role, in or"
        " by way of it: declare that STABLE. Or a role may call it, but not a SQL or IMMUTABLE function that it calls:"
        " give both the same grants. Then make the pool again",
        reader,
    )
