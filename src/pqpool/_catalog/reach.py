"""Follows a statement to all that it can reach. A function's body counts as a part of the statement that reaches it.

Each step needs the facts of the one before. So a reach may be incomplete, and then lists the names to ask about.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from pqpool._caching import bounded_cache
from pqpool._catalog.facts import DATABASE, Catalog, Database, Facts, Function, Name, Relation, Stage, Trigger, agree
from pqpool._quoting import FIRST_OWN_OID
from pqpool._sql.bodies import statements_in
from pqpool._sql.sql import Mentions, Statement, Use, statement_for, tokens_of, unquoted

MOST_BODIES = 64  # for one statement; no more are read
TRIGGER_EVENTS = {"insert": 4, "delete": 8, "update": 16}  # as bits of tgtype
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
# Keywords such as IN and LIKE stand for these, so any statement may use them.
COMPARISONS = {"=", "<>", "<", "<=", ">", ">="}
IMPLIED_OPERATORS = COMPARISONS | {"~~", "!~~", "~~*", "!~~*", "~", "!~"}
# Common types that have their own comparison operators. The server prefers those to an operator whose other side is a
# user's type.
SELF_COMPARED = {16, 17, 20, 21, 23, 25, 700, 701, 1082, 1114, 1184, 1186, 1700, 2950, 3802}
EVERY_SCHEMA = (None,)

Find = Callable[[Name], "Facts | None"]


class Line(NamedTuple):
    """One statement of a function's body."""

    statement: Statement
    mentions: Mentions


@bounded_cache(8, lambda source, language: 40 * len(source))
def _lines_of(source: str, language: str) -> list[Line]:
    return [Line(it, it.mentions()) for it in map(statement_for, statements_in(source, language))]


def body_of(function: Function) -> list[Line] | None:
    """None if it is in another language, or too long."""
    if function.source is None or function.language not in ("sql", "plpgsql"):
        return None
    return _lines_of(function.source, function.language)


def may_be_inlined(function: Function) -> bool:
    if function.language != "sql" or function.definer is not None or function.settings:
        return False
    body = body_of(function)
    return body is None or (len(body) == 1 and not body[0].statement.writes)


class Place(NamedTuple):
    """What a part runs under."""

    path: tuple[str | None, ...] | None = None  # the schemas that may be on a function's own search path
    role: int | None = None  # the owner of the nearest SECURITY DEFINER function
    is_inlined: bool = True  # the statement's own plan may hold it
    is_shifted: bool = False  # its role or its settings may differ from the borrower's

    def inside(self, function: Function, is_in_plan: bool) -> Place:
        path = self.path
        for setting in function.settings or ():
            name, _, value = setting.partition("=")
            if name.lower() == "search_path":
                runs = groupby(tokens_of(value), ",".__eq__)
                listed = [unquoted("".join(tokens)) for is_comma, tokens in runs if not is_comma]
                is_clear = all(it and not it.startswith(("$", "'")) for it in listed) or listed == [""]
                path = tuple(dict.fromkeys(["pg_catalog", *filter(None, listed)])) if is_clear else EVERY_SCHEMA
        role, is_inlined = function.definer or self.role, self.is_inlined and is_in_plan and may_be_inlined(function)
        return Place(path, role, is_inlined, self.is_shifted or role is not None or bool(function.settings))

    def names(self, kind: str, schema: str | None, name: str) -> list[Name]:
        """What a name in a body may stand for. Another role may find other schemas on the session's path."""
        if schema is None and self.path is None and self.role is None:
            return [Name(kind, None, name)]
        return [Name(f"any {kind}", it, name) for it in ([schema] if schema else self.path or EVERY_SCHEMA)]


