import gzip
import itertools
import re
import subprocess
import sys

import numpy as np
import pytest

import argrad as ag
from argrad.problems.io import mps_text
from argrad.problems.io import read as _read

MPS = """NAME          T
ROWS
 N  obj
 L  c1
 G  c2
COLUMNS
    x         obj       1.0            c1        2.0
    x         c2        3.0
    y         obj       4.0            c1        5.0
RHS
    rhs       c1        6.0            c2        1.0
    rhs       obj       -8.0
BOUNDS
 UP bnd       x         7.0
ENDATA
"""
LP = """Minimize
 obj: x + 4 y + 8
Subject To
 c1: 2 x + 5 y <= 6
 c2: 3 x >= 1
Bounds
 x <= 7
End
"""
INF, INTEGER_X = np.inf, {"integrality": [1, 0]}
TEXTS = {"mps": MPS, "lp": LP}
MODEL = {
    "sense": "min",
    "names": ["x", "y"],
    "costs": [1, 4],
    "offset": 8,
    "row_lower": [-np.inf, 1],
    "row_upper": [6, np.inf],
    "lower": [0, 0],
    "upper": [7, np.inf],
    "integrality": [0, 0],
    "matrix": [[2, 5], [3, 0]],
}


def described(problem):
    own = {key: np.asarray(getattr(problem, key)).tolist() for key in MODEL if key != "matrix"}
    return own | {"matrix": problem.matrix.toarray().tolist()}


@pytest.fixture
def read(tmp_path, capfd):
    def read(name, content, **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return ag.problems.read(tmp_path / name, **options)

    yield read
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("kind", TEXTS)
def test_the_way_a_file_was_saved_does_not_matter(read, kind):
    text, comment = TEXTS[kind], {"mps": b"* caf\xe9\n", "lp": b"\\ caf\xe9\n"}[kind]
    for name, content in [
        (f"a.{kind}", text),
        (f"\u00e9 b.{kind.upper()}.GZ", gzip.compress(text.encode())),
        (f"a.{kind}", "\ufeff" + text.replace("\n", "\r\n")),
        (f"a.{kind}", text.lower().replace(" ", "\t").rstrip()),
        (f"a.{kind}", comment + text.encode()),
        (f"a.{kind}", text.replace("\n", "\r") + "\x1a"),
        (f"a.{kind}", text.replace(" ", "\xa0").replace("-", "\u2212").replace("<=", "\u2264")),
    ]:
        assert described(read(name, content)) == MODEL
    assert read(f"a.{kind}", text, time_limit=3).time_limit == 3


@pytest.mark.parametrize("kind", TEXTS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "latin-1", "utf-16"])
def test_names_keep_their_letters_in_each_encoding(read, kind, encoding):
    text = TEXTS[kind].replace("x", "ship[Köln]").replace("y", "ship[Kåln]")
    found = described(read(f"a.{kind}", text.encode(encoding)))
    assert found == MODEL | {"names": ["ship[Köln]", "ship[Kåln]"]}


def test_the_order_of_mps_sections_does_not_matter(read):
    text = MPS.replace("ENDATA\n", "RANGES\n r c1 4 c2 2\nOBJSENSE\n MAX\n")
    name, *sections = re.split(r"(?m)^(?=[A-Z]{3,}$)", text)
    expected = MODEL | {"sense": "max", "row_lower": [2, 1], "row_upper": [6, 3]}
    for order in list(itertools.permutations(sections))[::7]:
        assert described(read("a.mps", "".join([name, *order, "ENDATA"]))) == expected


def test_the_order_of_lp_sections_does_not_matter(read):
    objective, *sections = re.split("(?=Subject|Bounds|General)", LP.replace("End", "General\n y"))
    for order in itertools.permutations(sections):
        found = described(read("a.lp", "".join([objective, *order, "End"])))
        assert found == MODEL | {"integrality": [0, 1]}


