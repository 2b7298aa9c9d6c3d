"""What follows for a statement from the facts of its names.

Only what a guard is known to cover may stay prepared. All else is parsed afresh, which is always right.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from pqpool._quoting import FIRST_OWN_OID
from pqpool._session.catalog import guards
from pqpool._session.catalog.facts import DATABASE, Database, Facts, Function, Name, Relation, Stage
from pqpool._sql import Mentions, Use

MOST_OVERLOADS = 32  # of one name, in all schemas; the check reads each
LOCKABLE = "rpvmf"  # the kinds of relation that a query can read
# A parse makes an OID of a literal of one of these types, which no check follows.
NAMING_TYPES = {24, 2202, 2203, 2204, 2205, 2206, 3734, 3769, 4089, 4096, 4191}
HIDE_TYPES = {(None, "xmltable"), (None, "json_table")}  # within these the lexer does not see a type's name
# Keywords such as IN and LIKE stand for these, so any statement may use them.
IMPLIED_OPERATORS = {"=", "<>", "<", "<=", ">", ">=", "~~", "!~~", "~~*", "!~~*", "~", "!~"}
SIMPLE_INTERVAL = re.compile(r"'\d+ (second|minute|hour|day|week|month|year)s?'")  # which no setting shapes


class Guards(NamedTuple):
    locks: tuple[bytes, ...]  # statements that are only ever described, which take its locks in its order
    tables: bytes  # the guard, but for the check of casts, which a transaction needs only once
    everything: bytes
    casts: str  # that check
    can_be_hidden: bool  # its locks do not stop a table of the same name from being made in an earlier schema


class Verdict(NamedTuple):
    guards: Guards | None  # None if nothing in the statement can change its meaning
    can_be_kept: bool
    is_harmless: bool  # it runs no code that could change the session or the catalog
    is_plain: bool  # and it only reads


def judge(mentions: Mentions, found: Mapping[Name, Facts]) -> Verdict | None:
    """None if it cannot even be guarded."""
    if not found:
        return Verdict(None, True, True, mentions.is_plain_select)
    statement = _Statement(mentions, found)
    if not statement.can_be_guarded():
        return None
    is_harmless = statement.is_harmless()
    is_plain = is_harmless and mentions.is_plain_select
    return Verdict(statement.guards(is_harmless), statement.can_be_kept(), is_harmless, is_plain)


class _Statement:
    def __init__(self, mentions: Mentions, found: Mapping[Name, Facts]) -> None:
        database = found[DATABASE].database
        assert database is not None
        self.mentions, self.found, self.database = mentions, found, database
        self.named = {name: facts for name, facts in found.items() if name != DATABASE}
        self.types = {oid: type_ for facts in self.named.values() for oid, type_ in facts.types.items()}
        self.composites = {oid: it["relation"] for oid, it in sorted(self.types.items()) if it["relation"]}
        self.reached = {oid: version for facts in self.named.values() for oid, version in facts.relations.items()}
        self.relations = {name: facts.relation for name, facts in self.named.items() if facts.relation}
        self.written = [relation for name, relation in self.relations.items() if self.uses(name) & Use.WRITTEN]
        self.fills = bool({(None, "insert"), (None, "default")} & mentions.names.keys())
        implicit = set(self.implicit_functions(database))
        self.functions = [function for facts in self.named.values() for function in facts.functions]
        self.functions += [f for f in found[DATABASE].functions if f.oid in implicit]
        versions = {name: it for facts in found.values() for name, it in facts.overloads.items()}
        checked = [name.name for name in self.named if name.kind == "function"]
        checked += [f.name for f in self.functions if f.is_users_code and self.is_in_plan(f)]
        checked += [f.name for name, facts in self.named.items() if name.kind == "attribute" for f in facts.functions]
        self.overloads = {name: versions.get(name, (0, 0)) for name in checked}

    def uses(self, name: Name) -> int:
        return self.mentions.names.get((name.schema, name.name), 0)

    def is_in_plan(self, function: Function) -> bool:
        return function.stage == Stage.PLAN or (function.stage == Stage.DEFAULT and self.fills)

    def implicit_functions(self, database: Database) -> Iterator[int]:
        """Of the operators, casts and operator classes that the statement may use."""
        own = {*self.types, *(oid for relation in self.relations.values() for oid in relation.row_types)}
        for name, *types, function in database.implicit:
            fit = [oid < FIRST_OWN_OID or oid in own for oid in types]
            if name in IMPLIED_OPERATORS:  # a built-in one goes first where neither type is known
                is_used = any(fit)
            else:
                is_used = all(fit) if name in ("::", "") else name in self.mentions.operators
            if is_used:
                yield function

    def can_be_guarded(self) -> bool:
        return not (
            any(count > MOST_OVERLOADS for _, count in self.overloads.values())
            or any(name.schema == "pg_temp" for name in self.named)
            or any(name.name in self.mentions.query_names for name in self.relations)  # which of the two is meant?
            or any(relation.is_rewritten for relation in self.written)
            or (self.mentions.locks_rows and len(self.relations) > 1)  # whose rows?
            or not all(self.types[oid]["is_usable"] for oid in self.composites)  # which the proof has to name
            or any(function.gives_bare_record for function in self.functions)
            or HIDE_TYPES & self.mentions.names.keys()
        )

    def can_be_kept(self) -> bool:
        """A plan checks nobody's right to call a function that it has folded, and notices no change to what that calls,
        to a domain's default, to a text search configuration or to what a collation's name means.
        """
        columns = [column for relation in self.written for column in relation.columns]
        takes_literals = {oid for _, oid, _ in columns}
        for name, facts in self.named.items():
            if self.uses(name) & (Use.CALLED | Use.ATTRIBUTE) or name.kind == "attribute":
                takes_literals.update(oid for function in facts.functions for oid in function.argument_types)
        bare_types = [self.types.get(oid, {}) for _, oid, has_default in columns if not has_default]
        return not (
            any(function.is_foldable and self.is_in_plan(function) for function in self.functions)
            or (self.fills and any(type_.get("kind") == "domain" for type_ in bare_types))
            or (self.mentions.literals and takes_literals & NAMING_TYPES)
            or any(facts.searches_text for facts in self.named.values())
            or any(uses & Use.COLLATION and name != (None, "C") for name, uses in self.mentions.names.items())
        )

    def is_harmless(self) -> bool:
        """Only the stored tree of a view or a policy shows the built-in functions that it calls, so those count too."""
        may_run = [f for f in self.functions if f.stage != Stage.DEFAULT or self.written]
        return (
            all(function.is_harmless for function in may_run)
            and all(relation.kind in "rm" and not relation.reaches_further for relation in self.relations.values())
            and not any(relation.has_triggers for relation in self.written)
        )

    def guards(self, is_harmless: bool) -> Guards:
        checks, proof = self.checks(is_harmless), self.proof()
        casts = guards.has_version(guards.CASTS, self.database.casts)
        names = [Name("relation", *name) for name in self.mentions.lock_order]
        relations = [(name, self.relations[name]) for name in names if name in self.relations]
        locks = tuple(self.lock(name, it).encode() for name, it in relations if it.kind in LOCKABLE)
        found_by_path = [relation.qualified_name for name, relation in relations if name.schema is None]
        can_be_hidden = not all(name.startswith(f"{self.database.first_schema}.") for name in found_by_path)
        if found_by_path and not can_be_hidden:
            proof.append(guards.is_set("quote_ident(pg_catalog.current_schema())", str(self.database.first_schema)))
        tables, everything = guards.guard(checks, proof), guards.guard([*checks, casts], proof)
        return Guards(locks, tables, everything, casts, can_be_hidden)

    def lock(self, name: Name, relation: Relation) -> str:
        """In the statement's own mode, since raising a lock could deadlock with a migration. A Describe locks only
        for a statement that gives rows.
        """
        if self.uses(name) & Use.WRITTEN:
            return f"delete from {relation.qualified_name} where false returning 1"
        locks_rows = self.mentions.locks_rows and relation.kind in "rp"
        return f"select from {relation.qualified_name}" + " for key share" * locks_rows

    def checks(self, is_harmless: bool) -> list[str]:
        checks = {guards.depends_on(oid) for oid in (*self.reached, *self.composites.values())}
        for name, facts in self.named.items():
            if facts.relation is not None and name.schema is None:
                checks.discard(guards.depends_on(facts.relation.oid))
                checks.add(guards.is_visible(facts.relation.oid))
            elif name.kind == "relation":
                checks.add(guards.resolves("to_regclass", facts.quoted, facts.relation and facts.relation.oid))
            elif facts.type is not None and name.kind != "oid":
                checks.add(guards.resolves("to_regtype", facts.quoted, facts.type))
            if name.kind in ("function", "type") and name.schema not in (None, "pg_catalog"):
                checks.add(guards.may_use(name.schema))
        if self.overloads:
            checks.add(guards.has_versions(guards.OVERLOADS, {name: it[0] for name, it in self.overloads.items()}))
        if self.mentions.literals and (enums := self.versions_of("enum")):
            checks.add(guards.has_versions(guards.LABELS, enums))
        if is_harmless and (domains := self.versions_of("domain")):
            checks.add(guards.has_versions(guards.DOMAIN_CHECKS, domains))
        checks.update(guards.is_set(f"current_setting('{it}')", self.database.settings[it]) for it in self.settings())
        return sorted(checks)

    def settings(self) -> Iterator[str]:
        """Those that its parse or its plan may depend on."""
        literals = SIMPLE_INTERVAL.sub("", self.mentions.literals)
        yield from (setting for setting, sign in guards.LITERAL_SETTINGS.items() if re.search(sign, literals))
        if self.mentions.equals_null:
            yield "transform_null_equals"
        has_hidden_parts = any(it.kind == "v" or it.reaches_further for it in self.relations.values())
        if self.mentions.may_spell_constant or has_hidden_parts:
            yield from guards.OUTPUT_SETTINGS

    def proof(self) -> list[str]:
        proof = [guards.has_version(guards.OPERATORS, self.database.operators)]
        if self.database.operators or any(count for _, count in self.overloads.values()):  # which a path chooses among
            proof.append(guards.is_set("current_schemas(false)", self.found[DATABASE].search_path))
        for name, relation in sorted(self.relations.items(), key=lambda item: item[1].oid):
            proof.append(guards.resolves("to_regclass", self.found[name].quoted, relation.oid))
            if relation.kind in LOCKABLE and self.uses(name) & Use.RELATION:
                proof.append(guards.has_columns(relation.qualified_name, [column[:2] for column in relation.columns]))
        for type_ in map(self.types.__getitem__, self.composites):
            proof.append(guards.has_columns(type_["name"], zip(type_["fields"], type_["parts"], strict=True)))
        if self.reached:
            proof.append(guards.has_versions(guards.ATTACHED, self.reached))
        return proof

    def versions_of(self, kind: str) -> dict[int, int]:
        return {oid: type_["version"] for oid, type_ in self.types.items() if type_["kind"] == kind}
