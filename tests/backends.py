"""Changes what a backend does, for tests that play another device."""

from argrad._bridge import _torch, _torch_call, _torch_rules, _torch_views


def replace(monkeypatch, backend, name, value):
    """In each of the backend's files that has the name."""
    files = (_torch, _torch_call, _torch_rules, _torch_views) if backend is _torch else (backend,)
    homes = [module for module in files if hasattr(module, name)]
    assert homes
    for module in homes:
        monkeypatch.setattr(module, name, value)
