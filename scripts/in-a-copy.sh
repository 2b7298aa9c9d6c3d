#!/bin/sh
# Runs make in a copy of the checkout, so that another Python, libpq or set of flags leaves this build alone.
set -eu
copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
git ls-files -co --exclude-standard | tar -cf - -T - | tar -xf - -C "$copy"
make -C "$copy" "$@"
