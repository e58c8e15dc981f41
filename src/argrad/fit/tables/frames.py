"""`argrad decide` as a function."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from argrad._runtime.files import PathLike

if TYPE_CHECKING:
    from pandas import DataFrame

    from argrad.fit._fitted import Fitted
    from argrad.fit._regressor import DecisionRegressor


def decide_table(
    model: "PathLike | DecisionRegressor",
    table: "PathLike | DataFrame",
    *,
    keep: Sequence[str] = (),
    outcomes: "PathLike | DataFrame | None" = None,
    margins: bool = False,
) -> "DataFrame":
    """The table that `argrad decide` writes, with that command's notes in `attrs["notes"]`.

    It also gives a model of `argrad fit` its past outcomes and a model file's known numbers.

    Args:
        model: a fitted estimator, or its file.
        table: the new instances, as a DataFrame or a file.
        keep: columns, or patterns, to copy from it.
        outcomes: targets that are not in the table.
        margins: add how far each value must move to change its decision.

    Example:
        >>> import pandas as pd
        >>> X = pd.DataFrame({"sun": np.arange(20) % 2})
        >>> y = pd.DataFrame({"ice": X.sun, "soup": 1 - X.sun})
        >>> model = ag.fit.DecisionRegressor(ag.problems.TopK(2, 1), model="linear", known=True)
        >>> ag.fit.decide_table(model.fit(X, y), X[:2]).decision_ice.tolist()
        [0, 1]
    """
    from argrad._tables.cells import Spelling  # these need pandas
    from argrad.fit.tables.decide import decide

    keep = [keep] if isinstance(keep, str) else keep
    if isinstance(model, str | os.PathLike):
        own: Path | Fitted = Path(model)
    else:
        fitted = model._current()
        own = replace(fitted, facts=fitted.facts | {"metadata": model.metadata_})
    done = decide(own, table, None, Spelling(), keep, outcomes, margins)
    done.frame.attrs["notes"] = done.notes
    return done.frame
