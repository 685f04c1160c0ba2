"""The training data of a model, and the operations that results need on it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from splinenet.arrays import Ints
from splinenet.data.source import MemorySource, TableSource, add_summaries, select_sample_indices
from splinenet.data.tables import reduce_table
from splinenet.errors import DataError, OptionError
from splinenet.families import Family
from splinenet.families.registry import suggest_family
from splinenet.formula import EncodedRows, ModelSpec, PreparedData
from splinenet.formula.prepared import extract_columns
from splinenet.prediction.rows import Prediction, replace_arguments

_MIN_LABEL_COUNT = 5  # a list in groups= of this length has one label per row, not one per way


def hash_labels(rows: EncodedRows) -> int:
    """Sum the hashes of the index labels of the complete rows, modulo 2**64."""
    return int(pd.util.hash_pandas_object(rows.index).to_numpy().sum())


def pack_code_pairs(first: Ints, second: Ints) -> Ints:
    """Return one int64 key for each pair of int32 codes."""
    return first.astype(np.int64) << 32 | second


def _split_groups(groups: Any, row_count: int) -> list[Any]:
    """Return the name or the labels of each way of clustering that `groups` gives."""
    if isinstance(groups, np.ndarray) and groups.ndim == 2:
        ways = list(groups.T)
    elif len(getattr(groups, "shape", ())) == 2:
        ways = [groups[name] for name in getattr(groups, "column_names", groups.columns)]
    elif isinstance(groups, list | tuple) and 0 < len(groups) < min(row_count, _MIN_LABEL_COUNT):
        is_way = (
            isinstance(way, str | list) or (hasattr(way, "__array__") and not np.isscalar(way))
            for way in groups
        )
        ways = list(groups) if all(is_way) else [groups]
    else:
        ways = [groups]
    if not 1 <= len(ways) <= 2:
        raise OptionError(f"groups= must give one or two ways of clustering, got {len(ways)}.")
    return ways


class TrainingData:
    """A table in memory, with the encoding learned from it."""

    def __init__(self, prepared: PreparedData) -> None:
        self._prepared = prepared
        self._source: TableSource = MemorySource(prepared.batch)

    @property
    def encoding(self) -> ModelSpec:
        return self._prepared.encoding

    @property
    def dropped_count(self) -> int:
        """The number of rows with a missing value or a weight of zero."""
        return self._prepared.dropped_count

    @property
    def source(self) -> TableSource:
        """The rows, after a check that the caller has not modified them in place."""
        self._prepared.require_unchanged()
        return self._source

    @property
    def encoded(self) -> EncodedRows:
        """The complete rows, with their labels in the caller's index."""
        self._prepared.require_unchanged()
        return EncodedRows(self._prepared.batch, None, self._prepared.index)

    def make_grouped_sources(self, groups: Any) -> tuple[TableSource, ...]:
        """Return the rows with `Batch.groups` numbered from 0, for each way of clustering.

        With two ways, a third source is grouped by their intersections.
        """
        return self._group_rows(_split_groups(groups, self._source.data_summary.size))

    def _group_rows(self, ways: list[Any]) -> tuple[TableSource, ...]:
        codes = [self._prepared.compute_group_codes(way) for way in ways]
        if len(codes) == 2:
            codes.append(pd.factorize(pack_code_pairs(*codes))[0].astype(np.int32))
        return tuple(MemorySource(replace(self.encoded.batch, groups=each)) for each in codes)

    def map_rows(self, function: Callable[[EncodedRows], Any], **replacements: Any) -> Any:
        """Apply `function`, which returns a series or frame, to the rows or to each partition.

        `replacements` may give another `offset` and other `weights`.
        """
        rows, prepared = self.encoded, self._prepared
        for name, values in replacements.items():
            if pd.api.types.is_list_like(values) and len(values) == rows.batch.size < len(
                prepared.full_index
            ):
                replacements[name] = prepared.expand_rows(np.asarray(values, float))
        return function(
            replace_arguments(self.encoding, prepared.table.source, prepared, **replacements)
        )

    def map_prediction(
        self, function: Callable[[EncodedRows], Prediction], **replacements: Any
    ) -> Any:
        """Like `map_rows`, for a function that returns a `Prediction`."""
        return self.map_rows(function, **replacements)

    def hash_index_labels(self) -> int:
        """Return an order-independent hash of the index labels of the complete rows."""
        return hash_labels(self._prepared)

    def describe_rows(self, indices: Sequence[int]) -> list[str]:
        """Describe the complete rows at `indices` by their labels, as in ``row 17``."""
        return [self._prepared.describe_row(index) for index in indices]

    def _get_table(self) -> pd.DataFrame:
        prepared = self._prepared
        if not prepared.column_names:
            raise DataError("These results were unpickled and hold no table; pass it as data=.")
        return extract_columns(prepared.table, prepared.column_names)

    def reduce_tables(self, summarize: Any, combine: Any = add_summaries) -> Any:
        """Return `reduce_table` of the rows."""
        table = self._get_table()
        self._prepared.require_unchanged()
        return reduce_table(table, self._prepared, summarize, combine)

    def draw_table(self, size: int) -> pd.DataFrame:
        """Return the columns that the fit reads, for about `size` rows."""
        frame = self._get_table()
        return frame.iloc[select_sample_indices(len(frame), size)]

    def require_support(self, family: Family) -> None:
        """Refuse a response that `family` cannot describe, by row and value."""
        name, levels = self.encoding.response, self.encoding.response_levels
        if levels not in (None, (False, True)) and not family.accepts_labels:
            raise DataError(
                f"The response {name} holds the labels {levels}, which only "
                'family="binomial" can fit; give that family, or convert the column to numbers.'
            )
        if self.encoding.outcome.fields and not family.accepts_labels:
            raise DataError(
                f'The response {name} counts successes and failures; give family="binomial" or '
                f'"quasibinomial", not {family.name}.'
            )
        summary = self._source.data_summary

        def check(rows: EncodedRows) -> None:
            assert rows.batch.response is not None
            for position in np.flatnonzero(family.mark_unsupported(rows.batch.response))[:1]:
                raise DataError(
                    f"The response {name} is {rows.batch.response[position]:g} at "
                    f"{rows.describe_row(position)}, but a {family.name} response must be "
                    f"{family.describe_support()}; {suggest_family(*summary.response)}."
                )

        # The range cannot show a fraction, which a family of whole numbers refuses.
        if family.mark_unsupported(np.append(summary.response, 0.5)).any():
            self._check_rows(check)

    def _check_rows(self, check: Callable[[EncodedRows], None]) -> None:
        check(self._prepared)
