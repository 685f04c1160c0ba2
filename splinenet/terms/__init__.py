"""The terms of a linear predictor. Code outside this package uses only the `Term` interface."""

from splinenet.terms.base import Component, Points, Term

__all__ = ["Component", "Points", "Term"]
