"""One pass over independent rows, for a family with one or more linear predictors."""

from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np

from splinenet.arrays import Floats
from splinenet.data.source import Source
from splinenet.design.design import Design
from splinenet.design.stacked import join_chunks
from splinenet.families.distributional import DistributionalFamily, RowLikelihood
from splinenet.formula import Batch
from splinenet.linalg.chunks import DesignChunk, RowForm, pad_columns
from splinenet.splines.kernels import LANES

_DIFFERENCE_STEP = 1e-6  # of the forward differences of the scores and the information
_NESTED_STEP = 1e-4  # of a difference that is differenced again

type Pair = tuple[int, int]


class DistributionalSums(NamedTuple):
    """The sums of a pass, in the design's columns.

    Attributes
    ----------
    gram, excess
        The products with the expected information, and what the weights of a Newton step add.
    totals
        The columns' sums, if they were asked for.
    deviance, prior_penalty
        The first includes the second, which comes from the ridges and the limits.
    limited_count
        The number of rows whose scale is below its limit.
    gradients
        Row 0 is `QuadraticModel.weight_gradient`, and the others are the score's derivatives in
        the free parameters.
    scale_gradient
        With `is_marginal`, what the further predictors do to the criterion through the weights of
        the first, if one of them is the scale. It is subtracted from `score`, and is not in
        `gradients`.
    parameter_gradient, parameter_hessian
        The criterion's derivatives in the free parameters.
    """

    gram: Any
    excess: Any
    score: Floats
    totals: Floats
    deviance: float
    prior_penalty: float
    limited_count: int
    gradients: Floats
    scale_gradient: Floats
    parameter_gradient: Floats
    parameter_hessian: Floats


@dataclass(frozen=True, eq=False)
class DistributionalPass:
    """What to sum, and at which of the design's coefficients.

    Beyond its `limits`, a parameter has a cubic penalty. `log_floor` adds to the deviance as
    if each row had a further squared residual of that size. `sensitivity` is the criterion's
    derivative in each weight. With `observed`, a Newton step has the observed information,
    and with `is_exact` the criterion has it too.
    """

    design: Design
    family: DistributionalFamily
    coef: Floats
    limits: dict[int, tuple[float, float]]
    log_floor: float | None
    sensitivity: RowForm | None
    observed: bool
    is_marginal: bool
    is_exact: bool
    with_totals: bool

    def run_on(self, source: Source) -> DistributionalSums:
        return source.reduce(self._summarize_batch, summary_size=self.design.gram_size)

    @np.errstate(all="ignore")  # a step that is too long shows as a deviance that is not finite
    def _summarize_batch(self, batch: Batch) -> DistributionalSums:
        accumulator = _Accumulator(self, batch.size)
        for part, chunks in self.design.iter_predictor_chunks(batch):
            accumulator.add_rows(part, chunks)
        return accumulator.get_sums()


class _PredictorProducts:
    """X'WX and X'r. A block between two predictors is read from the sum of their rows."""

    def __init__(self, design: Design, row_count: int) -> None:
        self._design, self._row_count, self._products = design, row_count, dict[bool, Any]()

    def add_chunk(self, pair: Pair, chunk: DesignChunk, weights: Any, r: Any = 0.0) -> None:
        if (is_cross := pair[0] != pair[1]) not in self._products:
            self._products[is_cross] = self._design.make_cross_products(self._row_count)
        zeros = np.zeros(chunk.size)
        self._products[is_cross].add_chunk(chunk, weights + zeros, r + zeros)

    def get_totals(self) -> tuple[Any, Any]:
        if not self._products:
            return 0.0, 0.0
        gram, score = self._products[False].get_totals()
        if True in self._products:
            owners = self._design.column_predictors
            gram = np.where(owners == owners[:, None], gram, self._products[True].get_totals()[0])
        return gram, score


