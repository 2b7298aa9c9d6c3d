"""The statements that go in front of a prepared one, and fail once a parse would no longer mean the same."""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pqpool._quoting import qualified, quote_literal
from pqpool._sql import Use

LOCKABLE = "rpvmf"  # the kinds of relation that a query can read
CHANGED = "pqpool: what this statement relied on has changed, so it is parsed again"
OVERLOADS = qualified("""select coalesce(@sum(@hashtext(@concat(oid, xmin))), 0)
    from @pg_proc where proname = any({}) and oid >= 16384""")
FIELDS = qualified("""select coalesce(@sum(@hashtext(@concat_ws(' ', attrelid, attnum, attname, atttypid))), 0)
    from @pg_attribute where attrelid = any({}) and attnum > 0""")
# What can change a parse without being named as a relation, a function or a type. There are seldom many of these.
CENSUS = qualified(
    "select coalesce(@sum(@hashtext(@concat(oid, xmin))), 0) from ({}) made".format(
        " union all ".join(
            f"select oid, xmin from @{table} where oid >= 16384"
            for table in ("pg_operator", "pg_cast", "pg_opclass", "pg_collation", "pg_ts_config", "pg_ts_dict")
        )
    )
)


class Guards(NamedTuple):
    """Any may be None. `columns` is only ever parsed or described, with `column_types` as its parameters' types."""

    columns: bytes | None = None
    column_types: bytes = b""
    names: bytes | None = None
    census: bytes | None = None


def guards_for(found: Mapping[str, Any]) -> Guards:
    """`found` is the catalog's answer."""
    census = _failing_unless([f"({CENSUS}) = {found['census']}"])
    return Guards(*_column_guard(found["relations"]), _failing_unless(_name_checks(found)), census)


def _failing_unless(checks: Sequence[str]) -> bytes | None:
    if not checks:
        return None
    return f"select where (case when {' and '.join(checks)} then 'f' else '{CHANGED}' end)::pg_catalog.bool".encode()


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


def _name_checks(found: Mapping[str, Any]) -> list[str]:
    def resolves(function: str, name: str, oid: int | None) -> str:
        call = f"pg_catalog.{function}({quote_literal(name)})"
        return f"{call} is null" if oid is None else f"pg_catalog.oideq({call}, {oid})"

    checks = [resolves("to_regclass", name, oid) for _, name, oid, *_ in found["relations"]]
    checks += [resolves("to_regtype", name, oid) for name, oid in found["named_types"]]
    checks += [resolves("to_regproc", name, oid) for _, name, oid, _ in found["functions"] if oid is not None]
    if overloaded := [(name, is_own) for name, _, oid, is_own in found["functions"] if oid is None]:
        names = ", ".join(quote_literal(name) for name, _ in overloaded)
        checks.append(f"({OVERLOADS.format(f'array[{names}]::pg_catalog.name[]')}) = {found['overloads']}")
        if any(is_own for _, is_own in overloaded):
            checks.append(f"pg_catalog.current_schemas(false)::pg_catalog.text = {quote_literal(found['path'])}")
    if composites := ", ".join(str(entry["relation"]) for entry in found["types"] if entry["relation"]):
        checks.append(f"({FIELDS.format(f'array[{composites}]::pg_catalog.oid[]')}) = {found['fields']}")
    checks += [
        f"pg_catalog.hashenum({quote_literal(label)}::pg_catalog.text::{entry['name']}) = {hashed}"
        for entry in found["types"]
        for label, hashed in entry["labels"]
    ]
    if checks:
        # Within a transaction the server takes in others' changes only when it takes a new lock, as this does.
        checks.insert(0, "pg_catalog.pg_relation_is_updatable(2601, false) is not null")
    checks += [f"pg_catalog.current_setting('{name}') = {quote_literal(value)}" for name, value in found["settings"]]
    return checks