class Part:
    """The statement itself, or a statement in the body of a function that it reaches."""

    def __init__(self, mentions: Mentions, place: Place, owner: Call | None = None, line: Line | None = None) -> None:
        self.mentions, self.place, self.owner, self.line = mentions, place, owner, line
        self.words = {name for qualifier, name in mentions.names if qualifier is None}
        self.events = sum(bit for word, bit in TRIGGER_EVENTS.items() if word in self.words)
        self.uses: dict[Name, int] = {}
        self.named: dict[Name, Facts] = {}
        self.written: dict[Name, Facts] = {}
        self.implicit: set[int] = set()  # the functions behind operators and casts that have been followed

    @property
    def fills(self) -> bool:
        return bool(self.written and {"insert", "default"} & self.words)

    @property
    def is_in_a_trigger(self) -> bool:
        return self.owner is not None and (self.owner.origin.kind == "trigger" or self.owner.part.is_in_a_trigger)

    def has_hidden_parts(self) -> bool:
        relations = [facts.relation for facts in self.named.values() if facts.relation]
        return any(relation.kind == "v" or relation.has_policies for relation in relations)

    def triggers(self, relation: Relation | None) -> list[Trigger]:
        if relation is None:
            return []
        may_move_rows = relation.kind == "p" and "update" in self.words  # by a delete and an insert
        return [trigger for trigger in relation.triggers if may_move_rows or trigger.events & self.events]

    def may_run(self, function: Function, origin: Name) -> bool:
        if function.stage == Stage.DEFAULT:  # a generated column's function is immutable, and runs in any write
            return origin in self.written and (self.fills or function.volatility == "i")
        return function.stage != Stage.WRITE or origin in self.written

    def mentioned(self) -> Iterator[tuple[Name, int]]:
        for (schema, name), uses in self.mentions.names.items():
            kinds = ["relation"] * bool(uses & (Use.RELATION | Use.IN_LITERAL)) + ["type"] * bool(uses & Use.TYPE)
            kinds += ["function"] * bool(uses & (Use.CALLED | Use.CALLED_ON_A_NAME))
            wanted = [(kind, schema, name) for kind in kinds]
            wanted += [("function", None, implied) for implied in IMPLIED_FUNCTIONS.get(name, ())]
            # No parse has shown that t.f in a body is a column. Only a trigger's row is sure to have no other meaning.
            is_of_the_row = schema in ("new", "old") and schema not in self.mentions.aliases and self.is_a_triggers()
            if self.owner is not None and uses & Use.ATTRIBUTE and not is_of_the_row:
                wanted.append(("function", None, name))
            for each in wanted:
                yield from ((it, uses) for it in ([Name(*each)] if self.owner is None else self.place.names(*each)))

    def is_a_triggers(self) -> bool:
        return self.owner is not None and self.owner.function.result_type == 2279 and "returning" not in self.words


class Call(NamedTuple):
    """A function that a part may run."""

    function: Function
    origin: Name  # that leads to it
    part: Part

    @property
    def is_in_plan(self) -> bool:
        """Whether it is in the plan of its part."""
        stage = self.function.stage
        return self.origin.kind != "trigger" and (stage == Stage.PLAN or (stage == Stage.DEFAULT and self.part.fills))


