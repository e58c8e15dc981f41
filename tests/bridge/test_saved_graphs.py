"""A graph that is loaded in another process runs the problem that it was saved with, or raises."""

import gc
import subprocess
import sys

import numpy as np
import pytest
import torch
from interfaces import torch_compile

import argrad as ag
from argrad import problems as P

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning"
)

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
