"""Back to SCIP's default settings, once a solve has far outgrown those seen in learning.

Tuned settings turn off what their own instances do not need, such as cuts. Another kind of instance
may never end without it.
"""

from typing import Any

from pyscipopt import SCIP_EVENTTYPE, Eventhdlr, Model

from argrad.guide.plugins.part import Guard, Part
from argrad.guide.plugins.settings import attach

_ROOM, _LEAST_NODES = 5, 2000
_GROWTH = 5  # a larger instance of the same kind needs far more nodes, and still gains
_FIXED = ("symmetry", "statistics")  # knobs that cannot change during a solve


class Watch(Eventhdlr):  # type: ignore[misc]
    """`nodes` and `nonzeros` are the most of any run and instance in validation."""

    def __init__(self, settings: Part, nodes: int, nonzeros: int, guard: Guard) -> None:
        self._settings, self._nodes, self._nonzeros, self._guard = settings, nodes, nonzeros, guard
        self._usual = self._allowed = float(max(_ROOM * nodes, _LEAST_NODES))

    def eventinit(self) -> None:
        self.model.catchEvent(SCIP_EVENTTYPE.NODEBRANCHED, self)

    def eventexec(self, _event: Any) -> None:
        if self.model.getNTotalNodes() > self._allowed:
            self._guard.run("settings", self._reconsider)

    def _reconsider(self) -> None:
        model = self.model
        rows = (row for row in model.getConss(transformed=False) if row.isLinear())
        larger = max(sum(map(model.getConsNVars, rows)) / max(self._nonzeros, 1), 1)
        self._allowed = self._usual * larger**_GROWTH
        if (nodes := model.getNTotalNodes()) <= self._allowed:
            return
        choices = {knob: x for knob, x in self._settings.options.items() if knob not in _FIXED}
        defaults = (blank := Model()).getParams()
        attach(Part("", choices, {}), blank, self._guard)
        for name, tuned in blank.getParams().items():
            if tuned != defaults[name] and model.getParam(name) == tuned:  # else the user set it
                model.setParam(name, defaults[name])
        model.restartSolve()
        raise Outgrown(f"{nodes} nodes, where learning saw at most {self._nodes}")


class Outgrown(Exception):
    """For the guard to report."""
