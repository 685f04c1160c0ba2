"""The objective for a `DistributionalFamily`: all its linear predictors and constants at once."""

from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import eigh, solve_triangular

from splinenet.arrays import Floats
from splinenet.data.source import SAMPLE_SIZE, Source, add_summaries
from splinenet.design.design import Design
from splinenet.design.reparameterization import Reparameterization
from splinenet.errors import DataError
from splinenet.families import DistributionalFamily, Family
from splinenet.fitting.distributional_pass import DistributionalPass, DistributionalSums
from splinenet.fitting.fit import Fit
from splinenet.fitting.moments import Moments, compute_linear_moments
from splinenet.fitting.objective import (
    Evaluation,
    FinalState,
    Objective,
    ParameterDerivatives,
    is_step_negligible,
)
from splinenet.fitting.quadratic import Solution
from splinenet.fitting.smoothing import guess_log_lambdas
from splinenet.fitting.states import compute_predictors
from splinenet.formula import Batch
from splinenet.linalg.chunks import RowForm
from splinenet.linalg.factorization import DenseCholesky, Factorization
from splinenet.posterior.covariances import expand_inverse

_MAX_OBSERVED_SIZE = 800  # coefficients; each Newton step needs an eigendecomposition
_MAX_EXCESS = 1e8  # of the observed over the expected information; their difference then cancels
_START_RADIUS = 3.0  # with few rows, the first quadratic models are poor guides to the smoothing
_RESTART_RADIUS = 0.5
_SCORING_PASSES, _MIN_SCORING_ROWS, _MIN_LONG_ROWS = 5, 5_000, 50_000
# Bounds on the last step, in squared standard errors. With many rows, the error after it is far
# smaller. A calibrated loss is itself approximate.
_LONG_TOLERANCE, _LOSS_TOLERANCE = 2.0, 0.01
# A Newton step keeps a share of the expected information: half at this squared step, and less
# nearer the optimum.
_NEWTON_DECREMENT, _MIN_DAMPING = 10.0, 0.02
_DAMPED_PASSES, _DAMPING_DECAY = 10, 0.7
# With default smooths, the prior of a scale spreads this many typical squared residuals over all
# rows. It keeps a falling trend from running on through the last few of them.
_PRIOR_ROWS, _MEDIAN_CHI_SQUARE = 0.5, 0.455
_START_SAMPLE_SIZE = 5_000
_LOG_PROJECTION_PENALTY = -12.0  # relative to the first guess; it keeps given coefficients
_MAX_CONFOUNDING = 0.99  # the share of a constant's information that the coefficients may take
_SEPARATED_ERROR = 30.0  # a standard error of log odds that only diverging coefficients have


class _PassStatistics(NamedTuple):
    information: Any
    prior_penalty: float
    limited_count: int


def _has_default_bases(design: Design) -> bool:
    return all(margin.has_default_knots for term in design.smooths for margin in term.margins)


def needs_exact_criterion(fit: Fit) -> bool:
    """Whether a fit on given bases has so few rows that the observed information changes it."""
    design, family = fit.design, fit.family
    assert isinstance(family, DistributionalFamily)
    is_small = fit.nobs <= SAMPLE_SIZE and design.size <= _MAX_OBSERVED_SIZE and not design.layout
    is_regular = fit.converged and not fit.separated and family.has_likelihood
    is_penalized = len(fit.posterior.smoothing) > 0 and not _has_default_bases(design)
    return is_small and is_regular and is_penalized and not family.has_exact_information


