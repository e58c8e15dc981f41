"""Reverts to SCIP's default settings once a solve takes far more nodes than validation saw.

Tuned settings turn off what their own instances do not need, such as cuts. Another kind of instance
may never end without it.
"""

from pyscipopt import SCIP_EVENTTYPE, Eventhdlr, Model
from pyscipopt.scip import Event

from argrad.guide.plugins.part import Guard, Part
from argrad.guide.plugins.settings import attach

_FACTOR, _MIN_NODES = 5, 2000
_GROWTH = 5  # a larger instance of the same kind needs far more nodes, and still gains
_FIXED = ("symmetry", "statistics")  # parameters that cannot change during a solve


class NodeBudget(Eventhdlr):  # type: ignore[misc]
    """`nodes` and `nonzeros` are the maxima over every run and instance in validation."""

    def __init__(self, settings: Part, nodes: int, nonzeros: int, guard: Guard) -> None:
        self._settings, self._nodes, self._nonzeros, self._guard = settings, nodes, nonzeros, guard
        self._base = self._budget = float(max(_FACTOR * nodes, _MIN_NODES))

    def eventinit(self) -> None:
        self.model.catchEvent(SCIP_EVENTTYPE.NODEBRANCHED, self)

    def eventexec(self, _event: Event) -> None:
        if self.model.getNTotalNodes() > self._budget:
            self._guard.run("settings", self._revert_if_exceeded)

    def _revert_if_exceeded(self) -> None:
        model = self.model
        rows = (row for row in model.getConss(transformed=False) if row.isLinear())
        larger = max(sum(map(model.getConsNVars, rows)) / max(self._nonzeros, 1), 1)
        self._budget = self._base * larger**_GROWTH
        if (nodes := model.getNTotalNodes()) <= self._budget:
            return
        choices = {name: x for name, x in self._settings.options.items() if name not in _FIXED}
        defaults = (blank := Model()).getParams()
        attach(Part("", choices, {}), blank, self._guard)
        for name, tuned in blank.getParams().items():
            if tuned != defaults[name] and model.getParam(name) == tuned:  # else the user set it
                model.setParam(name, defaults[name])
        model.restartSolve()
        raise NodeBudgetExceeded(f"{nodes} nodes, where learning saw at most {self._nodes}")


class NodeBudgetExceeded(Exception):
    """For the guard to report."""
