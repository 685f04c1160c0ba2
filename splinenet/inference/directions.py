"""Order the directions of a test from smooth to rough on the scale of the covariates' ranks.

A roughness penalty in the covariate's own units puts its smoothest directions on the few rows of a
long tail. On the ranks they are cosines, and every row has about the same leverage.
"""

import numpy as np

from splinenet.arrays import Floats, compute_kronecker
from splinenet.formula import Batch
from splinenet.linalg.rank import compute_whitening
from splinenet.posterior.posterior import Posterior
from splinenet.posterior.profile import Profile
from splinenet.splines.kernels import LANES

_LEVEL_PRECISION = 12.0  # the cosine of j half-periods has the prior variance 1 / (this + j^2)
_MIN_MASS = 0.01  # relative to the mean, for a basis function that covers no row of the sample


def _compute_prior_root(posterior: Posterior, index: int, sample: Batch) -> Floats:
    """Return a root of the covariance of component `index` under a random walk in the ranks."""
    component = posterior.design.components[index]
    if not (bases := component.term.bases):
        indices = posterior.get_indices(component)
        # Distinct variances make the eigenvectors unique in a balanced design.
        variances = np.linspace(1.0, 0.9, len(indices))
        squares = posterior.hessian.get_gram_block(indices, indices).diagonal()
        return np.diag(np.sqrt(variances / np.where(squares > 0, squares, np.inf)))
    totals = np.zeros(component.size + LANES)
    component.term.evaluate_component(sample, {}).add_transposed(np.ones(sample.size), totals)
    shares = totals[:-LANES].reshape([basis.size for basis in bases]) / sample.size
    masses = [
        np.moveaxis(shares, axis, 0).reshape(size, -1).sum(axis=1) + _MIN_MASS / size
        for axis, size in enumerate(shares.shape)
    ]
    levels = [np.diag(mass) for mass in masses]
    precision = _LEVEL_PRECISION * compute_kronecker(levels)
    for axis, mass in enumerate(masses):
        steps = np.diff(np.eye(len(mass)), axis=0) / np.sqrt((mass[1:] + mass[:-1]) / 2)[:, None]
        factors = [*levels[:axis], steps.T @ steps / np.pi**2, *levels[axis + 1 :]]
        precision += compute_kronecker(factors)
    block = posterior.reparameterization.get_block(index)
    return compute_whitening(block.T @ precision @ block)


def order_directions(profile: Profile, directions: Floats, sample: Batch) -> tuple[Floats, Floats]:
    """Rotate orthonormal `directions`, and return them with their prior variances.

    The first has the largest, which is 1.
    """
    posterior, loadings = profile.posterior, directions.T @ profile.information
    owners = posterior.reparameterization.component_indices
    covariance = np.zeros((len(loadings), len(loadings)))
    for index in np.unique(owners[profile.indices]):
        positions = np.flatnonzero(owners[profile.indices] == index)
        rows = np.flatnonzero(owners == index).searchsorted(profile.indices[positions])
        root = _compute_prior_root(posterior, index, sample)[rows]
        # Each component gets the same total variance, whatever its units.
        total = np.sum(root * (profile.gram[positions[:, None], positions] @ root))
        root = loadings[:, positions] @ root
        covariance += root @ root.T / (total or 1.0)
    variances, rotation = np.linalg.eigh(covariance)
    rotated = directions @ rotation[:, ::-1]
    rotated *= np.copysign(1.0, profile.score @ rotated)  # an eigenvector's own sign is arbitrary
    return rotated, variances[::-1].clip(0) / (variances.max(initial=0) or 1)
