"""A trained network that builds routes, and its file."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from argrad._bridge import Array
from argrad._runtime.answers import Floats
from argrad._runtime.digest import digest
from argrad._runtime.files import MOST_BYTES, PathLike, damage_in, read_stamped, replacing, stamped
from argrad.errors import InputError, check_count, require
from argrad.routing.instances import Instances, answer, gather
from argrad.routing.neural.design import MOST_NODES, MOST_STARTS, Design

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from argrad.routing.neural.networks import Device, Network

SHIPPED = ("tsp20", "cvrp20", "tsp20-attention", "tsp20-pointer")
_KIND, _VERSION = "router", 1
_STATE = "training."  # starts the name of each array that only a checkpoint has


@dataclass(frozen=True, eq=False)
class Router:
    """A trained network that builds routes, from `load` or `train`.

    Attributes:
        design: Its problem and architecture.
        network: The torch module.
        training: The settings, steps and seconds of its training.
        curve: (seconds, instances seen, mean length) at points of its training.

    Example:
        >>> router = ag.routing.load("tsp20")
        >>> router.solve(ag.routing.generate("tsp", 20, 2), starts=1, symmetries=1).shape
        (2, 20)
    """

    design: Design
    network: Network = field(repr=False)
    training: dict[str, Any] = field(default_factory=dict)
    curve: list[tuple[float, int, float]] = field(default_factory=list, repr=False)

    def solve(
        self,
        coordinates: Array | Instances,
        demands: Array | None = None,
        capacity: Array | None = None,
        vehicles: int | None = None,
        *,
        starts: int | None = None,
        symmetries: int | None = None,
        samples: int = 0,
        seed: int = 0,
    ) -> Array:
        """The shortest feasible route that the network finds for each instance.

        `starts=1, symmetries=1` is plain greedy decoding.

        Args:
            coordinates: Points in the plane, (..., n, 2), or `Instances`.
            demands: (..., n), with 0 for the depot, node 0. None for a tour.
            capacity: Of each vehicle: a number, or (...).
            vehicles: The size of the fleet; None for no limit.
            starts: First nodes, each with a greedy rollout; by default all, up to 100.
            symmetries: Rotations and reflections of the instance to decode; by default all 8.
            samples: Further rollouts, sampled from the network's distribution.
            seed: Of those samples.

        Returns:
            Node orders from node 0, as the kind of array that came in: (..., n) for tours. For
            vehicles (..., 2 (n - 1)), with a 0 between routes and as padding.
        """
        from argrad.routing.neural.decoding import best_orders

        instances = gather(coordinates, demands, capacity, vehicles)
        check_suits(instances, self.design.problem)
        starts = MOST_STARTS if starts is None else check_count("starts", starts)
        orders = best_orders(
            self.network,
            instances,
            min(starts, max(1, instances.n - (self.design.problem == "cvrp"))),
            8 if symmetries is None else check_count("symmetries", symmetries, 1, 8),
            check_count("samples", samples, 0, 10**6),
            check_count("seed", seed, 0, 2**63 - 1),
        )
        return answer(instances, orders, coordinates)

    def save(self, path: PathLike) -> None:
        """Write a safetensors file, which `load` reads."""
        write(self, path, {})

    def draw(self, figure: Figure) -> None:
        """The learning curve, on a Matplotlib figure."""
        seconds, _, lengths = np.reshape(self.curve, (-1, 3))[len(self.curve) > 2 :].T
        axes = figure.subplots()
        axes.plot(seconds / 60, lengths, marker=".")
        axes.set(xlabel="minutes of training", ylabel="mean length on held-out instances")
        axes.set_title(f"{self.design.method} on {self.design.problem.upper()}{self.design.size}")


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


def load(name: PathLike, device: Device = "cpu") -> Router:
    """Read a neural router. Loading runs no code.

    Args:
        name: One of `SHIPPED`, or a file that `train` or `Router.save` wrote.
        device: The torch device to run on.

    Example:
        >>> points = np.random.default_rng(0).random((5, 20, 2))
        >>> ag.routing.load("tsp20").solve(points).shape
        (5, 20)
    """
    if isinstance(name, str) and name in SHIPPED:
        name = Path(__file__).parents[1] / "weights" / f"{name}.safetensors"
    elif not Path(name).is_file():
        raise InputError(f"{name} is neither a file nor one of the routers {list(SHIPPED)}.")
    with reading(name, device) as (router, _):
        return router


def libraries() -> tuple[ModuleType, ModuleType]:
    """safetensors, and the module of the networks."""
    require("torch", "torch,routing")
    require("safetensors.numpy", "routing")
    return require("safetensors", "routing"), require("argrad.routing.neural.networks", "torch")


@contextmanager
def reading(path: PathLike, device: Device) -> Iterator[tuple[Router, dict[str, Floats]]]:
    """A router and the state of its training. An error in the block means a damaged file."""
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


def _checksum(header: str, arrays: dict[str, Floats]) -> str:
    """safetensors has none of its own."""
    return digest((header, dict(sorted(arrays.items()))))


def write(router: Router, path: PathLike, state: dict[str, Floats]) -> None:
    safetensors, networks = libraries()
    arrays = networks.weights_of(router.network) | {_STATE + x: a for x, a in state.items()}
    header = {"design": asdict(router.design), "training": router.training, "curve": router.curve}
    arrays = {name: np.array(array, order="C") for name, array in arrays.items()}
    text = stamped(header, _KIND, _VERSION)
    content = safetensors.numpy.save(arrays, {"argrad": text, "checksum": _checksum(text, arrays)})
    with replacing(path) as unfinished:
        unfinished.write_bytes(content)
