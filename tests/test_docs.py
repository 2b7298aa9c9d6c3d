import contextlib
import http.client
import inspect
import json
import os
import re
import socket
import subprocess
import sys

import pytest

import pqpool
from pqpool import driver
from pqpool._client.client import LEASE_TRANSITIONS, TRANSACTION_TRANSITIONS
from pqpool._lending.lending import READ_TRANSITIONS
from pqpool._options import PoolKeywords
from pqpool._policy import TRANSITIONS
from pqpool._session.session import DRAIN_TRANSITIONS, SESSION_TRANSITIONS
from pqpool._wire.wire import EXCHANGE_TRANSITIONS, WIRE_TRANSITIONS
from tests.support.helpers import (
    PYTHON,
    ROOT,
    eventually,
    keep_sanitizer_from_children,
    python_blocks,
    run_program,
    terminate_all,
)

PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/**/*.md"))]


@pytest.mark.parametrize("page", [page for page in PAGES if python_blocks(page)], ids=lambda page: page.name)
def test_the_examples_run(admin, server, monkeypatch, page):
    # In place of pgvector, which servers seldom have: a type with the same text form.
    admin.execute("create type vector as enum ('[0.5,2.5]')")
    monkeypatch.setenv("DATABASE_URL", server)
    quiet = "import logging; logging.disable()\n"  # a busy machine may earn a warning about a long hold
    assert run_program(quiet + "\n".join(python_blocks(page)) + "\nprint('done')").endswith("done\n")


def test_the_examples_page_names_its_files_as_the_site_reads_them():
    blocks = re.findall(r"^```\w+\n(.*)\n```", (ROOT / "docs/examples.md").read_text(), re.MULTILINE)
    assert len(blocks) > 5 and all(re.fullmatch('--8<-- "examples/.*"', block) for block in blocks)


