"""Immutable term specifications, which hold no data.

The `predictor` of a term is the index of its linear predictor.
"""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class MarginSpec:
    """One argument of a smooth, with validated options.

    `key` is the expression's text and its key in `Batch.numeric`. Knots and periods are in the
    units of that array. An option that is None is chosen from the data. `m` is the order of the
    penalized derivative, and `holds_ends` is ``extrapolate="constant"``.
    """

    key: str
    k: int | None = None
    degree: int = 3
    knots: str | tuple[float, ...] | None = None
    period: float | None = None
    m: int = 2
    holds_ends: bool = False

    @property
    def has_default_size(self) -> bool:
        return self.k is None and not isinstance(self.knots, tuple)

    @property
    def has_default_knots(self) -> bool:
        return self.k is None and self.knots is None


@dataclass(frozen=True)
class SmoothSpec:
    """A call of `s`, `te` or `ti`, which `kind` names.

    `by` is a key of `Batch.codes` for a factor, and of `Batch.numeric` for a varying coefficient.
    `label` omits the options and `by`: ``s(age)``, ``te(x1, x2)``. `adaptive` is whether the
    penalty may vary along the covariate; with None, it may if the basis is the default. `is_fixed`
    is ``fx=True``.
    """

    kind: str
    label: str
    margins: tuple[MarginSpec, ...]
    by: str | None = None
    predictor: int = field(default=0, kw_only=True)
    shape: str | None = None
    adaptive: bool | None = None
    is_fixed: bool = False
    edf: float | None = None

    @property
    def is_isotropic(self) -> bool:
        return self.kind == "s" and len(self.margins) > 1


@dataclass(frozen=True)
class RandomSpec:
    """The random effects of the grouping factor `key` of `Batch.codes`, or its random curves.

    Each level has an effect for each of `numeric`, a key of `Batch.numeric` or None for the
    intercept, which `effects` names. Each of `block_sizes` counts adjacent effects that are
    correlated. Curves have one of `margins` instead. The fit sets its degree, `breaks`, and
    `inner_products`, the B-splines' flattened Gram matrix per row.
    """

    label: str
    key: str
    effects: tuple[str, ...] = ("Intercept",)
    numeric: tuple[str | None, ...] = (None,)
    block_sizes: tuple[int, ...] = (1,)
    margins: tuple[MarginSpec, ...] = ()
    breaks: tuple[float, ...] = ()
    inner_products: tuple[float, ...] = ()
    predictor: int = 0


@dataclass(frozen=True)
class ParametricSpec:
    """A block of parametric design columns, stored without their zeros.

    A row holds ``width = max(1, len(numeric))`` values: the arrays of `Batch.numeric` that
    `numeric` names, or a single 1. They occupy the columns from ``slot * width``, where the slot is
    ``Batch.codes[slots]``, or 0 if `slots` is None. A row with slot -1 is all zero, like the
    baseline of a factor. `names` labels the columns.

    The intercept has neither `numeric` nor `slots`. `label` is the formula term, which consecutive
    blocks may share.
    """

    label: str
    names: tuple[str, ...]
    numeric: tuple[str, ...] = ()
    slots: str | None = None
    predictor: int = 0
