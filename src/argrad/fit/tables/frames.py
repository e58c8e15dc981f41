"""`argrad decide` as a function."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from argrad._runtime.files import PathLike

if TYPE_CHECKING:
    from pandas import DataFrame


def decide_table(
    model: PathLike,
    table: "PathLike | DataFrame",
    *,
    keep: Sequence[str] = (),
    outcomes: "PathLike | DataFrame | None" = None,
    margins: bool = False,
) -> "DataFrame":
    """The table that `argrad decide` writes, with that command's notes in `attrs["notes"]`.

    It also gives a model of `argrad fit` its past outcomes and a model file's known numbers.

    Args:
        model: the file of a saved model.
        table: the new instances, as a DataFrame or a file.
        keep: columns, or patterns, to copy from it.
        outcomes: targets that are not in the table.
        margins: add how far each value must move to change its decision.

    Example:
        >>> import pandas as pd
        >>> X = pd.DataFrame({"sun": np.arange(20) % 2})
        >>> y = pd.DataFrame({"ice": X.sun, "soup": 1 - X.sun})
        >>> model = ag.fit.DecisionRegressor(ag.problems.TopK(2, 1), model="linear", known=True)
        >>> model.fit(X, y).save("menu.model")
        >>> ag.fit.decide_table("menu.model", X[:2]).decision_ice.tolist()
        [0, 1]
    """
    from argrad._tables.cells import Spelling  # these need pandas
    from argrad.fit.tables.decide import decide

    keep = [keep] if isinstance(keep, str) else keep
    done = decide(Path(model), table, None, Spelling(), keep, outcomes, margins)
    done.frame.attrs["notes"] = done.notes
    return done.frame
