"""The options of a connection and of a pool, checked. A duration becomes seconds, and "none" infinity."""

from __future__ import annotations

import copy
import difflib
import itertools
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import timedelta
from types import EllipsisType
from typing import Any, Literal, TypeAlias, TypedDict
from uuid import UUID

from pqpool._reports import Notice
from pqpool._values import Codec

Duration: TypeAlias = "float | timedelta | None"
# Where a call can override a default, `...` stands for that default, as None already means no limit.
Limit: TypeAlias = "float | timedelta | EllipsisType | None"

Params: TypeAlias = "Sequence[Any] | Mapping[str, Any]"
Settings: TypeAlias = "Mapping[str, str | int | float | bool | timedelta | UUID] | None"
Isolation: TypeAlias = Literal[
    "read uncommitted", "read committed", "repeatable read", "serializable",
    "read_uncommitted", "read_committed", "repeatable_read",
    "READ UNCOMMITTED", "READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE",
]  # fmt: skip

# What other drivers call our options and libpq's keys.
OTHER_NAMES = {
    "max_size": "size",
    "command_timeout": "timeout",
    "server_settings": "settings",
    "statement_cache_size": "statement_cache",
    "prepared_statement_cache_size": "statement_cache",
    "prepare_threshold": "statement_cache",
    "database": "dbname",
}

_pool_numbers = itertools.count(1)


class ConnectKeywords(TypedDict, total=False):
    timeout: Duration
    connect_timeout: Duration
    password: str | Callable[[], Any] | None
    settings: Settings
    setup: str | Iterable[str] | None
    statement_cache: int
    pooler: bool | None
    codecs: Mapping[str, Codec] | None
    json_dumps: Callable[[Any], str | bytes] | None
    json_loads: Callable[[str], Any] | None
    on_notice: Callable[[Notice], object] | None


class CallKeywords(TypedDict, total=False):
    timeout: Limit
    cache: bool


class ShortcutKeywords(CallKeywords, total=False):
    wait: Limit
    settings: Settings


class QueryKeywords(ShortcutKeywords, total=False):
    group: bool
    max_staleness: Limit


class PoolKeywords(ConnectKeywords, total=False):
    size: int
    min_size: int | None
    wait: Duration
    max_waiting: int | None
    reset: bool
    share: bool
    max_lifetime: Duration
    idle_check: Duration
    max_idle: Duration
    warn_wait: Duration
    warn_hold: Duration
    name: str | None
    standbys: Iterable[Any] | None
    max_staleness: Duration


def seconds(name: str, value: object, zero_allowed: bool = False) -> float:
    if value is None:
        return math.inf
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise TypeError(f"{name} must be seconds, a timedelta or None, not {type(value).__name__}")
    if not (value > 0 or (zero_allowed and value == 0)):
        raise ValueError(f"{name} must be {'at least' if zero_allowed else 'more than'} 0 seconds, not {value}")
    return float(value)


def count(name: str, value: object, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int):
        raise TypeError(f"{name} must be an int, not {type(value).__name__}")
    if not least <= value < 2**31:
        raise ValueError(f"{name} must be at least {least} and below 2**31, not {value}")
    return value


def _expect(name: str, fits: bool, wanted: str, value: object) -> None:
    if not fits:
        raise TypeError(f"{name} must be {wanted}, not {type(value).__name__}")


def _text(name: str, value: object) -> str:
    _expect(name, isinstance(value, str), "a str", value)
    if "\0" in str(value):
        raise ValueError(f"{name} cannot hold a NUL character")
    return str.__str__(value)


def _mapping(name: str, value: object) -> dict[str, Any]:
    _expect(name, value is None or isinstance(value, Mapping), "a mapping", value)
    items = value.items() if isinstance(value, Mapping) else ()
    return {_text(f"each name in {name}", key).strip(): item for key, item in items}


def _setting(name: str, value: object) -> str:
    if not name or "=" in name or "-" in name:
        raise ValueError(f"settings: {name!r} is not the name of a server setting")
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, timedelta):
        return f"{math.ceil(value / timedelta(milliseconds=1))}ms"
    label = f"settings[{name!r}]"
    _expect(label, isinstance(value, str | int | float | UUID), "a str, a number, a bool, a UUID or a timedelta", value)
    text = _text(label, value if isinstance(value, str) else str(value))
    if name.lower() == "client_encoding" and text.lower().replace("-", "") != "utf8":
        raise ValueError("settings: client_encoding is always UTF8, and the server converts")
    return text


def checked_settings(settings: object) -> dict[str, str]:
    return {name: _setting(name, value) for name, value in _mapping("settings", settings).items()}


