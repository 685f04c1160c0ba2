"""A spline's second derivative as a Gaussian process, whose precision is the spline's penalty."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from splinenet.arrays import Floats
from splinenet.splines.basis import Basis, CurvaturePrior

# The spectral density at the highest frequencies, relative to that at zero. It keeps the covariance
# well conditioned, and lets a strong signal overcome the prior at any frequency.
_WHITE_SHARE = 1e-4


@dataclass(frozen=True, eq=False)
class Curvature:
    """The B-spline coefficients z of f'', with the range of `basis` taken as [0, 1].

    For a linear spline they are the changes of slope, each divided by its mass.
    """

    basis: Basis

    @property
    def size(self) -> int:
        return self.basis.free_count - (0 if self.basis.periodic else 2)

    @cached_property
    def _supports(self) -> Floats:
        """The knots of each B-spline of f'', as rows."""
        basis, degree = self.basis, self.basis.degree
        knots = (basis.knots - basis.breaks[0]) / (basis.breaks[-1] - basis.breaks[0])
        offsets = np.arange(2, degree + 2) if degree > 1 else np.arange(1, 4)
        return knots[np.arange(self.size)[:, None] + offsets]

    @cached_property
    def masses(self) -> Floats:
        """The integral of each B-spline of f''."""
        return (self._supports[:, -1] - self._supports[:, 0]) / (self._supports.shape[1] - 1)

    @cached_property
    def operator(self) -> Floats:
        """The map from the spline's coefficients to z."""
        basis = self.basis
        steps = np.diff(basis.greville) / (basis.breaks[-1] - basis.breaks[0])
        slopes = np.diff(np.eye(basis.size), axis=0) / steps[:, None]
        if basis.periodic and basis.degree == 1:
            slopes = np.vstack([slopes, slopes[0]])
        return np.diff(slopes, axis=0)[: self.size] / self.masses[:, None]

    @cached_property
    def projection(self) -> Floats:
        """The map from the process to the free coefficients among z.

        A periodic f'' integrates to zero, so the mean is removed and the last one is determined.
        """
        identity = np.eye(self.size)
        return (
            (identity - self.masses / self.masses.sum())[:-1] if self.basis.periodic else identity
        )

    @cached_property
    def _squared_distances(self) -> Floats:
        centers = self._supports.mean(axis=1)
        distances = centers[:, None] - centers
        return (np.sin(np.pi * distances) / np.pi if self.basis.periodic else distances) ** 2

    def evaluate_series(self, count: int) -> Floats:
        """Return the first `count` functions of `CurvaturePrior.log_scale_series`, as columns."""
        orders, angles = np.arange(count), np.pi * (np.arange(self.size)[:, None] + 0.5) / self.size
        if self.basis.periodic:
            return np.cos((orders // 2 + 1) * 2 * angles - orders % 2 * np.pi / 2)
        return np.cos((orders + 1) * angles)

    def compute_gap_scales(self, gap_width: float) -> Floats:
        """Return the factors of the standard deviations. A bend's variance is the mass cubed."""
        return np.hypot(1, (self.masses / gap_width) ** 3) ** -0.5

    def compute_kernel(self, length: float) -> tuple[Floats, Floats]:
        """Return the stationary covariance of z, and its derivative in log `length`.

        It is the Matérn 3/2 kernel in Paciorek's form, where each coefficient's own width adds to
        the length. The spectral density at zero is about 1, so a length near zero is white noise.
        A smoother kernel is no more accurate, and its intervals are too narrow at the ends.
        """
        if not length:
            return np.diag(1 / self.masses), np.zeros((self.size, self.size))
        squares = length**2 / 2 + self.masses**2 / (4 * np.pi)
        inverses, roots = 1 / (squares[:, None] + squares), (squares / np.pi) ** 0.25
        radii = np.sqrt(3 * self._squared_distances * inverses).clip(max=100)
        decays = np.exp(-radii) * inverses * roots * roots[:, None]
        kernel, shares = decays * (1 + radii), 1 / (4 * squares)
        slopes = (decays * radii**2 - 2 * kernel) * inverses + kernel * (shares + shares[:, None])
        kernel.flat[:: self.size + 1] += _WHITE_SHARE / self.masses
        return kernel, length**2 * slopes

    def compute_covariance(self, prior: CurvaturePrior) -> Floats:
        """Return the covariance of the process at a smoothing parameter of 1."""
        series = np.array(prior.log_scale_series)
        scales = np.exp(self.evaluate_series(len(series)) @ series)
        scales *= self.compute_gap_scales(prior.gap_width)
        return self.compute_kernel(prior.correlation_length)[0] * scales * scales[:, None]

    def compute_penalty_root(self, prior: CurvaturePrior) -> Floats:
        """Return R such that |R c|^2 is the penalty of the spline with the coefficients c."""
        covariance = self.projection @ self.compute_covariance(prior) @ self.projection.T
        lower = lapack.dpotrf(covariance, lower=1)[0]
        return lapack.dtrtrs(lower, self.operator[: len(lower)], lower=1)[0]
