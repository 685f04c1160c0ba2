"""Robust covariances for autoregressive errors or several predictors, from whitened rows."""

from collections.abc import Sequence
from dataclasses import replace

from splinenet.data.source import TableSource
from splinenet.fitting.fit import Fit
from splinenet.fitting.whitening import whiten_fit
from splinenet.inference.robust import apply_cov_type


def copy_sandwiches(origin: Fit, target: Fit) -> Fit:
    """Return `target` with the sandwiches of `origin`. The two differ at most by `whiten_fit`."""
    if origin.autoregression is target.autoregression and origin.design is target.design:
        return origin
    posterior = replace(target.posterior, sandwich=origin.posterior.sandwich)
    return replace(target, posterior=posterior, test_sandwich=origin.test_sandwich)


def apply_serial_cov_type(
    fit: Fit, sources: Sequence[TableSource], cov_type: str, maxlags: int | None
) -> Fit:
    """`apply_cov_type` for any fit."""
    if fit.autoregression is None and len(fit.design.predictors) == 1:
        return apply_cov_type(fit, sources, cov_type, maxlags)
    if cov_type != "nonrobust":
        return copy_sandwiches(apply_cov_type(*whiten_fit(fit, sources), cov_type, maxlags), fit)
    if not fit.uses_quasi_likelihood:
        return fit
    sandwich = apply_cov_type(*whiten_fit(fit, sources), "HC3", None).posterior.sandwich
    return replace(fit, test_sandwich=sandwich)
