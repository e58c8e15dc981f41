"""Measured tables, which the `argrad` command prints."""
