"""Runs libraries' tests on Django's backend and on ours. It fails if one passes there and not here.

Arguments name the libraries to run. Those that publish no tests get the scenarios in `libraries/`, and
`django-pgtrigger=FOLDER` runs that library's own from a copy of its repository.
"""

import shutil
import subprocess
import sys
from collections import Counter
from typing import NamedTuple
from xml.etree import ElementTree

from side_by_side import BUILD, HERE, OURS, STOCK, fetch, has_unexpected, pip, run_python

import pqpool
from pqpool.testing import temporary_server

FOLDER = BUILD / "libraries"


class Suite(NamedTuple):
    version: str
    tests: str  # in its source distribution, or in `libraries/` if they are our scenarios
    settings: str = ""  # a module in `libraries/`
    needs: tuple[str, ...] = ()  # all that the project's environment lacks, since Django must not be installed again
    extension: str = ""
    is_ours: bool = False
    start_in: str = ""  # a folder of its source
    marks: tuple[str, ...] = ("",)  # what to select, in a run for each


SUITES = {
    "django-pgbulk": Suite("3.3.0", "test_pgbulk.py", "settings", is_ours=True),
    "django-pglock": Suite("1.8.0", "test_pglock.py", "settings", ("django-pgactivity==1.8.0",), is_ours=True),
    "django-pgtrigger": Suite("4.17.0", "test_pgtrigger.py", "settings", is_ours=True),
    "django-tenants": Suite("4.0.1", "django_tenants/tests", "tenants_settings", start_in="dts_test_project"),
    "pgvector": Suite("0.5.1", "tests/test_django.py", extension="vector"),
}
IN_REPOSITORIES = {
    "django-pgtrigger": Suite(
        "",
        "pgtrigger/tests",
        "pgtrigger_settings",
        # A later django-postgres-extra gives a model a composite key, which django-dynamic-fixture cannot fill.
        ("dj-database-url", "django-dynamic-fixture", "django-postgres-extra==2.0.4", "pytest-mock", "pytest-order"),
        marks=("not independent", "independent"),
    ),
}


class CannotRun(Exception):
    pass


def prepare(name, suite, repository):
    """Gives the folder of the source, and the folder of what was installed."""
    site = FOLDER / name / "site"
    shutil.rmtree(site, ignore_errors=True)
    try:
        if needs := [*suite.needs, *[f"{name}=={suite.version}"] * suite.is_ours]:
            pip("install", "--target", site, *needs)
        if repository:  # its tests write migrations beside themselves
            copy = FOLDER / name / "repository"
            shutil.rmtree(copy, ignore_errors=True)
            pip("install", "--target", site, shutil.copytree(repository, copy))  # it reads its own metadata
            return copy, site
        return HERE / "libraries" if suite.is_ours else fetch(name, suite.version, FOLDER / name), site
    except subprocess.CalledProcessError:
        raise CannotRun("pip could not get it, or what it needs") from None


def outcome_of(case):
    kinds = {child.tag for child in case}
    return "failed" if kinds & {"failure", "error"} else "skipped" if "skipped" in kinds else "passed"


def passes_on(engine, name, suite, mark, source, site):
    stem = "-".join([engine, *mark.split()])
    log, report = (FOLDER / name / f"{stem}.{ending}" for ending in ("log", "xml"))
    report.unlink(missing_ok=True)
    with temporary_server() as server:
        with pqpool.connect(server) as conn:
            conn.execute("create database library")
            available = [row[0] for row in conn.execute("select name from pg_available_extensions")]
        if suite.extension and suite.extension not in available:
            raise CannotRun(f"the server lacks the extension {suite.extension}; PQPOOL_PG_BINDIR selects another")
        variables = {
            "DATABASE_URL": server,
            "DATABASE_ENGINE": engine,
            "DJANGO_SETTINGS_MODULE": suite.settings and f"libraries.{suite.settings}",
        }
        options = ["-c", HERE / "libraries/pytest.ini", f"--rootdir={source}", f"--confcutdir={source}"]
        options += [f"--junitxml={report}", "-m", mark, *([] if suite.settings else ["-p", "no:django"])]
        command = ["-m", "pytest", *options, source / suite.tests]
        run_python(command, source / suite.start_in, log, variables, [source, site, HERE])
    cases = ElementTree.parse(report).iter("testcase") if report.exists() else ()
    outcomes = [(f"{case.get('classname')}.{case.get('name')}", outcome_of(case)) for case in cases]
    counts = Counter(outcome for _, outcome in outcomes)
    summary = ", ".join(f"{count} {outcome}" for outcome, count in counts.most_common())
    print(f"{engine}: {summary or 'did not finish'}; see {log}", flush=True)
    # A test can be there twice, if its teardown fails.
    return {test for test, _ in outcomes} - {test for test, outcome in outcomes if outcome != "passed"}


def fails(name, suite, repository):
    print(f"== {name} {repository or suite.version}", flush=True)
    places, only_theirs = prepare(name, suite, repository), set()
    for mark in suite.marks:
        if not (theirs := passes_on(STOCK, name, suite, mark, *places)):
            print("nothing passes on Django's backend, so there is nothing to compare")
            return True
        only_theirs |= theirs - passes_on(OURS, name, suite, mark, *places)
    return has_unexpected(only_theirs, {})


def main(arguments):
    has_failed, not_run = False, []
    for name, _, repository in (argument.partition("=") for argument in arguments):
        if (suite := (IN_REPOSITORIES if repository else SUITES).get(name)) is None:
            sys.exit(f"choose from: {', '.join([*SUITES, *(f'{it}=FOLDER' for it in IN_REPOSITORIES)])}")
        try:
            has_failed |= fails(name, suite, repository)
            if suite.is_ours:
                not_run.append(f"{name}: its distributions have no tests, so our scenarios ran instead")
        except CannotRun as reason:
            not_run.append(f"{name}: {reason}")
    if not_run:
        print("== Not run", *not_run, sep="\n")
    return has_failed


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or SUITES))
