"""The `Posterior` interface: the mean and covariance of any linear function of the coefficients."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from splinenet.arrays import Floats
from splinenet.linalg.chunks import DesignChunk, RowForm, pad_columns
from splinenet.linalg.rank import compute_whitening
from splinenet.posterior.cones import constrain_covariance, project_draws
from splinenet.posterior.correction import Correction, compute_correction
from splinenet.posterior.covariances import BlockCovariance, Covariance, expand_inverse
from splinenet.posterior.estimate import Adjustment, Estimate
from splinenet.posterior.variances import VarianceModel
from splinenet.threads import limit_blas_threads


@dataclass(frozen=True, eq=False)
class Posterior(Estimate):
    """A normal approximation to the distribution of `params`, the user's coefficients.

    Tests and `params_covariance` take the smoothing parameters and the knots as known. Intervals
    for functions, and draws, use the corrected covariance, which allows for both.
    """

    @cached_property
    def variance_model(self) -> VarianceModel:
        return VarianceModel(self)

    def adjust_each(self, contrasts: Floats) -> Adjustment:
        """Return the adjustment of each row of `contrasts`, on the first coordinates."""
        if self.sandwich is not None or not self.variance_model.priors:
            return Adjustment(np.ones(len(contrasts)), np.full(len(contrasts), self.df))
        with limit_blas_threads(self.design.dense_size):
            return self.variance_model.adjust_each(self._pad_contrasts(contrasts))

    def adjust_joint(self, contrasts: Floats) -> Adjustment:
        """Like `adjust_each`, for the model's F test of all the rows."""
        if not self.variance_model.priors:
            return Adjustment(1.0, self.scale_df)
        padded = self._pad_contrasts(contrasts)
        solved = self.hessian.solve(padded)
        return self.adjust_solved(solved @ compute_whitening(padded.T @ solved))

    def adjust_solved(self, solved: Floats) -> Adjustment:
        if not (self.variance_model.priors and solved.size):
            return Adjustment(1.0, self.scale_df)
        with limit_blas_threads(self.design.dense_size):
            return self.variance_model.adjust_joint(solved)

    def _pad_contrasts(self, contrasts: Floats) -> Floats:
        return np.pad(contrasts.T, [(0, len(self.coef) - contrasts.shape[1]), (0, 0)])

    def restrict_contrasts(self, contrasts: Floats) -> Floats:
        """Map rows of contrasts of `params` to the dense coordinates."""
        return self.reparameterization.restrict_rows(
            self.design.orthogonalize_contrasts(contrasts).T
        ).T

    @cached_property
    def _covariance(self) -> Floats:
        """The Bayesian covariance of `coef`, whose penalty term allows for the smoothing bias."""
        if self.sandwich is None:
            return self.scale * self.hessian.get_inverse_block(slice(None))
        return self.hessian.compute_sandwich(
            self.sandwich.meat + self.scale * self.prior_information
        )

    @cached_property
    def design_coef(self) -> Floats:
        with limit_blas_threads():
            estimate = self.joint or self
            return estimate.reparameterization.expand_rows(estimate.coef)

    def _expand_covariance(self, covariance: Floats, root: Floats | None = None) -> Covariance:
        """Return ``covariance + root @ root.T`` in the design's columns, under any shapes."""
        if self.cones and root is not None:  # the constraints act on the whole error
            covariance, root = covariance + root @ root.T, None
        for cone in self.cones.values():
            covariance = constrain_covariance(covariance, self.coef, cone)
        coordinates, layout = self.reparameterization.dense_map, self.design.layout
        matrix = coordinates.expand_matrix(covariance)
        if (extra := self.unsupported_root) is not None:
            extra = extra if layout is None else extra[layout.dense_indices]
            matrix += extra @ extra.T
        matrix = (matrix + matrix.T) / 2
        if root is not None:
            # B-splines are local, so a large variance in a gap causes no cancellation elsewhere.
            root = coordinates.expand_rows(root)
            matrix += root @ root.T
        if self.joint is None:
            return Covariance(matrix)
        return BlockCovariance(matrix, self.joint.hessian.elimination, self.scale)

    @cached_property
    def _design_covariance(self) -> Covariance:
        with limit_blas_threads(self.design.dense_size):
            return self._expand_covariance(self._covariance)

    @cached_property
    def _correction(self) -> Correction:
        with limit_blas_threads(self.design.dense_size):
            return compute_correction(self)

    @cached_property
    def corrected_covariance(self) -> Covariance:
        """The corrected covariance, in the design's columns."""
        root, variances = self._correction
        with limit_blas_threads(self.design.dense_size):
            return self._expand_covariance(self._covariance + np.diag(variances), root)

    @cached_property
    def _padded_coef(self) -> Floats:
        return pad_columns(self.design_coef)

    @cached_property
    def params(self) -> Floats:
        return self.design.restore_params(self.design_coef)

    @cached_property
    def params_covariance(self) -> Floats:
        matrix = self._design_covariance.to_dense()
        return self.design.restore_params(self.design.restore_params(matrix).T)

    @cached_property
    def standard_errors(self) -> Floats:
        covariance, design = self._design_covariance, self.design
        variances, count = covariance.compute_variances().copy(), design.parametric_count
        leading = design.restore_params(design.restore_params(covariance.matrix[:count, :count]).T)
        variances[:count] = leading.diagonal()
        return np.sqrt(variances.clip(0))

    def compute_moments(self, contrasts: Any, *, corrected: bool = False) -> tuple[Floats, Floats]:
        """Return the mean and covariance of ``contrasts @ params``; the matrix may be sparse."""
        # In the design's own columns, a combination of nearly collinear ones does not cancel.
        contrasts = self.design.orthogonalize_contrasts(contrasts)
        covariance = self.corrected_covariance if corrected else self._design_covariance
        return contrasts @ self.design_coef, covariance.transform_contrasts(contrasts)

    def compute_leading_covariance(self, contrasts: Floats) -> Floats:
        """Return the covariance of combinations of the first coordinates of `coef`."""
        size = contrasts.shape[1]
        return contrasts @ self._covariance[:size, :size] @ contrasts.T

    def compute_linear(self, chunk: DesignChunk) -> Floats:
        """Return the linear predictor of each row, without any offset."""
        return chunk.multiply_vector(self._padded_coef)

    def make_variance_function(self) -> RowForm:
        """Return the function that gives the corrected variance of each row's linear predictor."""
        covariance = self.corrected_covariance
        return lambda chunk: np.maximum(covariance.compute_row_variances(chunk), 0)

    def make_leverage_function(self) -> RowForm:
        """Return the function that gives each row's leverage per unit of working weight."""
        estimate = self.joint or self
        return expand_inverse(estimate.reparameterization, estimate.hessian).compute_row_variances

    def draw_params(self, count: int, rng: np.random.Generator) -> Floats:
        """Return `count` draws of `params` as columns, with the corrected covariance and shapes."""
        draws = self.hessian.transform_normals(rng.standard_normal((len(self.coef), count)))
        draws *= self.scale**0.5
        if self.sandwich is not None:
            draws = compute_symmetric_root(self._covariance) @ rng.standard_normal(draws.shape)
        correction = self._correction
        draws += correction.root @ rng.standard_normal((correction.root.shape[1], count))
        draws += np.sqrt(correction.variances)[:, None] * rng.standard_normal(draws.shape)
        if self.cones:
            covariance = self._covariance + correction.root @ correction.root.T
            covariance, coef = covariance + np.diag(correction.variances), self.coef[:, None]
            draws = project_draws(coef + draws, covariance, self.cones.values()) - coef
        draws = self.design_coef[:, None] + self.reparameterization.expand_rows(draws)
        if (joint := self.joint) is not None:
            normals = self.scale**0.5 * rng.standard_normal((len(joint.coef), count))
            normals[joint.hessian.dense_indices] = 0.0
            draws += joint.reparameterization.expand_rows(joint.hessian.transform_normals(normals))
        if (root := self.unsupported_root) is not None:
            draws += root @ rng.standard_normal((root.shape[1], count))
        return self.design.restore_params(draws)


def compute_symmetric_root(covariance: Floats) -> Floats:
    """Return R with R R' = `covariance`, independent of the signs of its eigenvectors."""
    units = np.sqrt(np.where(covariance.diagonal() > 0, covariance.diagonal(), 1.0))
    variances, rotation = np.linalg.eigh(covariance / units / units[:, None])
    return units[:, None] * (rotation * np.sqrt(variances.clip(0))) @ rotation.T
