"""Road distances or travel times: a square table, or one with a row for each pair of places."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from argrad._runtime.answers import Floats, Integers
from argrad._tables.cells import Spelling, Table, as_text, listing, pd
from argrad._tables.names import places_of
from argrad.errors import InputError
from argrad.routing.io.columns import ROADS, Columns, has_word
from argrad.routing.io.source import TableOptions
from argrad.routing.io.times import TimeReader

_CORNER = "(corner)"  # for a blank cell above the labels of the rows


class Roads:
    """`cells` has a column for each of `meanings`. Its row `at[a, b]` is from stop a to stop b."""

    def __init__(
        self, path: Path, meaning: str, stops: Columns, options: TableOptions, spelling: Spelling
    ) -> None:
        bare = tuple(f"stop {x}" for x in range(len(stops.table.rows)))
        found = Columns(path, ROADS, options, replace(spelling, headings=bare, corner=_CORNER))
        self._stops, self.notes = stops, list(found.table.notes)
        if "from" in found and "to" in found:
            others = [x for x in found.unused(with_ignored=False) if x != _CORNER]
            if len(others) == 1 and not {"distance", "duration"} & found.keys():
                found[meaning] = others[0]
            if meaning not in found:
                raise InputError(
                    f"{path} has no column of the {meaning}, only {listing(found.table.cells)}. "
                    f"Name it by --column {meaning}=HEADING."
                )
            self.meanings = {x: found[x] for x in ("distance", "duration") if x in found}
            self._read_pairs(found.table, found["from"], found["to"])
        else:
            self.meanings = {meaning: self._read_square(found.table, meaning)}

    def matrix(self, meaning: str, times: TimeReader) -> Floats:
        table, column, at = self._cells, self.meanings[meaning], self._at
        values = table.numbers(column) if meaning == "distance" else times.lengths(table, column)
        if meaning == "distance" and has_word(column, "m|met(er|re)s"):  # as speeds and costs are
            values = values / 1000
            self.notes.append(f"{column!r} is in metres, which become km.")
        if (is_bad := ~(values >= 0)).any():
            table.refuse(is_bad.argmax(), f"a {meaning} is empty or below 0. Correct it.")
        matrix = np.append(values, 0.0)[at]
        is_same = abs(values - matrix[self._ends[0], self._ends[1]]) <= 1e-9 * values
        if not is_same.all():
            table.refuse(
                is_same.argmin(), f"this pair is there twice, with two {meaning}s. Keep one."
            )
        return np.asarray(matrix[np.ix_(self._places, self._places)])

    def _match(self, table: Table, labels: list[str]) -> list[str]:
        """The labels of the stops' distinct places. `_places` gets each stop's."""
        stops, n = self._stops, len(self._stops.table.rows)

        def names_in(column: str) -> list[str]:
            return list(as_text(stops.table.cells[column]).str.strip())

        def score(column: str) -> tuple[int, bool]:
            """A column such as a zone may hold a few of the labels by chance."""
            found = places_of(names := names_in(column), labels)
            is_id = has_word(column, "id|name|no|number|node|stop|location|place|customer|address")
            is_fit = is_id or len(set(names)) == n or not all(map(str.isdecimal, labels))
            return len(set(found[found >= 0])) * (is_fit and 2 * (found >= 0).sum() > n), is_id

        if "id" not in stops:
            scores = {x: score(x) for x in stops.unused(with_ignored=False)}
            best = [x for x in scores if scores[x][0] and scores[x] == max(scores.values())]
            if len({tuple(places_of(names_in(x), labels)) for x in best}) > 1:
                raise InputError(f"{listing(best)} all fit {table.name}. Pass --column id=HEADING.")
            stops.update({"id": best[0]} if best else {})
        if "id" in stops:
            names, source = names_in(stops["id"]), f"the column {stops['id']!r}"
        else:
            names = [str(x + ("0" not in labels)) for x in range(n)]
            source = "the stops in their order"
            if sorted(names) != sorted(labels):
                raise InputError(
                    f"{table.name} has the places {listing(labels, 4)}, which no column of "
                    f"{stops.table.name} holds. Add one, or name it by --column id=HEADING. A "
                    "table of pairs needs the columns from and to."
                )
        if ((found := places_of(names, labels)) < 0).any():
            stops.table.refuse(
                found.argmin(), f"{names[found.argmin()]!r} is not in {table.name}. Add it."
            )
        self.notes.append(f"The places of {Path(table.name).name} are {source}.")
        distinct, self._places = np.unique(found, return_inverse=True)
        return [labels[x] for x in distinct]

    def _read_pairs(self, table: Table, *ends: str) -> None:
        codes, labels = pd.factorize(pd.concat([table.text(x) for x in ends]))
        spelt, labels = list(labels), list({x.casefold(): x for x in labels}.values())
        places = self._match(table, labels)
        a, b = places_of(spelt, places)[codes].reshape(2, -1)
        is_kept = (a >= 0) & (b >= 0) & (a != b)
        self._index(table.only(is_kept, self.meanings.values()), a[is_kept], b[is_kept], places)

    def _read_square(self, table: Table, meaning: str) -> str:
        """Returns the heading of the cells, which is that of the corner, and may name a unit."""
        columns = [x for x in table.cells if x != _CORNER or table.is_filled(x).any()]
        heading, rows, n = meaning, columns, len(self._stops.table.rows)
        if table.header_row == 0:
            if len(table.rows) != n:
                raise InputError(
                    f"{table.name} has {len(table.rows):,} rows of numbers for {n:,} stops. If the "
                    "first holds labels, start each of the others with its label too."
                )
            places, self._places = columns, np.arange(n)
            self.notes.append(
                f"The places of {Path(table.name).name} are the stops in their order."
            )
        else:
            if len(columns) != len(table.rows) or table.kind(columns[0]) != "number":
                rows, first, columns = list(table.text(columns[0])), columns[0], columns[1:]
                heading = meaning if first == _CORNER else first
            places = self._match(table, columns)
        if ((at := places_of(places, rows)) < 0).any():
            raise InputError(f"{table.name} must have one row for {places[at.argmin()]!r}.")
        a, b = np.nonzero(~np.eye(len(places), dtype=bool))[::-1]
        every = pd.concat([table.cells[x] for x in places], ignore_index=True)
        cells = every.iloc[b * len(table.rows) + at[a]].reset_index(drop=True)
        stacked = replace(table, cells={heading: cells}, rows=table.rows[at[a]])
        stacked.mark = table.mark
        self._index(stacked, a, b, places)
        return heading

    def _index(self, cells: Table, a: Integers, b: Integers, places: list[str]) -> None:
        at = np.full((len(places), len(places)), -1)
        at[a, b] = np.arange(len(a))
        is_listed = at >= 0
        if is_listed.any() and not (is_listed & is_listed.T).any():
            at = np.maximum(at, at.T)
            self.notes.append("Each pair is listed once, and holds both ways.")
        if len(missing := np.argwhere((at < 0) & ~np.eye(len(places), dtype=bool))):
            one, other = (places[x] for x in missing[0])
            raise InputError(
                f"{cells.name} has no row from {one!r} to {other!r}, and lacks {len(missing):,} "
                "pairs in all. Add them: a large number keeps the routes off a road."
            )
        self._cells, self._at, self._ends = cells, at, (a, b)
