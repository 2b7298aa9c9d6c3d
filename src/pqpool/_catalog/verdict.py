"""Judges a statement from what it reaches: may it stay prepared, and is it plain?

A statement may stay prepared only if a guard is known to cover it. It is plain only if it is known to leave the session
alone. Any other statement is parsed afresh, or followed by a reset, which is always right. Each rule gives its reason
as a sentence.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from enum import IntEnum
from itertools import starmap
from typing import NamedTuple

from pqpool._catalog import effects, placement
from pqpool._catalog.checks import Guards, guards_for
from pqpool._catalog.effects import NEXTVAL, Doubt, Harm
from pqpool._catalog.facts import Class, Facts, Name, Stage
from pqpool._catalog.question import MOST_NAMESAKES
from pqpool._catalog.reach import Part, Reach, may_be_inlined
from pqpool._quoting import FIRST_OWN_OID
from pqpool._sql.sql import Use

# The server turns a literal of one of these types into an OID when it parses, and no guard checks that OID.
NAMING_TYPES = {24, 2202, 2203, 2204, 2205, 2206, 3734, 3769, 4089, 4096, 4191}
TEXT_SEARCH = (Class.TEXT_SEARCH_CONFIGURATION, Class.TEXT_SEARCH_DICTIONARY)
# What reads a setting or the role, as a plan spells it.
READERS = {"current_setting", "CURRENT_USER", "CURRENT_ROLE", "SESSION_USER", "USER", "CURRENT_SCHEMA"}


class Trace(IntEnum):
    """What a statement may leave on its session that its borrower could miss on another."""

    STATE = 0  # or the borrower has learnt which backend it has
    LAST_VALUE = 1  # of a sequence, for lastval()
    NOTHING = 2


class Verdict(NamedTuple):
    guards: Guards | None  # None if nothing in the statement can change its meaning
    can_be_kept: bool
    is_plain: bool  # it changes nothing but rows and sequences
    is_plain_read: bool  # it changes not even rows or sequences
    is_portable: bool  # it is a plain read whose answer depends neither on its transaction nor on its backend
    custom_settings: frozenset[str] | None  # that it reads; None unless it is a plain read that a standby may answer
    can_be_grouped: bool  # if it is an INSERT
    has_conflict_clause: bool
    draws: bool  # it may take a sequence's next value
    trace: Trace
    harm: int  # the worst `Harm` that it may do; 0 if it is plain
    doubt: Doubt  # the worst that the plans of its functions may hold
    has_bodies: bool  # the verdict rests on a function's body
    tables: int  # how many its plan may read
    readers: frozenset[str]  # the names that stand for a setting in its plan; empty if it reads none


def judge(reach: Reach) -> Verdict | None:
    """The statement's verdict; None if no guard can cover it."""
    if any(_why_not_guarded(reach)):
        return None
    harm = max((obstacle.harm for obstacle in effects.obstacles(reach)), default=0)
    doubt = max((doubt for _, doubt, _ in effects.held_doubts(reach)), default=Doubt.NONE)
    draws = any(_drawing_parts(reach))
    locks_by_a_view = any(Class.ROW_LOCK in facts.classes for facts in reach.found.values())
    is_read = not harm and reach.parts[0].mentions.is_plain_select and not draws and not locks_by_a_view
    planned = {name for part in reach.parts if part.place.is_inlined for name, it in part.named.items() if it.relations}
    return Verdict(
        guards_for(reach, harm < Harm.UNKNOWN) if reach.found else None,
        not any(_why_not_kept(reach)),
        not harm,
        is_read,
        is_read and placement.is_portable(reach),
        placement.custom_settings(reach) if is_read and not any(placement.why_on_the_primary(reach)) else None,
        not harm and placement.can_be_grouped(reach),
        "conflict" in reach.parts[0].words,
        draws,
        _trace(reach, harm),
        harm,
        doubt,
        any(not call.function.is_harmless and call.function.oid not in reach.unread for call in reach.calls),
        len(planned),
        _readers(reach),
    )


def unguarded_trace(reach: Reach) -> Trace:
    """For a statement that runs with no guard, so that its facts may be minutes old.

    It is not trusted to call a user's function by name, as that may have been replaced by one that takes a lock.
    """
    own = reach.parts[0]
    for name, facts in own.named.items():
        if facts.relation and (facts.relation.is_temporary or (name in own.written and facts.relation.is_rewritten)):
            return Trace.STATE
        if name.kind in ("function", "attribute") and any(not it.is_trusted for it in facts.functions):
            return Trace.STATE
    harm = max((obstacle.harm for obstacle in effects.obstacles(reach)), default=0)
    return Trace.STATE if own.mentions.hides_types else _trace(reach, harm)


def may_run_again(reach: Reach, earlier: Mapping[Name, Facts], may_have_committed: bool) -> bool:
    """For a statement that was sent as plain by the `earlier` facts, and may have run what it reaches now."""
    if may_have_committed:
        return (verdict := judge(reach)) is not None and verdict.is_plain_read
    named = [(earlier[name], facts) for name, facts in reach.parts[0].named.items() if name in earlier]
    return effects.can_be_undone(reach) or any(starmap(_was_altered_under_lock, named))


def _was_altered_under_lock(before: Facts, after: Facts) -> bool:
    """Whether a migration has changed the relation itself, and so waited for the statement's lock on it."""
    old, new = before.relation, after.relation
    if old is None or new is None or old.qualified_name != new.qualified_name:
        return False
    may_have_new_child = old.kind != "v" and after.relations.keys() > before.relations.keys()
    return old != new or (before.relations[old.oid] != after.relations[old.oid] and not may_have_new_child)


