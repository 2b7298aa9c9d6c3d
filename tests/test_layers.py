import runpy
import shutil

import pytest

from tests.support.helpers import ROOT

faults_of = runpy.run_path(ROOT / "scripts/check_layers.py")["faults_of"]


@pytest.mark.parametrize(
    ("file", "line", "fault"),
    [
        ("_wire/rows.pxi", "from pqpool._session.session cimport Session", "above it"),
        ("_policy.py", "from pqpool import Pool", "above it"),
        ("_connect/hosts.py", "from pqpool import (\n    _core,\n)", "above it"),
        ("_session/holding/reset.pxi", "from pqpool._wire cimport libpq\nlibpq.PQflush(conn)", "calls libpq"),
        ("_client/call.pxi", "import asyncio", "waits"),
        ("_client/client.pyx", 'include "_wire/rows.pxi"', "another layer"),
        ("dbapi.py", "from pqpool._sql.sql import statement_for", "imports the private"),
        ("sqlalchemy/_pool.py", "pool._lender.close()", "uses the private _lender"),
        ("_client/call.pxi", "cdef Execution one = None, other\nother.name = None", "writes other.name"),
        ("_extra.py", "", "no layer"),
    ],
)
def test_the_check_of_layers_finds_each_kind_of_fault(tmp_path, file, line, fault):
    package = shutil.copytree(ROOT / "src/pqpool", tmp_path / "pqpool", ignore=shutil.ignore_patterns("*.so"))
    with open(package / file, "a") as source:
        source.write(f"\n{line}\n")
    (found,) = faults_of(package)
    assert (found.startswith(file), fault in found) == (True, True)
