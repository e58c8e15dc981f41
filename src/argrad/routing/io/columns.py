"""What each column of a table means. One that looks like a constraint is used or refused."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path

from argrad._tables import files
from argrad._tables.cells import Spelling, Table, as_text, fold, listing, unknown
from argrad.errors import InputError
from argrad.routing.io.source import TableOptions

_WINDOW = "(tw|(time |delivery )?(window|slot)|time|deliver|delivery)"
# For each meaning, the headings that have it, as patterns of `words`.
STOPS = {
    "id": "",  # by default, the column that has the labels of the roads
    "x": "x|x ?coord|x coordinate|easting",
    "y": "y|y ?coord|y coordinate|northing",
    "latitude": "latitude|lat",
    "longitude": "longitude|lon|lng|long",
    "demand": "demands?( kg| lbs| m3| units)?",
    "window": "tw|(time |delivery )?(window|slot)s?|opening hours",
    "earliest": f"(earliest|ready|opens?|opening)( time| arrival| start| delivery)?|not before|"
    f"{_WINDOW} (start|from|open|early|begin|after)|start time",
    "latest": "(latest|due|deadline|closes?|closing)( time| arrival| start| delivery| date| by)?|"
    f"not after|{_WINDOW} (end|to|close|late|until|by|before)|end time",
    "service": "(service|dwell|unload(ing)?)( time| duration)?|(stop |visit )?duration|stop time",
}
ROADS = {
    "from": "(from|origin|source|start|src)( id| node| name| stop| location)?",
    "to": "(to|destination|dest|target|end|dst)( id| node| name| stop| location)?",
    "distance": "(road |travel |driving )?(distance|dist|length)|km|m|miles|met(er|re)s",
    "duration": "(travel |driv(e|ing) )?(time|duration)|min(ute)?s?|sec(ond)?s?|hours",
}
FLEET = {
    "vehicle": "(vehicle|truck)( name| type| id)?|name|type|id|kind",
    "count": "count|number|quantity|qty|available|vehicles|num(ber)? (of )?(vehicles|available)",
    "capacity": "",  # by default, each column that names a load of the stops
    "fixed_cost": "fixed( cost)?|cost per (day|route|vehicle)|da(y|ily) (cost|rate)",
    "distance_cost": "(unit )?distance cost|variable cost|cost (per )?(km|mile|distance)",
    "shift": "shift|working hours",
    "shift_start": "(shift )?(start|from)( time)?|earliest|tw early",
    "shift_end": "(shift )?(end|to)( time)?|latest|tw late",
    "max_duration": "max(imum)? (route |shift )?(duration|time|hours)|shift (duration|length)",
}
UNITS = {"s": "s|secs?|seconds?", "min": "mins?|minutes?", "h": "h|hrs?|hours?"}
_KM = {"km|m|(kilo)?met(er|re)s?": 1.0, "mi|miles?": 1.609344}  # metres are read as km
LOADS = (
    "demands?|weights?|kgs?|lbs?|tons?|tonnes?|volumes?|m3|cbm|pallets?|loads?|quantity|qty|"
    "parcels|packages|boxes|cases|crates|units|lit(er|re)s|passengers|seats|size|cartons?|cages?|totes?|"
    "mass|cube|ldm"
)
_LIMITS = (
    f"{LOADS}|windows?|tw|times?|hours|minutes|mins?|earliest|latest|early|late|deadline|due|opens?|"
    "opening|closes?|closing|ready|before|after|until|start|end|slots?|appointment|service|dwell|"
    "duration|pick ?ups?|backhaul|returns|priority|skills?|capacity|max|maximum|limit|shift|break|"
    "release|prize|optional|required|depot|range|speed|refrigerated|^deliver(y|ies)$|^access$|"
    "collect(ions?)?|frozen|chilled|temperature|hazmat|hazardous|adr|tail ?lift|lift ?gate|"
    "restrictions?|requires|requirements?|predecessors?"
)
_ASSIGNED = "vehicles?|trucks?|drivers?"
_DAY = "(delivery|visit) (date|day)s?|^(week)?days?$"
_PICKUP = r"(?i)\s*(pick[- ]?up|collect(ion)?)\s*"
_TIME_OF_DAY = r"(?i)\b[0-2]?[0-9](?:[:h][0-5][0-9]|\s?[ap]m\b)"
_RANGE = " ?[-\u2013] ?".join(["[0-2]?[0-9]([.]?[0-5][05])?"] * 2)
_SUFFIX = rf" (in )?({'|'.join(UNITS.values())}|k?m|miles|met(er|re)s|eur|usd|gbp)$"


def words(heading: str) -> str:
    """In lower case, with a space between any two."""
    return " ".join(re.findall(r"[^\W_]+", fold(re.sub("(?<=[a-z])(?=[A-Z])", " ", heading))))


def has_word(heading: str, choices: str) -> bool:
    return bool(re.search(rf"\b({choices})\b", words(heading)))


def km_in(heading: str) -> float | None:
    """The km in the unit of distance that a heading names."""
    return next((km for names, km in _KM.items() if has_word(heading, names)), None)


class Columns(dict[str, str]):
    """A table, and the heading for each of the `meanings` that it has."""

    def __init__(
        self,
        path: Path,
        meanings: dict[str, str],
        options: TableOptions,
        spelling: Spelling,
        loads: Collection[str] = (),
    ) -> None:
        every = [*STOPS, *ROADS, *FLEET]
        for meaning in options.columns.keys() - every:
            raise InputError(f"A column cannot mean {meaning!r}. {unknown(meaning, every)}")
        named = {x: heading for x, heading in options.columns.items() if x in meanings}
        self.table = table = files.read(
            path, [*meanings, "lat", "lon", *named.values(), *loads], spelling
        )
        if meanings is ROADS:  # of which there may be two tables
            named = {x: heading for x, heading in named.items() if table.has(heading)}
        super().__init__({x: table.find(heading) for x, heading in named.items()})
        self.loads = list(map(table.find, loads))
        self._ignored = set(map(table.find, filter(table.has, options.ignore)))
        for heading in self.unused(with_ignored=False):
            bare = words(re.sub(r"[(\[].*", "", heading))
            for meaning, names in meanings.items():
                is_so = any(re.fullmatch(names, x) for x in {bare, re.sub(_SUFFIX, "", bare)} if x)
                if is_so and meaning not in named:
                    # A second demand may be a load of the fleet's, and is else refused as a limit.
                    is_rival = self.setdefault(meaning, heading) != heading
                    if is_rival and meaning not in ("vehicle", "demand"):
                        raise InputError(
                            f"{table.name}: both {self[meaning]!r} and {heading!r} give the "
                            f"{meaning}. Rename one, or pick one by --column {meaning}=HEADING."
                        )
                    break

    def unused(self, with_ignored: bool = True) -> list[str]:
        taken = {*self.values(), *self.loads, *(() if with_ignored else self._ignored)}
        return [x for x in self.table.cells if x not in taken]

    def remarks(self, remedy: str, is_fleet: bool = False) -> str:
        """What to tell the user of the unused columns, if none looks like a constraint."""
        table = self.table
        filled = [x for x in self.unused(with_ignored=False) if table.is_filled(x).any()]
        if suspects := [x for x in filled if _looks_like_a_limit(table, x, is_fleet)]:
            raise InputError(
                f"{table.name}: {listing(suspects)} may limit the routes, but would be ignored. "
                f"{remedy} If a column does not matter, pass --ignore {suspects[0]!r}."
            )
        whose = " of the fleet" * is_fleet
        unused = listing(self.unused())
        return unused and f"These columns{whose} do not affect the route: {unused}."


def _looks_like_a_limit(table: Table, column: str, is_fleet: bool) -> bool:
    """By its heading, or in any language by its cells."""
    text = as_text(table.cells[column])[table.is_filled(column)]
    if has_word(column, _LIMITS) or text.str.contains(_TIME_OF_DAY).any():
        return True
    if text.str.fullmatch(_RANGE).mean() > 0.5 or text.str.fullmatch(_PICKUP).any():
        return True
    if has_word(column, "status|active" if is_fleet else _DAY) and text.nunique() > 1:
        return True
    return table.kind(column) == "number" if is_fleet else has_word(column, _ASSIGNED)


def meanings_of(names: Iterable[str]) -> str:
    return f"--column MEANING=HEADING gives a column one of the meanings {', '.join(names)}."
