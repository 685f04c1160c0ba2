"""Count the distinct values of a Dask frame's columns, for ``s(.)``."""

from collections.abc import Sequence
from typing import Any

from splinenet.formula.dots import MIN_SMOOTHED_VALUES, DistinctValues, collect_distinct_values
from splinenet.partitioned.frames import select_columns
from splinenet.partitioned.partitions import Partitions


def _merge_values(left: DistinctValues, right: DistinctValues) -> DistinctValues:
    unions = {name: sorted(left[name] | right[name]) for name in left.keys() & right.keys()}
    return {**left, **right} | {k: frozenset(v[:MIN_SMOOTHED_VALUES]) for k, v in unions.items()}


def collect_partitioned_values(frame: Any, names: Sequence[str]) -> DistinctValues:
    """Return `collect_distinct_values` of all the partitions, from one pass."""
    partitions = Partitions.from_frame(select_columns(frame, names, {})[0])
    values = partitions.reduce_summaries(
        lambda part, _: [collect_distinct_values(part, names)], _merge_values
    )
    return values or {}
