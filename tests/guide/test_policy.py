import csv
import io
import json
import re
import subprocess
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import public_data
import pyscipopt
import pytest

import argrad as ag
from argrad.guide import Policy, to_scip
from argrad.guide.plugins.part import KINDS
from argrad.guide.plugins.settings import LEAN, PARAMETERS, part_of

STORED = Path(__file__).with_name("version-1.policy")  # never remade: every release must open it
inf = np.inf


def test_no_setting_touches_a_tolerance_a_gap_or_a_check():
    defaults = pyscipopt.Model().getParams()
    for parameter, choices in PARAMETERS.items():
        for choice in choices:
            Policy().with_part("settings", part_of({parameter: choice})).attach(
                model := pyscipopt.Model()
            )
            changed = [name for name, x in model.getParams().items() if x != defaults[name]]
            assert changed, (parameter, choice)
            assert not [x for x in changed if re.search("^numerics|^limits|tol|check", x)]


@pytest.mark.parametrize("seed", range(12))
def test_any_settings_give_the_optimum(seed):
    rng = np.random.default_rng(seed)
    choices = {
        parameter: rng.choice(list(own))
        for parameter, own in PARAMETERS.items()
        if rng.random() < 0.7
    }
    family, size = [("facility-location", (6, 12)), ("independent-set", (40, 3))][seed % 2]
    (problem,) = ag.guide.generate(family, 1, seed, size)
    result = ag.guide.solve(problem, Policy().with_part("settings", part_of(choices)))
    assert result.objective == pytest.approx(problem.solve(problem.costs) @ problem.costs)


@pytest.mark.parametrize(
    ("constraints", "costs", "status", "objective"),
    [
        (([[2, 2]], 3, 3), [1, 1], "infeasible", np.nan),
        (([[1, -1]], -inf, 1), [-1, 0], "unbounded", np.nan),
        (([[1, 1], [0, 0], [1, 2]], [-inf, -1, 2.5], [inf, 1, inf]), [1, 1.5], "optimal", 9.5),
    ],
)
def test_a_result_says_how_the_solve_ended(constraints, costs, status, objective):
    result = ag.guide.solve(ag.problems.MILP(constraints, integrality=1, costs=costs, offset=7))
    assert status in result.status
    assert result.objective == pytest.approx(objective, nan_ok=True)
    assert (result.solution is None) == (status != "optimal")


def test_if_a_policy_makes_scip_fail_the_defaults_take_over(monkeypatch):
    class Fragile(pyscipopt.Model):
        def optimize(self):
            if not self.getParam("conflict/enable") or self.getNVars() == 21:
                raise Exception("SCIP: error in LP solver!")
            super().optimize()

    monkeypatch.setattr(pyscipopt.scip, "Model", Fragile)
    monkeypatch.setattr(pyscipopt, "Model", Fragile)
    policy = Policy().with_part("settings", part_of({"conflicts": "off"}))
    (problem,), (hopeless,) = (ag.guide.generate("knapsack", size=(2, n)) for n in (20, 21))
    with pytest.warns(ag.guide.FallbackWarning, match="LP solver"):
        result = ag.guide.solve(problem, policy)
    assert result.objective == pytest.approx(problem.solve(problem.costs) @ problem.costs)
    with pytest.raises(ag.SolverError, match="LP solver"):
        ag.guide.solve(hopeless)


@pytest.mark.slow
def test_a_solve_that_outgrows_the_learning_goes_back_to_the_default_settings(tmp_path):
    problem = ag.problems.read(public_data.folder("miplib3") / "p0548.mps.gz")
    tuned, defaults = Policy().with_part("settings", part_of(LEAN)), pyscipopt.Model().getParams()

    def solved(reach):
        replace(tuned, reach=reach).save(tmp_path / "p")
        guard = ag.guide.load(tmp_path / "p").attach(model := to_scip(problem))
        model.setParams({"limits/totalnodes": 2500, "branching/relpscost/initcand": 7})
        model.optimize()
        return model, guard.failures

    with pytest.warns(ag.guide.FallbackWarning, match="learning saw at most 10"):
        model, failures = solved((10, problem.matrix.nnz))
    assert (model.getStatus(), round(model.getObjVal()), *failures) == ("optimal", 8691, "settings")
    assert model.getParam("separating/gomory/freq") == defaults["separating/gomory/freq"]
    assert model.getParam("branching/relpscost/initcand") == 7
    model, failures = solved((10, problem.matrix.nnz // 2))  # a larger instance may take longer
    assert (model.getStatus(), failures) == ("totalnodelimit", {})


@pytest.mark.slow
def test_the_first_format_opens_whole_and_every_part_of_it_runs(tmp_path):
    policy = ag.guide.load(STORED)
    assert set(policy.parts) == set(policy.notes) == set(KINDS) - {"retuning"}
    policy.save(tmp_path / "again")
    again = ag.guide.load(tmp_path / "again")
    assert (again.used, again.notes, again.seen) == (policy.used, policy.notes, policy.seen)
    np.testing.assert_equal(again.parts, policy.parts)
    (problem,) = ag.guide.generate("auctions", size=(40, 200))
    guard = policy.using(*policy.parts).attach(model := to_scip(problem))
    model.optimize()
    assert model.getObjVal() == pytest.approx(ag.guide.solve(problem).objective)
    assert not guard.failures
    assert guard.calls.keys() >= {"branching", "heuristic", "nodes", "graph"}


@pytest.mark.slow
def test_only_the_graph_network_needs_torch():
    code = (
        f"import sys, argrad as ag; policy = ag.guide.load({str(STORED)!r});"
        "policy = policy.using(*policy.parts.keys() - {'graph'});"
        "result = ag.guide.solve(ag.guide.generate('knapsack', size=(3, 20))[0], policy);"
        "print(result.status, result.failures, 'torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "optimal {} False\n"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["egout", "flugpl", "lseu", "misc03", "p0033", "p0201", "stein27"])
def test_a_policy_for_other_instances_finds_the_published_optimum(name):
    folder = public_data.folder("miplib3")
    with (folder / "optima.csv").open() as listing:
        optima = {row["file"]: float(row["optimum"]) for row in csv.DictReader(listing)}
    result = ag.guide.solve(folder / f"{name}.mps.gz", ag.guide.load(STORED))
    assert result.objective == pytest.approx(optima[f"{name}.mps.gz"], rel=1e-6)
    assert not result.failures


def pickled():
    np.save(buffer := io.BytesIO(), np.array([print], object))
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda header, _: header.update(version=2), "version 2.*Upgrade"),
        (lambda header, _: header.update(format="argrad model"), "holds an argrad model"),
        (lambda header, _: header.update(used=["magic"]), "magic"),
        (lambda header, _: header.update(reach=[-1, "x"]), "reach"),
        (lambda header, _: header["parts"].update(os={}), "each part"),
        (lambda h, _: h["parts"]["settings"]["options"].update({"limits/gap": 1}), "damaged"),
        (lambda _, members: members.pop("branching/1.npy"), "damaged"),
        (lambda _, members: members.update({"branching/0.npy": pickled()}), "damaged"),
    ],
)
def test_a_file_that_is_not_a_sound_policy_is_refused(change, words, tmp_path):
    with zipfile.ZipFile(STORED) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    change(header := json.loads(members["header.json"]), members)
    with zipfile.ZipFile(tmp_path / "p", "w") as archive:
        for name, content in (members | {"header.json": json.dumps(header)}).items():
            archive.writestr(name, content)
    with pytest.raises(ag.InputError, match=words):
        ag.guide.load(tmp_path / "p")
