"""Values both ways, as Django's own backend has them.

Its fields hand over psycopg's types, and libraries register psycopg adapters for more. So those adapters decide what a
value's text is, and read every type but the commonest, which pqpool decodes itself to the same result.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta, timezone, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

import psycopg
from psycopg import adapt, pq
from psycopg.abc import Buffer
from psycopg.types.datetime import TimestamptzLoader
from psycopg.types.numeric import Int2, Int4, Int8

from pqpool import Result, _adapting, driver
from pqpool.django._placeholders import Place, Template

TEXT, TIMESTAMP, TIMESTAMPTZ, INTERVAL = 25, 1114, 1184, 1186
# bool, int8, int2, int4, oid, float4, float8 and numeric. psycopg writes these without quotes.
UNQUOTED = frozenset((16, 20, 21, 23, 26, 700, 701, 1700))
# With bytea, name, text, char, varchar, date, time, timestamp and uuid. So is timestamptz, in a session that is in UTC.
DECODED = UNQUOTED | {17, 19, TEXT, 1042, 1043, 1082, 1083, TIMESTAMP, 2950}

WHOLE_NUMBER = re.compile(r" ?-?\d{1,18}").fullmatch
NUMBER = re.compile(r"(?! -0\.0+$) ?-?\d+(\.\d+)?([eE][-+]?\d+)?").fullmatch  # numeric has no -0
# A column such as `interval day` says what "3" means, but only to a literal.
MAY_BE_AN_INTERVAL = re.compile(r"([\s@+-]*\d[\w\s:.+-]{0,99}\s)?[\s\d:.@+-]{1,99}").fullmatch
# The negation of one of these has another type as a literal than as a parameter, where it may overflow.
AT_THE_EDGE = frozenset((-(2**31), 2**31, -(2**63), 2**63))
Convert = Callable[[Any], Any]


class _BytesDumper(adapt.Dumper):
    """psycopg's own needs a connection, to know which form to write."""

    oid = 17

    def dump(self, obj: Any) -> bytes:
        return b"\\x" + bytes(obj.obj if isinstance(obj, psycopg.Binary) else obj).hex().encode()


class _IntervalDumper(adapt.Dumper):
    """The time after a negative number of days needs its own sign, or IntervalStyle would say what it means."""

    oid = INTERVAL

    def dump(self, obj: timedelta) -> bytes:
        return timedelta.__str__(obj).replace(", ", " +" if obj.days < 0 else " ").encode()


class _IntervalLoader(adapt.Loader):
    """psycopg's own needs a connection, to know the IntervalStyle."""

    def load(self, data: Buffer) -> timedelta:
        span = _adapting.decode(INTERVAL, bytes(data))
        return timedelta(span.days, span.seconds, span.microseconds)


class _MomentLoader(adapt.Loader):
    """Gives the time on the session's `clock`, labelled with Django's zone, which is None without USE_TZ."""

    timezone: tzinfo | None
    clock: tzinfo

    def __init__(self, oid: int, context: Any = None) -> None:
        super().__init__(oid, context)
        self._exactly = TimestamptzLoader(TIMESTAMPTZ).load

    def load(self, data: Buffer) -> datetime:
        return self.relabel(self._exactly(data))

    @classmethod
    def relabel(cls, moment: datetime) -> datetime:
        return moment.astimezone(cls.clock).replace(tzinfo=cls.timezone)


def _moment_loader(label: tzinfo | None, clock_name: str | None) -> type[_MomentLoader]:
    try:
        clock = timezone.utc if clock_name in (None, "UTC") else ZoneInfo(str(clock_name))
    except (KeyError, OSError, ValueError):  # as psycopg does with a zone such as "<+09>-09"
        clock = timezone.utc
    return type("MomentLoader", (_MomentLoader,), {"timezone": label, "clock": clock})


