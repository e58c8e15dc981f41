"""The settings of SCIP that are tuned. None touches a tolerance, a gap or a limit.

A policy stores the names of its choices and never SCIP's own, so no file can ask for another.
Stored policies count on these names: add to them, but change none.
"""

from collections.abc import Mapping

from pyscipopt import SCIP_PARAMSETTING, Model

from argrad.guide.plugins.part import Guard, Part

Choices = dict[str, str]  # a parameter that is left out keeps SCIP's default

_FAST, _OFF = SCIP_PARAMSETTING.FAST, SCIP_PARAMSETTING.OFF
_AT_ROOT = {"separating/maxrounds": 0}
_CLIQUE = {"separating/clique/freq": 0, "separating/maxroundsroot": 30}
_ROUNDING = {f"heuristics/{x}/freq": 1 for x in ("simplerounding", "rounding", "oneopt")}
_LINEAR = ("linear", "logicor", "setppc", "knapsack", "varbound")


def _branch_by(rule: str) -> dict[str, object]:
    return {f"branching/{rule}/priority": 20_000}


def _reliability(**parameters: float) -> dict[str, object]:
    return {f"branching/relpscost/{name}": value for name, value in parameters.items()}


def _make_pairs_lazy(model: Model) -> None:
    """Rows of two variables, such as x <= y, become lazy constraints."""
    for row in model.getConss(transformed=False):
        may_be_lazy = row.isLinear() and row.isSeparated() and row.isEnforced()
        if may_be_lazy and model.getConsNVars(row) == 2 and model.getLhs(row) < model.getRhs(row):
            model.setInitial(row, False)


_LAZY = {
    "call": _make_pairs_lazy,
    **{f"constraints/{x}/sepafreq": 1 for x in ("varbound", "setppc", "logicor")},
    **{"separating/maxrounds": -1, "separating/maxroundsroot": -1},
    **{"separating/maxcuts": 1000, "separating/maxstallrounds": 5},
}

# A name without a slash is a call: of the function given, or else of that method of the model.
PARAMETERS: dict[str, dict[str, Mapping[str, object]]] = {
    "cuts": {
        "off": {"setSeparating": _OFF},
        "few": {"setSeparating": _FAST, "separating/maxroundsroot": 2, **_AT_ROOT},
        "clique": {"setSeparating": _OFF, **_CLIQUE},
        "combinatorial": {"setSeparating": _OFF, "separating/zerohalf/freq": 0, **_CLIQUE},
        "root": _AT_ROOT,
    },
    "heuristics": {
        "rounding": {"setHeuristics": _OFF, **_ROUNDING},
        "diving": {"setHeuristics": _OFF, **_ROUNDING, "heuristics/fracdiving/freq": 0},
        "fast": {"setHeuristics": _FAST},
        "off": {"setHeuristics": _OFF},
    },
    "branching": {
        "brief": _reliability(maxreliable=1, initcand=4, inititer=15, maxproprounds=0),
        "short": _reliability(maxreliable=1, initcand=20, maxlookahead=4, maxproprounds=0),
        "pseudocost": _branch_by("pscost"),
        "most-fractional": _branch_by("mostinf"),
        "inference": _branch_by("inference"),
    },
    "conflicts": {"off": {"conflict/enable": False}},
    "presolve": {"fast": {"setPresolve": _FAST}, "off": {"setPresolve": _OFF}},
    "symmetry": {"off": {"misc/usesymmetry": 0}},
    "statistics": {"off": {"timing/statistictiming": False, "misc/calcintegral": False}},
    "restarts": {
        "off": {"presolving/maxrestarts": 0},
        "root": {"presolving/maxrestarts": 10},  # fast presolving would turn them off
        "eager": {"presolving/maxrestarts": 10, "presolving/subrestartfac": 0.4},
    },
    "propagation": {
        "one round": {"propagating/maxrounds": 1, "propagating/pseudoobj/freq": -1},
        "reduced costs": {
            **{f"constraints/{x}/propfreq": 0 for x in _LINEAR},
            **{f"propagating/{x}/freq": -1 for x in ("pseudoobj", "vbounds")},
        },
    },
    "pairs": {"deferred": _LAZY},
    "pricing": {"steepest": {"lp/pricing": "q"}, "devex": {"lp/pricing": "d"}},
    "scaling": {"off": {"lp/scaling": 0}},
    "basis": {"columns": {"lp/rowrepswitch": -1.0}, "rows": {"lp/rowrepswitch": 0.0}},
    "child": {
        "up": {"nodeselection/childsel": "u"},
        "nearest": {"nodeselection/childsel": "l"},
        "down": {"nodeselection/childsel": "d"},
    },
    "nodes": {
        "best bound": {"nodeselection/bfs/stdpriority": 300_000},
        "depth first": {"nodeselection/restartdfs/stdpriority": 300_000},
    },
}
# Where the search starts. SCIP's defaults are made for hard instances of any kind.
LEAN: Choices = {"heuristics": "rounding", "branching": "brief", "presolve": "fast"}
LEAN |= dict.fromkeys(("cuts", "conflicts", "symmetry", "statistics"), "off")


def part_of(choices: Choices) -> Part:
    own = {parameter: choices[parameter] for parameter in PARAMETERS if parameter in choices}
    return Part(", ".join(map(" ".join, own.items())) or "SCIP's defaults", own, {})


def check(part: Part) -> None:
    for parameter, choice in part.options.items():
        PARAMETERS[parameter][choice]


def attach(part: Part, model: Model, _guard: Guard) -> None:
    for parameter, choices in PARAMETERS.items():  # in this order: a method resets others
        for name, value in choices.get(part.options.get(parameter, ""), {}).items():
            if "/" in name:
                model.setParam(name, value)
            elif callable(value):
                value(model)
            else:
                getattr(model, name)(value)
