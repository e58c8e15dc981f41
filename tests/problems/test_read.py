import gzip
import subprocess
import sys

import numpy as np
import pytest

import argrad as ag
from argrad.problems import _model_text, _read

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
    ]:
        assert described(read(name, content)) == MODEL
    assert read(f"a.{kind}", text, time_limit=3).time_limit == 3


@pytest.mark.parametrize(
    ("kind", "old", "new", "changes"),
    [
        ("mps", "ROWS", "OBJSENSE MAXIMIZE\nROWS", {"sense": "max"}),
        ("mps", "NAME", "OBJSENSE\n max\nNAME", {"sense": "max"}),
        ("mps", "BOUNDS", "OBJSENSE\n MAX\nBOUNDS", {"sense": "max"}),
        ("mps", "NAME", "*SENSE:Maximize\nNAME", {"sense": "max"}),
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
        ("mps", "ENDATA", "QUADOBJ\n x x 1\nENDATA", "quadratic objective"),
        ("mps", "ENDATA", "QCMATRIX c1\n x x 1\nENDATA", "quadratic constraint"),
        ("mps", "ENDATA", "CSECTION k 0 QUAD\n x\n y\nENDATA", "cone"),
        ("mps", "COLUMNS", "LAZYCONS\n L c3\nCOLUMNS", "lazy"),
        ("mps", " N  obj", " N  obj 1 1 0 0", "several objectives"),
        ("mps", " UP", " SC", "semi-continuous variable x"),
        ("mps", "ROWS", "OBJSENSE\n -1\nROWS", "Line 3.*MAX or MIN"),
        ("mps", "ROWS", "OBJSENS\n MAX\nROWS", "OBJSENS'.*no known section"),
        ("mps", "ROWS", "OBJNAME\n other\nROWS", "objective other"),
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
        ("lp", "+ 8", "+ [ x^2 ] / 2", "quadratic objective"),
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
    with pytest.raises(ag.InputError, match="UTF-8"):
        read("a.mps", MPS.replace("y", "\u00e9").encode("latin-1"))
    with pytest.raises(ag.InputError, match=r"UTF-16.*Save it as UTF-8"):
        read("a.lp", LP.encode("utf-16"))
    monkeypatch.setattr(_read, "MOST_CHARACTERS", 1000)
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
            return _model_text.mps_text(text).content
        except ag.InputError as error:
            return str(error)

    rng, texts = np.random.default_rng(0), []
    words = ["", "x", "z", "c1", "c9", "name", "BV", "up", "other", "1 2", "ENDATA"]
    for _ in range(400):
        lines = MPS.replace("ENDATA", " MI bnd y\n LO bnd x 1\nENDATA").split("\n")
        own = lines[place := rng.choice([6, 7, 8, 13, 14, 15])].split()
        own[rng.integers(len(own))] = rng.choice(words)
        lines[place] = " " + "  ".join(own)
        texts.append("\n".join(lines))
    together = list(map(outcome, texts))
    assert 50 < sum(x.startswith("NAME") for x in together) < 350
    monkeypatch.setattr(_model_text._MPSText, "usual", lambda *_: "")
    assert together == list(map(outcome, texts))
