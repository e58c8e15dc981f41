"""A PySCIPOpt model from a MILP, and the check of one before it is solved."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from argrad.errors import InputError, require
from argrad.problems import MILP
from argrad.solvers.milp.scip import expressions

if TYPE_CHECKING:
    from pyscipopt import Model


def names_of(problem: MILP) -> Sequence[str]:
    """A solution is keyed by them, so none may repeat."""
    names, size = problem.names or (), problem.shape[0]
    return names if len(set(names)) == size else [f"x{j}" for j in range(size)]


def to_scip(problem: MILP) -> Model:
    """A `pyscipopt.Model` with SCIP's default settings and no output.

    Args:
        problem: A `MILP` with `costs`.

    Example:
        >>> (milp,) = ag.guide.generate("knapsack", size=(3, 20))
        >>> ag.guide.to_scip(milp).getNVars()
        20
    """
    problem._refuse_extended("guide", "Solve it with problem.solve, or with PySCIPOpt.")
    scip = require("pyscipopt", "scip").scip
    model = scip.Model()
    model.hideOutput()
    columns = zip(
        *(names_of(problem), np.where(problem.integrality, "I", "C").tolist()),
        *(np.asarray(x).tolist() for x in (problem.lower, problem.upper, problem.costs)),
        strict=True,
    )
    rows = expressions([model.addVar(*column) for column in columns], problem.matrix)
    sides = problem.row_lower.tolist(), problem.row_upper.tolist()
    for row, lhs, rhs in zip(rows, *sides, strict=True):
        model.addCons(scip.ExprCons(row, lhs, rhs))
    model.addObjoffset(problem.offset)
    if problem.sense == "max":
        model.setMaximize()
    return model


def check_model(model: Model) -> None:
    """SCIP takes a NaN without complaint, and then may never stop."""
    if not isinstance(model, require("pyscipopt", "scip").Model):
        raise InputError(f"Expected a pyscipopt.Model, not {type(model).__name__}.")
    if model.getStageName() != "PROBLEM":
        raise InputError("Attach a policy before the solve starts, or after model.freeTransform().")
    for x in model.getVars():
        if math.isnan(x.getObj()):
            raise _not_a_number(f"The objective coefficient of {x.name}")
        if math.isnan(x.getLbOriginal()) or math.isnan(x.getUbOriginal()):
            raise _not_a_number(f"A bound of {x.name}")
    for row in model.getConss(transformed=False):
        if row.isLinear():
            if any(found := list(map(math.isnan, model.getConsVals(row) or ()))):
                name = model.getConsVars(row)[found.index(True)].name
                raise _not_a_number(f"The coefficient of {name} in {row.name}")
            if math.isnan(model.getLhs(row)) or math.isnan(model.getRhs(row)):
                raise _not_a_number(f"A side of {row.name}")


def _not_a_number(what: str) -> InputError:
    return InputError(f"{what} is NaN. Give it a number before solving.")
