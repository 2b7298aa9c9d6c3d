"""One pool behind Django's connections, and how its options follow from a database's settings."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from django.core.exceptions import ImproperlyConfigured
from django.db.backends.base.base import NO_DB_ALIAS
from django.db.backends.postgresql import base as stock

import pqpool
from pqpool import _adapting, driver
from pqpool.django._values import DECODED, TIMESTAMPTZ

# Django's own backend sets no limit. An idle borrow seldom holds a connection, so this many go far.
DEFAULTS = {"size": 32, "min_size": 0, "warn_hold": None}
# What `OPTIONS["pool"]`, which is psycopg_pool's, calls our options. None is for one that is not needed.
POOL_OPTIONS = {
    "min_size": "min_size", "max_size": "size", "timeout": "wait", "max_waiting": "max_waiting", "name": "name",
    "max_lifetime": "max_lifetime", "max_idle": "max_idle", "check": None, "num_workers": None,
}  # fmt: skip
NO_CURSOR_FACTORY = (
    "pqpool has cursors of its own, so take cursor_factory out. Use connection.execute_wrapper() in its place; or, for"
    " django-prometheus, the ENGINE pqpool.django.prometheus"
)
ABOUT_CONNECTING = ("connect_timeout", "password", "pooler")
ABOUT_VALUES = ("codecs", "json_dumps", "json_loads")


class Recipe(NamedTuple):
    """All that a pool is made from, but for the password, which may change while it lives."""

    alias: str
    params: dict[str, Any]  # of `get_connection_params`
    own: Any  # OPTIONS["pqpool"]
    psycopg_pool: Any
    settings: dict[str, str]
    decodes_moments: bool
    is_cached: bool


class Source:
    """A pool, and what every borrow would otherwise have to ask of it."""

    def __init__(self, recipe: Recipe, password: str | None, name: str | None = None) -> None:
        self.recipe, self.password = recipe, password  # the server has accepted that one, once the pool is open
        self.defaults: dict[str, str] = {}  # the values that settings have when a borrow begins
        self.ask_password: Callable[[Recipe], str | None] | None = None  # of the latest wrapper to borrow
        self.opened_at = self.used_at = time.monotonic()
        self._borrows = 0  # at `used_at`
        self.is_resting = False
        params = {key: value for key, value in recipe.params.items() if key not in ("context", "prepare_threshold")}
        if params.pop("cursor_factory", stock.Cursor) not in (stock.Cursor, stock.ServerBindingCursor):
            raise _refusal(recipe, NO_CURSOR_FACTORY)
        try:
            self._options = options = _options_of(recipe, recipe.own)
            options["name"], self.has_standbys = name or options["name"], bool(options.get("standbys"))
            self.conninfo = pqpool.Conninfo().replace(**params)
            decoded = DECODED | {TIMESTAMPTZ} if recipe.decodes_moments else DECODED
            self.pool = _adapting.unopened_pool(self._fresh_conninfo, options, decoded)
        except (TypeError, ValueError) as error:
            raise _refusal(recipe, str(error)) from None

    def _fresh_conninfo(self) -> pqpool.Conninfo:
        """The password may be a token that has expired during a long borrow. So after a failure we ask again."""
        if self.ask_password is not None and self.pool.stats().connect_error is not None:
            with contextlib.suppress(pqpool.Error):
                self.admit(self.ask_password(self.recipe) or self.password)
        return self.conninfo.replace(password=self.password)

    def open(self) -> None:
        driver.run(_adapting.open_pool(self.pool, True, 1))
        try:
            with self.pool.connection() as conn:
                self.server_version = conn.server_version
        except BaseException:
            self.pool.close()
            raise

    def admit(self, password: str | None) -> None:
        """Lets a caller with another password in only if the server does. New connections then use that password."""
        if password != self.password:
            options = {name: self._options[name] for name in self._options.keys() & ABOUT_CONNECTING}
            pqpool.connect(self.conninfo.replace(password=password), **options).close()
            self.password = password

    def idle_time(self) -> float:
        """The seconds since it was last seen to be in use."""
        stats = self.pool.stats()
        if stats.in_use or stats.borrows != self._borrows:
            self._borrows = stats.borrows
            self.wake()
        return time.monotonic() - self.used_at

    def rest(self) -> None:
        """Closes its connections. It opens others when they are needed."""
        self.is_resting, self._borrows = True, self.pool.stats().borrows
        with contextlib.suppress(pqpool.PoolClosed):
            self.pool.resize(self.pool.stats().size, min_size=0)
            self.pool.expire()

    def wake(self) -> None:
        was_resting, self.is_resting, self.used_at = self.is_resting, False, time.monotonic()
        if was_resting:
            with contextlib.suppress(pqpool.PoolClosed):
                self.pool.resize(size := self.pool.stats().size, min_size=min(size, self._options["min_size"] or 0))

    def learn_defaults(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.defaults:
                self.defaults[name] = self.pool.query_value("select pg_catalog.current_setting($1, true)", [name]) or ""


def _refusal(recipe: Recipe, cause: str) -> ImproperlyConfigured:
    return ImproperlyConfigured(f"in the OPTIONS of database {recipe.alias!r}: {cause}")


def _options_of(recipe: Recipe, own: Mapping[str, Any]) -> dict[str, Any]:
    given: dict[str, Any] = {} if recipe.is_cached else {"statement_cache": 0}
    for name, value in (recipe.psycopg_pool if isinstance(recipe.psycopg_pool, Mapping) else {}).items():
        is_own_check = name == "check" and value and not getattr(value, "__module__", "").startswith("psycopg_pool")
        if name not in POOL_OPTIONS or is_own_check:
            raise TypeError(f"pqpool has nothing like the pool option {name!r}")
        if (ours := POOL_OPTIONS[name]) and value is not None and (name, value) != ("max_waiting", 0):
            given[ours] = value
    if not isinstance(own, Mapping):
        raise TypeError(f"'pqpool' must be a dict of its options, not {type(own).__name__}")
    for name in own.keys() & ABOUT_VALUES:
        raise TypeError(f"{name!r} does not apply, as Django's fields and psycopg's adapters convert the values")
    given |= own
    if recipe.alias == NO_DB_ALIAS:  # it connects to another database than the standbys do
        given.pop("standbys", None)
    if isinstance(least := given.get("min_size"), int):
        given.setdefault("size", max(least, DEFAULTS["size"] or 0))
    settings = {**recipe.settings, **_adapting.checked_settings(given.get("settings"))}
    for name in recipe.settings:
        if sum(other.lower() == name.lower() for other in settings) > 1 or settings[name] != recipe.settings[name]:
            raise ValueError(f"settings cannot name {name!r}, as Django sets it, from TIME_ZONE or assume_role")
    return {"name": recipe.alias, **DEFAULTS, **given, "settings": settings}
