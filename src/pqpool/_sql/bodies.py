"""Reads the body of a function, and lists the SQL that it can run.

Of PL/pgSQL it knows a short list of forms. Each of their expressions becomes a SELECT. Anything else is listed as it
stands, so a form that it does not know, such as EXECUTE, comes out as a statement that is no query. The texts are for
the lexer, and are never sent.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

from pqpool._sql.sql import tokens_of

# The forms that consist of a keyword and an expression, each with the token that ends the expression.
EXPRESSION_ENDS = {
    **dict.fromkeys(("if", "elsif", "elseif", "when"), "then"),
    **dict.fromkeys(("exit", "continue", "raise", "assert", "perform", "return"), ";"),
    "while": "loop",
}


def statements_in(body: str, language: str = "plpgsql") -> list[str]:
    reader = _Reader(body)
    found = reader.statements() if language == "plpgsql" else reader.sql_statements()
    return [" ".join(tokens) for tokens in found if tokens not in (["select"], [])]


def catches_errors(body: str) -> bool:
    return ("exception", "when") in pairwise(token.lower() for token in tokens_of(body))


class _Reader:
    def __init__(self, body: str) -> None:
        self.tokens = tokens_of(body)
        self.words = [token.lower() for token in self.tokens]
        self.at = 0

    def peek(self, ahead: int = 0) -> str:
        return self.words[self.at + ahead] if self.at + ahead < len(self.words) else ";"

    def take_until(self, *ends: str) -> list[str]:
        """The tokens up to one of `ends` outside brackets, which is passed over."""
        start, depth = self.at, 0
        while self.peek() != ";" and (depth or self.peek() not in ends):
            depth += (self.peek() in ("(", "[")) - (self.peek() in (")", "]"))
            self.at += 1
        self.at += 1
        return self.tokens[start : self.at - 1]

    def sql_statements(self) -> Iterator[list[str]]:
        """Those of a function in SQL, whose body may be `BEGIN ATOMIC ... END` or `RETURN ...`."""
        is_atomic = self.words[:2] == ["begin", "atomic"]
        self.at = 2 * is_atomic
        while self.at < len(self.tokens) - is_atomic:
            is_return = self.peek() == "return"
            self.at += is_return
            yield ["select"] * is_return + self.take_until()

    def statements(self) -> Iterator[list[str]]:
        is_declaring = False
        while self.at < len(self.tokens):
            word = self.peek()
            if word in ("<<", "#"):  # a label, or an option of the compiler
                self.at += 3
            elif word in ("declare", "begin"):
                is_declaring = word == "declare"
                self.at += 1
            elif is_declaring:
                yield from self.declaration()
            elif self.is_assignment():
                yield ["select", *self.take_until(":=", "="), ",", *self.take_until()]
            else:
                yield self.statement(word)

    def is_assignment(self) -> bool:
        ahead = 1
        while self.peek(ahead) == ".":
            ahead += 2
        return self.peek(ahead) in (":=", "=", "[")

    def declaration(self) -> Iterator[list[str]]:
        self.at += 1 + (self.peek(1) == "constant")
        words = [token.lower() for token in self.tokens[self.at : self.at + 3]]
        type_ = self.take_until(":=", "=", "default")
        if "cursor" in words:
            yield ["declare", "cursor"]
        elif "%" in type_:  # a table's row, or one of its columns
            name = type_[: type_.index("%")]
            is_row = type_[len(name) + 1].lower() == "rowtype"
            yield ["table", *(name if is_row else name[:-2])] if is_row or len(name) > 1 else ["select"]
        elif words[:1] != ["alias"]:
            yield ["select", "null", "::", *type_]
        if self.words[self.at - 1 : self.at] not in ([";"], []):
            yield ["select", *self.take_until()]

    def statement(self, word: str) -> list[str]:
        if word in ("else", "loop", "exception", ";"):
            self.at += 1
        elif word in ("end", "null", "get"):
            self.take_until()
        elif word == "case":
            self.at += 1
            subject = self.take_until("when")
            return ["select", *subject, ",", *self.take_until("then")]
        elif word in ("for", "foreach"):
            self.take_until("in")
            self.at += self.peek() in ("reverse", "array")
            source = self.take_until("loop")
            is_expression = word == "foreach" or ".." in source
            return ["select"] * is_expression + ["," if it == ".." else it for it in source]
        elif word == "return" and self.peek(1) == "query":
            self.at += 2
            return self.take_until()
        elif word == "raise":
            self.at += 1 + (self.peek(1) in ("debug", "log", "info", "notice", "warning", "exception", "sqlstate"))
            message = self.take_until("using")
            return ["select", *message, *([",", *self.take_until()] if self.peek(-1) == "using" else [])]
        elif word in EXPRESSION_ENDS:
            self.at += 1 + (word == "return" and self.peek(1) == "next")
            return ["select", *self.take_until(EXPRESSION_ENDS[word])]
        else:
            return _without_targets(self.take_until())
        return ["select"]


def _without_targets(tokens: list[str]) -> list[str]:
    """A statement without the INTO clause that names its variables."""
    words = ["", *(token.lower() for token in tokens), "", "", ""]
    for start in range(1, len(tokens) + 1):
        if words[start] == "into" and words[start - 1] not in ("insert", "merge", "import"):
            end = start + 1 + (words[start + 1] == "strict")
            while words[end + 1] in (",", "."):
                end += 2
            return tokens[: start - 1] + tokens[end:]
    return tokens
