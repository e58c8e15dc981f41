"""Instances that repeat another, exactly or nearly, beyond what chance explains.

Each test runs on the outcomes alone, and on the outcomes with the features. An exact match is a
copy if such a match is improbable, which it is not among few discrete values. A near match is one
if it is far closer than the local density of instances predicts.
"""

import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy  # which loads `sparse` on first use
from numpy.typing import NDArray

from argrad._runtime.answers import Floats, Integers

Signature = dict[str, NDArray[Any]]  # of some instances: see `signature`
Mask = NDArray[np.bool_]

_IMPROBABLE = 0.01  # the most probability of a chance match, for a match to count as a copy
_FALSE_DISCOVERIES = 0.02  # among near copies
_NEAR = 0.2  # the most that a near copy's outcomes differ, as a root mean square of their scale
_SKETCHED = 12  # columns of the outcomes, and of the features
_NEIGHBOURS = 36  # that give the local density; a third of them may be copies
_ALL_PAIRS, _LEAF, _TREES = 1500, 160, 3  # past so many rows, random trees give the neighbours


def signature(x: Floats, costs: Floats | None, solutions: Floats | None) -> Signature:
    """Hashes and a sketch of each instance, with the probability that one matches by chance."""
    x, labels = _flat(x), _flat(solutions if costs is None else costs)
    repeats = _scatter_within_categories(x, labels)
    found: Signature = {}
    for name, parts in _views(x, costs, solutions).items():
        found[name] = hashes = _hashes(parts)
        chance = _chance_match(parts, hashes) if repeats > 1e-12 else np.ones(len(x))
        if name == "outcomes":  # such as zero for every item, on each day that a shop is closed
            chance[np.ptp(labels, axis=1) == 0] = 1
        found[f"{name}.chance"] = chance.astype(np.float32)
    found["label_columns"], found["feature_columns"] = (_richest(a, _SKETCHED) for a in (labels, x))
    values = _sketched_columns(found, x, labels)
    low, found["center"], high = np.quantile(values, [0.16, 0.5, 0.84], axis=0)
    found["scale"] = np.where(high > low, (high - low) / 2, values.std(axis=0))
    found["sketch"] = _sketch(found, x, labels)
    # A value that many instances share adds no dimension to the density around one of them.
    hashes = found["solutions" if costs is None else "costs"]
    _, first, which = np.unique(hashes, return_index=True, return_inverse=True)
    is_free = np.zeros(values.shape, bool)
    for j, column in enumerate(values[first].T if repeats > 0.1 else ()):
        is_free[:, j] = (_multiplicity(column) <= max(2, 0.02 * len(first)))[which]
    outcomes = is_free[:, : len(found["label_columns"])].sum(axis=1)
    outcomes *= found.get("outcomes.chance", np.ones(1)) < _IMPROBABLE
    found["dimensions"] = np.column_stack([outcomes, is_free.sum(axis=1)]).astype(np.uint8)
    return found


def originals(own: Signature) -> Integers:
    """For each instance, the first of which it is a copy, or else itself."""
    count, pairs = len(own["sketch"]), []
    for name in ("outcomes", "costs") if "costs" in own else ("solutions",):
        _, first, which = np.unique(own[name], return_index=True, return_inverse=True)
        rows = np.flatnonzero(own[f"{name}.chance"] < _IMPROBABLE)
        pairs.append(np.array([rows, first[which[rows]]]))
    groups = _components(
        count, [*pairs, *_near_pairs(own, own["sketch"], own["dimensions"], _is_rare(own))]
    )
    return np.asarray(np.unique(groups, return_index=True)[1][groups])


def recognised(
    seen: Signature, x: Floats, costs: Floats | None, solutions: Floats
) -> tuple[Mask, Mask]:
    """Which new instances are copies of those `seen`, and which are so beyond doubt."""
    x, views = _flat(x), _views(_flat(x), costs if "costs" in seen else None, solutions)
    is_copy, is_certain = np.zeros((2, len(x)), bool)
    for name in ("outcomes", "costs") if "costs" in views else ("solutions",):
        if name not in seen:
            continue
        hashes, known = _hashes(views[name]), seen[name]
        chance = seen.get(f"{name}.chance", np.zeros(len(known)))
        is_copy |= np.isin(hashes, known[chance < _IMPROBABLE])
        if name != "outcomes":
            is_certain |= np.isin(hashes, known[chance < 1e-3 / len(x)])
            # Discrete instances recur one by one, but not as a whole sequence.
            start = hashes[: len(known)]
            if len(np.unique(start)) >= 5 and (start == known[: len(start)]).all():
                is_certain[: len(start)] = True
    if "sketch" in seen and ("costs" in seen) == ("costs" in views):
        old = len(seen["sketch"])
        sketch = np.vstack(
            [seen["sketch"], _sketch(seen, x, views.get("outcomes", [solutions])[0])]
        )
        is_rare = np.r_[_is_rare(seen), np.ones(len(x), bool)]
        dimensions = np.pad(
            seen["dimensions"], ((0, len(x)), (0, 0))
        )  # the old rows do the finding
        groups = _components(len(sketch), list(_near_pairs(seen, sketch, dimensions, is_rare)))
        is_copy |= np.isin(groups[old:], groups[:old])
    return is_copy | is_certain, is_certain


