"""Estimators of the gradient of E[f(D)] over ten categories, against the exact gradient."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from argrad import sample
from argrad._bridge import Array
from argrad._console import Report

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CATEGORIES, ESTIMATES = 10, 2000
_TAUS = (0.1, 0.5, 1.0)
_Function = Callable[[Array], Array]
_Estimator = Callable[..., tuple[Array, Array]]
Results = dict[str, dict[tuple[str, float | None], sample.Measurement]]


def functions(rng: np.random.Generator) -> dict[str, tuple[_Function, _Function]]:
    """Each f, and its gradient."""
    values, target = rng.standard_normal(CATEGORIES), rng.dirichlet(np.ones(CATEGORIES))
    distances = abs(np.subtract.outer(*[np.arange(CATEGORIES)] * 2))
    metric = np.exp(-2.0 * distances)  # as in the example of Paulus et al. 2021
    inner, outer = rng.standard_normal((CATEGORIES, 16)), rng.standard_normal(16) / 4
    return {
        "linear": (lambda y: y @ values, lambda y: np.broadcast_to(values, y.shape)),
        "quadratic": (
            lambda y: ((y - target) @ metric * (y - target)).sum(-1),
            lambda y: 2 * (y - target) @ metric,
        ),
        "network": (
            lambda y: np.tanh(y @ inner) @ outer,
            lambda y: (outer / np.cosh(y @ inner) ** 2) @ inner.T,
        ),
    }


def _estimators(slope: _Function) -> dict[tuple[str, float | None], _Estimator]:
    def through(
        vjp: Callable[..., tuple[Array, _Function]], f: _Function, logits: Array, **options: object
    ) -> tuple[Array, Array]:
        y, pullback = vjp(logits, **options)
        return f(y), pullback(slope(y))

    reinforce = sample.reinforce.value_and_grad
    found: dict[tuple[str, float | None], _Estimator] = {
        ("REINFORCE", None): reinforce,
        ("leave-one-out x4", None): partial(reinforce, samples=4, baseline="leave-one-out"),
    }
    for name, estimator in [
        ("soft", partial(through, sample.gumbel_softmax.vjp)),
        ("straight-through", partial(through, sample.gumbel_softmax.vjp, hard=True)),
        ("Gumbel-Rao", partial(through, sample.gumbel_rao.vjp)),
    ]:
        found |= {(name, tau): partial(estimator, tau=tau) for tau in _TAUS}
    return found | {("ReinMax", 1.0): partial(through, sample.reinmax.vjp)}


def measure(seed: int) -> Results:
    rng = np.random.default_rng(seed)
    logits = rng.standard_normal(CATEGORIES)
    return {
        name: {
            key: sample.bias_and_spread(estimator, f, logits, ESTIMATES, rng)
            for key, estimator in _estimators(slope).items()
        }
        for name, (f, slope) in functions(rng).items()
    }


def run(seed: int) -> Report:
    results = measure(seed)
    rows = [
        (f, *key, one.bias, one.noise, one.spread, one.mse, not one.within_noise)
        for f, own in results.items()
        for key, one in own.items()
    ]
    reading = [
        "Bias is the norm of the mean's error, and spread that of the standard deviations. Noise "
        "is the bias that sampling error alone shows; 'biased' is a test at the 1% level."
    ]
    for f, own in results.items():
        (name, tau), best = min(own.items(), key=lambda item: item[1].mse)
        shares = [own["Gumbel-Rao", t].mse / own["straight-through", t].mse for t in _TAUS]
        reading.append(
            f"{f.capitalize()} f: the exact gradient has norm {best.exact_norm:.3f}. The least "
            f"error is that of {name}{f' at tau {tau:g}' if tau else ''}. By tau, Gumbel-Rao has "
            f"{', '.join(f'{share:.0%}' for share in shares)} of straight-through's."
        )
    setting = (
        f"The gradient of E[f] in {CATEGORIES} random logits, from {ESTIMATES} estimates. Each "
        "calls f on one draw, but leave-one-out on four. The network has 16 tanh units."
    )
    numbers = dict.fromkeys(["bias", "noise", "spread", "MSE"], ".3f")
    columns = {"f": "", "estimator": "", "tau": "g", **numbers, "biased": ""}
    return Report(setting, columns, rows, "\n".join(reading), partial(_draw, results))


def _draw(results: Results, figure: "Figure") -> None:
    panels = figure.subplots(1, len(results), sharex=True, sharey=True)
    for panel, (f, own) in zip(panels, results.items(), strict=True):
        labels = [f"{name}, tau {tau:g}" if tau else name for name, tau in own]
        errors = np.array([one.mse / one.exact_norm**2 for one in own.values()])
        biases = np.array([(one.bias / one.exact_norm) ** 2 for one in own.values()])
        is_biased = np.array([not one.within_noise for one in own.values()])
        panel.barh(labels, errors, color="#9ecae1", label="mean squared error")
        places = np.flatnonzero(is_biased)
        panel.plot(biases[places], places, "o", color="#b2182b", label="squared bias, if detected")
        panel.set(title=f"{f} f", xscale="log")
        panel.grid(axis="x", alpha=0.3)
    figure.supxlabel("error, over the squared norm of the exact gradient", size="medium")
    panels[0].invert_yaxis()
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=2)
