"""Where else than on its borrower's own connection a plain statement may run: on any, on a standby, or in a group."""

from __future__ import annotations

import re
from collections.abc import Iterator

from pqpool._catalog.effects import CLOCK_WORDS, subject_of
from pqpool._catalog.facts import Function
from pqpool._catalog.reach import Part, Reach, body_of
from pqpool._quoting import FIRST_OWN_OID
from pqpool._sql.bodies import catches_errors

# The functions that depend on the transaction or the backend, although the catalog marks them parallel safe.
READS_ITS_PLACE = re.compile("now|transaction_timestamp|(mxid_)?age|pg_.*|txid_.*").fullmatch
READS_ITS_SERVER = re.compile("version|(statement|clock)_timestamp|timeofday|uuidv7").fullmatch
IS_CUSTOM = re.compile(
    r"\w+(\.\w+)+", re.ASCII
).fullmatch  # any other setting may be about the transaction or the server


def is_portable(reach: Reach) -> bool:
    """Whether a plain read's answer depends on neither the transaction nor the backend."""
    own, *bodies = reach.parts
    if own.mentions.settings_read or any(map(_reads_the_clock, reach.parts)):
        return False
    unread = [call.function for call in reach.calls if call.function.is_harmless or body_of(call.function) is None]
    return not any(map(_reads_its_place, unread)) and all(IS_CUSTOM(it) for part in bodies for it in _settings(part))


def why_on_the_primary(reach: Reach) -> Iterator[str]:
    """Why a plain read could give another answer on a standby that is up to date."""
    for part in reach.parts:
        if _reads_the_clock(part):
            yield "it reads the clock, and a standby has its own"
        if not all(map(IS_CUSTOM, _settings(part))):
            yield "it may read a setting that is the server's own"
        if any(name in ("cmin", "cmax") for _, name in part.mentions.names):
            yield "it reads cmin or cmax, which the WAL does not carry"
        for facts in part.named.values():
            yield from (f"{name} is unlogged, a sequence or a catalog" for name in facts.local_relations)
    for call in reach.calls:
        function = call.function
        if function.name == "current_setting" and function.oid < FIRST_OWN_OID:
            is_local = call.origin.name != function.name and not (call.is_in_plan and "relation" in call.origin.kind)
        elif function.oid < FIRST_OWN_OID:
            is_local = _reads_its_place(function) or bool(READS_ITS_SERVER(function.name))
        else:  # an extension's may depend on its files or its settings
            is_local = function.is_harmless and function.volatility != "i" and call.is_in_plan
        if is_local:
            yield f"{subject_of(call)} may depend on the server that it runs on"


def custom_settings(reach: Reach) -> frozenset[str]:
    return frozenset(name.lower() for part in reach.parts for name in _settings(part))


def can_be_grouped(reach: Reach) -> bool:
    """For a plain INSERT, which must not be able to tell that it shares a commit, now() and a short lock_timeout."""
    own, *bodies = reach.parts
    written = [facts.relation for facts in own.written.values() if facts.relation]
    if any(relation.deferrable_events & own.events for relation in written):
        return False
    sources = {part.owner.function.source or "" for part in bodies if part.owner}
    if any(map(catches_errors, sources)) or not all(IS_CUSTOM(it) for part in reach.parts for it in _settings(part)):
        return False
    read = {oid for part in bodies for facts in part.named.values() for oid in facts.relations}
    may_meet_the_others = bool({"conflict", "select"} & own.words) or any(it.oid in read for it in written)
    built_in = [call.function.name for call in reach.calls if call.function.oid < FIRST_OWN_OID]
    reads_the_clock = any(map(_reads_the_clock, reach.parts)) or any(map(READS_ITS_PLACE, built_in))
    return not (reads_the_clock and may_meet_the_others)


def _reads_the_clock(part: Part) -> bool:
    return bool(part.words & CLOCK_WORDS) or part.mentions.may_hold_now


def _reads_its_place(function: Function) -> bool:
    return function.volatility != "i" and (function.parallelism != "s" or bool(READS_ITS_PLACE(function.name)))


def _settings(part: Part) -> list[str]:
    """The names that it gives to current_setting, also in views and policies. One that is no literal is empty."""
    return [*part.mentions.settings_read, *(name for facts in part.named.values() for name in facts.settings_read)]
