"""What the catalog is asked about a statement's names and a result's types.

Names are looked up by an index, so the cost does not grow with the tables and types.
Any role may ask, on a standby too.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pqpool._exceptions import ProgrammingError
from pqpool._options import ConnectOptions
from pqpool._quoting import qualified, quote_literal
from pqpool._session import immutables, inertness, keeping
from pqpool._session.guards import CASTS, CHECKS, FIELDS, OPERATORS, OVERLOADS, TEXT_SEARCH, Guards, guards_for
from pqpool._sql import Mentions, Use
from pqpool._types.types import Types

NOTHING = Mentions({}, "", set(), False)
JSON_TYPES = ((114, 199), (3802, 3807))
CAN_DELETE = 16  # among the bits of pg_relation_is_updatable
# The settings that shape a parse, each with what must be in the statement's literals for it to matter.
SETTINGS = {
    **dict.fromkeys(("TimeZone", "DateStyle", "IntervalStyle", "timezone_abbreviations", "lc_monetary"), r"\d"),
    "array_nulls": "(?i)null",
    "standard_conforming_strings": r"\\",
    "xmloption": "<",
}


# "offset 0" keeps each look-up a probe of an index. "x + 0 = x" has the planner expect one row, which keeps its
# estimate of the cost far below that at which it would spend a second on JIT.
_QUESTION = qualified(f"""with recursive
named as materialized (
    select * from (
        select n, uses, schema, name::@name, @concat_ws('.', @quote_ident(schema), @quote_ident(name)) as quoted,
            case schema when 'pg_temp' then @pg_my_temp_schema() else @to_regnamespace(@quote_ident(schema))::@oid end
        from rows from (@unnest($1::@text[]), @unnest($2::@text[]), @unnest($3::@int4[]))
            with ordinality given (schema, name, uses, n)
    ) found (n, uses, schema, name, quoted, namespace)
    where n + 0 = n and (namespace is null or @has_schema_privilege(namespace, 'usage'))
), relations as materialized (
    select n, uses, quoted, @to_regclass(quoted)::@oid as id
    from named where uses & {Use.RELATION | Use.IN_LITERAL:d} <> 0
), columns as materialized (
    select id, a.* from relations, lateral (
        select attnum, attname, atttypid from @pg_attribute
        where attrelid = id and attnum > 0 and not attisdropped offset 0
    ) a where uses & {Use.RELATION:d} <> 0
), functions as materialized (
    select name, quoted, namespace, @to_regproc(quoted)::@oid as id, array(
        select @unnest(coalesce(proallargtypes, proargtypes::@oid[]) || prorettype)
        from @pg_proc where proname = name and oid >= @own
    ) as types, uses & {Use.CALLED:d} <> 0 as is_called
    from named where uses & {Use.CALLED | Use.MAYBE_CALLED:d} <> 0
), called as materialized (
    select * from functions where is_called or types <> '{{}}'
), named_types as materialized (
    select quoted, t.oid as id from named, lateral (
        select oid from @pg_type where typname = name and oid >= 10000
            and case when schema is null then @pg_type_is_visible(oid) else typnamespace = namespace end
            and (uses & {Use.TYPE:d} <> 0 or typrelid = 0 and typtype <> 'e') offset 0
    ) t where uses & {Use.TYPE | Use.MAYBE_CALLED:d} <> 0
), {keeping.REACHED}, texts (text) as materialized (
    select @lower(@concat($5::@text, (select @string_agg((
        select prosrc from @pg_proc where oid = id and prolang = 14), ' ') from reached where class = 1255)))
), configurations as materialized (
    select oid, cfgname from @pg_ts_config
    where @strpos((table texts), @lower(cfgname)) > 0 or oid = any(array(select id from reached where class = 3602))
), search_names (name) as materialized (
    select cfgname from configurations union
    select dictname from @pg_ts_dict where @strpos((table texts), @lower(dictname)) > 0
        or oid = any(array(select mapdict from @pg_ts_config_map where mapcfg = any(array(
            select oid from configurations))))
), types (id, name, kind, parts, delimiter, relation, near) as (
    select 0::@oid, null::@text, null::@text, null::@oid[], null::@text, 0::@oid, array(
        select atttypid from columns union select @unnest(types) from called union select id from named_types
    ) || $4::@oid[]
    union
    select t.* from (select distinct @unnest(near) as wanted from types offset 0) w, lateral (
        select *, parts || array_type from (
            select oid, (typnamespace::@regnamespace || '.' || @quote_ident(typname)) collate "default", case
                when typinput = '@array_in'::@regproc then 'array' when typtype = 'd' then 'domain'
                when typtype = 'c' then 'composite' when typtype = 'e' then 'enum' when typtype = 'r' then 'range'
                when typtype = 'm' then 'multirange' when typname = 'hstore' then 'hstore'
                when typcategory = 'S' then 'string' end,
            case typtype
                when 'c' then array(
                    select atttypid from @pg_attribute
                    where attrelid = typrelid and attnum > 0 and not attisdropped order by attnum)
                when 'r' then array(select rngsubtype from @pg_range where rngtypid = pg_type.oid)
                when 'm' then array(select rngtypid from @pg_range where rngmultitypid = pg_type.oid)
                when 'd' then array[typbasetype] else array[typelem] end as parts,
            typdelim::@text, typrelid, typarray as array_type
            from @pg_type where oid = wanted and (oid >= 10000 or oid = any($4)) offset 0
        ) found
    ) with_array (id, name, kind, parts, delimiter, relation, array_type, near),
    lateral (select id, name, kind, parts, delimiter, relation, near) t where wanted::@int8 + 0 = wanted::@int8
)
select @json_build_object(
    {keeping.ANSWER},
    'relations', array(select @json_build_array(uses, quoted, id::@int8, (select relkind from @pg_class where oid = id),
        uses & {Use.WRITTEN:d} <> 0 and not exists (select from @pg_rewrite where ev_class = id and ev_type = '4')
            and (select case relkind when 'v' then @pg_relation_is_updatable(id, true) & {CAN_DELETE} <> 0 else true end
                from @pg_class where oid = id),
        array(select @json_build_array(@quote_ident(attname), atttypid::@int8,
            (select case when typcategory = 'A' and typtype = 'b' then 'array' when typarray <> 0 then 'scalar' end
            from @pg_type where oid = atttypid)) from columns where columns.id = relations.id order by attnum)
        ) from relations order by n),
    'functions', array(select @json_build_array(name, quoted, id::@int8, types <> '{{}}') from called),
    'overloads', ({OVERLOADS.format("array(select name from called where id is null)")}),
    'casts', {CASTS}::@int8[],
    'operators', ({OPERATORS.format("$8::@text[]::@name[]")}),
    'collations', array(select @json_build_array(quoted, @to_regcollation(quoted)::@oid::@int8) from named
        where uses & {Use.COLLATION:d} <> 0),
    'search_names', array(select name from search_names order by 1),
    'text_search', ({TEXT_SEARCH.format("array(select name from search_names)")}),
    'digest', ({immutables.DIGEST}), 'false_immutable', {immutables.search_unless("$9")},
    'path', @current_schemas(false)::@text,
    'named_types', array(select @json_build_array(quoted, id::@int8) from named_types),
    'types', array(select @json_build_object(
        'oid', id::@int8, 'name', name, 'kind', kind, 'parts', parts::@int8[], 'delimiter', delimiter,
        'relation', relation::@int8, 'codec', (select codec from @unnest($7::@text[]) codec
            where @to_regtype(codec) = id limit 1),
        'fields', array(select attname from @pg_attribute
            where attrelid = relation and attnum > 0 and not attisdropped order by attnum),
        'labels', array(select @json_build_array(enumlabel, @hashoid(oid)) from @pg_enum
            where enumtypid = id and $5::@text <> '' and @strpos($5, enumlabel) > 0)
        ) from types where id <> 0),
    'fields', ({FIELDS.format("array(select relation from types where relation <> 0)")}),
    'settings', array(select @json_build_array(name, @current_setting(name)) from @unnest($6::@text[]) name)""")
_REACHED = {
    "relations": f"array(select id from relations where uses & {Use.RELATION:d} <> 0)",
    "types": "array(select id from types where id <> 0)",
    "functions": "$10::pg_catalog.text[]::pg_catalog.name[]",
    "schemas": "$11::pg_catalog.text[]::pg_catalog.name[]",
    "operators": "$8::pg_catalog.text[]::pg_catalog.name[]",
}
_ABOUT_CODE = f"""'has_hazard', {inertness.hazard(_REACHED)},
    'checks', ({CHECKS.format(_REACHED["types"])}),
    'extensions', ({OVERLOADS.format("array(select name from called where id is not null)")})"""
QUESTION, QUESTION_WITH_PROOF = f"{_QUESTION})".encode(), f"{_QUESTION}, {_ABOUT_CODE})".encode()
QUESTION_TYPES = (1009, 1009, 1007, 1028, 25, 1009, 1009, 1009, 25, 1009, 1009)


class Catalog:
    def __init__(self, options: ConnectOptions) -> None:
        self._codecs = options.codecs
        self.has_codecs = bool(options.codecs)
        self._json_loads = options.json_loads
        names = ", ".join(map(quote_literal, options.codecs))
        self.codecs_sql = (
            "select name, t.oid, t.typarray,"
            " case t.typtype when 'd' then pg_catalog.format_type(t.typbasetype, null) end"
            f" from pg_catalog.unnest(array[{names}]::pg_catalog.text[]) name"
            " join pg_catalog.pg_type t on t.oid = pg_catalog.to_regtype(name)"
        )

    def first_types(self, rows: Sequence[Sequence[Any]]) -> Types:
        """The built-in ones and those with a codec. `rows` answer `codecs_sql`."""
        if missing := self._codecs.keys() - {row[0] for row in rows}:
            raise ProgrammingError(f"codecs names the type {min(missing)!r}, which this database does not have")
        for name, _, _, base in rows:
            if base is not None:
                raise ProgrammingError(
                    f"codecs names the domain {name!r}, but the server reports its columns as {base};"
                    " give that type a codec, or convert the values with into="
                )
        functions = [(*oids, self._json_loads) for oids in JSON_TYPES] if self._json_loads else []
        return Types().reading(functions + [(oid, array, self._codecs[name].decode) for name, oid, array, _ in rows])

    def question(self, mentions: Mentions, oids: Iterable[int], digest: str = "") -> tuple[bytes, tuple[Any, ...]]:
        """The SQL and its parameters. `digest` is of the functions, when they were last searched."""
        settings = [name for name, sign in SETTINGS.items() if re.search(sign, mentions.literals)]
        settings += ["transform_null_equals"] * ((None, "null") in mentions.names)
        filled = keeping.FILLED if {(None, "insert"), (None, "default")} & mentions.names.keys() else 0
        names = {name: uses | (filled if uses & Use.WRITTEN else 0) for name, uses in mentions.names.items() if uses}
        params = (
            [schema for schema, _ in names],
            [name for _, name in names],
            list(names.values()),
            list(oids),
            mentions.literals,
            settings,
            list(self._codecs),
            inertness.operators_in(mentions),
            digest,
        )
        if not inertness.may_be_inert(mentions):
            return QUESTION, params
        return QUESTION_WITH_PROOF, (*params, inertness.functions_in(mentions), inertness.schemas_in(mentions))

    def read(self, found: Mapping[str, Any], mentions: Mentions, types: Types) -> tuple[Types, Guards | None]:
        """`types` extended by the answer's, and the guards; None if there can be none."""
        coded = [t for t in found["types"] if t["codec"] and t["kind"] != "domain"]
        if with_codec := [(t["oid"], 0, self._codecs[t["codec"]].decode) for t in coded]:
            types = types.reading(entry for entry in with_codec if types.get(entry[0]) is None)
        # Under an old snapshot, a name can resolve to a relation that the catalog's tables do not show yet.
        if any(oid is not None and kind is None for _, _, oid, kind, *_ in found["relations"]):
            return types.extended(found["types"]), None
        return types.extended(found["types"]), guards_for(found, mentions)
