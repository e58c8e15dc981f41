import math
import sys

import numpy as np
import pyscipopt
import pytest
from typer.testing import CliRunner

import argrad as ag
from argrad.cli import app
from argrad.guide import Comparison, Policy, Result, _halving, _tuning, to_scip
from argrad.guide.plugins.part import Part
from argrad.guide.plugins.settings import LEAN, part_of

pytestmark = pytest.mark.slow


def result(seconds=1.0, objective=5.0, status="optimal", bound=None, failures=None):
    return Result(
        status, objective, objective if bound is None else bound, seconds, 7, failures or {}
    )


class InProcess:
    count = 1

    def each(self, work, tasks):
        return ((key, work(*arguments)) for key, arguments in tasks)


def solver(monkeypatch, module, seconds_of, **faults):
    """In SCIP's place: times with a known truth, instances of unlike size, and noise."""
    rng = np.random.default_rng(0)

    def run(size, policy, limit, _seed):
        part = policy.parts["settings"]
        seconds = size * seconds_of(part) * rng.lognormal(0, 0.2)
        if seconds > limit:
            return result(limit, math.nan, "time limit", 0.0)
        return result(seconds, **faults.get(part.label, {}))

    monkeypatch.setattr(module, "run", run)
    return rng.lognormal(0, 1, 12)


def halving(monkeypatch, times, **faults):
    sizes = solver(monkeypatch, _halving, lambda part: times[part.label], **faults)
    policies = [Policy().with_part("settings", Part(name, {}, {})) for name in times]
    return _halving.successive_halving(InProcess(), policies, sizes, math.inf)


def test_successive_halving_finds_the_quickest_and_measures_its_gain(monkeypatch):
    outcome = halving(monkeypatch, {"a": 1.0, "b": 30.0, "c": 0.6, "d": 0.8, "incumbent": 1.0})
    assert (outcome.winner, outcome.is_faster, outcome.nodes) == (2, True, 7)
    assert outcome.speedup.low < 1 / 0.6 < outcome.speedup.high


def test_a_slower_a_wrong_or_a_failing_challenger_does_not_pay(monkeypatch):
    assert not halving(monkeypatch, {"a": 1.1, "incumbent": 1.0}).is_faster
    for fault, words in (({"objective": 6.0}, "optimum"), ({"failures": {"x": "why"}}, "why")):
        outcome = halving(monkeypatch, {"a": 0.5, "incumbent": 1.0}, a=fault)
        assert not outcome.is_faster
        assert words in outcome.fault
        assert halving(monkeypatch, {"a": 0.3, "b": 0.6, "incumbent": 1.0}, a=fault).winner == 1


def test_the_search_separates_the_effects_even_against_its_prior(monkeypatch):
    truth = {("cuts", "off"): 3.0, ("cuts", "few"): 0.6, ("pricing", "devex"): 0.6}
    truth |= {("child", "up"): 1.5, ("conflicts", "off"): 0.7}
    sizes = solver(
        monkeypatch, _tuning, lambda part: math.prod(truth.get(x, 1) for x in part.options.items())
    )
    best = _tuning.search(InProcess(), Policy(), sizes[:5], math.inf, np.random.default_rng(0))[0]
    assert {x for x in truth if x in best.items()} == {x for x in truth if truth[x] < 1}


def test_retuning_keeps_the_lp_and_replaces_the_first_settings(monkeypatch):
    first = {"cuts": "few", "heuristics": "fast", "child": "up"}
    policy = Policy().with_part("settings", part_of(first))
    truth = {("heuristics", "off"): 0.5, ("cuts", "off"): 0.5, ("child", "up"): 1.5}
    sizes = solver(
        monkeypatch, _tuning, lambda part: math.prod(truth.get(x, 1) for x in part.options.items())
    )
    best = _tuning.search(InProcess(), policy, sizes[:4], math.inf, np.random.default_rng(0))[0]
    assert (best["cuts"], best["heuristics"]) == ("few", "off")
    policy.with_part("retuning", part_of({"scaling": "off"})).attach(model := pyscipopt.Model())
    assert (model.getParam("lp/scaling"), model.getParam("nodeselection/childsel")) == (0, "h")


@pytest.mark.parametrize(
    ("a", "b", "differ"),
    [
        (result(), result(objective=5 + 1e-9), False),
        (result(), result(objective=5.001), True),
        (result(), result(1, 9.0, "time limit", 4.0), False),
        (result(), result(1, 4.5, "time limit", 4.0), True),
        (result(), result(1, math.nan, "time limit", 4.0), False),
        (result(), result(1, math.nan, "infeasible"), True),
        (result(1, 9.0, "time limit", 4.0), result(1, math.nan, "infeasible"), True),
        (result(1, math.nan, "infeasible or unbounded"), result(1, math.nan, "infeasible"), False),
    ],
)
def test_answers_that_cannot_both_be_right_are_told(a, b, differ):
    assert a.contradicts(b) == b.contradicts(a) == differ
    found = Comparison(["[red]x", "y"], {"SCIP's defaults": [a, a], "policy": [b, a]}, 10)
    assert found.disagreements == ["[red]x"] * differ
    assert ("differ on [red]x" in str(found)) == differ