@functools.lru_cache(64)
def values_for(
    template: adapt.AdaptersMap, zone: tzinfo | None, zone_name: str | None, decodes_moments: bool
) -> Values:
    """`template` has Django's adapters. The result is shared, so nothing may be registered with it."""
    adapters = adapt.AdaptersMap(template)
    for cls in (bytes, bytearray, memoryview, psycopg.Binary):
        adapters.register_dumper(cls, _BytesDumper)
    if _is_psycopgs(adapters.get_dumper(timedelta, adapt.PyFormat.TEXT)):
        adapters.register_dumper(timedelta, _IntervalDumper)
    if _is_psycopgs(adapters.get_loader(INTERVAL, pq.Format.TEXT)):
        adapters.register_loader(INTERVAL, _IntervalLoader)
    adapters.register_loader(TIMESTAMPTZ, _moment_loader(zone, zone_name))
    return Values(adapters, zone_name, decodes_moments)


def _is_psycopgs(adapter: type | None) -> bool:
    return adapter is not None and adapter.__module__.partition(".")[0] in ("psycopg", "psycopg_c", "psycopg_binary")


class Values:
    """Converts by one set of adapters, which must not change meanwhile."""

    def __init__(self, adapters: adapt.AdaptersMap, zone_name: str | None, decodes_moments: bool) -> None:
        self.adapters, self._zone_name, self._decodes_moments = adapters, zone_name, decodes_moments
        self._transformer = adapt.Transformer(adapters)
        self._converters = _adapting.bounded_cache(1, lambda oids: 100 * len(oids))(self._find_converters)
        self._other_clock: Values | None = None
        # A loader of the user's must get the server's own text, so pqpool must not decode that type.
        in_pool = DECODED | {TIMESTAMPTZ} if decodes_moments else DECODED
        self._decoded = {oid for oid in in_pool if _is_default(oid, adapters.get_loader(oid, pq.Format.TEXT))}
        self.decoders = None if self._decoded == in_pool else _adapting.decoders_of(self._decoded)
        self._sent_as_they_are = {
            cls
            for cls in (str, int, bool, Int2, Int4, Int8)
            if _is_psycopgs(adapters.get_dumper(cls, adapt.PyFormat.TEXT))
        }

    @property
    def moment_loader(self) -> Any:
        return self.adapters.get_loader(TIMESTAMPTZ, pq.Format.TEXT)

    @property
    def zone(self) -> tuple[tzinfo | None, str | None]:
        return getattr(self.moment_loader, "timezone", None), self._zone_name

    def by(self, adapters: adapt.AdaptersMap) -> Values:
        return Values(adapters, self._zone_name, self._decodes_moments)

    def on_clock(self, name: str) -> Values:
        """For a session whose TimeZone has that name."""
        if name == self._zone_name or not issubclass(self.moment_loader, _MomentLoader):
            return self
        other = self._other_clock
        if other is None or other._zone_name != name:
            adapters = adapt.AdaptersMap(self.adapters)
            adapters.register_loader(TIMESTAMPTZ, _moment_loader(self.zone[0], name))
            other = self._other_clock = Values(adapters, name, self._decodes_moments)
        return other

    # Writing

    def bind(self, template: Template, params: Any) -> tuple[str, list[Any]]:
        """The statement as it is sent, and its parameters."""
        texts, _, places = template
        parts, bound = [texts[0]], []
        for position, value in enumerate(_in_order(template, params)):
            place = places[position]
            if place is Place.STORED_BY_HAND:
                place = Place.LITERAL if isinstance(value, str) and MAY_BE_AN_INTERVAL(value) else Place.STORED
            if place is Place.LITERAL or (value is None and place is not Place.STORED):
                part = self.literal(value)
            else:
                sent, cast = self._parameter(value)
                if cast is None:
                    part = sent
                else:
                    bound.append(sent)
                    part = f"${len(bound)}{cast}"
            parts += (part, texts[position + 1])
        return "".join(parts), bound

    def literal(self, value: Any) -> str:
        if type(value) is int and int in self._sent_as_they_are:
            return str(value) if value >= 0 else f" {value}"  # or a minus before it would begin a comment
        text, cast = self._spelt(value)
        return text if cast is None else driver.quote_literal(text) + cast

    def _parameter(self, value: Any) -> tuple[Any, str | None]:
        """What to bind, and the cast that gives it the type of its literal. Or that literal, and None."""
        cls = type(value)
        if cls in self._sent_as_they_are and (cls is not str or "\0" not in value):
            if cls is str or cls is bool:
                return value, ""
            return (self.literal(value), None) if value in AT_THE_EDGE else (int(value), "")
        if value is None:
            return None, ""
        if cls is bytes:
            return value, "::bytea"
        text, cast = self._spelt(value)
        if cast is None and WHOLE_NUMBER(text):
            return (text, None) if int(text) in AT_THE_EDGE else (int(text), "")
        return (text, "::numeric") if cast is None and NUMBER(text) else (text, cast)

    def _spelt(self, value: Any) -> tuple[str, str | None]:
        """The text to quote, and its cast. Or SQL that takes no quotes, such as a number, and None."""
        if value is None:
            return "NULL", None
        dumper = self._transformer.get_dumper(value, adapt.PyFormat.TEXT)
        cls = type(dumper)
        if dumper.oid in UNQUOTED if _is_psycopgs(cls) else cls.quote is not adapt.Dumper.quote:
            return str(self._transformer.as_literal(value), "utf-8"), None
        if (data := dumper.dump(value)) is None:
            return "NULL", None
        return str(data, "utf-8"), self._cast_to(dumper.oid)

    def _cast_to(self, oid: int) -> str:
        found = self.adapters.types.get(oid) if oid and oid != TEXT else None
        if found is None:
            return ""
        return f"::{found.name if oid < 8192 else found.regtype}{'[]' * (oid == found.array_oid)}"

    # Reading

    def rows(self, result: Result[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
        converters = self._converters(result.type_oids)
        if not converters or not result:
            return result
        columns: list[Sequence[Any]] = list(zip(*result, strict=True))
        for at, convert in converters:
            columns[at] = [None if value is None else convert(value) for value in columns[at]]
        return list(zip(*columns, strict=True))

    def loader(self, oid: int) -> Callable[[str], Any]:
        load = self._transformer.get_loader(oid, pq.Format.TEXT).load
        return lambda text: load(text.encode())

    def _find_converters(self, oids: tuple[int, ...]) -> list[tuple[int, Convert]]:
        return [(at, convert) for at, convert in enumerate(map(self._converter, oids)) if convert]

    def _converter(self, oid: int) -> Convert | None:
        """From what pqpool gives for a type to what its loader would. None if those are the same."""
        cls = self.adapters.get_loader(oid, pq.Format.TEXT) or self.adapters.get_loader(0, pq.Format.TEXT)
        assert cls is not None
        if oid not in self._decoded:
            return None if _is_psycopgs(cls) and cls.__name__ == "TextLoader" else self.loader(oid)
        is_relabelled = issubclass(cls, _MomentLoader) and not (cls.timezone is cls.clock is timezone.utc)
        return getattr(cls, "relabel", None) if is_relabelled else None


def _is_default(oid: int, loader: type | None) -> bool:
    if oid == TIMESTAMPTZ:
        return loader is not None and issubclass(loader, _MomentLoader)
    return loader is not None and _is_psycopgs(loader) and loader.__name__ == _DEFAULT_LOADERS[oid]


_DEFAULT_LOADERS = {
    16: "BoolLoader", 17: "ByteaLoader", 1082: "DateLoader", 1083: "TimeLoader", TIMESTAMP: "TimestampLoader",
    1700: "NumericLoader", 2950: "UUIDLoader",
    **dict.fromkeys((20, 21, 23, 26), "IntLoader"), **dict.fromkeys((700, 701), "FloatLoader"),
    **dict.fromkeys((19, TEXT, 1042, 1043), "TextLoader"),
}  # fmt: skip


def _in_order(template: Template, params: Any) -> Sequence[Any]:
    """The value for each placeholder."""
    names, count = template.names, len(template.places)
    if (
        type(params) is tuple
        or type(params) is list
        or (isinstance(params, Sequence) and not isinstance(params, str | bytes))
    ):
        if names is not None and params:
            raise TypeError("named placeholders require a mapping of parameters")
        if len(params) != count:
            raise psycopg.ProgrammingError(
                f"the query has {count} placeholders but {len(params)} parameters were passed"
            )
        return params
    if not isinstance(params, Mapping):
        raise TypeError(f"query parameters should be a sequence or a mapping, got {type(params).__qualname__}")
    if names is None and count:
        raise TypeError("positional placeholders (%s) require a sequence of parameters")
    try:
        return [params[name] for name in names or ()]
    except KeyError as missing:
        raise psycopg.ProgrammingError(f"query parameter missing: {missing.args[0]}") from None
