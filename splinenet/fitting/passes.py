"""One pass over independent rows, for a family whose working weights depend on the fit."""

from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from splinenet.arrays import Floats, Ints
from splinenet.data.source import Source, add_summaries
from splinenet.design.design import Design
from splinenet.families import Family
from splinenet.fitting.dispersion import DispersionSums, sum_dispersion
from splinenet.fitting.moments import MomentAccumulator, Moments
from splinenet.formula.batch import Batch
from splinenet.linalg.chunks import DesignChunk, RowForm, pad_columns
from splinenet.splines.kernels import LANES

_PARAMETER_STEP = 2e-3  # of central differences; their relative error is its square over 6


def apply_floor(weights: Floats, floor: Any) -> tuple[Ints, Floats, Floats]:
    """Return the rows whose weights are under twice `floor`, what to add to each, and the slope.

    Weights that vanish make log|H| fall without limit, so that the Laplace approximation would
    favor any smoothing parameters that separate the data. In that determinant alone, weights
    level off smoothly at `floor`.
    """
    indices = np.flatnonzero(weights < 2 * floor)
    floor = floor[indices] if np.ndim(floor) else floor
    slopes = weights[indices] / (2 * floor)
    return indices, floor * (1 - slopes) ** 2, slopes


class PassTotals(NamedTuple):
    """The sums beside the moments.

    Row 0 of `gradients` is `QuadraticModel.weight_gradient`, and the others are the derivatives
    of the score in each free parameter. The next two are the criterion's derivatives in those.
    """

    gradients: Floats
    parameter_gradient: Floats
    parameter_hessian: Floats
    saturated_likelihood: float
    dispersion: DispersionSums
    boundary_count: int


class PassSums(NamedTuple):
    """The moments of the working residuals, whose `rss` is the deviance, and the other sums."""

    moments: Moments
    totals: PassTotals
    floor_gram: Any


@dataclass(frozen=True, eq=False)
class LikelihoodPass:
    """What to sum, and at which of the design's coefficients.

    With `coef` None, the linear predictor is the family's guess, and the score is that of the
    whole working response. `sensitivity` is the criterion's derivative in each weight. With
    `expected`, the weights are the expected information. `floor` is for `apply_floor`, at a prior
    weight of 1.
    """

    design: Design
    family: Family
    coef: Floats | None
    scale: float
    estimates_scale: bool
    sensitivity: RowForm | None = None
    with_totals: bool = False
    expected: bool = False
    floor: float = 0.0

    def run_on(self, source: Source) -> PassSums:
        return source.reduce(self._summarize_batch, summary_size=self.design.gram_size)

    @np.errstate(all="ignore")  # a step that is too long shows as a deviance that is not finite
    def _summarize_batch(self, batch: Batch) -> PassSums:
        design, family, totals, floor_products = self.design, self.family, None, None
        coef = None if self.coef is None else pad_columns(self.coef)
        accumulator = MomentAccumulator(design, batch.size, self.with_totals)
        for part, rows in design.iter_chunks(batch):
            assert part.response is not None
            linear = (
                family.guess_linear(part.response) if coef is None else rows.multiply_vector(coef)
            )
            if part.offset is not None and coef is not None:
                linear += part.offset
            state = family.evaluate_rows(part, linear)
            is_expected = self.expected or coef is None
            weights = state.information if is_expected else family.compute_curvature(state)
            score, deviance = state.score, family.compute_deviance(state)
            if coef is None:
                score = score + weights * (linear if part.offset is None else linear - part.offset)
            accumulator.add_chunk(rows, weights, score, deviance)

            gradients = np.zeros((1 + len(family.free_parameters), design.size + LANES))
            sensitivities = None if self.sensitivity is None else self.sensitivity(rows)
            if sensitivities is not None:
                indices, additions, slopes = apply_floor(weights, self.floor * state.weights)
                if len(indices):
                    floor_products = floor_products or design.make_cross_products(0)
                    floor_products.add_chunk(rows.take_rows(indices), additions, additions)
                    sensitivities[indices] *= slopes
                slopes = family.compute_curvature_slope(part, state, weights)
                rows.add_transposed(sensitivities * slopes, gradients[0])
            saturated = family.compute_saturated_likelihood(state) if gradients[1:].size else 0.0
            derivatives = self._differentiate_parameters(
                part, rows, linear, deviance / 2 - saturated, sensitivities, gradients[1:]
            )
            dispersion = DispersionSums()
            if self.estimates_scale:
                dispersion = sum_dispersion(family, state, self.scale)
            boundary_count = np.count_nonzero(family.mark_boundary(state.mean))
            found = PassTotals(gradients, *derivatives, saturated, dispersion, int(boundary_count))
            totals = found if totals is None else add_summaries(totals, found)
        assert totals is not None
        return PassSums(
            accumulator.get_moments(),
            totals,
            floor_products.get_totals()[0] if floor_products else 0.0,
        )

    def _differentiate_parameters(
        self,
        batch: Batch,
        rows: DesignChunk,
        linear: Floats,
        loss: float,
        sensitivities: Floats | None,
        score_gradients: Floats,
    ) -> tuple[Floats, Floats]:
        """Return the criterion's derivatives in the free parameters, and fill `score_gradients`.

        `loss` is the negative log-likelihood at the family's own parameters.
        """
        values, step = self.family.free_parameters, _PARAMETER_STEP
        shifts, count = step * np.eye(len(values)), len(values)

        def evaluate_shifted(shift: Floats) -> tuple[Any, Floats, Floats]:
            family = self.family.replace_parameters(values + shift)
            state = family.evaluate_rows(batch, linear)
            value = family.compute_deviance(state) / 2 - family.compute_saturated_likelihood(state)
            return (value - loss) / self.scale, state.score, family.compute_curvature(state)

        gradient, hessian, increases = np.zeros(count), np.zeros((count, count)), np.zeros(count)
        for j, shift in enumerate(shifts):
            above, below = evaluate_shifted(shift), evaluate_shifted(-shift)
            gradient[j], score, curvature = ((a - b) / (2 * step) for a, b in zip(above, below))
            hessian[j, j], increases[j] = (above[0] + below[0]) / step**2, above[0]
            rows.add_transposed(score, score_gradients[j])
            if sensitivities is not None:
                gradient[j] += sensitivities @ curvature
        for j, k in combinations(range(count), 2):
            both = evaluate_shifted(shifts[j] + shifts[k])[0]
            hessian[j, k] = hessian[k, j] = (both - increases[j] - increases[k]) / step**2
        return gradient, hessian
