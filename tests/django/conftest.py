import django
import pytest
from django.conf import settings
from django.contrib.postgres import signals
from django.db import connections

import pqpool
from pqpool.django import _pools
from tests.django.support import ONE
from tests.support.servers import pgbouncer

ENGINES = {"default": "pqpool.django", "second": "pqpool.django", "stock": "django.db.backends.postgresql"}
settings.configure(
    DATABASES={alias: {"ENGINE": engine, "NAME": "postgres"} for alias, engine in ENGINES.items()},
    INSTALLED_APPS=["django.contrib.postgres", "tests.django"],
    DEFAULT_AUTO_FIELD="django.db.models.BigAutoField",
    LOGGING_CONFIG=None,
    TIME_ZONE="UTC",
)
django.setup()


def disconnect():
    for wrapper in connections.all(initialized_only=True):
        wrapper.close()
        wrapper.close_pool()
        del connections[wrapper.alias]
    for source in _pools.registry._sources:  # those of aliases that a test has made up
        source.pool.close()
    signals.get_hstore_oids.cache_clear()
    signals.get_citext_oids.cache_clear()


@pytest.fixture
def configure(server):
    """Points every alias at a server, with more of Django's settings for a database."""

    def point(conninfo=server, **more):
        disconnect()
        given = pqpool.Conninfo.parse(conninfo)
        place = {"HOST": given["host"], "PORT": given["port"], "USER": given["user"], "NAME": given["dbname"]}
        for database in connections.settings.values():
            database.update({**place, "OPTIONS": {}, "TIME_ZONE": None, "CONN_MAX_AGE": 0, "AUTOCOMMIT": True, **more})

    point()
    yield point
    disconnect()


@pytest.fixture
def library(configure, admin):
    """Makes the models' tables, with three authors who have two books each."""
    from tests.django.models import Author, Book

    admin.execute("create extension hstore")
    with connections["default"].schema_editor() as editor:
        editor.create_model(Author)
        editor.create_model(Book)
    admin.execute("""insert into author (name, age) values ('Ann', 30), ('Bo', 41), ('Cy', 30);
        insert into book (author_id, title, price, published, length, tags, data, labels, pages)
        select 1 + n % 3, 'Book ' || n, n * 2.5, timestamptz '2020-10-25 00:30Z' + n * interval '1 hour',
            n * interval '-59 s', array['a', 't' || n], jsonb_build_object('n', n, 'k', 'v'), hstore('n', n::text),
            int4range(n, n + 10)
        from generate_series(0, 5) n""")
    configure()


@pytest.fixture(params=["direct", "pooled"])
def route(request, library, configure, server, cleanup):
    """Our backend gets one connection, which goes to the server or through PgBouncer."""
    conninfo = server if request.param == "direct" else cleanup.enter_context(pgbouncer(server, "transaction"))
    configure(conninfo, OPTIONS=ONE)
    connections.settings["stock"].update(OPTIONS={}, PORT=server.port)
    return conninfo
