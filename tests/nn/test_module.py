"""`nn.Module`: evaluation, checkpoints, and ranks."""

import copy
import io
import multiprocessing
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from ranks import fit_as_rank, train_aimle

import argrad as ag
from argrad.layers import AIMLE, DBB, NID, AdaptiveStep, Perturbed, Regularized
from argrad.losses import NCE, FenchelYoung, Ranking, SPOPlus
from argrad.nn import Module
from argrad.problems import Batch, SolutionPool, TopK

TOP = TopK(6, 2)
P, C = torch.tensor(np.random.default_rng(0).normal(size=(2, 12, 5, 6)))


def best_two(x):
    return torch.zeros_like(x).scatter(-1, x.topk(2).indices, 1.0)


def stale_pool():
    return SolutionPool(TOP, 1, [[1, 1, 0, 0, 0, 0]])


@pytest.mark.parametrize(
    "layer", [Perturbed(TOP), Regularized(TOP, 9), NID(TOP, margin=9), AIMLE(stale_pool())]
)
def test_in_sequential_a_layer_trains_and_eval_gives_the_exact_decision(layer):
    torch.manual_seed(0)
    model = torch.nn.Sequential(linear := torch.nn.Linear(6, 6), Module(layer)).double()
    exact = best_two(linear(P[0]))
    relaxed = model(P[0])
    assert not torch.equal(relaxed, exact)
    relaxed.backward(C[0])
    assert linear.weight.grad.isfinite().all()
    assert torch.equal(model.eval()(P[0]), exact)
    assert not torch.equal(model.train()(P[0]), exact)


def test_eval_takes_the_arguments_of_training():
    found = Module(Perturbed(TOP)).eval()(P[0], rng=torch.Generator(), k=[1, 2, 3, 4, 5])
    assert found.sum(1).tolist() == [1, 2, 3, 4, 5]


def test_in_eval_a_loss_is_exact_and_leaves_its_pool_alone():
    module = Module(SPOPlus(pool := stale_pool())).eval()
    assert module(P[0], C[0]) == SPOPlus(TOP)(P[0], C[0])
    Module(FenchelYoung(Perturbed(pool))).eval()(P[0], solutions=best_two(C[0]))
    assert (len(pool.solutions), pool.pooled, pool.exact) == (1, 0, 0)

    module = Module(Ranking(TOP))
    module(P[0], C[0])
    before = copy.deepcopy(module.method)
    found = module.eval()(P[1], C[1])
    np.testing.assert_array_equal(module.method.problem.solutions, before.problem.solutions)
    assert found == before(P[1], C[1])


STATEFUL = {
    "layer": lambda: AIMLE(SolutionPool(TOP, 0.5), samples=2, step=AdaptiveStep(rate=0.1)),
    "loss": lambda: Ranking(TOP),
    "batch": lambda: NCE(Batch([TopK(1, 1), TopK(5, 2)])),
}


def gradients(module, steps):
    found = []
    for step in steps:
        torch.manual_seed(step)
        p, method = P[step].clone().requires_grad_(), module.method
        if isinstance(method, AIMLE):
            module(p, **({"k": 3} if step % 3 else {})).backward(C[step])
        else:
            module(p, C[step], method.problem.solve(C[step])).backward()
        found.append(p.grad)
    return torch.stack(found)


def through_a_file(module, fresh):
    torch.save(torch.nn.Sequential(module).state_dict(), file := io.BytesIO())
    state = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    assert {type(x) for x in state.values()} == {torch.Tensor}
    torch.nn.Sequential(fresh).load_state_dict(state)
    return fresh


@pytest.mark.parametrize("way", [through_a_file, lambda x, _: pickle.loads(pickle.dumps(x))])
@pytest.mark.parametrize("build", STATEFUL.values(), ids=STATEFUL)
def test_a_resumed_run_goes_on_as_the_first_does(build, way):
    gradients(first := Module(build()), range(4))
    resumed = way(first, Module(build()))
    right = gradients(first, range(4, 12))
    assert torch.equal(gradients(resumed, range(4, 12)), right)
    assert not torch.equal(gradients(Module(build()), range(4, 12)), right)


def test_a_pool_of_rounded_solutions_loads():
    problem, (p, c) = ag.problems.Portfolio(np.eye(6), 0.3), P[:2].bfloat16()
    (first := Module(Ranking(problem)))(p, c, problem.solve(c))
    assert through_a_file(first, Module(Ranking(problem)))(c, p) == first(c, p)


def test_a_state_of_version_1_opens():
    state = torch.load(Path(__file__).with_name("version-1.pt"), weights_only=True)
    (module := Module(STATEFUL["layer"]())).load_state_dict(state)
    step, pool = module.method.step, module.method.problem
    assert (step.alpha, step.changed, pool.pooled, pool.exact) == (0.25, 1.5, 2, 2)
    assert pool.solutions.tolist() == [[0, 0, 0, 0, 1, 1], [1, 1, 0, 0, 0, 0]]
    assert all(torch.equal(x, state[key]) for key, x in module.state_dict().items())


def test_a_state_that_does_not_fit_is_refused():
    state = Module(SPOPlus(stale_pool())).state_dict()
    for other in (TopK(6, 1), TopK(5, 2)):
        with pytest.raises(ag.InputError, match="The saved pool is not one of"):
            Module(SPOPlus(SolutionPool(other, 1))).load_state_dict(state)
    with pytest.raises(ag.InputError, match=r"version 2.*Upgrade"):
        Module(SPOPlus(stale_pool())).load_state_dict(state | {"version": torch.tensor(2)})
    with pytest.raises(RuntimeError, match=r"Missing key.*step\.alpha"):
        Module(AIMLE(TOP)).load_state_dict({})
    with pytest.raises(RuntimeError, match=r"Unexpected key.*pool\.0\.solutions"):
        Module(SPOPlus(TOP)).load_state_dict(state)


def test_only_a_numeric_setting_may_change_and_only_to_a_valid_value():
    module = Module(FenchelYoung(Perturbed(TOP, 0.1))).half()
    module.sigma *= 2
    assert module.sigma == module.method.layer.sigma == 0.2
    with pytest.raises(ag.InputError, match="sigma must be a finite number"):
        module.sigma = 0
    for own, name in [(module, "samples"), (Module(DBB(TOP)), "lambd")]:
        with pytest.raises(ag.InputError, match=f"{name} is fixed"):
            setattr(own, name, 3)
    with pytest.raises(ag.InputError, match="takes a layer or a loss"):
        Module(TOP)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="names the loopback interface of Linux")
def test_ddp_ranks_have_the_step_of_one_process_on_the_whole_batch(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    other = multiprocessing.get_context("spawn").Process(target=fit_as_rank, args=(1, tmp_path))
    other.start()
    try:
        fit_as_rank(0, tmp_path)
        other.join(120)
    finally:
        other.kill()
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in (0, 1))
    whole = train_aimle(slice(None))
    for key, right in whole.items():
        assert torch.equal(first["shared"][key], second["shared"][key])
        torch.testing.assert_close(first["shared"][key], right)
    assert first["apart"]["1.step.changed"] != second["apart"]["1.step.changed"]
