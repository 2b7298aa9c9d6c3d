"""Finds a function that is declared IMMUTABLE, and yet reads a setting or the role.

The server folds its value into a plan, and into those of PL/pgSQL, which would carry one borrower's value to the next.
"""

from pqpool._quoting import qualified, quote_literal
from pqpool._stats import log

_READS_SESSION = r"\m(current_(setting|user|role|schemas?)|session_user|show\s+\S+\s+into)\M"
_SOURCE = "coalesce(@pg_get_function_sqlbody(oid), prosrc)"
_IS_OWN = "oid >= 16384 and prolang not in (12, 13)"
# The name of one, or NULL. It follows calls by name. An extension's functions are taken at their word.
FALSE_IMMUTABLE = qualified(f"""with recursive reached (root, source) as (
    select oid, {_SOURCE} from @pg_proc p where {_IS_OWN} and provolatile = 'i' and oid::@int8 + 0 = oid::@int8
        and not exists(select from @pg_depend where classid = 1255 and objid = p.oid and deptype = 'e' offset 0)
    union
    select root, @unnest(array(
        select {_SOURCE} from @pg_proc where {_IS_OWN} and proname = any(array(
            select @unnest(array[called[1], @lower(called[1])])::@name
            from @regexp_matches(source, '([[:alnum:]_$]+)"?[[:space:]]*[(]', 'g') called)))) from reached
) select @min(root::@regprocedure::@text) from reached where source ~* {quote_literal(_READS_SESSION)}""")


def warn_of(function: str) -> None:
    log.warning(
        "the function %s is declared IMMUTABLE but reads a setting or the role, so no plan is kept, which is slow;"
        " declare it STABLE, and make the pool again",
        function,
    )
