"""The way from a table to an estimator, and from an estimator to a table of decisions."""
