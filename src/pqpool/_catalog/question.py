"""The question: the queries that ask the catalog about names. Any role may run them, on a standby too.

They are sent together, and each passes its answer to the next in a local setting. As one query they would take the
planner twice the memory, which a backend never gives back.

Each step is an index lookup, so the cost does not grow with the catalog. "offset 0" stops the planner from turning
those lookups into joins.

A `class` is the OID of a catalog table: 1247 pg_type, 1255 pg_proc, 1259 pg_class, 2604 pg_attrdef, 2606 pg_constraint,
2611 pg_inherits, 2616 pg_opclass, 2617 pg_operator, 2618 pg_rewrite, 2620 pg_trigger, 2753 pg_opfamily, 3256 pg_policy,
3381 pg_statistic_ext, 3600 pg_ts_dict and 3602 pg_ts_config.
"""

from pqpool._catalog import guards
from pqpool._quoting import qualified

MOST_CHILDREN = 500  # of one table; the question and the proof read rows for each child, so they follow no more
MOST_NAMESAKES = 32  # of one name, in all schemas; a guard reads each
LONGEST_BODY = 65536

# A date or a time, which the server reads by TimeZone and DateStyle when it parses.
TIME_LITERAL = "' *([0-9]+[-/][0-9]+[-/][0-9]+[^']*|today|tomorrow|yesterday)'"
# The built-in functions that run a query or a domain's check.
RUNS_CODE = "_to_xml|to_record|populate_record|_in$|^pg_input_|validator|^ts_(stat|rewrite)$"
# Those, and the other built-in functions that are not volatile and yet change something.
_DECEPTIVE = f"{RUNS_CODE}|^txid_current$|xact_id$"
# The functions that are volatile only because each call gives another value, or as triggers that only set their row.
# random() is not among them, as it changes the session's seed.
_FRESH = (
    "^(gen_random_(uuid|bytes)|uuidv[47]|uuid_generate_v(1|1mc|4)|clock_timestamp|timeofday"
    "|moddatetime|tsvector_update_trigger(_column)?|suppress_redundant_updates_trigger)$"
)
_PACKAGE = "from @pg_depend d where classid = 1255 and objid = p.oid and deptype in ('e', 'i')"
# Whether a function's volatility is taken at its word: it came with the server, or with an extension. The extension isn
# declares IMMUTABLE a function that changes the session.
IS_TRUSTED = f"(p.oid < @own or proname <> 'isn_weak' and exists(select {_PACKAGE} offset 0))"
IS_PUBLIC = "@has_function_privilege('public', p.oid, 'execute')"
# Whether a function is harmless: it changes nothing, and runs no code that might. An extension's function in C is not
# if it is stable and returns a set, as it may run a query; nor if it builds a record, as it may run a domain's check.
# One that takes the type `internal` is harmless, being a part of some type or index. An extension's function in SQL
# must be immutable, and unchanged since the extension's script made it.
_IS_HARMLESS = f"""case when p.oid < @own
    then (provolatile <> 'v' or proname ~ '{_FRESH}') and prolang in (12, 13, 14) and proname !~ '{_DECEPTIVE}'
    when prolang = 14 then provolatile = 'i' and exists(select {_PACKAGE}
        and (p.xmin = d.xmin or p.xmin = (select xmin from @pg_extension where oid = refobjid)) offset 0)
    else prolang in (12, 13) and {IS_TRUSTED} and (2281 = any(proargtypes) or proname ~ '{_FRESH}'
        or provolatile <> 'v' and (provolatile = 'i' or not proretset) and prorettype not in (2249, 2283)) end"""
