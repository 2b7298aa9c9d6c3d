"""Django's commands, its test runners, and the servers that it runs under, each in a process of its own."""

import http.client
import json
import os
import shutil
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import pqpool
from pqpool.testing import _programs, temporary_server
from tests.support.helpers import PYTHON, ROOT, eventually, keep_sanitizer_from_children, run_program

ROLES = (ROOT / "examples/notes/roles.sql").read_text()
SUITE = """
import os

from django.db import connection
from django.test import TestCase, TransactionTestCase

from examples.notes.models import Note


class Writes:
    def test_it_has_a_database_to_itself(self):
        Note.objects.create(tenant="a")
        self.assertEqual(Note.objects.count(), 1)
        with open(os.environ["USED"], "a") as used:
            print(connection.connection.info.dbname, file=used)


class InATransaction(Writes, TestCase): ...
class Committed(Writes, TransactionTestCase): ...
class Another(Writes, TestCase): ...
"""
WORKER = """
import os

import celery
from django.db import connection

app = celery.Celery(broker="filesystem://")
queue = os.environ["QUEUE"]
folders = {"data_folder_in": queue, "data_folder_out": queue, "control_folder": queue + "/control"}
app.conf.broker_transport_options = folders | {"polling_interval": 0.05}


@celery.signals.worker_init.connect
def query_before_the_fork(**_):
    connection.cursor().execute("set app.task = 'parent'")


@app.task
def note():
    with connection.cursor() as cursor:
        cursor.execute("insert into seen values (%s, coalesce(current_setting('app.task', true), ''))", [os.getpid()])
        cursor.execute("set app.task = 'earlier'")
"""


def as_site(server):
    return server.replace("postgres@", "notes_site@")


def variables(server, folder):
    return os.environ | {
        "DATABASE_URL": server,
        "DJANGO_SETTINGS_MODULE": "examples.notes.settings",
        "PYTHONPATH": os.pathsep.join([str(ROOT), str(folder)]),
        "PATH": os.pathsep.join([str(_programs()), os.environ["PATH"]]),
        **dict.fromkeys(("HOME", "QUEUE"), str(folder)),
        "USED": str(folder / "used"),
    }


