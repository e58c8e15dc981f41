"""Solvers that minimise: NumPy in, NumPy out, a status for each row."""
