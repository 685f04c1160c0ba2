"""Formula-driven spline regression with calibrated inference, convertible to ReLU networks."""

from splinenet.comparison import summary_col
from splinenet.errors import (
    DataError,
    FormulaError,
    LimitError,
    OptionError,
    SplineNetError,
    SplineNetWarning,
)
from splinenet.model import Model, gam
from splinenet.network import backends
from splinenet.results import Results, anova, load
from splinenet.selection import Selection, select

__all__ = [
    "DataError",
    "FormulaError",
    "LimitError",
    "Model",
    "OptionError",
    "Results",
    "Selection",
    "SplineNetError",
    "SplineNetWarning",
    "anova",
    "backends",
    "gam",
    "load",
    "select",
    "summary_col",
]
