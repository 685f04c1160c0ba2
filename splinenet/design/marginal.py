"""The coordinates that remain when the levels of an eliminated factor are integrated out."""

from dataclasses import dataclass

from splinenet.arrays import Floats
from splinenet.design.reparameterization import Reparameterization
from splinenet.linalg.elimination import Elimination


@dataclass(frozen=True, eq=False, kw_only=True)
class MarginalCoordinates(Reparameterization):
    """The dense coordinates of `joint`, each of which also moves the levels by their response.

    They are orthogonal to the levels in the Hessian, so their own Hessian is the Schur complement,
    and a test or a profile in them needs no array that grows with the levels.
    """

    joint: Reparameterization
    elimination: Elimination

    @classmethod
    def from_joint(cls, joint: Reparameterization, elimination: Elimination) -> MarginalCoordinates:
        dense = joint.drop_levels()
        members = dense.columns, dense.maps, dense.retained_indices, dense.penalties, dense.labels
        return cls(
            *members, selection_rows=joint.selection_rows, joint=joint, elimination=elimination
        )

    @property
    def dense_map(self) -> Reparameterization:
        return self.joint.dense_map

    def restrict_rows(self, array: Floats) -> Floats:
        return self.elimination.restrict_rows(self.joint.restrict_rows(array))

    def expand_rows(self, array: Floats) -> Floats:
        return self.joint.expand_rows(self.elimination.expand_rows(array))
