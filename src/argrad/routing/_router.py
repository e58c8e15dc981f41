"""A trained network that builds routes, and its file."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from argrad._runtime.digest import digest
from argrad._runtime.files import MOST_BYTES, PathLike, damage_in, read_stamped, replacing, stamped
from argrad.errors import InputError, check_count, require
from argrad.routing._design import MOST_NODES, MOST_STARTS, Design
from argrad.routing.instances import Instances, answer, gather

SHIPPED = ("tsp20", "cvrp20", "tsp20-attention", "tsp20-pointer")
_KIND, _VERSION = "router", 1
_STATE = "training."  # starts the name of each array that only a checkpoint has


@dataclass(frozen=True, eq=False)
class Router:
    """`network` is a torch module. `curve` has (seconds, instances seen, mean length) of training,
    and `training` its settings.
    """

    design: Design
    network: Any = field(repr=False)
    training: dict[str, Any] = field(default_factory=dict)
    curve: list[tuple[float, int, float]] = field(default_factory=list, repr=False)

    @property
    def problem(self) -> str:
        return self.design.problem

    @property
    def method(self) -> str:
        return self.design.method

    @property
    def size(self) -> int:
        return self.design.size

    def solve(
        self,
        coordinates: Any,
        demands: Any = None,
        capacity: Any = None,
        vehicles: int | None = None,
        *,
        starts: int | None = None,
        symmetries: int | None = None,
        samples: int = 0,
        seed: int = 0,
    ) -> Any:
        """The shortest order found for each of (..., n, 2) coordinates, checked to be feasible.

        The network sees each instance under `symmetries` of the square's eight (by default all).
        In each view it builds a greedy route from each of `starts` first nodes (by default all, up
        to 100), and draws `samples` more. `starts=1, symmetries=1` is plain greedy decoding.
        """
        from argrad.routing._neural.decoding import best_orders

        instances = gather(coordinates, demands, capacity, vehicles)
        check_suits(instances, self.problem)
        starts = MOST_STARTS if starts is None else check_count("starts", starts)
        orders = best_orders(
            self.network,
            instances,
            min(starts, max(1, instances.n - (self.problem == "cvrp"))),
            8 if symmetries is None else check_count("symmetries", symmetries, 1, 8),
            check_count("samples", samples, 0, 10**6),
            check_count("seed", seed, 0, 2**63 - 1),
        )
        return answer(instances, orders, coordinates)

    def save(self, path: PathLike) -> None:
        """Write a safetensors file, which `load` reads."""
        write(self, path, {})

    def draw(self, figure: Any) -> None:
        """The learning curve, on a Matplotlib figure."""
        seconds, _, lengths = np.reshape(self.curve, (-1, 3))[len(self.curve) > 2 :].T
        axes = figure.subplots()
        axes.plot(seconds / 60, lengths, marker=".")
        axes.set(xlabel="minutes of training", ylabel="mean length on held-out instances")
        axes.set_title(f"{self.method} on {self.problem.upper()}{self.size}")


def check_suits(instances: Instances, problem: str) -> None:
    if instances.problem != problem:
        needs = "demands and a capacity" if problem == "cvrp" else "coordinates alone"
        raise InputError(
            f"This router is for the {problem.upper()}, and takes {needs}. For the "
            f'{instances.problem.upper()}, load one such as "{instances.problem}20".'
        )
    if instances.points is None:
        raise InputError("A neural router needs coordinates, not distances alone. Use search.")
    if instances.n > MOST_NODES:
        raise InputError(
            f"A neural router takes at most {MOST_NODES} nodes, not {instances.n}. Use search."
        )


def load(name: PathLike, device: Any = "cpu") -> Router:
    """One of `SHIPPED`, or a file that `train` or `Router.save` wrote. Loading runs no code."""
    if isinstance(name, str) and name in SHIPPED:
        name = Path(__file__).parent / "weights" / f"{name}.safetensors"
    elif not Path(name).is_file():
        raise InputError(f"{name} is neither a file nor one of the routers {list(SHIPPED)}.")
    with reading(name, device) as (router, _):
        return router


def libraries() -> tuple[Any, Any]:
    """safetensors, and the module of the networks."""
    require("torch", "torch,routing")
    require("safetensors.numpy", "routing")
    return require("safetensors", "routing"), require("argrad.routing._neural.networks", "torch")


@contextmanager
def reading(path: PathLike, device: Any) -> Iterator[tuple[Router, dict[str, Any]]]:
    """A router and the state of its training. A block that trips on them is damage."""
    safetensors, networks = libraries()
    with damage_in(path, _KIND, safetensors.SafetensorError):
        if Path(path).stat().st_size > MOST_BYTES:
            raise ValueError(f"it is over {MOST_BYTES >> 30} GiB")
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata()
            header = read_stamped(path, metadata["argrad"], _KIND, _VERSION)
            arrays = {name: file.get_tensor(name) for name in file.offset_keys()}
        if metadata["checksum"] != _checksum(metadata["argrad"], arrays):
            raise ValueError("its checksum does not match")
        state = {
            x.removeprefix(_STATE): arrays.pop(x) for x in list(arrays) if x.startswith(_STATE)
        }
        design = Design(**header["design"])
        networks.set_weights(network := networks.new_network(design, 0, device), arrays)
        curve = [(float(a), int(b), float(c)) for a, b, c in header["curve"]]
        yield Router(design, network, dict(header["training"]), curve), state


def _checksum(header: str, arrays: dict[str, Any]) -> str:
    """safetensors has none of its own."""
    return digest((header, dict(sorted(arrays.items()))))


def write(router: Router, path: PathLike, state: dict[str, Any]) -> None:
    safetensors, networks = libraries()
    arrays = networks.weights_of(router.network) | {_STATE + x: a for x, a in state.items()}
    header = {"design": asdict(router.design), "training": router.training, "curve": router.curve}
    arrays = {name: np.array(array, order="C") for name, array in arrays.items()}
    text = stamped(header, _KIND, _VERSION)
    content = safetensors.numpy.save(arrays, {"argrad": text, "checksum": _checksum(text, arrays)})
    with replacing(path) as unfinished:
        unfinished.write_bytes(content)
