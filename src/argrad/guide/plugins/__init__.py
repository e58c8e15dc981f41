"""The learned SCIP plug-ins, and the features that they read."""