@pytest.mark.parametrize(
    ("kind", "old", "new", "changes"),
    [
        ("mps", "ROWS", "OBJSENSE MAXIMIZE\nROWS", {"sense": "max"}),
        ("mps", "NAME", "OBJSENSE\n max\nNAME", {"sense": "max"}),
        ("mps", "BOUNDS", "OBJSENSE\n MAX\nBOUNDS", {"sense": "max"}),
        ("mps", "NAME", "*SENSE:Maximize\nOBJSENSE MIN\nNAME", {}),
        ("mps", "ROWS", "OBJNAME obj\nROWS", {}),
        ("mps", " L  c1", " N  spare\n L  c1", {}),
        ("mps", "y   ", "name", {"names": ["x", "name"]}),
        ("mps", "x  ", "x 1", {"names": ["x 1", "y"]}),
        ("mps", "ENDATA", "ENDATA\nIMPORTANCES\nx 2", {}),
        ("mps", "rhs", "   ", {}),
        ("mps", "bnd", "   ", {}),
        ("mps", "4.0", "1e25", {"costs": [1, 1e25]}),
        ("mps", "7.0", "1e30", {"upper": [np.inf, np.inf]}),
        ("mps", "3.0", "1e-11", {"matrix": [[2, 5], [1e-11, 0]]}),
        ("mps", "BOUNDS", "RANGES\n c1 2\nBOUNDS", {"row_lower": [4, 1]}),
        ("mps", "ENDATA", " BV bnd y 1\nENDATA", {"upper": [7, 1], "integrality": [0, 1]}),
        ("mps", " N  obj", " N  obj $ in whole euros", {}),
        ("mps", "ROWS\n", "OBJNAME obj\nROWS\n N  spare\n", {}),
        ("mps", "3.0", "3.0 $ c1 9\n  * y c1 9", {}),
        ("mps", "7.0", "7.0 $ at most", {}),
        ("mps", "c2", "$c", {}),
        ("mps", "ENDATA", "SOS\nENDATA", {}),
        ("mps", "    y", " m 'marker' 'intorg'\n y", {"upper": [7, 1], "integrality": [0, 1]}),
        ("mps", "ENDATA", " UI bnd y 10E20\nENDATA", {"integrality": [0, 1]}),
        ("mps", "UP bnd       x         7.0", "UI x 7.5", {"upper": [7.5, INF], **INTEGER_X}),
        ("mps", " UP", " FX bnd x 7\n LO bnd x 7\n UI", {"lower": [7, 0], **INTEGER_X}),
        ("mps", "7.0", "-1\n MI bnd x", {"lower": [-INF, 0], "upper": [-1, INF]}),
        ("lp", "End", "General\n x\nSOS\nSemi-continuous\nLazy Constraints\nEnd", INTEGER_X),
        ("lp", "c2:", "st:", {}),
        ("lp", "Minimize", "MAXIMISE", {"sense": "max"}),
        ("lp", " y", " y[0,a-b]", {"names": ["x", "y[0,a-b]"]}),
        ("lp", "3 x", "x + 2 x", {}),
        ("lp", "End", "Binary\n x\nEnd", {"upper": [1, np.inf], "integrality": [1, 0]}),
    ],
)
def test_a_form_is_read_for_what_it_means(read, kind, old, new, changes):
    assert described(read(f"a.{kind}", TEXTS[kind].replace(old, new))) == MODEL | changes


