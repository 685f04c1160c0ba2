"""An orthonormal basis of the kept terms, which are in every model of the search."""

from dataclasses import replace

import numpy as np

from splinenet.arrays import Floats
from splinenet.data.quantiles import compute_quantile_sketches
from splinenet.data.source import MemorySource
from splinenet.design.design import Design
from splinenet.design.limits import require_magnitudes
from splinenet.design.sizes import make_rate_size_rule
from splinenet.errors import LimitError
from splinenet.fitting.grouping import resolve_grouping
from splinenet.formula import PreparedData
from splinenet.selection.path import extend_basis
from splinenet.terms.build import build_terms, choose_bases

MAX_KEPT_DESIGN_SIZE = 250_000_000


def compute_kept_basis(prepared: PreparedData) -> Floats:
    """Return orthonormal rows that span the intercept and the kept terms, without penalties.

    A smooth with no `k` is undersmoothed, so its residual cannot select correlated candidates.
    """
    batch, encoding = prepared.batch, prepared.encoding
    source = MemorySource(batch)
    require_magnitudes(encoding, source.data_summary)
    intercept = np.full((1, batch.size), batch.size**-0.5)
    if not encoding.variables:
        return intercept
    encoding = replace(resolve_grouping(encoding, source, "reml"), eliminated=())
    sketches = compute_quantile_sketches(source, encoding.smooths)
    bases = choose_bases(encoding, sketches, make_rate_size_rule(batch.size, 2, "intervals"))
    design = Design(build_terms(encoding, bases))
    if design.size * batch.size > MAX_KEPT_DESIGN_SIZE:
        raise LimitError(
            f"The kept terms have {design.size:,} coefficients on {batch.size:,} rows, and the "
            f"product may be at most {MAX_KEPT_DESIGN_SIZE:,}; reduce k or the number of levels."
        )
    dense = design.evaluate_chunk(batch).to_dense(design.size)
    dense -= dense.mean(axis=0)
    dense /= np.sqrt(np.einsum("ij,ij->j", dense, dense)).clip(np.finfo(float).tiny)
    return extend_basis(intercept, dense.T)