class DistributionalObjective(Objective):
    """The arguments are those of `LikelihoodObjective`.

    At the joint mode, a scale can fall without limit where the mean interpolates a few rows. With
    default bases, the coefficients of the scale and the shape therefore maximize the likelihood
    with the first predictor integrated out, as in REML. With `k` or `knots` they are the joint
    mode, as in mgcv.

    The criterion has the expected information, which is positive everywhere. With `is_exact` it has
    the observed one, which needs a start near the optimum.
    """

    family: DistributionalFamily

    # The steps omit the curvature of the log-determinant, so the last gains come slowly.
    negligible_gain, stalled_gain = 0.01, 0.5

    def __init__(
        self,
        design: Design,
        source: Source,
        family: Family,
        method: str,
        tolerance: float,
        start_coef: Floats | None = None,
        is_exact: bool = False,
    ) -> None:
        super().__init__(design, source, family, method)
        self._tolerance, self._start_coef = tolerance, start_coef
        self._limits, self._pass_count = dict[int, tuple[float, float]](), 0
        self._penalty: Floats | float = 0.0  # at the last accepted point
        self._damping = 1.0
        self._log_floor: float | None = None
        self.start_radius = (
            _START_RADIUS if source.data_summary.size <= _MIN_SCORING_ROWS else np.inf
        )
        self.start_radius = _RESTART_RADIUS if is_exact else self.start_radius
        self._is_marginal, self._is_exact = _has_default_bases(design), is_exact

    def evaluate_start(self) -> Evaluation:
        sample, start = self.source.draw_sample(_START_SAMPLE_SIZE), self._start_coef
        if start is not None:
            self._set_limits(self.family, start, sample)
            sums = self._run_pass(self.family, start, None, with_totals=True)
            if np.isfinite(sums.deviance + sums.gram.trace()):
                moments = Moments(sums.gram, sums.gram @ start, 0.0, sums.totals)
                coef = self._project_moments(moments, _LOG_PROJECTION_PENALTY)
                change = self.reparameterization.expand_rows(coef) - start
                sums = sums._replace(score=sums.score - sums.gram @ change)
                return self._make_evaluation(self.reparameterization, coef, self.family, sums)
        family, coef = self._guess_further(sample, self._fit_guesses(sample))
        self._set_limits(family, self.reparameterization.expand_rows(coef), sample)
        evaluation = self.evaluate_at(self.reparameterization, coef, family, None)
        if not np.isfinite(evaluation.model.deviance):
            raise DataError(
                f"The {family} likelihood is not finite at the starting values; keep each "
                "formula's intercept, and check that the response is not constant."
            )
        return evaluation

    def _project_moments(self, moments: Moments, log_penalty: float) -> Floats:
        """Choose the coordinates, and return a least-squares fit in them."""
        gram = self._identify_coordinates(moments)
        model = self._make_model(self.reparameterization, gram, moments, np.zeros(len(gram)))
        return Solution(model, guess_log_lambdas(model) + log_penalty).coef

    def _fit_guesses(self, sample: Batch) -> Floats:
        """Fit the first predictor roughly to the family's guesses, and the others to 1."""
        family, bounds = self.family, self.family.find_start_range(np.asarray(sample.response))

        def guess_linear(predictor: int, batch: Batch) -> Floats:
            if predictor:
                return np.ones(batch.size)
            linear = family.guess_linear(np.asarray(batch.response).clip(*bounds))
            return linear if batch.offset is None else linear - batch.offset

        parts = (
            compute_linear_moments(each, self.source, None, partial(guess_linear, index))
            for index, each in enumerate(self.design.predictors)
        )
        return self._project_moments(reduce(add_summaries, parts), 0.0)

    def _set_limits(self, family: DistributionalFamily, coef: Floats, sample: Batch) -> None:
        if family.response_format != "number":
            return
        linear = family.complete_linear(compute_predictors(self.design, coef, sample))
        for index, parameter in enumerate(family.parameters[1:], 1):
            center = np.median(linear[index])
            self._limits[index] = center - parameter.radius, center + parameter.radius
        if (index := family.scale_predictor or 0) and self._is_marginal and self.design.smooths:
            typical = np.exp(np.median(linear[index]))
            if family.is_location:  # the start is a mean square, which the noisiest rows dominate
                squares = family.get_weights(sample) * (sample.response - linear[0]) ** 2
                typical = min(typical, np.median(squares) / _MEDIAN_CHI_SQUARE or np.inf)
            self._log_floor = np.log(_PRIOR_ROWS * typical / self.source.data_summary.size)

    @np.errstate(all="ignore")
    def _guess_further(self, sample: Batch, coef: Floats) -> tuple[DistributionalFamily, Floats]:
        """Given `coef` at which each further predictor is 1, return the family's own start."""
        design, family, coordinates = self.design, self.family, self.reparameterization
        y, weights = np.asarray(sample.response), family.get_weights(sample)
        linear = design.multiply_vector(sample, coordinates.expand_rows(coef))
        mean = family.link.compute_mean(linear if sample.offset is None else linear + sample.offset)
        # The mean of a log is below the log of the mean.
        if family.link.name == "Log" and design.has_intercept and y.any():
            ratio = np.sum(weights * y) / np.sum(weights * mean)
            mean, coef[0] = mean * ratio, coef[0] + np.log(ratio)
        values, count = family.guess_values(y, mean, weights), len(design.predictors)
        owners = np.array([component.term.predictor for component in design.components])
        coef = coef * np.array([1.0, *values[: count - 1]])[owners[coordinates.component_indices]]
        constants = np.clip(values[count - 1 :], *family.parameter_bounds)
        return family.replace_parameters(constants), coef

    @property
    def _is_regular(self) -> bool:
        """Whether the rows are so many that Fisher scoring converges in a few passes."""
        return (
            self.source.data_summary.size > _MIN_SCORING_ROWS
            and self._pass_count <= _SCORING_PASSES
        )

    @property
    def _omits_weight_gradient(self) -> bool:
        """Whether the rows are so many that the weights' dependence on the fit is negligible."""
        return self._is_regular and self.source.data_summary.size > _MIN_LONG_ROWS

    def _run_pass(
        self, family: Any, coef: Floats, sensitivity: RowForm | None, with_totals: bool = False
    ) -> DistributionalSums:
        design, is_first = self.design, not self._pass_count
        is_small = design.layout is None and design.size <= _MAX_OBSERVED_SIZE
        observed = is_small and not (family.has_exact_information or self._is_regular or is_first)
        options = observed or self._is_exact, self._is_marginal, self._is_exact, with_totals
        self._pass_count += 1
        family = family.regularize_shape() if design.size > design.parametric_count else family
        return DistributionalPass(
            design, family, coef, self._limits, self._log_floor, sensitivity, *options
        ).run_on(self.source)

    def evaluate_at(
        self,
        coordinates: Reparameterization,
        coef: Floats,
        family: Family,
        sensitivity: RowForm | None,
    ) -> Evaluation:
        if self._omits_weight_gradient and not self.family.scale_predictor:
            sensitivity = None
        sums = self._run_pass(family, coordinates.expand_rows(coef), sensitivity)
        return self._make_evaluation(coordinates, coef, family, sums)

    def _make_evaluation(
        self,
        coordinates: Reparameterization,
        coef: Floats,
        family: Family,
        sums: DistributionalSums,
    ) -> Evaluation:
        with np.errstate(all="ignore"):
            gram, remainder = coordinates.restrict_matrix(sums.gram), None
            total = sums.gradients.sum() + sums.parameter_hessian.sum() + sums.score.sum()
            deviance = sums.deviance if np.isfinite(total + gram.trace()) else np.inf
            if np.isfinite(deviance) and not isinstance(sums.excess, float):
                gram, remainder = self._split_information(
                    gram, coordinates.restrict_matrix(sums.excess)
                )
            model = self._make_model(
                coordinates,
                gram,
                Moments(sums.gram, sums.score, deviance, np.empty(0)),
                coef,
                scale=1.0,
                floor_gram=remainder,
                weight_gradient=coordinates.restrict_rows(sums.gradients[0])
                if sums.gradients[0].any()
                else None,
            )
        derivatives = None
        if len(values := family.free_parameters):
            # A constant that presses against its bound takes no part in the step.
            gradient, (lower, upper) = sums.parameter_gradient, family.parameter_bounds
            is_free = np.where(gradient > 0, values > lower, values < upper)
            hessian = np.where(
                is_free & is_free[:, None], sums.parameter_hessian, np.diag(~is_free)
            )
            scores = sums.gradients[1:] * is_free[:, None]
            derivatives = ParameterDerivatives(gradient * is_free, hessian, scores)
        statistics = _PassStatistics(sums.gram, sums.prior_penalty, sums.limited_count)
        return Evaluation(model, family, True, 0.0, derivatives, statistics, sums.scale_gradient)

    def _split_information(self, expected: Any, excess: Any) -> tuple[Any, Any]:
        """Return the Gram matrix of a Newton step, and what the criterion adds to it."""
        if not (np.abs(excess.diagonal()) <= _MAX_EXCESS * np.abs(expected.diagonal())).all():
            return expected, None
        if self.design.layout is not None:  # only the limits contribute
            return expected + excess, None
        shortfall = _compute_shortfall(expected, excess, self._penalty, self._damping)
        return expected + excess + shortfall, -shortfall if self._is_exact else -shortfall - excess

    def update_scale(self, evaluation: Evaluation, edf: float, solution: Solution) -> float:
        model, self._penalty = evaluation.model, solution.penalty
        gradient = model.score - solution.penalty * model.anchor
        decrement = float(gradient @ solution.laplace_hessian.solve(gradient))
        self._damping = max(decrement / (decrement + _NEWTON_DECREMENT), _MIN_DAMPING)
        # Far from the optimum a bounded score has almost no curvature, and scoring crawls.
        self._damping *= (
            _DAMPING_DECAY ** min(max(self._pass_count - _DAMPED_PASSES, 0), 20)
            if self._damping > 0.5
            else 1.0
        )
        return 1.0

    def has_converged(
        self, evaluation: Evaluation, coef: Floats, gain: float, drift: float
    ) -> bool:
        model, tolerance = evaluation.model, self._tolerance
        lacks_gradient = self._pass_count == 1 and not self._omits_weight_gradient
        if not evaluation.is_comparable or (lacks_gradient and model.penalized.any()):
            return False
        if self._omits_weight_gradient and model.penalized.any():
            tolerance = max(tolerance, _LONG_TOLERANCE)
        elif model.penalized.any() and not self.family.has_likelihood:
            tolerance = max(tolerance, _LOSS_TOLERANCE)
        step = coef - model.anchor
        length = float(step @ (model.gram @ step) - 1e-24 * coef @ (model.gram @ coef))
        return is_step_negligible(length, gain, drift, tolerance)

    def finalize_fit(
        self, evaluation: Evaluation, solution: Solution, coef: Floats, edf: Floats
    ) -> FinalState:
        model, derivatives = evaluation.model, evaluation.parameter_derivatives
        deviance = model.compute_deviance(coef) - evaluation.statistics.prior_penalty
        if model.floor_gram is not None:
            information = model.get_coordinates().restrict_matrix(evaluation.statistics.information)
            model = replace(model, gram=information, floor_gram=None)
            edf, solution = edf - solution.hessian.edf, Solution(model, solution.log_lambdas)
            edf += solution.hessian.edf
        if derivatives and self.family.has_confounded_constants and self.design.layout is None:
            gram = model.gram - _compute_absorbed(solution, derivatives)
            solution = Solution(replace(model, gram=gram), solution.log_lambdas)
        return FinalState(edf, solution.hessian, deviance, 1.0, False)

    def detect_separation(self, evaluation: Evaluation, hessian: Factorization) -> bool:
        if not self.family.accepts_labels:
            return (
                bool(evaluation.statistics.limited_count) and not self.family.has_frequency_weights
            )
        inverse = expand_inverse(evaluation.model.get_coordinates(), hessian)
        rows = self.design.iter_predictor_chunks(self.source.draw_sample(SAMPLE_SIZE))
        variances = (inverse.compute_row_variances(each) for _, chunks in rows for each in chunks)
        return any(each.max() > _SEPARATED_ERROR**2 for each in variances)