# The triggers that only check a foreign key or a unique one.
_CHECKING_TRIGGERS = "1250, 1644, 1645, 1648, 1649, 1654, 1655"
_COLUMNS = "from @pg_attribute where attrelid = {} and attnum > 0 and not attisdropped order by attnum"
# pg_depend does not list what is built in, so that is read from the stored tree of a view, policy, default or the like.
_TREE = """case part_class when 2618 then (select ev_action::@text from @pg_rewrite where oid = part_id)
    when 3256 then (select @concat(polqual, polwithcheck) from @pg_policy where oid = part_id)
    when 2604 then (select adbin::@text from @pg_attrdef where oid = part_id)
    when 2606 then (select conbin::@text from @pg_constraint where oid = part_id)
    when 2620 then (select tgqual::@text from @pg_trigger where oid = part_id)
    when 1255 then (select proargdefaults::@text from @pg_proc where oid = part_id)
    when 3381 then (select stxexprs::@text from @pg_statistic_ext where oid = part_id)
    when 1259 then (select @concat(indexprs, indpred) from @pg_index where indexrelid = part_id) end"""
# A call; a FOR UPDATE or the like, which gets class 0; the RETURNING type of a JSON expression; or what counts as
# now(): a keyword such as CURRENT_DATE, or a cast such as 'now'::text::date.
_IN_TREE = (
    "(?:funcid|fnoid) ([0-9]+)|(hasForUpdate true)|:typid ([0-9]{5,})"
    "|VALUEFUNCTION :op [0-8] |[]][}] :resulttype 1(?:08[23]|114|184|266) "
)
# A call of current_setting, with the bytes of its first argument if that is a constant.
_SETTING_IN_TREE = "funcid (?:2077|3294) [^{]*(?:[{]CONST [^[}]*[[] ([-0-9 ]*))?"
# A call of a user-defined function, unless its first argument that is not a constant is a column. In an index or a
# check, the planner may evaluate such a call even for a read.
_CONSTANT_CALL = "funcid ([0-9]{5,}) (?![^{}]*(?:[{]CONST [^{}]*[}] ?|[{][^{}]*)*[{]VAR )"
# No limit, but the planner takes it for one of a tenth. The server sizes a recursion's hash table by its estimate, and
# would clear megabytes for each question.
_FEW = "limit (select null::@int8)"

# The planner cannot tell how little the question reads, and might spend a second on JIT compilation. The server would
# also plan it again under each tenant's search path. So each part is bound under an empty path. It puts the real one
# back while it runs, and empties it again once it has its answer.
_PLANNING = {"jit": "off", "plan_cache_mode": "force_generic_plan", "search_path": ""}
_CHANGE = "@set_config('pqpool.{0}', @current_setting('{0}'), true), @set_config('{0}', '{1}', true)"
_RESTORE = "@set_config('{0}', @current_setting('pqpool.{0}'), true)"
BEFORE_QUESTION = qualified(f"""select {", ".join(_CHANGE.format(*it) for it in _PLANNING.items())},
    @set_config('pqpool.database', 'null', true)""").encode()
AFTER_QUESTION = qualified(f"select {', '.join(map(_RESTORE.format, _PLANNING))}").encode()


def _part(queries: str, name: str, answer: str) -> bytes:
    return qualified(f"""{queries}
        select @set_config('search_path', @left(@set_config('pqpool.{name}', ({answer})::@text, true), 0), true)
        where {_RESTORE.format("search_path")} is not null""").encode()


