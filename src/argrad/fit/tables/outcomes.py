"""Targets that are in a table of their own."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from argrad._tables.cells import Table, as_text, listing, pd
from argrad.errors import InputError
from argrad.fit.tables.grid import ranks, refuse_repeats


def joined(
    table: Table, outcomes: Table, ids: Sequence[str], targets: Sequence[str], notes: list[str]
) -> Table:
    """With those columns of `outcomes`: by the ids if it has them, and else row by row."""
    notes += outcomes.notes
    if twice := list(filter(table.has, targets)):
        raise InputError(f"{table.name} and {outcomes.name} both have {listing(twice)}. Keep one.")
    count, rows = len(table.rows), np.arange(len(outcomes.rows))
    if any(map(outcomes.has, ids)):
        texts = {x: [own.text(own.find(x)) for own in (table, outcomes)] for x in ids}
        cells = {x: as_text(pd.concat(own, ignore_index=True)) for x, own in texts.items()}
        both = replace(table, cells=cells, rows=np.r_[table.rows, outcomes.rows])
        for loose in (True, False):
            ours, theirs = np.split(ranks(both, list(ids), loose=loose), [count])
            if pd.Index(theirs).is_unique:
                break
        refuse_repeats(outcomes, list(map(outcomes.find, ids)), theirs)
        if (is_left := ~np.isin(theirs, ours)).any():
            notes.append(
                f"Not used: {is_left.sum():,} rows of {outcomes.name} whose {listing(ids)} is not "
                f"in {table.name}, first row {outcomes.rows[is_left.argmax()]}."
            )
        rows = pd.Index(theirs).get_indexer(ours)
    elif len(rows) != count:
        raise InputError(
            f"{outcomes.name} has {len(rows):,} rows, and {table.name} has {count:,}. Give them "
            "the same rows, or give both the --instance and --item columns."
        )
    else:
        notes.append(f"{outcomes.name} has no ids, so its rows follow those of {table.name}.")
    own = {x: pd.Series(np.append(outcomes.numbers_or_nan(x), np.nan)[rows]) for x in targets}
    return replace(table, cells=table.cells | own)
