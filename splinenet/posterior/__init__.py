"""The distribution of the coefficients, behind every interval, band and test."""
