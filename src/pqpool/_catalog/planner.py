"""Asks the planner about a statement, and judges whether its generic plan is safe to keep.

The server plans a prepared statement for its values five times, and may then keep one *generic* plan for all values. A
statement without parameters keeps its first plan, which was made for that run's settings. On skewed data such a plan
can be hundreds of times slower than the plan for the real values.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator, Mapping
from itertools import groupby, pairwise
from typing import Any, NamedTuple

from pqpool._quoting import qualified
from pqpool._sql.sql import tokens_of

SMALL_TABLE_BYTES = 128 * 1024  # reading all of such a table costs about as much as planning a statement
MUCH_COSTLIER = 3  # so many times the generic plan's estimate shows values that it was not made for
LEAST_COST = 100  # in the planner's units; two plans that are both cheaper than this differ too little to matter

# A DO block takes no parameters, so the statements in front pass it what it needs in local settings. This one takes the
# statement: whether to compare, the name that it is kept under, its parameters' types, and its text. The caller's
# statement_timeout is not meant for the asking.
BEFORE_PLANNER = qualified("""select @set_config('pqpool.asked', $1, true),
    @set_config('pqpool.values', '', true), @set_config('pqpool.settings', '', true),
    @set_config('pqpool.timeout', @current_setting('statement_timeout'), true),
    @set_config('statement_timeout', '0', true)""").encode()
# Passes on its parameters as a list of literals. It takes the setting's name, and a QUOTED for each parameter.
PASS_ON = qualified("select @set_config('pqpool.%s', @array_to_string(array[%s], ','), true) is null").encode()
QUOTED = qualified("@format('%%L', $%d%s)").encode()

_JSON_STRING = '("(?:[^"\\\\\\\\]|\\\\\\\\.)*")'
_TABLES = f"""select @json_agg(@json_build_array(nspname, relname, @pg_relation_size(c.oid), array(
        select @json_build_array((select relname from @pg_class where oid = indexrelid),
            case when indisunique then indnkeyatts end, @pg_get_expr(indpred, indrelid))
        from @pg_index where indrelid = c.oid and (indisunique or indpred is not null))))
    from (select distinct (m[1]::@json #>> '{{}}')::@name, (m[2]::@json #>> '{{}}')::@name from @regexp_matches(
        @current_setting('pqpool.asked'), E'"Relation Name": {_JSON_STRING},[^"]*"Schema": {_JSON_STRING}', 'g') m
    ) scanned (name, schema), lateral (select oid, nspname from @pg_namespace where nspname = schema offset 0) n,
    lateral (select oid, relname from @pg_class where relname = name and relnamespace = n.oid offset 0) c"""
AFTER_PLANNER = qualified(f"""select @json_build_array(@current_setting('pqpool.asked')::@json, ({_TABLES})),
    @set_config('pqpool.asked', '', true), @set_config('pqpool.values', '', true),
    @set_config('pqpool.settings', '', true),
    @set_config('statement_timeout', @current_setting('pqpool.timeout'), true)""").encode()
# The inner block always ends in an error, which undoes its settings and frees its locks. It waits for no lock: a
# generic plan locks every partition, and the caller's statement may need only one.
ASK_PLANNER = qualified("""do $pqpool$ declare
    asked @text[] := @regexp_match(@current_setting('pqpool.asked'), '^([01]) ([^ ]*) ([^ ]*) (.*)$');
    given @text := @current_setting('pqpool.values');
    explaining @text := 'explain (format json, verbose) execute %I' || case given when '' then '' else '(%s)' end;
    pairs @text[]; kept @text; generic @text; custom @text; answer @text; is_prepared @bool;
begin
    begin
        if @current_setting('pqpool.settings') <> '' then
            execute @format('select array[%s]', @current_setting('pqpool.settings')) into pairs;
            for i in 1 .. @cardinality(pairs) by 2 loop perform @set_config(pairs[i], pairs[i + 1], true); end loop;
        end if;
        set local lock_timeout = 1; set local client_min_messages = error; set local jit = off;
        set local plan_cache_mode = force_generic_plan;
        if asked[2] = '?' then
            asked[2] := (select name from @pg_prepared_statements where statement = asked[4] limit 1);
        end if;
        if asked[2] <> '' then execute @format(explaining, asked[2], given) into kept; end if;
        execute @format('prepare pqpool_plan %s as %s', case when asked[3] <> '' then
            '(' || @array_to_string(@string_to_array(asked[3], ',')::@oid[]::@regtype[], ',') || ')' end, asked[4]);
        is_prepared := true;
        execute @format(explaining, 'pqpool_plan', given) into generic;
        if asked[1] = '1' then
            set local plan_cache_mode = force_custom_plan;
            execute @format(explaining, 'pqpool_plan', given) into custom;
        end if;
        deallocate pqpool_plan; is_prepared := false;
        answer := @json_build_array(generic::@json, custom::@json, kept::@json);
        raise exception using message = '';
    exception when others or query_canceled then
        if is_prepared then deallocate pqpool_plan; end if;
        if sqlstate = '57014' then raise; end if;
    end;
    answer := @set_config('pqpool.asked', coalesce(answer, 'null'), true);
