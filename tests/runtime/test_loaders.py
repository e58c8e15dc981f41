"""Every loader, on files that are damaged or not its own: the same content, or one clear line."""

import pickle
import re
import warnings
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import argrad as ag
from argrad._runtime.checkpoints import Checkpoint
from argrad.routing._tour_search.edge_scorer import load_scorer
from argrad.routing.neural.networks import weights_of

TESTS = Path(__file__).parents[1]
FILES = {
    "estimator": TESTS / "fit/stored/linear.argrad",
    "policy": TESTS / "guide/version-1.policy",
    "router": TESTS / "routing/stored/version-1.safetensors",
    "edge scorer": TESTS / "routing/version-1.scorer",
    "piece": min(TESTS.glob("runtime/checkpoint-version-1/*/*.piece")),
}
JOB = FILES["piece"].parent.name


def load_piece(path):
    with warnings.catch_warnings(record=True, action="always") as told:
        found = list(Checkpoint(path.parents[1], JOB))
    assert len(found) + len(told) == 1
    if told:
        raise ag.InputError(str(told[0].message))
    return found


def load_router(path):
    router = ag.routing.load(path)
    return replace(router, network=weights_of(router.network))


LOADERS = {
    "estimator": lambda path: vars(ag.fit.load(path)),
    "policy": ag.guide.load,
    "router": load_router,
    "edge scorer": load_scorer.__wrapped__,
    "piece": load_piece,
}


@pytest.fixture
def path(tmp_path):
    (tmp_path / JOB).mkdir()
    return tmp_path / JOB / "file.piece"


def outcome(kind, path, content=None):
    """The bytes of what is loaded. None after an error that has the file, a cause and a remedy."""
    if content is not None:
        path.write_bytes(content)
    try:
        return pickle.dumps(LOADERS[kind](path))
    except ag.InputError as error:
        message = str(error)
    assert re.fullmatch(rf"{re.escape(str(path))} .+\.", message)
    assert re.search(r"\. (Copy|Pass|Upgrade|It is skipped)|one of the routers", message)
    return None


@pytest.mark.parametrize("kind", FILES)
def test_a_file_that_is_cut_short_or_of_another_kind_is_refused(kind, path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (path.with_name("ran"),)

    path.mkdir()
    assert outcome(kind, path) is None
    path.rmdir()
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("notes.txt", "mine")
    whole = FILES[kind].read_bytes()
    contents = [path.read_bytes(), pickle.dumps(Trap()), b"a,b\n1,2\n"]
    contents += [whole[:length] for length in (0, 3, 100, len(whole) // 2, -30, -1)]
    for content in contents + [FILES[other].read_bytes() for other in FILES if other != kind]:
        assert outcome(kind, path, content) is None
    assert not path.with_name("ran").exists()


def test_a_cause_of_several_lines_becomes_one(path):
    content = FILES["router"].read_bytes().replace(b'"embed.bias"', b'"embed.bean"')
    assert outcome("router", path, content) is None


@pytest.mark.parametrize("kind", FILES)
def test_a_flipped_bit_is_refused_or_changes_nothing(kind, path):
    whole, rng = FILES[kind].read_bytes(), np.random.default_rng(0)
    expected, found = outcome(kind, path, whole), set()
    # A zip file ends in its list of members, which has no checksum.
    for place in (*rng.integers(len(whole), size=15), *-rng.integers(1, 300, 25)):
        content = bytearray(whole)
        content[place] ^= 1 << rng.integers(8)
        found.add(outcome(kind, path, content))
    assert expected is not None
    assert found - {expected} == {None}
