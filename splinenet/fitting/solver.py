"""Fit one design: choose the objective, its tolerance and its starting values."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from splinenet.arrays import Floats
from splinenet.data.mapped import MappedSource
from splinenet.data.source import SAMPLE_SIZE, MemorySource, Source
from splinenet.design.design import Design
from splinenet.design.reparameterization import Reparameterization
from splinenet.errors import DataError
from splinenet.families import Family
from splinenet.fitting.distributional import DistributionalObjective, needs_exact_criterion
from splinenet.fitting.fit import Fit
from splinenet.fitting.least_squares import LeastSquaresObjective
from splinenet.fitting.likelihood import LikelihoodObjective
from splinenet.fitting.moment_cache import MomentCache
from splinenet.fitting.objective import Objective
from splinenet.fitting.optimizer import Optimizer
from splinenet.formula import ModelSpec
from splinenet.threads import limit_blas_threads

# Bounds on the last step, in squared standard errors.
_MIN_TOLERANCE, _MAX_TOLERANCE, _PILOT_TOLERANCE = 1e-13, 1e-3, 2.0
_PILOT_THRESHOLD = 100_000  # with more rows, a fit to a sample gives the starting values


class FitRequest(NamedTuple):
    """A design to fit, any starting `smoothing`, and the function that fits independent rows."""

    design: Design
    family: Family
    smoothing: Floats | None
    fit_independent: Callable[[], Fit]


type DesignFitter = Callable[[FitRequest], Fit]


@dataclass(frozen=True, eq=False, kw_only=True)
class DependentSource(MappedSource):
    """Rows that are not independent, with the function that fits a design to them."""

    fit_design: DesignFitter

    @classmethod
    def from_source(cls, source: Source, fit_design: DesignFitter) -> DependentSource:
        return cls(source, known_summary=source.data_summary, fit_design=fit_design)


class _BoundedOptimizer(Optimizer):
    """Keeps the smoothing parameters at or above their starting values."""

    def __init__(
        self, objective: Objective, smoothing: Floats, last: Reparameterization | None
    ) -> None:
        super().__init__(objective, smoothing, last)
        self._bounds = [self._point.solution.log_lambdas, self._bounds[1]]


def _choose_tolerance(design: Design, row_count: int) -> float:
    """Return a tolerance that loosens as passes get longer. A GLM gets full precision."""
    if design.size == design.parametric_count:
        return _MIN_TOLERANCE
    return max(_MAX_TOLERANCE * min(row_count / _PILOT_THRESHOLD, 1) ** 5, _MIN_TOLERANCE)


def fit_design(
    encoding: ModelSpec,
    design: Design,
    source: Source,
    family: Family,
    method: str,
    scale: float | None = None,
    cache: MomentCache | None = None,
    tolerance: float | None = None,
    *,
    coef: Floats | None = None,
    smoothing: Floats | None = None,
    min_smoothing: Floats | None = None,
) -> Fit:
    """Fit a design as it stands. `cache` holds the moments of the same model's other designs.

    `coef`, in the design's columns, and `smoothing` are starting values. `min_smoothing` is a
    start that is also a lower bound.
    """
    row_count = source.data_summary.size
    with limit_blas_threads(design.dense_size):
        if isinstance(source, DependentSource):
            model = encoding, design, source.base, family, method, scale, cache, tolerance
            fit_independent = partial(fit_design, *model, coef=coef, smoothing=smoothing)
            return source.fit_design(FitRequest(design, family, smoothing, fit_independent))
        cache = cache or MomentCache(source)
        last = cache.coordinates

        def optimize_objective(objective: Objective) -> Fit:
            optimizer = (
                Optimizer(objective, smoothing, last)
                if min_smoothing is None
                else _BoundedOptimizer(objective, min_smoothing, last)
            )
            fit = optimizer.find_optimum(encoding)
            cache.coordinates = (fit.posterior.joint or fit.posterior).reparameterization
            return fit

        if family.is_least_squares:
            return optimize_objective(LeastSquaresObjective(design, cache, family, method, scale))
        # With a wider design, the solver costs more than the passes that a pilot fit saves.
        if (
            coef is None
            and row_count > _PILOT_THRESHOLD
            and design.size**2 < row_count / 2
            and design.layout is None
        ):
            size = min(max(SAMPLE_SIZE, row_count // 50), _PILOT_THRESHOLD // 2)
            sample = MemorySource(source.draw_sample(size))
            pilot = fit_design(
                encoding, design, sample, family, method, scale, None, _PILOT_TOLERANCE
            )
            family, smoothing = pilot.family, pilot.posterior.smoothing
            coef, last = pilot.posterior.design_coef, pilot.posterior.reparameterization
        tolerance = tolerance or _choose_tolerance(design, row_count)
        rows = cache.get_source(design)
        if family.is_distributional:
            make_objective = partial(DistributionalObjective, design, rows)
            fit = optimize_objective(make_objective(family, method, tolerance, coef))
            if min_smoothing is not None or not needs_exact_criterion(fit):
                return fit
            coef, smoothing, last = (
                fit.posterior.design_coef,
                fit.posterior.smoothing,
                cache.coordinates,
            )
            with suppress(DataError):  # the observed Hessian is not positive definite
                exact = optimize_objective(
                    make_objective(fit.family, method, tolerance, coef, True)
                )
                return exact if exact.converged else fit
            return fit
        return optimize_objective(
            LikelihoodObjective(design, rows, family, method, scale, tolerance, coef)
        )
