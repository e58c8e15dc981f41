"""Convex quadratic programs: a compiled active-set method, and a path for sparse ones."""
