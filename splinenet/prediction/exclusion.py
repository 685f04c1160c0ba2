"""Predictions with some terms set to zero."""

from collections.abc import Collection
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd

from splinenet.arrays import Floats
from splinenet.fitting.fit import Fit
from splinenet.formula import Batch, EncodedRows, ModelSpec
from splinenet.formula.counterfactual import list_keys
from splinenet.formula.reading import CompleteRows
from splinenet.linalg.chunks import pad_columns

OFFSET_LABEL = "offset"


@dataclass(frozen=True, kw_only=True)
class _PartialSpec(ModelSpec):
    """Reads only what the remaining terms need. Each other array repeats its `placeholders`."""

    placeholders: Batch
    column_mask: Floats
    has_offset: bool

    def mask_batch(self, batch: Batch) -> Batch:
        filler = self.placeholders.take(np.zeros(batch.size, int))
        return replace(
            batch,
            numeric=batch.numeric | filler.numeric,
            codes=batch.codes | filler.codes,
            offset=batch.offset if self.has_offset else None,
            column_mask=self.column_mask,
        )

    def build_batch(self, rows: CompleteRows, extras: Collection[str], response: bool) -> Batch:
        return self.mask_batch(super().build_batch(rows, extras, response))


def exclude_terms(fit: Fit, labels: Any) -> Fit:
    """Return the fit whose rows are encoded without the terms with these labels, or the offset."""
    if labels is None:
        return fit
    design, encoding, ranges = fit.design, fit.encoding, fit.data_summary.ranges
    mask, has_offset = np.ones(design.size), True
    for label in labels if pd.api.types.is_list_like(labels) else [labels]:
        if label == OFFSET_LABEL and all(term.label != label for term in design.terms):
            has_offset = False
        else:
            for component in design.find_components(label):
                mask[component.columns] = 0.0
    kept = [term for term in design.terms if mask[term.columns].any()]
    spec = encoding.select_keys(
        key for term in kept for key in (*term.keys, *(v.key for v in term.all_variables))
    )
    omitted = [variable for variable in encoding.variables if variable not in spec.variables]
    numeric = [key for each in omitted if not each.as_labels for key in list_keys(each)]
    numeric += encoding.products.keys() - spec.products.keys()
    codes = [each.key for each in omitted if each.as_labels]
    codes += encoding.slots.keys() - spec.slots.keys()
    # A random effect's code is that of a new level, so a new observation has its variance.
    placeholders = Batch(
        1,
        {key: np.array(ranges[key][:1]) for key in numeric},
        {key: np.array([-(key in encoding.random_only_factors)], np.int32) for key in codes},
    )
    if not has_offset:
        arguments = {name: each for name, each in spec.arguments.items() if name != "offset"}
        spec = replace(spec, offsets=(), arguments=arguments)
    members = {each.name: getattr(spec, each.name) for each in fields(ModelSpec)}
    members.update(placeholders=placeholders, column_mask=pad_columns(mask), has_offset=has_offset)
    return replace(fit, encoding=_PartialSpec(**members))


def mask_rows(fit: Fit, rows: EncodedRows) -> EncodedRows:
    """Return training rows as a fit from `exclude_terms` would encode them."""
    if not isinstance(fit.encoding, _PartialSpec):
        return rows
    return EncodedRows(fit.encoding.mask_batch(rows.batch), rows.kept, rows.full_index)
