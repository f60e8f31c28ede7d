#!/bin/sh
# The `opwire` command of the images. It points Numba at the kernels that were compiled ahead.
set -eu

# Numba keys its cache by CPU model. So name a common one, x86-64-v3 (AVX2, since 2013), but only
# where this CPU is at least that. Any other compiles each kernel for itself, on first use.
if [ -z "${NUMBA_CPU_NAME:-}" ] && ld.so --help 2>/dev/null | grep -q 'x86-64-v3 (supported'; then
    export NUMBA_CPU_NAME=x86-64-v3 NUMBA_CPU_FEATURES=+avx2,+f16c,+fma
fi

# Numba wants a cache that it can write to even when it is full, and the root may be read-only.
[ -w "${TMPDIR:-/tmp}" ] || export TMPDIR=/dev/shm
scratch="${TMPDIR:-/tmp}/opwire-$(id -u)"
if [ -z "${NUMBA_CACHE_DIR:-}" ]; then
    export NUMBA_CACHE_DIR="$scratch/kernels"
    mkdir -p "$scratch"
    cp -Rn /opt/opwire/kernels "$scratch"
fi
# CuPy makes this folder as it is imported, and fails if it can't.
export CUPY_CACHE_DIR="${CUPY_CACHE_DIR:-$scratch/cupy}"
# Where compiled GPU kernels are kept. The user has no home.
export XDG_CACHE_HOME="${XDG_CACHE_HOME:-$scratch}"

exec /opt/opwire/bin/opwire "$@"
