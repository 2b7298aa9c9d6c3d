"""Runs Django's own tests on its backend and on ours, side by side. It fails if one passes there and not here.

Arguments name other labels than the usual ones, such as `queries.tests`.
"""

import os
import re
import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import django

from pqpool.testing import temporary_server

HERE = Path(__file__).resolve().parent
BUILD = HERE.parents[1] / "build/django"
LABELS = """backends transactions queries aggregation expressions model_fields postgres_tests schema migrations
    introspection select_for_update async aggregation_regress annotations bulk_create db_functions db_utils
    expressions_case expressions_window extra_regress inspectdb lookup multiple_database ordering raw_query timezones
    transaction_hooks update"""
STOCK, OURS = "django.db.backends.postgresql", "pqpool.django"
# Tests of psycopg itself, and of how Django keeps its connections, by a part of their names.
EXPECTED = {
    "ConnectionHealthChecksTests": "wants a connection to outlive its request; Django skips these with its pool too",
    "test_connect_pool": "counts the connections of psycopg_pool",
    "test_pool_check_can_be_overridden": "reads an attribute of psycopg_pool",
    "test_pooling_health_checks": "reads an attribute of psycopg_pool",
    "test_pooling_not_support_persistent_connections": "wants CONN_MAX_AGE to be refused, as psycopg_pool needs",
    "test_connect_custom_cursor_factory": "subclasses psycopg's cursor",
    "test_connect_server_side_binding": "looks for psycopg's cursor class",
    "test_server_side_binding": "wants the error that psycopg gives when it binds every value at the server",
    "test_bypass_timezone_configuration": "wants a new psycopg connection, whose time zone has not been set yet",
}


def fetch_tests():
    """From the source distribution of the Django that is installed."""
    name = f"django-{django.__version__}"
    if not (BUILD / name).exists():
        download = [
            "download",
            "-q",
            "--no-binary",
            "django",
            "--no-deps",
            "-d",
            BUILD,
            f"django=={django.__version__}",
        ]
        subprocess.run([sys.executable, "-m", "pip", *download], check=True)
        with tarfile.open(BUILD / f"{name}.tar.gz") as archive:
            archive.extraction_filter = getattr(tarfile, "data_filter", None)
            archive.extractall(BUILD, [member for member in archive if member.name.startswith(f"{name}/tests/")])
    return BUILD / name / "tests"


def failures_on(engine, tests, labels):
    log = BUILD / f"{engine}.log"
    with temporary_server() as server, log.open("w") as output:
        variables = {
            "DATABASE_URL": server,
            "DATABASE_ENGINE": engine,
            "DEFAULT_AUTO_FIELD": "django.db.models." + ("AutoField" if django.VERSION < (6,) else "BigAutoField"),
            "PYTHONPATH": str(HERE),
        }
        command = [sys.executable, "runtests.py", "--settings=django_settings", "--parallel=1", "--noinput", *labels]
        subprocess.run(command, cwd=tests, env=os.environ | variables, stdout=output, stderr=output)
    text = log.read_text()
    summary = re.search(r"^(Ran \d+ tests?).*\n\n(.*)", text, re.MULTILINE)
    if summary is None:
        sys.exit(f"the tests on {engine} did not finish: see {log}")
    print(f"{engine}: {summary[1]}: {summary[2]}; see {log}")
    return set(re.findall(r"^(?:FAIL|ERROR|UNEXPECTED SUCCESS): (\w+) \(([\w.]+?)(?:\.\1)?\)", text, re.MULTILINE))


def main(labels):
    tests = fetch_tests()
    print(f"== Django {django.__version__}", flush=True)
    with ThreadPoolExecutor() as threads:
        theirs, ours = threads.map(lambda engine: failures_on(engine, tests, labels), (STOCK, OURS))
    unexpected = 0
    for test in sorted(f"{place}.{name}" for name, place in ours - theirs):
        reason = next((reason for part, reason in EXPECTED.items() if part in test.split(".")), None)
        print(f"{test}: {reason or 'FAILS ONLY ON PQPOOL'}")
        unexpected += reason is None
    return unexpected > 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or LABELS.split()))
