"""The proof that a statement is inert: that it can change nothing, in the session or in the database.

It is a plain SELECT, and the catalog shows no way from its names to code of anyone's own. Whatever is not known to be
harmless is a hazard, and so is every overload of a name, since we do not know which the server chooses.
"""

from __future__ import annotations

from collections.abc import Mapping

from pqpool._quoting import qualified
from pqpool._sql import Mentions, Use

# Within these a type can be named where the lexer does not see it.
HIDE_TYPES = frozenset((None, word) for word in ("xmltable", "xmlserialize", "json_table", "returning"))
COMPARISONS = ("=", "<>", "<", "<=", ">", ">=")
COMPARING = ("in", "between", "case", "nullif", "distinct", "using", "natural", "cycle")  # stand for those
IMPLIED_OPERATORS = {"like": ("~~", "!~~"), "ilike": ("~~*", "!~~*"), "similar": ("~", "!~")}
IMPLIED_FUNCTIONS = {
    "at": ("timezone",),
    "collation": ("pg_collation_for",),
    "escape": ("like_escape",),
    "normalized": ("is_normalized",),
    "similar": ("similar_to_escape",),
    "substring": ("substr",),
    "trim": ("btrim", "ltrim", "rtrim"),
}
# The built-in functions that are not volatile, and yet run a query or a domain's check, or take a transaction id.
DECEPTIVE = "_to_xml|to_record|populate_record|_in$|^pg_input_|validator|^txid_current$|xact_id$"

_IN_C = "prolang in (12, 13)"
# An extension's own, or one that came with a range type.
IS_PACKAGED = "exists(select from @pg_depend where classid = 1255 and objid = p.oid and deptype in ('e', 'i') offset 0)"
# A stable one that gives rows may run a query, as crosstab does, and one that builds a record may run a domain's check.
_IS_HARMLESS = f"""provolatile <> 'v'
    and case when p.oid < @own then prolang in (12, 13, 14) and proname !~ '{DECEPTIVE}'
    else {_IN_C} and (provolatile = 'i' or not proretset) and prorettype not in (2249, 2283) and {IS_PACKAGED} end"""
# Of the casts that a statement may use. An extension's operator can bring in an implicit cast to its own type.
CAST_FUNCTIONS = """select castfunc from @pg_cast where oid >= @own and (castsource < @own or castsource = any({types})
    or exists(select from @pg_class c join @pg_type t on t.oid = reltype
        where c.oid = any({relations}) and castsource in (t.oid, typarray)))
    and (casttarget < @own or casttarget = any({types})
        or castcontext = 'i' and (select typtype from @pg_type where oid = casttarget) = 'b')"""
# Only the stored tree of a domain's check shows the built-in functions that it calls.
_IN_CHECKS = """select (@regexp_matches(conbin::@text, '{} ([0-9]+)', 'g'))[1]::@oid as id
    from @pg_constraint where contypid = any({{types}})"""


def may_be_inert(mentions: Mentions) -> bool:
    return mentions.is_plain_select and HIDE_TYPES.isdisjoint(mentions.names)


def functions_in(mentions: Mentions) -> list[str]:
    called = {name for (_, name), uses in mentions.names.items() if uses & (Use.CALLED | Use.MAYBE_CALLED)}
    return sorted(called.union(*(IMPLIED_FUNCTIONS.get(name, ()) for _, name in mentions.names)))


def schemas_in(mentions: Mentions) -> list[str]:
    return sorted({schema for (schema, _), uses in mentions.names.items() if schema and uses & Use.MAYBE_CALLED})


def has_operators(mentions: Mentions) -> bool:
    """Whether its parse may look one up by name."""
    return bool(mentions.operators) or any(name in COMPARING or name in IMPLIED_OPERATORS for _, name in mentions.names)


def operators_in(mentions: Mentions) -> list[str]:
    return sorted(
        mentions.operators.union(COMPARISONS, *(IMPLIED_OPERATORS.get(name, ()) for _, name in mentions.names))
    )


def hazard(arrays: Mapping[str, str]) -> str:
    """SQL for whether there is one, given SQL for each array. Relations, types and functions may be left out."""
    hazards = [
        # Sorting, grouping and indexes find their functions through operator classes.
        f"""select from @pg_proc where oid >= @own and not {_IN_C} and oid = any(array(
            select amproc from @pg_amproc where oid >= @own union all
            select (select oprcode from @pg_operator where oid = amopopr) from @pg_amop where oid >= @own)::@oid[])"""
    ]
    code = [
        "select oprcode::@oid from @pg_operator where oid >= @own and oprname = any({operators})",
        CAST_FUNCTIONS,
    ]
    if "relations" in arrays:
        hazards.append("""select from @pg_class where oid = any({relations})
            and (relkind not in ('r', 'm') or relrowsecurity or relhassubclass)""")
        # The planner evaluates and inlines what a table's indexes, checks and statistics call.
        code.append("""select coalesce((select oprcode::@oid from @pg_operator where oid = used), used)
            from @pg_depend a, @unnest(array(
                select refobjid from @pg_depend where (classid, objid) = (a.classid, a.objid))) used
            where refclassid = 1259 and refobjid = any({relations}) and classid in (1259, 2606, 3381)""")
    if "functions" in arrays:  # with what they are made of, if they are aggregates
        code.append("""select @unnest(oid || array(
            select refobjid from @pg_depend where classid = 1255 and objid = pg_proc.oid and refclassid = 1255))
            from @pg_proc where proname = any({functions}) and 2281 <> all(proargtypes)
            and (pronamespace = @pg_my_temp_schema() or
            (select nspname from @pg_namespace where oid = pronamespace) = any(@current_schemas(true) || {schemas}))""")
    if "types" in arrays:
        code.append("select rngsubdiff from @pg_range where rngtypid = any({types})")
        code.append(_IN_CHECKS.format("funcid"))
        hazards.append(f"select from ({_IN_CHECKS.format('resulttype')}) c where id >= @own and id <> all({{types}})")
    hazards.append(
        f"select from @pg_proc p where oid = any(array({' union all '.join(code)})) and not ({_IS_HARMLESS})"
    )
    return qualified(f"exists({' union all '.join(hazards)})").format_map(
        {"types": "'{}'", "relations": "'{}'", **arrays}
    )
