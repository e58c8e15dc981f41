"""The checkpoints of `learn` and `compare`, and their keys."""

import sys
import time
from typing import Any

from argrad._runtime.checkpoints import Checkpoint
from argrad._runtime.digest import digest
from argrad._runtime.files import PathLike
from argrad.errors import require
from argrad.guide.plugins.part import Part, module_of


def job(*inputs: object) -> str:
    """Times and features change from one release to the next, so those count as inputs."""
    scip = require("pyscipopt", "scip")
    return digest((sys.modules["argrad"].__version__, scip.__version__, inputs))


class Stage:
    """The learning of one `kind` of part. `found` has what is finished, by name.

    `spent` is the seconds that an earlier run had given it when its last piece was kept.
    """

    def __init__(self, checkpoint: PathLike | None, name: str, kind: str) -> None:
        own = vars(module_of(kind)).values() if checkpoint else ()
        samples = [x for x in own if isinstance(x, type) and hasattr(x, "_fields")]
        self._pieces = Checkpoint(checkpoint, name, [Part, *samples])
        # Oldest first, so that of two runs at once the one that got further counts.
        pieces = sorted(self._pieces, key=lambda piece: piece[0])
        self.kind, self.spent = kind, pieces[-1][0] if pieces else 0.0
        self.found: dict[str | int, Any] = {name: value for _, name, value in pieces}

    def resume(self) -> float:
        """When it would have started, by `time.monotonic`, had nothing stopped it."""
        self.start: float = time.monotonic() - self.spent
        return self.start

    def keep(self, name: str | int, value: Any) -> None:
        self._pieces.save((time.monotonic() - self.start, name, value))
        self.found[name] = value
