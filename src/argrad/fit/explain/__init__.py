"""What a plan is worth in the target's own units, and why it is as it is."""
