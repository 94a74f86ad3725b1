#!/bin/bash
# Shows that a harness can fail: plants each bug in a temporary copy of the source, and expects
# `make MAKE_ARGUMENTS` to fail there with a line that starts with "VIOLATION".
# Usage: prove.sh [BUG...] -- MAKE_ARGUMENTS      With no BUG, every patch in this directory.
set -eu
cd "$(dirname "$0")/../.."
planted=$PWD/tests/planted

patches=()
while [ "$1" != -- ]; do
  patches+=("$planted/$1.patch")
  shift
done
shift
[ ${#patches[@]} != 0 ] || patches=("$planted"/*.patch)

copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
cp -R Makefile core lua scripts tests examples "$copy"
cd "$copy"

status=0
for bug in "${patches[@]}"; do
  name=$(basename "$bug" .patch)
  patch --quiet --forward --no-backup-if-mismatch -p1 <"$bug"
  # A crash or a broken build proves nothing about the checks.
  if ! make --silent BUILD=build "$@" >log 2>&1 && grep -q '^VIOLATION' log; then
    echo "caught $name: $(grep -m 1 '^VIOLATION' log)"
  else
    tail -n 30 log
    echo "MISSED $name"
    status=1
  fi
  patch --quiet --reverse --no-backup-if-mismatch -p1 <"$bug"
done
exit $status
