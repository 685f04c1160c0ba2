"""Combine a formula's random effects into one term for each grouping factor."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from splinenet.errors import FormulaError, LimitError
from splinenet.formula.limits import MAX_CORRELATED, MAX_LEVEL_WIDTH, require_level_coefficients
from splinenet.formula.parametric import ParametricLayout
from splinenet.formula.smooths import compute_min_basis_size
from splinenet.formula.terms import RandomSpec, SmoothSpec


class RandomRequest(NamedTuple):
    """The term ``(terms | key)``. Each of `terms` is a product of keys; the intercept has none."""

    key: str
    terms: tuple[tuple[str, ...], ...] = ((),)
    is_correlated: bool = True


def _merge_requests(
    key: str, requests: Sequence[RandomRequest], layout: ParametricLayout
) -> RandomSpec:
    blocks: list[dict[str, str | None]] = []
    for request in requests:
        columns = layout.make_dense_columns(request.terms)
        parts = [columns] if request.is_correlated else [dict([item]) for item in columns.items()]
        blocks += [part for part in parts if part not in blocks]
    names = Counter(name for block in blocks for name in block)
    if repeated := [name for name, count in names.items() if count > 1]:
        raise FormulaError(
            f"{repeated[0]} is a random effect of {key} twice; keep one. The term (x | {key}) "
            f"has an intercept, and (0 + x | {key}) has none."
        )
    if (size := max(sizes := tuple(map(len, blocks)))) > MAX_CORRELATED:
        raise LimitError(
            f"{key} has {size} correlated random effects, and the limit is {MAX_CORRELATED}; write "
            f"|| for independent ones, or (1 | {key}:f) for a factor f."
        )
    numeric = tuple(column for block in blocks for column in block.values())
    return RandomSpec(f"re({key})", key, tuple(names), numeric, sizes)


def make_random_specs(
    requests: Sequence[RandomRequest],
    curves: Sequence[SmoothSpec],
    layout: ParametricLayout,
    levels: Mapping[str, Sequence[Any]],
) -> tuple[tuple[RandomSpec, ...], list[int]]:
    """Return the random terms, and the least number of coefficients of each grouping factor."""
    specs, widths = [], Counter[str]()
    for key in dict.fromkeys(request.key for request in requests):
        specs.append(_merge_requests(key, [each for each in requests if each.key == key], layout))
        widths[key] += len(specs[-1].effects)
    for curve in dict.fromkeys(curves):
        key = str(curve.by)
        label = f"s({curve.margins[0].key}, {key})"
        if any(spec.label == label for spec in specs):
            raise FormulaError(f"{label} appears twice with different options; keep one.")
        specs.append(RandomSpec(label, key, margins=curve.margins))
        widths[key] += compute_min_basis_size(curve)
    for key, width in widths.items():
        if width > MAX_LEVEL_WIDTH:
            raise LimitError(
                f"Each level of {key} has {width:,} random coefficients, and the limit is "
                f"{MAX_LEVEL_WIDTH}; lower k, or use fewer slopes."
            )
        require_level_coefficients(width * len(levels[key]), key)
    return tuple(specs), [width * len(levels[key]) for key, width in widths.items()]
