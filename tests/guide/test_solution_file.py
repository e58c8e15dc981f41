import json

import pytest
from typer.testing import CliRunner

import argrad as ag
from argrad.cli import app

pytest.importorskip("pyscipopt")
MODEL = """Maximize
 3 Stühle + 5 tables - idle
Subject To
 2 Stühle + 3 tables <= 11
General
 Stühle tables
End
"""
BEST = {"Stühle": 1, "tables": 3, "idle": 0}


@pytest.fixture
def solve(tmp_path):
    def solve(name):
        (model := tmp_path / "model.lp").write_text(MODEL, encoding="utf-8")
        arguments = ["guide", "solve", str(model), "-o", str(tmp_path / name)]
        assert CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code == 0
        return tmp_path / name

    return solve


@pytest.mark.parametrize(
    ("suffix", "reader"),
    [("XLSX", "excel"), ("csv", "csv"), ("tsv", "table"), ("parquet", "parquet")],
)
def test_a_table_is_in_the_format_of_its_name(solve, suffix, reader):
    frame = getattr(pytest.importorskip("pandas"), f"read_{reader}")(solve(f"plan.{suffix}"))
    assert dict(zip(frame["variable"], frame["value"], strict=True)) == BEST


def test_json_has_the_status_and_every_variable(solve):
    expected = {"status": "optimal", "objective": 18, "solution": BEST}
    assert json.loads(solve("plan.json").read_text()) == expected


@pytest.mark.parametrize("name", ["plan.xls", "plan.ods", "plan.sol.gz", "plan.mps", "plan.xlsm"])
def test_a_format_that_cannot_be_written_is_refused_before_the_solve(solve, name, monkeypatch):
    monkeypatch.setattr(ag.guide, "solve", None)
    with pytest.raises(ag.InputError, match=r"End the name in \.sol"):
        solve(name)


def test_a_policy_is_not_stored_under_the_name_of_another_format(tmp_path):
    (tmp_path / "a.lp").touch()
    result = CliRunner().invoke(
        app, ["guide", "learn", str(tmp_path), "-o", str(tmp_path / "a.json")]
    )
    assert "End the name in .policy" in str(result.exception)


def test_variables_of_one_name_each_keep_their_value():
    problem = ag.problems.MILP(None, ([1, 2], 5), costs=[1, 1], names=["a", "a"])
    assert ag.guide.solve(problem).solution == {"x0": 1, "x1": 2}
