"""Settings that were tuned with the learned parts in place, and replace those tuned without."""

from argrad.guide.plugins.settings import attach, check

__all__ = ["attach", "check"]
