"""Learning inside SCIP."""
