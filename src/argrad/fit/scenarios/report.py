"""What the decisions came to, beside those of the baselines, in the objective's own units."""

from dataclasses import replace
from functools import partial

import numpy as np

from argrad._console import in_words
from argrad._runtime.answers import Floats, Integers
from argrad.fit import _report
from argrad.fit._model import CHOSEN
from argrad.fit._splits import Dependence
from argrad.fit.scenarios.model import SAMPLE, ScenarioModel
from argrad.fit.scenarios.outcomes import Outcomes


def compare(
    models: dict[str, ScenarioModel],
    rows: Outcomes,
    dependence: Dependence,
    summary: str,
    notes: list[str],
) -> _report.Comparison:
    """`models` has CHOSEN first."""
    notes, scored = notes.copy(), np.flatnonzero(rows.is_scored)
    if len(scored) < len(rows):
        notes.append(f"Left out: {len(rows) - len(scored):,} whose outcome is not known.")
        rows, dependence = rows[scored], dependence[scored]
    distinct = _report.distinct(dependence, notes)
    rows, dependence = rows[distinct], dependence[distinct]
    if blanks := np.count_nonzero(np.isnan(rows.solutions)):
        notes.append(f"A demand that is blank, as {blanks:,} are, adds nothing to the cost.")

    def placebo(places: Integers) -> Floats:
        return rows.measured(replace(rows, x=rows.x[places]).results(models[CHOSEN]))

    results = {name: rows.results(model) for name, model in models.items()}
    losses = {name: rows.measured(own) for name, own in results.items()}
    if rows.plan.cvar:
        means = [f"{rows.unit * own.mean():.5g}" for own in results.values()]
        notes.append(f"Over all of them, the means are {in_words(means)}.")
    table = _report.tested(losses, SAMPLE, placebo, rows, dependence, (rows.unit, rows.unit), notes)
    measure, level = "cost" if rows.unit > 0 else "value", rows.plan.cvar
    among = f"the worst {100 * (1 - level):.4g}% of " if level else ""
    notes.insert(0, "The change is that of this model against each other.")
    return _report.Comparison(
        f"This model: {summary}.\nThe {measure} is what a decision came to after its recourse, as "
        f"the mean over {among}{len(rows)} held-out instances. " + " ".join(notes),
        {"model": "", measure: ".5g", "change [95% interval]": "+.4g"}
        | {"Holm p": ".2g", "this model is": ""},
        list(table),
        _report.verdict(table),
        partial(_report.draw, measure, "for each instance", "for each instance", table, 1),
    )
