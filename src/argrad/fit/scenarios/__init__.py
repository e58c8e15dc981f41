"""The estimator for a `TwoStage`: models that predict scenarios, and what they cost."""
