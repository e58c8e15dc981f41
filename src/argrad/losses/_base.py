"""What all losses share: frameworks, dtypes, the sense, optimal solutions and the reduction."""

from dataclasses import dataclass, field
from typing import ClassVar, Literal, TypeAlias

from argrad._bridge import Array, Arrays, Rng, fused, namespace
from argrad.errors import InputError, check_choice
from argrad.layers.method import Method
from argrad.layers.settings import Settings
from argrad.problems.call import Call, prepare
from argrad.problems.minimizer import Minimizer
from argrad.problems.request import Data

Reduction: TypeAlias = Literal["mean", "sum", "none"]


@dataclass(frozen=True)
class Loss(Method, Settings):
    """Scores predicted costs against true costs, or against the solutions that are best for them.

    This is the base of all losses.

    Args:
        problem: Any `Problem`.
        reduction: "mean" or "sum" over all batch dimensions, or "none" for a value per instance.

    Example:
        >>> loss = ag.losses.SPOPlus(ag.problems.TopK(3, k=1), reduction="none")
        >>> loss([[1.0, 3, 2], [1, 2, 3]], costs=[[1.0, 3, 2], [1, 2, 3]])
        array([0., 0.])
    """

    reduction: Reduction = field(default="mean", kw_only=True)

    _needs: ClassVar[str] = "costs"  # or "solutions"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("reduction", self.reduction, ("mean", "sum", "none"))

    def __call__(
        self,
        pred: Array,
        costs: Array = None,
        solutions: Array = None,
        *,
        mask: Array = None,
        rng: Rng = None,
        on_failure: str = "raise",
        **data: Array,
    ) -> Array:
        """The loss, of the kind and dtype of `pred`, with a gradient for `pred` alone.

        Args:
            pred: Predicted costs, (*batch, *problem.shape), in NumPy, torch or JAX.
            costs: The true costs, in that shape. A loss that learns from solutions needs none.
                No decision takes a variable that they forbid.
            solutions: Those of `costs`, in that shape. They save a solve.
            mask: In that shape, true where a cost was observed. Any other cost, which may be NaN,
                counts as its prediction, and that prediction gets no gradient.
            rng: Draws any noise: a NumPy or torch `Generator`, or a JAX key.
            on_failure, **data: As for `Problem.solve`.
        """
        given = self._given(pred, costs, solutions, mask)
        call, value, gradient = self._evaluate(given, rng, on_failure, data)
        value = call.solve.with_gradient(call.operands[0], value, gradient, self._is_curved)
        return call.backend.cast(value, call.dtype)

    def value_and_grad(
        self,
        pred: Array,
        costs: Array = None,
        solutions: Array = None,
        *,
        mask: Array = None,
        rng: Rng = None,
        on_failure: str = "raise",
        **data: Array,
    ) -> tuple[Array, Array]:
        """The loss and its gradient for `pred` (with reduction="none", that of each row).

        The arguments are those of a call. This form needs no automatic differentiation, so it
        serves NumPy arrays.
        """
        given = self._given(pred, costs, solutions, mask)
        call, value, gradient = self._evaluate(given, rng, on_failure, data)
        backend, x = call.backend, call.operands[0]
        value, gradient = backend.from_numpy(value, x), backend.from_numpy(gradient, x)
        return backend.cast(value, call.dtype), self._gradient_for(pred, call, gradient)

    def _given(self, pred: Array, costs: Array, solutions: Array, mask: Array) -> Data:
        operands = {"pred": pred}
        if costs is not None:
            operands["costs"] = costs
        if mask is not None:
            if costs is None or solutions is not None:
                raise InputError(
                    "mask says which costs were observed, and the loss solves the completed costs "
                    "itself. Call it as loss(pred, costs, mask=...), with no solutions."
                )
            return operands | {"mask": mask}
        if solutions is not None:
            operands["solutions"] = solutions
        if self._needs not in operands:
            # Taking a lone second argument for either would turn a slip into a wrong answer.
            raise InputError(
                f"{self.__name__} learns from {self._needs}, and got none. Call it as "
                f"loss(pred, {self._needs}=...) or loss(pred, costs, solutions)."
            )
        return operands

    def _evaluate(
        self, operands: Data, rng: Rng, on_failure: str, data: Data
    ) -> tuple[Call, Array, Array]:
        """The value and the gradient, on NumPy views where that is possible."""
        call = self._prepare(operands, on_failure, data)
        noise = self._noise(call.operands, rng)
        loss, x = self._now(call.operands[0])
        arrays = call.backend.detach((x, *call.operands[1:], *noise, *call.solve.data))
        x, noise_at, data_at = arrays[0], len(operands), len(operands) + len(noise)
        solve, noise = call.solve.with_data(arrays[data_at:]), arrays[noise_at:data_at]

        p, c = solve.signed(x), solve.signed(arrays[1]) if "costs" in operands else None
        observed = arrays[2] != 0 if "mask" in operands else None
        if observed is not None:
            c = namespace(c).where(observed, c, solve.lift(p))
        if "solutions" in operands:
            w = solve.checked(arrays[noise_at - 1], operands["solutions"])
        else:
            w = solve(c) if self._wants_optimum else None
        if c is not None and self._needs != "costs":  # the other losses see c themselves
            p = fused.forbid(p, c)
        values, gradient = loss._value_and_grad(solve, p, c, w, *noise)
        gradient = solve.signed(gradient)
        if observed is not None:  # a guess that is its own label would only confirm itself
            gradient = namespace(gradient).where(observed, gradient, 0.0)
        if on_failure == "nan":
            failed = solve.expand(values, x)
            gradient = solve.unless_failed(solve.unless_failed(gradient, failed), gradient)

        if self.reduction == "none":
            return call, values, gradient
        if self.reduction == "sum":
            return call, values.sum(), gradient
        count = solve.count(values)
        return call, values.sum() / count, gradient / count

    def _prepare(self, operands: Data, on_failure: str, data: Data) -> Call:
        return prepare(self.problem, operands, on_failure, data)

    def _gradient_for(self, pred: Array, call: Call, gradient: Array) -> Array:
        """In the form in which `pred` was given."""
        return call.gradient(gradient, pred)

    def _noise(self, operands: Arrays, rng: Rng) -> Arrays:
        """Draws for the predictions, which are the first of the operands."""
        return ()

    @property
    def _wants_optimum(self) -> bool:
        """Whether to solve the costs if no solutions are given."""
        return True

    @property
    def _is_curved(self) -> bool:
        """False for a loss that is piecewise linear. Else a second derivative raises."""
        return True

    def _value_and_grad(
        self, solve: Minimizer, p: Array, c: Array, w: Array, *noise: Array
    ) -> tuple[Array, Array]:
        """For each instance: predicted costs p, and true costs c that w minimises."""
        raise NotImplementedError
