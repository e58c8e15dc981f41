"""A layer or loss as a torch.nn.Module."""

import copy
from typing import TYPE_CHECKING, Any

from argrad.argmin import ConvexLayer
from argrad.errors import InputError, require
from argrad.layers import AIMLE, Layer
from argrad.losses import Loss
from argrad.nn._state import holders_of, restore, saved
from argrad.problems.wrappers.solution_pool import without_pool

if TYPE_CHECKING:
    import torch
else:
    torch = require("torch", "torch")


class Module(torch.nn.Module):
    """A layer or loss with the habits of torch. It is called as the method is.

    After `eval()` a layer gives `problem.decide`: the exact decision, with no gradient. A loss then
    solves exactly, and leaves its pool as it is. `state_dict` holds AIMLE's step and any pool. A
    setting such as `sigma` is an attribute, and a new value needs no new compilation.

    Args:
        method: Any layer or loss, or a `ConvexLayer`.
        sync: Whether the ranks of `torch.distributed` share AIMLE's step. Each must then make
            every backward pass. Pass False if they train different models.

    Example:
        >>> import torch
        >>> module = ag.nn.Module(ag.layers.Perturbed(ag.problems.TopK(3, 1)))
        >>> module.sigma = 0.5
        >>> module.eval()(torch.tensor([1.0, 1.1, 0.9]))
        tensor([0., 1., 0.])
    """

    method: Any

    def __init__(self, method: Any, *, sync: bool = True) -> None:
        super().__init__()
        self.__dict__.update(method=method, _sync=sync, _holders=holders_of(method), _scratch={})
        forms, settings = [method, method], {}
        if isinstance(method, Layer | Loss):
            # A margin of 0 stays a number until it is set: NID would draw noise for it.
            settings = {name: x for name, x in method._settings().items() if x != 0}
            if self._holders.keys() - {"step"}:  # a loss that needs a pool makes another
                forms[0] = method._on(without_pool(method.problem))
                self._scratch.update(holders_of(forms[0]) if isinstance(method, Loss) else {})
        elif not isinstance(method, ConvexLayer):
            raise InputError(
                f"Module takes a layer or a loss, such as DBB(problem), not {method!r}."
            )
        self._forms = forms  # for evaluation and for training, with tensors for settings
        self._schedule(settings)
        self._share_step()

    def forward(self, *args: Any, **options: Any) -> Any:
        method = self._forms[1 if self.training else 0]
        if self.training or not isinstance(method, Layer):
            return method(*args, **options)
        options.pop("rng", None)
        return method.problem.decide(*args, **options)

    def train(self, mode: bool = True) -> "Module":
        if not mode:
            self._copy_pools()
        return super().train(mode)

    def extra_repr(self) -> str:
        return repr(self.method)

    # Settings. They are no buffers, which `half` would round and DDP would send at each step.

    def __getattr__(self, name: str) -> Any:
        method = self.__dict__.get("method")
        if isinstance(method, Layer | Loss) and name in method._settings():
            return method._settings()[name]
        return super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        method = self.__dict__.get("method")
        settings = method._settings() if isinstance(method, Layer | Loss) else {}
        if name in settings:
            self.__dict__["method"] = self.method._with(**{name: value})
            self._schedule({name: self.method._settings()[name]})
        elif name == "method" or name in _fields(method) | _fields(getattr(method, "layer", None)):
            raise InputError(
                f"{name} is fixed once the module is built. Those that may change are "
                f'{list(settings) or "none"}; build the method with a number in place of "auto".'
            )
        else:
            super().__setattr__(name, value)

    def _schedule(self, settings: dict[str, Any]) -> None:
        """A compiled graph takes a tensor as an input, but is made anew for each float."""
        if settings:
            with torch.inference_mode(False):
                tensors = {
                    name: torch.tensor(x, dtype=torch.float64, device="cpu")
                    if type(x) is float
                    else x
                    for name, x in settings.items()
                }
            self._forms = [form._with(**tensors) for form in self._forms]

    # State.

    def _share_step(self) -> None:
        if self._sync and isinstance(self.method, AIMLE):
            self.method.step._sum_over_ranks = _sum_over_ranks

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._share_step()

    def _copy_pools(self) -> None:
        """Validation's true solutions must not reach the pool that training sees."""
        for name, scratch in self._scratch.items():
            scratch.__setstate__(copy.copy(self._holders[name])._state)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination.update(
            {prefix + k: torch.from_numpy(x) for k, x in saved(self._holders).items()}
        )

    def _load_from_state_dict(
        self, state: Any, prefix: str, metadata: Any, strict: bool, missing: list[str], *others: Any
    ) -> None:
        names = list(saved(self._holders))
        found = {x: state.pop(prefix + x).numpy(force=True) for x in names if prefix + x in state}
        if absent := [prefix + name for name in names if name not in found]:
            missing += absent
        elif found:
            restore(self._holders, found)
            self._copy_pools()
        super()._load_from_state_dict(state, prefix, metadata, strict, missing, *others)


def _fields(method: object) -> set[str]:
    return set(getattr(method, "__dataclass_fields__", ()))


def _sum_over_ranks(*numbers: float) -> list[float]:
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return list(numbers)
    device = "cpu" if "gloo" in torch.distributed.get_backend() else "cuda"
    total = torch.tensor(numbers, dtype=torch.float64, device=device)
    torch.distributed.all_reduce(total)
    return total.tolist()
