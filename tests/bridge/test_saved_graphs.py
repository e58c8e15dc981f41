"""A graph that is loaded in another process runs the problem that it was saved with, or raises."""

import gc
import math
import random
import subprocess
import sys
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pytest
import torch
from interfaces import torch_compile

import argrad as ag
from argrad import problems as P
from argrad._bridge._torch.encoding import from_text, to_text
from argrad.problems.host_calls import Solve
from argrad.problems.request import Request

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning"),
]

LOAD = """
import sys, torch, argrad as ag

def report():
    for name in ("top", "oracle"):
        path = f"{sys.argv[1]}/{name}.pt2"
        module = torch.jit.load(path) if sys.argv[2] == "jit" else torch.export.load(path).module()
        try:
            print(int(module(torch.arange(6.0)).sum()))
        except Exception as error:
            print("missing" if "this process does not have" in str(error) else error)

others = [ag.problems.TopK(6, 5) for _ in range(9)] + [ag.problems.Oracle(abs, 6) for _ in range(9)]
others[0].solve(torch.arange(6.0))
report()
same = ag.problems.TopK(6, 2)
report()
"""


class Decide(torch.nn.Module):
    def __init__(self, problem):
        super().__init__()
        self.problem = problem

    def forward(self, x):
        return self.problem.decide(x)


@pytest.mark.parametrize("way", ["export", "jit"])
def test_a_loaded_graph_finds_an_equal_problem_and_no_other(tmp_path, way):
    if way == "jit" and not hasattr(torch.jit, "trace"):
        pytest.skip("this torch has no TorchScript")
    x = torch.arange(6.0)
    for name, problem in {"top": P.TopK(6, 2), "oracle": P.Oracle(np.sign, 6)}.items():
        module, path = Decide(problem), tmp_path / f"{name}.pt2"
        if way == "jit":
            torch.jit.trace(module, x).save(path)
        else:
            torch.export.save(torch.export.export(module, (x,)), path)
    done = subprocess.run(
        [sys.executable, "-c", LOAD, tmp_path, way], capture_output=True, text=True, check=True
    )
    assert done.stdout.split() == ["missing", "missing", "2", "missing"]


def test_only_problems_that_answer_alike_share_a_key():
    def each():
        class Own(P.TopK):
            pass

        top = P.TopK(6, 2)
        plain = [top, P.TopK(6, 5), P.Assignment((6, 2)), P.TerrainPath((6, 2))]
        plain += [P.MILP(([[1, a]], 0, 1), sense=s) for a in (1, 2) for s in ("min", "max")]
        return plain, [P.Oracle(np.sign, 6), P.SolutionPool(top, 0.5), Own(6, 2)]

    (plain, stateful), (equal, other) = each(), each()
    assert [x.host_key for x in plain] == [x.host_key for x in equal]
    distinct = plain + stateful + other
    assert len({x.host_key for x in distinct}) == len(distinct)


@pytest.mark.parametrize("kept", [0, 1])
def test_a_graph_needs_only_its_own_copy_of_a_problem(kept):
    problem = [P.TopK(11, 7 + kept), P.TopK(11, 7 + kept)][kept]
    gc.collect()
    layer = ag.layers.Perturbed(problem)
    assert torch_compile(layer)(torch.arange(11.0)).sum() == pytest.approx(7 + kept)


LOAD_QP = """
import sys, torch
from argrad.argmin import qp

qp(torch.eye(1), torch.ones(1))
print(*torch.export.load(sys.argv[1]).module()(torch.tensor([-0.5, -2.0, 3.0])).tolist())
"""


class Clip(torch.nn.Module):
    def forward(self, q):
        return ag.argmin.qp(torch.eye(3), q, lower=torch.zeros(3), upper=torch.ones(3))


def test_a_saved_graph_solves_a_qp_in_another_process(tmp_path):
    torch.export.save(torch.export.export(Clip(), (torch.ones(3),)), path := tmp_path / "qp.pt2")
    done = subprocess.run([sys.executable, "-c", LOAD_QP, path], capture_output=True, text=True)
    assert done.stdout.split() == ["0.5", "1.0", "0.0"], done.stderr


def test_a_traced_qp_solves_for_new_costs():
    traced = torch.jit.trace(Clip(), torch.ones(3))
    assert traced(torch.tensor([-0.5, -2.0, 3.0])).tolist() == [0.5, 1.0, 0.0]


TOP_2_OF_6 = 545458112607772  # the key under which argrad 0.6.0 saved TopK(6, 2)


def as_of_0_6(request, *arrays, key=TOP_2_OF_6):
    """A node of a graph that argrad 0.6.0 exported."""
    return torch.ops.argrad.host_call(list(arrays), [torch.empty(6)], key, request, 1)


def test_a_graph_of_version_0_6_still_solves_and_checks():
    _kept, costs = P.TopK(6, 2), torch.arange(6.0).expand(2, 6)
    (w,) = as_of_0_6("solve\nraise\nk:0", costs, torch.tensor([1, 3]))
    assert w.tolist() == [[1, 0, 0, 0, 0, 0], [1, 1, 1, 0, 0, 0]]  # the graph did the negation
    (w,) = as_of_0_6("training\nraise", costs)
    assert as_of_0_6("check\nraise", w)[0].tolist() == [[1, 1, 0, 0, 0, 0]] * 2
    assert as_of_0_6("info\nraise", costs)[1].tolist() == [P.Status.OPTIMAL] * 2
    with pytest.raises(ag.InputError, match="row 0 is not a solution"):
        as_of_0_6("check\nraise", costs)


def test_any_other_graph_of_another_version_says_to_export_again():
    problem, costs = P.TopK(6, 2), torch.arange(6.0)
    text = to_text(Solve(problem, Request("solve", "raise")))
    assert torch.ops.argrad.call_host([costs], text)[0].tolist() == [1, 1, 0, 0, 0, 0]
    others = [
        partial(as_of_0_6, "1.0\nraise", costs),
        partial(as_of_0_6, "solve\nraise", costs, key=1),
        partial(as_of_0_6, "read", costs, key=(_step := ag.layers.AdaptiveStep()).host_key),
    ]
    for old, new in [(":Solve", ":Gone"), ("host_calls", "gone"), ("purpose", "job")]:
        others.append(partial(torch.ops.argrad.call_host, [costs], text.replace(old, new)))
    for other in others:
        with pytest.raises(ag.InputError, match=r"(?i)export it again"):
            other()


PROBLEM = P.TopK(131, 1)


class Pair(NamedTuple):
    first: object
    second: object


@dataclass(frozen=True)
class Box:
    content: object


@pytest.mark.parametrize("seed", range(20))
def test_any_value_comes_back_from_its_text_with_its_types(seed):
    rng = random.Random(seed)
    leaves = [None, True, 1, 1.0, 0.1, -math.inf, 2**70, "", "key", 'a"\n', PROBLEM]

    def value(depth):
        if not depth or rng.random() < 0.2:
            return rng.choice(leaves)
        parts = [value(depth - 1) for _ in range(3)]
        return rng.choice([(), parts, tuple(parts), Pair(*parts[:2]), Box(parts[0])])

    given = Box(value(4))
    found = from_text(to_text(given))
    assert (found, repr(found)) == (given, repr(given))
