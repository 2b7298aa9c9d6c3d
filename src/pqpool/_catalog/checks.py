"""Chooses what a statement's guard has to check. guards.py has the SQL of each check."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from pqpool._catalog import effects, guards
from pqpool._catalog.facts import DATABASE, Name, Relation
from pqpool._catalog.question import MOST_NAMESAKES
from pqpool._catalog.reach import Call, Reach
from pqpool._quoting import FIRST_OWN_OID
from pqpool._sql.sql import Use

LOCKABLE = "rpvmf"  # the kinds of relation that a query can read
SIMPLE_INTERVAL = re.compile(r"'\d+ (second|minute|hour|day|week|month|year)s?'")  # which no setting shapes
NAMESAKES = {"any relation": guards.RELATIONS_NAMED, "any type": guards.TYPES_NAMED}


class Guards(NamedTuple):
    locks: tuple[bytes, ...]  # statements that are described and never run, to take the statement's locks in its order
    tables: bytes  # the guard without the check of casts, which a transaction needs only once
    everything: bytes
    casts: str  # the check of casts alone
    can_be_hidden: bool  # the locks do not stop a table of the same name from being made earlier in the search path
    rechecks: tuple[bytes, bytes]  # the usual one and the strict one, for new code that the locks do not keep out


def guards_for(reach: Reach, is_understood: bool) -> Guards:
    """`is_understood` says that all the code that it can run is known."""
    return _Chooser(reach).guards(is_understood)


class _Chooser:
    def __init__(self, reach: Reach) -> None:
        self.reach, self.own, self.database = reach, reach.parts[0], reach.database
        self.named = {name: facts for name, facts in reach.found.items() if name != DATABASE}
        self.types = {oid: type_ for facts in self.named.values() for oid, type_ in facts.types.items()}
        self.composites = [it for _, it in sorted(self.types.items()) if it["relation"]]
        self.reached = {oid: version for facts in self.named.values() for oid, version in facts.relations.items()}
        self.relations = {name: facts.relation for name, facts in self.own.named.items() if facts.relation}

    def guards(self, is_understood: bool) -> Guards:
        about_code = {*self.about_names(), *self.about_functions()}
        if is_understood and (domains := self.versions_of("domain")):
            about_code.add(guards.has_versions(guards.DOMAIN_CHECKS, domains))
        checks = sorted({*about_code, *self.about_schemas(), *self.about_values()})
        proof, casts = self.proof(), guards.has_version(guards.CASTS, self.database.casts)
        names = [Name("relation", *name) for name in self.own.mentions.lock_order]
        relations = [(name, self.relations[name]) for name in names if name in self.relations]
        locks = tuple(self.lock(name, it).encode() for name, it in relations if it.kind in LOCKABLE)
        found_by_path = [relation.qualified_name for name, relation in relations if name.schema is None]
        can_be_hidden = not all(name.startswith(f"{self.database.first_schema}.") for name in found_by_path)
        if found_by_path and not can_be_hidden:
            proof.append(guards.is_set("quote_ident(pg_catalog.current_schema())", str(self.database.first_schema)))
        locked = {name: it for name, it in relations if it.kind in LOCKABLE and (name.schema or not can_be_hidden)}
        behind = [*sorted(about_code - set(map(self.finds, locked))), casts]
        behind += [guards.depends_on(it.oid for it in locked.values())] if locked else []
        rechecks = guards.rechecks(behind, proof)
        proof += self.about_columns()
        tables, everything = guards.guard(checks, proof), guards.guard([*checks, casts], proof)
        return Guards(locks, tables, everything, casts, can_be_hidden, rechecks)

    def lock(self, name: Name, relation: Relation) -> str:
        """A statement whose Describe locks the relation.

        It takes the same lock mode as the caller's statement, since upgrading a lock could deadlock with a migration.
        It returns rows, because a Describe takes locks only for a statement that does.
        """
        if name in self.own.written:
            return f"delete from {relation.qualified_name} where false returning 1"
        locks_rows = self.own.mentions.locks_rows and relation.kind in "rp"
        return f"select from {relation.qualified_name}" + " for key share" * locks_rows

    def finds(self, name: Name) -> str:
        """A check that a relation's name still means the same."""
        facts = self.named[name]
        if facts.relation is not None and name.schema is None:
            return guards.is_visible(facts.relation.oid)
        return guards.resolves("to_regclass", facts.quoted, facts.relation and facts.relation.oid)

    def about_names(self) -> Iterator[str]:
        unnamed = {*self.reached, *(type_["relation"] for type_ in self.composites)}
        for name, facts in self.named.items():
            if name.kind == "relation":
                unnamed.discard(facts.relation and facts.relation.oid)
                yield self.finds(name)
            elif facts.type is not None:
                yield guards.resolves("to_regtype", facts.quoted, facts.type)
        if unnamed:
            yield guards.depends_on(unnamed)
        for kind, query in NAMESAKES.items():
            found = {n.name: it.namesakes for n, it in self.named.items() if n.kind == kind}
            found = {name: it for name, it in found.items() if it[1] <= MOST_NAMESAKES}
            if kind == "any type":  # no check covers a built-in type, here or in a statement
                found = {n.name: found[n.name] for n, it in self.named.items() if n.name in found and it.types}
            if found:
                yield guards.has_versions(query, {name: version for name, (version, _) in found.items()})

    def about_schemas(self) -> Iterator[str]:
        """The server checks the right to use a schema only when it parses."""
        for part in self.reach.parts:
            for (schema, _), uses in part.mentions.names.items():
                is_unchecked = uses & (Use.CALLED | Use.CALLED_ON_A_NAME | Use.TYPE | Use.RELATION * bool(part.owner))
                if is_unchecked and schema not in (None, "", "pg_catalog"):
                    yield guards.may_use(part.place.role, schema)

    def is_relied_on(self, call: Call) -> bool:
        """Whether the function could be replaced without the server noticing, and that would matter.

        A harmless function that a called function leads to does not count: the called function then belongs to an
        extension, or else is checked itself.
        """
        function = call.function
        if call.origin.kind == "attribute":
            return True
        is_part = call.origin.kind.endswith("function") and function.is_harmless
        return function.oid >= FIRST_OWN_OID and not is_part and (call.is_in_plan or not function.is_harmless)

    def about_functions(self) -> Iterator[str]:
        versions = {name: it for facts in self.reach.found.values() for name, it in facts.overloads.items()}
        relied_on = [call.function for call in self.reach.calls if self.is_relied_on(call)]
        names = [name.name for name in self.named if name.kind.endswith("function")] + [f.name for f in relied_on]
        by_name = {name: versions.get(name, (0, 0)) for name in names}
        by_name = {name: it for name, it in by_name.items() if it[1] <= MOST_NAMESAKES}
        if by_name:
            yield guards.has_versions(guards.OVERLOADS, {name: version for name, (version, _) in by_name.items()})
        if by_oid := {function.oid: function.version for function in relied_on if function.name not in by_name}:
            yield guards.has_versions(guards.FUNCTIONS, by_oid)
        # A function's plan may serve any role that has the right to what it holds.
        held = effects.held_doubts(self.reach)
        yield from {
            guards.may_execute(it.part.place.role, it.function.oid) for it, _, _ in held if not it.function.is_public
        }

    def about_values(self) -> Iterator[str]:
        planned = [part for part in self.reach.parts if part.place.is_inlined]
        literals = SIMPLE_INTERVAL.sub("", " ".join(part.mentions.literals for part in planned))
        if any(part.mentions.literals for part in planned) and (enums := self.versions_of("enum")):
            yield guards.has_versions(guards.LABELS, enums)
        # The settings that the statement's parse or plan may depend on
        settings = [setting for setting, sign in guards.LITERAL_SETTINGS.items() if re.search(sign, literals)]
        settings += ["transform_null_equals"] * any(part.mentions.equals_null for part in planned)
        if any(part.mentions.may_spell_constant or part.has_hidden_parts() for part in planned):
            settings += guards.OUTPUT_SETTINGS
        yield from (guards.is_set(f"current_setting('{it}')", self.database.settings[it]) for it in settings)

    def proof(self) -> list[str]:
        proof = [guards.has_version(guards.OPERATORS, self.database.operators)]
        by_path = [it for name, it in self.named.items() if name.kind in ("function", "attribute")]
        if self.database.operators or any(count for it in by_path for _, count in it.overloads.values()):
            proof.append(guards.is_set("current_schemas(false)", self.reach.found[DATABASE].search_path))
        if self.reached:
            proof.append(guards.has_versions(guards.ATTACHED, self.reached))
        return proof

    def about_columns(self) -> Iterator[str]:
        """The rest of the guard's proof. A recheck needs none of it, as a column alone runs no code."""
        for name, relation in sorted(self.relations.items(), key=lambda item: item[1].oid):
            yield guards.resolves("to_regclass", self.named[name].quoted, relation.oid)
            if relation.kind in LOCKABLE and self.own.uses[name] & Use.RELATION:
                yield guards.has_columns(relation.qualified_name, [column[:2] for column in relation.columns])
        own_types = {oid for name, facts in self.own.named.items() if name.kind != "trigger" for oid in facts.types}
        for type_ in self.composites:
            if type_["oid"] in own_types:
                yield guards.has_columns(type_["name"], zip(type_["fields"], type_["parts"], strict=True))

    def versions_of(self, kind: str) -> dict[int, int]:
        return {oid: type_["version"] for oid, type_ in self.types.items() if type_["kind"] == kind}
