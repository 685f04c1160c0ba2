"""Rebuild the Hessian of a model with an eliminated factor from its stored sums."""

from typing import Any

import numpy as np

from splinenet.arrays import Floats, Ints
from splinenet.design.reparameterization import Reparameterization
from splinenet.linalg.block_gram import BlockSums
from splinenet.linalg.elimination import BlockCholesky
from splinenet.linalg.levels import LevelSums
from splinenet.threads import limit_blas_threads


def read_block_hessian(
    coordinates: Reparameterization,
    dense: Floats,
    bounds: Ints,
    indices: Ints,
    values: Floats,
    blocks: Floats,
    diagonal: Floats,
) -> BlockCholesky:
    """Check every size and index that the kernels use unchecked, and factor the Hessian."""
    if (layout := coordinates.layout) is None:
        raise ValueError("a block Hessian without an eliminated factor")
    (count, width), size = layout.level_indices.shape, len(layout.dense_indices)
    shapes = (size, size), (count + 1,), (len(indices), width), (count, width, width)
    if not (
        tuple(each.shape for each in (dense, bounds, values, blocks)) == shapes
        and (bounds[0], bounds[-1]) == (0, len(indices))
        and 0 <= np.diff(bounds).min() <= np.diff(bounds).max() <= size
        and 0 <= indices.min(initial=0) <= indices.max(initial=0) < max(size, 1)
        and len(diagonal) == coordinates.size
    ):
        raise ValueError("a mismatch in the block Hessian")
    arrays: Any = map(np.ascontiguousarray, (bounds, indices, values, blocks))
    sums = BlockSums(layout, dense, (LevelSums(np.arange(count, dtype=np.int32), *arrays),))
    with limit_blas_threads(size):
        return BlockCholesky(coordinates.restrict_matrix(sums), diagonal)