@pytest.fixture
def run(server, admin, tmp_path):
    admin.execute(ROLES)

    def run(*command, server=server):
        done = subprocess.run(
            [*PYTHON, *command], cwd=tmp_path, env=variables(server, tmp_path), capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def test_the_commands(run, tmp_path):
    keep_sanitizer_from_children(tmp_path)
    assert "Applying notes.0001_initial... OK" in run("-m", "django", "migrate")
    assert "No changes" in run("-m", "django", "makemigrations", "--check")
    assert "text = models.TextField()" in run("-m", "django", "inspectdb", "notes_note")
    assert run("-m", "django", "dbshell", "--", "-Atc", "select count(*) from notes_note") == "0\n"


@pytest.mark.parametrize(
    ("runner", "databases"),
    [(("django", "test", "--parallel=2"), "test_postgres_"), (("pytest", "-p", "no:cacheprovider"), "test_postgres")],
    ids=["parallel", "pytest-django"],
)
def test_the_test_runners_make_and_drop_their_databases(run, tmp_path, admin, runner, databases):
    (tmp_path / "test_notes.py").write_text(SUITE)
    run("-m", *runner)
    assert [name[: len(databases)] for name in (tmp_path / "used").read_text().split()] == [databases] * 3
    assert not admin.query("select from pg_database where datname like 'test%'")


def test_a_forked_child_has_its_own_connections(server, tmp_path, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", server)
    monkeypatch.setenv("DJANGO_SETTINGS_MODULE", "examples.notes.settings")
    program = """
        import os, django
        from django.db import connection
        django.setup()
        def state():
            asked = "select pg_backend_pid(), current_setting('app.who', true)"
            return connection.cursor().execute(asked).fetchone()
        connection.cursor().execute("set app.who = 'parent'")
        before = state()
        if not os.fork():
            print(state()[0] != before[0], state()[1], flush=True)
            connection.close()
            os._exit(0)
        print(os.wait()[1], state() == before)
    """
    assert run_program(program) == "True None\n0 True\n"


def test_each_task_of_a_prefork_celery_worker_starts_clean(run, server, tmp_path, admin, cleanup):
    admin.execute("create table seen (pid int, setting text)")
    (tmp_path / "worker.py").write_text(WORKER)
    run("-c", "import worker; [worker.note.delay() for _ in range(6)]")
    command = "-m celery -A worker worker -c 2 --without-mingle --without-gossip --without-heartbeat -l warning"
    worker = subprocess.Popen([*PYTHON, *command.split()], cwd=tmp_path, env=variables(server, tmp_path))
    cleanup.enter_context(worker)
    cleanup.callback(worker.terminate)
    eventually(lambda: admin.query_value("select count(*) = 6 from seen"), 60)
    assert admin.query("select distinct setting, pid = $1 from seen", [worker.pid]) == [("", False)]


@pytest.mark.parametrize(
    "serving",
    ["--threads 8 examples.notes.servers:wsgi", "-k uvicorn.workers.UvicornWorker examples.notes.servers:asgi"],
)
def test_the_example_keeps_tenants_apart_through_a_restart(run, tmp_path, cleanup, serving):
    server = cleanup.enter_context(temporary_server())
    with pqpool.connect(server) as owner:
        owner.execute(ROLES)
    run("-m", "django", "migrate", server=server)
    listener = cleanup.enter_context(socket.create_server(("127.0.0.1", 0), backlog=256))
    command = f"-m gunicorn --preload -w 2 -b fd://{listener.fileno()} {serving}".split()
    site = subprocess.Popen([*PYTHON, *command], env=variables(as_site(server), tmp_path), pass_fds=[listener.fileno()])
    cleanup.enter_context(site)
    cleanup.callback(site.terminate)

    def call(tenant, text=None):
        client = http.client.HTTPConnection(*listener.getsockname(), timeout=60)
        headers = {"X-Tenant": tenant, "Content-Type": "application/x-www-form-urlencoded"}
        client.request("POST" if text else "GET", "/notes", text and f"text={text}", headers)
        with client.getresponse() as response:
            answer = response.status, json.loads(response.read())
        client.close()
        return answer

    def customer(tenant):
        """Returns the notes that were acknowledged. Only a write that the restart meets may fail."""
        stored, failed, after_restart = [], [], 0
        while after_restart < 3:
            after_restart += has_restarted.is_set()
            text = f"{tenant}-{len(stored) + len(failed)}"
            (stored if call(tenant, text)[0] == 201 else failed).append(text)
            status, answer = call(tenant)
            assert status == 200 and [note for note in answer["notes"] if note not in failed] == stored
            assert len(failed) <= 1
        return stored

    has_restarted = threading.Event()
    with ThreadPoolExecutor(12) as customers:
        results = customers.map(customer, [f"t{number}" for number in range(12)])
        try:
            with pqpool.connect(server) as conn:
                eventually(lambda: conn.query_value("select count(*) > 60 from notes_note"), 60)
            server.restart()
        finally:
            has_restarted.set()
        assert all(len(stored) >= 3 for stored in results)


def test_in_the_example_a_query_outside_a_block_sees_no_tenant(run, server, admin):
    run("-m", "django", "migrate")
    admin.execute("insert into notes_note (tenant, text) values ('a', 'secret')")
    program = """if True:
        import concurrent.futures, django
        django.setup()
        from examples.notes.models import Note
        from pqpool.django import using_settings
        with using_settings({"role": "notes_tenant", "app.tenant": "a"}):
            print(Note.objects.count(), concurrent.futures.ThreadPoolExecutor().submit(Note.objects.count).exception())
    """
    assert run("-c", program, server=as_site(server)) == "1 permission denied for table notes_note\n"


def test_geodjango(admin, server, monkeypatch):
    if not admin.query("select from pg_available_extensions where name = 'postgis'"):
        assert not shutil.which("apt-get") or "PQPOOL_PG_BINDIR" in os.environ, "`make test` installs PostGIS"
        pytest.skip("this server has no PostGIS")
    program = """
        import sys, django, pqpool
        from django.conf import settings
        given = dict(pqpool.Conninfo.parse(sys.argv[1]))
        database = {"NAME": given.pop("dbname"), "OPTIONS": given}
        engines = {"default": "pqpool.django.gis", "stock": "django.contrib.gis.db.backends.postgis"}
        settings.configure(DATABASES={alias: {"ENGINE": engine, **database} for alias, engine in engines.items()})
        django.setup()
        from django.contrib.gis.db import models
        from django.contrib.gis.db.models.functions import Distance
        from django.contrib.gis.geos import Point
        from django.db import connection

        class Place(models.Model):
            id = models.AutoField(primary_key=True)
            at = models.PointField(geography=True)
            class Meta: app_label = "maps"

        connection.prepare_database()
        with connection.schema_editor() as editor:
            editor.create_model(Place)
        Place.objects.bulk_create([Place(at=Point(n, 50)) for n in range(3)])
        here = Point(0, 50, srid=4326)
        for alias in ["stock"] + ["default"] * 8:
            near = Place.objects.using(alias).filter(at__dwithin=(here, 100_000)).annotate(far=Distance("at", here))
            print([(place.at.coords, round(place.far.km)) for place in near.order_by("id")])
            connection.close()
    """
    assert run_program(program, server) == "[((0.0, 50.0), 0), ((1.0, 50.0), 72)]\n" * 9