# This part is sent only when the facts of `DATABASE` are wanted. An operator family's functions may run wherever its
# types are sorted or hashed, if it is a default. Any other family needs an index, or one of its operators by name.
ABOUT_THE_DATABASE = _part(
    f"""with in_families as (select named.name, source, target, id from (
        select amprocfamily, amproclefttype, amprocrighttype, amproc::@oid from @pg_amproc where oid >= @own
        union all select amopfamily, amoplefttype, amoprighttype, (select oprcode from @pg_operator where oid = amopopr)
        from @pg_amop where oid >= @own
    ) member (family, source, target, id), lateral (select from @pg_proc
        where oid = id and prolang not in (12, 13) offset 0) p, lateral (
        select ''::@text from @pg_opclass where opcfamily = family and opcdefault
        union select (select oprname::@text from @pg_operator where oid = amopopr)
        from @pg_amop where amopfamily = family and amopopr >= @own) named (name)
    ), implicit as materialized (select used.* from (
        select oprname::@text, oprleft, oprright, oprcode::@oid from @pg_operator where oid >= @own
        union all select '::', castsource, case when castcontext = 'i' and (
            select typtype from @pg_type where oid = casttarget) = 'b' then 0 else casttarget end, castfunc
        from @pg_cast where oid >= @own
        union all table in_families
    ) used (name, source, target, id), lateral (select from @pg_proc p where oid = id and case name when ''
        then prolang not in (12, 13) else not ({_IS_HARMLESS}) or (prolang = 14 or provolatile = 'i')
        and not ({IS_TRUSTED} and {IS_PUBLIC}) or oid < @own and provolatile <> 'i' end offset 0) p)""",
    "database",
    f"""@json_build_array(({guards.CASTS}), ({guards.OPERATORS}),
        array(select @json_build_array(name, source::@int8, target::@int8, id::@int8) from implicit),
        @quote_ident(@current_schema()),
        (select @json_object_agg(s, @current_setting(s))
            from @unnest('{{{",".join(guards.SETTINGS)}}}'::@text[]) s))""",
)
_DATABASE = "@current_setting('pqpool.database')::@json"

