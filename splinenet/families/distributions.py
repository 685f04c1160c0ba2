"""Response distributions parameterized by mean and variance, with scipy's method names.

scipy.stats is imported late, because it takes longer to load than a small fit takes to run.
"""

from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import special

from splinenet.arrays import Floats

_STIRLING_THRESHOLD = 200.0  # above it, two terms of Stirling's series are exact to rounding
_MAX_EXACT_COUNT_VARIANCE = 1e9  # above it, the quantile search is slow and a count's step is small
_MIN_CONCENTRATION = 0.01


class Distribution(Protocol):
    """One distribution per row. A frozen scipy distribution satisfies this protocol."""

    def cdf(self, y: Floats, /) -> Floats: ...

    def ppf(self, level: Any, /) -> Floats: ...


class DensityDistribution(Distribution, Protocol):
    def logpdf(self, y: Floats, /) -> Floats:
        """Return the log density, or the log probability of a discrete response."""


def compute_log_rising_ratio(size: Any, count: Floats) -> Floats:
    """Return log(Gamma(size + count) / Gamma(size) / size^count), accurate for any size."""
    total = size + count
    if np.min(size, initial=np.inf) < _STIRLING_THRESHOLD:
        direct = special.gammaln(total) - special.gammaln(size) - count * np.log(size)
        if np.max(size) < _STIRLING_THRESHOLD:
            return direct
    else:
        direct = total
    series = (total - 0.5) * np.log1p(count / size) - count
    series += (1 / total - 1 / size) / 12 - ((1 / total) ** 3 - (1 / size) ** 3) / 360
    return np.where(size < _STIRLING_THRESHOLD, direct, series)


class NormalDistribution(NamedTuple):
    mean: Floats
    variance: Floats

    def logpdf(self, y: Floats) -> Floats:
        return -(np.log(2 * np.pi * self.variance) + (y - self.mean) ** 2 / self.variance) / 2

    def cdf(self, y: Floats) -> Floats:
        return special.ndtr((y - self.mean) / np.sqrt(self.variance))

    def ppf(self, level: Any) -> Floats:
        return self.mean + np.sqrt(self.variance) * special.ndtri(level)


class GammaDistribution(NamedTuple):
    mean: Floats
    variance: Floats

    @property
    def shape(self) -> Floats:
        return self.mean / self.variance * self.mean

    def logpdf(self, y: Floats) -> Floats:
        shape, ratio = self.shape, y / self.mean
        # The direct form of this constant cancels for a large shape.
        constant = np.where(
            shape > 1e6,
            np.log(shape / (2 * np.pi)) / 2 - 1 / (12 * shape),
            shape * (np.log(shape) - 1) - special.gammaln(shape),
        )
        return constant + shape * (np.log(ratio) - (ratio - 1)) - np.log(y)

    def cdf(self, y: Floats) -> Floats:
        return special.gammainc(self.shape, np.maximum(y, 0) * self.mean / self.variance)

    def ppf(self, level: Any) -> Floats:
        return special.gammaincinv(self.shape, level) * self.variance / self.mean


class InverseGaussianDistribution(NamedTuple):
    mean: Floats
    variance: Floats

    def logpdf(self, y: Floats) -> Floats:
        shape, ratio = GammaDistribution(*self).shape, y / self.mean
        exponent = np.log(shape / (2 * np.pi * ratio)) - shape * (ratio - 1) ** 2 / ratio
        return exponent / 2 - np.log(y)

    def cdf(self, y: Floats) -> Floats:
        shape, ratio = GammaDistribution(*self).shape, y / self.mean
        below, above = (np.sqrt(shape / ratio) * (ratio + sign) for sign in (-1, 1))
        # erfcx keeps the product exp(2 shape) Phi(-above) from overflowing.
        return special.ndtr(below) + special.erfcx(above / 2**0.5) * np.exp(-(below**2) / 2) / 2

    def ppf(self, level: Any) -> Floats:
        """Bisect on the log scale: scipy's search fails at some shapes."""
        log_ratios = np.zeros(len(self.mean))
        for step in 64 * 0.5 ** np.arange(46):
            log_ratios += np.where(self.cdf(self.mean * np.exp(log_ratios)) < level, step, -step)
        return self.mean * np.exp(log_ratios)


class BetaDistribution(NamedTuple):
    mean: Floats
    variance: Floats

    @property
    def _shapes(self) -> tuple[Floats, Floats]:
        mean = self.mean
        concentration = np.maximum(mean * (1 - mean) / self.variance - 1, _MIN_CONCENTRATION)
        return concentration * mean, concentration * (1 - mean)

    def logpdf(self, y: Floats) -> Floats:
        a, b = self._shapes
        return special.xlogy(a - 1, y) + special.xlog1py(b - 1, -y) - special.betaln(a, b)

    def cdf(self, y: Floats) -> Floats:
        return special.betainc(*self._shapes, np.clip(y, 0, 1))

    def ppf(self, level: Any) -> Floats:
        quantiles = special.betaincinv(*self._shapes, level)
        # The inversion fails at a huge concentration, where the distribution is normal.
        return np.where(
            np.isnan(quantiles), NormalDistribution(*self).ppf(level).clip(0, 1), quantiles
        )


