"""The residuals that the checks read, and the type of their results."""

from typing import NamedTuple

import numpy as np

from splinenet.arrays import Floats, Ints
from splinenet.families import Family, RowState
from splinenet.fitting.fit import Fit
from splinenet.formula import Batch
from splinenet.linalg.chunks import DesignChunk, pad_columns

SIGNIFICANCE_LEVEL = 0.001

_MIN_FAILING_RATIO = 1.25  # a smaller ratio has little effect on an interval
_UNADJUSTED_TEST_COUNT = 2  # the p-values of more tests of one kind are adjusted for their count
_MAX_LEVERAGE = 0.9  # above it, a residual says little about the row's error
_ROOT_ELEMENT_COUNT, _MIN_ROOT_RANK, _MAX_ROOT_RANK = 200_000, 8, 256


class VarianceCheck(NamedTuple):
    """A ratio that is 1 for independent rows with the family's variance, and its p-value."""

    ratio: float = 1.0
    pvalue: float = 1.0

    @property
    def has_failed(self) -> bool:
        return self.pvalue < SIGNIFICANCE_LEVEL and self.ratio > _MIN_FAILING_RATIO

    def adjust_pvalue(self, test_count: int) -> VarianceCheck:
        """Return the check with a p-value that bounds the false positives of `test_count` tests."""
        factor = max(test_count / _UNADJUSTED_TEST_COUNT, 1)
        return VarianceCheck(self.ratio, min(self.pvalue * factor, 1.0))


class Residuals(NamedTuple):
    """Arrays with one entry per row of a sample.

    Attributes
    ----------
    linear, information
        The linear predictor, and the expected information at a scale of 1.
    pearson, deviances
        The Pearson residuals and the squared deviance residuals, at the fit's scale.
    inflations
        See `compute_inflations`.
    hat_root
        F such that F F' is the hat matrix H. The covariance of `pearson` is I - H.
    """

    linear: Floats
    information: Floats
    pearson: Floats
    deviances: Floats
    inflations: Floats
    hat_root: Floats

    @property
    def squares(self) -> Floats:
        """Each row's estimate of its variance relative to the model's, or NaN."""
        return self.pearson**2 * self.inflations


def assign_bins(covariates: list[Floats], counts: list[int]) -> Ints:
    """Number the bins of a grid with about equal marginal counts; tied values share a bin."""
    edges = [np.sort(x)[np.arange(1, n) * len(x) // n] for x, n in zip(covariates, counts)]
    bins = tuple(np.searchsorted(each, x, "right") for each, x in zip(edges, covariates))
    return np.ravel_multi_index(bins, counts)


def compute_inflations(leverages: Floats) -> Floats:
    """Return 1 / (1 - leverage), or NaN for a row that the model interpolates."""
    return 1 / np.where(leverages < _MAX_LEVERAGE, 1 - leverages, np.nan)


def compute_row_residuals(family: Family, state: RowState) -> tuple[Floats, Floats]:
    """Return the Pearson residuals and the deviances at a scale of 1; 0 where undefined."""
    pearson = (state.response - state.mean) * np.sqrt(state.weights / state.variance)
    if family.is_least_squares:
        return pearson, pearson**2
    deviances = state.weights * family.compute_unit_deviance(state.response, state.mean)
    return np.nan_to_num(pearson, copy=False), np.fmax(deviances, 0)


def _compute_inverse_root(fit: Fit, row_count: int) -> Floats:
    """Return R, in the design's columns, with R R' = (X'WX + S)^-1.

    For many rows or coefficients R is a random projection with a fixed seed, which gives a sum of
    entries of the hat matrix a standard error of at most sqrt(2 edf / rank).
    """
    posterior, size = fit.posterior, len(fit.posterior.coef)
    rank = min(max(_ROOT_ELEMENT_COUNT // row_count, _MIN_ROOT_RANK), _MAX_ROOT_RANK)
    if size <= rank:
        probes = np.eye(size)
    else:
        probes = np.random.default_rng(0).choice([-1.0, 1.0], (size, rank)) / rank**0.5
    return posterior.reparameterization.expand_rows(posterior.hessian.transform_normals(probes))


def compute_residuals(fit: Fit, sample: Batch) -> Residuals:
    """Return the residuals of a sample of the training rows; zeros if the fit is noise-free."""
    compute_leverage = fit.posterior.make_leverage_function()
    columns = [pad_columns(column) for column in _compute_inverse_root(fit, sample.size).T]

    def evaluate_chunk(part: Batch, chunk: DesignChunk) -> Floats:
        leading = fit.compute_linear(part, chunk), compute_leverage(chunk)
        return np.array([*leading, *map(chunk.multiply_vector, columns)]).T

    values = fit.design.map_chunks(sample, evaluate_chunk)
    state = fit.family.evaluate_rows(sample, linear := values[:, 0].copy())
    information = np.nan_to_num(state.information)
    # Active shape constraints remove degrees of freedom that the Hessian still counts.
    weights = information * min(
        fit.edf / max((fit.posterior.joint or fit.posterior).hessian.edf.sum(), 1e-8), 1.0
    )
    leverages, precision = weights * values[:, 1], 0.0 if fit.is_noise_free else 1 / fit.scale
    pearson, deviances = compute_row_residuals(fit.family, state)
    return Residuals(
        linear,
        information,
        pearson * precision**0.5,
        deviances * precision,
        compute_inflations(leverages),
        np.multiply(values[:, 2:], np.sqrt(weights)[:, None], order="C"),
    )
