"""Isotropic smooths: a tensor product of B-splines with the thin-plate penalty."""

from collections.abc import Sequence
from itertools import product
from math import factorial, prod

import numpy as np

from splinenet.arrays import Floats, compute_kronecker
from splinenet.linalg.rank import complete_orthonormal_basis
from splinenet.splines.penalty import compute_derivative_root, diagonalize_root
from splinenet.terms.base import Term
from splinenet.terms.smooth import SmoothTerm, TensorCoordinates


def distribute_sizes(sizes: Sequence[int], spans: Sequence[float], minimum: int) -> list[int]:
    """Return sizes with about the same product, whose knots are nearer to one spacing on all axes.

    They follow the root of each range: the shorter axis needs its few functions more.
    """
    shares = np.sqrt(np.divide(spans, np.exp(np.log(spans).mean())))
    targets, total = np.zeros(len(sizes)), float(prod(sizes))
    for count, axis in enumerate(order := np.argsort(shares)):
        rest = shares[order[count:]]
        targets[axis] = max(round(rest[0] * (total / rest.prod()) ** (1 / len(rest))), minimum)
        total /= targets[axis]
    return [int(size) for size in targets]


class IsotropicSmooth(SmoothTerm):
    """The penalty integrates the squares of all derivatives of one order, in the columns' units."""

    is_isotropic = True

    def _diagonalize(
        self, means: Floats, terms: Sequence[Term], penalized: bool
    ) -> TensorCoordinates:
        if not penalized:
            return super()._diagonalize(means, terms, penalized)
        order, spans = self.bases[0].penalty_order, np.array([np.ptp(b.breaks) for b in self.bases])
        spans /= spans.max()
        roots = [
            [np.linalg.qr(compute_derivative_root(b, j), "r") / span**j for j in range(order + 1)]
            for b, span in zip(self.bases, spans)
        ]
        powers = [b.compute_powers(order) for b in self.bases]
        lines, parts = [], []
        for orders in sorted(product(range(order + 1), repeat=len(spans)), key=sum):
            if sum(orders) < order:
                lines.append(compute_kronecker([p[:, [j]] for p, j in zip(powers, orders)]))
            elif sum(orders) == order:
                weight = factorial(order) / prod(map(factorial, orders))
                parts.append(weight**0.5 * compute_kronecker([r[j] for r, j in zip(roots, orders)]))
        vectors, count = complete_orthonormal_basis(np.hstack(lines)), len(lines)
        root = np.linalg.qr(np.vstack(parts), "r") @ vectors[:, count:]
        rotation, roughness = diagonalize_root(root)
        vectors[:, count:] = vectors[:, count:] @ rotation
        return TensorCoordinates(
            vectors, {"": np.pad(roughness, (count, 0))}, np.ones(len(vectors), bool)
        )
