"""Python values for the PostgreSQL values that the standard library has no class for."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Generic, NamedTuple, TypeVar

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Json:
    """Sends `value` as JSON. A str or None needs this; so does a list or a number, unless the SQL wants JSON there."""

    value: Any


@dataclass(frozen=True)
class Range(Generic[T]):
    """A range. None is no bound; `bounds` is "[)", "[]", "(]", "()" or "empty"."""

    lower: T | None = None
    upper: T | None = None
    bounds: str = "[)"

    def __post_init__(self) -> None:
        if self.bounds == "empty":
            if self.lower is not None or self.upper is not None:
                raise ValueError("an empty Range has no lower or upper bound")
        elif self.bounds in ("[)", "[]", "(]", "()"):
            # As on the server, a missing bound is never inclusive.
            opening = "(" if self.lower is None else self.bounds[0]
            closing = ")" if self.upper is None else self.bounds[1]
            object.__setattr__(self, "bounds", opening + closing)
        else:
            raise ValueError(f'bounds must be "[)", "[]", "(]", "()" or "empty", not {self.bounds!r}')


class Interval(timedelta):
    """A timedelta that keeps an interval's months, days and hours apart, so that it is written back unchanged.

    As a timedelta it counts 365 days for each whole year, and 30 for each further month. `calendar_days` are the
    days of `rest` that a clock change lengthens or shortens; by default, all its whole days.
    """

    __slots__ = ("_days", "_months", "_rest")
    _days: int
    _months: int
    _rest: timedelta

    def __new__(cls, months: int, rest: timedelta = timedelta(), calendar_days: int | None = None) -> Interval:
        years, further = divmod(abs(months), 12)
        in_months = (years * 365 + further * 30) * (-1 if months < 0 else 1)
        self = super().__new__(cls, in_months + rest.days, rest.seconds, rest.microseconds)
        self._months, self._rest = months, rest
        self._days = whole_days(rest) if calendar_days is None else operator.index(calendar_days)
        return self

    @property
    def months(self) -> int:
        """The whole months, years included."""
        return self._months

    @property
    def rest(self) -> timedelta:
        """The days and time beside the months."""
        return self._rest

    @property
    def calendar_days(self) -> int:
        """The part of `rest` that the server counts in days. It counts the remainder in hours."""
        return self._days

    def __reduce__(self) -> tuple[type[Interval], tuple[int, timedelta, int]]:
        return Interval, (self._months, self._rest, self._days)

    def __repr__(self) -> str:
        days = "" if self._days == whole_days(self._rest) else f", calendar_days={self._days}"
        return f"Interval(months={self._months}, rest={self._rest!r}{days})"


def whole_days(span: timedelta) -> int:
    """Towards zero. Python holds minus one second as -1 day + 86399 s, which differs across a clock change."""
    return span.days + (span.days < 0 and bool(span.seconds or span.microseconds))


@dataclass(frozen=True, slots=True)
class Codec:
    """Converts one of the server's types through its text form. Pass it in the `codecs` option.

    Attributes:
        decode: Makes a value of the text that the server sends.
        encode: Makes text of a parameter that is an instance of `python_type`.
        python_type: The class of such parameters.
    """

    decode: Callable[[str], Any]
    encode: Callable[[Any], str] | None = None
    python_type: type | None = None

    def __post_init__(self) -> None:
        if not callable(self.decode) or not (self.encode is None or callable(self.encode)):
            raise TypeError("a Codec's decode and encode must be functions")
        if (self.encode is not None) != isinstance(self.python_type, type):
            raise TypeError("a Codec's encode and python_type (a class) go together")


class Notification(NamedTuple):
    """One NOTIFY: its channel, its payload, and the pid of the backend that sent it."""

    channel: str
    payload: str
    pid: int


@dataclass(frozen=True, slots=True)
class Gap:
    """Stands where a listener may have missed notifications. It is listening again by the time this is seen."""

    cause: str
