#!/bin/sh
# Runs the tests under AddressSanitizer. A memory error fails at once. Python and other packages leave much
# unfreed at exit, so a leak fails only if pqpool or libpq made it, and not while being imported.
set -eu
reports=$(mktemp -d)
trap 'rm -rf "$reports"' EXIT
chmod 777 "$reports"
status=0
sanitized() {
    leaks=$1
    shift
    LD_PRELOAD="$(cc -print-file-name=libasan.so) $(cc -print-file-name=libstdc++.so)" PYTHONMALLOC=malloc \
        ASAN_OPTIONS="detect_leaks=$leaks:atexit=1:exitcode=0:log_path=$reports/asan:malloc_context_size=12" "$@" ||
        [ $? = 5 ] || status=1 # 5 is pytest's code for a run that has no test
}
sanitized 1 "$@" -m "not libpq_leaks"
sanitized 0 "$@" -m libpq_leaks
python3 - "$reports" <<'PYTHON' || status=1
import re, sys
from pathlib import Path

text = "\n\n".join(path.read_text() for path in Path(sys.argv[1]).iterdir())
leaks = re.findall(r"^Direct leak.*?\n\n", text, re.DOTALL | re.MULTILINE)
assert "Sanitizer" in text, "there is no report, so the sanitizer did not run"
ours = [leak for leak in leaks if re.search(r"__pyx_\w+6pqpool|libpq", leak) and "__pyx_pymod_exec" not in leak]
print(*ours, f"{len(ours)} of {len(leaks)} leaks are pqpool's", sep="")
sys.exit(text if "ERROR: AddressSanitizer" in text else bool(ours))
PYTHON
exit $status