# `reached` has all that each name leads to, with the `facts.Stage` at which that comes into play.
ABOUT_NAMES = _part(
    f"""with recursive named as materialized (
    select n, kind, name, @concat_ws('.', @quote_ident(schema), @quote_ident(name)) as quoted,
        case when kind not like 'any %' or schema is not null then array(select oid from @pg_namespace
            where nspname = any(case when schema is null then @current_schemas(true) else array[schema] end)
            and (kind like 'any %' or @has_schema_privilege(oid, 'usage'))) end as spaces
    from rows from (@unnest($1::@text[]), @unnest($2::@text[]::@name[]), @unnest($3::@text[]::@name[]))
        with ordinality given (kind, schema, name, n) {_FEW}
), roots as materialized (
    select n, found.* from named, lateral (
        select 1259::@oid, case when kind = 'relation' and spaces <> '{{}}' then @to_regclass(quoted)::@oid end
        union all select 1259, oid from @pg_class where kind = 'any relation' and relname = named.name
            and relnamespace = any(spaces) is not false and relkind not in ('i', 'I')
        union all select case kind when 'oid' then 1247 when 'trigger' then 2620 else 1255 end,
            case when kind in ('oid', 'trigger', 'routine') then name::@text::@oid end
        union all select 1255, (used ->> 3)::@oid
            from @json_array_elements(case kind when 'database' then {_DATABASE} -> 2 end) used
        union all select 1255, oid from @pg_proc where kind in ('function', 'attribute', 'any function')
            and proname = named.name and pronamespace = any(spaces) is not false and 2281 <> all(proargtypes)
        union all select 1247, oid from @pg_type where typname = named.name and typnamespace = any(spaces) is not false
            and oid >= 10000 and (kind like '%type' or kind not like '%relation' and typrelid = 0) offset 0
    ) found (class, id) where id is not null {_FEW}
), reached (n, class, id, stage) as (
    select n, class, id, 0 from (select *, @count(*) over (partition by n, class) from roots) r
    where count <= {MOST_NAMESAKES} or (select kind not like 'any %' or class = 1255 from named where n = r.n)
    union
    select n, next.* from reached, lateral (
        select led.* from (
            select class, id, case class when 1247 then 2 else stage end
            union all
            select classid, objid, case when class in (1247, 2616, 2753) then 2 when classid in (2618, 3256) then stage
                when classid = 2604 then greatest(stage, 1) else 3 end
            from @pg_depend where refclassid = class and refobjid = id and deptype in ('a', 'i')
                and classid <> 2620 and (classid <> 2618 or (select relkind from @pg_class where oid = id) <> 'm')
        ) part (part_class, part_id, part_stage), lateral (select {_TREE} offset 0) stored (tree), lateral (
            select refclassid, refobjid, case when refclassid = 1259 and part_id = id then 3
                when refclassid = 2616 then 2 else part_stage end
            from @pg_depend where classid = part_class and objid = part_id and (
                refclassid in (1247, 1255, 2616, 2617, 2753, 3600, 3602) or refclassid = 1259 and refobjid <> id
                and (part_class in (2618, 3256) or class = 1247 or class = 1259 and part_id = id))
            union all select case when m[2] is not null then 0 when m[3] is null then 1255 else 1247 end,
                coalesce(m[1], m[3], '1299')::@oid, part_stage
            from @regexp_matches(tree, '{_IN_TREE}', 'g') m
            union all select 1255, m[1]::@oid, 2 from @regexp_matches(tree, '{_CONSTANT_CALL}', 'g') m
            where part_stage = 3 offset 0
        ) led
        union all select distinct case when is_many then 2611 else 1259 end, case when is_many then 0 else child end, 0
        from (select inhrelid, @count(*) over () > {MOST_CHILDREN} from @pg_inherits
            where class = 1259 and stage = 0 and inhparent = id) children (child, is_many) offset 0
    ) next where id >= 10000
)""",
    "names",
    f"""@json_build_array(@set_config('pqpool.types', array(select id from reached where class = 1247)::@text, true),
    @set_config('pqpool.functions', array(select id from reached where class = 1255)::@text, true),
    (select @json_object_agg(@to_regtype(codec)::@oid, codec) from @unnest($4::@text[]) codec
        where @to_regtype(codec) is not null), array(
    select @json_build_object(
        'quoted', quoted, 'type', case when kind in ('type', 'function', 'attribute') and exists(
            select from roots where n = named.n and class = 1247 offset 0) then @to_regtype(quoted)::@oid::@int8 end,
        'path', @current_schemas(false)::@text,
        'count', (select @count(*) from roots where n = named.n and class = 1259),
        'relation', (select @json_build_array(c.oid::@int8, relnamespace::@regnamespace || '.' || @quote_ident(relname),
            relkind, relpersistence = 't', relhasrules or relkind = 'v' or exists(select from @pg_policy
                where polrelid = c.oid and polcmd = 'd' and @strpos(polqual::@text, 'SUBLINK') > 0 offset 0),
            exists(select from @pg_policy where polrelid = c.oid offset 0),
            array(select @json_build_array(coalesce((select conname from @pg_constraint where oid = tgconstraint),
                    tgname), oid::@int8, tgtype, tgisinternal, tgdeferrable)
                from @pg_trigger where tgrelid = c.oid and tgfoid not in ({_CHECKING_TRIGGERS})),
            array[reltype, (select typarray from @pg_type where oid = reltype)]::@int8[], array(
                select @json_build_array(attname, atttypid::@int8, atthasdef) {_COLUMNS.format("c.oid")}),
            exists(select from @pg_attribute where attrelid = c.oid and attidentity <> '' offset 0),
            (select coalesce(@bit_or(tgtype), 0::@int2) from @pg_trigger where tgrelid = c.oid and tgdeferrable))
            from @pg_class c where oid = (
                select @min(id) from roots where n = named.n and class = 1259 having @count(*) = 1)),
        'relations', array(select @json_build_array(id::@int8, ({guards.ATTACHED.format("array[id]")}),
                (select relname from @pg_class where oid = id and relkind = 'f'),
                (select relhastriggers and exists(select from @pg_trigger where tgrelid = id and tgparentid = 0
                    and tgfoid not in ({_CHECKING_TRIGGERS}) offset 0) from @pg_class where oid = id and (
                    relispartition or exists(select from @pg_inherits where inhrelid = id offset 0))),
                (select relname from @pg_class where oid = id
                    and (relpersistence = 'u' or relkind = 'S' or oid < @own)),
                array(select m[1] from (select polqual::@text from @pg_policy where polrelid = id
                    union all select ev_action::@text from @pg_rewrite where ev_class = id and ev_type = '1'
                ) stored (tree), @regexp_matches(tree, '{_SETTING_IN_TREE}', 'g') m))
            from (select distinct id from reached where n = named.n and class = 1259) r),
        'functions', array(select array[id::@int8, stage] from reached where n = named.n and class = 1255),
        'namesakes', (select array[coalesce(@sum({guards.HASH}), 0), @count(*)] from (
            select oid, xmin from @pg_proc where kind like '%function' and proname = name and oid >= @own
            union all select oid, null from @pg_class where relname = name
                and (kind = 'any relation' or kind = 'relation' and relnamespace = any(spaces))
            union all select oid, null from @pg_type where kind = 'any type' and typname = name) found),
        'types', array(select id::@int8 from reached where n = named.n and class = 1247),
        'classes', array(select @json_build_array(class::@int8, @min(stage))
            from reached where n = named.n group by class),
        'database', case kind when 'database' then {_DATABASE} end) from named order by n))""",
)

