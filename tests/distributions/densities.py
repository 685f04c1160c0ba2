"""Log densities from scipy.stats, with each parameter on its link's scale."""

import numpy as np
from scipy import special, stats


def compute_tweedie_density(y, mean, scale, power, term_count=80):
    rate, shape = mean ** (2 - power) / (scale * (2 - power)), (2 - power) / (power - 1)
    counts, unit = np.arange(1, term_count + 1)[:, None], mean / (rate * shape)
    densities = stats.gamma.logpdf(np.where(y > 0, y, 1), counts * shape, scale=unit)
    terms = stats.poisson.logpmf(counts, rate) + densities
    return np.where(y > 0, special.logsumexp(terms, axis=0), -rate)


def compute_log_density(family, y, first, second, third=None, fourth=None):
    mean, scale = np.exp(first), np.exp(second)
    match family:
        case "gaussian":
            return stats.norm.logpdf(y, first, np.sqrt(scale))
        case "student_t":
            return stats.t.logpdf(y, np.exp(third), first, np.sqrt(scale))
        case "sinh_arcsinh":
            tail = np.exp(fourth)
            z = (y - first) / np.sqrt(scale) * tail
            angle = np.arcsinh(z) / tail - third
            slope = np.cosh(angle) / np.sqrt(scale * (1 + z**2))
            return stats.norm.logpdf(np.sinh(angle)) + np.log(slope)
        case "gamma":
            return stats.gamma.logpdf(y, 1 / scale, scale=mean * scale)
        case "beta":
            return stats.beta.logpdf(y, special.expit(first) / scale, special.expit(-first) / scale)
        case "tweedie":
            return compute_tweedie_density(y, mean, scale, 1 + special.expit(third))
        case "negative_binomial":
            return stats.nbinom.logpmf(y, 1 / scale, 1 / (1 + scale * mean))
        case "zero_inflated_poisson":
            counts = stats.poisson.logpmf(y, mean)
        case "zero_inflated_negative_binomial":
            counts = compute_log_density("negative_binomial", y, first, third)
    excess = np.where(y == 0, special.log_expit(second), -np.inf)
    return np.logaddexp(excess, special.log_expit(-second) + counts)
