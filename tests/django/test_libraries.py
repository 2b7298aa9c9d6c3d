"""What libraries ask of a connection. Each scenario is run on Django's own backend too."""

import select
from datetime import date
from decimal import Decimal

import psycopg
import pytest
from django.apps import apps
from django.core import checks
from django.db import connections, transaction
from django.db.backends.postgresql import psycopg_any
from django.db.utils import load_backend
from django.test import override_settings
from prometheus_client import REGISTRY
from psycopg.types import TypeInfo
from psycopg.types.composite import CompositeInfo
from psycopg.types.enum import EnumInfo, register_enum

import pqpool
from pqpool.django import _observing, for_each_pool
from tests.django.support import another_alias, rows, value
from tests.support.helpers import run_program


@pytest.fixture(params=["stock", "default"])
def using(request, configure, admin):
    admin.execute("create table t (id int primary key, note text, day date, price numeric)")
    configure(OPTIONS={"pqpool": {"size": 2}})
    connections.settings["stock"]["OPTIONS"] = {}
    return request.param


@pytest.fixture
def raw(using):
    connections[using].ensure_connection()
    return connections[using].connection


def test_psycopg_takes_the_parameters(using):
    with psycopg.connect(**connections[using].get_connection_params()) as conn:
        assert conn.execute("select 1").fetchone() == (1,)


ROWS = [(1, "two\nlines", date(2020, 1, 2), Decimal("1.50")), (2, None, None, None)]
TYPES = ["int4", "text", "date", "numeric"]


@pytest.mark.parametrize("options", ["", "(format binary)"])
@pytest.mark.parametrize("written", [ROWS, []])
def test_rows_are_copied_both_ways(using, options, written):
    with connections[using].cursor() as cursor:
        with cursor.copy(f"copy t from stdin {options}") as copy:
            copy.set_types(TYPES)
            for row in written:
                copy.write_row(row)
        assert (cursor.rowcount, rows("table t", None, using)) == (len(written), written)
        with cursor.copy(f"copy t to stdout {options}") as copy:
            copy.set_types(TYPES)
            assert list(copy.rows()) == written
        assert cursor.rowcount == len(written)


def test_each_row_of_a_copy_is_one_block(using):
    with connections[using].cursor() as cursor, cursor.copy("copy (values (e'a\\nb'), ('c')) to stdout csv") as copy:
        assert [bytes(block) for block in copy] == [b'"a\nb"\n', b"c\n"]


def test_executemany_returns_a_result_for_each_run(using):
    cursor = connections[using].cursor().cursor
    cursor.executemany("insert into t (id) values (%s) returning id + 10", [[1], [2], [3]], returning=True)
    assert [(it.rowcount, it.fetchall()) for it in cursor.results()] == [(1, [(11,)]), (1, [(12,)]), (1, [(13,)])]


def test_mogrify(using):
    found = psycopg_any.mogrify("select %s, %s, %s, %s", ["it's \\ é", 1, None, date(2020, 1, 2)], connections[using])
    assert rows(found, None, using) == [("it's \\ é", 1, None, date(2020, 1, 2))]


def test_the_connections_own_transaction_blocks(using, raw):
    def add(key):
        raw.execute("insert into t values (%s)", [key])

    with raw.transaction():
        with pytest.raises(psycopg.errors.UniqueViolation), raw.transaction():
            add(1), add(1)
        add(2)
        with raw.transaction():
            add(3)
            raise psycopg.Rollback
    with raw.transaction(force_rollback=True):
        add(4)
    with pytest.raises(KeyError), transaction.atomic(using):
        add(5)
        with raw.transaction():
            add(6)
        raise KeyError
    add(7)
    assert (rows("select id from t order by id", None, using), raw.autocommit) == ([(2,), (7,)], True)


def test_a_type_is_fetched_and_registered(using, raw, admin):
    admin.execute("create type mood as enum ('sad', 'glad'); create type pair as (a int, b text)")
    register_enum(EnumInfo.fetch(raw, "mood"), raw)
    assert value("select 'glad'::mood", None, using).name == "glad"
    assert (list(CompositeInfo.fetch(raw, "pair").field_names), TypeInfo.fetch(raw, "nosuch")) == (["a", "b"], None)


