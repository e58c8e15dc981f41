"""Entropic optimal transport on the CPU, in float64."""