class _RowTerms:
    """The likelihood's terms in one chunk, by predictor or by pair of predictors."""

    def __init__(
        self, rows: RowLikelihood, chunks: list[DesignChunk], parameter_count: int
    ) -> None:
        self.rows, self.count = rows, len(chunks)
        self.scores = [rows.compute_score(k) for k in range(parameter_count)]
        self.pairs = list(combinations_with_replacement(range(self.count), 2))
        entries = {pair: rows.compute_information(*pair) for pair in self.pairs}
        self.information = {pair: entry for pair, entry in entries.items() if entry is not None}
        self.curvatures, self.sensitivities = dict(self.information), dict[Pair, Floats]()
        self.laplace_weights = self.information
        self._chunks = {(k, k): chunk for k, chunk in enumerate(chunks)}

    def get_chunk(self, pair: Pair) -> DesignChunk:
        if pair not in self._chunks:
            self._chunks[pair] = join_chunks([self._chunks[k, k] for k in pair])
        return self._chunks[pair]

    def compute_observed_weights(self, rows: RowLikelihood) -> dict[Pair, Floats]:
        """Return the observed information of `rows`, which are these or shifted from them."""
        weights = {}
        for k in range(self.count):
            step = _NESTED_STEP * (self.information[0, 0] ** -0.5 if self.is_shift(k) else 1.0)
            shifted = rows.shift_parameter(k, step)
            for j in range(k + 1):
                weights[j, k] = (rows.compute_score(j) - shifted.compute_score(j)) / step
        return weights

    def is_shift(self, index: int) -> bool:
        """Whether a parameter is in the response's units, and changes no expected information."""
        return index == 0 and self.rows.family.is_location

    def evaluate_sensitivities(self, form: RowForm) -> None:
        found = {pair: form(self.get_chunk(pair)) for pair in self.laplace_weights}
        self.sensitivities = {
            (j, k): each if j == k else each - found[j, j] - found[k, k]
            for (j, k), each in found.items()
        }


