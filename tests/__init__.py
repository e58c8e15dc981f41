"""A regular package, since some libraries install a `tests` that would hide a namespace."""
