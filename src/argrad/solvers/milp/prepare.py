"""All that can be done before the costs are known: presolve, bases, cuts and incumbents.

These are learned from seeded sample costs and never from a caller's, and choices go by counted
work and never by the clock. So a row's answer depends on the model and that row alone.
"""

import itertools
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numba import types
from scipy import sparse

from argrad._runtime.answers import Floats, Status
from argrad._runtime.batch import _KERNEL_TYPES, Kernel, call_once
from argrad._runtime.jit import c_address
from argrad._runtime.memory import Packed, read_array
from argrad.solvers.milp import flow_paths, presolve
from argrad.solvers.milp.branching import pseudocosts
from argrad.solvers.milp.kernel import BLOCK_WORDS, branch_and_cut, on_block
from argrad.solvers.milp.node import process_node
from argrad.solvers.milp.program import SAMPLE_SEED, Program
from argrad.solvers.milp.scaling import by_row, rows_of_entries
from argrad.solvers.milp.state import LP, TOO_SLOW, Job, Model, Rows, words_needed

_MAX_TABLEAU = 2_000_000
_MAX_STACK = 40_000_000  # words, of which a search touches what it needs
_CUT_ROUNDS = 30
_SAMPLES = 8  # for each direction
_MAX_CUT_POOL = 2000  # entries of cuts, which each solve looks through
_KEPT_BY_MALLOC = 3_500_000  # words; more would be paged in anew for each call from XLA


