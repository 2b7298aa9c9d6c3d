"""What the catalog has said of each name, kept for all the statements of a pool.

These facts may be out of date. A statement relies on them only behind a guard, which fails once they are wrong.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

from pqpool._exceptions import ProgrammingError
from pqpool._io.io import clock
from pqpool._options import ConnectOptions
from pqpool._quoting import qualified, quote_literal
from pqpool._sql.sql import Mentions, Use
from pqpool._types.types import Types

LIFETIME = 300.0  # seconds; no statement is run from an older Parse, which limits the harm of a bug in a guard
MOST_BYTES = 16 * 1024 * 1024  # of the answers that the facts were read from
JSON_TYPES = ((114, 199), (3802, 3807))
# The functions that the grammar calls for a keyword.
IMPLIED_FUNCTIONS = {
    "at": ("timezone",),
    "collation": ("pg_collation_for",),
    "escape": ("like_escape",),
    "normalized": ("is_normalized",),
    "similar": ("similar_to_escape",),
    "substring": ("substr",),
    "trim": ("btrim", "ltrim", "rtrim"),
}


class Name(NamedTuple):
    kind: str  # relation, function, type, attribute (as in t.f, which may call f), oid (of a type), or database
    schema: str | None
    name: str


DATABASE = Name("database", None, "")


class Stage(IntEnum):
    """When something that a name leads to comes into play."""

    PLAN = 0  # it is a part of the statement: by its text, a view or a policy
    DEFAULT = 1  # it is a part of a statement that fills a column with its default
    ASIDE = 2  # the planner or the executor may call it, but no plan holds it: a type's function, for example
    WRITE = 3  # as ASIDE, but only in a write: the function of an index or a constraint


class Class(IntEnum):
    """The kinds of thing, beside functions, types and relations, that a name can lead to."""

    ROW_LOCK = 0
    MANY_CHILDREN = 2611
    TEXT_SEARCH_DICTIONARY = 3600
    TEXT_SEARCH_CONFIGURATION = 3602


class Function(NamedTuple):
    oid: int
    name: str
    stage: int
    is_foldable: bool  # a plan may hold its body or its value
    is_harmless: bool  # it changes nothing, and runs no code that might
    volatility: str  # pg_proc.provolatile
    parallelism: str  # pg_proc.proparallel
    language: str
    argument_types: list[int]
    gives_bare_record: bool  # it returns `record`, so the statement has to list its columns' types


class Relation(NamedTuple):
    oid: int
    qualified_name: str
    kind: str
    is_temporary: bool
    is_rewritten: bool  # a DELETE from it locks other relations too, through a view, a rule or a policy's subquery
    has_policies: bool
    # The triggers, except those that only check a key. Each has its name, its pg_trigger.tgtype, and whether it belongs
    # to a foreign key.
    triggers: list[tuple[str, int, bool]]
    row_types: list[int]
    columns: list[tuple[str, int, bool]]  # the name, the type, and whether it has a default


class Database(NamedTuple):
    """What a statement can use without naming it."""

    casts: int  # a number that changes when the user-defined casts do
    operators: int  # the same for user-defined operators
    # The operators, casts ("::") and operator classes ("") whose function is foldable or not harmless. Each has its
    # name, its two types, and its function. Type 0 stands for any type.
    implicit: list[tuple[str, int, int, int]]
    first_schema: str | None  # of the search path, quoted
    settings: dict[str, str]


class Facts(NamedTuple):
    quoted: str
    relation: Relation | None
    type: int | None
    database: Database | None
    # Everything that the name leads to
    relations: dict[int, int]  # for each OID, the version of its attached objects; see `guards.ATTACHED`
    foreign_tables: list[str]
    functions: list[Function]
    overloads: dict[str, tuple[int, int]]  # for each function name, the version and count of user-defined overloads
    types: dict[int, dict[str, Any]]  # as `Types.extended` takes them
    classes: dict[int, int]  # each `Class`, with its earliest stage
    search_path: str  # as it was for the role that asked
    expires_at: float


class Catalog:
    """The pool's facts, by name and by the search path that a borrower has set."""

    def __init__(self, options: ConnectOptions) -> None:
        self._codecs, self._json_loads, self._decoded = options.codecs, options.json_loads, options.decoded
        self.has_codecs = bool(options.codecs)
        self.codecs_sql = qualified("""select name, t.oid, typarray,
            case typtype when 'd' then @format_type(typbasetype, null) end
            from @unnest(array[{}]::@text[]) name join @pg_type t on t.oid = @to_regtype(name)""").format(
            ", ".join(map(quote_literal, options.codecs))
        )
        self._known: dict[tuple[str | None, Name], Facts] = {}
        self._bytes = 0

    def gather(
        self, path: str | None, mentions: Mentions, oids: Iterable[int], own: dict[Name, Facts]
    ) -> dict[Name, Facts | None]:
        """The facts of each name that a statement needs, or None for those that have to be asked.

        `own` has the facts of the statement's attributes, which no other statement shares.
        """
        moment = clock()

        def find(name: Name) -> Facts | None:
            facts = own.get(name) if name.kind == "attribute" else self._known.get((path, name))
            return facts if facts is not None and moment < facts.expires_at else None

        found = self.needs(mentions, oids, find)
        known = {name: facts for name, facts in found.items() if facts is not None}
        if _agree(known.values()):
            return found
        self.drop(path, known)  # so that they are asked together
        own.clear()
        return self.needs(mentions, oids, find)

    def needs(
        self, mentions: Mentions, oids: Iterable[int], find: Callable[[Name], Facts | None]
    ) -> dict[Name, Facts | None]:
        """The names whose facts a statement needs, each with what `find` gives for it."""
        found = {name: find(name) for name in _names_in(mentions, oids)}
        for (qualifier, attribute), uses in mentions.names.items():
            if uses & Use.ATTRIBUTE:
                table = mentions.aliases.get(qualifier)
                facts = table and found[Name("relation", *table)]
                if table is None or (facts and not _has_column(facts, attribute)):
                    found[Name("attribute", None, attribute)] = find(Name("attribute", None, attribute))
        return found

    def parameters(self, names: Sequence[Name]) -> tuple[list[Any], ...]:
        """The parameters of the question about these names."""
        return *map(list, zip(*names, strict=True)), list(self._codecs)

    def read(self, names: Sequence[Name], answer: str) -> dict[Name, Facts]:
        """The facts in the question's answer. A relation that is newer than the transaction's snapshot is left out."""
        described, functions, (_, _, codecs, found) = json.loads(answer)
        functions = {function[0]: function for function in functions}
        types = {it["oid"]: it | {"codec": (codecs or {}).get(str(it["oid"]))} for it in described}
        return {
            name: Facts(
                said["quoted"],
                said["relation"] and Relation(*said["relation"]),
                said["type"],
                said["database"] and Database(*said["database"]),
                {oid: version for oid, version, _ in said["relations"]},
                [foreign for _, _, foreign in said["relations"] if foreign],
                *_functions_of(name, said, functions),
                _with_parts(said["types"], types),
                dict(said["classes"]),
                said["path"],
                clock() + LIFETIME,
            )
            for name, said in zip(names, found, strict=True)
            if said["relation"] or not said["exists"]
        }

    def keep(self, path: str | None, found: Mapping[Name, Facts], size: int, own: dict[Name, Facts]) -> None:
        """Stores the facts that a question has found, except those of a temporary table, which only one session has.

        The facts of an attribute go to `own`, and serve only the statement that asked. No guard checks that there is
        still no function f for t.f to call. That does no harm to a statement that has been parsed already, but could to
        another.
        """
        self._bytes += size
        if self._bytes > MOST_BYTES:
            self._bytes = size
            self._known.clear()
        for name, facts in found.items():
            if name.kind == "attribute":
                own[name] = facts
            elif facts.relation is None or not facts.relation.is_temporary:
                self._known[path, name] = facts

    def drop(self, path: str | None, found: Mapping[Name, Facts]) -> None:
        """Forgets these facts, except any that a newer answer has replaced."""
        for name, facts in found.items():
            if self._known.get((path, name)) is facts:
                self._known.pop((path, name), None)

    def first_types(self, rows: Sequence[Sequence[Any]]) -> Types:
        """The built-in types, and those that have a codec. `rows` is the result of `codecs_sql`."""
        if missing := self._codecs.keys() - {row[0] for row in rows}:
            raise ProgrammingError(f"codecs names the type {min(missing)!r}, which this database does not have")
        for name, _, _, base in rows:
            if base is not None:
                raise ProgrammingError(
                    f"codecs names the domain {name!r}, but the server reports its columns as {base};"
                    " give that type a codec, or convert the values with into="
                )
        functions = [(*oids, self._json_loads) for oids in JSON_TYPES] if self._json_loads else []
        built_in = Types() if self._decoded is None else Types().only(self._decoded)
        return built_in.reading(functions + [(oid, array, self._codecs[name].decode) for name, oid, array, _ in rows])

    def types(self, first: Types, found: Iterable[Facts]) -> Types:
        """The types in `first`, and those that the facts describe."""
        described = [description for facts in found for description in facts.types.values()]
        coded = [t for t in described if t["codec"] and t["kind"] != "domain" and first.get(t["oid"]) is None]
        return first.reading((t["oid"], 0, self._codecs[t["codec"]].decode) for t in coded).extended(described)


