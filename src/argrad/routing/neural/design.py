"""What a neural router is for, and how large it is."""

from dataclasses import dataclass

from argrad.errors import InputError, check_choice, check_count
from argrad.routing._generate import PROBLEMS

METHODS = ("pomo", "attention", "pointer")
MOST_NODES = 1000  # to solve
MOST_STARTS = 100  # of training, and of solving by default


@dataclass(frozen=True)
class Design:
    """The problem and the architecture of a neural router, for `train`.

    Args:
        problem: "tsp" or "cvrp".
        size: Nodes of a tour, or customers of a depot, in training.
        method: "pomo", "attention" or "pointer". A pointer network ignores all below but `width`.
        width: Of the node embeddings.
        layers: Of the encoder.
        heads: Of attention.
        hidden: The width of the feed-forward layers.

    Example:
        >>> ag.routing.Design("cvrp", 50).method
        'pomo'
    """

    problem: str = "tsp"
    size: int = 20
    method: str = "pomo"
    width: int = 64
    layers: int = 4
    heads: int = 4
    hidden: int = 128

    def __post_init__(self) -> None:
        check_choice("problem", self.problem, PROBLEMS)
        check_choice("method", self.method, METHODS)
        limits = {"size": 200, "width": 1024, "layers": 32, "heads": 64, "hidden": 4096}
        for name, most in limits.items():
            least = 4 if name == "size" else 1
            object.__setattr__(self, name, check_count(name, getattr(self, name), least, most))
        if self.width % self.heads:
            raise InputError(f"width, {self.width}, must be a multiple of heads, {self.heads}.")
