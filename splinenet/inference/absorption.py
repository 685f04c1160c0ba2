"""Project an eliminated factor out of a fit, for sandwiches and score tests."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from splinenet.arrays import Floats
from splinenet.data.mapped import MappedSource
from splinenet.data.source import Source
from splinenet.design.absorbed import AbsorbedDesign
from splinenet.design.design import Design
from splinenet.design.reparameterization import Reparameterization, count_coordinates
from splinenet.fitting.fit import Fit
from splinenet.formula import Batch
from splinenet.linalg.factorization import DenseCholesky
from splinenet.posterior.estimate import Adjustment
from splinenet.posterior.posterior import Posterior
from splinenet.posterior.sandwich import Sandwich


@dataclass(frozen=True, eq=False, kw_only=True)
class _AbsorbedPosterior(Posterior):
    """The posterior of an `AbsorbedDesign`. The levels' own prior stays that of `original`."""

    original: Posterior

    @property
    def level_penalty(self) -> Floats:
        return np.pad(self.original.level_penalty, (0, len(self.coef) - len(self.original.coef)))

    def adjust_solved(self, solved: Floats) -> Adjustment:
        return self.original.adjust_solved(solved[: len(self.original.coef)])


def _add_offset(design: Design, coef: Floats, batch: Batch) -> Batch:
    offset = design.multiply_vector(batch, coef)
    return replace(batch, offset=offset if batch.offset is None else offset + batch.offset)


def _resize_sandwich(sandwich: Sandwich | None, size: int) -> Sandwich | None:
    if sandwich is None or not len(sandwich.meat):
        return sandwich
    meat = sandwich.meat[:size, :size]
    return replace(sandwich, meat=np.pad(meat, (0, size - len(meat))))


def copy_resized_sandwiches(origin: Fit, target: Fit) -> Fit:
    """Return `target` with the sandwiches of `origin`, with or without the probes' zeros."""
    size = len(target.posterior.coef)
    posterior = replace(
        target.posterior, sandwich=_resize_sandwich(origin.posterior.sandwich, size)
    )
    return replace(
        target, posterior=posterior, test_sandwich=_resize_sandwich(origin.test_sandwich, size)
    )


def absorb_levels(fit: Fit, sources: Sequence[Source]) -> tuple[Fit, Sequence[Source]]:
    """Return an equivalent fit with an `AbsorbedDesign`, and its version of each source.

    Its coordinates are the dense ones followed by the probes, which hold the levels' edf. The
    levels' estimates at dense coefficients of zero become an offset.
    """
    if (joint := (posterior := fit.posterior).joint) is None:
        return fit, sources
    design = AbsorbedDesign.from_design(fit.design, joint.hessian.elimination)
    dense, probes = posterior.reparameterization.dense_map, design.terms[-1].columns
    zeros = np.zeros(count := probes.stop - probes.start)
    width = sum(map(count_coordinates, dense.columns, dense.maps))
    coordinates = Reparameterization(
        (*dense.columns, probes),
        (*dense.maps, None),
        np.append(dense.retained_indices, width + np.arange(count)),
        block_diag(dense.penalties, zeros + 1),
        (*dense.labels, "probes"),
        selection_rows=dense.selection_rows,
    )
    hessian, unsupported = posterior.hessian, posterior.unsupported_root
    if unsupported is not None and fit.design.layout is not None:
        unsupported = np.pad(unsupported[fit.design.layout.dense_indices], [(0, count), (0, 0)])
    members: dict[str, Any] = {
        each.name: getattr(posterior, each.name) for each in fields(Posterior)
    } | {
        "design": design,
        "reparameterization": coordinates,
        "coef": np.append(posterior.coef, zeros),
        "unconstrained_coef": np.append(posterior.unconstrained_coef, zeros),
        "edf": np.append(posterior.edf, zeros + (fit.edf - posterior.edf.sum()) / count),
        "hessian": DenseCholesky(
            np.pad(hessian.gram, (0, count)), np.append(hessian.diagonal, zeros + 1)
        ),
        "smoothing": np.append(posterior.smoothing, 1.0),
        "unsupported_root": unsupported,
        "joint": None,
    }
    absorbed = replace(
        fit, posterior=_AbsorbedPosterior(**members, original=posterior), estimability=None
    )
    add_offset = partial(_add_offset, fit.design, posterior.expand_coef(0 * posterior.coef))
    mapped = [MappedSource(source, add_offset, source.data_summary) for source in sources]
    return copy_resized_sandwiches(fit, absorbed), mapped
