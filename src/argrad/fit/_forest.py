"""Regression trees as plain arrays, whichever library grew them."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from argrad._runtime.answers import Floats, Integers
from argrad._runtime.jit import compiled

if TYPE_CHECKING:
    from lightgbm import Booster
    from sklearn.tree import DecisionTreeRegressor

_RUN = 256  # rows, for which a tree stays in the cache


class Forest(NamedTuple):
    """A row goes to a node's first child if its feature is at most the threshold.

    A leaf has feature -1, and its first child is a row of `values`, which tree t adds to the
    outputs from `columns[t]` on.
    """

    roots: Integers
    columns: Integers
    features: Integers
    thresholds: Floats
    children: Integers
    values: Floats

    def add_to(self, z: Floats, inputs: Floats) -> None:
        _add(z, np.ascontiguousarray(inputs), *self)

    def checked(self, width: int, outputs: int) -> "Forest":
        """Compiled code checks no index, so a stored forest must pass this first."""
        kinds = (np.int64, np.int64, np.int64, np.float64, np.int64, np.float32)
        own = Forest(*(np.ascontiguousarray(a, kind) for a, kind in zip(self, kinds, strict=True)))
        (trees,), (nodes,), (leaves, span) = own.roots.shape, own.features.shape, own.values.shape
        shapes = own.columns.shape, own.thresholds.shape, own.children.shape
        splits = np.flatnonzero(own.features >= 0)
        if shapes != ((trees,), (nodes,), (nodes, 2)) or not (
            _within(own.roots, 0, nodes)
            and _within(own.columns, 0, outputs - span + 1)
            and _within(own.features, -1, width)
            and _within(own.children[splits], splits[:, None] + 1, nodes)  # so a walk ends
            and _within(own.children[own.features < 0, 0], 0, leaves)
        ):
            raise ValueError("a tree points outside itself")
        return own


def _within(numbers: Integers, low: int | Integers, high: int) -> bool:
    return bool(((numbers >= low) & (numbers < high)).all())


@compiled
def _add(
    z: Floats,
    x: Floats,
    roots: Integers,
    columns: Integers,
    features: Integers,
    thresholds: Floats,
    children: Integers,
    values: Floats,
) -> None:
    """A run of rows goes down a tree in step, with no branch to mispredict."""
    nodes, active = np.empty(_RUN, np.uint64), np.empty(_RUN, np.uint64)  # unsigned is quicker
    for start in range(0, len(x), _RUN):
        own, sums = x[start : start + _RUN], z[start : start + _RUN]
        for tree in range(len(roots)):
            for row in range(len(own)):
                nodes[row], active[row] = roots[tree], row
            count = len(own) * (features[roots[tree]] >= 0)
            while count:
                kept = np.uint64(0)
                for i in range(count):
                    at = active[i]
                    node = nodes[at]
                    is_right = own[at, np.uint64(features[node])] > thresholds[node]
                    nodes[at], active[kept] = children[node, np.uint64(is_right)], at
                    kept += np.uint64(features[nodes[at]] >= 0)
                count = np.int64(kept)
            for row in range(len(own)):
                leaf = np.uint64(children[nodes[row], 0])
                for j in range(values.shape[1]):
                    sums[row, np.uint64(columns[tree] + j)] += values[leaf, j]


def joined(forests: Iterable[Forest]) -> Forest:
    """One that adds up all of them."""
    moved, nodes, leaves = [], 0, 0
    for own in forests:
        children = own.children + np.where(own.features < 0, leaves, nodes)[:, None]
        moved.append(own._replace(roots=own.roots + nodes, children=children))
        nodes, leaves = nodes + len(own.features), leaves + len(own.values)
    return Forest(*map(np.concatenate, zip(*moved, strict=True)))


def of_nodes(
    is_leaf: NDArray[np.bool_],
    features: Floats | Integers,
    thresholds: Floats,
    sides: Sequence[Floats | Integers],
    values: Floats,
    column: int = 0,
) -> Forest:
    """`sides` holds the left and the right children. Each argument covers every node."""
    children = np.column_stack(sides).astype(np.int64)
    children[is_leaf] = np.arange(is_leaf.sum())[:, None]
    return Forest(
        *(np.zeros(1, np.int64), np.full(1, column, np.int64)),
        *(np.where(is_leaf, -1, features.astype(np.int64)), np.where(is_leaf, 0.0, thresholds)),
        *(children, values.reshape(len(is_leaf), -1)[is_leaf].astype(np.float32)),
    )


def of_sklearn_trees(
    estimators: Iterable["DecisionTreeRegressor"], factor: float, start: float = 0.0
) -> Forest:
    """`start` plus `factor` times the sum of the trees."""
    trees = [
        of_nodes(
            *(tree.children_left < 0, tree.feature, tree.threshold),
            *((tree.children_left, tree.children_right), tree.value * factor),
        )
        for tree in (estimator.tree_ for estimator in estimators)
    ]
    trees[0].values[:] += start
    return joined(trees)


def of_lightgbm(booster: "Booster", first_round: int) -> Forest:
    """The rounds from `first_round` on, each of which has a tree for each output."""
    text = booster.model_to_string(start_iteration=first_round).partition("end of trees")[0]
    trees = []
    for place, block in enumerate(text.split("\nTree=")[1:]):
        fields = {key: own.split() for key, _, own in (x.partition("=") for x in block.split("\n"))}
        values = np.array(fields["leaf_value"], float)
        splits, padding = len(values) - 1, ["0"] * len(values)  # the leaves go after the splits
        features, thresholds, *sides = (
            np.array(fields[key][:splits] + padding, float)
            for key in ("split_feature", "threshold", "left_child", "right_child")
        )
        sides = [np.where(side < 0, splits - 1 - side, side) for side in sides]  # ~k is leaf k
        is_leaf, values = np.arange(len(features)) >= splits, np.r_[np.zeros(splits), values]
        column = place % booster.num_model_per_iteration()
        trees.append(of_nodes(is_leaf, features, thresholds, sides, values, column))
    return joined(trees)
