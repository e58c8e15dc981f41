"""Projections and losses over the convex hull of the solutions."""
