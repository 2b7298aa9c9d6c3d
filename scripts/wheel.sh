#!/bin/sh
# Builds the sdist into dist/, and from it a wheel that bundles the libpq under $1 into wheelhouse/.
set -eu
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export PG_CONFIG="$1/bin/pg_config"
rm -rf dist wheelhouse
python -m build -q --sdist --outdir dist
tar -xf dist/*.tar.gz -C "$work" --strip-components=1
cp "$1"/LICENSE.* "$work"
python -m build -q --wheel --outdir "$work/raw" "$work"
if [ "$(uname)" = Darwin ]; then
    delocate-wheel -w wheelhouse "$work"/raw/*.whl
else
    auditwheel repair -w wheelhouse "$work"/raw/*.whl
fi
ls dist/* wheelhouse/*