def refuse_unknown(given: Mapping[str, object], known: Iterable[str]) -> None:
    known = sorted(known)
    for name in given:
        if name not in known:
            if name in ("host", "port", "user", "dbname", "database", "application_name") or name.startswith("ssl"):
                raise TypeError(f"{name!r} is no option: it belongs in the connection string")
            close = [OTHER_NAMES[name]] if name in OTHER_NAMES else difflib.get_close_matches(name, known, 1)
            raise TypeError(f"unknown option {name!r}" + (f"; did you mean {close[0]!r}?" if close else ""))


class ConnectOptions:
    def __init__(self, given: Mapping[str, Any], decoded: Collection[int] | None = None) -> None:
        self.decoded = decoded  # see `_adapting.unopened_pool`
        self.timeout = seconds("timeout", given.get("timeout"))
        # Infinity here means that the conninfo decides.
        self.connect_timeout = seconds("connect_timeout", given.get("connect_timeout"))
        self.statement_cache = count("statement_cache", given.get("statement_cache", 256), 0)

        self.password: str | Callable[[], Any] | None = given.get("password")
        if self.password is not None and not callable(self.password):
            _expect("password", isinstance(self.password, str), "a str or a function", self.password)
            _text("password", self.password)

        self.pooler: bool | None = given.get("pooler")
        _expect("pooler", self.pooler is None or isinstance(self.pooler, bool), "a bool or None", self.pooler)

        self.settings = checked_settings(given.get("settings"))

        setup = given.get("setup")
        setup = () if setup is None else [setup] if isinstance(setup, str) else setup
        _expect("setup", isinstance(setup, Iterable), "a statement or a list of statements", setup)
        self.setup = [_text("each statement in setup", sql) for sql in setup]

        self.codecs: dict[str, Codec] = _mapping("codecs", given.get("codecs"))
        for name, codec in self.codecs.items():
            _expect(f"codecs[{name!r}]", isinstance(codec, Codec), "a pqpool.Codec", codec)
        self.json_dumps: Callable[[Any], str | bytes] | None = given.get("json_dumps")
        self.json_loads: Callable[[str], Any] | None = given.get("json_loads")
        self.on_notice: Callable[[Notice], object] | None = given.get("on_notice")
        for name in ("json_dumps", "json_loads", "on_notice"):
            _expect(name, given.get(name) is None or callable(given[name]), "a function", given.get(name))


class PoolOptions:
    def __init__(self, given: Mapping[str, Any]) -> None:
        self._least: int | None = None  # the latest min_size that was given
        self.resize(given.get("size", 8), given.get("min_size"))
        max_waiting = given.get("max_waiting")
        self.max_waiting = math.inf if max_waiting is None else count("max_waiting", max_waiting, 0)

        self.wait = seconds("wait", given.get("wait", 5), True)
        self.max_lifetime = seconds("max_lifetime", given.get("max_lifetime", 1800))
        self.idle_check = seconds("idle_check", given.get("idle_check", 60))
        self.max_idle = seconds("max_idle", given.get("max_idle", 600))
        self.warn_wait = seconds("warn_wait", given.get("warn_wait", 0.1), True)
        self.warn_hold = seconds("warn_hold", given.get("warn_hold", 0.25), True)

        self.reset: bool = given.get("reset", True)
        self.share: bool = given.get("share", True)
        for switch in ("reset", "share"):
            _expect(switch, isinstance(getattr(self, switch), bool), "a bool", getattr(self, switch))
        name = given.get("name")
        self.name = f"pool-{next(_pool_numbers)}" if name is None else _text("name", name)

        standbys = given.get("standbys")
        is_list = isinstance(standbys, Iterable) and not isinstance(standbys, str | bytes | Mapping)
        _expect("standbys", standbys is None or is_list, "a list of connection strings", standbys)
        self.standbys = list(standbys or ())
        if any(isinstance(it, str) and not it.strip() for it in self.standbys):
            raise ValueError("standbys has an empty connection string")
        if self.standbys and not (self.reset and given.get("statement_cache", 1)):
            raise ValueError("standbys needs the reset and the statement cache, to know which reads may move")
        staleness = given.get("max_staleness")
        self.max_staleness = 0.0 if staleness is None else seconds("max_staleness", staleness, True)

    def for_a_standby(self) -> PoolOptions:
        """Its connections are opened as they are needed, so that one which is down costs nothing."""
        options = copy.copy(self)
        options.resize(self.size, 0)
        options.max_waiting, options.name = math.inf, f"{self.name}-standby"
        return options

    def resize(self, size: int, min_size: int | None) -> tuple[int, int]:
        """Returns both as they now are."""
        size = count("size", size, 1)
        if min_size is not None:
            if count("min_size", min_size, 0) > size:
                raise ValueError(f"min_size ({min_size}) cannot be above size ({size})")
            self._least = min_size
        self.size, self.min_size = size, size if self._least is None else min(self._least, size)
        return self.size, self.min_size
