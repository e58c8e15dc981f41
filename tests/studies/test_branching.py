"""`argrad study branching`, against a branch and bound on SciPy's LP solver."""

import functools
import math
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import optimize
from typer.testing import CliRunner

import argrad as ag
from argrad import cli
from argrad.guide.families import generate
from argrad.studies import _branching_rules as rules
from argrad.studies import branching as study

pytestmark = pytest.mark.slow

ONLY = np.eye(rules.WIDTH)
measure = functools.cache(study.measure)


class Replay:
    """Follows the choices of a run, and works out each of its tables anew."""

    def __init__(self, knapsack, weights, decisions, start):
        self.A, self.b, self.values = knapsack.matrix.toarray(), knapsack.rhs, knapsack.costs
        self.unit = 2.0 ** math.frexp(np.mean(1 / self.values))[1]  # of the solver's costs
        self.weights, self.decisions, self.nodes = weights, iter(decisions), 0
        self.best = -np.inf if start is None else self.values @ start
        self.gains, self.trials = np.zeros((2, 2, len(self.values)))

    def relax(self, bounds):
        """The bound, which is at least the next value worth finding; and the LP, unless closed."""
        lp = optimize.linprog(-self.values, self.A, self.b, bounds=bounds)
        return (
            (-lp.fun, lp)
            if lp.success and -lp.fun > self.best + 1 - 1e-6
            else (self.best + 1, None)
        )

    def visit(self, bounds, parent=None):
        self.nodes += 1
        bound, lp = self.relax(bounds)
        if parent and bound > -np.inf:
            branch, distance, before = parent
            self.gains[branch] += max(before - bound, 0) / max(distance, 0.01)
            self.trials[branch] += 1
        if lp is None:
            return
        basic = np.flatnonzero(abs(lp.x - lp.x.round()) > 1e-9)
        if not len(basic):
            self.best = round(bound)
            return
        fixed = abs(lp.lower.marginals + lp.upper.marginals) > bound - self.best - 1
        bounds = np.where(fixed[:, None], lp.x.round()[:, None], bounds)
        j = self.choose(bounds, lp, basic) if len(basic) > 1 else basic[0]
        for side in (1, 0) if lp.x[j] > 0.5 else (0, 1):
            self.visit(self.fix(bounds, j, side), ((side, j), abs(side - lp.x[j]), bound))

    def fix(self, bounds, j, side):
        return np.where(np.arange(len(bounds))[:, None] == j, side, bounds)

    def choose(self, bounds, lp, basic):
        table, tight = next(self.decisions), lp.slack < 1e-7
        expected = np.zeros_like(table)
        inverse = np.linalg.inv(self.A[tight][:, basic])
        free = np.setdiff1d(np.flatnonzero(bounds[:, 0] < bounds[:, 1]), basic)
        # How the basic items move, and at what price, as an item or a slack leaves its bound.
        moves = -inverse @ np.c_[self.A[tight][:, free] * (1 - 2 * lp.x[free]), np.eye(len(basic))]
        reduced = lp.lower.marginals + lp.upper.marginals
        prices = abs(np.r_[reduced[free], lp.ineqlin.marginals[tight]])
        ranges = [(0, 1)] * len(free) + [(0, None)] * len(basic)
        scaled = inverse * 2.0 ** np.floor(np.log2(self.A[tight].max(axis=1)))

        def logs(gains):
            room = -lp.fun - max(self.best + 1, 0)
            return np.log(np.clip(self.unit * np.minimum(gains, room), 1e-6, None))

        order = abs(table[:, [rules.FRACTION]] - lp.x[basic]).argmin(axis=1)
        assert sorted(order) == list(range(len(basic)))
        for row, i in zip(expected, order, strict=True):
            j, f = basic[i], lp.x[basic[i]]
            row[: rules.PSEUDOCOST] = (
                *(min(f, 1 - f), f),
                *np.log([self.values[j], np.sum(self.A[:, j] / self.b)]),
            )
            pseudocosts = [
                g[j] / t[j] if t[j] else g.sum() / t.sum() if t.any() else 1 / self.unit
                for g, t in zip(self.gains, self.trials, strict=True)
            ]
            pivots = [
                optimize.linprog(prices, A_eq=moves[[i]], b_eq=[side - f], bounds=ranges).fun
                for side in (0, 1)
            ]
            true = [-lp.fun - self.relax(self.fix(bounds, j, side))[0] for side in (0, 1)]
            down, up = logs([np.inf if gain is None else gain for gain in pivots])
            row[rules.PSEUDOCOST] = logs(np.multiply([f, 1 - f], pseudocosts)).sum()
            row[[rules.DOWN, rules.UP, rules.MINIMUM]] = down, up, min(down, up)
            row[rules.STRONG] = logs(true).sum()
            # The solver drops the columns of fixed items only now and then.
            whole = np.sum((inverse[i] @ self.A[tight]) ** 2) + np.sum(scaled[i] ** 2)
            least = 1 + np.sum(moves[i, : len(free)] ** 2) + np.sum(scaled[i] ** 2)
            row[rules.NORM] = np.clip(
                table[list(order).index(i), rules.NORM], *np.log([least, whole]) / 2
            )
        np.testing.assert_allclose(table, expected, atol=1e-3)
        return basic[order[np.argmax(table @ self.weights)]]


