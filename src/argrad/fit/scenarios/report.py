"""What the decisions came to, beside those of the baselines, in the objective's own units."""

from dataclasses import replace

import numpy as np

from argrad._console import in_words
from argrad._runtime.answers import Floats
from argrad.fit import _report
from argrad.fit._model import CHOSEN
from argrad.fit._scores import Scores
from argrad.fit._splits import Dependence
from argrad.fit.scenarios.model import SAMPLE, ScenarioModel
from argrad.fit.scenarios.outcomes import Outcomes


def scored(
    models: dict[str, ScenarioModel], rows: Outcomes, dependence: Dependence, notes: list[str]
) -> Scores:
    """`models` has CHOSEN first."""
    notes, known = notes.copy(), np.flatnonzero(rows.is_scored)
    if len(known) < len(rows):
        notes.append(f"Left out: {len(rows) - len(known):,} whose outcome is not known.")
        rows, dependence = rows[known], dependence[known]
    distinct = _report.distinct(dependence, notes)
    rows, dependence = rows[distinct], dependence[distinct]
    if blanks := np.count_nonzero(np.isnan(rows.solutions)):
        notes.append(f"A demand that is blank, as {blanks:,} are, adds nothing to the cost.")

    def placebo() -> Floats:
        places = _report.swapped(rows, dependence)
        return rows.measured(replace(rows, x=rows.x[places]).results(models[CHOSEN]))

    results = {name: rows.results(model) for name, model in models.items()}
    losses = {name: rows.measured(own) for name, own in results.items()}
    if rows.plan.cvar:
        means = [f"{rows.unit * own.mean():.5g}" for own in results.values()]
        notes.append(f"Over all of them, the means are {in_words(means)}.")
    sign, cvar = int(rows.unit), rows.plan.cvar
    scores = Scores("objective", sign, losses, SAMPLE, placebo, dependence, notes, cvar=cvar)
    made = None if rows.made is None else sign * rows.measured(sign * rows.made)
    return replace(scores, made=made, has_blanks=bool(blanks))
