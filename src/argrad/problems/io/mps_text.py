"""An MPS file, rewritten in the plainest free format and the usual order of sections.

The bounds and the sense are kept from HiGHS, which refuses or misreads what several tools write.
"""

import math
import re
from collections.abc import Iterator
from itertools import chain
from operator import itemgetter
from typing import NoReturn

import numpy as np

from argrad.errors import InputError
from argrad.problems.io.model_text import UNSUPPORTED, Text, with_binaries
from argrad.problems.io.parts import Parts, quadratic_of, refuse

_SECTIONS = ("NAME", "OBJSENSE", "OBJNAME", "ROWS", "COLUMNS", "RHS", "RANGES", "BOUNDS")
_EXTRAS = ("QUADOBJ", "QMATRIX", "SOS", "INDICATORS")
_TITLED = {"NAME", "OBJSENSE", "OBJNAME", "QCMATRIX", "QSECTION", "CSECTION", "SCENARIOS"}
_HEADING = re.compile(
    rf"\n([ \t]*+)({'|'.join([*_SECTIONS, *_EXTRAS, 'ENDATA', *UNSUPPORTED])})(?!\S)(.*)",
    re.IGNORECASE,
)
_SENSES = {
    stem + ending: stem == "MAX" for stem in ("MAX", "MIN") for ending in ("", "IMIZE", "IMISE")
}
_NUMBER = math.nan  # stands for the one on the line
# The lower and the upper bound that each kind sets.
_BOUNDS: dict[str, tuple[float | None, float | None]] = {
    **dict.fromkeys(("LO", "LI"), (_NUMBER, None)),
    **dict.fromkeys(("UP", "UI"), (None, _NUMBER)),
    **{"FX": (_NUMBER, _NUMBER), "FR": (-math.inf, math.inf), "BV": (None, None)},
    **{"MI": (-math.inf, None), "PL": (None, math.inf)},
}
# The fields of the fixed format, in which names may hold spaces.
_FIXED_ROW = re.compile(r" (..) (.{8}) *")
_FIXED_ENTRY = re.compile(r" (..) (.{8})  (.{8})  (.{12})   (.{8})  (.{12}) *")
_MARKERS = {f"MARKER {x}": f" M 'MARKER' '{x}'" for x in ("INTORG", "INTEND")}
_RUN = 200  # lines that are checked at once
_ASTRAY = f"is in no known section. Those are {', '.join(_SECTIONS + _EXTRAS)}"
_NO_COLUMN = "names a variable that is not in COLUMNS. Check its spelling and case"
_STATE_THE_SENSE = "Put the line OBJSENSE MAX or OBJSENSE MIN before ROWS"


