"""A report's first lines: the gain in the target's own units, in words to be read aloud."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from argrad._console import Interval, Report, in_words
from argrad.fit.explain.importance import Importance

MADE = "what was chosen"
_PLAIN = {  # for the others, their names
    "mean costs": "by planning on past averages",
    "sample average": "by planning on past outcomes alone",
    "least squares": "by planning on a linear forecast",
    "blind trees": "by planning on a forecast by trees",
    "point forecast": "by planning on a point forecast",
    "residual scenarios": "by planning on a forecast and its past errors",
    MADE: "with what was really chosen",
}


class Terms(NamedTuple):
    """The user's words. `sign` turns the problem's objective into the user's."""

    target: str = ""
    instance: str = "instance"
    sign: int = 1
    features: Mapping[str, str] = {}  # for columns that the user did not make

    @classmethod
    def of(cls, targets: Sequence[str], instance: Sequence[str]) -> "Terms":
        """From the names of columns. Several name nothing."""
        target = targets[0].strip("*_- ") if len(targets) == 1 else ""
        return cls(target, instance[0] if len(instance) == 1 else "instance")


class Gain(NamedTuple):
    """How much better the model's plans did, in the target's units. None if that is not measurable.

    Attributes:
        over: a baseline, or "what was chosen".
        value, low, high: the gain for each instance, and its 95% interval.
        total: the gain over all of the `instances`.
        share: `value` over the size of the other's objective.
        p_value, verdict: as in the report's table.
    """

    over: str
    value: float | None
    low: float | None
    high: float | None
    total: float | None
    share: float | None
    p_value: float | None
    verdict: str
    instances: int


def spoken(number: float, digits: int = 3) -> str:
    """With no exponent, and no whole unit rounded away."""
    return format(number + 0.0, style([number], digits))


def style(numbers: Any, digits: int = 4) -> str:
    """A format for a column: no exponent, and so many digits of the largest number."""
    own = abs(np.array(numbers, float))
    if not ((own := own[np.isfinite(own)]) % 1).any():
        return ",.0f"
    return f",.{max(digits - 1 - math.floor(math.log10(own.max())), 0)}f"


def on_gains(gains: Sequence[Gain], featureless: str, is_cost: bool, unit: str) -> list[str]:
    """Against the plan with no features, the best of the usual forecasts, and what was chosen."""
    usual = [own for own in gains if own.over not in (featureless, MADE) and own.value is not None]
    hardest = min(usual, key=lambda own: own.value or 0).over if usual else None
    lines = []
    for over in (MADE, featureless, hardest):
        for gain in (own for own in gains if own.over == over):
            other = _PLAIN.get(gain.over, f"with {gain.over}")
            if gain.value is None:
                lines.append(f"Too few outcomes are known to say how one does {other}.")
                continue
            if not gain.value:
                lines.append(f"That is as much as {other}.")
                continue
            share = f" ({abs(gain.share):.1%})" if gain.share and abs(gain.share) < 10 else ""
            words = f"{spoken(abs(gain.value))} {'more' if (gain.value > 0) != is_cost else 'less'}"
            words = f"That is {words} per {unit}{share} than {other}"
            if gain.total is not None:
                count = f"the {gain.instances:,} for which that is known"
                is_part = gain.instances < gains[0].instances
                words += f": {spoken(abs(gain.total))} {f'over {count}' if is_part else 'in all'}"
            lines.append(words + ", which may be chance" * (gain.verdict == "no evidence") + ".")
    return lines


def on_features(features: Sequence[Importance], may_be_chance: bool) -> list[str]:
    """Up to three that stand out from the noise, and from a tenth of the first.

    Shuffling also harms a model that has fitted noise, which only the gain can tell.
    """
    if not features:
        return []
    sizes = np.array([own.changed if own.loss is None else own.loss for own in features])
    is_clear = (sizes > 2 * np.array([own.error or 0 for own in features])) & (
        sizes > sizes[0] / 10
    )
    names = [features[place].feature for place in np.flatnonzero(is_clear)[:3]]
    if not names:
        return ["No feature clearly improves the decisions."]
    words = f"What matters most to the decisions {'are' if names[1:] else 'is'} {in_words(names)}"
    return [words + ", but there is no evidence that the features help" * may_be_chance + "."]


def tables(gains: Sequence[Gain], features: Sequence[Importance], unit: str) -> dict[str, Report]:
    found = {}
    if rows := [own for own in gains if own.value is not None]:
        columns = {"gain over": "", f"per {unit} [95% interval]": style([x.value for x in rows])}
        lines = [(x.over, Interval(*x[1:4]), x.total, x.share, x.verdict) for x in rows]  # type: ignore[arg-type]
        columns |= {"in all": style([x.total for x in rows]), "share": "+.1%", "this model is": ""}
        found["The gain"] = Report("", columns, [*lines], "")
    if shown := [own for own in features if own.changed][:10]:
        columns = {"if this is shuffled": "", "decisions that change": ".1%"}
        cells = [(own.feature, own.changed, own.loss, own.error) for own in shown]
        if any(own.loss is not None for own in shown):
            headings = f"lost per {unit}", "standard error"
            columns |= dict.fromkeys(headings, style([own.loss for own in shown], 3))
        found["The features"] = Report("", columns, [own[: len(columns)] for own in cells], "")
    return found