def test_a_worker_waits_for_notifications(using, raw, admin):
    rows("listen jobs", None, using)
    admin.execute("notify jobs, 'first'")
    assert [(it.channel, it.payload) for it in raw.notifies(timeout=15, stop_after=1)] == [("jobs", "first")]
    raw.add_notify_handler((heard := []).append)
    admin.execute("notify jobs, 'second'")
    assert select.select([raw], [], [], 15)[0]
    raw.execute("select 1")
    assert [it.payload for it in heard] == ["second"]


def test_what_is_missing_says_what_to_do(configure):
    connections["default"].ensure_connection()
    with pytest.raises(AttributeError, match=r"'pipeline'.*psycopg\.connect\("):
        connections["default"].connection.pipeline()


@pytest.mark.parametrize("engine", ["django_prometheus.db.backends.postgresql", "pqpool.django.prometheus"])
def test_django_prometheus_counts_queries(configure, engine):
    def counted(what):
        return REGISTRY.get_sample_value(f"django_db_{what}_total", {"alias": engine, "vendor": "postgresql"}) or 0

    with another_alias(load_backend(engine).DatabaseWrapper(connections["default"].settings_dict, engine)) as wrapper:
        wrapper.ensure_connection()
        before = counted("execute")
        for _ in range(3):
            wrapper.cursor().execute("select 1")
    assert (counted("execute") - before, counted("new_connections")) == (3, 1)


@pytest.mark.parametrize(
    ("app", "name", "setting", "level"),
    [
        ("dbbackup", "DBBACKUP_CONNECTOR_MAPPING", {"pqpool.django": "a connector"}, checks.ERROR),
        ("cachalot", "CACHALOT_ADDITIONAL_SUPPORTED_DATABASES", {"pqpool.django"}, checks.WARNING),
        ("django_extensions", "DJANGO_EXTENSIONS_RESET_DB_POSTGRESQL_ENGINES", ["pqpool.django"], checks.WARNING),
    ],
)
def test_a_check_names_the_setting_that_a_library_needs(configure, monkeypatch, app, name, setting, level):
    def found():
        return [(it.level, name in it.hint) for it in checks.run_checks() if it.id.startswith("pqpool.")]

    assert found() == []
    monkeypatch.setattr(apps, "is_installed", {app, "django.contrib.postgres"}.__contains__)
    assert found() == [(level, True)]
    with override_settings(**{name: setting}):
        assert found() == []


class Counting(pqpool.Observer):
    queries = 0

    def queried(self, sql, took, error):
        self.queries += sql == "select 7"


@pytest.mark.parametrize("way", ["each pool", "this pool"])
def test_an_observer_outlives_the_pools(configure, monkeypatch, way):
    monkeypatch.setattr(_observing, "_functions", [])
    wrapper, observer = connections["default"].copy(f"observed, {way}"), Counting()
    if way == "each pool":
        for_each_pool(lambda pool: pool.name == wrapper.alias and pool.add_observer(observer))
    else:
        wrapper.pool.add_observer(observer)
    for _ in range(3):
        with another_alias(wrapper):
            wrapper.cursor().execute("select 7")
        wrapper.close_pool()
    assert observer.queries == 3


def test_tracing_and_metrics_take_a_line_each_in_the_settings(server):
    program = """
        import sys, django, pqpool.django, pqpool.otel, pqpool.prometheus
        pqpool.django.for_each_pool(pqpool.otel.instrument)
        pqpool.django.for_each_pool(pqpool.prometheus.register)

        from django.conf import settings
        from django.db import connection
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider, export
        from prometheus_client import REGISTRY

        database = {"ENGINE": "pqpool.django", "NAME": "postgres", "USER": "postgres", "HOST": "127.0.0.1"}
        settings.configure(DATABASES={"default": database | {"PORT": sys.argv[1]}})
        django.setup()
        trace.set_tracer_provider(provider := TracerProvider())
        exporter = export.ConsoleSpanExporter(formatter=lambda span: span.name + " ")
        provider.add_span_processor(export.SimpleSpanProcessor(exporter))
        for name in "aba":
            connection.settings_dict["OPTIONS"] = {"application_name": name}
            connection.cursor().execute("select 1")
            connection.close()
        for name in ("default", "default-2"):
            print(REGISTRY.get_sample_value("pqpool_statements_total", {"pool": name, "kind": "all"}))
    """
    assert run_program(program, server.port).split() == ["SELECT"] * 3 + ["2", "1"]
