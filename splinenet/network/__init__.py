"""Conversion of a fit to an explicit ReLU network.

The fit is translated to a `Predictor`. A construction (`compact` or `paper`) builds it with the
`NetworkBuilder` in `layers`, `sizing` selects the smallest form that meets the tolerance, and a
backend plugin receives the result as the `Blueprint` of `contract`.
"""

from splinenet.network.conversion import convert_to_network
from splinenet.network.network import Network
from splinenet.network.registry import backends

__all__ = ["Network", "backends", "convert_to_network"]
