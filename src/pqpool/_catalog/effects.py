"""What the code that a statement reaches can do to the session, and what a plan that holds it could carry over."""

from __future__ import annotations

import re
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

from pqpool._catalog.facts import DATABASE, Class, Function
from pqpool._catalog.question import MOST_CHILDREN, MOST_NAMESAKES, RUNS_CODE, TIME_LITERAL
from pqpool._catalog.reach import Call, Part, Reach, may_be_inlined
from pqpool._quoting import FIRST_OWN_OID
from pqpool._sql.sql import Use

NEXTVAL = 1574
LONGEST_SHOWN = 80  # characters of a statement in a body
LANGUAGES = {"plpgsql": "PL/pgSQL", "sql": "SQL"}
CLOCK_WORDS = {"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"}
USER_WORDS = {"current_user", "current_role", "session_user", "system_user", "user", "current_schema"}
# The types on which no cast and no operator depends on a setting: booleans, integers, numeric, strings, uuid and JSON,
# with their arrays.
SETTLED_TYPES = {16, 19, 20, 21, 23, 25, 114, 1042, 1043, 1700, 2950, 3802}
SETTLED_TYPES |= {1000, 1003, 1016, 1005, 1007, 1009, 199, 1014, 1015, 1231, 2951, 3807}
IS_SETTLED_NAME = re.compile(
    "bool(ean)?|name|(small|big)?int(eger|[248])?|text|jsonb?|(var|bp)?char(acter)?|numeric|decimal|uuid"
).fullmatch
# The built-in functions that make a value of another type from values of those.
IS_UNSETTLING = re.compile("make_.*|to_(date|time.*)|date.*|time.*|interval|money|reg[a-df-z].*").fullmatch
IS_UNSEEN = re.compile("random|pg_(sleep.*|notify|(try_)?advisory_xact_lock.*|current_xact_id)|txid_current").fullmatch
STAYS_IN_THE_SESSION = re.compile("nextval|currval|lastval|set_config|setseed|pg_(try_)?advisory_.*").fullmatch
OVERLOADED = {"length", "numeric", "generate_series"}  # these are stable only for other types


class Harm(IntEnum):
    UNSEEN = 1  # it needs the reset, but leaves nothing that its borrower could tell from another session
    STATE = 2  # it may leave session state, but no setting
    SETS = 3
    UNKNOWN = 4  # it may do anything, as dynamic SQL may


class Doubt(IntEnum):
    """What a plan that holds a function could carry from one borrower to the next."""

    NONE = 0
    RIGHTS = 1  # the server checks the right to execute it only when it makes the plan
    VALUES = 2  # it is IMMUTABLE, but not shown to be so


class Obstacle(NamedTuple):
    """Something that keeps a statement from being plain."""

    reason: str
    harm: Harm


def subject_of(call: Call) -> str:
    """The function, and how the statement comes to it."""
    function, origin, part = call
    if origin == DATABASE:
        return f"{function.name}(), behind an operator or a cast,"
    if origin.kind == "trigger":
        names = {str(it.oid): it.name for facts in part.written.values() for it in part.triggers(facts.relation)}
        return f"{function.name}(), which the trigger {names[origin.name]} runs,"
    if origin.name != function.name:
        return f"{function.name}(), which {origin.name} uses,"
    return f"{function.name}(), which {part.owner.function.name}() calls," if part.owner else f"{function.name}()"


def shown(part: Part) -> str:
    assert part.line is not None
    text = re.sub(r" ?([.(]) | (?=[,)])", r"\1", part.line.statement.without_literals)
    return text if len(text) <= LONGEST_SHOWN else f"{text[:LONGEST_SHOWN]}..."


def obstacles(reach: Reach) -> Iterator[Obstacle]:
    for call in reach.calls:
        if call.function.oid in reach.unread and call.function.oid != NEXTVAL:
            yield _about_unread(call)
    for part in reach.parts:
        if part.owner is not None:
            yield from _in_body(part, part.owner)
        yield from _in_tables(part)
        yield from (Obstacle(reason, Harm.UNKNOWN) for reason in domains_that_fill(part))
    for call, doubt, why in held_doubts(reach):
        # Such a plan is not even for the same borrower's next statement.
        harm = Harm.SETS if doubt == Doubt.VALUES and call.part.place.is_shifted else Harm.UNSEEN
        yield Obstacle(f"{subject_of(call)} {why}, so the function's plans must not outlast that", harm)


def can_be_undone(reach: Reach) -> bool:
    """Whether a rollback and a reset undo all that it can do, except that a sequence keeps its gap."""
    unread = {call.function.name for call in reach.calls if call.function.oid in reach.unread}
    is_known = all(obstacle.harm < Harm.UNKNOWN for obstacle in obstacles(reach))
    return is_known and all(IS_UNSEEN(name) or STAYS_IN_THE_SESSION(name) for name in unread)


def _about_unread(call: Call) -> Obstacle:
    function = call.function
    kind, harm = LANGUAGES.get(function.language, function.language), Harm.UNKNOWN
    if function.language in ("c", "internal"):
        kind = "volatile" if function.volatility == "v" else "built-in" if function.oid < FIRST_OWN_OID else "C"
    elif function.language in LANGUAGES:
        return Obstacle(f"{subject_of(call)} is not read, as it is too long, or one of too many", harm)
    if function.oid < FIRST_OWN_OID and not re.search(RUNS_CODE, function.name):
        harm = Harm.SETS if function.name == "set_config" else Harm.UNSEEN if IS_UNSEEN(function.name) else Harm.STATE
    return Obstacle(f"{subject_of(call)} is a {kind} function, which could change the session", harm)