def _names_in(mentions: Mentions, oids: Iterable[int]) -> list[Name]:
    names = [Name("oid", None, str(oid)) for oid in oids]
    for (schema, name), uses in mentions.names.items():
        names += [Name("relation", schema, name)] * bool(uses & (Use.RELATION | Use.IN_LITERAL))
        names += [Name("function", schema, name)] * bool(uses & (Use.CALLED | Use.CALLED_ON_A_NAME))
        names += [Name("type", schema, name)] * bool(uses & Use.TYPE)
        names += [Name("function", None, implied) for implied in IMPLIED_FUNCTIONS.get(name, ())]
    return names + [DATABASE] * bool(names or mentions.may_cast)


def _agree(found: Iterable[Facts]) -> bool:
    """Whether the facts give the same version for each object that several of them mention.

    Facts are asked at different times, and by different roles. A guard checks one version of each object, so the
    verdict must not rest on another.
    """
    said: dict[object, object] = {}
    for facts in found:
        claims: list[tuple[object, object]] = [*facts.overloads.items(), *facts.relations.items()]
        claims += [(("type", oid), type_) for oid, type_ in facts.types.items()]
        if facts.database or any(count for _, count in facts.overloads.values()):
            claims.append((None, facts.search_path))
        if any(said.setdefault(subject, claim) != claim for subject, claim in claims):
            return False
    return True


def _functions_of(
    name: Name, said: Mapping[str, Any], described: Mapping[int, list[Any]]
) -> tuple[list[Function], dict[str, tuple[int, int]]]:
    reached = [(described[oid], stage) for oid, stage in said["functions"] if oid in described]
    overloads = {it[1]: (it[-2], it[-1]) for it, _ in reached if it[-1]}
    if said["overloads"]:
        overloads[name.name] = tuple(said["overloads"])
    return [Function(it[0], it[1], stage, *it[2:-2]) for it, stage in reached], overloads


def _has_column(facts: Facts, name: str) -> bool:
    return facts.relation is not None and any(column[0] == name for column in facts.relation.columns)


def _with_parts(oids: list[int], types: Mapping[int, dict[str, Any]]) -> dict[int, dict[str, Any]]:
    found: dict[int, dict[str, Any]] = {}
    while oids:
        if (oid := oids.pop()) in types and oid not in found:
            found[oid] = types[oid]
            oids += [*types[oid]["parts"], types[oid]["array"]]
    return found
