"""The guard: SQL that runs in front of a statement, and fails once the facts behind its verdict no longer hold.

A guard has two parts. Its *checks* run every time, and cover what can change without the server noticing: what a name
resolves to, functions, casts, enum labels and settings. Its *proof* covers the tables' columns, the objects attached to
the tables, and operators. The proof is slow, so it runs only after the server has analysed the guard again, which the
server does after any change that could break the proof.

Some changes need no lock, and so can commit between the guard and the statement. The *recheck* runs behind, for those.
"""

from __future__ import annotations

import hashlib
import json
import struct
from collections.abc import Iterable, Sequence

from pqpool._quoting import qualified, quote_literal

CHANGED = "pqpool: what this statement relied on has changed, so it is parsed again"
OLD_SNAPSHOT = "pqpool: a snapshot of this isolation level could hide a migration, so the statement runs on its own"
PROVEN_IN_THE_PAST = 2  # see `guard`
_IS_READ_COMMITTED = qualified("@starts_with(@current_setting('transaction_isolation'), 'read')")
_WAS_ANALYSED_EARLIER = qualified("'now'::@timestamptz < @now()")  # than in this transaction
# The settings that shape a parse, each with what must be among the statement's literals for it to matter.
LITERAL_SETTINGS = {
    **dict.fromkeys(("TimeZone", "DateStyle", "IntervalStyle", "timezone_abbreviations", "lc_monetary"), r"\d"),
    "array_nulls": "(?i)null",
    "standard_conforming_strings": r"\\",
    "xmloption": "<",
}
OUTPUT_SETTINGS = ("extra_float_digits", "bytea_output")  # they shape the text that a plan folds a constant to
SETTINGS = (*LITERAL_SETTINGS, *OUTPUT_SETTINGS, "transform_null_equals")

# Each query below gives a version: a number that changes when the catalog rows do. The version of several objects is
# the sum of their own.
_VERSION = "select coalesce(@sum(@hashtext(@concat({}))), 0) from "
HASH = "@hashtext(@concat(oid, xmin))"
OVERLOADS = _VERSION.format("oid, xmin") + "@pg_proc where proname = any({}) and oid >= @own"
FUNCTIONS = _VERSION.format("oid, xmin") + "@pg_proc where oid = any({})"
RELATIONS_NAMED = _VERSION.format("oid") + "@pg_class where relname = any({})"
TYPES_NAMED = _VERSION.format("oid") + "@pg_type where typname = any({})"
LABELS = _VERSION.format("oid, enumlabel") + "@pg_enum where enumtypid = any({})"
DOMAIN_CHECKS = _VERSION.format("oid") + "@pg_constraint where contypid = any({})"
CASTS = "select coalesce(@sum(@hashoid(oid)), 0) from @pg_cast where oid >= @own"
OPERATORS = _VERSION.format("o") + (
    "(select oid, xmin from @pg_operator where oid >= @own"
    " union all select oid, xmin from @pg_amproc where oid >= @own) o"
)
# A relation's parents, its columns' types, its rules, policies, defaults, identities, constraints, triggers and
# children, and its indexes that use anything of a user's.
ATTACHED = (
    _VERSION.format("objid, xmin")
    + """(select objid, xmin from (
        select objid, xmin, refclassid from @pg_depend where classid = 1259 and objid = any({0}) offset 0
    ) used where refclassid in (1247, 1259)
    union all select oid, xmin from @pg_trigger where tgrelid = any({0})
    union all select objid, xmin from @pg_depend d where refclassid = 1259 and refobjid = any({0}) and case classid
    when 2618 then deptype <> 'n' when 1259 then (refobjsubid = 0) <> (deptype = 'i') or exists(
        select from @pg_depend where classid = 1259 and objid = d.objid and refclassid in (1247, 1255, 2616, 2617)
        offset 0)
    else true end) attached"""
)


def has_versions(query: str, versions: dict[int, int] | dict[str, int]) -> str:
    """A check by one of the queries above, given the version of each object."""
    kind = "name" if query in (OVERLOADS, RELATIONS_NAMED, TYPES_NAMED) else "oid"
    keys = ",".join(quote_literal(str(key)) for key in sorted(versions))
    return f"({qualified(query).format(f'array[{keys}]::pg_catalog.{kind}[]')}) = {sum(versions.values())}"


def has_version(query: str, version: int) -> str:
    if query is CASTS and not version:  # the usual case, for which this form is quicker
        return qualified("not exists(select from @pg_cast where oid >= @own)")
    return f"({qualified(query)}) = {version}"


def resolves(lookup: str, name: str, oid: int | None) -> str:
    call = f"pg_catalog.{lookup}({quote_literal(name)})"
    return f"{call} is null" if oid is None else f"pg_catalog.oideq({call}, '{oid}')"


def is_visible(relation: int) -> str:
    return f"pg_catalog.pg_table_is_visible('{relation}')"


