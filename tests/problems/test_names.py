"""Constraints have names, and any name may be given as the model's author wrote it."""

import pickle

import numpy as np
import pandas as pd
import pytest
from interfaces import COMPILED, USUAL

import argrad as ag
from argrad.errors import InputError
from argrad.problems import MILP, from_model, read
from argrad.problems.io import stored
from argrad.problems.names import Names

# x >= north, y >= south, x + y <= 10.5
SHIP = MILP(
    ([[1, 0], [0, 1], [1, 1]], [1, 2, -np.inf], [np.inf, np.inf, 10.5]),
    names=["x", "y"],
    row_names=["north", "south", "total"],
)
CITIES = ["San José", "10115", "a-b"]


def test_a_mapping_moves_only_the_sides_that_it_names():
    assert SHIP.solve([1, 1], rhs={"south": 7}).tolist() == [1, 7]
    assert SHIP.solve([1, 1], rhs={"south": [3, 4], "north": 5}).tolist() == [[5, 3], [5, 4]]
    assert SHIP.solve([-1, 1], row_upper={"north": 4}, lower={"y": 3}).tolist() == [4, 3]
    assert SHIP.solve([1, 1], rhs={}).tolist() == [1, 2]


def test_a_table_of_sides_goes_by_name():
    sides = pd.DataFrame({"south": [3, 4], "north": [5, 6]})
    assert SHIP.solve([1, 1], rhs=sides).tolist() == [[5, 3], [6, 4]]
    assert SHIP.solve([1, 1], rhs=sides.iloc[0]).tolist() == [5, 3]


@pytest.mark.parametrize("interface", [*USUAL, COMPILED], ids=lambda x: x.name)
def test_a_mapping_holds_the_arrays_of_any_framework(interface):
    def solve(costs, south):
        return SHIP.solve(costs, rhs={"south": south, "c_l_north_": 4})

    found = interface.call(solve, np.ones((2, 2), np.float32), np.float32([3, 6]))
    assert found.tolist() == [[4, 3], [4, 6]]


def test_float32_sides_do_not_round_those_that_they_leave_as_they_are():
    tenths = MILP((np.full((2, 7), 0.1), -np.inf, [0.7, 9.0]), (0, 1), 1, "max")
    assert tenths.solve(np.ones(7), rhs=np.float32([0.7, 5])).sum() == 7


@pytest.mark.parametrize(
    ("problem", "data", "message"),
    [
        (SHIP, {"rhs": {"suoth": 1}}, "no constraint 'suoth'. It has south"),
        (SHIP, {"upper": {"north": 1}}, "no variable 'north'"),
        (SHIP, {"rhs": pd.Series({"east": 1})}, "no constraint 'east'"),
        (SHIP, {"rhs": {"north": 1, "c_l_north_": 2}}, "names one constraint twice"),
        (SHIP, {"rhs": {"north": [1, 2], "south": [1, 2, 3]}}, r"rhs\['south'\] has shape \(3,\)"),
        (MILP(([[1, 1]], 0, 1)), {"rhs": {"a": 1}}, "a MILP with row_names"),
        (MILP((np.eye(2), 0, 1), row_names="aa"), {"rhs": {"a": 1}}, "stands for 2 constraints"),
    ],
)
def test_a_wrong_name_is_an_error(problem, data, message):
    with pytest.raises(InputError, match=message):
        problem.solve([1, 1], **data)


def test_row_names_are_counted_pickled_and_stored():
    with pytest.raises(InputError, match="1 row_names for 2 constraints"):
        MILP((np.eye(2), 0, 1), row_names=["a"])
    for copy in (pickle.loads(pickle.dumps(SHIP)), stored.rebuild(*stored.describe(SHIP))):
        assert copy.row_names == ("north", "south", "total")


def test_a_dataset_takes_sides_by_name():
    dataset = ag.data.DecisionDataset(SHIP, np.eye(2), np.ones((2, 2)), rhs={"north": [3, 4]})
    assert np.asarray(dataset.solutions).tolist() == [[3, 2], [4, 2]]


def test_patterns_take_brackets_as_they_are():
    names = Names(["x[1]", "x[-1]", "x[12]", "c_l_need(North)_", "c_u_need(South)_", "x1"])
    assert names.matching("x[*]") == [0, 1, 2]
    assert names.matching("x[?]") == names.matching("x[1]") == names.find("x(1)") == [0]
    assert names.matching("need[*]") == names.matching("need*") == [3, 4]
    assert names.find("x(_1)") == [1]
    assert names.find("x[-12]") == []