class _Accumulator:
    def __init__(self, options: DistributionalPass, row_count: int) -> None:
        self._options, self._coef = options, pad_columns(options.coef)
        self._products, self._excess = (_PredictorProducts(options.design, row_count) for _ in "ab")
        count, size = len(options.family.free_parameters), options.design.size + LANES
        self._gradients, self._scale_gradient = np.zeros((1 + count, size)), np.zeros(size)
        self._totals = np.zeros(size)
        self._gradient, self._hessian = np.zeros(count), np.zeros((count, count))
        self._deviance, self._prior_penalty, self._limited_count = 0.0, 0.0, 0

    def add_rows(self, batch: Batch, chunks: list[DesignChunk]) -> None:
        options, family = self._options, self._options.family
        linear: list[Any] = [chunk.multiply_vector(self._coef) for chunk in chunks]
        if batch.offset is not None:
            linear[0] += batch.offset
        rows = family.make_likelihood(batch, [*linear, *family.values])
        self._deviance -= 2 * rows.compute_log_density().sum()
        terms = _RowTerms(rows, chunks, len(chunks) + len(self._gradient))
        if options.sensitivity is not None:
            if options.is_exact:
                terms.laplace_weights = terms.compute_observed_weights(rows)
            terms.evaluate_sensitivities(options.sensitivity)
        for chunk in chunks if options.with_totals else ():
            chunk.add_transposed(np.ones(batch.size), self._totals)
        first = 0 if terms.sensitivities or options.observed else terms.count
        for index in range(first, len(terms.scores)):
            self._differentiate_terms(batch, terms, index)
        for (j, k), curvature in sorted(terms.curvatures.items()):
            ridge, score, chunk = 0.0, 0.0, terms.get_chunk((j, k))
            if j == k:
                ridge = family.get_ridge(k, rows.weights)
                self._prior_penalty += np.einsum("i,i", ridge * linear[k], linear[k])
                score, curvature = self._apply_limits(k, linear[k], terms.scores[k], curvature)
                score = score - ridge * linear[k]
                if k == family.scale_predictor and options.log_floor is not None:
                    self._prior_penalty += (squares := np.exp(options.log_floor - linear[k])).sum()
                    score += squares / 2
                    curvature = curvature + squares / 2 if options.observed else curvature
            if (information := terms.information.get((j, k))) is not None:
                self._products.add_chunk((j, k), chunk, information + ridge, score)
            if curvature is not information:
                excess = curvature if information is None else curvature - information
                self._excess.add_chunk((j, k), chunk, excess)

    def _apply_limits(
        self, index: int, linear: Floats, score: Any, curvature: Any
    ) -> tuple[Any, Any]:
        limits = self._options.limits.get(index)
        if limits is None or not (distance := linear - linear.clip(*limits)).any():
            return score, curvature
        self._prior_penalty += np.sum(np.abs(distance) ** 3) / 3
        self._limited_count += int(np.sum(distance < 0)) * (
            self._options.family.parameters[index].name == "scale"
        )
        return score - distance * np.abs(distance) / 2, curvature + np.abs(distance)

    def _differentiate_terms(self, batch: Batch, terms: _RowTerms, index: int) -> None:
        """Differentiate the information and the scores in one parameter."""
        options, family, step = self._options, self._options.family, _DIFFERENCE_STEP
        sensitivities, value = terms.sensitivities, terms.rows.linear[index]
        if terms.is_shift(index):
            step = step / np.sqrt(terms.information[0, 0])
            sensitivities = sensitivities if options.is_exact else {}
        step = np.maximum((value + step) - value, np.spacing(np.abs(value)))  # as it is rounded
        shifted = terms.rows.shift_parameter(index, step)
        if options.is_exact and sensitivities:
            weights = terms.compute_observed_weights(shifted)
        else:
            weights = {pair: shifted.compute_information(*pair) for pair in sensitivities}
        slopes = np.zeros((2, batch.size))  # through the first predictor's weights, and the others'
        for pair, each in sensitivities.items():
            slopes[min(pair[0], 1)] += each * (weights[pair] - terms.laplace_weights[pair]) / step

        def compute_observed(other: int) -> Floats:
            return (terms.scores[other] - shifted.compute_score(other)) / step

        if (row := index - terms.count) >= 0:
            values = np.full(batch.size, terms.rows.linear[index])
            score, curvature = self._apply_limits(index, values, terms.scores[index], 0.0)
            self._gradient[row] += slopes.sum() - score.sum()
            self._hessian[row, row] += np.sum(curvature)
            for k in range(terms.count):
                terms.get_chunk((k, k)).add_transposed(
                    -compute_observed(k), self._gradients[1 + row]
                )
            for other in range(row + 1):
                self._hessian[row, other] += compute_observed(terms.count + other).sum()
            return
        own, chunk = (index, index), terms.get_chunk((index, index))
        for k in range(index + 1) if options.observed else ():
            terms.curvatures[k, index] = compute_observed(k)
        if sensitivities and options.is_marginal and index and family.scale_predictor:
            chunk.add_transposed(slopes[0], self._scale_gradient)
            if options.observed:
                terms.curvatures[own] += np.abs(slopes[0])  # as if they were exponential in it
            slopes[0] = 0.0
        if sensitivities:
            chunk.add_transposed(slopes[0] + slopes[1], self._gradients[0])

    def get_sums(self) -> DistributionalSums:
        (gram, score), scale_gradient = self._products.get_totals(), self._scale_gradient[:-LANES]
        return DistributionalSums(
            gram,
            self._excess.get_totals()[0],
            score - scale_gradient,
            self._totals[:-LANES],
            float(self._deviance + self._prior_penalty),
            float(self._prior_penalty),
            self._limited_count,
            self._gradients[:, :-LANES],
            scale_gradient,
            self._gradient,
            self._hessian + np.tril(self._hessian, -1).T,
        )
