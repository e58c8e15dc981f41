"""What a kind of two-stage problem fills in: its solvers, on flat NumPy batches.

Each array has a row for each instance. One that the batch shares is a view with a stride of 0, and
float32 is left as it is. Outcomes and decisions are finite, as are the scenarios that have a
probability. The probabilities are float64 and add up to 1; many may be 0.
"""

from typing import TYPE_CHECKING, Self

from argrad._bridge import Array
from argrad._runtime.answers import Answers, Floats, Status
from argrad.problems.request import Data
from argrad.problems.solvable import Solvable
from argrad.problems.two_stage.batches import Valued

if TYPE_CHECKING:  # it loads SciPy and Numba
    from argrad.problems.two_stage.linear import LinearStages


class Staged(Solvable):
    """The half of `TwoStage` that host calls use. By default each hook goes to a linear model."""

    now: tuple[str, ...]
    later: tuple[str, ...]
    uncertain: tuple[str, ...]

    _linear: "LinearStages"
    _has_integers = (False, False)  # in the first stage, and in the second
    _is_named = (True, True)  # whether `now`, and `uncertain`, are the user's own names
    _flat_in: tuple[str, ...] = ("probabilities",)  # the decision is piecewise constant in these

    def sized(self, outcome: Array) -> Self:
        """The problem for outcomes or scenarios like these. Only a `Newsvendor` may lack a size."""
        return self

    def _first_stage(self, scenarios: Floats, probabilities: Floats, data: Data) -> Answers:
        """The best decisions, in float64."""
        return self._linear.first_stage(scenarios, probabilities, data)

    def _recourse(
        self, decision: Floats, outcome: Floats, data: Data, with_gradients: bool = False
    ) -> Valued:
        """A decision that is not feasible has the status INVALID_DATA."""
        return self._linear.recourse(decision, outcome, data, with_gradients)

    def _pullback(
        self,
        upstream: Floats,
        decision: Floats,
        scenarios: Floats,
        probabilities: Floats,
        data: Data,
    ) -> Data:
        """The gradients of upstream'decision, in "scenarios" and the data. One left out is 0."""
        return self._linear.pullback(upstream, decision, scenarios, probabilities, data)

    # These two finish the sentence "row 3 ...", from the arrays of that instance alone.

    def _explain_solve(
        self, status: Status, scenarios: Floats, probabilities: Floats, data: Data
    ) -> str:
        return self._linear.explain_solve(status, scenarios, probabilities, data)

    def _explain_objective(
        self, status: Status, decision: Floats, outcome: Floats, data: Data
    ) -> str:
        return self._linear.explain_objective(status, decision, outcome, data)

    def _by_position(self, name: str, x: Array) -> tuple[str, Array]:
        """Data that was given as a mapping or a table, as an array with a name of `_data_names`."""
        raise NotImplementedError
