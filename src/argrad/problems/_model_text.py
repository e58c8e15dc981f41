"""The text of a model file, with what HiGHS's reader would silently misread mended or refused."""

import re
from difflib import get_close_matches
from operator import itemgetter
from typing import NoReturn

import numpy as np

from argrad.errors import InputError
from argrad.problems._parts import Parts, refuse

# By the heading of the section, in either format.
_UNSUPPORTED = {
    heading: what
    for what, headings in {
        "a quadratic objective": "QUADOBJ QMATRIX QSECTION",
        "a quadratic constraint": "QCMATRIX",
        "a cone": "CSECTION",
        "an SOS constraint": "SOS SETS",
        "an indicator constraint": "INDICATORS",
        "a general constraint": "GENCONS GENERALCONSTRAINTS GENERALCONSTRAINT GENCONSTRS",
        "a piecewise-linear objective": "PWLOBJ",
        "lazy constraints": "LAZYCONS DELAYEDROWS LAZYCONSTRAINTS",
        "user cuts": "USERCUTS MODELCUTS",
        "several scenarios": "SCENARIOS SCENARIO",
        "several objectives": "MULTI-OBJECTIVES",
    }.items()
    for heading in headings.split()
}


class Text:
    """`content` is for HiGHS, and `amend` corrects what HiGHS makes of it."""

    def __init__(self) -> None:
        self.content = ""
        self.maximize = False
        self.binaries: set[str] = set()
        self.doubtful: set[str] = set()  # words that may be headings as well as names
        self._aliases: dict[str, str] = {}

    def alias(self, name: str) -> str:
        """A stand-in for a name, or part of one, that HiGHS would stumble on."""
        alias = f"~{name.encode().hex()}~"
        self._aliases[alias] = name
        return alias

    def restore(self, words: str) -> str:
        return re.sub("~[0-9a-f]+~", lambda found: self._aliases.get(found[0], found[0]), words)

    def amend(self, parts: Parts) -> Parts:
        for name in self.doubtful.intersection(parts.names):
            raise InputError(
                f"{name} is read as a variable, but looks like a heading or a slip of the pen. "
                "Correct it, or rename the variable."
            )
        binary = [name in self.binaries for name in parts.names]
        lower, upper = bounds = np.array(parts.bounds)
        return parts._replace(
            names=self.restore("\n".join(parts.names)).split("\n")[: len(parts.names)],
            bounds=np.where(binary, [np.maximum(lower, 0), np.minimum(upper, 1)], bounds),
            maximize=parts.maximize or self.maximize,
        )


_LP_TYPES = "binaries binary bin generals general gen integers integer semi-continuous semis semi"
# A pattern that starts with a plain character is searched for many times faster.
_LP_HEADING = rf"\n[ \t]*({_LP_TYPES.replace(' ', '|')}|bounds?|sos|end)(?!\S)"
_LP_EXTRA = (
    r"\n[ \t]*(?:m[a-z]+ +)?(lazy +constraints|user +cuts|general +constraints?|genconstrs"
    r"|pwlobj|multi-objectives|scenario(?= +\w+ *$))(?: +\w+)?[ \t]*$"
)


def lp_text(content: str) -> Text:
    text, flags = Text(), re.IGNORECASE | re.MULTILINE
    content = re.sub(r"\\.*", "", content)
    if extra := re.search(_LP_EXTRA, "\n" + content, flags):
        refuse(_UNSUPPORTED[extra[1].upper().replace(" ", "")])
    # Gurobi writes names such as x[0,1], where HiGHS sees a quadratic term.
    index = r"[^\s\]^*]*\]"
    text.content = re.sub(rf"\[(?<=\w\[){index}(\[{index})*", lambda x: text.alias(x[0]), content)
    model, *rest = re.split(_LP_HEADING, "\n" + text.content, flags=flags)
    # A decimal comma or a closing semicolon makes a name, and so does a variable called "gen".
    text.doubtful.update(re.findall(r",(?<=\d,)\d[^\s+<>=-]*", content), rest[::2])
    if ";" in content:
        text.doubtful.update(re.findall(r"(?<![^\s+-])[^\s+-]*;(?!\S)", content))
    for heading, body in zip(rest[::2], rest[1::2], strict=True):
        if heading.lower().startswith("bin"):
            text.binaries.update(body.split())  # HiGHS would let their bounds pass 0 and 1
        for word in re.findall(r"\n([A-Za-z-]{6,})$", body, flags):
            if get_close_matches(word.lower(), _LP_TYPES.split(), cutoff=0.8) and word not in model:
                text.doubtful.add(word)
    return text


