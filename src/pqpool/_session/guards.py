"""The statements that go in front of a prepared one, and fail once a parse would no longer mean the same."""

from __future__ import annotations

import hashlib
import re
import struct
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from pqpool._quoting import qualified, quote_literal
from pqpool._session import immutables, inertness, keeping, snapshots
from pqpool._sql import Mentions, Use

LOCKABLE = "rpvmf"  # the kinds of relation that a query can read
CHANGED = "pqpool: what this statement relied on has changed, so it is parsed again"
KEEPS_SNAPSHOT = "pqpool: this transaction keeps its snapshot, so the statement is sent again with a guard for that"
OVERLOADS = qualified("""select coalesce(@sum(@hashtext(@concat(oid, xmin))), 0)
    from @pg_proc where proname = any({}) and oid >= @own""")
FIELDS = qualified("""select coalesce(@sum(@hashtext(@concat_ws(' ', attrelid, attnum, attname, atttypid))), 0)
    from @pg_attribute where attrelid = any({}) and attnum > 0""")
CHECKS = qualified("select coalesce(@sum(@hashoid(oid)), 0) from @pg_constraint where contypid = any({})")
# The server does not notice a change to any cast, and no statement shows which ones its parse weighed.
CASTS = qualified("array(select oid from @pg_cast where oid >= @own order by oid)")
_OWN_CASTS = qualified("select from @pg_cast where oid >= @own")
_NO_CASTS = f"not exists({_OWN_CASTS})"
OPERATORS = qualified("""select coalesce(@sum(@hashtext(@concat(oid, xmin, @pg_operator_is_visible(oid)))), 0)
    from @pg_operator where oprname = any({}) and oid >= @own""")
# A literal becomes an OID at the parse, and the planner evaluates what is constant under the mapping of its day.
TEXT_SEARCH = qualified("""select coalesce(@sum(@hashtext(version)), 0) from (
    select @concat(oid, xmin, @pg_ts_config_is_visible(oid), (
        select @sum(@hashtext(@concat(maptokentype, xmin))) from @pg_ts_config_map where mapcfg = c.oid))
    from @pg_ts_config c where cfgname = any({0}) union all
    select @concat(oid, xmin, @pg_ts_dict_is_visible(oid)) from @pg_ts_dict where dictname = any({0})
) made (version)""")
# A parameter's cast to one of these is built in, and cannot be replaced.
HAVE_FIXED_CASTS = re.compile(
    "bool(ean)?|bytea|(small|big)?int[248]?|integer|real|float[48]?|numeric|decimal|date|timestamp(tz)?|uuid|jsonb?"
).fullmatch


class Guards(NamedTuple):
    """Any may be None. `columns` is only ever parsed or described, with `column_types` as its parameters' types."""

    columns: bytes | None = None
    column_types: bytes = b""
    names: bytes | None = None
    proving: bytes | None = None  # takes the place of `names`, and checks more after each new analysis
    snapshot: bytes | None = None  # fails if the transaction's snapshot hides something from the others
    can_be_kept: bool = True  # if not, the statement is parsed afresh, and the guards are for its parameters' types
    # Only for an inert statement
    proof: bytes | None = None  # fails once there is a hazard
    inert: bytes | None = None  # takes the place of `names`, and runs the proof when that is due

    def digest(self) -> bytes:
        """The same in every process that finds the catalog in the same state."""
        return hashlib.sha256(repr(self).encode()).hexdigest()[:12].encode()

    def salted(self, salt: bytes) -> Guards:
        prepared = self.columns, self.names, self.proving, self.snapshot, self.inert
        columns, names, proving, snapshot, inert = (sql and sql + salt for sql in prepared)
        return self._replace(columns=columns, names=names, proving=proving, snapshot=snapshot, inert=inert)


def guards_for(found: Mapping[str, Any], mentions: Mentions) -> Guards:
    """`found` is the catalog's answer."""
    checks = _name_checks(found, mentions)
    # The server analyses a statement again when any operator changes, but keeps the types that it first inferred.
    same_operators = f"({OPERATORS.format(_array(inertness.operators_in(mentions), 'name'))}) = {found['operators']}"
    if functions := found["reached_functions"]:
        checks.append(f"({keeping.FUNCTIONS.format(_array(functions, 'oid'))}) = {found['function_versions']}")
    after_analysis = [same_operators] if checks and inertness.has_operators(mentions) else []
    if reached := found["reached_relations"]:
        rewrites = keeping.REWRITES.format(_array(reached, "oid"), _array(found["filled_relations"], "oid"))
        after_analysis.append(f"({rewrites}) = {found['rewrites']}")
        named = {oid for _, _, oid, *_ in found["relations"]}
        checks += [f"pg_catalog.oideq('{oid}', '{oid}')" for oid in reached if oid not in named]  # to depend on them
    proving = _proving_when_analysed([_CATCHES_UP, *checks], _proof(after_analysis)) if after_analysis else None
    names = None if proving else _failing_unless(checks and [_CATCHES_UP, *checks])
    snapshot = _snapshot_guard(found, mentions) if checks else None
    guards = Guards(*_column_guard(found["relations"]), names, proving, snapshot, found["can_be_kept"])
    if found.get("has_hazard", True) or not guards.can_be_kept:
        return guards
    proof = _proof([same_operators, f"not {_hazard(found, mentions)}"])
    checks += _late_binding_checks(found)
    return guards._replace(proof=proof.encode(), inert=_proving_when_analysed(checks, proof) if checks else None)


