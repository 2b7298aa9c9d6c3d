"""A site whose tenants keep notes. Row-level security keeps each from seeing the others'.

export DJANGO_SETTINGS_MODULE=examples.notes.settings
psql postgresql://owner@... -f examples/notes/roles.sql -c '\\password notes_site'
DATABASE_URL=postgresql://owner@... python -m django migrate
DATABASE_URL=postgresql://notes_site@... gunicorn --preload --workers 2 --threads 8 examples.notes.servers:wsgi
curl -H 'X-Tenant: acme' -d text=hello localhost:8000/notes
"""

import os

import pqpool

given = dict(pqpool.Conninfo.parse(os.environ["DATABASE_URL"]))
DATABASES = {
    "default": {
        "ENGINE": "pqpool.django",
        "NAME": given.pop("dbname"),
        **{key: given.pop(key.lower(), "") for key in ("HOST", "PORT", "USER", "PASSWORD")},
        "OPTIONS": {**given, "pqpool": {"size": 4}},
    }
}
INSTALLED_APPS = ["examples.notes"]
MIDDLEWARE = ["examples.notes.views.as_tenant"]
ROOT_URLCONF = "examples.notes.views"
ALLOWED_HOSTS = ["localhost", "127.0.0.1"]
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
TIME_ZONE = "UTC"
