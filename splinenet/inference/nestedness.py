"""Decide whether two fits can be compared, and whether one model is nested in the other."""

from dataclasses import replace

import numpy as np

from splinenet.data.source import MemorySource
from splinenet.design.design import Design
from splinenet.errors import OptionError
from splinenet.fitting.fit import Fit
from splinenet.fitting.moments import compute_linear_moments
from splinenet.formula import Batch
from splinenet.linalg.rank import compute_whitening
from splinenet.terms import Term

_SPAN_TOLERANCE = 1e-8  # the share of a sum of squares that a model may leave and still span it

type Samples = tuple[Batch, Batch] | None  # the same rows, as each of two models reads them


def require_comparable(first: Fit, second: Fit, same_labels: bool, samples: Samples) -> None:
    """Refuse fits of different responses, rows, weights, offsets or families."""
    a, b = first.data_summary, second.data_summary
    if a.size != b.size or not same_labels:
        raise OptionError(
            f"The fits used different rows ({a.size:,} and {b.size:,} of them); drop the rows that "
            "are missing for any of the models, and fit each to the remaining ones."
        )
    if (
        a.response != b.response
        or abs(a.weighted_response - b.weighted_response)
        > 1e-9 * a.weight * max(map(abs, a.response))
        or not np.isclose(a.weight, b.weight, rtol=1e-9, atol=0)
        or any(a.ranges[key] != b.ranges[key] for key in a.ranges.keys() & b.ranges.keys())
    ):
        raise OptionError(
            "The fits used different rows, responses or weights; fit each model to the same ones."
        )
    if not first.family.is_comparable(second.family):
        raise OptionError("The fits have different families or links; compare their aic instead.")
    offsets = [[each.weighted_offset / each.weight] for each in (a, b)]
    if samples is not None and _is_same_order(samples):
        for values, batch in zip(offsets, samples):
            values.extend(np.zeros(batch.size) if batch.offset is None else batch.offset)
    if not np.allclose(offsets[0], offsets[1], rtol=1e-9, atol=1e-12):
        raise OptionError("The fits have different offsets, so they are not nested; compare aic.")


def _is_same_order(samples: Samples) -> bool:
    return samples is not None and bool(np.all(samples[0].response == samples[1].response))


def _list_data_columns(term: Term) -> set[str]:
    return {name for variable in term.all_variables for name in variable.expression.columns}


def _is_spanned(small: Fit, term: Term, large: Fit, samples: tuple[Batch, Batch]) -> bool:
    """Whether the larger model's columns span a generic combination of a term's columns."""
    coef = np.zeros(small.design.size)
    coef[term.columns] = np.random.default_rng(0).uniform(1, 2, len(coef[term.columns]))
    values = Design(small.design.terms).multiply_vector(samples[0], coef)
    if large.design.constant is not None and not term.predictor and np.ptp(values):
        values -= values.mean()
    source = MemorySource(replace(samples[1], response=values, offset=None))
    gram, score, total, _ = compute_linear_moments(
        large.design.predictors[term.predictor], source, None
    )
    return bool(total - np.sum((score @ compute_whitening(gram)) ** 2) <= _SPAN_TOLERANCE * total)


def find_unnested_term(small: Fit, large: Fit, samples: Samples) -> Term | None:
    """Return a term of `small` that `large` does not contain, if there is one.

    A penalized term contains any term of the same columns, as far as its basis allows. Between
    parametric terms, the spans are compared on `samples`, or without them, the columns.
    """
    labels, others = {term.label for term in large.design.terms}, large.design.terms
    for term in (term for term in small.design.terms if term.label not in labels):
        columns = _list_data_columns(term)
        candidates = [
            other
            for other in others
            if columns <= _list_data_columns(other) and other.predictor == term.predictor
        ]
        if not all(other.is_parametric for other in candidates):
            continue
        if term.is_parametric and samples is not None and _is_same_order(samples):
            if not _is_spanned(small, term, large, samples):
                return term
        elif not candidates:
            return term
    return None