def _max_rows(rows: int, n: int, is_mixed: bool) -> int:
    """Room for the rows that bind, for some that are violated, and for cuts."""
    for_cuts = min(n // 2, 2 * rows) + 60 if is_mixed else 0
    return min(min(rows * 8 // 7 + 2, 2 * n + 20) + for_cuts, _MAX_TABLEAU // n)


def is_small(program: Program) -> bool:
    """Whether a dense tableau may beat the sparse factors of HiGHS."""
    rows, n = program.matrix.shape
    equations = np.count_nonzero(program.row_lower == program.row_upper)
    likely_rows = max(2 * equations, min(rows, n) // 2, 50)
    return bool(likely_rows * n <= _MAX_TABLEAU and rows <= 20_000)


class _Start(NamedTuple):
    """A basis to begin from, for costs near `direction`. An `lp` of 0 is the slack basis."""

    direction: Floats
    lp: int = 0
    memory: Floats | None = None


class _Trial(NamedTuple):
    status: int
    x: Floats
    job: SimpleNamespace
    memory: Floats


class Preparation:
    """With `varying`, bounds differ by instance, so only the scaling and the bases are shared.

    With `blocks`, the matrix differs too, and `program` has each instance's along its diagonal.
    """

    def __init__(
        self,
        program: Program,
        directions: list[Floats],
        varying: bool,
        work: Floats,
        rule: Callable[[int], int] | None = None,
        blocks: int = 0,
    ) -> None:
        """`directions` are costs to prepare for. `work` is a solve's sure and earned budget."""
        reduced = program if varying else presolve.presolve(program)
        self.scale, self._blocks = reduced.units, blocks or 1
        entries = abs(reduced.matrix.data) * self.scale[reduced.matrix.indices]
        row_scale = np.ldexp(1.0, 1 - np.frexp(by_row(np.maximum, entries, reduced.matrix, 1))[1])
        (m, n), checked = reduced.matrix.shape, len(program.row_lower)
        self._row_scale = np.concatenate([np.ones(checked), row_scale])
        self._matrix = rows = sparse.vstack([program.matrix, reduced.matrix], format="csr")
        rows.data *= self._row_scale[rows_of_entries(rows)] * self.scale[rows.indices]
        self._spacing = np.concatenate([np.zeros(checked), reduced.spacing * row_scale])
        self._bounds = np.stack([reduced.lower, reduced.upper]) / self.scale
        sides = np.hstack([(p.row_lower, p.row_upper) for p in (program, reduced)])
        self._sides = sides * self._row_scale
        if blocks:
            m, n, checked = m // blocks, n // blocks, checked // blocks
            self._by_block(blocks, m, n)
        is_mixed = bool(program.integer.any())
        max_cuts = 1000 * is_mixed
        self._sizes = {
            "n": n,
            "max_rows": _max_rows(m, n, is_mixed),
            "max_cuts": max_cuts,
            "max_entries": min(max_cuts * n, 100_000 + 2 * n),
        }
        self._fields: dict[str, Any] = {
            "integer": program.integer,
            "scale": self.scale,
            "units": np.minimum(program.units, 1.0),
            "floor": program.floor,
            "exact_below": program.exact_below,
            "checked": checked,
            "first": checked,
            "required": checked + m,
            "base_work": work[0],
            "process_node": c_address(process_node, types.int64),
            "rule": c_address(rule or pseudocosts, types.int64),
            "cut_rounds": _CUT_ROUNDS,
        }
        if not blocks and (network := flow_paths.find_network(reduced)) is not None:
            separator = c_address(flow_paths.add_path_cuts, types.int64)
            self._fields |= {"network": network, "separator": separator}
        job_words, lp_words = words_needed(**self._sizes)
        self._root_words = job_words + lp_words
        cheap = min(200 * lp_words, _KEPT_BY_MALLOC - self._root_words)
        stack = max(cheap, min(60 * lp_words, _MAX_STACK))
        self._words = self._root_words + is_mixed * stack

        self._rng, self._work_left = np.random.default_rng(SAMPLE_SEED), 3 * work[0]
        self._starts = [self._best_start(way) for way in directions] or [_Start(np.zeros(n))]
        if is_mixed and directions and not varying:
            self._learn(directions)
        if blocks:
            model = self._model(earned_work=work[1])
            address = c_address(branch_and_cut, *_KERNEL_TYPES)
            table = [model.halves, (address % 2**32, address >> 32)]
            self.kernel = Kernel(
                on_block, n, table=table, reals=self._words, integers=BLOCK_WORDS, keep=model
            )
            return
        model = self._model(earned_work=work[1])
        self.kernel = Kernel(
            branch_and_cut,
            n,
            table=[model.halves],
            data=self._data(),
            reals=self._words,
            keep=(model, self._starts),
        )

    def data(self, own: Program) -> Floats:
        """The kernel's, for a program with a row of bounds for each instance. If `varying`."""
        sides = [np.hstack([x, x]) * self._row_scale for x in (own.row_lower, own.row_upper)]
        return np.hstack([own.lower / self.scale, own.upper / self.scale, *sides])

    def _by_block(self, blocks: int, m: int, n: int) -> None:
        """Bring each instance's rows together. `block_data` is the kernel's."""
        order = np.arange(2 * blocks * m).reshape(2, blocks, m).swapaxes(0, 1).ravel()
        self._matrix, self._spacing = self._matrix[order], self._spacing[order]
        self._matrix.indices %= n
        sides = self._sides[:, order].reshape(2, blocks, 2 * m)
        bounds = self._bounds.reshape(2, blocks, n)
        self.block_data = np.column_stack([*bounds, *sides, np.arange(blocks)])

    def search_once(self, costs: Floats, deadline_at: int = 0, **changes: Any) -> _Trial:
        """With these fields of the `Model` changed. The trial's `job` has the counts."""
        return self._try(self._model(**changes), costs, self._words, deadline_at)

    def _data(self) -> Floats:
        return np.concatenate([self._bounds.ravel(), self._sides.ravel()])

    def _model(self, starts: list[_Start] | None = None, **changes: object) -> Packed:
        starts, matrix = starts or self._starts, self._matrix
        return Model.pack(
            **self._sizes,
            **self._fields | changes,
            rows=Rows.pack(
                count=matrix.shape[0] // self._blocks,
                start=matrix.indptr,
                index=matrix.indices,
                entry=matrix.data,
                spacing=self._spacing,
            ),
            start_count=len(starts),
            starts=[start.lp for start in starts],
            directions=[start.direction for start in starts],
        )

    def _try(self, model: Packed, costs: Floats, words: int, deadline_at: int = 0) -> _Trial:
        memory = np.empty(words)
        status, x = call_once(
            branch_and_cut, costs, self._data(), model.halves, memory, deadline_at
        )
        job = Job.read(memory.ctypes.data)
        self._work_left -= job.work
        return _Trial(status, x, job, memory)

    def _near(self, direction: Floats, count: int, noise: float = 0.9) -> Floats:
        return direction * self._rng.uniform(1 - noise, 1 + noise, (count, len(direction)))

    def _best_start(self, direction: Floats) -> _Start:
        """Of the slack basis and an optimal one, whichever takes less work."""
        unit, limit = direction / (np.linalg.norm(direction) or 1.0), self._fields["base_work"]

        def relax(start: _Start, costs: Floats, work: float) -> _Trial:
            plain = self._model([start], root_only=True, cut_rounds=0, separator=0, base_work=work)
            return self._try(plain, costs, self._root_words)

        options = [_Start(unit)]
        centre = relax(options[0], self._near(direction, 1, noise=0.1)[0], limit)
        if centre.status == Status.OPTIMAL:
            options.append(_Start(unit, centre.job.stack, centre.memory))
        samples = self._near(
            direction, int(np.clip(limit / (20 * centre.job.work + 1), 1, _SAMPLES))
        )
        best, lowest = _Start(unit, TOO_SLOW), len(samples) * limit / 2
        for start in options:
            work = sum(relax(start, costs, min(lowest, limit)).job.work for costs in samples)
            if work < lowest:
                best, lowest = start, work
        return best

    def _samples(self, directions: list[Floats]) -> Iterator[Floats]:
        for _, direction in itertools.product(range(_SAMPLES), directions):
            if self._work_left > 0:
                yield self._near(direction, 1)[0]

    def _learn(self, directions: list[Floats]) -> None:
        required = self._matrix.nnz
        for costs in self._samples(directions):
            if self._matrix.nnz - required < _MAX_CUT_POOL:
                self._keep_cuts(self._try(self._model(root_only=True), costs, self._root_words))
        model = self._model(base_work=self._fields["base_work"] / 4)
        trials = (self._try(model, costs, self._words) for costs in self._samples(directions))
        found = [trial.x / self.scale for trial in trials if trial.job.has_best]
        if found:
            incumbents = np.unique(found, axis=0)
            self._fields |= {"incumbents": incumbents, "incumbent_count": len(incumbents)}

    def _keep_cuts(self, trial: _Trial) -> None:
        """Those that bind at the root."""
        if trial.status != Status.OPTIMAL:
            return
        lp, cuts = LP.read(trial.job.stack), Rows.read(trial.job.cuts)
        binding = read_array(lp.nonbasic, lp.cols, int) - sum(self._matrix.shape)
        binding = np.sort(binding[binding >= 0])
        start = read_array(cuts.start, cuts.count + 1, int)
        entry = read_array(cuts.entry, start[-1], float)
        index = read_array(cuts.index, start[-1], int)
        matrix = sparse.csr_array((entry, index, start), (cuts.count, len(self.scale)))[binding]
        sides = np.array([read_array(side, cuts.count, float) for side in (cuts.lower, cuts.upper)])
        self._matrix = sparse.vstack([self._matrix, matrix], format="csr")
        self._sides = np.hstack([self._sides, sides[:, binding]])
        self._spacing = np.append(self._spacing, np.zeros(len(binding)))
