"""Mixed-integer and linear programs in hard units and with a big M.

HiGHS and Gurobi solve a well-scaled twin, which has the same optimum.
"""

import functools

import gurobipy
import numpy as np
import programs

from argrad.problems import MILP, Status

inf = np.inf
INSTANCES = 4


@functools.cache
def _environment():
    return gurobipy.Env(params={"OutputFlag": 0, "Threads": 1, "MIPGap": 0, "TimeLimit": 5})


def by_gurobi(program, costs):
    with gurobipy.Model(env=_environment()) as model:
        model.Params.IntFeasTol = model.Params.FeasibilityTol = 1e-9
        kinds = np.where(program.integer, "I", "C")
        x = model.addMVar(len(costs), program.lower, program.upper, costs, kinds)
        model.addMConstr(program.matrix, x, ">", program.row_lower)
        model.addMConstr(program.matrix, x, "<", program.row_upper)
        model.optimize()
        if model.Status == gurobipy.GRB.OPTIMAL:
            return Status.OPTIMAL, model.ObjVal
        if model.Status == gurobipy.GRB.TIME_LIMIT:
            return Status.FAILED, np.nan
    is_feasible = costs.any() and by_gurobi(program, 0 * costs)[0] == Status.OPTIMAL
    return Status.UNBOUNDED if is_feasible else Status.INFEASIBLE, np.nan


def _facilities(rng):
    """Each site ships at most M if it is open. No site can ship more than 100."""
    sites, customers = rng.integers(2, 6), rng.integers(1, 6)
    demand = rng.uniform(1, 20, customers).round(rng.integers(3))
    served = np.hstack([np.zeros((customers, sites)), np.tile(np.eye(customers), sites)])
    shipped = np.kron(np.eye(sites), np.ones(customers))
    sides = np.append(demand, np.full(sites, -inf)), np.append(demand, np.zeros(sites))
    integer = np.arange(sites * (1 + customers)) < sites

    def program(big):
        matrix = np.vstack([served, np.hstack([-big * np.eye(sites), shipped])])
        return programs.Program(matrix, *sides, 0.0 * integer, np.where(integer, 1, inf), integer)

    return program, rng.uniform(0, np.where(integer, 60, 5), (INSTANCES, len(integer)))


def _sequence(rng):
    """Of each two jobs, one ends before the other starts. All can end before 100."""
    jobs = rng.integers(2, 5)
    lengths, (a, b) = rng.uniform(1, 20, jobs).round(rng.integers(3)), np.triu_indices(jobs, 1)
    one, gaps = np.eye(len(a)), np.eye(jobs)[a] - np.eye(jobs)[b]
    integer = np.arange(len(a) + jobs) < len(a)
    lower = np.append(np.zeros(len(a)), rng.integers(0, 15, jobs))
    upper = np.where(integer, 1, rng.choice([100, inf]))

    def program(big):
        matrix = np.block([[big * one, gaps], [-big * one, -gaps]])
        sides = np.full(len(matrix), -inf), np.append(big - lengths[a], -lengths[b])
        return programs.Program(matrix, *sides, lower, upper, integer)

    return program, rng.uniform(0.1, 5, (INSTANCES, len(integer))) * ~integer


def draw(rng):
    """The twin, the same with a big M if it has any, and costs."""
    if rng.random() < 0.35:
        program, costs = (_facilities if rng.random() < 0.5 else _sequence)(rng)
        return program(200.0), program(10.0 ** rng.integers(3, 10)), costs
    twin = programs.draw(rng, rng.choice(programs.KINDS), mixed=rng.random() < 0.8, largest=9)
    return twin, twin, programs.draw_costs(rng, INSTANCES, len(twin.lower))


def _broken(program, x):
    activity, size = program.matrix @ x, abs(program.matrix) @ abs(x)
    rows = np.maximum(program.row_lower - activity, activity - program.row_upper)
    columns = np.maximum(program.lower - x, x - program.upper)
    is_whole = (x == x.round())[program.integer].all()
    return not is_whole or (rows > 5e-6 + 1e-9 * size).any() or (columns > 1e-9).any()


def faults(seed):
    rng = np.random.default_rng([2, seed])
    twin, hard, costs = draw(rng)
    (m, n), dtype = twin.matrix.shape, np.float64
    rows, units = (10 ** rng.uniform(-6, rng.choice([-5, 0, 9]), k) for k in (m, n))
    if rng.random() < 0.3:
        rows, units = np.ones(m), np.ones(n)
    # A row of integers holds exactly, so a factor that rounds it would make another model.
    rows = np.where((hard.matrix[:, ~twin.integer] == 0).all(axis=1), _binary(rows), rows)
    if rng.random() < 0.3 and (hard.matrix == hard.matrix.astype(np.float32)).all():
        rows, units, dtype = _binary(rows), _binary(units), np.float32
    units, worth = np.where(twin.integer, 1.0, units), 10 ** rng.uniform(-6, 9)
    given, data = hard.rescaled(rows, units), {}
    if rng.random() < 0.4:  # the model's own numbers are only placeholders
        data = {name: getattr(given, name) for name in given._fields[1:5]}
        given = given._replace(**{k: np.where(abs(x) < inf, 1.0, x) for k, x in data.items()})
    problem = MILP((given.matrix.astype(dtype), *given[1:3]), given[3:5], given.integer)
    info, found = problem.solve_info(costs * units * worth, **data), []
    for row, (status, x) in enumerate(zip(info.status, info.solutions * units, strict=True)):
        answer = status, costs[row] @ x
        if status == Status.OPTIMAL and _broken(twin, x):
            found.append(f"instance {row}: {x} is not feasible")
        references = [solver(twin, costs[row]) for solver in (by_gurobi, programs.by_highs)]
        if not any(_agree(answer, other) for other in references):
            found.append(f"instance {row}: {answer}, where others have {references}")
    return found


def _binary(factors):
    return np.exp2(np.log2(factors).round())


def _agree(answer, other):
    return answer[0] == other[0] and np.isclose(answer[1], other[1], 2e-7, 2e-7, equal_nan=True)