def _in_body(part: Part, owner: Call) -> Iterator[Obstacle]:
    assert part.line is not None
    if not part.line.statement.can_be_guarded or part.mentions.hides_types:
        yield Obstacle(f"{subject_of(owner)} has a statement that is not understood: {shown(part)}", Harm.UNKNOWN)
    elif not part.mentions.is_plain_select:
        yield Obstacle(f"{subject_of(owner)} has a statement that writes or locks: {shown(part)}", Harm.UNSEEN)
    for name, facts in part.named.items():
        is_unclear = name in part.written and (facts.relation is None or facts.relation.is_rewritten)
        # A function's plan may still hold the relation that a newer one hides.
        hides_another = name.kind == "relation" and facts.namesakes[1] > 1 and not part.place.is_inlined
        if facts.namesakes[1] > MOST_NAMESAKES or is_unclear or hides_another:
            yield Obstacle(f"{subject_of(owner)} uses {name.name}, which cannot be followed", Harm.UNKNOWN)


def _in_tables(part: Part) -> Iterator[Obstacle]:
    for name, facts in part.named.items():
        yield from (Obstacle(f"{table} is a foreign table", Harm.UNSEEN) for table in facts.foreign_tables)
        if Class.MANY_CHILDREN in facts.classes:
            reason = f"{name.name} reaches a table with over {MOST_CHILDREN} partitions, too many to check"
            yield Obstacle(reason, Harm.UNKNOWN)
    for name, facts in part.written.items():
        for trigger in part.triggers(facts.relation):
            if trigger.is_of_a_key:
                reason = f"the foreign key {trigger.name} carries a change to {name.name} into another table"
                yield Obstacle(reason, Harm.UNKNOWN)
            elif trigger.is_deferrable:  # after the recheck too, so its function may be another by then
                yield Obstacle(f"{name.name} has the trigger {trigger.name}, which may run at the commit", Harm.UNKNOWN)
        # The guard holds no lock on the other tables, so they could gain a trigger after it has run.
        if len(facts.relations) > 1 and facts.relation and not facts.relation.is_rewritten:
            harm = Harm.UNKNOWN if set(facts.children_with_triggers) - {facts.relation.oid} else Harm.UNSEEN
            reason = f"a write to {name.name} reaches other tables: partitions, a parent, or those in a policy"
            yield Obstacle(reason, harm)


def domains_that_fill(part: Part) -> Iterator[str]:
    for name, facts in part.written.items() if part.fills else ():
        given = () if "default" in part.words else part.mentions.given_columns.get((name.schema, name.name), ())
        for column, oid, has_default in facts.relation.columns if facts.relation else ():
            if not has_default and column not in given and facts.types.get(oid, {}).get("kind") == "domain":
                yield f"{name.name}.{column} may take its default from a domain, which could change unnoticed"


def doubt_about(function: Function, reach: Reach) -> tuple[Doubt, str]:
    """What a plan that calls the function could carry over, and why."""
    if function.volatility == "i" and not function.is_trusted and (why := next(why_not_immutable(function, reach), "")):
        return Doubt.VALUES, f"is IMMUTABLE, but {why}"
    if not function.is_public and (function.volatility == "i" or may_be_inlined(function)):
        return Doubt.RIGHTS, "can be folded into a plan, but PUBLIC may not execute it"
    return Doubt.NONE, ""


def held_doubts(reach: Reach) -> Iterator[tuple[Call, Doubt, str]]:
    """The doubtful functions in the plans that other functions keep, and those that keep a doubtful literal."""
    for part in reach.parts:
        if part.owner and not part.place.is_inlined and re.search(TIME_LITERAL, part.mentions.literals, re.IGNORECASE):
            yield part.owner, Doubt.VALUES, f"has a literal that a setting may shape: {shown(part)}"
    for call in reach.calls:
        if call.part.owner is not None and call.is_in_plan:
            doubt, why = doubt_about(call.function, reach)
            # The plans of a SECURITY DEFINER function serve only its owner.
            if doubt == Doubt.VALUES or (doubt and call.part.owner.function.definer is None):
                yield call, doubt, why


def why_not_immutable(function: Function, reach: Reach) -> Iterator[str]:
    """Nothing, if its body calls only trusted, immutable functions, and has only types that no setting shapes.

    The lexer knows no types. So any type that is in sight may be cast to text, or be given to any operator.
    """
    if function.oid in reach.unread:
        yield "its body cannot be read"
    if not SETTLED_TYPES.issuperset([*function.argument_types, function.result_type]):
        yield "has a type whose casts or operators may depend on a setting"
    for part in reach.parts:
        if part.owner is None or part.owner.function.oid != function.oid:
            continue
        assert part.line is not None
        types = [name.name for name, uses in part.uses.items() if uses & Use.TYPE and name.kind.endswith("type")]
        is_doubtful = not part.line.statement.can_be_guarded or bool(part.words & (CLOCK_WORDS | USER_WORDS))
        is_doubtful = is_doubtful or any(facts.relations or facts.types for facts in part.named.values())
        if is_doubtful or not all(map(IS_SETTLED_NAME, types)):
            yield f"may depend on more than its arguments: {shown(part)}"
        for called in (call.function for call in reach.calls if call.part is part):
            is_immutable = called.volatility == "i" or (called.oid < FIRST_OWN_OID and called.name in OVERLOADED)
            if not is_immutable or not (called.is_trusted and called.is_public) or IS_UNSETTLING(called.name):
                yield f"calls {called.name}()"
