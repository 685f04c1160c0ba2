"""The variance between groups, which a prediction for an unseen level must add."""

from dataclasses import replace

import numpy as np

from splinenet.arrays import Floats
from splinenet.families import Family
from splinenet.formula import Batch
from splinenet.linalg.chunks import pad_columns
from splinenet.posterior.posterior import Posterior

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(21)


def compute_new_level_variances(posterior: Posterior, batch: Batch) -> Floats | None:
    """Return the prior variance of each row's unseen random effects, or None if it has none."""
    variances = None
    for prior in posterior.variance_model.priors:
        key = str(prior.term.group_key)
        if not prior.term.predictor and len(rows := np.flatnonzero(batch.codes[key] < 0)):
            unseen = batch.take(rows)
            unseen = replace(unseen, codes=unseen.codes | {key: np.zeros(len(rows), np.int32)})
            covariance = pad_columns(prior.compute_covariance(posterior.scale))
            variances = np.zeros(batch.size) if variances is None else variances
            variances[rows] += prior.term.evaluate_component(unseen, {}).compute_quadratic(
                covariance
            )
    return variances


def compute_new_level_df(posterior: Posterior) -> float:
    """Return Satterthwaite's degrees of freedom for the total variance of a typical new row."""
    if np.isinf(posterior.scale_df):
        return np.inf
    information = (posterior.joint or posterior).hessian.gram_diagonal
    parts, dfs = [posterior.scale_df + posterior.total_edf], [posterior.scale_df]
    for prior in posterior.variance_model.priors:
        parts.append(float(information[prior.indices].sum(axis=0) @ prior.variances))
        dfs.append(max(len(prior.indices) - 1, 1))
    return sum(parts) ** 2 / float(np.sum(np.square(parts) / dfs))


@np.errstate(all="ignore")
def integrate_means(family: Family, linear: Floats, variances: Floats) -> tuple[Floats, Floats]:
    """Return the mean and the standard deviation of the mean, over a normal linear predictor."""
    means = family.compute_mean(linear[:, None] + np.sqrt(variances)[:, None] * _NODES)
    mean = np.average(means, 1, _WEIGHTS)
    return mean, np.sqrt(np.average((means - mean[:, None]) ** 2, 1, _WEIGHTS))
