import pytest

import argrad as ag


@pytest.fixture(autouse=True)
def in_a_folder_with_one_thread(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ag.set_threads(1)  # the trees' threads spin when tests share the cores
    yield
    ag.set_threads(None)