def hashes_of(seen: Signature) -> Signature:
    """What a file may hold. The sketch would give the training data away."""
    own = {x: seen[x] for x in seen if x.partition(".")[0] in ("solutions", "costs", "outcomes")}
    if any(array.shape != (len(own["solutions"]),) for array in own.values()):
        raise ValueError("the hashes of the training rows are not whole")
    return own


def _flat(array: Any) -> Floats:
    return np.reshape(array, (len(array), -1))


def _views(x: Floats, costs: Floats | None, solutions: Floats | None) -> dict[str, list[Floats]]:
    views = {} if solutions is None else {"solutions": [x, _flat(solutions)]}
    if costs is not None:
        views |= {"costs": [x, _flat(costs)], "outcomes": [_flat(costs)]}
    return views


def _hashes(parts: list[Floats]) -> NDArray[np.uint64]:
    """A number for each row, which rounding to float32 keeps."""
    found = bytearray()
    with np.errstate(over="ignore"):
        for start in range(0, len(parts[0]), 256):
            block = np.hstack([part[start : start + 256] for part in parts], dtype="<f4")
            for row in np.ascontiguousarray(block + np.float32(0)):  # which turns -0 into 0
                found += hashlib.blake2b(row.tobytes(), digest_size=8).digest()
    return np.frombuffer(found, "<u8")


def _multiplicity(values: NDArray[Any]) -> Integers:
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    return counts[which]