@pytest.mark.parametrize(
    ("kind", "old", "new", "message"),
    [
        ("mps", "ENDATA", "QUADOBJ\n x y 1\n y x 1\nENDATA", "Line 17.*one triangle"),
        ("mps", "ENDATA", "QMATRIX\n x x 4\n y x 1\nENDATA", "not symmetric"),
        ("mps", "ENDATA", "QUADOBJ\n x z 1\nENDATA", "not in COLUMNS"),
        ("mps", "ENDATA", "SOS\n x 1\nENDATA", "neither S1 or S2"),
        ("mps", "ENDATA", "INDICATORS\n IF c1 x 1\nENDATA", "x must be an integer between"),
        ("mps", "ENDATA", "QCMATRIX c1\n x x 1\nENDATA", "quadratic constraint"),
        ("mps", "ENDATA", "CSECTION k 0 QUAD\n x\n y\nENDATA", "cone"),
        ("mps", "COLUMNS", "LAZYCONS\n L c3\nCOLUMNS", "lazy"),
        ("mps", " N  obj", " N  obj 1 1 0 0", "several objectives"),
        ("mps", " UP", " SC", "semi-continuous variable x"),
        ("mps", "ROWS", "OBJSENSE\n -1\nROWS", "Line 3.*MAX or MIN"),
        ("mps", "ROWS", "OBJSENS\n MAX\nROWS", "OBJSENS'.*no known section"),
        ("mps", "ROWS", "OBJNAME\n other\nROWS", "other.*not a row of type N"),
        ("mps", "COLUMNS", "EXTRA\n L c3\nCOLUMNS", "EXTRA"),
        ("mps", "3.0", "3.o", r"3\.o"),
        ("mps", "7.0", "7,5", "7,5"),
        ("mps", "6.0", "6.o", r"6\.o"),
        ("mps", "2.0", "", "Line 7"),
        ("mps", "3.0", "1e-13", "1e-13"),
        ("mps", "c2        3.0", "c1 3", "duplicate"),
        ("mps", "c2        3.0", "c9 3", "c9.*not in the ROWS"),
        ("mps", "c2        1.0", "c9 3", "c9"),
        ("mps", "RHS", " x c1 8\nRHS", "same name"),
        ("mps", "rhs       obj", "other obj", "second set of RHS"),
        ("mps", "BOUNDS", "RHS\n rhs c1 3\nBOUNDS", "repeats a section"),
        ("mps", "bnd       x", "bnd z", "bnd z"),
        ("mps", "7.0", "-1", "state its lower bound"),
        ("mps", "ENDATA\n", "ENDATA\n" + MPS, "Line 16"),
        ("mps", "NAME", "*SENSE:Maximize\nNAME", "PuLP 4 negates.*OBJSENSE MAX"),
        ("mps", "ENDATA", " UP bnd x 8\nENDATA", "Line 15.*contradicts the bound of 7"),
        ("mps", "ENDATA", " BV bnd Y\nENDATA", "Line 15.*not in COLUMNS"),
        ("mps", "7.0", "nan", "no number"),
        ("lp", "End", "Binary\n x, y\nEnd", "'x,' is read as one name.*no commas"),
        ("lp", "End", "Binary\n x,y\nEnd", "'x,y' has a bound or a type"),
        ("lp", "End", "Binary\n x Y\nEnd", "'Y' has a bound or a type"),
        ("lp", "End", "General\n x\nFree\n y\nEnd", "'Free' has a bound or a type"),
        ("lp", " x <= 7", " xx <= 7", r"'xx' has a bound.*add \+ 0 xx"),
        ("lp", "4 y + 8", "4 y,", "'y,' is read as one name"),
        ("lp", "3 x", "3 (x + y)", "no brackets"),
        ("lp", "3 x", "x/2", "'x/2' is read as one name"),
        ("lp", "Bounds", "Bounds:", "drop the colon"),
        ("lp", "End", " st <= 1\nEnd", "'st' starts a second section"),
        ("lp", "End", "Semi-integers\n x > 2\nEnd", "semi-integer variable x"),
        ("lp", "End", "SOS\n s: S1:: x:1 y\nEnd\nEnd", "'y' is astray"),
        ("lp", "+ 4 y", "\\* note *\\ + 4 y", "follows a comment"),
        ("lp", "+ 8", "+ [ x * y ] / 2", "not convex"),
        ("lp", "3 x", "3 x + 2", "(?s)constant on the left.*line 5"),
        ("lp", "4 y", "4,5y", ",5y"),
        ("lp", "+ 8", "+ z;", "z;"),
        ("lp", "4 y", "inf y", "inf"),
        ("lp", "End", "General\n x\nBinarys\n y\nEnd", "Binarys"),
        ("lp", "Bounds", " gen + y <= 4\nBounds", "gen|expected"),
        ("lp", "Bounds", "User Cuts\n y <= 1\nBounds", "user cuts"),
    ],
    ids=lambda value: value[:20],
)
def test_what_would_be_lost_or_guessed_is_refused(read, kind, old, new, message):
    with pytest.raises(ag.InputError, match=message):
        read(f"a.{kind}", TEXTS[kind].replace(old, new))


@pytest.mark.parametrize(("version", "sign", "power"), [(3, "", "+00"), (4, "-", "0")])
def test_pulp_maximizes_whether_or_not_it_negates(read, version, sign, power):
    text = MPS.replace("    rhs       obj       -8.0\n", "").replace("obj       ", f"obj {sign}")
    text = "*SENSE:Maximize\n" + text.replace(".0", f".000000000000e{power}")
    assert described(read(f"{version}.mps", text)) == MODEL | {"sense": "max", "offset": 0}


def test_glpk_states_no_sense_in_mps_and_has_its_own_places_for_the_constant(read):
    text = "* Problem:    t\n* Class:      LP\n* Rows:       2\n" + MPS.replace("-8.0", "8.0")
    with pytest.raises(ag.InputError, match=r"GLPK.*OBJSENSE MAX or OBJSENSE MIN"):
        read("a.mps", text)
    assert described(read("a.mps", text.replace("ROWS", "OBJSENSE MIN\nROWS"))) == MODEL
    text = "\\* Problem: t *\\\n" + LP.replace(" + 8", "\n\\* constant term = 8 *\\")
    assert described(read("a.lp", text)) == MODEL


