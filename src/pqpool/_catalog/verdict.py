"""Judges a statement from the facts of its names: may it stay prepared, and is it plain?

A statement may stay prepared only if a guard is known to cover it. It is plain only if it is known to leave the session
alone. Any other statement is parsed afresh, or followed by a reset, which is always right. Each rule gives its reason
as a sentence.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from pqpool._catalog import guards
from pqpool._catalog.facts import DATABASE, Class, Database, Facts, Function, Name, Relation, Stage
from pqpool._catalog.question import MOST_CHILDREN
from pqpool._quoting import FIRST_OWN_OID
from pqpool._sql.sql import Mentions, Use

MOST_OVERLOADS = 32  # of one name, in all schemas; the check reads each
LOCKABLE = "rpvmf"  # the kinds of relation that a query can read
# The server turns a literal of one of these types into an OID when it parses, and no guard checks that OID.
NAMING_TYPES = {24, 2202, 2203, 2204, 2205, 2206, 3734, 3769, 4089, 4096, 4191}
HIDE_TYPES = {"xmltable", "json_table"}  # within these the lexer does not see a type's name
# Keywords such as IN and LIKE stand for these, so any statement may use them.
COMPARISONS = {"=", "<>", "<", "<=", ">", ">="}
IMPLIED_OPERATORS = COMPARISONS | {"~~", "!~~", "~~*", "!~~*", "~", "!~"}
# Common types that have their own comparison operators. The server prefers those to an operator whose other side is a
# user's type.
SELF_COMPARED = {16, 17, 20, 21, 23, 25, 700, 701, 1082, 1114, 1184, 1186, 1700, 2950, 3802}
SIMPLE_INTERVAL = re.compile(r"'\d+ (second|minute|hour|day|week|month|year)s?'")  # which no setting shapes
NEXTVAL = 1574
TEXT_SEARCH = (Class.TEXT_SEARCH_CONFIGURATION, Class.TEXT_SEARCH_DICTIONARY)
TRIGGER_EVENTS = {"insert": 4, "delete": 8, "update": 16}  # as bits of tgtype
CLOCK_WORDS = {"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"}
# The functions that depend on the transaction or the backend, although the catalog marks them parallel safe.
READS_ITS_PLACE = re.compile("now|transaction_timestamp|(mxid_)?age|pg_.*|txid_.*").fullmatch
RUNS_NOTHING = re.compile("set_config|pg_notify|pg_(try_)?advisory_.*").fullmatch  # though they change the session
# What reads a setting or the role, as a plan spells it.
READERS = {"current_setting", "CURRENT_USER", "CURRENT_ROLE", "SESSION_USER", "USER", "CURRENT_SCHEMA"}
LANGUAGES = {"plpgsql": "PL/pgSQL", "sql": "SQL"}


class Guards(NamedTuple):
    locks: tuple[bytes, ...]  # statements that are described and never run, to take the statement's locks in its order
    tables: bytes  # the guard without the check of casts, which a transaction needs only once
    everything: bytes
    casts: str  # the check of casts alone
    can_be_hidden: bool  # the locks do not stop a table of the same name from being made earlier in the search path


class Verdict(NamedTuple):
    guards: Guards | None  # None if nothing in the statement can change its meaning
    can_be_kept: bool
    is_plain: bool  # it changes nothing but rows and sequences
    is_plain_read: bool  # it changes not even rows or sequences
    is_portable: bool  # it is a plain read whose answer depends neither on its transaction nor on its backend
    draws: bool  # it may take a sequence's next value
    runs_users_code: bool  # it may run a user-defined function
    readers: frozenset[str]  # the names that stand for a setting in its plan; empty if it reads none


def judge(mentions: Mentions, found: Mapping[Name, Facts]) -> Verdict | None:
    """The statement's verdict; None if no guard can cover it."""
    statement = _Statement(mentions, found)
    if any(statement.why_not_guarded()):
        return None
    is_plain, draws = not any(statement.why_not_plain()), statement.draws()
    is_read = is_plain and mentions.is_plain_select and not draws and not statement.locks_by_a_view()
    made = statement.guards(is_plain) if found else None
    can_be_kept, is_portable = not any(statement.why_not_kept()), is_read and statement.is_portable()
    runs_users_code = not (is_plain or statement.is_bare_call())
    return Verdict(made, can_be_kept, is_plain, is_read, is_portable, draws, runs_users_code, statement.readers())


