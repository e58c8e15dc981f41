"""The newsvendor with many products and shared capacities."""
