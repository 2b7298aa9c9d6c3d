"""Recognises a statement that does nothing but make settings, and finds their names.

The server lists no custom setting such as `app.tenant`. So only such a statement shows for certain which ones it made.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Any

from pqpool._sql.sql import tokens_of

# The forms of SET and RESET that have keywords in place of a name.
STANDS_FOR = {
    "schema": ["search_path"],
    "time": ["timezone"],
    "names": ["client_encoding"],
    "xml": ["xmloption"],
    "authorization": ["session_authorization"],
    "characteristics": [f"default_transaction_{name}" for name in ("isolation", "read_only", "deferrable")],
    "transaction": [],
    "constraints": [],
}
# These two match tokens that are parted by single blanks.
_NAME = r'(?:\w+|"[\w.]+")'
SET = re.compile(rf"(?:re)?set (?:session |local )*({_NAME}(?: \. {_NAME})*)(?: |$)").match
_OPERAND = r"(?:'[\w.]*'|\$?\w+)(?: :: (?:text|varchar|bool|boolean))?"
_VALUE = rf"{_OPERAND}(?: \|\| {_OPERAND})*"
CALL = re.compile(rf"(?:pg_catalog \. )?set_config \( ('[\w.]+'|\$\w+)(?: :: \w+)? , {_VALUE} , {_OPERAND} \)(?: , |$)")
IS_A_NAME = re.compile(r"[\w.]+").fullmatch


def settings_set_by(sql: str, runs: Iterable[Sequence[Any]] = ()) -> list[str] | None:
    """The settings that one SET, RESET or `select set_config(...)` makes. None if the statement may do more.

    `runs` has the parameters for each run of it.
    """
    tokens = [token for token in tokens_of(sql) if token != ";"]
    text = " ".join("''" if token[-1] in "'$" and not IS_A_NAME(token[1:-1]) else token.lower() for token in tokens)
    if found := SET(text):
        name = re.sub('[ "]', "", found[1])
        names = STANDS_FOR.get(name, [name])
    elif text.startswith("select ") and CALL.sub("", text) == "select ":
        placeholders = list(dict.fromkeys(token.lower() for token in tokens if token[0] == "$" and token[-1] != "$"))
        names = []
        for given in CALL.findall(text):
            if given[0] == "'":
                names.append(given.strip("'"))
            else:
                position = int(given[1:]) - 1 if given[1].isdigit() else placeholders.index(given)
                names += [str(run[position]).lower() for run in runs] or [""]
    else:
        return None
    # The server cannot show a seed, and RESET ALL names nothing.
    return names if all(IS_A_NAME(name) and name not in ("seed", "all") for name in names) else None