def _richest(array: Floats, most: int, share: float = 0.5) -> Integers:
    """Evenly spaced columns that vary, and have a `share` of the most distinct values of any."""
    steps = (np.diff(np.sort(array[:: 1 + len(array) // 500], axis=0), axis=0) > 0).sum(axis=0)
    columns = np.flatnonzero(steps >= max(1, share * steps.max(initial=0)))
    return columns.take(np.linspace(0, len(columns) - 1, min(most, len(columns))).astype(int))


def _chance_match(parts: list[Floats], hashes: NDArray[np.uint64]) -> Floats:
    """For each row, the expected number of equal ones among as many independent draws."""
    _, first, which = np.unique(hashes, return_index=True, return_inverse=True)
    count, logs = len(first), np.zeros(len(first))
    codes: list[NDArray[np.uint64]] = []
    is_discrete = True
    rng = np.random.default_rng(0)
    for column in (part[first, j] for part in parts for j in _richest(part, 48, share=0)):
        values, code, counts = np.unique(column, return_inverse=True, return_counts=True)
        # A value that stands alone recurs about as often as such values pair up (Good 1953).
        lone = max(2 * np.sum(counts == 2) / max(np.sum(counts == 1), 1), _occupancy(values), 1e-9)
        logs += np.log(np.maximum(counts[code] - 1, min(lone, 1)) / count)
        if is_discrete := is_discrete and (lone > 0.05 or len(values) <= count / 2):
            codes.append(rng.integers(2**63, size=len(values), dtype=np.uint64)[code])
    chance = np.exp(np.minimum(logs + np.log(len(hashes)), 0))
    if is_discrete and codes:
        # Dependent columns match more often than that. Then rows that differ in one column abound.
        whole = np.sum(codes, axis=0)
        near_misses = np.any([_multiplicity(whole - own) > 1 for own in codes], axis=0)
        chance = np.maximum(chance, near_misses.mean() / len(codes))
    return np.asarray(chance[which])


def _occupancy(values: Floats) -> float:
    """The share of an evenly spaced grid that sorted distinct values fill, if they are on one."""
    if len(values) < 2:
        return 1.0
    steps = np.diff(values.astype(float))
    steps /= steps.min()
    return float(1 / steps.mean()) if abs(steps - steps.round()).max() < 0.01 else 0.0


def _scatter_within_categories(x: Floats, labels: Floats) -> float:
    """The share of the labels' variance that discrete features with few combinations leave.

    Where it is small, instances are alike because their features are, and are no copies.
    """
    x, labels = (array[:: 1 + len(array) // 5000] for array in (x, labels))
    entropy, columns = 0.0, []
    for column in x.T:
        values, counts = np.unique(column, return_counts=True)
        if len(values) > 1 and _occupancy(values) > 0.5:
            entropy -= float(counts @ np.log(counts / len(x))) / len(x)
            columns.append(column)
        if entropy > np.log(len(x)) + 1:
            return 1.0
    if not columns:
        return 1.0
    _, which, counts = np.unique(columns, axis=1, return_inverse=True, return_counts=True)
    if len(counts) > len(x) / 1.5 or not (total := labels.var(axis=0).sum()):
        return 1.0
    sums = np.zeros((len(counts), labels.shape[1]))
    np.add.at(sums, which, labels)
    left = ((labels - (sums / counts[:, None])[which]) ** 2).sum() / (len(x) - len(counts))
    return float(left / total)


def _sketched_columns(own: Signature, x: Floats, labels: Floats) -> Floats:
    return np.hstack([_flat(labels)[:, own["label_columns"]], x[:, own["feature_columns"]]])


def _sketch(own: Signature, x: Floats, labels: Floats) -> Floats:
    """Standardised, with heavy tails drawn in."""
    values = _sketched_columns(own, x, labels) - own["center"]
    return np.arcsinh(values / np.where(own["scale"] > 0, own["scale"], 1)).astype(np.float16)


def _is_rare(own: Signature) -> Mask:
    return np.asarray(own["costs.chance" if "costs" in own else "solutions.chance"] < _IMPROBABLE)


def _components(count: int, pairs: list[Integers]) -> Integers:
    ends = np.hstack([np.zeros((2, 0), int), *pairs])
    graph = scipy.sparse.coo_array((np.ones(ends.shape[1]), tuple(ends)), shape=(count, count))
    return np.asarray(scipy.sparse.csgraph.connected_components(graph, directed=False)[1])


def _near_pairs(
    own: Signature, sketch: Floats, dimensions: Integers, is_rare: Mask
) -> Iterator[Integers]:
    """Arrays of shape (2, pairs), chosen by the procedure of Benjamini and Hochberg (1995)."""
    rows, labels = np.flatnonzero(is_rare), len(own["label_columns"])
    if len(rows) < 8 or not labels:
        return
    points, rng = sketch[rows].astype(np.float32), np.random.default_rng(0)
    # Features may recur by design, so they weigh no more than the outcomes.
    points[:, labels:] *= min(1, labels / max(points.shape[1] - labels, 1)) ** 0.5
    size, trees = (_ALL_PAIRS, 1) if len(rows) <= _ALL_PAIRS else (_LEAF, _TREES)
    for view, dimension in zip((points[:, :labels], points), dimensions[rows].T, strict=True):
        for _ in range(trees if dimension.any() else 0):
            p_values, partners = np.ones(len(rows)), np.zeros(len(rows), int)
            for leaf in _leaves(view, np.arange(len(rows)), size, rng):
                p_values[leaf], partner = _isolation(view[leaf].astype(float), dimension[leaf])
                partners[leaf] = leaf[partner]
            apart = np.sqrt(np.mean((points[:, :labels] - points[partners, :labels]) ** 2, axis=1))
            p_values[apart > _NEAR] = 1
            ordered = np.sort(p_values)
            passed = ordered <= _FALSE_DISCOVERIES * np.arange(1, len(rows) + 1) / len(rows)
            found = np.flatnonzero(p_values <= ordered[passed].max(initial=-1))
            yield rows[np.array([found, partners[found]])]


def _leaves(
    points: Floats, rows: Integers, size: int, rng: np.random.Generator
) -> Iterator[Integers]:
    """Of a random projection tree, which seldom parts two points that are close."""
    if len(rows) <= size:
        yield rows
        return
    direction = rng.standard_normal(points.shape[1], np.float32)
    order = rows[np.argpartition(points[rows] @ direction, len(rows) // 2)]
    for half in np.split(order, [len(rows) // 2]):
        yield from _leaves(points, half, size, rng)


def _isolation(points: Floats, dimension: Integers) -> tuple[Floats, Integers]:
    """The p value of the void around each point and its closest few; and one of those few.

    Among independent points of any local dimension d, the spacings j log(r[j + 1] / r[j]) of the
    distances to the neighbours are exponential with mean 1 / d (Levina and Bickel 2004). The outer
    spacings estimate d, which is at most the point's `dimension`.
    """
    norms = (points**2).sum(axis=1)
    squares = norms[:, None] + norms - 2 * points @ points.T
    np.fill_diagonal(squares, np.inf)
    count = min(_NEIGHBOURS, len(points) - 1)
    nearest = np.sort(np.partition(squares, count - 1, axis=1)[:, :count], axis=1)
    ranks = np.arange(1, count)
    spacings = ranks * np.diff(np.log(nearest + 1e-6)) / 2  # float16 resolves no less
    outer, copies = np.cumsum(spacings[:, ::-1], axis=1)[:, -2::-1], ranks[: count // 3]
    inner, others = spacings[:, copies - 1], count - 1 - copies
    outer = np.maximum(outer[:, copies - 1], others / np.maximum(dimension[:, None], 1e-9))
    p_values = (1 + inner / outer) ** -others * (copies * (copies + 1))  # Bonferroni's weights
    # A larger cluster must be tighter, since it may be a mode of the distribution.
    p_values[inner / copies < np.log(2 * np.sqrt(copies))] = 1
    # The first of the cluster, so that all its members join one another.
    radius = np.take_along_axis(nearest, p_values.argmin(axis=1)[:, None], axis=1)
    return p_values.min(axis=1), (squares <= radius).argmax(axis=1)
