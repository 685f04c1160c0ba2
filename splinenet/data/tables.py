"""A pass over the raw columns of complete rows, together with their encoding."""

from collections.abc import Callable, Iterator
from functools import reduce

import pandas as pd

from splinenet.data.source import add_summaries, split_rows
from splinenet.errors import DataError
from splinenet.formula import Batch, EncodedRows
from splinenet.threads import map_threads

type Summarize[Summary] = Callable[[pd.DataFrame, Batch], Summary]


def iter_parts(table: pd.DataFrame, rows: EncodedRows) -> Iterator[tuple[pd.DataFrame, Batch]]:
    """Yield the complete rows of `table`, of which `rows` is the encoding, in non-empty parts."""
    table = table if rows.kept is None else table[rows.kept]
    for part in split_rows(rows.batch.size) if rows.batch.size else ():
        yield table.iloc[part], rows.batch.take(part)


def require_summary[Summary](summary: Summary | None) -> Summary:
    if summary is None:
        raise DataError("The data has no complete row.")
    return summary


def reduce_table[Summary](
    table: pd.DataFrame,
    rows: EncodedRows,
    summarize: Summarize[Summary],
    combine: Callable[[Summary, Summary], Summary] = add_summaries,
) -> Summary:
    """Summarize `iter_parts` on the thread pool, and combine the summaries in order."""
    parts = list(iter_parts(table, rows))
    summaries = map_threads(lambda part: summarize(*part), parts)
    return require_summary(reduce(combine, summaries) if parts else None)