def depends_on(relations: Iterable[int]) -> str:
    """A check that is always true, and only puts the relations' OIDs into the guard.

    The server analyses a statement again when a relation whose OID it holds changes. The planner drops the check, so it
    costs nothing to run.
    """
    listed = ",".join(f"'{oid}'" for oid in sorted(relations))
    return f"array[{listed}]::pg_catalog.oid[] is not null"


def may_use(role: int | None, schema: str) -> str:
    """A schema that does not exist passes, as a body may name one in a branch that never runs."""
    found = f"pg_catalog.to_regnamespace(pg_catalog.quote_ident({quote_literal(schema)}))::pg_catalog.oid"
    return f"pg_catalog.has_schema_privilege({_who(role)}{found}, 'usage') is not false"


def may_execute(role: int | None, function: int) -> str:
    return f"pg_catalog.has_function_privilege({_who(role)}'{function}'::pg_catalog.oid, 'execute')"


def _who(role: int | None) -> str:
    """None is the current role."""
    return "" if role is None else f"'{role}'::pg_catalog.oid, "


def is_set(call: str, value: str) -> str:
    return f"pg_catalog.{call}::pg_catalog.text = {quote_literal(value)}"


def has_columns(row_type: str, columns: Iterable[tuple[str, int]]) -> str:
    """A check that a row type has exactly these columns.

    It builds a row of NULLs, whose binary form shows the types and whose JSON shows the names. Unlike a scan of
    pg_attribute, that sees the current columns even under the old snapshot of a REPEATABLE READ transaction.
    """
    types = dict(columns)
    binary = struct.pack("!i", len(types)) + b"".join(struct.pack("!Ii", oid, -1) for oid in types.values())
    names = json.dumps(dict.fromkeys(types), ensure_ascii=False, separators=(",", ":"))
    shape = qualified("@sha256(@byteacat(@record_send(r.*), @convert_to(@to_json(r.*)::@text, 'utf8')))")
    digest = hashlib.sha256(binary + names.encode()).hexdigest()[:16]
    return f"(select pg_catalog.encode({shape}, 'hex') ^@ '{digest}' from (select (null::{row_type}).*) r)"


def guard(checks: Sequence[str], proof: Sequence[str]) -> bytes:
    """The SQL of a guard, which fails if a check or the proof does.

    The server evaluates 'now' each time it analyses the guard, so a hash of that time *stamps* the analysis. The
    parameter lists the stamps under which the proof is known to hold. Under one of those the guard returns no row.
    Under any other it runs the proof, and returns the stamp.

    Within the transaction of the analysis, a second analysis would get the same stamp. So there the guard returns
    the stamp negated, which counts only if that transaction runs the guard no more. It returns PROVEN_IN_THE_PAST
    instead if the transaction's snapshot may be older than the change that caused the analysis.
    """
    stamp = qualified(f"@int48pl(@hash_array(array['now'::@timestamptz]), {3 * 2**31})")  # always of ten digits
    answer = qualified(f"""case when {_WAS_ANALYSED_EARLIER} then {stamp}
        when {_IS_READ_COMMITTED} then @int8um({stamp}) else {PROVEN_IN_THE_PAST} end""")
    is_unknown = qualified(f"case @strpos($1::@text, {stamp}::@text) when 0 then 't' else 'f' end")
    query = "select q, q from cast(null as pg_catalog.tsquery) q where " + _or_fail(proof, "'f'")
    return f"select {answer}, {_rewritten_by(query)} where {_or_fail(checks, is_unknown)}".encode()


def rechecks(checks: Sequence[str], proof: Sequence[str]) -> tuple[bytes, bytes]:
    """The SQL of two rechecks, which give 1 if the statement in front of them can have run no new code.

    Otherwise the first gives 0, or no row if an old snapshot would hide any change. The second fails, so that the
    server rolls the statement back. Each runs the proof only in the transaction in which the server has analysed it.
    """
    query = qualified("select 'a'::@tsquery, 'b'::@tsquery where ") + f"({' and '.join(proof)}) is not true"
    holds = " and ".join([*checks, f"({_WAS_ANALYSED_EARLIER} or pg_catalog.tsquery_eq({_rewritten_by(query)}, 'a'))"])
    strictly = f"case when not {_IS_READ_COMMITTED} then '{OLD_SNAPSHOT}' when {holds} then '1' else '{CHANGED}' end"
    return (
        f"select ({holds})::pg_catalog.int4 where {_IS_READ_COMMITTED}".encode(),
        f"select ({strictly})::pg_catalog.int4".encode(),
    )


def _rewritten_by(query: str) -> str:
    """ts_rewrite is used only because it runs SQL from a string. A subquery would cost its start-up at every run."""
    return f"pg_catalog.ts_rewrite('a', $pqpool${query}$pqpool$)"


def _or_fail(checks: Sequence[str], then: str) -> str:
    return f"(case when {' and '.join(checks) or 'true'} then {then} else '{CHANGED}' end)::pg_catalog.bool"
