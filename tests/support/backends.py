"""Changes what a backend does, for tests that play another device."""

import sys


def replace(monkeypatch, backend, name, value):
    """In each of the backend's files that has the name."""
    files = [module for path, module in sys.modules.items() if path.startswith(backend.__name__)]
    homes = [module for module in files if hasattr(module, name)]
    assert homes
    for module in homes:
        monkeypatch.setattr(module, name, value)