def test_the_recipes_fixture_rolls_back(tmp_path):
    (tmp_path / "test_recipe.py").write_text(python_blocks(ROOT / "docs/recipes.md")[0])
    keep_sanitizer_from_children(tmp_path)
    variables = os.environ | {"PYTHONPATH": str(tmp_path)}
    done = subprocess.run([*PYTHON, "-m", "pytest", "-q"], cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert "3 passed" in done.stdout, done.stdout


def test_the_first_service_serves(server, admin, tmp_path, cleanup):
    *first_steps, service = python_blocks(ROOT / "docs/getting-started.md")
    (export,) = [block for block in python_blocks(ROOT / "docs/recipes.md") if "StreamingResponse" in block]
    admin.execute(re.search('"(create table.*)"', first_steps[0])[1])
    (tmp_path / "service.py").write_text(service + export.partition("# the service's own\n")[2])
    listener = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
    command = [*PYTHON, "-m", "uvicorn", "service:app", "--fd", str(listener.fileno())]
    variables = os.environ | {"DATABASE_URL": server}
    process = cleanup.enter_context(
        subprocess.Popen(command, cwd=tmp_path, env=variables, pass_fds=[listener.fileno()])
    )
    cleanup.callback(process.terminate)

    def call(path, body=None):
        with contextlib.closing(http.client.HTTPConnection(*listener.getsockname(), timeout=60)) as client:
            client.request(
                "POST" if body else "GET", path, body and json.dumps(body), {"Content-Type": "application/json"}
            )
            response = client.getresponse()
            return response.status, response.read() if ".csv" in path else json.load(response)

    note = {"owner": "ada", "body": "Call Grace"}
    assert call("/notes", note) == (201, {"id": 1, **note})
    terminate_all(admin)
    eventually(lambda: call("/notes/1") == (200, {"id": 1, **note}))
    assert call("/notes/2")[0] == 404
    assert call("/notes.csv?owner=ada") == (200, b"id,body\n1,Call Grace\n")


@pytest.mark.parametrize("page", sorted(ROOT.glob("*.md")), ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    """`make docs` checks those of the manual."""
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        text = "" if target.is_dir() else target.read_text()
        headings = [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in re.findall(r"#+ (.*)", text.lower())]
        assert not anchor or anchor in headings


def test_every_option_and_statistic_is_described():
    page = (ROOT / "docs/pool.md").read_text()
    names = [*PoolKeywords.__annotations__, *pqpool.Stats.__annotations__]
    assert [name for name in names if f"`{name}`" not in page] == []


@pytest.mark.parametrize(
    "cls", [pqpool.Pool, pqpool.AsyncPool, pqpool.Connection, pqpool.AsyncConnection, pqpool.Listener]
)
def test_each_method_describes_its_parameters(cls):
    for name, method in inspect.getmembers(cls, inspect.isroutine):
        if not name.startswith("_"):
            wanted = set(inspect.signature(method).parameters) - {"self"}
            wanted = wanted - {"options"} | set(PoolKeywords.__annotations__) if "options" in wanted else wanted
            assert wanted == set(
                re.findall(r"^    \*?([a-z_]+)(?: \(.*\))?: ", inspect.getdoc(method), re.MULTILINE)
            ), name


def test_every_name_for_adapters_is_described():
    page = (ROOT / "docs/driver.md").read_text()
    assert [name for name in driver.__all__ if not re.search(rf"`{name}\b", page)] == []


@pytest.mark.parametrize(
    ("owner", "table"),
    [
        ("Wire", WIRE_TRANSITIONS),
        ("Exchange", EXCHANGE_TRANSITIONS),
        ("Session", SESSION_TRANSITIONS),
        ("Drain", DRAIN_TRANSITIONS),
        ("Lease", LEASE_TRANSITIONS),
        ("Transaction", TRANSACTION_TRANSITIONS),
        ("Read", READ_TRANSITIONS),
        ("Slot", TRANSITIONS),
    ],
)
def test_each_diagram_shows_its_tables_transitions(owner, table):
    def label(state):
        return state.name.removeprefix(f"{owner.upper()}_").replace("_", "")

    diagram = (ROOT / "docs/design/states.md").read_text().partition(f"## {owner}\n")[2].split("```")[1]
    drawn = set(re.findall(r"(\w+) --> (\w+)", diagram.upper()))
    assert drawn == {(label(state), label(to)) for state, targets in table.items() for to in targets}


def test_type_checkers_see_what_into_builds(tmp_path):
    (tmp_path / "use.py").write_text("""
from typing import Any
from typing_extensions import assert_type
import pqpool

class User: ...

async def use(pool: pqpool.Pool) -> None:
    assert_type(pool.query("", into=User)[0], User)
    assert_type(await pool.aio.query_one("", into=User), User | None)
    async with pool.aio.transaction() as conn, conn.stream("") as rows:
        assert_type(await anext(rows), pqpool.Row)
        assert_type(conn.sync.query_one("", {"a": 1}, into=dict), dict[str, Any] | None)
        assert_type((await conn.execute_many("", [], into=User))[0], User)
    found = pool.query("", into=dict, settings={"role": "a"})
    assert_type(found[0], dict[str, Any])
    assert_type(pool.query("")[0].total, Any)
    assert_type(pool.transact(lambda conn: User(), isolation="repeatable read"), User)
    # --strict refuses an ignore that has no error to hide.
    pool.transaction("serialisable")  # type: ignore[arg-type]
    pool.query("", timeuot=1)  # type: ignore[call-overload]
""")
    command = [sys.executable, "-m", "mypy", "--strict", "--cache-dir", tmp_path, tmp_path / "use.py"]
    checked = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout


def test_a_missing_libpq_fails_the_build_with_the_command_that_installs_it(monkeypatch):
    monkeypatch.setenv("PG_CONFIG", "no-such-pg_config")
    build = subprocess.run([sys.executable, "setup.py", "--version"], cwd=ROOT, capture_output=True, text=True)
    assert (build.returncode, "apt-get install libpq-dev" in build.stderr) == (1, True)
