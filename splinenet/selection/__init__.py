"""Forward additive regression: choose a few smooth effects among very many columns."""

from splinenet.selection.result import Selection
from splinenet.selection.search import select

__all__ = ["Selection", "select"]
