"""Training on decisions with NumPy alone. It has no public names yet; `argrad demo` uses it."""
