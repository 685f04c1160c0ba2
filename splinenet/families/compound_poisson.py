"""The Tweedie distribution with a power between 1 and 2: a Poisson sum of gamma variables."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from splinenet.arrays import Floats
from splinenet.compiled import compile_kernel
from splinenet.families.distributions import GammaDistribution

_TABLE_SIZE = 512  # the terms whose gamma functions are computed once for all rows
_LOG_NEGLIGIBLE = -32.0  # a term's log, relative to the largest
_MAX_COUNT = 1e14  # beyond it, consecutive terms cannot be told apart
_TAIL_WIDTH = 8.0  # of the Poisson distribution, in standard deviations
_LOG_RATES = np.linspace(-6, 4, 21)  # at which the information on the scale is integrated
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(12)


@compile_kernel
def _sum_terms(logs: Floats, shape: float, table: Floats, out: Floats) -> None:
    """Sum exp(j z) / (j! Gamma(j shape)) over j >= 1 for each z in `logs`, as Dunn and Smyth do.

    The rows of `out` get the sum's log and, with the terms as weights, the means of j and of
    j digamma(j shape). A wide series is sampled in strides, which is exact to
    rounding for so smooth a summand.
    """
    log_shape = shape * math.log(shape)
    for i in range(len(logs)):
        z = logs[i]
        mode = max(1.0, np.rint(math.exp((z - log_shape) / (1 + shape))))
        if not mode < _MAX_COUNT:
            out[:, i] = np.nan
            continue
        stride = max(1.0, np.floor(0.7 * math.sqrt(mode / (1 + shape))))
        peak = total = first = digammas = 0.0
        for step in (stride, -stride):
            j = mode if step > 0 else mode + step
            while j >= 1:
                if j < len(table):
                    term, digamma = j * z - table[int(j), 0], table[int(j), 1]
                else:
                    x = j * shape + 2
                    term = j * z - math.lgamma(j + 1) - math.lgamma(j * shape)
                    digamma = math.log(x) - (0.5 + (1 / 12 - 1 / (120 * x * x)) / x) / x
                    digamma -= 1 / (x - 1) + 1 / (x - 2)
                if j == mode:
                    peak = term
                if not term - peak > _LOG_NEGLIGIBLE:
                    break
                weight = math.exp(term - peak)
                total += weight
                first += weight * (j - mode)
                digammas += weight * j * digamma
                j += step
        out[0, i], out[1, i] = peak + math.log(total * stride), mode + first / total
        out[2, i] = digammas / total


def sum_series(log_terms: Floats, shape: float) -> Floats:
    """Return the three rows of `_sum_terms`."""
    counts, out = np.arange(_TABLE_SIZE).clip(1), np.empty((3, len(log_terms)))
    gammas = special.gammaln(counts + 1) + special.gammaln(counts * shape)
    _sum_terms(log_terms, shape, np.column_stack([gammas, special.digamma(counts * shape)]), out)
    return out


@lru_cache(maxsize=8)
def _tabulate_information(shape: float) -> Any:
    """Return the log of the scale score's variance as a spline in the log of the Poisson rate."""
    from scipy.interpolate import CubicSpline

    rates, counts = np.exp(_LOG_RATES), np.arange(1, 111)
    log_masses = counts * _LOG_RATES[:, None] - rates[:, None] - special.gammaln(counts + 1)
    rows, columns = np.nonzero(log_masses > -20)
    y = special.gammaincinv(counts[:, None] * shape, special.ndtr(_NODES)).clip(1e-300)[columns]
    means = sum_series((_LOG_RATES[rows, None] + shape * np.log(y)).ravel(), shape)[1]
    squares = (rates[rows, None] + y - (1 + shape) * means.reshape(y.shape)) ** 2
    terms = np.exp(log_masses[rows, columns]) * np.average(squares, 1, _WEIGHTS)
    return CubicSpline(_LOG_RATES, np.log(np.bincount(rows, terms) + rates**2 * np.exp(-rates)))


def compute_scale_information(log_rate: Floats, shape: float) -> Floats:
    """Return the expected information on the log scale.

    It is proportional to a small rate, and tends to the normal distribution's 1/2 at a large one.
    """
    excess = log_rate - (inside := log_rate.clip(*_LOG_RATES[[0, -1]]))
    values = np.exp(_tabulate_information(shape)(inside) + np.minimum(excess, 0))
    return values + (values - 0.5) * np.expm1(-np.maximum(excess, 0))


def _compute_cdf(y: Floats, rate: Floats, shape: float) -> Floats:
    """Return the distribution function at y >= 0, for gamma variables of scale 1."""
    deviation = np.sqrt(rate)
    stride = np.maximum(np.floor(0.7 * deviation / np.sqrt(1 + shape)), 1) * (rate > 100)
    counts, stride = np.maximum(np.floor(rate - _TAIL_WIDTH * deviation), 1), stride.clip(1)
    total, rows = np.exp(-rate), np.arange(len(y))
    while len(rows := rows[counts[rows] < rate[rows] + _TAIL_WIDTH * (deviation[rows] + 1.5)]):
        j, own_rate = counts[rows], rate[rows]
        mass = GammaDistribution(j + 1, j + 1).logpdf(own_rate)  # Poisson's, without cancellation
        total[rows] += stride[rows] * np.exp(mass) * (below := special.gammainc(j * shape, y[rows]))
        counts[rows] += np.where(below < 1e-16, np.inf, stride[rows])
    return total.clip(0, 1)


class CompoundPoissonDistribution(NamedTuple):
    mean: Floats
    dispersion: Any
    power: float

    @property
    def _parts(self) -> tuple[Floats, float, Floats]:
        """The Poisson rate, and the gamma variables' shape and scale."""
        rate = self.mean ** (2 - self.power) / ((2 - self.power) * self.dispersion)
        shape = (2 - self.power) / (self.power - 1)
        return rate, shape, self.mean / (rate * shape)

    def cdf(self, y: Floats) -> Floats:
        rate, shape, unit = self._parts
        return np.where(y < 0, 0.0, _compute_cdf(np.maximum(y, 0) / unit, rate, shape))

    def ppf(self, level: Any) -> Floats:
        from scipy.optimize.elementwise import find_root

        rate, shape, unit = self._parts
        level, quantiles = np.broadcast_to(level, rate.shape), 0.0 * rate
        rows = np.flatnonzero((level > np.exp(-rate)) & np.isfinite(rate))
        rate, level = rate[rows], level[rows]
        # Cantelli's inequality brackets a quantile, and the first gamma variable bounds it below.
        mean, deviation = rate * shape, np.sqrt(rate * shape * (1 + shape))
        least = special.gammaincinv(shape, (level - np.exp(-rate)) / -np.expm1(-rate)) / 2
        lower = np.maximum(mean - deviation * np.sqrt(1 / level - 1), least).clip(1e-300)
        bracket = np.log(lower), np.log(mean + deviation * np.sqrt(level / (1 - level)))
        found = find_root(
            lambda x, rate, level: _compute_cdf(np.exp(x), rate, shape) - level,
            bracket,
            args=(rate, level),
            tolerances={"xatol": 1e-10},
        )
        quantiles[rows] = np.where(found.success, np.exp(found.x) * unit[rows], 0.0)
        return quantiles
