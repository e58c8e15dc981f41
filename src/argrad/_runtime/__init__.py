"""What solvers run on: Numba, SIMD, memory, threads, batches, executors, checkpoints and files."""

import os

if os.environ.get("NUMBA_BOUNDSCHECK"):  # before any kernel compiles; it loads Numba, which is slow
    from argrad._runtime import bounds_checks  # noqa: F401
