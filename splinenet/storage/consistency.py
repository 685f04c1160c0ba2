"""Check that the parts of a loaded model agree. The kernels index by these sizes unchecked."""

from collections.abc import Iterator
from itertools import chain
from math import prod

import numpy as np

from splinenet.diagnostics.histograms import make_grids
from splinenet.fitting.fit import Fit
from splinenet.formula import ModelSpec
from splinenet.formula.limits import MAX_DEGREE, MAX_MARGINS
from splinenet.inference.small_sample import list_joint_components
from splinenet.storage.schema import SavedModel

type Conditions = Iterator[tuple[str, bool | np.bool_]]


def _count_slots(encoding: ModelSpec, key: str | None) -> int:
    """Return the number of slots that a key's codes reach, or -1 if its factors are invalid."""
    if key not in encoding.slots:
        return 1 if key is None else len(encoding.levels[key])
    factors = encoding.slots[key].factors
    is_valid = all(len(encoding.levels[k]) == n + (base is not None) for k, n, base in factors)
    return prod(count for _, count, _ in factors) if is_valid else -1


def _check_design(fit: Fit) -> Conditions:
    design, encoding = fit.design, fit.encoding
    yield "factors", encoding.slots.keys().isdisjoint(encoding.levels)
    for spec in encoding.parametric_terms:
        width = _count_slots(encoding, spec.slots) * max(len(spec.numeric), 1)
        yield f"columns of {spec.label}", len(spec.names) in (0, width)
    for random in encoding.random_effects:
        sizes = {len(random.effects), len(random.numeric), sum(random.block_sizes)}
        yield f"effects of {random.label}", len(sizes) == 1 and min(random.block_sizes) > 0
    yield "margins", len(design.smooths) == len(encoding.smooths)
    for term in filter(None, (each.spline for each in design.terms)):
        yield f"margins of {term.label}", len(term.bases) == len(term.keys) <= MAX_MARGINS
        yield f"ranges of {term.label}", set(term.keys) <= fit.data_summary.ranges.keys()
        for basis in term.bases:
            yield f"degree of {term.label}", 1 <= basis.degree <= MAX_DEGREE
            yield f"knots of {term.label}", 0 < basis.widths.min() <= basis.widths.max() < np.inf
    for column, vector, _ in design.orthogonalizations:
        yield "orthogonalizations", 0 <= column < design.parametric_count >= len(vector)
    yield (
        "constant",
        design.constant is None or design.parametric_count <= len(design.constant) <= design.size,
    )
    for array in fit.estimability, fit.posterior.unsupported_root:
        yield "unidentified directions", array is None or len(array) == design.size
    if (process := fit.autoregression) is not None:
        variables = encoding.variables + encoding.serial_variables
        has_time = any(v.key == process.spec.time_key and not v.as_labels for v in variables)
        yield "autoregression", has_time and len(process.params) == process.spec.order
    indices = {term.predictor for term in design.terms}
    yield "linear predictors", indices == set(range(len(fit.family.predictor_names)))
    yield "link", (fit.family.link.name == "Power") == bool(fit.family.link.power)


def _check_posterior(fit: Fit) -> Conditions:
    posterior, total = fit.posterior.restore_levels(), 0
    coordinates = posterior.reparameterization
    yield "eliminated factor", (fit.design.layout is None) == (fit.posterior.joint is None)
    for component, matrix in zip(fit.design.components, coordinates.maps, strict=True):
        row_count, width = (component.size,) * 2 if matrix is None else matrix.shape
        count = component.term.level_count if component.term.is_random and matrix is not None else 1
        yield f"coordinates of {component.label}", width <= row_count == component.size / count
        total += width * count
    bounded = np.concatenate([[-1], coordinates.retained_indices, [total]])
    yield "retained indices", (bounded[:-1] < bounded[1:]).all()
    size, count = coordinates.size, len(posterior.smoothing)
    yield "penalties", coordinates.penalties.shape == (count, size)
    yield "selection rows", all(0 <= row < count for row in coordinates.selection_rows)
    yield "penalty labels", len(coordinates.labels) == count
    for vector in posterior.coef, posterior.unconstrained_coef, posterior.edf:
        yield "coefficients", len(vector) == len(posterior.hessian.diagonal) == size
    sandwiches = [each for each in (posterior.sandwich, fit.test_sandwich) if each is not None]
    meats = [each.meat for each in sandwiches]
    shape = (len(fit.posterior.coef),) * 2
    yield "covariance", all(each.shape == shape for each in (fit.posterior.hessian.gram, *meats))
    column_count = fit.design.parametric_count
    entry_count = column_count + len(list_joint_components(posterior))
    for sandwich in sandwiches:
        yield "reference table", all(len(each) == entry_count for each in sandwich.reference or ())
        if (moments := sandwich.contrast_moments) is not None:
            rank = len(moments.projection)
            shapes = (rank, column_count), (rank, rank), (rank * (rank + 1) // 2,) * 2
            yield "contrast moments", tuple(each.shape for each in moments[:3]) == shapes


def _check_statistics(saved: SavedModel) -> Conditions:
    fit, checks, histograms = saved.fit, saved.statistics.checks, saved.statistics.histograms
    labels = {component.label for term in fit.design.smooths for component in term.components}
    yield "checks", labels <= checks.basis_pvalues.keys() & checks.variances.keys()
    yield "column means", len(histograms.means) == fit.design.size + 1
    yield "windows", all(-np.inf < low < high < np.inf for low, high in histograms.windows.values())
    for label, grid in make_grids(fit).items():
        if (array := histograms.intensities.get(label)) is not None:
            has_shape = array.ndim == len(grid.shape) and len(array) == grid.level_count
            yield f"histogram of {label}", has_shape and array.size > 0


def require_consistent(saved: SavedModel) -> None:
    """Raise a `ValueError` that names the first part that disagrees with the others."""
    checks = _check_design(saved.fit), _check_posterior(saved.fit), _check_statistics(saved)
    for part, is_valid in chain(*checks):
        if not is_valid:
            raise ValueError(f"a mismatch in the {part}")
