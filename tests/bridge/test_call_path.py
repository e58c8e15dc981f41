"""docs/architecture.md follows one SPO+ call. Its lists must be the real stack."""

import inspect
import re
from pathlib import Path

import jax
import numpy as np
import pytest
import torch

import argrad as ag
from argrad._bridge._jax import calls, xla
from argrad._runtime import batch

PAGE = (Path(__file__).parents[2] / "docs" / "architecture.md").read_text("utf-8")
SOURCE = Path(ag.__file__).parent
COSTS = np.random.default_rng(0).random((2, 32, 40), np.float32)


def listed(heading):
    """The rows "| 1 | `function` | `file` | ..." of the first table under it."""
    section = PAGE.split(f"### {heading}\n")[1].split("\n#")[0]
    return re.findall(r"^\| \d \| `(\S+)` \| `(\S+)` \|", section, re.MULTILINE)


def record_stacks(monkeypatch, module, name):
    """Our frames, outermost first, at each call of the module's function."""
    stacks, function = [], getattr(module, name)

    def recorded(*arguments, **named):
        frames = [(x.frame.f_code.co_qualname, Path(x.filename)) for x in inspect.stack(0)[::-1]]
        ours = [(name, file) for name, file in frames if file.is_relative_to(SOURCE)]
        stacks.append([(name, file.relative_to(SOURCE).as_posix()) for name, file in ours])
        return function(*arguments, **named)

    monkeypatch.setattr(module, name, recorded)
    return stacks


@pytest.fixture
def loss():
    return ag.losses.SPOPlus(ag.problems.ShortestPath.grid(5, 5))


def test_in_torch_the_listed_functions_lead_to_the_kernel(monkeypatch, loss):
    pred, costs = torch.tensor(COSTS)
    solutions = loss.problem.solve(costs)
    stacks = record_stacks(monkeypatch, batch, "_solve_inline")
    value = loss(pred.requires_grad_(), costs, solutions)
    assert stacks[-1] == listed("In torch")
    assert max(map(len, stacks)) <= 7
    stacks.clear()
    value.backward()
    assert not stacks


def test_under_jit_the_listed_functions_lead_to_the_primitive(monkeypatch, loss):
    solutions = loss.problem.solve(COSTS[1])
    stacks = record_stacks(monkeypatch, calls, "_primitive")
    jax.jit(jax.grad(loss))(*COSTS, solutions)
    assert stacks[-1] == listed("Under jax.jit")
    assert max(map(len, stacks)) <= 7


def test_the_callback_under_jit_is_as_short(monkeypatch, loss):
    monkeypatch.setattr(xla, "is_available", lambda: False)
    stacks = record_stacks(monkeypatch, batch, "_solve_inline")
    jax.jit(jax.grad(loss))(*COSTS).block_until_ready()
    from_callback = [stack[[name for name, _ in stack].index("_Job.run") - 1 :] for stack in stacks]
    assert from_callback[-1][-3:] == listed("In torch")[-3:]
    assert max(map(len, from_callback)) <= 7
