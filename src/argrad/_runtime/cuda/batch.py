"""The plan of one launch: how many threads, and how much memory."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Self

if TYPE_CHECKING:
    from argrad._runtime.batch import Kernel

WARP = 32
MAX_WORDS = 1 << 16  # of memory for one instance: a device's thread is too slow for more
_SCRATCH_WORDS = 1 << 25  # for a whole batch; past this, each thread takes several rows


class Sizes(NamedTuple):
    """Of a kernel's arrays, for one instance."""

    costs: int
    reals: int
    integers: int
    table_rows: int
    table_width: int
    data: int

    @classmethod
    def of(cls, kernel: "Kernel") -> Self:
        _, (costs, reals, integers), table, data = kernel.parts()
        return cls(costs, reals, integers, len(table), table.shape[1], data.size)

    @property
    def words(self) -> int:
        """Of 8 bytes, for one thread: costs, a solution and the scratch space."""
        return 2 * self.costs + self.reals + self.integers


@dataclass(frozen=True)
class Launch:
    """Solves `rows` instances, whose costs and solutions have `itemsize` bytes an entry.

    The data is int32 for each row if `own_data`, and else float64 that the rows share.
    """

    function: Callable[..., int]
    sizes: Sizes
    rows: int
    itemsize: int
    own_data: bool

    @property
    def words(self) -> int:
        return self.sizes.words + self.own_data * self.sizes.data

    @property
    def threads(self) -> int:
        return min(self.rows, max(1, _SCRATCH_WORDS // (WARP * self.words)) * WARP)

    @property
    def warps(self) -> int:
        return -(-self.threads // WARP)

    @property
    def scratch_bytes(self) -> int:
        return 8 * WARP * self.warps * self.words
