"""Server settings for the queries of one block of code, such as a tenant's request."""

from __future__ import annotations

from collections.abc import Mapping
from contextvars import ContextVar, Token
from types import MappingProxyType

from django.core.exceptions import ImproperlyConfigured
from django.db import DEFAULT_DB_ALIAS, connections

from pqpool import driver

NO_SETTINGS: Mapping[str, str] = MappingProxyType({})
# For each database's alias. It is a context variable because an async view's queries run on another thread.
wanted: ContextVar[Mapping[str, Mapping[str, str]]] = ContextVar("pqpool_settings", default=MappingProxyType({}))


class using_settings:
    """A block, for `with` or `async with`, whose queries run with these server settings.

    Blocks nest. A query has the settings of the place where it is run, and not of where its `QuerySet` was built.

    Args:
        settings: Names and values, such as `{"role": "tenant", "app.tenant_id": 7}`.
        using: The alias of the database.

    Raises:
        ImproperlyConfigured: That database does not use pqpool.
        TypeError: A value is of a type that no setting has.
        ValueError: A name is not that of a setting.
    """

    def __init__(self, settings: driver.Settings, using: str = DEFAULT_DB_ALIAS) -> None:
        if not getattr(connections[using], "uses_pqpool", False):  # or its queries would run without them
            raise ImproperlyConfigured(f"using_settings() needs the ENGINE of database {using!r} to be pqpool.django")
        self._settings = {name.lower(): value for name, value in driver.checked_settings(settings).items()}
        self._alias = using
        self._token: Token[Mapping[str, Mapping[str, str]]] | None = None

    def __enter__(self) -> None:
        if self._token is not None:
            raise RuntimeError("this block is in use already; call using_settings() for each one")
        outer = wanted.get()
        self._token = wanted.set({**outer, self._alias: {**outer.get(self._alias, {}), **self._settings}})

    def __exit__(self, *exception: object) -> None:
        token, self._token = self._token, None
        if token is not None:
            wanted.reset(token)

    async def __aenter__(self) -> None:
        self.__enter__()

    async def __aexit__(self, *exception: object) -> None:
        self.__exit__()
