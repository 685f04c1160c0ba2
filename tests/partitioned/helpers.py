"""Simulated data and partitioning functions for the Dask tests."""

from itertools import pairwise

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd


def simulate_data(size, seed=0):
    """Return rows sorted by x, in which the level "a" occurs only near the end."""
    rng = np.random.default_rng(seed)
    x, z, u = np.sort(rng.uniform(0, 1, size)), rng.lognormal(size=size), rng.normal(size=size)
    g = np.where((x > 0.8) & (u > -0.5), "a", rng.choice(["b", "c", "d"], size))
    school = rng.integers(0, 25, size)
    signal = np.sin(5 * x) + 0.3 * np.log(z) + 0.5 * (g == "c") + 0.3 * np.sin(school)
    mean = np.exp(signal)
    return pd.DataFrame(
        {
            "x": x,
            "z": z,
            "u": u,
            "g": g,
            "school": school,
            "flag": rng.random(size) < 0.4,
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, size), "D"),
            "w": rng.uniform(0.5, 2, size),
            "y": signal + rng.normal(0, 0.4, size),
            "yes": rng.random(size) < mean / (1 + mean),
            "count": rng.poisson(mean * rng.gamma(3, 1 / 3, size)),
            "amount": rng.gamma(4, mean / 4),
        },
        index=np.arange(size) * 3 + 7,
    )


def from_partitions(partitions, read=lambda partition: partition):
    """Return a Dask frame of exactly these partitions; `read` is applied on every read."""
    with dask.config.set({"dataframe.convert-string": False}):
        tasks = [dask.delayed(read, pure=False)(partition) for partition in partitions]
        return dd.from_delayed(tasks, meta=partitions[0].iloc[:0], verify_meta=False)


def split_frame(data, fractions=(0, 0.1, 0.1, 0.45, 0.8, 1), **options):
    """Split at `fractions` of the rows; by default partitions 0, 2 and 6 are empty."""
    boundaries = [0, *(round(fraction * len(data)) for fraction in fractions), len(data)]
    return from_partitions(
        [data.iloc[start:stop] for start, stop in pairwise(boundaries)], **options
    )


def assert_same_fit(actual, expected):
    """Assert that two results agree to 1e-8 of the largest entry."""
    assert list(actual.params.index) == list(expected.params.index)
    assert actual.nobs == expected.nobs
    for name in "params", "bse", "edf", "scale", "deviance":
        expected_values = np.asarray(getattr(expected, name))
        tolerance = 1e-8 * np.abs(expected_values).max()
        np.testing.assert_allclose(
            getattr(actual, name), expected_values, 0, tolerance, err_msg=name
        )
