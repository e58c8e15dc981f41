"""The cheapest route through a directed graph."""

from collections.abc import Callable
from functools import cached_property
from typing import Self

import numpy as np

from argrad._bridge import Array, Gpu, namespace
from argrad._runtime.answers import Integers, Status
from argrad._runtime.batch import Kernel
from argrad.errors import InputError, check_count
from argrad.problems.base import Problem, check_shape, frozen_copy
from argrad.problems.on_gpu import TRIAL_ROWS, OnGpu, constant
from argrad.problems.request import Data
from argrad.solvers.feasibility import is_path
from argrad.solvers.graph import paths, tables

SEARCHES = paths.grid_path, paths.acyclic_path, paths.any_path  # in the order of `tables`


class ShortestPath(Problem):
    """The cheapest path from `source` to `target`, with a cost and a 0 or 1 for each arc: (..., m).

    Costs may be negative, and +inf forbids an arc. A graph with cycles has a `cost_floor` of 0,
    and a negative cycle that a route can reach is an error. Data: `source`, `target`.

    Args:
        arcs: (m, 2), the tail and head as any integers.
        source, target: Nodes that stand in `arcs`.

    Example:
        >>> ag.problems.ShortestPath([(0, 1), (1, 2), (0, 2)], 0, 2).solve([1.0, 1, 3])
        array([1., 1., 0.])
    """

    arcs: Integers
    source: int
    target: int
    _labels: Integers
    _numbers: Integers  # the kernel's, for each label
    _data_names = ("source", "target")

    def __init__(self, arcs: Array, source: int, target: int) -> None:
        arcs = node_pairs("arcs", arcs)
        size = len(arcs)
        labels, dense = np.unique(arcs, return_inverse=True)
        search, table, numbers = _choose_search(dense, len(labels))
        reals, integers = scratch_of(search is paths.any_path, len(labels), size)
        ends = _renumber(labels, numbers, frozen_copy([source, target], dtype=None))
        if ends.min() < 0:
            raise InputError(f"The graph {_unknown_end(source, target)}")
        kernel = Kernel(search, size, table=table, data=ends, reals=reals, integers=integers)
        self._define(
            *((arcs, source, target), (size,), "min"),
            cost_floor=0.0 if search is paths.any_path else None,
            arcs=arcs,
            source=int(source),
            target=int(target),
            _labels=labels,
            _numbers=numbers,
            _kernel=kernel,
        )

    @classmethod
    def grid(cls, rows: int, cols: int) -> Self:
        """From the north-west corner to the south-east one, over arcs that go east or south.

        Nodes are numbered by row. Each row lists its east arcs, then its south arcs.
        """
        check_shape((check_count("rows", rows), check_count("cols", cols), 2))
        if rows * cols == 1:
            raise InputError("A grid of 1 by 1 has no arcs: give it two nodes or more.")
        return cls(_grid_arcs(rows, cols), 0, rows * cols - 1)

    def _kernel_data(self, data: Data, rows: int) -> Array:
        given = [self._per_row(name, data, rows) for name in self._data_names]
        return _renumber(self._labels, self._numbers, np.array(given).T)

    @cached_property
    def _on_gpu(self) -> OnGpu | None:
        if self.cost_floor is not None:  # the graph has cycles
            return None
        nodes = [constant(x.astype(np.int32)) for x in (self._labels, self._numbers)]
        defaults = {name: getattr(self, name) for name in self._data_names}

        def ends(gpu: Gpu, data: Data) -> Array:
            like = next(iter(data.values()))
            xp, (labels, numbers) = namespace(like), map(gpu.put, nodes)
            given = [data.get(name, xp.full_like(like, own)) for name, own in defaults.items()]
            return _renumber(labels, numbers, xp.stack(given, axis=1))

        trial = np.random.default_rng(0).integers(len(self._labels), size=(TRIAL_ROWS, 2))
        fit_int32 = self._labels[0] >= 0 and self._labels[-1] < 2**30
        return OnGpu(ends if fit_int32 else None, np.sort(trial).astype(np.int32))

    @cached_property
    def _checker(self) -> Kernel:
        arcs, ends = (
            _renumber(self._labels, self._numbers, np.array(nodes))
            for nodes in (self.arcs.T, [self.source, self.target])
        )
        room = len(self._labels) + 1
        return Kernel(is_path, self._size, table=list(arcs), data=ends, integers=room)

    def _explain(self, status: Status, data: Data) -> str:
        source, target = data.get("source", self.source), data.get("target", self.target)
        if status == Status.INVALID_DATA:
            return _unknown_end(source, target)
        route = f"from node {source} to node {target}"
        if status == Status.UNBOUNDED:
            return f"has a negative cycle on a route {route}. `decide` lifts negative costs to 0."
        return f"is infeasible: there is no path {route} over arcs of finite cost."


def node_pairs(name: str, pairs: Array) -> Integers:
    given = frozen_copy(pairs, dtype=None)
    if given.ndim != 2 or given.shape[1] != 2 or not len(given):
        raise InputError(f"{name} must have shape (m, 2), a pair of nodes each, not {given.shape}.")
    if not (whole := np.isfinite(given) & (given == np.round(given))).all():
        raise InputError(f"{name} must name nodes by integers, not by {given[~whole][0]}.")
    check_shape(len(given))
    checked: Integers = frozen_copy(given, np.int64)
    return checked


def _grid_arcs(rows: int, cols: int) -> Integers:
    node = np.arange(rows * cols).reshape(rows, cols)
    tails = np.hstack([node[:, :-1], node]).ravel()[:-cols]
    heads = np.hstack([node[:, 1:], node + cols]).ravel()[:-cols]
    return np.column_stack([tails, heads])


def scratch_of(is_cyclic: Array, nodes: Array, arcs: Array) -> tuple[Array, Array]:
    """The reals and the integers that a search needs."""
    return nodes + is_cyclic * (arcs + 1), nodes + is_cyclic * (3 * nodes + arcs)


def _choose_search(arcs: Integers, nodes: int) -> tuple[Callable[..., int], Array, Integers]:
    """The kernel, its table, and its number for each node."""
    numbers, cols = np.arange(nodes), max(1, int((arcs[:, 1] - arcs[:, 0]).max()))
    if np.array_equal(arcs, _grid_arcs(nodes // cols, cols)):  # which spares compiling `tables`
        return paths.grid_path, [[cols]], numbers
    table = np.zeros((tables.ROWS, max(len(arcs), nodes + 1)), np.uint32)
    scratch = np.empty(4 * nodes + 1, np.uint32)
    search, _ = tables.fill_table(arcs.astype(np.int32), numbers, table, scratch)
    return SEARCHES[search], table[: tables.SEARCH_ROWS], numbers


def _renumber(labels: Array, numbers: Array, given: Array) -> Array:
    xp = namespace(labels)
    place = xp.searchsorted(labels, given) % len(labels)
    return xp.where(labels[place] == given, numbers[place], -1)


def _unknown_end(source: object, target: object) -> str:
    return f"has source {source} and target {target}, but both must be nodes in `arcs`."
