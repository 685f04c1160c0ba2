"""Dense linear algebra on scipy's B-splines."""

import numpy as np
import pandas as pd
from scipy import stats
from scipy.interpolate import BSpline


def build_design(res, data):
    """Return the design matrix of `params`, for an intercept and one-margin smooths."""
    columns = [np.ones((len(data), 1))]
    for label in res.check().index:
        knots = res.spline(label).t
        columns.append(BSpline.design_matrix(data[label[2:-1]], knots, 3).toarray())
    return np.hstack(columns)


def make_dummies(labels):
    return pd.get_dummies(labels).to_numpy(float)


def compute_f_test(y, null_columns, added_columns):
    """Return F, its numerator's degrees of freedom, and the p-value."""
    fits = []
    for columns in (null_columns, [*null_columns, *added_columns]):
        matrix = np.column_stack([np.zeros(len(y)), *columns])
        coef, _, rank, _ = np.linalg.lstsq(matrix, y, rcond=1e-9)
        fits.append((np.sum((y - matrix @ coef) ** 2), rank))
    (null_rss, null_rank), (full_rss, full_rank) = fits
    ratio = (null_rss - full_rss) / (full_rank - null_rank) / (full_rss / (len(y) - full_rank))
    return (
        ratio,
        full_rank - null_rank,
        stats.f.sf(ratio, full_rank - null_rank, len(y) - full_rank),
    )
