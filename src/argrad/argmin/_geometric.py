"""A geometric program, which is convex in the logarithms of its variables and parameters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from argrad._runtime.answers import Floats
from argrad.argmin._affine import Gradients
from argrad.argmin._as_cones import Program
from argrad.argmin._as_qp import Solution
from argrad.errors import InputError, require
from argrad.solvers.qp.on_host import OnFlat

if TYPE_CHECKING:
    from cvxpy import Parameter, Problem, Variable


class InLogarithms:
    """`compile_` makes the convex program. A parameter that is an exponent enters as it is."""

    def __init__(
        self,
        problem: Problem,
        parameters: Sequence[Parameter],
        variables: Sequence[Variable],
        compile_: Callable[[Problem, list[Parameter], list[Variable]], Program],
    ) -> None:
        if not problem.is_dgp(dpp=True):  # type: ignore[call-arg]
            raise InputError(
                "The problem is not a parametrised geometric program: see problem.is_dgp(dpp=True)."
                " Declare its variables, and all parameters but exponents, with pos=True."
            )
        reduction = require("cvxpy", "cvxpy").reductions.Dgp2Dcp()
        convex = reduction.apply(problem)[0]
        sources = {p.id: (i, False) for i, p in enumerate(parameters)}
        for i, p in enumerate(parameters):
            sources |= dict.fromkeys(reduction.param_id_map.get(p.id, ()), (i, True))
        self._sources = [sources[p.id] for p in convex.parameters()]
        primal = {x.id: x for x in convex.variables()}
        own = {x: primal[logged] for x, (logged,) in reduction.var_id_map.items()}
        self._is_primal = np.repeat([x.id in own for x in variables], [x.size for x in variables])
        duals = {one.id: one.dual_variables[0] for one in convex.constraints}
        own |= {one.dual_variables[0].id: duals[one.id] for one in problem.constraints}
        self._convex = compile_(convex, convex.parameters(), [own[x.id] for x in variables])
        self.in_matrices = {self._sources[i][0] for i in self._convex.in_matrices}

    def solve(self, values: list[Floats], rows: int, precision: int) -> Solution:
        inner = [np.log(values[i]) if is_logged else values[i] for i, is_logged in self._sources]
        x, status, convex_pull, nbytes = self._convex.solve(inner, rows, precision)
        with np.errstate(over="ignore"):  # in a row that failed
            np.exp(x, out=x, where=self._is_primal)

        def pull(upstream: Floats, gradients: Gradients, on_flat: OnFlat) -> None:
            wholes = [gradients[i] for i, _ in self._sources]
            parts = [None if whole is None else np.zeros_like(whole) for whole in wholes]
            convex_pull(
                upstream * np.where(self._is_primal & (upstream != 0), x, 1), parts, on_flat
            )
            for whole, part, (i, is_logged) in zip(wholes, parts, self._sources, strict=True):
                if whole is not None and part is not None:
                    whole += part / values[i] if is_logged else part

        return Solution(x, status, pull, nbytes)