class Reach:
    def __init__(self, mentions: Mentions, find: Find, more: Iterable[Name] = ()) -> None:
        self._find = find
        self.found: dict[Name, Facts] = {}
        self.missing: list[Name] = []
        self.parts = [Part(mentions, Place())]
        self.calls: list[Call] = []
        self.unread: set[int] = set()  # the functions that are not harmless, and whose bodies could not be read
        self._read: set[tuple[int, Place]] = set()
        self._follow(self.parts[0], [*self.parts[0].mentioned(), *((name, 0) for name in more)])
        if self.found or self.missing or mentions.may_cast:
            self._facts(DATABASE)
        followed = 1
        while followed < len(self.parts) or self._follow_implicit():
            for part in self.parts[followed : (followed := len(self.parts))]:
                self._follow(part, list(part.mentioned()))

    @property
    def database(self) -> Database:
        database = self.found[DATABASE].database
        assert database is not None
        return database

    def _facts(self, name: Name) -> Facts | None:
        if name not in self.found and name not in self.missing:
            if (facts := self._find(name)) is None:
                self.missing.append(name)
            else:
                self.found[name] = facts
        return self.found.get(name)

    def _follow(self, part: Part, names: list[tuple[Name, int]]) -> None:
        for name, uses in names:
            part.uses[name] = part.uses.get(name, 0) | uses
            if facts := self._facts(name):
                part.named[name] = facts
                if uses & Use.WRITTEN and name.kind.endswith("relation") and facts.relations:
                    part.written[name] = facts
        more = list(self._attributes(part)) if part.owner is None else []
        for facts in part.written.values():
            more += [Name("trigger", None, str(it.oid)) for it in part.triggers(facts.relation) if not it.is_of_a_key]
        part.named |= {name: facts for name in more if (facts := self._facts(name))}
        for name, facts in part.named.items():
            for function in facts.functions:
                if part.may_run(function, name):
                    self._call(Call(function, name, part))

    def _attributes(self, part: Part) -> Iterator[Name]:
        for (qualifier, attribute), uses in part.mentions.names.items():
            if uses & Use.ATTRIBUTE:
                table = part.mentions.aliases.get(qualifier)
                facts = table and part.named.get(Name("relation", *table))
                columns = facts.relation.columns if facts and facts.relation else ()
                if table is None or (facts and not any(column[0] == attribute for column in columns)):
                    yield Name("attribute", None, attribute)

    def _call(self, call: Call) -> None:
        function = call.function
        self.calls.append(call)
        if function.is_harmless:
            return
        place = call.part.place.inside(function, call.is_in_plan)
        if (function.oid, place) in self._read:
            return
        if len(self._read) >= MOST_BODIES or (body := body_of(function)) is None:
            self.unread.add(function.oid)
            return
        self._read.add((function.oid, place))
        self.parts += [Part(line.mentions, place, call, line) for line in body]

    def _follow_implicit(self) -> bool:
        """Follows the operators, casts and operator classes that each part may use. True if it has found more."""
        count = len(self.calls)
        if DATABASE not in self.found or not self.database.implicit:
            return False
        # One of these functions may return a type that no name leads to.
        has_any = any(part.implicit for part in self.parts)
        own = {oid for name, facts in self.found.items() if has_any or name != DATABASE for oid in facts.types}
        for name, facts in self.found.items():
            own.update(facts.relation.row_types if facts.relation else ())
            if name.kind == "any relation" and facts.relations and not facts.relation:  # its row types are unknown
                own.update(oid for _, *types, _ in self.database.implicit for oid in types)
        for part in self.parts.copy():
            used = {it[3] for it in self.database.implicit if _may_be_used(*it[:3], own, part)} - part.implicit
            part.implicit |= used
            for function in self.found[DATABASE].functions:
                if function.oid in used:
                    self._call(Call(function, DATABASE, part))
        return len(self.calls) > count


def _may_be_used(name: str, source: int, target: int, own_types: set[int], part: Part) -> bool:
    fitting = [oid for oid in (source, target) if oid < FIRST_OWN_OID or oid in own_types]
    if name in IMPLIED_OPERATORS and len(fitting) < 2:  # the other side may be a literal, which takes any type
        return bool(set(fitting) - (SELF_COMPARED if name in COMPARISONS else set()))
    if name in IMPLIED_OPERATORS or name in ("::", ""):
        return len(fitting) == 2
    return name in part.mentions.operators


def gather_reach(
    catalog: Catalog, path: str | None, mentions: Mentions, oids: Iterable[int], own: dict[Name, Facts]
) -> Reach:
    """A statement's reach by the pool's facts. `oids` has types to know as well, and `own` its attributes' facts."""
    more = [Name("oid", None, str(oid)) for oid in oids]
    reach = Reach(mentions, catalog.finder(path, own), more)
    if agree(reach.found.values()):
        return reach
    catalog.drop(path, reach.found)  # so that they are asked together
    own.clear()
    return Reach(mentions, catalog.finder(path, own), more)