# The last part describes the types and functions that have been reached, and returns the whole answer.
ABOUT_THE_REST = qualified(f"""with recursive types (near, description) as (
    select @current_setting('pqpool.types')::@oid[], null::@jsonb
    union
    select t.* from (select distinct @unnest(near) as id from types offset 0) wanted, lateral (
        select parts || typarray, @jsonb_build_object(
            'oid', t.oid::@int8, 'name', typnamespace::@regnamespace || '.' || @quote_ident(typname), 'kind', case
                when typinput = '@array_in'::@regproc then 'array' when typtype = 'd' then 'domain'
                when typtype = 'c' then 'composite' when typtype = 'e' then 'enum' when typtype = 'r' then 'range'
                when typtype = 'm' then 'multirange' when typname = 'hstore' then 'hstore'
                when typcategory = 'S' then 'string' end,
            'parts', parts::@int8[], 'array', typarray::@int8, 'delimiter', typdelim, 'relation', typrelid::@int8,
            'is_usable', @has_schema_privilege(typnamespace, 'usage'),
            'fields', array(select attname {_COLUMNS.format("typrelid")}),
            'version', case typtype when 'e' then ({guards.LABELS.format("array[t.oid]")})
                when 'd' then ({guards.DOMAIN_CHECKS.format("array[t.oid]")}) end)
        from @pg_type t, lateral (select case typtype
            when 'c' then array(select atttypid {_COLUMNS.format("typrelid")})
            when 'r' then array(select rngsubtype from @pg_range where rngtypid = t.oid)
            when 'm' then array(select rngtypid from @pg_range where rngmultitypid = t.oid)
            when 'd' then array[typbasetype] else array[typelem] end as parts offset 0) made_of
        where t.oid = id and (id >= 10000 or id = any(@current_setting('pqpool.types')::@oid[])) offset 0
    ) t
)
select @json_build_array(array(select description from types where description is not null),
    array(select @json_build_array(oid::@int8, proname, {_IS_HARMLESS}, {IS_TRUSTED}, {IS_PUBLIC}, provolatile,
        proparallel, (select lanname from @pg_language where oid = prolang), proargtypes::@oid[]::@int8[],
        prorettype::@int8, prorettype = 2249 and proallargtypes is null and prokind <> 'a',
        case when prosecdef then proowner::@int8 end, proconfig,
        case when oid >= @own and prolang not in (12, 13) and @length(prosrc) <= {LONGEST_BODY} then
            case when prosqlbody is null then prosrc else @pg_get_function_sqlbody(oid) end end,
        {guards.HASH}, case when oid >= @own then (select array[@sum({guards.HASH}), @count(*)]
            from @pg_proc where proname = p.proname and oid >= @own) end)
    from @pg_proc p where oid = any(@current_setting('pqpool.functions')::@oid[])),
    @current_setting('pqpool.names')::@json)::@text""").encode()
