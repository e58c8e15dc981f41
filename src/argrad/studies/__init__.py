"""Measured tables. A study is a module here with a function `run(seed) -> Report`."""
