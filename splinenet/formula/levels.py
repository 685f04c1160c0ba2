"""Collect the levels of each factor, and merge them across partitions."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from splinenet.formula.columns import CATEGORY, Column
from splinenet.formula.limits import require_level_coefficients


@dataclass(frozen=True)
class ObservedLevels:
    """The labels that occur in some rows, and the category order if the column is categorical."""

    labels: tuple[Any, ...]
    declared: tuple[Any, ...] | None = None


def find_levels(column: Column, key: str, all_rows: bool) -> ObservedLevels:
    """Return the labels that occur; `all_rows` is true if no row was dropped after reading."""
    is_declared = column.kind.name == CATEGORY.name
    labels = column.labels if all_rows and not is_declared else column.list_used_labels()
    require_level_coefficients(len(labels), key)
    return ObservedLevels(tuple(labels), tuple(column.labels) if is_declared else None)


def merge_levels(partitions: Iterable[Mapping[str, ObservedLevels]]) -> dict[str, tuple[Any, ...]]:
    """Merge the partitions' levels: in category order if all declare the same, else sorted."""
    labels: dict[str, set[Any]] = {}
    orders: dict[str, set[tuple[Any, ...] | None]] = {}
    for partition in partitions:
        for key, observed in partition.items():
            if observed.labels:
                labels.setdefault(key, set()).update(observed.labels)
                orders.setdefault(key, set()).add(observed.declared)
    levels = {}
    for key, used in labels.items():
        require_level_coefficients(len(used), key)
        order = orders[key].pop() if len(orders[key]) == 1 else None
        levels[key] = _sort_labels(used) if order is None else tuple(x for x in order if x in used)
    return levels


def _sort_labels(labels: Iterable[Any]) -> tuple[Any, ...]:
    try:
        return tuple(sorted(labels))
    except TypeError:
        return tuple(sorted(labels, key=lambda label: (type(label).__name__, str(label))))
