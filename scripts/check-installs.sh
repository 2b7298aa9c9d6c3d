#!/bin/sh
# Installs the wheel, the sdist and the last commit, each into a new environment outside the checkout, and tries it.
set -eu
checkout=$(pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

try() {
    echo "== $1"
    "${PYTHON:-python3}" -m venv --clear env
    # shellcheck disable=SC2086
    env/bin/pip install -q --disable-pip-version-check "$1" ${3:-}
    env/bin/python "$checkout/scripts/check_install.py" "$2"
}
try "$checkout"/wheelhouse/*.whl --bundled 'psycopg[binary]'
try "$checkout"/dist/*.tar.gz --system
try "git+file://$checkout" --system
