"""Builds the extensions against the libpq that `pg_config` (or $PG_CONFIG) describes."""

import os
import shutil
import subprocess
import sys
from glob import glob
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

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
        include_dirs=["src/pqpool", include],
        extra_compile_args=["-O2", "-g0"] if "CFLAGS" not in os.environ else [],
        # Cython tells frames apart by line number alone, and would mix up those of different .pxi files.
        define_macros=[("CYTHON_CLINE_IN_TRACEBACK", "1")],
        **options,
    )


include, lib = find_libpq()
setup(
    ext_modules=cythonize(
        [
            extension(
                "_core.pyx",
                libraries=["pq"],
                library_dirs=[lib],
                runtime_library_dirs=[] if lib.startswith("/usr/lib") else [lib],
            ),
            *map(extension, ["_types/types.pyx", "_policy.py", "_sql.pyx"]),
        ],
        build_dir="build/cython",
        include_path=["src"],
        c_line_in_traceback=True,
        compiler_directives={
            "language_level": 3,
            "annotation_typing": False,
            "auto_pickle": False,
            "freethreading_compatible": True,
        },
    ),
    options={"build_ext": {"parallel": os.cpu_count()}},
)