_MPS_SECTIONS = ("NAME", "OBJSENSE", "OBJNAME", "ROWS", "COLUMNS", "RHS", "RANGES", "BOUNDS")
_MPS_TITLED = ("NAME", "OBJSENSE", "QCMATRIX", "QSECTION", "CSECTION")  # followed by more words
_MPS_SENSES = {
    stem + ending: stem == "MAX" for stem in ("MAX", "MIN") for ending in ("", "IMIZE", "IMISE")
}
_MPS_BARE = ("FR", "MI", "PL", "BV")  # bounds without a number
_USUAL_BOUNDS = {(x, 3) for x in _MPS_BARE} | {(x, 4) for x in ("UP", "LO", "FX", "UI", "LI")}
_RUN = re.compile(r"(?: .*\n){1,200}|.*\n")  # of indented lines, or one other
# The fields of the fixed format, in which names may hold spaces.
_FIXED_ROW = re.compile(r" (..) (.{8}) *")
_FIXED_ENTRY = re.compile(r" (..) (.{8})  (.{8})  (.{12})   (.{8})  (.{12}) *")


def mps_text(content: str) -> Text:
    """The same model in the plainest free format."""
    return _MPSText(content)


class _MPSText(Text):
    def __init__(self, content: str) -> None:
        super().__init__()
        self.sections: list[str] = []
        self.objective: str | None = None
        self.rows = {"'MARKER'"}
        self.columns: set[str] = set()
        self.sets: dict[str, str] = {}
        self.spaced = False
        lines, self.number = [], 0
        for run in _RUN.finditer(content + "\n"):
            given = run[0][:-1].split("\n")
            if usual := self.usual(given):
                lines.append(usual)
                self.number += len(given)
            else:
                lines += map(self.one_line, given)
        if "ENDATA" not in self.sections:
            raise InputError("It ends before ENDATA: it is cut short, or not an MPS file.")
        self.content = "\n".join(["NAME", *filter(None, lines), "ENDATA\n"])

    def usual(self, lines: list[str]) -> str:
        """What `one_line` makes of many lines of the bulk of a file, or "" if any needs a look."""
        section = self.sections[-1] if "ROWS" in self.sections else ""
        if section not in ("COLUMNS", "BOUNDS") or self.spaced or self.objective:
            return ""
        entries = list(map(str.split, lines))
        if lines[0][:1] != " " or min(lengths := set(map(len, entries))) < 3:
            return ""
        first, second, third, last_but_one = (map(itemgetter(i), entries) for i in (0, 1, 2, -2))
        names = set(first if section == "COLUMNS" else third)
        if not set(map(str.upper, names)).isdisjoint(_MPS_TITLED):
            return ""
        if section == "COLUMNS":
            if not (lengths <= {3, 5} and self.rows >= {*second, *last_but_one}):
                return ""
            self.columns |= names
        else:
            sets = {*second, self.sets.get(section, entries[0][1])}
            kinds = set(zip(first, map(len, entries), strict=True))
            if not (kinds <= _USUAL_BOUNDS and names <= self.columns and len(sets) == 1):
                return ""
            self.sets[section], alias = sets.pop(), self.alias("set")
            for words in entries:
                words[1] = alias
        return " " + "\n ".join(map(" ".join, entries))

    def one_line(self, line: str) -> str:
        self.number, self.line, words = self.number + 1, line, line.split()
        if line.startswith("*SENSE:") and "OBJSENSE" not in self.sections:
            self.set_sense(line[7:])  # PuLP states it in this comment only
        elif not words or line.startswith("*"):
            pass
        elif words[0].upper() == "ENDATA" and len(words) == 1:
            self.sections.append("ENDATA")
        elif self.is_heading(words):
            return self.heading(words)
        elif "ENDATA" not in self.sections:  # notes may follow it
            return self.entry(words)
        return ""

    def fail(self, complaint: str) -> NoReturn:
        raise InputError(f"Line {self.number}, {self.line.strip()[:80]!r}, {complaint}.")

    def is_heading(self, words: list[str]) -> bool:
        first = words[0].upper()
        if first not in _MPS_SECTIONS and first not in _UNSUPPORTED:
            return False
        if "ROWS" not in self.sections or len(words) == 1:
            return True
        # A variable may be called NAME, and a set of right-hand sides usually is called RHS.
        takes_words = first in (*_MPS_TITLED, "SCENARIOS")
        return takes_words and not self.line[0].isspace() and (len(words) == 2 or first[0] == "C")

    def heading(self, words: list[str]) -> str:
        section = words[0].upper()
        if section in _UNSUPPORTED:
            refuse(f"{_UNSUPPORTED[section]} ({section}, line {self.number})")
        if "ENDATA" in self.sections:
            self.fail("goes on after ENDATA. Keep one model in a file")
        if section in self.sections:
            self.fail("repeats a section. Merge the two")
        self.sections.append(section)
        if section in ("OBJSENSE", "OBJNAME") and words[1:]:
            self.entry(words[1:])
        return section if section in _MPS_SECTIONS[3:] else ""

    def set_sense(self, word: str) -> None:
        if word.strip().upper() not in _MPS_SENSES:
            self.fail("gives no sense. Write MAX or MIN")
        self.maximize = _MPS_SENSES[word.strip().upper()]

    def entry(self, words: list[str]) -> str:
        section = self.sections[-1] if self.sections else "NAME"
        if section == "OBJSENSE":
            self.set_sense(" ".join(words))
        elif section == "OBJNAME":
            self.objective = words[0]
        elif section == "NAME" or len(words) == 1:
            self.fail(f"is in no known section. Those are {', '.join(_MPS_SECTIONS)}")
        else:
            check = {"ROWS": self.row, "COLUMNS": self.column, "BOUNDS": self.bound}
            return " " + " ".join(check.get(section, self.side)(self.fields(words, section)))
        return ""

    def fields(self, words: list[str], section: str) -> list[str]:
        """The words, or else the fixed fields, once a name has been seen to hold a space."""
        usual = {"ROWS": (2,), "COLUMNS": (3, 5)}.get(section, (len(words),))
        if not self.spaced and len(words) in usual:
            return words
        fixed = (_FIXED_ROW if section == "ROWS" else _FIXED_ENTRY).fullmatch(self.line.ljust(61))
        if fixed is None:
            return words
        self.spaced = True
        return [x.strip().replace(" ", self.alias(" ")) for x in fixed.groups() if x.strip()]

    def row(self, words: list[str]) -> list[str]:
        kind = words[0].upper()
        if kind == "N" and len(words) == 6:  # with a priority, a weight and two tolerances
            refuse(f"several objectives (line {self.number})", "Keep one")
        if len(words) != 2 or kind not in ("N", "L", "G", "E"):
            self.fail("is not a row. Write N, L, G or E, and a name")
        if kind == "N" and self.objective:
            if words[1] != self.objective:
                self.fail(f"comes before the objective {self.objective}. Put that first")
            self.objective = None
        self.rows.add(words[1])
        return [kind, words[1]]

    def column(self, words: list[str]) -> list[str]:
        if self.objective:
            raise InputError(f"OBJNAME names {self.objective}, which is not a row of type N.")
        if len(words) not in (3, 5):
            self.fail("is not a variable with one or two pairs of a row and a number")
        if not self.rows.issuperset(words[1::2]):
            self.fail("names a row that is not in the ROWS section")
        self.columns.add(words[0])
        return [self.variable(words[0]), *words[1:]]

    def variable(self, name: str) -> str:
        """HiGHS takes a line that starts with one of these names for a heading."""
        return self.alias(name) if name.upper() in _MPS_TITLED else name

    def side(self, words: list[str]) -> list[str]:
        if len(words) % 2:
            self.one_set(words.pop(0))
        return [self.alias("set"), *words]

    def bound(self, words: list[str]) -> list[str]:
        kind, *rest = words
        length = 1 if kind.upper() in _MPS_BARE else 2
        # The name of the set may be missing, and so may a number that the kind has no use for.
        if len(rest) > 2 or (len(rest) > length and rest[1] in self.columns):
            self.one_set(rest.pop(0))
        if rest[0] not in self.columns or not length <= len(rest) <= 2:
            self.fail("is not a bound on a variable of the COLUMNS section")
        return [kind.upper(), self.alias("set"), self.variable(rest[0]), *rest[1:length]]

    def one_set(self, name: str) -> None:
        section = self.sections[-1]
        if self.sets.setdefault(section, name) != name:
            self.fail(f"starts a second set of {section}, after {self.sets[section]}. Keep one")
