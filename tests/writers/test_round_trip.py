"""A share of `python -m tests.writers`, with the libraries and versions that are installed."""

import pytest
from writers import libraries
from writers.models import difference, random_model
from writers.verdicts import verdict

from argrad.problems import from_model

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning"),
]
MODULES = {
    "pulp": "pulp",
    "pyomo": "pyomo",
    "gurobi": "gurobipy",
    "scip": "pyscipopt",
    "highs": "highspy",
}


@pytest.mark.parametrize("library", MODULES)
def test_each_file_is_its_model_or_is_refused_for_a_reason(library, tmp_path):
    pytest.importorskip(MODULES[library])
    libraries.write_all(library, tmp_path, range(48))
    found = {path.name: verdict(library, path) for path in tmp_path.iterdir()}
    assert {name: why for name, (word, why) in found.items() if word == "wrong"} == {}
    assert sum(word == "read" for word, _ in found.values()) > 70


@pytest.mark.parametrize("library", MODULES)
def test_from_model_gives_the_model_that_was_built(library):
    pytest.importorskip(MODULES[library])
    for model in map(random_model, range(48)):
        if model.plain and not model.has_semi:
            built, _ = getattr(libraries, f"in_{library}")(model)
            assert difference(model, from_model(built)) == ""
