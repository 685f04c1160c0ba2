"""Simulated responses of each family, from numpy's generators."""

import numpy as np
import pandas as pd
from scipy import special


def _draw_tweedie(rng, mean, scale, power=1.4):
    counts = rng.poisson(mean ** (2 - power) / (scale * (2 - power)))
    return rng.gamma(counts * (2 - power) / (power - 1), scale * (power - 1) * mean ** (power - 1))


def _draw_counts(rng, mean, alpha):
    return rng.poisson(mean * rng.gamma(1 / alpha, alpha, len(mean)))


def draw_response(family, rng, first, second):
    """Return a response whose first two linear predictors vary as `first` and `second` do."""
    size, mean, scale = len(first), np.exp(1 + first), np.exp(second)
    match family:
        case "gaussian" | "quantile":
            return first + rng.normal(size=size) * np.sqrt(scale) / 2
        case "student_t":
            return first + rng.standard_t(4, size) * np.sqrt(scale) / 2
        case "sinh_arcsinh":
            angles = 1.2 * (np.arcsinh(rng.normal(size=size)) + 0.4)
            return first + np.sinh(angles) * np.sqrt(scale) / 2
        case "gamma":
            return mean * rng.gamma(4 / scale, scale / 4)
        case "beta":
            return rng.beta(12 / scale * special.expit(first), 12 / scale * special.expit(-first))
        case "tweedie":
            return _draw_tweedie(rng, mean, 1.5 * scale)
        case "negative_binomial":
            return _draw_counts(rng, 3 * mean, scale / 2)
        case "zero_inflated_poisson":
            return rng.poisson(mean) * (rng.logistic(size=size) > second - 0.7)
        case "zero_inflated_negative_binomial":
            return _draw_counts(rng, 3 * mean, 0.3) * (rng.logistic(size=size) > second - 0.7)
        case "ordinal":
            return np.searchsorted([-1.2, 0, 1.5], 1.5 * first + rng.logistic(size=size))
        case "multinomial":
            utilities = 1.5 * np.array([0 * first, first, second]) + rng.gumbel(size=(3, size))
            return np.array(list("abc"))[utilities.argmax(axis=0)]
    raise ValueError(family)


# Each family with the parameter of a second formula, if the model has one.
MODELS = [
    ("gaussian", "scale"),
    ("gamma", "scale"),
    ("negative_binomial", "scale"),
    ("beta", None),
    ("beta", "scale"),
    ("student_t", None),
    ("student_t", "scale"),
    ("tweedie", None),
    ("tweedie", "scale"),
    ("sinh_arcsinh", "scale"),
    ("zero_inflated_poisson", "zero_probability"),
    ("zero_inflated_negative_binomial", "zero_probability"),
    ("ordinal", None),
    ("multinomial", None),
]


def simulate_family(family, parameter, n=400, seed=0):
    """Return covariates x, z, v, a factor g, weights w, and y, which depends on x and on z."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({name: rng.uniform(size=n) for name in "xzv"})
    data["g"], data["w"] = rng.choice(list("pqr"), n), rng.integers(1, 4, n).astype(float)
    second = np.cos(4 * data.z.to_numpy()) * bool(parameter or family == "multinomial")
    data["y"] = draw_response(family, rng, np.sin(6 * data.x.to_numpy()), second)
    return data


def make_formulas(parameter, first="s(x)", second="s(z)"):
    return [f"y ~ {first}", *[f"{parameter} ~ {second}"] * bool(parameter)]
