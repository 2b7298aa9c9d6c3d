"""Those of django-tenants' own test project, on the backend under test."""

from dts_test_project.settings import *  # noqa: F403

from libraries.plugin import DATABASE, ENGINE

DATABASES = {"default": DATABASE | {"ENGINE": "django_tenants.postgresql_backend"}}
ORIGINAL_BACKEND = ENGINE
