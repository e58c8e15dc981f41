"""Solvers that minimise: NumPy in, NumPy out, a status for each row."""

import os

if os.environ.get("NUMBA_BOUNDSCHECK"):  # before any kernel compiles; it loads Numba, which is slow
    from argrad.solvers import bounds_checks  # noqa: F401
