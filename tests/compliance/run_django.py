"""Runs Django's own tests on its backend and on ours, side by side. It fails if one passes there and not here.

Arguments name other labels than the usual ones, such as `queries.tests`.
"""

import re
import sys
from concurrent.futures import ThreadPoolExecutor

import django
from side_by_side import BUILD, HERE, OURS, STOCK, fetch, has_unexpected, run_python

from pqpool.testing import temporary_server

FOLDER = BUILD / "django"
LABELS = """backends transactions queries aggregation expressions model_fields postgres_tests schema migrations
    introspection select_for_update async aggregation_regress annotations bulk_create db_functions db_utils
    expressions_case expressions_window extra_regress inspectdb lookup multiple_database ordering raw_query timezones
    transaction_hooks update"""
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


def failures_on(engine, tests, labels):
    log = FOLDER / f"{engine}.log"
    with temporary_server() as server:
        variables = {
            "DATABASE_URL": server,
            "DATABASE_ENGINE": engine,
            "DEFAULT_AUTO_FIELD": "django.db.models." + ("AutoField" if django.VERSION < (6,) else "BigAutoField"),
        }
        command = ["runtests.py", "--settings=django_settings", "--parallel=1", "--noinput", *labels]
        run_python(command, tests, log, variables, [HERE])
    text = log.read_text()
    summary = re.search(r"^(Ran \d+ tests?).*\n\n(.*)", text, re.MULTILINE)
    if summary is None:
        sys.exit(f"the tests on {engine} did not finish: see {log}")
    print(f"{engine}: {summary[1]}: {summary[2]}; see {log}")
    return set(re.findall(r"^(?:FAIL|ERROR|UNEXPECTED SUCCESS): (\w+) \(([\w.]+?)(?:\.\1)?\)", text, re.MULTILINE))


def main(labels):
    tests = fetch("django", django.__version__, FOLDER, "tests/") / "tests"
    print(f"== Django {django.__version__}", flush=True)
    with ThreadPoolExecutor() as threads:
        theirs, ours = threads.map(lambda engine: failures_on(engine, tests, labels), (STOCK, OURS))
    return has_unexpected([f"{place}.{name}" for name, place in ours - theirs], EXPECTED)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or LABELS.split()))
