"""A policy: the parts that were learned, and which of them are in use."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from argrad._runtime.files import PathLike, reading_archive, write_archive
from argrad.errors import check_choice, check_count
from argrad.guide._model import check_model
from argrad.guide.plugins.part import KINDS, SETTINGS, Guard, Part, module_of, warm_up
from argrad.guide.plugins.plugin import spare_at_exit

if TYPE_CHECKING:
    from pyscipopt import Model

VERSION = 1
_NOTHING = "nothing, so this policy is SCIP's defaults"


@dataclass(frozen=True, eq=False)
class Policy:
    """Settings and plug-ins for SCIP, from `learn` or `load`. `Policy()` is SCIP's defaults.

    Attributes:
        parts: All that were trained, by kind.
        used: The kinds that `attach` includes.
        notes: For each kind, why it is used or not.
        seen: A digest of each instance that it was trained on.
        reach: The most nodes and nonzeros in validation, which set a solve's node budget. Past
            that budget the solve reverts to the default settings. With None it never does.

    Example:
        >>> (milp,) = ag.guide.generate("knapsack", size=(3, 20))
        >>> model = ag.guide.to_scip(milp)
        >>> ag.guide.Policy().attach(model).failures
        {}
    """

    parts: Mapping[str, Part] = field(default_factory=dict, repr=False)
    used: tuple[str, ...] = ()
    notes: Mapping[str, str] = field(default_factory=dict, repr=False)
    seen: tuple[str, ...] = field(default=(), repr=False)
    reach: tuple[int, int] | None = field(default=None, repr=False)

    def attach(self, model: Model) -> Guard:
        """Guide the next `model.optimize()`. The result has `.calls` and `.failures`, by part."""
        check_model(model)
        spare_at_exit(model)
        warm_up(*self.used)
        guard = Guard()
        # Settings go first, since they would switch off the plug-ins that are there.
        settings = [kind for kind in self.used if kind in SETTINGS]
        for kind in settings[-1:] + [kind for kind in self.used if kind not in SETTINGS]:
            module_of(kind).attach(self.parts[kind], model, guard)
        if settings and self.reach:
            budget = module_of("node_budget").NodeBudget(
                self.parts[settings[-1]], *self.reach, guard
            )
            model.includeEventhdlr(budget, "argrad_node_budget", "reverts to the default settings")
        return guard

    def using(self, *kinds: str) -> Policy:
        """With just these of the `parts` in use, even those that validation rejected."""
        for kind in kinds:
            check_choice("a part of this policy", kind, self.parts)
        return replace(self, used=tuple(kind for kind in KINDS if kind in kinds))

    def with_part(self, kind: str, part: Part) -> Policy:
        """A copy that has this part, and uses it."""
        return replace(self, parts={**self.parts, kind: part}).using(*self.used, kind)

    def __str__(self) -> str:
        lines = []
        for kind, note in self.notes.items():
            lines += [
                f"{kind}: {self.parts[kind].label}" if kind in self.parts else kind,
                f"  {note}",
            ]
        return "\n".join([*lines, f"In use: {', '.join(self.used) or _NOTHING}."])

    def save(self, path: PathLike) -> None:
        """Write a file that `load` reads."""
        parts = {kind: {"label": x.label, "options": x.options} for kind, x in self.parts.items()}
        arrays = {f"{kind}/{k}": v for kind, x in self.parts.items() for k, v in x.arrays.items()}
        header = {"parts": parts, "used": self.used, "notes": dict(self.notes), "seen": self.seen}
        write_archive(path, "policy", VERSION, header | {"reach": self.reach}, arrays)


def load(path: PathLike) -> Policy:
    """Read a policy that `Policy.save` wrote. Loading runs no code.

    Args:
        path: The file.

    Example:
        >>> ag.guide.Policy().save("defaults.policy")
        >>> ag.guide.load("defaults.policy").used
        ()
    """
    with reading_archive(path, "policy", VERSION) as (header, arrays):
        parts = {}
        for kind, stored in header["parts"].items():
            check_choice(f"each part in {path}", kind, KINDS)
            own = {k.partition("/")[2]: v for k, v in arrays.items() if k.startswith(f"{kind}/")}
            parts[kind] = Part(stored["label"], stored["options"], own)
            module_of(kind).check(parts[kind])
        if reach := header.get("reach"):  # which the first files lack
            nodes, nonzeros = (check_count(f"the reach in {path}", x, 0, 2**63) for x in reach)
            reach = nodes, nonzeros
        policy = Policy(parts, (), dict(header["notes"]), tuple(header["seen"]), reach or None)
        return policy.using(*header["used"])
