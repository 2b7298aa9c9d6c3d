"""Keeps users' text as text where it goes into SQL."""

from pqpool._exceptions import ProgrammingError

FIRST_OWN_OID = 12000  # see `qualified`
LONGEST_NAME = 63  # bytes; the server would cut a longer one, which could then mean another object


def quote_identifier(*parts: str) -> str:
    """Makes a name safe to put into SQL, where a parameter cannot stand.

    Args:
        *parts: The name. Several make a qualified one, as in `"schema"."table"`.

    Returns:
        The name in double quotes.

    Raises:
        ProgrammingError: A part is empty, holds a NUL, or is longer than 63 bytes.
    """
    if not parts:
        raise TypeError("quote_identifier() needs a name")
    for part in parts:
        if not isinstance(part, str):
            raise TypeError(f"a name must be a str, not {type(part).__name__}")
        if not part or "\0" in part:
            raise ProgrammingError("a name cannot be empty or hold a NUL character")
        if len(part.encode(errors="replace")) > LONGEST_NAME:
            raise ProgrammingError(f"a name may have at most {LONGEST_NAME} bytes: {part[:LONGEST_NAME]!r}...")
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts)


def quote_literal(text: str) -> str:
    """A string literal that reads the same under either setting of standard_conforming_strings."""
    quoted = "'" + text.replace("'", "''") + "'"
    return " E" + quoted.replace("\\", "\\\\") if "\\" in text else quoted  # the blank parts it from a word before it


def qualified(sql: str) -> str:
    """SQL of our own, on one line. In it `@name` is pg_catalog's, whatever the search path holds.

    `@own` is the least OID of what is not compiled into the server. Users' objects usually begin at 16384, but those
    made in single-user mode follow straight on initdb's.
    """
    return " ".join(sql.split()).replace("@own", str(FIRST_OWN_OID)).replace("@", "pg_catalog.")
