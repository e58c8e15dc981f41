"""What `argrad fit` made of a table's columns. A model keeps it, to read new tables alike."""

from dataclasses import asdict, dataclass, field
from typing import Any

from argrad.errors import InputError
from argrad.fit._encoding import Feature
from argrad.fit.tables.grid import Item
from argrad.fit.tables.history import History
from argrad.fit.tables.problems import Recipe

KEY, VERSION = "argrad table", 3  # in the estimator's metadata
VERDICT = "argrad verdict"  # there too, if there was a report: its first lines


@dataclass(frozen=True)
class Layout:
    """The fields are the keys in the file. docs/tables.md describes each version."""

    recipe: Recipe
    instance: list[str]
    item: list[str]  # no column in a wide table
    items: list[Item]  # none if the problem takes any
    shared: bool  # whether the estimator has a row for each item, or one for each instance
    targets: list[str] = field(default_factory=list)  # one column, or in a wide table each item's
    known: list[str] = field(default_factory=list)  # the columns that are a model file's numbers
    identity: str | None = None  # the feature that names the item
    made: list[str] = field(default_factory=list)  # the features that are read from no column
    history: History | None = None
    recurs: bool = True  # whether any item was in two instances, so that its id matters
    # Before version 3 the command encoded the features, and the estimator saw an array.
    features: list[Feature] | None = None
    others: list[float] | None = None  # the features of the last item of a `Partial`

    def stored(self) -> dict[str, Any]:
        own = {name: value for name, value in asdict(self).items() if value is not None}
        return {"version": VERSION} | own

    @classmethod
    def of(cls, stored: dict[str, Any], model: str) -> "Layout":
        own = dict(stored)
        if own.pop("version") > VERSION:
            raise InputError(f"{model} is from a later argrad. Upgrade argrad.")
        own["recipe"], own["items"] = Recipe(**own["recipe"]), list(map(tuple, own["items"]))
        own["history"] = History(**own["history"]) if "history" in own else None
        return cls(**own)
