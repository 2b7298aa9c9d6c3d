"""Puts a library's tests on the server and the backend that `run_libraries.py` names."""

import os

import pytest
from django.conf import LazySettings
from django.db import connections

import pqpool

ENGINE = os.environ["DATABASE_ENGINE"]
server = pqpool.Conninfo.parse(os.environ["DATABASE_URL"])
DATABASE = {"ENGINE": ENGINE, "NAME": "library", "USER": server["user"], "HOST": server["host"], "PORT": server["port"]}


def pytest_configure():
    """pgvector's tests have no module of settings, and name their database as they are imported."""
    if not os.environ["DJANGO_SETTINGS_MODULE"]:
        configure = LazySettings.configure
        LazySettings.configure = lambda self, **given: configure(self, **given | {"DATABASES": {"default": DATABASE}})


def pytest_collection_finish():
    """A library that ignored our setting would pass on both sides, and prove nothing."""
    if getattr(connections["default"], "uses_pqpool", False) != ENGINE.startswith("pqpool"):
        pytest.exit(f"the tests would not run on {ENGINE}")
