"""An LP file, in CPLEX's format. Every line keeps its number, for the messages of HiGHS."""

import re
from collections.abc import Sequence
from difflib import get_close_matches

from argrad.errors import InputError
from argrad.problems.io.model_text import UNSUPPORTED, Text, with_binaries
from argrad.problems.io.parts import Parts, refuse

_TYPES = "binaries binary bin generals general gen integers integer semi-continuous semis semi"
_ROWS = r"subject[ \t]+to|such[ \t]+that|s\.t\.|st\.?"
_EXTRAS = (
    r"lazy +constraints|user +cuts|delayed +rows|model +cuts|general +constraints?|genconstrs|sos"
    r"|semi[- ](?:integer|continuous)s?|pwlobj|m[a-z]+ +multi-objectives|scenario(?= +\w+ *\n)"
)
# A pattern that starts with a plain character is searched for many times faster.
_HEADING = re.compile(
    rf"\n[ \t]*+({_EXTRAS}|{_ROWS}|{_TYPES.replace(' ', '|')}|bounds?|end)(?!\S|[ \t]*:)",
    re.IGNORECASE,
)
_NAME = re.compile(r"[^\s\d.+<>=:*-][^\s+<>=:*-]*")
# What HiGHS takes for a name, in "4,5 x", "x, y", "x;", "3 (x + y)" and "x/2".
_PUNCTUATION = r",|.*[,;]$"
_ARITHMETIC = r"\(|[^(]*\)|.*/[\d.]+$"
_INDEX = r"[^\s\]^*]*\]"
_INDICATOR = re.compile(
    r"(?<=\n)[ \t]*+(?:([^\s:]+)[ \t]*:(\s*+))?([^\s:=]+)[ \t]*=[ \t]*([01])[ \t]*->"
)
_SET = re.compile(r"(?:(?<!\S)[^\s:]+[ \t]*:[ \t]*)?(?<![^\s:])S([12])[ \t]*::", re.IGNORECASE)
_MEMBER = re.compile(r"([^\s:]+)[ \t]*:[ \t]*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)(?!\S)")


