"""Brings a borrow's settings in line with `using_settings`, just before each statement.

While the borrow has left nothing on a session, they are the borrow's own `settings`, and cost nothing. After that a
statement of ours sets them, and reads the old values for when the block ends. Inside a transaction it sets them
locally, so the server takes them back at the transaction's end, or at a rollback to a savepoint. This follows suit.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

import pqpool
from pqpool import _adapting, driver
from pqpool.django import _settings
from pqpool.django._source import Source

ABOUT_A_SAVEPOINT = re.compile(r'(savepoint|release|rollback\b.*?\bto)\s.*?("[^"]*"|\w+)[\s;]*$', re.I | re.S).match
IN_A_SCRIPT = "a script that controls the transaction could undo using_settings(); run its statements one at a time"


class State(NamedTuple):
    in_force: Mapping[str, str] | None  # None if that is not certain
    outside: Mapping[str, str]  # the values to put back, for the names that a block has changed


NOTHING_SET = State(_settings.NO_SETTINGS, {})


class Switch:
    def __init__(self, source: Source, lease: driver.AnyConnection) -> None:
        self._source, self._lease = source, lease
        self._state = NOTHING_SET
        # Once something is set locally: the state when the transaction began, and then at each later savepoint.
        self._marks: list[tuple[str, State]] = []

    def _wanted(self) -> Mapping[str, str]:
        return _settings.wanted(self._source.recipe.alias)

    @property
    def time_zone(self) -> str | None:
        """The TimeZone that a block has put in force, if any."""
        return (self._state.in_force or _settings.NO_SETTINGS).get("timezone")

    def is_due(self) -> bool:
        return self._wanted() is not self._state.in_force or bool(self._marks)

    async def before(self, sql: str) -> None:
        statement, wanted = driver.statement_for(sql), self._wanted()
        if self._marks and not self._lease.in_transaction:
            self._end_transaction()
        control = statement.without_literals if statement.controls_transaction else ""
        only_rolls_back = not statement.is_script and control.lower().startswith(("rollback", "abort"))
        if wanted != self._state.in_force and not only_rolls_back and not driver.is_failed(self._lease):
            await self._switch_to(wanted)
        if control and statement.is_script and (self._marks or wanted != self._state.in_force):
            raise pqpool.NotSupportedError(IN_A_SCRIPT)
        if control and self._marks:
            self._follow(control)

    async def _switch_to(self, wanted: Mapping[str, str]) -> None:
        defaults = self._source.defaults
        if driver.is_lazy(self._lease):  # as one that held a connection could wait for itself
            self._source.learn_defaults(wanted)
        are_known = wanted.keys() <= defaults.keys()
        if _adapting.replace_settings(self._lease, wanted if are_known else None):
            self._state = State(wanted, {name: defaults[name] for name in wanted}) if are_known else NOTHING_SET
            if are_known:
                return
        # The borrow's own settings may never have reached the server, and nor may these.
        self._state = State(None if self._state.outside else _settings.NO_SETTINGS, self._state.outside)
        is_local = self._lease.in_transaction
        if is_local and not self._marks:
            self._marks.append(("", self._state))
        self._state = State(wanted, await self._set(wanted, self._state.outside, is_local))

    async def _set(self, wanted: Mapping[str, str], outside: Mapping[str, str], is_local: bool) -> dict[str, str]:
        """Returns the values to put back later."""
        new = [name for name in wanted if name not in outside]
        pairs = _adapting.switch_to({**outside, **wanted})
        calls = [f"pg_catalog.current_setting({driver.quote_literal(name)}, true)" for name in new] + [
            f"pg_catalog.set_config({driver.quote_literal(name)}, ${number}, {is_local})"
            for number, (name, _) in enumerate(pairs, 1)
        ]
        (row,) = await driver.execute(self._lease, f"select {', '.join(calls)}", [value for _, value in pairs])
        return {name: outside[name] if name in outside else row[new.index(name)] or "" for name in wanted}

    def _follow(self, control: str) -> None:
        found = ABOUT_A_SAVEPOINT(control)
        if found is None:
            return None if control.lower().startswith(("begin", "start")) else self._end_transaction()
        verb, name = found[1].lower(), found[2].strip('"') if found[2][0] == '"' else found[2].lower()
        # One that is not among the marks is older than all of them.
        at = max([at for at, (marked, _) in enumerate(self._marks) if marked == name], default=0)
        if verb == "savepoint":
            self._marks.append((name, self._state))
        elif verb == "release":
            del self._marks[max(at, 1) :]
        else:
            self._state = self._marks[at][1]
            del self._marks[at + 1 :]

    def _end_transaction(self) -> None:
        self._state, self._marks = self._marks[0][1], []
