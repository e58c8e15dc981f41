"""Decisions that are made before some numbers of the model are known."""
