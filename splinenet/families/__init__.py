"""Response families and link functions."""

from splinenet.families.base import Family, RowState
from splinenet.families.distributional import DistributionalFamily
from splinenet.families.links import Link
from splinenet.families.registry import FAMILIES, resolve_family

__all__ = ["FAMILIES", "DistributionalFamily", "Family", "Link", "RowState", "resolve_family"]