def _trace(reach: Reach, harm: int) -> Trace:
    built_in = [call.function for call in reach.calls if call.function.oid < FIRST_OWN_OID and call.is_in_plan]
    if harm > Harm.UNSEEN or any(it.is_harmless and it.parallelism == "r" for it in built_in):  # as pg_backend_pid()
        return Trace.STATE
    return Trace.NOTHING if all(part.is_in_a_trigger for part in _drawing_parts(reach)) else Trace.LAST_VALUE


def _drawing_parts(reach: Reach) -> Iterator[Part]:
    yield from (call.part for call in reach.calls if call.function.oid == NEXTVAL)
    for part in reach.parts:
        if part.fills and any(not it.relation or it.relation.has_identity for it in part.written.values()):
            yield part


def explain(reach: Reach) -> tuple[list[str], list[str]]:
    """Why it is not kept prepared, and why it is not plain."""
    unguarded = list(_why_not_guarded(reach))
    return [*unguarded, *_why_not_kept(reach)], [*unguarded, *(it.reason for it in effects.obstacles(reach))]


def _why_not_guarded(reach: Reach) -> Iterator[str]:
    own = reach.parts[0]
    relations = {name: facts.relation for name, facts in own.named.items() if facts.relation}
    for name, facts in own.named.items():
        if name.kind == "function" and facts.namesakes[1] > MOST_NAMESAKES:
            yield f"{name.name}() has over {MOST_NAMESAKES} definitions in this database, too many to check"
        if name.schema == "pg_temp" or (name in relations and relations[name].is_temporary):
            yield f"{name.name} is temporary"
        if name in relations and name.name in own.mentions.query_names:
            yield f"{name.name} is the name of both a table and a query in WITH"
        if name in own.written and name in relations and relations[name].is_rewritten:
            yield f"a write to {name.name} goes through a view, a rule, or a DELETE policy with a subquery"
        for type_ in facts.types.values() if name.kind != "trigger" else ():
            if type_["relation"] and not type_["is_usable"]:  # and the proof has to name it
                yield f"the type {type_['name']} is in a schema that the role may not use"
    if own.mentions.locks_rows and len(relations) > 1:  # the text does not show which table's rows are locked
        yield "it locks rows, and has several tables"
    for bare in {call.function.name for call in reach.calls if call.part is own and call.function.gives_bare_record}:
        yield f"{bare}() gives a record whose columns the statement must list"
    if own.mentions.hides_types:
        yield "the types within XMLTABLE or JSON_TABLE cannot be checked"


def _why_not_kept(reach: Reach) -> Iterator[str]:
    """The reasons why the statement may not stay prepared.

    A plan checks nobody's right to call a function that it has folded. Nor does it notice a change to a domain's
    default, to a text search configuration or to what a collation's name means.
    """
    for call in reach.calls:
        if call.is_in_plan and call.part.place.is_inlined:
            function = call.function
            doubt, why = effects.doubt_about(function, reach)
            if doubt or (function.oid in reach.unread and not function.is_trusted and may_be_inlined(function)):
                yield f"{effects.subject_of(call)} {why or 'is not read'}, and a kept plan would hold on to it"
    for call, doubt, why in effects.held_doubts(reach):
        # The planner may run the function that keeps it, as when it is asked about a slow run.
        if doubt == Doubt.VALUES:
            yield f"{effects.subject_of(call)} {why}, so the function's plans must not outlast that"
    for part in reach.parts:
        if part.place.is_inlined:
            where = "" if part.owner is None else f"{effects.subject_of(part.owner)} can be inlined, and "
            yield from (where + reason for reason in _why_not_in_a_plan(part))


def _why_not_in_a_plan(part: Part) -> Iterator[str]:
    if part.line is not None and not (part.line.statement.can_be_guarded and not part.line.statement.why_not_kept):
        yield part.line.statement.why_not_kept or "is not understood"
    yield from effects.domains_that_fill(part)
    relations = [facts.relation for facts in part.written.values() if facts.relation]
    takes_literals = {oid for relation in relations for _, oid, _ in relation.columns}
    for name, facts in part.named.items():
        if part.uses.get(name, 0) & (Use.CALLED | Use.ATTRIBUTE) or name.kind == "attribute":
            takes_literals.update(oid for function in facts.functions for oid in function.argument_types)
        stage = min(facts.classes.get(each, Stage.ASIDE) for each in TEXT_SEARCH)
        if stage == Stage.PLAN or (stage == Stage.DEFAULT and name in part.written):
            yield f"{name.name} uses a text search configuration, and a plan would miss a change to that"
        if facts.namesakes[1] > MOST_NAMESAKES:
            yield f"{name.name} has too many namesakes to check"
    if part.mentions.literals and takes_literals & NAMING_TYPES:
        yield "a literal in it may name an object, as one of type regconfig does, and a plan would keep its OID"
    for (schema, collation), uses in part.mentions.names.items():
        if uses & Use.COLLATION and (schema, collation) != (None, "C"):
            yield f"the name of the collation {collation} could come to mean another"


def _readers(reach: Reach) -> frozenset[str]:
    planned = [part for part in reach.parts if part.place.is_inlined]
    in_plan = [call.function for call in reach.calls if call.part in planned and call.function.stage == Stage.PLAN]
    found = {f.name for f in in_plan if f.name in READERS or (f.oid >= FIRST_OWN_OID and f.volatility != "i")}
    is_hidden = any(part.has_hidden_parts() or part.words & effects.USER_WORDS for part in planned)
    return frozenset(found | READERS if found or is_hidden else ())