def test_or_tools_omits_an_open_lower_bound_and_bounds_variables_that_it_omits(read):
    mark = " Generated by MPModelProtoExporter\n"
    text = "\\" + mark + LP.replace("End", " 1 <= y\nEnd")
    assert described(read("a.lp", text)) == MODEL | {"lower": [-INF, 1]}
    text = "*" + mark + MPS.replace("ENDATA", " FR bnd z\n\nENDATA")
    assert described(read("a.mps", text)) == MODEL


def test_a_long_name_with_a_space_is_found_by_its_column(read):
    text = "ROWS\n N  obj\nCOLUMNS\n    to New York  obj   2\nBOUNDS\n MI bnd  to New York\nENDATA"
    problem = read("a.mps", text)
    assert (problem.names, problem.costs, problem.lower) == (("to New York",), 2, -INF)


def test_an_unused_variable_is_kept_where_it_cannot_be_a_misspelt_one(read):
    text, tool = LP.replace("End", "Binary\n z\nEnd"), "\\Problem name: t\n"
    assert read("a.lp", tool + text).names == ("x", "y", "z")
    assert read("a.lp", text.replace("+ 8", "+ 0 z")).names == ("x", "y", "z")
    assert read("a.lp", "min\n x0 + x1\nbounds\n x0 <= 1\n x1 <= 1\n x2 <= 1\nend").shape == (3,)
    with pytest.raises(ag.InputError, match="'Y' has a bound or a type"):
        read("a.lp", tool + text.replace(" z", " Y"))


def test_a_tool_s_name_that_starts_with_a_digit_is_not_taken_for_a_product(read):
    with pytest.raises(ag.InputError, match="'_b' is read as a variable, but may be a part"):
        read("a.lp", "\\* plan *\\\n" + LP.replace("+ 8", "+ 2_b"))


@pytest.mark.parametrize("kind", TEXTS)
def test_a_file_cut_anywhere_is_refused(read, kind):
    text, packed = TEXTS[kind], gzip.compress(TEXTS[kind].encode())
    cuts = [(kind, text[:n]) for n in range(0, len(text) - 1, 3)]
    for suffix, content in [*cuts, (f"{kind}.gz", packed[:-9]), (kind, packed), (kind, "a,b\n1,2")]:
        with pytest.raises(ag.InputError, match=f"Cannot read .*a.{kind}"):
            read(f"a.{suffix}", content)


def test_paths_names_and_sizes_are_checked(read, tmp_path, monkeypatch):
    with pytest.raises(ag.InputError, match="No such file"):
        ag.problems.read(tmp_path / "missing.lp")
    with pytest.raises(ag.InputError, match="must end in"):
        read("a.txt", LP)
    with pytest.raises(ag.InputError, match=r"UTF-16.*Save it as UTF-8"):
        read("a.lp", LP.encode("utf-16-le"))
    monkeypatch.setattr(_read, "MOST_BYTES", 1000)
    with pytest.raises(ag.InputError, match="limit of 1,000"):
        read("a.lp.gz", gzip.compress(LP.encode() + b" " * 1000))


def test_reading_leaves_the_caller_free_to_choose_the_threads_of_highs(tmp_path):
    (tmp_path / "a.lp").write_text(LP)
    code = """import argrad, highspy
argrad.problems.read("a.lp")
own = highspy.Highs()
own.setOptionValue("threads", 7)
own.readModel("a.lp")
assert own.run() == highspy.HighsStatus.kOk"""
    code = code.replace('"a.lp"', repr(str(tmp_path / "a.lp")))
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, timeout=60)


def test_runs_of_lines_are_read_as_each_line_would_be(monkeypatch):
    """Whatever is wrong with one line of a run, the text and the message stay the same."""

    def outcome(text):
        try:
            return mps_text.MPSText(text).content
        except ag.InputError as error:
            return str(error)

    rng, texts = np.random.default_rng(0), []
    words = ["", "x", "z", "c1", "c9", "name", "$", "*", "$ c1", "1 2", "ENDATA"]
    for _ in range(400):
        lines = MPS.split("\n")
        own = lines[place := rng.choice([6, 7, 8])].split()
        own[rng.integers(len(own))] = rng.choice(words)
        lines[place] = " " + "  ".join(own)
        texts.append("\n".join(lines))
    together = list(map(outcome, texts))
    assert 50 < sum(x.startswith("NAME") for x in together) < 350
    monkeypatch.setattr(mps_text.MPSText, "usual", lambda *_: [])
    assert together == list(map(outcome, texts))
