"""Layer construction with rounding error bounds, shared by both constructions."""
