"""Two-stage stochastic programs: a decision now, and a recourse once the outcome is known."""
