"""Intervals, tests and tables, each a function of a `Fit`."""