end $pqpool$""").encode()

Node = Mapping[str, Any]


class Finding(NamedTuple):
    reason: str | None  # why the statement must be planned each time
    is_proven: bool  # real values have shown that, so it is not asked again
    is_fixed: bool  # it only looks up unique keys, so no value can change its plan
    follows_setting: bool  # a setting's value decides how it reads a table
    is_outgrown: bool  # a table has grown since the kept plan was made, and a new one would be better


class _Table(NamedTuple):
    is_small: bool
    unique_keys: dict[str, int]  # for each unique index, its number of columns
    in_predicates: set[str]  # the tokens in the predicates of its partial indexes


class _Scan:
    def __init__(self, node: Node, tables: Mapping[tuple[str, str], _Table], readers: Collection[str]) -> None:
        self.key = node["Schema"], node["Relation Name"]
        self.table = tables.get(self.key) or _Table(False, {}, set())
        self.indexes = tuple(sorted(it["Index Name"] for it in _index_nodes(node) if "Index Name" in it))
        keys = _conditions(node.get("Index Cond") or node.get("Recheck Cond") or node.get("TID Cond") or "")
        filters = _conditions(node.get("Filter", ""))
        equalities = [it for it in keys if "=" in it]
        single = [it for it in equalities if "ANY" not in it and "OR" not in it]
        self.is_unique = len(self.indexes) == 1 and 0 < self.table.unique_keys.get(self.indexes[0], 0) <= len(single)
        self.has_equality = bool(equalities)
        self.follows_setting = any(_has_setting(it, readers) for it in keys)
        self.filters_by_value = [it for it in filters if _has_parameter(it) or _has_setting(it, readers)]
        self.by_value = self.filters_by_value + [it for it in keys if _has_parameter(it) or _has_setting(it, readers)]

    def danger(self) -> str | None:
        if self.table.is_small or self.is_unique:
            return None
        for column in _columns(self.by_value):
            if column in self.table.in_predicates:
                return f"a generic plan could not use the partial index on {self.key[1]}.{column}"
        if self.filters_by_value and not self.has_equality:
            columns = ", ".join(dict.fromkeys(_columns(self.filters_by_value)))
            return f"its generic plan filters {self.key[1]} by the value for {columns}, with no index that narrows it"
        return None


def judge(answer: str, readers: Collection[str]) -> Finding | None:
    """None if the planner could not be asked. `readers` has the names of the functions that may read a setting."""
    plans, described = json.loads(answer)
    if plans is None:
        return None
    tables = {
        (schema, name): _Table(
            size <= SMALL_TABLE_BYTES,
            {index: columns for index, columns, _ in indexes if columns},
            {token for _, _, predicate in indexes for token in tokens_of(predicate or "")},
        )
        for schema, name, size, indexes in described or ()
    }
    generic, custom, kept = (plan and _Plan(plan[0]["Plan"], tables, readers) for plan in plans)
    follows_setting = any(it.follows_setting and not (it.is_unique or it.table.is_small) for it in generic.scans)
    is_outgrown = bool(kept and generic.differs_from(kept))
    is_by_setting = any(_has_setting(condition, readers) for scan in generic.scans for condition in scan.by_value)
    if (custom and custom.differs_from(generic)) or (is_outgrown and is_by_setting):
        reason = "a slow run has shown that some of its values need another plan than the one that was kept"
        return Finding(reason, True, False, follows_setting, False)
    is_fixed = all(scan.is_unique for scan in generic.scans) and not generic.is_pruned
    danger = next(filter(None, map(_Scan.danger, generic.scans)), None)
    return Finding(danger, False, is_fixed, follows_setting, is_outgrown)


class _Plan:
    def __init__(self, root: Node, tables: Mapping[tuple[str, str], _Table], readers: Collection[str]) -> None:
        nodes = list(_nodes(root))
        self.cost = max(node["Total Cost"] for node in nodes)  # the root's counts on a LIMIT to end the work early
        self.steps = [(node["Node Type"], node.get("Index Name")) for node in nodes]
        self.is_pruned = any(node.get("Subplans Removed") for node in nodes)
        reading = [node for node in nodes if "Relation Name" in node and node["Node Type"] != "ModifyTable"]
        self.scans = [_Scan(node, tables, readers) for node in reading]
        self.ways: dict[tuple[str, str], set[tuple[str, ...]]] = {}  # of reading each table that is not small
        for scan in self.scans:
            if not scan.table.is_small:
                self.ways.setdefault(scan.key, set()).add(scan.indexes)

    def differs_from(self, other: _Plan) -> bool:
        """Whether it reads a large table by other indexes; or has other steps, and expects much more work."""
        if any(other.ways.get(table, ways) != ways for table, ways in self.ways.items()):
            return True
        return self.steps != other.steps and self.cost > max(MUCH_COSTLIER * other.cost, LEAST_COST)


def _nodes(node: Node) -> Iterator[Node]:
    yield node
    for child in node.get("Plans", ()):
        yield from _nodes(child)


def _index_nodes(scan: Node) -> Iterator[Node]:
    """The scan, and the bitmap scans beneath it."""
    yield scan
    for child in scan.get("Plans", ()):
        if child["Parent Relationship"] in ("Outer", "Member"):
            yield from _index_nodes(child)


def _conditions(expression: str) -> list[list[str]]:
    """The tokens of each part between ANDs."""
    return [list(tokens) for is_and, tokens in groupby(tokens_of(expression), "AND".__eq__) if not is_and]


def _has_parameter(condition: list[str]) -> bool:
    return any(token[0] == "$" and token != "$0" for token in condition)  # $0 is a subquery's value


def _has_setting(condition: list[str], readers: Collection[str]) -> bool:
    return any(token.strip('"') in readers for token in condition)


def _columns(conditions: list[list[str]]) -> Iterator[str]:
    return (name for tokens in conditions for dot, name in pairwise(tokens) if dot == ".")
