"""Runs the suite once for each driver named, on a server of its own. Further arguments go to pytest."""

import subprocess
import sys
from pathlib import Path

import pqpool
from pqpool.testing import temporary_server

DRIVERS = ("pqpool", "pqpool_async", "psycopg", "psycopg_async")


def run(driver, arguments):
    print(f"== {driver}", flush=True)
    with temporary_server() as server:
        with pqpool.connect(server) as conn:
            conn.execute("create schema test_schema; create schema test_schema_2")
        url = server.replace("postgresql", f"postgresql+{driver}")
        command = [sys.executable, "-m", "pytest", "-c", "setup.cfg", "--confcutdir=.", "--ignore=libraries"]
        command += ["--dburi", url, *arguments]
        return subprocess.call(command, cwd=Path(__file__).parent)


if __name__ == "__main__":
    drivers = [word for word in sys.argv[1:] if word in DRIVERS]
    sys.exit(max([run(driver, [word for word in sys.argv[1:] if word not in DRIVERS]) for driver in drivers]))
