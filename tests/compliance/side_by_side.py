"""What the runners share that try another project's tests on Django's backend and on ours."""

import os
import subprocess
import sys
import tarfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
BUILD = HERE.parents[1] / "build"
STOCK, OURS = "django.db.backends.postgresql", "pqpool.django"


def pip(*arguments):
    command = [sys.executable, "-m", "pip", *arguments, "-q", "--no-deps", "--disable-pip-version-check"]
    subprocess.run(command, check=True)


def fetch(project, version, into, part=""):
    """The folder of a source distribution, of which the files under `part` are unpacked."""
    name = f"{project.replace('-', '_')}-{version}"
    if not (into / name).exists():
        pip("download", "--no-binary", project, "-d", into, f"{project}=={version}")
        with tarfile.open(into / f"{name}.tar.gz") as archive:
            archive.extraction_filter = getattr(tarfile, "data_filter", None)
            archive.extractall(into, [member for member in archive if member.name.startswith(f"{name}/{part}")])
    return into / name


def run_python(arguments, folder, log, variables, paths):
    """With `paths` first among those to import from. The output goes to `log`."""
    inherited = filter(None, [os.environ.get("PYTHONPATH")])
    environment = os.environ | variables | {"PYTHONPATH": os.pathsep.join([*map(str, paths), *inherited])}
    with log.open("w") as output:
        subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, stdout=output, stderr=output)


def has_unexpected(tests, expected):
    """Prints the tests that pass only on Django's backend. `expected` has reasons, by a part of a dotted name."""
    unexpected = 0
    for test in sorted(tests):
        reason = next((reason for part, reason in expected.items() if part in test.split(".")), None)
        print(f"{test}: {reason or 'FAILS ONLY ON PQPOOL'}")
        unexpected += reason is None
    return unexpected > 0
