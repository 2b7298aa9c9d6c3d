"""Builds the extensions against the libpq that `pg_config` (or $PG_CONFIG) describes."""

import multiprocessing
import os
import shutil
import subprocess
import sys
from glob import glob
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

COVERAGE = bool(os.environ.get("PQPOOL_COVERAGE"))
HOW_TO_INSTALL = """
    Debian, Ubuntu:  sudo apt-get install libpq-dev
    Fedora, RHEL:    sudo dnf install libpq-devel
    Alpine:          sudo apk add libpq-dev
    macOS:           brew install libpq && export PG_CONFIG="$(brew --prefix libpq)/bin/pg_config"
"""


def find_libpq() -> tuple[str, str]:
    """The folders of libpq's headers and of its library."""
    pg_config = shutil.which(os.environ.get("PG_CONFIG") or "pg_config")
    if pg_config:
        answer = subprocess.run([pg_config, "--includedir", "--libdir"], capture_output=True, text=True)
        if answer.returncode == 0:
            include, lib = answer.stdout.splitlines()
            if Path(include, "libpq-fe.h").exists():
                return include, lib
    sys.exit(f"pqpool needs libpq 14 or later, with its headers and pg_config. Install it:{HOW_TO_INSTALL}")


def extension(source: str, **options: list[str]) -> Extension:
    return Extension(
        "pqpool." + source.rpartition(".")[0].replace("/", "."),
        [f"src/pqpool/{source}"],
        depends=glob("src/pqpool/**/*.h", recursive=True),
        include_dirs=["src/pqpool", *options.pop("include_dirs", [])],
        extra_compile_args=["-O0", "--coverage"]
        if COVERAGE
        else []
        if "CFLAGS" in os.environ
        else ["-O2", "-g0", "-fno-plt"],
        extra_link_args=["--coverage"] if COVERAGE else [],
        # Cython tells frames apart by line number alone, and would mix up those of different .pxi files.
        define_macros=[("CYTHON_CLINE_IN_TRACEBACK", "1")],
        **options,
    )


include, lib = find_libpq()
rpath = [] if lib.startswith("/usr/lib") else [lib]
libpq = {"include_dirs": [include], "libraries": ["pq"], "library_dirs": [lib], "runtime_library_dirs": rpath}
setup(
    ext_modules=cythonize(
        [  # the slowest to compile come first
            extension("_client/client.pyx"),
            extension("_lending/lending.pyx"),
            extension("_wire/wire.pyx", **libpq),
            *map(extension, ["_session/session.pyx", "_types/types.pyx", "_io/io.pyx", "_policy.py", "_sql/sql.pyx"]),
        ],
        build_dir="build/cython",
        include_path=["src"],
        # A worker that is not forked would run this file again.
        nthreads=os.cpu_count() if multiprocessing.get_start_method() == "fork" else 0,
        c_line_in_traceback=not COVERAGE,
        emit_linenums=COVERAGE,
        compiler_directives={
            "language_level": 3,
            "annotation_typing": False,
            "auto_pickle": False,
            "freethreading_compatible": True,
        },
    ),
    options={"build_ext": {"parallel": os.cpu_count()}},
)
