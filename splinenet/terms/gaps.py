"""Stiffen a default basis across gaps in its covariate.

Under the plain penalty, the prior variance of a bend grows with the cube of its width, so a curve
swings far outside the response's range between the bulk of the data and an outlier.
"""

from dataclasses import replace

from splinenet.splines.basis import Basis, CurvaturePrior
from splinenet.splines.curvature import Curvature
from splinenet.splines.knots import place_breaks
from splinenet.splines.sketch import QuantileSketch

_GAP_SHARE = 0.5  # of the interquartile range of default knots, which skip gaps
_MIN_WIDTH_RATIO = 4.0  # knot intervals that are more even than this have no gap among them


def limit_gaps(basis: Basis, sketch: QuantileSketch) -> Basis:
    """Return `basis` with a `CurvaturePrior.gap_width`, if it has a wider interval."""
    if basis.widths.max() <= _MIN_WIDTH_RATIO * basis.widths.min():
        return basis
    breaks = place_breaks(sketch, 32, None, basis.breaks[-1])
    bulk = breaks[3 * (len(breaks) - 1) // 4] - breaks[(len(breaks) - 1) // 4]
    width = float(_GAP_SHARE * bulk / (breaks[-1] - breaks[0]))
    if not 0 < width < Curvature(basis).masses.max():
        return basis
    return replace(basis, prior=CurvaturePrior(gap_width=width))
