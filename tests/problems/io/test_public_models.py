import csv

import numpy as np
import public_data
import pytest

import argrad as ag

pytestmark = pytest.mark.slow


def set_cover(path):
    numbers = iter(map(int, path.read_text().split()))
    matrix = np.zeros((next(numbers), next(numbers)))
    costs = [next(numbers) for _ in matrix.T]
    for row in matrix:
        row[[next(numbers) - 1 for _ in range(next(numbers))]] = 1
    return ag.problems.MILP((matrix, 1, np.inf), (0, 1), 1, costs=costs)


@pytest.mark.parametrize(
    ("name", "count"), [("netlib", 14), ("miplib3", 14), ("lp_format", 3), ("orlib_scp", 3)]
)
def test_every_published_optimum_is_reproduced(name, count):
    folder = public_data.folder(name)
    rows = list(csv.DictReader((folder / "optima.csv").read_text().splitlines()))
    assert len(rows) == count
    found = {}
    for row in rows:
        problem = (set_cover if name == "orlib_scp" else ag.problems.read)(folder / row["file"])
        assert problem.sense == row["sense"]
        found[row["file"]] = problem.costs @ problem.solve(problem.costs) + problem.offset
    published = {row["file"]: float(row["optimum"]) for row in rows}
    assert found == pytest.approx(published, rel=1e-6, abs=1e-6)


def test_the_infeasible_model_is_found_infeasible():
    problem = ag.problems.read(public_data.folder("lp_format") / "stein27_inf.lp")
    with pytest.raises(ag.InfeasibleError):
        problem.solve(problem.costs)
