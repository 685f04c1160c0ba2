"""Reference implementations of layers and splines, and shared test data."""

import warnings
from functools import cache

import numpy as np
import pandas as pd
from scipy.interpolate import BSpline

import splinenet as sn
from splinenet.network.layers.builder import NetworkBuilder


def evaluate_layers(layers, inputs):
    """Return the (rows, outputs) of the layers, in the type of the layers and inputs."""
    values = np.asarray(inputs).T
    for depth, (weight, bias) in enumerate(layers):
        values = weight @ (np.maximum(values, 0) if depth else values) + bias[:, None]
    return values.T


def make_unit_builder(input_count, dtype="float64"):
    return NetworkBuilder(np.zeros(input_count), np.ones(input_count), dtype)


def evaluate_bsplines(basis, x):
    """Return scipy's design matrix, continued linearly beyond the boundaries."""
    splines = BSpline(basis.knots, np.eye(basis.size), basis.degree)
    inside = np.clip(x, basis.breaks[0], basis.breaks[-1])
    return splines(inside) + (x - inside)[:, None] * splines(inside, 1)


def multiply_row_wise(matrices):
    product = np.ones((len(matrices[0]), 1))
    for matrix in matrices:
        product = (product[:, :, None] * matrix[:, None]).reshape(len(matrix), -1)
    return product


@cache
def get_data(size=500):
    random = np.random.default_rng(0)
    data = pd.DataFrame(
        {
            "x": random.random(size),
            "z": random.lognormal(size=size),
            "w": random.normal(size=size),
            "hour": random.uniform(0, 72, size),
            "epoch": 1.7e9 + random.uniform(0, 86_400, size),
            "g": random.choice(["north", "south", "west"], size),
            "site": random.integers(0, 30, size),
            "exposure": random.uniform(1, 5, size),
        }
    )
    signal = np.sin(6 * data.x) * (1 + (data.g == "south")) + data.x * np.log(data.z)
    signal += np.cos(data.hour * np.pi / 12) + data.x * data.w + np.sin(data.epoch / 1e4)
    signal += np.sin(data.site) / 2
    return data.assign(
        day=pd.to_datetime(data.epoch, unit="s"),
        y=signal + random.normal(0, 0.3, size),
        count=random.poisson(data.exposure * np.exp(signal / 4)),
        event=random.random(size) < 0.3 + 0.1 * np.sin(6 * data.x),
        amount=random.gamma(30, (3 + np.sin(6 * data.x)) / 30),
    )


@cache
def get_fit(formula, family="gaussian"):
    return sn.gam(formula, get_data(), family=family).fit()


def predict_linear(res, data):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*outside its training range", sn.SplineNetWarning)
        return res.predict(data, which="linear").to_numpy()


def measure_max_error(net, res, data):
    """Return the largest distance between the layers and the fit's linear predictor."""
    actual = evaluate_layers(net.layers, net.encode(data))[:, 0]
    return abs(actual - predict_linear(res, data)).max()


def sample_domain(res, net, random, size=1500):
    """Return rows that cover the domain, about half of the values at knots or boundaries."""
    data = get_data().sample(size, replace=True, random_state=random).reset_index(drop=True)
    for key in net.domain.keys() & set(data.select_dtypes(float)):
        low, high = net.domain[key]
        knots = [
            basis.breaks
            for block in res._fit.design.smooths
            for name, basis in zip(block.keys, block.bases)
            if name == key
        ]
        knots = np.concatenate([[low, high], *knots]).clip(low, high)
        options = [random.uniform(low, high, size), data[key].clip(low, high)]
        options += [random.choice(knots, size), random.choice([low, high], size)]
        data[key] = np.choose(random.integers(4, size=size), options)
    return data
