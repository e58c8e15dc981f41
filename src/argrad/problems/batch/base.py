"""`Batch`, as users see it."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cached_property, lru_cache
from typing import Any, Self, cast, overload

import numpy as np

from argrad._bridge import Array, Arrays, HostObject, as_numpy, backend_of, constant
from argrad._bridge.shapes import Shape
from argrad._bridge.trees import for_torch, is_torch_compiling, register_tree
from argrad._runtime.answers import Integers
from argrad.errors import InputError, check_count
from argrad.problems._assignment import Assignment
from argrad.problems._knapsack import Knapsack
from argrad.problems._top_k import TopK
from argrad.problems._tsp import TSP
from argrad.problems.base import MAX_VARIABLES, Problem, check_problem
from argrad.problems.batch.calls import FLOORS, IDS, OFFSETS, OWN, SIGNS, Form
from argrad.problems.batch.graphs import Graphs
from argrad.problems.batch.instances import Instances, offsets_of, ranges, rounded_up
from argrad.problems.batch.listed import Listed, recently_traced
from argrad.problems.batch.minimizer import BatchMinimizer, Outline, outline_of
from argrad.problems.batch.selections import Knapsacks, TopKs
from argrad.problems.request import DataRanks


class Batch(Outline):
    """Problems of any sizes and kinds, with their costs end to end: (..., sum of sizes).

    Every layer, loss and metric treats each instance as its own, and gives a number for each where
    it would give one for a row. The costs of an instance are flattened in C order. A batch is a
    pytree of JAX. Indexing by a number gives that problem, and by an array or a slice a `Batch`.

    Args:
        problems: Any problems. The `from_` methods need no object for each.

    Example:
        >>> batch = ag.problems.Batch([ag.problems.TopK(3, k=1), ag.problems.Assignment(2)])
        >>> batch.shape, batch.offsets.tolist()
        ((7,), [0, 3, 7])
        >>> batch.solve([1.0, 3, 2, 3, 1, 1, 3])
        array([0., 1., 0., 0., 1., 1., 0.])
    """

    _outline: Outline
    _for_torch: Arrays

    def __new__(cls, *_args: object, **_kwargs: object) -> Self:
        return HostObject.__new__(cls)

    def __init__(self, problems: Iterable[Problem]) -> None:
        if not np.iterable(problems):
            raise InputError(f"A Batch takes a list of problems, not {problems!r}.")
        problems = list(problems)
        for place, problem in enumerate(problems):
            check_problem(problem)
            if problem._is_batch or problem._is_template:
                remedy = "Pass its problems" if problem._is_batch else "Use Batch.from_offsets"
                raise InputError(f"Problem {place} is {problem!r}, not one instance. {remedy}.")
        self._hold(Listed.of(problems))

    @classmethod
    def from_edges(cls, edge_index: Array, ptr: Array, sources: Array, targets: Array) -> Self:
        """Shortest paths in many graphs, as PyTorch Geometric holds them: a cost for each edge.

        Args:
            edge_index: (2, edges), the tails and the heads, graph by graph.
            ptr: (graphs + 1,). Graph i has the nodes from ptr[i] to ptr[i + 1] - 1.
            sources, targets: (graphs,), numbered as in `edge_index`.

        Example:
            >>> edge_index = [[0, 1, 0, 3], [1, 2, 2, 4]]
            >>> batch = ag.problems.Batch.from_edges(edge_index, [0, 3, 5], [0, 3], [2, 4])
            >>> batch.solve([1.0, 1, 3, 7])
            array([1., 1., 0., 1.])
        """
        ends = _integers("sources", sources), _integers("targets", targets)
        return cls._of(Graphs.of(_integers("edge_index", edge_index), _offsets("ptr", ptr), *ends))

    @classmethod
    def from_offsets(cls, template: Problem, offsets: Array, **data: Array) -> Self:
        """Top-k or knapsack instances. One with fewer than k items takes them all.

        Args:
            template: `TopK(k=...)` or `Knapsack(capacity=...)`, with no number of items.
            offsets: (instances + 1,). Instance i has the items from offsets[i] up to the next.
            **data: `k` or `capacity` with a row for each instance, in place of the template's.
                `weights`, (items,) or (resources, items).

        Example:
            >>> batch = ag.problems.Batch.from_offsets(ag.problems.TopK(k=2), [0, 3, 4])
            >>> batch.solve([1.0, 3, 2, 5])
            array([0., 1., 1., 1.])
        """
        if not (isinstance(template, TopK | Knapsack) and template._is_template):
            raise InputError(
                "The template must be TopK(k=...) or Knapsack(capacity=...), with no number of "
                f"items, not {template!r}."
            )
        for name, x in data.items():
            template._data_shape(name, (), ())
            constant(name, x)
        offsets = _offsets("offsets", offsets)
        if isinstance(template, TopK):
            return cls._of(TopKs.of(template, offsets, **data))
        return cls._of(Knapsacks.of(template, offsets, **data))

    @classmethod
    def from_sizes(cls, kind: type[Assignment | TSP], sizes: Array) -> Self:
        """Assignments or tours. Instances of one size share a problem.

        Args:
            kind: The class `Assignment` or `TSP`.
            sizes: (instances,), the n of each; for assignments also (instances, 2).

        Example:
            >>> ag.problems.Batch.from_sizes(ag.problems.TSP, [4, 5]).offsets.tolist()
            [0, 6, 16]
        """
        sizes = _integers("sizes", sizes)
        if kind not in (Assignment, TSP) or sizes.ndim not in (1, 1 + (kind is Assignment)):
            raise InputError(
                f"Pass the class Assignment or TSP and a size for each instance, not {kind!r} and "
                f"sizes of shape {sizes.shape}."
            )
        distinct, which = np.unique(sizes, return_inverse=True, axis=0 if sizes.ndim > 1 else None)
        shapes = map(tuple, distinct.tolist()) if sizes.ndim > 1 else distinct.tolist()
        own = [_sized(cast(Hashable, kind), shape) for shape in shapes]
        return cls._of(Listed.of(own, which.ravel()))

    # Where the instances lie.

    def __len__(self) -> int:
        return self._form.length

    @property
    def offsets(self) -> Array:
        """(instances + 1,): where the costs of each start, and where the last ones end."""
        return self._public(OFFSETS)

    @property
    def sizes(self) -> Array:
        """(instances,): the number of costs of each."""
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def segment_ids(self) -> Array:
        """For each cost, its instance; `len(batch)` for padding."""
        return self._public(IDS)

    @property
    def ptr(self) -> Integers:
        """For a batch of `from_edges`: where each graph's nodes start, and the last ones end."""
        return offsets_of(self._graphs["nodes"])

    @property
    def edge_index(self) -> Integers:
        """For a batch of `from_edges`: (2, edges). Padding is loops on the node `ptr[-1]`."""
        return np.add(self._graphs["arcs"].T, self.ptr.take(self.segment_ids), order="C")

    @property
    def sources(self) -> Integers:
        """For a batch of `from_edges`: (graphs,), numbered as in `edge_index`."""
        return np.add(self._graphs["ends"][:, 0], self.ptr[:-1])

    @property
    def targets(self) -> Integers:
        """The same for the targets."""
        return np.add(self._graphs["ends"][:, 1], self.ptr[:-1])

    def positions(self, index: Array) -> Integers:
        """Where the costs of `batch[index]` lie among those of this batch."""
        return self._instances.positions(self._places(index))

    def node_positions(self, index: Array) -> Integers:
        """For a batch of `from_edges`: the same for the nodes."""
        places = self._places(index)
        return ranges(self.ptr[places], self._graphs["nodes"][places])

    def split(self, x: Array) -> list[Array]:
        """Costs or solutions (..., sum of sizes) as a list, each in its own problem's shape."""
        own, offsets = self._instances, self.offsets.tolist()
        x = backend_of(x).as_array(x, x)
        parts = [x[..., offsets[i] : offsets[i + 1]] for i in range(len(self))]
        if not isinstance(own, Listed):
            return parts
        shapes = [problem.shape if problem else (0,) for problem in own.arrays["problems"]]
        return [y.reshape(y.shape[:-1] + shape) for y, shape in zip(parts, shapes, strict=True)]

    def padded(self, size: int | None = None, instances: int | None = None) -> Self:
        """With costs and empty instances added at the end, so that few shapes need compiling.

        Padding has a decision, a gradient and a loss of 0, and does not count in a mean.

        Args:
            size: The number of costs. By default the next power of 2, or 1.5 times one.
            instances: Their number, by default as it is.
        """
        size = rounded_up(self._size) if size is None else size
        size = check_count("size", size, self._size, 2 * MAX_VARIABLES)
        least = max(len(self), 1)
        count = check_count("instances", least if instances is None else instances, least)
        return self._of(self._instances.padded(size, count))

    @overload
    def __getitem__(self, index: int) -> Problem: ...
    @overload
    def __getitem__(self, index: slice | Integers | list[int]) -> Self: ...
    def __getitem__(self, index: Array) -> Problem:
        places = self._places(index)
        if isinstance(index, slice) or np.ndim(index):
            return self._of(self._instances.take(places))
        if not self._instances.sizes[places[0]]:
            raise InputError(f"Instance {index} has no costs, so it is no problem of its own.")
        return self._instances.problem(places[0])

    def __iter__(self) -> Iterator[Problem]:
        return map(self.__getitem__, range(len(self)))

    def _places(self, index: Array) -> Integers:
        if isinstance(index, slice):
            return np.arange(*index.indices(len(self)))
        places = as_numpy(index).ravel() if np.ndim(index) < 2 else None
        if places is not None and places.dtype == bool and len(places) == len(self):
            return np.flatnonzero(places)
        if places is None or (places.dtype.kind not in "iu" and len(places)):
            raise IndexError("Index a Batch by an integer, a slice, a list of integers or a mask.")
        places = places.astype(np.int64, copy=False)
        if len(places) and not -len(self) <= places.min() <= places.max() < len(self):
            raise IndexError(f"An index is out of range for {len(self)} instances.")
        return cast(Integers, places % max(len(self), 1))

    def _public(self, name: str) -> Array:
        x = self._leaves[name]
        return x.astype(np.int64) if type(x) is np.ndarray else x  # as torch's indices must be

    @property
    def _graphs(self) -> dict[str, Integers]:
        if self._form.kind is not Graphs:
            raise AttributeError("Only a Batch that was made by from_edges has nodes.")
        return self._instances.arrays

    # Its arrays, which a compiler takes as arguments.

    @classmethod
    def _of(cls, instances: Instances) -> Self:
        self = cls.__new__(cls)
        self._hold(instances)
        return self

    def _hold(self, own: Instances) -> None:
        if own.offsets[-1] > MAX_VARIABLES:
            raise InputError(f"A Batch has at most {MAX_VARIABLES:,} costs. Split it.")
        length, extra = len(own.sizes), own.size - int(own.offsets[-1])
        ids = np.arange(length + 1, dtype=np.int32).repeat(np.append(own.sizes, extra))
        leaves: dict[str, Array] = {OFFSETS: own.offsets.astype(np.int32), IDS: ids}
        floors = own.floors()
        if floors is not None:
            leaves[FLOORS] = floors
        if own.traits.sense == "mixed":
            leaves[SIGNS] = own.signs()
        plain = {OWN + name: x for name, x in own.plain_arrays().items()}
        leaves |= {name: x.view(np.int32) for name, x in plain.items()}
        reals = [name for name, x in plain.items() if x.dtype.kind == "f"]
        layout = tuple([(name, x.ndim, name in reals) for name, x in leaves.items()])
        self._adopt(Form(type(own), length, own.traits, layout), leaves)
        distinct = set() if floors is None else set(floors.tolist())
        floor = max(distinct) if distinct - {-np.inf} else None
        self.__dict__.update(_instances=own, _is_padded=bool(extra), cost_floor=floor)
        self.__dict__.update(_for_torch=for_torch(leaves.values()))
        self.__dict__.update(_shared_floor=floor if len(distinct) == 1 else None)
        self.__dict__.update(shape=(own.size,), _size=own.size)

    def _adopt(self, form: Form, leaves: dict[str, Array]) -> None:
        outline = outline_of(form)
        self.__dict__.update(outline._attributes, _outline=outline, _leaves=leaves)
        register_tree(Batch, Batch._flatten, Batch._unflatten)

    def _flatten(self) -> tuple[Arrays, Form]:
        if isinstance(own := self.__dict__.get("_instances"), Listed):
            recently_traced.append(own)
        return tuple(self._leaves.values()), self._form

    @classmethod
    def _unflatten(cls, form: Form, leaves: Arrays) -> Self:
        """JAX may put any objects in the place of the arrays."""
        self, names = cls.__new__(cls), [leaf[0] for leaf in form.leaves]
        self._adopt(form, dict(zip(names, leaves, strict=True)))
        size = (getattr(self._leaves[IDS], "shape", None) or (0,))[-1]
        is_traced = not all(backend_of(x).is_plain((x,)) for x in leaves)
        self.__dict__.update(shape=(size,), _size=size, _traced=tuple(leaves) * is_traced)
        return self

    @cached_property
    def _instances(self) -> Instances:  # type: ignore[override]
        return self._form.instances(tuple(map(as_numpy, self._leaves.values())))

    def _minimizer(
        self, like: Array, on_failure: str = "raise", ranks: DataRanks = (), data: Arrays = ()
    ) -> BatchMinimizer:
        if like is None or not (self._traced or is_torch_compiling()):
            return BatchMinimizer(self, on_failure, ranks, data)
        ranks += tuple([(name, rank) for name, rank, _ in self._form.leaves])
        data += tuple([backend_of(like).as_exact(x, like) for x in self._traced or self._for_torch])
        return BatchMinimizer(self._outline, on_failure, ranks, data)

    def _each_in(self, wrap: Callable[[Problem], Problem]) -> Problem:
        if self._traced or is_torch_compiling():
            return self
        own, filled = self._instances, np.flatnonzero(self._instances.sizes)
        problems = np.zeros(len(self), object)
        problems[filled] = [wrap(own.problem(place)) for place in filled.tolist()]
        return self._of(Listed(own.traits, own.offsets, own.size, {"problems": problems}))

    def _data_shape(self, name: str, shape: Shape, batch: Shape) -> Shape:
        shapes = dict(self._form.traits.data)
        if name not in shapes:
            raise InputError(
                f"This Batch has no data {name!r}: it takes {' or '.join(shapes) or 'none'}. Give "
                "each instance its own when you build it."
            )
        return (*shapes[name], self._size) if name == "weights" else (len(self), *shapes[name])

    def __reduce__(self) -> tuple[Any, ...]:
        return self._of, (self._instances,)

    def __repr__(self) -> str:
        return f"<Batch of {len(self)} instances: {self.sense} over shape {self.shape}>"


@lru_cache(maxsize=256)
def _sized(kind: type[Assignment | TSP], size: Any) -> Problem:
    return kind(size)


def _integers(name: str, value: Array) -> Integers:
    x = as_numpy(value)
    if x.dtype.kind not in "iu" and not (whole := np.isfinite(x) & (x == np.round(x))).all():
        raise InputError(f"{name} must hold integers, not {x[~whole][0]}.")
    return np.array(x, np.int64, order="C")


def _offsets(name: str, value: Array) -> Integers:
    x = _integers(name, value)
    if x.ndim != 1 or not len(x) or x[0] or (x[1:] < x[:-1]).any() or x[-1] > MAX_VARIABLES:
        raise InputError(
            f"{name} must start at 0 and never fall, up to at most {MAX_VARIABLES:,}, with an "
            f"entry for each instance and one more. It is {np.array2string(x, threshold=8)}."
        )
    return x
