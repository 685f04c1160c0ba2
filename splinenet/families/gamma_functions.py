"""Derivatives of the log gamma function, in forms that do not cancel at large arguments."""

from typing import Any

import numpy as np
from scipy import special

_SHIFT = 7  # from there, the asymptotic series has a relative error of 1e-10


def compute_trigamma(x: Any) -> Any:
    """Return the second derivative, several times faster than scipy's `polygamma`."""
    total = np.zeros(np.shape(x))
    for _ in range(_SHIFT):
        total += 1 / (x * x)
        x = x + 1
    inverse = 1 / x
    square = inverse * inverse
    series = 1 / 6 + square * (-1 / 30 + square * (1 / 42 + square * (-1 / 30 + square * 5 / 66)))
    return total + inverse + square * (0.5 + inverse * series)


def compute_digamma_gap(x: Any) -> Any:
    """Return log(x) - digamma(x)."""
    square = 1 / (x * x)
    series = 0.5 / x + square * (1 / 12 - square * (1 / 120 - square / 252))
    return np.where(x > 50, series, np.log(x) - special.digamma(x))


def compute_shape_information(shape: Any) -> Any:
    """Return x^2 trigamma(x) - x: the information on the log of a gamma distribution's shape."""
    series = 0.5 + (1 / 6 - 1 / (30 * shape * shape)) / shape
    return np.where(shape > 100, series, shape * (shape * compute_trigamma(shape) - 1))
