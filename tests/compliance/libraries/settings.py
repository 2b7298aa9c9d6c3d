"""For our scenarios."""

from importlib.util import find_spec

from libraries.plugin import DATABASE

DATABASES = {"default": DATABASE}
INSTALLED_APPS = [*filter(find_spec, ["pgactivity", "pglock", "pgtrigger"]), "libraries"]
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
