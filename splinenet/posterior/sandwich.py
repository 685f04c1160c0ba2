"""A robust estimate of the score's variance, with what its tests need."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from splinenet.arrays import Floats


class ReferenceTable(NamedTuple):
    """An entry for each parametric coefficient, then for each parametric term of several columns.

    Attributes
    ----------
    variance_factors
        The leverage correction: tests multiply the sandwich's variance, or for a term its trace, by
        this. It is zero where the sandwich has no information.
    dfs, matrix_dfs
        The degrees of freedom of that variance or trace, and of the whole matrix as a Wishart one.
    shrinkages
        How far a variance below the model's was moved towards it, to allow for skewed errors.
        At 1, the model's variance replaces the sandwich's.
    """

    variance_factors: Floats
    dfs: Floats
    matrix_dfs: Floats
    shrinkages: Floats


class ContrastMoments(NamedTuple):
    """Sums over rows or clusters that give the leverage of any contrast of parametric `params`.

    `projection` maps a contrast to coordinates t in which its model variance is t't, of which
    the fit absorbs t' `absorbed` t. With q the upper triangle of tt', the squares of the units'
    parts of that variance sum to q' `quartic` q. `multiplier` is the meat's small-sample factor.
    """

    projection: Floats
    absorbed: Floats
    quartic: Floats
    multiplier: float


@dataclass(frozen=True, eq=False)
class Sandwich:
    """A robust estimate of the score's variance, `meat`, in the solver's coordinates.

    Attributes
    ----------
    kind
        The `cov_type`.
    df, effective_count
        The degrees of freedom for intervals, and the number of equal, independent terms that would
        make the meat as noisy as it is.
    small_sample_correction
        The factor that tests of many coefficients need and the meat does not include.
    group_count, second_group_count
        The number of clusters, and with two-way clustering that of the second way.
    reference, contrast_moments
        What the reference distributions of parametric tests need. Without them they use `df`.
    design_effects
        By a smooth's label, the multiple of the scale at which its smoothing was chosen, if not 1.
    """

    kind: str
    meat: Floats
    df: float
    effective_count: float
    small_sample_correction: float = 1.0
    maxlags: int | None = None
    group_count: int | None = None
    second_group_count: int | None = None
    reference: ReferenceTable | None = None
    contrast_moments: ContrastMoments | None = None
    design_effects: Mapping[str, float] = field(default_factory=dict)
