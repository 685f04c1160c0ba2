"""A predicted quantity as a function of the linear predictors, with its derivatives.

Arrays are indexed by output, then by linear predictor, then by row. A response with levels has an
output for the probability of each, and any other has one.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from splinenet.arrays import Floats
from splinenet.errors import require_choice
from splinenet.fitting.fit import Fit

_STEP = 1e-4


@dataclass(frozen=True, eq=False)
class Response:
    """`which` is "mean", "linear" or the name of a parameter."""

    fit: Fit
    which: str = "mean"

    def __post_init__(self) -> None:
        fit = self.fit
        names = fit.family.compute_parameters(np.ones((len(fit.design.predictors), 0)), fit.scale)
        require_choice("which", self.which, dict.fromkeys(["mean", "linear", *names]))

    @property
    def labels(self) -> Any:
        """The name of each output, or None if there is only one."""
        family, levels = self.fit.family, self.fit.encoding.response_levels or ()
        if self.which == "linear" and family.response_format == "classes":
            return levels[1:]
        if self.which == "linear" and len(family.predictor_names) > 1:
            return family.predictor_names
        return levels if self.which == "mean" and family.response_format != "number" else None

    @property
    def is_linear(self) -> bool:
        family = self.fit.family
        return self.which == "linear" or (self._is_inverse_link and family.link.is_identity)

    @property
    def _is_inverse_link(self) -> bool:
        return self.which == "mean" and not self.fit.family.is_distributional

    def compute_values(self, linear: Floats) -> Floats:
        family = self.fit.family
        if self.which == "linear":
            return linear
        if self.which == "mean":
            return np.atleast_2d(family.compute_expectation(linear))
        return family.compute_parameters(linear, self.fit.scale)[self.which][None]

    def compute_slopes(self, linear: Floats, values: Floats) -> Floats:
        """Return the derivative of each output in each predictor, given `compute_values`."""
        count, family = len(linear), self.fit.family
        if self.is_linear:
            return np.broadcast_to(np.eye(count)[..., None], (count, *linear.shape))
        if self._is_inverse_link:
            return family.link.compute_slope(linear.clip(*family.linear_range), values)[None]
        slopes = []
        for index, direction in enumerate(np.eye(count)[..., None]):
            is_location = family.is_location and not index  # its unit is that of the response
            step = _STEP * (np.ptp(self.fit.data_summary.response) if is_location else 1.0)
            below, above = (self.compute_values(linear + s * direction) for s in (-step, step))
            slopes.append((above - below) / (2 * step))
        return np.stack(slopes, axis=1)

    def compute_curvatures(self, linear: Floats, values: Floats, slopes: Floats) -> Floats:
        """Return the derivative of `slopes` in each predictor, on a new axis before the rows."""
        if self._is_inverse_link:
            ratios = self.fit.family.link.compute_log_slope_derivative(linear, values)
            return np.nan_to_num(slopes * ratios)[:, :, None]
        curvatures = []
        for shift in 10 * _STEP * np.eye(len(linear))[..., None]:
            below, above = (
                self.compute_slopes(each, self.compute_values(each))
                for each in (linear - shift, linear + shift)
            )
            curvatures.append((above - below) / (20 * _STEP))
        return np.stack(curvatures, axis=2)