def test_an_index_that_pyomo_quotes_is_found_as_it_was_written(tmp_path):
    pyo = pytest.importorskip("pyomo.environ")
    items = ["Pain, complet", "Ann's", "rye (500 g)", "a[b]", "1,5 l", "x:y", "50%", "A/B"]
    model = pyo.ConcreteModel()
    model.make = pyo.Var(items, [1, -1], bounds=(0, 99))
    model.need = pyo.Constraint(items, rule=lambda m, x: m.make[x, -1] >= 1 + items.index(x))
    model.cost = pyo.Objective(expr=sum(model.make.values()))
    model.write(str(path := tmp_path / "m.lp"), io_options={"symbolic_solver_labels": True})
    found = read(path)
    w = found.solve(found.costs)
    for need, item in enumerate(items, 1):
        assert found.rhs[Names(found.row_names).place(f"need[{item}]")] == need
        assert w[Names(found.names).place(model.make[item, -1].name)] == need


def pyomo_model():
    pyo = pytest.importorskip("pyomo.environ")
    model = pyo.ConcreteModel()
    model.ship = pyo.Var(CITIES, [1], bounds=(0, 99))
    model.need = pyo.Constraint(CITIES, rule=lambda m, city: m.ship[city, 1] >= 1)
    model.cost = pyo.Objective(expr=sum(model.ship.values()))
    return model


def from_pyomo(suffix, folder):
    if not suffix:
        return from_model(pyomo_model())
    pyomo_model().write(str(folder / f"m{suffix}"), io_options={"symbolic_solver_labels": True})
    return read(folder / f"m{suffix}")


def from_pulp(suffix, folder):
    pulp = pytest.importorskip("pulp")
    model = pulp.LpProblem("ship")
    make = getattr(model, "add_variable", pulp.LpVariable)
    ship = {city: make(f"ship_{city, 1}", 0, 99) for city in CITIES}
    model += pulp.lpSum(ship.values())
    for city in CITIES:
        model += ship[city] >= 1, f"need[{city}]"
    if not suffix:
        return from_model(model)
    (model.writeLP if suffix == ".lp" else model.writeMPS)(str(folder / f"m{suffix}"))
    return read(folder / f"m{suffix}")


@pytest.mark.parametrize("suffix", ["", ".lp", ".mps"])
@pytest.mark.parametrize("make", [from_pyomo, from_pulp])
def test_names_are_found_as_they_were_written(make, suffix, tmp_path):
    problem, cities = make(suffix, tmp_path), ["San José", "a-b"]
    need = {f"need[{city}]": 5 + i for i, city in enumerate([*cities, "10115"])}
    costs = pd.Series(1.0, [f"ship[{city},1]" for city in cities] + ["ship[10115,1]"])
    assert problem.solve(costs, rhs=need).tolist() == [5, 6, 7]


def test_each_library_and_format_gives_the_names_of_its_constraints(tmp_path):
    import cvxpy as cp
    import gurobipy
    import highspy
    import pyscipopt

    models = [gurobipy.Model(), pyscipopt.Model(), highspy.Highs()]
    x = [models[0].addVar(), models[1].addVar(), models[2].addVariable()]
    models[0].addConstr(x[0] >= 1, "need[a]")
    models[1].addCons(x[1] >= 1, "need[a]")
    models[2].addConstr(x[2] >= 1, "need[a]")
    y = cp.Variable(nonneg=True)
    models.append(cp.Problem(cp.Minimize(y), [y <= 9, (y >= 1).set_label("need[a]")]))
    (tmp_path / "m.lp").write_text("min\n x\nst\n x <= 9\n need[a]: x >= 1\nend")
    for problem in [*map(from_model, models), read(tmp_path / "m.lp")]:
        assert problem.row_names in (("need[a]",), ("r0", "need[a]"))
        assert problem.solve([1], rhs={"need[a]": 4}).tolist() == [4]


def test_the_entries_of_a_cvxpy_constraint_are_named_by_their_index():
    import cvxpy as cp

    x = cp.Variable((2, 3))
    problem = from_model(cp.Problem(cp.Minimize(0), [(x >= np.ones((2, 3))).set_label("need")]))
    assert problem.solve(np.ones(6), rhs={"need[0,1]": 4}).tolist() == [1, 4, 1, 1, 1, 1]


@pytest.mark.parametrize("spelt", ["area[{}]", "area({})", "area_({},)", "c_l_area({})_"])
def test_an_indexed_name_stands_for_its_elements(spelt):
    names = Names([spelt.format(1), "area_total", "subarea[1]", spelt.format(2)])
    assert names.matching("area") == [0, 3]