class TweedieDistribution(NamedTuple):
    """`cdf` and `ppf` use the exact probability of zero and a moment-matched gamma above it."""

    mean: Floats
    variance: Floats
    power: float

    def _split_at_zero(self) -> tuple[Any, GammaDistribution]:
        mean, variance = self.mean, self.variance
        positive = 1.0 if self.power >= 2 else -np.expm1(-(mean**2) / (variance * (2 - self.power)))
        remainder = variance / positive - (1 - positive) * (mean / positive) ** 2
        return positive, GammaDistribution(mean / positive, remainder)

    def logpdf(self, y: Floats) -> Floats:
        from statsmodels.genmod.families import Tweedie

        dispersion = self.variance / self.mean**self.power
        return Tweedie(var_power=self.power).loglike_obs(y, self.mean, 1 / dispersion)

    def cdf(self, y: Floats) -> Floats:
        positive, gamma = self._split_at_zero()
        return np.where(y < 0, 0.0, 1 - positive + positive * gamma.cdf(y))

    def ppf(self, level: Any) -> Floats:
        positive, gamma = self._split_at_zero()
        return gamma.ppf(np.clip(1 - (1 - level) / positive, 0, 1))


class RateDistribution(NamedTuple):
    """A count divided by `exposure`: Poisson, or negative binomial for a larger variance."""

    mean: Floats
    variance: Floats
    exposure: Any

    def _get_count_parameters(self, min_excess: float) -> tuple[Floats, Floats]:
        """Return the mean of the count and the negative binomial's size."""
        mean = self.mean * self.exposure
        return mean, mean / np.maximum(self.variance * self.exposure / self.mean - 1, min_excess)

    def logpdf(self, y: Floats) -> Floats:
        count, (mean, size) = y * self.exposure, self._get_count_parameters(1e-100)
        poisson = special.xlogy(count, mean) - special.gammaln(count + 1)
        mixing = compute_log_rising_ratio(size, count) - (size + count) * np.log1p(mean / size)
        return poisson + mixing

    def cdf(self, y: Floats) -> Floats:
        count, (mean, size) = np.round(y * self.exposure), self._get_count_parameters(1e-7)
        return np.where(count < 0, 0.0, special.betainc(size, count + 1, size / (size + mean)))

    def ppf(self, level: Any) -> Floats:
        from scipy.stats import nbinom

        mean, size = self._get_count_parameters(1e-9)
        variance, level = mean * (1 + mean / size), np.broadcast_to(level, mean.shape)
        counts = np.round(GammaDistribution(mean, variance).ppf(level))
        exact = variance < _MAX_EXACT_COUNT_VARIANCE
        counts[exact] = nbinom.ppf(level[exact], size[exact], (size / (size + mean))[exact])
        return counts / self.exposure


class ProportionDistribution(NamedTuple):
    """Successes divided by `trials`: binomial, or beta-binomial for a larger variance.

    For a clearly larger variance, `cdf` and `ppf` round a beta variable to whole successes,
    because the beta-binomial's own take time proportional to `trials`.
    """

    mean: Floats
    variance: Floats
    trials: Any

    @property
    def _dispersion(self) -> Floats:
        return self.variance * self.trials / (self.mean * (1 - self.mean))

    @property
    def _is_overdispersed(self) -> Floats:
        return (self.trials > 1) & (self._dispersion > 1.2)

    def logpdf(self, y: Floats) -> Floats:
        mean, trials, dispersion = self.mean, self.trials, self._dispersion
        successes, failures = y * trials, (1 - y) * trials
        binomial = special.xlogy(successes, mean) + special.xlog1py(failures, -mean)
        binomial -= special.betaln(successes + 1, failures + 1) + np.log1p(trials)
        if (excess := dispersion - 1).max() < 1e-12:
            return binomial
        size = np.maximum((trials - dispersion) / np.maximum(excess, 1e-100), _MIN_CONCENTRATION)
        binomial += compute_log_rising_ratio(size * mean, successes)
        binomial += compute_log_rising_ratio(size * (1 - mean), failures)
        return binomial - compute_log_rising_ratio(size, trials)

    def cdf(self, y: Floats) -> Floats:
        from scipy.stats import binom

        successes = np.round(y * self.trials)
        rounded = BetaDistribution(self.mean, self.variance).cdf((successes + 0.5) / self.trials)
        exact = binom.cdf(successes, self.trials, self.mean)
        return np.where(self._is_overdispersed, rounded, exact)

    def ppf(self, level: Any) -> Floats:
        if np.all(self.trials == 1):
            return (self.mean > 1 - level) * 1.0
        from scipy.stats import binom

        rounded = np.round(self.trials * BetaDistribution(self.mean, self.variance).ppf(level))
        exact = binom.ppf(level, self.trials, self.mean)
        return np.where(self._is_overdispersed, rounded, exact) / self.trials
