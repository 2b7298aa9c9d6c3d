"""The benchmark's Django project. Each contender has a database alias of its own. Importing this sets Django up."""

import django
from django.conf import settings
from django.db import models

from bench.contenders.base import SIZE

STOCK = "django.db.backends.postgresql"
OPTIONS = {
    "pqpool.django": {"pqpool": {"size": SIZE, "min_size": SIZE}},
    STOCK: {"pool": {"min_size": SIZE, "max_size": SIZE}},
}
DATABASES = {engine: {"ENGINE": engine, "OPTIONS": own} for engine, own in OPTIONS.items()}
TUNING = {"server_side_binding": True, "prepare_threshold": 2}
DATABASES["tuned"] = {"ENGINE": STOCK, "OPTIONS": OPTIONS[STOCK] | TUNING}
APPS = ["admin", "auth", "contenttypes", "messages", "sessions"]
PROCESSORS = ["template.context_processors.request", "contrib.auth.context_processors.auth"]


class Router:
    """Sends the admin's queries to the contender whose turn it is."""

    alias = None

    def db_for_read(self, model, **hints):
        return self.alias

    db_for_write = db_for_read


settings.configure(
    ALLOWED_HOSTS=["testserver"],
    DATABASES={"default": {}} | DATABASES,
    DATABASE_ROUTERS=[Router()],
    INSTALLED_APPS=["bench", *(f"django.contrib.{app}" for app in APPS)],
    LOGGING_CONFIG=None,
    MIDDLEWARE=[
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
        "django.contrib.messages.middleware.MessageMiddleware",
    ],
    ROOT_URLCONF="bench.django_pages",
    SECRET_KEY="for the benchmark",
    STATIC_URL="/static/",
    TEMPLATES=[
        {
            "BACKEND": "django.template.backends.django.DjangoTemplates",
            "APP_DIRS": True,
            "OPTIONS": {"context_processors": [f"django.{name}" for name in PROCESSORS]},
        }
    ],
)
django.setup()


class Article(models.Model):
    id = models.BigAutoField(primary_key=True)
    title = models.CharField(max_length=100)
    body = models.TextField()
    views = models.IntegerField()
    price = models.DecimalField(max_digits=8, decimal_places=2)
    is_public = models.BooleanField()
    created = models.DateTimeField()

    class Meta:
        app_label, db_table = "bench", "articles"
