"""Finds a function that is declared IMMUTABLE, and yet reads a setting or the role.

The server folds its value into a plan, and into those of PL/pgSQL, which would carry one borrower's value to the next.
Views and SQL-standard bodies are read as their stored trees, since turning those into text would wait for locks.
"""

from pqpool._quoting import qualified, quote_literal
from pqpool._stats import log

_READS_SESSION = quote_literal(
    r"""\m(current_setting\s*\((?!\s*'server_version)|getpgusername|pg_settings|show\s+\S+\s+into\M)"""
    r"""|(?<!['"])\m(current_(user|role|schemas?)|session_user|(select|return)\s+user)\M"""
    r"|:funcid (710|745|746|1402|1403|2077|2084|3294) |SQLVALUEFUNCTION :op (9|1[0-4]) "
)
_IS_OWN = "oid >= 16384 and prolang not in (12, 13)"
_SOURCE = "coalesce(prosqlbody::@text, prosrc)"
_IS_TREE = "'^[({]+[A-Z]+ :'"
_CALL, _REFERENCE = quote_literal(r'([\w$]+)"?\s*\(|"([^"]+)"\s*\('), quote_literal(r":(?:funcid|relid) (\d+)")

# It changes when any of them does, and costs far less than the search.
DIGEST = qualified(f"select coalesce(@sum(@hashtext(@concat(oid, xmin))), 0)::@text from @pg_proc where {_IS_OWN}")
# "offset 0" keeps each look-up a probe of an index, whatever the statistics say.
# It gives the name of the function or view that reads, or NULL. An extension's functions are taken at their word.
SEARCH = qualified(f"""with recursive reached (name, source) as (
    select proname, {_SOURCE} from @pg_proc p where {_IS_OWN} and provolatile = 'i' and oid::@int8 + 0 = oid::@int8
        and not exists(select from @pg_depend where classid = 1255 and objid = p.oid and deptype = 'e' offset 0)
    union
    select found.* from reached, lateral (select
        array(select @unnest(called || @lower(called[1]))::@name from @regexp_matches(source, {_CALL}, 'g') called),
        array(select id[1]::@oid from @regexp_matches(source, {_REFERENCE}, 'g') id where source ~ {_IS_TREE}),
        @regexp_split_to_array(@lower(source), '[^[:alnum:]_]+')::@name[] offset 0
    ) mentioned (calls, ids, words), lateral (
        select proname, {_SOURCE} from (
            select oid, proname, prolang, prosqlbody, prosrc from @pg_proc where proname = any(calls) union all
            select oid, proname, prolang, prosqlbody, prosrc from @pg_proc where oid = any(ids) offset 0
        ) p where {_IS_OWN}
        union all
        select relname, (select @min(ev_action::@text) from @pg_rewrite where ev_class = c.oid) from (
            select oid, relname, relkind from @pg_class where relname = any(words) and source !~ {_IS_TREE} union all
            select oid, relname, relkind from @pg_class where oid = any(ids) offset 0
        ) c where relkind = 'v' offset 0
    ) found
) select @min(name::@text) from reached where source ~* {_READS_SESSION}""")


def search_unless(digest: str) -> str:
    """SQL for the search, which is left out while the functions are as they were when they had that digest."""
    return f"case when ({DIGEST}) <> {digest}::pg_catalog.text then ({SEARCH}) end"


def warn_of(reader: str) -> None:
    log.warning(
        "an IMMUTABLE function reads a setting or the role, in or by way of %r, so no plan is kept, which is slow;"
        " declare it STABLE, and make the pool again",
        reader,
    )
