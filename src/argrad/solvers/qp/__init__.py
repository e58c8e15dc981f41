"""Convex quadratic programs: a dense kernel, a sparse one, and Clarabel behind them."""
