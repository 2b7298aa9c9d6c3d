"""Which statements may stay prepared. Any other is parsed afresh, which is always right.

The planner inlines a SQL function, and replaces a call of an IMMUTABLE one by its value. A kept plan then checks
nobody's right to call it, and notices no change to what it calls in turn. Nor does it notice a domain's new default.
So a statement is not kept if it can reach such a function of the user's, or may fill a column with a domain's default.
"""

from pqpool._quoting import qualified
from pqpool._session.inertness import CAST_FUNCTIONS, IS_PACKAGED
from pqpool._sql import Use

FILLED = 128  # beside a relation's uses: the statement may give one of its columns the default

_RELATIONS = "array(select id from relations)"
_TYPES = "array(select id from types)"
# For the catalog's question, whose other parts it uses. These are the relations, functions, operators and text search
# configurations that the statement's plan can be made of. A class is the OID of their catalog table.
REACHED = f"""reached (class, id, is_filled) as (
    select 1259::@oid, id, uses & {FILLED} <> 0
        or uses & {Use.WRITTEN:d} <> 0 and (select relhasrules from @pg_class where oid = id) from relations
    union select 1255::@oid, @unnest(array(
        select oid from @pg_proc where proname = name and (oid >= @own or proacl is not null)
            and (pronamespace = namespace or namespace is null and pronamespace::@regnamespace::@text
                in (select @quote_ident(@unnest(@current_schemas(true))))))), false from called
    union select 1255::@oid, oprcode::@oid, false from @pg_operator o
        where oid >= @own and oprname = any($8::@text[]::@name[]) and (
            least(oprleft, oprright) < @own or array[oprleft, oprright] && ({_TYPES} || array(
                select reltype from @pg_class where oid = any({_RELATIONS})))
            or not exists(select from @pg_operator where oprname = o.oprname and oid < @own))
    union select 1255::@oid, castfunc, false from ({CAST_FUNCTIONS.format(relations=_RELATIONS, types=_TYPES)}) c
    union
    select d.* from reached, lateral (
        select class, id where class <> 1259
        union all select 2618::@oid, oid from @pg_rewrite where class = 1259 and ev_class = id
        union all select 3256::@oid, oid from @pg_policy where class = 1259 and polrelid = id
        union all select 2604::@oid, oid from @pg_attrdef where is_filled and adrelid = id offset 0
    ) part (part_class, part_id), lateral (
        select refclassid, refobjid, is_filled and part_class = 2618 and refclassid = 1259 from @pg_depend
        where classid = part_class and objid = part_id and refclassid in (1255, 1259, 2617, 3602) offset 0
    ) d where id::@int8 + 0 = id::@int8
)"""

# The guard compares these two, so that a statement is judged again once it may reach something else.
FUNCTIONS = qualified("select coalesce(@sum(@hashtext(@concat(oid, xmin))), 0) from @pg_proc where oid = any({})")
REWRITES = qualified("""select coalesce(@sum(@hashtext(version)), 0) from (
    select @concat(oid, xmin) from @pg_rewrite where ev_class = any({0}) union all
    select @concat(oid, xmin) from @pg_policy where polrelid = any({0}) union all
    select @concat(oid) from @pg_attrdef where adrelid = any({1}) union all
    select @concat(attrelid, atttypid) from @pg_attribute where attrelid = any({1}) and attnum > 0
) parts (version)""")

_FUNCTIONS = "array(select id from reached where class = 1255)"
_WRITTEN_FUNCTIONS = (
    f"array(select oid from @pg_proc where oid = any({_FUNCTIONS}) and prolang not in (12, 13) order by 1)"
)
_ALL_RELATIONS = "array(select distinct id from reached where class = 1259 and id is not null order by 1)"
_FILLED_RELATIONS = "array(select id from reached where is_filled and id is not null order by 1)"
# Fields of the catalog's answer. A function that came with the server or an extension is taken at its word, unless not
# everyone may call it.
ANSWER = f"""'can_be_kept', not exists(
        select from @pg_proc p where oid = any({_FUNCTIONS}) and (prolang = 14 or provolatile = 'i') and (
            oid >= @own and not {IS_PACKAGED}
            or prolang <> 13 and not @has_function_privilege('public', oid, 'execute'))
        union all
        select from @pg_attribute where attrelid = any({_FILLED_RELATIONS}) and attnum > 0 and not atthasdef
            and (select typtype from @pg_type where oid = atttypid) = 'd'),
    'reached_functions', {_WRITTEN_FUNCTIONS}::@int8[], 'function_versions', ({FUNCTIONS.format(_WRITTEN_FUNCTIONS)}),
    'reached_relations', {_ALL_RELATIONS}::@int8[], 'filled_relations', {_FILLED_RELATIONS}::@int8[],
    'rewrites', ({REWRITES.format(_ALL_RELATIONS, _FILLED_RELATIONS)})"""
