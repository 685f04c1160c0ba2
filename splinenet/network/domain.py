"""The box on which a network's bound holds."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from splinenet.errors import OptionError, require_choice
from splinenet.fitting.fit import Fit
from splinenet.formula import read_column

type Box = dict[str, tuple[float, float]]

MARGIN = 0.25
OFFSET_RADIUS = 10.0


def make_default_box(fit: Fit) -> Box:
    """Return the range of each numeric key that a term reads, widened on each side."""
    keys = [column.key for term in fit.design.terms for column in term.iter_linear_columns()]
    splines = filter(None, (term.spline for term in fit.design.terms))
    keys += [key for term in splines for key in (*term.keys, term.multiplier_key)]
    box = {}
    for key in filter(None, dict.fromkeys(keys)):
        low, high = fit.data_summary.ranges[key]
        margin = MARGIN * (high - low or abs(high) or 1.0)
        box[key] = (low - margin, high + margin)
    if fit.encoding.offsets or "offset" in fit.encoding.arguments:
        # Only the offset's mean is stored. Its range matters for nothing but rounding.
        center = fit.data_summary.weighted_offset / fit.data_summary.weight
        radius = 2 * np.ptp(fit.data_summary.response) if fit.family.link.is_identity else 0
        radius = float(radius or OFFSET_RADIUS)
        box[get_offset_key(fit)] = (center - radius, center + radius)
    return box


def get_offset_key(fit: Fit) -> str:
    """Return the offset's name in a box, which a column may have taken first."""
    key = "offset"
    while key in fit.data_summary.ranges:
        key += "'"
    return key


def resolve_domain(fit: Fit, domain: Any) -> Box:
    """Return the default box with the caller's intervals substituted."""
    box = make_default_box(fit)
    if domain is None:
        return box
    if not isinstance(domain, Mapping | pd.DataFrame):
        raise OptionError(
            f"domain must map names to intervals, as in {{'x': (0, 1)}}, got {domain!r}."
        )
    normalized_keys = {"".join(key.split()): key for key in box}
    for name, interval in domain.items():
        key = str(name)
        key = key if key in box else normalized_keys.get("".join(key.split()), key)
        require_choice("Each name in domain", key, box)
        box[key] = _read_interval(fit, key, interval)
    return box


def _read_interval(fit: Fit, key: str, interval: Any) -> tuple[float, float]:
    kinds = {each.key: each.kind for each in fit.encoding.variables if not each.as_labels}
    if pd.api.types.is_list_like(interval, allow_sets=False) and len(ends := list(interval)) == 2:
        column = read_column(pd.Series(ends), key)
        low, high = map(float, column.values)
        if str(column.kind) in ("numbers", str(kinds.get(key))) and -np.inf < low < high < np.inf:
            return low, high
    raise OptionError(
        f"The domain of {key!r} must be (low, high), finite, increasing and of the column's kind, "
        f"got {interval!r}."
    )