def _array(values: Iterable[object], kind: str) -> str:
    return f"array[{','.join(quote_literal(str(value)) for value in values)}]::pg_catalog.{kind}[]"


def _if_all(checks: Sequence[str], then: str) -> str:
    """A condition that raises an error unless all the checks hold."""
    return f"(case when {' and '.join(checks)} then {then} else '{CHANGED}' end)::pg_catalog.bool"


def _failing_unless(checks: Sequence[str]) -> bytes | None:
    if _NO_CASTS in checks:  # a scan starts faster than a subquery
        at_any_row = _if_all(["oid = 0"], "'f'")
        others = _if_all([check for check in checks if check != _NO_CASTS], "'t'")
        return f"{_OWN_CASTS} and {at_any_row} and {others}".encode()
    return ("select where " + _if_all(checks, "'f'")).encode() if checks else None


# It reads all of the database's own functions, so it is not for every run.
WATCH = _failing_unless([f"({immutables.search_unless('$1')}) is null"])
# Within a transaction the server takes in others' changes only when it takes a new lock, as this does.
_CATCHES_UP = "pg_catalog.pg_relation_is_updatable(2601, false) is not null"
CATCH_UP = f"select where not {_CATCHES_UP}".encode()
# Like the snapshot's guard, it answers 1 where each statement has a snapshot of its own.
ISOLATION_GUARD = (
    f"select (case when {snapshots.READS_COMMITTED} then '1' else '{KEEPS_SNAPSHOT}' end)::pg_catalog.int4".encode()
)


def _snapshot_guard(found: Mapping[str, Any], mentions: Mentions) -> bytes:
    """It covers each table of the catalog that the other guards scan."""
    checks = [snapshots.CASTS.shows_all()]
    if inertness.has_operators(mentions):
        checks.append(snapshots.OPERATORS.shows_all())
    if functions := [name for name, _, oid, is_own in found["functions"] if oid is None or is_own]:
        checks.append(snapshots.FUNCTIONS.shows_all(_array(functions, "name")))
    if composites := _composites(found):
        checks.append(snapshots.FIELDS.shows_all(_array(composites, "oid")))
    if domains := [entry["oid"] for entry in found["types"] if entry["kind"] == "domain"]:
        checks.append(snapshots.CHECKS.shows_all(_array(domains, "oid")))
    if found["search_names"]:
        scans = snapshots.CONFIGURATIONS, snapshots.DICTIONARIES, snapshots.MAPPINGS
        checks += [scan.shows_all(_array(found["search_names"], "name")) for scan in scans]
    otherwise = _if_all(checks, "'f'")
    return f"select 1 where case when {snapshots.READS_COMMITTED} then true else {otherwise} end".encode()


def _composites(found: Mapping[str, Any]) -> list[int]:
    return [entry["relation"] for entry in found["types"] if entry["relation"]]


def _late_binding_checks(found: Mapping[str, Any]) -> list[str]:
    """Of code that is looked up as the statement runs, and so can change with no new analysis."""
    checks = []
    types = _array([entry["oid"] for entry in found["types"]], "oid")
    if any(entry["kind"] == "domain" for entry in found["types"]):
        checks.append(f"({CHECKS.format(types)}) = {found['checks']}")
    if of_extensions := [name for name, _, oid, is_own in found["functions"] if is_own and oid is not None]:
        checks.append(f"({OVERLOADS.format(_array(of_extensions, 'name'))}) = {found['extensions']}")
    return checks


def _hazard(found: Mapping[str, Any], mentions: Mentions) -> str:
    arrays = {
        "relations": ([oid for uses, _, oid, *_ in found["relations"] if oid and uses & Use.RELATION], "oid"),
        "types": ([entry["oid"] for entry in found["types"]], "oid"),
        "functions": (inertness.functions_in(mentions), "name"),
        "schemas": (inertness.schemas_in(mentions) or ["pg_catalog"], "name"),
        "operators": (inertness.operators_in(mentions), "name"),
    }
    return inertness.hazard({name: _array(values, kind) for name, (values, kind) in arrays.items() if values})


def _proof(checks: Sequence[str]) -> str:
    """Its two columns are those that ts_rewrite wants."""
    return "select q, q from cast(null as pg_catalog.tsquery) q where " + _if_all(checks, "'f'")