def test_the_table_counts_timeouts_and_wins_and_the_verdict_follows_the_ratio():
    slow = [result(3.99), result(7.99), result(15.99, 6.0, "time limit", 1.0)]
    quick = [result(0.99), result(1.99), result(3.99, failures={"cuts": "why"})]
    found = Comparison(list("abc"), {"SCIP's defaults": slow, "policy": quick}, 15.99)
    defaults, policy = found.report.rows
    assert defaults[1:6] == pytest.approx((7.99, 27.97, 7, 0, 1))
    assert policy[4:7] == (3, 0, pytest.approx((4, 4, 4)))
    assert found.verdict == "The policy is 4x [4, 4] faster than SCIP's defaults; no optima differ."
    assert "cuts failed: why" in found.report.reading
    swapped = Comparison(list("abc"), {"SCIP's defaults": quick, "policy": slow}, 15.99)
    assert "4x [4, 4] slower" in swapped.verdict
    shuffled = Comparison(list("abc"), {"SCIP's defaults": quick, "policy": quick[::-1]}, 20)
    assert "not measurably different" in shuffled.verdict


def command(*words, code=0):
    done = CliRunner().invoke(app, ["guide", *map(str, words)])
    assert done.exit_code == code, (done.output, done.exception)
    return " ".join((done.stdout + str(done.exception or "")).split())


def test_from_a_folder_to_a_verdict_by_the_commands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder, count, seed in (("past", 10, 0), ("new", 3, 1)):
        command(
            "generate", "knapsack", "-o", folder, "--count", count, "--seed", seed, "--size", 3, 20
        )
    told = command("learn", "past", "-o", "p", "--minutes", 0.08, "--parts", "settings, branching")
    policy = ag.guide.load("p")
    assert (list(policy.notes), policy.reach[1]) == (["settings", "branching"], 3 * 20)
    assert " ".join(str(policy).split()) in told
    assert all(note.startswith("Used") == (x in policy.used) for x, note in policy.notes.items())
    assert "0 of these 10 are new" in command("compare", "past", "--policy", "p", code=1)

    # What a few seconds learn depends on the machine, so the rest has settings for certain.
    policy.with_part("settings", part_of(LEAN)).save("p")
    file = next((tmp_path / "past").iterdir())
    (tmp_path / "new" / "copy.MPS").write_bytes(file.read_bytes())
    told = command("compare", "new", "--policy", "p", "--parts", "--highs", "--figure", "f.png")
    assert all(
        x in told for x in ("3 instances", "1 more are left out", "HiGHS", "no optima differ")
    )
    assert (tmp_path / "f.png").read_bytes().startswith(b"\x89PNG")

    problem = ag.problems.read(file)
    best = problem.solve(problem.costs) @ problem.costs
    assert f"optimal, objective {best:g}" in command("solve", file, "--policy", "p", "-o", "x.sol")
    model = to_scip(problem)
    written = model.readSolFile("x.sol")
    assert model.checkSol(written)
    assert model.getSolObjVal(written) == pytest.approx(best)
    assert "would overwrite" in command("solve", file, "-o", file, code=1)
    assert "time limit" in command("solve", file, "--time-limit", 1e-9, code=1)


def test_with_no_time_the_policy_is_the_defaults_and_says_so():
    policy = ag.guide.learn(ag.guide.generate("knapsack", 6), 1e-9)
    assert policy.used == ()
    assert "SCIP's defaults" in str(policy)


def test_what_cannot_be_learned_from_is_refused_at_once(tmp_path, monkeypatch):
    (problem,) = ag.guide.generate("knapsack")
    for arguments, words in (
        (([problem] * 9,), "at least 6 different instances.*got 1"),
        ((tmp_path,), "no file that ends in"),
        ((tmp_path / "x",), "not a folder"),
        (([ag.problems.MILP(([1], 0, 1))],), "needs an objective"),
        (([problem], 0), "minutes"),
    ):
        with pytest.raises(ag.InputError, match=words):
            ag.guide.learn(*arguments)
    with pytest.raises(ag.InputError, match="each of parts"):
        ag.guide.learn([problem], parts=["magic"])
    assert "cannot be written" in command("learn", tmp_path, "-o", tmp_path / "no/p", code=1)
    monkeypatch.setitem(sys.modules, "pyscipopt", None)
    with pytest.raises(ag.ArgradError, match=r"argrad\[scip\]"):
        ag.guide.solve(problem)
