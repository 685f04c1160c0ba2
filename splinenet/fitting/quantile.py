"""Calibrate the loss of a smooth quantile on the residuals of pilot fits."""

from dataclasses import replace

import numpy as np
from scipy import special

from splinenet.data.source import SAMPLE_SIZE, Source
from splinenet.families import Family, resolve_family
from splinenet.families.quantile import Quantile
from splinenet.fitting.basis_size import fit_model
from splinenet.fitting.fit import Fit
from splinenet.fitting.solver import fit_design
from splinenet.formula import ModelSpec
from splinenet.terms.build import SizeRule

_PILOT_TOLERANCE = 1.0  # in squared standard errors
_MAX_NARROWING = 100.0  # of the bandwidth, when the pilot passes through most rows
_MIN_SQUARED_SCORE = 0.25  # near the median the bias vanishes, but only if the noise is symmetric


def _calibrate_loss(family: Quantile, fit: Fit, source: Source, least: float = 0.0) -> Quantile:
    """Return the loss for residuals like those of `fit`.

    The bandwidth minimizes the asymptotic squared error for normal noise with the same density at
    the quantile. The level is the one at which the smoothed loss has the unsmoothed minimum.
    The bandwidth is at least `least`.
    """
    sample, q = source.draw_sample(SAMPLE_SIZE), family.q
    residuals = np.asarray(sample.response) - fit.predict_linear(sample)
    residuals /= np.sqrt(max(1 - fit.edf / fit.nobs, 0.25))
    weights = np.ones(sample.size) if sample.weights is None else sample.weights
    normal = special.ndtri(q)
    radius = min(2 * sample.size**-0.2, 1.0)
    levels = special.ndtr(normal + np.array([-radius, 0, radius]))
    low, center, high = np.quantile(residuals, levels, weights=weights, method="inverted_cdf")
    rounding = 1e-10 * max(map(abs, fit.data_summary.response)) or 1.0
    # Ties, or noise that varies by orders of magnitude, would leave few rows within the bandwidth.
    sizes = np.abs(residuals - center)
    floor = 0.1 * np.quantile(sizes, 0.9) or 0.1 * sizes.mean()
    spread = max((high - low) / (2 * radius), floor, rounding)
    slope = np.exp(-(normal**2) / 2) / np.sqrt(2 * np.pi) * max(normal**2, _MIN_SQUARED_SCORE)
    bandwidth = spread * (9 / np.pi**4 * fit.edf / fit.nobs / slope) ** (1 / 3)
    bandwidth = max(bandwidth, least)
    below = special.expit((center - residuals) / bandwidth)
    level = np.average(below, weights=weights)
    density = np.average(below * (1 - below), weights=weights) / bandwidth
    variance = max(
        np.average(weights * (level - below) ** 2, weights=weights), 1e-6 * weights.mean()
    )
    level, bandwidth, density, rate = map(float, (level, bandwidth, density, density / variance))
    return replace(family, level=level, bandwidth=bandwidth, density=density, rate=rate)


def calibrate_quantile(
    family: Family,
    q: float | None,
    encoding: ModelSpec,
    source: Source,
    method: str,
    rule: SizeRule | None,
) -> Quantile:
    """Calibrate the loss on a fit of the mean, and again on the quantile that follows from it."""
    assert isinstance(family, Quantile)
    family = replace(family, q=float(q or family.q))
    encoding = replace(
        encoding, smooths=tuple(replace(s, adaptive=False) for s in encoding.smooths)
    )
    mean = fit_model(encoding, source, resolve_family("gaussian"), method, None, rule)
    first = _calibrate_loss(family, mean, source)
    pilot = fit_design(encoding, mean.design, source, first, method, tolerance=_PILOT_TOLERANCE)
    return _calibrate_loss(family, pilot, source, first.bandwidth / _MAX_NARROWING)
