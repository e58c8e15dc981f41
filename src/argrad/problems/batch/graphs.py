"""Shortest-path instances, from one edge list for all graphs."""

from functools import cached_property
from typing import Self

import numpy as np

from argrad._bridge import Array
from argrad._runtime import ragged
from argrad._runtime.answers import Floats, Integers
from argrad._runtime.ragged import RaggedKernel
from argrad.errors import InputError
from argrad.problems._shortest_path import SEARCHES, ShortestPath, scratch_of
from argrad.problems.base import Problem
from argrad.problems.batch.instances import Instances, Traits
from argrad.problems.request import Data
from argrad.solvers.feasibility import is_path
from argrad.solvers.graph import tables


class Graphs(Instances):
    """`arrays` has the "arcs", and each graph's count of "nodes" and "ends". Nodes count from 0."""

    per_item = ("arcs",)

    @classmethod
    def of(cls, edge_index: Integers, ptr: Integers, sources: Array, targets: Array) -> Self:
        if edge_index.ndim != 2 or len(edge_index) != 2:
            raise InputError(
                f"edge_index must have shape (2, edges), the tails and then the heads, not "
                f"{edge_index.shape}."
            )
        nodes = ptr[1:] - ptr[:-1]
        if not sources.shape == targets.shape == nodes.shape:
            raise InputError(
                f"sources and targets need a node for each of the {len(nodes)} graphs, but have "
                f"shapes {sources.shape} and {targets.shape}."
            )
        arcs, offsets = tables.split_arcs(edge_index, ptr)
        if (edge := offsets[-1]) < len(arcs):
            raise InputError(
                f"Edge {edge}, from node {edge_index[0, edge]} to node {edge_index[1, edge]}, is "
                "out of place. List the edges graph by graph, each between two nodes of its own "
                "graph, which are ptr[i] to ptr[i + 1] - 1."
            )
        ends = np.stack([sources, targets], 1) - ptr[:-1, None]
        is_outside = ((ends < 0) | (ends >= nodes[:, None])).any(1)
        is_stuck = (offsets[1:] == offsets[:-1]) & (sources != targets)
        if (faults := (is_outside & (nodes > 0)) | is_stuck).any():
            i = int(faults.argmax())
            why = f"nodes {ptr[i]} to {ptr[i + 1] - 1}. Number them as edge_index does"
            raise InputError(
                f"instance {i} has source {sources[i]} and target {targets[i]}, but "
                f"{why if is_outside[i] else 'no edge'}.",
                (i,),
            )
        arrays = {"arcs": arcs, "nodes": nodes.astype(np.int32), "ends": ends.astype(np.int32)}
        return cls(Traits("min"), offsets, len(arcs), arrays)

    @cached_property
    def _tables(self) -> tuple[Integers, Integers, Floats]:
        own = self.arrays
        return tables.path_tables(own["arcs"], self.offsets, own["nodes"], own["ends"])

    def problem(self, place: int) -> Problem:
        return ShortestPath(self._arcs(place), *self.arrays["ends"][place].tolist())

    def kernel(self, is_check: bool) -> RaggedKernel:
        words, layout, ends = self._tables
        plans, (search, nodes, start, width) = ragged.new_plans(self.offsets), layout.T
        if is_check:
            start, rows = start + tables.SEARCH_ROWS * width, tables.ROWS - tables.SEARCH_ROWS
            plans[:, ragged.KERNEL], plans[:, ragged.INTEGERS] = (
                ragged.address_of(is_path),
                nodes + 1,
            )
        else:
            rows = tables.SEARCH_ROWS
            for used in set(search[self.sizes > 0].tolist()):  # each takes a while to compile
                plans[search == used, ragged.KERNEL] = ragged.address_of(SEARCHES[used])
            scratch = scratch_of(search == tables.CYCLIC, nodes, self.sizes)
            plans[:, ragged.REALS], plans[:, ragged.INTEGERS] = scratch
        plans[:, ragged.TABLE] = words.ctypes.data + 4 * start
        plans[:, ragged.TABLE_ROWS], plans[:, ragged.TABLE_WIDTH] = rows, width
        plans[:, ragged.DATA] = ends.ctypes.data + 16 * np.arange(len(ends))
        plans[:, ragged.DATA_SIZE] = 2
        return RaggedKernel(plans, self.offsets, self._tables)

    def labels(self) -> Integers:
        return np.arange(len(self.sizes))

    def group(self, places: Integers, given: Data) -> tuple[Problem, Data]:
        if self._tables[2][places[0]].min() >= 0:
            return self.problem(places[0]), {}
        arcs, ends = self._arcs(places[0]), self.arrays["ends"][places]  # one of which has no arc
        return ShortestPath(arcs, *arcs[0]), {"source": ends[:, 0], "target": ends[:, 1]}

    def floors(self) -> Floats:
        return np.where(self._tables[1][:, 0] == tables.CYCLIC, 0.0, -np.inf)

    def _arcs(self, place: int) -> Array:
        return self.arrays["arcs"][self.offsets[place] : self.offsets[place + 1]]
