"""Routes under construction: for each instance of a batch, several rollouts in lockstep."""

import math
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from argrad.routing.instances import Instances

FEATURES = {"tsp": 2, "cvrp": 6}
_FULL = 2**60  # loads are integers, which add exactly on any device
_ROOM = _FULL + 2**9  # for the rounding of demand / capacity


class Nodes(NamedTuple):
    """What a network sees: points centred and scaled to their box, and shares of a vehicle."""

    points: Tensor  # (rows, n, 2)
    loads: Tensor | None  # (rows, n)

    @classmethod
    def of(cls, instances: Instances, device: torch.device) -> Self:
        points, demands, capacity = instances.points, instances.demands, instances.capacity
        assert points is not None
        low, high = points.min(1, keepdims=True), points.max(1, keepdims=True)
        side = (high - low).max(2, keepdims=True)
        scaled = 3 * (points - (low + high) / 2) / np.where(side > 0, side, 1)  # a variance near 1
        seen = torch.from_numpy(scaled.astype(np.float32)).to(device)
        if demands is None or capacity is None:
            return cls(seen, None)
        shares = demands / np.where(capacity > 0, capacity, 1)[:, None]
        return cls(seen, torch.from_numpy((shares.clip(max=1) * _FULL).astype(np.int64)).to(device))

    def augmented(self, views: int) -> "Nodes":
        """Each instance under the first `views` of the square's eight symmetries, side by side."""
        x, y = self.points.unbind(-1)
        images = [(x, y), (-x, -y), (y, -x), (-y, x), (-x, y), (x, -y), (y, x), (-y, -x)]
        points = torch.stack([torch.stack(image, -1) for image in images[:views]], 1).flatten(0, 1)
        return Nodes(points, None if self.loads is None else self.loads.repeat_interleave(views, 0))

    def features(self) -> Tensor:
        if self.loads is None:
            return self.points
        is_depot = torch.zeros_like(self.points[..., :1])
        is_depot[:, 0] = 1
        shares = self.loads[..., None].float() * (6 / _FULL)
        return torch.cat([self.points, shares, 2 * is_depot, is_depot * self.points], -1)


class Rollouts:
    """The state that a network reads. Each tensor starts with (rows, rollouts)."""

    home: Tensor  # the node to end at
    current: Tensor
    room: Tensor | None = None  # the free share of the vehicle
    penalty: Tensor  # for each node, 0 if it may come next, else -inf

    def __init__(self, nodes: Nodes, home: Tensor) -> None:
        self.home, self.n = home, nodes.points.shape[1]
        self.path: list[Tensor] = []
        self.penalty = nodes.points.new_zeros(*home.shape, self.n)

    def move(self, node: Tensor) -> None:
        self.current = node
        self.path.append(node)

    def has_choice(self) -> bool:
        raise NotImplementedError

    def orders(self) -> Tensor:
        """The finished walks, as `Instances` describes them."""
        raise NotImplementedError


class TourRollouts(Rollouts):
    def __init__(self, nodes: Nodes, first: Tensor) -> None:
        super().__init__(nodes, first)
        self.move(first)

    def move(self, node: Tensor) -> None:
        super().move(node)
        self.penalty.scatter_(2, node[..., None], -math.inf)

    def has_choice(self) -> bool:
        return len(self.path) < self.n - 1

    def orders(self) -> Tensor:
        tours = torch.stack([*self.path, self.penalty.argmax(-1)][: self.n], -1)
        places = tours.argmin(-1, keepdim=True) + torch.arange(self.n, device=tours.device)
        return tours.gather(2, places % self.n)


class VehicleRollouts(Rollouts):
    """Each rollout is a vehicle, which refills at the depot, and waits there when it is done."""

    def __init__(self, nodes: Nodes, first: Tensor) -> None:
        super().__init__(nodes, torch.zeros_like(first))
        assert nodes.loads is not None
        self._loads, self._free = nodes.loads, torch.full_like(first, _ROOM)
        self._wanted = nodes.loads[:, None].repeat(1, first.shape[1], 1)  # above _ROOM once served
        self._unserved = torch.full_like(first, self.n - 1)
        self._width = max(1, 2 * (self.n - 1))
        self.move(self.home)
        if first.any():  # else the network picks the first customer too
            self.move(first)

    def move(self, node: Tensor) -> None:
        super().move(node)
        is_out = node != 0
        self._unserved = self._unserved - is_out.long()
        self._free = torch.where(is_out, self._free - self._loads.gather(1, node), _ROOM)
        self._wanted.scatter_(2, node[..., None], 2 * _ROOM)
        is_masked = self._wanted > self._free[..., None]
        is_masked[..., 0] = ~is_out & (self._unserved > 0)
        self.penalty.zero_().masked_fill_(is_masked, -math.inf)
        self.room = self._free.float() / _FULL

    def has_choice(self) -> bool:
        steps = len(self.path)  # the upper limit ends a walk whose scores are NaN
        return steps < self.n or (steps < self._width and bool(self._unserved.any()))

    def orders(self) -> Tensor:
        return torch.nn.functional.pad(
            torch.stack(self.path, -1), (0, self._width - len(self.path))
        )


def start_rollouts(nodes: Nodes, rollouts: int, starts: int) -> Rollouts:
    """Rollouts that cycle through `starts` first nodes, spread from one corner to the other.

    A single rollout thus always starts at the lower left, which is easier to learn than anywhere.
    """
    rows, n, _ = nodes.points.shape
    depots = int(nodes.loads is not None)
    if depots and (starts == 1 or n == 1):
        return VehicleRollouts(nodes, nodes.points.new_zeros(rows, rollouts, dtype=torch.int64))
    by_corner = depots + nodes.points[:, depots:].sum(-1).argsort(stable=True)
    turn = torch.arange(rollouts, device=by_corner.device) % starts
    return (VehicleRollouts if depots else TourRollouts)(
        nodes, by_corner[:, turn * (n - depots) // starts]
    )
