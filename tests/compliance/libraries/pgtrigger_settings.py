"""Those of django-pgtrigger's own tests, on the backend under test."""

from test_settings import *  # noqa: F403
from test_settings import DATABASES

from libraries.plugin import ENGINE

POSTGRES_EXTRA_DB_BACKEND_BASE = ENGINE
for database in DATABASES.values():
    if database["ENGINE"] == "django.db.backends.postgresql":
        database["ENGINE"] = ENGINE
