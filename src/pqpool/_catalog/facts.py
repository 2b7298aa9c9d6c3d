"""What the catalog has said of each name, kept for all the statements of a pool.

These facts may be out of date. A statement relies on them only behind a guard, which fails once they are wrong.
"""

from __future__ import annotations

import itertools
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

from pqpool._exceptions import ProgrammingError
from pqpool._io.io import clock
from pqpool._options import ConnectOptions
from pqpool._quoting import qualified, quote_literal
from pqpool._types.types import Types

LIFETIME = 300.0  # seconds; no statement is run from an older Parse, which limits the harm of a bug in a guard
MOST_BYTES = 16 * 1024 * 1024  # of the answers that the facts were read from
JSON_TYPES = ((114, 199), (3802, 3807))


class Name(NamedTuple):
    """What the catalog can be asked about.

    The kinds relation, function, type and attribute (as in t.f, which may call f) are resolved as the session would.
    "any relation", "any function" and "any type" stand for all objects of that name in the schema, or in every schema,
    whatever the role may use. The kinds oid (a type), trigger and routine have an OID for a name.
    """

    kind: str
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
    is_harmless: bool  # it is known without reading it to change nothing, and to run no code that might
    is_trusted: bool  # it came with the server or an extension, so its volatility is taken at its word
    is_public: bool  # every role may execute it
    volatility: str  # pg_proc.provolatile
    parallelism: str  # pg_proc.proparallel
    language: str
    argument_types: list[int]
    result_type: int
    gives_bare_record: bool  # it returns `record`, so the statement has to list its columns' types
    definer: int | None  # the role that it runs as, if it is SECURITY DEFINER
    settings: list[str] | None  # its SET clauses, each as name=value
    source: str | None  # None if it has none that could be read
    version: int


class Trigger(NamedTuple):
    name: str
    oid: int
    events: int  # pg_trigger.tgtype
    is_of_a_key: bool
    is_deferrable: bool


class Relation(NamedTuple):
    oid: int
    qualified_name: str
    kind: str
    is_temporary: bool
    is_rewritten: bool  # a DELETE from it locks other relations too, through a view, a rule or a policy's subquery
    has_policies: bool
    triggers: list[Trigger]  # except those that only check a key
    row_types: list[int]
    columns: list[tuple[str, int, bool]]  # the name, the type, and whether it has a default
    has_identity: bool
    deferrable_events: int  # the bits of tgtype for which it has a deferrable constraint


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
    children_with_triggers: list[int]  # the partitions and other children among them that have triggers of their own
    local_relations: list[str]  # those that a standby lacks, or has its own of
    settings_read: list[str]  # by views and policies; as in `Mentions`
    functions: list[Function]
    overloads: dict[str, tuple[int, int]]  # for each function name, the version and count of user-defined overloads
    namesakes: tuple[int, int]  # the same for the objects that have the name itself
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
        self._versions: dict[str, int] = {}  # of the functions of each name, when they were last asked about
        self.changes = 0  # how often those have differed

    def finder(self, path: str | None, own: dict[Name, Facts]) -> Callable[[Name], Facts | None]:
        """Gives the facts of a name, or None. `own` has those of a statement's attributes, which no other shares."""
        moment = clock()

        def find(name: Name) -> Facts | None:
            facts = own.get(name) if name.kind == "attribute" else self._known.get((path, name))
            return facts if facts is not None and moment < facts.expires_at else None

        return find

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
                said["relation"] and _relation(*said["relation"]),
                said["type"],
                said["database"] and Database(*said["database"]),
                *_relations_of(said["relations"]),
                *_functions_of(name, said, functions),
                tuple(said["namesakes"]),
                _with_parts(said["types"], types),
                dict(said["classes"]),
                said["path"],
                clock() + LIFETIME,
            )
            for name, said in zip(names, found, strict=True)
            if said["relation"] or not said["count"] or name.kind != "relation"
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
            self._versions.clear()
            self.changes += 1
        for name, facts in found.items():
            for function, (version, _) in facts.overloads.items():
                self.changes += self._versions.setdefault(function, version) != version
                self._versions[function] = version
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


def agree(found: Iterable[Facts]) -> bool:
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


def _relations_of(reached: list[list[Any]]) -> tuple[dict[int, int], list[str], list[int], list[str], list[str]]:
    oids, versions, foreign, have_triggers, local, settings = zip(*reached, strict=True) if reached else [()] * 6
    # A constant of type text is shown as the values of its bytes, of which four are its length.
    constants = [[int(byte) % 256 for byte in (it or "").split()[4:]] for each in settings for it in each]
    return (
        dict(zip(oids, versions, strict=True)),
        list(filter(None, foreign)),
        list(itertools.compress(oids, have_triggers)),
        list(filter(None, local)),
        [bytes(constant).decode(errors="replace") for constant in constants],
    )


def _functions_of(
    name: Name, said: Mapping[str, Any], described: Mapping[int, list[Any]]
) -> tuple[list[Function], dict[str, tuple[int, int]]]:
    reached = [(described[oid], stage) for oid, stage in said["functions"] if oid in described]
    overloads = {it[1]: tuple(it[-1]) for it, _ in reached if it[-1]}
    if name.kind.endswith("function"):
        overloads[name.name] = tuple(said["namesakes"])
    return [Function(it[0], it[1], stage, *it[2:-1]) for it, stage in reached], overloads


def _relation(*fields: Any) -> Relation:
    relation = Relation(*fields)
    return relation._replace(triggers=[Trigger(*trigger) for trigger in relation.triggers])


def _with_parts(oids: list[int], types: Mapping[int, dict[str, Any]]) -> dict[int, dict[str, Any]]:
    found: dict[int, dict[str, Any]] = {}
    while oids:
        if (oid := oids.pop()) in types and oid not in found:
            found[oid] = types[oid]
            oids += [*types[oid]["parts"], types[oid]["array"]]
    return found