def _compute_shortfall(expected: Floats, excess: Floats, penalty: Any, share: float) -> Floats:
    """Return what raises the observed Gram matrix, ``expected + excess``, to `share` of `expected`.

    It is measured against the expected Hessian, so a well penalized direction changes little.
    """
    root = DenseCholesky(expected, penalty + 1e-10 * np.abs(expected.diagonal()) + 1e-300).lower
    half = solve_triangular(root, (1 - share) * expected + excess, lower=True)
    values, vectors = np.linalg.eigh(solve_triangular(root, half.T, lower=True))
    negative = root @ vectors[:, values < 0] * np.sqrt(-values[values < 0])
    return negative @ negative.T


def _compute_absorbed(solution: Solution, derivatives: ParameterDerivatives) -> Floats:
    """Return the information that the coefficients lose because the constants are estimated."""
    values, vectors = eigh(derivatives.hessian)
    whitening = vectors[:, values > 0] / np.sqrt(values[values > 0])
    root = solution.model.get_coordinates().restrict_rows(derivatives.score_gradients.T) @ whitening
    shares, vectors = eigh(root.T @ solution.hessian.solve(root))
    root = root @ vectors / np.sqrt(np.maximum(shares / _MAX_CONFOUNDING, 1))
    return root @ root.T