def explain(mentions: Mentions, found: Mapping[Name, Facts]) -> tuple[list[str], list[str]]:
    """Why it is not kept prepared, and why it is not plain."""
    statement = _Statement(mentions, found)
    unguarded = list(statement.why_not_guarded())
    return [*unguarded, *statement.why_not_kept()], [*unguarded, *statement.why_not_plain()]


class _Statement:
    def __init__(self, mentions: Mentions, found: Mapping[Name, Facts]) -> None:
        self.mentions, self.found = mentions, found
        self.words = {name for qualifier, name in mentions.names if qualifier is None}
        self.named = {name: facts for name, facts in found.items() if name != DATABASE}
        self.types = {oid: type_ for facts in self.named.values() for oid, type_ in facts.types.items()}
        self.composites = {oid: it["relation"] for oid, it in sorted(self.types.items()) if it["relation"]}
        self.reached = {oid: version for facts in self.named.values() for oid, version in facts.relations.items()}
        self.relations = {name: facts.relation for name, facts in self.named.items() if facts.relation}
        self.written = {name: it for name, it in self.relations.items() if self.uses(name) & Use.WRITTEN}
        self.fills = bool(self.written and {"insert", "default"} & self.words)
        # Each function that the statement may run, with the name that leads to it.
        self.functions = [(f, name) for name, it in self.named.items() for f in it.functions if self.may_run(f, name)]
        if found:
            implicit = set(self.implicit_functions())
            self.functions += [(f, DATABASE) for f in found[DATABASE].functions if f.oid in implicit]
        versions = {name: it for facts in found.values() for name, it in facts.overloads.items()}
        checked = [name.name for name in self.named if name.kind == "function"]
        checked += [f.name for f, name in self.functions if name.kind == "attribute" or self.is_own_in_plan(f, name)]
        self.overloads = {name: versions.get(name, (0, 0)) for name in checked}

    @property
    def database(self) -> Database:
        database = self.found[DATABASE].database
        assert database is not None
        return database

    def uses(self, name: Name) -> int:
        return self.mentions.names.get((name.schema, name.name), 0)

    def may_run(self, function: Function, origin: Name) -> bool:
        if function.stage == Stage.DEFAULT:  # a generated column's function is immutable, and runs in any write
            return origin in self.written and (self.fills or function.volatility == "i")
        return function.stage != Stage.WRITE or origin in self.written

    def is_in_plan(self, function: Function) -> bool:
        return function.stage == Stage.PLAN or (function.stage == Stage.DEFAULT and self.fills)

    def is_own_in_plan(self, function: Function, origin: Name) -> bool:
        """Whether the plan holds a user-defined function that could be replaced without the server noticing.

        A harmless function that a called function leads to does not count: the called function then belongs to an
        extension, or else is not plain.
        """
        is_part = origin.kind == "function" and function.is_harmless
        return function.oid >= FIRST_OWN_OID and self.is_in_plan(function) and not is_part

    def implicit_functions(self) -> Iterator[int]:
        """The functions behind the operators, casts and operator classes that the statement may use."""
        own = {*self.types, *(oid for relation in self.relations.values() for oid in relation.row_types)}
        for name, *types, function in self.database.implicit:
            fitting = [oid for oid in types if oid < FIRST_OWN_OID or oid in own]
            if name in IMPLIED_OPERATORS and len(fitting) < 2:  # the other side may be a literal, which takes any type
                is_used = bool(set(fitting) - (SELF_COMPARED if name in COMPARISONS else set()))
            elif name in IMPLIED_OPERATORS or name in ("::", ""):
                is_used = len(fitting) == 2
            else:
                is_used = name in self.mentions.operators
            if is_used:
                yield function

    def why_not_guarded(self) -> Iterator[str]:
        for function, (_, count) in self.overloads.items():
            if count > MOST_OVERLOADS:
                yield f"{function}() has over {MOST_OVERLOADS} definitions in this database, too many to check"
        for name in self.named:
            if name.schema == "pg_temp" or (name in self.relations and self.relations[name].is_temporary):
                yield f"{name.name} is temporary"
            if name in self.relations and name.name in self.mentions.query_names:
                yield f"{name.name} is the name of both a table and a query in WITH"
            if name in self.written and self.written[name].is_rewritten:
                yield f"a write to {name.name} goes through a view, a rule, or a DELETE policy with a subquery"
        if self.mentions.locks_rows and len(self.relations) > 1:  # the text does not show which table's rows are locked
            yield "it locks rows, and has several tables"
        for type_ in map(self.types.__getitem__, self.composites):
            if not type_["is_usable"]:  # and the proof has to name it
                yield f"the type {type_['name']} is in a schema that the role may not use"
        for bare in {function.name for function, _ in self.functions if function.gives_bare_record}:
            yield f"{bare}() gives a record whose columns the statement must list"
        yield from (f"the types within {word.upper()} cannot be checked" for word in HIDE_TYPES & self.words)

    def why_not_kept(self) -> Iterator[str]:
        """The reasons why the statement may not stay prepared.

        A plan checks nobody's right to call a function that it has folded. Nor does it notice a change to what that
        function calls, to a domain's default, to a text search configuration or to what a collation's name means.
        """
        for function, origin in self.functions:
            if function.is_foldable and self.is_in_plan(function):
                yield self.about(function, origin)
        yield from self.domains_that_fill()
        takes_literals = {oid for relation in self.written.values() for _, oid, _ in relation.columns}
        for name, facts in self.named.items():
            if self.uses(name) & (Use.CALLED | Use.ATTRIBUTE) or name.kind == "attribute":
                takes_literals.update(oid for function in facts.functions for oid in function.argument_types)
            stage = min(facts.classes.get(each, Stage.ASIDE) for each in TEXT_SEARCH)
            if stage == Stage.PLAN or (stage == Stage.DEFAULT and name in self.written):
                yield f"{name.name} uses a text search configuration, and a plan would miss a change to that"
        if self.mentions.literals and takes_literals & NAMING_TYPES:
            yield "a literal in it may name an object, as one of type regconfig does, and a plan would keep its OID"
        for (schema, collation), uses in self.mentions.names.items():
            if uses & Use.COLLATION and (schema, collation) != (None, "C"):
                yield f"the name of the collation {collation} could come to mean another"

    def why_not_plain(self) -> Iterator[str]:
        for function, origin in self.functions:
            if not function.is_harmless and function.oid != NEXTVAL:
                yield self.about(function, origin)
        yield from self.domains_that_fill()
        for name, facts in self.named.items():
            yield from (f"{table} is a foreign table" for table in facts.foreign_tables)
            if Class.MANY_CHILDREN in facts.classes:
                yield f"{name.name} reaches a table with over {MOST_CHILDREN} partitions, too many to check"
        events = sum(bit for word, bit in TRIGGER_EVENTS.items() if word in self.words)
        for name, relation in self.written.items():
            for trigger, kind, is_of_a_key in relation.triggers:
                if kind & events and is_of_a_key:
                    yield f"the foreign key {trigger} carries a change to {name.name} into another table"
                elif kind & events:
                    yield f"{name.name} has the trigger {trigger}, which could change the session"
            # The guard holds no lock on the other tables, so they could gain a trigger after it has run.
            if len(self.named[name].relations) > 1 and not relation.is_rewritten:
                yield f"a write to {name.name} reaches other tables: partitions, a parent, or those in a policy"

    def domains_that_fill(self) -> Iterator[str]:
        for name, relation in self.written.items() if self.fills else ():
            given = () if "default" in self.words else self.mentions.given_columns.get((name.schema, name.name), ())
            for column, oid, has_default in relation.columns:
                if not has_default and column not in given and self.types.get(oid, {}).get("kind") == "domain":
                    yield f"{name.name}.{column} may take its default from a domain, which could change unnoticed"

    def about(self, function: Function, origin: Name) -> str:
        subject = f"{function.name}()"
        if origin == DATABASE:
            subject += ", behind an operator or a cast,"
        elif origin.name != function.name:
            subject += f", which {origin.name} uses,"
        faults = ["could change the session"] * (not function.is_harmless)
        faults += ["a kept plan would hold on to"] * (function.is_foldable and self.is_in_plan(function))
        kind = LANGUAGES.get(function.language, function.language)
        if function.language in ("c", "internal"):
            kind = "volatile" if function.volatility == "v" else "built-in" if function.oid < FIRST_OWN_OID else "C"
        kind = f"an IMMUTABLE {kind}" if function.volatility == "i" else f"a {kind}"
        return f"{subject} is {kind} function, which {', and which '.join(faults)}"

    def is_bare_call(self) -> bool:
        """Whether it uses no table and no user's type, and calls only built-in functions that run no other code."""
        return not (self.reached or self.types) and all(
            f.oid < FIRST_OWN_OID and (f.is_harmless or RUNS_NOTHING(f.name)) for f, _ in self.functions
        )

    def has_hidden_parts(self) -> bool:
        return any(it.kind == "v" or it.has_policies for it in self.relations.values())

    def readers(self) -> frozenset[str]:
        in_plan = [function for function, _ in self.functions if function.stage == Stage.PLAN]
        found = {f.name for f in in_plan if f.name in READERS or (f.oid >= FIRST_OWN_OID and f.volatility != "i")}
        may_read = found or self.has_hidden_parts() or {word.upper() for word in self.words} & READERS
        return frozenset(found | READERS if may_read else ())

    def locks_by_a_view(self) -> bool:
        return any(Class.ROW_LOCK in facts.classes for facts in self.named.values())

    def draws(self) -> bool:
        return self.fills or any(function.oid == NEXTVAL for function, _ in self.functions)

    def is_portable(self) -> bool:
        """Whether the answer depends on neither the transaction nor the backend.

        A call of current_setting in the statement's own text rules that out, as it may ask about the transaction.
        """
        return not (self.words & CLOCK_WORDS or "current_setting" in self.overloads) and all(
            f.volatility == "i" or (f.parallelism == "s" and not READS_ITS_PLACE(f.name)) for f, _ in self.functions
        )

    def guards(self, is_plain: bool) -> Guards:
        checks, proof = self.checks(is_plain), self.proof()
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
        """A statement whose Describe locks the relation.

        It takes the same lock mode as the caller's statement, since upgrading a lock could deadlock with a migration.
        It returns rows, because a Describe takes locks only for a statement that does.
        """
        if self.uses(name) & Use.WRITTEN:
            return f"delete from {relation.qualified_name} where false returning 1"
        locks_rows = self.mentions.locks_rows and relation.kind in "rp"
        return f"select from {relation.qualified_name}" + " for key share" * locks_rows

    def checks(self, is_plain: bool) -> list[str]:
        checks: set[str] = set()
        unnamed = {*self.reached, *self.composites.values()}
        for name, facts in self.named.items():
            if facts.relation is not None and name.schema is None:
                unnamed.discard(facts.relation.oid)
                checks.add(guards.is_visible(facts.relation.oid))
            elif name.kind == "relation":
                checks.add(guards.resolves("to_regclass", facts.quoted, facts.relation and facts.relation.oid))
            elif facts.type is not None and name.kind != "oid":
                checks.add(guards.resolves("to_regtype", facts.quoted, facts.type))
            if name.kind in ("function", "type") and name.schema not in (None, "pg_catalog"):
                checks.add(guards.may_use(name.schema))
        if unnamed:
            checks.add(guards.depends_on(unnamed))
        if self.overloads:
            checks.add(guards.has_versions(guards.OVERLOADS, {name: it[0] for name, it in self.overloads.items()}))
        if self.mentions.literals and (enums := self.versions_of("enum")):
            checks.add(guards.has_versions(guards.LABELS, enums))
        if is_plain and (domains := self.versions_of("domain")):
            checks.add(guards.has_versions(guards.DOMAIN_CHECKS, domains))
        checks.update(guards.is_set(f"current_setting('{it}')", self.database.settings[it]) for it in self.settings())
        return sorted(checks)

    def settings(self) -> Iterator[str]:
        """The settings that the statement's parse or plan may depend on."""
        literals = SIMPLE_INTERVAL.sub("", self.mentions.literals)
        yield from (setting for setting, sign in guards.LITERAL_SETTINGS.items() if re.search(sign, literals))
        if self.mentions.equals_null:
            yield "transform_null_equals"
        if self.mentions.may_spell_constant or self.has_hidden_parts():
            yield from guards.OUTPUT_SETTINGS

    def proof(self) -> list[str]:
        proof = [guards.has_version(guards.OPERATORS, self.database.operators)]
        if self.database.operators or any(count for _, count in self.overloads.values()):  # the path picks among them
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
