"""The compact construction: piecewise linear interpolation, folded to reduce the weight count."""