def _proving_when_analysed(checks: Sequence[str], proof: str) -> bytes:
    """A proof can take a millisecond. But it can only cease to hold by a change to a table or an operator, and then
    the server analyses this statement again: the OIDs in its checks make it depend on the tables. Analysis evaluates
    'now', which so stamps each one. The parameter lists the stamps under which the proof is known to hold. Under any
    other the proof is run, and the answer is the stamp, or 1 while the transaction of the analysis lasts.

    ts_rewrite is there as a function that runs SQL: a subquery would cost its start-up at every run.
    """
    analysed = "'now'::pg_catalog.timestamptz"
    stamp = f"pg_catalog.int48pl(pg_catalog.hash_array(array[{analysed}]), {3 * 2**31})"  # always of ten digits
    answer = f"case when {analysed} < pg_catalog.now() then {stamp} else 1 end"
    is_known = f"pg_catalog.strpos($1::pg_catalog.text, {stamp}::pg_catalog.text)::pg_catalog.bool"
    condition = _if_all(checks, f"case when {is_known} then 'f' else 't' end")
    return f"select {answer}, pg_catalog.ts_rewrite('a', {quote_literal(proof)}) where {condition}".encode()


def _column_guard(relations: Sequence[Any]) -> tuple[bytes | None, bytes]:
    """Analysing this fails unless each relation has just the columns that it had, in that order and of those types."""
    oids: dict[int, int] = {}
    locks, queries = [], []
    for uses, relation, _, kind, can_lock, columns in relations:
        if not uses & Use.RELATION or kind is None or kind not in LOCKABLE:
            continue
        if can_lock:  # a write's own lock comes first, since raising a lock could deadlock a migration
            locks.append(f"delete from {relation} where false")
        checks = ["true"]
        for column, oid, shape in columns:
            if shape is not None:  # arrays compare only with those of the very same type
                form = "{}" if shape == "array" else "pg_catalog.array_fill({}, null)"
                known = form.format(f"${oids.setdefault(oid, len(oids) + 1)}")
                checks += [f"pg_catalog.array_eq({form.format(f'{alias}.{column}')}, {known})" for alias in "np"]
        # Through n a column is found by its name, and through p by its position.
        names = f"({','.join(column for column, _, _ in columns)})" if columns else ""
        source, nulls = f"{relation} n, {relation} p{names}", ",".join(["null"] * len(columns))
        queries.append(f"select n.* from {source} where {' and '.join(checks)} union all select {nulls}")
    parts = ", ".join(f'"pqpool {number}" as ({sql})' for number, sql in enumerate(locks + queries))
    return f"with {parts} select".encode() if parts else None, struct.pack(f"{len(oids)}I", *oids)


def _name_checks(found: Mapping[str, Any], mentions: Mentions) -> list[str]:
    def resolves(function: str, name: str, oid: int | None) -> str:
        call = f"pg_catalog.{function}({quote_literal(name)})"
        return f"{call} is null" if oid is None else f"pg_catalog.oideq({call}, '{oid}')"

    def is_relation(name: str, oid: int | None) -> str:
        if oid is None or "." in name:
            return resolves("to_regclass", name, oid)
        # The first half is evaluated only by an analysis, which a rename or a drop brings about.
        same = f"pg_catalog.oideq({quote_literal(name)}::pg_catalog.regclass, '{oid}')"
        return f"{same} and pg_catalog.pg_table_is_visible('{oid}')"

    checks = [is_relation(name, oid) for _, name, oid, *_ in found["relations"]]
    checks += [resolves("to_regtype", name, oid) for name, oid in found["named_types"]]
    checks += [resolves("to_regcollation", name, oid) for name, oid in found["collations"]]
    checks += [resolves("to_regproc", name, oid) for _, name, oid, _ in found["functions"] if oid is not None]
    if overloaded := [(name, is_own) for name, _, oid, is_own in found["functions"] if oid is None]:
        names = _array([name for name, _ in overloaded], "name")
        checks.append(f"({OVERLOADS.format(names)}) = {found['overloads']}")
        if any(is_own for _, is_own in overloaded):
            checks.append(f"pg_catalog.current_schemas(false)::pg_catalog.text = {quote_literal(found['path'])}")
    if composites := _composites(found):
        checks.append(f"({FIELDS.format(_array(composites, 'oid'))}) = {found['fields']}")
    checks += [
        f"pg_catalog.hashenum({quote_literal(label)}::pg_catalog.text::{entry['name']}) = {hashed}"
        for entry in found["types"]
        for label, hashed in entry["labels"]
    ]
    if found["search_names"]:
        checks.append(f"({TEXT_SEARCH.format(_array(found['search_names'], 'name'))}) = {found['text_search']}")
    words = [name for _, name in mentions.names if name != "select"]
    if checks or found["casts"] or mentions.operators or len(words) > 1 or not all(map(HAVE_FIXED_CASTS, words)):
        checks.append(f"pg_catalog.array_eq({CASTS}, {_array(found['casts'], 'oid')})" if found["casts"] else _NO_CASTS)
    checks += [f"pg_catalog.current_setting('{name}') = {quote_literal(value)}" for name, value in found["settings"]]
    return checks
