#!/bin/sh
# The `opwire` command of the images. Their user has no home, and their root may be read-only.
set -eu

[ -w "${TMPDIR:-/tmp}" ] || export TMPDIR=/dev/shm
scratch="${TMPDIR:-/tmp}/opwire-$(id -u)"
# Where compiled GPU kernels are kept.
export XDG_CACHE_HOME="${XDG_CACHE_HOME:-$scratch}"
# CuPy makes this folder as it is imported, and fails if it can't.
export CUPY_CACHE_DIR="${CUPY_CACHE_DIR:-$scratch/cupy}"

exec /opt/opwire/bin/opwire "$@"
