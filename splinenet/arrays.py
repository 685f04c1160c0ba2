"""Type aliases for numpy arrays."""

from collections.abc import Iterable
from functools import reduce

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Ints = NDArray[np.integer]
type Mask = NDArray[np.bool_]


def compute_kronecker(matrices: Iterable[Floats]) -> Floats:
    """Return the Kronecker product of one or more matrices."""
    return reduce(lambda left, right: np.asarray(np.kron(left, right), float), matrices)
