"""Where in a statement a value can be bound at the server, and still mean what it would as a literal.

Django writes SQL for a driver that pastes each value in. A parameter is no substitute everywhere: `ORDER BY $1` sorts
by a constant, `$1 IS NULL` has no type, and `x + $1` in a select list does not match `x + $2` in its GROUP BY. So this
finds the few places that are known to be safe, and every other value becomes a literal.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

import psycopg

from pqpool import _adapting

LONGEST_BOUND_SQL = 32768
LONGEST_BOUND_LIST = 256

PERCENT = re.compile(r"%(?:\(([^)]+)\))?(.?)", re.DOTALL)
MARK = "\0"  # stands for a placeholder while the statement is read, as no statement can hold it
TOKEN = re.compile(
    r"""(?P<comment> --[^\r\n\0]* | /\*(?:(?!/\*)[^\0])*?\*/ )
      | (?P<other> "[^"\0]*"(?:(?:\.|,[ ])"[^"\0]*")* | [eE]'(?:[^'\\\0]|\\[^\0]|'')*'(?!\s*') | '[^'\\\0]*' )
      | (?P<doubt> ["'$] | /\* | ;(?!\s*\Z) )
      | [^\W\d][\w$]* | \d+ | :: | (?:(?!--|/\*)[-+*/<>=~!@\#%^&|?])+ | \S""",
    re.VERBOSE,
)
IS_A_MODELS = re.compile(r'INSERT INTO "[^ ]+ \("|UPDATE "[^ ]+ SET "').match
VERBS = {"select", "insert", "update", "delete", "merge", "with", "values", "("}
COMPARISONS = {"=", "<>", "!=", "<", "<=", ">", ">=", "like", "ilike", "between", "~", "~*", "!~", "!~*"}
CONTAINMENTS = {"@>", "<@", "&&", "?", "?|", "?&"}
BEFORE_OPERAND = COMPARISONS | CONTAINMENTS | {"+", "-", "*", "/", "limit", "offset"}
AFTER_OPERAND = re.compile(r"\Z|[\s),;:=<>+*/|-]").match
# In `= (%s)` or `= any(%s)`, for example.
BEFORE_BRACKETED_OPERAND = BEFORE_OPERAND | {"any", "all", "upper", "lower"}
CLAUSES = {*["select", "from", "where", "group", "having", "window", "order", "limit", "offset", "returning"]}
BEFORE_EXPRESSION = CLAUSES | {"and", "or"}
# The server compares the expressions of these with each other, if the query groups or is DISTINCT.
MATCHED_CLAUSES = {"select", "group", "having", "window", "order"}


class Place(Enum):
    LITERAL = auto()
    OPERAND = auto()  # bound, unless it is NULL, which `transform_null_equals` sees only as a literal
    STORED = auto()  # in VALUES or SET
    STORED_BY_HAND = auto()  # in those too, but in SQL that is not the ORM's, so a value may not suit its column


class Template(NamedTuple):
    texts: list[str]  # around the placeholders, and so one more than those
    names: list[str] | None
    places: list[Place]


@dataclass
class Level:
    """What is known inside one pair of brackets."""

    opened_after: str = ""
    is_list: bool = False  # of IN, or a row of VALUES
    wants_literals: bool = False  # because of where it stands in an outer level
    clause: str = ""
    cases: int = 0  # the CASE expressions that have not ended
    awaits_and: bool = False  # of a BETWEEN
    start: int = 0  # the position of its opening bracket among the tokens


def _split(sql: str) -> tuple[list[str], list[str] | None]:
    texts, names, start = [""], [], 0
    for found in PERCENT.finditer(sql):
        texts[-1] += sql[start : found.start()]
        start = found.end()
        if found[0] == "%%":
            texts[-1] += "%"
        elif found[2] in ("s", "b", "t"):
            texts.append("")
            names.append(found[1])
        elif found[0] == "%":  # at the very end
            texts[-1] += "%"
        else:
            raise psycopg.ProgrammingError(f"{found[0]!r} is no placeholder; write %s or %(name)s, and %% for a %")
    texts[-1] += sql[start:]
    if any(names) and not all(names):
        raise psycopg.ProgrammingError("positional and named placeholders cannot be mixed")
    return texts, names if any(names) else None


def _tokens(texts: list[str]) -> list[str]:
    """The list is empty if a placeholder may be inside quotes or a comment, or if this is not one query."""
    sql, tokens = MARK.join(texts), []
    if sql.count(MARK) != len(texts) - 1:
        return []
    for found in TOKEN.finditer(sql):
        if found.lastgroup == "doubt" or (found.lastgroup == "comment" and sql.startswith(MARK, found.end())):
            return []
        if found.lastgroup != "comment":
            tokens.append("name" if found.lastgroup else found[0].lower())
    return tokens if tokens and tokens[0] in VERBS else []


class _Reader:
    def __init__(self, tokens: list[str]) -> None:
        self.tokens = ["", *tokens, "", "", "", ""]
        self.groups = "group" in tokens or "distinct" in tokens
        self.levels = [Level()]
        self.places: list[Place] = []

    def read(self) -> None:
        follows_between = False
        for at, token in enumerate(self.tokens):
            level, before = self.levels[-1], self.tokens[at - 1]
            if token == MARK:
                self.places.append(self.place_at(at, level, follows_between))
            elif token == "(":
                is_row = level.clause == "values" and before in ("values", ",")
                self.levels.append(Level(before, is_row or before == "in", self.wants_literals(level), start=at))
            elif token == ")" and len(self.levels) > 1:
                self.close(self.levels.pop(), at)
            elif before not in (".", "as"):  # after which a keyword is only a name
                self.note_word(level, before, token)
            follows_between = token == "and" and level.awaits_and
            level.awaits_and = token == "between" or (level.awaits_and and token != "and")

    def wants_literals(self, level: Level) -> bool:
        """The target of ON CONFLICT is matched too, with the definition of an index. And the server drops the arms of
        a CASE that literals rule out, before it evaluates the constants in the rest.
        """
        is_matched = level.clause == "conflict" or (self.groups and level.clause in MATCHED_CLAUSES)
        return level.wants_literals or is_matched or level.cases > 0

    def note_word(self, level: Level, before: str, word: str) -> None:
        level.cases += (word == "case") - (word == "end" and level.cases > 0)
        if level.clause == "conflict":
            level.clause = "do" if word == "do" else "conflict"
        elif (
            (word in CLAUSES and before != "distinct")
            or (word == "conflict" and before == "on")
            or (word in ("values", "set") and level.clause not in MATCHED_CLAUSES)  # either can be a column's name
        ):
            level.clause, level.is_list = word, False

    def place_at(self, at: int, level: Level, follows_between: bool) -> Place:
        before, after = self.tokens[at - 1], self.tokens[at + 1]
        is_alone = (before, after) == ("(", ")")
        cast = self.tokens[at + 1 + is_alone : at + 3 + is_alone]
        if self.wants_literals(level) or after in ("[", ".", "name"):
            return Place.LITERAL
        word = level.opened_after if is_alone else before  # which could name a function, or the type of a literal
        if cast[0] == "::" and (word in BEFORE_EXPRESSION or not word.isidentifier()):
            # The fields of `interval day` and the like say how its literal is read.
            is_compared = self.tokens[at + 3 + is_alone] in COMPARISONS
            return Place.LITERAL if cast[1] == "interval" or is_compared else Place.STORED
        if before in COMPARISONS and (self.tokens[at - 2].isdigit() or self.tokens[at - 2] == MARK):
            return Place.LITERAL  # the server decides such a condition before it plans what depends on it
        if level.is_list and before in ("(", ",") and after in (",", ")"):
            return Place.OPERAND if level.opened_after == "in" else Place.STORED
        if before in BEFORE_OPERAND or follows_between or (is_alone and level.opened_after in BEFORE_BRACKETED_OPERAND):
            return Place.STORED if level.clause == "set" else Place.OPERAND
        return Place.LITERAL

    def close(self, level: Level, at: int) -> None:
        """A long IN list gets literals, as its exact length is unlikely to come again."""
        count = (at - level.start) // 2
        is_long = level.opened_after == "in" and count > LONGEST_BOUND_LIST
        if is_long and self.tokens[level.start + 1 : at] == [MARK, ","] * (count - 1) + [MARK]:
            self.places[-count:] = [Place.LITERAL] * count


def literal_template(sql: str) -> Template:
    texts, names = _split(sql)
    return Template(texts, names, [Place.LITERAL] * (len(texts) - 1))


@_adapting.bounded_cache(4, lambda sql: 2 * len(sql) + 70 * sql.count("%"))
def _short_template(sql: str) -> Template:
    literal = literal_template(sql)
    tokens = _tokens(literal.texts) if literal.places else []
    # A value that touches a word or a quote would run into it.
    if not tokens or not all(map(AFTER_OPERAND, literal.texts[1:])) or not all(literal.texts[1:-1]):
        return literal
    reader = _Reader(tokens)
    reader.read()
    stored = Place.STORED if IS_A_MODELS(sql) or not {"insert", "update"} & {*tokens} else Place.STORED_BY_HAND
    places = [stored if place is Place.STORED else place for place in reader.places]
    return literal._replace(places=places)


def template_of(sql: str) -> Template:
    return _short_template(sql) if len(sql) <= LONGEST_BOUND_SQL else literal_template(sql)
