"""Tours and vehicle routes."""