class MPSText(Text):
    def __init__(self, given: str) -> None:
        super().__init__(given)
        self.sections: dict[str, tuple[int, str]] = {}  # the number of the first line, and the text
        self.rows: set[str] = {"'MARKER'"}
        self.columns: set[str] = set()
        self.set_names: dict[str, str] = {}
        self.bounds: tuple[dict[str, float], dict[str, float]] = {}, {}
        self.integers: set[str] = set()
        self.binaries: set[str] = set()
        self.spaced = False
        self.split("\n" + given)
        lines = ["NAME", "ROWS", *self.row_lines(), "COLUMNS", *self.column_lines()]
        self.products: dict[tuple[str, str], float] = {}
        self.unlisted: list[str] | None = [] if "Pyomo MPS Writer" in given[:2000] else None
        self.read_products()
        self.read_logic()
        lines += (f" {self.variable(x)} {lines[2].split()[1]} 0" for x in self.unlisted or ())
        for section in ("RHS", "RANGES"):
            lines += section, *(self.side(section, words) for words in self.entries(section))
        for words in self.entries("BOUNDS"):
            self.bound(words)
        self.content = "\n".join([*lines, "ENDATA\n"])
        self.maximize, self.is_negated = self.sense(given)

    def amend(self, parts: Parts) -> Parts:
        names, (lower, upper) = parts.names, self.bounds
        stated = {*lower, *upper}  # HiGHS has made a binary of each integer between markers
        own = (
            math.inf if name in stated else x
            for name, x in zip(names, parts.bounds[1], strict=True)
        )
        sign, at = -1 if self.is_negated else 1, {name: j for j, name in enumerate(names)}
        products = [(at[x], at[y], sign * a) for (x, y), a in self.products.items()]
        return with_binaries(
            parts._replace(
                bounds=([lower.get(name, 0.0) for name in names], [*map(upper.get, names, own)]),
                integer=parts.integer | np.array([name in self.integers for name in names], bool),
                maximize=self.maximize,
                costs=sign * parts.costs + 0.0,
                quadratic=quadratic_of(products, len(names)),
                # GLPK alone gives the constant, and not minus the constant.
                offset=(-1 if self.writer == "GLPK" else sign) * parts.offset + 0.0,
            ),
            self.binaries,
        )

    def split(self, text: str) -> None:
        section, start, self.number = "", 0, 0
        for found in _HEADING.finditer(text):
            heading, title = found[2].upper(), self.uncommented(found[3].split())
            # A variable may be called NAME, and a set of right-hand sides usually is called RHS.
            is_titled = heading in _TITLED and not found[1] and (heading[0] == "C" or not title[1:])
            if title and not is_titled and section not in ("", *_SECTIONS[:3]):
                continue
            if heading == section == "SOS":  # Pyomo heads each set
                continue
            self.sections[section] = self.number, text[start : found.start()]
            self.number += text.count("\n", start, found.start()) + 1
            self.line = found[0]
            if section == "ENDATA":  # notes may follow it
                self.fail("goes on after ENDATA. Keep one model in a file")
            if heading in _SECTIONS + _EXTRAS and heading in self.sections:
                self.fail("repeats a section. Merge the two")
            if heading in UNSUPPORTED and not _is_empty(text, found.end()):
                refuse(f"{UNSUPPORTED[heading]} ({heading}, line {self.number})")
            section = heading
            start = found.start(3) if title and heading != "NAME" else found.end()
        if section != "ENDATA":
            raise InputError("It ends before ENDATA: it is cut short, or not an MPS file.")
        for _ in chain(self.entries(""), self.entries("NAME")):
            self.fail(_ASTRAY)

    def lines(self, section: str) -> tuple[int, list[str]]:
        first, text = self.sections.get(section, (0, ""))
        return first, text.split("\n")

    def entries(
        self, section: str, run: tuple[int, list[str]] | None = None
    ) -> Iterator[list[str]]:
        """The fields of each line that is no comment. `fail` then speaks of that line."""
        first, lines = run or self.lines(section)
        for self.number, self.line in enumerate(lines, first):
            words = self.line.split()
            if "$" in self.line or "*" in self.line:
                words = [] if self.line[0] == "*" else self.uncommented(words)
            if len(words) == 1 and section in _SECTIONS[3:]:
                self.fail(_ASTRAY)
            if words:
                yield self.fields(words, section)

    def uncommented(self, words: list[str]) -> list[str]:
        """A name may start with a dollar too."""
        for place, word in enumerate(words):
            opens = word in ("$", "*") or (place > 1 and word[0] == "$")
            if opens and word not in self.rows and word not in self.columns:
                return words[:place]
        return words

    def fields(self, words: list[str], section: str) -> list[str]:
        """The words; or, once a name has been seen to hold a space, what lies in columns."""
        if section not in _SECTIONS[3:] or (not self.spaced and self.fits(words, section)):
            return words
        comment = self.line.split(None, len(words))[len(words) :]
        line = self.line.removesuffix("".join(comment)).rstrip()
        if fixed := (_FIXED_ROW if section == "ROWS" else _FIXED_ENTRY).fullmatch(line.ljust(61)):
            fields = [x.strip() for x in fixed.groups() if x.strip()]
        else:  # CPLEX and SCIP widen the columns for long names
            kind = words[: section in ("ROWS", "BOUNDS")]
            fields = kind + re.split(r"\s\s+", line.split(None, len(kind))[-1].strip())
        fields = [x.replace(" ", self.alias(" ")) for x in fields]
        if len(fields) < 2 or fields == words or not self.fits(fields, section):
            return words
        self.spaced = True
        return fields

    def fits(self, words: list[str], section: str) -> bool:
        if section == "COLUMNS":
            return len(words) in (3, 5) and self.rows.issuperset(words[1::2])
        return section != "ROWS" or len(words) == 2

    def fail(self, complaint: str) -> NoReturn:
        raise InputError(f"Line {self.number}, {self.line.strip()[:80]!r}, {complaint}.")

    def sense(self, given: str) -> tuple[bool, bool]:
        """Whether the model maximizes, and whether the file has its objective negated."""
        if "OBJSENSE" in self.sections:
            words = [word.upper() for entry in self.entries("OBJSENSE") for word in entry]
            if len(words) != 1 or words[0] not in _SENSES:
                self.fail("gives no sense. Write MAX or MIN")
            return _SENSES[words[0]], False
        if self.writer == "GLPK":
            raise InputError(
                "GLPK wrote it, and leaves out whether to minimize or maximize. "
                f"{_STATE_THE_SENSE}, or have GLPK write an LP file."
            )
        if not re.search(r"^\*SENSE: *max", given[:2000], re.IGNORECASE | re.MULTILINE):
            return False, False
        # PuLP 3 writes 1.000000000000e+00. PuLP 4 writes 1.000000000000e0, and negates.
        by_3, by_4 = (re.search(rf"\.\d{{12}}e({x})", given) for x in (r"\+|-0", r"\d|-\d\s"))
        if bool(by_3) == bool(by_4):
            raise InputError(
                "Only the comment *SENSE:Maximize gives its sense. Under that, PuLP 3 writes the "
                f"objective as it is and PuLP 4 negates it. {_STATE_THE_SENSE}: MAX if the "
                "objective is as in your model, and MIN if it is negated."
            )
        return True, bool(by_4)

    def row_lines(self) -> list[str]:
        """The objective is the first row of type N."""
        lines = []
        for words in self.entries("ROWS"):
            kind, given = words[0].upper(), self.line.split()
            if kind == "N" and len(given) == 6 and all(x[-1].isdigit() for x in given[2:]):
                refuse(f"several objectives (line {self.number})", "Keep one")
            if len(words) != 2 or kind not in ("N", "L", "G", "E"):
                self.fail("is not a row. Write N, L, G or E, and a name")
            self.rows.add(words[1])
            lines.append(f" {kind} {words[1]}")
        for words in self.entries("OBJNAME"):
            if (objective := f" N {' '.join(words)}") not in lines:
                self.fail("is not a row of type N. Name the objective's row in OBJNAME")
            lines.sort(key=objective.__ne__)
        return lines

    def column_lines(self) -> Iterator[str]:
        first, lines = self.lines("COLUMNS")
        for start in range(1, len(lines), _RUN):  # the first is the rest of the heading
            run = lines[start : start + _RUN]
            yield from self.usual(run) or map(
                self.column, self.entries("COLUMNS", (first + start, run))
            )

    def usual(self, lines: list[str]) -> list[str]:
        """What `column` makes of these lines, or nothing if any needs a look."""
        entries = list(map(str.split, lines))
        if self.spaced or not set(map(len, entries)) <= {3, 5}:
            return []
        names, *rows = (set(map(itemgetter(i), entries)) for i in (0, 1, -2))
        text = " " + "\n ".join(map(" ".join, entries))
        is_plain = "*" not in text and "$" not in text and _TITLED.isdisjoint(map(str.upper, names))
        if not (is_plain and self.rows >= rows[0] | rows[1]):
            return []
        self.columns |= names
        return [text]

    def column(self, words: list[str]) -> str:
        if len(words) not in (3, 5):
            self.fail("is not a variable with one or two pairs of a row and a number")
        if (marker := " ".join(words[1:]).upper().replace("'", "")) in _MARKERS:
            return _MARKERS[marker]
        self.check_rows(words[1::2])
        self.columns.add(words[0])
        return " ".join(["", self.variable(words[0]), *words[1:]])

    def check_rows(self, names: list[str]) -> None:
        if not self.rows.issuperset(names):
            self.fail("names a row that is not in the ROWS section. Check its spelling and case")

    def variable(self, name: str) -> str:
        """HiGHS takes a line that starts with one of these names for a heading."""
        return self.alias(name) if name.upper() in _TITLED else name

    def side(self, section: str, words: list[str]) -> str:
        if len(words) % 2:
            self.one_set(section, words.pop(0))
        if len(words) > 4:
            self.fail("has over two pairs of a row and a number. Split it")
        self.check_rows(words[::2])
        return " ".join(["", self.alias("set"), *words])

    def bound(self, words: list[str]) -> None:
        kind, rest = words[0].upper(), words[1:]
        length = 2 if _NUMBER in (sides := _BOUNDS.get(kind, (_NUMBER,))) else 1
        # The name of the set may be missing, and so may a number that the kind has no use for.
        if len(rest) > 2 or (len(rest) > length and (rest[1] in self.columns or self.writer)):
            self.one_set("BOUNDS", rest.pop(0))
        if kind in ("SC", "SI"):
            refuse(f"the semi-{'continuous' if kind == 'SC' else 'integer'} variable {rest[0]}")
        if kind not in _BOUNDS or not length <= len(rest) <= 2:
            self.fail(f"is not a bound. Write one of {', '.join(_BOUNDS)}, a variable and a number")
        if rest[0] not in self.columns and self.writer != "OR-Tools":  # it bounds unused ones
            self.fail(_NO_COLUMN)
        name = self.variable(rest[0])
        if kind in ("LI", "UI", "BV"):
            (self.binaries if kind == "BV" else self.integers).add(name)
        for side, value in zip(self.bounds, sides, strict=True):
            if value is not None:
                value = self.number_in(rest[1]) if value is _NUMBER else value
                if side.setdefault(name, value) != value:
                    self.fail(f"contradicts the bound of {side[name]:g} before it. Keep one")

    def read_products(self) -> None:
        """The objective has x'Qx / 2. QUADOBJ lists one triangle of Q, and QMATRIX both."""
        for section in ("QUADOBJ", "QMATRIX"):
            for words in self.entries(section):
                if len(words) != 3:
                    self.fail("is not two variables and a number")
                pair = x, y = self.known(words[0]), self.known(words[1])
                if pair in self.products or (section == "QUADOBJ" and (y, x) in self.products):
                    self.fail("repeats an entry. QUADOBJ has one triangle, and QMATRIX has both")
                self.products[pair] = self.number_in(words[2]) / (
                    1 + (x == y or section == "QMATRIX")
                )
        for x, y in self.products if "QMATRIX" in self.sections else ():
            if self.products[x, y] != self.products.get((y, x)):
                raise InputError(
                    f"QMATRIX is not symmetric at {x} and {y}. For a triangle, use QUADOBJ."
                )

    def read_logic(self) -> None:
        for words in self.entries("SOS"):
            if words == ["SOS"]:
                continue
            is_member = len(words) in (2, 3) and words[-2] in self.columns
            if words[0].upper() in ("S1", "S2") and not is_member:
                self.sets.append((int(words[0][1]), []))
                continue
            words = ":".join(words).split(":") if len(words) == 1 else words
            if not self.sets or len(words) not in (2, 3):  # the name of the set may come first
                self.fail("is neither S1 or S2 with a name, nor one of its variables with a weight")
            self.sets[-1][1].append((self.known(words[-2]), self.number_in(words[-1])))
        for words in self.entries("INDICATORS"):
            if len(words) != 4 or words[0].upper() != "IF" or words[3] not in ("0", "1"):
                self.fail("is not an indicator. Write IF, a row, a variable, and 0 or 1")
            self.check_rows(words[1:2])
            self.indicators.append((words[1], self.known(words[2]), int(words[3])))

    def known(self, name: str) -> str:
        """Pyomo leaves a variable that has no linear term out of COLUMNS."""
        if name not in self.columns:
            if self.unlisted is None:
                self.fail(_NO_COLUMN)
            self.columns.add(name)
            self.unlisted.append(name)
        return self.variable(name)

    def number_in(self, word: str) -> float:
        try:
            number = float(word.lower().replace("d", "e"))  # as in Fortran
        except ValueError:
            number = math.nan
        if math.isnan(number):
            self.fail("has no number. Write one like 1234.5")
        return number

    def one_set(self, section: str, name: str) -> None:
        if self.set_names.setdefault(section, name) != name:
            self.fail(
                f"starts a second set of {section}, after {self.set_names[section]}. Keep one"
            )


def _is_empty(text: str, start: int) -> bool:
    """Whether the next line is a heading with no title."""
    following = _HEADING.search(text, start)
    return bool(following and not (text[start : following.start()] + following[3]).strip())