class LPText(Text):
    def __init__(self, given: str) -> None:
        super().__init__(given)
        stated = re.search(r"\n\\\* constant term = (-?\d[\d.]*(e[-+]\d+)?) \*\\", given)
        self.offset = float(stated[1]) if stated and self.writer == "GLPK" else 0.0
        if hidden := re.search(r"\\\*[^\\\n]*\*\\[ \t]*([^\s\\].*)", given):
            raise InputError(
                f"{hidden[1][:40]!r} follows a comment, which for most solvers runs to the end of "
                "its line. Move it to the next line, or delete it."
            )
        content = re.sub(r"\\.*", "", given)
        # Gurobi writes names such as x[0,1], where HiGHS sees a quadratic term.
        content = re.sub(rf"\[(?<=\w\[){_INDEX}(\[{_INDEX})*", lambda x: self.alias(x[0]), content)
        self.model, *rest = _HEADING.split("\n" + content)
        self.bounds, self.types, self.binaries = "", set[str](), set[str]()
        self.headings, self.has_rows = set(rest[::2]), False
        self.content = "\n".join([self.model, *map(self.section, rest[::2], rest[1::2])])[1:]

    def section(self, heading: str, body: str) -> str:
        kind = "".join(heading.upper().split())
        if what := UNSUPPORTED.get(re.sub(r"\w+(?=MULTI-)", "", kind)):
            if body.strip():
                refuse(what)
            return body
        if kind == "SOS":
            before, *sets = _SET.split(body)
            for rest in (before, *[_MEMBER.sub("", members) for members in sets[1::2]]):
                for word in rest.split()[:1]:
                    raise InputError(f"{word!r} is astray in SOS. Write a set as s: S1 :: x:1 y:2.")
            for width, members in zip(sets[::2], sets[1::2], strict=True):
                self.sets.append((int(width), [(x, float(a)) for x, a in _MEMBER.findall(members)]))
            return "\n" * body.count("\n")
        if kind.startswith("SEMI"):
            for name in body.split()[:1]:
                word = "integer" if "INT" in kind else "continuous"
                refuse(f"the semi-{word} variable {self.restore(name)}")
            return body
        if re.fullmatch(_ROWS, heading, re.IGNORECASE):
            if re.search(r"\n[ \t]*+bounds:[ \t]*\n", body, re.IGNORECASE):
                raise InputError(
                    "'Bounds:' would name a constraint. For a heading, drop the colon."
                )
            if self.has_rows:
                raise InputError(
                    f"{heading!r} starts a second section of constraints. Merge the two; or, if "
                    "it is a variable, rename it."
                )
            self.model, self.has_rows = f"{self.model}\n{body}", True
            if "->" in body:
                body = _INDICATOR.sub(self.indicator, body)
            if arrow := re.search(r"<?->", body):
                refuse(
                    f"a condition with {arrow[0]}", "Write an indicator as name: b = 1 -> x <= 0"
                )
        elif kind.startswith("BOUND"):
            if self.writer == "OR-Tools":  # which states a lower bound of 0, and omits -inf
                body = re.sub(r"\n(?= [^\s\d-]\S* <= \S+ *(\n|$))", "\n -inf <=", body)
            self.bounds += f"\n{body}"
        else:
            self.types.update(names := body.split())
            self.binaries.update(names if kind.startswith("BIN") else ())
        return heading + body

    def indicator(self, found: re.Match[str]) -> str:
        """Its row, with a name that no other has."""
        row = self.alias(self.restore(found[1] or ""), f"\0{len(self.indicators)}")
        self.indicators.append((row, found[3], int(found[4])))
        return f" {row}:{found[2] or ''} "

    def amend(self, parts: Parts) -> Parts:
        slips = re.compile(_PUNCTUATION if self.writer else f"{_PUNCTUATION}|{_ARITHMETIC}")
        for name in filter(slips.match, parts.names):
            raise InputError(
                f"{name!r} is read as one name. Write terms like 0.5 x with no brackets or "
                "fractions, and lists with no commas or semicolons; or rename the variable."
            )
        for name in sorted(self.headings.intersection(parts.names)):
            raise InputError(f"{name} is both a heading and a variable. Rename the variable.")
        # Tools put spaces around a name, and some allow names such as 2nd, which is read as 2 nd.
        for name in sorted(
            set(parts.names).difference(self.content.replace("^", " ").split())
            if self.writer
            else ()
        ):
            raise InputError(
                f"{name!r} is read as a variable, but may be a part of a longer name. Put spaces "
                "around it, or have the tool write MPS, which allows more names."
            )
        is_idle = (abs(parts.matrix).sum(axis=0) == 0) & (parts.costs == 0)
        if idle := {name for name, one in zip(parts.names, is_idle, strict=True) if one}:
            idle -= {x for _, members in self.sets for x, _ in members}
            terms = re.sub(r"\^|(?<=\s)\[|\](?=\s*/)", " ", self.model)
            self.check_unused(parts.names, idle.difference(_NAME.findall(terms)))
        return with_binaries(parts, self.binaries)._replace(offset=parts.offset + self.offset)

    def check_unused(self, names: Sequence[str], unused: set[str]) -> None:
        """A misspelt name declares a new variable, and leaves the meant one without its bound.

        Tools do declare unused variables. So might an unknown tool, if the name is one of a
        numbered family and no variable is missing from its section.
        """
        used = set(names) - unused
        folded, families = set(map(str.casefold, used)), set(map(_family, used))
        bounded = set(_NAME.findall(self.bounds))
        is_complete = {True: used <= bounded | self.binaries, False: used <= self.types}
        for name in (x for x in names if x in unused):
            is_heading = name[5:] and get_close_matches(name.lower(), _TYPES.split(), cutoff=0.8)
            is_slip = is_heading or name.partition(",")[0].casefold() in folded
            is_meant = self.writer or (is_complete[name in bounded] and _family(name) in families)
            if is_slip or not is_meant:
                raise InputError(
                    f"{name!r} has a bound or a type, but is in neither the objective nor a "
                    "constraint. Check its spelling and case, and put spaces between names. To "
                    f"keep an unused variable, add + 0 {name} to the objective."
                )


def _family(name: str) -> str:
    return re.sub(r"\d+|~[0-9a-f]+~", "#", name)