@pytest.mark.parametrize(
    ("seed", "weights", "given"),
    [
        (0, ONLY[rules.FRACTIONALITY], False),
        (1, ONLY[rules.PSEUDOCOST], False),
        (2, ONLY[rules.STRONG], False),
        (3, np.linspace(1, 0, rules.WIDTH), True),
    ],
    ids=["most-fractional", "pseudocost", "strong", "a ranker, given the optimum"],
)
def test_every_feature_gain_and_node_is_that_of_another_solver(seed, weights, given):
    (knapsack,) = generate("knapsack", 1, seed, (3, 16))
    search = rules.Search(knapsack)
    start = search.run(weights).packing if given else None
    run = search.run(weights, start, wanted=1000)
    replay = Replay(knapsack, weights, run.decisions, start)
    replay.visit(np.tile([0.0, 1.0], (16, 1)))
    assert len(run.decisions) > 5
    assert next(replay.decisions, None) is None
    assert (run.nodes, run.optimum) == (replay.nodes, replay.best)


def test_recording_changes_no_tree_and_each_rule_finds_the_best_packing():
    packings = (np.arange(2**14)[:, None] >> np.arange(14)) & 1
    rng = np.random.default_rng(0)
    for knapsack in generate("knapsack", 10, 0, (4, 14)):
        fits = (packings @ knapsack.matrix.T <= knapsack.rhs).all(axis=1)
        search = rules.Search(knapsack)
        for weights in [*ONLY, rng.standard_normal(rules.WIDTH)]:
            plain, recorded = search.run(weights), search.run(weights, wanted=3, spacing=2)
            assert plain.optimum == (packings[fits] @ knapsack.costs).max()
            assert plain.nodes == recorded.nodes
            assert not plain.decisions
            assert 0 < len(recorded.decisions) <= 3


def test_a_search_that_gives_up_is_an_error(monkeypatch):
    monkeypatch.setattr(rules, "_MOST_WORK", 1e5)
    with pytest.raises(ag.SolverError, match="gave up after"):
        rules.Search(*generate("knapsack", size=(5, 60))).run(ONLY[rules.FRACTIONALITY])


def test_a_ranker_learns_a_linear_teacher_only_if_it_sees_its_features():
    rng = np.random.default_rng(0)
    lessons = rng.standard_normal((600, 4, rules.WIDTH))
    lessons[..., rules.STRONG] = lessons[..., rules.UP] - 2 * lessons[..., rules.NORM]
    blind, seeing = (study.imitate(list(lessons[:300]), width, rng) for width in (5, 9))
    assert study.accuracy(blind, lessons[300:]) < 0.35 < 0.9 < study.accuracy(seeing, lessons[300:])


def test_node_lp_features_beat_both_classic_rules():
    runs = measure(0).runs
    for start in (study.SCRATCH, study.GIVEN):
        nodes = {name: [run.nodes for run in runs[start, name]] for name in measure(0).rules}
        assert len(nodes[study.LEARNED]) == 20
        for rival in study.CLASSIC:
            assert ag.stats.paired_ratio(nodes[study.LEARNED], nodes[rival], 10).high < 1


def test_the_reading_follows_the_data():
    results = measure(0)
    assert "agree on 20 of 20" in study.report(results).reading
    runs = dict(results.runs)
    runs[study.GIVEN, study.LEARNED] = runs[study.GIVEN, "most-fractional"]
    first, *others = runs[study.SCRATCH, "pseudocost"]
    runs[study.SCRATCH, "pseudocost"] = [first._replace(optimum=first.optimum - 1), *others]
    reading = study.report(results._replace(runs=runs)).reading
    assert "agree on 19 of 20" in reading
    assert reading.endswith(
        "or fewer nodes than most-fractional, and more nodes than pseudocost and one-pivot."
    )


def test_the_page_shows_the_nodes_of_the_default_seed():
    page = (Path(__file__).parents[2] / "docs/branching-study.md").read_text()
    for name, start, nodes, *_ in study.report(measure(0)).rows:
        (shown,) = re.findall(rf"^\| {name} \| {start} \| (\d+) \|", page, re.MULTILINE)
        # Another processor rounds the training in another way, and so grows other trees.
        assert int(shown) == pytest.approx(nodes, rel=0.1 if "ranker" in name else 0.01)


def test_the_command_prints_the_verdict_and_writes_the_figure(tmp_path, monkeypatch):
    monkeypatch.setattr(study, "measure", lambda seed, _each: measure(seed))
    result = CliRunner().invoke(cli.app, ["study", "branching", "--figure", f"{tmp_path}/b.png"])
    assert "optimum, the node-LP ranker needs fewer nodes than most-fractional" in " ".join(
        result.stdout.split()
    )
    assert (tmp_path / "b.png").read_bytes().startswith(b"\x89PNG")


def test_the_study_imports_neither_scip_nor_torch():
    code = "import sys, argrad.studies.branching; sys.exit(any(map(sys.modules.get, sys.argv[1:])))"
    subprocess.run([sys.executable, "-c", code, "pyscipopt", "torch"], check=True)
