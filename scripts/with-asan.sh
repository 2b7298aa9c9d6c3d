#!/bin/sh
# Runs a command under AddressSanitizer, with leak checking. Python itself is not instrumented.
set -eu
export LD_PRELOAD="$(cc -print-file-name=libasan.so) $(cc -print-file-name=libstdc++.so)"
export PYTHONMALLOC=malloc PQPOOL_SANITIZED=1
export ASAN_OPTIONS=detect_leaks=1
exec "$@"
