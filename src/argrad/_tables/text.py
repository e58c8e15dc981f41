"""Text from bytes, and how it was saved, so that an answer opens in the same program."""

import codecs
import io
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from argrad.errors import InputError, require

USUAL = "utf-8", "cp1252"  # the second is Excel's plain CSV in the Americas and western Europe


@dataclass(frozen=True)
class Dialect:
    suffix: str = ".csv"
    encoding: str = "utf-8"
    has_bom: bool | None = False  # None for one only if the text leaves ASCII, as Excel needs
    separator: str = ","
    has_hint: bool = False  # Excel's first line, "sep=;"
    note: str = ""  # for the user, if the encoding is only the likeliest

    def saved_as(self, suffix: str, decimal: str | None) -> "Dialect":
        """Excel splits a .csv at its locale's separator, or at tabs if it is UTF-16."""
        is_wide = self.encoding.startswith("utf-16")
        if suffix == ".tsv":
            return replace(self, separator="\t", has_hint=False)
        if suffix == ".txt" and self.separator == "\t":
            return self
        if self.separator in ",;" or self.has_hint or (is_wide and suffix == self.suffix):
            return self
        separator = ";" if decimal == "," else ","
        if is_wide:
            return Dialect(suffix, has_bom=True, separator=separator)
        return replace(self, separator=separator)


def decoded(
    path: Path, content: bytes, encodings: tuple[str, ...], extra: str
) -> tuple[str, Dialect]:
    """By the byte-order mark, or else by the first of `encodings` that fits."""
    try:
        allowed = [codecs.lookup(name).name for name in encodings]
    except LookupError:
        raise InputError(f"There is no encoding {encodings[0]!r}. Try cp1252.") from None
    if len(content) <= len(codecs.BOM_UTF8):
        raise InputError(f"{path} is empty.")
    # Latin-1 takes any bytes, and so ends the search before the library would start to guess.
    found = require("bs4", extra).UnicodeDammit(content, user_encodings=[*allowed, "latin-1"])
    text, encoding = found.unicode_markup, found.original_encoding
    marked = found.detector.sniffed_encoding
    if encoding not in ([marked] if marked else allowed):
        raise InputError(
            f"{path} is not {marked or ' or '.join(encodings)} text. Save it as UTF-8, or name "
            "its encoding, as in --encoding cp1250."
        )
    if (place := text.find("\0", 0, 4096)) >= 0:
        line = 1 + text.count("\n", 0, place)
        raise InputError(
            f"{path}, row {line}: there is a NUL, which plain text never has. Delete it, or save "
            "the file as UTF-8. For UTF-16 with no byte-order mark, pass --encoding utf-16-le."
        )
    note = ""
    if encoding in allowed[1:] and (letter := re.search("[^\0-\x7f]", text)):
        around = text[max(letter.start() - 12, 0) : letter.end() + 12]
        word = next(x for x in re.split("[\r\n\t,;|]", around) if not x.isascii())
        note = f"{path} is read as {encoding}, which gives {word!r}. If wrong, pass --encoding."
    has_bom = None if not marked and encoding == "utf-8" and text.isascii() else bool(marked)
    return text, Dialect(path.suffix.lower(), encoding, has_bom, note=note)


def lines_of(text: str) -> Iterator[str]:
    """With their ends. In runs, since StringIO takes four bytes for each character."""
    runs = re.finditer(r"(?s).{1,1000000}[^\n]*\n?", text)
    return itertools.chain.from_iterable(io.StringIO(run[0], newline="") for run in runs)
