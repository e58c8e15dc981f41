"""`--report FILE.html`, read back by an HTML parser."""

import base64
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from commands import QUICK, run

import argrad as ag

pytestmark = pytest.mark.slow

NAMES = ["<b>x</b>", "$\\no_such$ & 'q\"", "東京 שלום", "--></td><script>", "&lt;]]>"]
FEATURE = "<img src=x> $a$"
PAST = f"past.csv --instance day --item job --target profit {QUICK}"
TOP = f"{PAST} --problem top-k --k 2"
TAGS = "html head meta title style body header h1 h2 div p section picture source img table thead "
TAGS += "tbody tr th td footer"


def jobs(days=30):
    table = pd.MultiIndex.from_product([range(days), NAMES], names=["day", "job"]).to_frame(False)
    size, luck = np.random.default_rng(0).random((2, len(table)))
    return table.assign(**{FEATURE: size}, profit=10 * size + 3 * luck)


def opened(name):
    """A page with only its own elements and no address of a file; and its figures' texts."""
    page, texts = BeautifulSoup(Path(name).read_bytes(), "html.parser"), []
    assert {tag.name for tag in page.find_all()} <= set(TAGS.split())
    assert "url(" not in page.style.text
    for tag in page.select("img, source"):
        kind, content = (tag.get("src") or tag["srcset"]).split(",")
        assert kind == "data:image/svg+xml;base64"
        texts += ElementTree.fromstring(base64.b64decode(content)).itertext()
    return page, texts


def last_table(page):
    headings, *rows = ([x.text for x in row] for row in page.select("table")[-1].select("tr"))
    return pd.DataFrame(rows, columns=headings)


@pytest.mark.filterwarnings("error:Glyph")
def test_the_pages_hold_the_verdict_the_figures_and_the_plan_with_names_as_they_are():
    jobs(80).to_csv("past.csv", index=False)
    said = run(f"fit {TOP} -o m --report fit.html")
    page, texts = opened("fit.html")
    lead = [own.text for own in page.select("header p")]
    assert all(line in said for line in lead)
    assert lead[-1].startswith("Better than mean costs")
    assert FEATURE in [cell.text for cell in page.select("td")]
    assert "Held-out regret" in texts

    new = jobs()[:5].drop(columns="profit").assign(note=["a\x00b", "x" * 9999, "007", "", "\uffff"])
    new.to_parquet("<i>.parquet")
    run("decide m <i>.parquet -o plan.parquet --keep note --report plan.html")
    page, texts = opened("plan.html")
    shown, plan = last_table(page), pd.read_parquet("plan.parquet")
    assert page.h1.text == "The plan for <i>.parquet"
    assert lead[-1] in page.header.text
    assert shown.job.tolist() == NAMES
    assert set(NAMES) <= set(texts)
    assert shown.note.tolist()[:4] == [r"a\x00b", "x" * 300 + "…", "007", ""]
    assert shown.decision.astype(int).tolist() == plan.decision.tolist()
    np.testing.assert_allclose(shown.predicted.astype(float), plan.predicted, atol=1e-4)

    jobs(201).to_csv("many.csv", index=False)
    run("decide m many.csv -o plan.csv --report plan.html")
    page, texts = opened("plan.html")
    assert (len(last_table(page)), len(pd.read_csv("plan.csv"))) == (1000, 1005)
    assert "Only the first 1,000 of 1,005 rows" in page.text
    assert {"predicted", "actual"} <= set(texts)


def test_the_page_of_a_model_with_no_report_says_so():
    jobs().to_csv("past.csv", index=False)
    run(f"fit {TOP} -o m --test-fraction 0")
    assert "argrad verdict" not in ag.fit.load("m").metadata_
    run("decide m past.csv -o plan.csv --report plan.html")
    assert "The model has no verdict." in opened("plan.html")[0].header.text


def test_a_backtest_names_its_origins_as_the_table_does():
    jobs().assign(day=lambda t: "$\\x<$ " + t.day.astype(str)).to_csv("past.csv", index=False)
    run(f"backtest {TOP} --origins 2 --report past.html --figure past.png")
    page, texts = opened("past.html")
    assert {"$\\x<$ 15", "$\\x<$ 22", "over mean costs"} <= set(texts)
    assert [row.td.text for row in page.tbody] == ["$\\x<$ 15", "$\\x<$ 22"]
    assert Path("past.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("command", [f"fit {TOP} -o m", f"backtest {TOP}", "decide m t -o p.csv"])
@pytest.mark.parametrize(
    ("path", "message"),
    [("no/a.html", "folder is missing"), ("a.pdf", "must end in .html"), (".", "is a folder")],
)
def test_a_bad_path_is_refused_before_any_file_is_read(command, path, message):
    with pytest.raises(ag.InputError, match=message):
        run(f"{command} --report {path}")


def test_a_page_replaces_no_other_output():
    with pytest.raises(ag.InputError, match="would overwrite"):
        run("decide a.html t -o p.csv --report a.html")
