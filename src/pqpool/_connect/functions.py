"""What a new connection asks about the database's functions."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from pqpool._catalog import survey
from pqpool._catalog.effects import Doubt, doubt_about
from pqpool._catalog.facts import Catalog, Facts, Name
from pqpool._catalog.question import ABOUT_NAMES, ABOUT_THE_DATABASE, ABOUT_THE_REST, BEFORE_QUESTION
from pqpool._catalog.reach import Reach
from pqpool._exceptions import NotSupportedError, ProgrammingError
from pqpool._quoting import quote_literal
from pqpool._sql.sql import statement_for
from pqpool._wire.wire import Wire


def take_survey(wire: Wire, catalog: Catalog, deadline: float) -> survey.Survey:
    """Assumes the worst if the role may not read the functions, or if no look would work."""
    is_flushed = survey.WAS_FLUSHED.replace("$2", f"'{survey.new_decoy()}'")
    may_gain_roles = f"{survey.HAS_NARROW_GRANTS} and not {survey.HAS_OTHER_ROLES}"
    asked = f"select ({survey.DIGEST}), array({survey.IMMUTABLES}), {may_gain_roles}, {is_flushed}"
    try:
        digest, immutables, could_matter, shows_flushes = wire.ask(f"set local jit = off; {asked}", deadline)[0]
        has_doubtful = len(immutables) > survey.MOST_IMMUTABLES or _any_is_doubtful(immutables, wire, catalog, deadline)
    except (ProgrammingError, NotSupportedError):
        return survey.WORST
    return survey.survey_from(digest, has_doubtful, could_matter) if shows_flushes else survey.WORST


def _any_is_doubtful(oids: Sequence[str], wire: Wire, catalog: Catalog, deadline: float) -> bool:
    names = [Name("routine", None, oid) for oid in oids]
    reach = reach_of("", None, wire, catalog, deadline, names)
    functions = [call.function for call in reach.calls if str(call.function.oid) in oids]
    return bool(reach.missing) or any(doubt_about(function, reach)[0] == Doubt.VALUES for function in functions)


def reach_of(
    sql: str, path: str | None, wire: Wire, catalog: Catalog, deadline: float, more: Sequence[Name] = ()
) -> Reach:
    """Asks the catalog under that search path until the reach is complete, or the catalog tells no more. Blocks."""
    found: dict[Name, Facts] = {}
    while (reach := Reach(statement_for(sql).mentions(), found.get, more)).missing:
        script = [f"select pg_catalog.set_config('search_path', {quote_literal(path)}, true)"] if path else []
        script += [BEFORE_QUESTION.decode(), ABOUT_THE_DATABASE.decode()]
        script += [_with_arrays(ABOUT_NAMES.decode(), catalog.parameters(reach.missing)), ABOUT_THE_REST.decode()]
        answer = catalog.read(reach.missing, wire.ask(";".join(script), deadline)[0][0])
        if not answer:
            break
        found |= answer
    return reach


def _with_arrays(sql: str, arrays: Iterable[Iterable[str | None]]) -> str:
    items = [",".join("null" if it is None else quote_literal(it) for it in array) for array in arrays]
    return re.sub(r"\$(\d)", lambda at: f"(array[{items[int(at[1]) - 1]}]::pg_catalog.text[])", sql)
