"""A system check for the libraries that go by the name of the ENGINE, and do not know ours."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from django.apps import apps
from django.conf import settings
from django.core import checks
from django.db import connections

from pqpool.django import _observing


def check_libraries(**_: object) -> list[Any]:
    found = [checks.Warning(_observing.NO_SPANS, id="pqpool.W003")] * _observing.misses_spans()
    for alias in connections:
        engine = connections.settings[alias]["ENGINE"]
        # The libraries know the ENGINE of django-tenants, which may be built on ours.
        if getattr(connections[alias], "uses_pqpool", False) and not engine.startswith("django_tenants."):
            found += [it for it in _about(alias, engine) if it not in found]
    return found


def _about(alias: str, engine: str) -> Iterator[Any]:
    def lists_engine(name: str) -> bool:
        return engine in getattr(settings, name, ())

    has_connector = "CONNECTOR" in getattr(settings, "DBBACKUP_CONNECTORS", {}).get(alias, {})
    if apps.is_installed("dbbackup") and not (has_connector or lists_engine("DBBACKUP_CONNECTOR_MAPPING")):
        connector = "PgDumpGisConnector" if hasattr(connections[alias].ops, "postgis") else "PgDumpBinaryConnector"
        yield checks.Error(
            f"django-dbbackup does not know {engine}, and would make a JSON dump that leaves tables out.",
            f"Set DBBACKUP_CONNECTOR_MAPPING = {{{engine!r}: 'dbbackup.db.postgresql.{connector}'}}.",
            id="pqpool.E001",
        )
    is_chosen = getattr(settings, "CACHALOT_DATABASES", "supported_only") != "supported_only"
    is_chosen |= getattr(settings, "CACHALOT_USE_UNSUPPORTED_DATABASE", False)
    if apps.is_installed("cachalot") and not (is_chosen or lists_engine("CACHALOT_ADDITIONAL_SUPPORTED_DATABASES")):
        yield checks.Warning(
            f"django-cachalot does not know {engine}, and caches nothing for it.",
            f"Set CACHALOT_ADDITIONAL_SUPPORTED_DATABASES = {{{engine!r}}}.",
            id="pqpool.W001",
        )
    if apps.is_installed("django_extensions") and not lists_engine("DJANGO_EXTENSIONS_RESET_DB_POSTGRESQL_ENGINES"):
        yield checks.Warning(
            f"django-extensions does not know {engine}, so reset_db and its like refuse to run.",
            f"Set DJANGO_EXTENSIONS_RESET_DB_POSTGRESQL_ENGINES = [{engine!r}].",
            id="pqpool.W002",
        )
